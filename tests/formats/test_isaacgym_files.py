"""Reading IsaacGymEnvs' files, and converting files."""

import warnings

import numpy as np
import pytest
from support import shared_file

from simshift import ShiftError, ShiftWarning, load_shifts, make_robust
from simshift.cli import main
from simshift.formats.isaacgym.properties import GROUPS
from simshift.spec.vocabulary import VOCABULARY

TASK = """\
env: {controlFrequencyInv: 2, numEnvs: "${resolve_default:4096,${...num_envs}}"}
task:
  randomize: True
  randomization_params:
    frequency: 1_0
    actions: {range: [0, 1e-2], range_correlated: [0, .001], operation: additive, distribution: gaussian}
    actor_params:
      robot:
        color: True
        rigid_body_properties:
          mass:
            range: [0.5, 1.5]
            operation: scaling
            distribution: uniform
            schedule: linear
            schedule_steps: 100
"""
RULE = "{range: [1, 2], operation: scaling, distribution: uniform}"
MASS = "task.randomization_params.actor_params.robot.rigid_body_properties.mass"


@pytest.fixture
def write(tmp_path):
    def write(text, name="Task.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.mark.filterwarnings("ignore::simshift.ShiftWarning")
@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("AllegroHand", 13),
        ("AllegroHandDextremeADR", 17),
        ("AllegroHandDextremeManualDR", 19),
        ("AllegroKuka", 12),
        ("Ant", 8),
        ("Anymal", 11),
        ("Humanoid", 11),
        ("HumanoidAMP", 11),
        ("ShadowHand", 15),
    ],
)
def test_each_real_file_loads_and_converts_to_equal_shifts(name, count, tmp_path):
    path = shared_file(f"isaacgym/{name}.yaml")
    shifts = load_shifts(path)
    main_ok(["convert", str(path), "--out", str(tmp_path / "ours.yaml")])
    assert len(shifts) == count
    assert load_shifts(tmp_path / "ours.yaml") == shifts


def main_ok(arguments, code=0):
    with pytest.raises(SystemExit) as caught:
        main(arguments)
    assert caught.value.code == code


def test_frames_become_control_steps_except_for_an_actors_frequency(write):
    actions, _, mass = load_shifts(write(TASK))
    assert (actions.params["correlated"]["resample"], mass.params["resample"], mass.schedule["t1"]) == (5, 10, 50)
    assert actions.params["sigma"] == 0.01


def test_the_bare_block_means_the_same(write):
    whole = TASK.partition("\n")[2]
    bare = whole.partition("randomization_params:\n")[2]
    assert load_shifts(write(bare)) == load_shifts(write(f"randomization_params:\n{bare}")) == load_shifts(write(whole))


def test_every_property_has_a_parameter(write):
    groups = {group: ", ".join(f"{name}: {RULE}" for name in names) for group, names in GROUPS.items()}
    text = "".join(f"    {group}: {{{rules}}}\n" for group, rules in groups.items())
    shifts = load_shifts(write(f"actor_params:\n  robot:\n{text}"))
    assert len(shifts) == 21
    assert all(spec.params["param"] in VOCABULARY for spec in shifts)


