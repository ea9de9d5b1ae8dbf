"""Builds a task that is not registered with Gymnasium: a robot card, `file.py:Task`, `module:Task`, or an object."""

import hashlib
import os
import re
import sys
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.wrappers import TimeLimit

from simshift.formats.card import is_card_path
from simshift.formats.document import read_bytes
from simshift.spec.errors import ShiftError, located, unknown
from simshift.spec.validation import check_whole
from simshift.tasks.batched_task import BatchedTask

_ATTRIBUTE = re.compile(r"(?P<module>.+\.py|[\w.]+):(?P<attribute>[A-Za-z_]\w*)")
# The arguments that simshift handles for a `BatchedTask`, and does not pass to its constructor.
_OF_THE_ENVIRONMENT = ("max_episode_steps", "render_mode", "disable_env_checker")


def find_user_task(task: Any) -> BatchedTask | Callable[..., Any] | None:
    """Return a `BatchedTask`, or a class or function that builds the task. A registered name gives `None`."""
    if isinstance(task, Mapping | os.PathLike) or (isinstance(task, str) and is_card_path(task)):
        return partial(import_module("simshift.tasks.robot.task").RobotTask, task)
    if not isinstance(task, str):
        return task if isinstance(task, BatchedTask) or callable(task) else None
    if not (match := _ATTRIBUTE.fullmatch(task)):
        return None
    with located(task):
        module, name = _load_module(match["module"]), match["attribute"]
        # Gymnasium reads `module:Name` as a registered task, and that meaning has priority.
        if not match["module"].endswith(".py") and any(spec.name == name for spec in gymnasium.registry.values()):
            return None
        found = getattr(module, name, None)
        if found is None:
            raise ShiftError(unknown("attribute", name, (key for key in vars(module) if not key.startswith("_"))))
        if not (isinstance(found, BatchedTask) or callable(found)):
            raise ShiftError("this must be a BatchedTask, or a class or function that builds a task")
        return found


def build_user_task(source: Any, arguments: Mapping[str, Any]) -> BatchedTask | gymnasium.Env[Any, Any]:
    """Build what `find_user_task` returned. A Gymnasium environment gets its time limit here."""
    own = {key: value for key, value in arguments.items() if key not in _OF_THE_ENVIRONMENT}
    if isinstance(source, BatchedTask):
        if own:
            raise ShiftError(f"{sorted(own)} cannot be passed to a built task; give them to its constructor")
        return source
    kind = getattr(source, "func", source)
    if "render_mode" in arguments and not (isinstance(kind, type) and issubclass(kind, BatchedTask)):
        own["render_mode"] = arguments["render_mode"]
    try:
        built = source(**own)
    except TypeError as error:
        raise ShiftError(f"cannot build {getattr(kind, '__name__', kind)} with the arguments {own}: {error}") from error
    if not isinstance(built, BatchedTask | gymnasium.Env):
        raise ShiftError(
            f"the function must return a Gymnasium environment or a BatchedTask, got {type(built).__name__}"
        )
    if isinstance(built, BatchedTask) or (limit := arguments.get("max_episode_steps")) is None:
        return built
    return TimeLimit(built, check_whole("max_episode_steps", limit, least=1))


def name_of(task: Any) -> str | None:
    """Return `module:Name` for a class or function that another process can import, or else `None`."""
    module, name = getattr(task, "__module__", ""), getattr(task, "__qualname__", "")
    loaded = sys.modules.get(module)
    is_importable = module != "__main__" and getattr(loaded, name, None) is task and hasattr(loaded, "__file__")
    is_hidden = any(spec.name == name for spec in gymnasium.registry.values())
    return f"{module}:{name}" if is_importable and not is_hidden else None


def _load_module(name: str) -> ModuleType:
    try:
        return _load_file(Path(name).expanduser().absolute()) if name.endswith(".py") else import_module(name)
    except ShiftError:
        raise
    except Exception as error:
        raise ShiftError(f"loading it raised {error!r}") from error


def _load_file(path: Path) -> ModuleType:
    """Import a file once for each content that it has. As for a script, its folder is searched for its imports."""
    name = f"{path.stem}_{hashlib.sha256(bytes(path) + (content := read_bytes(path))).hexdigest()[:12]}"
    if name not in sys.modules:
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        spec = spec_from_file_location(name, path)
        assert spec
        module = sys.modules[name] = module_from_spec(spec)
        try:
            # Cached bytecode can miss an edit that was made within the same second.
            exec(compile(content, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
