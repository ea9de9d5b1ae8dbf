"""Writes and draws the sections for the results of `limits`, `sensitivity` and `worst-case`."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from simshift.analysis import drawing
from simshift.analysis.report.parts import (
    LEAST_EPISODES,
    Numbers,
    Picture,
    Section,
    Table,
    direction_of,
    in_words,
    metric_of,
    sign_of,
    with_interval,
)
from simshift.analysis.report.starts import CAPTION, MARK, draw_rings, start_cautions, start_tables

Results = Mapping[str, Any]
_SEARCHES = {"cmaes": "CMA-ES", "random": "random search"}
# A parameter matters if its total Sobol index, which is a share of the variance, is at least this large.
_MATTERS = 0.05
# With fewer samples, the intervals of the Sobol indices are too unreliable for advice.
_LEAST_SAMPLES = 16


def _cautions(results: Results) -> list[str]:
    policies = results["policies"].values()
    names = [parameter["name"] for parameter in results["parameters"]]
    inert = [
        name for name in names if all(policy.get("parameters", {}).get(name, {}).get("inert") for policy in policies)
    ]
    text = f"Inert: {in_words(inert)} changed no {metric_of(results)} at all. "
    text += "Run 'simshift check' to see whether the physics change."
    return [*start_cautions(results), *[text] * bool(inert), *results["warnings"]]


def _ranges(results: Results) -> str:
    return in_words(
        [
            f"{swept['name']} from {swept['low']:g} to {swept['high']:g} ({swept['unit']})"
            for swept in results["parameters"]
        ]
    )


def _too_few(episodes: int, option: str) -> str:
    return f"{episodes} episodes are too few to rely on; use {option} {LEAST_EPISODES} or more."


def _limit(limit: Results, direction: str) -> str:
    if limit["found"] or limit["low"] < limit["high"]:
        return with_interval(limit, ".3g")
    return f"none {direction} to {limit['value']:.3g}"


def _end_in_words(limit: Results, centre: float) -> str:
    """Write a limit. Add the end of its interval that is nearer to the centre, if that end is a different number."""
    value, sure = (f"{end:.3g}" for end in (limit["value"], min(max(centre, limit["low"]), limit["high"])))
    if sure != value:
        return f"{value} (clearly {'from' if limit['value'] < centre else 'to'} {sure})"
    return value if limit["found"] else f"{value} or beyond"


def describe_limits(results: Results) -> Section:
    """Return the section on limits, without its pictures."""
    section = Section(f"{results['task']}: how far each parameter can change", [results], cautions=_cautions(results))
    numbers, rows = Numbers(policy["nominal"]["value"] for policy in results["policies"].values()), []
    implausible = []
    for name, policy in results["policies"].items():
        spans = []
        for parameter, scan in policy["parameters"].items():
            lower, upper = scan["lower"], scan["upper"]
            ends = [_end_in_words(end, scan["centre"]) for end in (lower, upper)]
            if scan["holds_at_centre"]:
                spans.append(f"{parameter} from {ends[0]} to {ends[1]}")
            else:
                spans.append(f"no range of {parameter} (it fails even at {scan['centre']:g})")
            again = ", ".join(
                f"{low:.3g} to {high:.3g}" if low < high else f"{low:.3g}" for low, high in scan["holds_again"]
            )
            rows.append([name, parameter, _limit(lower, "down"), _limit(upper, "up"), again or "-"])
            implausible.append(_implausible_stretches(scan["curve"]))
            spans[-1] += f" (but the start is implausible at {implausible[-1]})" * bool(implausible[-1])
        kept = f"{results['share']:.0%} of its nominal return of {numbers(policy['nominal']['value'])}"
        if "metric" in results:
            side, nominal = "above" if direction_of(results) > 0 else "below", numbers(policy["nominal"]["value"])
            kept = f"its {metric_of(results)} (nominally {nominal}) at or {side} {numbers(policy['threshold'])}"
        text = f"{name} keeps {kept} with {'; '.join(spans)}."
        if results["episodes"] < LEAST_EPISODES:
            text = f"{_too_few(results['episodes'], '--episodes')} In those episodes, {text}"
        elif "metric" not in results and not sign_of(policy["nominal"]):
            text = (
                f"The nominal return of {name}, {numbers.interval(policy['nominal'])}, cannot be told from 0. So a "
                "share of that return does not define a limit. Use more --episodes."
            )
        section.conclusions.append(text)
    section.conclusions.append(f"One parameter was changed at a time: {_ranges(results)}.")
    columns = ["Policy", "Parameter", "Lower limit", "Upper limit", "Holds again at"]
    if any(implausible):
        columns.append("Implausible start at")
        rows = [[*row, at or "-"] for row, at in zip(rows, implausible, strict=True)]
    section.tables.append(
        Table(
            "limits", f"Where the {metric_of(results)} first crosses the threshold, with 95% intervals.", columns, rows
        )
    )
    section.tables += start_tables(results)
    return section


def _implausible_stretches(curve: Sequence[Results]) -> str:
    """Write the stretches of a scan in which episodes start in an implausible state."""
    runs = [list(run) for is_marked, run in groupby(curve, lambda point: "start_problem" in point) if is_marked]
    return ", ".join(" to ".join(dict.fromkeys(f"{point['at']:.3g}" for point in (run[0], run[-1]))) for run in runs)


def illustrate_limits(section: Section, results: Results) -> None:
    """Add the pictures."""
    figure, panels = drawing.panels(len(results["parameters"]), width=4.6, sharey=True)
    for panel, parameter in zip(panels, results["parameters"], strict=True):
        for series, policy in enumerate(results["policies"].values()):
            scan, colour = policy["parameters"][parameter["name"]], drawing.style(series)["color"]
            drawing.curve(panel, [point["at"] for point in scan["curve"]], scan["curve"], series)
            draw_rings(panel, [(point["at"], point["value"]) for point in scan["curve"] if "start_problem" in point])
            panel.axhline(policy["threshold"], color=colour, linewidth=0.8, linestyle="--")
            span, height = [scan["lower"]["value"], scan["upper"]["value"]], [0.02 + 0.03 * series] * 2
            panel.plot(
                span, height, color=colour, linewidth=4, solid_capstyle="butt", transform=panel.get_xaxis_transform()
            )
        panel.set(title=drawing.label(parameter["name"]), xlabel=parameter["unit"])
        panel.set_ylabel(f"mean {metric_of(results)}" * panel.get_subplotspec().is_first_col())
        panel.margins(y=0.15)
    drawing.legend(figure, list(results["policies"]))
    caption = (
        f"Mean {metric_of(results)}, with 95% confidence bands. The dashed line is {1 - results['share']:.0%} worse "
        "than the nominal value, and the bar at the bottom marks the range in which the curve does not cross that line."
    )
    section.pictures.append(Picture("limits", caption + CAPTION * bool(start_cautions(results)), figure))


def _what_to_randomize(name: str, ranked: Sequence[tuple[str, Results]], chance: Results, samples: int) -> str:
    if samples < _LEAST_SAMPLES:
        return f"For {name}, {samples} samples are too few for any advice; use --samples 128 or more."
    major, minor, unclear = list[str](), list[str](), list[str]()
    for parameter, indices in ranked:
        total = indices["total"]
        # In a chaotic task, any tiny change acts like a new seed. So even an irrelevant parameter gets the same total
        # index as the seed.
        is_real = sign_of(indices["alone"]) > 0 or sign_of(total, max(chance["total"]["high"], 0.0)) > 0
        if total["value"] >= _MATTERS and sign_of(total) > 0 and is_real:
            major.append(f"{parameter} ({min(total['value'], 1.0):.0%})")
        else:
            (minor if sign_of(total, _MATTERS) < 0 else unclear).append(parameter)
    text = f"For {name}, randomize {in_words(major, len(major))}." if major else f"For {name}, no parameter stands out."
    text += f" {in_words(minor)} hardly matter{'s' * (len(minor) == 1)}." * bool(minor)
    return (
        text
        + f" Whether {in_words(unclear)} matter{'s' * (len(unclear) == 1)} is open with {samples} samples."
        * bool(unclear)
    )


def describe_sensitivity(results: Results) -> Section:
    """Return the section on sensitivities, without its pictures."""
    section, rows = Section(f"{results['task']}: what matters", [results], cautions=_cautions(results)), []
    for name, policy in results["policies"].items():
        ranked = sorted(policy["parameters"].items(), key=lambda pair: -pair[1]["total"]["value"])
        text = _what_to_randomize(name, ranked, policy["chance"], results["samples"])
        numbers, chance = Numbers([policy["return_mean"]]), min(policy["chance"]["total"]["value"], 1)
        spread = f"{numbers(policy['return_std'])} around {numbers(policy['return_mean'])}"
        section.conclusions.append(
            f"{text} The policy's {metric_of(results)} varies by {spread}, and chance contributes to {chance:.0%} of "
            "the variance."
        )
        for parameter, indices in [*ranked, ("chance (the episode's seed)", policy["chance"])]:
            rows.append(
                [name, parameter, *(with_interval(indices[key], ".2f") for key in ("alone", "interaction", "total"))]
            )
    section.conclusions.append(
        "A percentage is the share of the variance that a parameter contributes to, alone or together with "
        "other parameters. So the percentages may add up to more than 100%. All parameters were varied at once: "
        f"{_ranges(results)}."
    )
    columns = ["Policy", "Parameter", "Alone", "In interaction", "Total"]
    section.tables.append(Table("sensitivity", "Sobol indices, with 95% confidence intervals.", columns, rows))
    section.tables += start_tables(results)
    return section


def illustrate_sensitivity(section: Section, results: Results) -> None:
    """Add the pictures."""
    names, policies = [parameter["name"] for parameter in results["parameters"]], results["policies"]
    figure, panels = drawing.panels(2, height=1.2 + 0.4 * len(names), width=4.6, sharex=True, sharey=True)
    for panel, (key, title) in zip(
        panels, {"alone": "alone", "total": "alone and in interaction"}.items(), strict=True
    ):
        series = [
            [*(policy["parameters"][name][key] for name in names), policy["chance"][key]]
            for policy in policies.values()
        ]
        drawing.dots(panel, [*names, "chance"], series)
        panel.set(title=title, xlabel=f"share of the variance of the {metric_of(results)}")
    drawing.legend(figure, list(policies))
    caption = "The further to the right, the more a parameter matters. Lines are 95% confidence intervals."
    section.pictures.append(Picture("sensitivity", caption, figure))


def _worst_case_in_words(name: str, policy: Results, results: Results, numbers: Numbers) -> str:
    metric, episodes = metric_of(results), results["rescore"]
    worst = min(policy["searches"].values(), key=lambda search: direction_of(results) * search["rescored"]["value"])
    point = in_words([f"{parameter} at {value:.3g}" for parameter, value in worst["point"].items()], most=20)
    point += f", where {worst['start_problem']}" if "start_problem" in worst else ""
    nominal, rescored = policy["nominal"], worst["rescored"]
    # Results of earlier releases have no paired difference. For them, the two intervals must not overlap.
    falls = sign_of(worst["drop"]) > 0 if "drop" in worst else sign_of(rescored, nominal["low"]) < 0
    if not falls:
        return (
            f"The searches found nothing under which {name} clearly does worse than its nominal "
            f"{numbers.interval(nominal)}. The worst {metric} was {numbers.interval(rescored)}, with {point}."
        )
    change = f"The {metric} of {name} goes" if "metric" in results else f"{name} falls"
    text = f"{change} from {numbers(nominal['value'])} to {numbers.interval(rescored)} with {point}."
    if episodes < LEAST_EPISODES:
        return f"{_too_few(episodes, '--rescore')} In those episodes, {text}"
    lead = policy["cmaes_lower_by"]
    if not sign_of(lead):
        return f"{text} The worst cases of CMA-ES and of random search cannot be told apart."
    side = "lower" if direction_of(results) > 0 else "higher"
    winner = "CMA-ES" if sign_of(lead) > 0 else "Random search"
    ends = sorted(abs(lead[key]) for key in ("low", "high"))
    margin = numbers.interval({"value": abs(lead["value"]), "low": ends[0], "high": ends[1]})
    return f"{text} {winner} found the worse case. Its {metric} is {side} by {margin}."


def describe_worst_case(results: Results) -> Section:
    """Return the section on worst cases, without its pictures."""
    section, rows = Section(f"{results['task']}: the worst combination", [results], cautions=_cautions(results)), []
    numbers = Numbers(policy["nominal"]["value"] for policy in results["policies"].values())
    is_marked = bool(start_cautions(results))
    for name, policy in results["policies"].items():
        section.conclusions.append(_worst_case_in_words(name, policy, results, numbers))
        for method, search in policy["searches"].items():
            values = [f"{value:.3g}" for value in search["point"].values()]
            rows.append(
                [name, _SEARCHES[method], *values, numbers(search["searched"]), numbers.interval(search["rescored"])]
            )
            rows[-1] += [MARK * ("start_problem" in search)] * is_marked
    section.conclusions.append(
        f"Each search tried {results['budget']} combinations, so a worse one may exist. The ranges: {_ranges(results)}."
    )
    names = [parameter["name"] for parameter in results["parameters"]]
    columns = [
        "Policy",
        "Search",
        *names,
        f"{metric_of(results).capitalize()} in the search",
        f"On {results['rescore']} fresh episodes",
    ]
    columns += ["Start"] * is_marked
    section.tables.append(Table("worst-case", "The worst combination that each search found.", columns, rows))
    section.tables += start_tables(results)
    return section


def illustrate_worst_case(section: Section, results: Results) -> None:
    """Add the pictures."""
    figure, panels = drawing.panels(len(results["policies"]), width=4.6)
    for panel, (name, policy) in zip(panels, results["policies"].items(), strict=True):
        for series, search in enumerate(policy["searches"].values()):
            least = (np.minimum if direction_of(results) > 0 else np.maximum).accumulate(search["scores"])
            panel.step(np.arange(len(least)) + 1, least, where="post", color=drawing.style(series)["color"])
        panel.set(
            title=drawing.label(name), xlabel="combinations tried", ylabel=f"worst mean {metric_of(results)} so far"
        )
        panel.grid(True)
    drawing.legend(figure, list(_SEARCHES.values()))
    section.pictures.append(
        Picture(
            "worst-case",
            "The progress of the two searches. Each line shows the worst case that a search had found.",
            figure,
        )
    )
