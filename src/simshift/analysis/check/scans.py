"""Looks for the parts of a live shift that are dead: stretches of its range, and some of its entities."""

from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from simshift.analysis.check.rollout_set import PROBE, RolloutSet
from simshift.analysis.runners import EpisodeRunner, Pins
from simshift.core.arrays import Floats
from simshift.engine.shifts.parameters import ParameterShift
from simshift.engine.signals.delays import DrawnDelay
from simshift.spec.shift import ShiftSpec

# The range is cut into so many cells, and a cell at the edge of a dead stretch into as many again.
_CELLS = 16


class Stretch(NamedTuple):
    """Draws that all give the same rollouts, and whether they include the range's lowest or highest."""

    low: float
    high: float
    from_bottom: bool
    to_top: bool


def pins_across(bound: Any, shares: Sequence[float] | Floats) -> list[Pins]:
    """Return the pins at some quantiles of a shift's draws; none if it has no range."""
    if isinstance(bound, ParameterShift):
        has_range = bool(bound.drawn) and bound.num_values > 1 and not bound.is_frozen_at_nominal
    else:
        has_range = isinstance(bound, DrawnDelay)
    return [{bound.shift.label: draw} for draw in bound.quantiles(np.asarray(shares))] if has_range else []


def dead_stretches(rollouts: RolloutSet, runner: EpisodeRunner, bound: Any) -> list[Stretch]:
    """Return the stretches of the range within which the draw makes no difference."""

    def scan(low: float, high: float) -> tuple[Floats, list[float], list[bool]]:
        shares = np.linspace(low, high, _CELLS + 1)
        probes = pins_across(bound, shares)
        draws = [float(np.mean(pins[bound.shift.label])) for pins in probes]
        distinct = np.sort(np.unique(draws, return_index=True)[1]).tolist()
        acts = rollouts.differing(
            runner, probes, list(pairwise(distinct)), [*rollouts.short_sequences, rollouts.sequence]
        )
        return shares[distinct], [draws[probe] for probe in distinct], acts

    def edge(dead: int, live: int) -> float:
        """Return the last draw, from the dead side, that still makes no difference."""
        _, finer, acts = scan(shares[dead], shares[live])
        return finer[acts.index(True) if True in acts else 0]

    if not pins_across(bound, [0.0]):
        return []
    shares, draws, acts = scan(0.0, 1.0)
    stretches = []
    for is_live, cells in groupby(range(len(acts)), acts.__getitem__):
        if not is_live:
            run = list(cells)
            first, last = run[0], run[-1] + 1
            at_bottom, at_top = first == 0, last == len(acts)
            low, high = draws[0] if at_bottom else edge(first, first - 1), draws[-1] if at_top else edge(last, last + 1)
            stretches.append(Stretch(low, high, at_bottom, at_top))
    return stretches


def probe_for(bound: ParameterShift) -> ShiftSpec:
    """Return a shift that, pinned, gives each of another's numbers any offset from its nominal."""
    params = {"param": bound.params.param, "index": bound.params.index}
    params["component"] = bound.selection.components.tolist() if bound.selection.parameter.components else None
    keys = {"operation": "add", "low": 0, "high": 0, "per_entity": True, "per_component": True}
    return ShiftSpec(bound.shift.spec.target, "uniform", params | keys, name=PROBE)


def dead_entities(rollouts: RolloutSet, runner: EpisodeRunner, bound: ParameterShift) -> list[int]:
    """Return the entities that matter neither alone nor beside the others. `runner` has `probe_for` after the shift."""
    shape, count = runner.bound_shifts[PROBE].draw_shape, len(bound.selection.names)
    draws = list(bound.quantiles(np.array([0.0, 1.0]))) if bound.drawn else None
    ends = np.nan_to_num(np.array(bound.value_range(draws=draws)[1:]) - bound.selection.nominal[0], posinf=0, neginf=0)
    ends = ends[ends.any(axis=(1, 2))]

    def matter(groups: Sequence[Sequence[int]], *, glance: bool = False) -> list[bool]:
        sequences = rollouts.short_sequences if glance else [rollouts.sequence]
        masks = [np.isin(np.arange(count), group)[:, None] for group in groups]
        # Alone against none, and all others against all: friction falls only when both geoms' does.
        sides = [(mask, False) for mask in masks] + [(~mask, True) for mask in masks] * (not glance)
        offsets = [end * chosen for side in sides for end in ends for chosen in side]
        unique, places = np.unique(offsets, axis=0, return_inverse=True)
        pairs = [(a, b) for a, b in places.reshape(-1, 2).tolist()]
        acts = rollouts.differing(runner, [{PROBE: own.reshape(shape)} for own in unique], pairs, sequences)
        return [bool(own.any()) for own in np.reshape(acts, (-1, len(groups), len(ends))).swapaxes(0, 1)]

    if not len(ends):
        return []
    dead = np.flatnonzero(~ends.any(axis=(0, 2))).tolist()
    others = [entity for entity in range(count) if entity not in dead]
    seen = matter([[entity] for entity in others], glance=True)
    # Those left are tried together first, since most often none of them matters.
    groups = [[entity for entity, acts in zip(others, seen, strict=True) if not acts]]
    while groups := [group for group in groups if group]:
        verdicts = list(zip(groups, matter(groups), strict=True))
        dead += [entity for group, acts in verdicts if not acts for entity in group]
        split = [group for group, acts in verdicts if acts and len(group) > 1]
        groups = [half for group in split for half in (group[: len(group) // 2], group[len(group) // 2 :])]
    return sorted(dead)
