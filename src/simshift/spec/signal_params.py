"""The `params` of the modes that act on signals: observations, actions, rewards, costs and their timing."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from simshift.spec.capacity import MOST_DELAY
from simshift.spec.params import Params, Resample, Scheduled, joined
from simshift.spec.validation import Count, Declaration, Index, Keyword, NonNegative, Number, Numbers, Positive, Whole


def _not_negative(values: Any) -> Any:
    if np.min(values) < 0:
        raise ValueError(f"must be at least 0, got {values}")
    return values


def _check_range(low: Any, high: Any) -> None:
    if np.ndim(low) and np.ndim(high) and np.shape(low) != np.shape(high):
        raise ValueError("low and high differ in length")
    if np.any(np.greater(low, high)):
        raise ValueError(f"the range is empty: low ({low}) is above high ({high})")


Spreads = Annotated[Numbers, AfterValidator(_not_negative)]
Delay = Annotated[Whole, Field(le=MOST_DELAY)]


class SignalParams(Params):
    """A mode that needs nothing from the simulator."""


class CorrelatedGauss(Declaration):
    """The part of a Gaussian noise that stays constant between resets."""

    mu: Numbers | None = None
    sigma: Spreads
    resample: Resample = "episode"


class CorrelatedUniform(Declaration):
    """The part of a uniform noise that stays constant between resets."""

    low: Numbers
    high: Numbers
    resample: Resample = "episode"

    @model_validator(mode="after")
    def _has_range(self) -> Self:
        _check_range(self.low, self.high)
        return self


def _correlated(kind: type[Declaration]) -> BeforeValidator:
    return BeforeValidator(lambda value: None if value is None else kind.parse(value, "this part"))


class Noise(SignalParams):
    """The keys that `gauss` and `uniform` share."""

    operation: Annotated[Literal["add", "scale"], Keyword] = "add"
    scheduled: Scheduled = "value"
    probability: Annotated[Number, Field(ge=0, le=1)] = 1.0


class Gauss(Noise):
    correlated: Annotated[CorrelatedGauss | None, _correlated(CorrelatedGauss)] = None
    mu: Numbers = 0.0
    sigma: Spreads = 0.05

    @model_validator(mode="before")
    @classmethod
    def _factors_centre_on_one(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return {"mu": 1.0, **fields} if str(fields.get("operation")).strip().lower() == "scale" else fields


class Uniform(Noise):
    correlated: Annotated[CorrelatedUniform | None, _correlated(CorrelatedUniform)] = None
    range: Spreads = 0.1
    low: Numbers | None = None
    high: Numbers | None = None

    @property
    def bounds(self) -> tuple[Any, Any]:
        """The least and greatest noise."""
        centre = float(self.operation == "scale")
        low, high = np.subtract(centre, self.range), np.add(centre, self.range)
        return low if self.low is None else self.low, high if self.high is None else self.high

    @model_validator(mode="after")
    def _has_range(self) -> Self:
        _check_range(*self.bounds)
        return self


class Offset(SignalParams):
    shift: Numbers | None = None
    value: Numbers = 0.0

    @property
    def amount(self) -> Any:
        """The offset that is added to the signal."""
        return self.value if self.shift is None else self.shift


class OnObservation(SignalParams):
    optional: bool = False
    keys: Index | None = None

    @property
    def address(self) -> str:
        return "" if self.keys is None else f"[{joined(self.keys)}]"


class OnAction(SignalParams):
    optional: bool = False
    clip_first: bool = False


class OnCost(SignalParams):
    info_key: Annotated[str, Field(min_length=1)] = "cost"

    @property
    def address(self) -> str:
        return "" if self.info_key == "cost" else f"[{self.info_key}]"


class ObservationGauss(Gauss, OnObservation): ...


class ObservationUniform(Uniform, OnObservation): ...


class ObservationOffset(Offset, OnObservation): ...


class ActionGauss(Gauss, OnAction): ...


class ActionUniform(Uniform, OnAction): ...


class ActionOffset(Offset, OnAction): ...


class CostGauss(Gauss, OnCost): ...


class CostUniform(Uniform, OnCost): ...


class CostOffset(Offset, OnCost): ...


class Relative(OnObservation):
    frac: NonNegative = 0.05
    ref_std: Spreads | None = None


class Bias(OnObservation):
    sigma: NonNegative = 0.0
    low: Number = -0.05
    high: Number = 0.05

    @model_validator(mode="after")
    def _has_range(self) -> Self:
        _check_range(self.low, self.high)
        return self


class Dropout(OnObservation):
    """Readings that do not arrive. The policy then gets the last reading that did, or 0."""

    probability: Annotated[Number, Field(ge=0, le=1)] = 0.05
    fill: Annotated[Literal["hold", "zero"], Keyword] = "hold"
    per_feature: bool = False


class Quantize(SignalParams):
    """Rounds each number to a multiple of `step`, as an encoder or a converter does."""

    step: Spreads


class ObservationQuantize(Quantize, OnObservation): ...


class ActionQuantize(Quantize, OnAction): ...


class Attack(SignalParams):
    eps: Number = 0.05
    steps: Count = 10
    actor: Any = None

    @field_validator("actor")
    @classmethod
    def _can_be_called(cls, actor: Any) -> Any:
        if actor is not None and not callable(actor):
            raise ValueError(f"expected a function from observation tensors to action tensors, got {actor!r}")
        return actor


class Oppose(OnAction):
    eps: Number = 0.2


class Rotate(OnAction):
    degrees: Number = 60.0


class OpposeGoal(OnAction):
    eps: Number = 1.0


class ActionAdversary(OnAction):
    """Another way to declare `oppose`, `rotate` or `oppose_goal`."""

    kind: Annotated[Literal["oppose", "rotate", "oppose_goal"], Keyword] = "oppose"
    eps: Number | None = None
    degrees: Number | None = None

    @model_validator(mode="after")
    def _keys_suit_the_kind(self) -> Self:
        unused_key = "eps" if self.kind == "rotate" else "degrees"
        if getattr(self, unused_key) is not None:
            raise ValueError(f"kind {self.kind!r} has no key {unused_key!r}; remove it, or change 'kind'")
        return self

    def resolved(self) -> Oppose | Rotate | OpposeGoal:
        """Return the params of the mode that `kind` names."""
        keys = self.model_dump(exclude={"kind"}, exclude_none=True)
        if self.kind == "rotate":
            return Rotate(**keys)
        return Oppose(**keys) if self.kind == "oppose" else OpposeGoal(**keys)


class FixedDelay(SignalParams):
    steps: Delay


class DrawnDelay(SignalParams):
    """A delay from a range, drawn for each episode or for each step."""

    low: Any
    high: Any
    resample: Annotated[Literal["episode", "step"] | None, Keyword] = None

    @model_validator(mode="after")
    def _has_range(self) -> Self:
        _check_range(self.low, self.high)
        return self


class Buffer(DrawnDelay):
    low: Delay = 0
    high: Delay = 1


class Interp(DrawnDelay):
    low: NonNegative = 0.0
    high: NonNegative = 0.0
    keys: Index | None = None
    control_dt: Positive = 1.0

    @property
    def address(self) -> str:
        return "" if self.keys is None else f"[{joined(self.keys)}]"


class RewardDelay(SignalParams):
    steps: Annotated[Count, Field(le=MOST_DELAY)] = 1
    release: Annotated[Literal["interval", "shift"], Keyword] = "interval"
