"""RobustRLlib's task cards: a task with its arguments, reference returns and view of the observation."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from simshift.formats import kinds
from simshift.formats.document import Document, FilePath, check_format
from simshift.formats.robot_card import BUNDLED_ROBOT, is_robot_card
from simshift.spec.errors import ShiftError, ShiftWarning, warn
from simshift.spec.validation import Arguments, Count, Declaration, Keyword, Number

FORMAT = 1
CardLike = FilePath | Mapping[str, Any]
_SUFFIXES = (".yaml", ".yml", ".json")


class Score(Declaration):
    """The returns that score 0 and 100."""

    min: Number
    max: Number


class ObservationView(Declaration):
    """What the policy sees of the observation, after the shifts."""

    keys: Annotated[list[str], Field(min_length=1)] | None = None
    relative_goal: bool = False
    frames: Count | None = None
    gray: bool = False
    padding: Annotated[Literal["reset", "zero"], Keyword] = "reset"


def _nested(kind: type[Declaration], what: str) -> BeforeValidator:
    return BeforeValidator(lambda value: None if value is None else kind.parse(value, what))


class Card(Declaration):
    """A task card. `dataset` and `binary_obs_dims` are for offline training, so they are accepted but not used."""

    format: Any = None
    name: str | None = None
    env_id: str
    env_kwargs: Arguments = None
    max_episode_steps: Count | None = None
    score: Annotated[Any, _nested(Score, "score")] = None
    observation: Annotated[Any, _nested(ObservationView, "observation")] = None
    dataset: Any = None
    binary_obs_dims: Any = None

    def arguments(self, overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Return the keyword arguments for `gymnasium.make`. As in RobustRLlib, the card's time limit has priority."""
        arguments = {**(self.env_kwargs or {}), **(overrides or {})}
        if self.max_episode_steps is None:
            return arguments
        if (other := arguments.pop("max_episode_steps", self.max_episode_steps)) != self.max_episode_steps:
            warn(
                ShiftWarning(
                    f"the task card's max_episode_steps of {self.max_episode_steps} wins over the {other} in "
                    "env_kwargs. To use the value in env_kwargs, remove the key from the card."
                )
            )
        return {"max_episode_steps": self.max_episode_steps, **arguments}


def is_card_path(text: str) -> bool:
    """Return whether a text is the path of a card or the name of the bundled one, and not the name of a task."""
    return Path(text).suffix.lower() in _SUFFIXES or text == BUNDLED_ROBOT


def load_card(task: CardLike) -> Card:
    """Read a card from a file or a mapping. A task's name or a robot card's path becomes the card's `env_id`."""
    if isinstance(task, str) and (task == BUNDLED_ROBOT or not is_card_path(task)):
        return Card(env_id=task)
    if not isinstance(task, str | os.PathLike | Mapping):
        raise ShiftError(f"expected a task's name, a task card or its path; got {task!r}")
    wanted = ("a task card", kinds.CARD)
    document = Document(task) if isinstance(task, Mapping) else kinds.read(task, *wanted)
    if document.path and is_robot_card(document.data):
        return Card(env_id=document.path)
    with kinds.naming_other_kinds(document, *wanted), document.at():
        return _parse(document.data)


def _parse(document: Any) -> Card:
    if document is None:
        raise ShiftError("the file is empty; a task card needs at least 'env_id'")
    card = Card.parse(document, "task card")
    check_format(card.format, FORMAT)
    if card.score and card.score.min == card.score.max:
        raise ShiftError("task card.score: min and max must differ")
    return card
