"""Every parameter, edited in place, against a model compiled afresh with that value."""

import copy

import mujoco
import numpy as np
import pytest
from oracle import EDITS, open_spec, rollout, tensor
from support import GYMNASIUM_ASSETS, WORKSHOP, arrays, differing, shadow_hand, shift, workshop, world

from simshift import Randomizer
from simshift.adapters import get_adapter
from simshift.backends.mujoco.table import NOT_IN_MJCF, TOO_NEW
from simshift.backends.mujoco.versions import Batch

THETA = [0.1, 0.1, -0.1, 0.2, 0.05, -0.05, 0.1, 0.01, -0.02, 0.01]
FINGER, KNUCKLE, SERVO, TENDON = "robot0:ffproximal", "robot0:FFJ2", "robot0:A_FFJ2", "robot0:T_FFJ1c"

# Each case: the parameter, the entity, and the new value or a function of the nominal.
EVERYWHERE = [
    ("gravity", None, -6.0),
    ("timestep", None, lambda x: x * 0.8),
    ("viscosity", None, 0.5),
    ("air_density", None, 100.0),
]


def limb(body, joint, geom, actuator=0):
    return [
        ("body_mass", body, lambda x: x * 1.7),
        ("body_mass_inertia", body, lambda x: x * 1.7),
        ("body_inertia_xyz", body, lambda x: x * 2),
        ("body_com", body, lambda x: x + 0.01),
        ("body_pos", body, lambda x: x + 0.01),
        ("body_pos_xyz", body, lambda x: x * 1.1 + 0.002),
        ("body_pseudo_inertia", body, THETA),
        ("dof_damping", joint, lambda x: x * 3),
        ("dof_armature", joint, lambda x: x * 3),
        ("dof_frictionloss", joint, 0.3),
        ("joint_stiffness", joint, lambda x: x * 2 + 1),
        ("actuator_gear", actuator, lambda x: x * 0.6),
        ("actuator_force_limit", actuator, 0.2),
        ("geom_size", geom, lambda x: x * 1.3),
        ("geom_size_xyz", geom, lambda x: x * 1.3),
        ("geom_pos", geom, lambda x: x - 0.02),
        ("geom_friction", geom, 3.0),
        ("geom_margin", geom, 0.02),
        ("geom_adhesion", geom, 40.0),
        ("geom_solref", geom, [0.05, 0.5]),
        ("geom_solimp", geom, [0.5, 0.7, 0.02, 0.4, 3.0]),
        ("geom_mass", geom, lambda x: x * 2),
        ("geom_density", geom, lambda x: x * 0.5),
        *EVERYWHERE,
    ]


