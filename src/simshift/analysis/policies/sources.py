"""Finds policies by name or path, names them, and groups the training runs of one method."""

import glob
import importlib
import os
import re
import runpy
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from simshift.analysis.mlp import MlpPolicy
from simshift.analysis.policies.actor import RandomPolicy
from simshift.analysis.policies.archive import Sb3Policy, from_model, load_archive
from simshift.analysis.policies.identification import (
    NPZ_POLICY,
    ONNX_MODEL,
    SB3_ARCHIVE,
    TORCH_PROGRAM,
    TORCHSCRIPT,
    identify,
    refuse,
)
from simshift.analysis.policies.onnx_model import OnnxPolicy
from simshift.analysis.policies.torch_module import TorchPolicy
from simshift.formats.document import FilePath
from simshift.spec.errors import ShiftError, unknown

BUNDLED = ("hopper-nominal", "hopper-randomized")
BUNDLED_TASK = "Hopper-v5"
BUNDLED_FOR_ROBOT = ("puppy-nominal", "puppy-robust")
BUNDLED_NAMES = (*BUNDLED, *BUNDLED_FOR_ROBOT)
_BY_SUFFIX = {".zip": SB3_ARCHIVE, ".npz": NPZ_POLICY, ".onnx": ONNX_MODEL}
_ATTRIBUTE = re.compile(r"(?P<module>.+\.py|[\w.]+):(?P<attribute>[A-Za-z_][\w.]*)")
_ARCHIVE = re.compile(r"(?P<path>.+?\.zip)(\+(?P<statistics>.+))?", re.IGNORECASE)


def load_policy(source: FilePath) -> Any:
    """Load a policy: a bundled one such as `hopper-nominal`, a file, or `module:attribute`.

    A file may be an `.npz` policy, an ONNX model, a TorchScript module, a `torch.export` program or a `.zip` archive.
    The `VecNormalize` statistics of a Stable-Baselines3 archive are searched for in the archive's folder. To name the
    file yourself, write `model.zip+stats.pkl`. Only `.npz` and ONNX files load without running code from the file.
    A file in another format, such as a training checkpoint, raises a `ShiftError` that names the format.
    """
    text = os.fspath(source)
    if text in BUNDLED_NAMES:
        return MlpPolicy.load(Path(__file__).with_name("bundled") / f"{text}.npz")
    path, statistics = Path(os.path.expanduser(text)), None
    if not path.exists() and path.suffix.lower() not in _BY_SUFFIX.keys() - {".zip"}:
        if match := _ARCHIVE.fullmatch(text):
            path, statistics = Path(os.path.expanduser(match["path"])), match["statistics"]
        elif match := _ATTRIBUTE.fullmatch(text):
            return _import(match["module"], match["attribute"])
    # The content determines the format. The suffix only selects the loader that reports a missing or damaged file.
    found = identify(path) or _BY_SUFFIX.get(path.suffix.lower())
    if found == SB3_ARCHIVE:
        return load_archive(path, statistics)
    if found == ONNX_MODEL:
        return OnnxPolicy(path)
    if found in (TORCHSCRIPT, TORCH_PROGRAM):
        return TorchPolicy(path, is_script=found == TORCHSCRIPT)
    if found == NPZ_POLICY:
        return MlpPolicy.load(path)
    if found is not None:
        raise refuse(path, found)
    valid = "The path of an .npz, .onnx, .pt, .pt2 or .zip file is valid"
    if path.exists():
        raise ShiftError(
            f"{text} is in no format of policies that simshift knows. {valid}, and so is module:attribute."
        )
    archives = [f"{text}.zip"] * os.path.isfile(f"{path}.zip")
    choices = [*archives, *BUNDLED_NAMES, "random"]
    raise ShiftError(f"{unknown('policy', text, choices)} {valid} too, and so is module:attribute.")


def module_of(source: str) -> str | None:
    """Return the module, or the `.py` file, that a source of the form `module:attribute` names."""
    match = _ATTRIBUTE.fullmatch(source)
    return match["module"] if match and not os.path.exists(source) else None


def with_absolute_paths(source: str) -> str:
    """Return the source with absolute paths, so that it loads from any working directory."""
    if os.path.isfile(source):
        return os.path.abspath(source)
    if (match := _ARCHIVE.fullmatch(source)) and match["statistics"]:
        return f"{with_absolute_paths(match['path'])}+{with_absolute_paths(match['statistics'])}"
    if (match := _ATTRIBUTE.fullmatch(source)) and match["module"].endswith(".py"):
        return f"{with_absolute_paths(match['module'])}:{match['attribute']}"
    return source


