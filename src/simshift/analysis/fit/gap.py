"""`gap`: how far a model is from a robot's logs, and whether some ranges cover the difference."""

from typing import Any

from simshift.analysis.fit import scores
from simshift.analysis.fit.comparison import Comparison, far_off
from simshift.analysis.fit.replay import Replay
from simshift.analysis.fit.run import Run, noting_warnings
from simshift.analysis.fit.unknowns import plan_of
from simshift.analysis.report.command import files_of
from simshift.analysis.study.folder import ResultFolder
from simshift.formats.document import FilePath
from simshift.spec.errors import ShiftError, warn
from simshift.spec.validation import check_whole


def gap(
    model: FilePath,
    logs: Any,
    *,
    shifts: Any = None,
    mapping: Any = None,
    horizon: float | None = None,
    seed: int = 0,
    out: FilePath | None = None,
    overwrite: bool = False,
    num_threads: int | None = None,
) -> dict[str, Any]:
    """Measure how far a model is from a robot's logs, without fitting, and return the results.

    Args:
        shifts: The shifts that you train on, or their file. The results then say how much of the motion they cover.

    The other arguments are those of `fit`.
    """
    notes: list[str] = []
    seed = check_whole("seed", seed)
    with noting_warnings(notes):
        run = Run(model, logs, shifts, mapping, horizon, num_threads)
        if shifts is not None and not run.shifts:
            raise ShiftError("none of these shifts changes a parameter of the model, so they cover no motion")
        for warning in plan_of(run.subject, run.shifts).warnings:
            warn(warning)
    identity = run.identity({"kind": "gap", "seed": seed})
    folder = None if out is None else ResultFolder(out, identity, overwrite)
    ranges = None
    if run.shifts:
        replay = Replay(run.subject, [shift.spec for shift in run.shifts], run.threads)
        ranges = replay, replay.draws(scores.DRAWS, seed)
    compared = Comparison(run.windows, {"nominal": (run.nominal, {})}, ranges)
    by_log = compared.logs()
    arguments = {"": logs, "--shifts": shifts, "--map": mapping, "--horizon": horizon, "--seed": seed}
    results = run.head("gap", identity, arguments, notes) | {
        "unit": compared.unit,
        "summary": compared.summary(),
        "joints": compared.joints(),
        "logs": [log | {"disagrees": bool(own)} for log, own in zip(by_log, far_off(by_log, "nominal"), strict=True)],
        "worst_windows": compared.worst_windows(),
        "trace": compared.trace(),
    }
    if folder:
        folder.write(results, files_of(results, {}))
    return results
