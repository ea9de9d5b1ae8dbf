"""A Newton scene in which every parameter matters, and its oracle: the same value given to the ModelBuilder."""

import numpy as np
import pytest
from on_warp import captured, wp
from scipy.spatial.transform import Rotation

newton = pytest.importorskip("newton", reason="needs the extra 'newton'")

from simshift.newton import prepare  # noqa: E402

STEEL, FEATHERSTONE, XPBD, MUJOCO = (f"Solver{name}" for name in ("Steel", "Featherstone", "XPBD", "MuJoCo"))
OPTIONS = {
    STEEL: {"enable_joint_limits": True, "enable_joint_velocity_limits": True},
    FEATHERSTONE: {},
    XPBD: {"enable_restitution": True},
    MUJOCO: {"njmax": 100, "nconmax": 30},
}
DT = 0.002


def at(x, y, z):
    return wp.transform((x, y, z), wp.quat_identity())


def robot(floor=True, mode="SLIDING_TORSIONAL_ROLLING"):
    """A sliding box, a spinning ball that falls, and an arm with a driven shoulder and a sprung elbow."""
    builder = newton.ModelBuilder()
    newton.solvers.SolverSteel.register_custom_attributes(builder)
    material = newton.ModelBuilder.ShapeConfig(mu=0.5, restitution=0.3, gap=0.02, ke=2e4, kd=100.0)
    if floor:
        builder.add_ground_plane(cfg=material, label="floor")
        builder.shape_gap[0] = 0.0
    box = builder.add_body(xform=at(1, 0, 0.05), label="box")
    builder.add_shape_box(box, hx=0.1, hy=0.07, hz=0.05, cfg=material, label="box_shape")
    ball = builder.add_body(xform=at(-1, 0, 0.11), label="ball")
    builder.add_shape_sphere(ball, radius=0.1, cfg=material, label="ball_shape")
    builder.shape_material_friction_mode[-1] = int(newton.ShapeFrictionMode[mode])
    upper, lower = builder.add_link(label="upper"), builder.add_link(label="lower")
    builder.add_shape_box(upper, xform=at(0.2, 0, 0), hx=0.15, hy=0.03, hz=0.02, cfg=material, label="upper_shape")
    tilted = wp.transform((0.2, 0, 0), wp.quat_rpy(0.3, 0.5, 0.2))
    builder.add_shape_box(lower, xform=tilted, hx=0.15, hy=0.03, hz=0.02, cfg=material, label="lower_shape")
    common = {"axis": (0, 1, 0), "limit_lower": -1.0, "limit_upper": 1.0, "armature": 0.01, "limit_ke": 300.0}
    common |= {"limit_kd": 1.0, "effort_limit": 100.0, "velocity_limit": 50.0}
    drive = {"target_ke": 20.0, "target_kd": 0.5, "target_q": -0.5}
    shoulder = builder.add_joint_revolute(-1, upper, parent_xform=at(0, 0, 1), label="shoulder", **common, **drive)
    elbow = builder.add_joint_revolute(upper, lower, parent_xform=at(0.4, 0, 0), label="elbow", **common)
    builder.add_articulation([shoulder, elbow], label="arm")
    builder.joint_damping[-1], builder.joint_stiffness[-1] = 0.05, 1.0
    builder.joint_qd[:] = [1.0, 0, 0, 0, 0, 2.0, 0.3, 0, -0.5, 4.0, 3.0, 5.0, -2.0, 4.0]
    return builder


def build(builders, device="cpu"):
    scene = newton.ModelBuilder()
    for builder in builders:
        scene.add_world(builder)
    return scene.finalize(device=device)


class Sim:
    """A solver with its loop. A control step is two physics steps."""

    def __init__(self, solver=STEEL, builders=None, device="cpu", shifts=(), **options):
        self.device = device
        self.model = builders if isinstance(builders, newton.Model) else build(builders or [robot(), robot()], device)
        solver_class = getattr(newton.solvers, solver)
        defaults = OPTIONS[solver] | ({"enable_joint_friction": True} if (solver, device) == (STEEL, "cuda:0") else {})
        self.solver = solver_class(self.model, **defaults | prepare(self.model, shifts, solver_class) | options)
        self.pipeline = None if solver == MUJOCO else newton.CollisionPipeline(self.model)
        self.contacts = self.pipeline and self.pipeline.contacts()
        self.state, self.next, self.control = self.model.state(), self.model.state(), self.model.control()
        newton.eval_fk(self.model, self.state.joint_q, self.state.joint_qd, self.state)

    def step(self):
        for state, after in ((self.state, self.next), (self.next, self.state)):
            state.clear_forces()
            if self.pipeline:
                self.pipeline.collide(state, self.contacts)
            self.solver.step(state, after, self.control, self.contacts, DT)

    def poses(self):
        return self.state.body_q.numpy().reshape(max(1, self.model.world_count), -1).copy()

    def rollout(self, steps=30):
        """The (steps, worlds, numbers) poses. The first step is run outside the graph, to load its kernels."""
        self.step()
        step, poses = captured(self.device, self.step), []
        for _ in range(steps):
            step()
            poses.append(self.poses())
        return np.array(poses)


