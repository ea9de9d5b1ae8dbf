"""Lists what can be shifted in a task: parameters, entities and nominal values."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from simshift.adapters.base import DynamicsAdapter
from simshift.adapters.registry import get_adapter
from simshift.envs.make import make_robust
from simshift.spec.errors import ShiftError
from simshift.spec.vocabulary import Parameter
from simshift.tasks.model_task import Robot, is_mjcf


@dataclass(frozen=True)
class Entry:
    """One parameter of a task.

    Attributes:
        components: The names of the components that a shift changes by default.
        nominals: The nominal values of those components for each entity that has the parameter, by its `index`.
    """

    parameter: Parameter
    components: list[str]
    nominals: dict[str, list[float]]


def inventory(task: str, params: Sequence[str] = ()) -> list[Entry]:
    """List the given parameters of a registered task or an MJCF file. By default, list all parameters."""
    if is_mjcf(task):
        return _entries(get_adapter(Robot(task)), params)
    with closing(make_robust(task)) as env:
        return _entries(get_adapter(env), params)


def _entries(adapter: DynamicsAdapter, params: Sequence[str]) -> list[Entry]:
    entries = []
    for name in params or adapter.list_params():
        parameter = adapter.parameter(name)
        components: list[str] = []
        nominals = {}
        listed = parameter.kind != "world" and adapter.implements("entity_names")
        for index in (listed and range(len(adapter.entity_names(name)))) or [None]:
            try:
                selection = adapter.select(name, index)
            except ShiftError:
                continue
            if selection.names:
                component_names = selection.parameter.components
                components = [component_names[part] for part in selection.components if component_names]
                nominals["" if index is None else selection.names[0]] = selection.nominal[0, 0].tolist()
        entries.append(Entry(parameter, components, nominals))
    return entries
