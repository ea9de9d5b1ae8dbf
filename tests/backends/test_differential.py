"""Every parameter on a random entity of many models, edited in place, against a model compiled with that value.

An edit equals the fresh compile in every number, or a warning names what it leaves alone.
"""

import copy
import importlib.util
import re
import warnings
import zlib
from pathlib import Path

import mujoco
import numpy as np
import pytest
from generated_models import generated_mjcf
from oracle import EDITS, open_spec, tensor
from support import GYMNASIUM_ASSETS, arrays, differing, shared_file, shift

from simshift import Randomizer, ShiftError
from simshift.adapters import MujocoDynamicsAdapter
from simshift.randomizer import loop_of

SUITE = "acrobot ball_in_cup cartpole cheetah dog finger fish hopper humanoid humanoid_CMU manipulator pendulum"
SUITE += " point_mass quadruped reacher stacker walker"
ROBOTICS = "fetch/pick_and_place fetch/slide hand/manipulate_pen hand/reach adroit_hand/adroit_door"
ROBOTICS += " adroit_hand/adroit_hammer kitchen_franka/kitchen_assets/kitchen_env_model point/point"
MODELS = [
    *(f"generated:{seed}" for seed in range(12)),
    *(f"gymnasium:{name}" for name in ("pusher_v5", "swimmer", "inverted_double_pendulum")),
    *(f"dm_control:suite/{name}" for name in SUITE.split()),
    *(f"gymnasium_robotics:envs/assets/{name}" for name in ROBOTICS.split()),
    *(f"robots:{name}" for name in ("go1", "g1", "g1_torque")),
]
# What keeps its compiled value, and the word by which a warning must say so.
REPORTED = {
    "tendon_lengthspring": "rest length|has no effect",
    "actuator_lengthrange": "length range",
    "jnt_stiffness": "springdamper",
    "dof_damping": "springdamper",
    "geom_pos": "meshes that are only drawn keep their size",
    "dof_length": "meshes that are only drawn keep their size",
}
# The principal axes may come in another order, and the boxes around the geoms are given in them.
IN_PRINCIPAL_AXES = ("body_iquat", "body_inertia", "bvh_aabb")


def path_of(name, folder):
    family, _, member = name.partition(":")
    if family == "generated":
        (folder / "model.xml").write_text(generated_mjcf(int(member)))
        return folder / "model.xml"
    if family == "gymnasium":
        return GYMNASIUM_ASSETS / f"{member}.xml"
    if family == "robots":
        return shared_file(f"robots/{member}/scene.xml")
    if (package := importlib.util.find_spec(family)) is None:
        pytest.skip(f"needs {family}, from the extra 'test-all'")
    return Path(package.origin).parent / f"{member}.xml"


def without_decoration(path):
    """Return a model's spec without its textures and most meshes that are only drawn, which take long to compile."""
    spec = mujoco.MjSpec.from_file(str(path))
    for material in spec.materials:
        material.textures = [""] * len(material.textures)
    drawn = [geom for geom in spec.geoms if geom.meshname and not (geom.contype or geom.conaffinity)]
    weightless = [geom for geom in drawn if geom.parent.explicitinertial or geom.mass == 0 or geom.density == 0]
    for element in [*spec.textures, *spec.skins, *weightless[2:]]:
        spec.delete(element)
    used = {geom.meshname for geom in spec.geoms}
    for mesh in [mesh for mesh in spec.meshes if (mesh.name or Path(mesh.file).stem) not in used]:
        spec.delete(mesh)
    return spec


def new_value(param, nominal, random):
    """Return a valid value near the nominal one."""
    nominal = np.asarray(nominal)
    if param == "body_pseudo_inertia":
        return random.uniform(-0.02, 0.02, 10)
    if param.endswith("_quat"):
        turned = nominal + random.uniform(-0.2, 0.2, 4)
        return turned / np.linalg.norm(turned)
    if "limit_" in param:
        return nominal + (-0.01 if param.endswith("lower") else 0.01)
    if param in ("body_inertia_xyz", "geom_solimp", "geom_size_xyz"):
        return nominal * random.uniform(0.8, 0.95) if param != "geom_solimp" else nominal * [0.9, 0.9, 1.1, 1.1, 1.1]
    scaled = nominal * random.uniform(0.8, 0.95 if "rgba" in param else 1.25, nominal.shape)
    return np.where(nominal == 0, random.uniform(0.01, 0.03, nominal.shape), scaled)


