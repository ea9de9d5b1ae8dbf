"""Where a task keeps joint positions and velocities in an observation that is one array."""

from typing import Any

import numpy as np

from simshift.core.arrays import Ints


def observation_parts(task: Any) -> dict[str, Ints]:
    """Return the positions of each named part of the observation.

    They come from the task's attribute `observation_parts`. For Gymnasium's robots, they are derived from the model.
    """
    if (declared := getattr(task, "observation_parts", None)) is not None:
        return {name: np.array(positions, dtype=np.intp) for name, positions in declared.items()}
    sizes = getattr(task, "observation_structure", {})
    if [name for name in sizes if name != "skipped_qpos"][:2] != ["qpos", "qvel"]:
        return {}
    import mujoco

    model, skipped = task.model, sizes.get("skipped_qpos", 0)
    if (skipped + sizes["qpos"], sizes["qvel"]) != (model.nq, model.nv):
        return {}
    free = model.jnt_type == mujoco.mjtJoint.mjJNT_FREE
    positions = np.setdiff1d(np.arange(skipped, model.nq), model.jnt_qposadr[free, None] + np.arange(7))
    base = model.jnt_dofadr[free, None] + np.arange(6)
    parts = {
        "joint_pos": positions - skipped,
        "joint_vel": sizes["qpos"] + np.setdiff1d(np.arange(model.nv), base),
        "base_lin_vel": sizes["qpos"] + base[:, :3].ravel(),
        "base_ang_vel": sizes["qpos"] + base[:, 3:].ravel(),
    }
    return {name: features for name, features in parts.items() if len(features)}
