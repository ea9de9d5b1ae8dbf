"""The robot card: a file that says how a policy is connected to a robot's model."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from simshift.formats import kinds, unitree
from simshift.formats.document import Document, FilePath, check_format
from simshift.spec.errors import ShiftError, located
from simshift.spec.validation import Count, Declaration, Keyword, NonNegative, Number, Numbers, Positive

FORMAT = 1
BUNDLED_ROBOT = "puppy"
_MOST_HISTORY = 1000
Vector = Annotated[list[Number], Field(min_length=3, max_length=3)]
TermName = Literal[
    "base_lin_vel", "base_ang_vel", "projected_gravity", "joint_pos", "joint_vel", "last_action", "command", "clock",
    "target",
]  # fmt: skip
# The keys that only one term reads.
_KEYS_OF_TERM = {"site": "projected_gravity", "period": "clock", "waves": "clock", "phases": "clock"}


class Start(Declaration):
    """The state in which episodes start. `noise` is uniform on the positions of the policy's joints, in rad or m."""

    keyframe: str | None = None
    joints: Numbers | None = None
    noise: NonNegative = 0.02


class Action(Declaration):
    """How an action becomes the target `offset + scale * action`, and how the joints follow that target."""

    scale: Numbers = 1.0
    offset: Numbers | None = None
    clip: Positive | None = None
    smoothing: Annotated[Number, Field(ge=0, lt=1)] = 0.0
    kp: Numbers | None = None
    kd: Numbers | None = None
    joints: Annotated[list[str], Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _has_both_gains(self) -> Self:
        if (self.kp is None) != (self.kd is None):
            raise ValueError("give both 'kp' and 'kd', or neither")
        return self


class Term(Declaration):
    """One part of the observation: a sensor of the model, or a term that simshift computes."""

    sensor: str | None = None
    term: Annotated[TermName | None, Keyword] = None
    name: str | None = None
    scale: Numbers = 1.0
    clip: Positive | None = None
    history: Annotated[Count, Field(le=_MOST_HISTORY)] = 1
    site: str | None = None
    period: Positive | None = None
    waves: list[Annotated[Literal["sin", "cos"], Keyword]] = Field(["sin", "cos"], min_length=1)
    phases: list[Number] = Field([0.0], min_length=1)

    @model_validator(mode="after")
    def _keys_suit_the_term(self) -> Self:
        if (self.sensor is None) == (self.term is None):
            raise ValueError("give either 'sensor' or 'term'")
        if self.term == "clock" and self.period is None:
            raise ValueError("the term 'clock' needs a 'period', in seconds")
        for key, term in _KEYS_OF_TERM.items():
            if key in self.model_fields_set and self.term != term:
                raise ValueError(f"only the term {term!r} has the key {key!r}; remove it")
        return self

    @property
    def is_measured(self) -> bool:
        """Whether the controller needs a sensor for this part. Noise and delay leave other parts alone by default."""
        return self.term not in ("command", "clock", "last_action", "target")

    @property
    def part(self) -> str:
        """The name by which a shift's `keys` picks this part."""
        return self.name or self.sensor or str(self.term)


class Reach(Declaration):
    """A point that a site or a body must reach. Each episode draws it from the box between `low` and `high`."""

    site: str | None = None
    body: str | None = None
    low: Vector
    high: Vector

    @model_validator(mode="after")
    def _has_one_part(self) -> Self:
        if (self.site is None) == (self.body is None):
            raise ValueError("give either 'site' or 'body'")
        return self


class Command(Declaration):
    """Commands that change: drawn between `low` and `high`, or taken from `sequence` in turn.

    `every` is the number of seconds for which one command holds. By default, the commands share the episode equally.
    """

    low: Vector | None = None
    high: Vector | None = None
    sequence: Annotated[list[Vector], Field(min_length=1)] | None = None
    every: Positive | None = None

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        if (self.low is None) != (self.high is None) or (self.low is None) == (self.sequence is None):
            raise ValueError("give three numbers, or both 'low' and 'high', or a 'sequence'")
        if self.low and self.high and any(low > high for low, high in zip(self.low, self.high, strict=True)):
            raise ValueError(f"the range is empty: low ({self.low}) is above high ({self.high})")
        return self

    @property
    def extremes(self) -> list[list[float]]:
        """The commands of the sequence, or the two ends of the range."""
        return self.sequence or [self.low or [], self.high or []]


class Reward(Declaration):
    """The weights of the terms whose sum is the reward of a step."""

    tracking: Number = 1.0
    alive: Number = 0.0
    tracking_error: Number = 0.0
    power: Number = 0.0
    torque_saturation: Number = 0.0
    joint_limit_hits: Number = 0.0
    action_smoothness: Number = 0.0
    tilt: Number = 0.0


def _command(value: Any) -> Command:
    if isinstance(value, Mapping):
        return Command.parse(value, "command")
    if not isinstance(value, list | tuple) or len(value) != 3:
        raise ValueError(f"expected three numbers (forward speed, sideways speed and turn rate), got {value!r}")
    return Command.parse({"sequence": [value]}, "command")


def _section(kind: type[Declaration], what: str) -> BeforeValidator:
    return BeforeValidator(lambda value: kind.parse({} if value is None else value, what))


def _terms(entries: Any) -> list[Term]:
    if not isinstance(entries, list) or not entries:
        raise ValueError("expected a list of terms and sensors, such as [joint_pos, {sensor: gyro}]")
    terms = []
    for position, entry in enumerate(entries):
        with located("", position):
            terms.append(Term.parse({"term": entry} if isinstance(entry, str) else entry, f"entry {position + 1}"))
    return terms


class RobotCard(Declaration):
    """The keys of a robot card."""

    format: Any = None
    name: str | None = None
    model: str
    floating_base: bool = False
    timestep: Positive | None = None
    control_dt: Positive
    duration: Positive = 10.0
    start: Annotated[Start, _section(Start, "start")] = Start()
    command: Annotated[Command, BeforeValidator(_command)] = Command(sequence=[[0.0, 0.0, 0.0]])
    reach: Annotated[Reach | None, _section(Reach, "reach")] = None
    action: Annotated[Action, _section(Action, "action")] = Action()
    observation: Annotated[list[Term], BeforeValidator(_terms)]
    frames: Annotated[Count, Field(le=_MOST_HISTORY)] = 1
    history_order: Annotated[Literal["oldest_first", "newest_first"], Keyword] = "oldest_first"
    history_start: Annotated[Literal["repeat", "zeros"], Keyword] = "repeat"
    reward: Annotated[Reward, _section(Reward, "reward")] = Reward()


class LoadedCard(NamedTuple):
    """A robot card, with the path of its model and the document that gives errors their file and line."""

    card: RobotCard
    model_path: Path
    document: Document


def bundled_card(name: Any) -> Path | None:
    """Return the path of the card that comes with simshift, if `name` is its name."""
    return Path(__file__).with_name("robots") / f"{name}.yaml" if name == BUNDLED_ROBOT else None


def is_robot_card(data: Any) -> bool:
    """Return whether a file's data is a robot card, or Unitree's deployment file."""
    return kinds.identify(data) in (kinds.ROBOT_CARD, kinds.UNITREE)


def load_robot_card(source: FilePath | Mapping[str, Any]) -> LoadedCard:
    """Read a robot card or Unitree's deployment file. The model's path is relative to the file."""
    source = bundled_card(source) or source
    wanted = ("a robot card", kinds.ROBOT_CARD, kinds.UNITREE)
    document = Document(source) if isinstance(source, Mapping) else kinds.read(source, *wanted)
    folder = Path(os.path.abspath(os.path.expanduser(document.path))).parent if document.path else Path.cwd()
    with kinds.naming_other_kinds(document, *wanted), document.at():
        is_unitree = kinds.identify(document.data) == kinds.UNITREE
        card = RobotCard.parse(
            unitree.as_robot_card(document.data, folder) if is_unitree else document.data, "robot card"
        )
        with located("", "format"):
            check_format(card.format, FORMAT)
        path = folder / os.path.expanduser(card.model)
        if not path.is_file():
            with located("", "xml_path" if is_unitree else "model"):
                raise ShiftError(f"the model {path} does not exist; give its path, absolute or relative to this file")
    return LoadedCard(card, path, document)
