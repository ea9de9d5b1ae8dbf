"""Finds the `VecNormalize` statistics with which a Stable-Baselines3 model was trained.

An archive does not record whether `VecNormalize` was used. It does store two observations. `_last_obs` is the last
observation as the policy saw it. `_last_original_obs` depends on the algorithm:

- An on-policy model has it only if `VecNormalize` was used.
- An off-policy model always has it. With `VecNormalize`, it is `_last_obs` before normalisation. Without
  `VecNormalize`, it is the observation of the previous step.
"""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from simshift.formats.document import read_bytes
from simshift.spec.capacity import MOST_POLICY_BYTES
from simshift.spec.errors import ShiftError, ShiftWarning, located, warn

# A file with one of these names could belong to any model in the folder.
_SHARED_NAMES = ("vecnormalize", "vec_normalize")
# The tolerance is in standard deviations. It is needed because a checkpoint's statistics are one step newer than its
# observations.
_TOLERANCE = 0.05


def was_normalized(model: Mapping[str, Any]) -> bool | None:
    """Return whether a model saw normalised observations, or `None` if its attributes do not show that."""
    seen, original = model.get("_last_obs"), model.get("_last_original_obs")
    if original is None or "buffer_size" not in model:
        return original is not None
    if seen is None:
        return None
    space, is_unknown = model["observation_space"], False
    for key, after in _parts(seen).items():
        before, part = _parts(original)[key], space if key is None else space[key]
        if not isinstance(part, Box) or after.shape != before.shape or np.array_equal(after, before):
            continue
        # VecNormalize returns 32-bit floats, whatever it is given.
        if after.dtype != before.dtype or (_is_within(before, part) and not _is_within(after, part)):
            return True
        is_unknown |= after.dtype == np.float32
    return None if is_unknown else False


def find_statistics(path: Path, model: Mapping[str, Any]) -> Path | None:
    """Return the file of statistics that belongs to the archive at `path`, or `None` if it needs none."""
    normalized = was_normalized(model)
    if normalized is False:
        return None
    checkpoint = re.sub(r"_(\d+_steps)$", r"_vecnormalize_\1", path.stem)
    names = [path.stem, checkpoint, f"{path.stem}_vecnormalize", f"{path.stem}/vecnormalize", *_SHARED_NAMES]
    name = next((name for name in names if _holds_statistics(path.parent / f"{name}.pkl")), None)
    if name is None:
        if normalized:
            raise ShiftError(
                f"this model trained under VecNormalize, but its folder has no statistics in {path.stem}.pkl or "
                f"vecnormalize.pkl. Write {path.name}+stats.pkl to name their file, or {path.name}+none to use none"
            )
        return None
    found = path.parent / f"{name}.pkl"
    if name not in _SHARED_NAMES or _reproduces(read_statistics(found)[0], model):
        return found
    doubt = f"{found.name} beside it does not reproduce the model's last observation, so it may be another run's"
    if not normalized:
        raise ShiftError(f"{doubt}. Write {path}+{found} to use it, or {path}+none if the model had no VecNormalize")
    if any(other != path for other in path.parent.glob("*.zip")):
        warn(
            ShiftWarning(
                f"{path}: {doubt}. It is used anyway. Write {path}+{found} to confirm that, or name another file."
            )
        )
    return found


def read_statistics(path: Path) -> tuple[Any, bytes]:
    """Return the `VecNormalize` in a file, and the file's content. This runs code from the file."""
    with located(str(path)):
        content = read_bytes(path, MOST_POLICY_BYTES)
        try:
            normalize = pickle.loads(content)
            _ = normalize.observation_space, normalize.normalize_obs
        except Exception:
            raise ShiftError("not a file from VecNormalize's save()") from None
    # VecNormalize drops these attributes when it is saved, but needs them to be pickled again.
    vars(normalize).update(class_attributes={}, returns=None)
    return normalize, content


def _holds_statistics(path: Path) -> bool:
    """Whether a file exists and is not a replay buffer, which is often saved under the model's name too.

    Only the first bytes are read, because a pickle begins with the name of its class.
    """
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b"buffer" not in file.read(100).lower()


def _reproduces(normalize: Any, model: Mapping[str, Any]) -> bool:
    """Whether the statistics turn the model's last raw observation into the observation that its policy saw."""
    try:
        raw = model["_last_original_obs"] if "buffer_size" in model else normalize.old_obs
        expected, seen = _parts(normalize.normalize_obs(raw)), _parts(model["_last_obs"])
        return all(np.allclose(expected[key], seen[key], rtol=_TOLERANCE, atol=_TOLERANCE) for key in seen)
    except (AssertionError, AttributeError, LookupError, TypeError, ValueError):
        return False


def _parts(observation: Any) -> Mapping[Any, np.ndarray]:
    return observation if isinstance(observation, Mapping) else {None: np.asarray(observation)}


def _is_within(observations: np.ndarray, space: Box) -> bool:
    return all(observation in space for observation in observations)
