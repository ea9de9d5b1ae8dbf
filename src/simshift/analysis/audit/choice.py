"""Chooses the axes of one audit: the usual ones that apply, the user's own, and the values expected on each."""

import os
import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from simshift.analysis.audit.axes import Axis, sharing_batches
from simshift.analysis.audit.machine import Machine
from simshift.analysis.audit.usual_axes import SHARING_A_BATCH, Lacking, control_delay, parameter, usual_axes
from simshift.analysis.study.study import NOMINAL, Study
from simshift.analysis.units import Unit
from simshift.backends.selection import Selection
from simshift.envs.layer import executors_of
from simshift.executors.host.executor import HostExecutor
from simshift.formats.document import Document
from simshift.formats.expectations import is_off, load_expectations
from simshift.formats.native import load_shifts
from simshift.formats.sweeps import Sweep
from simshift.spec.checked import check_shifts
from simshift.spec.errors import NoEffectWarning, ShiftError, located, silenced, unknown
from simshift.spec.params import ParameterParams
from simshift.spec.shift import ShiftSpec

# On an axis of the user's own, the search goes this many times as far as the given range.
_REACH = 8
_ZERO_IS_NO_LIMIT = ("actuator_speed_limit", "actuator_force_limit")


def choose_axes(
    study: Study, machine: Machine, expect: Sequence[Any], vary: Sequence[Any]
) -> tuple[dict[str, Axis], dict[str, str]]:
    """Return the axes by name, and the reason for each usual axis that is left out."""
    axes: dict[str, Axis] = {}
    left_out: dict[str, str] = {}
    for axis in usual_axes(machine):
        if isinstance(axis, Lacking):
            left_out |= dict.fromkeys(axis.names, axis.reason)
            continue
        reason = _why_inapplicable(study, axis)
        if reason and axis.name == "delay" and machine.control_dt:
            reason = _why_inapplicable(study, axis := control_delay(machine.control_dt))
        if reason:
            left_out[axis.name] = reason
        else:
            axes[axis.name] = axis
    files = [item for item in vary if not isinstance(item, str) or "=" not in item or os.path.isfile(item)]
    if files:
        of_files = _axis_of_files(study, files)
        cells = _cells(study, of_files)
        for name in [name for name, axis in axes.items() if cells & _cells(study, axis)]:
            left_out[name] = "your shift file has a range for it"
            del axes[name]
        axes[of_files.name] = of_files
    for text in (item for item in vary if item not in files):
        with located(f"--vary {text}"):
            axes |= {axis.name: axis for axis in _own_axes(study, text)}
    known = axes.copy()
    for document, name, value in (entry for item in expect for entry in _entries(item)):
        with document.at("expect", name):
            if name not in (*known, *left_out):
                raise ShiftError(unknown("axis", name, known))
            if is_off(value):
                axes.pop(name, None)
                left_out.setdefault(name, "you have switched it off")
            elif name not in known:
                raise ShiftError(f"this axis does not apply here, because {left_out[name]}; remove it")
            else:
                axes[name] = known[name].expecting(known[name].read(value))
                left_out.pop(name, None)
    if not axes:
        raise ShiftError("no axis is left for this task; give one of your own, as in --vary gravity=0.8:1.2")
    if vary:
        _check_apart(study, list(axes.values()))
    # A task off the fast path gains nothing from a shared batch.
    return sharing_batches(axes, SHARING_A_BATCH if study.runner_of(NOMINAL).fast else ()), left_out


def _entries(item: Any) -> Iterator[tuple[Document, str, Any]]:
    """Yield the source, the axis and the value of each expectation in a mapping, in `NAME=VALUE`, or in a file."""
    if isinstance(item, str) and "=" in item and not os.path.isfile(item):
        item = dict([item.rsplit("=", 1)])
    if not isinstance(item, Mapping | str | os.PathLike):
        raise ShiftError(f"expect: give NAME=VALUE, a mapping or a file; got {item!r}")
    document, values = (Document(item), item) if isinstance(item, Mapping) else load_expectations(item)
    for name, value in values.items():
        yield document, str(name).strip(), value


def _why_inapplicable(study: Study, axis: Axis) -> str | None:
    with silenced():
        warnings.simplefilter("error", NoEffectWarning)
        try:
            study.runner_of(NOMINAL).make_single(axis.fixed(axis.expected)).close()
        except (NoEffectWarning, ShiftError) as error:
            return str(error).partition(" To go on without")[0].rstrip(".")
    return None


