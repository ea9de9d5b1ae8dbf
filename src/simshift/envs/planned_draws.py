"""Passes a curriculum's draws to the shifts of a vector environment, in its wrappers or in its single environments."""

from collections.abc import Mapping, Sequence
from typing import Any

from gymnasium.vector import VectorEnv

from simshift.core.arrays import Floats
from simshift.engine.draw_facts import DrawFacts
from simshift.envs.layer import layers_of, shifts_of
from simshift.envs.signal_tasks import VectorTask
from simshift.spec.checked import Shift


def shifts_by_member(envs: VectorEnv) -> list[list[Shift]]:
    """Return all shifts that act on each single environment inside. If `envs` has no such members, return one list."""
    members: Sequence[list[Shift]] = VectorTask(envs).of_members("_all_shifts") or [[]]
    return [[*inside, *shifts_of(envs)] for inside in members]


def member_draw_shapes(envs: VectorEnv) -> dict[str, tuple[int, ...]]:
    """Return the shape of one world's draw by label, for the shifts that run inside single environments."""
    return {label: draws.shape[1:] for label, draws in (VectorTask(envs).of_members("_draws") or [{}])[0].items()}


def draw_shapes(envs: VectorEnv) -> dict[str, tuple[int, ...]]:
    """Like `member_draw_shapes`, but for all shifts."""
    outside = {label: draws.shape[1:] for layer in layers_of(envs)[-1:] for label, draws in layer._draws.items()}
    return member_draw_shapes(envs) | outside


def facts_of(envs: VectorEnv) -> dict[str, DrawFacts]:
    """Return the facts of the drawn shifts of parameters, by label. Those of the first member stand for all."""
    outside = {label: facts for layer in layers_of(envs)[-1:] for label, facts in layer._draw_facts.items()}
    return (VectorTask(envs).of_members("_draw_facts") or [{}])[0] | outside


def sampled_labels(envs: VectorEnv) -> list[str]:
    """Return the labels of the shifts that take external samples."""
    outside = [label for layer in layers_of(envs)[-1:] for label in layer._sampled_labels]
    return [*(VectorTask(envs).of_members("_sampled_labels") or [[]])[0], *outside]


def claim_labels(envs: Any, labels: tuple[str, ...], in_members: Sequence[str]) -> None:
    """Record that a curriculum draws for these labels. `in_members` are the labels inside single environments."""
    for layer in layers_of(envs)[-1:]:
        layer._curriculum_labels = labels
    if in_members:
        envs.unwrapped.set_attr("_curriculum_labels", [labels] * envs.num_envs)


def plan_draws(envs: Any, values: Mapping[str, Floats], in_members: Sequence[str]) -> None:
    """Give each world its row of `values` for its next episode."""
    for layer in layers_of(envs)[-1:]:
        layer._planned_draws = values
    if in_members:
        rows = [{label: values[label][[world]] for label in in_members} for world in range(envs.num_envs)]
        envs.unwrapped.set_attr("_planned_draws", rows)