CASES = {
    "hopper": [
        *limb("foot", "foot_joint", "foot_geom"),
        ("body_scale", "leg", 1.2),
        ("joint_limit_lower", "foot_joint", -0.05),
        ("joint_limit_upper", "foot_joint", 0.05),
    ],
    "walker2d_v5": [*limb("foot", "leg_joint", "foot_geom"), ("body_scale", "torso", 0.9)],
    "half_cheetah": [*limb("bfoot", "bthigh", "bfoot"), ("joint_spring_ref", "bthigh", 0.3)],
    "ant": [
        *limb("aux_1", "hip_1", "left_ankle_geom"),
        ("body_pos", "torso", 0.9),
        ("body_inertia", "torso", lambda x: x * 1.5),
        ("body_scale", "aux_2", 1.2),
    ],
    "humanoid": [
        *limb("right_shin", "right_knee", "right_foot"),
        ("geom_mass", "head", 5.0),
        ("tendon_stiffness", "left_hipknee", 20.0),
        ("tendon_damping", "left_hipknee", 2.0),
    ],
    "hand": [
        *limb(FINGER, KNUCKLE, "object", SERVO),
        ("body_com", "object", [0.01, 0.0, 0.005]),
        ("body_scale", "object", 1.2),
        ("actuator_kp", SERVO, lambda x: x * 0.3),
        ("actuator_kd", SERVO, 0.05),
        ("joint_limit_upper", KNUCKLE, 0.05),
        ("tendon_stiffness", TENDON, 5000.0),
        ("tendon_damping", TENDON, 500.0),
        ("tendon_limit_lower", TENDON, 0.0005),
        ("tendon_limit_upper", TENDON, -0.0005),
    ],
    "workshop": [
        *limb("upper", "shoulder", "cube"),
        ("wind", None, -4.0),
        ("body_inertia", "cube", lambda x: x * 1.3),
        ("body_scale", "upper", 1.3),
        ("body_pos_xyz", "cube", [1.0, 0.5, 0.2]),
        ("geom_mass", "upper_weight", 3.0),
        ("geom_density", "upper_bar", 300.0),
        ("geom_mass", "rock_ball", 2.0),
        ("geom_density", "rock_mesh", 3000.0),
        ("geom_friction_spin", "rock_mesh", 0.0015),
        ("geom_friction_roll", "cube", 0.2),
        ("geom_quat", "cube", [0.8, 0.6, 0.0, 0.0]),
        ("geom_gap", "cube", 0.03),
        ("pair_friction", "puck_floor", 0.02),
        ("site_pos", "tip", [0.1, 0.0, -0.1]),
        ("joint_spring_ref", "shoulder", -0.5),
        ("actuator_kp", "elbow_servo", 2.0),
        ("actuator_kd", "elbow_servo", 2.0),
        ("actuator_kp", "lift", 100.0),
        ("actuator_kd", "lift", 40.0),
        ("actuator_kd", "spin", 0.1),
        ("joint_kp", "elbow", 2.0),
        ("joint_kp", "shoulder", 20.0),
        ("dof_kd", "elbow", 2.0),
        ("dof_kd", "shoulder", 2.0),
        ("body_inverse_mass", "upper", 0.25),
        ("geom_stiffness", "cube", 500.0),
        ("geom_damping", "cube", 20.0),
        ("actuator_force_limit", "elbow_servo", 1.0),
        ("tendon_stiffness", "cord", 60.0),
        ("tendon_damping", "cord", 5.0),
        ("tendon_rest_length", "cord", 0.4),
        ("tendon_limit_lower", "belt", -0.01),
        ("tendon_limit_upper", "belt", 0.01),
    ],
}
RENDERING = [
    ("geom_rgba", "cube", [0.1, 0.2, 0.3, 0.5]),
    ("mat_rgba", "paint", [0.9, 0.2, 0.3, 1.0]),
    ("light_diffuse", "lamp", [0.1, 0.2, 0.3]),
    ("light_ambient", "lamp", [0.3, 0.2, 0.1]),
    ("light_pos", "lamp", [1.0, 2.0, 3.0]),
    ("cam_pos", "eye", [1.0, 2.0, 3.0]),
    ("cam_fovy", "eye", 70.0),
]
# The principal axes may come in another order, which turns the frame of the bounding boxes too.
AXES_DEPENDENT = (
    "body_iquat",
    "body_inertia",
    "bvh_aabb",
    "body_sameframe",
    "geom_sameframe",
    "site_sameframe",
)


def assert_same_constants(edited, fresh, param):
    turns_axes = param in ("geom_mass", "geom_density", "body_pseudo_inertia")
    ours = arrays(edited)
    for field, expected in arrays(fresh).items():
        if expected.dtype.kind == "f" and not (turns_axes and field in AXES_DEPENDENT):
            np.testing.assert_allclose(ours[field], expected, rtol=2e-6, atol=1e-9, err_msg=field)
    for body in range(fresh.nbody):
        np.testing.assert_allclose(
            tensor(edited, body), tensor(fresh, body), atol=2e-6 * fresh.body_inertia[body].max()
        )


def compiled_twice(path, param, entity, value):
    """Return the nominal model, the value, and the model compiled with that value."""
    spec = open_spec(path, inertia_from_geoms=param in ("geom_mass", "geom_density"))
    nominal = spec.compile()
    before = get_adapter(copy.copy(nominal)).get_nominal(param, entity)
    value = value(before) if callable(value) else value
    EDITS[param](spec, entity, value)
    return nominal, value, spec.compile()


