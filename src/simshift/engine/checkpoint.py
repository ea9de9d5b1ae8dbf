"""The engine's state as plain data, which JSON and pickle both hold."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from simshift.spec.errors import ShiftError

FORMAT = 1


def save_state(holders: Mapping[str, Any]) -> dict[str, Any]:
    """Copy out the arrays that each holder names in its `STATE`."""
    parts = {key: {name: _listed(getattr(holder, name)) for name in holder.STATE} for key, holder in holders.items()}
    return {"format": FORMAT, "parts": parts}


def _listed(array: np.ndarray) -> Any:
    """JSON has neither NaN nor infinity. They become `None`, `"inf"` and `"-inf"`, which NumPy reads back."""
    if np.isfinite(array).all():
        return array.tolist()
    listed = array.astype(object)
    listed[np.isnan(array)], listed[array == np.inf], listed[array == -np.inf] = None, "inf", "-inf"
    return listed.tolist()


def load_state(holders: Mapping[str, Any], state: Any) -> None:
    """Copy a saved state back in. If it does not fit, raise `ShiftError` and change nothing."""
    for holder, name, values in check_state(holders, state):
        setattr(holder, name, values)


def check_state(holders: Mapping[str, Any], state: Any) -> list[tuple[Any, str, np.ndarray]]:
    """Return each holder's arrays from a saved state, or raise `ShiftError` if it does not fit."""
    if not isinstance(state, Mapping) or state.get("format") != FORMAT or not isinstance(state.get("parts"), Mapping):
        raise ShiftError(f"expected what state_dict returns, in format {FORMAT}")
    if state["parts"].keys() != holders.keys():
        differing = sorted(state["parts"].keys() ^ holders.keys())
        raise ShiftError(f"the state was saved with other shifts or another seed; these differ: {differing}")
    loaded = []
    for key, holder in holders.items():
        part = _with_external_samples(holder, state["parts"][key])
        for name in holder.STATE:
            array = getattr(holder, name)
            try:
                values = np.array(part[name], dtype=array.dtype)
            except (KeyError, TypeError, ValueError, OverflowError):
                raise ShiftError(f"the state is damaged: {key!r} has no valid {name!r}") from None
            if name in getattr(holder, "RESIZABLE", ()) and values.ndim == array.ndim:
                array = np.empty((len(array), values.shape[1], *array.shape[2:]))
            if name in (optional := getattr(holder, "optional_state", {})):
                array = np.empty(optional[name] if values.size else 0)
            if values.shape != array.shape and (values.size or array.size):
                raise ShiftError(
                    f"the state was saved with other worlds or entities: {name!r} of {key!r} has shape "
                    f"{values.shape}, not {array.shape}"
                )
            loaded.append((holder, name, values.reshape(array.shape)))
    return loaded


def _with_external_samples(holder: Any, part: Any) -> Any:
    """A shift's state has the array `supplied` only while a generator serves it, at saving or at loading."""
    if not isinstance(part, Mapping):
        return part
    if "supplied" in holder.STATE:
        return {"supplied": np.full_like(holder.supplied, np.nan), **part}
    if "supplied" in part and holder.drawn.resample != "episode":
        raise ShiftError(
            f"the state holds external samples that {holder.shift.title} keeps from episode to episode; "
            "call ExternalSamples(...).use(generator) before load_state_dict"
        )
    return part
