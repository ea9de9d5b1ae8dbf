"""The `params` of the modes that act on the simulator: keys, defaults and the rules between them."""

import math
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field, field_validator, model_validator

from simshift.core import distributions
from simshift.core.distributions import Distribution
from simshift.core.draws import DrawRule
from simshift.spec.errors import ShiftError, unknown
from simshift.spec.validation import (
    Count,
    Declaration,
    Index,
    Keyword,
    NonNegative,
    Number,
    Numbers,
    Positive,
)


def joined(index: Any) -> str:
    """Format an index for a label."""
    return ",".join(map(str, index if isinstance(index, list) else [index]))


def _when(when: Any) -> Any:
    if when in ("episode", "once"):
        return when
    if str(when).removesuffix(".0").isdecimal():
        return int(str(when).removesuffix(".0"))
    raise ValueError(unknown("value", when, ["episode", "once"]) + " A number of steps is valid too.")


# The fixed modes do not draw. These tables give the key that holds each mode's number, and the mode for each operation.
FIXED_KEYS = {"scale": "factor", "set": "value", "translate": "offset"}
FIXED_MODES = {"scale": "scale", "set": "set", "add": "translate"}

Resample = Annotated[Any, AfterValidator(_when), Keyword]
Scheduled = Annotated[Literal["value", "range"], Keyword]


class Params(Declaration):
    """The `params` of one mode."""

    @property
    def address(self) -> str:
        """What the shift acts on, as text. This is the default label, and part of the shift's identity."""
        return ""


class ParameterParams(Params):
    """Names one simulator parameter and some of its entities."""

    param: Annotated[str, Keyword]
    index: Index | None = None
    component: Annotated[Any, Keyword] = None
    optional: bool = False

    @property
    def address(self) -> str:
        index = "" if self.index is None else f"[{joined(self.index)}]"
        return self.param + index + ("" if self.component is None else f".{self.component}")


class Scale(ParameterParams):
    factor: Numbers = 1.0


class Set(ParameterParams):
    value: Numbers


class Translate(ParameterParams):
    offset: Numbers


class Drawn(ParameterParams):
    """The keys that all drawn modes share. A subclass adds its distribution's keys and the method `distribution`."""

    operation: Annotated[Literal["scale", "set", "add"], Keyword] = "scale"
    nominal: Number | None = None
    clip: Annotated[list[Number], Field(min_length=2, max_length=2)] | None = None
    buckets: Count | None = None
    rounding: Annotated[Literal["nearest", "down"], Keyword] = "nearest"
    per_entity: Annotated[bool | Literal["body", "joint"], Keyword] = False
    per_component: bool | None = None
    scheduled: Scheduled = "value"
    saturate: bool = False
    stack: bool = False
    stream: Annotated[str, Field(min_length=1)] | None = None
    resample: Resample = "episode"

    @field_validator("clip")
    @classmethod
    def _ordered(cls, clip: list[float] | None) -> list[float] | None:
        if clip is not None and clip[0] > clip[1]:
            raise ValueError(f"the range {clip} is empty; write it as [low, high]")
        return clip

    @model_validator(mode="after")
    def _keys_suit_each_other(self) -> Self:
        if self.operation == "set" and (self.scheduled == "range" or self.stack):
            key = "stack" if self.stack else "scheduled: range"
            raise ValueError(f"{key!r} needs the operation 'scale' or 'add'")
        if self.rounding == "down" and self.buckets is None:
            raise ValueError("'rounding' needs 'buckets'")
        return self

    def distribution(self) -> Distribution:
        """Return the distribution that the mode's own keys describe."""
        raise ShiftError("this mode's class has no method 'distribution'; docs/architecture.md says how to write it")

    def draw_rule(self) -> DrawRule:
        """Return the distribution together with the keys that act on its draws."""
        low, high = self.clip or (-math.inf, math.inf)
        neutral = float(self.operation == "scale")
        return DrawRule(self.distribution(), (low, high), neutral, self.buckets, self.rounding == "down")

    def key_of(self, number: float, preferred: str = "") -> str:
        """Return the name of the key that holds `number`, for a message. `preferred` wins if several keys hold it."""
        mode_keys = [key for key in type(self).model_fields if key not in Drawn.model_fields]
        holding = [key for key in (*mode_keys, "clip") if number in np.ravel(getattr(self, key))]
        return preferred if preferred in holding else (holding or mode_keys)[0]

    def keys_for_limits(self, low: float, high: float) -> dict[str, Any]:
        """Return the keys to change so that a curriculum can draw anywhere from `low` to `high`.

        A key with the value `None` is to be removed.

        Raises:
            ShiftError: The mode cannot follow a range.
        """
        distribution = self.distribution()
        if not distribution.is_bounded:
            return {"clip": [low, high]}
        if distribution.support != (getattr(self, "low", None), getattr(self, "high", None)):
            raise ShiftError(
                "its draws do not run from a key 'low' to a key 'high', so it cannot follow a range. "
                "Give the mode those keys, or use 'uniform' or 'gauss'"
            )
        return {"clip": None, "low": low, "high": high}

    def keys_for_part(self, low: float, high: float) -> dict[str, Any]:
        """Return the keys to change so that the draws stay in a part of the declared range."""
        has_ends = self.distribution().support == (getattr(self, "low", None), getattr(self, "high", None))
        return {"low": low, "high": high} if has_ends else {"clip": [low, high]}

    def keys_for_constant(self, number: float) -> dict[str, Any] | None:
        """Return the keys to change so that every draw is `number`, or `None` if the mode is not used that way."""
        return None


