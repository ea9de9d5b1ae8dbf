"""Finds valid shifts that cannot change a MuJoCo simulation, and suggests a fix for each."""

from collections.abc import Iterator, Sequence
from itertools import product

import mujoco
import numpy as np

from simshift.backends.mujoco import versions
from simshift.backends.mujoco.binding import Details
from simshift.backends.mujoco.contacts import Contacts
from simshift.backends.mujoco.edit import Record
from simshift.backends.mujoco.entities import moving_bodies, unique_names
from simshift.backends.mujoco.masks import CONTACT_FIELDS, Mask, is_disabled, masks_of
from simshift.backends.mujoco.rules import is_free
from simshift.backends.mujoco.selecting import sizes_used
from simshift.backends.mujoco.table import binding_of
from simshift.backends.selection import Selection, ValueRange
from simshift.core.arrays import Bools, Floats, Ints
from simshift.spec.errors import listing

_MASS_FIELDS = ("body_mass", "body_inertia", "body_ipos", "body_pseudo_inertia")
# The least contact dimension at which sliding, spinning and rolling friction act.
_DIMENSIONS = (3, 4, 6)
_SPRINGS = {
    "joint_spring_ref": ("jnt_stiffness", "joint_stiffness"),
    "tendon_rest_length": ("tendon_stiffness", "tendon_stiffness"),
}