def mismatches(edited, fresh, param):
    """Return the fields of real numbers that differ by more than rounding."""
    ours, found = arrays(edited), []
    turns_axes = param in ("geom_mass", "geom_density", "body_pseudo_inertia")
    for field, theirs in arrays(fresh).items():
        if field == "bvh_aabb":
            # A fresh compile may sort a body's geoms into another tree, under the same outermost box.
            roots = fresh.body_bvhadr[1:][fresh.body_bvhadr[1:] >= 0]
            ours[field], theirs = ours[field][roots], theirs[roots]
        if theirs.dtype.kind == "f" and not (turns_axes and field in IN_PRINCIPAL_AXES):
            # The compiler measures a muscle's range by simulation.
            tolerance = 1e-2 if field == "actuator_lengthrange" else 1e-5
            if not (np.array_equal(ours[field], theirs) or np.allclose(ours[field], theirs, tolerance, 1e-7)):
                found.append(field)
    for body in range(fresh.nbody) if turns_axes else ():
        if not np.allclose(tensor(edited, body), tensor(fresh, body), 0, 1e-5 * fresh.body_inertia[body].max()):
            found.append("body_inertia")
    slack = fresh.tendon_stiffness == 0
    if np.allclose(edited.tendon_lengthspring[~slack], fresh.tendon_lengthspring[~slack]):
        found = [field for field in found if field != "tendon_lengthspring"]
    return found


def first_steps(model):
    data = mujoco.MjData(model)
    if model.nkey:
        mujoco.mj_resetDataKeyframe(model, data, 0)
    random = np.random.default_rng(0)
    data.qvel[:], data.ctrl[:] = random.normal(0, 0.1, model.nv), random.uniform(-0.3, 0.3, model.nu)
    mujoco.mj_step(model, data, 3)
    return np.concatenate([data.qpos, data.mocap_pos.ravel()])


@pytest.mark.filterwarnings("ignore:.*:UserWarning")
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.slow
@pytest.mark.exhaustive(every=3)
def test_every_parameter_equals_a_fresh_compile_or_says_what_stays(name, tmp_path):
    path, random = without_decoration(path_of(name, tmp_path)), np.random.default_rng(zlib.crc32(name.encode()))
    specs = {weighs: open_spec(path, inertia_from_geoms=weighs, keep_conventions=True) for weighs in (False, True)}
    nominals = {weighs: spec.compile() for weighs, spec in specs.items()}
    adapters = {weighs: MujocoDynamicsAdapter(copy.copy(nominals[weighs]), source=specs[weighs]) for weighs in specs}
    faults, tried = [], 0
    for param, edit in EDITS.items():
        weighs = param in ("geom_mass", "geom_density")
        adapter, spec = adapters[weighs], specs[weighs].copy()
        model, entity = adapter.backend.simulation.store.model, None
        try:
            if adapter.parameter(param).kind != "world":
                entity = str(random.choice(adapter.entity_names(param)[param.startswith("body") :] or [""]))
                names = adapter.select(param, "all").names if param not in ("body_scale",) else [entity]
                entity = str(random.choice(names)) if names else entity
            nominal = adapter.get_nominal(param, entity)
            value = new_value(param, nominal[0] if param.startswith("dof_") and np.ndim(nominal) else nominal, random)
            entity = entity and re.sub(r"#\d+$", "", entity)
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                randomizer = Randomizer(adapter, [shift("set", param, index=entity, value=value.tolist())])
        except ShiftError:
            continue
        if not len(loop_of(randomizer).executor.plan.parameters[0].selection.entities):
            continue
        for actuator in spec.actuators if param not in ("actuator_kp", "joint_kp") else ():
            # A servo's gains do not follow its load.
            actuator.biasprm[2] = nominals[weighs].actuator(actuator.name).biasprm[2]
        edit(spec, entity, value[()])
        randomizer.resample()
        fresh, said, tried = spec.compile(), " ".join(str(own.message) for own in caught), tried + 1
        found = mismatches(model, fresh, param)
        faults += [(param, entity, field) for field in found if not re.search(REPORTED.get(field, "\0"), said)]
        if not found and (gap := np.abs(first_steps(model) - first_steps(fresh)).max()) > 1e-4:
            faults.append((param, entity, f"the motion, by {gap:.2g}"))
        randomizer.restore()
        faults += [(param, entity, f"{field} after restore") for field in differing(model, arrays(nominals[weighs]))]
    assert not faults, faults
    assert tried >= 30, tried
