"""`simshift init`: writes a first robot card for a model, with comments on what the user must check."""

import json
import os
from pathlib import Path

import mujoco
import numpy as np

from simshift.analysis.mjlab_card import mjlab_card, mjlab_metadata
from simshift.analysis.mlp import MlpPolicy
from simshift.analysis.policies.sources import load_policy
from simshift.spec.errors import ShiftError, located
from simshift.tasks.robot.frames import base_of
from simshift.tasks.robot.model_files import compiled, is_urdf, read_model

_CONTROL_DT = 0.02
_EXPLANATIONS = {
    "base_lin_vel": "Many real robots cannot measure this. Remove it if the policy did not see it.",
    "joint_pos": "The joint positions less the action's offset",
    "last_action": "What the policy last returned",
}


def first_card(path: Path, folder: Path, policy: str | None, floating_base: bool) -> tuple[str, str]:
    """Return the text of a card that will be saved in `folder`, and a note on the length of its observation."""
    with located(str(path)):
        if not path.is_file():
            raise ShiftError("the model does not exist; give the path of an MJCF or a URDF")
        if floating_base and not is_urdf(path):
            raise ShiftError("--floating-base is only for a URDF. In an MJCF, give the base a <freejoint/>")
        model = compiled(read_model(path, floating_base))
        if metadata := policy and mjlab_metadata(policy):
            text = mjlab_card(metadata, model, os.path.relpath(path, folder), None)
            return (
                text + "floating_base: true\n" * floating_base,
                "It follows the policy's metadata. Check its control_dt.",
            )
        on_joints = model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT)
        if not on_joints.any():
            raise ShiftError("no actuator drives a joint; add the robot's actuators to the MJCF")
    joints = model.actuator_trnid[on_joints, 0]
    is_floating = base_of(model, joints[0]) is not None
    widths = dict.fromkeys(["base_lin_vel", "base_ang_vel", "projected_gravity", "command"] if is_floating else [], 3)
    widths |= dict.fromkeys(["joint_pos", "joint_vel", "last_action"], len(joints))
    lines = [
        "# A robot card for simshift. Its values are guesses: make each equal to what the policy was trained with.",
        "format: 1",
        f"model: {json.dumps(os.path.relpath(path, folder))}",
        *["floating_base: true"] * floating_base,
        f"control_dt: {max(1, round(_CONTROL_DT / model.opt.timestep)) * model.opt.timestep:.9g}"
        f"  # Seconds between actions: a multiple of the time step, {model.opt.timestep:g} s",
        "duration: 10  # Seconds in an episode",
        *_start_lines(model),
        *["command: [0.5, 0, 0]  # Forward and sideways speed in m/s, and turn rate in rad/s"] * is_floating,
        *_action_lines(model, on_joints),
        "observation:  # In the policy's order. To scale a part, write {term: joint_vel, scale: 0.05}.",
        *(f"  - {term}" + (f"  # {_EXPLANATIONS[term]}" if term in _EXPLANATIONS else "") for term in widths),
        *(
            f"  # - {{sensor: {json.dumps(name)}}}  # Length {model.sensor_dim[sensor]}"
            for sensor in range(model.nsensor)
            if (name := model.sensor(sensor).name)
        ),
    ]
    return "\n".join(lines) + "\n", _compare_lengths(sum(widths.values()), len(joints), policy)


def _start_lines(model: mujoco.MjModel) -> list[str]:
    if names := [json.dumps(name) for key in range(model.nkey) if (name := model.key(key).name)]:
        return ["start:", f"  keyframe: {names[0]}  # The model has {', '.join(names)}."]
    return ["start:", "  noise: 0.02  # Add 'joints: [...]' to start in another pose than the model's."]


def _action_lines(model: mujoco.MjModel, on_joints: np.ndarray) -> list[str]:
    names = [model.joint(joint).name for joint in model.actuator_trnid[on_joints, 0]]
    lines = ["action:  # A joint's target is offset + scale * action. The offset defaults to the start pose."]
    lines += ["  scale: 0.25"]
    if not model.actuator_biastype[on_joints].any():
        lines += ["  kp: 20  # The PD gains for the torque motors: one number, or one for each joint"]
        lines += ["  kd: 0.5"]
    if all(names):
        lines += ["  joints:  # In the policy's order", *(f"    - {json.dumps(name)}" for name in names)]
    return lines


def _compare_lengths(length: int, joints: int, policy: str | None) -> str:
    said = f"The card's observation has {length} numbers"
    if policy is None:
        return f"{said}. To compare that with a policy's input, give --policy."
    loaded = load_policy(policy)
    expected = (
        loaded.observation_mean.size if isinstance(loaded, MlpPolicy) else getattr(loaded, "observation_size", None)
    )
    if expected is None:
        return f"{said}. This policy does not state the length of its input."
    if expected == length:
        return f"{said}, and so has the policy's input. Check the order and the scales of its parts."
    gap = expected - length
    causes = {-3: "it does not see base_lin_vel", -joints: "it does not see last_action", 2: "it also sees a clock"}
    causes |= {4: "it also sees a clock with two phases", -1: "it sees a clock, and not base_lin_vel"}
    causes |= {count * size - length: f"it sees a history of {count} steps{but}" for count in range(2, 101)
               for size, but in ((length, ""), (length - 3, ", without base_lin_vel"))}  # fmt: skip
    guess = f" Perhaps {causes[gap]}." if gap in causes else ""
    return f"{said}, but the policy takes {expected}: {abs(gap)} {'more' if gap > 0 else 'fewer'}.{guess}"