def row(builder, kind, name):
    if kind == "dof":
        return builder.joint_qd_start[builder.joint_label.index(name)]
    return getattr(builder, f"{kind}_label").index(name)


def _plain(kind, attribute, convert=lambda value: value):
    def edit(builder, name, value):
        getattr(builder, attribute)[row(builder, kind, name)] = convert(value)

    return edit


def _inertial(builder, name, mass=None, inertia=lambda tensor: tensor):
    body = row(builder, "body", name)
    tensor = inertia(np.array(builder.body_inertia[body], dtype=float).reshape(3, 3))
    builder.body_mass[body] = mass or builder.body_mass[body]
    builder.body_inv_mass[body] = 1 / builder.body_mass[body]
    builder.body_inertia[body], builder.body_inv_inertia[body] = wp.mat33(tensor), wp.mat33(np.linalg.inv(tensor))


def _mass_with_inertia(builder, name, mass):
    ratio = mass / builder.body_mass[row(builder, "body", name)]
    _inertial(builder, name, mass, lambda tensor: tensor * ratio)


def _moments(builder, name, moments):
    def turned(tensor):
        own, axes = (part[..., ::-1].copy() for part in np.linalg.eigh(tensor))
        if np.count_nonzero(tensor) == 3:
            own, axes = tensor.diagonal().copy(), np.eye(3)
        own[: np.size(moments)] = moments
        return axes @ np.diag(own) @ axes.T

    _inertial(builder, name, inertia=turned)


def _shape_pose(part):
    def edit(builder, name, value):
        pose = builder.shape_transform[row(builder, "shape", name)]
        parts = (value, pose[3:]) if part == "position" else (pose[:3], np.roll(value, -1))
        builder.shape_transform[row(builder, "shape", name)] = wp.transform(*(tuple(numbers) for numbers in parts))

    return edit


def _size(builder, name, value):
    shape = row(builder, "shape", name)
    size = np.array(builder.shape_scale[shape], dtype=float)
    size[: np.size(value)] = value
    builder.shape_scale[shape] = tuple(size)
    is_ball = builder.shape_type[shape] == newton.GeoType.SPHERE
    builder.shape_collision_radius[shape] = float(size[0] if is_ball else np.linalg.norm(size))


def _scale(builder, name, size):
    """The arm, at another size."""
    for link in ("upper", "lower"):
        body, shape = row(builder, "body", link), row(builder, "shape", f"{link}_shape")
        _inertial(builder, link, builder.body_mass[body] * size**3, lambda tensor: tensor * size**5)
        builder.body_com[body] = wp.vec3(*(np.array(builder.body_com[body]) * size))
        _size(builder, f"{link}_shape", np.array(builder.shape_scale[shape]) * size)
        _shape_pose("position")(builder, f"{link}_shape", np.array(builder.shape_transform[shape][:3]) * size)
    builder.joint_X_p[row(builder, "joint", "elbow")] = at(0.4 * size, 0, 0)


def _rest(builder, name, value):
    builder.joint_rest_q[builder.joint_q_start[row(builder, "joint", name)]] = value


def _gravity(builder, name, value):
    builder.gravity = (0.0, 0.0, value)


def _slope(builder, name, value):
    """Uphill along +x and +y, so gravity pulls toward -x and -y."""
    builder.gravity = tuple(Rotation.from_euler("xy", [-value[1], value[0]]).apply([0.0, 0.0, -9.81]))
    assert builder.gravity[0] < 0 and builder.gravity[1] < 0


def _strength(builder, name, value):
    for values in (builder.joint_target_ke, builder.joint_target_kd, builder.joint_effort_limit):
        values[row(builder, "dof", name)] *= value


def _load(builder, name, value):
    builder.custom_attributes["steel:joint_friction_load_coefficient"].values[row(builder, "dof", name)] = value


