"""Counter-based random numbers. Each number is a pure function of a 64-bit key, so there is no generator state.

A new key is derived from a key and a counter with the SplitMix64 finalizer. That needs only integer arithmetic, so
NumPy and a GPU kernel get exactly the same numbers.
"""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from simshift.core.arrays import Floats, Keys
from simshift.core.namespace import formula, xp

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST, _SECOND = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_0, _12, _27, _30, _31, _32 = (np.uint64(bits) for bits in (0, 12, 27, 30, 31, 32))
_HALF, _UNIT = 0.5, 2.0**-52

# Noise sequences are numbered below this. Such numbers are exact in a float, and they print in full.
SEQUENCES = 10**12


def text_key(text: str) -> int:
    """Hash text to 64 bits. The result is the same in every process."""
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest(), "big")


@lru_cache(maxsize=4096)
def root_key(seed: int | None, stream: str) -> int:
    """Return the key from which all random numbers of one shift are derived."""
    return text_key(f"{seed or 0}|{stream}")


def as_keys(numbers: ArrayLike) -> Keys:
    """Convert whole numbers of at least 0 to an array of keys or counters."""
    return np.array(numbers, dtype=np.uint64, ndmin=1)


@formula
def derive_key(key: Any, counter: Any) -> Any:
    """Return a new key that is independent of the keys for other counters."""
    z = key + counter * _GOLDEN + _GOLDEN
    z = (z ^ (z >> _30)) * _FIRST
    z = (z ^ (z >> _27)) * _SECOND
    return z ^ (z >> _31)


@formula
def episode_key(root: Any, entropy: Any, seed: Any, episode: Any) -> Any:
    """Return a shift's key for one episode of one world. `entropy` is 0 in a seeded run."""
    return derive_key(derive_key(root ^ entropy, seed), episode)


@formula
def sequence_key(sequence: Any, step: Any) -> Any:
    """Return the key for one step of a numbered noise sequence."""
    return derive_key(derive_key(sequence, _0), step)


@formula
def to_unit_interval(key: Any) -> Any:
    """Map a key to a uniform number strictly between 0 and 1."""
    return (xp.to_float(key >> _12) + _HALF) * _UNIT


@formula
def uniform_at(key: Any, position: Any, substream: Any) -> Any:
    """Return one of a key's uniform numbers. Different substreams of a key are independent."""
    return to_unit_interval(derive_key(key, position + (substream << _32)))


@formula
def whole_number_below(u: Any, count: Any) -> Any:
    """Map a uniform number to one of 0, 1, ..., `count - 1`."""
    return xp.floor(u * count)


@dataclass(frozen=True)
class Stream:
    """The random numbers of some worlds, with one key for each world."""

    keys: Keys

    def at(self, counters: ArrayLike) -> "Stream":
        """Return the independent stream for a step or another counter. The counter may differ by world."""
        return Stream(derive_key(self.keys, as_keys(counters)))

    def uniform(self, size: int, substream: int = 0) -> Floats:
        """Return (worlds, size) numbers between 0 and 1. Different substreams are independent."""
        return uniform_at(self.keys[:, None], np.arange(size, dtype=np.uint64), np.uint64(substream))

    def normal(self, size: int, lane: int = 0) -> Floats:
        """Return (worlds, size) standard normal numbers. `lane` is the substream, under the name that adapters use."""
        return xp.normal_quantile(self.uniform(size, lane))

    def whole_numbers(self, count: int = SEQUENCES) -> Floats:
        """Return a whole number below `count` for each world. By default it is the number of a noise sequence."""
        return whole_number_below(self.uniform(1)[:, 0], count)

    def generator(self) -> np.random.Generator:
        """Return a NumPy generator that is seeded with the first world's key."""
        return np.random.default_rng(int(self.keys[0]))


def sequence_stream(sequences: Floats, steps: ArrayLike) -> Stream:
    """Return one step of each world's numbered noise sequence."""
    return Stream(sequence_key(sequences.astype(np.uint64), as_keys(steps)))
