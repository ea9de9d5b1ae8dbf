"""The optional parts of a `Backend`. Each is a small interface that a backend offers as a property."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from simshift.backends.selection import Prepared, Selection, ValueRange, Write
from simshift.core.arrays import Floats, Ints
from simshift.spec.errors import ShiftError


class Pushes(Protocol):
    """Applies forces to bodies. A force stays in effect until it is replaced.

    A simulator that can also apply torques has a method `select_turned`, like `select_bodies`. For the selection that
    it returns, `push` takes torques in N m.
    """

    def select_bodies(self, index: Any) -> Selection:
        """Resolve the bodies of a push."""

    def diagnose_push(self, bodies: Selection, directions: Floats) -> str | None:
        """Say why forces along `directions` (n, 3) cannot move the bodies, or return `None` if they can."""

    def push(self, worlds: Ints, bodies: Selection, forces: Floats, source: str, *, applied: bool = False) -> None:
        """Apply `forces` (worlds, 3), in N, to the bodies. They replace the earlier forces of the same `source`.

        Forces from different sources add up. With `applied`, the simulator's restored state may already contain these
        forces, so they are only recorded.
        """


class Kicks(Protocol):
    """Changes the velocity of bodies instantly."""

    def select_kicked(self, index: Any) -> Selection:
        """Resolve the bodies of a kick."""

    def diagnose_kick(self, bodies: Selection, directions: Floats) -> str | None:
        """Say why kicks along `directions` (n, 3) cannot move the bodies, or return `None` if they can."""

    def kick(self, worlds: Ints, bodies: Selection, velocities: Floats) -> None:
        """Add `velocities` (worlds, 3), in m/s in the world frame, to the bodies and their descendants."""


class Noise(Protocol):
    """The random numbers of some worlds for one step."""

    def normal(self, size: int, lane: int = 0) -> Floats:
        """Return (worlds, size) standard normal numbers. Each `lane` is an independent substream."""

    def generator(self) -> np.random.Generator:
        """Return a NumPy generator for the first world."""


class StateNoise(Protocol):
    """Adds noise to positions and velocities."""

    def add_state_noise(self, worlds: Ints, noise: Noise, q_sigma: Floats, v_sigma: Floats) -> None:
        """Add Gaussian noise to the state of some worlds. Each world has its own standard deviations."""


class Substeps(Protocol):
    """Changes the number of physics steps in a control step."""

    def substeps(self) -> int:
        """Return the nominal number of physics steps in a control step."""

    def set_substeps(self, worlds: Ints, counts: Ints) -> None:
        """Set the number of physics steps in some worlds."""


class Prefetch(Protocol):
    """Prepares the writes of many future episodes at once, so that a reset only copies rows."""

    def write_ahead(self, worlds: Ints, writes: Sequence[Write]) -> Prepared | None:
        """Return the prepared writes, or `None` if that is impossible. `worlds` lists all worlds, once per episode."""


class StartPose(Protocol):
    """The pose in which episodes start, on a copy of the model."""

    def value_of(self, selection: Selection) -> Floats:
        """Return the (1, entities, components) values from which a shift of the selection starts."""

    def problem(self, writes: Sequence[Write]) -> str | None:
        """Say how these values make the pose implausible, or return `None`."""


class Review(Protocol):
    """Answers the questions about a list of shifts that need detailed knowledge of the model."""

    @property
    def task_sets_parameters(self) -> bool:
        """Whether the task's reset may set parameters. A factor then applies to the value that the task has set."""

    def coordinate(self, selections: Sequence[Selection]) -> None:
        """Record which selections are written together. This is called before any of them is written."""

    def why_fixed_in_episodes(self, selection: Selection) -> str | None:
        """Say why a change in the middle of an episode has no effect, or return `None`."""

    def moves_geometry(self, selection: Selection) -> bool:
        """Return whether a write can make a pose implausible."""

    def start_pose(self) -> StartPose | None:
        """Return the pose in which episodes start, or `None` if only the task's reset knows it."""

    def likely_cause(self, selection: Selection) -> str | None:
        """Return the likely reason why a shift was measured to have no effect. The model alone does not prove it."""

    def open_source(self) -> Any:
        """Return a private copy of the model's MJCF as an `MjSpec`, or `None` if it is unknown or out of date."""


class Diagnostics:
    """Checks a list of shifts at build, and writes nothing. This base class reports no problems."""

    def diagnose(self, value_ranges: Sequence[ValueRange], /) -> list[str | None]:
        """For each shift, say why it cannot change the simulation, or give `None` if it can."""
        return [None] * len(value_ranges)

    def caution(self, value_ranges: Sequence[ValueRange], independent: Sequence[bool] = (), /) -> list[list[str]]:
        """For each shift, say how its effect differs from its declaration.

        `independent` says for each shift whether it draws separately for each entity.
        """
        return [[] for _ in value_ranges]

    def reserve(self, demands: Sequence[tuple[Selection, float, bool]]) -> None:
        """Raise `ShiftError` if the simulator cannot hold so many different values.

        `demands` has one entry for each shift: its selection, the number of values that one entity can get, and
        whether its entities draw independently.
        """
        return

    def rehearse(self, worlds: Ints, writes: Sequence[Write]) -> None:
        """Raise `ShiftError` if the writes are invalid together."""
        return

    def shown_colours(self, selection: Selection) -> Floats:
        """Return the (entities, 4) colours that a selection of `geom_rgba` shows in the nominal model."""
        return selection.nominal_rows[0]


class TaskHooks:
    """Reports on the task that steps the simulator. This base class is for a task that does nothing special."""

    def has_diverged(self) -> bool:
        """Return whether a single world has failed since `clear_divergence`, even if its numbers look valid."""
        return False

    def watched_arrays(self) -> tuple[Any, Any, np.ndarray, np.ndarray] | None:
        """Return the task, its `data`, and the velocities and fault counters in it that `has_diverged` reads."""
        return None

    def has_overflowed(self) -> bool:
        """Return whether the simulator's state is infinite. This is called only when an observation is infinite."""
        return False

    def clear_divergence(self) -> None:
        """Forget an earlier divergence. This is called before a reset."""
        return

    def current_model(self) -> object:
        """Return an object whose identity changes when the task compiles a new model."""
        return None

    def rebuilder(self) -> tuple[Any, str] | None:
        """Return the object and the name of its method that compiles a new model during a reset, or `None`."""
        return None

    def observe(self) -> Any:
        """Return the task's observation of its current state, or `None` if its `_get_obs` method gives that."""
        return None

    def check_state(self, state: Any) -> None:
        """Raise `ShiftError` unless `Randomizer.resample` can reset this state. `None` asks for no reset."""
        if state is not None:
            raise ShiftError("'state' is for Newton; reset this simulator's state yourself")


class Snapshots:
    """Transfers the shifted simulator to a copy or a pickle of its environment. This base class transfers nothing."""

    def snapshot(self) -> Any:
        """Return the data that a copy of the environment needs, but that the environment does not pickle."""
        return None

    def unshift(self, snapshot: Any) -> None:
        """Restore nominal values in a copied environment. Otherwise it would record shifted values as nominal."""
        return

    def load_snapshot(self, snapshot: Any) -> None:
        """Load the `snapshot` of an identical simulator."""
        return
