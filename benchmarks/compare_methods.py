"""Compare five ways to choose the training ranges, on machines that no policy has trained on. Needs the extra `sb3`.

    python benchmarks/compare_methods.py XL330_FOLDER [--out DIR] [--ray ADDRESS]

The folder has the servo's `model.xml`, its wide guess `vary.yaml`, and its logs in `train/` and `test/`. A stopped
comparison continues when the command is run again. The protocol:

- The servo is scored on a model that is fitted to its test logs, which stands in for the real machine. The fitted
  ranges come from its training logs. Each seed of the cart-pole has its own hidden machine and logs, for all methods.
- Every run is PPO with the same settings and steps, and is scored by the mean return of its last policy.
- Each method tries the three `CANDIDATES` of one setting on two tuning seeds, and keeps the best. Tuning scores the
  servo on the model that is fitted to its training logs, and the cart-pole on two more hidden machines.
- Each method then trains with ten new seeds. Intervals are 95% t intervals, and differences are paired by seed.
"""

import argparse
import dataclasses
import hashlib
import json
import multiprocessing
import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import cache
from pathlib import Path
from typing import Any

import comparison
import numpy as np
from comparison import cart_pole, summary, tasks, training
from comparison.training import Run
from harness import print_table

import simshift
from simshift.analysis.study.cluster import connect
from simshift.formats.files import write_atomically
from simshift.spec.errors import import_extra

CANDIDATES = {
    # The learning rate, because these two methods have no setting of their own.
    "nominal": (1e-3, 2e-3, 4e-3),
    "fit": (1e-3, 2e-3, 4e-3),
    # The share of the wide guess, around the nominal values.
    "wide": (0.5, 0.75, 1.0),
    # The mean reward that counts as a success.
    "adr": (0.5, 0.65, 0.8),
    "doraemon": (0.5, 0.65, 0.8),
}
TUNING_SEEDS, STEPS = (100, 101), 640_000


@cache
def fitted(model: Path, logs: Path, vary: Any, out: Path) -> tuple[list[simshift.ShiftSpec], str]:
    """Return the fitted ranges, and the MJCF with the best values."""
    if not (out / "results.json").exists():
        simshift.fit(model, logs, vary=vary or cart_pole.WIDE_GUESS, out=out)
    return simshift.load_shifts(out / "shifts.yaml"), (out / "model.xml").read_text()


def run_of(task: str, method: str, setting: float, seed: int, options: argparse.Namespace) -> Run:
    if task == "Servo":
        model, vary = options.folder / "model.xml", options.folder / "vary.yaml"
        fits = {part: fitted(model, options.folder / part, vary, options.out / part) for part in ("train", "test")}
        wide, ranges = simshift.load_shifts(vary), fits["train"][0]
        machine = fits["train" if seed in TUNING_SEEDS else "test"][1]
    else:
        folder, machine = options.out / f"cart-pole-{seed}", cart_pole.hidden_machine(seed)
        if not (model := folder / "nominal.xml").exists():
            (folder / "logs").mkdir(parents=True, exist_ok=True)
            cart_pole.write_logs(machine, seed, folder / "logs")
            model.write_text(cart_pole.NOMINAL)
        wide, ranges = cart_pole.WIDE_GUESS, fitted(model, folder / "logs", None, folder / "fit")[0]
    shifts = [spec.to_dict() for spec in (ranges if method == "fit" else wide)]
    return Run(task, method, setting, seed, options.steps, model.read_text(), shifts, machine)


def in_processes(runs: list[Run]) -> Iterator[tuple[Run, dict[str, Any]]]:
    pool = ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn"))
    try:
        futures = {pool.submit(training.train, run): run for run in runs}
        for future in as_completed(futures):
            yield futures[future], future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def on_ray(runs: list[Run], address: str) -> Iterator[tuple[Run, dict[str, Any]]]:
    """Each node needs simshift with the extra `sb3`. The code of the comparison is sent with the runs."""
    ray = import_extra("ray", "ray")
    ray.cloudpickle.register_pickle_by_value(comparison)
    if not ray.is_initialized():
        connect(ray, address)
    remote = ray.remote(num_cpus=1)(training.train)
    running = {remote.remote(run): run for run in runs}
    while running:
        (done,), _ = ray.wait(list(running))
        yield running.pop(done), ray.get(done)


def results_of(runs: list[Run], options: argparse.Namespace) -> list[dict[str, Any]]:
    """Train the runs that are not yet stored, and return the results of all."""
    code = b"".join(Path(module.__file__).read_bytes() for module in (tasks, training))

    def path_of(run: Run) -> Path:
        digest = hashlib.sha256(code + json.dumps(dataclasses.asdict(run)).encode()).hexdigest()
        return options.out / "runs" / f"{digest[:20]}.json"

    (options.out / "runs").mkdir(exist_ok=True)
    missing = [run for run in runs if not path_of(run).exists()]
    for count, (run, result) in enumerate(on_ray(missing, options.ray) if options.ray else in_processes(missing), 1):
        names = {"format": 1, "task": run.task, "method": run.method, "setting": run.setting, "seed": run.seed}
        write_atomically({path_of(run): json.dumps(names | result).encode()})
        print(f"{count} of {len(missing)}: {run.task}, {run.method}, seed {run.seed}", file=sys.stderr, flush=True)
    return [json.loads(path_of(run).read_text()) for run in runs]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, default=Path("simshift-comparison"))
    parser.add_argument("--ray", help="the address of a running Ray cluster, or 'local' to start one")
    parser.add_argument("--seeds", type=int, default=10, choices=range(2, min(TUNING_SEEDS)), metavar="N")
    parser.add_argument("--steps", type=int, default=STEPS)
    options = parser.parse_args(arguments)
    if lacking := [
        name for name in ("model.xml", "vary.yaml", "train", "test") if not (options.folder / name).exists()
    ]:
        parser.error(f"{options.folder} lacks {', '.join(lacking)}")
    options.out.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", simshift.ShiftWarning)

    pairs = [(task, method) for task in summary.TASKS for method in summary.METHODS]
    trials = [
        run_of(*pair, own, seed, options) for pair in pairs for own in CANDIDATES[pair[1]] for seed in TUNING_SEEDS
    ]
    returns = [own["machine"] for own in results_of(trials, options)]
    tuned = np.reshape(returns, (len(pairs), -1, len(TUNING_SEEDS))).mean(2)
    settings = [CANDIDATES[method][best] for (_, method), best in zip(pairs, tuned.argmax(1), strict=True)]
    rows = [
        [*pair, *(f"{setting:g}: {score:.1f}" for setting, score in zip(CANDIDATES[pair[1]], scores, strict=True))]
        for pair, scores in zip(pairs, tuned, strict=True)
    ]
    print_table(["Task", "Method", *["Setting: return in tuning"] * tuned.shape[1]], rows)
    runs = [
        run_of(*pair, setting, seed, options)
        for seed in range(options.seeds)
        for pair, setting in zip(pairs, settings, strict=True)
    ]
    summary.report(results_of(runs, options), options.out)


if __name__ == "__main__":
    main()
