"""`load_shifts`, and our own shift file: `{format: 1, shifts: [...]}`, or a bare list."""

import reprlib
from typing import Any, Literal

from simshift.formats import isaacgym, locomujoco
from simshift.formats.document import Document, FilePath, check_format
from simshift.spec.checked import check_shifts
from simshift.spec.errors import ShiftError, located, unknown
from simshift.spec.modes import PARAMS
from simshift.spec.shift import ShiftSpec
from simshift.spec.validation import fold_keys

FORMAT = 1


def load_shifts(
    path: FilePath, actors: isaacgym.Actors | None = None, *, unsupported: Literal["error", "skip"] = "error"
) -> list[ShiftSpec]:
    """Read shifts from a YAML or JSON file, and check them as far as possible without a simulator.

    Args:
        path: A file in our format, LocoMuJoCo's or IsaacGymEnvs'. Its content tells which.
        actors: For IsaacGymEnvs: each actor's root body, a glob, or a list of them. A single actor needs none.
        unsupported: With `"skip"`, what a simulator cannot express is left out with a warning.

    Raises:
        ShiftError: The file cannot be read or is invalid. The message names the file, the line and the key.
    """
    if unsupported not in ("error", "skip"):
        raise ShiftError(f"unsupported: {unknown('value', unsupported, ['error', 'skip'])}")
    document = Document.read(path)
    is_ours = isinstance(document.data, dict) and "shifts" in (str(key).strip().lower() for key in document.data)
    if isaacgym.recognises(document):
        specs = isaacgym.parse(document, actors)
    elif actors:
        raise ShiftError(f"{path}: 'actors' is for IsaacGymEnvs' files, and this is none; leave it out")
    else:
        specs = locomujoco.parse(document) if locomujoco.recognises(document) and not is_ours else _parse(document)
    return mark_optional(specs) if unsupported == "skip" else specs


def mark_optional(specs: list[ShiftSpec]) -> list[ShiftSpec]:
    """Set `optional` on each spec whose mode has that key, and return them."""
    for spec in specs:
        if "optional" in PARAMS[spec.target][spec.mode].model_fields:
            spec.params = fold_keys(spec.params, "params") | {"optional": True}
    return specs


def _parse(document: Document) -> list[ShiftSpec]:
    with document.at():
        if document.data is None:
            raise ShiftError("the file is empty; to declare no shifts, write 'shifts: []'")
        if isinstance(document.data, list):
            return parse_shift_list(document.data)
        fields = fold_keys(document.data, "a shift file")
        with located("", "format"):
            check_format(fields.get("format"), FORMAT)
        if "grid" in fields or "sweeps" in fields:
            raise ShiftError("this is an evaluation grid; pass it to 'simshift evaluate --grid'")
        for key in fields:
            if key not in ("format", "shifts"):
                with located("", key):
                    raise ShiftError(unknown("key", key, ["format", "shifts"]))
        if "shifts" not in fields:
            raise ShiftError("the key 'shifts' is required")
        with located("", "shifts"):
            return parse_shift_list(fields["shifts"])


def parse_shift_list(items: Any) -> list[ShiftSpec]:
    """Turn a file's `shifts` entry into checked specs. An empty entry means none."""
    if items is not None and not isinstance(items, list):
        raise ShiftError(f"'shifts' must be a list (start each shift with '- '), got {reprlib.repr(items)}")
    return [shift.spec for shift in check_shifts(items)]
