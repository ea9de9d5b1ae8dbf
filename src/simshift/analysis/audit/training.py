"""Writes the shift file to train on next."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from simshift.analysis.audit.axes import Axis
from simshift.analysis.audit.combinations import drawn_shifts
from simshift.analysis.audit.margins import HOLDS
from simshift.formats.shift_writer import to_yaml

# Where a margin is small, the training range goes this many times as far as the expected value.
_HEADROOM = 1.5


def training_file(axes: Mapping[str, Axis], policies: Iterable[Mapping[str, Any]]) -> tuple[str, list[str]]:
    """Return the file's text, and the axes on which its range goes beyond the expected value."""
    results = [(name, axis) for policy in policies for name, axis in policy["axes"].items()]
    weak = {name: None for name, axis in results if axis["verdict"] != HOLDS and axes[name].can_widen}
    # An axis whose search ends at its expected value cannot go further.
    weak = {name: None for name in weak if axes[name].distance(axes[name].far) >= _HEADROOM}
    ends = {name: axis.at(_HEADROOM) if name in weak else axis.expected for name, axis in axes.items()}
    comments = ["Shifts to train on. They cover what the audit expects of the real machine."]
    if weak:
        comments += [f"On these axes the margin is small, so they go half as far again: {json.dumps(list(weak))}"]
    return to_yaml(drawn_shifts(list(axes.values()), ends), comments), list(weak)
