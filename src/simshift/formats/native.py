"""Our own shift file: `{format: 1, shifts: [...]}`, or a bare list."""

import reprlib
from typing import Any

from simshift.formats.document import FilePath, check_format, read_document
from simshift.spec.checked import check_shifts
from simshift.spec.errors import ShiftError, located, unknown
from simshift.spec.shift import ShiftSpec
from simshift.spec.validation import fold_keys

FORMAT = 1


def load_shifts(path: FilePath) -> list[ShiftSpec]:
    """Read shifts from a YAML or JSON file, and check them as far as possible without a simulator.

    Raises:
        ShiftError: The file cannot be read or is invalid. The message names the file and the shift.
    """
    with located(str(path)):
        document = read_document(path)
        if document is None:
            raise ShiftError("the file is empty; to declare no shifts, write 'shifts: []'")
        if isinstance(document, list):
            return parse_shift_list(document)
        fields = fold_keys(document, "a shift file")
        check_format(fields.get("format"), FORMAT)
        if "grid" in fields:
            raise ShiftError("this is an evaluation grid; pass it to 'simshift evaluate --grid'")
        for key in fields:
            if key not in ("format", "shifts"):
                raise ShiftError(unknown("key", key, ["format", "shifts"]))
        if "shifts" not in fields:
            raise ShiftError("the key 'shifts' is required")
        return parse_shift_list(fields["shifts"])


def parse_shift_list(items: Any) -> list[ShiftSpec]:
    """Turn a file's `shifts` entry into checked specs. An empty entry means none."""
    if items is not None and not isinstance(items, list):
        raise ShiftError(f"'shifts' must be a list (start each shift with '- '), got {reprlib.repr(items)}")
    return [shift.spec for shift in check_shifts(items)]
