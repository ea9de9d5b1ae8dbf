"""What a curriculum must know about a shift's draws that only the simulator can tell."""

from collections.abc import Iterable
from typing import Any, TypedDict

import numpy as np

from simshift.core.draws import SeparateRanges
from simshift.engine.shifts.parameter_values import ParameterValues


class DrawFacts(TypedDict):
    """Plain data, whose lists have one item for each entry of a flattened draw.

    Attributes:
        leaders: The first entry that always has the same draw as this one, such as another geom of the same body.
        nominal: The draw that leaves the model as it is.
        ends: The low and the high ends, if the shift declares lists of them.
        list_shape: The shape in which a declaration lists one number for each entry.
        list_keys: The keys that such a declaration needs, so that its draws have the same layout.
    """

    leaders: list[int]
    nominal: list[float]
    ends: list[list[float]] | None
    list_shape: list[int]
    list_keys: dict[str, Any]


def draw_facts(bound_shifts: Iterable[Any]) -> dict[str, DrawFacts]:
    """Return the facts of each drawn shift of a parameter, by label."""
    drawn = [bound for bound in bound_shifts if isinstance(bound, ParameterValues) and bound.drawn]
    return {bound.shift.label: _facts_of(bound) for bound in drawn}


def _facts_of(bound: ParameterValues) -> DrawFacts:
    assert bound.drawn
    _, first, group = np.unique(bound.draw_keys.ravel(), return_index=True, return_inverse=True)
    (entities, components), has_components = bound.grid, bound.selection.shape[1] > 1
    nominal = np.full(bound.grid, bound.rule.neutral if bound.centre is None else bound.centre)
    if bound.operation == "set" and bound.centre is None:
        shared = tuple(axis for axis, size in enumerate(bound.grid) if size == 1)
        nominal = np.broadcast_to(bound.selection.nominal[0], bound.selection.shape).mean(shared, keepdims=True)
    return DrawFacts(
        leaders=first[group].tolist(),
        nominal=nominal.ravel().tolist(),
        ends=bound.rule.ends.reshape(2, -1).tolist() if isinstance(bound.rule, SeparateRanges) else None,
        list_shape=[entities, components] if has_components and entities > 1 else [entities * components],
        list_keys={"per_entity": bound.drawn.per_entity, "per_component": components > 1},
    )
