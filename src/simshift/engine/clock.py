"""Where each world stands: its last reset seed, its episode and its step."""

import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np

from simshift.engine import forks
from simshift.engine.streams import Stream, chain, root_key
from simshift.spec.arrays import Bools, Floats, Ints
from simshift.spec.checked import Shift
from simshift.spec.errors import ShiftWarning, warn
from simshift.spec.schedule import Schedule


class Clock:
    """The counters that, with a shift's identity, determine all of its random numbers.

    Args:
        seed: The pipeline's. World `i` starts from `seed + first_world + i` unless it is given a seed.
        first_world: The place of world 0 in a vector environment that is made of single ones.
    """

    STATE = ("seeds", "entropy", "episodes", "steps", "total_steps")
    # Whether a fork has copied this clock from the parent process, and no episode has begun here since.
    is_inherited = False

    def __init__(self, num_worlds: int, seed: int | None, first_world: int = 0) -> None:
        self.seed = seed
        self._first_seed = None if seed is None else seed + first_world
        first = (seed or 0) + first_world
        self.seeds = np.array([(first + world) % 2**64 for world in range(num_worlds)], dtype=np.uint64)
        # Without any seed, runs must differ; a shift with a seed of its own ignores this.
        entropy = np.array([secrets.randbits(64)], dtype=np.uint64)
        self.entropy = np.zeros(num_worlds, dtype=np.uint64) if seed is not None else entropy.repeat(num_worlds)
        self.episodes = np.full(num_worlds, -1, dtype=np.int64)
        self.steps = np.zeros(num_worlds, dtype=np.int64)
        self.total_steps = np.zeros(num_worlds, dtype=np.int64)
        forks.watch(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, is_inherited=False)
        forks.watch(self)
        self.separate_copy()

    def separate_copy(self) -> None:
        """Give a copy streams of its own if it has no seed and no episode yet, as a copied Gymnasium task gets."""
        if (self.episodes < 0).all():
            self._renew_entropy()

    def _renew_entropy(self) -> None:
        self.entropy[self.entropy != 0] = secrets.randbits(64)

    def leave_parent(self, seeds: Sequence[int | None] | None, shifts_have_seeds: bool = False) -> None:
        """Prepare the first episodes in a forked child. Streams without a seed become its own."""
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
        """Return the seed of a world's reset: the pipeline's stands in for a first one that is missing."""
        if seed is None and self._first_seed is not None and self.episodes[world] < 0:
            if self.is_inherited:
                self.leave_parent(None)
            return self._first_seed + world
        return seed

    def start_episodes(self, worlds: Ints, seeds: Sequence[int | None] | None = None) -> None:
        """Begin a new episode in each world. A seed starts that world's streams anew."""
        chosen = worlds.item() if len(worlds) == 1 else worlds
        self.episodes[chosen] += 1
        self.steps[chosen] = 0
        for world, seed in zip(worlds, seeds, strict=True) if seeds is not None else ():
            if seed is not None:
                self.seeds[world], self.entropy[world], self.episodes[world] = seed % 2**64, 0, 0

    def tick(self, worlds: Ints) -> None:
        """Count one control step."""
        # The first two do the same as the last, in a fraction of its time.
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
        """Return a schedule's present value in each world."""
        if schedule is None:
            return np.ones(len(worlds))
        return schedule((self.steps if schedule.clock == "episode" else self.total_steps)[worlds])

    def renew(self, resample: str | int, worlds: Ints, in_episode: Ints, at_step: Ints) -> Bools:
        """Return in which of `worlds` a draw is due at this reset, and note the episode and step of those."""
        due = (self.episodes[worlds] == 0) | (resample == "episode")
        if isinstance(resample, int):
            due |= self.total_steps[worlds] - at_step[worlds] >= resample
        renewed = worlds[due]
        in_episode[renewed], at_step[renewed] = self.episodes[renewed], self.total_steps[renewed]
        return due

    def stream(self, shift: Shift, worlds: Ints, episodes: Ints | None = None) -> Stream:
        """Return a shift's stream for the present episode of each world, or for the given ones."""
        root = np.array([root_key(shift.seed, shift.stream)], dtype=np.uint64)
        keys = chain(root ^ self.entropy[worlds] if shift.seed is None else root, self.seeds[worlds])
        return Stream(keys).at(self.episodes[worlds] if episodes is None else episodes)
