"""`fit` and `gap` on logs whose truth is known."""

import json
from pathlib import Path

import mujoco
import numpy as np
import plain_scorer as scorer
import pytest
from logged_arm import record, write_log, write_model
from support import needs_latest, shift

import simshift
from simshift import Randomizer, ShiftError, ShiftWarning, load_shifts
from simshift.analysis.fit import solver
from simshift.analysis.report.command import describe

DAMPING, GEAR = "dof_damping[shoulder]:=0:2", "actuator_gear[motor]=0.5:2"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model()


def fitted(vary, logs=None, truth=None, **options):
    logs = logs or write_log("log.csv", record(**truth or {}))
    return simshift.fit("arm.xml", logs, vary=vary, **{"horizon": 0.25, "num_threads": 1} | options)


def values(results, key="value"):
    return {row["name"]: row[key] for row in results["values"]}


def said(results):
    section = describe(results)
    return " ".join([*section.conclusions, *section.cautions])


def compiled_with(shifts):
    env = simshift.make_robust("InvertedPendulum-v5", load_shifts(shifts), xml_file=str(Path("arm.xml").absolute()))
    env.reset(seed=0)
    return env.unwrapped.model


@needs_latest
def test_hidden_values_come_back_in_every_file(run):
    truth = {"damping": 0.6, "mass": 0.7, "friction": 0.01, "kp": 6, "delay_steps": 3}
    logs = [write_log(f"{seed}.csv", record(seed=seed, **truth)) for seed in range(3)]
    vary = [DAMPING, "body_mass_inertia[lower]=0.5:2", "dof_frictionloss[elbow]:=0:0.1", "actuator_kp[servo]=0.5:2"]
    flags = [word for own in [*vary, "actuator_delay:=0:0.05"] for word in ("--vary", own)]
    code, printed, messages = run("fit", "arm.xml", logs[0], "--test", *logs[1:], *flags, "--out", "out")
    assert code == 0, messages
    results = json.loads(Path("out/results.json").read_text())
    assert list(values(results).values()) == pytest.approx([0.6, 1.4, 0.01, 0.75, 0.015], rel=1e-3)
    assert [log["role"] for log in results["logs"]] == ["training", "test", "test"]
    written = mujoco.MjModel.from_xml_path("out/model.xml")
    for model in (written, compiled_with("out/fitted.yaml"), compiled_with("out/shifts.yaml")):
        found = [model.dof_damping[0], model.body_mass[3], model.actuator_gainprm[0, 0], *model.actuator_delay]
        assert found == pytest.approx([0.6, 0.7, 6, 0.015, 0.015], rel=1e-2)
    paths = list(map(Path, logs[1:]))
    assert scorer.error(written, paths, 0.5) < 0.1
    assert scorer.error(mujoco.MjModel.from_xml_path("arm.xml"), paths, results["horizon"]) == pytest.approx(
        results["summary"]["nominal"], rel=1e-4
    )
    assert "The ranges cover 100% of the held-out motion" in printed
    page = Path("out/report.html").read_bytes()
    assert run("report", "out")[0] == 0
    assert Path("out/report.html").read_bytes() == page
    assert "has no episodes" in run("replay", "out")[2]


@needs_latest
def test_the_written_delay_acts_in_a_plain_loop_as_it_was_fitted():
    rows = record(delay_steps=2)
    rows[1:, 5:] = 0.75 * rows[1:, 5:] + 0.25 * rows[:-1, 5:]
    fitted("actuator_delay:=0:0.05", write_log("log.csv", rows), out="out")
    model, plain = mujoco.MjModel.from_xml_path("out/model.xml"), mujoco.MjModel.from_xml_path("arm.xml")
    assert 0.1 < model.actuator_delay[0] / 0.005 % 1 < 0.9
    data, other, commands = mujoco.MjData(model), mujoco.MjData(plain), np.sin(np.arange(40) / 3)
    for step, data.ctrl[:] in enumerate(commands):
        other.ctrl[:] = np.interp(step - model.actuator_delay[0] / 0.005, np.arange(40), commands)
        mujoco.mj_step(model, data)
        mujoco.mj_step(plain, other)
    np.testing.assert_allclose(data.qpos, other.qpos, rtol=1e-8)


@pytest.mark.parametrize(
    ("vary", "truth", "expected"),
    [
        ("actuator_lag[servo]:=0:0.1", {"servo": 'timeconst="0.03"'}, 0.03),
        ("actuator_strength[motor]=0.5:2", {"gear": 0.3}, 1.5),
        ("actuator_force_limit[servo]:=1:60", {"limit": 2}, 2),
        ("geom_mass[2]:=0.1:2", {"mass": 0.8}, 0.8),
    ],
)
def test_other_kinds_of_parameter(vary, truth, expected):
    results = fitted(vary, truth=truth, out="out")
    assert results["values"][0]["value"] == pytest.approx(expected, rel=0.2 if "lag" in vary else 1e-3)
    assert simshift.gap("out/model.xml", "log.csv")["summary"]["nominal"] < results["summary"]["nominal"] / 20


