"""Finds policies by name or path, and names them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from simshift.analysis.policies.actor import RandomPolicy
from simshift.analysis.policies.mlp import MlpPolicy
from simshift.formats.document import FilePath
from simshift.spec.errors import ShiftError, unknown

BUNDLED = ("hopper-nominal", "hopper-randomized")
BUNDLED_TASK = "Hopper-v5"


def load_policy(source: FilePath) -> MlpPolicy:
    """Load an `.npz` file, or the bundled `"hopper-nominal"` or `"hopper-randomized"`."""
    if source in BUNDLED:
        return MlpPolicy.load(Path(__file__).with_name("bundled") / f"{source}.npz")
    if Path(source).suffix.lower() != ".npz" and not Path(source).is_file():
        raise ShiftError(
            unknown("policy", str(source), [*BUNDLED, "random"]) + " The path of an .npz file is valid too."
        )
    return MlpPolicy.load(source)


def named_policies(policies: Any) -> dict[str, Any]:
    """Return policies by name, given one, a list or a mapping. Names and paths are loaded."""
    if isinstance(policies, Mapping):
        pairs = [(str(name), policy) for name, policy in policies.items()]
    else:
        given = list(policies) if isinstance(policies, list | tuple) else [policies]
        names = [_default_name(policy) for policy in given]
        pairs = [
            (name if names.count(name) == 1 else _distinct_name(name, policy, position), policy)
            for position, (name, policy) in enumerate(zip(names, given, strict=True), 1)
        ]
    if not pairs:
        raise ShiftError("there is no policy to evaluate; give at least one")
    named = {}
    for name, policy in pairs:
        if name in named:
            raise ShiftError(f"the policy {name!r} is given twice; remove one")
        if isinstance(policy, str | os.PathLike):
            named[name] = RandomPolicy() if policy == "random" else load_policy(policy)
        elif callable(policy) or hasattr(policy, "predict"):
            named[name] = policy
        else:
            raise ShiftError(f"policy {name!r}: expected a callable, an object with 'predict', a name or a path")
    return named


def _default_name(policy: Any) -> str:
    if isinstance(policy, str | os.PathLike):
        return Path(policy).stem
    name = getattr(policy, "__name__", type(policy).__name__)
    return "policy" if name == "<lambda>" else name


def _distinct_name(name: str, policy: Any, position: int) -> str:
    return str(Path(policy).with_suffix("")) if isinstance(policy, str | os.PathLike) else f"{name}-{position}"
