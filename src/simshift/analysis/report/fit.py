"""The report's sections on a fit and on a gap."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from simshift.analysis.report.parts import Section, Table, counted, in_words

Results = Mapping[str, Any]
# A fit must lower the error by more than this share to count as better.
_LEAST_GAIN = 0.1
# A model explains little if its error is above this share of the motion.
_POOR = 0.7
_AIM = 0.9
_TITLES = {"motion": "Motion", "nominal": "Nominal error", "fitted": "Fitted error"}


def _error(value: float | None) -> str:
    return "diverges" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _amount(results: Results, value: float | None) -> str:
    return "infinite, because a replay diverges" if value is None else f"{_error(value)} {results['unit']}"


def _span(ends: Sequence[float]) -> str:
    return f"{ends[0]:.4g} to {ends[1]:.4g}"


def _names(rows: Sequence[Mapping[str, Any]]) -> str:
    return in_words([row["name"] for row in rows])


def _measures(results: Results, name: str, caption: str, rows: Sequence[Mapping[str, Any]], **heads: str) -> Table:
    """Return a table of some rows' measures. `heads` gives the titles of the columns before those."""
    keys = [key for key in _TITLES if key in results["summary"]]
    has_coverage = any("coverage" in row for row in rows)
    columns = [*heads.values(), *(f"{_TITLES[key]} ({results['unit']})" for key in keys), *["Covered"] * has_coverage]
    cells = [
        [
            *(str(row[key.rstrip("_")]) for key in heads),
            *(_error(row[key]) for key in keys),
            *[f"{row['coverage']:.0%}" if "coverage" in row else ""] * has_coverage,
        ]
        for row in rows
    ]
    return Table(name, caption, columns, cells, folded=name == "worst_windows")


def _tables(results: Results, of: str) -> list[Table]:
    roles = {"role": "Used for"} if results["kind"] == "fit" else {}
    places = {"log": "Log", "joint": "Worst joint", "start": "Start (s)"}
    return [
        _measures(results, "joints", f"Each joint{of}", results["joints"], name_="Joint"),
        _measures(results, "logs", "Each log", results["logs"], name_="Log", **roles),
        _measures(results, "worst_windows", "The windows with the largest errors", results["worst_windows"], **places),
    ]


def _share(row: Mapping[str, Any], model: str) -> float:
    return float("inf") if row[model] is None else row[model] / max(row["motion"], 1e-9)


def _cautions(results: Results, model: str) -> Iterator[str]:
    yield from results["warnings"]
    if odd := [log for log in results["logs"] if log["disagrees"]]:
        yield (
            f"{_names(odd)} {'disagrees' if len(odd) == 1 else 'disagree'} with the other logs. Perhaps the robot had "
            "another load or other gains, or it touched something that the model lacks. Look at the worst windows, and "
            "leave out what does not belong."
        )
    largest = max(joint["motion"] or 0 for joint in results["joints"])
    if poor := [own for own in results["joints"] if (own["motion"] or 0) > largest / 10 and _share(own, model) > _POOR]:
        yield (
            f"On {_names(poor)}, the {model} model is hardly better than one that stands still, or is worse. Check the "
            "signs, the offsets and the order of the log's columns, and whether the model lacks something."
        )
    if failed := results["summary"].get("failed_replays"):
        yield f"{counted(failed, 'replay')} within the ranges diverged. Narrow them, or shorten the time step."


def _coverage(results: Results, ranges: str, motion: str) -> str:
    summary = results["summary"]
    score = _amount(results, summary["band_score"])
    text = f"{ranges} cover {summary['coverage']:.0%} of the {motion}, with a band score of {score}."
    worst = min(results["joints"], key=lambda joint: joint["coverage"])
    if len(results["joints"]) > 1 and worst["coverage"] < _AIM:
        text += f" The least covered joint is {worst['name']}, with {worst['coverage']:.0%}."
    return text


def describe_gap(results: Results) -> Section:
    """Return the section on how far a model is from some logs."""
    summary, section = results["summary"], Section(f"The gap between {results['task']} and the logs", [results])
    section.conclusions.append(
        f"In windows of {results['horizon']:g} s, the model's error is {_amount(results, summary['nominal'])}. A model "
        f"that stands still would have {_amount(results, summary['motion'])}."
    )
    if len(results["joints"]) > 1:
        worst = sorted(results["joints"], key=lambda joint: -(joint["nominal"] or float("inf")))[:3]
        named = [f"{joint['name']} ({_error(joint['nominal'])})" for joint in worst]
        section.conclusions.append(f"The error is largest on {in_words(named)}.")
    if "coverage" in summary:
        advice = " That is less than 90%; 'simshift fit' finds ranges from these logs." * (summary["coverage"] < _AIM)
        section.conclusions.append(_coverage(results, "Your ranges", "logged motion") + advice)
    section.cautions, section.tables = list(_cautions(results, "nominal")), _tables(results, "")
    return section


