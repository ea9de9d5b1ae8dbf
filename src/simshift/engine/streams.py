"""Counter-based random numbers: each is a pure function of a key, so nothing has a hidden position.

Keys are chained with the SplitMix64 finalizer, which needs only 64-bit integer arithmetic and so can
be computed alike in NumPy and in a GPU kernel.
"""

import hashlib
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from simshift.spec.arrays import Floats, Keys

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST, _SECOND = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
MIXING_WORDS = (_GOLDEN, _FIRST, _SECOND)
_12, _27, _30, _31 = (np.uint64(bits) for bits in (12, 27, 30, 31))


# Noise sequences are numbered below this: such numbers are exact in a float, and print in full.
SEQUENCES = 10**12


def text_key(text: str) -> int:
    """Hash text to 64 bits, alike in every process."""
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest(), "big")


@lru_cache(maxsize=4096)
def root_key(seed: int | None, stream: str) -> int:
    """Return the key from which all of a shift's numbers derive."""
    return text_key(f"{seed or 0}|{stream}")


def chain(keys: Keys, words: ArrayLike) -> Keys:
    """Derive new keys from `keys` and non-negative integer `words`, which broadcast."""
    z = keys + np.array(words, dtype=np.uint64, ndmin=1) * _GOLDEN + _GOLDEN
    z = (z ^ (z >> _30)) * _FIRST
    z = (z ^ (z >> _27)) * _SECOND
    return z ^ (z >> _31)


def to_unit_interval(keys: Keys) -> Floats:
    """Map keys to uniform numbers strictly between 0 and 1."""
    return ((keys >> _12) + 0.5) * 2.0**-52


@dataclass(frozen=True)
class Stream:
    """Random numbers for some worlds, with one key for each."""

    keys: Keys

    def at(self, counters: ArrayLike) -> "Stream":
        """Return the independent stream for a step or other counter, which may differ by world."""
        return Stream(chain(self.keys, counters))

    def uniform(self, size: int, lane: int = 0) -> Floats:
        """Return (worlds, size) numbers in (0, 1). Lanes are independent of each other."""
        return to_unit_interval(chain(self.keys[:, None], np.arange(size) + (lane << 32)))

    def normal(self, size: int, lane: int = 0) -> Floats:
        """Return (worlds, size) standard normal numbers."""
        return ndtri(self.uniform(size, lane))

    def sequence_numbers(self) -> Floats:
        """Return the number of a noise sequence for each world."""
        return np.floor(self.uniform(1)[:, 0] * SEQUENCES)

    def generator(self) -> np.random.Generator:
        """Return a NumPy generator that the first world's key seeds."""
        return np.random.default_rng(int(self.keys[0]))


def sequence_stream(sequences: Floats, steps: ArrayLike) -> Stream:
    """Return one step of each world's numbered noise sequence."""
    return Stream(sequences.astype(np.uint64)).at(0).at(steps)
