"""Writes the section on an audit."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any

from simshift.analysis.report.audit_pictures import pictures
from simshift.analysis.report.parts import Section, Table, direction_of, in_words, metric_of
from simshift.analysis.statistics import share_interval
from simshift.analysis.stored_files import TRAINING_SHIFTS
from simshift.analysis.units import Unit

Results = Mapping[str, Any]
_MOST_NAMED = 3


class _Words:
    """Writes the values of an audit's axes."""

    def __init__(self, results: Results) -> None:
        self.results, self.axes = results, {axis["name"]: axis for axis in results["axes"]}
        self.metric = metric_of(results).replace("_", " ")

    def subject(self, policy: str) -> str:
        """Name a policy at the start of a sentence."""
        return policy if len(self.results["policies"]) > 1 else "The policy"

    def unit(self, name: str) -> Unit:
        return Unit(self.axes[name]["unit"], self.axes[name]["factor"])

    def phrase(self, name: str, value: float | None = None) -> str:
        """Name a value in a sentence. By default it is the expected value."""
        return self.axes[name]["phrase"].format(
            self.unit(name).show(self.axes[name]["expected"] if value is None else value)
        )

    def score(self, value: float) -> str:
        return f"{value:{',.0f' if abs(value) >= 100 else '.2g'}} {self.results['metric_unit']}".strip()

    def margin(self, name: str, result: Results) -> str:
        """Write a margin with its interval."""
        unit, margin = self.unit(name), result["margin"]
        if not result["found"]:
            return f"none as far as {unit.show(margin['value'])}"
        value = unit.show(unit.rounded(margin["value"]))
        if margin["far"] is None:
            side = "more" if self.axes[name]["far"] > self.axes[name]["nominal"] else "less"
            return f"{value} [{unit.number(margin['near'])} or {side}]"
        return f"{value} [{' to '.join(map(unit.number, sorted([margin['near'], margin['far']])))}]"

    def margin_in_words(self, name: str, result: Results) -> str:
        """Name a margin in a sentence, with the expected value."""
        unit, expected = self.unit(name), self.axes[name]["expected"]
        how = "falls" if _how(result, self) == "falls" else "fails"
        margin = self.phrase(name, unit.rounded(result["margin"]["value"]))
        side = "beyond" if self.axes[name]["far"] > self.axes[name]["nominal"] else "below"
        return f"{how} {side} {margin} (expected: {unit.show(expected)})"


def _point(result: Results, value: float) -> Results:
    return min(result["curve"], key=lambda point: abs(point["at"] - value))


def _count(summary: Results) -> str:
    return f"{summary['failed']} of {summary['episodes']}"


def _how(result: Results, words: _Words) -> str:
    """Say how most episodes fail at the first value beyond the margin."""
    point = next((point for point in result["curve"] if 2 * point["failed"] >= point["episodes"]), None)
    if point is None:
        return "-"
    return "falls" if 2 * point["fell"] > point["failed"] else words.metric


def _outcome(summary: Results) -> str:
    """Say how many episodes fail, and how many of those are falls."""
    failed, fell, episodes = (summary[key] for key in ("failed", "fell", "episodes"))
    if not failed:
        return f"none of {episodes} episodes fails"
    verb = "fall" if fell == failed else "fail"
    return f"{_count(summary)} episodes {verb}{'s' * (failed == 1)}" + f" ({fell} by a fall)" * (0 < fell < failed)


def _policy_in_words(name: str, policy: Results, words: _Words) -> Iterator[str]:
    axes, nominal, subject = policy["axes"], policy["nominal"], words.subject(name)
    if 2 * nominal["failed"] >= nominal["episodes"]:
        yield f"{subject} is not ready for an audit. On the nominal model, {_outcome(nominal)}."
        return
    if risks := [(axis, result["first_failure"]) for axis, result in axes.items() if result["verdict"] == "at risk"]:
        cases = " ".join(f"With {words.phrase(axis, at)}, {_outcome(_point(axes[axis], at))}." for axis, at in risks)
        yield f"{subject} is at risk on {len(risks)} of the {len(axes)} axes, within the expected values. {cases}"
    else:
        yield f"{subject} holds on each axis alone, at the value that is expected of a real machine."
    if found := [words.margin_in_words(axis, result) for axis, result in axes.items() if result["found"]]:
        yield f"{subject} {in_words(found[:_MOST_NAMED])}. These are its smallest margins."
    if len(axes) > 1:
        yield _together(policy, subject, words)


def _together(policy: Results, subject: str, words: _Words) -> str:
    machines, worst = policy["machines"], policy["combination"]["worst"]
    low, high = share_interval(machines["failed"], machines["episodes"])
    text = (
        f"{subject} was also run with all axes changed together. When they are drawn at random within the expected "
        f"values, {_outcome(machines)}. So the failure rate of such machines is {low:.0%} to {high:.0%}, with 95% "
        f"confidence. When all axes are at their worst, {_outcome(worst)}."
    )
    if fewest := policy["combination"].get("fewest"):
        phrases = in_words([words.phrase(axis) for axis in fewest["axes"]], len(words.axes))
        text += f" With only {phrases}, {_outcome(fewest)}."
    return text


