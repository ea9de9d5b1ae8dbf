"""`ShiftSpec`, the declaration that users write."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from simshift.spec.errors import ShiftError, located, unknown
from simshift.spec.modes import PARAMS, TARGETS
from simshift.spec.validation import fold_keys, plain


@dataclass
class ShiftSpec:
    """One declared change to the simulator, or to a signal such as the observation.

    An unknown target or mode raises an error at once. The other attributes are checked when an environment or a
    `Randomizer` is built from the spec.

    Attributes:
        target: What is shifted, such as `"dynamics"`.
        mode: How the target is shifted, such as `"uniform"`.
        params: The mode's keys.
        schedule: A multiplier over time, such as `{"type": "linear", "start": 1, "end": 0.8, "t1": 500}`.
        seed: The seed of this shift's draws. It replaces the pipeline's seed.
        name: The shift's label in `info["shifts"]`. The default is made from what the shift acts on.

    Example:
        >>> ShiftSpec("dynamics", "scale", {"param": "gravity", "factor": 1.2}).to_dict()
        {'target': 'dynamics', 'mode': 'scale', 'params': {'param': 'gravity', 'factor': 1.2}}
    """

    target: str
    mode: str
    params: dict[str, Any] = field(default_factory=dict)
    schedule: dict[str, Any] | None = None
    seed: int | None = None
    name: str | None = None
    # The file and line that a loaded shift came from. Only messages use it, so it is not a dataclass field.
    _origin = ""

    def __post_init__(self) -> None:
        named = "" if self.name is None else f"{self.name!r} has an "
        target, mode = str(self.target).strip().lower(), str(self.mode).strip().lower()
        if target not in TARGETS:
            with located("", "target"):
                raise ShiftError(named + unknown("target", self.target, TARGETS))
        if not any(mode in modes for modes in PARAMS.values()):
            with located("", "mode"):
                raise ShiftError(named + unknown(f"{target} mode", self.mode, PARAMS[target]))
        self.target, self.mode = target, mode

    @classmethod
    def from_dict(cls, mapping: Mapping[str, Any]) -> Self:
        """Build a spec from a mapping with the attributes' names as keys."""
        given = fold_keys(mapping, "a shift")
        keys = [attribute.name for attribute in fields(cls)]
        for key in given:
            if key not in keys:
                with located("", key):
                    raise ShiftError(unknown("key", key, keys) + " A mode's own keys go under 'params'.")
        for key in ("target", "mode"):
            if key not in given:
                raise ShiftError(f"the key {key!r} is required")
        return cls(**{key: plain(value) for key, value in given.items() if value is not None or key in keys[:2]})

    def to_dict(self) -> dict[str, Any]:
        """Return the spec as plain data, without the attributes that are `None`."""
        return {key: plain(value) for key, value in vars(self).items() if value is not None and key != "_origin"}


def origin_of(spec: ShiftSpec) -> str:
    """Return the file and line that a shift was loaded from, or an empty string."""
    return spec._origin


def set_origin(spec: ShiftSpec, origin: str) -> None:
    """Record the file and line that a shift was loaded from, for messages."""
    spec._origin = origin
