"""What both executors on the host share: the state, the draw sources, and the draws of new episodes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from simshift.core.arrays import Floats, Ints
from simshift.engine.bound_shift import BoundShift
from simshift.engine.checkpoint import load_state, save_state
from simshift.engine.clock import Clock
from simshift.engine.external import Sampler
from simshift.engine.pins import resolve_pins
from simshift.engine.sources import DrawRequest, DrawSource, PinnedDraws
from simshift.engine.state import State
from simshift.spec.errors import ShiftWarning

# For a member of a vector environment that is made of single environments: its position, and their number.
Place = tuple[int, int]


class EpisodeStarter(ABC):
    """Holds the state of a list of shifts, and draws for them. `worlds` are always sorted, distinct positions.

    Attributes:
        place: The position of world 0 in the whole vector environment, and that environment's number of worlds.
        sampler: The source of external samples, if there is one. Set it with `use_sampler`.
        curriculum: The source of a curriculum's draws, if there is one.
        curriculum_labels: The labels of the shifts that a curriculum has taken over.
    """

    sampler: Sampler | None = None
    curriculum: DrawSource | None = None
    curriculum_labels: tuple[str, ...] = ()

    def __init__(self, shifts: Sequence[BoundShift], num_worlds: int, seed: int | None, place: Place | None) -> None:
        self.shifts, self.place = shifts, place or (0, num_worlds)
        self.state = State(shifts, Clock(num_worlds, seed, self.place[0]))

    @property
    @abstractmethod
    def warnings(self) -> list[ShiftWarning]:
        """What the user should be told about these shifts."""

    @property
    def has_sources(self) -> bool:
        """Whether a source other than pins may replace draws."""
        return self.sampler is not None or self.curriculum is not None

    def use_sampler(self, sampler: Sampler | None) -> None:
        """Take external samples from the next draws on. With `None`, return to the shifts' own distributions."""
        if self.sampler:
            self.sampler.detach(self.state)
        self.sampler = sampler
        if sampler:
            sampler.attach(self.state)

    def resolve_pins(self, pins: Any, worlds: Ints) -> dict[str, Floats]:
        """Check pins, and return them by label with one row for each of `worlds`."""
        return resolve_pins(pins, self.shifts, worlds, *self.place)

    def check_ready(self) -> None:
        """Raise `ShiftError` if a shift still lacks something that the user gives after the build."""
        for bound in self.shifts:
            bound.check_ready()

    def draw_episodes(
        self, worlds: Ints, seeds: Sequence[int | None] | None, pinned: Mapping[str, Floats]
    ) -> dict[str, Floats]:
        """Move the clock to new episodes and make all draws. Return the values that sources supplied."""
        state, clock = self.state, self.state.clock
        if clock.is_inherited:
            clock.leave_parent(seeds, any(bound.shift.seed is not None for bound in self.shifts))
        clock.start_episodes(worlds, seeds)
        supplied: dict[str, Floats] = {}
        # A later source has priority over an earlier one.
        for source in (self.sampler, self.curriculum, PinnedDraws(pinned) if pinned else None):
            if source is not None:
                supplied |= source.supply(DrawRequest(state, worlds))
        if self.curriculum and not self.curriculum.labels:
            self.curriculum = None
        for bound, shift_state in state.shifts.items():
            bound.begin(shift_state, clock, worlds, supplied.get(bound.shift.label))
        state.running[worlds] = True
        return supplied

    def resume(self) -> None:
        """Update the simulator after a checkpoint has been loaded into the state."""
        return

    def save(self) -> dict[str, Any]:
        """Return what a pickle keeps of this executor: plain data, and the user's own objects."""
        return {
            "checkpoint": save_state(self.state.parts()),
            "sampler": self.sampler and tuple(self.sampler),
            "curriculum_labels": self.curriculum_labels,
        }

    def load(self, saved: Mapping[str, Any]) -> None:
        """Take over what `save` returned on an executor with the same shifts. The simulator is not written."""
        self.use_sampler(saved["sampler"] and Sampler(*saved["sampler"]))
        self.curriculum_labels = saved["curriculum_labels"]
        load_state(self.state.parts(), saved["checkpoint"])
        self.state.clock.separate_copy()
