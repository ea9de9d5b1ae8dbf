"""LocoMuJoCo's randomization files: the sections of version 0, and the flat keys of version 1."""

from simshift.formats.document import Document
from simshift.formats.locomujoco import flat, sections
from simshift.spec.shift import ShiftSpec


def parse(document: Document) -> list[ShiftSpec]:
    """Return the shifts that a file of either version stands for."""
    keys = {str(key).strip().lower() for key in document.data}
    # Every key of version 1 has an underscore and no section has one, so this holds for misspelt keys too.
    is_flat = not keys & set(sections.SECTIONS) and any("_" in key for key in keys)
    return flat.parse(document) if is_flat else sections.parse(document)
