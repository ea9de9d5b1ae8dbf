"""`audit`: runs the searches of an audit, and gathers what they find."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from simshift.analysis.audit.axes import Axis
from simshift.analysis.audit.choice import choose_axes
from simshift.analysis.audit.combinations import drawn_machines, worst_combination
from simshift.analysis.audit.failures import Failures, choose_metric
from simshift.analysis.audit.film import film
from simshift.analysis.audit.machine import Machine, machine_of
from simshift.analysis.audit.margins import MOST_VALUES, find_margins
from simshift.analysis.audit.requirements import Requirement, judged, read_requirements
from simshift.analysis.audit.training import training_file
from simshift.analysis.stored_files import FILM, TRAINING_SHIFTS
from simshift.analysis.study.metric import RETURN
from simshift.analysis.study.study import NOMINAL, Options, Study
from simshift.formats.document import FilePath
from simshift.formats.grid import FIRST_SEED
from simshift.formats.robot_card import BUNDLED_ROBOT
from simshift.spec.errors import ShiftError, ShiftWarning
from simshift.spec.validation import check_whole

# With fewer episodes, even a value at which none fails does not bound the margin at the 95% level.
_LEAST_EPISODES = 6
# The number of drawn machines, and the most conditions in the search for a combination, as multiples of `episodes`.
_MACHINES, _COMBINATIONS = 3, 9


def audit(
    task: Any = BUNDLED_ROBOT,
    policy: Any = None,
    *,
    expect: Any = (),
    vary: Any = (),
    require: Any = (),
    tolerance: float | None = None,
    episodes: int = 10,
    seed: int = FIRST_SEED,
    out: FilePath | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Find a policy's margins in physical units, and set them against what real machines have.

    Args:
        task: As for `evaluate`. A robot card gives the most axes. The default is the bundled robot.
        policy: As for `evaluate`. The default for that robot is the bundled `puppy-nominal`.
        expect: The worst values of your machine, which replace the defaults: a mapping such as `{"delay": "30 ms"}`,
            strings such as `"delay=30ms"`, or a file. The value `"off"` leaves an axis out.
        vary: More axes, as the ranges that your machine has, such as `"dof_damping=0.5:2"`. A shift file, such as
            the one that `fit` writes, becomes one axis.
        require: What must hold without any failure: `"all"`, `"combination"`, an axis, or a value as in
            `"delay=30ms"`. The results' key `passed` says whether every policy meets it all.
        tolerance: An episode fails if the robot falls, or if the metric is worse than nominal by more than this.
        episodes: The number of episodes at each value.
        seed: The seed of the first episode.
        out: As for `evaluate`.
        **options: As for `evaluate`.
    """
    check_whole("episodes", episodes, _LEAST_EPISODES)
    expect, vary, require = (
        list(own) if isinstance(own, list | tuple) else [own] for own in (expect or (), vary or (), require or ())
    )
    study = Study("audit", task, policy, seed, out, options)
    study.check([NOMINAL])
    given_tolerance = tolerance
    tolerance, unit = choose_metric(study, options.get("metric") is not None, tolerance)
    machine = machine_of(study)
    axes, left_out = choose_axes(study, machine, expect, vary)
    requirements = read_requirements(require, axes, left_out)
    settings = {
        "title": (machine.robot and machine.robot.card.name) or study.card.env_id,
        "episodes": episodes,
        "seed": seed,
        "tolerance": tolerance,
        "metric_unit": unit,
        "can_fall": bool(machine.robot and machine.robot.template.base),
        "counts_early_ends": machine.robot is None and study.metric.name != RETURN,
        "axes": [axis.to_dict() for axis in axes.values()],
        "required": requirements,
    }
    total = len(study.played) * episodes * (len(axes) * MOST_VALUES + len(requirements) + 2 * _MACHINES + _COMBINATIONS)
    with study.running(settings, total):
        seeds = range(seed, seed + _MACHINES * episodes)
        study.play([NOMINAL], seeds)
        judges = {name: Failures.of(study, name, tolerance) for name in study.played}
        policies = {name: _audit_policy(judge, axes, requirements, seeds, episodes) for name, judge in judges.items()}
        filmed, files = _film_first_failure(study, machine, axes, judges, policies, out is not None)
    text, widened = training_file(axes, policies.values())
    findings = {"policies": policies, "left_out": left_out, "film": filmed, "widened": widened, "training_shifts": text}
    findings["passed"] = all(each["passed"] for own in policies.values() for each in own["requirements"])
    if not all(isinstance(item, str | os.PathLike) for item in expect):
        # A mapping has no form on the command line, so every axis is written out.
        expect = [f"{name}={axis.expected!r}" for name, axis in axes.items()] + [f"{name}=off" for name in left_out]
    given = {
        "expect": list(map(os.fspath, expect)),
        "vary": vary,
        "require": require,
        "tolerance": [given_tolerance] * (given_tolerance is not None),
    }
    words = [word for key, values in given.items() for value in values for word in (f"--{key}", value)]
    arguments = [*words, "--episodes", episodes, "--seed", seed]
    return study.finish(findings, arguments, files | {TRAINING_SHIFTS: text.encode()})


