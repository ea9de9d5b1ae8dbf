"""The clock of each world: the seed of its last seeded reset, its episode and its step."""

import copy
import secrets
from collections.abc import Sequence

import numpy as np

from simshift.core.arrays import Bools, Floats, Ints
from simshift.core.formulas import is_draw_due, resample_interval
from simshift.core.streams import Stream, as_keys, episode_key, root_key
from simshift.engine import forks
from simshift.engine.arrays import Arrays, ShiftState
from simshift.spec.checked import Shift
from simshift.spec.errors import ShiftWarning, warn
from simshift.spec.schedule import Schedule


class Clock(Arrays):
    """The counters that, together with a shift's identity, determine all of its random numbers.

    Args:
        seed: The pipeline's seed. World `i` starts from `seed + first_world + i` unless its reset has a seed.
        first_world: The position of world 0 in a vector environment that is made of single environments.

    Attributes:
        entropy: A random number that makes unseeded runs differ. It is 0 once a world has a seed.
        is_inherited: Whether a fork has copied this clock from the parent process, and no episode has begun since.
    """

    def __init__(self, num_worlds: int, seed: int | None, first_world: int = 0) -> None:
        first = (seed or 0) + first_world
        super().__init__(
            seeds=np.array([(first + world) % 2**64 for world in range(num_worlds)], dtype=np.uint64),
            entropy=np.full(num_worlds, secrets.randbits(64) if seed is None else 0, dtype=np.uint64),
            episodes=np.full(num_worlds, -1, dtype=np.int64),
            steps=np.zeros(num_worlds, dtype=np.int64),
            total_steps=np.zeros(num_worlds, dtype=np.int64),
        )
        self.seed, self.is_inherited = seed, False
        self._first_seed = None if seed is None else first
        forks.watch(self)

    def ahead(self, worlds: Ints, episodes_ahead: Ints) -> "Clock":
        """Return a clock with one row for each entry of `worlds`, as that world will be some episodes later."""
        future = copy.copy(self)
        vars(future).update({name: getattr(self, name)[worlds] for name in self.names})
        future.episodes += episodes_ahead
        return future

    def separate_copy(self) -> None:
        """Give a copied clock its own streams if it has no seed and no episode yet, as Gymnasium's tasks do."""
        if (self.episodes < 0).all():
            self._renew_entropy()

    def _renew_entropy(self) -> None:
        self.entropy[self.entropy != 0] = secrets.randbits(64)

    def leave_parent(self, seeds: Sequence[int | None] | None, shifts_have_seeds: bool = False) -> None:
        """Prepare the first episodes in a forked child. Unseeded streams get new entropy there."""
        if seeds is not None and None not in seeds:
            self.is_inherited = len(seeds) < len(self.seeds)
            return
        self.is_inherited = False
        self._renew_entropy()
        is_seeded = shifts_have_seeds or not self.entropy.all()
        if is_seeded and forks.is_taken(self, self.seeds.tobytes() + self.episodes.tobytes()):
            warn(
                ShiftWarning(
                    "this process repeats the draws of another worker, because both were forked with the same seeded "
                    "shifts. Give each worker's first reset or resample its own seed."
                )
            )

    def seed_for(self, world: int, seed: int | None) -> int | None:
        """Return the seed of a world's reset. A first reset without a seed gets the pipeline's seed."""
        if seed is None and self._first_seed is not None and self.episodes[world] < 0:
            if self.is_inherited:
                self.leave_parent(None)
            return self._first_seed + world
        return seed

    def start_episodes(self, worlds: Ints, seeds: Sequence[int | None] | None = None) -> None:
        """Begin a new episode in each world. A seed restarts that world's streams."""
        chosen = worlds.item() if len(worlds) == 1 else worlds
        self.episodes[chosen] += 1
        self.steps[chosen] = 0
        for world, seed in zip(worlds, seeds, strict=True) if seeds is not None else ():
            if seed is not None:
                self.seeds[world], self.entropy[world], self.episodes[world] = seed % 2**64, 0, 0

    def tick(self, worlds: Ints) -> None:
        """Count one control step."""
        # The first two branches are faster forms of the last.
        if len(worlds) == 1:
            world = worlds.item()
            self.steps[world] += 1
            self.total_steps[world] += 1
        elif len(worlds) == len(self.steps):
            self.steps += 1
            self.total_steps += 1
        else:
            self.steps[worlds] += 1
            self.total_steps[worlds] += 1

    def multiplier(self, schedule: Schedule | None, worlds: Ints) -> Floats:
        """Return a schedule's current multiplier in each world."""
        if schedule is None:
            return np.ones(len(worlds))
        return schedule((self.steps if schedule.clock == "episode" else self.total_steps)[worlds])

    def renew_draws(self, resample: str | int, worlds: Ints, state: ShiftState) -> Bools:
        """Return a mask of the `worlds` that draw again at this reset, and record their episode and step."""
        waited = self.total_steps[worlds] - state.drawn_at_step[worlds]
        due = is_draw_due(self.episodes[worlds], waited, resample_interval(resample))
        renewed = worlds[due]
        state.drawn_in_episode[renewed] = self.episodes[renewed]
        state.drawn_at_step[renewed] = self.total_steps[renewed]
        return due

    def stream(self, shift: Shift, worlds: Ints, episodes: Ints | None = None) -> Stream:
        """Return a shift's stream for the current episode of each world, or for the given episodes."""
        # A shift with a seed draws the same in every run.
        entropy = self.entropy[worlds] if shift.seed is None else np.uint64(0)
        numbers = as_keys(self.episodes[worlds] if episodes is None else episodes)
        return Stream(episode_key(as_keys(root_key(shift.seed, shift.stream)), entropy, self.seeds[worlds], numbers))
