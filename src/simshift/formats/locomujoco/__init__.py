"""LocoMuJoCo's randomization files: the sections of version 0, and the flat keys of version 1."""

from simshift.formats.document import Document
from simshift.formats.locomujoco import flat, sections
from simshift.spec.shift import ShiftSpec


def parse(document: Document) -> list[ShiftSpec]:
    """Return the shifts of a file of either version."""
    keys = {str(key).strip().lower() for key in document.data}
    # Every key of version 1 has an underscore, and no section name has one. So this test also works for misspelt keys.
    is_flat = not keys & set(sections.SECTIONS) and any("_" in key for key in keys)
    return flat.parse(document) if is_flat else sections.parse(document)
