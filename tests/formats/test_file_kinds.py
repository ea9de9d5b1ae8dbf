"""A file that is given to the wrong reader gets a message that names its format."""

import pytest
from support import shared_file

from simshift import ADR, ShiftError, ShiftWarning, check, load_config, load_shifts, make_env
from simshift.formats.convert import convert
from simshift.formats.grid import load_grid

RULE = "{range: [1, 2], operation: scaling, distribution: uniform}"
OMNI_RULE = "{on_reset: {operation: additive, distribution: gaussian, distribution_parameters: [0, 0.1]}}"
SHIFT = "{target: action, mode: gauss}"
READERS = {
    "shifts": load_shifts,
    "convert": convert,
    "grid": load_grid,
    "card": make_env,
    "config": load_config,
    "adr": ADR.from_file,
    "check": lambda path: check("Pendulum-v1", path),
}
SHIFT_READERS = "shifts convert check adr"
# What the message must say, the file, and the readers that take it.
FILES = [
    ("a shift file", f"shifts: [{SHIFT}]", f"{SHIFT_READERS} grid"),
    ("a shift file", f"[{SHIFT}]", f"{SHIFT_READERS} grid"),
    ("an evaluation grid", "episodes: 2\ngrid: [{name: nominal}]", "grid check"),
    ("an evaluation grid", f"[{{name: noisy, shifts: [{SHIFT}]}}]", "grid check"),
    ("a task card", "name: p\nenv_id: Pendulum-v1\nscore: {min: 0, max: 1}", "card"),
    ("a RobustRLlib configuration", f"env_id: Pendulum-v1\nshifts: [{SHIFT}]", "config convert"),
    ("a LocoMuJoCo", "Joints: {knee: {damping: {sigma: 1}}}", SHIFT_READERS),
    ("an IsaacGymEnvs", f"name: Ant\ntask: {{randomization_params: {{actions: {RULE}}}}}", SHIFT_READERS),
    (
        "an OmniIsaacGymEnvs",
        f"physics_engine: physx\ndomain_randomization: {{randomization_params: {{actions: {OMNI_RULE}}}}}",
        "",
    ),
    ("an OmniIsaacGymEnvs", f"randomize: True\nrandomization_params: {{observations: {OMNI_RULE}}}", ""),
    ("an OmniIsaacGymEnvs", "task: {name: Ant, domain_randomization: {randomize: False}}", ""),
    (
        "an Isaac Lab",
        "sim: {gravity: !!python/tuple [0, 0, -9.81]}\ndecimation: 4\nactions: {}\nobservations: {}\nevents: {}",
        "",
    ),
    ("an Isaac Lab", "scene: {num_envs: 8}\nactions: {}\nobservations: {policy: {}}\nevents: {push: {}}", ""),
    ("a Unitree deployment", "policy_path: motion.pt\nkps: [100]\nkds: [2]", ""),
    ("a Unitree deployment", "joint_ids_map: [0]\nstep_dt: 0.02\nactions: {}\nobservations: {}", ""),
    ("a robot card", "format: 1\nname: Go1\nmodel: scene.xml\ncontrol_dt: 0.02\naction: {scale: 0.5}", "card"),
    ("a training configuration", "defaults: [AntPPO]\nparams: {algo: {name: a2c_continuous}}", ""),
    ("a training configuration", "task: hopper.yaml\nalgorithm: sac\nseed: 0", ""),
    ("a training configuration", "Hopper-v5: {n_timesteps: 1000, policy: MlpPolicy}", ""),
    ("XML", '<mujoco model="ant">\n  <!-- note: a: b -->\n</mujoco>', ""),
]


