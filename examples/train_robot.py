"""Train a policy for a robot card with Stable-Baselines3's PPO. Needs the extra `sb3`.

python examples/train_robot.py puppy --out puppy-nominal.npz
python examples/train_robot.py puppy --shifts simshift-audit/train.yaml --out puppy-robust.npz
"""

import argparse
from pathlib import Path

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

import simshift
from simshift.sb3 import Bridge, export_policy

WORLDS = 128


def train(card: str, shifts: Path | None, steps: int, seed: int, threads: int | None, out: Path) -> None:
    worlds = simshift.make_robust_vec(card, WORLDS, shifts, seed, num_threads=threads, autoreset_mode="SameStep")
    model = PPO(
        "MlpPolicy",
        VecNormalize(Bridge(worlds), gamma=0.98),
        learning_rate=lambda remaining: 1e-3 * remaining,
        n_steps=32,
        batch_size=1024,
        n_epochs=5,
        gamma=0.98,
        policy_kwargs={"log_std_init": -1.0},
        seed=seed,
        device="cpu",
    )
    model.learn(steps)
    export_policy(model).save(out)
    worlds.close()
    print(f"Saved {out}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("card", help="a robot card whose action has a 'clip', or puppy")
    parser.add_argument("--shifts", type=Path, help="a shift file; by default the robot is nominal")
    parser.add_argument("--out", type=Path, required=True, help="the .npz file to write")
    parser.add_argument("--steps", type=int, default=3_000_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, help="for the physics; by default one for each core")
    torch.set_num_threads(1)
    train(**vars(parser.parse_args()))
