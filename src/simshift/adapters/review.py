"""An optional capability of an adapter: to judge a list of shifts by what it knows of the model and the task."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol

from simshift.adapters.selection import Selection, Write
from simshift.spec.arrays import Floats


class StartPose(Protocol):
    """The pose in which episodes start, on a copy of the model."""

    def value_of(self, selection: Selection) -> Floats:
        """Return the (1, entities, components) values from which a shift of the selection starts."""

    def problem(self, writes: Sequence[Write]) -> str | None:
        """Say what these values make implausible about the pose, or return `None`."""


class Reviewer(ABC):
    """An adapter that has this base class is asked these questions when shifts are built or checked."""

    @property
    @abstractmethod
    def task_sets_parameters(self) -> bool:
        """Whether a value that differs after the task's reset is the task's own, from which a factor should start."""

    @abstractmethod
    def coordinate(self, selections: Sequence[Selection]) -> None:
        """Learn which selections are written together, before any of them is."""

    @abstractmethod
    def why_fixed_in_episodes(self, selection: Selection) -> str | None:
        """Say why a change in the middle of an episode does not act, or return `None`."""

    @abstractmethod
    def moves_geometry(self, selection: Selection) -> bool:
        """Whether a write can make a pose implausible."""

    @abstractmethod
    def start_pose(self) -> StartPose | None:
        """Return the pose in which episodes start, or `None` if only the task's reset can tell."""

    @abstractmethod
    def likely_cause(self, selection: Selection) -> str | None:
        """Explain a shift that was measured to have no effect. The model alone does not prove these causes."""
