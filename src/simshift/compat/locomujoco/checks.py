"""LocoMuJoCo's checks of a configuration, and the error that its programs catch."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from simshift.formats.locomujoco.sections import DELTA, RANGE
from simshift.formats.locomujoco.values import bounds, number
from simshift.spec.errors import ShiftError, located
from simshift.spec.validation import plain


class FailedCheckError(ShiftError, AssertionError):
    """A configuration is invalid. This is also an `AssertionError`, because LocoMuJoCo programs catch that type."""


@contextmanager
def failing_as_checks() -> Iterator[None]:
    """Turn any `ShiftError` raised inside into a `FailedCheckError`."""
    try:
        yield
    except ShiftError as error:
        raise FailedCheckError(str(error)) from None


def check_uniform_range_conf(
    h: Any, params: Mapping[str, Any], check_low_greater_zero: bool = True
) -> tuple[float, float]:
    """Return the ends of `params["uniform_range"]`. The element `h` is used only in error messages."""
    with failing_as_checks(), located(f"{_describe(h)}: {RANGE}"):
        return bounds(_entry(params, RANGE), signed=not check_low_greater_zero)


def check_uniform_range_delta_conf(h: Any, params: Mapping[str, Any]) -> float:
    """Return `params["uniform_range_delta"]`. The element `h` is used only in error messages."""
    with failing_as_checks(), located(f"{_describe(h)}: {DELTA}"):
        return number(_entry(params, DELTA))


def check_lows_singular_values(lows: ArrayLike, delta: float, ih: Any, sing_val: ArrayLike) -> None:
    """Raise an error unless all `lows` are above 0. They are the moments of inertia `sing_val` minus `delta`."""
    if not np.all(np.greater(lows, 0)):
        raise FailedCheckError(
            f"{_describe(ih)}: a delta of {delta} takes the moments of inertia {plain(sing_val)} down to "
            f"{plain(lows)}, but they must stay above 0; use a delta below the least of them"
        )


def _entry(params: Any, key: str) -> Any:
    if not isinstance(params, Mapping) or key not in params:
        raise ShiftError(f"expected a mapping with this key, got {params!r}")
    return plain(params[key])


def _describe(element: Any) -> str:
    tag = getattr(element, "tag", "element")
    owner = element.parent if tag == "inertial" else element
    return f"{tag} {getattr(owner, 'name', None) or str(owner)!r}"