EDITS = {
    "gravity": _gravity,
    "ground_slope": _slope,
    "actuator_strength": _strength,
    "body_mass": _inertial,
    "body_mass_inertia": _mass_with_inertia,
    "body_inverse_mass": lambda builder, name, value: _mass_with_inertia(builder, name, 1 / value),
    "body_inertia": _moments,
    "body_inertia_xyz": _moments,
    "body_com": _plain("body", "body_com", lambda value: wp.vec3(*value)),
    "body_scale": _scale,
    "body_kinematic": _plain("body", "body_flags", lambda value: int(newton.BodyFlags.KINEMATIC)),
    "geom_friction": _plain("shape", "shape_material_mu"),
    "geom_friction_spin": _plain("shape", "shape_material_mu_torsional"),
    "geom_friction_roll": _plain("shape", "shape_material_mu_rolling"),
    "geom_restitution": _plain("shape", "shape_material_restitution"),
    "geom_pos": _shape_pose("position"),
    "geom_quat": _shape_pose("orientation"),
    "geom_size": _size,
    "geom_size_xyz": _size,
    "geom_margin": _plain("shape", "shape_margin"),
    "geom_gap": _plain("shape", "shape_gap"),
    "actuator_kp": _plain("dof", "joint_target_ke"),
    "actuator_kd": _plain("dof", "joint_target_kd"),
    "actuator_force_limit": _plain("dof", "joint_effort_limit"),
    "dof_damping": _plain("dof", "joint_damping"),
    "dof_armature": _plain("dof", "joint_armature"),
    "dof_frictionloss": _plain("dof", "joint_friction"),
    "dof_friction_load": _load,
    "dof_velocity_limit": _plain("dof", "joint_velocity_limit"),
    "joint_stiffness": _plain("dof", "joint_stiffness"),
    "joint_spring_ref": _rest,
    "joint_limit_lower": _plain("dof", "joint_limit_lower"),
    "joint_limit_upper": _plain("dof", "joint_limit_upper"),
    "joint_kp": lambda builder, name, value: EDITS["actuator_kp" if name == "shoulder" else "joint_stiffness"](
        builder, name, value
    ),
    "dof_kd": lambda builder, name, value: EDITS["actuator_kd" if name == "shoulder" else "dof_damping"](
        builder, name, value
    ),
}

# Each parameter with an entity and a value for it.
CASES = [
    ("gravity", None, -3.7),
    ("ground_slope", None, [0.2, 0.1]),
    ("actuator_strength", "shoulder", 0.4),
    ("body_mass", "lower", 2.0),
    ("body_mass_inertia", "lower", 2.0),
    ("body_inverse_mass", "lower", 0.5),
    ("body_inertia", "ball", 0.03),
    ("body_inertia_xyz", "lower", [0.05, 0.04, 0.02]),
    ("body_com", "lower", [0.1, 0.0, 0.05]),
    ("body_scale", "upper", 1.3),
    ("body_kinematic", "box", 1.0),
    ("geom_friction", "box_shape", 1.2),
    ("geom_friction", "floor", 1.2),
    ("geom_friction_spin", "ball_shape", 0.05),
    ("geom_friction_roll", "ball_shape", 0.05),
    ("geom_restitution", "ball_shape", 0.9),
    ("geom_pos", "ball_shape", [0.02, 0.0, 0.02]),
    ("geom_pos", "floor", [0.0, 0.0, -0.01]),
    ("geom_quat", "box_shape", [0.999, 0.0, 0.04471018, 0.0]),
    ("geom_size", "ball_shape", 0.105),
    ("geom_size_xyz", "box_shape", [0.2, 0.1, 0.04]),
    ("geom_margin", "ball_shape", 0.008),
    ("geom_gap", "ball_shape", 0.0),
    ("actuator_kp", "shoulder", 60.0),
    ("actuator_kd", "shoulder", 3.0),
    ("actuator_force_limit", "shoulder", 1.0),
    ("dof_damping", "elbow", 0.5),
    ("dof_armature", "elbow", 0.1),
    ("dof_frictionloss", "elbow", 0.5),
    ("dof_friction_load", "elbow", 0.1),
    ("dof_velocity_limit", "elbow", 1.0),
    ("joint_stiffness", "elbow", 10.0),
    ("joint_spring_ref", "elbow", -0.8),
    ("joint_limit_lower", "shoulder", -0.02),
    ("joint_limit_upper", "elbow", 0.05),
    ("joint_kp", "shoulder", 60.0),
    ("joint_kp", "elbow", 10.0),
    ("dof_kd", "shoulder", 3.0),
    ("dof_kd", "elbow", 0.5),
]


def edited(param, name, value):
    builder = robot()
    EDITS[param](builder, name, value)
    return builder
