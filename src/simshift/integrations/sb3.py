"""Lets Stable-Baselines3 train on simshift's vector environments, and exports its networks as simshift policies."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from simshift.analysis.mlp import MlpPolicy
from simshift.envs.layer import stack_of
from simshift.spec.errors import ShiftError, ShiftWarning, warn

# Attributes of a vector environment that hold a number for each world.
_PER_WORLD = ("dt", "frame_skip")
_CHECKPOINTS = ("state_dict", "load_state_dict")


class Bridge(VecEnv):
    """Wraps a Gymnasium vector environment as a Stable-Baselines3 `VecEnv`.

    The last `info` of an episode is passed on, with `terminal_observation` and `TimeLimit.truncated`. On the fast path,
    `info` is empty in all other steps. Filling a dict for each world and step would take longer than the physics.

    Off the fast path, `get_attr`, `set_attr` and `env_method` act on each world's own environment. `HerReplayBuffer`
    and `MaskablePPO` need that. On the fast path, these methods act on the vector environment.

    Args:
        envs: A vector environment made with `autoreset_mode="SameStep"`, the mode that Stable-Baselines3 uses.
    """

    def __init__(self, envs: VectorEnv) -> None:
        if not isinstance(envs, VectorEnv):
            raise ShiftError(f"Bridge needs a vector environment from make_robust_vec, got {type(envs).__name__}")
        mode = getattr(envs.unwrapped, "autoreset_mode", envs.metadata.get("autoreset_mode"))
        if mode != AutoresetMode.SAME_STEP:
            raise ShiftError(
                "Stable-Baselines3 resets in the same step; make the worlds with autoreset_mode='SameStep'"
            )
        if isinstance(actions := envs.single_action_space, Box) and not actions.is_bounded():
            warn(
                ShiftWarning(
                    "Stable-Baselines3's algorithms need bounded actions, but this task's are not. "
                    "In a robot card, give 'action' a 'clip'"
                )
            )
        self.envs = envs
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)

    def reset(self) -> Any:
        if any(options != self._options[0] for options in self._options):
            raise ShiftError("the worlds are reset together; give set_options one dict for all worlds")
        observations, info = self.envs.reset(seed=self._seeds[0], options=self._options[0] or None)
        self.reset_infos = [_of_world(info, world) for world in range(self.num_envs)]
        self._reset_seeds()
        self._reset_options()
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        observations, rewards, terminated, truncated, info = self.envs.step(self._actions)
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        # For a world whose episode has ended, these entries come from its reset.
        latest = {key: values for key, values in info.items() if key not in ("final_obs", "final_info")}
        if isinstance(self.envs.unwrapped, SyncVectorEnv):
            infos = [_of_world(latest, world) | {"TimeLimit.truncated": False} for world in range(self.num_envs)]
        for world in (terminated | truncated).nonzero()[0]:
            self.reset_infos[world] = _of_world(latest, world)
            infos[world] = _of_world(info.get("final_info", {}), world) | {
                "terminal_observation": info["final_obs"][world],
                "TimeLimit.truncated": not terminated[world],
            }
        return observations, rewards, terminated | truncated, infos

    def close(self) -> None:
        self.envs.close()

    def get_images(self) -> list[Any]:
        if self.render_mode != "rgb_array":
            return [None] * self.num_envs
        return list(self.envs.render() or ())

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        worlds = list(self._get_indices(indices))
        # Stable-Baselines3 always asks for this. Asking the members would tie them to this process.
        if attr_name == "render_mode":
            return [self.envs.render_mode] * len(worlds)
        if self._members_have(attr_name):
            return [self._members[world].get_wrapper_attr(attr_name) for world in worlds]
        owner = self._owner_of(attr_name)
        value = getattr(owner, attr_name)
        if attr_name in _PER_WORLD and np.shape(value) == (self.num_envs,):
            return [value[world] for world in worlds]
        return [value] * len(worlds)

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        if self._members and (self._members_have(attr_name) or not hasattr(self.envs, attr_name)):
            for world in self._get_indices(indices):
                self._members[world].set_wrapper_attr(attr_name, value)
            return
        self._require_all_worlds(indices)
        template = getattr(self.envs.unwrapped, "template", None)
        if attr_name in _PER_WORLD or (hasattr(template, attr_name) and not hasattr(self.envs, attr_name)):
            raise ShiftError(
                f"on the fast path, setting {attr_name!r} would not reach the worlds; "
                "give the task's arguments to make_robust_vec instead"
            )
        setattr(self._owner_of(attr_name) if self.has_attr(attr_name) else self.envs, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        # One checkpoint covers all worlds, so the vector environment's method has priority.
        is_shared = method_name in _CHECKPOINTS and hasattr(self.envs, method_name)
        if self._members_have(method_name) and not is_shared:
            return [method(*args, **kwargs) for method in self.get_attr(method_name, indices)]
        method = getattr(self._owner_of(method_name), method_name)
        self._require_all_worlds(indices)
        return [method(*args, **kwargs)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        # All members are built alike, and reaching for the others would tie them to this process.
        first = vars(self.envs.unwrapped).get("envs", [None])[0]
        is_wrapped = first is not None and any(isinstance(layer, wrapper_class) for layer in stack_of(first))
        return [is_wrapped for _ in self._get_indices(indices)]

    @property
    def _members(self) -> Sequence[Any]:
        """The single environment of each world. The fast path has none."""
        return getattr(self.envs.unwrapped, "envs", ())

    def _members_have(self, name: str) -> bool:
        return bool(self._members) and self._members[0].has_wrapper_attr(name)

    def _owner_of(self, name: str) -> Any:
        """Return the outermost vector environment that has an attribute, or else the fast path's batched task."""
        for owner in (*stack_of(self.envs), getattr(self.envs.unwrapped, "task", None)):
            if hasattr(owner, name):
                return owner
        raise AttributeError(f"neither the vector environment nor its task has the attribute {name!r}")

    def _require_all_worlds(self, indices: Any) -> None:
        if len(set(self._get_indices(indices))) != self.num_envs:
            raise ShiftError("the worlds share one environment, so this call must apply to all of them; drop 'indices'")


