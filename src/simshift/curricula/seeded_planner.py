"""`SeededPlanner`: the random streams that the planners of the bundled curricula share."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from simshift.core.arrays import Ints, Keys
from simshift.core.streams import Stream, as_keys, derive_key, text_key


class SeededPlanner(ABC):
    """Makes a plan's random numbers a pure function of the seed, the world's last reset seed and its episode count.

    Args:
        method: The name of the curriculum, from which its streams are derived.
    """

    def __init__(self, method: str, num_worlds: int, seed: int | None) -> None:
        self.all_worlds = np.arange(num_worlds)
        self._root = text_key(f"{method}|{seed or 0}")
        self.keys = self._keys_for(
            [(secrets.randbits(64) if seed is None else seed) + world for world in range(num_worlds)]
        )
        self.episodes = np.zeros(num_worlds, dtype=np.int64)
        self.version = 0

    @abstractmethod
    def plan(self, worlds: Ints) -> None:
        """Draw the next episode of each of `worlds`."""

    def _keys_for(self, seeds: Sequence[int]) -> Keys:
        return derive_key(as_keys(self._root), as_keys([seed % 2**64 for seed in seeds]))

    def _stream_of(self, worlds: Ints) -> Stream:
        return Stream(self.keys[worlds]).at(self.episodes[worlds])

    @property
    def streams(self) -> np.ndarray:
        """The (2, worlds) keys and episode counts, for a checkpoint."""
        return np.stack([self.keys, self.episodes.astype(np.uint64)])

    @contextmanager
    def reseeded(self, worlds: Ints, seeds: Sequence[int | None] | None) -> Iterator[None]:
        """Restart the streams of the `worlds` that have a seed. Undo this if the reset inside the context fails.

        `seeds` has an entry for every world.
        """
        seeded = {world: seed for world in worlds.tolist() if seeds and (seed := seeds[world]) is not None}
        earlier = self.keys[worlds], self.episodes[worlds]
        if seeded:
            self.keys[list(seeded)], self.episodes[list(seeded)] = self._keys_for(list(seeded.values())), 0
            self.plan(worlds)
        try:
            yield
        except BaseException:
            self.keys[worlds], self.episodes[worlds] = earlier
            self.plan(worlds)
            raise
