"""What can be shifted in a task: parameters, entities and nominal values."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from simshift.adapters.base import DynamicsAdapter
from simshift.adapters.registry import get_adapter
from simshift.envs.make import make_task
from simshift.spec.errors import ShiftError
from simshift.spec.vocabulary import Parameter
from simshift.tasks.model_task import Robot, is_mjcf


@dataclass(frozen=True)
class Entry:
    """One parameter. `nominals` holds the default components of each entity that it suits, by `index`."""

    parameter: Parameter
    components: list[str]
    nominals: dict[str, list[float]]


def inventory(task: str, params: Sequence[str] = ()) -> list[Entry]:
    """List the given parameters, or all, of a registered task or an MJCF file."""
    if is_mjcf(task):
        return _entries(get_adapter(Robot(task)), params)
    with closing(make_task(task, {})) as env:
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
                own = selection.parameter.components
                components = [own[part] for part in selection.components if own]
                nominals["" if index is None else selection.names[0]] = selection.nominal[0, 0].tolist()
        entries.append(Entry(parameter, components, nominals))
    return entries
