"""What a captured resample costs on Newton's Steel and on MuJoCo Warp, against one control step.

    python benchmarks/device.py [--worlds 64 1024] [--device cuda:0]

Five parameters of every Ant are redrawn, in all worlds. The target: drawing and writing costs under 5% of a step.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from importlib.resources import files
from typing import Any, NamedTuple
from unittest import mock

import mujoco
import mujoco_warp
import newton
import numpy as np
import warp as wp
from harness import print_machine, print_table

from simshift import Randomizer, ShiftSpec
from simshift.newton import prepare

ANT = str(files("gymnasium") / "envs/mujoco/assets/ant.xml")
# Gymnasium's Ant takes five physics steps in a control step. Newton swaps two states, so it gets four.
SUBSTEPS = 4
TARGET = 0.05
SHIFTS = [
    ShiftSpec("dynamics", "uniform", {"param": "gravity"}),
    ShiftSpec("dynamics", "uniform", {"param": "geom_friction", "index": "all"}),
    *(
        ShiftSpec("dynamics", "uniform", {"param": param, "index": "all", "per_entity": True})
        for param in ("body_mass_inertia", "dof_damping", "dof_armature")
    ),
]
Work = Callable[[], Any]


class Subject(NamedTuple):
    """`refresh` names the simulator's own function that must follow a write, and `arrays` are those written."""

    randomizer: Randomizer
    step: Work
    refresh: tuple[Any, str]
    arrays: list[wp.array]


def steel(worlds: int) -> Subject:
    robot, scene = newton.ModelBuilder(), newton.ModelBuilder()
    robot.add_mjcf(ANT)
    # Standing, with the ankles inside their limits.
    robot.joint_q[2], robot.joint_q[8::2] = 0.55, [1.0, -1.0, -1.0, 1.0]
    scene.replicate(robot, worlds)
    model = scene.finalize()
    solver = newton.solvers.SolverSteel(model, **{"enable_joint_limits": True} | prepare(model, SHIFTS))
    pipeline = newton.CollisionPipeline(model)
    states, control, contacts = [model.state(), model.state()], model.control(), pipeline.contacts()
    newton.eval_fk(model, states[0].joint_q, states[0].joint_qd, states[0])

    def step() -> None:
        for _ in range(SUBSTEPS):
            states[0].clear_forces()
            pipeline.collide(states[0], contacts)
            solver.step(*states, control, contacts, 0.01)
            states.reverse()

    names = ["gravity", "shape_material_mu", "joint_damping", "joint_armature"]
    names += ["body_mass", "body_inertia", "body_inv_mass", "body_inv_inertia"]
    arrays = [getattr(model, name) for name in names]
    return Subject(Randomizer(solver, SHIFTS, seed=0), step, (solver, "notify_model_changed"), arrays)


def mujoco_on_warp(worlds: int) -> Subject:
    original = mujoco.MjModel.from_xml_path(ANT)
    # Ant's own RK4 would make the step four times as dear, and our share smaller.
    original.opt.integrator = mujoco.mjtIntegrator.mjINT_EULER
    model, data = mujoco_warp.put_model(original), mujoco_warp.make_data(original, nworld=worlds)
    randomizer = Randomizer(model, SHIFTS, seed=0, data=data)

    def step() -> None:
        for _ in range(SUBSTEPS):
            mujoco_warp.step(model, data)

    names = ["geom_friction", "dof_damping", "dof_armature", "body_mass", "body_inertia"]
    arrays = [model.opt.gravity, *(getattr(model, name) for name in names)]
    return Subject(randomizer, step, (mujoco_warp, "set_const"), arrays)


def graph(work: Work) -> Work:
    work()
    with wp.ScopedCapture() as capture:
        work()
    return lambda: wp.capture_launch(capture.graph)


def round_trip(arrays: list[wp.array]) -> Work:
    """What users write by hand: fetch each array, draw in NumPy for the masked rows, and send it back."""
    nominals, random = [array.numpy().copy() for array in arrays], np.random.default_rng(0)

    def work() -> None:
        for array, nominal in zip(arrays, nominals, strict=True):
            values, rows = array.numpy().copy(), np.ones(len(nominal), dtype=bool)
            values[rows] = (nominal[rows].T * random.uniform(0.8, 1.2, rows.sum())).T
            array.assign(values)

    return work


def seconds(work: Work) -> float:
    wp.synchronize()
    start = time.perf_counter()
    work()
    wp.synchronize()
    return time.perf_counter() - start


def measure(subject: Subject, worlds: int, rounds: int) -> dict[str, np.ndarray]:
    everywhere = wp.ones(worlds, dtype=wp.bool)
    with mock.patch.object(*subject.refresh) as noted:
        ours = graph(lambda: subject.randomizer.resample(everywhere))
    refresh = getattr(*subject.refresh)
    contenders = {
        "numpy": round_trip(subject.arrays),
        "ours": ours,
        "refresh": graph(lambda: refresh(*noted.call_args.args, **noted.call_args.kwargs)),
        "step": graph(subject.step),
    }
    times = np.array([[seconds(work) for work in contenders.values()] for _ in range(5 + rounds)])
    return dict(zip(contenders, times[5:].T, strict=True))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--worlds", type=int, nargs="+", default=[64, 1024])
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--device", default=None)
    options = parser.parse_args()
    wp.config.log_level = wp.LOG_WARNING
    warnings.simplefilter("ignore")
    rows, worst = [], 0.0
    with wp.ScopedDevice(options.device):
        print_machine(f"Warp {wp.__version__} on {wp.get_device()}; medians of {options.rounds} interleaved rounds")
        for name, build in (("Steel", steel), ("MuJoCo Warp", mujoco_on_warp)):
            for worlds in options.worlds:
                times = measure(build(worlds), worlds, options.rounds)
                shares = [np.median(times[part] / times["step"]) for part in ("ours", "refresh", "numpy")]
                rows.append(
                    [name, f"{worlds:,}", f"{np.median(times['step']) * 1e3:.1f} ms", *map("{:.2%}".format, shares)]
                )
                worst = max(worst, shares[0])
    print_table(
        ["Solver", "Worlds", "Control step", "Draw and write", "The solver's refresh", "NumPy round trip"], rows
    )
    print(f"\nAt most {worst:.2%} of a control step (target: under {TARGET:.0%})")
    return int(worst >= TARGET)


if __name__ == "__main__":
    raise SystemExit(main())
