"""`Randomizer`: shifts for users who write their own simulation loop."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib import import_module
from typing import Any

from simshift.adapters.as_backend import as_backend
from simshift.adapters.base import DynamicsAdapter
from simshift.adapters.registry import get_adapter
from simshift.core.arrays import Floats
from simshift.engine.checkpoint import load_state, save_state
from simshift.executors.host.executor import HostExecutor
from simshift.executors.host.loop import ManualLoop
from simshift.formats.document import FilePath
from simshift.formats.native import given_shifts
from simshift.spec import pickles
from simshift.spec.checked import Shift, ShiftsLike, check_shifts
from simshift.spec.errors import warn
from simshift.spec.validation import check_seed


class Randomizer:
    """Applies shifts to a simulator that you step yourself.

    Call `resample` before you reset the state of some worlds, and `step` before each control step.
    The constructor checks the shifts and changes no value. On Newton and MuJoCo Warp, both calls run as kernels
    and can be captured in a graph. Build the `Randomizer` before you capture anything.

    Args:
        sim: An `MjModel`, a `mujoco.batch.Batch`, a MuJoCo Warp model, a Newton solver, SAPIEN scenes or an adapter.
        shifts: `ShiftSpec` objects, their dict form, or the path of a shift file.
        seed: World `i` draws what a single environment with this seed draws after `reset(seed=seed + i)`.
        data: The data that goes with a MuJoCo Warp model, or with an `MjModel` that is pushed or gets state noise.

    Raises:
        ShiftError: A shift is invalid, or does not suit the simulator.
    """

    def __init__(self, sim: Any, shifts: ShiftsLike | FilePath, seed: int | None = None, *, data: Any = None) -> None:
        checked = check_shifts(given_shifts(shifts), seed)
        # All that a pickle needs in order to build the loop again.
        self._recipe: dict[str, Any] = {
            "adapter": get_adapter(sim, data=data),
            "shifts": checked,
            "seed": check_seed(seed),
        }
        for warning in self._loop.executor.warnings:
            warn(warning)

    @cached_property
    def _loop(self) -> ManualLoop:
        # After unpickling, this runs at the first use. An environment that holds its own Randomizer is not yet
        # complete while that Randomizer is being unpickled.
        recipe = self._recipe
        if "loop" not in recipe:
            loop = _new_loop(recipe["adapter"], recipe["shifts"], recipe["seed"])
            if saved := recipe.pop("saved", None):
                loop.executor.load(saved["executor"])
                loop.awaits_reset[:] = saved["awaits_reset"]
                loop.executor.load_read_back(saved["read_back"], loop.awaits_reset.nonzero()[0])
            recipe["loop"] = loop
        return recipe["loop"]

    def __getstate__(self) -> dict[str, Any]:
        loop = self._loop
        saved = {"executor": loop.executor.save(), "read_back": loop.executor.save_read_back()}
        recipe = {key: self._recipe[key] for key in ("adapter", "shifts", "seed")}
        recipe["saved"] = saved | {"awaits_reset": loop.awaits_reset}
        return pickles.versioned(
            {key: value for key, value in vars(self).items() if key != "_loop"} | {"_recipe": recipe}
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(pickles.current("Randomizer", state))

    @property
    def values(self) -> dict[str, Floats]:
        """The current draws by label, with a leading world axis. They are NaN before a world's first `resample`."""
        with self._loop.on_host("reading the draws"):
            return self._loop.executor.state.draws()

    def resample(
        self, worlds: Any = None, *, seed: int | None = None, pins: Mapping[str, Any] | None = None, state: Any = None
    ) -> None:
        """Begin a new episode: draw, write the model and refresh it. Velocities and time do not change.

        Args:
            worlds: Positions or a mask. On Warp, they may be on the device. The default is all worlds.
                The other worlds do not change.
            seed: Restarts the random streams. World `i` uses `seed + i`.
            pins: Values that replace the draws of this episode, by label.
            state: On Newton, the input state of the next step. Its `worlds` are reset to the model's initial state.
        """
        self._loop.executor.task.check_state(state)
        self._loop.resample(worlds, check_seed(seed), pins, state)

    def after_reset(self, worlds: Any = None) -> None:
        """Write again what your own reset has overwritten, such as `freejoint_pos`, before you observe.

        If you do not call this, the first `step` writes these values.
        """
        self._loop.after_reset(worlds)

    def step(self, worlds: Any = None) -> None:
        """Apply the schedules, pushes, kicks and state noise that are due before the next control step."""
        self._loop.step(worlds)

    def restore(self) -> None:
        """Set everything that the shifts write back to its nominal value, until the next `resample`."""
        with self._loop.on_host("restore"):
            self._loop.executor.restore()

    def state_dict(self) -> dict[str, Any]:
        """Return the streams, clocks and draws as plain data. The simulation's own state is not included."""
        with self._loop.on_host("state_dict"):
            return save_state(self._loop.executor.state.parts())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from the state of a `Randomizer` with the same shifts, seed and number of worlds."""
        with self._loop.on_host("load_state_dict"):
            load_state(self._loop.executor.state.parts(), state)
            self._loop.executor.resume()
            self._loop.awaits_reset[:] = False


def loop_of(randomizer: Randomizer) -> ManualLoop:
    """Return the loop that carries out a `Randomizer`'s calls. This is for other parts of simshift."""
    return randomizer._loop


def _new_loop(adapter: DynamicsAdapter, shifts: Sequence[Shift], seed: int | None) -> ManualLoop:
    executor = HostExecutor(as_backend(adapter), shifts, seed)
    if executor.backend.scatter is None:
        return ManualLoop(executor)
    return import_module("simshift.executors.warp.loop").WarpLoop(executor)
