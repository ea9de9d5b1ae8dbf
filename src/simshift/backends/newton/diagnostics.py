"""The Newton backend's checks of a list of shifts and of a state."""

from collections.abc import Sequence
from typing import Any

import newton
import numpy as np

from simshift.backends.capabilities import Diagnostics, TaskHooks
from simshift.backends.limits import triangle_margins
from simshift.backends.newton.diagnosis import Diagnosis
from simshift.backends.newton.solvers import FEATHERSTONE, STEEL, Solver
from simshift.backends.newton.store import MOMENTS, Store
from simshift.backends.newton.table import check_combination, scatter_maps
from simshift.backends.selection import ValueRange, Write
from simshift.core.arrays import Ints
from simshift.spec.errors import ShiftError

# Inertias are stored in single precision, so a flat plate may slightly violate the triangle inequality.
_SINGLE_PRECISION = 1e-6


class NewtonDiagnostics(Diagnostics):
    """Checks shifts for one kind of solver. `solver` is `None` if it has not been built yet."""

    def __init__(self, store: Store, kind: Solver, solver: Any) -> None:
        self._store, self._kind, self._solver = store, kind, solver

    def rehearse(self, worlds: Ints, writes: Sequence[Write]) -> None:
        nominal = self._store.nominal[MOMENTS]
        moments = nominal.astype(np.float64)
        for selection, values in writes:
            for scatter in scatter_maps(self._store, selection):
                if scatter.array == MOMENTS:
                    moments.ravel()[scatter.offsets] = scatter.evaluate(values)
        broken = (triangle_margins(moments) < -_SINGLE_PRECISION * moments.sum(axis=-1, keepdims=True)).any(axis=-1)
        for body in (broken & (moments != nominal).any(axis=-1)).nonzero()[0]:
            name = self._store.model.body_label[body].rpartition("/")[2]
            raise ShiftError(
                f"the inertia of {name!r} would be {moments[body].tolist()}, but must obey the triangle inequality"
            )

    def diagnose(self, value_ranges: Sequence[ValueRange]) -> list[str | None]:
        check_combination([value_range.selection for value_range in value_ranges])
        diagnosis = Diagnosis(self._store, self._kind, value_ranges)
        return [diagnosis.why_inert(value_range) for value_range in value_ranges]

    def caution(self, value_ranges: Sequence[ValueRange], independent: Sequence[bool] = ()) -> list[list[str]]:
        diagnosis = Diagnosis(self._store, self._kind, value_ranges)
        has_patches = self._kind is STEEL and getattr(self._solver, "friction_anchor_beta", 1.0) != 0
        texts = [
            diagnosis.cautions(value_range, is_independent, has_patches)
            for value_range, is_independent in zip(value_ranges, independent, strict=True)
        ]
        for value_range, shift_texts in zip(value_ranges, texts, strict=True):
            if self._kind is FEATHERSTONE and value_range.selection.parameter.name == "body_kinematic":
                shift_texts.append(
                    "a captured step of this solver does not see changes to which bodies are kinematic; "
                    "do not capture it"
                )
        return texts


class NewtonTaskHooks(TaskHooks):
    """Accepts a Newton state in `Randomizer.resample`."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def check_state(self, state: Any) -> None:
        if state is not None and not (
            isinstance(state, newton.State) and state.joint_coord_count == self._model.joint_coord_count
        ):
            raise ShiftError(f"state must be a newton.State of this model, the next step's input; got {state!r}")
