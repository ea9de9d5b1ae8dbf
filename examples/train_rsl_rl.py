"""Train a policy for a robot card with rsl_rl's PPO, and then audit it. Needs the extras `rsl-rl` and `onnx`.

python examples/train_rsl_rl.py puppy --out puppy-run
python examples/train_rsl_rl.py puppy --shifts puppy-run/audit/train.yaml --out puppy-robust-run
"""

import argparse
from pathlib import Path

import torch
from rsl_rl.runners import OnPolicyRunner

import simshift
from simshift.integrations.rsl_rl import VecEnv

NETWORK = {"class_name": "MLPModel", "hidden_dims": [64, 64], "activation": "elu", "obs_normalization": True}


def train(card: str, shifts: Path | None, iterations: int, worlds: int, seed: int, out: Path) -> Path:
    torch.manual_seed(seed)
    env = VecEnv(simshift.make_robust_vec(card, worlds, shifts, seed, autoreset_mode="SameStep"))
    settings = {
        "num_steps_per_env": 24,
        "save_interval": iterations,
        "obs_groups": env.obs_groups,
        "algorithm": {"class_name": "PPO", "gamma": 0.98, "entropy_coef": 0.0},
        "actor": NETWORK | {"distribution_cfg": {"class_name": "GaussianDistribution", "init_std": 0.4}},
        "critic": dict(NETWORK),
    }
    runner = OnPolicyRunner(env, settings, log_dir=str(out), device="cpu")
    runner.learn(iterations, init_at_random_ep_len=True)
    runner.export_policy_to_onnx(str(out))
    env.close()
    return out / "policy.onnx"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("card", help="a robot card, or puppy")
    parser.add_argument("--shifts", type=Path, help="a shift file; by default the robot is nominal")
    parser.add_argument("--out", type=Path, required=True, help="the folder for the policy, its logs and its audit")
    parser.add_argument("--iterations", type=int, default=300)
    parser.add_argument("--worlds", type=int, default=256)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)
    policy = train(**vars(options))
    simshift.audit(options.card, str(policy), out=options.out / "audit")
    print(f"Open {options.out / 'audit' / 'report.html'}")
