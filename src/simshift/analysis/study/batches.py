"""Groups the episodes of many conditions into batches. Conditions that differ only in fixed numbers share a batch."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from simshift.analysis.study.inputs import digest_of
from simshift.formats.grid import Condition
from simshift.spec.checked import Shift, check_shifts
from simshift.spec.params import FIXED_KEYS, Drawn
from simshift.spec.shift import ShiftSpec
from simshift.spec.validation import fold_keys
from simshift.spec.vocabulary import VOCABULARY

# These parameters write disjoint values in the simulator. So a factor of 1 on one parameter never undoes another shift.
_DISJOINT_PARAMETERS = (
    "gravity",
    "body_pos_xyz",
    "body_mass_inertia",
    "geom_friction",
    "actuator_gear",
    "dof_damping",
    "dof_armature",
)
# A model that was compiled for the greatest value of these parameters gives the same results for any lesser value.
_COMPILED_FOR_THE_MOST = ("actuator_delay", "sensor_delay")
_WARN_ALIKE = (*_COMPILED_FOR_THE_MOST, "actuator_strength")
# No value of these parameters makes simshift compile the model again.
_NEVER_COMPILED_FOR = (
    *("gravity", "ground_slope", "body_mass", "body_mass_inertia", "geom_friction", "pair_friction"),
    *("actuator_strength", "actuator_gear", "dof_damping", "dof_armature", "dof_frictionloss"),
)


class Job(NamedTuple):
    """One episode to play.

    `pins` holds the fixed numbers of its condition, by label. A factor that only other jobs pin does not apply to it.
    """

    condition: str
    seed: int
    pins: Mapping[str, float]


@dataclass(frozen=True)
class Batch:
    """Episodes that one policy plays together, and that are stored together.

    The results of a condition do not depend on the other conditions in the batch.
    """

    policy: str
    condition: Condition
    jobs: Sequence[Job]

    @cached_property
    def text(self) -> str:
        """The batch as JSON."""
        fields = {"policy": self.policy, "condition": self.condition.to_dict(), "jobs": self.jobs}
        return json.dumps(fields, default=lambda value: type(value).__name__)

    @classmethod
    def from_text(cls, text: str) -> "Batch":
        """Build a batch from the JSON that `text` returns."""
        fields = json.loads(text)
        condition = Condition.parse(fields["condition"], "a stored condition")
        return cls(fields["policy"], condition, [Job(*job) for job in fields["jobs"]])

    @property
    def key(self) -> str:
        """The key of this batch in a study's journal."""
        return hashlib.sha256(self.text.encode()).hexdigest()

    def only(self, condition: str) -> "Batch":
        """Return a batch with only the episodes of one condition, and with that condition's own shifts."""
        positions = [position for position, job in enumerate(self.jobs) if job.condition == condition]
        shifts = shifts_of_jobs(self.condition.shifts, self.jobs)[positions[0]]
        jobs = [self.jobs[position]._replace(pins={}) for position in positions]
        return Batch(self.policy, self.condition.model_copy(update={"name": condition, "shifts": shifts}), jobs)


def shifts_of_jobs(shared: Sequence[ShiftSpec], jobs: Sequence[Job]) -> list[list[ShiftSpec]]:
    """Rebuild the shifts of each job's condition from the batch's `shared` shifts and the job's pins."""
    shifts, pinned = check_shifts(shared), {label for job in jobs for label in job.pins}
    return [
        [
            _with_number(shift.spec, job.pins[shift.label]) if shift.label in pinned else shift.spec
            for shift in shifts
            if shift.label in job.pins or shift.label not in pinned
        ]
        for job in jobs
    ]