def test_each_entity_and_component_is_an_unknown_under_its_label():
    vary = [
        shift("loguniform", "dof_damping", index="all", per_entity=True, operation="set", low=0.01, high=2, name="d"),
        shift("gauss", "body_com", index=["upper", "lower"], component=["x", "z"], operation="add", sigma=0.01,
              name="c", per_entity=True, per_component=False),
        shift("scale", "actuator_gear", index="motor", factor=1.5, name="known"),
        shift("gauss", target="observation", sigma=0.01, name="noise"),
    ]  # fmt: skip
    with pytest.warns(ShiftWarning, match="'noise' changes no parameter"):
        results = fitted(vary, truth={"damping": 0.6, "gear": 0.3}, out="out")
    assert values(results) == pytest.approx(
        {"d[shoulder]": 0.6, "d[elbow]": 0.02, "c[upper]": 0, "c[lower]": 0}, abs=1e-3
    )
    assert [own.name for own in load_shifts("out/shifts.yaml")] == ["d", "c", "known", "noise"]
    for file in ("out/fitted.yaml", "out/shifts.yaml"):
        assert compiled_with(file).dof_damping == pytest.approx([0.6, 0.02], rel=0.02)


def test_what_the_logs_cannot_show_keeps_its_range():
    vary = [DAMPING, "body_mass[stand]=0.7:1.5", "actuator_force_limit[servo]:=0.5:80"]
    results = fitted(vary, truth={"damping": 0.6, "noise": 1e-3})
    assert list(values(results, "verdict").values()) == ["identified", "not identifiable", "only bounded"]
    _, mass, limit = values(results, "range").values()
    assert mass == [0.7, 1.5]
    assert 2 < limit[0] < 15 < limit[1] == 80
    assert "not identifiable from these logs" in said(results)
    assert "Command large steps" in said(results)


def test_unknowns_that_act_as_a_product_are_named_and_stay_on_one_combination():
    results = fitted([GEAR, "actuator_strength[motor]=0.5:2", DAMPING], truth={"gear": 0.3, "noise": 1e-3})
    assert results["groups"] == [["actuator_gear[motor]", "actuator_strength[motor]"]]
    gear, strength, _ = values(results, "range").values()
    assert 1.3 < gear[0] * strength[0] < 1.5 < gear[1] * strength[1] < 1.7
    assert "act only together" in said(results)


def test_a_bound_an_odd_log_and_a_useless_fit_are_said():
    assert "(1.2): the best value is at a bound" in said(fitted("actuator_gear[motor]=0.5:1.2", truth={"gear": 0.3}))
    assert "no better than the nominal model" in said(fitted(GEAR, truth={"kp": 4}))
    logs = [write_log(f"{seed}.csv", record(2, seed, 1e-3, damping=0.6 + (seed == 2))) for seed in range(4)]
    results = fitted(DAMPING, logs)
    assert [log["disagrees"] for log in results["logs"]] == [False, False, True, False]
    assert "2.csv disagrees with the other logs" in said(results)
    assert "no better" not in said(results)
    assert results["values"][0]["value"] == pytest.approx(0.6, rel=0.05)


def test_held_out_windows_do_not_reach_the_fit():
    rows = record(damping=0.6)
    # The third window, without the rows that it shares with its neighbours.
    rows[53:73, 1] += 0.2 * np.sin(np.linspace(0, np.pi, 20))
    results = fitted(DAMPING, write_log("log.csv", rows))
    assert results["training"]["fitted"] < 0.01 < 20 < results["summary"]["fitted"]
    assert (results["training"]["windows"], results["summary"]["windows"]) == (13, 3)


def test_ranges_cover_what_the_model_lacks_and_gap_agrees():
    logs = [
        write_log(f"{seed}.csv", record(seed=seed, damping=own, gear=gear))
        for seed, (own, gear) in enumerate([(0.4, 0.3), (0.8, 0.2), (0.5, 0.22), (0.7, 0.28)])
    ]
    results = fitted([DAMPING, GEAR], logs[:2], test=logs[2:], out="out")
    damping, gear = values(results, "range").values()
    assert 0.2 < damping[0] < 0.45 < 0.75 < damping[1] < 1.2
    assert gear[0] < 1.1 < 1.4 < gear[1]
    models = [mujoco.MjModel.from_xml_path("arm.xml") for _ in range(32)]
    for seed, model in enumerate(models):
        Randomizer(model, load_shifts("out/shifts.yaml")).resample(seed=5 + seed)
    summary = simshift.gap("arm.xml", logs[2:], shifts="out/shifts.yaml", horizon=0.25, seed=5)["summary"]
    assert [summary["coverage"], summary["band_score"]] == pytest.approx(
        scorer.band(models, list(map(Path, logs[2:])), 0.25), rel=1e-3
    )
    assert min(summary["coverage"], results["summary"]["coverage"]) > 0.9


