"""The oracle for an edit in place: the same value written into the MJCF, and compiled afresh."""

import mujoco
import numpy as np

from simshift.backends.mujoco.versions import Batch


def in_order(spec, kind):
    """A spec's bodies, geoms or sites in the order of their ids, which earlier versions do not list them in."""

    def subtree(body):
        return [body, *(below for child in body.bodies for below in subtree(child))]

    bodies = subtree(spec.worldbody)
    return bodies if kind == "bodies" else [element for body in bodies for element in getattr(body, kind)]


def open_spec(path, inertia_from_geoms=False, keep_conventions=False):
    """Open an MJCF. What the compiler infers is written out, so that an edit changes only what it names.

    With `keep_conventions`, tendons' rest lengths are left to the compiler, and every element gets a name.
    """
    spec = path.copy() if isinstance(path, mujoco.MjSpec) else mujoco.MjSpec.from_file(str(path))
    for kind in ("bodies", "joints", "geoms", "sites", "actuators", "tendons", "pairs", "cameras", "lights"):
        for position, element in enumerate(getattr(spec, kind) if keep_conventions else ()):
            element.name = element.name or f"unnamed_{kind}_{position}"
    model = spec.compile()
    if spec.compiler.settotalmass > 0:
        spec.compiler.settotalmass = -1
        ratio = model.body_mass.sum() / spec.compile().body_mass.sum()
        for geom in spec.geoms:
            geom.density *= ratio
    for row, geom in enumerate(in_order(spec, "geoms")):
        geom.fromto[0] = np.nan
        if geom.type != mujoco.mjtGeom.mjGEOM_MESH:
            # A primitive that was fitted to a mesh keeps the size and the pose of that fit.
            geom.alt.type, geom.meshname = mujoco.mjtOrientation.mjORIENTATION_QUAT, ""
            geom.size, geom.pos, geom.quat = (getattr(model, f"geom_{x}")[row] for x in ("size", "pos", "quat"))
    for row, body in enumerate(in_order(spec, "bodies")[1:], 1):
        if not inertia_from_geoms:
            spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
            spec.compiler.boundmass = spec.compiler.boundinertia = 0
            body.explicitinertial, body.fullinertia[0] = True, np.nan
            for field in ("mass", "inertia", "ipos", "iquat"):
                setattr(body, field, getattr(model, f"body_{field}")[row])
        if hasattr(body, "simple"):
            body.simple = False
        elif model.body_simple[row] and not inertia_from_geoms:
            body.ipos[0] += 1e-5
    for row, site in enumerate(in_order(spec, "sites")):
        site.fromto[0], site.alt.type = np.nan, mujoco.mjtOrientation.mjORIENTATION_QUAT
        site.size, site.pos, site.quat = (getattr(model, f"site_{x}")[row] for x in ("size", "pos", "quat"))
    for row, tendon in enumerate(() if keep_conventions else spec.tendons):
        tendon.springlength = model.tendon_lengthspring[row]
    return spec


def tensor(model, body):
    axes = np.zeros(9)
    mujoco.mju_quat2Mat(axes, model.body_iquat[body])
    axes = axes.reshape(3, 3)
    return axes @ np.diag(model.body_inertia[body]) @ axes.T


def set_part(element, attribute, position, value):
    """Set one number of an attribute, or all. Stiffness and damping are single numbers in earlier versions."""
    if position is None or not np.ndim(getattr(element, attribute)):
        setattr(element, attribute, value)
    else:
        getattr(element, attribute)[position] = value


def _angle(spec, joint, value):
    return np.degrees(value) if spec.compiler.degree and joint.type == mujoco.mjtJoint.mjJNT_HINGE else value


def _mass_with_inertia(spec, name, value):
    body = spec.body(name)
    body.inertia, body.mass = body.inertia * value / body.mass, value


def _pseudo_inertia(spec, name, theta):
    """Replace the body by six point masses, move and reweigh those, and add them up again."""
    body = spec.body(name)
    axes = np.zeros(9)
    mujoco.mju_quat2Mat(axes, body.iquat)
    arms = axes.reshape(3, 3).T * np.sqrt(3 * (body.inertia.sum() / 2 - body.inertia) / body.mass)[:, None]
    alpha, d1, d2, d3, s12, s13, s23, *offset = theta
    stretch = np.array([[np.exp(d1), s12, s13], [0, np.exp(d2), s23], [0, 0, np.exp(d3)]])
    points = (body.ipos + np.concatenate([arms, -arms])) @ stretch.T + offset
    body.mass, body.ipos = body.mass * np.exp(2 * alpha), points.mean(axis=0)
    full = sum(body.mass / 6 * (r @ r * np.eye(3) - np.outer(r, r)) for r in points - body.ipos)
    moments, axes = np.linalg.eigh(full)
    mujoco.mju_mat2Quat(body.iquat, (axes * np.linalg.det(axes)).ravel())
    body.inertia = moments


