"""RobustRLlib's ways to describe an environment: `RobustConfig`, `load_config` and `make_env`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs
from pydantic import BeforeValidator

from simshift.envs.cards import make_from_card
from simshift.envs.make import make_robust
from simshift.formats.card import CardLike, load_card
from simshift.formats.document import Document, FilePath, check_format
from simshift.formats.native import FORMAT, parse_shift_list
from simshift.spec.checked import ShiftsLike
from simshift.spec.errors import ShiftError, unknown
from simshift.spec.params import Uniform
from simshift.spec.shift import ShiftSpec
from simshift.spec.validation import Arguments, Declaration, Whole


class _ConfigFile(Declaration):
    format: Any = None
    env_id: str
    shifts: Annotated[Any, BeforeValidator(parse_shift_list)] = None
    seed: Whole | None = None
    make_kwargs: Arguments = None


@dataclass
class RobustConfig:
    """The arguments of `make_robust`, as data."""

    env_id: str
    shifts: list[ShiftSpec] = field(default_factory=list)
    seed: int | None = None
    make_kwargs: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, mapping: Mapping[str, Any]) -> Self:
        """Build a configuration from a mapping with the attributes' names as keys."""
        parsed = _ConfigFile.parse(mapping, "configuration")
        check_format(parsed.format, FORMAT)
        return cls(parsed.env_id, parsed.shifts or [], parsed.seed, parsed.make_kwargs or {})

    def make(self) -> gymnasium.Env[Any, Any]:
        """Make the environment."""
        return make_robust(self.env_id, self.shifts, self.seed, **self.make_kwargs)


def load_config(path: FilePath) -> RobustConfig:
    """Read a YAML or JSON file with the keys `env_id`, `shifts`, `seed` and `make_kwargs`."""
    document = Document.read(path)
    with document.at():
        return RobustConfig.from_dict(document.data)


def make_env(
    task: CardLike,
    shifts: ShiftsLike | FilePath = None,
    seed: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    resample: Mapping[str, tuple[float, float]] | None = None,
) -> gymnasium.Env[Any, Any]:
    """Make the task of a card, with shifts.

    Args:
        task: A task card, its path, or a registered task's name.
        env_kwargs: Take the place of the card's.
        resample: Sets these attributes of the unwrapped task to uniform draws before each reset. Unlike a
            shift, this does not renew what the task derives from them.
    """
    env = make_from_card(load_card(task), shifts, seed, env_kwargs)
    return ResampleAttributes(env, resample, seed) if resample else env


class ResampleAttributes(gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Sets attributes of the task before each reset, from a generator that is seeded once."""

    def __init__(
        self, env: gymnasium.Env[Any, Any], ranges: Mapping[str, tuple[float, float]], seed: int | None
    ) -> None:
        RecordConstructorArgs.__init__(self, ranges=ranges, seed=seed)
        super().__init__(env)
        self._generator, self._ranges = np.random.default_rng(seed), {}
        for name, ends in ranges.items():
            if not hasattr(env.unwrapped, name):
                raise ShiftError(
                    f"resample: {unknown('attribute', name, vars(env.unwrapped))} Or use a dynamics shift."
                )
            if np.shape(ends) != (2,):
                raise ShiftError(f"resample.{name}: expected (low, high), got {ends!r}")
            self._ranges[name] = Uniform.parse(
                {"param": name, "low": ends[0], "high": ends[1]}, f"resample.{name}"
            ).support

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        for name, (low, high) in self._ranges.items():
            setattr(self.unwrapped, name, self._generator.uniform(low, high))
        return self.env.reset(seed=seed, options=options)
