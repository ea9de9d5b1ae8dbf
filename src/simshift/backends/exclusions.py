"""Handles the addressed entities that a parameter does not apply to."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from simshift.spec.addressing import Match, match_components
from simshift.spec.errors import NoEffectWarning, NoEntityError, ShiftError, ShiftWarning, UnsupportedError, listing
from simshift.spec.vocabulary import Parameter

_ALWAYS_REPORTED = ("unknown", "refused")


class Exclusion(NamedTuple):
    """Why a parameter does not apply to an entity, and what happens if a shift addresses that entity anyway.

    | Verdict | By name or position | By a glob or `"all"` |
    |---|---|---|
    | `"unusual"` | written | left out |
    | `"inert"` | left out, with a warning | left out |
    | `"unknown"` | left out, with a warning | left out, with a warning |
    | `"absent"` | an error | left out |
    | `"refused"` | an error | an error |
    """

    verdict: Literal["unusual", "inert", "unknown", "absent", "refused"]
    reason: str


def world_component(parameter: Parameter, index: Any, component: Any) -> Any:
    """Return the component to select of a global parameter. In RobustRLlib's format, `index` picks the component."""
    if index is None:
        return component
    if parameter.width == 1 and index in (0, "all"):
        return component
    if parameter.width == 1 or component is not None:
        raise ShiftError(f"index: there is only one {parameter.name!r}; leave 'index' out")
    try:
        match_components(index, parameter)
    except ShiftError as error:
        raise ShiftError(f"index (which picks a component of {parameter.name!r}): {error}") from None
    return index


def filter_entities(
    match: Match, exclusions: dict[int, Exclusion], names: Sequence[str]
) -> tuple[list[bool], list[ShiftWarning]]:
    """Return which of the matched entities are written, and warnings about the entities that are left out."""
    kept = [
        entity not in exclusions or (exclusions[entity].verdict == "unusual" and entity in match.explicit)
        for entity in match.positions
    ]
    any_kept = any(kept)
    left_out: dict[Exclusion, list[str]] = {}
    for entity, is_kept in zip(match.positions, kept, strict=True):
        # Entities that a pattern skips are reported only if their verdict requires it, or if no entity is left.
        if not is_kept and (entity in match.explicit or exclusions[entity].verdict in _ALWAYS_REPORTED or not any_kept):
            left_out.setdefault(exclusions[entity], []).append(names[entity])
    warnings: list[ShiftWarning] = []
    # A refusal comes first, because it is the real cause if a pattern has matched nothing else that applies.
    for (verdict, reason), entities in sorted(left_out.items(), key=lambda item: item[0].verdict != "refused"):
        message = f"{'each of ' if len(entities) > 1 else ''}{listing(entities)} {reason}"
        if verdict == "absent":
            error = NoEntityError(f"index: {message}")
            error.item = entities[0]
            raise error
        if verdict == "refused":
            raise UnsupportedError(f"index: {message}")
        is_partial = verdict == "unknown" and any_kept
        warnings.append(
            ShiftWarning(f"some entities are left out: {message}") if is_partial else NoEffectWarning(message)
        )
    return kept, warnings
