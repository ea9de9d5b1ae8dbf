"""Functions that write draws into a `dm_control.mjcf` handle. The engine draws on a compiled copy of the handle."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import mujoco
import numpy as np

from simshift.adapters.as_backend import as_backend
from simshift.backends.mujoco.inertia import rotation_matrices
from simshift.backends.selection import Selection
from simshift.compat.locomujoco.checks import failing_as_checks
from simshift.compat.locomujoco.handles import Compiled, check_element, read_shifts
from simshift.core.arrays import Floats
from simshift.executors.host.executor import HostExecutor
from simshift.formats.document import Document, FilePath
from simshift.formats.locomujoco import sections
from simshift.spec.checked import check_shifts
from simshift.spec.errors import ShiftError, warn
from simshift.spec.shift import ShiftSpec
from simshift.spec.validation import check_seed, plain


class _Edit(NamedTuple):
    """The original value of an attribute, and the draw that replaced it."""

    original: Any
    drawn: Any


_EDITS: WeakKeyDictionary[Any, dict[str, _Edit]] = WeakKeyDictionary()
_ATTRIBUTES = {meaning.param: name for block in sections.PROPERTIES.values() for name, meaning in block.items()}


def apply_domain_randomization(
    xml_handle: Any, domain_randomization_config: FilePath | None, *, seed: int | None = None
) -> Any:
    """Write one draw of a configuration file into a handle, and return the handle.

    Draws do not accumulate. Each call starts from the handle's original values, or from values that you have set since.
    """
    with failing_as_checks():
        check_element(xml_handle, "mujoco")
        if shifts := read_shifts(domain_randomization_config):
            _redraw(xml_handle.root_model, shifts, seed)
    return xml_handle


def build_MjModel_from_xml_handle(
    xml_handle: Any, path_domain_rand_conf: FilePath | None, *, seed: int | None = None
) -> mujoco.MjModel:
    """Write one draw into a handle, and compile it."""
    apply_domain_randomization(xml_handle, path_domain_rand_conf, seed=seed)
    return mujoco.MjModel.from_xml_string(xml_handle.to_xml_string(), xml_handle.get_assets())


def set_joint_conf(conf: Mapping[str, Any], jh: Any, *, seed: int | None = None) -> Any:
    """Write one draw of a block of properties into a `<joint>`, and return it."""
    return _set_conf(conf, jh, "joint", "Joints", seed)


def set_geom_conf(conf: Mapping[str, Any], gh: Any, *, seed: int | None = None) -> Any:
    """Write one draw of a block of properties into a `<geom>`, and return it."""
    return _set_conf(conf, gh, "geom", "Geoms", seed)


def set_inertial_conf(conf: Mapping[str, Any], ih: Any, *, seed: int | None = None) -> Any:
    """Write one draw of a block of properties into an `<inertial>`, and return it."""
    return _set_conf(conf, ih, "inertial", "Inertial", seed)


def _set_conf(conf: Mapping[str, Any], element: Any, tag: str, section: str, seed: int | None) -> Any:
    with failing_as_checks():
        check_element(element, tag)
        name = (element.parent if tag == "inertial" else element).full_identifier
        index = sections.exactly(name) if tag == "geom" else sections.index_of(section, name)
        shifts = sections.element_shifts(Document(None), section, plain(conf), index, section, name)
        _redraw(element.root.root_model, shifts, seed)
    return element


def _redraw(handle: Any, shifts: list[ShiftSpec], seed: int | None) -> None:
    """Write new draws into a handle. After an error, the handle is unchanged."""
    with _without_draws(handle):
        compiled = Compiled(handle, shifts, as_written=True)
    executor = HostExecutor(as_backend(compiled.adapter), check_shifts(shifts, seed), check_seed(seed))
    for warning in executor.warnings:
        warn(warning)
    executor.begin(np.arange(1))
    writes = [write for bound in executor.plan.parameters for write in _drawn(handle, compiled, bound.selection)]
    for element, name, value in writes:
        edits = _EDITS.setdefault(element, {})
        original = edits[name].original if name in edits else _get(element, name)
        setattr(element, name, original if value is None else value)
        edits[name] = _Edit(original, _get(element, name))


@contextmanager
def _without_draws(handle: Any) -> Iterator[None]:
    """Temporarily undo the earlier draws. If the user has overwritten a draw, the user's value is the new nominal."""
    undone = []
    for element, edits in list(_EDITS.items()):
        if not element.is_removed and element.root.root_model is handle:
            _EDITS[element] = {name: edit for name, edit in edits.items() if _get(element, name) == edit.drawn}
            undone += [(element, name, edit) for name, edit in _EDITS[element].items()]
    for element, name, edit in undone:
        setattr(element, name, edit.original)
    try:
        yield
    finally:
        for element, name, edit in undone:
            setattr(element, name, edit.drawn)


def _get(element: Any, name: str) -> Any:
    return plain(getattr(element, name))


def _drawn(handle: Any, compiled: Compiled, selection: Selection) -> Iterator[tuple[Any, str, Any]]:
    """Yield the element, the attribute and the value for each entity. `None` means the nominal value."""
    model, adapter, param = compiled.model, compiled.adapter, selection.parameter.name
    kind = "joint" if selection.parameter.kind == "dof" else selection.parameter.kind
    elements = {element.full_identifier: element for element in handle.find_all(kind)}
    for position in selection.entities.tolist():
        name = getattr(model, kind)(model.dof_jntid[position] if selection.parameter.kind == "dof" else position).name
        element, attribute = elements[name].inertial if kind == "body" else elements[name], _ATTRIBUTES[param]
        if element.tag == "freejoint":
            raise ShiftError(f'the <freejoint> {name!r} has no {attribute}; write it as <joint type="free">')
        drawn, nominal = (read(param, position, component="all") for read in (adapter.read, adapter.get_nominal))
        values = {attribute: drawn}
        if param == "body_inertia_xyz":
            values = (
                {"diaginertia": drawn} if element.fullinertia is None else {"fullinertia": _tensor(model, position)}
            )
        # A geom's mass overrides its density, even if the mass is inherited. So the mass is written too.
        elif param == "geom_density" and not (element.mass is None and np.isnan(compiled.spec.geom(name).mass)):
            values["mass"] = adapter.read("geom_mass", position)
        for attribute, value in values.items():
            yield element, attribute, None if np.array_equal(drawn, nominal) else value


def _tensor(model: mujoco.MjModel, body: int) -> Floats:
    """Return a body's inertia in the order of `fullinertia`."""
    axes = rotation_matrices(model.body_iquat[body])
    return ((axes * model.body_inertia[body]) @ axes.T)[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]
