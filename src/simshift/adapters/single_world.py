"""Implements the engine's calls for an adapter that has only `get_nominal`, `set_param` and optional methods."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from simshift.backends.selection import Selection
from simshift.backends.undo import undo_all
from simshift.core.arrays import Floats
from simshift.spec.addressing import match_components, match_entities
from simshift.spec.errors import NoEntityError, ShiftError, ShiftWarning, UnsupportedError
from simshift.spec.validation import plain
from simshift.spec.vocabulary import Parameter

# A `DynamicsAdapter`. Its module imports this one, so its type cannot be named here.
Adapter = Any


class Part(NamedTuple):
    """One index that is passed to the adapter, the shape of the adapter's result, and its rows in the selection."""

    key: Any
    shape: tuple[int, ...]
    rows: slice


def not_built(param: str, error: AttributeError) -> ShiftError:
    """Return the error for a nominal value that cannot be read."""
    return ShiftError(
        f"the nominal {param!r} cannot be read: {error}. If the simulator builds its model only in reset, "
        "call reset() once before you apply shifts or check the adapter."
    )


def select(adapter: Adapter, parameter: Parameter, index: Any, component: Any) -> Selection:
    """Infer the entities and the width of a parameter from the shapes that the adapter returns."""
    if adapter.num_worlds > 1 and not adapter.implements("write"):
        raise ShiftError(
            f"{type(adapter).__name__} has {adapter.num_worlds} worlds, but 'set_param' serves only one. "
            "Give it the method 'write', or make one adapter and one Randomizer for each world"
        )
    keys, known, warnings = _keys(adapter, parameter, plain(index))
    parts: list[Part] = []
    names: list[str] = []
    blocks = []
    for key in keys:
        try:
            nominal = np.array(adapter.get_nominal(parameter.name, key), dtype=np.float64)
        except AttributeError as error:
            raise not_built(parameter.name, error) from error
        except (NoEntityError, UnsupportedError):
            raise
        except (LookupError, TypeError, ValueError) as error:
            raise ShiftError(f"{parameter.name}: index {key!r}: {error}") from error
        many = nominal.ndim > 0 and isinstance(key, str) and (key == "all" or bool(set(key) & set("*?[")))
        blocks.append(nominal.reshape(len(nominal) if many else 1, -1))
        parts.append(Part(key, nominal.shape, slice(len(names), len(names) + len(blocks[-1]))))
        names += [f"#{row}" for row in range(len(nominal))] if many else [known[key] if known else str(key)]
    rows = np.concatenate(blocks)[None]
    parameter = _with_width(parameter, rows.shape[-1])
    return Selection(
        replace(parameter, kind="world") if keys == [None] else parameter,
        np.arange(len(names)),
        tuple(names),
        np.array(match_components(component, parameter)),
        rows,
        single=len(names) == 1,
        kept=np.ones(len(names), dtype=bool),
        warnings=warnings,
        handle=parts,
    )


def _keys(adapter: Adapter, parameter: Parameter, index: Any) -> tuple[list[Any], list[str], tuple[ShiftWarning, ...]]:
    """Resolve names and globs if the adapter lists its entities. Otherwise pass them to the adapter unchanged."""
    if not adapter.implements("entity_names"):
        if index is None and adapter.implements("default_index"):
            index = adapter.default_index(parameter.name)
        return index if isinstance(index, list) else [index], [], ()
    names = adapter.entity_names(parameter.name)
    if not names:
        ignored = index not in (None, 0, "all")
        return (
            [None],
            [],
            (ShiftWarning(f"there is only one {parameter.name!r}, so 'index' is ignored"),) * ignored,
        )
    index = adapter.default_index(parameter.name) if index is None else index
    owners = adapter.owners(parameter.name) if hasattr(adapter, "owners") else None
    return match_entities(index, names, parameter.kind, owners).positions, names, ()


def _with_width(parameter: Parameter, width: int) -> Parameter:
    if width == parameter.width:
        return parameter
    domain = parameter.domain
    if domain.triangle:
        domain = replace(domain, rule="above 0", triangle=False)
    domain = replace(domain, low=float(np.min(domain.low)), high=float(np.max(domain.high)))
    # If the adapter has one number instead of a vector, that number is the default component, such as gravity's z.
    usual = parameter.components[parameter.default_component :][:1] if parameter.default_component is not None else ()
    return replace(
        parameter,
        components=tuple(map(str, range(width))) if width > 1 else usual,
        default_component=None,
        domain=domain,
    )