@dataclass
class Family:
    """Conditions that can run in one environment, because they differ only in their pins.

    Attributes:
        members: Each condition with its pins.
        factors: The `scale` shifts of all members, by parameter. Each member may use only some of these shifts.
            It is `None` if all members have the same shifts.
    """

    members: list[tuple[Condition, dict[str, float]]] = field(default_factory=list)
    factors: dict[str, Shift] | None = None

    @property
    def head(self) -> Condition:
        """The condition from which the shared environment is built."""
        first = self.members[0][0]
        if not self.factors:
            # The model is compiled for the longest delay, which then serves the shorter ones too.
            longest = {
                label: max(pins[label] for _, pins in self.members) for label in self._labels_of(_COMPILED_FOR_THE_MOST)
            }
            shifts = [
                _with_number(shift.spec, longest[shift.label]) if shift.label in longest else shift.spec
                for shift in check_shifts(first.shifts)
            ]
            return first.model_copy(update={"shifts": shifts}) if longest else first
        return first.model_copy(update={"shifts": [shift.spec for shift in self.factors.values()]})

    def _labels_of(self, params: Sequence[str]) -> set[str]:
        """Return the labels of the pins of these parameters."""
        shifts = self.factors.values() if self.factors else check_shifts(self.members[0][0].shifts)
        shifts = [shift for shift in shifts if self.factors or shift.label in self.members[0][1]]
        return {shift.label for shift in shifts if getattr(shift.params, "param", None) in params}

    @property
    def warns_alike(self) -> bool:
        """Whether the family has several members, and no warning can depend on the numbers in which they differ."""
        labels = self.members[0][1].keys()
        return len(self.members) > 1 and not self.factors and labels == self._labels_of(_WARN_ALIKE)

    @property
    def extreme_shifts(self) -> list[list[ShiftSpec]]:
        """The shifts of the members with the least or the greatest value of a pin, if the model may depend on it."""
        found: dict[int, Condition] = {}
        shared = self._labels_of((*_COMPILED_FOR_THE_MOST, *_NEVER_COMPILED_FOR))
        for label in dict.fromkeys(label for _, pins in self.members for label in pins if label not in shared):
            pinned = [(pins[label], position) for position, (_, pins) in enumerate(self.members) if label in pins]
            found |= {position: self.members[position][0] for _, position in (min(pinned), max(pinned))}
        return [
            [shift.spec for shift in check_shifts(member.shifts) if shift.label not in shared]
            for member in found.values()
        ]

    def split(self) -> list["Family"]:
        """Return a family for each member."""
        return [Family([(condition, {})]) for condition, _ in self.members]

    def admits(self, factors: dict[str, Shift]) -> bool:
        """Whether a condition with these factors can join the family.

        Each shift must equal a shift of the family apart from its number, or have both a new parameter and a new label.
        """
        existing = self.factors or {}
        labels = {shift.label: name for name, shift in existing.items()}
        return all(
            labels.get(shift.label, name) == name
            and _apart_from_number(existing.get(name, shift)) == _apart_from_number(shift)
            for name, shift in factors.items()
        )

    def batches(self, policy: str, seeds: Mapping[str, Sequence[int]], size: int) -> Iterator[Batch]:
        """Yield the members' episodes in batches of up to `size`.

        The way in which a member's episodes are split does not depend on the other members.
        """
        packed: list[list[Job]] = [[]]
        for condition, pins in self.members:
            for first in range(0, len(seeds[condition.name]), size):
                jobs = [Job(condition.name, seed, pins) for seed in seeds[condition.name][first : first + size]]
                if len(packed[-1]) + len(jobs) > size:
                    packed.append([])
                packed[-1] += jobs
        head = self.head
        for jobs in packed:
            used = {label for job in jobs for label in job.pins}
            specs = [shift.spec for shift in (self.factors or {}).values() if shift.label in used]
            yield Batch(policy, head.model_copy(update={"shifts": specs}) if self.factors else head, jobs)


def task_key(condition: Condition) -> str:
    """Return a key for a condition's task. Conditions that differ only in their shifts have the same key."""
    return digest_of([condition.env_id, condition.env_kwargs]) + repr(condition.env_kwargs)


def families_of(conditions: Sequence[Condition], *, mix_factors: bool = True) -> list[Family]:
    """Group conditions into families. The families are in the order of their first members.

    With `mix_factors`, conditions that scale different parameters of `_DISJOINT_PARAMETERS` can also share a family.
    """
    families: dict[str, Family] = {}
    for condition in conditions:
        shifts, task = check_shifts(condition.shifts), task_key(condition)
        pins = _pins(shifts)
        factors = {
            vars(shift.params)["param"]: shift for shift in shifts if shift.label in pins and _is_plain_factor(shift)
        }
        if (
            mix_factors
            and len(factors) == len(shifts)
            and families.setdefault(task, Family(factors={})).admits(factors)
        ):
            family = families[task]
            family.factors = factors | (family.factors or {})
        else:
            built_in = [_apart_from_number(shift) if shift.label in pins else shift.spec.to_dict() for shift in shifts]
            family = families.setdefault(task + json.dumps(built_in, sort_keys=True, default=repr), Family())
        family.members.append((condition, pins))
    return list(families.values())


def _pins(shifts: Sequence[Shift]) -> dict[str, float]:
    """Return the numbers that can be pinned at a reset instead of being fixed at build time, by label."""
    names, pins = Counter(getattr(shift.params, "param", "") for shift in shifts), {}
    for shift in shifts:
        name = getattr(shift.params, "param", "")
        domain = getattr(VOCABULARY.get(name), "domain", None)
        # Do not pin a number whose valid range depends on the numbers of other shifts. Also do not pin shifts that
        # share a parameter, because their labels depend on their numbers.
        is_tied = names[name] > 1 or (domain and len(shifts) > 1 and (domain.below or domain.above))
        if (number := _number_of(shift)) is not None and not is_tied:
            pins[shift.label] = number
    return pins


def _number_of(shift: Shift) -> float | None:
    params: Any = shift.params
    # An optional shift may have been left out, and then cannot be pinned.
    if getattr(params, "optional", False):
        return None
    if isinstance(params, Drawn):
        low, high = params.distribution().support
        is_as_given = not (params.clip or params.buckets or params.scheduled == "range")
        is_one_number = low == high and not params.per_entity and params.per_component is False
        return low if is_as_given and is_one_number and params.keys_for_constant(low) else None
    number = getattr(params, FIXED_KEYS.get(shift.spec.mode, ""), None)
    return number if isinstance(number, float) else None


def _with_number(spec: ShiftSpec, number: float) -> ShiftSpec:
    params = check_shifts(spec)[0].params
    entry = params.keys_for_constant(number) if isinstance(params, Drawn) else {FIXED_KEYS[spec.mode]: number}
    assert entry
    return replace(spec, params={**fold_keys(spec.params, "params"), **entry})


def _is_plain_factor(shift: Shift) -> bool:
    params: Any = shift.params
    return shift.spec.mode == "scale" and params.param in _DISJOINT_PARAMETERS and not shift.schedule


def _apart_from_number(shift: Shift) -> list[Any]:
    spec = shift.spec
    return [
        shift.label,
        spec.target,
        spec.mode,
        shift.params.model_dump(exclude={FIXED_KEYS.get(spec.mode, "values")}),
        spec.schedule,
    ]