@pytest.fixture
def write(tmp_path):
    def write(text, name="given.yaml"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.mark.parametrize(("name", "text", "takers"), FILES, ids=[name for name, _, _ in FILES])
def test_every_other_reader_names_the_format(write, name, text, takers):
    for reader in READERS.keys() - set(takers.split()):
        with pytest.raises(ShiftError, match=rf"given\.yaml: this is {name}"):
            READERS[reader](write(text))


@pytest.mark.parametrize("reader", [reader for reader in READERS if reader != "adr"])
@pytest.mark.parametrize("text", ["", "# only a comment\n"])
def test_an_empty_file_is_called_empty(write, reader, text):
    with pytest.raises(ShiftError, match="the file is empty"):
        READERS[reader](write(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"shift: [{SHIFT}]", "Did you mean 'shifts'"),
        (SHIFT, "a single shift"),
        ("Defaults: {Joints: {damping: {sigma: 0.1}}}", "Did you mean 'Default'"),
        ("Defaults: {}\nJoints: {knee: {armature: {sigma: 0.1}}}", "Did you mean 'Default'"),
        ("Joint: {knee: {armature: {sigma: 0.1}}}", "Did you mean 'Joints'"),
        ("randomise_gravity: true", "Did you mean 'randomize_gravity'"),
        (f"tasks: {{randomization_params: {{actions: {RULE}}}}}", "Did you mean 'task'"),
        (f"physics_engine: physx\ndr: {{randomization_params: {{actions: {RULE}}}}}", "line 2: .*unknown key 'dr'"),
        (f"task: {{randomisation_params: {{actions: {RULE}}}}}", "Did you mean 'randomization_params'"),
        (f"task: {{randomize: True}}\nrandomization_params: {{actions: {RULE}}}", "line 2: .*stands outside"),
        (f"task:\n  randomization_params:\n  actions: {RULE}", "line 3: .*stands outside"),
        (f"actor_param: {{ant: {{scale: {RULE}}}}}", "Did you mean 'actor_params'"),
        ("name: arm\nbase: link0\njoints: [a, b]", "no known format"),
        ("task: hopper\nsteps: 1000", "no known format"),
        ("task: {name: hopper}", "no known format"),
        ("defaults: [_self_]\nsteps: 1000", "known format"),
    ],
)
def test_a_misspelt_or_misplaced_section_is_an_error(write, text, message):
    with pytest.raises(ShiftError, match=message):
        load_shifts(write(text))


@pytest.mark.parametrize(
    "text",
    [
        "Default:\nJoints:",
        "physics_engine: physx\ntask: {randomize: False}",
        "task: {randomization_params: {frequency: 10}}",
    ],
)
def test_a_foreign_file_without_rules_says_so(write, text):
    with pytest.warns(ShiftWarning, match="(LocoMuJoCo|IsaacGymEnvs) file declares no shifts"):
        assert load_shifts(write(text)) == []


def test_a_format_that_shows_only_through_defaults_is_named(write):
    write("domain_randomization: {randomize: True}", "Base.yaml")
    with pytest.raises(ShiftError, match="this is an OmniIsaacGymEnvs"):
        load_shifts(write("defaults: [Base, _self_]\nenv: {numEnvs: 8}"))


@pytest.mark.filterwarnings("ignore::simshift.ShiftWarning")
@pytest.mark.parametrize(
    ("pattern", "refusal"),
    [
        ("**/isaacgym/*.yaml", None),
        ("**/locomujoco/*.yaml", None),
        ("logs/*/vary.yaml", None),
        ("**/robustrllib/*.yaml", "an evaluation grid"),
        ("robustrllib/task/*.yaml", "a task card"),
        ("robots/*/robot.yaml", "a robot card"),
        ("robots/*/unitree_deploy.yaml", "a Unitree deployment file"),
        ("robots/*/scene.xml", "XML"),
        ("robots/go1/policy.onnx", "an ONNX model"),
        ("logs/hopper/train/*.csv", "a CSV table"),
    ],
)
def test_real_files_give_shifts_or_have_their_format_named(pattern, refusal):
    paths = list(shared_file("").glob(pattern))
    assert paths
    for path in paths:
        if refusal is None:
            assert load_shifts(path)
        else:
            with pytest.raises(ShiftError, match=f"this is {refusal}"):
                load_shifts(path)
