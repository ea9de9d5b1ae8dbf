"""Checks a list of declarations as far as possible without a simulator, and labels them."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from simshift.spec.capacity import MOST_SHIFTS, check_count
from simshift.spec.errors import ShiftError, located, unknown
from simshift.spec.modes import PARAMS
from simshift.spec.params import Params
from simshift.spec.schedule import Schedule
from simshift.spec.shift import ShiftSpec
from simshift.spec.signal_params import SignalParams
from simshift.spec.validation import check_seed

ShiftsLike = Iterable[ShiftSpec | Mapping[str, Any]] | ShiftSpec | Mapping[str, Any] | None


@dataclass(frozen=True)
class Shift:
    """A checked declaration.

    Attributes:
        spec: A private copy of what the user wrote.
        seed: The shift's own seed, or the pipeline's seed if the shift has none.
        label: The shift's key in `info["shifts"]`. It is unique in the pipeline.
        identity: The default key of the shift's random stream. It is unique in the pipeline.
    """

    spec: ShiftSpec
    params: Params
    schedule: Schedule | None
    seed: int | None
    label: str = ""
    identity: str = ""

    def __getstate__(self) -> dict[str, Any]:
        return {"spec": self.spec, "seed": self.seed, "label": self.label, "identity": self.identity}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle holds only the declaration, so the classes of the modes' keys are free to change.
        parsed = check_shift(state["spec"], 1)
        vars(self).update(state, params=parsed.params, schedule=parsed.schedule)

    @property
    def is_signal(self) -> bool:
        """Whether the shift acts on a signal between task and policy. Such a shift needs no simulator."""
        return isinstance(self.params, SignalParams)

    @property
    def address(self) -> str:
        """What the shift acts on, as text."""
        if self.is_signal or self.spec.target == "latency":
            return f"{self.spec.target}.{self.spec.mode}{self.params.address}"
        return self.params.address or self.spec.target

    @property
    def stream(self) -> str:
        """The key of the shift's random stream. It is `identity`, unless the shift shares a stream with others."""
        shared = getattr(self.params, "stream", None)
        return self.identity if shared is None else f"stream|{shared}"

    @property
    def checkpoint_key(self) -> str:
        """The key of the shift's state in a checkpoint."""
        return f"{self.identity}|seed {self.seed}"

    @property
    def title(self) -> str:
        """How messages name this shift."""
        origin = self.spec._origin and f"{self.spec._origin}: "
        return f"{origin}shift {self.label!r} ({self.spec.target} {self.spec.mode})"


def check_shift(item: ShiftSpec | Mapping[str, Any], position: int, seed: int | None = None) -> Shift:
    """Check one declaration. `position` counts from 1, and identifies the declaration in errors."""
    with located(f"shift {position}", position - 1):
        spec = ShiftSpec.from_dict(item.to_dict() if isinstance(item, ShiftSpec) else item)
    if isinstance(item, ShiftSpec) and item._origin:
        spec._origin = item._origin
    name = "" if spec.name is None else f" {spec.name!r}"
    with located(f"shift {position}{name} ({spec.target} {spec.mode})", position - 1):
        modes = PARAMS[spec.target]
        if spec.mode not in modes:
            raise ShiftError(unknown(f"{spec.target} mode", spec.mode, modes))
        # Vector environments keep the mask of an info key under that key with a leading underscore.
        if spec.name is not None and (not isinstance(spec.name, str) or spec.name[:1] in ("", "_")):
            raise ShiftError(f"name must be text that does not start with '_', got {spec.name!r}")
        if isinstance(spec.seed, str) and spec.seed.strip().isdecimal():
            spec.seed = int(spec.seed)
        shift_seed = check_seed(spec.seed)
        with located("", "params"):
            params = modes[spec.mode].parse(spec.params, "params")
        with located("", "schedule"):
            schedule = None if spec.schedule is None else Schedule.parse(spec.schedule, "schedule")
        return Shift(spec, params, schedule, seed if shift_seed is None else shift_seed)


def check_shifts(shifts: ShiftsLike, seed: int | None = None, inner: Sequence[Shift] = ()) -> list[Shift]:
    """Check and label the declarations of one pipeline. `inner` has the shifts of the pipelines that it wraps."""
    seed = check_seed(seed)
    if shifts is None:
        return []
    if isinstance(shifts, ShiftSpec | Mapping):
        shifts = [shifts]
    if isinstance(shifts, str) or not isinstance(shifts, Iterable):
        raise ShiftError(f"shifts must be a list of ShiftSpec or dicts, got {shifts!r}. Read a file with load_shifts.")
    items = list(shifts)
    check_count("shifts", len(items), MOST_SHIFTS)
    return _label([check_shift(item, position, seed) for position, item in enumerate(items, 1)], inner)


def _label(shifts: Sequence[Shift], inner: Sequence[Shift]) -> list[Shift]:
    """Give each shift a label and an identity that do not depend on its place in the list."""
    names = Counter(shift.spec.name for shift in shifts if shift.spec.name is not None)
    names.update(shift.label for shift in inner)
    for name, uses in names.items():
        if uses > 1:
            raise ShiftError(f"{uses} shifts are named {name!r}; give each its own name")
    labels, identities = set(names), {shift.identity for shift in inner}
    labelled = list(shifts)
    label_numbers: dict[str, int] = {}
    identity_numbers: dict[str, int] = {}
    # Shifts that address the same thing are numbered in the order of their content.
    for position in sorted(range(len(shifts)), key=lambda position: _content(shifts[position])):
        shift = shifts[position]
        spec = shift.spec
        address = spec.name or shift.address
        labelled[position] = replace(
            shift,
            label=spec.name or _unused(address, labels, label_numbers),
            identity=_unused(f"{spec.target}|{spec.mode}|{address}", identities, identity_numbers),
        )
    return labelled


def _content(shift: Shift) -> str:
    schedule = shift.schedule and shift.schedule.model_dump()
    return json.dumps([shift.spec.mode, shift.params.model_dump(), schedule, shift.spec.seed], default=str)


def _unused(text: str, used: set[str], last_numbers: dict[str, int]) -> str:
    """Return `text`, with a number added if it is in use. Counting continues from the last number for this text."""
    candidate, number = text, last_numbers.get(text, 1)
    while candidate in used:
        number += 1
        candidate = f"{text}#{number}"
    used.add(candidate)
    last_numbers[text] = number
    return candidate
