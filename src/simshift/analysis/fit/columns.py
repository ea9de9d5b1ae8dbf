"""Finds the model's states and commands among the columns of a run, and converts them to SI units."""

import re
from typing import NamedTuple

import numpy as np

from simshift.analysis.fit.subject import Channel, Subject
from simshift.core.arrays import Floats
from simshift.formats.logs.files import Run
from simshift.formats.logs.mapping import OTHERS, Column, LogMapping
from simshift.formats.logs.table import Table
from simshift.spec.errors import ShiftError, ShiftWarning, listing, unknown, warn

# The fields of ROS's JointState.
_FIELDS = {"qpos": "position", "qvel": "velocity"}


class Found(NamedTuple):
    """A column in SI units, with the model's signs and zeros."""

    table: Table
    name: str
    values: Floats


class Columns:
    """Applies a mapping to the runs of one model."""

    def __init__(self, subject: Subject, mapping: LogMapping) -> None:
        self._subject, self._mapping, names = subject, mapping, subject.joint_names
        scalar = [names[joint] for joint in subject.scalar_joints]
        known = {kind: [own.name for own in subject.states if own.kind == kind] for kind in _FIELDS}
        known["ctrl"] = [name for own in subject.commands for name in self._names_of(own)]
        for key, valid in (known | {"signs": scalar, "offsets": scalar}).items():
            for name in getattr(mapping, key).keys() - {*valid, *[OTHERS] * (key in known)}:
                raise ShiftError(f"mapping.{key}: {unknown('name', name, valid)}")
        if extra := [name for name in mapping.joints if name not in (*scalar, *known["ctrl"], "-")]:
            raise ShiftError(f"mapping.joints: {unknown('joint', extra[0], scalar)} To skip an entry, write '-'")
        driven = sorted(subject.commands, key=lambda own: own.joint if own.joint >= 0 else len(names))
        self._orders = dict.fromkeys(_FIELDS, mapping.joints or scalar)
        self._orders["ctrl"] = mapping.joints or [own.name for own in driven]

    def _names_of(self, channel: Channel) -> list[str]:
        """A command may be named after its actuator or after its joint."""
        is_on_joint = channel.kind == "ctrl" and channel.joint >= 0
        return [channel.name, *([self._subject.joint_names[channel.joint]] if is_on_joint else [])]

    def states(self, run: Run) -> dict[int, Found]:
        """Return the logged entries of the state, by their place in it."""
        subject, nq = self._subject, self._subject.model.nq
        found = {}
        for at, channel in enumerate(subject.states):
            place, width = (at, nq) if at < nq else (at - nq, subject.model.nv)
            if own := self._find(run.states, channel, place, width):
                found[at] = own
        source = run.states[0].source
        if not any(at < nq for at in found):
            raise ShiftError(self._lacking(run.states[0], subject.states[0]))
        for orientation, _ in subject.quaternions:
            if lacking := [subject.states[at] for at in orientation if at not in found]:
                raise ShiftError(self._lacking(run.states[0], lacking[0]) + " An orientation must be logged.")
        used = {own.name for own in found.values()}
        if unused := [name for name in run.states[0].columns if re.match("(qpos|qvel):", name) and name not in used]:
            warn(ShiftWarning(f"{source}: the model has no joint for {listing(unused)}, so those are not used."))
        angles = (
            at for at in subject.model.jnt_qposadr[subject.scalar_joints] if subject.states[at].quantity == "angle"
        )
        if absent := [subject.states[at].name for at in angles if at not in found]:
            warn(ShiftWarning(f"{source} has no position of {listing(absent)}. Each window starts with the model's."))
        return found

    def commands(self, run: Run) -> list[Found]:
        """Return the commands of all actuators."""
        found = []
        for at, channel in enumerate(self._subject.commands):
            if not (own := self._find([run.commands], channel, at, len(self._subject.commands))):
                elsewhere = " If the commands are in another file or topic, name it with ctrl_from."
                raise ShiftError(self._lacking(run.commands, channel) + elsewhere * (not self._mapping.ctrl_from))
            found.append(own)
        return found

    def _lacking(self, table: Table, channel: Channel) -> str:
        wanted = f"{channel.kind}:{channel.name}"
        if problem := table.problems.get(table.find(wanted, channel.kind) or ""):
            return f"{table.source}: {problem}."
        return (
            f"{table.source} has no column {wanted!r}. Its columns are {listing(table.columns) or 'not numbers'}. Say "
            f"which to use, as in --map {channel.kind}.{channel.name}=COLUMN or --map '{channel.kind}=prefix{{i}}'."
        )

    def _find(self, tables: list[Table], channel: Channel, place: int, width: int) -> Found | None:
        entries, names = getattr(self._mapping, channel.kind), self._names_of(channel)
        entry = next((entries[name] for name in names if name in entries), None)
        order = self._orders[channel.kind]
        index = next((order.index(name) for name in names if name in order), None)
        is_listed = index is not None or (channel.kind == "ctrl" and not self._mapping.joints)
        if entry is None and OTHERS in entries and is_listed:
            entry = entries[OTHERS]
        if entry is not None:
            pattern = entry.column.replace("{i}", str(index)).replace("{n}", str((index or 0) + 1))
            candidates = [pattern.replace("{name}", name) for name in names]
            if entry is entries.get(OTHERS) and candidates == [entry.column] * len(names) and len(order) > 1:
                candidates = [f"{pattern}[{index}]"]
        else:
            field = _FIELDS.get(channel.kind, "position" if channel.quantity else "effort")
            candidates = [f"{channel.kind}:{name}" for name in names]
            # Beside the states, ROS's fields are measurements, and not commands.
            if channel.kind != "ctrl" or self._mapping.ctrl_from:
                candidates += [f"{field}[{name}]" for name in names]
            if tables[0].find(f"{channel.kind}[{width - 1}]") and not tables[0].find(f"{channel.kind}[{width}]"):
                candidates.append(f"{channel.kind}[{index if self._mapping.joints else place}]")
        for table in tables:
            if name := table.find(*candidates):
                values = self._converted(table[name], channel, entry or Column(column=name))
                return Found(table, name, values) if np.isfinite(values).any() else None
        if entry is not None:
            raise ShiftError(f"{tables[0].source}: {unknown('column', candidates[0], tables[0].columns)}")
        return None

    def _converted(self, values: Floats, channel: Channel, entry: Column) -> Floats:
        mapping = self._mapping
        if entry.bits:
            values = np.where(values >= 2 ** (entry.bits - 1), values - 2**entry.bits, values)
        unit = mapping.in_si_units(channel.quantity == "angle") if channel.quantity else 1.0
        values = values * (unit if entry.scale is None else entry.scale) + entry.offset
        joint = self._subject.joint_names[channel.joint] if channel.joint >= 0 else ""
        is_position = channel.quantity and channel.kind != "qvel"
        values = values * mapping.signs.get(joint, 1.0) + (mapping.offsets.get(joint, 0.0) if is_position else 0.0)
        return np.where(np.isfinite(values), values, np.nan)
