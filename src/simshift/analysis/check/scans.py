"""Finds the inert parts of a live shift: stretches of its range, and entities on which it has no effect."""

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

# The range is divided into this many cells. A cell at the edge of an inert stretch is divided in the same way again.
_CELLS = 16


class Stretch(NamedTuple):
    """An interval of draws that all give the same rollouts, and whether it touches each end of the shift's range."""

    low: float
    high: float
    from_bottom: bool
    to_top: bool


def pins_across(bound: Any, shares: Sequence[float] | Floats) -> list[Pins]:
    """Return the pins at some quantiles of a shift's draws. The list is empty if the shift has no range."""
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

    def edge(inert: int, live: int) -> float:
        """Scan from the inert side to the live side, and return the last draw that still makes no difference."""
        _, finer, acts = scan(shares[inert], shares[live])
        return finer[acts.index(True) if True in acts else 0]

    if not pins_across(bound, [0.0]):
        return []
    shares, draws, acts = scan(0.0, 1.0)
    # A delay, for example, acts in whole physics steps. So neighbouring draws are meant to give the same rollouts.
    if isinstance(bound, ParameterShift) and bound.selection.parameter.is_stepped and any(acts):
        return []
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
    """Return a shift of the same values as `bound`. Its pins set the offset of each value from the nominal value."""
    params = {"param": bound.params.param, "index": bound.params.index}
    params["component"] = bound.selection.components.tolist() if bound.selection.parameter.components else None
    keys = {"operation": "add", "low": 0, "high": 0, "per_entity": True, "per_component": True}
    return ShiftSpec(bound.shift.spec.target, "uniform", params | keys, name=PROBE)


def dead_entities(rollouts: RolloutSet, runner: EpisodeRunner, bound: ParameterShift) -> list[int]:
    """Return the entities on which the shift has no effect, either alone or together with the other entities.

    In the shifts of `runner`, the shift `probe_for(bound)` must follow `bound`.
    """
    shape, count = runner.bound_shifts[PROBE].draw_shape, len(bound.selection.names)
    draws = list(bound.quantiles(np.array([0.0, 1.0]))) if bound.drawn else None
    ends = np.nan_to_num(np.array(bound.value_range(draws=draws)[1:]) - bound.selection.nominal[0], posinf=0, neginf=0)
    ends = ends[ends.any(axis=(1, 2))]

    def have_effect(groups: Sequence[Sequence[int]], *, quick: bool = False) -> list[bool]:
        sequences = rollouts.short_sequences if quick else [rollouts.sequence]
        masks = [np.isin(np.arange(count), group)[:, None] for group in groups]
        # Compare the group with no entities, and all other entities with all entities. The second test is needed
        # because, for example, the friction of a contact falls only if the friction of both geoms falls.
        sides = [(mask, False) for mask in masks] + [(~mask, True) for mask in masks] * (not quick)
        offsets = [end * chosen for side in sides for end in ends for chosen in side]
        unique, places = np.unique(offsets, axis=0, return_inverse=True)
        pairs = [(a, b) for a, b in places.reshape(-1, 2).tolist()]
        acts = rollouts.differing(runner, [{PROBE: offset.reshape(shape)} for offset in unique], pairs, sequences)
        return [bool(group_acts.any()) for group_acts in np.reshape(acts, (-1, len(groups), len(ends))).swapaxes(0, 1)]

    if not len(ends):
        return []
    inert = np.flatnonzero(~ends.any(axis=(0, 2))).tolist()
    others = [entity for entity in range(count) if entity not in inert]
    seen = have_effect([[entity] for entity in others], quick=True)
    # The remaining entities are tried as one group first, because usually none of them has an effect.
    groups = [[entity for entity, acts in zip(others, seen, strict=True) if not acts]]
    while groups := [group for group in groups if group]:
        verdicts = list(zip(groups, have_effect(groups), strict=True))
        inert += [entity for group, acts in verdicts if not acts for entity in group]
        split = [group for group, acts in verdicts if acts and len(group) > 1]
        groups = [half for group in split for half in (group[: len(group) // 2], group[len(group) // 2 :])]
    return sorted(inert)
