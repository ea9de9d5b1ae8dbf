"""Actuator delays. MuJoCo keeps past commands in a history, whose length is fixed when the model is compiled."""

import mujoco
import numpy as np

from simshift.backends.mujoco.binding import Binding
from simshift.backends.mujoco.edit import Edit, Tables
from simshift.backends.mujoco.entities import unique_names
from simshift.backends.mujoco.field_store import FieldStore
from simshift.core.arrays import Floats, Ints
from simshift.spec.capacity import MOST_DELAY
from simshift.spec.errors import ShiftError, UnsupportedError, listing

# MuJoCo looks a command up by its time, which has rounding errors. A delay of a whole number of steps would sometimes
# find the command before the right one. So the model holds a delay that is shorter by this factor.
_SHORTER = 1 - 1e-9


class Delay(Binding):
    """An actuator's delay, in seconds."""

    def get(self, model: mujoco.MjModel, tables: Tables, entities: Ints) -> np.ndarray:
        return super().get(model, tables, entities) / _SHORTER

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        super().put(edit, entities, components, values * _SHORTER)


def missing_history(edit: Edit) -> Ints | None:
    """Return the history length that each actuator needs for an edit's delays, or `None` if all are long enough."""
    lengths = edit.model.actuator_history[:, 0]
    if "actuator_delay" not in edit.staged and not ("opt.timestep" in edit.staged and lengths.any()):
        return None
    delays, timesteps = (edit.staged.get(field) for field in ("actuator_delay", "opt.timestep"))
    delays = edit.live("actuator_delay") if delays is None else delays
    steps = np.ceil(delays / (edit.live("opt.timestep") if timesteps is None else timesteps) - 1e-9).max(axis=(0, 2))
    if steps.max(initial=0) > MOST_DELAY:
        raise ShiftError(
            f"a delay of {delays.max():g} s is more than {MOST_DELAY:,} physics steps. The unit is seconds"
        )
    # Twice the length leaves room for another shift that shortens the time step.
    return np.maximum(lengths, 2 * steps).astype(np.intp) if (steps > lengths).any() else None


def no_history_error(model: mujoco.MjModel, lengths: Ints) -> ShiftError:
    """Return the error for a model that has too short a history, and that simshift cannot compile again."""
    names = np.array(unique_names(model, "actuator"))[lengths > model.actuator_history[:, 0]].tolist()
    return UnsupportedError(
        f"this delay needs a history of commands that the compiled model does not have. In the MJCF, give "
        f'{listing(names)} the attribute nsample="{lengths.max()}" (in an MjSpec: actuator.nsample)'
    )


def hold_controls(store: FieldStore, worlds: Ints) -> None:
    """Fill each history with the current controls, so that these act until the first command arrives."""
    model = store.model
    history, controls = store.state("history"), store.state("ctrl")
    for actuator in model.actuator_history[:, 0].nonzero()[0].tolist():
        length, first, count = (
            a[actuator] for a in (model.actuator_history[:, 0], model.actuator_ctrladr, model.actuator_ctrlnum)
        )
        # A history is two numbers of bookkeeping, then the times, and then the values.
        start = model.actuator_historyadr[actuator] + 2 + length
        history[worlds, start : start + length * count] = np.tile(controls[worlds, first : first + count], length)
