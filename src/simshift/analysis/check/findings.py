"""The verdicts and the results of `check`."""

from dataclasses import asdict, dataclass, field
from typing import Any

FORMAT = 1
LIVE, PARTIAL, INERT, OVERRIDDEN = "live", "partial", "inert", "overridden"
UNSTABLE, NOT_EXERCISED, SKIPPED = "unstable", "not exercised", "skipped"


@dataclass
class Finding:
    """The verdict on one shift.

    Attributes:
        label: The label of the shift.
        verdict: The verdict within the whole list: `live`, `partial`, `inert`, `overridden`, `unstable`,
            `not exercised` or `skipped`. A shift is skipped if it is optional and the simulator does not support it,
            or if it draws with a spread of 0.
        acts_alone: Whether the shift changes anything without the other shifts.
        effect: The root-mean-square change over ten steps, divided by how much `acts_on` varies without the shift.
        acts_on: `motion`, `observations` or `rewards`. A task without `MjData` shows its motion as observations.
        reads_back: Whether the simulator had the drawn values after a second reset. `None` if they cannot be read.
        inert_ranges: The intervals within which all draws give the same rollouts.
        inert_entities: The selected entities on which the shift changes nothing.
        cause: The reason for the verdict, if it is known, and what to do.
        corrected: Declarations to use instead of the shift. They were run, had an effect and showed no problem.
        condition: The condition of the grid that the shift belongs to.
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
        """Whether the shift is live. Unless `strict` is set, a partial or skipped shift passes too."""
        return self.verdict == LIVE or (not strict and self.verdict in (PARTIAL, SKIPPED))


@dataclass
class CheckResult:
    """The findings, in the order of the shifts. The result is true if all findings pass."""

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
