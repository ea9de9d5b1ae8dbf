"""`Randomizer`: shifts for users who own their simulation loop."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from simshift.adapters.registry import get_adapter
from simshift.engine.checkpoint import load_state, save_state
from simshift.engine.driver import Driver
from simshift.spec.arrays import Floats, Ints
from simshift.spec.checked import ShiftsLike, check_shifts
from simshift.spec.errors import ShiftError, warn
from simshift.spec.validation import check_seed


class Randomizer:
    """Applies shifts to a simulator that you step yourself.

    Call `resample` before you reset the state of some worlds, and `step` before each control step.
    Building one checks the shifts and writes nothing.

    Args:
        sim: An `MjModel`, a `mujoco.batch.Batch` or an adapter.
        shifts: `ShiftSpec` objects or their dict form.
        seed: World `i` draws what a single environment with this seed draws after `reset(seed=seed + i)`.
        data: The `MjData` that goes with an `MjModel`. Pushes and state noise need it.

    Raises:
        ShiftError: A shift is invalid, or does not suit the simulator.
    """

    def __init__(self, sim: Any, shifts: ShiftsLike, seed: int | None = None, *, data: Any = None) -> None:
        checked = check_shifts(shifts, seed)
        self._driver = Driver(get_adapter(sim, data=data), checked, check_seed(seed))
        self._num_worlds = self._driver.adapter.num_worlds
        self._unsettled = np.zeros(self._num_worlds, dtype=bool)
        for warning in self._driver.warnings:
            warn(warning)

    @property
    def values(self) -> dict[str, Floats]:
        """The draws in force, by label, with a leading world axis. NaN before a world's first `resample`."""
        return self._driver.draws()

    def resample(
        self,
        worlds: ArrayLike | None = None,
        *,
        seed: int | None = None,
        pins: Mapping[str, Any] | None = None,
    ) -> None:
        """Begin a new episode: draw, write and refresh. Velocities and time are left alone.

        Args:
            worlds: Positions or a mask; by default all. The other worlds do not change.
            seed: Start the streams anew, world `i` from `seed + i`.
            pins: Values that take the place of draws for this episode, by label.
        """
        chosen, seed = self._positions(worlds), check_seed(seed)
        if len(chosen):
            self._driver.begin(chosen, None if seed is None else [seed + world for world in chosen.tolist()], pins)
            self._driver.place(chosen)
            self._unsettled[chosen] = True

    def after_reset(self, worlds: ArrayLike | None = None) -> None:
        """Write again what your own reset has overwritten, such as `freejoint_pos`, before you observe.

        Without this call, the first `step` does it.
        """
        chosen = self._positions(worlds)
        chosen = chosen[self._unsettled[chosen] & self._driver.running[chosen]]
        if len(chosen):
            self._driver.forget_placements(chosen)
            self._driver.settle(chosen)
            self._unsettled[chosen] = False

    def step(self, worlds: ArrayLike | None = None) -> None:
        """Apply the schedules, pushes and state noise that are due before the next control step."""
        driver, chosen = self._driver, self._positions(worlds)
        if (driver.clock.episodes < 0).all():
            raise ShiftError("nothing has been drawn yet; call resample() before the first step()")
        chosen = chosen[driver.running[chosen]]
        if self._unsettled[chosen].any():
            driver.settle(chosen[self._unsettled[chosen]])
            self._unsettled[chosen] = False
        driver.finish_step(chosen)
        driver.after_step(chosen[driver.clock.steps[chosen] > 0])
        driver.before_step(chosen)

    def restore(self) -> None:
        """Return all that the shifts write to its nominal value. It stays so until the next `resample`."""
        self._driver.restore()

    def state_dict(self) -> dict[str, Any]:
        """Return the streams, clocks and draws as plain data. The simulation's own state is not included."""
        return save_state(self._driver.holders())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from the state of a `Randomizer` with the same shifts, seed and number of worlds."""
        load_state(self._driver.holders(), state)
        self._driver.resume()
        self._unsettled[:] = False

    def _positions(self, worlds: ArrayLike | None) -> Ints:
        if worlds is None:
            return np.arange(self._num_worlds)
        given = np.atleast_1d(worlds)
        if given.dtype == bool and given.shape == (self._num_worlds,):
            return given.nonzero()[0]
        valid = given.dtype.kind in "iu" and given.ndim == 1 and ((given >= 0) & (given < self._num_worlds)).all()
        if given.size and not valid:
            raise ShiftError(
                f"worlds must be positions from 0 to {self._num_worlds - 1}, or a mask of {self._num_worlds} "
                f"booleans; got {worlds!r}"
            )
        return np.unique(given).astype(np.intp)