def _read_rows(adapter: Adapter, selection: Selection) -> Floats:
    values = [np.ravel(adapter.read(selection.parameter.name, part.key)) for part in selection.handle]
    return np.concatenate(values, dtype=np.float64).reshape(selection.nominal_rows.shape)


def read(adapter: Adapter, selection: Selection) -> Floats:
    """Return the selected values through `adapter.read`, or the last written values if there is no `read`."""
    return _current_rows(adapter, selection)[..., selection.components]


def write(adapter: Adapter, selection: Selection, values: Floats) -> None:
    """Write the selected values through `adapter.set_param` or an overridden `apply`, keeping other components."""
    is_whole = len(selection.components) == selection.parameter.width
    rows = selection.nominal_rows.copy() if is_whole else _current_rows(adapter, selection)
    rows[..., selection.components] = values
    for part in selection.handle:
        _write_part(adapter, selection, part, rows)


def _current_rows(adapter: Adapter, selection: Selection) -> Floats:
    if adapter.implements("read"):
        return _read_rows(adapter, selection)
    # Without `read`, use the values that were last written.
    last, param = vars(adapter).get("_last_written", {}), selection.parameter.name
    nominal = zip(selection.names, selection.nominal_rows[0], strict=True)
    return np.array([[last.get((param, name), row) for name, row in nominal]])


def _write_part(adapter: Adapter, selection: Selection, part: Part, rows: Floats) -> None:
    param, part_rows = selection.parameter.name, rows[0, part.rows]
    last = adapter.__dict__.setdefault("_last_written", {})
    last.update({(param, name): row.copy() for name, row in zip(selection.names[part.rows], part_rows, strict=True)})
    value = part_rows.reshape(part.shape)
    given = value if value.ndim else float(value)
    if adapter.implements("apply") and not adapter._is_applying:
        with applying(adapter):
            adapter.apply(param, value=given, index=part.key)
    else:
        adapter.set_param(param, given, part.key)


@contextmanager
def applying(adapter: Adapter) -> Iterator[None]:
    """Record that a call of `adapter.apply` is in progress."""
    earlier, adapter._is_applying = adapter._is_applying, True
    try:
        yield
    finally:
        adapter._is_applying = earlier


@contextmanager
def all_or_nothing(adapter: Adapter, selections: Sequence[Selection]) -> Iterator[None]:
    """Restore the selections' earlier values if the writes inside fail. In nested calls, the outermost one restores."""
    if vars(adapter).get("_is_writing"):
        yield
        return
    steps = adapter._undoing()
    for selection in selections:
        # A simulator may build its model in reset. Before that, there is nothing to read or to restore.
        with suppress(AttributeError, LookupError, TypeError):
            rows = _current_rows(adapter, selection)
            steps += [partial(_write_back, adapter, selection, part, rows) for part in selection.handle]
    adapter._is_writing = True
    try:
        yield
    except BaseException as error:
        undo_all(error, steps)
        raise
    finally:
        del adapter._is_writing


def _write_back(adapter: Adapter, selection: Selection, part: Part, rows: Floats) -> None:
    if not np.array_equal(_current_rows(adapter, selection)[0, part.rows], rows[0, part.rows]):
        _write_part(adapter, selection, part, rows)


def select_bodies(adapter: Adapter, index: Any) -> Selection:
    """Resolve the bodies of a push or a kick. If the adapter has `apply_force`, test each body with a force of 0."""
    keys = index if isinstance(index, list) else [index]
    for key in keys if adapter.implements("apply_force") else ():
        try:
            adapter.apply_force(key, np.zeros(3))
        except (LookupError, TypeError, ValueError) as error:
            raise ShiftError(f"params.body: {key!r} cannot be pushed: {error!r}") from error
    positions, force = np.arange(len(keys)), Parameter("force", "body", "N", "")
    return Selection(
        force,
        positions,
        tuple(map(str, keys)),
        np.arange(1),
        np.zeros((1, len(keys), 1)),
        False,
        positions >= 0,
        handle=keys,
    )
