"""`check` compares a shift with a fresh compile and with a tiny shift, and gives only advice that it has tried."""

import gymnasium
import mujoco
import numpy as np
import pytest
from support import needs_latest, shared_file, shift

from simshift import check, make_robust
from simshift.backends.mujoco import constants, linked

BRIEFLY = {"episodes": 2, "steps": 30}


def saved(folder, xml):
    (folder / "model.xml").write_text(xml)
    return folder / "model.xml"


@needs_latest
def test_a_derived_value_that_stays_behind_is_found_by_the_fresh_compile(tmp_path, monkeypatch):
    path = saved(
        tmp_path,
        """<mujoco>
          <worldbody><body><joint name="j" type="slide" range="-0.01 0.01"/><geom size="0.1"/></body></worldbody>
          <actuator><position joint="j" kp="900" inheritrange="1"/></actuator>
        </mujoco>""",
    )
    shifts = [shift("scale", "joint_limit_lower", index="j", factor=0.5)]
    assert check(path, shifts, **BRIEFLY).findings[0].verdict == "live"
    monkeypatch.setattr(linked.Limit, "follow", lambda *arguments: None)
    (finding,) = check(path, shifts, **BRIEFLY).findings
    assert finding.verdict == "partial" and "gives another 'actuator_ctrlrange'" in finding.cause


@needs_latest  # MuJoCo 3.3 leaves this task's values alone, so there is nothing to find.
def test_a_write_that_disturbs_the_task_is_found_by_the_tiny_shift(monkeypatch):
    pytest.importorskip("gymnasium_robotics", reason="needs the extra 'robotics'")
    shifts = [shift("uniform", "body_mass_inertia", index="robot0:gripper_link")]
    assert check("FetchReach-v4", shifts, **BRIEFLY).findings[0].verdict == "live"
    monkeypatch.setattr(constants, "_differences", lambda task, derived: {})
    (finding,) = check("FetchReach-v4", shifts, **BRIEFLY).findings
    assert finding.verdict == "unstable" and "even a change of" in finding.cause


def test_a_model_starts_from_its_keyframes_mocap_position_and_activation(tmp_path):
    path = saved(
        tmp_path,
        """<mujoco>
          <worldbody>
            <body mocap="true" pos="5 0 0"><geom name="tray" type="box" size="1 1 0.05"/></body>
            <body pos="0 0 0.15"><freejoint/><geom type="box" size="0.1 0.1 0.1" friction="0.1"/></body>
            <body pos="0 9 0"><joint name="rail" type="slide" axis="1 0 0"/><geom size="0.1"/></body>
          </worldbody>
          <actuator><general name="held" joint="rail" dyntype="integrator" ctrlrange="0 1e-30"/></actuator>
          <keyframe><key mpos="0 0 0" act="5"/></keyframe>
        </mujoco>""",
    )
    shifts = [shift("uniform", "geom_friction", index="tray", low=0.2, high=1), shift("uniform", "actuator_gear")]
    assert [finding.verdict for finding in check(path, shifts, **BRIEFLY).findings] == ["live", "live"]


def test_no_correction_takes_factors_for_metres():
    (finding,) = check("Hopper-v5", [shift("uniform", "body_com", index="torso")], **BRIEFLY).findings
    env = make_robust("Hopper-v5", finding.corrected, seed=0)
    env.reset()
    assert finding.verdict == "inert" and np.linalg.norm(env.unwrapped.model.body("torso").ipos) < 0.25


def test_a_small_budget_gives_no_advice_to_drop_entities():
    path = shared_file("robots/g1/scene.xml")
    (finding,) = check(path, [shift("uniform", "actuator_kp", index="all")], episodes=2, steps=2).findings
    assert finding.inert_entities and finding.corrected == [] and "--steps" in finding.cause


def test_a_spread_of_zero_is_skipped():
    model = mujoco.MjModel.from_xml_path(gymnasium.make("Hopper-v5").unwrapped.fullpath)
    shifts = [shift("gauss", "dof_damping", index="leg_joint", sigma=0), shift("uniform", "gravity")]
    result = check(model, shifts, **BRIEFLY)
    assert result and [finding.verdict for finding in result.findings] == ["skipped", "live"]
