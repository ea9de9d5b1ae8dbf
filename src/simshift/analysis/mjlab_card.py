"""Writes a robot card from the metadata that mjlab puts into an exported ONNX policy."""

import json
from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from simshift.analysis.policies.sources import load_policy
from simshift.backends.mujoco.entities import actuator_targets, entity_names
from simshift.core.arrays import Floats
from simshift.spec.errors import ShiftError, listing, located, unknown

# The velocity tasks' names for their observations: the card's term, and the sensor that mjlab reads instead.
_TERMS = {
    "base_lin_vel": ("base_lin_vel", "imu_lin_vel"),
    "base_ang_vel": ("base_ang_vel", "imu_ang_vel"),
    "projected_gravity": ("projected_gravity", None),
    "joint_pos": ("joint_pos", None),
    "joint_vel": ("joint_vel", None),
    "actions": ("last_action", None),
    "command": ("command", None),
}
_NEEDED = ("joint_names", "joint_stiffness", "joint_damping", "default_joint_pos", "observation_names", "action_scale")
# mjlab writes three decimals.
_ROUNDING = 1e-3
_USUAL_CONTROL_DT = 0.02


def mjlab_metadata(policy: str) -> Mapping[str, str] | None:
    """Return a policy's metadata if mjlab has exported it, and otherwise `None`."""
    metadata = getattr(load_policy(policy), "metadata", {})
    return metadata if all(key in metadata for key in _NEEDED) else None


def _numbers(metadata: Mapping[str, str], key: str, text: str | None = None) -> Floats:
    try:
        return np.array((metadata[key] if text is None else text).replace(";", ",").split(","), dtype=np.float64)
    except ValueError:
        raise ShiftError(f"the policy's metadata {key!r} must hold numbers; export the policy again") from None


def _plain(numbers: Floats) -> Any:
    return numbers[0].item() if (numbers == numbers[0]).all() else numbers.tolist()


def _in_model(name: str, names: list[str]) -> str | None:
    """Return the one name that is `name`, with or without an entity's prefix."""
    found = [own for own in names if own == name or own.endswith(f"/{name}")]
    return found[0] if len(found) == 1 else None


def mjlab_card(metadata: Mapping[str, str], model: mujoco.MjModel, path: str, control_dt: float | None) -> str:
    """Return the text of a card for the model at `path`. Without `control_dt`, that of mjlab's tasks is assumed."""
    known, joints = list(entity_names(model, "joint")), []
    for name in metadata["joint_names"].split(","):
        if (found := _in_model(name, known)) is None:
            raise ShiftError(f"the policy is for another robot: {unknown('joint', name, filter(None, known))}")
        joints.append(found)
    pose = _numbers(metadata, "default_joint_pos")
    action = {"joints": joints, "offset": pose.tolist(), "scale": _plain(_numbers(metadata, "action_scale"))}
    action |= _gains(metadata, model, [known.index(name) for name in joints])
    with located("the policy's observation"):
        observation = _observation(metadata, model)
    lines = [
        "# A robot card for simshift, from the metadata of a policy that mjlab has exported.",
        "format: 1",
        f"model: {json.dumps(path)}",
        f"control_dt: {control_dt or _USUAL_CONTROL_DT:.9g}"
        + "  # The metadata lacks this. It is the task's decimation times its time step." * (control_dt is None),
        "duration: 10  # Seconds in an episode",
        "command: [0.5, 0, 0]  # Forward and sideways speed in m/s, and turn rate in rad/s",
        f"start: {json.dumps({'joints': pose.tolist()})}",
        "action:",
        *(f"  {key}: {json.dumps(value)}" for key, value in action.items()),
        "observation:",
        *(f"  - {json.dumps(term)}" for term in observation),
    ]
    return "\n".join(lines) + "\n"


def _gains(metadata: Mapping[str, str], model: mujoco.MjModel, joints: list[int]) -> dict[str, Any]:
    """Return the card's keys for torque motors, or check that the model's servos have the policy's gains."""
    kp, kd = _numbers(metadata, "joint_stiffness"), _numbers(metadata, "joint_damping")
    targets = actuator_targets(model, "joint").tolist()
    if not len(kp) == len(kd) == len(joints) or not set(joints) <= set(targets):
        raise ShiftError(
            "a robot card needs an actuator on each of the policy's joints. mjlab adds those to the robot's MJCF, so "
            "give the scene that simshift.integrations.mjlab.write_card writes"
        )
    rows = [targets.index(joint) for joint in joints]
    if not kd.any() and (kp == 1).all():
        raise ShiftError(
            "the policy drives torque motors through gains that its metadata lacks; write the card by hand"
        )
    if not model.actuator_biastype[rows].any():
        return {"kp": _plain(kp), "kd": _plain(kd)}
    if not np.allclose([model.actuator_gainprm[rows, 0], -model.actuator_biasprm[rows, 2]], [kp, kd], 1e-5, _ROUNDING):
        raise ShiftError(
            f"the policy was trained with kp {_plain(kp)} and kd {_plain(kd)}, but the model's servos have other "
            "gains. Give the model those gains, or use simshift.integrations.mjlab.write_card"
        )
    return {}


def _observation(metadata: Mapping[str, str], model: mujoco.MjModel) -> list[dict[str, Any]]:
    names, sensors = metadata["observation_names"].split(","), list(entity_names(model, "sensor"))
    if lacking := [name for name in names if name not in _TERMS]:
        raise ShiftError(
            f"a robot card has no term for {listing(lacking)}. It has those of the velocity tasks on flat ground: "
            f"{listing(_TERMS)}"
        )

    def of_each(key: str, default: str) -> list[Floats]:
        texts = metadata[key].split(",") if key in metadata else [default] * len(names)
        if len(texts) != len(names):
            raise ShiftError(f"the metadata {key!r} has {len(texts)} entries for {len(names)} terms")
        return [_numbers(metadata, key, text) for text in texts]

    settings = (
        of_each(f"observation_terms_{key}", default)
        for key, default in (("scale", "1"), ("clip", "-inf;inf"), ("history_length", "0"))
    )
    terms = []
    for name, scale, clip, history in zip(names, *settings, strict=True):
        term, sensor = _TERMS[name]
        sensor = sensor and _in_model(sensor, sensors)
        entry: dict[str, Any] = {"sensor": sensor, "name": term} if sensor else {"term": term}
        if clip[0] != -clip[-1]:
            raise ShiftError(f"{name!r} is clipped to {clip.tolist()}, but a card's 'clip' is the same on both sides")
        more = {"scale": (_plain(scale), 1), "clip": (clip[-1].item(), np.inf), "history": (max(int(history[0]), 1), 1)}
        terms.append(entry | {key: value for key, (value, default) in more.items() if value != default})
    return terms