def test_gap_names_the_joint_and_ranges_that_miss(run):
    Path("narrow.yaml").write_text(
        "[{target: dynamics, mode: uniform, params: {param: gravity, low: 0.99, high: 1.01}}]"
    )
    code, printed, _ = run(
        "gap", "arm.xml", write_log("<b>.csv", record(gear=0.4)), "--shifts", "narrow.yaml", "--out", "out"
    )
    assert code == 0
    assert "The error is largest on elbow" in printed
    assert "That is less than 90%" in printed
    assert "&lt;b&gt;.csv" in (page := Path("out/report.html").read_text(encoding="utf-8"))
    assert "<b>" not in page


def test_the_usual_unknowns_are_chosen_from_the_model():
    results = fitted(None, truth={"damping": 0.6, "kp": 5, "gear": 0.25}, out="out")
    assert results["summary"]["fitted"] < results["summary"]["nominal"] / 100
    assert {own.name for own in load_shifts("out/vary.yaml")} >= {
        "mass",
        "damping",
        "joint_friction",
        "armature",
        "kp",
        "strength",
    }


def test_a_stopped_fit_resumes_to_the_same_result(monkeypatch):
    calls, stop, original = [], None, solver.Linearization.__init__

    def counted(self, *arguments):
        calls.append(1)
        if len(calls) == stop:
            raise KeyboardInterrupt
        original(self, *arguments)

    monkeypatch.setattr(solver.Linearization, "__init__", counted)
    options = {"vary": [DAMPING, GEAR], "truth": {"damping": 0.6, "noise": 2e-3}}
    whole, total = fitted(**options | {"num_threads": 2}), len(calls)
    for stop in (2, total):
        calls.clear()
        with pytest.raises(KeyboardInterrupt):
            fitted(**options, out=f"out{stop}")
        assert fitted(**options, out=f"out{stop}") == whole
        assert len(calls) == total + 1
    assert fitted(**options, out="out2")["values"] == whole["values"]
    assert len(calls) == total + 1
    with pytest.raises(ShiftError, match="a log has changed"):
        fitted([DAMPING, GEAR], out="out2")


def test_no_file_of_the_users_is_lost():
    write_log("log.csv", record())
    Path("shifts.yaml").write_text("mine")
    with pytest.raises(ShiftError, match="shifts.yaml exists"):
        fitted(DAMPING, out=".")
    with pytest.raises(ShiftError, match="replace its own input"):
        simshift.fit(write_model("model.xml"), "log.csv", vary=DAMPING, out=".", overwrite=True)
    assert Path("shifts.yaml").read_text() == "mine"
    assert not Path("study.db").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test": "log.csv"}, "is also a training log"),
        ({"horizon": 2}, "only 2 windows"),
        ({"horizon": 9}, "no window of 9 s fits"),
        ({"horizon": -1}, "positive number"),
        ({"vary": "timestep=0.5:2"}, "belongs to the simulator"),
        ({"vary": "observation.gauss.sigma=0:1"}, "no parameter of the simulator"),
        ({"vary": [shift("scale", "gravity", factor=2)]}, "nothing to fit"),
        ({"vary": "dof_damping[wrist]:=0:1"}, "wrist"),
        (
            {"vary": [shift("uniform", "gravity", stack=True, name=str(at), low=0.999, high=1) for at in range(301)]},
            "limit of 300",
        ),
        ({"logs": "absent.csv"}, "does not exist"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(ShiftError, match=message):
        fitted(**{"vary": DAMPING} | options, out="out")
    assert not Path("out").exists()


def test_a_robot_at_rest_is_refused():
    with pytest.raises(ShiftError, match="nothing moves"):
        fitted(DAMPING, write_log("log.csv", record() * [1, 0, 0, 0, 0, 0, 0]))


def test_a_urdf_is_fitted_through_a_card_with_its_gains():
    Path("arm.urdf").write_text("""<robot name="r"><link name="base"/><link name="bob"><inertial><origin xyz="0 0 -.2"/>
      <mass value="1"/><inertia ixx=".01" iyy=".01" izz=".01" ixy="0" ixz="0" iyz="0"/></inertial></link>
      <joint name="j" type="continuous"><parent link="base"/><child link="bob"/><axis xyz="0 1 0"/></joint></robot>""")
    Path("robot.yaml").write_text(
        "{model: arm.urdf, control_dt: 0.02, action: {kp: 5, kd: 0.1}, observation: [joint_pos]}"
    )
    model = mujoco.MjModel.from_xml_path("arm.urdf")
    model.dof_damping[0], data, rows = 0.4, mujoco.MjData(model), []
    for step in range(1500):
        target = np.sin(step // 10 / 9)
        rows += [[data.time, *data.qpos, *data.qvel, target]] * (step % 10 == 0)
        data.qfrc_applied = 5 * (target - data.qpos)
        mujoco.mj_step(model, data)
    write_log("log.csv", rows, ["time", "qpos:j", "qvel:j", "ctrl:j"])
    results = simshift.fit("robot.yaml", "log.csv", vary="dof_damping:=0:1", out="out")
    assert results["values"][0]["value"] == pytest.approx(0.3, rel=1e-3)
    assert simshift.gap("out/model.xml", "log.csv")["summary"]["nominal"] < 0.1
