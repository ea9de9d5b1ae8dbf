"""Tells the user when an event of the task writes a value that a shift writes too. The later write wins."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from simshift.core.arrays import Floats
from simshift.engine.shifts.writing import WritingShift
from simshift.executors.host.executor import HostExecutor
from simshift.spec.errors import ShiftWarning, listing, warn


class Conflicts:
    """Watches the first reset, in which all events of the modes `startup` and `reset` have run or run."""

    def __init__(self, env: Any, executor: HostExecutor, own_terms: Sequence[str]) -> None:
        self._env, self._backend, self._plan = env, executor.backend, executor.plan
        self._terms = {name: term for name, term in env.cfg.events.items() if term and name not in own_terms}
        self._worlds = np.arange(env.num_envs)
        self._written: dict[WritingShift, Floats] = {}

    def _read(self, bound: WritingShift) -> Floats:
        return self._backend.read_selection(self._worlds, bound.selection)

    def _writers(self, bound: WritingShift, modes: Sequence[str]) -> list[str]:
        """Return the events that declare one of a shift's fields."""
        fields = {cell[0] for cell in self._backend.footprint(bound.selection)}  # type: ignore[index]
        return [
            name
            for name, term in self._terms.items()
            if term.mode in modes and fields.intersection(getattr(term.func, "model_fields", ()))
        ]

    def _warn_of_changes(self, expected: Callable[[WritingShift], Floats], modes: Sequence[str], outcome: str) -> None:
        for bound in self._plan.model_parameters:
            is_changed = ~np.isclose(self._read(bound), expected(bound), rtol=1e-5, atol=1e-9).all(axis=(0, 2))
            if is_changed.any():
                selection, writers = bound.selection, self._writers(bound, modes)
                names = (
                    ""
                    if selection.parameter.kind == "world"
                    else f" of {listing(np.array(selection.names)[is_changed].tolist())}"
                )
                suspects = f" (see {listing(writers)})" if writers else ""
                warn(
                    ShiftWarning(
                        f"{bound.shift.title}: an event of the task{suspects} also writes the "
                        f"{selection.parameter.name}{names}. {outcome} Remove that event from cfg.events, or the shift."
                    )
                )

    def before_first_draw(self) -> None:
        """Warn of the events that have run, and of those that will run during episodes."""
        self._warn_of_changes(
            lambda bound: bound.selection.nominal, ("startup", "reset"), "The shift replaces its values."
        )
        for bound in self._plan.model_parameters:
            if writers := self._writers(bound, ("interval", "step")):
                warn(
                    ShiftWarning(
                        f"{bound.shift.title}: during episodes, {listing(writers)} writes the same field. Where both "
                        "address the same entity, that event replaces the shift's values."
                    )
                )
        for bound in self._plan.state_parameters:
            if getattr(bound, "operation", None) == "set":
                warn(
                    ShiftWarning(
                        f"{bound.shift.title} replaces the start state that the task's reset events set. "
                        "To keep their values and add to them, use 'operation: add'."
                    )
                )

    def after_first_draw(self) -> None:
        """Remember what the shifts have written."""
        self._written = {bound: self._read(bound) for bound in self._plan.model_parameters}

    def after_first_reset(self) -> None:
        """Warn of the events that have run after the shifts."""
        self._warn_of_changes(self._written.__getitem__, ("reset",), "It runs later, so the shift has no effect there.")
