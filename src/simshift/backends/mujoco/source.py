"""Uses a model's MJCF to read what a compiled model does not store, and to compile the model again."""

import copy
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import mujoco
import numpy as np

from simshift.backends.mujoco import versions
from simshift.backends.mujoco.additions import Additions
from simshift.backends.mujoco.entities import entity_names
from simshift.core.arrays import Bools, Floats

_COMPARED_KINDS = ("body", "joint", "geom", "site", "tendon", "actuator", "sensor", "pair")


class DeclaredMasses(NamedTuple):
    """The MJCF values from which the compiler computed the bodies' masses.

    Attributes:
        masses: Each geom's declared mass. It is NaN if none is declared, and 0 if the compiler ignores the geom.
        densities: Each geom's declared density. It is 0 if the compiler ignores the geom.
        shells: The geoms whose mass lies on their surface.
        explicit: The bodies that take their mass from an <inertial> element.
        bounds: The compiler's `boundmass` and `boundinertia`.
    """

    masses: Floats
    densities: Floats
    shells: Bools
    explicit: Bools
    bounds: tuple[float, float]


class Source:
    """An MJCF file, an `MjSpec`, or a function that builds an `MjSpec`."""

    def __init__(self, origin: str | os.PathLike[str] | mujoco.MjSpec | Callable[[], mujoco.MjSpec]) -> None:
        self._origin = origin

    def parse(self) -> mujoco.MjSpec | None:
        """Return a new spec that is not compiled yet, or `None` if the file can no longer be read."""
        try:
            if isinstance(self._origin, mujoco.MjSpec):
                return self._origin.copy()
            if callable(self._origin):
                return self._origin()
            return mujoco.MjSpec.from_file(os.fspath(self._origin))
        except ValueError:
            return None

    def open(self, model: mujoco.MjModel) -> tuple[mujoco.MjSpec, mujoco.MjModel] | None:
        """Return a new spec and its compiled model, or `None` if the source fails to load or does not match `model`."""
        spec = self.parse()
        if spec is None:
            return None
        try:
            compiled = spec.compile()
        except ValueError:
            return None
        same = all(getattr(compiled, size) == getattr(model, size) for size in ("nq", "nu"))
        same = same and all(entity_names(compiled, kind) == entity_names(model, kind) for kind in _COMPARED_KINDS)
        return (spec, compiled) if same else None

    def declared_masses(self, model: mujoco.MjModel) -> DeclaredMasses | None:
        """Return what the MJCF says about each geom's mass."""
        opened = self.open(model)
        if opened is None:
            return None
        spec, compiler = opened[0], opened[0].compiler
        masses, densities, shells = np.zeros(model.ngeom), np.zeros(model.ngeom), np.zeros(model.ngeom, dtype=bool)
        first, last = compiler.inertiagrouprange
        explicit = _explicit_inertials(spec)
        for row, geom in enumerate(versions.elements(spec, "geoms")):
            if first <= geom.group <= last and not explicit[model.geom_bodyid[row]]:
                masses[row], densities[row] = geom.mass, geom.density
            shells[row] = geom.typeinertia == mujoco.mjtGeomInertia.mjINERTIA_SHELL
        return DeclaredMasses(masses, densities, shells, explicit, (compiler.boundmass, compiler.boundinertia))

    def explicit_inertials(self, model: mujoco.MjModel) -> Bools | None:
        """Return which bodies take their mass from an <inertial> element."""
        opened = self.open(model)
        return None if opened is None else _explicit_inertials(opened[0])

    def recompiled(self, model: mujoco.MjModel, needs: Additions, drops_filters: bool = False) -> mujoco.MjModel | None:
        """Compile `model` again with more additions, and keep all edits made to it.

        `drops_filters` leaves out the filters that were added earlier.
        """
        opened = self.open(model)
        if opened is None:
            return None
        spec, original = opened
        if earlier := Additions.of(model).beyond(Additions.of(original)):
            with_all = spec.copy() if drops_filters else spec
            earlier.add_to(with_all, original)
            if drops_filters:
                replace(earlier, filters=set()).add_to(spec, original)
            original = versions.compile_spec(with_all, earlier.general_bodies)
        needs.add_to(spec, original)
        fresh = versions.compile_spec(spec, earlier.general_bodies | needs.general_bodies)
        edited = {}
        for field in dir(model):
            value = None if field.startswith("_") else getattr(model, field)
            if isinstance(value, np.ndarray) and value.shape == getattr(original, field).shape:
                # An addition only appends rows, so each edited number keeps its place.
                cells = np.nonzero((value != getattr(original, field)) & (value == value))
                if len(cells[0]):
                    getattr(fresh, field)[cells] = value[cells]
                    edited[field] = cells, value[cells]
        for field in dir(model.opt):
            if not field.startswith("_") and not callable(getattr(model.opt, field)):
                setattr(fresh.opt, field, getattr(model.opt, field))
        fresh.vis.global_.offwidth = model.vis.global_.offwidth
        fresh.vis.global_.offheight = model.vis.global_.offheight
        versions.set_const(fresh)
        # The refresh has overwritten the constants that the task set directly.
        for field in edited.keys() & versions.SET_CONST_OUTPUTS:
            getattr(fresh, field)[edited[field][0]] = edited[field][1]
        return fresh


def _explicit_inertials(spec: mujoco.MjSpec) -> Bools:
    overruled = spec.compiler.inertiafromgeom == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE
    explicit = np.zeros(len(spec.bodies), dtype=bool)
    for row, body in enumerate(versions.elements(spec, "bodies")):
        # A body that was built in code may declare a centre of mass without setting `explicitinertial`.
        declared = body.explicitinertial or not np.isnan(body.ipos[0])
        explicit[row] = declared and not (overruled and body.geoms)
    return explicit


def replace_model(task: Any, model: mujoco.MjModel) -> None:
    """Replace a Gymnasium task's model with another model of the same robot, and keep the state."""
    kind = int(mujoco.mjtState.mjSTATE_INTEGRATION)
    if versions.read(model, "nhistory") != versions.read(task.model, "nhistory"):
        kind &= ~versions.bit("mjSTATE_HISTORY")
    if model.na != task.model.na:
        kind &= ~int(mujoco.mjtState.mjSTATE_ACT)
    state = np.empty(mujoco.mj_stateSize(task.model, kind))
    mujoco.mj_getState(task.model, task.data, state, kind)
    task.model, task.data = model, mujoco.MjData(model)
    mujoco.mj_setState(model, task.data, state, kind)
    mujoco.mj_forward(model, task.data)
    renderer = getattr(task, "mujoco_renderer", None)
    if renderer is not None:
        renderer.close()
        task.mujoco_renderer = renderer = copy.copy(renderer)
        renderer.model, renderer.data, renderer.viewer, renderer._viewers = model, task.data, None, {}