class Diagnosis:
    """Checks whether each shift of a list has an effect, given the value ranges of the other shifts."""

    def __init__(
        self, model: mujoco.MjModel, record: Record, value_ranges: Sequence[ValueRange], task_places_bodies: bool
    ) -> None:
        self._model = model
        self._record = record
        self._shifts_of: dict[str, list[ValueRange]] = {}
        for value_range in value_ranges:
            self._shifts_of.setdefault(binding_of(value_range.selection.parameter).field, []).append(value_range)
        self._ranges: dict[str, tuple[Floats, Floats]] = {}
        # For the `id` of each value range: the least and greatest values that the earlier shifts give its cells.
        self._underneath: dict[int, tuple[Floats, Floats]] = {}
        self._task_places_bodies = task_places_bodies
        self._contacts = Contacts(model)

    def why_inert(self, value_range: ValueRange) -> str | None:
        """Return why the shift has no effect and how to fix that, or `None` if it can have an effect."""
        selection, model = value_range.selection, self._model
        if not value_range.changed.any():
            return None
        masks, changed = list(self._masks(value_range)), value_range.changed_rows
        if masks and np.any([mask.entities for mask in masks], axis=0)[changed].all():
            return self._describe_masks(value_range, masks, changed)
        param, entities = selection.parameter.name, selection.entities
        field, names = binding_of(selection.parameter).field, listing(selection.names)
        if param == "wind" and not (self._can_be_positive("opt.density") or self._can_be_positive("opt.viscosity")):
            return (
                "wind acts through the medium, whose density and viscosity are 0 here. "
                "Add a shift that sets 'air_density' (air has 1.2) or 'viscosity'"
            )
        if param == "gravity":
            return self._why_gravity_inert(value_range)
        if field == "geom_size" and not sizes_used(model, selection).any():
            return f"the shape of {names} has no such size. Address component x"
        if param == "pair_friction":
            needed = _DIMENSIONS[selection.components.min()]
            if model.pair_dim[entities].max() < needed:
                return f'the pair {names} does not use this friction. Give it condim="{needed}" in the MJCF'
        if param == "tendon_damping" and self._are_slack_cables(entities):
            return f"{names} is a cable without stiffness, which applies no force. Add a shift that sets its stiffness"
        if param in _SPRINGS:
            stiffness, remedy = _SPRINGS[param]
            if (
                not self._can_be_positive(stiffness, entities)
                and not versions.read(model, f"{stiffness}poly")[entities].any()
            ):
                return f"the spring of {names} has no stiffness. Add a shift that sets {remedy!r}"
        if field in _MASS_FIELDS and not moving_bodies(model)[entities].any():
            return f"no joint lets {names} move. Address a body that can move"
        if field == "body_pos" and self._task_places_bodies and all(is_free(model, body) for body in entities):
            return f"the task's reset decides where the free body {names} starts. Shift 'freejoint_pos' instead"
        return self._why_contacts_ignore(value_range, field) if field in CONTACT_FIELDS else None

    def _masks(self, value_range: ValueRange) -> Iterator[Mask]:
        """Yield the masks that hide a change. Each mask has one entry for each selected entity."""
        changed = value_range.changed_rows
        for entities, reason in masks_of(self._model, self._record, value_range):
            if (changed & entities).any():
                yield Mask(changed & entities, reason)

    @staticmethod
    def _describe_masks(value_range: ValueRange, masks: Sequence[Mask], among: Bools) -> str:
        names, texts = np.array(value_range.selection.names, dtype=object), []
        for entities, reason in masks:
            if (among & entities).any():
                texts.append(reason.replace("{names}", listing(names[among & entities])))
                among = among & np.logical_not(entities)
        return ". Also, ".join(texts)

    def partly_inert(self, value_range: ValueRange) -> list[str]:
        """Return why a shift has no effect on some of the entities that it names, or in a part of its range."""
        selection, texts = value_range.selection, []
        if isinstance(selection.handle, Details) and (masks := list(self._masks(value_range))):
            hidden = np.any([mask.entities for mask in masks], axis=0) & selection.handle.named
            if hidden.any():
                names = listing(np.array(selection.names, dtype=object)[hidden])
                texts.append(f"it changes nothing on {names}: {self._describe_masks(value_range, masks, hidden)}")
        if (
            selection.parameter.name == "geom_solref"
            and 0 in selection.components
            and self._is_clamped_by_refsafe(value_range)
        ):
            texts.append(f"part of its range acts as {self._refsafe_rule}")
        return texts

    @property
    def _refsafe_rule(self) -> str:
        return (
            f"{2 * self._model.opt.timestep:g} s, since the refsafe flag keeps a contact's time constant at two time "
            "steps or more. Use longer time constants, or a shorter time step"
        )

    def _is_clamped_by_refsafe(self, value_range: ValueRange) -> bool:
        """Whether the shift's shortest time constant is clamped in every contact of some geom."""
        low, least = self._extremes("geom_solref")[0], 2 * self._model.opt.timestep
        if self._model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_REFSAFE or "opt.timestep" in self._shifts_of:
            return False
        shortest = value_range.low[:, value_range.selection.components.tolist().index(0)]
        for geom in value_range.selection.entities[(shortest > 0) & (shortest < least)]:
            partners = self._contacts.partners(geom)
            # The factor 1.001 excludes a time constant that equals the lower limit exactly.
            if (
                partners.any()
                and (self._contacts.solref(geom, low[geom] * 1.001, low * 1.001)[partners, 0] == least).all()
            ):
                return True
        return False

    def _are_slack_cables(self, tendons: Ints) -> bool:
        model, rest = self._model, self._extremes("tendon_lengthspring")[1][tendons]
        is_spatial = model.wrap_type[model.tendon_adr[tendons]] != int(mujoco.mjtWrap.mjWRAP_JOINT)
        is_stiff = (
            self._can_be_positive("tendon_stiffness", tendons)
            or versions.read(model, "tendon_stiffnesspoly")[tendons].any()
        )
        return bool((is_spatial & (rest[:, 0] == 0) & (rest[:, 1] > 0)).all() and not is_stiff)

    def _why_gravity_inert(self, value_range: ValueRange) -> str | None:
        model, selection = self._model, value_range.selection
        has_weight = moving_bodies(model) & (self._record.nominal["body_mass"][0, :, 0] > 0)
        is_clamped = (model.jnt_actgravcomp & model.jnt_actfrclimited).any()
        if has_weight.any() and (model.body_gravcomp[has_weight] == 1).all() and not (model.nsensor or is_clamped):
            return 'every body has gravcomp="1", which cancels any gravity. Remove that attribute, or push the bodies'
        changed = selection.components[value_range.changed[0, 0]]
        # Sensors measure gravity even if nothing can fall.
        if not (model.nsensor or model.nflex) and why_push_is_inert(model, np.arange(model.nbody), np.eye(3)[changed]):
            return "no joint lets anything move in this direction. Shift another component, or another parameter"
        return None

    def _why_contacts_ignore(self, value_range: ValueRange, field: str) -> str | None:
        model, selection = self._model, value_range.selection
        if model.nflex:
            return None
        names = listing(selection.names)
        paired = np.isin(selection.entities, np.append(model.pair_geom1, model.pair_geom2)).any()
        if not any(self._contacts.partners(geom).any() for geom in selection.entities):
            if paired:
                return (
                    f"{names} touches other geoms only in explicit pairs, which have their own contact parameters. "
                    "See 'pair_friction'"
                )
            return f"{names} can touch nothing. Address a geom that collides"
        if field == "geom_friction":
            return self._why_friction_hidden(value_range)
        if field == "geom_gap":
            if not versions.gap_widens_margin():
                return None
            adhesive = (model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_BODY)).any()
            speculative = model.opt.enableflags & versions.bit("mjENBL_SPECULATIVE")
            if not (adhesive or speculative or self._can_be_positive("geom_adhesion")):
                return "contacts within the gap exert no force without adhesion. Shift 'geom_margin' instead"
        elif field != "geom_margin":
            contacts, winners = self._contacts, np.zeros(model.ngeom, dtype=bool)
            for geom in selection.entities:
                if not contacts.outranked(geom)[partners := contacts.partners(geom)].all():
                    return self._why_softness_hidden(value_range, field)
                winners |= partners
            outranking = self._geom_names(winners.nonzero()[0])
            return f"contacts ignore {names}, because {outranking} has the higher priority. Shift that geom instead"
        return None

    def _why_softness_hidden(self, value_range: ValueRange, field: str) -> str | None:
        selection, contacts = value_range.selection, self._contacts
        if field == "geom_solimp":
            low, high = self._extremes(field)
            is_flat = (low[:, 0] == high[:, 1]).all() and (high[:, 0] == low[:, 1]).all()
            if is_flat and selection.components[value_range.changed.any(axis=(0, 1))].min() > 1:
                return "every geom has equal dmin and dmax, so the curve between them is flat. Shift dmin or dmax"
        if selection.parameter.name != "geom_solref" or "opt.timestep" in self._shifts_of:
            return None
        without_shift, with_shift = self._extremes(field, value_range), self._extremes(field)
        hiding = np.zeros(self._model.ngeom, dtype=bool)
        for geom, (geom_end, partner_end) in product(selection.entities, product((0, 1), repeat=2)):
            partners = contacts.partners(geom)
            before, after = (
                contacts.solref(geom, ends[geom_end][geom], ends[partner_end]) for ends in (without_shift, with_shift)
            )
            if (before != after)[partners].any():
                return None
            hiding |= partners & (with_shift[1][:, 0] <= 0)
        if not hiding.any():
            return f"every time constant in its range acts as {self._refsafe_rule}"
        return (
            "if a geom gives its stiffness and damping directly (a negative solref), a contact takes the larger "
            f"values of its two geoms. So {self._geom_names(hiding.nonzero()[0])} hides this change. Put both geoms "
            "in 'index'"
        )

    def _why_friction_hidden(self, value_range: ValueRange) -> str | None:
        selection, contacts = value_range.selection, self._contacts
        columns = selection.components + binding_of(selection.parameter).column
        without_shift, with_shift = self._extremes("geom_friction", value_range), self._extremes("geom_friction")
        hiding: set[int] = set()
        for geom in selection.entities:
            touching = contacts.resting_on(geom)
            for column in columns:
                others = touching & (contacts.dimensions(geom) >= _DIMENSIONS[column])
                hiding.update(others.nonzero()[0].tolist())
                for geom_end, partner_end in ((0, 0), (0, 1), (1, 0), (1, 1)):
                    before, after = (
                        contacts.friction(geom, ends[geom_end][geom, column], ends[partner_end][:, column])
                        for ends in (without_shift, with_shift)
                    )
                    if (before != after)[others].any():
                        return None
        names = listing(selection.names)
        if not hiding:
            needed = _DIMENSIONS[columns.min()]
            return f'the contacts of {names} do not use this friction. Give them condim="{needed}" in the MJCF'
        hiders = np.array(sorted(hiding - set(selection.entities.tolist()) or hiding))
        values = ", ".join(f"{value:g}" for value in np.unique(with_shift[1][hiders, columns[0]]))
        which = "smaller" if versions.option(self._model, "fricmix") == versions.code("mjFRICMIX_MIN") else "larger"
        return (
            f"a contact takes the {which} friction of its two geoms (unless one has a higher priority), so "
            f"{self._geom_names(hiders)} (friction {values}) hides this change to {names}. "
            f"Put both in 'index', write index: all, or give {names} a higher priority in the MJCF"
        )

    def _geom_names(self, geoms: Ints) -> str:
        names = unique_names(self._model, "geom")
        return listing(names[geom] for geom in geoms)

    def _can_be_positive(self, field: str, rows: Ints | None = None) -> bool:
        greatest = self._extremes(field)[1]
        return bool(((greatest if rows is None else greatest[rows]) > 0).any())

    def _extremes(self, field: str, leave_out: ValueRange | None = None) -> tuple[Floats, Floats]:
        """Return the least and greatest (rows, columns) values that the shifts, except `leave_out`, give a field."""
        if field not in self._ranges:
            nominal = self._record.nominal[field]
            low, high = self._ranges[field] = nominal.min(axis=0), nominal.max(axis=0)
            for value_range in self._shifts_of.get(field, ()):
                cells = _cells(value_range)
                self._underneath[id(value_range)] = low[cells], high[cells]
                # `solref` stores a contact's stiffness and damping as negative numbers.
                is_direct = value_range.selection.parameter.name in ("geom_stiffness", "geom_damping")
                low[cells], high[cells] = (
                    (-value_range.high, -value_range.low) if is_direct else (value_range.low, value_range.high)
                )
        if leave_out is None:
            return self._ranges[field]
        low, high = (ends.copy() for ends in self._ranges[field])
        low[_cells(leave_out)], high[_cells(leave_out)] = self._underneath[id(leave_out)]
        return low, high


