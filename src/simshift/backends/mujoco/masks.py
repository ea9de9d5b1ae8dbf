"""The options and attributes of a model that make MuJoCo ignore a parameter on some of its entities."""

from collections.abc import Iterator
from typing import NamedTuple

import mujoco
import numpy as np

from simshift.backends.mujoco import versions
from simshift.backends.mujoco.drives import DriveGain
from simshift.backends.mujoco.edit import Record
from simshift.backends.mujoco.entities import per_model
from simshift.backends.mujoco.geoms import NO_COLOUR
from simshift.backends.mujoco.table import binding_of
from simshift.backends.selection import Selection, ValueRange
from simshift.core.arrays import Bools, Floats, Ints

CONTACT_FIELDS = ("geom_friction", "geom_solref", "geom_solimp", "geom_margin", "geom_gap", "geom_adhesion")
_FLUID = ("opt.wind", "opt.density", "opt.viscosity")
_CONTACTS = (*CONTACT_FIELDS, "pair_friction")
_LIMITS = ("jnt_range", "tendon_range")
# The attributes of <flag> that switch a force off, and the fields that only this force reads.
_FLAGS = {
    "gravity": ("opt.gravity", "ground_slope"),
    "sensor": ("sensor_delay",),
    "contact": (*_CONTACTS, "ground"),
    "frictionloss": ("dof_frictionloss",),
    "limit": _LIMITS,
    "constraint": (*_CONTACTS, "ground", "dof_frictionloss", *_LIMITS),
    "spring": ("jnt_stiffness", "qpos_spring", "tendon_stiffness", "tendon_lengthspring"),
    "damper": ("dof_damping", "tendon_damping"),
}
# The options that the `override` flag puts into every contact.
_OVERRIDES = {
    "geom_friction": "o_friction",
    "pair_friction": "o_friction",
    "geom_margin": "o_margin",
    "geom_solref": "o_solref",
    "geom_solimp": "o_solimp",
}
_TARGETING = (int(mujoco.mjtCamLight.mjCAMLIGHT_TARGETBODY), int(mujoco.mjtCamLight.mjCAMLIGHT_TARGETBODYCOM))


class Mask(NamedTuple):
    """The entities of a selection on which a shift has no effect, and the reason.

    `{names}` in the reason is replaced with the names of these entities.
    """

    entities: Bools
    reason: str


def is_disabled(model: mujoco.MjModel, flag: str) -> bool:
    """Whether an attribute of <flag> is set to "disable"."""
    return bool(model.opt.disableflags & versions.bit(f"mjDSBL_{flag.upper()}"))


def actuators_of(record: Record, selection: Selection) -> Ints:
    """Return the actuator that each entity's value belongs to, or -1 if there is no such actuator."""
    binding = binding_of(selection.parameter)
    if isinstance(binding, DriveGain):
        return binding.servos(record, selection.entities)
    return selection.entities if selection.parameter.kind == "actuator" else np.full(len(selection.entities), -1)


def masks_of(model: mujoco.MjModel, record: Record, value_range: ValueRange) -> Iterator[Mask]:
    """Yield a mask for each setting that may hide a shift. A mask may be false for all entities."""
    selection = value_range.selection
    field, actuators = binding_of(selection.parameter).field, actuators_of(record, selection)
    yield from _flag_masks(model, field, actuators)
    if (actuators >= 0).any():
        yield from _actuator_masks(model, record, value_range, actuators)
    if selection.parameter.is_visual:
        yield from _image_masks(model, record, selection)
    if field == "body_inertia" and not (model.opt.density or model.opt.viscosity or model.nsensor):
        yield Mask(~_turning_bodies(model)[selection.entities], "no joint lets {names} turn. Shift the mass instead")


def _flag_masks(model: mujoco.MjModel, field: str, actuators: Ints) -> Iterator[Mask]:
    for flag, fields in _FLAGS.items():
        if field in fields and is_disabled(model, flag):
            yield Mask(actuators < 0, f'the model has {flag} disabled. Remove {flag}="disable" from its <flag>')
    if field in _FLUID and is_disabled(model, "spring") and is_disabled(model, "damper"):
        yield Mask(
            actuators < 0,
            "the model has spring and damper disabled, which switches fluid forces off too. Enable spring or damper",
        )
    if field in _OVERRIDES and model.opt.enableflags & mujoco.mjtEnableBit.mjENBL_OVERRIDE:
        yield Mask(
            actuators < 0,
            f"the model's override flag gives every contact the option {_OVERRIDES[field]} instead. "
            'Remove override="enable" from its <flag>',
        )


