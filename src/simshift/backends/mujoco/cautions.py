"""Finds shifts that act on a MuJoCo model, but not in the way that their declaration reads."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import mujoco
import numpy as np

from simshift.backends.mujoco.actuators import TOTAL_FORCE_RANGES, force_limited_targets
from simshift.backends.mujoco.binding import Details
from simshift.backends.mujoco.dependence import Dependence, changed_entities
from simshift.backends.mujoco.edit import Record
from simshift.backends.mujoco.entities import actuator_targets, moving_bodies, per_model, unique_names
from simshift.backends.mujoco.linked import keyframe_places
from simshift.backends.mujoco.masks import CONTACT_FIELDS, actuators_of
from simshift.backends.mujoco.rules import FREE, PID
from simshift.backends.mujoco.table import binding_of
from simshift.backends.selection import Selection, ValueRange
from simshift.core.arrays import Bools, Ints
from simshift.spec.errors import listing

_OF_REAL_JOINTS = ("dof_damping", "dof_armature", "dof_frictionloss", "joint_stiffness")
_SERVO_BIASES = (int(mujoco.mjtBias.mjBIAS_AFFINE), int(mujoco.mjtBias.mjBIAS_SO3))


@per_model
def floating_joints(model: mujoco.MjModel) -> Bools:
    """Return the joints that only let a robot float: free joints, and the root joints of a planar robot."""
    is_slide = model.jnt_type == int(mujoco.mjtJoint.mjJNT_SLIDE)
    is_real = (model.jnt_limited != 0) | np.isin(np.arange(model.njnt), actuator_targets(model, "joint"))
    slides, real = (np.bincount(model.jnt_bodyid[own], minlength=model.nbody) for own in (is_slide, is_real))
    is_planar = (slides >= 2) & (model.body_jntnum > slides) & (real == 0) & ~moving_bodies(model)[model.body_parentid]
    return (model.jnt_type == FREE) | is_planar[model.jnt_bodyid]


class Cautions:
    """Judges each shift of a list.

    Args:
        task_places_bodies: Whether the task's reset is known to ignore the keyframes.
    """

    def __init__(
        self, model: mujoco.MjModel, record: Record, value_ranges: Sequence[ValueRange], task_places_bodies: bool
    ) -> None:
        self._model, self._record, self._reaches = model, record, value_ranges
        self._task_places_bodies = task_places_bodies
        self._dependence = Dependence(model)

    def of(self, value_range: ValueRange) -> list[str]:
        """Return what the user should know about one shift."""
        selection = value_range.selection
        if not value_range.changed.any() or not isinstance(selection.handle, Details):
            return []
        rules = (self._floating_base, self._actuators, self._keyframes, self._pairs, self._camera, self._kept)
        return [text for rule in rules for text in rule(value_range, selection.handle)]

    def _names(self, kind: str, entities: Ints) -> str:
        names = unique_names(self._model, kind)
        return listing(names[entity] for entity in entities)

    def _floating_base(self, value_range: ValueRange, details: Details) -> Iterator[str]:
        selection, model = value_range.selection, self._model
        if selection.parameter.name not in _OF_REAL_JOINTS:
            return
        joints = model.dof_jntid[selection.entities] if selection.parameter.kind == "dof" else selection.entities
        is_floating = floating_joints(model)[joints]
        # Where the model gives its base such a force already, its author means the base to have one.
        held = is_floating & ~details.named & (value_range.changed & (selection.nominal == 0)).any(axis=(0, 2))
        if held.any() and not is_floating.all():
            joints = np.unique(joints[held])
            is_free = (model.jnt_type[joints] == FREE).all()
            names = unique_names(model, "joint")
            items = listing(["!is:free"] if is_free else [f"!{names[joint]}" for joint in joints])
            yield (
                f"the index includes the floating base ({self._names('joint', joints)}), which has no rotor, bearing "
                f"or spring, so the air would hold the robot back. Add {items} to the index"
            )

    def _actuators(self, value_range: ValueRange, details: Details) -> Iterator[str]:
        model, param = self._model, value_range.selection.parameter.name
        actuators = actuators_of(self._record, value_range.selection)[value_range.changed_rows]
        actuators = actuators[actuators >= 0]
        if param == "actuator_gear":
            feedback = self._record.nominal["actuator_biasprm"][0, actuators, 1:3].any(axis=1)
            is_servo = np.isin(model.actuator_biastype[actuators], _SERVO_BIASES) & feedback
            if (is_servo := is_servo | (model.actuator_gaintype[actuators] == PID)).any():
                yield (
                    f"the gear of a servo ({self._names('actuator', actuators[is_servo])}) also scales the position "
                    "or speed that it measures, so it settles at its command divided by the gear. For a weaker servo, "
                    "shift 'actuator_kp', 'actuator_kd' and 'actuator_force_limit'"
                )
        if param in ("actuator_kp", "joint_kp"):
            unsure = actuators[(details.conventions.maybe_damping_ratio & ~details.fixed_damping)[actuators]]
            if len(unsure):
                yield (
                    f"the velocity gain of {self._names('actuator', unsure)} stays, although it may come from a "
                    "dampratio, which would follow the position gain. To settle that, pass the MJCF as "
                    "MujocoDynamicsAdapter(model, data, source=<its path>), or shift 'actuator_kd' too"
                )
        for kind in TOTAL_FORCE_RANGES if param == "actuator_force_limit" else ():
            targets, is_shared = force_limited_targets(model, kind)
            if len(shared := np.unique(targets[actuators[is_shared[actuators]]])):
                yield (
                    f"the actuatorfrcrange of the {kind} {self._names(kind, shared)} limits several actuators "
                    "together, and stays as it is. To shift their limits, give each a forcerange in its place"
                )

    def _keyframes(self, value_range: ValueRange, details: Details) -> Iterator[str]:
        selection, model = value_range.selection, self._model
        if not model.nkey or self._task_places_bodies:
            return
        field, changed = binding_of(selection.parameter).field, value_range.changed_rows
        if field == "body_pos":
            places = [keyframe_places(model, self._record, body) for body in selection.entities]
            is_copied = np.array([own is None or (details.moves_keyframes and own[2].all()) for own in places])
            undone = changed & ~is_copied
            # A shift of all bodies is meant for the limbs, whatever becomes of the base.
            if (undone & details.named).any() or (undone == changed).all():
                yield (
                    f"a keyframe has its own position for {self._names('body', selection.entities[undone])}, so a "
                    "reset to that keyframe undoes the shift. For a free body, shift 'freejoint_pos' instead; for a "
                    "mocap body, remove 'mpos' from the keyframe"
                )
        elif (changed & plastic_springs(model, selection)).any():
            yield (
                "a spring with a springyield keeps its rest position in the state, so a reset to a keyframe undoes "
                "the shift. Reset to the default pose, or remove 'springyield' from the MJCF"
            )

    @cached_property
    def _unshifted_ground_pairs(self) -> Ints:
        """The explicit pairs with friction between a fixed geom and another, whose friction no shift addresses."""
        model = self._model
        is_fixed = ~moving_bodies(model)[model.geom_bodyid]
        pairs = (is_fixed[model.pair_geom1] | is_fixed[model.pair_geom2]) & (model.pair_dim > 1)
        for value_range in self._reaches:
            if value_range.selection.parameter.name == "pair_friction":
                pairs[value_range.selection.entities] = False
        return pairs.nonzero()[0]

    def _pairs(self, value_range: ValueRange, details: Details) -> Iterator[str]:
        model, field = self._model, binding_of(value_range.selection.parameter).field
        if field in CONTACT_FIELDS and model.npair:
            pairs, geoms = self._unshifted_ground_pairs, changed_entities(value_range)
            pairs = pairs[np.isin(model.pair_geom1[pairs], geoms) | np.isin(model.pair_geom2[pairs], geoms)]
            if len(pairs):
                remedy = "Shift 'pair_friction' too" if field == "geom_friction" else "Remove the pair to shift it"
                yield (
                    f"it does not reach the ground contact of the explicit pair {self._names('pair', pairs)}, "
                    f"which has values of its own. {remedy}"
                )

    def _camera(self, value_range: ValueRange, details: Details) -> Iterator[str]:
        if value_range.selection.parameter.name == "cam_fovy":
            cameras = changed_entities(value_range)
            flat = cameras[self._model.cam_projection[cameras] == int(mujoco.mjtProjection.mjPROJ_ORTHOGRAPHIC)]
            if len(flat) and len(flat) < len(cameras):
                yield (
                    f"the camera {self._names('camera', flat)} is orthographic, so its value is a length in metres "
                    "while the others' is an angle. Give it a shift of its own"
                )

    def _kept(self, value_range: ValueRange, details: Details) -> Iterator[str]:
        """Report what a fresh compile would derive anew, but which keeps its compiled value."""
        model, conventions, dependence = self._model, details.conventions, self._dependence
        if conventions.spring_damper.any():
            joints = (conventions.spring_damper & dependence.joint_loads(value_range)).nonzero()[0]
            if len(joints):
                yield (
                    f"the spring of {self._names('joint', joints)} keeps its stiffness and damping, although its "
                    "springdamper would tune them to the new inertia. To confirm that, write 'stiffness' and "
                    "'damping' in the MJCF in its place"
                )
        if (taut := conventions.rest_length & self._unshifted_springs).any():
            tendons = (taut & dependence.tendon_lengths(value_range, at_spring_pose=True)).nonzero()[0]
            if len(tendons):
                yield (
                    f"the tendon {self._names('tendon', tendons)} keeps its rest length, which the compiler measured "
                    "on the nominal model, so its spring starts stretched or slack. Shift 'tendon_rest_length' too, "
                    "or to confirm that it stays, give it a 'springlength' in the MJCF"
                )
        if conventions.length_range.any():
            muscles = (conventions.length_range & dependence.actuator_ranges(value_range)).nonzero()[0]
            if len(muscles):
                yield (
                    f"the muscle {self._names('actuator', muscles)} keeps its length range, which the compiler "
                    "measured on the nominal model, so it works on another part of its force curve. To confirm that, "
                    "give it a 'lengthrange' in the MJCF"
                )
        is_muscle = model.actuator_gaintype == int(mujoco.mjtGain.mjGAIN_MUSCLE)
        if (scaled := is_muscle & (self._record.nominal["actuator_gainprm"][0, :, 2] < 0)).any():
            muscles = (scaled & dependence.actuator_loads(value_range)).nonzero()[0]
            if len(muscles):
                yield (
                    f"MuJoCo scales the muscle {self._names('actuator', muscles)} to its load, so a heavier body gets "
                    "a stronger muscle. Give it a 'force' in the MJCF"
                )

    @cached_property
    def _unshifted_springs(self) -> Bools:
        """The tendons that have a spring, and whose rest length no shift addresses."""
        stiff = (self._record.nominal["tendon_stiffness"][0, :, 0] > 0) | self._model.tendon_stiffnesspoly.any(axis=1)
        for name, value in (("tendon_stiffness", True), ("tendon_rest_length", False)):
            for value_range in self._reaches:
                if value_range.selection.parameter.name == name:
                    stiff[changed_entities(value_range)] = value
        return stiff


def plastic_springs(model: mujoco.MjModel, selection: Selection) -> Bools:
    """Return for which entities the shift moves a rest position that is part of the state, and so set by a reset."""
    addresses = {"joint_spring_ref": model.jnt_plasticadr, "tendon_rest_length": model.tendon_plasticadr}
    if selection.parameter.name not in addresses:
        return np.zeros(len(selection.entities), dtype=bool)
    return addresses[selection.parameter.name][selection.entities] >= 0