class Gauss(Drawn):
    mu: Number = 1.0
    sigma: NonNegative = 0.1

    @model_validator(mode="before")
    @classmethod
    def _offsets_centre_on_zero(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return {"mu": 0.0, **fields} if str(fields.get("operation")).strip().lower() == "add" else fields

    def distribution(self) -> Distribution:
        return distributions.Gauss(self.mu, self.sigma)

    def keys_for_limits(self, low: float, high: float) -> dict[str, Any]:
        if not self.sigma:
            raise ShiftError("it has a sigma of 0, so it cannot follow a range; set 'sigma' above 0")
        return super().keys_for_limits(low, high)


class Uniform(Drawn):
    low: Number = 0.8
    high: Number = 1.2

    @model_validator(mode="after")
    def _has_range(self) -> Self:
        if self.operation == "add" and not {"low", "high"} <= self.model_fields_set:
            raise ValueError("operation 'add' needs both 'low' and 'high': their defaults are factors")
        if self.low > self.high:
            raise ValueError(f"the range is empty: low ({self.low:g}) is above high ({self.high:g})")
        return self

    def distribution(self) -> Distribution:
        return distributions.Uniform(self.low, self.high)


class LogUniform(Uniform):
    low: Positive = 0.8
    high: Positive = 1.2

    def distribution(self) -> Distribution:
        return distributions.LogUniform(self.low, self.high)


class Choice(Drawn):
    values: Annotated[list[Number], Field(min_length=1)]
    weights: list[NonNegative] | None = None

    @model_validator(mode="after")
    def _weights_fit(self) -> Self:
        if self.weights is not None and len(self.weights) != len(self.values):
            raise ValueError(f"{len(self.values)} values need as many weights, got {len(self.weights)}")
        if self.weights is not None and not 0 < sum(self.weights) < math.inf:
            raise ValueError("the weights must have a finite sum above 0")
        return self

    def distribution(self) -> Distribution:
        return distributions.Choice(tuple(self.values), tuple(self.weights or [1.0] * len(self.values)))

    def keys_for_limits(self, low: float, high: float) -> dict[str, Any]:
        return {}

    def keys_for_part(self, low: float, high: float) -> dict[str, Any]:
        # The ends come from a message, which has four significant digits.
        kept = [position for position, value in enumerate(self.values) if low <= float(f"{value:.4g}") <= high]
        return {
            "values": [self.values[position] for position in kept],
            "weights": self.weights and [self.weights[position] for position in kept],
        }

    def keys_for_constant(self, number: float) -> dict[str, Any]:
        return {"values": [number]}


# The drawn modes, by the name that a declaration gives as `mode`.
DRAWN_MODES: dict[str, type[Drawn]] = {"gauss": Gauss, "uniform": Uniform, "loguniform": LogUniform, "choice": Choice}


class Disturbance(Params):
    """The keys that pushes and kicks share: a body, an interval and a direction."""

    body: Index = "torso"
    interval: Count = 200
    direction: Annotated[Any, Keyword] = "random_xy"

    @field_validator("direction")
    @classmethod
    def _named_or_unit(cls, direction: Any) -> Any:
        names = ["random_xy", "random_x"]
        if direction in names:
            return direction
        if not isinstance(direction, list):
            raise ValueError(unknown("direction", direction, names) + " A vector [x, y, z] is valid too.")
        try:
            x, y, z = map(float, direction)
        except (TypeError, ValueError):
            raise ValueError(f"expected three numbers, got {direction}") from None
        length = math.hypot(x, y, z)
        if not 0 < length < math.inf:
            raise ValueError(f"the vector must have a finite length above 0, got {direction}")
        return [x / length, y / length, z / length]

    @property
    def address(self) -> str:
        return f"{type(self).__name__.lower()}[{joined(self.body)}]"


class Push(Disturbance):
    duration: Count = 10
    force: Number = 50.0


class Kick(Disturbance):
    velocity: Number = 1.0


class StateNoise(Params):
    sigma: NonNegative = 0.0
    q_sigma: NonNegative | None = None
    v_sigma: NonNegative | None = None

    @property
    def sigmas(self) -> tuple[float, float]:
        """The standard deviations on positions and on velocities."""
        return (
            self.sigma if self.q_sigma is None else self.q_sigma,
            self.sigma if self.v_sigma is None else self.v_sigma,
        )


class Substep(Params):
    lambda_low: Positive = 125.0
    lambda_high: Positive = 1000.0
    dt0: NonNegative | None = None

    @model_validator(mode="after")
    def _has_range(self) -> Self:
        if self.lambda_low > self.lambda_high:
            raise ValueError("the range is empty: lambda_low is above lambda_high")
        return self


class Recolour(Params):
    """The keys that `hue` and `tint` share. They select the geoms to recolour."""

    geom_prefix: Index | None = None
    geoms: Index | None = None
    geom: Index | None = None
    degrees: Number = 0.0

    @model_validator(mode="after")
    def _picks_geoms(self) -> Self:
        if self.geom_prefix is None and self.geoms is None and self.geom is None:
            raise ValueError("give 'geom_prefix', 'geoms' or 'geom' to say what is recoloured")
        return self

    @property
    def address(self) -> str:
        picked = next(key for key in (self.geom_prefix, self.geoms, self.geom) if key is not None)
        return f"{type(self).__name__.lower()}[{joined(picked)}]"


class Hue(Recolour):
    pass


class Tint(Recolour):
    saturation: Annotated[Number, Field(ge=0, le=1)] = 0.85
    value: Annotated[Number, Field(ge=0, le=1)] = 1.0


class Swap(Params):
    geom_a: Index
    geom_b: Index

    @property
    def address(self) -> str:
        return f"swap[{joined(self.geom_a)},{joined(self.geom_b)}]"
