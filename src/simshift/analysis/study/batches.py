"""Deals the episodes of many conditions into batches. Conditions that differ only in fixed numbers share one."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from simshift.formats.grid import Condition
from simshift.spec.checked import Shift, check_shifts
from simshift.spec.params import FIXED_KEYS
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
    """One episode. `pins` are its condition's numbers. A factor that only other jobs pin is 1 in this one."""

    condition: str
    seed: int
    pins: Mapping[str, float]


@dataclass(frozen=True)
class Batch:
    """Episodes that one policy plays together, and that are stored together.

    The same batch gives the same numbers anywhere, even if a policy's rounding depends on how many worlds it sees.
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

    def key(self, salt: str) -> str:
        """Name its content, and whatever else its numbers depend on."""
        return hashlib.sha256((salt + self.text).encode()).hexdigest()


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
        """What to build the environment from: the member that changes most, and so prepares the model for all."""

        def changes(member: tuple[Condition, dict[str, float]]) -> int:
            return sum(
                spec.params.get(FIXED_KEYS.get(spec.mode)) != (spec.mode == "scale") for spec in member[0].shifts
            )

        most = max(self.members, key=changes)[0]
        return most.model_copy(update={"shifts": [own.spec for own in self.factors.values()]}) if self.factors else most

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
        """Yield the members' episodes in batches of nearly equal length, up to `size`."""
        jobs = [Job(condition.name, seed, pins) for condition, pins in self.members for seed in seeds[condition.name]]
        count, head = -(-len(jobs) // size), self.head
        for number in range(count):
            own = jobs[number * len(jobs) // count : (number + 1) * len(jobs) // count]
            used = {label for job in own for label in job.pins}
            specs = [shift.spec for shift in (self.factors or {}).values() if shift.label in used]
            yield Batch(policy, head.model_copy(update={"shifts": specs}) if self.factors else head, own)


def families_of(conditions: Sequence[Condition]) -> list[Family]:
    """Group conditions, in the order of each group's first."""
    families: dict[str, Family] = {}
    for condition in conditions:
        shifts = check_shifts(condition.shifts)
        pins = {shift.label: getattr(shift.params, FIXED_KEYS[shift.spec.mode]) for shift in _pinnable(shifts)}
        task = json.dumps([condition.env_id, condition.env_kwargs], sort_keys=True, default=repr)
        factors = {vars(own.params)["param"]: own for own in shifts if own.label in pins and _is_plain_factor(own)}
        if len(factors) == len(shifts) and families.setdefault(task, Family(factors={})).admits(factors):
            family = families[task]
            family.factors = factors | (family.factors or {})
        else:
            built_in = [_apart_from_number(own) if own.label in pins else own.spec.to_dict() for own in shifts]
            family = families.setdefault(task + json.dumps(built_in, sort_keys=True, default=repr), Family())
        family.members.append((condition, pins))
    return list(families.values())


def _pinnable(shifts: Sequence[Shift]) -> Iterator[Shift]:
    names = [getattr(shift.params, "param", "") for shift in shifts]
    for shift, name in zip(shifts, names, strict=True):
        domain = getattr(VOCABULARY.get(name), "domain", None)
        # What is valid for these depends on the other shifts' numbers, and so do the labels of namesakes.
        is_tied = names.count(name) > 1 or (domain and len(shifts) > 1 and (domain.below or domain.above))
        if isinstance(getattr(shift.params, FIXED_KEYS.get(shift.spec.mode, ""), None), float) and not is_tied:
            yield shift


def _is_plain_factor(shift: Shift) -> bool:
    params: Any = shift.params
    return shift.spec.mode == "scale" and params.param in _SEPARATE and not (shift.schedule or params.optional)


def _apart_from_number(shift: Shift) -> list[Any]:
    spec = shift.spec
    return [
        shift.label,
        spec.target,
        spec.mode,
        shift.params.model_dump(exclude={FIXED_KEYS[spec.mode]}),
        spec.schedule,
    ]
