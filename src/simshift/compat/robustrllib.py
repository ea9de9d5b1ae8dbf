"""RobustRLlib's ways to describe an environment: `RobustConfig`, `load_config` and `make_env`."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs
from pydantic import BeforeValidator

from simshift.envs.cards import make_from_card
from simshift.envs.foreign import attribute_shifts
from simshift.envs.make import make_robust
from simshift.formats import kinds
from simshift.formats.card import CardLike, load_card
from simshift.formats.document import FilePath, check_format
from simshift.formats.native import FORMAT, given_shifts, parse_shift_list
from simshift.spec.checked import ShiftsLike, check_shifts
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
    wanted = ("a RobustRLlib configuration", kinds.CONFIGURATION)
    document = kinds.read(path, *wanted)
    with kinds.naming_other_kinds(document, *wanted), document.at():
        if document.data is None:
            raise ShiftError("the file is empty; a configuration needs at least 'env_id'")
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
        env_kwargs: These override the card's `env_kwargs`. The card's own `max_episode_steps` has priority over them.
        resample: Sets these attributes of the unwrapped task to uniform draws before each reset. Unlike a
            shift, this does not update values that the task derives from the attributes. Attributes that only
            RobustRLlib's CarRacing and LunarLander have, such as `friction_scale`, work too.
    """
    card = load_card(task)
    if not resample:
        return make_from_card(card, shifts, seed, env_kwargs)
    replacement_shifts = attribute_shifts(card.env_id, _checked_ranges(resample))
    declared = check_shifts(given_shifts(shifts))
    names = [str(spec.name) for spec in replacement_shifts]
    # A resampled attribute replaces the constructor argument with the same name.
    arguments = {key: value for key, value in card.arguments(env_kwargs).items() if key not in names}
    card = card.model_copy(update={"env_kwargs": arguments})
    env = make_from_card(card, [*replacement_shifts, *(shift.spec for shift in declared)], seed, None)
    return ResampleAttributes(env, resample, seed, names)


def _checked_ranges(ranges: Any) -> dict[str, tuple[float, float]]:
    if not isinstance(ranges, Mapping):
        raise ShiftError(f"resample must map attributes to (low, high), got {ranges!r}")
    checked = {}
    for name, ends in ranges.items():
        if np.shape(ends) != (2,):
            raise ShiftError(f"resample.{name}: expected (low, high), got {ends!r}")
        checked[name] = (
            Uniform.parse({"param": name, "low": ends[0], "high": ends[1]}, f"resample.{name}").distribution().support
        )
    return checked


class ResampleAttributes(gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Sets attributes of the task before each reset, from a generator that is seeded once.

    Args:
        pinned: The attributes that are implemented by a shift of the same name. That shift is pinned to each draw.
    """

    _pinned: Collection[str] = ()

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        ranges: Mapping[str, tuple[float, float]],
        seed: int | None,
        pinned: Collection[str] = (),
    ) -> None:
        RecordConstructorArgs.__init__(self, ranges=ranges, seed=seed, pinned=pinned)
        super().__init__(env)
        self._generator, self._ranges, self._pinned = np.random.default_rng(seed), _checked_ranges(ranges), pinned
        for name in self._ranges:
            if name not in pinned and not hasattr(env.unwrapped, name):
                raise ShiftError(
                    f"resample: {unknown('attribute', name, vars(env.unwrapped))} Or use a dynamics shift."
                )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        for name, (low, high) in self._ranges.items():
            setattr(self.unwrapped, name, self._generator.uniform(low, high))
        if self._pinned:
            pins = {name: getattr(self.unwrapped, name) for name in self._pinned}
            options = {**(options or {}), "shifts": {**pins, **((options or {}).get("shifts") or {})}}
        return self.env.reset(seed=seed, options=options)
