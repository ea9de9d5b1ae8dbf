"""The height fields of uneven ground. Each repeats after `PERIOD` metres, and holds two periods in each direction."""

import re
from functools import cache

import mujoco
import numpy as np

from simshift.core.arrays import Floats
from simshift.core.streams import Stream, as_keys

PERIOD = 4.8
NAME = re.compile(r"(?P<pattern>ground_\w+) \((?P<millimetres>\d+) mm\)")
# The stairs go up from a landing at the origin, and down again.
_LANDING, _TREAD, _STAIRS = 1.2, 0.3, 5
_STEP_DEPTH, _BUMP_WIDTH = 0.4, 0.1
# A height field has no vertical walls. An edge is a ramp of this length.
_EDGE = 0.025
_ROWS_OF_STEPS = 17
# The depth of solid ground below the surface.
_BASE = 0.5


def name_of(pattern: str, millimetres: int) -> str:
    """Return the name of the height field with a pattern at a height."""
    return f"{pattern} ({millimetres} mm)"


@cache
def _heights(pattern: str) -> Floats:
    """Return the pattern for a height of 1, with a row for each y and a column for each x."""
    stream = Stream(as_keys(0))
    if pattern == "ground_roughness":
        count = round(PERIOD / _BUMP_WIDTH)
        places = np.arange(2 * count + 1) % count
        heights = stream.uniform(count**2).reshape(count, count)[np.ix_(places, places)]
        return (heights - heights.min()) / np.ptp(heights)
    count = round(PERIOD / _EDGE)
    x = (np.arange(2 * count + 1) % count + 0.5) * _EDGE
    if pattern == "ground_stairs":
        profile = np.clip(np.floor((np.minimum(x, PERIOD - x) - _LANDING / 2) / _TREAD) + 1, 0, _STAIRS)
    else:
        levels = stream.uniform(round(PERIOD / _STEP_DEPTH))[0]
        profile = ((levels - levels.min()) / np.ptp(levels))[(x / _STEP_DEPTH).astype(np.intp)]
    return np.tile(profile, (_ROWS_OF_STEPS, 1))


def add(spec: mujoco.MjSpec, name: str) -> None:
    """Add the height field of this name to a spec."""
    match = NAME.fullmatch(name)
    assert match
    heights = _heights(match["pattern"])
    size = [PERIOD, PERIOD, heights.max() * int(match["millimetres"]) / 1000, _BASE]
    spec.add_hfield(name=name, size=size, nrow=len(heights), ncol=heights.shape[1], userdata=heights.ravel())
