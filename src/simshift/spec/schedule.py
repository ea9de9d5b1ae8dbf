"""Schedules: a multiplier on a shift, as a function of a step count."""

from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, model_validator

from simshift.core.formulas import SCHEDULE_CODES, schedule_multiplier
from simshift.spec.validation import Declaration, Keyword, Number

_KEYS_READ = {
    "constant": {"start"},
    "linear": {"start", "end", "t0", "t1"},
    "step": {"start", "end", "t1"},
    "sine": {"start", "end", "period"},
}


class Schedule(Declaration):
    """The multiplier `m(t)`, where `t` counts control steps on the chosen clock."""

    type: Annotated[Literal["constant", "linear", "step", "sine"], Keyword] = "constant"
    start: Number = 0.0
    end: Number = 1.0
    t0: Number = 0.0
    t1: Number = 1.0
    period: Annotated[Number, Field(gt=0)] = 1000.0
    clock: Annotated[Literal["episode", "training"], Keyword] = "episode"

    @model_validator(mode="after")
    def _runs_forward(self) -> Self:
        if self.type == "linear" and self.t1 < self.t0:
            raise ValueError(f"t1 ({self.t1:g}) lies before t0 ({self.t0:g}); set t1 to the ramp's last step")
        return self

    def __call__(self, steps: ArrayLike) -> NDArray[np.float64]:
        """Return the multiplier at each of `steps`."""
        return schedule_multiplier(np.asarray(steps, dtype=np.float64), *self.formula_arguments)

    @property
    def formula_arguments(self) -> tuple[int, float, float, float, float, float]:
        """The arguments of `schedule_multiplier` that follow the step count."""
        return SCHEDULE_CODES[self.type], self.start, self.end, self.t0, self.t1, self.period

    def at_reset(self, total_steps: ArrayLike) -> NDArray[np.float64]:
        """Return the multiplier at a reset, after `total_steps` steps of training."""
        return self(np.multiply(total_steps, self.clock == "training"))

    @property
    def extremes(self) -> tuple[float, ...]:
        """The extreme values of the multiplier. All other values lie between them."""
        if self.type == "constant":
            return (self.start,)
        return (self.start if self.type == "sine" else float(self(0)), self.end)

    @property
    def varies_by_episode_step(self) -> bool:
        """Whether the multiplier changes with the step of the episode. Every reset then reads it at step 0."""
        return self.clock == "episode" and self.type != "constant"

    @property
    def ignored_keys(self) -> list[str]:
        """The keys that were given although this type does not read them."""
        return sorted(self.model_fields_set - _KEYS_READ[self.type] - {"type", "clock"})


def extremes_of(schedule: Schedule | None) -> tuple[float, ...]:
    """Return a schedule's extremes. Without a schedule, the multiplier is always 1."""
    return (1.0,) if schedule is None else schedule.extremes
