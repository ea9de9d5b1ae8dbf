"""`fit`: from a robot's logs to the best values of its parameters, and to the ranges to train on."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from simshift.analysis.fit import findings, identifiability, outputs, ranges, search
from simshift.analysis.fit.comparison import Comparison
from simshift.analysis.fit.logs import Log
from simshift.analysis.fit.replay import Replay
from simshift.analysis.fit.run import Run, digest_of_log, noting_warnings
from simshift.analysis.fit.unknowns import Unknowns
from simshift.analysis.fit.usual import usual_shifts
from simshift.analysis.fit.windows import Windows, cut
from simshift.analysis.progress import progress_bar
from simshift.analysis.report.command import files_of
from simshift.analysis.source_code import simshift_digest
from simshift.analysis.stored_files import BOUNDS, FITTED, MODEL, RANGES, REPORT
from simshift.analysis.study.folder import Identity, ResultFolder
from simshift.analysis.study.inputs import digest_of
from simshift.formats.document import FilePath
from simshift.formats.shift_writer import to_yaml
from simshift.spec.checked import check_shifts
from simshift.spec.errors import ShiftError, ShiftWarning, warn
from simshift.spec.validation import check_whole

# Without logs for the test, one of this many windows is held out.
_HELD_OUT = 5
_USUAL_ITERATIONS = 15
_ROUGH = (
    "The model's solver stops after {} iterations, so its contacts are rough. The values are less sure than their "
    'intervals say. For a real robot, fit a copy with <option iterations="50" ls_iterations="50"/>.'
)


def fit(
    model: FilePath,
    logs: Any,
    *,
    vary: Any = None,
    test: Any = None,
    mapping: Any = None,
    horizon: float | None = None,
    windows: int | None = None,
    seed: int = 0,
    out: FilePath | None = None,
    overwrite: bool = False,
    num_threads: int | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Fit a model's parameters to a robot's logs, find the ranges to train on, and return the results.

    Args:
        model: An MJCF, a URDF or a robot card.
        logs: A log or a folder of logs, or a list of them.
        vary: What to fit: a shift file, shifts, or ranges such as `"dof_damping:=0:1"`. The ranges bound the search.
            The default is masses, damping, dry friction, armatures, gains, strength and delay.
        test: The logs that are held out. By default, every fifth window of `logs` is.
        mapping: What the logs' columns mean: a file, a mapping, texts such as `"time_unit=ms"`, or a list of these.
        horizon: The length of a window in seconds. The default is 0.5, or 0.1 for a robot that stands on contacts.
        windows: The most windows to fit. The default is 80, or 120 if they are short.
        seed: The seed of the draws with which the ranges are judged.
        out: The folder for the shift files, the model, the results and the report. A stopped fit resumes from it.
        overwrite: Fit again, and replace what the folder holds.
        num_threads: The number of physics threads. The default is one for each core.
        progress: Whether to show a progress bar on standard error.
    """
    notes: list[str] = []
    seed, most = check_whole("seed", seed), None if windows is None else check_whole("windows", windows, _HELD_OUT)
    with noting_warnings(notes):
        run = Run(model, logs, vary, mapping, horizon, num_threads)
        test_logs = run.load(test)
        training, held_out = _split(run, test_logs)
        fitted_windows = search.chosen_windows(training, most)
        unknowns = Unknowns(
            run.subject, check_shifts(usual_shifts(run.subject, training)) if vary is None else run.shifts
        )
        replay = Replay(run.subject, unknowns.ranged(unknowns.low, unknowns.high), run.threads)
        if replay.is_rough:
            warn(ShiftWarning(_ROUGH.format(run.subject.model.opt.iterations)))
        # If these values cannot be written, say so before the work.
        outputs.model_file(
            run.subject, replay.model_with(unknowns.draws(unknowns.values(np.full((1, len(unknowns)), 0.4))))
        )
    identity = run.identity({"kind": "fit", "seed": seed, "windows": most}, test_logs)
    names = [FITTED, RANGES, MODEL, *[BOUNDS] * (vary is None)]
    folder = None if out is None else _open_folder(out, identity, overwrite, names, [run.subject.path, vary, mapping])
    if folder and folder.finished and all((folder.path / name).exists() for name in (*names, REPORT)):
        return folder.finished
    arguments = {"": logs, "--test": test, "--vary": vary, "--map": mapping, "--horizon": horizon, "--windows": windows}
    results = run.head("fit", identity, arguments | {"--seed": seed}, notes)
    with ExitStack() as stack:
        header = {"installation": digest_of([results["versions"], simshift_digest()])}
        journal = folder and stack.enter_context(closing(folder.open_journal(header, lambda journal: True)))
        advance = stack.enter_context(progress_bar(_USUAL_ITERATIONS, progress, "steps"))

        def note(state: dict[str, Any], error: float) -> None:
            if journal:
                journal.amend_header({"search": state})
            advance(f"Fitting; usual error {1e3 * error:.3g}")

        saved = journal and (journal.header() or {}).get("search")
        problem, solution = search.search(replay, unknowns, fitted_windows, saved or None, note)
        known = identifiability.certainty(problem, solution)
        best = findings.rounded(unknowns, unknowns.values(known.point))
        ends = findings.rounded(
            unknowns, ranges.fit_ranges(replay, problem, solution, known, seed, lambda: advance("Trying ranges"))
        )
        advance("Replaying the held-out logs")
        models = {"nominal": (run.nominal, {}), "fitted": (replay, unknowns.draws(best[None]))}
        tested = Comparison(held_out, models, (replay, ranges.uniform_draws(unknowns, ends, seed + 1)))
        trained = Comparison(training, models)
    odd_logs = {run.logs[at].name for at in identifiability.logs_with_other_values(problem, solution)}
    others = [
        replace(own.spec, name=own.label) for own in run.declared if own.label not in {own.label for own in run.shifts}
    ]
    results |= {
        "unit": tested.unit,
        "held_out": "logs" if test_logs else "windows",
        "summary": tested.summary(),
        "training": trained.summary() | {"fitted_windows": len(fitted_windows)},
        "converged": bool(solution.is_converged),
        "only_noise_remains": bool(ranges.explains_all_but_noise(problem, solution)),
        "values": findings.described_values(unknowns, known, best, ends),
        "groups": [[unknowns.rows[at].name for at in group] for group in known.groups],
        "joints": tested.joints(),
        "logs": findings.judged_logs(trained, tested if test_logs else None, odd_logs),
        "worst_windows": trained.worst_windows(),
        "trace": tested.trace(),
        "fitted": [spec.to_dict() for spec in unknowns.fixed(best)],
        "shifts": [spec.to_dict() for spec in (*unknowns.ranged(*ends), *others)],
    }
    if folder:
        with noting_warnings(notes):
            text = outputs.checked_model_file(run, replay, models["fitted"][1], held_out)
        files = {
            FITTED: to_yaml(unknowns.fixed(best), ["The values that fit the logs best."]).encode(),
            RANGES: to_yaml([*unknowns.ranged(*ends), *others], outputs.range_comments(results)).encode(),
            BOUNDS: to_yaml(unknowns.ranged(unknowns.low, unknowns.high), ["The bounds of the search."]).encode(),
            MODEL: text.encode(),
        }
        folder.write(results, {name: files[name] for name in names} | files_of(results, {}))
    return results


