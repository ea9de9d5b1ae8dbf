"""Uses a model's MJCF to read what a compiled model does not store, and to compile the model again."""

import copy
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import mujoco
import numpy as np

from simshift.core.arrays import Bools, Floats, Ints
from simshift.spec.errors import ShiftError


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
        same = all(getattr(compiled, size) == getattr(model, size) for size in ("nq", "nu", "nbody", "ngeom", "names"))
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
        for geom in spec.geoms:
            if first <= geom.group <= last and not explicit[model.geom_bodyid[geom.id]]:
                masses[geom.id], densities[geom.id] = geom.mass, geom.density
            shells[geom.id] = geom.typeinertia == mujoco.mjtGeomInertia.mjINERTIA_SHELL
        return DeclaredMasses(masses, densities, shells, explicit, (compiler.boundmass, compiler.boundinertia))

    def explicit_inertials(self, model: mujoco.MjModel) -> Bools | None:
        """Return which bodies take their mass from an <inertial> element."""
        opened = self.open(model)
        return None if opened is None else _explicit_inertials(opened[0])

    def recompiled(self, model: mujoco.MjModel, bodies: Ints, history: Ints | None) -> mujoco.MjModel | None:
        """Compile `model` again, and keep all edits made to it.

        `bodies` get `simple="false"`, and the actuators get histories of the lengths in `history`.
        """
        opened = self.open(model)
        if opened is None:
            return None
        spec, original = opened
        relaxed = (original.body_simple > 0) & (model.body_simple == 0)
        relaxed[bodies] = True
        for body in spec.bodies:
            if relaxed[body.id]:
                body.simple = False
        for actuator, length in zip(
            spec.actuators, model.actuator_history[:, 0] if history is None else history, strict=True
        ):
            actuator.nsample = int(length)
        fresh = spec.compile()
        edited = {}
        for field in dir(model):
            value = None if field.startswith("_") else getattr(model, field)
            differs = isinstance(value, np.ndarray) and not np.array_equal(value, getattr(original, field))
            if (
                differs
                and not field.startswith(("body_simple", "dof_simplenum", "M_", "map"))
                and "history" not in field
            ):
                getattr(fresh, field)[...] = edited[field] = value
        for field in dir(model.opt):
            if not field.startswith("_") and not callable(getattr(model.opt, field)):
                setattr(fresh.opt, field, getattr(model.opt, field))
        fresh.vis.global_.offwidth = model.vis.global_.offwidth
        fresh.vis.global_.offheight = model.vis.global_.offheight
        mujoco.mj_setConst(fresh, mujoco.MjData(fresh))
        # The refresh has overwritten the constants that the task set directly.
        for field in edited.keys() & mujoco.MjModel._setconst_outputs:
            getattr(fresh, field)[...] = edited[field]
        return fresh


def _explicit_inertials(spec: mujoco.MjSpec) -> Bools:
    overruled = spec.compiler.inertiafromgeom == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE
    explicit = np.zeros(len(spec.bodies), dtype=bool)
    for body in spec.bodies:
        # A body that was built in code may declare a centre of mass without setting `explicitinertial`.
        declared = body.explicitinertial or not np.isnan(body.ipos[0])
        explicit[body.id] = declared and not (overruled and body.geoms)
    return explicit


def replace_model(task: Any, model: mujoco.MjModel) -> None:
    """Replace a Gymnasium task's model with another model of the same robot, and keep the state."""
    kind = int(mujoco.mjtState.mjSTATE_INTEGRATION)
    if model.nhistory != task.model.nhistory:
        kind &= ~int(mujoco.mjtState.mjSTATE_HISTORY)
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


def simple_body_error(names: list[str]) -> ShiftError:
    """Return the error for a shift that moves the inertial frame of bodies that were compiled as 'simple'."""
    return ShiftError(
        f"MuJoCo compiled {', '.join(map(repr, names))} as 'simple', which ties the centre of mass and the "
        'axes of inertia to the body\'s frame. Add simple="false" to that <body> in the MJCF '
        "(in an MjSpec: body.simple = False)."
    )