def _of_world(info: dict[str, Any], world: int) -> dict[str, Any]:
    return {
        key: _of_world(values, world) if isinstance(values, dict) else values[world]
        for key, values in info.items()
        if f"_{key}" in info and info[f"_{key}"][world]
    }


def export_policy(model: Any, normalize: VecNormalize | None = None) -> MlpPolicy:
    """Return a model's deterministic policy as a NumPy network. Loading its file needs no Torch and runs no code.

    Args:
        model: PPO or A2C with the default tanh layers, for continuous actions.
        normalize: The observation statistics. By default they come from the model's environment, if it has any.
    """
    policy = model.policy
    hidden = list(policy.mlp_extractor.policy_net) if isinstance(policy, ActorCriticPolicy) else None
    if (
        hidden is None
        or hasattr(policy, "lstm_actor")
        or policy.squash_output
        or not isinstance(policy.pi_features_extractor, FlattenExtractor)
        or not all(isinstance(layer, torch.nn.Tanh) for layer in hidden[1::2])
        or not all(isinstance(s, Box) and len(s.shape) == 1 for s in (model.observation_space, model.action_space))
    ):
        raise ShiftError("only PPO's and A2C's tanh networks on flat boxes can be exported; evaluate the .zip instead")
    normalize = normalize or model.get_vec_normalize_env()
    scale: Any = normalize if normalize is not None and normalize.norm_obs else None
    layers: list[Any] = [*hidden[::2], policy.action_net]
    shape = model.observation_space.shape
    return MlpPolicy(
        weights=[layer.weight.detach().cpu().numpy().T.copy() for layer in layers],
        biases=[layer.bias.detach().cpu().numpy().copy() for layer in layers],
        observation_mean=scale.obs_rms.mean.copy() if scale else np.zeros(shape),
        observation_std=np.sqrt(scale.obs_rms.var + scale.epsilon) if scale else np.ones(shape),
        observation_clip=scale.clip_obs if scale else np.inf,
        action_low=model.action_space.low,
        action_high=model.action_space.high,
    )
