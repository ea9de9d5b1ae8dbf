"""An adapter's optional methods: each one that an error names is documented and enough, and overrides are called."""

import copy
import re
from types import SimpleNamespace

import numpy as np
import pytest
from support import ROOT, hopper, noise, shift, signal

from simshift import Randomizer, ShiftError, ShiftWarning
from simshift.adapters import DynamicsAdapter, MujocoDynamicsAdapter, Row, TableAdapter
from simshift.adapters.template import TemplateDynamicsAdapter

HEAVY = shift("scale", "body_mass", index="hip", factor=2)
ALL_HEAVY = shift("scale", "body_mass", index="all", factor=2)
MANUAL = (ROOT / "docs" / "add-a-simulator.md").read_text()


class Minimal(DynamicsAdapter):
    def __init__(self):
        self.nominal, self.written, self.calls = {"body_mass": 2.0, "timestep": 0.01}, {}, []

    def list_params(self):
        return list(self.nominal)

    def get_nominal(self, param, index=None):
        return self.nominal[param]

    def set_param(self, param, value, index=None):
        self.written[param, index] = value


# Each method notes a number that shows the shift's effect. `scale` has no default here, which must work too.
OPTIONAL = {
    "read": lambda self, param, index=None: (self.calls.append(1), self.written.get((param, index), 2.0))[1],
    "inject_state_noise": lambda self, rng, q_sigma, v_sigma, scale: self.calls.append(q_sigma * scale),
    "apply_force": lambda self, body, force: self.calls.append(force[0]),
    "kick": lambda self, worlds, bodies, velocities: self.calls.append((*bodies.names, velocities[0][0])),
    "substeps": lambda self: 4,
    "set_substeps": lambda self, worlds, counts: self.calls.append(counts[0]),
}


def adapter_with(**methods):
    return type("Mine", (Minimal,), methods)()


def take_two_steps(adapter, shifts):
    randomizer = Randomizer(adapter, shifts, seed=0)
    randomizer.resample()
    randomizer.step()
    randomizer.step()


@pytest.mark.parametrize(
    ("spec", "effect"),
    [
        (shift("translate", "body_mass", offset=1), 1),
        (noise(sigma=0.1), 0.1),
        (shift("push", body="hip", interval=1, duration=1, force=7, direction=[1, 0, 0]), 7),
        (shift("kick", body="hip", interval=1, velocity=3, direction=[1, 0, 0]), ("hip", 3)),
        (signal("latency", "substep", dt0=0.09, lambda_low=1e9, lambda_high=1e9), 9),
    ],
    ids=["translate", "transition", "push", "kick", "substep"],
)
def test_the_methods_that_an_error_names_are_documented_and_enough(spec, effect):
    with pytest.raises(ShiftError, match="needs the method") as error:
        Randomizer(Minimal(), [spec])
    named = re.findall(r"method '(\w+)'", str(error.value))
    assert [name for name in named if f"`{name}(" not in MANUAL] == []
    adapter = adapter_with(**{name: OPTIONAL[name] for name in named})
    take_two_steps(adapter, [spec])
    assert effect in adapter.calls


def test_the_second_method_of_a_pair_is_asked_for():
    with pytest.raises(ShiftError, match="needs the method 'substeps' for"):
        Randomizer(adapter_with(set_substeps=OPTIONAL["set_substeps"]), [signal("latency", "substep")])


def test_the_engines_own_call_may_stand_in_for_the_simple_method():
    adapter = adapter_with(push=lambda self, worlds, bodies, forces, source: self.calls.append(forces[0][0]))
    take_two_steps(adapter, [shift("push", body="hip", interval=1, force=7, direction=[1, 0, 0])])
    assert adapter.calls == [7, 7]


def test_implements_sees_methods_of_the_class_and_of_the_instance():
    adapter = adapter_with(kick=OPTIONAL["kick"])
    adapter.reset_all = adapter.written.clear
    found = [name for name in ("kick", "reset_all", "read", "apply", "no_such_method") if adapter.implements(name)]
    assert found == ["kick", "reset_all"]


def test_a_default_index_is_used_without_entity_names():
    adapter = adapter_with(default_index=lambda self, param: "hip")
    take_two_steps(adapter, [shift("scale", "body_mass", factor=2)])
    assert adapter.written == {("body_mass", "hip"): 4.0}


def test_a_table_looks_its_entities_up_no_more_often_when_there_are_more():
    def lookups(count):
        links, calls = {f"link{at}": SimpleNamespace(mass=1.0) for at in range(count)}, []
        row = Row.attribute("mass", lambda sim: calls.append(sim) or links)
        take_two_steps(TableAdapter(SimpleNamespace(), {"body_mass": row}), [ALL_HEAVY])
        assert {link.mass for link in links.values()} == {2}
        return len(calls)

    assert lookups(60) == lookups(20)


def test_a_setter_may_rebuild_the_entities():
    sim = SimpleNamespace(links={name: SimpleNamespace(mass=1.0) for name in "abcdefghijklmnopqrst"})

    def set_and_rebuild(link, mass):
        link.mass = mass
        sim.links = copy.deepcopy(sim.links)

    row = Row(lambda link: link.mass, set_and_rebuild, lambda sim: sim.links)
    take_two_steps(TableAdapter(sim, {"body_mass": row}), [ALL_HEAVY])
    assert [link.mass for link in sim.links.values()] == [2] * 20


def test_many_worlds_need_write():
    with pytest.raises(ShiftError, match="3 worlds.*'write'"):
        Randomizer(adapter_with(num_worlds=3), [HEAVY])


def test_an_overridden_apply_is_called_once_for_each_write():
    joint = SimpleNamespace(name="hip", torque_limit=1.0, damping=1.0, static_friction=1.0, link_mass=2.0)
    sim = SimpleNamespace(physics=SimpleNamespace(gravity_z=-9.81, dt=0.01), robot=SimpleNamespace(joints=[joint]))
    inverses = []

    class KeepsInverse(TemplateDynamicsAdapter):
        def apply(self, param, **keys):
            super().apply(param, **keys)
            inverses.append(1 / joint.link_mass)

    adapter = KeepsInverse(sim)
    randomizer = Randomizer(adapter, [HEAVY])
    randomizer.resample()
    randomizer.restore()
    adapter.apply("body_mass", factor=4, index="hip")
    assert inverses == [0.25, 0.5, 0.125]


@pytest.mark.parametrize(
    ("direct", "called"),
    [("apply", "write"), ("set_param", "write"), ("get_nominal", "select"), ("read", "read_selection")],
)
def test_an_override_that_shifts_bypass_is_reported(direct, called):
    def subclass(*methods):
        def forward(name):
            return lambda *arguments, **keys: getattr(MujocoDynamicsAdapter, name)(*arguments, **keys)

        return type("Mine", (MujocoDynamicsAdapter,), {name: forward(name) for name in methods})(hopper())

    gravity = [shift("uniform", "gravity")]
    with pytest.warns(ShiftWarning, match=f"Mine overrides '{direct}'.*Override '{called}'"):
        Randomizer(subclass(direct), gravity)
    assert f"`{called}(" in MANUAL
    nominal, adapter = hopper().opt.gravity[2], subclass(direct, called, "apply_force")
    Randomizer(adapter, gravity, seed=0).resample()
    assert not np.isclose(adapter.read("gravity"), nominal)
