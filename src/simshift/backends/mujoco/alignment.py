"""Parameters for what is mounted askew: the ground, a limb, a sensor and an encoder."""

from dataclasses import dataclass

import mujoco
import numpy as np

from simshift.backends.mujoco.additions import Additions
from simshift.backends.mujoco.binding import Exclusion
from simshift.backends.mujoco.edit import Record
from simshift.backends.mujoco.modifiers import Fields, Modifier
from simshift.backends.mujoco.rotations import from_angles, product
from simshift.backends.mujoco.rules import SCALAR_JOINTS, floating_joints, is_free, real_body, scalar_joint
from simshift.core.arrays import Floats


class Slope(Modifier):
    """Tilts gravity, which equals tilting the ground together with all that stands on it."""

    def neutral(self, model: mujoco.MjModel) -> Floats:
        return np.zeros((1, 2))

    def modified(self, model: mujoco.MjModel, fields: Fields, values: Floats, needs: Additions) -> Fields:
        (x, y, z), (sin_x, sin_y), (cos_x, cos_y) = (
            np.moveaxis(a, -1, 0) for a in (fields["opt.gravity"], np.sin(values), np.cos(values))
        )
        y, z = y * cos_y + z * sin_y, z * cos_y - y * sin_y
        return {"opt.gravity": np.stack(np.broadcast_arrays(x * cos_x + z * sin_x, y, z * cos_x - x * sin_x), axis=-1)}


def mounted_body(model: mujoco.MjModel, record: Record, body: int) -> Exclusion | None:
    if is_free(model, body) or model.body_mocapid[body] >= 0:
        return Exclusion("absent", "has its orientation in the state; for a free body, use 'freejoint_quat'")
    return real_body(model, record, body)


@dataclass(frozen=True)
class Tilt(Modifier):
    """Turns a body or a site about its own axes. `count` names the model's number of such entities."""

    count: str = "nbody"

    def neutral(self, model: mujoco.MjModel) -> Floats:
        return np.zeros((getattr(model, self.count), 3))

    def modified(self, model: mujoco.MjModel, fields: Fields, values: Floats, needs: Additions) -> Fields:
        return {name: product(fields[name], from_angles(values)) for name in self.also}


def encoded_joint(model: mujoco.MjModel, record: Record, joint: int) -> Exclusion | None:
    wraps = np.flatnonzero((model.wrap_type == int(mujoco.mjtWrap.mjWRAP_JOINT)) & (model.wrap_objid == joint))
    tendons = np.searchsorted(model.tendon_adr, wraps, side="right") - 1
    if model.tendon_limited[tendons].any() or model.tendon_stiffness[tendons].any():
        return Exclusion("refused", "is part of a fixed tendon with a spring or a limit, which the offset would move")
    if (exclusion := scalar_joint(model, record, joint)) or not floating_joints(model)[joint]:
        return exclusion
    return Exclusion("unusual", "only lets the robot float, so it has no encoder")


class EncoderZero(Modifier):
    """Makes `qpos` the encoder's reading. The reference pose, the spring and the limits move, so the physics stays."""

    def neutral(self, model: mujoco.MjModel) -> Floats:
        return np.zeros((model.njnt, 1))

    def modified(self, model: mujoco.MjModel, fields: Fields, values: Floats, needs: Additions) -> Fields:
        is_scalar, offsets = np.isin(model.jnt_type, SCALAR_JOINTS), np.zeros((len(values), model.nq, 1))
        offsets[:, model.jnt_qposadr[is_scalar]] = values[:, is_scalar]
        changed = {name: fields[name] + offsets for name in ("qpos0", "qpos_spring")}
        return changed | {"jnt_range": fields["jnt_range"] + values * model.jnt_limited[:, None]}
