"""Digests of the models, code, files and libraries that determine a study's results, in addition to its settings."""

import hashlib
import json
import os
import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import gymnasium
import mujoco
import numpy as np

from simshift.adapters.registry import adapter_or_empty
from simshift.analysis.policies.sources import PolicySet, module_of
from simshift.analysis.source_code import SourceCode, simshift_digest, version_of
from simshift.backends.mujoco.model_owners import find_owner
from simshift.envs.layer import stack_of
from simshift.envs.single_world import SingleWorldEnv
from simshift.spec.validation import Declaration

_CORE_PACKAGES = ("simshift", "gymnasium", "mujoco", "numpy", "scipy")
_GYMNASIUM_FOLDER = Path(gymnasium.__file__).parent


def digest_of(value: Any) -> str:
    """Return a digest of a value. It covers the whole content of any arrays and other objects in the value."""
    return hashlib.sha256(json.dumps(_as_json_data(value)).encode()).hexdigest()


def _as_json_data(value: Any) -> Any:
    if isinstance(value, Mapping):
        return sorted(([str(key), _as_json_data(item)] for key, item in value.items()), key=lambda pair: pair[0])
    if isinstance(value, np.ndarray | np.generic):
        return _as_json_data(value.tolist())
    if isinstance(value, list | tuple):
        return [_as_json_data(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(digest_of, value))
    if value is None or isinstance(value, str | int | float):
        return value
    code, state = SourceCode(), b""
    code.add_object(value, with_files=False)
    with suppress(Exception):
        state = pickle.dumps(value)
    return [type(value).__qualname__, code.digest, hashlib.sha256(state).hexdigest()]


def model_digest(env: Any) -> str | None:
    """Return a digest of an environment's compiled MuJoCo model. It also covers included files and assets."""
    owner = find_owner(env.unwrapped)
    return None if owner is None else digest_of_model(owner.model)


def digest_of_model(model: mujoco.MjModel) -> str:
    """Return a digest of a compiled model."""
    content = np.zeros(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, None, content)
    return hashlib.sha256(content.data).hexdigest()


class Inputs:
    """Collects the digests of the tasks and policies of one study.

    Attributes:
        has_user_code: Whether a task runs the user's own code, which may read files that no digest covers.
    """

    def __init__(self, policy_set: PolicySet) -> None:
        self.has_user_code = False
        self._packages = set(_CORE_PACKAGES)
        self._named: dict[str, list[str]] = {}
        self._others: list[Any] = [simshift_digest()]
        for name, policy in policy_set.policies.items():
            code = SourceCode()
            code.add_object(policy, with_files=False)
            if module := module_of(policy_set.sources.get(name, "")):
                code.add_file(Path(module)) if module.endswith(".py") else code.add_module(module)
            self.add("a policy's code", code.digest)
            self._packages |= code.packages | {*getattr(type(policy), "libraries", ())}

    def add(self, name: str, digest: str | None) -> None:
        """Add a digest to the fingerprint. `name` describes it in error messages, and is also in the fingerprint."""
        if digest is not None:
            self._named.setdefault(name, []).append(digest)

    def add_task(self, make: Callable[[], Any], env_id: str, arguments: Mapping[str, Any], first_steps: Any) -> None:
        """Add a task. `make` builds it without shifts, and `first_steps` is the output of its dry run."""
        with closing(make()) as env, closing(make()) as second_env:
            # Ignore a model that differs between two builds. Its digest cannot show whether the user edited it.
            model = model_digest(env)
            model = model if model == model_digest(second_env) else None
            code, spec = SourceCode(), env.unwrapped.spec
            for part in (*stack_of(env), env.unwrapped, adapter_or_empty(env)):
                code.add_object(part, with_files=True)
            # A task that Gymnasium's registry did not make has its settings only in its attributes.
            task = getattr(env.unwrapped, "task", None) if isinstance(env.unwrapped, SingleWorldEnv) else None
            if task is not None:
                code.add_object(task, with_files=True)
            settings = {} if spec else _settings_of(task or env.unwrapped)
            path = Path(getattr(env.unwrapped, "fullpath", None) or _GYMNASIUM_FOLDER)
            limit = env.spec and env.spec.max_episode_steps
        given = {**getattr(spec, "kwargs", {}), **settings, **arguments}
        given.pop("disable_env_checker", None)
        entry_point = getattr(spec, "entry_point", None)
        if callable(entry_point) and not isinstance(entry_point, type):
            code.add_object(entry_point, with_files=True)
        for name in (env_id, entry_point):
            code.add_module(name.partition(":")[0] if isinstance(name, str) and ":" in name else "")
        files = [hashlib.sha256(file.read_bytes()).hexdigest() for file in _files_in(given)]
        digests = {
            "the task's model": model,
            "the task's code": code.digest,
            "the task's arguments or the files that they name": digest_of([given, limit, files]),
        }
        self.has_user_code |= code.has_user_code
        self._packages |= code.packages
        self._others += [digests, first_steps]
        # A built-in Gymnasium task needs no digests. Its name and card identify it, and it changes only with Gymnasium.
        is_stock = str(entry_point).startswith("gymnasium.") and path.is_relative_to(_GYMNASIUM_FOLDER)
        if code.has_user_code or files or not is_stock or given.keys() - arguments.keys():
            for name, digest in digests.items():
                self.add(name, digest)

    @property
    def digests(self) -> dict[str, str]:
        """The digests in the fingerprint, by name. Studies whose digests differ are different studies."""
        return {name: digest_of(digests) for name, digests in self._named.items()}

    @property
    def versions(self) -> dict[str, str]:
        """The versions of the installed packages that the tasks and policies use."""
        names = [*_CORE_PACKAGES, *sorted(self._packages - set(_CORE_PACKAGES))]
        return {name: version for name in names if (version := version_of(name))}

    @property
    def installation(self) -> str:
        """A digest of the other inputs, such as package versions.

        Stored episodes are played again if this digest has changed.
        """
        return digest_of([self.versions, self._others])


def _settings_of(task: Any) -> dict[str, Any]:
    """Return a new task's public attributes that are numbers, text, arrays or declarations."""
    public = {name: value for name, value in vars(task).items() if not name.startswith("_")}
    plain = {name: value.model_dump() if isinstance(value, Declaration) else value for name, value in public.items()}
    return {
        name: value
        for name, value in plain.items()
        if isinstance(value, str | int | float | list | tuple | dict | np.ndarray)
    }


def _files_in(value: Any) -> Iterator[Path]:
    """Yield the existing files that a task's arguments name."""
    if isinstance(value, Mapping | list | tuple):
        for item in [value[key] for key in sorted(value, key=str)] if isinstance(value, Mapping) else value:
            yield from _files_in(item)
    elif isinstance(value, str | os.PathLike) and os.path.isfile(path := os.path.expanduser(value)):
        yield Path(path)
