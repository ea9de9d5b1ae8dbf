"""The states in which windows start: what the log has, with estimates of what it lacks."""

from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from simshift.analysis.fit.logs import GAP, Log
from simshift.analysis.fit.subject import FREE, Subject
from simshift.backends.mujoco import rotations
from simshift.backends.mujoco.entities import actuator_targets, colliding_geoms
from simshift.core.arrays import Floats, Ints
from simshift.spec.errors import ShiftError

# How far the height and the velocity of a base may be from their estimates by its feet, in m and m/s.
_HEIGHT_NOISE, _VELOCITY_NOISE = 0.004, 0.15
# A foot within this distance of the lowest counts as standing too.
_STANDING = 0.004


class Starts(NamedTuple):
    """(windows, entries) states, and the standard deviations of their errors."""

    states: Floats
    noise: Floats


def start_states(subject: Subject, logs: Sequence[Log], which: Ints, rows: Ints) -> Starts:
    """Return the states at some rows of some logs. A missing velocity is the slope between the neighbouring rows."""
    model = subject.model
    states, noise = np.empty((2, len(rows), len(subject.states)))
    for position in np.unique(which).tolist():
        states[which == position], noise[which == position] = _from_log(
            subject, logs[position], rows[which == position]
        )
    is_missing = np.isnan(states)
    states, noise = np.where(is_missing, np.append(model.qpos0, np.zeros(model.nv)), states), np.nan_to_num(noise)
    for joint in np.flatnonzero(model.jnt_type == FREE).tolist():
        _place_base(subject, joint, Starts(states, noise), is_missing)
    return Starts(states, noise)


def _from_log(subject: Subject, log: Log, rows: Ints) -> Starts:
    near = [np.clip(rows + side, 0, len(log.times) - 1) for side in (-1, 1)]
    before, after = (np.where(np.abs(log.times[own] - log.times[rows]) > GAP * log.step, rows, own) for own in near)
    spans = np.maximum(log.times[after] - log.times[before], log.step / 100)[:, None]
    slopes = (log.states[after] - log.states[before]) / spans
    # A slope is also wrong by a part of the change in velocity across its rows.
    bends = np.abs(log.states[after] + log.states[before] - 2 * log.states[rows]) / spans
    slope_noise = np.hypot(log.noise * np.sqrt(2) / spans, np.nan_to_num(bends) / 2)
    states, noise = log.states[rows], np.tile(log.noise, (len(rows), 1))
    estimates, estimate_noise = np.full((2, *states.shape), np.nan)
    for at, rate in subject.rates.items():
        estimates[:, rate], estimate_noise[:, rate] = slopes[:, at], slope_noise[:, at]
    for orientation, spin in subject.quaternions:
        inverse = states[:, orientation] * [1, -1, -1, -1]
        estimates[:, spin] = 2 * rotations.product(inverse, slopes[:, orientation])[:, 1:]
        estimate_noise[:, spin] = 2 * slope_noise[:, orientation].max(axis=1, keepdims=True)
    return Starts(np.where(np.isnan(states), estimates, states), np.where(np.isnan(states), estimate_noise, noise))


def _place_base(subject: Subject, joint: int, starts: Starts, is_missing: np.ndarray) -> None:
    """Estimate the height and the velocity of a floating base, if it stands on the floor with feet that are at rest."""
    model, data = subject.model, mujoco.MjData(subject.model)
    height, velocity = model.jnt_qposadr[joint] + 2, model.nq + model.jnt_dofadr[joint] + np.arange(3)
    rows = np.flatnonzero(is_missing[:, [height, *velocity]].any(axis=1))
    floors = np.flatnonzero(model.geom_type == int(mujoco.mjtGeom.mjGEOM_PLANE))
    feet = np.flatnonzero(colliding_geoms(model) & (model.body_rootid[model.geom_bodyid] == model.jnt_bodyid[joint]))
    if len(rows) and not (len(floors) and len(feet)):
        raise ShiftError(
            f"the logs lack the position of {subject.joint_names[joint]!r}. simshift can estimate it only for a robot "
            "that stands on a plane; log the position, or give the model a floor"
        )
    segments, jacobian = np.zeros((len(feet), 6)), np.zeros((3, model.nv))
    for row in rows.tolist():
        state = starts.states[row]
        data.qpos[:] = state[: model.nq]
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        distances = np.array(
            [
                mujoco.mj_geomDistance(model, data, floors[0], foot, 1e6, own)
                for foot, own in zip(feet, segments, strict=True)
            ]
        )
        speeds = []
        for at in np.flatnonzero(distances < distances.min() + _STANDING):
            mujoco.mj_jac(model, data, jacobian, None, segments[at, 3:].copy(), model.geom_bodyid[feet[at]])
            speeds.append(jacobian @ state[model.nq :])
        if is_missing[row, height]:
            state[height] -= distances.min() + _sinking(model, feet[distances.argmin()])
            starts.noise[row, height] = _HEIGHT_NOISE
        lacking = is_missing[row, velocity]
        state[velocity[lacking]] -= np.mean(speeds, axis=0)[lacking]
        starts.noise[row, velocity[lacking]] = _VELOCITY_NOISE


def _sinking(model: mujoco.MjModel, geom: int) -> float:
    """Return about how deep a soft contact sinks in under the weight that it carries."""
    time_constant, damping_ratio = model.geom_solref[geom]
    least, most, width = model.geom_solimp[geom, :3]
    if time_constant <= 0:
        return 0.0
    depths = np.linspace(0, 0.05, 501)
    impedances = least + (most - least) * np.minimum(depths / max(width, 1e-9), 1) ** 2
    # The foot is much lighter than the robot, so it is pressed in as by a stronger gravity.
    body = model.geom_bodyid[geom]
    load = np.linalg.norm(model.opt.gravity) * model.body_subtreemass[model.body_rootid[body]] / 2
    needed = load * model.body_invweight0[body, 0] * (1 - impedances) / impedances**2
    return float(depths[np.argmax(depths >= needed * (most * time_constant * damping_ratio) ** 2)])


def stands_on_contacts(subject: Subject, states: Floats) -> bool:
    """Return whether a robot touches something in these states, and has joints that no actuator drives."""
    model, data = subject.model, mujoco.MjData(subject.model)
    touches = 0
    for state in states:
        data.qpos[:] = state[: model.nq]
        mujoco.mj_fwdPosition(model, data)
        touches += data.ncon > 0
    return touches > len(states) / 10 and len(set(actuator_targets(model, "joint").tolist())) < model.nv
