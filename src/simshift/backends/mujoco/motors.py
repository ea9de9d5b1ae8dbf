"""How a real motor differs from an ideal one: its strength, its speed limit and its lag."""

import mujoco
import numpy as np

from simshift.backends.mujoco import versions
from simshift.backends.mujoco.actuators import TOTAL_FORCE_RANGES
from simshift.backends.mujoco.additions import FILTERS, Additions, least_lag
from simshift.backends.mujoco.binding import Binding, Exclusion
from simshift.backends.mujoco.edit import Edit, Record, Tables
from simshift.backends.mujoco.entities import actuator_targets
from simshift.backends.mujoco.modifiers import Fields, Modifier
from simshift.backends.mujoco.rules import SCALAR_JOINTS
from simshift.core.arrays import Floats, Ints

_AFFINE_BIAS = int(mujoco.mjtBias.mjBIAS_AFFINE)
_LINEAR_GAINS = (int(mujoco.mjtGain.mjGAIN_FIXED), int(mujoco.mjtGain.mjGAIN_AFFINE))
_LINEAR_BIASES = (int(mujoco.mjtBias.mjBIAS_NONE), _AFFINE_BIAS)
_MUSCLE = int(mujoco.mjtGain.mjGAIN_MUSCLE)
STRENGTH_FIELDS = ("actuator_gainprm", "actuator_biasprm", "actuator_forcerange", *TOTAL_FORCE_RANGES.values())
SPEED_LIMIT_FIELDS = (
    *("actuator_gainprm", "actuator_biasprm", "actuator_biastype", "actuator_gear", "actuator_damping"),
    *("actuator_forcerange", "actuator_forcelimited", "actuator_ctrlrange", "jnt_actfrcrange"),
)


def _is_linear(model: mujoco.MjModel, actuator: int) -> bool:
    gain, bias = model.actuator_gaintype[actuator], model.actuator_biastype[actuator]
    return gain in _LINEAR_GAINS and bias in _LINEAR_BIASES and model.actuator_plugin[actuator] < 0


def scalable_force(model: mujoco.MjModel, record: Record, actuator: int) -> Exclusion | None:
    if _is_linear(model, actuator) or model.actuator_gaintype[actuator] == _MUSCLE:
        return None
    return Exclusion(
        "refused", "has a force law that simshift cannot scale; shift its gains and 'actuator_force_limit'"
    )


class Strength(Modifier):
    """Multiplies an actuator's gain, bias and force limits. A muscle's passive force does not change."""

    def neutral(self, model: mujoco.MjModel) -> Floats:
        return np.ones((versions.read(model, "nactuator"), 1))

    def modified(self, model: mujoco.MjModel, fields: Fields, values: Floats, needs: Additions) -> Fields:
        changed = {"actuator_forcerange": fields["actuator_forcerange"] * values}
        for kind, name in TOTAL_FORCE_RANGES.items():
            # The limit on the total force of several actuators follows their mean strength.
            drives = actuator_targets(model, kind) == np.arange(fields[name].shape[1])[:, None]
            counts = drives.sum(axis=1, keepdims=True)
            changed[name] = fields[name] * np.where(counts, drives @ values / np.maximum(counts, 1), 1.0)
        is_muscle = (model.actuator_gaintype == _MUSCLE)[:, None]
        for name in ("actuator_gainprm", "actuator_biasprm"):
            columns = np.arange(fields[name].shape[2])
            # A muscle's gain has its peak force in column 2, and in column 3 the scale to use if that is negative.
            is_peak = (name == "actuator_gainprm") & (columns >= 2) & (columns <= 3)
            changed[name] = np.where(np.where(is_muscle, is_peak, columns <= 2), fields[name] * values, fields[name])
        return changed


def _stall_forces(model: mujoco.MjModel, tables: Tables) -> Floats:
    """Return the (worlds, actuators, 2) least and greatest forces at rest. They are infinite if unlimited."""
    joints, controls = actuator_targets(model, "joint"), versions.read(model, "actuator_ctrladr")
    gears = tables("actuator_gear")[:, versions.read(model, "actuator_outadr"), :1]
    is_motor = (model.actuator_gaintype == 0) & (model.actuator_ctrllimited[controls] > 0)
    is_motor &= np.isin(model.actuator_dyntype, (0, *FILTERS))
    limits = [
        (tables("actuator_forcelimited") > 0, tables("actuator_forcerange")),
        (
            is_motor[:, None] & (tables("actuator_biastype") == 0),
            tables("actuator_ctrlrange")[:, controls] * tables("actuator_gainprm")[..., :1],
        ),
        (
            (model.jnt_actfrclimited[joints] > 0)[:, None] & (gears != 0),
            tables("jnt_actfrcrange")[:, joints] / np.where(gears == 0, 1.0, gears),
        ),
    ]
    ends = np.broadcast_arrays(*(np.where(applies, np.sort(pair), [-np.inf, np.inf]) for applies, pair in limits))
    return np.stack([np.max(ends, axis=0)[..., 0], np.min(ends, axis=0)[..., 1]], axis=-1)


