"""Plugging in a simulator: the template, registration, the optional methods and the conformance check."""

import copy
import pickle
import subprocess
import sys
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from support import Echo, noise, shift, trajectory

from simshift import Randomizer, ShiftError, build_pipeline
from simshift.adapters import DynamicsAdapter, Row, TableAdapter, get_adapter, register_adapter, registry
from simshift.adapters.template import TemplateDynamicsAdapter
from simshift.testing import check_adapter


@pytest.fixture(autouse=True)
def no_registrations_are_left(monkeypatch):
    monkeypatch.setattr(registry, "_REGISTERED", [])


def arm():
    joints = [
        SimpleNamespace(name=name, torque_limit=torque, damping=0.5, static_friction=0.1, link_mass=mass)
        for name, torque, mass in (("shoulder_pan", 10, 2.0), ("elbow", 6, 1.0))
    ]
    return SimpleNamespace(physics=SimpleNamespace(gravity_z=-9.81, dt=0.01), robot=SimpleNamespace(joints=joints))


def torques(sim):
    return [joint.torque_limit for joint in sim.robot.joints]


def test_the_template():
    sim = arm()
    adapter = TemplateDynamicsAdapter(sim)
    adapter.apply("gravity", factor=1.2)
    adapter.apply("actuator_gear", factor=0.8, index="elbow")
    TemplateDynamicsAdapter(sim).apply("actuator_gear", factor=0.5, index=1)
    assert (sim.physics.gravity_z, torques(sim)) == (pytest.approx(-11.772), [10, 3])
    assert adapter.read("actuator_gear", "all").tolist() == [10, 3]
    adapter.reset_all()
    assert (sim.physics.gravity_z, torques(sim)) == (-9.81, [10, 6])
    assert len(adapter.list_params()) == 6


def test_the_template_keeps_each_entitys_nominal_and_refuses_bad_input():
    sim = arm()
    adapter = TemplateDynamicsAdapter(sim)
    Randomizer(
        adapter,
        [
            shift("scale", "actuator_gear", index="all", factor=2),
            shift("set", "body_mass", index="el*", value=4),
        ],
    ).resample()
    assert (torques(sim), sim.robot.joints[1].link_mass) == ([20, 12], 4)
    for arguments, message in (
        (("body_mass", -1, "all"), "above 0"),
        (("body_mass", 1, "elbo"), "Did you mean 'elbow'"),
        (("gravity", 1, "elbow"), "only one 'gravity'"),
        (("mass", 1), "Did you mean 'body_mass'"),
    ):
        with pytest.raises(ShiftError, match=message):
            adapter.set_param(*arguments)
    assert adapter.read("body_mass", "all").tolist() == [2, 4]


