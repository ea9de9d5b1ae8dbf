"""All code that uses private attributes of Newton's solvers. `tests/backends/test_newton.py` fails if they move."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import warp as wp
from scipy.spatial.transform import Rotation

from simshift.backends.newton.solvers import FEATHERSTONE, MUJOCO, STEEL, XPBD, Solver
from simshift.backends.newton.store import KINEMATIC, MOMENTS, ORIENTATION, Store, as_table
from simshift.backends.newton.table import ROLL, SPIN
from simshift.core.arrays import Bools
from simshift.spec.errors import ShiftError

# Returns the (rows, columns) values of a solver's own copy of a model array.
Reader = Callable[[Any, Store], np.ndarray]


def inside(solver: Any, path: str) -> Any:
    """Return a dotted attribute of a solver that Newton does not promise to keep."""
    found = solver
    for name in path.split("."):
        if not hasattr(found, name):
            raise ShiftError(
                f"{type(solver).__name__} has no {path!r} in this release of Newton, so simshift cannot read it. "
                "Install the release that simshift's extra 'newton' requires"
            )
        found = getattr(found, name)
    return found


def _copy(path: str) -> Reader:
    return lambda solver, store: as_table(inside(solver, path))


def _spatial(path: str) -> dict[str, Reader]:
    def matrices(solver: Any) -> np.ndarray:
        return inside(solver, path).numpy()

    return {
        "body_mass": lambda solver, store: matrices(solver)[:, :1, 0],
        MOMENTS: lambda solver, store: store.moments_of(matrices(solver)[:, 3:, 3:]),
    }


def _unscaled(path: str) -> Reader:
    return lambda solver, store: as_table(inside(solver, path)) / (solver.contact_friction_scale or 1.0)


def _angular(path: str, array: str) -> Reader:
    return lambda solver, store: _unscaled(path)(solver, store) if has_angular_rows(solver) else store.table(array)


def _steel_kinematic(solver: Any, store: Store) -> np.ndarray:
    joints = store.layout.joint_of_body
    is_kinematic = np.append(inside(solver, "_kinematic_joint_mask").numpy(), 0)[joints]
    return np.where(joints[:, None] >= 0, is_kinematic[:, None], store.table(KINEMATIC))


def _xpbd_mass(solver: Any, store: Store) -> np.ndarray:
    inverse, mass = as_table(inside(solver, "body_inv_mass_effective")), store.table("body_mass")
    agrees = np.abs(inverse * mass - 1) < 1e-6
    return np.where(agrees | (inverse == 0), mass, 1 / np.where(inverse == 0, 1, inverse))


def _mujoco(array: str, mapping: str, values: Callable[[Any], np.ndarray]) -> Reader:
    """Return a reader that copies (worlds, entities, ...) values of the MuJoCo Warp model to Newton's rows."""

    def read(solver: Any, store: Store) -> np.ndarray:
        table, rows = store.table(array), inside(solver, mapping).numpy()
        given = values(inside(solver, "mjw_model"))
        given = np.broadcast_to(given.reshape(len(given), rows.shape[1], -1), (*rows.shape, given[0, 0].size))
        table[rows[rows >= 0], : given.shape[-1]] = given[rows >= 0]
        return table

    return read


def _mujoco_field(array: str, mapping: str, field: str, column: Any = ...) -> tuple[str, Reader]:
    def values(model: Any) -> np.ndarray:
        whole = inside(model, field).numpy()
        return whole if column is ... else whole[..., column]

    return array, _mujoco(array, mapping, values)


def _mujoco_moments(solver: Any, store: Store) -> np.ndarray:
    def tensors(model: Any) -> np.ndarray:
        moments = model.body_inertia.numpy()
        axes = Rotation.from_quat(np.roll(model.body_iquat.numpy().reshape(-1, 4), -1, axis=-1)).as_matrix()
        return ((axes * moments.reshape(-1, 1, 3)) @ axes.swapaxes(1, 2)).reshape(*moments.shape[:2], 9)

    return store.moments_of(_mujoco("body_inertia", _BODIES, tensors)(solver, store).reshape(-1, 3, 3))


def _mujoco_limit(end: int) -> Callable[[Any], np.ndarray]:
    # MuJoCo measures a joint from its reference position.
    return lambda model: model.jnt_range.numpy()[..., end] - model.qpos0.numpy()[:, model.jnt_qposadr.numpy()]


def _mujoco_gain(array: str, column: int) -> Reader:
    def read(solver: Any, store: Store) -> np.ndarray:
        table = store.table(array).reshape(store.layout.num_worlds, -1)
        actuators, dofs = _mujoco_drives(solver)
        if len(dofs):
            gains = -inside(solver, "mjw_model.actuator_biasprm").numpy()[:, actuators, column]
            # A position and a velocity actuator may share a dof, each with one of its gains.
            table[:, dofs] = 0.0
            np.add.at(table.T, dofs, gains.T)
        return table.reshape(-1, 1)

    return read


