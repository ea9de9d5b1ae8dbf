"""Collects writes by field, checks them together, and passes the changed values to SAPIEN."""

from collections.abc import Callable, Sequence

import numpy as np

from simshift.backends.limits import triangle_margins
from simshift.backends.physx.catalogue import Catalogue
from simshift.backends.physx.table import FIELDS, TABLE
from simshift.backends.selection import Write
from simshift.core.arrays import Bools, Floats, Ints
from simshift.spec.errors import ShiftError

# One scene's (parts, width) new values, by field. NaN marks the numbers that are not written.
Staged = dict[str, Floats]

_SINGLE_PRECISION = 1e-6
_RULES: dict[str, tuple[Callable[[Floats], Bools], str]] = {
    "inertia": (
        lambda rows: triangle_margins(rows).min(axis=1) >= -_SINGLE_PRECISION * rows.sum(axis=1),
        "it must obey the triangle inequality",
    ),
    "limits": (lambda rows: rows[:, 0] <= rows[:, 1], "the lower must be below the upper"),
}


def stage(catalogues: Sequence[Catalogue], worlds: Ints, writes: Sequence[Write]) -> list[Staged]:
    """Return the combined values of the writes in each of `worlds`. A later write overrides an earlier one."""
    staged: dict[str, Floats] = {}

    def put(field: str, entities: Ints, columns: Ints, values: Floats) -> None:
        if field not in staged:
            staged[field] = np.full((len(worlds), *catalogues[0].nominal[field].shape), np.nan)
        staged[field][:, entities[:, None], columns] = values

    for selection, values in writes:
        binding, entities = TABLE[selection.parameter.name], selection.entities
        put(binding.field, entities, np.array(binding.columns)[selection.components], binding.convert(values))
        if binding.follower:
            field, columns, rule = binding.follower
            follower_nominal = np.stack(
                [catalogues[world].nominal[field][entities[:, None], columns] for world in worlds]
            )
            put(field, entities, np.array(columns), rule(follower_nominal, selection.nominal_in(worlds), values))
    return [{field: values[row] for field, values in staged.items()} for row in range(len(worlds))]


def _touched(values: Floats) -> Ints:
    return np.flatnonzero((~np.isnan(values)).any(axis=1))


def check(catalogue: Catalogue, staged: Staged, *, live: bool) -> None:
    """Raise `ShiftError` if values are valid alone, but invalid together with the rest of their row.

    The rest of the row has its current values if `live` is true, and its nominal values otherwise.
    """
    for field, (is_valid, rule) in _RULES.items():
        if field in staged:
            parts = _touched(staged[field])
            new, nominal = staged[field][parts], catalogue.nominal[field][parts]
            new = np.where(np.isnan(new), catalogue.read(field, parts) if live else nominal, new)
            if (broken := ~is_valid(new) & is_valid(nominal)).any():
                name = catalogue.names[FIELDS[field].part][parts[broken][0]]
                raise ShiftError(f"the {field} of {name!r} would be {new[broken][0].round(6).tolist()}, but {rule}")


def commit(catalogue: Catalogue, staged: Staged) -> None:
    """Write only the values that differ from the current ones.

    SAPIEN's setters have side effects, and a shift that changes no value must have none.
    """
    changed = False
    for field, values in staged.items():
        parts = _touched(values)
        old, new = catalogue.read(field, parts), values[parts].astype(np.float32)
        new = np.where(np.isnan(new), old, new)
        for row in (new != old).any(axis=1).nonzero()[0]:
            catalogue.write(field, parts[row], new[row].tolist(), np.flatnonzero(new[row] != old[row]).tolist())
            changed = True
    if changed:
        catalogue.wake()
