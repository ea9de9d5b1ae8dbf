"""One run of the comparison: PPO under one method, and the score of its last policy on a machine that it never saw."""

import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import simshift
from simshift import ShiftSpec
from simshift.adapters import get_adapter

from . import tasks

WORLDS, ROLLOUT, LEARNING_RATE = 128, 50, 2e-3
TEST_EPISODES, TEST_SEED = 256, 1_000_000


@dataclass(frozen=True)
class Run:
    """All that one run needs, so that it can be sent to another machine.

    Attributes:
        setting: The number that was tuned for this method. `compare_methods.py` says what it means.
        ranges: The wide guess, or for the method `fit` the fitted ranges.
        machine: The MJCF on which the policy is scored.
    """

    task: str
    method: str
    setting: float
    seed: int
    steps: int
    model: str
    ranges: list[dict[str, Any]]
    machine: str


def _nominal_draw(spec: ShiftSpec, model: Any) -> float:
    params = spec.params
    if params["operation"] != "set":
        return float(params["operation"] == "scale")
    selection = get_adapter(model).select(params["param"], params["index"], params.get("component"))
    return float(selection.nominal.mean())


def _shifts_or_curriculum(run: Run, model: Any) -> Any:
    specs = [ShiftSpec(**own) for own in run.ranges]
    if run.method in ("nominal", "fit"):
        return specs if run.method == "fit" else []
    threshold = run.setting * tasks.STEPS
    if run.method == "doraemon":
        return simshift.DORAEMON(specs, threshold=threshold, episodes_per_update=WORLDS, max_kl=0.05, seed=run.seed)
    params = {}
    for spec in specs:
        centre, low, high = _nominal_draw(spec, model), spec.params["low"], spec.params["high"]
        params[spec.name] = {"init_range": [centre, centre], "delta": (high - low) / 15}
        if run.method == "wide":
            spec.params |= {
                "low": centre + run.setting * (low - centre),
                "high": centre + run.setting * (high - centre),
            }
    if run.method == "wide":
        return specs
    return simshift.ADR(specs, params, thresholds=(0.75 * threshold, threshold), queue_length=8, seed=run.seed)


def score(policy: Any, task: tasks.Tracking) -> float:
    """Return the mean return of the policy's deterministic actions. All policies get the same starts and targets."""
    envs = simshift.make_robust_vec(task, TEST_EPISODES, None, TEST_SEED, num_threads=1)
    observations, playing, total = envs.reset()[0], np.ones(TEST_EPISODES, dtype=bool), 0.0
    for _ in range(tasks.STEPS):
        observations, rewards, terminated, *_ = envs.step(policy.predict(observations, deterministic=True)[0])
        total += rewards[playing].sum()
        playing &= ~terminated
    envs.close()
    return round(float(total) / TEST_EPISODES, 3)


def train(run: Run) -> dict[str, Any]:
    """Return the scores on the machine and on the nominal model, and the training return in each tenth of the run."""
    with tempfile.TemporaryDirectory() as folder:
        (model := Path(folder, "model.xml")).write_text(run.model)
        (machine := Path(folder, "machine.xml")).write_text(run.machine)
        return _train(run, model, machine)


def _train(run: Run, model: Path, machine: Path) -> dict[str, Any]:
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import VecMonitor, VecNormalize

    from simshift.sb3 import Bridge

    torch.set_num_threads(1)
    start, kind = time.process_time(), getattr(tasks, run.task)
    chosen = _shifts_or_curriculum(run, (task := kind(model)).model)
    shifts = chosen if isinstance(chosen, list) else chosen.shifts
    envs = simshift.make_robust_vec(task, WORLDS, shifts, WORLDS * run.seed, num_threads=1, autoreset_mode="SameStep")
    envs = VecNormalize(VecMonitor(Bridge(envs if chosen is shifts else chosen.wrap(envs))), norm_obs=False, gamma=0.97)
    rate, curve = run.setting if run.method in ("nominal", "fit") else LEARNING_RATE, []
    learner = PPO(
        "MlpPolicy",
        envs,
        lambda remaining: rate * remaining,
        ROLLOUT,
        batch_size=800,
        n_epochs=4,
        gamma=0.97,
        gae_lambda=0.98,
        ent_coef=0.005,
        policy_kwargs={"log_std_init": -1.0},
        stats_window_size=4 * WORLDS,
        # World `i` gets this seed plus `i`, so neighbouring runs must be far enough apart.
        seed=WORLDS * run.seed,
        device="cpu",
    )

    def note(*_: Any) -> bool:
        if learner.num_timesteps >= (len(curve) + 1) * run.steps / 10:
            curve.append(round(float(np.mean([own["r"] for own in learner.ep_info_buffer] or [0])), 1))
        return True

    learner.learn(run.steps, note)
    envs.close()
    return {
        "machine": score(learner, kind(machine)),
        "nominal": score(learner, kind(model)),
        "curve": curve,
        "ranges": {} if chosen is shifts else chosen.ranges,
        "seconds": round(time.process_time() - start, 1),
    }
