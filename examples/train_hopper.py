"""Train the bundled Hopper policies: Stable-Baselines3 PPO on simshift's vector environment.

    python examples/train_hopper.py nominal --out hopper-nominal.npz
    python examples/train_hopper.py randomized --out hopper-randomized.npz

Both get the same settings, seed and number of steps; only the shifts differ. Each keeps the checkpoint
with the best mean return on its own training distribution. Needs the extra `sb3`.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from stable_baselines3 import PPO
from stable_baselines3.common.utils import FloatSchedule
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

import simshift
from simshift.policies import MlpPolicy

SHIFTS = {"nominal": [], "randomized": Path(__file__).with_name("hopper_shifts.yaml")}
WORLDS, ROLLOUT = 32, 256
# Far from the standard grid's seeds, which start at 10,000.
VALIDATION = {"episodes": 32, "seed": 500_000}


class Bridge(VecEnv):
    """A same-step Gymnasium vector environment as a Stable-Baselines3 one."""

    def __init__(self, envs: VectorEnv) -> None:
        self.envs = envs
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)

    def reset(self) -> np.ndarray:
        return self.envs.reset()[0]

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        observations, rewards, terminated, truncated, info = self.envs.step(self.actions)
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for world in (terminated | truncated).nonzero()[0]:
            infos[world] = {
                "terminal_observation": info["final_obs"][world],
                "TimeLimit.truncated": not terminated[world],
            }
        return observations, rewards, terminated | truncated, infos

    def close(self) -> None:
        self.envs.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.envs, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self.envs, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        return [getattr(self.envs, method_name)(*args, **kwargs)] * len(list(self._get_indices(indices)))

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]


def export(model: PPO, envs: VecNormalize) -> MlpPolicy:
    """Return the deterministic policy, with its observation statistics, as a NumPy network."""
    layers = [*model.policy.mlp_extractor.policy_net[::2], model.policy.action_net]
    return MlpPolicy(
        weights=[layer.weight.detach().numpy().T.copy() for layer in layers],
        biases=[layer.bias.detach().numpy().copy() for layer in layers],
        observation_mean=envs.obs_rms.mean.copy(),
        observation_std=np.sqrt(envs.obs_rms.var + envs.epsilon),
        observation_clip=envs.clip_obs,
        action_low=envs.action_space.low,
        action_high=envs.action_space.high,
    )


def train(kind: str, steps: int, checkpoints: int, seed: int, threads: int | None, out: Path) -> None:
    shifts = simshift.load_shifts(SHIFTS[kind]) if SHIFTS[kind] else []
    worlds = simshift.make_robust_vec(
        "Hopper-v5", WORLDS, shifts, seed, num_threads=threads, autoreset_mode=AutoresetMode.SAME_STEP
    )
    envs = VecNormalize(Bridge(worlds), gamma=0.995)
    model = PPO(
        "MlpPolicy",
        envs,
        n_steps=ROLLOUT,
        batch_size=512,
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
        policy = export(model, envs)
        results = simshift.evaluate("Hopper-v5", {kind: policy}, validation, num_threads=threads)
        score = results["policies"][kind]["conditions"][kind]["return_mean"]
        print(f"{model.num_timesteps:>9,} steps: validation return {score:6.0f}", flush=True)
        if score > best:
            best = score
            policy.save(out)
    envs.close()
    print(f"Kept the checkpoint with validation return {best:.0f} in {out}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=SHIFTS)
    parser.add_argument("--out", type=Path, required=True, help="the .npz file to write")
    parser.add_argument("--steps", type=int, default=20 * 25 * WORLDS * ROLLOUT)
    parser.add_argument("--checkpoints", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, help="for the physics; by default one for each core")
    torch.set_num_threads(1)
    train(**vars(parser.parse_args()))
