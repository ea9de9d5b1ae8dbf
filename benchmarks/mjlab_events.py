"""What our redraw costs in mjlab's Go1 task, against mjlab's own events for the same parameters.

    python benchmarks/mjlab_events.py [--worlds 64 1024] [--device cuda:0]

Masses, the trunk's centre of mass, the feet's friction, armatures and gains are redrawn in one world of sixteen.
Only the events of a reset are timed, with the refresh of the constants. The target is that ours take no longer. Needs
the extra `mjlab`.
"""

import argparse
import contextlib
import io
import time
import warnings
from typing import Any

import numpy as np
import torch
import warp as wp
from harness import print_machine, print_table
from mjlab.envs import ManagerBasedRlEnv
from mjlab.envs.mdp import dr
from mjlab.managers.event_manager import EventTermCfg
from mjlab.managers.scene_entity_config import SceneEntityCfg
from mjlab.tasks.registry import load_env_cfg

from simshift import ShiftSpec
from simshift.integrations.mjlab import add_shifts

RANGE = (0.8, 1.2)
SHIFTS = [
    ShiftSpec("dynamics", "uniform", {"low": RANGE[0], "high": RANGE[1], "per_entity": True} | params)
    for params in (
        {"param": "body_mass", "index": "robot/*"},
        {"param": "body_com", "index": "robot/trunk", "operation": "add", "low": -0.02, "high": 0.02},
        {"param": "geom_friction", "index": "*_foot_collision"},
        {"param": "dof_armature", "index": "*_hip_joint"},
        {"param": "actuator_kp", "index": "all"},
        {"param": "actuator_kd", "index": "all"},
    )
]


def own_events() -> dict[str, EventTermCfg]:
    def event(func: Any, names: dict[str, Any], **params: Any) -> EventTermCfg:
        return EventTermCfg(func=func, mode="reset", params={"asset_cfg": SceneEntityCfg("robot", **names)} | params)

    scaled = {"ranges": RANGE, "operation": "scale"}
    return {
        "mass": event(dr.body_mass, {"body_names": (".*",)}, **scaled),
        "centre": event(dr.body_com_offset, {"body_names": ("trunk",)}, ranges=(-0.02, 0.02), operation="add"),
        "friction": event(dr.geom_friction, {"geom_names": (".*_foot_collision",)}, **scaled),
        "armature": event(dr.joint_armature, {"joint_names": (".*_hip_joint",)}, **scaled),
        "gains": event(dr.pd_gains, {}, kp_range=RANGE, kd_range=RANGE, operation="scale"),
    }


def build(worlds: int, device: str, is_ours: bool) -> ManagerBasedRlEnv:
    cfg = load_env_cfg("Mjlab-Velocity-Flat-Unitree-Go1")
    cfg.scene.num_envs, cfg.events = worlds, {} if is_ours else own_events()
    with contextlib.redirect_stdout(io.StringIO()):
        env = ManagerBasedRlEnv(add_shifts(cfg, SHIFTS) if is_ours else cfg, device=device)
    env.reset()
    return env


def seconds(env: ManagerBasedRlEnv, worlds: torch.Tensor) -> float:
    wp.synchronize()
    start = time.perf_counter()
    env.event_manager.apply("reset", worlds, global_env_step_count=0)
    wp.synchronize()
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--worlds", type=int, nargs="+", default=[64, 1024])
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rows, worst = [], 0.0
    for count in options.worlds:
        envs = [build(count, options.device, is_ours) for is_ours in (True, False)]
        chosen = torch.arange(0, count, 16, device=options.device)
        times = np.array([[seconds(env, chosen) for env in envs] for _ in range(3 + options.rounds)])[3:]
        ratio = np.median(times[:, 0] / times[:, 1])
        rows.append([f"{count:,}", *(f"{own * 1e3:.1f} ms" for own in np.median(times, axis=0)), f"{ratio:.2f}"])
        worst = max(worst, ratio)
    print_machine(f"mjlab on {options.device}; medians of {options.rounds} interleaved rounds")
    print_table(["Worlds", "simshift", "mjlab's events", "Ratio"], rows)
    print(f"\nAt most {worst:.2f} times mjlab's own time (target: at most 1)")
    return int(worst > 1)


if __name__ == "__main__":
    raise SystemExit(main())
