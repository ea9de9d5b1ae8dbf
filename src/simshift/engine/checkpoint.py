"""Checkpoints: the engine's state as plain data that both JSON and pickle can store."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from simshift.engine.arrays import Arrays, ShiftState
from simshift.spec.errors import ShiftError

FORMAT = 1


def save_state(parts: Mapping[str, Arrays]) -> dict[str, Any]:
    """Return a checkpoint of some groups of arrays, each under its key."""
    saved = {key: {name: _to_json_list(getattr(part, name)) for name in part.names} for key, part in parts.items()}
    return {"format": FORMAT, "parts": saved}


def world_of(state: Mapping[str, Any], world: int) -> dict[str, Any]:
    """Return the checkpoint of one world in a checkpoint of many."""
    parts = state["parts"].items()
    saved = {key: {name: rows[world : world + 1] for name, rows in part.items()} for key, part in parts}
    return {"format": FORMAT, "parts": saved}


def _to_json_list(array: np.ndarray) -> Any:
    """Convert an array to lists. JSON has no NaN or infinity, so these become `None`, `"inf"` and `"-inf"`.

    NumPy converts all three back to floats.
    """
    if np.isfinite(array).all():
        return array.tolist()
    listed = array.astype(object)
    listed[np.isnan(array)], listed[array == np.inf], listed[array == -np.inf] = None, "inf", "-inf"
    return listed.tolist()


def load_state(parts: Mapping[str, Arrays], state: Any) -> None:
    """Load a checkpoint. If it does not fit, raise `ShiftError` and change nothing."""
    for part, name, values in check_state(parts, state):
        setattr(part, name, values)


def check_state(parts: Mapping[str, Arrays], state: Any) -> list[tuple[Arrays, str, np.ndarray]]:
    """Return each array of a checkpoint with its group and its name. Raise `ShiftError` if one does not fit."""
    if not isinstance(state, Mapping) or state.get("format") != FORMAT or not isinstance(state.get("parts"), Mapping):
        raise ShiftError(f"expected what state_dict returns, in format {FORMAT}")
    if state["parts"].keys() != parts.keys():
        differing = sorted(state["parts"].keys() ^ parts.keys())
        raise ShiftError(f"the state was saved with other shifts or another seed; these differ: {differing}")
    loaded = []
    for key, part in parts.items():
        saved = _with_external_samples(part, state["parts"][key])
        for name in part.names:
            try:
                values = np.array(saved[name], dtype=getattr(part, name).dtype)
            except (KeyError, TypeError, ValueError, OverflowError):
                raise ShiftError(f"the state is damaged: {key!r} has no valid {name!r}") from None
            shape = part.shape_for(name, values)
            if values.shape != shape and (values.size or math.prod(shape)):
                raise ShiftError(
                    f"the state was saved with other worlds or entities: {name!r} of {key!r} has shape "
                    f"{values.shape}, not {shape}"
                )
            loaded.append((part, name, values.reshape(shape)))
    return loaded


def _with_external_samples(part: Arrays, saved: Any) -> Any:
    """Reconcile the saved array `supplied` with the shift's current state.

    A shift has that array only while a generator supplies its draws. A generator may have been added or removed since
    the checkpoint was saved.
    """
    if not isinstance(saved, Mapping):
        return saved
    if "supplied" in part.names:
        return {"supplied": np.full_like(part.supplied, np.nan), **saved}
    if "supplied" in saved and isinstance(part, ShiftState) and part.holder_title:
        raise ShiftError(
            f"the state holds external samples that {part.holder_title} keeps from episode to episode; "
            "call ExternalSamples(...).use(generator) before load_state_dict"
        )
    return saved
