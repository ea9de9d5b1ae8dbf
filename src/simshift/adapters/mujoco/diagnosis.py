"""Finds valid shifts that cannot change a MuJoCo simulation, and says what to write instead."""

from collections.abc import Sequence

import mujoco
import numpy as np

from simshift.adapters.mujoco.contacts import Contacts
from simshift.adapters.mujoco.edit import Record
from simshift.adapters.mujoco.entities import moving_bodies, unique_names
from simshift.adapters.mujoco.rules import is_free
from simshift.adapters.mujoco.selecting import NO_COLOUR, sizes_used
from simshift.adapters.mujoco.table import binding_of
from simshift.adapters.selection import Reach
from simshift.spec.arrays import Floats, Ints
from simshift.spec.errors import listing

_CONTACT_FIELDS = ("geom_friction", "geom_solref", "geom_solimp", "geom_margin", "geom_gap", "geom_adhesion")
_MASS_FIELDS = ("body_mass", "body_inertia", "body_ipos", "body_pseudo_inertia")
# The least contact dimension at which sliding, spinning and rolling friction act.
_DIMENSIONS = (3, 4, 6)
_SPRINGS = {
    "joint_spring_ref": ("jnt_stiffness", "joint_stiffness"),
    "tendon_rest_length": ("tendon_stiffness", "tendon_stiffness"),
}


