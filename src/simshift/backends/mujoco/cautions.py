"""Finds shifts that change a MuJoCo model, but not in the way that their declaration suggests."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import mujoco
import numpy as np

from simshift.backends.mujoco import versions
from simshift.backends.mujoco.actuators import TOTAL_FORCE_RANGES, force_limited_targets
from simshift.backends.mujoco.binding import Details
from simshift.backends.mujoco.dependence import Dependence, changed_entities
from simshift.backends.mujoco.edit import Record
from simshift.backends.mujoco.entities import moving_bodies, unique_names
from simshift.backends.mujoco.linked import keyframe_places
from simshift.backends.mujoco.masks import CONTACT_FIELDS, actuators_of
from simshift.backends.mujoco.motors import added_inertia
from simshift.backends.mujoco.rules import FREE, PID, floating_joints
from simshift.backends.mujoco.table import binding_of
from simshift.backends.mujoco.terrain import floating_roots
from simshift.backends.selection import Selection, ValueRange
from simshift.core.arrays import Bools, Ints
from simshift.spec.errors import listing

_PHYSICAL_JOINT_PARAMS = ("dof_damping", "dof_armature", "dof_frictionloss", "joint_stiffness")
_NOTICEABLE_INERTIA = 0.05
_SERVO_BIASES = (int(mujoco.mjtBias.mjBIAS_AFFINE), versions.code("mjBIAS_SO3"))


class Cautions:
    """Finds the warnings for each shift of a list.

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
        """Return the warnings for one shift."""
        selection = value_range.selection
        if not value_range.changed.any() or not isinstance(selection.handle, Details):
            return []
        rules = (
            self._floating_base,
            self._actuators,
            self._keyframes,
            self._pairs,
            self._camera,
            self._stale,
            self._speed_limit,
            self._terrain,
        )
        return [text for rule in rules for text in rule(value_range, selection.handle)]

    def _names(self, kind: str, entities: Ints) -> str:
        names = unique_names(self._model, kind)
        return listing(names[entity] for entity in entities)

    def _floating_base(self, value_range: ValueRange, details: Details) -> Iterator[str]:
        selection, model = value_range.selection, self._model
        if selection.parameter.name not in _PHYSICAL_JOINT_PARAMS:
            return
        joints = model.dof_jntid[selection.entities] if selection.parameter.kind == "dof" else selection.entities
        is_floating = floating_joints(model)[joints]
        # Warn only where the nominal value is 0. Any other value means that the model's author wants this force on the
        # base.
        is_unintended = is_floating & ~details.named & (value_range.changed & (selection.nominal == 0)).any(axis=(0, 2))
        if is_unintended.any() and not is_floating.all():
            joints = np.unique(joints[is_unintended])
            is_free = (model.jnt_type[joints] == FREE).all()
            names = unique_names(model, "joint")
            items = listing(["!is:free"] if is_free else [f"!{names[joint]}" for joint in joints])
            yield (
                f"the index includes the floating base ({self._names('joint', joints)}). A floating base has no "
                f"rotor, bearing or spring, so the shift would resist the robot's motion through the air. Add {items} "
                "to the index"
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
                    "shift 'actuator_strength'. For a softer one, shift 'actuator_kp'"
                )
        if param in ("actuator_kp", "joint_kp"):
            unsure = actuators[(details.conventions.maybe_damping_ratio & ~details.fixed_damping)[actuators]]
            if len(unsure):
                yield (
                    f"the velocity gain of {self._names('actuator', unsure)} stays unchanged. If it comes from a "
                    "dampratio, it should change with the position gain, but the compiled model does not show this. "
                    "Pass the MJCF as MujocoDynamicsAdapter(model, data, source=<its path>), or shift 'actuator_kd' "
                    "too"
                )
        for kind in TOTAL_FORCE_RANGES if param == "actuator_force_limit" else ():
            targets, is_shared = force_limited_targets(model, kind)
            if len(shared := np.unique(targets[actuators[is_shared[actuators]]])):
                yield (
                    f"the actuatorfrcrange of the {kind} {self._names(kind, shared)} limits several actuators "
                    "together, so it is not shifted. To shift their limits, replace it with a forcerange on each "
                    "actuator"
                )

    def _speed_limit(self, value_range: ValueRange, details: Details) -> Iterator[str]:
        actuators, low, high = value_range.selection.entities, value_range.low[:, 0], value_range.high[:, 0]
        if value_range.selection.parameter.name == "actuator_speed_limit":
            shares = added_inertia(self._model, self._record, actuators, np.where(low > 0, low, high))
            if shares.max() > _NOTICEABLE_INERTIA:
                names = self._names("actuator", actuators[shares > _NOTICEABLE_INERTIA])
                yield (
                    f"with Euler's method, the limit also adds up to {shares.max():.0%} to the inertia of {names}. "
                    'Give the model\'s <option> integrator="implicitfast", or a shorter time step'
                )

    def _terrain(self, value_range: ValueRange, details: Details) -> Iterator[str]:
        if value_range.selection.parameter.is_terrain and floating_roots(self._model).sum() > 1:
            yield (
                "the uneven ground moves along with the heaviest free body, and ends 2.4 m from it. Another free body "
                "that is farther away falls through the floor. Keep the bodies together, or use a height field"
            )

    def _keyframes(self, value_range: ValueRange, details: Details) -> Iterator[str]:
        selection, model = value_range.selection, self._model
        if not model.nkey or self._task_places_bodies:
            return
        field, changed = binding_of(selection.parameter).field, value_range.changed_rows
        if field == "body_pos":
            places = [keyframe_places(model, self._record, body) for body in selection.entities]
            is_copied = np.array([place is None or (details.moves_keyframes and place[2].all()) for place in places])
            undone = changed & ~is_copied
            # A shift of all bodies is meant for the limbs, so do not warn if it is undone only for the base.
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
        """The explicit pairs that include a fixed geom, use friction, and have no shift of `pair_friction`."""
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
                remedy = "Shift 'pair_friction' too" if field == "geom_friction" else "Remove the pair from the MJCF"
                yield (
                    f"it does not change the ground contact of the explicit pair {self._names('pair', pairs)}, "
                    f"because a pair has its own contact parameters. {remedy}"
                )

    def _camera(self, value_range: ValueRange, details: Details) -> Iterator[str]:
        if value_range.selection.parameter.name == "cam_fovy":
            cameras = changed_entities(value_range)
            orthographic = cameras[versions.read(self._model, "is_orthographic")[cameras]]
            if len(orthographic) and len(orthographic) < len(cameras):
                yield (
                    f"the camera {self._names('camera', orthographic)} is orthographic, so its value is a length in "
                    "metres. For the other cameras, the value is an angle. Use a separate shift for the orthographic "
                    "camera"
                )

    def _stale(self, value_range: ValueRange, details: Details) -> Iterator[str]:
        """Warn about numbers that keep their compiled value, although a new compilation would change them."""
        model, conventions, dependence = self._model, details.conventions, self._dependence
        if conventions.spring_damper.any():
            joints = (conventions.spring_damper & dependence.joint_loads(value_range)).nonzero()[0]
            if len(joints):
                yield (
                    f"the spring of {self._names('joint', joints)} keeps its stiffness and damping, although its "
                    "springdamper would tune them to the new inertia. If you want this, replace the springdamper "
                    "with 'stiffness' and 'damping' in the MJCF"
                )
        if (measured_springs := conventions.rest_length & self._unshifted_springs).any():
            tendons = (measured_springs & dependence.tendon_lengths(value_range, at_spring_pose=True)).nonzero()[0]
            if len(tendons):
                yield (
                    f"the tendon {self._names('tendon', tendons)} keeps its rest length, which the compiler measured "
                    "on the nominal model, so its spring starts stretched or slack. Shift 'tendon_rest_length' too. "
                    "If you want the rest length to stay, give the tendon a 'springlength' in the MJCF"
                )
        if conventions.length_range.any():
            muscles = (conventions.length_range & dependence.actuator_ranges(value_range)).nonzero()[0]
            if len(muscles):
                yield (
                    f"the muscle {self._names('actuator', muscles)} keeps its length range, which the compiler "
                    "measured on the nominal model, so it works on another part of its force curve. If you want "
                    "this, give the muscle a 'lengthrange' in the MJCF"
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
        stiff = (self._record.nominal["tendon_stiffness"][0, :, 0] > 0) | versions.read(
            self._model, "tendon_stiffnesspoly"
        ).any(axis=1)
        for name, value in (("tendon_stiffness", True), ("tendon_rest_length", False)):
            for value_range in self._reaches:
                if value_range.selection.parameter.name == name:
                    stiff[changed_entities(value_range)] = value
        return stiff


def plastic_springs(model: mujoco.MjModel, selection: Selection) -> Bools:
    """Return for each entity whether the shift changes the rest position of a spring with a `springyield`.

    Such a rest position is part of the state, so a reset sets it.
    """
    addresses = {
        "joint_spring_ref": versions.read(model, "jnt_plasticadr"),
        "tendon_rest_length": versions.read(model, "tendon_plasticadr"),
    }
    if selection.parameter.name not in addresses:
        return np.zeros(len(selection.entities), dtype=bool)
    return addresses[selection.parameter.name][selection.entities] >= 0