def _audit_policy(
    failures: Failures, axes: Mapping[str, Axis], requirements: Sequence[Requirement], seeds: range, episodes: int
) -> dict[str, Any]:
    required = {name: [value for own, value in requirements if own == name and value is not None] for name in axes}
    margins = find_margins(axes, failures, seeds[:episodes], required)
    result = {
        "tolerance": failures.tolerance,
        "nominal": failures.summary(NOMINAL),
        "axes": margins,
        "machines": drawn_machines(list(axes.values()), failures, seeds),
        "combination": worst_combination(
            [axes[name] for name in margins], failures, seeds[:episodes], seeds[episodes : 2 * episodes]
        ),
    }
    return result | {"requirements": [judged(requirement, axes, result) for requirement in requirements]}


def _film_first_failure(
    study: Study,
    machine: Machine,
    axes: Mapping[str, Axis],
    judges: Mapping[str, Failures],
    policies: Mapping[str, Any],
    is_written: bool,
) -> tuple[dict[str, Any] | None, dict[str, bytes]]:
    """Find the failure that is nearest to the nominal machine. Return its description, and the file of its film."""
    failures = [
        (axes[axis].distance(result["first_failure"]), name, axes[axis], result["first_failure"])
        for name, policy in policies.items()
        for axis, result in policy["axes"].items()
        if result["first_failure"] is not None
    ]
    if not failures:
        return None, {}
    _, name, axis, value = min(failures, key=lambda failure: failure[0])
    judge, condition = judges[name], axis.condition(value)
    failed, fell = judge.failed(condition), judge.fell(condition)
    is_new = failed & ~judge.failed(NOMINAL)[: len(failed)]
    # A fall shows best what goes wrong. Among other failures, the worst does.
    position = np.lexsort((study.metric.sign * judge.scores(condition), ~fell, ~is_new))[0]
    episode = study.played[name][condition.name][position]
    found = {"policy": name, "axis": axis.name, "at": value, "condition": condition.name}
    found |= {"episode": episode.seed - study.seed, "fell": bool(fell[position])}
    if not is_written:
        return found, {}
    titles = ["Nominal", axis.phrase.format(axis.unit.show(value))]
    try:
        content = film(
            study, name, condition, episode.seed, titles, machine.control_dt or 0.05, machine.model is not None
        )
    except Exception as error:
        if machine.model is not None:
            raise
        cause = str(error) if isinstance(error, ShiftError) else repr(error)
        study.note(ShiftWarning(f"there is no film, because the task cannot render ({cause})"))
        return found, {}
    return found, {FILM: content}
