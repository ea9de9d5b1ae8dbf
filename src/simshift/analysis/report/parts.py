"""The parts of a report. They hold plain text, and the code that displays the text must escape it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

# With fewer episodes, an interval too often misses a policy's occasional failures. The report then gives no advice.
LEAST_EPISODES = 10


@dataclass(frozen=True)
class Table:
    """A table. Its exported files are named `name`. A `folded` table is closed until the reader opens it."""

    name: str
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    folded: bool = False


@dataclass(frozen=True)
class Picture:
    """A Matplotlib figure with its name and caption."""

    name: str
    caption: str
    figure: Any


@dataclass
class Section:
    """The part of a report on one study, or on several studies that share their episodes.

    Attributes:
        conclusions: What was found, in sentences.
        cautions: Shifts without effect, and other warnings.
        studies: The results that the section describes.
        film: An animated GIF. It is shown after the first picture.
    """

    title: str
    studies: Sequence[Mapping[str, Any]]
    conclusions: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    film: bytes | None = None
    film_caption: str = ""


class Numbers:
    """Formats returns. The number of decimals depends on the largest value."""

    def __init__(self, values: Iterable[float]) -> None:
        greatest = max(map(abs, values), default=0.0)
        self._spec = ",.0f" if greatest >= 100 else ".2f" if greatest >= 0.1 else ".2g"

    def __call__(self, value: float) -> str:
        return format(value, self._spec)

    def interval(self, estimate: Mapping[str, Any] | None) -> str:
        """Write an estimate with its confidence interval."""
        return with_interval(estimate, self._spec)


def with_interval(estimate: Mapping[str, Any] | None, spec: str) -> str:
    """Write an estimate as `value [low to high]`."""
    if estimate is None:
        return "skipped"
    value = format(estimate["value"], spec)
    return value if estimate["low"] is None else f"{value} [{estimate['low']:{spec}} to {estimate['high']:{spec}}]"


def sign_of(estimate: Mapping[str, Any], level: float = 0.0) -> int:
    """Return 1 or -1 if an estimate's whole interval lies above or below a level, and otherwise 0."""
    if estimate["low"] is None:
        return 0
    return int(estimate["low"] > level) - int(estimate["high"] < level)


def counted(count: int, noun: str) -> str:
    """Write a number with its noun."""
    return f"{count} {noun}{'s' * (count != 1)}"


def in_words(items: Sequence[str], most: int = 8) -> str:
    """Join items as "a, b and c". If there are more than `most`, the last item says how many are left out."""
    shown = list(items) if len(items) <= most else [*items[: most - 1], f"{len(items) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def metric_of(results: Mapping[str, Any]) -> str:
    """Return the name of the metric by which a study has judged."""
    return results.get("metric", "return")


def direction_of(results: Mapping[str, Any]) -> int:
    """Return 1 if a higher value of a study's metric is better, and else -1."""
    return 1 if results.get("higher_is_better", True) else -1
