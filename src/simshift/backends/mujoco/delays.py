"""Delays of actuators and sensors. MuJoCo keeps past values in a history, whose length is fixed at compile time."""

import mujoco
import numpy as np

from simshift.backends.mujoco import versions
from simshift.backends.mujoco.binding import Binding, Details
from simshift.backends.mujoco.edit import Edit, Tables
from simshift.backends.mujoco.field_store import FieldStore
from simshift.core.arrays import Floats, Ints
from simshift.spec.capacity import MOST_DELAY
from simshift.spec.errors import ShiftError

# MuJoCo looks a command up by its time, which has rounding errors. A delay of a whole number of steps would sometimes
# find the command before the right one. So the model holds a delay that is shorter by this factor.
_SHORTER = 1 - 1e-9


class Delay(Binding):
    """The delay of an actuator or a sensor, in seconds."""

    def get(self, model: mujoco.MjModel, tables: Tables, entities: Ints) -> np.ndarray:
        return super().get(model, tables, entities) / _SHORTER

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        super().put(edit, entities, components, values * _SHORTER)

    def follow(self, edit: Edit, entities: Ints, details: Details) -> None:
        if details.is_single_precision:
            # The time is too coarse for `_SHORTER`. So aim at the middle of the step to which the delay is rounded.
            timesteps = edit.staged.get("opt.timestep", edit.live("opt.timestep"))
            steps = np.ceil(edit.current(self.field)[:, entities] / timesteps - 1e-6)
            edit.follow(self.field, entities, np.maximum(steps - 0.5, 0) * timesteps)


def missing_histories(edit: Edit) -> dict[tuple[str, int], int]:
    """Return a length of history for each actuator and sensor whose history is too short for an edit's delays."""
    missing: dict[tuple[str, int], int] = {}
    for kind in ("actuator", "sensor"):
        field, lengths = f"{kind}_delay", versions.read(edit.model, f"{kind}_history")[:, 0]
        if field in edit.staged or ("opt.timestep" in edit.staged and lengths.any()):
            delays, timesteps = (edit.staged.get(name, edit.live(name)) for name in (field, "opt.timestep"))
            steps = np.ceil(delays / timesteps - 1e-9).max(axis=(0, 2))
            if steps.max(initial=0) > MOST_DELAY:
                raise ShiftError(
                    f"a delay of {delays.max():g} s is more than {MOST_DELAY:,} physics steps. The unit is seconds"
                )
            # Twice the length leaves room for another shift that shortens the time step.
            missing |= {(kind, row): int(2 * steps[row]) for row in np.flatnonzero(steps > lengths).tolist()}
    return missing


def _fill_histories(store: FieldStore, worlds: Ints, kind: str, values: Floats, firsts: Ints, counts: Ints) -> None:
    history, lengths = store.state("history"), versions.read(store.model, f"{kind}_history")[:, 0]
    for row in lengths.nonzero()[0].tolist():
        # A history is two numbers of bookkeeping, then the times, and then the values.
        start = getattr(store.model, f"{kind}_historyadr")[row] + 2 + lengths[row]
        own = values[:, firsts[row] : firsts[row] + counts[row]]
        history[worlds, start : start + lengths[row] * counts[row]] = np.tile(own, lengths[row])
    store.save_state("history", history)


def hold_controls(store: FieldStore, worlds: Ints) -> None:
    """Fill each actuator's history with the current controls, so that these act until the first command arrives."""
    model = store.model
    controls = store.state("ctrl")[worlds]
    _fill_histories(
        store,
        worlds,
        "actuator",
        controls,
        versions.read(model, "actuator_ctrladr"),
        versions.read(model, "actuator_ctrlnum"),
    )


def settle_filters(store: FieldStore, worlds: Ints, actuators: Ints) -> None:
    """Start the filters of these actuators at the current controls."""
    model = store.model
    if len(rows := actuators[model.actuator_actadr[actuators] >= 0]):
        controls = store.state("ctrl")[worlds[:, None], versions.read(model, "actuator_ctrladr")[rows]]
        activations = store.state("act")
        activations[worlds[:, None], model.actuator_actadr[rows]] = controls
        store.save_state("act", activations)


def hold_readings(store: FieldStore, worlds: Ints) -> None:
    """Fill each sensor's history with its present reading, so that it does not read 0 at first."""
    model, delays, readings = store.model, store.view("sensor_delay"), store.state("sensordata")
    assert delays is not None
    kept = delays[worlds]
    delays[worlds] = 0.0
    try:
        store.forward(worlds)
    finally:
        delays[worlds] = kept
    _fill_histories(store, worlds, "sensor", readings[worlds], model.sensor_adr, model.sensor_dim)
