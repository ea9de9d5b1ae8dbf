"""The cost and the quality of `fit` on the logs of real machines, against MuJoCo's sysid toolbox.

    python benchmarks/fit.py FOLDER [--sets so101 go2]

FOLDER has a folder for each set, with `model.xml`, `vary.yaml`, and logs under `train` and `test`. Each fit runs in a
process of its own, on one thread, and a plain loop scores what it has written. The toolbox finds only values, so the
ratio is that of the time until the values and their intervals are known. Needs the extra `bench`.
"""

import argparse
import os
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest import mock

import mujoco
import numpy as np
import plain_scorer
from harness import print_machine, print_table

import simshift
from simshift.analysis.fit import ranges
from simshift.spec.errors import silenced

# The length of the windows on which each set is scored, in seconds. Fits use simshift's default.
HORIZONS = {"double_pendulum": 0.5, "so101": 1.0, "xl330": 0.5, "go2": 0.5}
MOST_SECONDS, MOST_BYTES, LEAST_RATIO = 60, 1e9, 10


def ours(folder: Path, logs: Path, out: Path) -> tuple[float, float, int, dict[str, Any]]:
    """Return the CPU seconds for the values and for everything, the peak memory, and the results."""
    fit, marks, fit_ranges = simshift.fit, [], ranges.fit_ranges
    start = time.process_time()
    with mock.patch.object(ranges, "fit_ranges", lambda *own: marks.append(time.process_time()) or fit_ranges(*own)):
        results = fit(
            folder / "model.xml", logs, vary=folder / "vary.yaml", test=folder / "test", out=out, num_threads=1
        )
    return marks[0] - start, time.process_time(), 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, results


def toolbox(folder: Path, horizon: float, windows: int) -> tuple[float, mujoco.MjModel]:
    from sysid_toolbox import fitted_model

    start = time.process_time()
    model = fitted_model(folder, horizon, windows)
    return time.process_time() - start, model


def alone(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def drawn_models(folder: Path, shifts: Path, seed: int) -> list[mujoco.MjModel]:
    spec, models = mujoco.MjSpec.from_file(str(folder / "model.xml")), []
    for actuator in spec.actuators:
        actuator.nsample = 100
    for draw in range(32):
        models.append(spec.compile())
        with silenced():
            simshift.Randomizer(models[-1], simshift.load_shifts(shifts)).resample(seed=32 * seed + draw)
    return models


def ten_times(logs: Path, target: Path) -> Path:
    """Write each log ten times, with slightly different times."""
    target.mkdir()
    for path in logs.iterdir():
        header, rows = path.read_text().partition("\n")[0], np.loadtxt(path, delimiter=",", skiprows=1)
        for copy in range(10):
            np.savetxt(target / f"{copy}-{path.name}", rows[copy:], "%.8g", ",", header=header, comments="")
    return target


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", default=list(HORIZONS), choices=HORIZONS)
    options = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    quality, costs, is_met = [], [], True
    for name in options.sets:
        folder, horizon = options.folder / name, HORIZONS[name]
        tests = sorted((folder / "test").iterdir())
        with tempfile.TemporaryDirectory() as work:
            out = Path(work) / "fit"
            values, whole, memory, results = alone(ours, folder, folder / "train", out)
            longer = alone(ours, folder, ten_times(folder / "train", Path(work) / "logs"), Path(work) / "longer")[1]
            peer, peer_model = alone(toolbox, folder, results["horizon"], results["training"]["fitted_windows"])
            models = [mujoco.MjModel.from_xml_path(str(own / "model.xml")) for own in (folder, out)]
            errors = [plain_scorer.error(model, tests, horizon) for model in (*models, peer_model)]
            bands = [
                plain_scorer.band(drawn_models(folder, out / "shifts.yaml", seed), tests, horizon) for seed in range(3)
            ]
        coverage, score = np.mean(bands, axis=0)
        quality.append([name, *(f"{own:.1f}" for own in errors), f"{coverage:.0%}", f"{score:.0f}"])
        costs.append(
            [
                name,
                *(f"{own:.1f}" for own in (values, peer, peer / values, whole, longer / whole)),
                f"{memory / 1e6:.0f}",
            ]
        )
        is_met &= whole < MOST_SECONDS and memory < MOST_BYTES and longer < 10 * whole
        is_met &= peer > LEAST_RATIO * values and errors[1] <= errors[2]
    print_machine("errors and scores in mrad, on the test logs; bands are means of three seeds")
    print_table(["Set", "Nominal", "simshift", "Toolbox", "Coverage", "Band score"], quality)
    print()
    print_table(
        ["Set", "Values, s", "Toolbox, s", "Ratio", "Whole command, s", "With ten times the logs, ×", "MB"], costs
    )
    print(f"\nThe targets are {'met' if is_met else 'not all met'}.")
    return int(not is_met)


if __name__ == "__main__":
    raise SystemExit(main())
