"""LocoMuJoCo's randomization files: the sections of version 0, and the flat keys of version 1."""

from collections.abc import Container

from simshift.formats.document import Document
from simshift.formats.locomujoco import flat, sections
from simshift.spec.shift import ShiftSpec


def recognises(document: Document) -> bool:
    """Whether a file is one of LocoMuJoCo's."""
    return _has_any(document, sections.SECTIONS) or _has_any(document, flat.KEYS)


def parse(document: Document) -> list[ShiftSpec]:
    """Return the shifts that a file of either version stands for."""
    return sections.parse(document) if _has_any(document, sections.SECTIONS) else flat.parse(document)


def _has_any(document: Document, keys: Container[str]) -> bool:
    return isinstance(document.data, dict) and any(str(key).strip().lower() in keys for key in document.data)
