"""Connects ADR's parameters with the shifts that draw from their ranges."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from simshift.core.arrays import Floats
from simshift.core.distributions import RANGE_TOLERANCE
from simshift.core.draws import DrawRule
from simshift.core.formulas import interpolate
from simshift.core.streams import whole_number_below
from simshift.spec import signal_params as signals
from simshift.spec.adr import Adapted
from simshift.spec.checked import Shift, check_shifts
from simshift.spec.errors import ShiftError, listing, located, unknown
from simshift.spec.params import Drawn
from simshift.spec.shift import ShiftSpec
from simshift.spec.validation import fold_keys


class RangeUser(NamedTuple):
    """Something that draws from one parameter's range: a shift, or the task's own code if `shift` is `None`.

    Attributes:
        key: The shift's label, or else the parameter's name.
        position: The position of the parameter.
        whole: Whether the draws are whole numbers.
    """

    key: str
    position: int
    shift: Shift | None
    whole: bool

    @property
    def stream(self) -> str:
        """The name from which the random numbers are derived."""
        return (self.shift and getattr(self.shift.params, "stream", None)) or self.key

    @property
    def rule(self) -> DrawRule | None:
        """The rule of a drawn mode, or `None` for any other user of a range. Those draw uniformly."""
        return self.shift.params.draw_rule() if self.shift and isinstance(self.shift.params, Drawn) else None

    def ends(self, low: float, high: float) -> tuple[float, float]:
        """Return the least and the greatest draw within a range. The first is greater if the range holds no draw."""
        if rule := self.rule:
            return rule.distribution.ends_within(low, high)
        return (math.ceil(low - RANGE_TOLERANCE), math.floor(high + RANGE_TOLERANCE)) if self.whole else (low, high)

    def draw(self, u: Floats, low: float, high: float) -> Floats:
        """Turn uniform numbers into draws from a range."""
        low, high = self.ends(low, high)
        if rule := self.rule:
            return self.snap(np.clip(rule.distribution.quantile_within(u, low, high), low, high))
        return low + whole_number_below(u, high - low + 1) if self.whole else interpolate(low, high, u)

    def spec_for(self, low: float, high: float) -> ShiftSpec:
        """Return the shift, declared so that it draws from a range without ADR."""
        assert self.shift
        params, (low, high) = self.shift.params, map(float, self.ends(low, high))
        spec = _widened(self.shift, low, high)
        if isinstance(params, Drawn) and params.distribution().levels is not None:
            spec.params |= params.keys_for_part(low, high)
        return spec

    def snap(self, draws: Floats) -> Floats:
        """Clip draws and move them to their buckets. The buckets span the limits, so they never move."""
        rule = self.rule
        return draws if rule is None else rule.snap(np.clip(draws, *rule.declared_range))


def bind(shifts: Sequence[Shift], params: Mapping[str, Adapted]) -> tuple[list[ShiftSpec], list[RangeUser], Floats]:
    """Match parameters with shifts.

    Returns:
        The shifts, the users of each range, and the (parameters, 2) limits. The adapted shifts are declared over their
        limits, so that the checks during the build cover every value that ADR can draw.
    """
    by_label, specs = {shift.label: shift for shift in shifts}, {shift.label: shift.spec for shift in shifts}
    parameter_of: dict[str, int] = {}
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
                    f"is used, and that range must be finite and contain init_range {declared.init_range}"
                )
            for label in labels:
                if parameter_of.setdefault(label, position) != position:
                    raise ShiftError(
                        f"{list(params)[parameter_of[label]]!r} drives the shift {label!r} already; remove one"
                    )
                specs[label] = _widened(by_label[label], *map(float, limits[-1]))
                widened = check_shifts(specs[label])[0]
                sources.append(RangeUser(label, position, widened, isinstance(widened.params, signals.Buffer)))
            if not labels:
                sources.append(RangeUser(name, position, None, declared.type == "categorical"))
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
    if (when := getattr(params, "resample", None)) in ("once", "step"):
        raise ShiftError(f"{shift.title} has resample: {when}, but ADR draws for each episode; remove that")
    if shift.schedule is not None:
        raise ShiftError(f"{shift.title} has a schedule, which would move values away from the bounds; remove it")
    if not isinstance(params, Drawn):
        return params.low, params.high  # type: ignore[attr-defined]
    with located(shift.title):
        low, high = params.draw_rule().declared_range
        # This raises for a mode that cannot follow a range.
        params.keys_for_limits(low, high)
    return low, high


def _widened(shift: Shift, low: float, high: float) -> ShiftSpec:
    """Return the shift, declared over the range from `low` to `high`."""
    spec, params = copy.deepcopy(shift.spec), shift.params
    keys = params.keys_for_limits(low, high) if isinstance(params, Drawn) else {"low": low, "high": high}
    if isinstance(params, signals.Buffer):
        keys = {"low": math.ceil(low), "high": math.floor(high)}
    fields = fold_keys(spec.params, "params") | keys
    spec.name, spec.params = shift.label, {key: value for key, value in fields.items() if keys.get(key, "") is not None}
    return spec
