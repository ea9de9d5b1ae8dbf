"""Writes the conclusions, cautions and tables for the results of an evaluation."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any

from simshift.analysis.comparison import compare
from simshift.analysis.metrics import threshold
from simshift.analysis.report.grids import Axis, Layout
from simshift.analysis.report.parts import (
    LEAST_EPISODES,
    Numbers,
    Section,
    Table,
    counted,
    in_words,
    sign_of,
    with_interval,
)
from simshift.analysis.report.starts import MARK, start_cautions, start_problems, start_tables

Results = Mapping[str, Any]
# A policy "holds" in a condition if it keeps this share of its nominal return.
_SHARE = 0.8
# Many conditions can compensate for few episodes in each, but a comparison needs at least this many different seeds.
_LEAST_SEEDS = 4
_OVERALL = {
    "mean": "Mean",
    "iqm": "Interquartile mean",
    "cvar": "Worst tenth (CVaR)",
    "worst_case": "Hardest condition",
}


def merged(studies: Sequence[Results], labels: Sequence[str]) -> dict[str, Any]:
    """Merge evaluations of the same episodes. Policies with the same name get their study's label as a prefix."""
    if len(studies) == 1 and "methods" in studies[0]:
        return dict(studies[0])
    groups = [
        {method: entry["runs"] for method, entry in study["methods"].items()}
        if "methods" in study
        else {name: [name] for name in study["policies"]}
        for study in studies
    ]
    names = [name for group in groups for name in group]
    policies: dict[str, Any] = {}
    methods = {}
    for study, label, group in zip(studies, labels, groups, strict=True):
        for method, runs in group.items():
            prefix = f"{label}: " * (names.count(method) > 1)
            policies |= {prefix + name: study["policies"][name] for name in runs}
            methods[prefix + method] = [prefix + name for name in runs]
    warnings = list(dict.fromkeys(text for study in studies for text in study["warnings"]))
    return {
        **studies[0],
        "policies": policies,
        "warnings": warnings,
        "start_problems": {name: problem for study in studies for name, problem in start_problems(study).items()},
        **compare(policies, methods, studies[0].get("baseline")),
    }


def describe(results: Results) -> Section:
    """Return the section on an evaluation, without its pictures."""
    layout, methods = Layout(results), results["methods"]
    numbers = Numbers(entry["mean"]["value"] for method in methods.values() for entry in method["conditions"].values())
    title = f"{results['task']} under {counted(len(results['grid']), 'condition')}"
    conclusions = [_difference_in_words(difference, numbers, results) for difference in results["differences"]]
    conclusions += [
        _method_in_words(method, layout, numbers) for method, entry in methods.items() if entry["conditions"]
    ]
    cautions = [*start_cautions(results), *_inert(results, layout), *results["warnings"], *_skipped(results)]
    if results["episodes"] < LEAST_EPISODES:
        cautions.append(
            f"With {counted(results['episodes'], 'episode')} in each condition, the result of a single condition is "
            f"only a rough estimate. Use --episodes {LEAST_EPISODES} or more."
        )
    return Section(title, [results], conclusions, cautions, [], list(_tables(results, layout, numbers)))


def illustrate(section: Section, results: Results) -> None:
    """Add the pictures."""
    section.pictures += Layout(results).pictures(results["episodes"])


