"""Finds the numbers that the compiler derived from MJCF attributes that a compiled model does not keep.

If the MJCF is available, it shows exactly which numbers were derived. Otherwise this module guesses from the number of
digits. A person types a few digits, but a computed number has all sixteen.
"""

from dataclasses import dataclass

import mujoco
import numpy as np

from simshift.backends.mujoco import versions
from simshift.backends.mujoco.edit import Record
from simshift.backends.mujoco.entities import actuator_targets
from simshift.backends.mujoco.source import Source
from simshift.core.arrays import Bools, Floats

_SERVO_BIASES = (int(mujoco.mjtBias.mjBIAS_AFFINE), versions.code("mjBIAS_SO3"))


@dataclass(frozen=True)
class Conventions:
    """For each entity, whether the compiler derived one of its numbers.

    Attributes:
        damping_ratio: The servos whose velocity gain comes from `dampratio`.
        maybe_damping_ratio: The servos that may use `dampratio`. Only the MJCF can show whether they do.
        inherited_range: Each actuator's `inheritrange`, or 0.
        length_range: The muscles whose `lengthrange` the compiler has measured.
        spring_damper: The joints whose stiffness and damping come from `springdamper`.
        rest_length: The tendons whose rest length the compiler has measured.
    """

    damping_ratio: Bools
    maybe_damping_ratio: Bools
    inherited_range: Floats
    length_range: Bools
    spring_damper: Bools
    rest_length: Bools


def has_few_digits(values: Floats, digits: int = 9) -> Bools:
    """Return which numbers have at most `digits` significant digits, apart from rounding error."""
    rounded = np.array([float(f"{value:.{digits}g}") for value in np.ravel(values)]).reshape(np.shape(values))
    return np.abs(rounded - values) <= 1e-13 * np.abs(values)


def conventions_of(model: mujoco.MjModel, record: Record, source: Source | None) -> Conventions:
    """Return a model's conventions. The first call must come before the first write."""
    key = "conventions" if source is None else "declared conventions"
    if key not in record.derived:
        declared = _declared(model, source) if source else None
        record.derived[key] = declared or record.derived.get("conventions") or _inferred(model, record)
    return record.derived[key]


def _muscles(model: mujoco.MjModel) -> Bools:
    return model.actuator_gaintype == int(mujoco.mjtGain.mjGAIN_MUSCLE)


def _declared(model: mujoco.MjModel, source: Source) -> Conventions | None:
    ratio, measured = np.zeros((2, versions.read(model, "nactuator")), dtype=bool)
    inherited, tuned, resting = (
        np.zeros(versions.read(model, "nactuator")),
        np.zeros(model.njnt, bool),
        np.zeros(model.ntendon, bool),
    )
    spec = source.parse()
    if spec is None:
        return None
    # Only a compiled spec has the entities' ids. Compile only if needed, because it is slow for a model with meshes.
    if (
        any(actuator.biasprm[2] > 0 or actuator.inheritrange for actuator in spec.actuators)
        or any(joint.springdamper.any() for joint in spec.joints)
        or model.ntendon
        or _muscles(model).any()
    ):
        opened = source.open(model)
        if opened is None:
            return None
        spec, compiled = opened
        for row, actuator in enumerate(spec.actuators):
            # The spec stores a damping ratio as a positive number. The compiler replaces it with the negative gain.
            ratio[row] = actuator.biasprm[2] > 0 > compiled.actuator_biasprm[row, 2]
            inherited[row] = actuator.inheritrange
            measured[row] = not (spec.compiler.LRopt.useexisting and actuator.lengthrange.any())
        for row, joint in enumerate(versions.elements(spec, "joints")):
            tuned[row] = (joint.springdamper > 0).all()
        for row, tendon in enumerate(spec.tendons):
            resting[row] = (tendon.springlength == -1).all()
    return Conventions(ratio, np.zeros_like(ratio), inherited, measured & _muscles(model), tuned, resting)


def _inferred(model: mujoco.MjModel, record: Record) -> Conventions:
    kp, kd = -record.nominal["actuator_biasprm"][0, :, 1:3].T
    gears = record.nominal["actuator_gear"][0, versions.read(model, "actuator_outadr"), 0]
    joints, tendons = actuator_targets(model, "joint"), actuator_targets(model, "tendon")
    inverse_mass = np.zeros(versions.read(model, "nactuator"))
    inverse_mass[joints >= 0] = model.dof_invweight0[model.jnt_dofadr[joints[joints >= 0]]]
    inverse_mass[tendons >= 0] = model.tendon_invweight0[tendons[tendons >= 0]]
    servos = np.isin(model.actuator_biastype, _SERVO_BIASES) & (kp > 0) & (kd > 0) & (inverse_mass * gears != 0)
    ratios = kd / 2 * np.abs(gears) * np.sqrt(inverse_mass / np.where(servos, kp, 1.0))
    fits = servos & has_few_digits(ratios, 4)

    # The time constant of `springdamper` is twice the inertia over the damping.
    dofs = model.jnt_dofadr
    rates = record.nominal["dof_damping"][0, dofs, 0] * model.dof_invweight0[dofs]
    tuned = (rates > 0) & (record.nominal["jnt_stiffness"][0, :, 0] > 0)
    tuned &= has_few_digits(2 / np.where(tuned, rates, 1.0), 4) & ~has_few_digits(
        record.nominal["dof_damping"][0, dofs, 0]
    )

    lengths = record.nominal["actuator_lengthrange"][0, versions.read(model, "actuator_outadr")]
    return Conventions(
        damping_ratio=fits & ~has_few_digits(kd),
        maybe_damping_ratio=fits & has_few_digits(kd),
        inherited_range=np.zeros(versions.read(model, "nactuator")),
        length_range=_muscles(model) & ~has_few_digits(lengths).all(axis=1),
        spring_damper=tuned,
        rest_length=_rest_at_spring_pose(model, record),
    )


def _rest_at_spring_pose(model: mujoco.MjModel, record: Record) -> Bools:
    if not model.ntendon:
        return np.zeros(0, dtype=bool)
    data = mujoco.MjData(model)
    data.qpos[:] = model.qpos_spring
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    mujoco.mj_tendon(model, data)
    return (record.nominal["tendon_lengthspring"][0] == data.ten_length[:, None]).all(axis=1)
