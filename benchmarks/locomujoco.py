"""A LocoMuJoCo file on a humanoid: drawing in place against editing the XML and recompiling.

    python benchmarks/locomujoco.py

The peer does what LocoMuJoCo does at each reset, except for reading the file again: it writes draws into a
dm_control handle, prints that and compiles the text. Times are the whole process's CPU time, so work that is
done ahead in a thread counts. Exits with 1 if a target is missed.
"""

import argparse
import itertools
import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import mujoco
import numpy as np
from dm_control import mjcf
from harness import print_machine, print_table

from simshift import Randomizer, load_shifts
from simshift.compat.locomujoco import DomainRandomizationHandler

HUMANOID = Path(gymnasium.__file__).parent / "envs" / "mujoco" / "assets" / "humanoid.xml"
DAMPING, ARMATURE, DENSITY, SLIDE = (0.5, 6.0), (0.005, 0.02), (800.0, 1200.0), 0.1
CONFIGURATION = {
    "Default": {
        "Joints": {"damping": {"uniform_range": DAMPING}, "armature": {"uniform_range": ARMATURE}},
        "Geoms": {"density": {"uniform_range": DENSITY}, "friction": {"uniform_range_delta": [SLIDE, 0, 0]}},
    }
}
PEER = "Edit the XML and recompile"
# Episodes are worked out ahead only between seeds.
SEEDED = "Redraw in place, with a new seed each time"
TARGETS = {"Redraw in place": 50, "get_randomized_model": 10, "get_randomized_model, parallel": 10}


def recompiler() -> Callable[[], mujoco.MjModel]:
    handle, random = mjcf.from_path(str(HUMANOID)), np.random.default_rng(0)
    joints = [joint for joint in handle.find_all("joint") if joint.type != "free"]
    geoms = [geom for geom in handle.find_all("geom") if geom.parent.tag == "body"]

    def recompile() -> mujoco.MjModel:
        for joint in joints:
            joint.damping, joint.armature = random.uniform(*DAMPING), random.uniform(*ARMATURE)
        for geom in geoms:
            geom.density, geom.friction = random.uniform(*DENSITY), [1 + random.uniform(-SLIDE, SLIDE), 0.005, 0.0001]
        return mujoco.MjModel.from_xml_string(handle.to_xml_string(), handle.get_assets())

    return recompile


def microseconds(call: Callable[[], Any], repeats: int) -> float:
    start = time.process_time()
    for _ in range(repeats):
        call()
    return (time.process_time() - start) / repeats * 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--draws", type=int, default=200, help="in each round; the peer makes a twentieth as many")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "humanoid.yaml"
        path.write_text(json.dumps(CONFIGURATION))
        randomizer, reseeded = (
            Randomizer(mujoco.MjModel.from_xml_path(str(HUMANOID)), load_shifts(path), seed=0) for _ in range(2)
        )
        serial, parallel = (
            DomainRandomizationHandler([mjcf.from_path(str(HUMANOID))], path, ahead, seed=0) for ahead in (False, True)
        )
    ours = (randomizer.resample, lambda: serial.get_randomized_model(0), lambda: parallel.get_randomized_model(0))
    contenders = {PEER: recompiler(), **dict(zip(TARGETS, ours, strict=True))}
    seeds = itertools.count()
    contenders[SEEDED] = lambda: reseeded.resample(seed=next(seeds))
    repeats = {name: max(1, options.draws // 20) if name == PEER else options.draws for name in contenders}
    with serial, parallel:
        rounds = [
            [microseconds(call, repeats[name]) for name, call in contenders.items()] for _ in range(options.rounds + 1)
        ]
    times = dict(zip(contenders, np.array(rounds[1:]).T, strict=True))
    ratios = {name: np.median(times[PEER] / times[name]) for name in contenders}
    print_machine("Gymnasium's humanoid: each joint's damping and armature, each geom's density and friction")
    verdicts = {name: f"{target}: {'met' if ratios[name] >= target else 'MISSED'}" for name, target in TARGETS.items()}
    rows = [[name, f"{np.median(times[name]):,.0f}", f"{ratios[name]:.1f}", verdicts.get(name, "")] for name in times]
    print_table(["Way", "Microseconds", "Times as fast", "Target"], rows)
    return 0 if all(ratios[name] >= target for name, target in TARGETS.items()) else 1


if __name__ == "__main__":
    sys.exit(main())
