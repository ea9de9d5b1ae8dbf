"""Reads the file with which Unitree's `deploy_mujoco.py` runs a policy, as a robot card."""

from pathlib import Path
from typing import Any

from pydantic import ConfigDict

from simshift.spec.errors import ShiftError, located
from simshift.spec.validation import Count, Declaration, Number, Numbers, Positive, fold_keys

_ROOT = "{LEGGED_GYM_ROOT_DIR}"
# The script has the period of the gait clock in its code, in seconds.
_PERIOD = 0.8


class _Deployment(Declaration):
    """Projects that have copied the file add keys of their own, which are ignored."""

    model_config = ConfigDict(extra="ignore")

    xml_path: str
    simulation_duration: Positive
    simulation_dt: Positive
    control_decimation: Count
    kps: list[Number]
    kds: list[Number]
    default_angles: list[Number]
    ang_vel_scale: Number
    dof_pos_scale: Number
    dof_vel_scale: Number
    action_scale: Numbers
    cmd_scale: Numbers
    cmd_init: list[Number]
    num_obs: Count | None = None


def as_robot_card(data: Any, folder: Path) -> dict[str, Any]:
    """Return the keys of the robot card that means the same. `folder` holds the file."""
    if "xml_path" not in fold_keys(data, "the file"):
        raise ShiftError(
            "this is a Unitree deployment file without a model under 'xml_path'; write a robot card instead"
        )
    file = _Deployment.parse(data, "deployment file")
    observation: list[Any] = [
        {"term": "base_ang_vel", "scale": file.ang_vel_scale},
        "projected_gravity",
        {"term": "command", "scale": file.cmd_scale},
        {"term": "joint_pos", "scale": file.dof_pos_scale},
        {"term": "joint_vel", "scale": file.dof_vel_scale},
        "last_action",
        {"term": "clock", "period": _PERIOD},
    ]
    if file.num_obs not in (None, size := 11 + 3 * len(file.kps)):
        with located("", "num_obs"):
            raise ShiftError(
                f"num_obs is {file.num_obs}, but Unitree's script builds {size} numbers for {len(file.kps)} joints. "
                "This policy observes something else, so write a robot card that lists its observation"
            )
    return {
        "model": _resolved(file.xml_path, folder),
        "timestep": file.simulation_dt,
        "control_dt": file.simulation_dt * file.control_decimation,
        "duration": file.simulation_duration,
        "start": {"noise": 0},
        "command": file.cmd_init,
        "action": {"scale": file.action_scale, "offset": file.default_angles, "kp": file.kps, "kd": file.kds},
        "observation": observation,
    }


def _resolved(path: str, folder: Path) -> str:
    """Replace the placeholder by the nearest folder above the file in which the path exists."""
    if _ROOT not in path:
        return path
    for root in (folder, *folder.parents):
        if Path(candidate := path.replace(_ROOT, str(root))).is_file():
            return candidate
    with located("", "xml_path"):
        raise ShiftError(
            f"no folder above this file contains {path.replace(_ROOT, '').lstrip('/')}. "
            "Keep the file inside its repository, or write the model's own path as xml_path"
        )
