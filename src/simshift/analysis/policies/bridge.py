"""Between Stable-Baselines3 and us: our vector environments for its learners, its networks as our policy files."""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from simshift.analysis.mlp import MlpPolicy
from simshift.spec.errors import ShiftError


class Bridge(VecEnv):
    """A Gymnasium vector environment as a Stable-Baselines3 `VecEnv`.

    An episode's last `info` is passed on, with `terminal_observation` and `TimeLimit.truncated`. Other steps have an
    empty one, because a dict for each world and step would cost more than the physics.

    Args:
        envs: Made with `autoreset_mode="SameStep"`, which is how Stable-Baselines3 resets.
    """

    def __init__(self, envs: VectorEnv[Any, Any, Any]) -> None:
        if not isinstance(envs, VectorEnv):
            raise ShiftError(f"Bridge needs a vector environment from make_robust_vec, got {type(envs).__name__}")
        mode = getattr(envs.unwrapped, "autoreset_mode", envs.metadata.get("autoreset_mode"))
        if mode != AutoresetMode.SAME_STEP:
            raise ShiftError(
                "Stable-Baselines3 resets in the same step; make the worlds with autoreset_mode='SameStep'"
            )
        self.envs = envs
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)

    def reset(self) -> Any:
        if any(options != self._options[0] for options in self._options):
            raise ShiftError("the worlds are reset together; give set_options one dict for all")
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
        for world in (terminated | truncated).nonzero()[0]:
            infos[world] = _of_world(info.get("final_info", {}), world) | {
                "terminal_observation": info["final_obs"][world],
                "TimeLimit.truncated": not terminated[world],
            }
        return observations, rewards, terminated | truncated, infos

    def close(self) -> None:
        self.envs.close()

    def get_images(self) -> list[Any]:
        return list(self.envs.render() or ())

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.envs, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        self._check_all(indices)
        setattr(self.envs, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        self._check_all(indices)
        return [getattr(self.envs, method_name)(*args, **kwargs)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def _check_all(self, indices: Any) -> None:
        if len(set(self._get_indices(indices))) != self.num_envs:
            raise ShiftError("the worlds share one environment, so this cannot be done for some alone; drop 'indices'")


def _of_world(info: dict[str, Any], world: int) -> dict[str, Any]:
    return {
        key: _of_world(values, world) if isinstance(values, dict) else values[world]
        for key, values in info.items()
        if f"_{key}" in info and info[f"_{key}"][world]
    }


def export_policy(model: Any, normalize: VecNormalize | None = None) -> MlpPolicy:
    """Return a model's deterministic policy as a NumPy network, whose file needs no Torch and runs no code.

    Args:
        model: PPO or A2C with the default tanh layers, for continuous actions.
        normalize: The observation statistics; by default those of the model's own environment, if it has any.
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
