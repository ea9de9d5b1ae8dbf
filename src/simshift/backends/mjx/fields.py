"""Turns the values of shifts into the fields of an MJX model, with array operations that can run on a device."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from simshift.backends.mjx.backend import Fields, MjxBackend
from simshift.backends.mjx.constants import Constants
from simshift.backends.mujoco.tracing import Traced, trace
from simshift.backends.selection import Selection
from simshift.core.arrays import Floats


class FieldFormulas:
    """The formulas for all fields that some selections write, and for the constants derived from those."""

    def __init__(
        self, backend: MjxBackend, traced: list[tuple[Selection, dict[str, Traced]]], names: list[str]
    ) -> None:
        self._backend, self._traced, self._names = backend, traced, names
        self._constants = Constants(backend.model)

    @classmethod
    def find(
        cls, backend: MjxBackend, selections: Sequence[Selection], trials: Sequence[Floats], expected: Fields
    ) -> "FieldFormulas | None":
        """Return the formulas, or `None` unless they give the fields that MuJoCo has computed from trial values."""
        record, traced = backend.simulation.record, []
        for selection in selections:
            numbers = trace(backend.model, record, selection)
            if numbers is None or numbers.keys() & record.virtual.keys():
                return None
            traced.append((selection, {name: own for name, own in numbers.items() if name in expected}))
        if any(values.dtype.kind != "f" for values in expected.values()) or not backend.model.nv:
            return None
        formulas = cls(backend, traced, list(expected))
        found = formulas.evaluate(np, trials, np.float64)
        agrees = all(
            name in found and np.allclose(found[name], values, 1e-6, 1e-9) for name, values in expected.items()
        )
        return formulas if agrees else None

    def evaluate(self, xp: Any, values: Sequence[Any], dtype: Any) -> Fields:
        """Return the fields for each selection's (worlds, entities, components) values. `xp` is NumPy or JAX's."""
        fields: Fields = {}
        for (selection, traced), own in zip(self._traced, values, strict=True):
            flat, nominal = own.reshape(len(own), -1), selection.nominal.reshape(1, -1)
            for name, numbers in traced.items():
                used = flat[:, numbers.cells]
                powers = used if (numbers.power == 1).all() else used**numbers.power
                # A nominal value gives exactly the nominal numbers.
                results = xp.where(
                    used == nominal[:, numbers.cells], numbers.nominal, numbers.intercept + numbers.slope * powers
                )
                before = fields.get(name, self._backend.nominal(name).astype(dtype))
                sources = np.full(before.shape[1:], -1)
                sources[numbers.places] = np.arange(len(numbers.cells))
                fields[name] = xp.where(sources >= 0, results.astype(dtype)[:, sources.clip(0)], before)
        derived = self._constants.of(xp, fields)
        return {name: values for name, values in (derived | fields).items() if name in self._names}
