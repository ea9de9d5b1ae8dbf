"""Binds each shift to a simulator. A shift that the simulator does not support is skipped or rejected."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from simshift.engine.bound_shift import BoundShift
from simshift.spec.addressing import is_exclusion
from simshift.spec.checked import Shift
from simshift.spec.errors import (
    NoEffectWarning,
    NoEntityError,
    ShiftError,
    ShiftWarning,
    UnknownParameterError,
    UnsupportedError,
    located,
)
from simshift.spec.params import ParameterParams
from simshift.spec.signal_params import OnAction, OnObservation
from simshift.spec.vocabulary import VOCABULARY

Bound = TypeVar("Bound", bound=BoundShift)
_HOW_TO_SKIP = (
    "To go on without {0}, give {0} 'optional: true' in params, or use load_shifts(..., unsupported=\"skip\")."
)


def bind_all(shifts: Sequence[Shift], bind: Callable[[Shift], Bound]) -> tuple[list[Bound], list[ShiftWarning]]:
    """Return the bound shifts, and a warning for each optional one that is left out.

    Raises:
        ShiftError: A shift is invalid, or required shifts are not supported. The message lists all unsupported ones.
    """
    bound: list[Bound] = []
    skipped: list[ShiftWarning] = []
    unsupported: list[ShiftError] = []
    for shift in shifts:
        try:
            with located(shift.title):
                bound.append(_bind_what_exists(shift, bind))
        except (NoEntityError, UnknownParameterError, UnsupportedError) as error:
            params = shift.params
            # A name that no simulator has is a typing error.
            is_typo = isinstance(error, UnknownParameterError) and getattr(params, "param", "") not in VOCABULARY
            if is_typo or not isinstance(params, ParameterParams | OnObservation | OnAction):
                raise
            if params.optional:
                skipped.append(NoEffectWarning(f"{_sentence(error)} The shift is left out."))
            else:
                unsupported.append(error)
    if len(unsupported) > 1:
        lines = "".join(f"\n- {_sentence(error)}" for error in unsupported)
        unsupported[0].args = (
            f"this simulator cannot express {len(unsupported)} shifts:{lines}\n{_HOW_TO_SKIP.format('them')}",
        )
    elif unsupported:
        unsupported[0].args = (f"{_sentence(unsupported[0])} {_HOW_TO_SKIP.format('it')}",)
    if unsupported:
        raise unsupported[0]
    return bound, skipped


def _bind_what_exists(shift: Shift, bind: Callable[[Shift], Bound]) -> Bound:
    """Bind a shift. If the shift is optional, drop the items of its index that the model does not have."""
    try:
        return bind(shift)
    except NoEntityError as error:
        params, item = shift.params, error.item
        if not isinstance(params, ParameterParams) or not params.optional or item is None:
            raise
        items = params.index if isinstance(params.index, list) else [params.index]
        rest = [other for other in items if other != item]
        # An index that has only exclusions would select all other entities.
        if item not in items or (not is_exclusion(item) and all(map(is_exclusion, rest))):
            raise
        narrowed = replace(shift, params=params.model_copy(update={"index": rest or "all"}))
        bound = _bind_what_exists(narrowed, bind)
        bound.warnings.insert(0, ShiftWarning(f"{_sentence(error)} The shift goes on without {item!r}"))
        return bound


def _sentence(error: ShiftError) -> str:
    return f"{str(error).removesuffix('.')}."