class Spring(gymnasium.Env):
    """A mass on a spring, whose model is rebuilt at each reset and which keeps the inverse of its mass."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, rebuilds=True):
        self.rebuilds, self.pushed = rebuilds, 0.0
        self._build()

    def _build(self):
        self.model = {"body_mass": 3.0, "inverse_mass": 1 / 3.0, "stiffness": 7.0}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.rebuilds:
            self._build()
        self.state = self.np_random.uniform(-1, 1, 2)
        return self.state.copy(), {}

    def step(self, action):
        self.state[1] += (
            0.1 * (action[0] + self.pushed - self.model["stiffness"] * self.state[0]) * self.model["inverse_mass"]
        )
        self.state[0] += 0.1 * self.state[1]
        return self.state.copy(), 0.0, False, False, {}


class ThreeMethods(DynamicsAdapter):
    def __init__(self, env):
        self.env, self.nominal = env, dict(env.model)

    def list_params(self):
        return ["body_mass", "stiffness"]

    def get_nominal(self, param, index=None):
        return self.nominal[param]

    def set_param(self, param, value, index=None):
        self.model[param] = value
        self.model["inverse_mass"] = 1 / self.model["body_mass"]

    @property
    def model(self):
        return self.env.model


class Complete(ThreeMethods):
    def read(self, param, index=None):
        return self.model[param]

    def reset_all(self):
        self.model.update(self.nominal)

    def inject_state_noise(self, rng, q_sigma, v_sigma, scale=1.0):
        self.env.state += rng.normal(0, [q_sigma * scale, v_sigma * scale])

    def apply_force(self, body, force):
        self.env.pushed = {"mass": force[0]}[body]


@pytest.mark.parametrize(
    "spec",
    [
        shift("scale", "body_mass", factor=2, schedule={"type": "sine", "start": 1, "end": 2, "period": 9}),
        shift("set", "body_mass", value=5),
        *(shift(mode, "body_mass") for mode in ("uniform", "loguniform", "gauss")),
        shift("choice", "stiffness", values=[2, 3]),
    ],
    ids=lambda spec: spec.mode,
)
def test_three_methods_serve_every_parameter_mode_through_rebuilds(spec):
    register_adapter(Spring, ThreeMethods)
    env = build_pipeline(Spring(), [spec], 0)
    for _ in range(3):
        (draw,) = env.reset()[1]["shifts"].values()
        nominal = {"set": 1, "scale": 4.5, "choice": 7}.get(spec.mode, 3)
        assert env.unwrapped.model[spec.params["param"]] == pytest.approx(nominal * draw)
    assert not np.array_equal(trajectory(env), trajectory(Spring()))


NEEDS = [
    (shift("translate", "stiffness", offset=1), "read"),
    (noise(sigma=0.1), "inject_state_noise"),
    (shift("push", body="mass", interval=3, duration=1), "apply_force"),
]


@pytest.mark.parametrize(("spec", "method"), NEEDS)
def test_a_missing_method_is_named_at_build_and_with_it_the_shift_works(spec, method):
    register_adapter(Spring, ThreeMethods)
    with pytest.raises(ShiftError, match=f"ThreeMethods needs the method '{method}'"):
        build_pipeline(Spring(), [spec])
    register_adapter(lambda env: hasattr(env, "pushed"))(Complete)
    first, second = (trajectory(build_pipeline(Spring(), [spec], 0)) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert not np.array_equal(first, trajectory(Spring()))


def test_pushes_add_up_and_an_unknown_body_is_refused():
    register_adapter(Spring, Complete)
    always = {"body": "mass", "interval": 1, "direction": [1, 0, 0]}
    env = build_pipeline(Spring(), [shift("push", force=1, **always), shift("push", force=2, **always)])
    env.reset()
    env.step([0])
    assert env.unwrapped.pushed == 3
    with pytest.raises(ShiftError, match="'torso' cannot be pushed"):
        build_pipeline(Spring(), [shift("push")])


@pytest.mark.parametrize("copier", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_nominals_are_taken_once_even_by_an_adapter_that_notes_them_itself(copier):
    register_adapter(Spring, Complete)
    env = build_pipeline(Spring(rebuilds=False), [shift("scale", "body_mass", factor=2)])
    for _ in range(3):
        env.reset()
        assert (env.unwrapped.model["body_mass"], get_adapter(env).get_nominal("body_mass")) == (6, 3)
        env = copier(env)


def test_a_registered_adapter_is_asked_before_the_bundled_ones():
    class Mine(TemplateDynamicsAdapter):
        accepts = staticmethod(lambda env: hasattr(env, "init_qpos"))

        def __init__(self, env):
            super().__init__(arm())

    register_adapter(Mine)
    assert isinstance(get_adapter(gymnasium.make("Hopper-v5")), Mine)
    with pytest.raises(ShiftError, match=r"no adapter knows Spring.*register_adapter\(Spring, YourAdapter\)"):
        build_pipeline(Spring(), [shift("scale", "gravity")])


def test_an_installed_package_brings_its_adapter_and_a_broken_one_is_reported(tmp_path):
    (tmp_path / "plug.py").write_text(
        "from simshift.adapters import Row, TableAdapter\n"
        "class Sim:\n    mass = 2.0\n"
        "class Plug(TableAdapter):\n"
        "    accepts = staticmethod(lambda sim: isinstance(sim, Sim))\n"
        "    def __init__(self, sim):\n        super().__init__(sim, {'body_mass': Row.attribute('mass')})\n"
    )
    (info := tmp_path / "plug-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plug\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[simshift.adapters]\nbroken = missing:Adapter\nplug = plug:Plug\n")
    program = (
        "import plug, simshift; sim = plug.Sim();"
        "simshift.adapters.get_adapter(sim).apply('body_mass', factor=3); print(sim.mass)"
    )
    result = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert result.stdout == "6.0\n"
    assert "'missing:Adapter' is left out" in result.stderr


class ForgetsTheInverse(Complete):
    def set_param(self, param, value, index=None):
        self.model[param] = value


class Compounds(Complete):
    def get_nominal(self, param, index=None):
        return self.model[param]


class KeepsTheOldModel(Complete):
    def __init__(self, env):
        super().__init__(env)
        self.kept = env.model

    @property
    def model(self):
        return self.kept


class RestoresRoughly(Complete):
    def reset_all(self):
        self.model.update({key: float(np.float32(value)) for key, value in self.nominal.items()})


@pytest.mark.parametrize("adapter", [ThreeMethods, Complete])
@pytest.mark.parametrize("rebuilds", [False, True])
def test_the_check_passes_a_sound_adapter(adapter, rebuilds):
    register_adapter(Spring, adapter)
    assert check_adapter(lambda: Spring(rebuilds)) == {"body_mass": "ok", "stiffness": "ok"}


@pytest.mark.parametrize(
    ("adapter", "message"),
    [
        (ForgetsTheInverse, "body_mass: the motion does not change"),
        (Compounds, "body_mass: factors compound"),
        (KeepsTheOldModel, "body_mass: the shift is lost at reset"),
        (RestoresRoughly, "body_mass: reset_all is not exact"),
    ],
)
def test_the_check_names_each_kind_of_fault(adapter, message):
    register_adapter(Spring, adapter)
    with pytest.raises(AssertionError, match=message):
        check_adapter(Spring)


class Arm(gymnasium.Env):
    """A simulator of the shape that the template is written for."""

    observation_space = action_space = gymnasium.spaces.Box(-1e9, 1e9, (2,))

    def __init__(self):
        vars(self).update(vars(arm()))

    def reset(self, *, seed=None, options=None):
        self.speeds = np.ones(2)
        return self.speeds, {}

    def step(self, action):
        drive = [
            (j.torque_limit * np.tanh(a) - j.damping * v - j.static_friction * np.sign(v)) / j.link_mass
            for j, a, v in zip(self.robot.joints, action, self.speeds, strict=True)
        ]
        self.speeds = self.speeds + self.physics.dt * (np.array(drive) + self.physics.gravity_z)
        return self.speeds, 0.0, False, False, {}


def test_the_template_passes_the_check():
    register_adapter(Arm, TemplateDynamicsAdapter)
    assert set(check_adapter(Arm).values()) == {"ok"}


@pytest.mark.parametrize(
    ("task", "steps", "at_least"),
    [
        ("Hopper-v5", 100, 25),
        ("CartPole-v1", 20, 11),
        ("Pendulum-v1", 20, 11),
        ("Acrobot-v1", 20, 11),
        ("MountainCar-v0", 20, 3),
        ("MountainCarContinuous-v0", 20, 3),
        ("LunarLander-v3", 200, 9),
        ("BipedalWalker-v3", 40, 5),
        ("CarRacing-v3", 25, 5),
    ],
)
@pytest.mark.slow
def test_every_bundled_adapter_passes_the_check(task, steps, at_least):
    if task.startswith(("Lunar", "Bipedal", "CarRacing")):
        pytest.importorskip("Box2D", reason="needs the extra 'box2d'")
    report = check_adapter(lambda: gymnasium.make(task), steps=steps)
    assert list(report.values()).count("ok") >= at_least, report


class ByPosition(DynamicsAdapter):
    """Leaves names and "all" to the library."""

    def __init__(self, env):
        self.joints = env.robot.joints

    def list_params(self):
        return ["Mass"]

    def entity_names(self, param):
        return [joint.name for joint in self.joints]

    def get_nominal(self, param, index=None):
        return [2.0, 1.0][index]

    def set_param(self, param, value, index=None):
        self.joints[index].link_mass = value


class DeafElbow(ByPosition):
    def set_param(self, param, value, index=None):
        if index == 0:
            super().set_param(param, value, index)


def test_the_check_tries_each_listed_entity():
    register_adapter(Arm, ByPosition)
    assert check_adapter(Arm) == {"Mass": "ok"}
    register_adapter(Arm, DeafElbow)
    with pytest.raises(AssertionError, match="Mass: for 'elbow', the motion does not change"):
        check_adapter(Arm)
    assert check_adapter(Arm, inert=["Mass[elbow]"]) == {"Mass": "ok"}
    with pytest.raises(ShiftError, match="expected a function"):
        check_adapter(Arm())


class BuiltInReset(Echo):
    def reset(self, **arguments):
        self.model = {"body_com": np.array([1.0, 2.0, 3.0])}
        self.observed = 0
        return super().reset(**arguments)

    def _get_obs(self):
        self.observed += 1
        return np.zeros(2)


class KnowsItsNominals(DynamicsAdapter):
    def __init__(self, env):
        self.env = env

    def list_params(self):
        return ["body_com"]

    def get_nominal(self, param, index=None):
        return np.array([1.0, 2.0, 3.0])

    def set_param(self, param, value, index=None):
        self.env.model[param] = value


@pytest.mark.parametrize(("factor", "observed_again"), [(2, 1), (1, 0)])
def test_three_methods_on_a_model_that_only_reset_builds(factor, observed_again):
    register_adapter(BuiltInReset, KnowsItsNominals)
    env = build_pipeline(BuiltInReset(), [shift("scale", "body_com", component=c, factor=factor) for c in "xy"])
    for _ in range(2):
        env.reset()
        assert env.unwrapped.model["body_com"].tolist() == [factor, 2 * factor, 3]
        assert env.unwrapped.observed == observed_again


def test_a_nominal_that_cannot_be_read_yet_names_the_remedy():
    with pytest.raises(ShiftError, match=r"call reset\(\) once before"):
        TableAdapter(BuiltInReset(), {"body_com": Row(lambda env: env.model["body_com"], None)})


class Slotted:
    __slots__ = ("gravity",)


def test_a_simulator_without_attributes_of_its_own_keeps_one_nominal():
    slotted, mapping = Slotted(), {"gravity": -10}
    slotted.gravity = -10
    for _ in range(2):
        TableAdapter(slotted, {"gravity": Row.attribute("gravity")}).apply("gravity", factor=2)
        row = Row(lambda sim: sim["gravity"], lambda sim, value: sim.update(gravity=value))
        TableAdapter(mapping, {"gravity": row}).apply("gravity", factor=2)
    assert slotted.gravity == mapping["gravity"] == -20


def test_a_direct_write_is_copied_and_does_not_become_the_nominal():
    register_adapter(Spring, Complete)
    env = build_pipeline(Spring(), [])
    get_adapter(env).apply("body_mass", factor=2)
    twin = copy.deepcopy(env)
    assert (twin.unwrapped.model["body_mass"], get_adapter(twin).get_nominal("body_mass")) == (6, 3)