def _own_axes(study: Study, text: str) -> Iterator[Axis]:
    """Yield an axis for each side of the nominal value that a range such as `dof_damping=0.5:2` reaches."""
    swept = Sweep.read(text).swept
    if "param" not in swept.params or swept.target != "dynamics":
        raise ShiftError("an audit varies only the simulator's parameters; use 'simshift limits' for this")
    centre, quantity = float(swept.key == "factor"), parameter(swept.name, swept.mode, dict(swept.params))
    nominal = _selections(study, quantity.fixed(swept.high))[0][0].nominal
    if swept.key == "factor" and not nominal.any():
        raise ShiftError("the nominal value is 0, and so is any multiple. For absolute values, write := instead of =")
    if swept.key == "value":
        centre = float(nominal.mean())
        if np.ptp(nominal) or (not centre and swept.params["param"] in _ZERO_IS_NO_LIMIT):
            raise ShiftError(
                "an axis starts from one nominal value, but this parameter has several, or has no limit at all. "
                "Give factors, or use 'simshift evaluate' with --sweep"
            )
    unit = Unit("×" if swept.key == "factor" else swept.unit.partition(", ")[2])
    phrase = swept.name.replace("{", "{{").replace("}", "}}") + (" plus {}" if swept.key == "offset" else " at {}")
    for side, end in (("low", min(swept.low, centre)), ("high", max(swept.high, centre))):
        if end != centre:
            is_factor = swept.key == "factor" and end > 0
            reaches = (_REACH, _REACH / 2, _REACH / 4, 1.5)
            ends = (end**own if is_factor else centre + own * (end - centre) for own in reaches)
            far = next((far for far in ends if _is_valid(study, quantity.fixed(far))), end)
            names = f"{swept.name}_{side}", f"{swept.name}, {side}", phrase
            axis = Axis(*names, unit, centre, end, far, *quantity, is_factor=is_factor)
            if reason := _why_inapplicable(study, axis):
                raise ShiftError(reason)
            yield axis


def _axis_of_files(study: Study, files: Sequence[Any]) -> Axis:
    """Return one axis for all shifts of some files. At 1 they are drawn as declared, and at 0 they change nothing."""
    declared = check_shifts([spec for file in files for spec in load_shifts(file)])

    def shifts(strength: float) -> list[ShiftSpec]:
        specs = []
        for shift in declared:
            spec = replace(shift.spec, name=f"{shift.label} (range)", schedule=None)
            if strength != 1 and isinstance(shift.params, ParameterParams):
                spec.schedule = {"type": "constant", "start": strength}
                if spec.mode == "set":
                    # That mode ignores a schedule.
                    keys = shift.params.model_dump(exclude_defaults=True)
                    value = keys.pop("value")
                    spec.mode, spec.params = "uniform", keys | {"operation": "set", "low": value, "high": value}
            specs.append(spec)
        return specs

    far = next((far for far in (3.0, 2.0, 1.5) if _is_valid(study, shifts(far))), 1.0)
    names = "ranges", "Your ranges", "your ranges at {} their distance from the nominal values"
    return Axis(*names, Unit("×"), 0.0, 1.0, far, shifts, lambda low, high: shifts(1.0), "ranges", can_widen=False)


def _cells(study: Study, axis: Axis) -> set[Hashable]:
    """Return the keys of the numbers that an axis writes."""
    return set[Hashable]().union(*(keys for _, keys in _selections(study, axis.fixed(axis.expected))))


def _selections(study: Study, shifts: Sequence[ShiftSpec]) -> list[tuple[Selection, set[Hashable]]]:
    """Return what each shift of a parameter selects, with the keys of the numbers that it writes."""
    with silenced(), closing(study.runner_of(NOMINAL).make_single(shifts)) as env:
        executors = [executor for executor in executors_of(env) if isinstance(executor, HostExecutor)]
        return [
            (bound.selection, own.backend.footprint(bound.selection))
            for own in executors
            for bound in own.plan.parameters
        ]


def _check_apart(study: Study, axes: Sequence[Axis]) -> None:
    """Refuse two quantities that write the same numbers. In a combination, one would undo the other."""
    cells = {axis.name: _cells(study, axis) for axis in axes}
    for first, second in combinations(axes, 2):
        if first.quantity != second.quantity and cells[first.name] & cells[second.name]:
            raise ShiftError(
                f"the axes {first.name!r} and {second.name!r} change the same numbers, so they cannot be combined. "
                f"Add --expect {first.name}=off, or narrow the index in --vary"
            )


def _is_valid(study: Study, shifts: Any) -> bool:
    try:
        with silenced():
            study.runner_of(NOMINAL).make_single(shifts).close()
    except ShiftError:
        return False
    return True
