"""Finds valid shifts that cannot change a Newton simulation, or that change it less than they seem to."""

from collections.abc import Sequence

import newton
import numpy as np

from simshift.backends.newton.solvers import MUJOCO, STEEL, Solver
from simshift.backends.newton.store import KINEMATIC, Store
from simshift.backends.newton.table import NO_OTHER_LIMIT, scatter_maps, sizes_used
from simshift.backends.selection import ValueRange
from simshift.backends.warp.scatter import ScatterMap
from simshift.core.arrays import Bools, Floats, Ints
from simshift.spec.errors import listing

_MU = "shape_material_mu"
_MASS_PARAMS = ("body_mass", "body_mass_inertia", "body_inverse_mass", "body_inertia", "body_inertia_xyz", "body_com")


def spans(store: Store, value_range: ValueRange) -> list[tuple[ScatterMap, Floats, Floats]]:
    """Return the scatter maps of a value range, each with the least and greatest numbers that it writes."""
    selection = value_range.selection
    found = []
    for scatter in scatter_maps(store, selection):
        if scatter.offsets.size:
            ends = [
                np.broadcast_to(scatter.evaluate(end[None]), scatter.offsets.shape)
                for end in (value_range.low, value_range.high)
            ]
            found.append((scatter, np.minimum(*ends), np.maximum(*ends)))
    return found


