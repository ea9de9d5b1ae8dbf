"""Writes shifts as the text of a shift file."""

import io
import sys
from collections.abc import Iterable

from ruamel.yaml import YAML

from simshift.formats.native import FORMAT
from simshift.spec.shift import ShiftSpec


def to_yaml(specs: Iterable[ShiftSpec], comments: Iterable[str] = ()) -> str:
    """Return the text of a shift file that starts with the comments. Each shift starts with its name."""
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    # Write ASCII only, so the output does not depend on the terminal's encoding.
    yaml.allow_unicode, yaml.default_flow_style, yaml.width = False, None, sys.maxsize
    yaml.representer.sort_base_mapping_type_on_output = False
    # Shifts may share a list, but an anchor would make an edit of one shift change the other.
    yaml.representer.ignore_aliases = lambda _: True
    yaml.indent(sequence=4, offset=2)
    for comment in comments:
        # A line break in a user's name must not end the comment.
        text.write(f"# {''.join(c if c.isprintable() else ' ' for c in comment)}\n")
    shifts = [({"name": spec.name} if spec.name else {}) | spec.to_dict() for spec in specs]
    yaml.dump({"format": FORMAT, "shifts": shifts}, text)
    return text.getvalue()