def _difference_in_words(difference: Results, numbers: Numbers, results: Results) -> str:
    methods, episodes = results["methods"], results["episodes"]
    compared = [estimate for name, estimate in difference["conditions"].items() if name != results.get("baseline")]
    value, low, high = (difference["mean"][key] for key in ("value", "low", "high"))
    ahead, behind = (difference[key] for key in (("method", "against") if value >= 0 else ("against", "method")))
    lead = f"{numbers(abs(value))} on average over the conditions"
    if episodes < _LEAST_SEEDS or episodes * len(compared) < LEAST_EPISODES:
        return (
            f"{ahead} and {behind} cannot be told apart with {counted(episodes, 'episode')} in each condition. "
            f"Their returns differ by {lead}."
        )
    interval = " to ".join(numbers(end) for end in ((low, high) if value >= 0 else (-high, -low)))
    if low <= 0 <= high:
        return f"{ahead} and {behind} cannot be told apart. They differ by {lead} (95% interval: {interval})."
    subject = "method" if min(len(methods[name]["runs"]) for name in (ahead, behind)) > 1 else "policy"
    verdict = f"{ahead} is the better {subject} here. It beats {behind} by {lead} (95% interval: {interval})"
    if episodes < LEAST_EPISODES:
        return f"{verdict}."
    signs = [sign_of(estimate) * sign_of(difference["mean"]) for estimate in compared]
    return (
        f"{verdict}. It is clearly better in {signs.count(1)} of the {len(signs)} conditions, and clearly worse in "
        f"{signs.count(-1)}."
    )


def _method_in_words(method: str, layout: Layout, numbers: Numbers) -> str:
    means = {name: entry["mean"]["value"] for name, entry in layout.methods[method]["conditions"].items()}
    nominal = means.pop(layout.nominal, None)
    if not means:
        return f"{method} scores {numbers(nominal)} without any shift."
    hardest = min(means, key=means.__getitem__)
    start = " (whose start is implausible)" * (hardest in layout.marked)
    worst = f"It does worst under {hardest}{start}, with a return of {numbers(means[hardest])}."
    if nominal is None:
        return f"{method} scores {numbers(sum(means.values()) / len(means))} on average. {worst}"
    estimates, least = layout.methods[method]["conditions"], threshold(nominal, _SHARE)
    held = [name for name, mean in means.items() if mean >= least]
    close = sum(
        estimates[name]["mean"]["low"] is not None and not _holds(estimates[name]["mean"], least) for name in held
    )
    doubt = f" (in {close} of them, the margin is too small to be sure)" * bool(close)
    return (
        f"{method} scores {numbers(nominal)} without any shift, and keeps at least {_SHARE:.0%} of that in "
        f"{len(held)} of the {len(means)} shifted conditions{doubt}. {worst}"
    )


def _holds(mean: Results, least: float) -> bool:
    """Whether the whole interval of a mean return is at or above a threshold."""
    return mean["low"] is not None and bool(mean["low"] >= least)


def _inert(results: Results, layout: Layout) -> Iterator[str]:
    """Yield a caution about conditions whose returns all equal the nominal returns exactly. They measure nothing."""
    runs = [run["conditions"] for run in results["policies"].values()]
    centres = {name for axis in layout.axes for severity, name in axis.points if severity == axis.centre}
    centres |= {
        condition["name"] for condition in results["grid"] if set(condition.get("point", {0: 0}).values()) == {1}
    }
    names = [condition["name"] for condition in results["grid"] if condition["name"] not in {layout.nominal, *centres}]
    # Skip tasks whose returns are whole numbers. If a task rewards survival, equal returns only mean equal survival.
    if layout.nominal and any(total != round(total) for run in runs for total in run[layout.nominal]["returns"]):
        same = [
            name for name in names if all(run[name].get("returns") == run[layout.nominal]["returns"] for run in runs)
        ]
        if same:
            yield (
                f"Inert: {in_words(same)} left every return exactly as it is without a shift. This is not "
                "evidence of robustness. Run 'simshift check' to see why nothing changed."
            )


def _skipped(results: Results) -> list[str]:
    reasons = (entry.get("skipped") for run in results["policies"].values() for entry in run["conditions"].values())
    return [
        f"Skipped: some conditions are left out of the summaries, because {why}"
        for why in dict.fromkeys(filter(None, reasons))
    ]


