"""What simshift adds to a model's source when a shift needs more than the compiled model has."""

import re
from dataclasses import dataclass, field

import mujoco
import numpy as np

from simshift.backends.mujoco import height_fields, versions
from simshift.backends.mujoco.entities import entity_names, unique_names
from simshift.spec.errors import ShiftError, UnsupportedError, listing

FILTERS = (int(mujoco.mjtDyn.mjDYN_FILTER), int(mujoco.mjtDyn.mjDYN_FILTEREXACT))
_SCALED_MESH = re.compile(r"(?P<name>.+) \(at (?P<percent>\d+)%\)")
_MESH_ATTRIBUTES = (
    *("file", "content_type", "refpos", "refquat", "inertia", "smoothnormal", "maxhullvert", "material"),
    *("uservert", "usernormal", "usertexcoord", "userface", "userfacenormal", "userfacetexcoord"),
)
_MOST_ADDED_MESHES = 2000


def scaled_mesh_name(name: str, percent: int) -> str:
    """Return the name of the copy of a mesh at another size."""
    return name if percent == 100 else f"{name} (at {percent}%)"


def least_lag(model: mujoco.MjModel) -> float:
    """Return the time constant that stands for no lag. Under Runge-Kutta's method, a shorter one would be unstable."""
    return model.opt.timestep / 2 if _has_stages(model) else 0.0


def _has_stages(model: mujoco.MjModel) -> bool:
    return bool(model.opt.integrator == int(mujoco.mjtIntegrator.mjINT_RK4))


@dataclass
class Additions:
    """Additions that keep the ids of all entities, and the layout of `qpos` and `qvel`.

    Attributes:
        general_bodies: The bodies that must not be compiled with MuJoCo's shortcut for 'simple' bodies.
        histories: The length of history that an actuator or a sensor needs, by kind and id.
        filters: The actuators that get a filter on their command.
        hulls: The meshes that need a convex hull.
        assets: The names of height fields and of scaled meshes. A dict keeps their order, which gives their ids.
    """

    general_bodies: set[int] = field(default_factory=set)
    histories: dict[tuple[str, int], int] = field(default_factory=dict)
    filters: set[int] = field(default_factory=set)
    hulls: set[int] = field(default_factory=set)
    assets: dict[str, None] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return any(vars(self).values())

    @classmethod
    def of(cls, model: mujoco.MjModel) -> "Additions":
        """Return all that a model has of these kinds, whether it was added or not."""
        names = [*entity_names(model, "hfield"), *entity_names(model, "mesh")]
        return cls(
            set(np.flatnonzero(model.body_simple == 0).tolist()),
            {
                (kind, row): length
                for kind in ("actuator", "sensor")
                for row, length in enumerate(versions.read(model, f"{kind}_history")[:, 0].tolist())
                if length
            },
            set(np.flatnonzero(np.isin(model.actuator_dyntype, FILTERS)).tolist()),
            {
                mesh
                for mesh in np.flatnonzero(model.mesh_graphadr >= 0).tolist()
                if not _is_added(model.mesh(mesh).name)
            },
            dict.fromkeys(filter(_is_added, names)),
        )

    def beyond(self, other: "Additions") -> "Additions":
        """Return the additions that `other` lacks."""
        return Additions(
            self.general_bodies - other.general_bodies,
            {key: length for key, length in self.histories.items() if length > other.histories.get(key, 0)},
            self.filters - other.filters,
            self.hulls - other.hulls,
            {name: None for name in self.assets if name not in other.assets},
        )

    def add_to(self, spec: mujoco.MjSpec, model: mujoco.MjModel) -> None:
        """Add all but the general bodies to a spec, which was last compiled to `model`. `compile_spec` adds those."""
        meshes = spec.meshes
        elements = {"actuator": spec.actuators, "sensor": spec.sensors}
        for (kind, row), length in self.histories.items():
            elements[kind][row].nsample = length
        if self.filters:
            self._add_filters(spec, model)
        for mesh in self.hulls:
            versions.require_hull(meshes[mesh])
        if len(meshes) + len(self.assets) > model.nmesh + _MOST_ADDED_MESHES:
            raise ShiftError(
                f"this needs more than {_MOST_ADDED_MESHES:,} scaled meshes; narrow the range or the index"
            )
        for name in self.assets:
            if match := _SCALED_MESH.fullmatch(name):
                original, copy = spec.mesh(match["name"]), spec.add_mesh(name=name)
                for attribute in (attribute for attribute in _MESH_ATTRIBUTES if hasattr(original, attribute)):
                    setattr(copy, attribute, getattr(original, attribute))
                copy.scale = original.scale * int(match["percent"]) / 100
                row = model.mesh(match["name"]).id
                if row in self.hulls or model.mesh_graphadr[row] >= 0 or getattr(original, "needhull", False):
                    versions.require_hull(copy)
            else:
                height_fields.add(spec, name)

    def _add_filters(self, spec: mujoco.MjSpec, model: mujoco.MjModel) -> None:
        rows, actuators = sorted(self.filters), spec.actuators
        for actuator in (actuators[row] for row in rows):
            # Runge-Kutta's method integrates the filter itself. Other integrators need the exact solution.
            actuator.dyntype = mujoco.mjtDyn(FILTERS[not _has_stages(model)])
            actuator.dynprm[0], actuator.actdim, actuator.actearly = least_lag(model), 1, not _has_stages(model)
        for key, activations, controls in zip(spec.keys, model.key_act, model.key_ctrl, strict=True):
            places = model.actuator_actnum.cumsum()[rows]
            key.act = np.insert(activations, places, controls[versions.read(model, "actuator_ctrladr")[rows]])

    def error(self, model: mujoco.MjModel) -> ShiftError:
        """Return the error for a model that needs these additions, and that simshift cannot compile again."""

        def names(kind: str, rows: set[int]) -> str:
            return listing(unique_names(model, kind)[row] for row in sorted(rows))

        if self.histories:
            kind = next(iter(self.histories))[0]
            lengths = {row: length for (own, row), length in self.histories.items() if own == kind}
            return UnsupportedError(
                f"this delay needs a history that the compiled model does not have. In the MJCF, give "
                f'{names(kind, set(lengths))} the attribute nsample="{max(lengths.values())}" (in an MjSpec: '
                f"{kind}.nsample)"
            )
        if self.filters:
            return UnsupportedError(
                f"a lag needs a filter that the compiled model does not have. In the MJCF, make "
                f'{names("actuator", self.filters)} a <general> with dyntype="filterexact", or give a <position> a '
                "'timeconst'"
            )
        if self.hulls:
            return UnsupportedError(
                f"{names('mesh', self.hulls)} was compiled without a convex hull, so it cannot collide. In the MJCF, "
                "give it to any colliding geom (in an MjSpec: mesh.needhull = True)"
            )
        if self.assets:
            return UnsupportedError(
                "this needs height fields or meshes that the compiled model does not have, and simshift cannot replace "
                "a model that you hold. Use a robot card, a Gymnasium task, or a BatchedTask with 'model_path'"
            )
        return ShiftError(
            f"MuJoCo compiled {names('body', self.general_bodies)} as 'simple', which ties the centre of mass and the "
            "axes of inertia to the body's frame. " + versions.GENERAL_BODY_ADVICE
        )


def _is_added(name: str) -> bool:
    return bool(_SCALED_MESH.fullmatch(name) or height_fields.NAME.fullmatch(name))
