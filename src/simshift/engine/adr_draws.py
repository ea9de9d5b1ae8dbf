"""Draws from a live range, for each kind of shift that ADR can drive."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simshift.engine import distributions
from simshift.spec import signal_params as signals
from simshift.spec.adr import Adapted
from simshift.spec.arrays import Floats
from simshift.spec.checked import Shift, check_shifts
from simshift.spec.errors import ShiftError, listing, located, unknown
from simshift.spec.params import Choice, Drawn, Gauss, Uniform
from simshift.spec.shift import ShiftSpec
from simshift.spec.validation import fold_keys

# Bounds are sums of many steps, and must not miss a whole number or a choice by rounding.
TOLERANCE = 1e-9


@dataclass(frozen=True)
class Source:
    """What draws from one parameter's range: a shift, or with `None` the task's own code.

    Attributes:
        key: The shift's label, or else the parameter's name.
        position: The parameter's.
        whole: Whether the draws are whole numbers.
    """

    key: str
    position: int
    shift: Shift | None
    whole: bool

    @property
    def stream(self) -> str:
        """What keys its random numbers."""
        return (self.shift and getattr(self.shift.params, "stream", None)) or self.key

    def ends(self, low: float, high: float) -> tuple[float, float]:
        """Return the least and greatest value that a range offers. The first is greater if it offers none."""
        params = self.shift and self.shift.params
        if isinstance(params, Choice):
            offered = np.array(params.values)[_choice_weights(params, low, high) > 0]
            return offered.min(initial=math.inf), offered.max(initial=-math.inf)
        return (math.ceil(low - TOLERANCE), math.floor(high + TOLERANCE)) if self.whole else (low, high)

    def draw(self, u: Floats, low: float, high: float) -> Floats:
        """Turn uniform numbers into draws from a range."""
        low, high = self.ends(low, high)
        if self.shift is None or not isinstance(params := self.shift.params, Drawn):
            return low + np.floor(u * (high - low + 1)) if self.whole else low + u * (high - low)
        mode, within = self.shift.spec.mode, (np.array(low), np.array(high))
        narrowed: dict[str, Any] = {"buckets": None}
        if isinstance(params, Uniform):
            narrowed |= {"low": low, "high": high}
        elif isinstance(params, Choice):
            narrowed |= {"weights": _choice_weights(params, low, high).tolist()}
        elif not isinstance(params, Gauss):
            # The mode's other keys may be valid only within its declared range, so its whole shape is scaled down.
            draws = distributions.draw(mode, params.model_copy(update=narrowed), u, distributions.UNBOUNDED)
            return self.snap(np.interp(draws, params.support, (low, high)))
        return self.snap(np.clip(distributions.draw(mode, params.model_copy(update=narrowed), u, within), low, high))

    def snap(self, draws: Floats) -> Floats:
        """Clip draws and move them to their buckets. These span the limits, so the grid never changes."""
        if self.shift is None or not isinstance(params := self.shift.params, Drawn):
            return draws
        return distributions.snap(params, np.clip(draws, *distributions.declared_range(params)))


def _choice_weights(params: Choice, low: float, high: float) -> Floats:
    values = np.array(params.values)
    return np.array(params.weights or 1.0) * ((values >= low - TOLERANCE) & (values <= high + TOLERANCE))


def bind(shifts: Sequence[Shift], params: Mapping[str, Adapted]) -> tuple[list[ShiftSpec], list[Source], Floats]:
    """Match parameters with shifts.

    Returns:
        The shifts, of which the driven ones are declared over their limits, so that every check at build covers
        all that ADR can ever draw; the sources; and the (parameters, 2) limits.
    """
    by_label, specs = {shift.label: shift for shift in shifts}, {shift.label: shift.spec for shift in shifts}
    drivers: dict[str, int] = {}
    sources, limits = [], []
    for position, (name, declared) in enumerate(params.items()):
        with located(f"ADR parameter {name!r}", name):
            labels = _labels(name, declared, by_label)
            ranges = np.array([_declared_range(by_label[label]) for label in labels] or [(-math.inf, math.inf)])
            limits.append(declared.limits or [ranges[:, 0].max(), ranges[:, 1].min()])
            if (
                labels
                and not -math.inf < limits[-1][0] <= declared.init_range[0] <= declared.init_range[1] <= limits[-1][1]
            ):
                raise ShiftError(
                    f"give 'limits'. Without them the shift's own range, [{limits[-1][0]:g}, {limits[-1][1]:g}], "
                    f"stands in, and that must be finite and hold init_range {declared.init_range}"
                )
            for label in labels:
                if drivers.setdefault(label, position) != position:
                    raise ShiftError(f"{list(params)[drivers[label]]!r} drives the shift {label!r} already; remove one")
                specs[label] = _widened(by_label[label], *map(float, limits[-1]))
                widened = check_shifts(specs[label])[0]
                sources.append(Source(label, position, widened, isinstance(widened.params, signals.Buffer)))
            if not labels:
                sources.append(Source(name, position, None, declared.type == "categorical"))
            for source in sources[-max(len(labels), 1) :]:
                if np.greater(*source.ends(*declared.init_range)):
                    raise ShiftError(f"init_range {declared.init_range} holds no value that can be drawn; widen it")
    return list(specs.values()), sources, np.array(limits, dtype=np.float64)


def _labels(name: str, declared: Adapted, by_label: Mapping[str, Shift]) -> list[str]:
    given = declared.shift if "shift" in declared.model_fields_set else name
    labels = list(dict.fromkeys([given] if isinstance(given, str) else given or []))
    for label in labels:
        if label not in by_label:
            raise ShiftError(f"{unknown('shift', label, by_label)} For a value that your task reads, add shift: None.")
    if labels and declared.type == "categorical":
        raise ShiftError(
            f"'type' is for a value that your task reads; give {listing(labels)} the mode 'choice' instead"
        )
    return labels


def _declared_range(shift: Shift) -> tuple[float, float]:
    params = shift.params
    is_bias = isinstance(params, signals.Bias) and not params.sigma
    if not (isinstance(params, Drawn | signals.DrawnDelay) or is_bias):
        raise ShiftError(
            f"{shift.title} draws nothing from a range for each episode. ADR drives the drawn modes of a parameter, "
            "latency 'buffer' and 'interp', and observation 'bias' with 'low' and 'high'"
        )
    if isinstance(params, Drawn) and not (isinstance(params, Gauss | Choice) or _spans_low_to_high(params)):
        raise ShiftError(
            f"{shift.title}: ADR cannot keep the mode {shift.spec.mode!r} within a range, because its draws do not "
            "run from a key 'low' to a key 'high'. Give the mode those keys, or use 'uniform' or 'gauss'"
        )
    if (when := getattr(params, "resample", None)) in ("once", "step"):
        raise ShiftError(f"{shift.title} has resample: {when}, but ADR draws for each episode; remove that")
    if shift.schedule is not None:
        raise ShiftError(f"{shift.title} has a schedule, which would keep episodes off the bounds; remove it")
    if isinstance(params, Gauss) and not params.sigma:
        raise ShiftError(f"{shift.title} has a sigma of 0, so it cannot follow a range; raise it")
    return distributions.declared_range(params) if isinstance(params, Drawn) else (params.low, params.high)  # type: ignore[attr-defined]


def _spans_low_to_high(params: Drawn) -> bool:
    ends = {key: getattr(params, key) for key in ("low", "high") if key in type(params).model_fields}
    return tuple(ends.values()) == tuple(params.support)


def _widened(shift: Shift, low: float, high: float) -> ShiftSpec:
    spec, params = copy.deepcopy(shift.spec), shift.params
    spec.name, spec.params = shift.label, fold_keys(spec.params, "params")
    if isinstance(params, Gauss):
        spec.params["clip"] = [low, high]
    elif isinstance(params, signals.Buffer):
        spec.params |= {"low": math.ceil(low), "high": math.floor(high)}
    elif not isinstance(params, Choice):
        spec.params.pop("clip", None)
        spec.params |= {"low": low, "high": high}
    return spec