def _held_range(axis: Axis, layout: Layout, method: str, episodes: int) -> str:
    nominal = layout.mean(method, layout.nominal)
    if nominal is None or axis.centre is None:
        return "no nominal return to compare with"
    if episodes < LEAST_EPISODES:
        return "too few episodes to tell"
    least = threshold(nominal["value"], _SHARE)
    holds = {severity: _holds(mean, least) for severity, name in axis.points if (mean := layout.mean(method, name))}
    sides = [
        sorted((severity for severity in holds if severity < axis.centre), reverse=True),
        [severity for severity in holds if severity > axis.centre],
    ]
    low, high = ([axis.centre, *takewhile(holds.__getitem__, side)][-1] for side in sides)
    if low == high:
        return "only without a shift"
    return f"{low:g} to {high:g}" + " (all tested)" * all(holds.values())


def _tables(results: Results, layout: Layout, numbers: Numbers) -> Iterator[Table]:
    methods = results["methods"]
    has_successes = any("success_rate" in entry["summary"] for entry in methods.values())
    rows = [
        [name + f" ({len(entry['runs'])} training runs)" * (len(entry["runs"]) > 1)]
        + [numbers.interval(entry["summary"].get(key)) for key in _OVERALL]
        + [with_interval(entry["summary"].get("success_rate"), ".0%")] * has_successes
        for name, entry in methods.items()
    ]
    columns = ["Policy", *_OVERALL.values(), *["Success rate"] * has_successes]
    over = "all conditions" + f" except {results.get('baseline')}" * bool(results.get("baseline"))
    yield Table("summary", f"Return over {over}, with 95% confidence intervals.", columns, rows)
    if layout.axes:
        rows = [
            [
                axis.name,
                name,
                _held_range(axis, layout, name, results["episodes"]),
                numbers.interval(entry["axes"].get(axis.name, {}).get("auc")),
            ]
            for axis in layout.axes
            for name, entry in methods.items()
        ]
        columns = [
            "What changes",
            "Policy",
            f"Clearly keeps {_SHARE:.0%} of its return",
            "Mean height of the curve (AUC)",
        ]
        yield Table("axes", "How far each quantity can change.", columns, rows)
    yield from start_tables(results)
    names = in_order(results, layout)
    statistics = {"mean": "Mean return", "iqm": "Interquartile mean", "cvar": "Mean of the worst tenth (CVaR)"}
    for key, title in (statistics | {"success_rate": "Success rate"} if has_successes else statistics).items():
        write = numbers.interval if key in statistics else lambda estimate: with_interval(estimate, ".0%")
        rows = [
            [name, *(write(entry["conditions"].get(name, {}).get(key)) for entry in methods.values())] for name in names
        ]
        yield _by_condition(key, f"{title} in each condition.", ["Condition", *methods], rows, layout)
    if differences := results["differences"]:
        columns = ["Condition", *(f"{entry['method']} minus {entry['against']}" for entry in differences)]
        rows = [[name, *(numbers.interval(entry["conditions"].get(name)) for entry in differences)] for name in names]
        rows.append([f"mean of {over}", *(numbers.interval(entry["mean"]) for entry in differences)])
        yield _by_condition("differences", "Paired differences in mean return.", columns, rows, layout)


def _by_condition(name: str, caption: str, columns: list[str], rows: list[list[str]], layout: Layout) -> Table:
    """Return a folded table with a row for each condition. An extra column marks any implausible starts."""
    if layout.marked:
        columns, rows = [*columns, "Start"], [[*row, MARK * (row[0] in layout.marked)] for row in rows]
    return Table(name, caption, columns, rows, folded=True)


def in_order(results: Results, layout: Layout) -> list[str]:
    """Return the names of the conditions. The conditions of each axis are together, sorted by severity."""
    on_axes = [name for axis in layout.axes for _, name in axis.points if name != layout.nominal]
    return list(dict.fromkeys([*layout.others, *on_axes, *(condition["name"] for condition in results["grid"])]))
