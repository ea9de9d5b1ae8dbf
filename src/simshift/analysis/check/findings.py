"""What a check finds."""

from dataclasses import asdict, dataclass, field
from typing import Any

FORMAT = 1
LIVE, PARTIAL, INERT, OVERRIDDEN = "live", "partial", "inert", "overridden"
UNSTABLE, NOT_EXERCISED, SKIPPED = "unstable", "not exercised", "skipped"


@dataclass
class Finding:
    """The verdict on one shift.

    Attributes:
        label: The shift's.
        verdict: Within the whole list: `live`, `partial`, `inert`, `overridden`, `unstable`, `not exercised`,
            or `skipped` for an optional shift that the simulator lacks, and for one that draws with a spread of 0.
        acts_alone: Whether it changes anything without the other shifts.
        effect: The root-mean-square change over ten steps, as a share of how much `acts_on` varies anyway.
        acts_on: `motion`, `observations` or `rewards`. Where a task has no `MjData`, its motion is its observations.
        reads_back: Whether the simulator had the drawn values after a second reset; `None` where none can be read.
        inert_ranges: The intervals of draws within which all give the same rollouts.
        inert_entities: The addressed entities on which it changes nothing.
        cause: Why, as far as that is known, and what to do.
        corrected: Declarations to put in its place, which were run and found to act and to be sane.
        condition: The grid's condition that it belongs to.
        spoils_start: Whether episodes start in an implausible pose, such as a foot inside the floor.
    """

    label: str
    verdict: str
    acts_alone: bool | None = None
    effect: float | None = None
    acts_on: str | None = None
    reads_back: bool | None = None
    inert_ranges: list[list[float]] = field(default_factory=list)
    inert_entities: list[str] = field(default_factory=list)
    cause: str | None = None
    corrected: list[dict[str, Any]] = field(default_factory=list)
    condition: str | None = None
    spoils_start: bool = False

    def passes(self, strict: bool = False) -> bool:
        """Whether it is live, or only earns a warning."""
        return self.verdict == LIVE or (not strict and self.verdict in (PARTIAL, SKIPPED))


@dataclass
class CheckResult:
    """The findings, in the order of the shifts. It is true if all pass."""

    findings: list[Finding]
    strict: bool = False

    def __bool__(self) -> bool:
        return all(finding.passes(self.strict) for finding in self.findings)

    def __getitem__(self, label: str) -> Finding:
        return {finding.label: finding for finding in self.findings}[label]

    def __str__(self) -> str:
        return "\n".join(
            ": ".join(filter(None, (finding.condition, finding.label, finding.verdict, finding.cause)))
            for finding in self.findings
        )

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        findings = [asdict(finding) for finding in self.findings]
        return {"format": FORMAT, "passed": bool(self), "strict": self.strict, "findings": findings}