class Diagnosis:
    """Judges each shift of a list, given what the others can do."""

    def __init__(
        self, model: mujoco.MjModel, record: Record, reaches: Sequence[Reach], task_places_bodies: bool
    ) -> None:
        self._model = model
        self._record = record
        self._reaches = reaches
        self._task_places_bodies = task_places_bodies
        self._contacts = Contacts(model)

    def why_inert(self, reach: Reach) -> str | None:
        """Return the reason and the remedy, or `None` if the shift can act."""
        selection, model = reach.selection, self._model
        if not reach.changed.any():
            return None
        param, entities = selection.parameter.name, selection.entities
        field, names = binding_of(selection.parameter).field, listing(selection.names)
        if param == "wind" and not (self._can_be_positive("opt.density") or self._can_be_positive("opt.viscosity")):
            return (
                "wind acts through the medium, whose density and viscosity are 0 here. "
                "Add a shift that sets 'air_density' (air has 1.2) or 'viscosity'"
            )
        if param == "gravity":
            return self._why_gravity_inert(reach)
        if field == "geom_size" and not sizes_used(model, selection).any():
            return f"the shape of {names} has no such size. Address component x"
        if param == "pair_friction":
            needed = _DIMENSIONS[selection.components.min()]
            if model.pair_dim[entities].max() < needed:
                return f'the pair {names} does not use this friction. Give it condim="{needed}" in the MJCF'
        if param == "mat_rgba" and not self._shows(entities):
            return f"every geom with the material {names} has a colour of its own, which hides it. Shift 'geom_rgba'"
        if param in _SPRINGS:
            stiffness, remedy = _SPRINGS[param]
            if (
                not self._can_be_positive(stiffness, entities)
                and not getattr(model, f"{stiffness}poly")[entities].any()
            ):
                return f"the spring of {names} has no stiffness. Add a shift that sets {remedy!r}"
        if field in _MASS_FIELDS and not moving_bodies(model)[entities].any():
            return f"no joint lets {names} move. Address a body that can"
        if field == "body_pos" and self._task_places_bodies and all(is_free(model, body) for body in entities):
            return f"the task's reset decides where the free body {names} starts. Shift 'freejoint_pos' instead"
        return self._why_contacts_ignore(reach, field) if field in _CONTACT_FIELDS else None

    def _why_gravity_inert(self, reach: Reach) -> str | None:
        model, selection = self._model, reach.selection
        if model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_GRAVITY:
            return "the model has gravity disabled. Remove that flag from the MJCF"
        changed = selection.components[reach.changed[0, 0]]
        # Sensors feel gravity even where nothing falls.
        if not (model.nsensor or model.nflex) and why_push_is_inert(model, np.arange(model.nbody), np.eye(3)[changed]):
            return "no joint lets anything move in this direction. Shift another component, or another parameter"
        return None

    def _shows(self, materials: Ints) -> bool:
        model = self._model
        plain = (self._record.nominal["geom_rgba"][0] == NO_COLOUR).all(axis=1)
        users = [
            model.geom_matid[plain],
            model.site_matid,
            model.tendon_matid,
            model.flex_matid,
            model.skin_matid,
        ]
        return bool(np.isin(materials, np.concatenate(users)).any())

    def _why_contacts_ignore(self, reach: Reach, field: str) -> str | None:
        model, selection = self._model, reach.selection
        if model.nflex:
            return None
        names = listing(selection.names)
        partners = [self._contacts.partners(geom) for geom in selection.entities]
        paired = np.isin(selection.entities, [*model.pair_geom1, *model.pair_geom2]).any()
        if not any(others.any() for others in partners):
            if paired:
                return f"{names} touches only in explicit pairs, with their own values. See 'pair_friction'"
            return f"{names} can touch nothing. Address a geom that collides"
        if field == "geom_friction":
            return self._why_friction_hidden(reach)
        if field == "geom_gap":
            adhesive = (model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_BODY)).any()
            speculative = model.opt.enableflags & mujoco.mjtEnableBit.mjENBL_SPECULATIVE
            if not (adhesive or speculative or self._can_be_positive("geom_adhesion")):
                return "contacts within the gap exert no force without adhesion. Shift 'geom_margin' instead"
        elif field != "geom_margin":
            pairs = zip(selection.entities, partners, strict=True)
            if all(self._contacts.outranked(geom)[others].all() for geom, others in pairs):
                winners = self._geom_names(np.flatnonzero(np.any(partners, axis=0)))
                return f"contacts ignore {names}, because {winners} has the higher priority. Shift that instead"
        return None

    def _why_friction_hidden(self, reach: Reach) -> str | None:
        selection, contacts = reach.selection, self._contacts
        columns = selection.components + binding_of(selection.parameter).column
        without, within = self._extremes("geom_friction", reach), self._extremes("geom_friction")
        hiding: set[int] = set()
        for geom in selection.entities:
            touching = contacts.resting_on(geom)
            for column in columns:
                others = touching & (contacts.dimensions(geom) >= _DIMENSIONS[column])
                hiding.update(others.nonzero()[0].tolist())
                for own, theirs in ((0, 0), (0, 1), (1, 0), (1, 1)):
                    before, after = (
                        contacts.friction(geom, ends[own][geom, column], ends[theirs][:, column])
                        for ends in (without, within)
                    )
                    if (before != after)[others].any():
                        return None
        names = listing(selection.names)
        if not hiding:
            needed = _DIMENSIONS[columns.min()]
            return f'the contacts of {names} do not use this friction. Give them condim="{needed}" in the MJCF'
        hiders = np.array(sorted(hiding - set(selection.entities.tolist()) or hiding))
        values = ", ".join(f"{value:g}" for value in np.unique(within[1][hiders, columns[0]]))
        which = "smaller" if self._model.opt.fricmix == mujoco.mjtFricMix.mjFRICMIX_MIN else "larger"
        return (
            f"a contact takes the {which} friction of its two geoms (or that of the higher priority), so "
            f"{self._geom_names(hiders)} (friction {values}) hides this change to {names}. "
            f"Put both in 'index', write index: all, or give {names} a higher priority in the MJCF"
        )

    def _geom_names(self, geoms: Ints) -> str:
        names = unique_names(self._model, "geom")
        return listing(names[geom] for geom in geoms)

    def _can_be_positive(self, field: str, rows: Ints | None = None) -> bool:
        greatest = self._extremes(field)[1]
        return bool(((greatest if rows is None else greatest[rows]) > 0).any())

    def _extremes(self, field: str, leave_out: Reach | None = None) -> tuple[Floats, Floats]:
        """The least and greatest (rows, columns) values of a plain field under the shifts."""
        nominal = self._record.nominal[field]
        low, high = nominal.min(axis=0), nominal.max(axis=0)
        for reach in self._reaches:
            binding = binding_of(reach.selection.parameter)
            if binding.field == field and reach is not leave_out:
                cells = np.ix_(reach.selection.entities, reach.selection.components + binding.column)
                low[cells], high[cells] = reach.low, reach.high
        return low, high


def why_push_is_inert(model: mujoco.MjModel, bodies: Ints, directions: Floats) -> str | None:
    """Say why no joint lets the bodies give way along any of `directions`, or return `None`."""
    data, jacobian = mujoco.MjData(model), np.zeros((3, model.nv))
    # A straight arm cannot give way along itself, but a bent one can: look at bent poses too.
    for bend in (0.0, 0.37, 0.81):
        data.qpos[:] = model.qpos0
        mujoco.mj_integratePos(model, data.qpos, np.cos(np.arange(model.nv)), bend)
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        for body in bodies:
            mujoco.mj_jacBodyCom(model, data, jacobian, None, body)
            if np.abs(directions @ jacobian).max(initial=0.0) > 1e-9:
                return None
    names = listing(unique_names(model, "body")[body] for body in bodies)
    return f"no joint lets {names} move in this direction. Push another body, or in another direction"
