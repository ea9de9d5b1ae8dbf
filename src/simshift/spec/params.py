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
    Text,
    Whole,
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


# The fixed modes do not draw. These tables give the key that holds each mode's number, and match modes with operations.
FIXED_KEYS = {"scale": "factor", "set": "value", "translate": "offset"}
FIXED_MODES = {"scale": "scale", "set": "set", "add": "translate"}
FIXED_OPERATIONS = {mode: operation for operation, mode in FIXED_MODES.items()}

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

    @property
    def separate_ends(self) -> tuple[Any, Any] | None:
        """The low and high ends, if entities or components have ranges of their own. `distribution` covers them all."""
        return None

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
    """`low` and `high` may be lists, with a number for each entity or component."""

    low: Numbers = 0.8
    high: Numbers = 1.2

    @model_validator(mode="before")
    @classmethod
    def _lists_draw_separately(cls, fields: dict[str, Any]) -> dict[str, Any]:
        has_lists = any(isinstance(fields.get(key), list) for key in ("low", "high"))
        return {"per_entity": True, "per_component": True, **fields} if has_lists else fields

    @property
    def separate_ends(self) -> tuple[Any, Any] | None:
        return (self.low, self.high) if np.ndim(self.low) or np.ndim(self.high) else None

    @property
    def _widest(self) -> tuple[float, float]:
        return float(np.min(self.low)), float(np.max(self.high))

    @model_validator(mode="after")
    def _has_range(self) -> Self:
        if self.operation == "add" and not {"low", "high"} <= self.model_fields_set:
            raise ValueError("operation 'add' needs both 'low' and 'high': their defaults are factors")
        if np.ndim(self.low) and np.ndim(self.high) and np.shape(self.low) != np.shape(self.high):
            raise ValueError("low and high differ in length")
        for low, high in np.broadcast(self.low, self.high):
            if low > high:
                raise ValueError(f"the range is empty: low ({low:g}) is above high ({high:g})")
        if self.separate_ends and (self.clip or self.buckets or self.scheduled == "range"):
            raise ValueError("'clip', 'buckets' and 'scheduled: range' need one number for 'low' and one for 'high'")
        return self

    def distribution(self) -> Distribution:
        return distributions.Uniform(*self._widest)

    def keys_for_limits(self, low: float, high: float) -> dict[str, Any]:
        if self.separate_ends:
            raise ShiftError("it has a list of ranges, so it cannot follow one range; write a shift for each range")
        return super().keys_for_limits(low, high)


class LogUniform(Uniform):
    @field_validator("low", "high")
    @classmethod
    def _has_a_logarithm(cls, end: Any) -> Any:
        if np.min(end) <= 0:
            raise ValueError(f"must be greater than 0, got {np.min(end):g}")
        return end

    def distribution(self) -> Distribution:
        return distributions.LogUniform(*self._widest)


class Beta(Uniform):
    low: Number = 0.8
    high: Number = 1.2
    alpha: Annotated[Number, Field(ge=0.1, le=1e6)] = 2.0
    beta: Annotated[Number, Field(ge=0.1, le=1e6)] = 2.0

    def distribution(self) -> Distribution:
        return distributions.Beta(self.low, self.high, self.alpha, self.beta)


def _check_weights(weights: list[float] | None, count: int) -> None:
    if weights is not None and len(weights) != count:
        raise ValueError(f"{count} values need as many weights, got {len(weights)}")
    if weights is not None and not 0 < sum(weights) < math.inf:
        raise ValueError("the weights must have a finite sum above 0")


class Choice(Drawn):
    values: Annotated[list[Number], Field(min_length=1)]
    weights: list[NonNegative] | None = None

    @model_validator(mode="after")
    def _weights_fit(self) -> Self:
        _check_weights(self.weights, len(self.values))
        return self

    def distribution(self) -> Distribution:
        return distributions.Choice(tuple(self.values), tuple(self.weights or [1.0] * len(self.values)))

    def keys_for_limits(self, low: float, high: float) -> dict[str, Any]:
        return {}

    def keys_for_part(self, low: float, high: float) -> dict[str, Any]:
        kept = [position for position, value in enumerate(self.values) if low <= value <= high]
        return {
            "values": [self.values[position] for position in kept],
            "weights": self.weights and [self.weights[position] for position in kept],
        }

    def keys_for_constant(self, number: float) -> dict[str, Any]:
        return {"values": [number]}


class Pick(Drawn):
    """One of several named assets, such as meshes. The draw is the position in `names`."""

    operation: Annotated[Literal["set"], Keyword] = "set"
    names: Annotated[list[Text], Field(min_length=1)]
    weights: list[NonNegative] | None = None

    @model_validator(mode="after")
    def _has_no_arithmetic(self) -> Self:
        _check_weights(self.weights, len(self.names))
        if self.clip or self.buckets or self.saturate or self.nominal is not None:
            raise ValueError("names are not numbers, so remove 'clip', 'buckets', 'saturate' and 'nominal'")
        return self

    def distribution(self) -> Distribution:
        count = len(self.names)
        return distributions.Choice(tuple(map(float, range(count))), tuple(self.weights or [1.0] * count))

    def keys_for_part(self, low: float, high: float) -> dict[str, Any]:
        kept = slice(round(low), round(high) + 1)
        return {"names": self.names[kept], "weights": self.weights and self.weights[kept]}


# The drawn modes, by the name that a declaration gives as `mode`.
DRAWN_MODES: dict[str, type[Drawn]] = {
    "gauss": Gauss,
    "uniform": Uniform,
    "loguniform": LogUniform,
    "choice": Choice,
    "beta": Beta,
    "pick": Pick,
}


def _size(value: Any) -> Any:
    if isinstance(value, list) and (np.shape(value) != (2,) or value[0] > value[1]):
        raise ValueError(f"expected a number, or a range as [low, high]; got {value}")
    return value


Size = Annotated[Numbers, AfterValidator(_size)]


class Disturbance(Params):
    """The keys that pushes and kicks share: a body, an interval and a direction."""

    body: Index = "torso"
    interval: Count = 200
    direction: Annotated[Any, Keyword] = "random_xy"
    jitter: Whole = 0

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
    torque: Size | None = None
    force: Size = 50.0

    @model_validator(mode="after")
    def _is_one_push(self) -> Self:
        if self.torque is not None and "force" in self.model_fields_set:
            raise ValueError("give 'force' or 'torque'; for both, write two shifts")
        if self.jitter and self.jitter + self.duration > self.interval:
            raise ValueError("a late push would run into the next one; keep jitter + duration within the interval")
        return self

    @property
    def size(self) -> Any:
        """The force or the torque: a number, or a range."""
        return self.force if self.torque is None else self.torque


class Kick(Disturbance):
    velocity: Size = 1.0

    @model_validator(mode="after")
    def _is_one_kick(self) -> Self:
        if self.jitter >= self.interval:
            raise ValueError("a late kick would come after the next one; keep jitter below the interval")
        return self

    @property
    def size(self) -> Any:
        """The change of velocity: a number, or a range."""
        return self.velocity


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
