"""Turns `dm_control.mjcf` handles into models, and configuration files into shifts."""

import os
from typing import Any

import mujoco

from simshift.adapters.mujoco import MujocoDynamicsAdapter
from simshift.backends.mujoco import versions
from simshift.formats import kinds
from simshift.formats.document import FilePath
from simshift.formats.locomujoco import sections
from simshift.formats.native import load_shifts
from simshift.spec.checked import check_shifts
from simshift.spec.errors import ShiftError, import_extra
from simshift.spec.shift import ShiftSpec

_MOVE_CENTRES = ("geom_mass", "geom_density", "body_com", "body_pseudo_inertia")


def read_shifts(path: FilePath | None, *, any_format: bool = False) -> list[ShiftSpec]:
    """Return the shifts of a file. `None` or an empty file gives no shifts.

    The file must have the sections of LocoMuJoCo's version 0, unless `any_format` is set.
    """
    if path is None:
        return []
    if not isinstance(path, str | os.PathLike):
        raise ShiftError(f"expected the path of a configuration file or None, got {type(path).__name__}")
    wanted = ("a file in the format of LocoMuJoCo 0.4", kinds.LOCOMUJOCO)
    document = kinds.read(path, *wanted)
    if any_format and document.data:
        return load_shifts(path)
    with kinds.naming_other_kinds(document, *wanted):
        return sections.parse(document)


def check_element(element: Any, tag: str) -> None:
    """Raise `ShiftError` unless `element` is a `dm_control.mjcf` element with this tag."""
    mjcf = import_extra("dm_control.mjcf", "locomujoco")
    if not isinstance(element, mjcf.Element) or element.tag != tag:
        wanted = "a handle from dm_control.mjcf.from_path" if tag == "mujoco" else f"a <{tag}> of dm_control.mjcf"
        given = f"a <{element.tag}>" if isinstance(element, mjcf.Element) else type(element).__name__
        raise ShiftError(f"expected {wanted}, got {given}")


class Compiled:
    """A handle's model, compiled to support `shifts`. With `as_written`, MJCF's `settotalmass` is not applied."""

    def __init__(self, handle: Any, shifts: list[ShiftSpec], *, as_written: bool = False) -> None:
        moves_centres = any(getattr(shift.params, "param", None) in _MOVE_CENTRES for shift in check_shifts(shifts))
        try:
            self.spec = mujoco.MjSpec.from_string(handle.to_xml_string(), assets=handle.get_assets())
            if as_written:
                self.spec.compiler.settotalmass = -1
            self.model = versions.compile_spec(self.spec, range(1, len(self.spec.bodies)) if moves_centres else ())
        except ValueError as error:
            raise ShiftError(f"MuJoCo cannot compile this handle: {error}") from error
        self.adapter = MujocoDynamicsAdapter(self.model, source=self.spec)