def _split(run: Run, test_logs: Sequence[Log]) -> tuple[Windows, Windows]:
    """Return the windows to learn from, and those that are held out."""
    windows, digests = run.windows, {digest_of_log(log): log.name for log in run.logs}
    for log in (log for log in test_logs if digest_of_log(log) in digests):
        raise ShiftError(
            f"the test log {log.name} is also a training log ({digests[digest_of_log(log)]}); leave it out there"
        )
    if 0 < (count := int(windows.is_moving.sum())) < _HELD_OUT:
        raise ShiftError(
            f"the logs have only {count} windows of {run.horizon:g} s with motion, and a fit needs {_HELD_OUT}. Log a "
            "longer run, or give a shorter --horizon"
        )
    if test_logs:
        return windows, cut(run.subject, test_logs, run.horizon)
    places = np.where(windows.is_moving, windows.is_moving.cumsum(), (~windows.is_moving).cumsum())
    return windows[places % _HELD_OUT != 3], windows[places % _HELD_OUT == 3]


def _open_folder(
    out: FilePath, identity: Identity, overwrite: bool, names: Sequence[str], inputs: list[Any]
) -> ResultFolder:
    """Open the folder, unless that would lose one of the user's files."""
    folder = ResultFolder(out, identity, overwrite)
    items = [item for given in inputs for item in (given if isinstance(given, list | tuple) else [given])]
    paths = [Path(item).expanduser() for item in items if isinstance(item, str | os.PathLike)]
    for target in (folder.path / name for name in names if (folder.path / name).exists()):
        if any(os.path.isfile(path) and target.samefile(path) for path in paths):
            raise ShiftError(f"the fit would replace its own input {target}; choose another folder with --out")
        if not (folder.replaces or folder.finished):
            raise ShiftError(f"{target} exists; choose another folder with --out, or replace it with --overwrite")
    return folder