def describe_fit(results: Results) -> Section:
    """Return the section on a fit."""
    summary, section = results["summary"], Section(f"The fit of {results['task']} to the logs", [results])
    before, after = summary["nominal"], summary["fitted"]
    errors = (
        f"is {_amount(results, after)} with the fitted values, and {_amount(results, before)} with the nominal model"
    )
    section.conclusions.append(f"In held-out windows of {results['horizon']:g} s, the error {errors}.")
    if after is None or (before is not None and after >= (1 - _LEAST_GAIN) * before):
        cause = "Either that model was right, or what is wrong with it is not among the unknowns."
        if results["only_noise_remains"]:
            cause = "The sensors' noise makes up most of both errors, so the values may still be better."
        section.conclusions.append(f"By this error, the fit is no better than the nominal model, or hardly. {cause}")
    text = _coverage(results, "The ranges", "held-out motion")
    if results["only_noise_remains"] and summary["coverage"] < _AIM:
        text += " What they miss is the sensors' noise, which ranges should not explain; train with noise as well."
    elif summary["coverage"] < _AIM:
        text += " That is short of the aim of 90%, so the robot will sometimes do what no draw does."
    section.conclusions.append(text)
    section.cautions = [*_cautions(results, "fitted"), *_cautions_of_values(results)]
    if results["held_out"] == "windows":
        section.cautions.append(
            "The held-out windows are cut from the same runs as the fitted ones. A new run is usually covered less, "
            "so hold out whole runs with --test."
        )
    if not results["converged"]:
        section.cautions.append(
            "The search was still improving when it stopped. Fit fewer unknowns, or narrow their bounds."
        )
    columns = ["Unknown", "Verdict", "Unit", "Nominal", "Best", "90% interval", "Range to train on"]
    rows = [
        [
            row["name"],
            row["verdict"] + ", at a bound" * bool(row["at_bound"]),
            ("" if row["unit"] == "1" else row["unit"]) + " added" * (row["operation"] == "add"),
            *(f"{row[key]:.4g}" for key in ("nominal", "value")),
            *(_span(row[key]) for key in ("interval", "range")),
        ]
        for row in results["values"]
    ]
    section.tables = [
        Table("values", "The fitted values", columns, rows),
        *_tables(results, ", on the held-out motion"),
    ]
    return section


def _cautions_of_values(results: Results) -> Iterator[str]:
    alike: dict[tuple[str, str], list[Mapping[str, Any]]] = {}
    for row in results["values"]:
        alike.setdefault((row["verdict"], row["label"]), []).append(row)
    for (verdict, _), rows in alike.items():
        reason = f" ({rows[0]['reason'].partition('. ')[0].rstrip('.')})" if rows[0]["reason"] else ""
        names, advice = _names(rows), rows[0]["advice"]
        if verdict == "not identifiable":
            yield f"{names}: not identifiable from these logs{reason}. The range stays as declared. {advice}"
        elif verdict == "only bounded":
            yield f"{names}: the logs only rule out a part of the bounds, and the range is the rest. {advice}"
    for group in results["groups"]:
        yield (
            f"{in_words(group)} act only together: other combinations of them fit the logs about as well. Their ranges "
            "are drawn independently around one such combination, so the others are lost. Do not read these values as "
            "measurements. To separate them, measure one and remove it from --vary, or log with a known payload."
        )
    at_bounds = [row for row in results["values"] if row["at_bound"]]
    if at_zero := [row for row in at_bounds if row["at_bound"] == "low" and row["bounds"][0] == 0]:
        cause = "The robot has little of it, or the model has too much of something that acts alike."
        yield f"{_names(at_zero)}: the best value is at the bound 0. {cause}"
    if others := [f"{row['name']} ({row['value']:.4g})" for row in at_bounds if row not in at_zero]:
        yield f"{in_words(others)}: the best value is at a bound. Widen it in --vary, unless the model lacks something."