def _actuator_masks(model: mujoco.MjModel, record: Record, value_range: ValueRange, actuators: Ints) -> Iterator[Mask]:
    has_actuator, param = actuators >= 0, value_range.selection.parameter.name
    # An actuator's damping and armature act through its gear, even when the actuator applies no force.
    is_passive = (versions.read(model, "actuator_damping") + versions.read(model, "actuator_armature"))[actuators] != 0
    active = has_actuator & ~(is_passive & (param == "actuator_gear"))
    if is_disabled(model, "actuation"):
        yield Mask(active, 'the model has actuation disabled. Remove actuation="disable" from its <flag>')
    groups = model.actuator_group[actuators]
    is_off = (groups >= 0) & (groups <= 30) & (model.opt.disableactuator >> groups.clip(0, 30) & 1 == 1)
    yield Mask(active & is_off, "the option actuatorgroupdisable switches off the group of {names}. Enable that group")
    if param == "actuator_gear":
        is_muscle = model.actuator_gaintype[actuators] == int(mujoco.mjtGain.mjGAIN_MUSCLE)
        yield Mask(
            active & is_muscle & (record.nominal["actuator_gainprm"][0, actuators, 2] < 0),
            "MuJoCo scales the muscle {names} to a fixed acceleration, which cancels its gear. "
            "Give it a 'force' in the MJCF",
        )
    if param == "actuator_speed_limit" and is_disabled(model, "damper"):
        yield Mask(active, 'the limit needs damping, which the model has disabled. Remove damper="disable"')
    if param == "actuator_force_limit":
        peak, nominal = _peak_forces(model, record, actuators), value_range.selection.nominal[0, :, 0]
        is_unlimited = (value_range.low[:, 0] >= peak) & ((nominal == 0) | (nominal >= peak))
        yield Mask(
            is_unlimited & (value_range.low[:, 0] > 0),
            "the ctrlrange of {names} already keeps its force within this limit. Lower the limit",
        )


def _peak_forces(model: mujoco.MjModel, record: Record, actuators: Ints) -> Floats:
    """Return the greatest force of each plain motor with a clamped control, and infinity for other actuators."""
    controls = versions.read(model, "actuator_ctrladr")[actuators]
    kinds = (model.actuator_gaintype, model.actuator_biastype, model.actuator_dyntype)
    is_motor = ~np.any([kind[actuators] for kind in kinds], axis=0) & (model.actuator_plugin[actuators] < 0)
    is_clamped = model.actuator_ctrllimited[controls] & (not is_disabled(model, "clampctrl"))
    # The force limit of a joint or tendon applies after the gear, and another shift may increase the gear.
    is_clamped &= not (model.jnt_actfrclimited.any() or versions.read(model, "tendon_actfrclimited").any())
    peaks = np.abs(model.actuator_ctrlrange[controls] * record.nominal["actuator_gainprm"][0, actuators, :1]).max(1)
    return np.where(is_motor & is_clamped, peaks, np.inf)


def _image_masks(model: mujoco.MjModel, record: Record, selection: Selection) -> Iterator[Mask]:
    param, entities = selection.parameter.name, selection.entities
    if selection.parameter.kind == "light":
        yield Mask(model.light_active[entities] == 0, 'the light {names} is off. Give it active="true" in the MJCF')
    if param == "light_pos":
        is_directional = versions.read(model, "is_directional")[entities]
        yield Mask(
            is_directional & ~np.isin(model.light_mode[entities], _TARGETING),
            "the light {names} is directional, so its position does not matter. "
            "Shift 'light_diffuse' or 'light_ambient', or make it a spot light",
        )
    if param == "light_dir":
        yield Mask(
            np.isin(model.light_mode[entities], _TARGETING),
            "the light {names} always turns towards its target body. Shift 'light_pos', or change its mode",
        )
    if param == "cam_quat":
        yield Mask(
            np.isin(model.cam_mode[entities], _TARGETING),
            "the camera {names} always turns towards its target body. Shift 'cam_pos', or change its mode",
        )
    if param == "cam_fovy":
        yield Mask(
            model.cam_sensorsize[entities, 1] > 0,
            "the camera {names} has a sensorsize, so its focal length gives its field of view. Give it a fovy instead",
        )
    if param == "mat_rgba":
        plain = (record.nominal["geom_rgba"][0] == NO_COLOUR).all(axis=1)
        users = [model.geom_matid[plain], model.site_matid, model.tendon_matid, model.flex_matid, model.skin_matid]
        yield Mask(
            ~np.isin(entities, np.concatenate(users)),
            "every geom with the material {names} has a colour of its own, which hides the material's colour. Shift "
            "'geom_rgba'",
        )
    if param == "geom_rgba":
        keeps_alpha = len(NO_COLOUR) - 1 not in selection.components
        yield Mask(
            keeps_alpha & (selection.nominal_rows[0, :, -1] == 0),
            "{names} is transparent, so it is not drawn. Address another geom, or set the component 'a' too",
        )


@per_model
def _turning_bodies(model: mujoco.MjModel) -> Bools:
    turning = np.zeros(model.nbody, dtype=bool)
    turning[model.jnt_bodyid[model.jnt_type != int(mujoco.mjtJoint.mjJNT_SLIDE)]] = True
    for body, parent in enumerate(model.body_parentid.tolist()):
        turning[body] |= turning[parent]
    return turning
