"""Compares a model that was edited in place with a fresh compile of the user's MJCF that has the same values."""

import copy
from typing import cast

import mujoco
import numpy as np

from simshift.adapters.mujoco import MujocoDynamicsAdapter
from simshift.backends.capabilities import Review
from simshift.backends.mujoco import versions
from simshift.backends.mujoco.inertia import body_pseudo_inertia
from simshift.backends.mujoco.table import BINDINGS, NOT_IN_MJCF
from simshift.backends.selection import Selection, Write
from simshift.core.arrays import Floats

_ONLY_WORLD = np.arange(1)
# The compiler keeps meshes in single precision, and measures a muscle's range by simulation.
_TOLERANCE, _TOLERANCES = 1e-5, {"actuator_lengthrange": 1e-2}
# The order of a body's principal axes is arbitrary, so its inertia is compared as a matrix.
_NOT_COMPARED = ("bvh_aabb", "body_iquat", "body_inertia", "key_qpos", "key_mpos")
_GEOM_ATTRIBUTES = {"geom_mass": "mass", "geom_density": "density", "geom_pos": "pos", "geom_quat": "quat"}
_GAINS = ("actuator_kp", "joint_kp")


def differing_fields(review: Review, selection: Selection, values: Floats) -> list[str] | None:
    """Return the model fields that differ between an edit in place and a fresh compile with the same values.

    `values` has the shape (entities, components). The result is `None` if the MJCF is unknown or cannot express the
    values. The user's model and MJCF are not changed.
    """
    parameter = selection.parameter
    spec = None if parameter.is_state or parameter.is_visual or parameter.name in NOT_IN_MJCF else review.open_source()
    if spec is None or parameter.name not in BINDINGS:
        return None
    try:
        _freeze_derived_values(spec, parameter.name)
        general = range(1, len(spec.bodies))
        compiled = versions.compile_spec(spec, general)
        edited = copy.copy(compiled)
        editor = MujocoDynamicsAdapter(edited, source=spec.copy())
        index = None if parameter.kind == "world" else selection.entities.tolist()
        editor_selection = editor.select(
            parameter.name, index, selection.components.tolist() if parameter.components else None
        )
        editor.write(_ONLY_WORLD, [Write(editor_selection, values[None])])
        _write_to_spec(spec, compiled, editor, edited, editor_selection)
        return _compare(edited, versions.compile_spec(spec, general))
    except ValueError:
        return None


def _freeze_derived_values(spec: mujoco.MjSpec, param: str) -> None:
    """Make explicit in the spec the derived values that, by definition, a shift of `param` does not change."""
    model = spec.compile()
    spec.compiler.settotalmass = -1
    if param not in ("geom_mass", "geom_density"):
        versions.state_inertials(spec, model)
    # A servo's gains do not change with its load.
    for row, actuator in enumerate(() if param in _GAINS else spec.actuators):
        actuator.biasprm[2] = model.actuator_biasprm[row, 2]
    # A rest length does not matter without a spring.
    for row, tendon in enumerate(spec.tendons):
        if not np.any(tendon.stiffness):
            tendon.springlength = model.tendon_lengthspring[row]


def _write_to_spec(
    spec: mujoco.MjSpec,
    compiled: mujoco.MjModel,
    editor: MujocoDynamicsAdapter,
    edited: mujoco.MjModel,
    selection: Selection,
) -> None:
    """Copy the selected values into the spec. The compiler derives all other values."""
    param, geoms = selection.parameter.name, versions.elements(spec, "geoms")
    is_plain = param in _GEOM_ATTRIBUTES and all(
        geoms[geom].frame is None and np.isnan(geoms[geom].fromto[0]) for geom in selection.entities
    )
    if is_plain or param in ("geom_mass", "geom_density"):
        for geom in selection.entities.tolist():
            element, attribute = geoms[geom], _GEOM_ATTRIBUTES[param]
            if attribute == "density":
                element.mass = np.nan
            if attribute == "quat":
                element.alt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
            setattr(element, attribute, editor.read(param, geom))
        return
    ratios = [actuator.biasprm[2] for actuator in spec.actuators]
    cells = cast(set[tuple[str, int, int]], editor.footprint(selection))
    for name, row, column in cells:
        if name.startswith("opt."):
            setattr(compiled.opt, name[4:], getattr(edited.opt, name[4:]))
        elif hasattr(compiled, name):
            source, target = (getattr(model, name) for model in (edited, compiled))
            target.reshape(len(target), -1)[row, column] = source.reshape(len(source), -1)[row, column]
    versions.set_const(compiled)
    versions.copy_back(spec, compiled, cells)
    # After a shift of a position gain, restore the damping ratio. `copy_back` replaced it by the old damping gain.
    for actuator, ratio in zip(spec.actuators, ratios, strict=True) if param in _GAINS else ():
        actuator.biasprm[2] = ratio


def _compare(edited: mujoco.MjModel, fresh: mujoco.MjModel) -> list[str]:
    pairs = {name: [getattr(model, name) for model in (edited, fresh)] for name in dir(fresh) if name[0] != "_"}
    pairs = {name: pair for name, pair in pairs.items() if name not in _NOT_COMPARED}
    pairs["body_inertia"] = [_inertias(model) for model in (edited, fresh)]
    return [
        name
        for name, (edited_field, fresh_field) in pairs.items()
        if isinstance(edited_field, np.ndarray)
        and edited_field.dtype.kind == "f"
        and not _agree(name, edited_field, fresh_field)
    ]


def _inertias(model: mujoco.MjModel) -> Floats:
    def table(name: str) -> Floats:
        return getattr(model, name).reshape(1, model.nbody, -1)

    return body_pseudo_inertia(table, np.arange(model.nbody))[0, :, :3, :3].reshape(model.nbody, -1)


def _agree(name: str, edited: Floats, fresh: Floats) -> bool:
    """Whether each row agrees, relative to its own largest number."""
    if edited.shape != fresh.shape or np.array_equal(edited, fresh):
        return edited.shape == fresh.shape
    edited, fresh = (array.reshape(len(array), -1) for array in (edited, fresh))
    scale = np.abs(fresh).max(axis=1, keepdims=True)
    return bool((np.abs(edited - fresh) <= _TOLERANCES.get(name, _TOLERANCE) * scale + 1e-12).all())