class Diagnosis:
    """Checks each shift of a list in world 0, and takes the value ranges of the other shifts into account."""

    def __init__(self, store: Store, kind: Solver, value_ranges: Sequence[ValueRange]) -> None:
        self._store, self._layout, self._kind = store, store.layout, kind
        self._spans = [span for value_range in value_ranges for span in spans(store, value_range)]
        self._known_extremes: dict[str, tuple[Floats, Floats]] = {}

    def _extremes(self, array: str) -> tuple[Floats, Floats]:
        """The least and greatest values of an array with one column, under all the shifts."""
        if array not in self._known_extremes:
            low = self._store.nominal[array][:, 0].astype(np.float64)
            high = low.copy()
            for scatter, least, greatest in self._spans:
                if scatter.array == array:
                    low[scatter.offsets], high[scatter.offsets] = least, greatest
            self._known_extremes[array] = low, high
        return self._known_extremes[array]

    def why_inert(self, value_range: ValueRange) -> str | None:
        """Return the reason and the remedy, or `None` if the shift can act."""
        selection = value_range.selection
        if not value_range.changed.any():
            return None
        param, rows, names = selection.parameter.name, selection.handle[0], listing(selection.names)
        if param in _MASS_PARAMS and not self._layout.moving_bodies[rows].any():
            return f"no joint lets {names} move. Address a body that can move"
        is_of_a_joint = selection.parameter.kind in ("dof", "joint", "actuator")
        if (param in _MASS_PARAMS or is_of_a_joint) and self._stay_kinematic(selection.parameter.kind, rows):
            return f"{names} is kinematic, so no force moves it. Address a dynamic body, or one of its joints"
        if param in ("actuator_kp", "joint_kp") and self._kind is MUJOCO and self._follow_only_velocities(value_range):
            return f"the drive of {names} has the target mode VELOCITY, which has no stiffness. Shift 'actuator_kd'"
        if param in ("actuator_force_limit", "dof_velocity_limit") and value_range.low.min() >= NO_OTHER_LIMIT / 100:
            return f"{names} has no such limit, which Newton stores as {NO_OTHER_LIMIT:g}. Use operation: set"
        if param == "actuator_force_limit" and self._kind is STEEL and not self._has_gain(rows):
            return f"Steel limits a drive's force but not control.joint_f, and {names} has no drive. Clip it yourself"
        if param == "joint_spring_ref" and not self._extremes("joint_stiffness")[1][rows].any():
            return f"the spring of {names} has no stiffness. Add a shift that sets 'joint_stiffness'"
        if param.startswith("geom_size") and selection.components.min() >= sizes_used(self._store)[rows].max():
            return f"the shape of {names} has no such size. Address component x"
        if param == "geom_friction" and self._kind is MUJOCO and not selection.components.any():
            return self._why_friction_hidden(rows, names)
        return None

    def _stay_kinematic(self, kind: str, rows: Ints) -> bool:
        """Whether the bodies of these rows are kinematic, and no shift can make one of them dynamic."""
        return bool((self._extremes(KINEMATIC)[0][self._layout.body_of(kind)[rows]] >= 0.5).all())

    def _follow_only_velocities(self, value_range: ValueRange) -> bool:
        """Whether a shift of stiffness writes only the gains of drives that have a velocity target."""
        modes = self._layout.ints("joint_target_mode")
        return all(
            scatter.array == "joint_target_ke"
            and (modes[scatter.offsets] == int(newton.JointTargetMode.VELOCITY)).all()
            for scatter, _, _ in spans(self._store, value_range)
        )

    def _has_gain(self, dofs: Ints) -> bool:
        return any(self._extremes(array)[1][dofs].any() for array in ("joint_target_ke", "joint_target_kd"))

    def _counterparts(self, shapes: Ints) -> Ints:
        """Return the shapes that `shapes` touch: the ground for moving shapes, and the moving shapes for the ground.

        The result is empty if a shift changes the friction of any of these other shapes.
        """
        layout = self._layout
        moves: Bools = layout.moving_bodies[layout.ints("shape_body")]
        others = layout.colliding_shapes & (layout.worlds("shape") <= 0) & ~np.isin(moves, moves[shapes])
        low, high = self._extremes(_MU)
        nominal = self._store.nominal[_MU][:, 0]
        return others.nonzero()[0][: 0 if ((low != nominal) | (high != nominal))[others].any() else None]

    def _shape_names(self, shapes: Ints) -> str:
        return listing(self._store.model.shape_label[shape].rpartition("/")[2] for shape in shapes)

    def _why_friction_hidden(self, shapes: Ints, names: str) -> str | None:
        others, nominal = self._counterparts(shapes), self._store.nominal[_MU][:, 0]
        priorities = getattr(getattr(self._store.model, "mujoco", None), "geom_priority", None)
        if not len(others) or (priorities is not None and priorities.numpy().any()):
            return None
        if max(self._extremes(_MU)[1][shapes].max(), nominal[shapes].max()) > nominal[others].min():
            return None
        return (
            f"a contact takes the larger friction of its two shapes, so {self._shape_names(others)} hides this change "
            f"to {names}. Put both in 'index', or write index: all"
        )

    def cautions(self, value_range: ValueRange, independent: bool, has_patches: bool) -> list[str]:
        """Say how the effect of a friction shift differs from its declaration."""
        selection = value_range.selection
        if (
            selection.parameter.name != "geom_friction"
            or 0 not in selection.components
            or not value_range.changed.any()
        ):
            return []
        shapes, texts = selection.handle[0], []
        others = self._counterparts(shapes)
        if self._kind.averages and len(others):
            low, high = self._extremes(_MU)
            declared = low[shapes].min(), high[shapes].max()
            mixed = (declared[0] + low[others].min()) / 2, (declared[1] + high[others].max()) / 2
            texts.append(
                f"a contact takes the mean friction of its two shapes, so against {self._shape_names(others)} "
                f"{declared[0]:.3g} to {declared[1]:.3g} acts as {mixed[0]:.3g} to {mixed[1]:.3g}. "
                "For the whole range put both sides in 'index', with one floor in each world"
            )
        bodies = self._layout.ints("shape_body")[shapes]
        if has_patches and independent and len(np.unique(bodies)) < len(bodies):
            texts.append(
                "Steel gives each material of a body friction rows of its own, so per_entity multiplies them and the "
                "solver may drop some. Draw once for each body (per_entity: body), or watch the adapter's overflowed()"
            )
        return texts