def _scale(spec, name, size):
    def resize(body):
        body.mass, body.inertia, body.ipos = body.mass * size**3, body.inertia * size**5, body.ipos * size
        for part in [*body.geoms, *body.sites, *body.joints, *body.cameras, *body.lights, *body.bodies]:
            part.pos = part.pos * size
        for part in [*body.geoms, *body.sites]:
            part.size = part.size * size
        for equality in spec.equalities:
            # A connect's anchor is given in its first body, and a weld's in its second.
            owners = {int(mujoco.mjtEq.mjEQ_CONNECT): equality.name1, int(mujoco.mjtEq.mjEQ_WELD): equality.name2}
            if owners.get(int(equality.type)) == body.name:
                equality.data[:3] *= size
        for child in body.bodies:
            resize(child)

    resize(spec.body(name))


def _kp(spec, name, value):
    actuator = spec.actuator(name)
    if actuator.gaintype.name != "mjGAIN_PID":
        actuator.gainprm[0] = actuator.gainprm[0] / -actuator.biasprm[1] * value
    actuator.biasprm[1] = -value


def _kd(spec, name, value):
    actuator = spec.actuator(name)
    actuator.biasprm[2] = -value
    if not actuator.biasprm[1]:
        actuator.gainprm[0] = value


def _drive(servo_edit, column, passive):
    def edit(spec, name, value):
        servos = [own for own in spec.actuators if own.target == name and own.biasprm[column]]
        servos = [own for own in servos if own.biastype != mujoco.mjtBias.mjBIAS_MUSCLE]
        return servo_edit(spec, servos[0].name, value) if servos else _joint_spring(passive)(spec, name, value)

    return edit


def _contact_spring(position):
    def edit(spec, name, value):
        time, ratio = spec.geom(name).solref
        time = max(time, 2 * spec.option.timestep)
        spec.geom(name).solref = [-1 / (time * ratio) ** 2, -2 / time]
        spec.geom(name).solref[position] = -value

    return edit


def _force_limit(spec, name, value):
    actuator = spec.actuator(name) if isinstance(name, str) else spec.actuators[name]
    joint = spec.joint(actuator.target) if actuator.trntype == mujoco.mjtTrn.mjTRN_JOINT else None
    if joint and joint.actfrcrange.any():
        own = np.abs(actuator.forcerange).max() or np.inf
        factor = value / min(own, np.abs(joint.actfrcrange).max() / abs(actuator.gear[0]))
        joint.actfrcrange, actuator.forcerange = joint.actfrcrange * factor, actuator.forcerange * factor
        return
    ends = actuator.forcerange if actuator.forcerange.any() else np.array([-1.0, 1.0])
    actuator.forcerange, actuator.forcelimited = (
        ends * value / np.abs(ends).max(),
        mujoco.mjtLimited.mjLIMITED_TRUE,
    )


def _geom_density(spec, name, value):
    spec.geom(name).mass, spec.geom(name).density = np.nan, value


def _pair_friction(spec, name, value):
    spec.pair(name).friction[:2] *= value / spec.pair(name).friction[0]


def _rest_length(spec, name, value):
    spec.tendon(name).springlength += value - spec.tendon(name).springlength[0]


def _orientation(kind):
    def edit(spec, name, value):
        element = getattr(spec, kind)(name)
        element.alt.type, element.quat = mujoco.mjtOrientation.mjORIENTATION_QUAT, value

    return edit


def _joint_spring(attribute):
    def edit(spec, name, value):
        joint = spec.joint(name)
        if joint.springdamper.any():
            # The compiler would put its own numbers in place of both.
            compiled = spec.compile().joint(name)
            joint.springdamper = [0, 0]
            set_part(joint, "stiffness", 0, compiled.stiffness[0])
            set_part(joint, "damping", 0, compiled.damping[0])
        set_part(joint, attribute, 0, value)

    return edit


