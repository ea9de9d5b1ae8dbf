"""`check`: validates the user's arguments, runs the measurements and returns the findings."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from simshift.analysis.check import findings as verdicts
from simshift.analysis.check.checker import ShiftChecker
from simshift.analysis.check.findings import CheckResult, Finding
from simshift.analysis.check.rollout_set import CheckSettings, RolloutSet, nominal_rollouts
from simshift.analysis.check.subjects import opener_for, task_opener
from simshift.analysis.policies.sources import PolicySet
from simshift.analysis.progress import progress_bar
from simshift.backends.mujoco.stability import quiet_mujoco
from simshift.envs.task_factory import CardFactory, is_named
from simshift.formats.card import load_card
from simshift.formats.grid import Condition, is_grid, load_grid
from simshift.formats.native import given_shifts
from simshift.spec.checked import Shift, check_shifts
from simshift.spec.errors import ShiftError, located
from simshift.spec.signal_params import OnCost
from simshift.spec.validation import check_whole


def check(
    task: Any,
    shifts: Any,
    *,
    policy: Any = None,
    episodes: int = 8,
    steps: int = 200,
    seed: int = 0,
    strict: bool = False,
    data: Any = None,
    timestep: float = 0.002,
    num_threads: int | None = None,
    progress: bool = False,
) -> CheckResult:
    """Measure whether each shift changes the simulation, alone and within the list, and stays stable.

    Args:
        task: A registered task, a robot or task card, an MJCF path, an `MjModel`, a `Batch`, a `BatchedTask`, a
            Gymnasium environment or a function that makes one. It can also be a Newton solver, a MuJoCo Warp model or
            SAPIEN scenes. These three are stepped in place, and are left at their nominal values.
        shifts: Specs, their dict form, the path of a shift file, or a grid.
        policy: The same as `policy` in `evaluate`. By default the actions are random.
        episodes: The number of rollouts in each comparison.
        steps: The maximum number of control steps in each rollout.
        seed: The seed of the first episode.
        strict: Whether partial findings fail too.
        data: The data that goes with a MuJoCo Warp model.
        timestep: The length of a Newton solver's physics step, in seconds.
        num_threads: The number of threads for the fast path. By default, there is one for each core.
        progress: Whether to show a progress bar on standard error.

    Returns:
        The findings. The result is true if every shift acts and is stable.

    Raises:
        ShiftError: An input is invalid, or the simulation is unstable or random without any shift.
    """
    conditions = _conditions(shifts)
    seeds = range(check_whole("seed", seed), seed + check_whole("episodes", episodes, least=2))
    if not (isinstance(timestep, int | float) and 0 < timestep < 1):
        raise ShiftError(f"timestep must be a number of seconds between 0 and 1, got {timestep!r}")
    policies = [] if policy is None else list(PolicySet.of(policy).policies.values())
    if len(policies) > 1:
        raise ShiftError("check takes one policy; give only one")
    checked = [check_shifts(condition.shifts) for condition in conditions]
    costs = sorted({shift.params.info_key for group in checked for shift in group if isinstance(shift.params, OnCost)})
    opener = opener_for(task, data, timestep, num_threads)
    settings = CheckSettings(opener, next(iter(policies), None), seeds, check_whole("steps", steps, least=2), costs)
    all_settings = [_settings_for(settings, task, condition, num_threads) for condition in conditions]
    for condition, condition_settings in zip(conditions, all_settings, strict=True):
        with (
            located(condition.name.strip() and f"condition {condition.name!r}"),
            condition_settings.open(condition.shifts),
        ):
            pass

    findings = []
    with quiet_mujoco(), progress_bar(2 * sum(map(len, checked)), progress, "checks") as advance:
        nominal = nominal_rollouts(settings)
        for condition, condition_settings, condition_shifts in zip(conditions, all_settings, checked, strict=True):
            for finding in _check_condition(
                nominal,
                None if condition_settings is settings else condition_settings,
                condition,
                condition_shifts,
                advance,
            ):
                findings.append(replace(finding, condition=condition.name.strip() or None))
    return CheckResult(findings, strict)


def _conditions(source: Any) -> list[Condition]:
    if is_grid(source):
        conditions = [condition for condition in load_grid(source).conditions if not condition.is_nominal]
    else:
        specs = given_shifts(source)
        checked_specs = [shift.spec for shift in check_shifts(specs)]
        conditions = [Condition.model_construct(name=" ", shifts=checked_specs)] if checked_specs else []
    if not conditions:
        raise ShiftError("there is no shift to check; declare at least one")
    return conditions


def _settings_for(settings: CheckSettings, task: Any, condition: Condition, threads: int | None) -> CheckSettings:
    if not (condition.env_kwargs or condition.env_id):
        return settings
    if not is_named(task):
        raise ShiftError(f"condition {condition.name!r} has 'env_kwargs' or 'env_id', which need a registered task")
    card = load_card(task)
    card = card.model_copy(update={"env_id": condition.env_id or card.env_id})
    with located(f"condition {condition.name!r}"):
        return replace(settings, opener=task_opener(CardFactory(card, condition.env_kwargs), threads))


def _check_condition(
    nominal: RolloutSet,
    settings: CheckSettings | None,
    condition: Condition,
    shifts: Sequence[Shift],
    advance: Callable[[str], None],
) -> Iterator[Finding]:
    """Yield the findings of a condition. `settings` is `None` unless the condition has `env_id` or `env_kwargs`."""
    if settings and not condition.env_id:
        yield _check_arguments(nominal, settings, condition.env_kwargs or {})
    if shifts:
        yield from ShiftChecker(nominal_rollouts(settings) if settings else nominal, shifts, advance).run()


def _check_arguments(nominal: RolloutSet, settings: CheckSettings, arguments: Mapping[str, Any]) -> Finding:
    """Check whether `env_kwargs` change the rollouts. A task's constructor can ignore an argument without an error."""
    finding = Finding(f"env_kwargs[{','.join(arguments)}]", verdicts.LIVE, acts_alone=True)
    with settings.open([]) as runner, nominal.settings.open([]) as plain:
        if (runner.action_space, runner.horizon) != (plain.action_space, plain.horizon):
            return finding
        trace = nominal.play(runner, [{}])[0]
    if trace.widths != nominal.trace.widths:
        return finding
    if fault := nominal.fault(trace, nominal.trace):
        return replace(finding, verdict=verdicts.UNSTABLE, cause=fault)
    if effect := nominal.effect([trace], nominal.trace):
        return replace(finding, effect=effect.size, acts_on=effect.part)
    cause = "the task gives the same rollouts with and without these arguments"
    return replace(finding, verdict=verdicts.INERT, acts_alone=False, cause=cause)
