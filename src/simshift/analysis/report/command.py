"""`report`: turns stored results into an HTML page, and into files for a paper."""

import base64
import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from simshift.analysis import drawing
from simshift.analysis.report import audit, by_metric, evaluation, fit, fit_pictures, searches
from simshift.analysis.report.export import as_csv, as_latex
from simshift.analysis.report.parts import Section
from simshift.analysis.results import OF_LOGS, load_results
from simshift.analysis.stored_files import FILM, MARGINS, PLOT, REPORT
from simshift.formats.document import FilePath
from simshift.formats.files import make_folder, write_atomically
from simshift.spec.errors import ShiftError

Results = Mapping[str, Any]
# For each kind of study: the function that describes its results, and the function that draws them.
_KINDS: dict[str, tuple[Callable[[Results], Section], Callable[[Section, Results], None]]] = {
    "evaluate": (evaluation.describe, evaluation.illustrate),
    "limits": (searches.describe_limits, searches.illustrate_limits),
    "sensitivity": (searches.describe_sensitivity, searches.illustrate_sensitivity),
    "worst-case": (searches.describe_worst_case, searches.illustrate_worst_case),
    "evaluate by metric": (by_metric.describe, by_metric.illustrate),
    "audit": (audit.describe, audit.illustrate),
    "fit": (fit.describe_fit, fit_pictures.illustrate),
    "gap": (fit.describe_gap, fit_pictures.illustrate),
}
_MARK = b'<meta name="generator" content="simshift report, format 1">'
COMPARISON = "simshift-report.html"


def report(
    results: FilePath | Sequence[FilePath], out: FilePath | None = None, *, export: FilePath | None = None
) -> Path:
    """Write the report on one or more studies, and return its path.

    Evaluations of one task on the same grid and seeds become one paired comparison. Other studies get a section each.

    Args:
        results: The studies' folders.
        out: The page to write. The default is `report.html` in the study's folder, or `simshift-report.html` for
            several studies.
        export: A folder for each figure as PDF and SVG, and each table as LaTeX and CSV.
    """
    paths = [results] if isinstance(results, str | os.PathLike) else list(results)
    if not paths:
        raise ShiftError("there is nothing to report on; give the folder of at least one study")
    studies, folders = zip(*map(load_results, paths), strict=True)
    target = Path(out).expanduser() if out is not None else folders[0] / REPORT if len(paths) == 1 else Path(COMPARISON)
    if target.is_dir():
        target /= REPORT
    if target.exists() and _MARK not in target.read_bytes()[:1000]:
        raise ShiftError(
            f"{target} is no report of ours, so simshift does not overwrite it; choose another file with --out"
        )
    films = [(folder / FILM).read_bytes() if (folder / FILM).is_file() else None for folder in folders]
    try:
        sections = _sections(studies, [f"{folder.resolve().name}" for folder in folders], films)
        files = {target: _page(sections)}
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise ShiftError(
            f"the results in {', '.join(map(str, paths))} are damaged ({error!r}); run the study again"
        ) from None
    if export is not None:
        files |= {Path(export).expanduser() / name: content for name, content in _exported(sections).items()}
    for folder in {path.parent for path in files}:
        make_folder(folder)
    write_atomically(files)
    return target


def describe(results: Results) -> Section:
    """Return the section on a study's results, without pictures."""
    return _KINDS[_kind_of(results)][0](results)


def _kind_of(results: Results) -> str:
    return "evaluate by metric" if "grid" in results and "metric" in results else results["kind"]


def files_of(results: Results, others: Mapping[str, bytes]) -> dict[str, bytes]:
    """Return the report of a new study and its main plot, if it has one. The keys are file names, as in `others`."""
    sections = _sections([results], [""], [others.get(FILM)])
    # Render the page first, as `report` does. The order matters, because each save changes a figure's layout a little.
    files = {REPORT: _page(sections)}
    plot = {"evaluate": PLOT, "audit": MARGINS}.get(results["kind"])
    return files | ({plot: drawing.saved(sections[0].pictures[0].figure, "png")} if plot else {})


def _sections(studies: Sequence[Results], labels: Sequence[str], films: Sequence[bytes | None]) -> list[Section]:
    labels = [label if labels.count(label) == 1 else f"{label} ({at})" for at, label in enumerate(labels, 1)]
    groups: dict[str, list[int]] = {}
    for position, study in enumerate(studies):
        # Pair evaluations only if the task was the same. Its model or code may have been edited between them.
        task = {name: digest for name, digest in study.get("inputs", {}).items() if name.startswith("the task's")}
        settings = [
            study.get(key) for key in ("card", "grid", "seed", "episodes", "baseline", "metric", "higher_is_better")
        ]
        episodes = [task, settings] if "grid" in study else position
        groups.setdefault(json.dumps(episodes, sort_keys=True, default=repr), []).append(position)
    sections = []
    for group in groups.values():
        members = [studies[position] for position in group]
        whole = evaluation.merged(members, [labels[at] for at in group]) if "grid" in members[0] else members[0]
        sections.append(section := describe(whole))
        section.studies, section.film = members, films[group[0]] if section.film_caption else None
        with drawing.plot_style():
            _KINDS[_kind_of(whole)][1](section, whole)
    return sections


def _page(sections: Sequence[Section]) -> bytes:
    def embedded(content: bytes, kind: str) -> str:
        return f"data:{kind};base64,{base64.b64encode(content).decode()}"

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "svg": lambda picture: embedded(drawing.saved(picture.figure, "svg"), "image/svg+xml"),
        "gif": lambda content: embedded(content, "image/gif"),
        "csv": lambda table: embedded(as_csv(table), "text/csv"),
        "latex": lambda table: embedded(as_latex(table), "text/plain"),
    }
    template = environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    tasks = list(dict.fromkeys(section.studies[0].get("title", section.studies[0]["task"]) for section in sections))
    return template.render(sections=sections, tasks=tasks, of_logs=OF_LOGS).encode(errors="replace")


def _exported(sections: Sequence[Section]) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for number, section in enumerate(sections, 1):
        prefix = f"{number}-" * (len(sections) > 1)
        for picture in section.pictures:
            files |= {f"{prefix}{picture.name}.{kind}": drawing.saved(picture.figure, kind) for kind in ("pdf", "svg")}
        for table in section.tables:
            files |= {f"{prefix}{table.name}.csv": as_csv(table), f"{prefix}{table.name}.tex": as_latex(table)}
    return files
