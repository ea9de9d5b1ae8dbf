"""`Randomizer`: shifts for users who own their simulation loop."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from simshift.adapters.registry import get_adapter
from simshift.engine.checkpoint import load_state, save_state
from simshift.engine.driver import Driver
from simshift.engine.loop import Loop
from simshift.spec.arrays import Floats
from simshift.spec.checked import ShiftsLike, check_shifts
from simshift.spec.errors import warn
from simshift.spec.validation import check_seed


class Randomizer:
    """Applies shifts to a simulator that you step yourself.

    Call `resample` before you reset the state of some worlds, and `step` before each control step.
    Building one checks the shifts and changes no value. On Newton and MuJoCo Warp both calls are kernels,
    and can be captured in a graph; build the `Randomizer` before you capture anything.

    Args:
        sim: An `MjModel`, a `mujoco.batch.Batch`, a MuJoCo Warp model, a Newton solver, SAPIEN scenes or an adapter.
        shifts: `ShiftSpec` objects or their dict form.
        seed: World `i` draws what a single environment with this seed draws after `reset(seed=seed + i)`.
        data: The data that goes with a MuJoCo Warp model, or with an `MjModel` that is pushed or gets state noise.

    Raises:
        ShiftError: A shift is invalid, or does not suit the simulator.
    """

    def __init__(self, sim: Any, shifts: ShiftsLike, seed: int | None = None, *, data: Any = None) -> None:
        checked = check_shifts(shifts, seed)
        self._driver = Driver(get_adapter(sim, data=data), checked, check_seed(seed))
        loop = import_module("simshift.engine.device.loop").DeviceLoop if self._driver.adapter.on_warp else Loop
        self._loop: Loop = loop(self._driver)
        for warning in self._driver.warnings:
            warn(warning)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_loop" not in state:
            # From an earlier release: its declarations and streams go to an engine of today.
            old = self._driver
            self._driver = Driver(old.adapter, [active.shift for active in old.shifts], old.clock.seed)
            self._loop = Loop(self._driver)
            self.load_state_dict(save_state(old.holders()))

    @property
    def values(self) -> dict[str, Floats]:
        """The draws in force, by label, with a leading world axis. NaN before a world's first `resample`."""
        with self._loop.on_host("reading the draws"):
            return self._driver.draws()

    def resample(
        self, worlds: Any = None, *, seed: int | None = None, pins: Mapping[str, Any] | None = None, state: Any = None
    ) -> None:
        """Begin a new episode: draw, write and refresh. Velocities and time are left alone.

        Args:
            worlds: Positions or a mask, which on Warp may lie on the device; by default all. The others do not change.
            seed: Start the streams anew, world `i` from `seed + i`.
            pins: Values that take the place of draws for this episode, by label.
            state: On Newton, the next step's input state. These worlds of it are put at the model's start.
        """
        self._driver.adapter.check_state(state)
        self._loop.resample(worlds, check_seed(seed), pins, state)

    def after_reset(self, worlds: Any = None) -> None:
        """Write again what your own reset has overwritten, such as `freejoint_pos`, before you observe.

        Without this call, the first `step` does it.
        """
        self._loop.after_reset(worlds)

    def step(self, worlds: Any = None) -> None:
        """Apply the schedules, pushes, kicks and state noise that are due before the next control step."""
        self._loop.step(worlds)

    def restore(self) -> None:
        """Return all that the shifts write to its nominal value. It stays so until the next `resample`."""
        with self._loop.on_host("restore"):
            self._driver.restore()

    def state_dict(self) -> dict[str, Any]:
        """Return the streams, clocks and draws as plain data. The simulation's own state is not included."""
        with self._loop.on_host("state_dict"):
            return save_state(self._driver.holders())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from the state of a `Randomizer` with the same shifts, seed and number of worlds."""
        with self._loop.on_host("load_state_dict"):
            load_state(self._driver.holders(), state)
            self._driver.resume()
            self._loop.unsettled[:] = False
