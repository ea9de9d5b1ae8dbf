"""Train Hopper with Stable-Baselines3's PPO on simshift's vector environment. Needs the extra `sb3`.

    python examples/train_hopper.py nominal --out hopper-nominal.npz
    python examples/train_hopper.py randomized --out hopper-randomized.npz
    python examples/train_hopper.py adr --out hopper-adr.npz

All get the same settings, seed and number of steps; only the shifts differ. Beside the `.npz` file come
Stable-Baselines3's own archive and its observation statistics, which `simshift evaluate` reads as well.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.utils import FloatSchedule
from stable_baselines3.common.vec_env import VecNormalize

import simshift
from simshift.sb3 import Bridge, export_policy

SHIFTS = Path(__file__).with_name("hopper_shifts.yaml")
WORLDS = 32
# Far from the standard grid's seeds, which start at 10,000.
VALIDATION = {"episodes": 32, "seed": 500_000}
# ADR moves the ranges of the same four shifts, from none at all up to 50% each way. A short run ends only a few
# thousand episodes, so its queues are short.
ADR_RANGE = {"init_range": [1.0, 1.0], "limits": [0.5, 1.5], "delta": 0.04}
ADR_SETTINGS = {"thresholds": (300, 600), "queue_length": 4}


def train(
    kind: str,
    steps: int,
    checkpoints: int,
    keep: str,
    rollout: int,
    batch: int,
    seed: int,
    threads: int | None,
    out: Path,
) -> None:
    shifts = [] if kind == "nominal" else simshift.load_shifts(SHIFTS)
    adr = simshift.ADR(shifts, {shift.name: ADR_RANGE for shift in shifts}, **ADR_SETTINGS) if kind == "adr" else None
    worlds = simshift.make_robust_vec(
        "Hopper-v5", WORLDS, adr.shifts if adr else shifts, seed, num_threads=threads, autoreset_mode="SameStep"
    )
    envs = VecNormalize(Bridge(adr.wrap(worlds) if adr else worlds), gamma=0.995)
    model = PPO(
        "MlpPolicy",
        envs,
        n_steps=rollout,
        batch_size=batch,
        n_epochs=10,
        gamma=0.995,
        policy_kwargs={"log_std_init": -0.7},
        seed=seed,
        device="cpu",
    )
    validation = {**VALIDATION, "grid": [{"name": kind, "shifts": shifts}]}
    best = -np.inf
    for checkpoint in range(checkpoints):
        model.lr_schedule = FloatSchedule(6e-4 * (1 - checkpoint / checkpoints))
        model.learn(steps // checkpoints, reset_num_timesteps=False)
        policy, news, score = export_policy(model), f"{model.num_timesteps:>9,} steps", 0.0
        if keep == "best":
            results = simshift.evaluate("Hopper-v5", {kind: policy}, validation, num_threads=threads)
            score = results["policies"][kind]["conditions"][kind]["return_mean"]
            news += f", validation return {score:6.0f}"
        for name, (low, high) in adr.ranges.items() if adr else ():
            news += f", {name} {low:.2f} to {high:.2f}"
        print(news, flush=True)
        if score >= best:
            best = score
            out.parent.mkdir(parents=True, exist_ok=True)
            policy.save(out)
            model.save(out.with_suffix(".zip"))
            envs.save(out.with_suffix(".pkl"))
    envs.close()
    print(f"Kept the {keep} checkpoint in {out}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=["nominal", "randomized", "adr"])
    parser.add_argument("--out", type=Path, required=True, help="the .npz file to write")
    parser.add_argument("--steps", type=int, default=4_096_000)
    parser.add_argument("--checkpoints", type=int, default=20, help="the learning rate falls at each")
    parser.add_argument("--keep", choices=["best", "last"], default="best", help="best: on the training shifts")
    parser.add_argument("--rollout", type=int, default=256, help="steps of each world between updates")
    parser.add_argument("--batch", type=int, default=512)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, help="for the physics; by default one for each core")
    torch.set_num_threads(1)
    train(**vars(parser.parse_args()))
