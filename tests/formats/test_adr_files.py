"""ADR from the `adr` block of an IsaacGymEnvs task file."""

import warnings

import mujoco
import numpy as np
import pytest
from support import hopper, shadow_hand, shared_file, signal

from simshift import ADR, ShiftError, ShiftWarning, make_robust_vec
from simshift.backends.mujoco.versions import Batch

TEXT = """\
task:
  randomize: True
  randomization_params:
    frequency: 600
    observations: {range: [0, 0.01], operation: additive, distribution: uniform}
    sim_params:
      gravity: {range: [-1, 1], operation: additive, distribution: uniform}
    actor_params:
      robot:
        rigid_body_properties:
          mass: {range: [0.9, 1.1], operation: scaling, distribution: uniform, num_buckets: 10}
        dof_properties:
          damping: {range: [1, 0.1], operation: scaling, distribution: gaussian}
          armature: {range: [0.5, 2], operation: scaling, distribution: uniform, setup_only: True}
  adr:
    use_adr: True
    adr_queue_threshold_length: 2
    adr_objective_threshold_low: 0.1
    adr_objective_threshold_high: 0.5
    adr_load_from_checkpoint: False
    params:
      mass:
        range_path: actor_params.robot.rigid_body_properties.mass.range
        init_range: [1, 1]
        limits: [1, 3]
        delta: 2e-1
      gravity: {range_path: sim_params.gravity.range, init_range: [0, 0], limits: [-2, 0], delta: 1}
      lag: {init_range: [0, 0], limits: [0, 2], delta: 1, type: categorical}
"""
MASS_PATH = "actor_params.robot.rigid_body_properties.mass.range"


@pytest.fixture
def read(tmp_path):
    def read(old="", new="", **arguments):
        (tmp_path / "task.yaml").write_text(TEXT.replace(old, new))
        return ADR.from_file(tmp_path / "task.yaml", **arguments)

    return read


def test_a_file_drives_actors_and_sim_params_past_their_static_ranges(read):
    adr = read(
        shifts=[signal("latency", "buffer", name="delay")],
        params={"lag": {"shift": "delay"} | {"type": "uniform"}},
        seed=0,
    )
    envs = adr.wrap(make_robust_vec("Hopper-v5", 32, adr.shifts, max_episode_steps=1), "length")
    envs.reset()
    dampings = []
    for _ in range(80):
        info = envs.step(np.zeros((32, 3)))[4]
        dampings.append(envs.get_model(0).dof_damping[3])
    assert adr.ranges == {"mass": (1, 3), "gravity": (-2, 0), "lag": (0, 2)}
    models = [envs.get_model(world) for world in range(32)]
    factors = np.array([model.body_mass[1:] for model in models]) / hopper().body_mass[1:]
    assert np.unique(factors.round(9)) == pytest.approx(np.arange(1, 2.9, 0.2))
    assert min(model.opt.gravity[2] for model in models) == pytest.approx(-11.81)
    assert set(info["shifts"]["delay"]) == {0, 1, 2}
    # Actors are drawn in every episode, whatever the frequency.
    assert len(set(dampings)) > 30


def test_a_checkpoint_is_loaded_only_if_the_file_says_so(read):
    state = read().state_dict()
    state["params"]["mass"]["range"] = [1, 2]
    ignoring, loading = read(), read(load_ranges=True)
    with pytest.warns(ShiftWarning, match="adr_load_from_checkpoint"):
        ignoring.load_state_dict(state)
    loading.load_state_dict(state)
    assert (ignoring.ranges["mass"], loading.ranges["mass"]) == ((1, 1), (1, 2))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("mass.range", "mas.range", "line 23: .*Did you mean"),
        (MASS_PATH, "actor_params.robot.dof_properties.damping.range", "line 23: .*gaussian"),
        (MASS_PATH, "actor_params.robot.dof_properties.armature.range", "line 23: .*setup_only"),
        (MASS_PATH, "observations.range", "line 23: .*noise"),
        ("num_buckets: 10", "schedule: linear, schedule_steps: 9", "line 22: .*has a schedule"),
        ("delta: 2e-1", "detla: 1", "line 26: .*Did you mean 'delta'"),
        ("limits: [-2, 0], delta: 1", "delta: 2, delta_style: multiplicative", "line 27: .*a bound of 0"),
        ("threshold_length: 2", "threshold_length: 0", "line 17: "),
        ("high: 0.5", "high: 0", "line 15: .*is above"),
        ("  adr:", "other:", "no block 'task.adr'"),
    ],
)
def test_errors_name_the_file_and_the_line(read, old, new, words):
    with pytest.raises(ShiftError, match=f"task.yaml: .*{words}"):
        read(old, new)


def test_changes_to_a_files_parameters(read):
    assert list(read(params={"lag": None}).ranges) == ["mass", "gravity"]
    with pytest.raises(ShiftError, match="Did you mean 'mass'"):
        read(params={"mas": {"delta": 1}})
    with pytest.warns(ShiftWarning, match="line 16: .*ADR was asked for"):
        read("use_adr: True", "use_adr: False")
    with pytest.warns(ShiftWarning, match="no 'limits'"):
        read("limits: [-2, 0], ", "")


def test_the_dextreme_file_runs_on_a_hand():
    path = shared_file("isaacgym/AllegroHandDextremeADR.yaml")
    model = mujoco.MjModel.from_xml_path(str(shadow_hand()))
    adr = ADR.from_file(
        path, actors={"hand": "robot0:hand mount", "object": "object"}, unsupported="skip", queue_length=1, seed=0
    )
    assert len(adr.ranges) == 27
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        randomizer = adr.randomizer(batch := Batch(model, 64, 1))
        for _ in range(10):
            randomizer.resample()
            adr.report(None, np.full(64, 50))
    assert any("nothing has read 'cube_obs_delay_prob'" in str(warning.message) for warning in caught)
    randomizer.resample()
    ranges, block = adr.ranges, model.body("object").id
    assert ranges["object_mass"][1] > 1.2 and ranges["action_latency"][1] > 0
    # MuJoCo has no restitution, and the file freezes the other.
    assert (ranges["hand_restitution"], ranges["affine_action_scaling"]) == ((0, 0.1), (0, 0))
    factors = np.array([batch.get_model(world).body_mass[block] for world in range(64)]) / model.body_mass[block]
    assert ranges["object_mass"][0] - 1e-9 <= factors.min() < factors.max() <= ranges["object_mass"][1] + 1e-9
    assert 0 < adr.value("action_latency").max() <= ranges["action_latency"][1]
