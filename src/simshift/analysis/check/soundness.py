"""Measures whether a shift that acts does only what it says: three comparisons with the task as it is."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from simshift.adapters.mujoco.adapter import MujocoDynamicsAdapter
from simshift.analysis import start_state
from simshift.analysis.check import effects, fresh_compile, scans
from simshift.analysis.check.bench import PROBE, Bench
from simshift.analysis.check.lanes import Lanes, Pins
from simshift.analysis.start_state import Start
from simshift.engine.parameters import ParameterShift
from simshift.engine.start_state import START_REMEDY
from simshift.spec.errors import ShiftError, listing
from simshift.spec.shift import ShiftSpec

# A tiny change, as a share of the value or, where that is 0, in the value's own unit.
_TINY = 1e-8
# The least relative difference in the first steps that a tiny change cannot explain.
_JUMP = 1e-4
# From 0, any value of these switches something on.
_SWITCHES = ("actuator_force_limit", "enable_wind", "body_kinematic")
# Any change of these puts the contact in its direct form, which two geoms combine in another way.
_DIRECT_FORM = ("geom_stiffness", "geom_damping")


def start_problem(bench: Bench, shifts: Sequence[ShiftSpec]) -> str | None:
    """Say what the shifts make implausible about the start of the episodes, at the corners of their ranges."""
    if not start_state.moves_geometry(shifts):
        return None
    with bench.plan.open([]) as lanes:
        nominal = _starts(bench, lanes, {})
    with bench.plan.open(shifts) as lanes:
        for pins in start_state.corner_pins(list(lanes.actives.values())) if nominal else ():
            if problem := start_state.common_problem(_starts(bench, lanes, pins), nominal):
                return f"{'at an end of its range, ' * bool(pins)}{problem}. {START_REMEDY}"
    return None


def _starts(bench: Bench, lanes: Lanes, pins: Pins) -> list[Start]:
    starts: list[Start] = []
    for seed in bench.plan.seeds[: start_state.EPISODES]:
        lanes.reset(1, [seed], {label: np.repeat(draw[None], lanes.count, axis=0) for label, draw in pins.items()})
        starts += filter(None, [lanes.start()])
    return starts


def fresh_compile_problem(lanes: Lanes, active: Any) -> str | None:
    """Say in which fields the shift's greatest values differ from a fresh compile of the user's MJCF with them."""
    adapter = lanes.driver.adapter
    if not (isinstance(active, ParameterShift) and isinstance(adapter, MujocoDynamicsAdapter)):
        return None
    reach = active.reach(draws=list(active.quantiles(np.array([0.0, 1.0]))) if active.drawn else None)
    values = np.where(reach.high == active.selection.nominal[0], reach.low, reach.high)
    if not (values.size and (fields := fresh_compile.differing_fields(adapter, active.selection, values))):
        return None
    return (
        f"a fresh compile of the MJCF with these values gives another {listing(fields)}, which the compiler derives "
        "and a shift leaves alone. Write those numbers out in the MJCF, or give the shifted model a file of its own"
    )


def tiny_shift_problem(bench: Bench, active: Any) -> str | None:
    """Say so if any write of this parameter, however small, moves the first steps far.

    `bench` is the one without shifts. A change up and one down then agree with each other, but not with that.
    """
    if not isinstance(active, ParameterShift) or bench.judge.precision is not effects.DOUBLE:
        return None
    name, nominal = active.selection.parameter.name, active.selection.nominal[0]
    offsets = _TINY * np.where(nominal == 0, float(name not in _SWITCHES), np.abs(nominal))
    if name in _DIRECT_FORM or not offsets.any():
        return None
    probe = scans.probe_for(active)
    probe.params["saturate"] = True
    try:
        with bench.plan.open([probe], 2) as lanes:
            shape = lanes.actives[PROBE].draw_shape
            up, down = bench.play(
                lanes, [{PROBE: (sign * offsets).reshape(shape)} for sign in (1, -1)], bench.glances[0]
            )
    except ShiftError:
        return None
    apart = effects.greatest_gaps(up, down)
    jumps = np.minimum(effects.greatest_gaps(up, bench.trace), effects.greatest_gaps(down, bench.trace))
    if not (jumps > np.maximum(_JUMP, 1000 * apart)).all():
        return None
    return (
        f"even a change of {_TINY:g} of its value moves the first steps by {jumps.max():.2g}, so writing it disturbs "
        "something else that the task has set. Have the task set that after each reset, or shift another parameter"
    )