def speed_limited_motor(model: mujoco.MjModel, record: Record, actuator: int) -> Exclusion | None:
    joints = actuator_targets(model, "joint")
    joint = joints[actuator]
    if joint < 0 or model.jnt_type[joint] not in SCALAR_JOINTS:
        return Exclusion("absent", "does not drive a hinge or slide joint")
    if not _is_linear(model, actuator) or (joints == joint).sum() > 1:
        return Exclusion("refused", "is not its joint's only actuator, or is neither a motor nor a servo")
    stall = _stall_forces(model, record.nominal.__getitem__)[:, actuator]
    if not np.isfinite(stall).all():
        return Exclusion("refused", "has no force limit that could fall with the speed; give it a 'forcerange'")
    if not np.allclose(stall[:, 0], -stall[:, 1]):
        return Exclusion("refused", "has another force limit in each direction; give it a symmetric 'forcerange'")
    return None


class SpeedLimit(Modifier):
    """Lets the available force fall with the speed, as a DC motor's does at its supply voltage.

    The actuator's force becomes `clip(force + slope * speed) - slope * speed`. So a force within the limit is exact.
    """

    def neutral(self, model: mujoco.MjModel) -> Floats:
        return np.zeros((versions.read(model, "nactuator"), 1))

    def modified(self, model: mujoco.MjModel, fields: Fields, values: Floats, needs: Additions) -> Fields:
        stall = _stall_forces(model, fields.__getitem__)
        speeds = np.abs(values * fields["actuator_gear"][:, versions.read(model, "actuator_outadr"), :1])
        is_limited = (speeds > 0) & np.isfinite(stall).all(axis=-1, keepdims=True)
        slopes = np.where(is_limited, np.abs(stall).max(axis=-1, keepdims=True) / np.where(is_limited, speeds, 1), 0)
        biases = np.where(is_limited & (fields["actuator_biastype"] == 0), 0.0, fields["actuator_biasprm"])
        biases[..., 2:3] += slopes
        return {
            "actuator_biasprm": biases,
            "actuator_biastype": np.where(is_limited, _AFFINE_BIAS, fields["actuator_biastype"]),
            "actuator_damping": fields["actuator_damping"] + slopes,
            "actuator_forcerange": np.where(is_limited, stall, fields["actuator_forcerange"]),
            "actuator_forcelimited": np.where(is_limited, True, fields["actuator_forcelimited"]),
        }


def added_inertia(model: mujoco.MjModel, record: Record, actuators: Ints, speeds: Floats) -> Floats:
    """Return the share by which a speed limit makes each joint heavier, if Euler's method damps implicitly."""
    is_implicit = not model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_EULERDAMP
    if model.opt.integrator != int(mujoco.mjtIntegrator.mjINT_EULER) or not is_implicit:
        return np.zeros(len(actuators))
    gears = record.nominal["actuator_gear"][0, versions.read(model, "actuator_outadr")[actuators], 0]
    torques = np.abs(_stall_forces(model, record.nominal.__getitem__)[0, actuators]).max(axis=-1) * np.abs(gears)
    inverse_inertias = model.dof_invweight0[model.jnt_dofadr[model.actuator_trnid[actuators, 0]]]
    return model.opt.timestep * torques / np.where(speeds > 0, speeds, np.inf) * inverse_inertias


def filtered_command(model: mujoco.MjModel, record: Record, actuator: int) -> Exclusion | None:
    if model.actuator_dyntype[actuator] in FILTERS:
        return None
    if (
        _is_linear(model, actuator)
        and not model.actuator_actnum[actuator]
        and versions.read(model, "actuator_ctrlnum")[actuator] == 1
    ):
        return None
    return Exclusion("refused", "has dynamics of its own; change their time constants in the MJCF")


class Lag(Binding):
    """The time constant of a filter on the command. An actuator without a filter gets one."""

    def get(self, model: mujoco.MjModel, tables: Tables, entities: Ints) -> np.ndarray:
        lags = super().get(model, tables, entities)[..., :1]
        return lags * (np.isin(model.actuator_dyntype[entities], FILTERS)[:, None] & (lags > least_lag(model)))

    def put(self, edit: Edit, entities: Ints, components: Ints, values: Floats) -> None:
        has_filter = np.isin(edit.model.actuator_dyntype[entities], FILTERS)
        edit.needs.filters.update(entities[~has_filter & values.any(axis=(0, 2))].tolist())
        lags = np.where(
            has_filter[:, None], np.maximum(values, least_lag(edit.model)), edit.current(self.field)[:, entities, :1]
        )
        super().put(edit, entities, components, lags)
