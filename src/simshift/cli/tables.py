"""Prints what the commands find."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from simshift.cli.printing import print_table, print_text, printable

if TYPE_CHECKING:
    from simshift.analysis.check.findings import CheckResult
    from simshift.analysis.inventory import Entry
    from simshift.analysis.sampling import Sample

_MOST_ENTITIES = 8


def print_study(results: Mapping[str, Any], out: Path) -> None:
    """Print a study's main table and its conclusions. The conclusions come last, so they stay on the screen."""
    from simshift.analysis.report.command import describe
    from simshift.analysis.stored_files import EPISODES, REPORT, RESULTS, TRAINING_SHIFTS

    section = describe(results)
    tables = {table.name: table for table in section.tables}
    print_text(section.title)
    is_evaluation = results["kind"] == "evaluate"
    shown = ("mean", "starts", "summary") if is_evaluation else [name for name in tables if name != "combinations"]
    for table in (tables[name] for name in shown if name in tables):
        print(f"\n{table.caption}")
        print_table(table.columns, table.rows, left=1 if is_evaluation and table.name != "starts" else 2)
    print()
    cautions = [caution for caution in section.cautions if caution not in results["warnings"]]
    for text in [*cautions, *section.conclusions] if results["kind"] == "audit" else [*section.conclusions, *cautions]:
        print_text(text, "- ", "  ")
    print(printable(f"Report: {out / REPORT}").join(["\n", ""]))
    if results["kind"] == "audit":
        print(printable(f"Shifts to train on: {out / TRAINING_SHIFTS}"))
    print(printable(f"Data: {out / RESULTS}, {out / EPISODES}"))


def print_findings(result: "CheckResult") -> None:
    """Print each shift's verdict, and below the table the causes and corrections."""
    findings = result.findings
    names = [": ".join(filter(None, (finding.condition, finding.label))) for finding in findings]
    rows = [
        [
            name,
            finding.verdict,
            "" if finding.effect is None else f"{_percent(finding.effect)} of the {finding.acts_on}",
        ]
        for name, finding in zip(names, findings, strict=True)
    ]
    print_table(["shift", "verdict", "effect"], rows, left=3)
    for name, finding in zip(names, findings, strict=True):
        if finding.cause:
            print()
            print_text(f"{name} is {finding.verdict}: {finding.cause}.", rest="    ")
        for position, spec in enumerate(finding.corrected):
            print("    Write instead:\n" * (not position) + f"    - {json.dumps(spec, default=repr)}")
    failed = sum(not finding.passes(result.strict) for finding in findings)
    warned = sum(finding.passes(result.strict) and not finding.passes(strict=True) for finding in findings)
    outcome = f"{failed} of {len(findings)} shifts fail" if failed else "Every shift acts and is stable"
    print(f"\n{outcome}{f'; {warned} with a warning' * bool(warned)}.")


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.1 else f"{100 * share:.2g}%"


def print_samples(samples: Sequence["Sample"]) -> None:
    """Print each shift's distribution beside its nominal value."""
    rows: list[list[str] | None] = []
    for sample in samples:
        quantiles = np.quantile(sample.values, [0, 0.05, 0.5, 0.95, 1], axis=0)
        for column, name in enumerate(sample.names[:_MOST_ENTITIES]):
            numbers = [f"{value:.4g}" for value in (sample.nominal[column], *quantiles[:, column])]
            rows.append([*(("", "") if column else (sample.label, sample.quantity)), name, *numbers])
        if len(sample.names) > _MOST_ENTITIES:
            rows.append(["", "", f"and {len(sample.names) - _MOST_ENTITIES} more"])
    print_table(["shift", "quantity", "of", "nominal", "least", "5%", "median", "95%", "greatest"], rows, left=3)
    for sample in samples:
        if (schedule := sample.schedule) is not None and schedule.type != "constant":
            when = f"every {schedule.period:g} steps" if schedule.type == "sine" else f"by step {schedule.t1:g}"
            clock = "of each episode" if schedule.clock == "episode" else "of training"
            print_text(
                f"{sample.label}: the multiplier goes from {schedule.start:g} to {schedule.end:g} {when} {clock}."
            )


def print_inventory(entries: Sequence["Entry"]) -> None:
    """Print each parameter with its unit, then its entities with their nominal values."""
    for entry in (entry for entry in entries if entry.nominals):
        parameter = entry.parameter
        parts = f" ({', '.join(entry.components)})" if entry.components else ""
        unit = f" [{parameter.unit}]" if parameter.unit else ""
        print_text(f"{parameter.name}{unit}{parts}: {parameter.meaning}")
        width = max(map(len, entry.nominals))
        for name, values in entry.nominals.items():
            numbers = " ".join(f"{value:.6g}" for value in values)
            print(f"    {printable(name):{width}}{'  ' if name else ''}{numbers}")
    if unused := [entry.parameter.name for entry in entries if not entry.nominals]:
        print()
        print_text(f"Nothing in this model has these parameters: {', '.join(unused)}")