@pytest.mark.filterwarnings("ignore::simshift.ShiftWarning")
@pytest.mark.parametrize(
    ("robot", "param", "entity", "value"),
    [pytest.param(robot, *case, id=f"{robot}-{case[0]}-{case[1]}") for robot, cases in CASES.items() for case in cases],
)
def test_an_edit_in_place_equals_a_fresh_compile(robot, param, entity, value):
    path = shadow_hand() if robot == "hand" else WORKSHOP if robot == "workshop" else GYMNASIUM_ASSETS / f"{robot}.xml"
    nominal, value, fresh = compiled_twice(path, param, entity, value)
    shifts = [shift("set", param, index=entity, value=value)]
    unshifted, expected = rollout(nominal), rollout(fresh)
    effect = np.abs(expected - unshifted).max()
    assert effect > 1e-5, "the case itself is inert"

    batch, before = Batch(nominal, 2), arrays(nominal)
    Randomizer(batch, shifts).resample([1])
    randomizer = Randomizer(nominal, shifts)
    randomizer.resample()

    for edited in (nominal, batch.get_model(1)):
        assert_same_constants(edited, fresh, param)
        np.testing.assert_array_equal(get_adapter(nominal).read(param, entity), value)
    in_place, in_batch = rollout(nominal), rollout(batch)
    np.testing.assert_allclose(in_place, expected, rtol=0, atol=min(1e-4, effect / 1000))
    np.testing.assert_array_equal(in_batch[1], in_place)
    np.testing.assert_array_equal(in_batch[0], unshifted)

    randomizer.restore()
    assert differing(nominal, before) == []


@pytest.mark.parametrize(("param", "entity", "value"), RENDERING)
def test_a_rendering_parameter_equals_a_fresh_compile(param, entity, value):
    nominal, value, fresh = compiled_twice(WORKSHOP, param, entity, value)
    before = arrays(nominal)
    get_adapter(nominal).set_param(param, value, entity)
    assert differing(nominal, before)
    assert_same_constants(nominal, fresh, param)


def test_a_camera_orientation_is_normalised_as_the_compiler_does():
    spec, model = mujoco.MjSpec.from_file(str(WORKSHOP)), workshop()
    spec.camera("eye").alt.type, spec.camera("eye").quat = (
        mujoco.mjtOrientation.mjORIENTATION_QUAT,
        [1, 2, 0, 2],
    )
    get_adapter(model).set_param("cam_quat", [1, 2, 0, 2], "eye")
    assert_same_constants(model, spec.compile(), "cam_quat")


def test_every_parameter_has_a_case():
    tested = {case[0] for cases in [*CASES.values(), RENDERING] for case in cases}
    # freejoint_pos is state, not model: see test_wrapper.py.
    others = {"cam_quat", "freejoint_pos"}
    # test_real_machine.py, test_terrain.py and test_assets.py have the cases of these.
    others |= {*NOT_IN_MJCF, "freejoint_quat", "joint_start_pos", "dof_start_vel"}
    others |= {"light_dir", "geom_material", "mat_texture"}
    assert tested | others == {*get_adapter(workshop()).list_params(), *TOO_NEW}


@pytest.mark.parametrize("constraint", ["connect", "weld"])
def test_a_scaled_linkage_stays_closed(constraint):
    def linkage(s):
        link = '<body name="{}" pos="{}"><joint axis="0 1 0"/><geom size="{}" pos="{} 0 0" contype="0"/>'.format
        return world(
            link("base", "0 0 1", 0.1 * s, 0)
            + link("left", f"{-0.2 * s} 0 0", 0.05 * s, 0.1 * s)
            + "</body>"
            + link("right", f"{0.2 * s} 0 {0.1 * s}", 0.05 * s, 0.1 * s)
            + "</body></body>",
            f'<equality><{constraint} body1="left" body2="right" anchor="{0.3 * s} 0 0"/></equality>',
        )

    model, fresh = linkage(1), linkage(2)
    Randomizer(model, [shift("set", "body_scale", index="base", value=2)]).resample()
    assert_same_constants(model, fresh, "body_scale")
    np.testing.assert_allclose(rollout(model), rollout(fresh), atol=1e-6)


def test_a_muscles_length_range_follows_its_gear():
    def arm(gear):
        return world(
            '<body><joint name="j" range="-60 60" damping="1"/><geom size=".1" pos=".2 0 0"/></body>',
            f'<actuator><muscle joint="j" gear="{gear}" force="20"/></actuator>',
        )

    model, fresh = arm(1), arm(2)
    Randomizer(model, [shift("set", "actuator_gear", value=2)]).resample()
    # The compiler finds the range by simulation, to about this accuracy.
    np.testing.assert_allclose(model.actuator_lengthrange, fresh.actuator_lengthrange, rtol=1e-2)