def _plain(kind, attribute, position=None, convert=None):
    def edit(spec, name, value):
        if kind == "option":
            element = spec.option
        else:
            element = getattr(spec, kind)(name) if isinstance(name, str) else getattr(spec, f"{kind}s")[name]
        value = convert(spec, element, value) if convert else value
        set_part(element, attribute, position, value)

    return edit


EDITS = {
    "gravity": _plain("option", "gravity", 2),
    "wind": _plain("option", "wind", 0),
    "air_density": _plain("option", "density"),
    "viscosity": _plain("option", "viscosity"),
    "timestep": _plain("option", "timestep"),
    "body_mass": _plain("body", "mass"),
    "body_mass_inertia": _mass_with_inertia,
    "body_inertia": _plain("body", "inertia", 0),
    "body_inertia_xyz": _plain("body", "inertia"),
    "body_com": _plain("body", "ipos"),
    "body_pos": _plain("body", "pos", 2),
    "body_pos_xyz": _plain("body", "pos"),
    "body_pseudo_inertia": _pseudo_inertia,
    "body_scale": _scale,
    "dof_damping": _joint_spring("damping"),
    "dof_frictionloss": _plain("joint", "frictionloss"),
    "dof_armature": _plain("joint", "armature"),
    "joint_stiffness": _joint_spring("stiffness"),
    "joint_spring_ref": _plain("joint", "springref", convert=_angle),
    "joint_limit_lower": _plain("joint", "range", 0, _angle),
    "joint_limit_upper": _plain("joint", "range", 1, _angle),
    "geom_friction": _plain("geom", "friction", 0),
    "geom_friction_spin": _plain("geom", "friction", 1),
    "geom_friction_roll": _plain("geom", "friction", 2),
    "geom_size": _plain("geom", "size", 0),
    "geom_size_xyz": _plain("geom", "size"),
    "geom_pos": _plain("geom", "pos"),
    "geom_quat": _orientation("geom"),
    "geom_mass": _plain("geom", "mass"),
    "geom_density": _geom_density,
    "geom_margin": _plain("geom", "margin"),
    "geom_gap": _plain("geom", "gap"),
    "geom_adhesion": _plain("geom", "adhesion"),
    "geom_solref": _plain("geom", "solref"),
    "geom_solimp": _plain("geom", "solimp"),
    "pair_friction": _pair_friction,
    "site_pos": _plain("site", "pos"),
    "actuator_gear": _plain("actuator", "gear", 0),
    "actuator_kp": _kp,
    "actuator_kd": _kd,
    "joint_kp": _drive(_kp, 1, "stiffness"),
    "dof_kd": _drive(_kd, 2, "damping"),
    "body_inverse_mass": lambda spec, name, value: _mass_with_inertia(spec, name, 1 / value),
    "geom_stiffness": _contact_spring(0),
    "geom_damping": _contact_spring(1),
    "actuator_force_limit": _force_limit,
    "tendon_stiffness": _plain("tendon", "stiffness", 0),
    "tendon_damping": _plain("tendon", "damping", 0),
    "tendon_rest_length": _rest_length,
    "tendon_limit_lower": _plain("tendon", "range", 0),
    "tendon_limit_upper": _plain("tendon", "range", 1),
    "geom_rgba": _plain("geom", "rgba"),
    "mat_rgba": _plain("material", "rgba"),
    "light_diffuse": _plain("light", "diffuse"),
    "light_ambient": _plain("light", "ambient"),
    "light_pos": _plain("light", "pos"),
    "cam_pos": _plain("camera", "pos"),
    "cam_quat": _orientation("camera"),
    "cam_fovy": _plain("camera", "fovy"),
}


def rollout(sim, steps=150):
    """Positions under fixed, vigorous controls. For a `Batch`, those of each world."""
    model = sim.model if isinstance(sim, Batch) else sim
    data = sim if isinstance(sim, Batch) else mujoco.MjData(model)
    if isinstance(sim, Batch):
        sim.reset(stage=0)
    random = np.random.default_rng(0)
    data.qvel[:] = random.normal(0, 0.5, model.nv)
    pattern, positions = random.uniform(size=model.nu) < 0.5, []
    for step in range(steps // 5):
        data.ctrl[:] = np.where(pattern ^ (step >= steps // 12), *model.actuator_ctrlrange.T)
        if isinstance(sim, Batch):
            sim.step(nstep=5)
        else:
            mujoco.mj_step(model, data, 5)
        positions.append(data.qpos.copy())
    return np.stack(positions, axis=-2)
