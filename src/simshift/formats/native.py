"""`load_shifts`, and simshift's own shift file: `{format: 1, shifts: [...]}`, or a bare list."""

import os
import reprlib
from typing import Any, Literal

from simshift.formats import isaacgym, kinds, locomujoco
from simshift.formats.document import Document, FilePath, check_format
from simshift.spec.checked import ShiftsLike, check_shifts
from simshift.spec.errors import ShiftError, listing, located, unknown
from simshift.spec.modes import PARAMS
from simshift.spec.shift import ShiftSpec
from simshift.spec.validation import fold_keys

FORMAT = 1
_WANTED = "a file of shifts"
_READABLE = (kinds.SHIFTS, kinds.LOCOMUJOCO, kinds.ISAACGYM, kinds.HYDRA)
_FORMATS = (
    "Shifts are read from simshift's own files ('shifts'), LocoMuJoCo's ('Default', 'Joints', 'Geoms', 'Inertial', or "
    "'randomize_...' switches) and IsaacGymEnvs' ('task.randomization_params')"
)


def load_shifts(
    path: FilePath, actors: isaacgym.Actors | None = None, *, unsupported: Literal["error", "skip"] = "error"
) -> list[ShiftSpec]:
    """Read shifts from a YAML or JSON file, and check them as far as possible without a simulator.

    Args:
        path: A file in the format of simshift, LocoMuJoCo or IsaacGymEnvs. The format is detected from the content.
        actors: For an IsaacGymEnvs file, maps each actor to its root body, a glob, or a list of them. A file with a
            single actor does not need this.
        unsupported: With `"skip"`, anything that the simulator does not support is left out with a warning.

    Raises:
        ShiftError: The file cannot be read or is invalid. The message names the file, the line and the key.
    """
    if unsupported not in ("error", "skip"):
        raise ShiftError(f"unsupported: {unknown('value', unsupported, ['error', 'skip'])}")
    document = kinds.read(path, _WANTED, *_READABLE)
    kind = kinds.identify(document.data)
    if kind in (kinds.ISAACGYM, kinds.HYDRA):
        specs = parse_isaacgym(isaacgym.merged(document), actors)
    elif kind is not None and kind not in _READABLE:
        raise kinds.wrong_kind(path, kind, _WANTED)
    elif actors:
        raise ShiftError(
            f"{path}: 'actors' is for IsaacGymEnvs' files, and this file has another format; leave 'actors' out"
        )
    else:
        with kinds.naming_other_kinds(document, _WANTED, *_READABLE):
            specs = locomujoco.parse(document) if kind is kinds.LOCOMUJOCO else _parse(document, kind)
    return mark_optional(specs) if unsupported == "skip" else specs


def parse_isaacgym(merged: Document, actors: isaacgym.Actors | None, *, for_adr: bool = False) -> list[ShiftSpec]:
    """Return the shifts of a task file that is merged with its `defaults`.

    The format is checked again, because the merged data may have another format.
    """
    kind = kinds.identify(merged.data)
    if kind is None:
        raise ShiftError(f"{merged.path}: neither this file nor its 'defaults' have a known format. {_FORMATS}")
    if kind not in (kinds.ISAACGYM, kinds.HYDRA):
        raise kinds.wrong_kind(merged.path, kind, "an IsaacGymEnvs task file")
    return isaacgym.parse(merged, actors, for_adr=for_adr)


def mark_optional(specs: list[ShiftSpec]) -> list[ShiftSpec]:
    """Set `optional` on each spec whose mode has that key, and return them."""
    for spec in specs:
        if "optional" in PARAMS[spec.target][spec.mode].model_fields:
            spec.params = fold_keys(spec.params, "params") | {"optional": True}
    return specs


def _parse(document: Document, kind: kinds.Kind | None) -> list[ShiftSpec]:
    with document.at():
        if document.data is None:
            raise ShiftError("the file is empty; to declare no shifts, write 'shifts: []'")
        if isinstance(document.data, list):
            return parse_shift_list(document.data)
        fields = fold_keys(document.data, "a shift file")
        with located("", "format"):
            check_format(fields.get("format"), FORMAT)
        if kind is None and fields.keys() - {"format"}:
            if fields.keys() >= {"target", "mode"}:
                raise ShiftError("this is a single shift; make it an item of a list, by starting it with '- '")
            raise ShiftError(f"the keys {listing(fields)} belong to no known format. {_FORMATS}")
        for key in fields:
            if key not in ("format", "shifts"):
                with located("", key):
                    raise ShiftError(unknown("key", key, ["format", "shifts"]))
        if "shifts" not in fields:
            raise ShiftError("the key 'shifts' is required")
        with located("", "shifts"):
            return parse_shift_list(fields["shifts"])


def parse_shift_list(items: Any) -> list[ShiftSpec]:
    """Turn a file's `shifts` entry into checked specs. An empty entry means no shifts."""
    if items is not None and not isinstance(items, list):
        raise ShiftError(f"'shifts' must be a list (start each shift with '- '), got {reprlib.repr(items)}")
    return [shift.spec for shift in check_shifts(items)]


def given_shifts(shifts: ShiftsLike | FilePath) -> ShiftsLike:
    """Return the shifts of an argument that may also be the path of a shift file."""
    return load_shifts(shifts) if isinstance(shifts, str | os.PathLike) else shifts
