"""Stable-Baselines3's policies, from its archives or from a model in memory. Loading an archive runs code from it."""

import hashlib
import pickle
import re
from pathlib import Path
from typing import Any

from simshift.formats.document import read_bytes
from simshift.spec.capacity import MOST_POLICY_BYTES
from simshift.spec.errors import ShiftError, import_extra, located

# Only training needs these, and a schedule from another Python may not even load.
_UNUSED = ("lr_schedule", "learning_rate", "clip_range", "clip_range_vf")


class Sb3Policy:
    """A Stable-Baselines3 policy of any algorithm, with the statistics by which its observations were normalised."""

    batched = True

    def __init__(self, policy: Any, normalize: Any = None, digest: str | None = None) -> None:
        self._policy, self._normalize, self.digest = policy, normalize, digest
        self.trained_actions = policy.action_space

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> Any:
        """Return the actions, and the state of a recurrent policy."""
        theirs = self._policy.observation_space.shape
        if theirs is not None and sorted(observation.shape[1:]) != sorted(theirs):
            raise ShiftError(f"it takes observations of shape {theirs}, but the task's have {observation.shape[1:]}")
        if self._normalize is not None:
            observation = self._normalize.normalize_obs(observation)
        return self._policy.predict(observation, state, episode_start, deterministic)


def load_archive(path: Path, statistics: str | None = None) -> Sb3Policy:
    """Read a `.zip`. `statistics` is the path of its `VecNormalize`, or "none"; by default it is looked for."""
    save_util = import_extra("stable_baselines3.common.save_util", "sb3")
    with located(str(path)):
        digest = hashlib.sha256(read_bytes(path, MOST_POLICY_BYTES))
        try:
            data, params, _ = save_util.load_from_zip_file(path, device="cpu", custom_objects=dict.fromkeys(_UNUSED))
            options = {"use_sde": True} if data.get("use_sde") else {}
            options |= {key: value for key, value in data["policy_kwargs"].items() if key != "device"}
            policy = data["policy_class"](data["observation_space"], data["action_space"], lambda _: 0.0, **options)
            policy.load_state_dict(params["policy"])
        except Exception as error:
            raise ShiftError(f"not an archive from a Stable-Baselines3 model's save() ({error!r})") from None
        # Only a model that trained under VecNormalize has kept an observation from before it.
        if statistics is None and data.get("_last_original_obs") is not None:
            statistics = str(_find_statistics(path))
    if statistics in (None, "none"):
        return Sb3Policy(policy, None, digest.hexdigest())
    with located(str(statistics)):
        content = read_bytes(Path(str(statistics)), MOST_POLICY_BYTES)
        digest.update(content)
        return Sb3Policy(policy, _normalizer(content, policy), digest.hexdigest())


def _find_statistics(path: Path) -> Path:
    checkpoint = re.sub(r"_(\d+_steps)$", r"_vecnormalize_\1", path.stem)
    names = [path.stem, checkpoint, f"{path.stem}_vecnormalize", f"{path.stem}/vecnormalize"]
    for name in (*names, "vecnormalize", "vec_normalize"):
        if (found := path.parent / f"{name}.pkl").is_file():
            return found
    raise ShiftError(
        f"this model trained under VecNormalize, whose statistics are not beside it as {path.stem}.pkl or "
        f"vecnormalize.pkl. Name them, as in {path.name}+stats.pkl, or go without: {path.name}+none"
    )


def _normalizer(content: bytes, policy: Any) -> Any:
    try:
        normalize = pickle.loads(content)
        theirs, _ = normalize.observation_space, normalize.normalize_obs
    except Exception:
        raise ShiftError("not a file from VecNormalize's save()") from None
    if sorted(theirs.shape or ()) != sorted(policy.observation_space.shape or ()):
        raise ShiftError(f"these statistics are for observations of shape {theirs.shape}, and not this model's")
    # VecNormalize cannot be pickled again without these, which it drops when it is saved.
    vars(normalize).update(class_attributes={}, returns=None)
    return normalize
