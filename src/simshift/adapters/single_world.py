"""The engine's view of an adapter that has only `get_nominal`, `set_param` and perhaps `read`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from simshift.adapters.selection import Selection
from simshift.spec.addressing import match_components
from simshift.spec.arrays import Floats
from simshift.spec.errors import ShiftError
from simshift.spec.vocabulary import ANY, Parameter

if TYPE_CHECKING:
    from simshift.adapters.base import DynamicsAdapter


class _Part(NamedTuple):
    """One item of an index: the adapter is called once for each."""

    index: Any
    shape: tuple[int, ...]
    rows: slice


def select(adapter: "DynamicsAdapter", parameter: Parameter, index: Any, component: Any) -> Selection:
    """Learn the entities and the width of a parameter from the shapes that the adapter returns."""
    parts: list[_Part] = []
    names: list[str] = []
    blocks = []
    for item in index if isinstance(index, list) else [index]:
        try:
            nominal = np.array(adapter.get_nominal(parameter.name, item), dtype=np.float64)
        except (LookupError, ValueError) as error:
            raise ShiftError(f"index {item!r}: {error}") from error
        many = nominal.ndim > 0 and isinstance(item, str) and (item == "all" or bool(set(item) & set("*?[")))
        blocks.append(nominal.reshape(len(nominal) if many else 1, -1))
        parts.append(_Part(item, nominal.shape, slice(len(names), len(names) + len(blocks[-1]))))
        names += [f"#{row}" for row in range(len(nominal))] if many else [str(item)]
    rows = np.concatenate(blocks)[None]
    parameter = _with_width(parameter, rows.shape[-1])
    return Selection(
        parameter,
        np.arange(len(names)),
        tuple(names),
        np.array(match_components(component, parameter)),
        rows,
        single=len(names) == 1,
        kept=np.ones(len(names), dtype=bool),
        handle=parts,
    )


def _with_width(parameter: Parameter, width: int) -> Parameter:
    if width == parameter.width:
        return parameter
    domain = parameter.domain
    uniform = not domain.triangle and np.ndim(domain.low) == np.ndim(domain.high) == 0
    components = tuple(map(str, range(width))) if width > 1 else ()
    return replace(
        parameter, components=components, default_component=None, domain=domain if uniform else ANY
    )


def _read_rows(adapter: "DynamicsAdapter", selection: Selection) -> Floats:
    values = [np.ravel(adapter.read(selection.parameter.name, part.index)) for part in selection.handle]
    return np.concatenate(values, dtype=np.float64).reshape(selection.nominal_rows.shape)


def read(adapter: "DynamicsAdapter", selection: Selection) -> Floats:
    """Return the selected values through `adapter.read`."""
    return _read_rows(adapter, selection)[..., selection.components]


def write(adapter: "DynamicsAdapter", selection: Selection, values: Floats) -> None:
    """Write the selected values through `adapter.set_param`, keeping the other components."""
    partial = len(selection.components) < selection.parameter.width and adapter.implements("read")
    rows = _read_rows(adapter, selection) if partial else selection.nominal_rows.copy()
    rows[..., selection.components] = values
    for part in selection.handle:
        value = rows[0, part.rows].reshape(part.shape)
        adapter.set_param(selection.parameter.name, value if value.ndim else float(value), part.index)
