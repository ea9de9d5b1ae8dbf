"""A write that fails halfway leaves the simulator, and the streams, as they were."""

import copy
from itertools import count
from types import SimpleNamespace

import mujoco
import numpy as np
import pytest
from support import arrays, differing, hopper, shift

from simshift import Randomizer
from simshift.adapters import DynamicsAdapter, Row, TableAdapter
from simshift.backends.mujoco.field_store import BatchStore, ModelStore
from simshift.backends.mujoco.versions import Batch

SHIFTS = [
    shift("uniform", "gravity"),
    shift("uniform", "body_mass_inertia", index="all", per_entity=True),
    shift("uniform", "geom_friction", index="all"),
]
FAILURES = pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt])


def failing(function, at, failure):
    """A function that does its work and then, on one call, fails."""
    calls = count()

    def wrapped(*arguments):
        function(*arguments)
        if next(calls) == at:
            raise failure("halfway")

    return wrapped


@FAILURES
@pytest.mark.parametrize(
    ("earlier", "method", "at"),
    [(0, "save", 0), (1, "save", 0), (1, "save", 2), (0, "set_const", 0), (1, "set_const", 0), (9, "set_const", 0)],
)
@pytest.mark.parametrize("worlds", [None, 3])
def test_mujoco(monkeypatch, worlds, earlier, method, at, failure):
    """After nine episodes, values that were worked out ahead are written in place."""
    sims = [Batch(hopper(), worlds, 1) if worlds else hopper() for _ in range(2)]
    hurt, spared = (Randomizer(sim, SHIFTS, seed=0) for sim in sims)

    def models(sim):
        return [sim.get_model(world) for world in range(worlds)] if worlds else [sim]

    def assert_alike():
        assert hurt.state_dict() == spared.state_dict()
        for ours, theirs in zip(*map(models, sims), strict=True):
            assert differing(ours, arrays(theirs)) == []

    for _ in range(earlier):
        hurt.resample(), spared.resample()
    backend = BatchStore if worlds else ModelStore
    with monkeypatch.context() as patch, pytest.raises(failure, match="halfway"):
        patch.setattr(backend, method, failing(getattr(backend, method), at, failure))
        hurt.resample()
    assert_alike()
    hurt.resample(), spared.resample()
    assert_alike()


def test_a_scheduled_write_that_failed_is_made_by_the_next_step(monkeypatch):
    model = hopper()
    doubling = shift("scale", "gravity", schedule={"type": "step", "start": 1, "end": 2, "t1": 1})
    randomizer = Randomizer(model, [doubling], data=mujoco.MjData(model))
    randomizer.resample(), randomizer.step()
    monkeypatch.setattr(ModelStore, "save", failing(ModelStore.save, 0, RuntimeError))
    with pytest.raises(RuntimeError):
        randomizer.step()
    assert model.opt.gravity[2] == -9.81
    randomizer.step()
    assert model.opt.gravity[2] == -19.62


class Blind(DynamicsAdapter):
    """The least that an adapter must have: it cannot read."""

    def __init__(self, sim):
        self.sim, self.nominal = sim, dict(vars(sim))

    def list_params(self):
        return ["gravity", "viscosity", "timestep"]

    def get_nominal(self, param, index=None):
        return self.nominal[param]

    def set_param(self, param, value, index=None):
        setattr(self.sim, param, value)

    def reset_all(self):
        vars(self.sim).update(self.nominal)


class Reading(Blind):
    def read(self, param, index=None):
        return getattr(self.sim, param)


def tabled(sim):
    return TableAdapter(sim, {name: Row.attribute(name) for name in list(vars(sim))})


def own_simulator(adapter_for):
    sim = SimpleNamespace(gravity=-9.81, viscosity=0.5, timestep=0.01)
    adapter = adapter_for(sim)
    names = adapter.list_params()
    return lambda: [getattr(sim, name) for name in names], adapter, [shift("uniform", name) for name in names]


@FAILURES
@pytest.mark.parametrize("at", range(3))
@pytest.mark.parametrize("earlier", range(2))
@pytest.mark.parametrize("adapter_for", [Blind, Reading, tabled])
def test_your_own_simulator(adapter_for, earlier, at, failure):
    values, adapter, shifts = own_simulator(adapter_for)
    randomizer = Randomizer(adapter, shifts, seed=0)
    for _ in range(earlier):
        randomizer.resample()
    before = values(), randomizer.state_dict()
    adapter.set_param = failing(adapter.set_param, at, failure)
    with pytest.raises(failure):
        randomizer.resample()
    assert (values(), randomizer.state_dict()) == before


def test_a_table_takes_back_the_entities_before_the_one_that_failed():
    joints = {name: SimpleNamespace(damping=1.0) for name in "abc"}
    row = Row.attribute("damping", lambda sim: joints)
    adapter = TableAdapter(SimpleNamespace(), {"dof_damping": row._replace(set=failing(row.set, 1, OSError))})
    with pytest.raises(OSError):
        adapter.set_param("dof_damping", 3.0, "all")
    assert [joint.damping for joint in joints.values()] == [1, 1, 1]


def test_a_simulator_that_refuses_its_earlier_values_too_is_reported():
    _, adapter, shifts = own_simulator(Blind)
    randomizer = Randomizer(adapter, shifts, seed=0)
    adapter.set_param = lambda *arguments: 1 / 0
    with pytest.raises(ZeroDivisionError) as caught:
        randomizer.resample()
    assert "make a new simulator" in caught.value.__notes__[0]


def test_physx(monkeypatch):
    sapien = pytest.importorskip("sapien", reason="needs the extra 'physx'")
    from simshift.backends.physx import staging

    scenes = [sapien.Scene([sapien.physx.PhysxCpuSystem()]) for _ in range(3)]
    boxes = [scene.create_actor_builder().add_box_collision(half_size=[0.1] * 3).build("box") for scene in scenes]
    bodies = [box.find_component_by_type(sapien.physx.PhysxRigidDynamicComponent) for box in boxes]
    randomizer = Randomizer(scenes, [shift("uniform", "body_mass_inertia", index="box")], seed=0)
    randomizer.resample()
    before = copy.deepcopy([[body.mass, *body.inertia] for body in bodies])
    monkeypatch.setattr(staging, "commit", failing(staging.commit, 1, RuntimeError))
    with pytest.raises(RuntimeError):
        randomizer.resample()
    np.testing.assert_array_equal([[body.mass, *body.inertia] for body in bodies], before)