def _cells(value_range: ValueRange) -> tuple[Ints, ...]:
    selection = value_range.selection
    return np.ix_(selection.entities, selection.components + binding_of(selection.parameter).column)


def why_push_is_inert(
    model: mujoco.MjModel, bodies: Ints, directions: Floats, *, is_torque: bool = False
) -> str | None:
    """Return a message if no joint lets the bodies move along, or turn about, any of `directions` (n, 3)."""
    data, jacobian = mujoco.MjData(model), np.zeros((3, model.nv))
    # A straight arm cannot move along its own axis, but a bent arm can. So bent poses are tested too.
    for bend in (0.0, 0.37, 0.81):
        data.qpos[:] = model.qpos0
        mujoco.mj_integratePos(model, data.qpos, np.cos(np.arange(model.nv)), bend)
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        for body in bodies:
            mujoco.mj_jacBodyCom(model, data, *((None, jacobian) if is_torque else (jacobian, None)), body)
            if np.abs(directions @ jacobian).max(initial=0.0) > 1e-9:
                return None
    names = listing(unique_names(model, "body")[body] for body in bodies)
    motion = "turn" if is_torque else "move"
    return f"no joint lets {names} {motion} in this direction. Push another body, or in another direction"


def likely_cause(model: mujoco.MjModel, selection: Selection) -> str | None:
    """Return a likely reason why a shift had no measured effect. The shift may still have an effect in other tasks."""
    entities, names = selection.entities, listing(selection.names)
    field = binding_of(selection.parameter).field
    if field in ("geom_size", "geom_pos", "geom_quat") and not model.nflex:
        contacts, paired = Contacts(model), np.append(model.pair_geom1, model.pair_geom2)
        if is_disabled(model, "contact") or is_disabled(model, "constraint"):
            return "the model has contacts disabled, and a geom's size and pose do not change its body's mass"
        if not (np.isin(entities, paired).any() or any(contacts.partners(geom).any() for geom in entities)):
            return (
                f"{names} can touch nothing, and the shift does not change its body's mass. Address a geom that "
                "collides"
            )
        if field == "geom_quat" and (model.geom_type[entities] == int(mujoco.mjtGeom.mjGEOM_SPHERE)).all():
            return f"{names} is a sphere, which is the same in any orientation. Address another geom"
    if field == "body_pos" and all(is_free(model, body) or model.body_mocapid[body] >= 0 for body in entities):
        return f"the task sets the position of {names} as part of the state. For a free body, shift 'freejoint_pos'"
    return None
