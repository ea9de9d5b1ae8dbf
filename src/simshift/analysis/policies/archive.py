"""Stable-Baselines3 policies, from an archive or from a model in memory. Loading an archive runs code from it."""

import hashlib
import inspect
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Dict

from simshift.analysis.policies.normalization import find_statistics, read_statistics, was_normalized
from simshift.formats.document import read_bytes
from simshift.spec.capacity import MOST_POLICY_BYTES
from simshift.spec.errors import ShiftError, ShiftWarning, import_extra, located, warn

# Only training needs these attributes. A schedule that another Python version saved may also fail to load.
_UNUSED = ("lr_schedule", "learning_rate", "clip_range", "clip_range_vf", "delta_std", "delta_std_schedule")


class Sb3Policy:
    """A Stable-Baselines3 policy of any algorithm, with the statistics by which its observations were normalised."""

    batched = True
    # The packages whose versions may change its actions.
    libraries = ("stable_baselines3", "sb3_contrib", "torch")

    def __init__(self, policy: Any, normalize: Any = None, digest: str | None = None) -> None:
        self._policy, self._normalize, self.digest = policy, normalize, digest
        self.trained_actions = policy.action_space

    @property
    def takes_action_masks(self) -> bool:
        """Whether it chooses only among the actions that the task allows, as MaskablePPO does."""
        return "action_masks" in inspect.signature(self._policy.predict).parameters

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> Any:
        """Return the actions, and the state of a recurrent policy."""
        space = self._policy.observation_space
        if isinstance(observation, Mapping):
            given: Any = {key: np.shape(part)[1:] for key, part in observation.items()}
        else:
            given = np.shape(observation)[1:]
        if not _fits(_shapes(space), given):
            raise ShiftError(
                f"it takes observations of shape {_shapes(space)}, but the task's have {given}. If it trained with "
                "VecFrameStack, give a task card with 'observation: {frames: N, padding: zero}'. For other wrappers, "
                "register a task that has their Gymnasium equivalents"
            )
        if self._normalize is not None:
            observation = self._normalize.normalize_obs(observation)
        masks = {"action_masks": action_masks} if action_masks is not None and self.takes_action_masks else {}
        return self._policy.predict(observation, state, episode_start, deterministic, **masks)


def from_model(model: Any) -> Sb3Policy:
    """Return the policy of a model in memory, with the statistics of the model's own environment."""
    if model.get_env() is None and was_normalized(vars(model)):
        warn(
            ShiftWarning(
                "this model trained under VecNormalize, but was loaded without it, and so gets raw observations. "
                "Give its files instead, as in model.zip+stats.pkl, or load it with env=VecNormalize.load(...)."
            )
        )
    return Sb3Policy(model.policy, model.get_vec_normalize_env())


def load_archive(path: Path, statistics: str | None = None) -> Sb3Policy:
    """Load a `.zip` archive.

    `statistics` is the path of its `VecNormalize` file, or "none". By default the archive's folder is searched.
    """
    with located(str(path)):
        digest = hashlib.sha256(read_bytes(path, MOST_POLICY_BYTES))
        policy, attributes = _read_policy(path)
        if statistics is None:
            found = find_statistics(path, attributes)
        else:
            found = None if statistics == "none" else Path(statistics).expanduser()
    if found is None:
        return Sb3Policy(policy, None, digest.hexdigest())
    normalize, content = read_statistics(found)
    if not _fits(shape := _shapes(normalize.observation_space), _shapes(policy.observation_space)):
        raise ShiftError(
            f"{found}: these statistics are for observations of shape {shape}, but the model's shape differs"
        )
    digest.update(content)
    return Sb3Policy(policy, normalize, digest.hexdigest())


def _read_policy(path: Path) -> tuple[Any, dict[str, Any]]:
    """Return an archive's policy, and the attributes of its model."""
    save_util = import_extra("stable_baselines3.common.save_util", "sb3")
    # The reader warns if it cannot load an attribute. Show these warnings only if building the policy fails.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            data, params, _ = save_util.load_from_zip_file(path, device="cpu", custom_objects=dict.fromkeys(_UNUSED))
        except ModuleNotFoundError as error:
            raise ShiftError(
                f"this Stable-Baselines3 archive needs the module {error.name!r}. Install it, or run in its folder"
            ) from None
        except Exception as error:
            raise ShiftError(f"not an archive from a Stable-Baselines3 model's save() ({error!r})") from None
    try:
        policy_class = data["policy_class"]
        options: dict[str, Any] = {"use_sde": True} if data.get("use_sde") else {}
        options |= {key: value for key, value in data["policy_kwargs"].items() if key != "device"}
        # The policies of ARS have no optimizer, and so take no learning rate.
        is_ars = any(base.__name__ == "ARSPolicy" for base in policy_class.__mro__)
        policy = policy_class(
            data["observation_space"], data["action_space"], *[lambda _: 0.0] * (not is_ars), **options
        )
        policy.load_state_dict(params["policy"])
    except Exception as error:
        causes = "; ".join([repr(error), *(str(warning.message) for warning in caught)])
        raise ShiftError(f"the policy in this Stable-Baselines3 archive cannot be built ({causes})") from None
    return policy, data


def _shapes(space: Any) -> Any:
    return {key: part.shape for key, part in space.items()} if isinstance(space, Dict) else space.shape


def _fits(first: Any, second: Any) -> bool:
    """Whether two shapes, or dicts of them, are equal. An image may have its channels first or last."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_fits(first[key], second[key]) for key in first)
    return isinstance(first, tuple) and isinstance(second, tuple) and sorted(first) == sorted(second)
