"""`sample`: shows the values that shifts give, in physical units. It runs no episodes."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from simshift.analysis import drawing
from simshift.analysis.check.subjects import opener_for
from simshift.analysis.runners import EpisodeRunner
from simshift.core.arrays import Floats, Ints
from simshift.core.formulas import interpolate
from simshift.engine.shifts.disturbances import Disturbance, StateNoiseShift
from simshift.engine.shifts.substep import SubstepShift
from simshift.engine.shifts.writing import WritingShift, writes_for
from simshift.engine.signals.base import Moment
from simshift.engine.signals.delays import ActionDelay, DrawnDelay
from simshift.engine.signals.offsets import Additive, RelativeNoise
from simshift.engine.state import State
from simshift.formats.document import FilePath
from simshift.formats.files import make_folder, write_atomically
from simshift.formats.native import given_shifts
from simshift.spec.checked import Shift, check_shifts
from simshift.spec.errors import ShiftError, silenced
from simshift.spec.schedule import Schedule
from simshift.spec.shift import ShiftSpec
from simshift.spec.validation import check_whole

_MOST_DRAWN_ROWS, _MOST_PANELS = 14, 48


@dataclass(frozen=True)
class Sample:
    """The values that one shift gives.

    Attributes:
        label: The label of the shift.
        quantity: What the values are, with their unit.
        names: The entity and component of each column.
        nominal: Each column's value without the shift.
        values: A (draws, columns) array. A schedule is held at its `end` value, unless it is read only at step 0.
        schedule: The schedule of the shift, as a function from steps to multipliers.
    """

    label: str
    quantity: str
    names: Sequence[str]
    nominal: Floats
    values: Floats
    schedule: Schedule | None = None


def sample(task: Any, shifts: Any, *, draws: int = 1000, out: FilePath | None = None, data: Any = None) -> list[Sample]:
    """Draw each shift many times, and return its values in physical units, together with the nominal values.

    Args:
        task: The same as `task` in `check`.
        shifts: Specs, their dict form, or the path of a shift file.
        draws: The number of episodes to draw values for.
        out: A `.png`, `.svg` or `.pdf` file for a picture of the distributions and schedules.
        data: The data that goes with a MuJoCo Warp model.
    """
    draws = check_whole("draws", draws, least=2)
    checked = check_shifts(given_shifts(shifts))
    kind = Path(out or "any.png").suffix.lower().removeprefix(".")
    if kind not in ("png", "svg", "pdf") or not checked:
        raise ShiftError(
            f"the picture must be a .png, .svg or .pdf file; rename {out}"
            if checked
            else "there is no shift to sample; declare at least one"
        )
    opener = opener_for(task, data, 1e-3, 1)
    opener([shift.spec for shift in checked], 1).close()
    with (
        silenced(),
        closing(opener([_with_schedule_at_end(shift) for shift in checked], 250)) as runner,
        runner.on_host(),
    ):
        found = _drawn(runner, draws)
    samples = [replace(found[shift.label], schedule=shift.schedule) for shift in checked if shift.label in found]
    if out is not None and samples:
        make_folder(Path(out).expanduser().parent)
        with drawing.plot_style():
            write_atomically({Path(out).expanduser(): drawing.saved(_picture(samples), kind)})
    return samples


def _with_schedule_at_end(shift: Shift) -> ShiftSpec:
    schedule = shift.schedule
    if schedule is None:
        return replace(shift.spec, name=shift.label)
    # If a scheduled range is read only at step 0, the schedule never reaches its end value.
    is_range, is_once = (
        getattr(shift.params, key, None) == value for key, value in (("scheduled", "range"), ("resample", "once"))
    )
    stays_at_start = is_range and not shift.is_signal and (is_once or schedule.clock == "episode")
    return replace(
        shift.spec,
        name=shift.label,
        schedule={"start": float(schedule(0)) if stays_at_start else schedule.extremes[-1]},
    )


def _drawn(runner: EpisodeRunner, draws: int) -> dict[str, Sample]:
    worlds, rounds = np.arange(runner.num_worlds), dict[str, list[Sample]]()
    for first in range(0, draws, runner.num_worlds):
        for executor in runner.executors:
            executor.draw_episodes(worlds, (first + worlds).tolist(), {})
            for bound in executor.shifts:
                rounds.setdefault(bound.shift.label, []).append(_values_of(bound, executor.state, worlds))
    return {
        label: replace(parts[0], values=np.concatenate([part.values for part in parts])[:draws])
        for label, parts in rounds.items()
    }


def _values_of(bound: Any, state: State, worlds: Ints) -> Sample:
    moment, shift_state = Moment(state.clock, worlds), state.shifts[bound]
    label, params, count = bound.shift.label, bound.shift.params, len(moment.worlds)
    if isinstance(bound, WritingShift):
        selection, values = writes_for([bound], state.shifts, worlds)[0]
        parameter, unit = selection.parameter, selection.parameter.unit
        parts = [
            parameter.components[component] if selection.shape[1] > 1 else "" for component in selection.components
        ]
        entities = selection.names if parameter.kind != "world" else [""]
        names = [" ".join(filter(None, (entity, part))) for entity in entities for part in parts]
        rows = np.broadcast_to(values, (count, *selection.shape)).reshape(count, -1)
        return Sample(
            label, parameter.name + f" [{unit}]" * (unit not in ("", "1")), names, selection.nominal[0].ravel(), rows
        )
    stream, strength = (
        moment.clock.stream(bound.shift, moment.worlds),
        moment.clock.multiplier(bound.shift.schedule, moment.worlds),
    )
    if isinstance(bound, StateNoiseShift):
        noise = stream.normal(2) * bound.sigmas * strength[:, None]
        return Sample(label, "added to the state at each step", ["positions", "velocities"], np.zeros(2), noise)
    nominal = float(getattr(params, "operation", "") == "scale")
    if isinstance(bound, Additive) and not isinstance(bound, RelativeNoise):
        quantity = f"{'factor on' if nominal else 'added to'} the {bound.channel}"
        noise = bound.apply(shift_state, np.full((count, bound.view.size), nominal), moment)
        values = noise[moment.worlds, (stream.uniform(1)[:, 0] * noise.shape[1]).astype(int)]
    elif isinstance(bound, DrawnDelay):
        in_steps = isinstance(bound, ActionDelay)
        quantity = "delay of the action [steps]" if in_steps else "delay of the observation [s]"
        values = bound.delay_for(stream.uniform(1)) * (1 if in_steps else strength)
    elif isinstance(bound, SubstepShift):
        quantity, values = "added to a control step [s]", bound.added_time(shift_state, state.clock, worlds)
    elif isinstance(bound, Disturbance):
        unit = "kick [m/s]" if hasattr(params, "velocity") else "force [N]" if params.torque is None else "torque [N m]"
        size = interpolate(bound.sizes[0], bound.sizes[1], stream.uniform(1)[:, 0])
        quantity, values = f"{unit}, every {params.interval} steps", size * strength
    else:
        fields = (params.resolved() if hasattr(params, "resolved") else params).model_dump()
        quantity = next(key for key in ("frac", "eps", "degrees", "steps", "probability", "step") if key in fields)
        values = np.mean(fields[quantity]) * (1 if quantity == "steps" else strength) + np.zeros(count)
    return Sample(label, quantity, [""], np.array([nominal]), np.reshape(values, (count, 1)))


def _picture(samples: Sequence[Sample]) -> Any:
    parts = [(shift_sample, draw) for shift_sample in samples for draw in _drawings(shift_sample)][:_MOST_PANELS]
    figure, panels = drawing.panels(len(parts), height=2.9, width=4.4)
    for panel, (shift_sample, draw) in zip(panels, parts, strict=True):
        panel.set_title(drawing.label(shift_sample.label))
        panel.locator_params(axis="x", nbins=5)
        draw(panel, shift_sample)
    figure.supxlabel("blue: shifted values; orange: nominal value", fontsize=10)
    return figure


def _drawings(shift_sample: Sample) -> Iterator[Any]:
    yield _draw_histogram if len(shift_sample.names) == 1 else _draw_rows
    if shift_sample.schedule is not None and shift_sample.schedule.type != "constant":
        yield _draw_schedule


def _draw_histogram(panel: Any, shift_sample: Sample) -> None:
    values, colour = shift_sample.values[:, 0], drawing.style(0)["color"]
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= 12:
        panel.vlines(distinct, 0, counts / len(values), color=colour, linewidth=7)
    else:
        panel.hist(values, 25, weights=np.full(len(values), 1 / len(values)), color=colour)
    panel.axvline(shift_sample.nominal[0], color=drawing.style(1)["color"], linewidth=2)
    panel.set(
        xlabel=drawing.label(f"{shift_sample.quantity}{shift_sample.names[0] and f' of {shift_sample.names[0]}'}", 56),
        ylabel="share of draws",
    )
    panel.set_ylim(bottom=0)


def _draw_rows(panel: Any, shift_sample: Sample) -> None:
    count = min(len(shift_sample.names), _MOST_DRAWN_ROWS)
    ends, rows = np.quantile(shift_sample.values[:, :count], [0, 0.25, 0.75, 1], axis=0), np.arange(count)
    panel.hlines(rows, ends[0], ends[3], color=drawing.style(0)["color"], linewidth=1)
    panel.hlines(rows, ends[1], ends[2], color=drawing.style(0)["color"], linewidth=6, capstyle="projecting")
    panel.plot(
        shift_sample.nominal[:count], rows, "|", color=drawing.style(1)["color"], markersize=11, markeredgewidth=2
    )
    panel.set_yticks(rows, [drawing.label(name, 20) for name in shift_sample.names[:count]], fontsize=8)
    more = f"; {len(shift_sample.names) - count} more not drawn" * (len(shift_sample.names) > count)
    panel.set(xlabel=f"{shift_sample.quantity}\n(range and middle half{more})", ylim=(count - 0.5, -0.5))


def _draw_schedule(panel: Any, shift_sample: Sample) -> None:
    schedule = shift_sample.schedule
    assert schedule is not None
    steps = np.linspace(0, 2 * schedule.period if schedule.type == "sine" else 1.25 * max(schedule.t1, 1), 400)
    panel.plot(steps, schedule(steps), color=drawing.style(2)["color"])
    since = "of the episode" if schedule.clock == "episode" else "of training"
    panel.set(title=drawing.label(f"{shift_sample.label}: schedule"), xlabel=f"step {since}", ylabel="multiplier")
    panel.grid(True)
