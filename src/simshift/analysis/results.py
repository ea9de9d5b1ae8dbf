"""Builds the content of `results.json` and `episodes.csv` from episodes, and loads stored results."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from simshift.analysis.episode import Episode
from simshift.analysis.metrics import condition_metrics, normalize, summary_metrics
from simshift.analysis.stored_files import RESULTS
from simshift.formats.document import FilePath, check_format, read_bytes
from simshift.formats.grid import LABELS, Condition
from simshift.spec.capacity import MOST_POLICY_BYTES
from simshift.spec.errors import ShiftError, located

FORMAT = 1
# A spreadsheet treats a cell as a formula if it starts with one of these characters.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

_KEYS = {"format": int, "fingerprint": str, "seed": int, "versions": dict}
# The kinds of results that compare a model with logs, and have no policy.
OF_LOGS = ("fit", "gap")

# Episodes by policy and condition.
Played = Mapping[str, Mapping[str, Sequence[Episode]]]


def condition_result(
    condition: Condition, episodes: Sequence[Episode], reference: tuple[float, float] | None
) -> dict[str, Any]:
    """Return one condition's entry. `reference` holds the returns that score 0 and 100."""
    returns = [episode.total_reward for episode in episodes]
    successes = [episode.success for episode in episodes if episode.success is not None]
    result = condition_metrics(returns, successes=successes)
    if len(successes) == len(returns):
        result["successes"] = successes
    if reference is not None:
        result["score"] = 100 * normalize(result["return_mean"], *reference)
    result["episode_length_mean"] = float(np.mean([episode.length for episode in episodes]))
    result["fall_rate"] = float(np.mean([episode.terminated for episode in episodes]))
    result["metrics"] = {
        key: float(np.mean([episode.metrics[key] for episode in episodes if key in episode.metrics]))
        for key in dict.fromkeys(key for episode in episodes for key in episode.metrics)
    }
    return {**condition.labels, **result, "returns": returns}


def policy_result(conditions: dict[str, dict[str, Any]], baseline: str | None) -> dict[str, Any]:
    """Return one policy's entry: its conditions, a summary of each axis, and a summary of all except `baseline`."""
    axes = {}
    for axis in dict.fromkeys(result["axis"] for result in conditions.values() if "axis" in result):
        members = {name: result for name, result in conditions.items() if result.get("axis") == axis}
        severities = {name: result["severity"] for name, result in members.items() if "severity" in result}
        axes[axis] = _summary(members, severities)
    summarised = {name: result for name, result in conditions.items() if name != baseline}
    return {"summary": _summary(summarised, None), "axes": axes, "conditions": conditions}


def _summary(conditions: dict[str, dict[str, Any]], severities: dict[str, float] | None) -> dict[str, float]:
    summary = summary_metrics(conditions, severities)
    played = [result for result in conditions.values() if "skipped" not in result]
    if played and all("score" in result for result in played):
        summary["score"] = float(np.mean([result["score"] for result in played]))
    return summary


def episodes_csv(conditions: Mapping[str, Condition], played: Played, first_seed: int) -> str:
    """Return a row for each episode, with a column for each shift's draw."""
    outcomes = ["episode", "seed", "return", "length", "terminated", "success", "format"]
    labels = dict.fromkeys(
        label for by_condition in played.values() for episodes in by_condition.values() for label in episodes[0].draws
    )
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["policy", "condition", *LABELS, *outcomes, *(f"draw:{label}" for label in labels), "diverged"])
    for policy, by_condition in played.items():
        for name, condition in conditions.items():
            identifiers = [policy, name, *(getattr(condition, label) for label in LABELS)]
            for episode in by_condition.get(name, ()):
                success = None if episode.success is None else int(episode.success)
                outcome = [episode.seed, episode.total_reward, episode.length, int(episode.terminated), success, FORMAT]
                draws = [
                    json.dumps(draw) if isinstance(draw, list) else draw for draw in map(episode.draws.get, labels)
                ]
                row = [*identifiers, episode.seed - first_seed, *outcome, *draws, int(episode.diverged)]
                writer.writerow(map(as_text, row))
    return text.getvalue()


def as_text(cell: Any) -> Any:
    """Escape a CSV cell that a spreadsheet would treat as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell


def load_results(source: FilePath) -> tuple[dict[str, Any], Path]:
    """Read a study's `results.json`, given the file or its folder. Return the content and the folder."""
    path = Path(source).expanduser()
    path = path if path.is_file() else path / RESULTS
    if not path.exists():
        raise ShiftError(
            f"{source} holds no finished study; run one with --out {source}, or run the unfinished one again"
        )
    with located(str(path)):
        try:
            results = json.loads(read_bytes(path, MOST_POLICY_BYTES))
        except (RecursionError, ValueError) as error:
            raise ShiftError(f"not a study's results ({error})") from None
        results = results if isinstance(results, dict) else {}
        check_format(results.get("format"), FORMAT)
        keys = _KEYS | ({} if results.get("kind") in OF_LOGS else {"card": dict, "policies": dict})
        if not all(isinstance(results.get(key), kind) for key, kind in keys.items()):
            raise ShiftError(f"not a study's results, which have the keys {list(keys)}")
    # Results of earlier releases have no kind. They are always evaluations.
    return {"kind": "evaluate", **results}, path.parent