def test_defaults_merge_in_their_order_and_errors_name_the_right_file(write):
    write(TASK, "Base.yaml")
    write("controlFrequencyInv: 5", "env/slow.yaml")
    own = "task: {randomization_params: {frequency: 30}}"
    for order, resample, frames in [("Base, _self_", 30, 2), ("_self_, Base", 10, 2), ("Base, {env: slow}", 30, 5)]:
        mass = load_shifts(write(f"defaults: [{order}]\n{own}"))[-1]
        assert (mass.params["resample"], mass.schedule["t1"]) == (resample, 100 / frames)
    write(TASK.replace("scaling", "times"), "Base.yaml")
    with pytest.raises(ShiftError, match=r"Base\.yaml: line 13"):
        load_shifts(write(f"defaults: [Base]\n{own}"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("schedule: linear", "schedule: lineal", f"line 15: {MASS}.schedule: .*linear"),
        ("distribution: uniform", "distribution: normal", f"line 14: {MASS}.distribution: .*'gaussian'"),
        ("operation: additive", "operation: plus", "line 6: .*actions.operation: .*'additive'"),
        ("distribution: gaussian", "distribution: loguniform", "line 6: .*actions.distribution"),
        ("schedule_steps: 100", "schedule_steps: 0", f"line 11: {MASS}: .*above 0"),
        ("schedule_steps: 100", "num_bucket: 3", "line 16: .*Did you mean 'num_buckets'"),
        ("schedule_steps: 100", "", "line 11: .*needs 'schedule_steps'"),
        ("[0.5, 1.5]", "[0,5, 1,5]", "line 12: .*with a point"),
        ("[0.5, 1.5]", "[1.5, 0.5]", "line 11: .*empty"),
        ("[0.5, 1.5]", "[0.5, .nan]", "line 12: .*finite"),
        ("[0.5, 1.5]", "${..mass_range}", "line 11: .*only Hydra"),
        ("[0, 1e-2]", "[0, -1]", "line 6: .*standard deviation"),
        ("randomization_params", "randomisation_params", "line 4: .*Did you mean 'randomization_params'"),
        ("mass:", "mas:", "line 11: .*Did you mean 'mass'"),
        ("color: True", "color: red", "line 9: .*robot.color"),
        ("frequency: 1_0", "frequency: -1", "line 5: .*frequency"),
        ("frequency: 1_0", f"sim_params: {{dt: {RULE}}}", "line 5: .*sim_params.dt: unknown key"),
        ("frequency: 1_0", "sim_params: [gravity]", "line 5: .*must be a mapping"),
        (
            "frequency: 1_0",
            "sim_params: {gravity: {range: [0, 1], operation: additive, distribution: loguniform}}",
            "line 5: .*above 0",
        ),
        ("env:", "defaults: [Absent]\nenv:", "line 1: .*no file 'Absent.yaml'"),
        ("env:", "defaults: [Task]\nenv:", "line 1: .*circle"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*decimal comma")
def test_errors_name_the_file_the_line_and_the_key(write, old, new, message):
    with pytest.raises(ShiftError, match=rf"Task\.yaml: {message}"):
        load_shifts(write(TASK.replace(old, new)))


@pytest.mark.parametrize(
    ("old", "new", "message", "count"),
    [
        ("randomize: True", "randomize: False", "line 3: task.randomize: this is False", 3),
        ("frequency: 1_0", f"sim_params:\n    gravity: {RULE}", "line 6: .*gravity: .*not applied", 3),
        ("schedule: linear", "", "line 16: .*without 'schedule'", 3),
        ("randomize: True", "adr: {use_adr: True}", "line 3: task.adr: .*simshift.ADR", 3),
        ("env:", "defaults: [{env: absent}]\nenv:", "line 1: .*not read", 3),
        ("      robot:", f"      cube: {{scale: {RULE}}}\n      robot:", "line 7: .*pass actors=", 4),
    ],
)
def test_nothing_is_silently_ignored(write, old, new, message, count):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert len(load_shifts(write(TASK.replace(old, new)))) == count
    with pytest.warns(ShiftWarning, match=message):
        warnings.warn(caught[0].message, stacklevel=1)


def test_colour_can_be_off_and_every_section_is_optional(write):
    assert "robot.color" not in [spec.name for spec in load_shifts(write(TASK.replace("color: True", "color: False")))]
    assert [spec.name for spec in load_shifts(write(TASK.partition("    actor_params")[0]))] == ["actions"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"actors": {"robt": "torso"}}, "Did you mean 'robot'"),
        ({"actors": {"robot": 3}}, "a body's name"),
        ({"actors": "torso"}, "must map"),
        ({"unsupported": "ignore"}, "'skip'"),
    ],
)
def test_bad_arguments(write, keys, message):
    with pytest.raises(ShiftError, match=message):
        load_shifts(write(TASK), **keys)


def test_errors_at_build_name_the_line_too(write):
    with pytest.raises(ShiftError, match=r"Task\.yaml: line 11: .*must be above 0"):
        make_robust("Hopper-v5", write(TASK.replace("0.5, 1.5", "-0.5, 1.5")))


def test_errors_in_our_own_files_name_the_line(write):
    text = "shifts:\n- {target: reward, mode: gauss}\n- target: action\n  mode: gauss\n  params:\n    sigma: x\n"
    with pytest.raises(ShiftError, match=r"Task\.yaml: line 6: shift 2 .*params\.sigma"):
        load_shifts(write(text))


@pytest.mark.parametrize(
    ("text", "options", "note"),
    [
        (TASK.replace("randomize: True", "adr: {use_adr: True}"), {"robot": "thigh"}, "task.adr"),
        ("Joints: {leg_joint: {damping: {sigma: 0.1}}}", None, ""),
    ],
    ids=["isaacgym", "locomujoco"],
)
@pytest.mark.filterwarnings("ignore::simshift.ShiftWarning")
def test_a_converted_file_gives_the_same_episode(write, capsys, text, options, note):
    main_ok(["convert", str(write(text)), *(["--actor", "robot=thigh"] if options else [])])
    printed = capsys.readouterr()
    assert note in printed.err
    results = []
    for shifts in (load_shifts(write(text), options), write(printed.out, "ours.yaml")):
        env = make_robust("Hopper-v5", shifts, seed=0)
        results.append([env.reset()[1]["shifts"], env.step(np.ones(3))[0]])
    np.testing.assert_equal(*results)
    assert results[0][0]


def test_convert_lists_what_a_configuration_has_beside_shifts_and_spares_existing_files(write, capsys):
    source = write("env_id: Hopper-v5\nseed: 3\nshifts: [{target: action, mode: gauss}]")
    out = write("precious", "ours.yaml")
    main_ok(["convert", str(source), "--out", str(out)], code=2)
    assert out.read_text() == "precious"
    main_ok(["convert", str(source), "--out", str(out), "--overwrite", "--skip-unsupported"])
    assert [spec.params for spec in load_shifts(out)] == [{"optional": True}]
    notes = capsys.readouterr().err
    assert "line 1: env_id" in notes
    assert "line 2: seed" in notes