def _comparison(first: str, second: str, words: _Words) -> str:
    policies = words.results["policies"]

    def leads(ahead: str, behind: str) -> list[str]:
        """Return the axes on which the intervals of the two margins do not overlap."""
        titles = []
        for name, axis in words.axes.items():
            near, far = policies[ahead]["axes"][name]["margin"]["near"], policies[behind]["axes"][name]["margin"]["far"]
            if far is not None and (near - far) * (axis["expected"] - axis["nominal"]) >= 0:
                titles.append(name.replace("_", " "))
        return titles

    sentences = [
        f"{ahead} has a clearly larger margin than {behind} on {in_words(axes, len(words.axes))}."
        for ahead, behind in ((first, second), (second, first))
        if (axes := leads(ahead, behind))
    ]
    return " ".join(sentences) or f"The margins of {first} and {second} cannot be told apart on any axis."


def _definition(words: _Words) -> str:
    results, policies = words.results, words.results["policies"]
    tolerances = in_words(list(dict.fromkeys(words.score(policy["tolerance"]) for policy in policies.values())))
    side = "lower" if direction_of(results) > 0 else "higher"
    means = [
        words.score(own["nominal"]["score"]) + f" for {name}" * (len(policies) > 1) for name, own in policies.items()
    ]
    other = "the robot falls, or if " * results["can_fall"]
    other += "the task ends it in under half of its nominal time, or if " * results["counts_early_ends"]
    return (
        f"An episode fails if {other}its {words.metric} is more than "
        f"{tolerances} {side} than on the nominal model. The nominal mean is {in_words(means)}."
    )


def _gate(words: _Words) -> Iterator[str]:
    results = words.results
    for name, policy in results["policies"].items():
        for each in (each for each in policy["requirements"] if not each["passed"]):
            failure = each["failure"]
            if each["value"] is None:
                yield f"FAILED: {name} must hold with all axes at their worst, but {_outcome(failure)}."
            else:
                at = "" if failure["at"] == each["value"] else f" with {words.phrase(each['name'], failure['at'])}"
                required = words.phrase(each["name"], each["value"])
                yield f"FAILED: {name} must hold with {required}, but{at} {_outcome(failure)}."
    if results["required"] and results["passed"]:
        yield "PASSED: every requirement is met."


def _cautions(words: _Words) -> Iterator[str]:
    results = words.results
    yield (
        "The default expected values are rules of thumb. Measure your machine, and give its values with the option "
        "--expect."
    )
    for name, policy in results["policies"].items():
        if 0 < 2 * (nominal := policy["nominal"])["failed"] < nominal["episodes"]:
            yield f"Even on the nominal model, {_outcome(nominal)} for {name}."
        inert = [
            axis for axis, result in policy["axes"].items() if len({point["score"] for point in result["curve"]}) == 1
        ]
        if inert := [axis for axis in inert if not policy["axes"][axis]["found"]]:
            yield f"The {words.metric} of {name} is the same at every value of {in_words(inert)}, which may not act."
    reasons: dict[str, list[str]] = {}
    for axis, reason in results["left_out"].items():
        reasons.setdefault(reason, []).append(axis)
    yield from (f"Not audited: {in_words(axes)}, because {reason}." for reason, axes in reasons.items())
    yield from results["warnings"]


def _tables(words: _Words) -> Iterator[Table]:
    policies = words.results["policies"]
    for number, (name, policy) in enumerate(policies.items(), 1):
        rows = []
        for axis, result in policy["axes"].items():
            unit, expected = words.unit(axis), words.axes[axis]["expected"]
            at_expected = _point(result, expected)
            rows.append([axis, result["verdict"], words.margin(axis, result), _how(result, words), unit.show(expected)])
            rows[-1] += [_count(at_expected), words.score(at_expected["score"])]
        columns = [
            "Axis",
            "Verdict",
            "Margin",
            "Fails by",
            "Expected",
            "Fail there",
            f"{words.metric.capitalize()} there",
        ]
        yield Table(f"margins-{number}", f"The margins of {name}, the smallest first.", columns, rows)
    rows = [
        [name, in_words([words.phrase(axis) for axis in worst["axes"]], len(words.axes)), _count(worst)]
        for name, policy in policies.items()
        for worst in policy["combination"].values()
    ]
    columns = ["Policy", "Together", "Fail"]
    yield Table("combinations", "The combinations, each scored on new seeds.", columns, rows, folded=True)


def describe(results: Results) -> Section:
    """Return the section on an audit, without its pictures."""
    words, policies = _Words(results), results["policies"]
    section = Section(f"Audit of {results['title']}", [results], cautions=list(_cautions(words)))
    section.conclusions += [text for name, own in policies.items() for text in _policy_in_words(name, own, words)]
    section.conclusions += [_comparison(*pair, words) for pair in combinations(policies, 2)]
    widened = f" They go half as far again on {in_words(results['widened'])}." * bool(results["widened"])
    section.conclusions += [
        _definition(words),
        f"{TRAINING_SHIFTS} has shifts to train on, which cover the expected values.{widened}",
    ]
    section.conclusions += _gate(words)
    section.tables += _tables(words)
    if film := results["film"]:
        what = "falls" if film["fell"] else f"does not fall, but fails by its {words.metric}"
        case = words.phrase(film["axis"], film["at"])
        section.film_caption = (
            f"The failure nearest to the nominal model: {film['policy']} with {case}. "
            + f"The robot on the right {what}. " * results["can_fall"]
            + f"This is the end of episode {film['episode']} of the condition {film['condition']}."
        )
    return section


def illustrate(section: Section, results: Results) -> None:
    """Add the pictures."""
    section.pictures += pictures(results)