def _mujoco_drives(solver: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the actuators that implement Newton's drives, and their dofs within a world."""
    if inside(solver, "mjc_actuator_ctrl_source") is None:
        return np.zeros(0, dtype=np.intp), np.zeros(0, dtype=np.intp)
    codes = inside(solver, "mjc_actuator_to_newton_idx").numpy()
    actuators = ((solver.mjc_actuator_ctrl_source.numpy() == 0) & (codes != -1)).nonzero()[0]
    return actuators, np.where(codes >= 0, codes, -codes - 2)[actuators]


_BODIES, _SHAPES = "mjc_body_to_newton", "mjc_geom_to_newton_shape"
_DOFS, _JOINTS = "mjc_dof_to_newton_dof", "mjc_jnt_to_newton_dof"

# The arrays that each solver keeps a copy of. A solver reads all other arrays from the model at every step.
READERS: dict[Solver, dict[str, Reader]] = {
    STEEL: {
        **_spatial("_body_I_m"),
        "body_com": _copy("_body_X_com"),
        KINEMATIC: _steel_kinematic,
        "shape_material_mu": _unscaled("_shape_mu"),
        "shape_material_restitution": _copy("_shape_restitution"),
        SPIN: _angular("_free_rigid_mu_torsional", SPIN),
        ROLL: _angular("_free_rigid_mu_rolling", ROLL),
        "joint_damping": _copy("_passive_joint_damping"),
        "joint_stiffness": _copy("_passive_spring_stiffness"),
        "joint_rest_q": _copy("_passive_spring_rest_q"),
        "joint_armature": _copy("_joint_armature_device"),
    },
    FEATHERSTONE: {
        **_spatial("body_I_m"),
        "body_com": _copy("body_X_com"),
        "joint_armature": _copy("joint_armature_effective"),
    },
    XPBD: {"body_mass": _xpbd_mass},
    MUJOCO: {
        MOMENTS: _mujoco_moments,
        "gravity": lambda solver, store: as_table(inside(solver, "mjw_model.opt.gravity")),
        "joint_target_ke": _mujoco_gain("joint_target_ke", 1),
        "joint_target_kd": _mujoco_gain("joint_target_kd", 2),
        "joint_limit_lower": _mujoco("joint_limit_lower", _JOINTS, _mujoco_limit(0)),
        "joint_limit_upper": _mujoco("joint_limit_upper", _JOINTS, _mujoco_limit(1)),
        **dict(
            [
                _mujoco_field("body_mass", _BODIES, "body_mass"),
                _mujoco_field("body_com", _BODIES, "body_ipos"),
                _mujoco_field("shape_material_mu", _SHAPES, "geom_friction", 0),
                _mujoco_field(SPIN, _SHAPES, "geom_friction", 1),
                _mujoco_field(ROLL, _SHAPES, "geom_friction", 2),
                _mujoco_field("shape_transform", _SHAPES, "geom_pos"),
                _mujoco_field(ORIENTATION, _SHAPES, "geom_quat"),
                _mujoco_field("shape_scale", _SHAPES, "geom_size"),
                _mujoco_field("shape_margin", _SHAPES, "geom_margin"),
                _mujoco_field("joint_damping", _DOFS, "dof_damping"),
                _mujoco_field("joint_armature", _DOFS, "dof_armature"),
                _mujoco_field("joint_friction", _DOFS, "dof_frictionloss"),
                _mujoco_field("joint_stiffness", _JOINTS, "jnt_stiffness"),
                _mujoco_field("joint_effort_limit", _JOINTS, "jnt_actfrcrange", 1),
            ]
        ),
    },
}


# Featherstone allocates these arrays again whenever it is notified of an armature or a kinematic body.
_REMADE_BY_FEATHERSTONE = (
    "joint_armature_effective",
    "_kinematic_dof_mask",
    "descendant_free_distance_joint_indices",
    "descendant_free_distance_articulation_indices",
    "descendant_free_distance_refresh_joint_starts",
)


@contextmanager
def arrays_kept_in_place(solver: Any, kind: Solver) -> Iterator[None]:
    """Keep the solver's arrays at the same addresses during a notification, because a captured step reads them.

    If the notification replaces an array, the new values are copied into the old array.
    """
    before = {name: inside(solver, name) for name in _REMADE_BY_FEATHERSTONE} if kind is FEATHERSTONE else {}
    yield
    for name, old in before.items():
        new = getattr(solver, name)
        # Without a kinematic body, the effective armature is the model's own array.
        if new is old or old is None or old is solver.model.joint_armature:
            continue
        if new is not None and new is not solver.model.joint_armature and new.shape == old.shape:
            wp.copy(old, new)
            setattr(solver, name, old)
        else:
            # The set of kinematic bodies has changed. Keep the old array alive, since an outdated graph may read it.
            vars(solver).setdefault("_simshift_retired", {}).setdefault((name, old.shape), old)


def has_angular_rows(steel: Any) -> bool:
    """Whether the solver was built with rows for spinning and rolling friction."""
    return bool(inside(steel, "_free_rigid_angular_rows"))


def has_load_pass(steel: Any) -> bool:
    """Whether the solver was built to make joint friction grow with the load."""
    return bool(inside(steel, "_joint_friction_load_active"))


def has_sparse_factors(steel: Any) -> bool:
    """Whether the solver chose sparse mass factors, which apply no restitution."""
    return inside(steel, "_sparse_mass_matrix_size") is not None


def prescribed_joints(steel: Any, store: Store) -> Bools:
    """Return which joints the solver treats as permanently kinematic. It computes no response to forces for them."""
    prescribed = np.append(inside(steel, "_model_plan.prescribed_articulation"), 0)
    return prescribed[store.layout.ints("joint_articulation")] != 0


def mujoco_driven_dofs(solver: Any, store: Store) -> Bools:
    """Return which dofs got an actuator for their drive when the solver was built."""
    driven = np.zeros(store.model.joint_dof_count, dtype=bool).reshape(store.layout.num_worlds, -1)
    driven[:, _mujoco_drives(solver)[1]] = True
    return driven.ravel()
