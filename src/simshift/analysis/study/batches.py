"""Deals the episodes of many conditions into batches. Conditions that differ only in fixed numbers share one."""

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

# No two of these write the same number, so a factor of 1 on one undoes nothing of another.
_SEPARATE = (
    "gravity",
    "body_pos_xyz",
    "body_mass_inertia",
    "geom_friction",
    "actuator_gear",
    "dof_damping",
    "dof_armature",
)


class Job(NamedTuple):
    """One episode. `pins` are its condition's numbers. A factor that only other jobs pin is no part of it."""

    condition: str
    seed: int
    pins: Mapping[str, float]


@dataclass(frozen=True)
class Batch:
    """Episodes that one policy plays together, and that are stored together.

    A condition's episodes come out the same whichever other conditions are in the batch.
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
        """Read what `text` gives."""
        fields = json.loads(text)
        condition = Condition.parse(fields["condition"], "a stored condition")
        return cls(fields["policy"], condition, [Job(*job) for job in fields["jobs"]])

    @property
    def key(self) -> str:
        """What names it in a study's journal."""
        return hashlib.sha256(self.text.encode()).hexdigest()

    def only(self, condition: str) -> "Batch":
        """Return the episodes of one condition, under that condition's own shifts."""
        at = [position for position, job in enumerate(self.jobs) if job.condition == condition]
        shifts = shifts_of_jobs(self.condition.shifts, self.jobs)[at[0]]
        jobs = [self.jobs[position]._replace(pins={}) for position in at]
        return Batch(self.policy, self.condition.model_copy(update={"name": condition, "shifts": shifts}), jobs)


def shifts_of_jobs(shared: Sequence[ShiftSpec], jobs: Sequence[Job]) -> list[list[ShiftSpec]]:
    """Return each job's shifts as its condition declares them, from the shifts that their batch shares."""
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
    """Conditions that can run in one environment, each with its pins.

    Attributes:
        factors: By parameter, the shifts of a family whose members each scale only some of them.
    """

    members: list[tuple[Condition, dict[str, float]]] = field(default_factory=list)
    factors: dict[str, Shift] | None = None

    @property
    def head(self) -> Condition:
        """What to build the shared environment from."""
        first = self.members[0][0]
        if not self.factors:
            return first
        return first.model_copy(update={"shifts": [shift.spec for shift in self.factors.values()]})

    @property
    def extremes(self) -> list[Condition]:
        """The members with the least and the greatest of each number."""
        found: dict[int, Condition] = {}
        for label in dict.fromkeys(label for _, pins in self.members for label in pins):
            having = [(pins[label], at) for at, (_, pins) in enumerate(self.members) if label in pins]
            found |= {at: self.members[at][0] for _, at in (min(having), max(having))}
        return list(found.values())

    def split(self) -> list["Family"]:
        """Return a family for each member."""
        return [Family([(condition, {})]) for condition, _ in self.members]

    def admits(self, factors: dict[str, Shift]) -> bool:
        """Whether each of these shifts is one of the family's, or shares neither parameter nor label with any."""
        own = self.factors or {}
        labels = {shift.label: name for name, shift in own.items()}
        return all(
            labels.get(shift.label, name) == name
            and _apart_from_number(own.get(name, shift)) == _apart_from_number(shift)
            for name, shift in factors.items()
        )

    def batches(self, policy: str, seeds: Mapping[str, Sequence[int]], size: int) -> Iterator[Batch]:
        """Yield the members' episodes in batches of up to `size`. Where a member is cut depends on itself alone."""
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
    """Return what is equal for conditions that differ only in their shifts."""
    return digest_of([condition.env_id, condition.env_kwargs]) + repr(condition.env_kwargs)


def families_of(conditions: Sequence[Condition], *, mix_factors: bool = True) -> list[Family]:
    """Group conditions, in the order of each group's first.

    With `mix_factors`, conditions that scale different ones of the usual parameters are grouped too.
    """
    families: dict[str, Family] = {}
    for condition in conditions:
        shifts, task = check_shifts(condition.shifts), task_key(condition)
        pins = _pins(shifts)
        factors = {vars(own.params)["param"]: own for own in shifts if own.label in pins and _is_plain_factor(own)}
        if (
            mix_factors
            and len(factors) == len(shifts)
            and families.setdefault(task, Family(factors={})).admits(factors)
        ):
            family = families[task]
            family.factors = factors | (family.factors or {})
        else:
            built_in = [_apart_from_number(own) if own.label in pins else own.spec.to_dict() for own in shifts]
            family = families.setdefault(task + json.dumps(built_in, sort_keys=True, default=repr), Family())
        family.members.append((condition, pins))
    return list(families.values())


def _pins(shifts: Sequence[Shift]) -> dict[str, float]:
    """Return, by label, the numbers that can be given at a reset instead of at the build."""
    names, pins = Counter(getattr(shift.params, "param", "") for shift in shifts), {}
    for shift in shifts:
        name = getattr(shift.params, "param", "")
        domain = getattr(VOCABULARY.get(name), "domain", None)
        # What is valid for these depends on the other shifts' numbers, and so do the labels of namesakes.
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
    return shift.spec.mode == "scale" and params.param in _SEPARATE and not shift.schedule


def _apart_from_number(shift: Shift) -> list[Any]:
    spec = shift.spec
    return [
        shift.label,
        spec.target,
        spec.mode,
        shift.params.model_dump(exclude={FIXED_KEYS.get(spec.mode, "values")}),
        spec.schedule,
    ]
