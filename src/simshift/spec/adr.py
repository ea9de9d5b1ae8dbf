"""The parameters and settings of automatic domain randomization (ADR)."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from simshift.spec.validation import Count, Declaration, Keyword, NonNegative, Number


def _ordered(pair: list[float]) -> list[float]:
    if pair[0] > pair[1]:
        raise ValueError(f"the range {pair} is empty; write it as [low, high]")
    return pair


Pair = Annotated[list[Number], Field(min_length=2, max_length=2), AfterValidator(_ordered)]
Share = Annotated[Number, Field(ge=0, le=1)]


class Growth(Declaration):
    """Where a range starts, how far it may grow, and in which steps."""

    init_range: Pair
    limits: Pair | None = None
    delta: NonNegative
    delta_style: Annotated[Literal["additive", "multiplicative"], Keyword] = "additive"
    type: Annotated[Literal["uniform", "categorical"], Keyword] = "uniform"

    @model_validator(mode="after")
    def _can_grow(self) -> Self:
        if self.limits and not self.limits[0] <= self.init_range[0] <= self.init_range[1] <= self.limits[1]:
            raise ValueError(f"init_range {self.init_range} must lie within the limits {self.limits}")
        if self.delta_style == "multiplicative":
            if self.delta <= 1:
                raise ValueError(f"a multiplicative delta must be above 1, got {self.delta:g}")
            if any(start == 0 != limit for start, limit in zip(self.init_range, self.limits or (1, 1), strict=True)):
                raise ValueError("a multiplicative step cannot move a bound of 0; use delta_style: additive")
        return self


class Adapted(Growth):
    """One parameter whose range ADR adapts.

    Attributes:
        shift: The label of the shift that draws from the range, or a list of labels. The default is the parameter's
            name. With `None`, the task's own code reads the value.
    """

    shift: str | Annotated[list[str], Field(min_length=1)] | None = None


class Settings(Declaration):
    """The keyword arguments of `ADR`."""

    thresholds: Pair
    queue_length: Count = 256
    boundary_fraction: Share = 0.4
    extended_boundary: bool = False
    clear_other_queues: bool = False
    update_ranges: bool = True
    smoothing: Share = 0.99
    load_ranges: bool = True

    @model_validator(mode="after")
    def _can_test_bounds(self) -> Self:
        if self.update_ranges and not self.boundary_fraction:
            raise ValueError("with a boundary fraction of 0 no bound is ever tested; raise it, or switch updates off")
        return self
