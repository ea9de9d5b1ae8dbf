"""The unknowns that are fitted if the user names none. The model and the logs give their bounds a scale."""

import glob
from collections.abc import Iterator, Sequence
from typing import Any

import mujoco
import numpy as np

from simshift.analysis.fit.subject import Subject
from simshift.analysis.fit.unknowns import plan_of
from simshift.analysis.fit.windows import Windows
from simshift.backends.mujoco import versions
from simshift.backends.mujoco.entities import entity_names, moving_bodies
from simshift.core.arrays import Floats
from simshift.spec.checked import check_shifts
from simshift.spec.errors import ShiftError
from simshift.spec.shift import ShiftSpec

# With more entities than this, all share one unknown.
_MOST_SEPARATE = 16
_LONGEST_DELAY = 0.1


def usual_shifts(subject: Subject, windows: Windows) -> list[ShiftSpec]:
    """Return ranges for masses, damping, dry friction, armatures, gains, strength and delay, where they apply."""
    usable: list[ShiftSpec] = []
    for spec in _candidates(subject, windows):
        try:
            plan_of(subject, check_shifts([*usable, spec]))
        except ShiftError:
            continue
        usable.append(spec)
    return usable


def _candidates(subject: Subject, windows: Windows) -> Iterator[ShiftSpec]:
    model = subject.model

    def shift(name: str, param: str, kind: str, rows: Sequence[int], operation: str, low: Any, high: Any) -> ShiftSpec:
        names = entity_names(model, kind)
        is_named = [
            names[row] and names.count(names[row]) == 1 and glob.escape(names[row]) == names[row] for row in rows
        ]
        index = [names[row] if named else row for row, named in zip(rows, is_named, strict=True)]
        params = {"param": param, "index": index, "per_entity": len(rows) <= _MOST_SEPARATE, "operation": operation}
        return ShiftSpec("dynamics", "uniform", params | {"low": low, "high": float(f"{high:.2g}")}, name=name)

    if bodies := np.flatnonzero(moving_bodies(model) & (model.body_mass > 0)).tolist():
        yield shift("mass", "body_mass_inertia", "body", bodies, "scale", 0.5, 1.5)
    # An undriven joint of a base that hangs on the world is a planar robot's freedom to move, and has no friction.
    driven = {channel.joint for channel in subject.commands}
    joints = [own for own in subject.scalar_joints if own in driven or model.body_jntnum[model.jnt_bodyid[own]] == 1]
    if dofs := model.jnt_dofadr[joints].tolist():
        force, speed = _usual_force_and_speed(subject, windows, dofs)
        inertia = (1 / np.maximum(model.dof_invweight0[dofs], 1e-12)).max()
        for name, param, most in (
            ("damping", "dof_damping", force / speed),
            ("joint_friction", "dof_frictionloss", force / 2),
            ("armature", "dof_armature", 2 * inertia),
        ):
            yield shift(name, param, "dof", dofs, "set", 0.0, max(most, 4 * getattr(model, param)[dofs].max()))
    if servos := [row for row, channel in enumerate(subject.commands) if channel.quantity]:
        # Published gains are often far too stiff.
        yield shift("kp", "actuator_kp", "actuator", servos, "scale", 0.01, 3.0)
        if damped := [row for row in servos if model.actuator_biasprm[row, 2] < 0]:
            gains = shift("kd", "actuator_kd", "actuator", damped, "scale", 0.0, 2.0)
            gains.params["per_entity"] = False
            yield gains
    if motors := [row for row, channel in enumerate(subject.commands) if not channel.quantity]:
        yield shift("strength", "actuator_strength", "actuator", motors, "scale", 0.4, 1.6)
    if model.nu and versions.has("actuator_delay"):
        params = {"param": "actuator_delay", "index": "all", "operation": "set", "low": 0.0, "high": _LONGEST_DELAY}
        yield ShiftSpec("dynamics", "uniform", params, name="delay")


def _usual_force_and_speed(subject: Subject, windows: Windows, dofs: list[int]) -> tuple[float, float]:
    """Return how hard the model's motors and gravity act on these joints in the logs, and how fast they move."""
    model, data, some = subject.model, mujoco.MjData(subject.model), windows.moving.spread(100)
    edges = some.timeline.times[some.firsts, None] + [0, model.opt.timestep]
    forces: list[Floats] = []
    for state, controls in zip(
        some.starts, some.timeline.controls(edges, np.zeros((len(some), model.nu))), strict=True
    ):
        data.qpos[:], data.qvel[:], data.ctrl[:] = state[: model.nq], state[model.nq :], controls[0]
        mujoco.mj_forward(model, data)
        forces.append(np.maximum(np.abs(data.qfrc_actuator), np.abs(data.qfrc_bias))[dofs])
    force, speed = (
        np.quantile(own, 0.9, axis=0).max() for own in (forces, np.abs(some.starts[:, model.nq :][:, dofs]))
    )
    return max(force, 1e-3), max(speed, 0.1)
