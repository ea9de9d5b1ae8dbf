"""`fit` on the logs of real machines, on Hopper with known masses, and on a walking Go1."""

from pathlib import Path

import mujoco
import numpy as np
import plain_scorer
import pytest
from logged_arm import write_log
from plain_robots import robot_file, walk
from support import needs_latest, shared_file

import simshift

pytestmark = [pytest.mark.slow, needs_latest]
# The horizon, and the error and the band score that a first implementation of the method reached, in mrad.
REFERENCES = {
    "double_pendulum": (0.5, 67.1, 298),
    "so101": (1, 6.9, 36),
    "xl330": (0.5, 111, 350),
    "go2": (0.5, 25.5, 162),
}


def fitted(name, logs=None, **options):
    folder = shared_file(f"logs/{name}")
    return simshift.fit(
        folder / "model.xml", logs or folder / "train", vary=folder / "vary.yaml", num_threads=1, **options
    )


@pytest.mark.filterwarnings("ignore::simshift.NoEffectWarning")
@pytest.mark.parametrize("name", REFERENCES)
def test_a_real_machine(name, tmp_path):
    (horizon, error, score), folder = REFERENCES[name], shared_file(f"logs/{name}")
    results, tests = fitted(name, out=tmp_path), sorted((folder / "test").iterdir())
    assert plain_scorer.error(mujoco.MjModel.from_xml_path(str(tmp_path / "model.xml")), tests, horizon) < 1.1 * error
    summary = simshift.gap(folder / "model.xml", tests, shifts=tmp_path / "shifts.yaml", horizon=horizon)["summary"]
    assert summary["coverage"] > 0.7
    assert summary["band_score"] < 1.3 * score
    # In that run of the XL330, the fitted model is twice as far from the log as a model that stands still.
    disagreeing = {Path(log["name"]).stem for log in results["logs"] if log["disagrees"]} - {"up_and_down_kp800"}
    assert disagreeing == ({"random_waypoints"} if name == "so101" else set())
    if name == "double_pendulum":
        assert {"mass[upper]", "centre[upper]", "armature[shoulder]"} <= set(results["groups"][0])
    if name == "go2":
        assert [(row["name"], row["range"]) for row in results["values"] if row["verdict"] == "not identifiable"] == [
            ("base_mass", [0.7, 1.5])
        ]
        for path in (folder / "train").iterdir():
            rows = np.loadtxt(path, delimiter=",", skiprows=1)
            rows[:-4, 25:] = rows[4:, 25:]
            write_log(tmp_path / path.name, rows[:-4], path.read_text().partition("\n")[0].split(","))
        later = fitted(name, sorted(tmp_path.glob("*.csv")))
        assert later["values"][-1]["value"] - results["values"][-1]["value"] == pytest.approx(0.02, abs=0.002)


@pytest.mark.parametrize(("name", "tolerance"), [("hopper", 1e-3), ("hopper_noisy", 1e-2)])
def test_hoppers_masses(name, tolerance):
    masses = [row["value"] for row in fitted(name)["values"]]
    assert masses == pytest.approx([3.53429174, 3.92699082, 2.71433605, 5.0893801], rel=tolerance)


@pytest.mark.exhaustive(every=2)
@pytest.mark.parametrize("has_position", [False, True])
def test_a_walking_go1_with_a_payload_weak_motors_and_a_delay(has_position, tmp_path):
    rows, scene = [], robot_file("go1", "scene.xml")
    walk("go1", strength=0.85, delay=0.008, payload=1.5, steps=250, log=rows)
    model, rows = mujoco.MjModel.from_xml_path(str(scene)), np.array(rows)
    joints = [model.joint(joint).name for joint in range(1, model.njnt)]
    names = [
        "time",
        *(f"qpos:trunk.{part}" for part in ["x", "y", "z", "qw", "qx", "qy", "qz"]),
        *(f"qpos:{own}" for own in joints),
    ]
    names += [
        *(f"qvel:trunk.{part}" for part in ["vx", "vy", "vz", "wx", "wy", "wz"]),
        *(f"qvel:{own}" for own in joints),
    ]
    names += [f"ctrl:{own}" for own in joints]
    rows += np.random.default_rng(0).standard_normal(rows.shape) * np.repeat(
        [0, 1e-3, 0.02, 0.05, 0], [1, 19, 6, 12, 12]
    )
    # Without motion capture, a robot has only its encoders and its IMU.
    kept = [
        at for at, name in enumerate(names) if has_position or not name.endswith(("x", "y", "z")) or name[-2] in "qw"
    ]
    log = write_log(tmp_path / "walk.csv", rows[:, kept], [names[at] for at in kept])
    vary = ["body_mass[trunk]+=-1:4", "actuator_strength=0.6:1.3", "actuator_delay:=0:0.03"]
    with pytest.warns(simshift.ShiftWarning, match="contacts are rough"):
        results = simshift.fit(scene, log, vary=vary, num_threads=1)
    assert [row["value"] for row in results["values"]] == [
        pytest.approx(1.5, abs=0.25),
        pytest.approx(0.85, abs=0.02),
        pytest.approx(0.008, abs=0.001),
    ]
