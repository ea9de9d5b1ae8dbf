"""The format version of simshift's pickles.

An environment, a `Randomizer` or a curriculum pickles its declarations, its seed, a checkpoint, a snapshot of the
simulator and the user's own objects. Loading it builds a new engine, so the engine's classes are free to change.
"""

from typing import Any

from simshift import _legacy
from simshift.spec.errors import ShiftError

FORMAT = 2
_KEY = "_pickle_format"


def versioned(state: dict[str, Any]) -> dict[str, Any]:
    """Add the format's number to what a `__getstate__` method returns."""
    return {**state, _KEY: FORMAT}


def current(kind: str, state: dict[str, Any]) -> dict[str, Any]:
    """Convert the argument of a `__setstate__` method to the current format. `kind` names the class."""
    state = dict(state)
    version = state.pop(_KEY, 1)
    if version > FORMAT:
        raise ShiftError(f"this pickle has format {version}, and this simshift reads up to {FORMAT}; upgrade simshift")
    return state if version == FORMAT else _legacy.UPGRADES[kind](state)