def _import(module: str, attribute: str) -> Any:
    # Search a file's own folder first, as Python does for a script. Then search the working directory, as with `-m`.
    folders = [os.path.dirname(os.path.abspath(module))] * module.endswith(".py") + [os.getcwd()]
    sys.path[:0] = folders
    try:
        names = runpy.run_path(module) if module.endswith(".py") else vars(importlib.import_module(module))
        first, *rest = attribute.split(".")
        if first not in names:
            raise ShiftError(unknown("attribute", first, (name for name in names if not name.startswith("_"))))
        found = names[first]
        for name in rest:
            found = getattr(found, name)
        return _usable(found() if isinstance(found, type) else found)
    except Exception as error:
        cause = error if isinstance(error, ShiftError) else f"loading it raised {error!r}"
        raise ShiftError(f"{module}:{attribute}: {cause}") from error
    finally:
        for folder in folders:
            sys.path.remove(folder)
            # Keep the folder at the end of the path. The policy may import more later, and Ray's workers need it too.
            if folder not in sys.path:
                sys.path.append(folder)


def _usable(policy: Any) -> Any:
    if hasattr(policy, "get_vec_normalize_env") and hasattr(policy, "policy"):
        return from_model(policy)
    if type(policy).__module__.startswith(("stable_baselines3.", "sb3_contrib.")) and hasattr(policy, "predict"):
        return Sb3Policy(policy)
    if not (callable(policy) or hasattr(policy, "predict")):
        raise ShiftError("expected a callable, an object with 'predict', a name or a path")
    return policy


@dataclass
class PolicySet:
    """The policies of a study.

    Attributes:
        policies: The policies, by name.
        sources: The name or path from which each policy was loaded. A policy that was given as an object has no entry.
        methods: The names of each method's training runs. A single policy counts as a method with one run.
    """

    policies: dict[str, Any] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    methods: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, given: Any) -> "PolicySet":
        """Load one policy, a list, or a mapping from names to policies or to lists of runs."""
        policy_set = cls()
        for method, runs in _named(given):
            if method in policy_set.methods:
                raise ShiftError(f"the policy {method!r} is given twice; remove one")
            members = [match for run in runs for match in _matches(run)]
            if not members:
                raise ShiftError(f"the method {method!r} has no policy; give at least one")
            names = [f"{method}/{name}" for name in _names(members)] if len(members) > 1 else [method]
            for name, policy in zip(names, members, strict=True):
                policy_set._add(name, policy)
            policy_set.methods[method] = names
        if not policy_set.policies:
            raise ShiftError("there is no policy to evaluate; give at least one")
        return policy_set

    def _add(self, name: str, policy: Any) -> None:
        if name in self.policies or name in self.methods:
            raise ShiftError(f"the policy {name!r} is given twice; remove one")
        if isinstance(policy, str | os.PathLike):
            self.sources[name] = os.fspath(policy)
            self.policies[name] = RandomPolicy() if policy == "random" else load_policy(policy)
            return
        try:
            self.policies[name] = _usable(policy)
        except ShiftError as error:
            raise ShiftError(f"policy {name!r}: {error}") from None

    @property
    def digests(self) -> dict[str, str | None]:
        """The digest that identifies each policy, or `None` for a policy that has no digest."""
        return {name: getattr(policy, "digest", None) for name, policy in self.policies.items()}


def _named(given: Any) -> list[tuple[str, Sequence[Any]]]:
    if isinstance(given, Mapping):
        return [(str(name), runs if isinstance(runs, list | tuple) else [runs]) for name, runs in given.items()]
    singles, methods = [], dict[str, list[Any]]()
    for item in given if isinstance(given, list | tuple) else [given]:
        # `method=source` names a method, but a path may also contain an equals sign.
        if isinstance(item, str) and re.match(r"[^=/\\]+=.", item) and not Path(item).exists():
            methods.setdefault(item.partition("=")[0].strip(), []).append(item.partition("=")[2].strip())
        else:
            singles += _matches(item)
    return [*((name, [policy]) for name, policy in zip(_names(singles), singles, strict=True)), *methods.items()]


def _matches(source: Any) -> list[Any]:
    if not (isinstance(source, str) and glob.has_magic(source)) or Path(source).exists():
        return [source]
    if found := sorted(glob.glob(os.path.expanduser(source))):
        return found
    raise ShiftError(f"no file matches {source!r}")


def _names(policies: Sequence[Any]) -> list[str]:
    names = [_default_name(policy) for policy in policies]
    return [
        name if names.count(name) == 1 else _distinct_name(name, policy, position)
        for position, (name, policy) in enumerate(zip(names, policies, strict=True), 1)
    ]


def _default_name(policy: Any) -> str:
    if isinstance(policy, str | os.PathLike):
        text = os.fspath(policy)
        if match := _ATTRIBUTE.fullmatch(text):
            return match["attribute"]
        return Path(match["path"] if (match := _ARCHIVE.fullmatch(text)) else text).stem
    name = getattr(policy, "__name__", type(policy).__name__)
    return "policy" if name == "<lambda>" else name


def _distinct_name(name: str, policy: Any, position: int) -> str:
    if not isinstance(policy, str | os.PathLike):
        return f"{name}-{position}"
    return str(Path(policy).with_suffix("")) if Path(policy).suffix == ".npz" else os.fspath(policy)
