"""Deals the episodes of many conditions into batches. Conditions that differ only in fixed numbers share one."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from simshift.formats.grid import Condition
from simshift.spec.checked import check_shifts
from simshift.spec.params import FIXED_KEYS
from simshift.spec.vocabulary import VOCABULARY


class Job(NamedTuple):
    """One episode. `pins` give the numbers by which its condition differs from the batch's."""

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


@dataclass(frozen=True)
class Family:
    """Conditions that can run in one environment, each with its pins."""

    members: list[tuple[Condition, dict[str, float]]]

    @property
    def head(self) -> Condition:
        """The member to build the environment from: the one that changes most, and so prepares the model for all."""

        def changes(member: tuple[Condition, dict[str, float]]) -> int:
            return sum(
                spec.params.get(FIXED_KEYS.get(spec.mode)) != (spec.mode == "scale") for spec in member[0].shifts
            )

        return max(self.members, key=changes)[0]

    def batches(self, policy: str, seeds: Mapping[str, Sequence[int]], size: int) -> Iterator[Batch]:
        """Yield the members' episodes in batches of nearly equal length, up to `size`."""
        jobs = [Job(condition.name, seed, pins) for condition, pins in self.members for seed in seeds[condition.name]]
        count, head = -(-len(jobs) // size), self.head
        for number in range(count):
            yield Batch(policy, head, jobs[number * len(jobs) // count : (number + 1) * len(jobs) // count])


def families_of(conditions: Sequence[Condition]) -> list[Family]:
    """Group conditions, in the order of each group's first."""
    families: dict[str, Family] = {}
    for condition in conditions:
        skeleton, pins = _split(condition)
        families.setdefault(skeleton, Family([])).members.append((condition, pins))
    return list(families.values())


def _split(condition: Condition) -> tuple[str, dict[str, float]]:
    """Return all of a condition that must be built in, and the numbers that can be pinned instead."""
    shifts, pins, built_in = check_shifts(condition.shifts), {}, []
    names = [getattr(shift.params, "param", None) for shift in shifts]
    for shift, name in zip(shifts, names, strict=True):
        fields, key = shift.params.model_dump(), FIXED_KEYS.get(shift.spec.mode, "")
        domain = getattr(VOCABULARY.get(name or ""), "domain", None)
        # What is valid for these depends on the other shifts' numbers, and so do the labels of namesakes.
        is_tied = names.count(name) > 1 or (domain and len(shifts) > 1 and (domain.below or domain.above))
        if isinstance(fields.get(key), float) and not is_tied:
            pins[shift.label] = fields.pop(key)
        built_in.append([shift.label, shift.spec.target, shift.spec.mode, fields, shift.spec.schedule, shift.spec.seed])
    parts: list[Any] = [condition.env_id, condition.env_kwargs, built_in]
    return json.dumps(parts, sort_keys=True, default=repr), pins
