"""Writes files so that a reader sees the old content or the new content, and never a partly written file."""

import os
import secrets
from collections.abc import Mapping
from pathlib import Path

from simshift.spec.errors import ShiftError


def write_atomically(contents: Mapping[Path, bytes]) -> None:
    """Write all contents to temporary files in the target folders, and then rename the files in order."""
    drafts = {path: path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp") for path in contents}
    try:
        for path, draft in drafts.items():
            with draft.open("xb") as file:
                file.write(contents[path])
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise ShiftError(f"cannot write {path}: {error.strerror}") from error
    finally:
        for draft in drafts.values():
            if draft.exists():
                draft.unlink()


def make_folder(path: Path) -> None:
    """Create a folder with its parents, unless it exists."""
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ShiftError(f"cannot create {path}: {error.strerror}") from None
