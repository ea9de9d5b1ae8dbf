"""Lets rsl_rl train on simshift's vector environments."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv

from simshift.core.arrays import Bools
from simshift.envs.autoreset import autoreset_mode_of
from simshift.envs.layer import stack_of
from simshift.spec.checked import check_shifts
from simshift.spec.errors import ShiftError, import_extra
from simshift.spec.params import Drawn
from simshift.spec.signal_params import Bias, DrawnDelay

__all__ = ["VecEnv"]

_BASE: Any = import_extra("rsl_rl.env", "rsl-rl").VecEnv

import torch  # noqa: E402
from tensordict import TensorDict  # noqa: E402


class VecEnv(_BASE):
    """Wraps a Gymnasium vector environment for rsl_rl's runners, and resets it.

    The observations have these groups, each a row of numbers for each world:

    - `"actor"`: the observation. Of a dict, it is the entry `"actor"`, or else all entries joined.
    - `"shifts"`: the episode's draws, in the order of `shift_labels`. This group is absent if nothing is drawn.
    - `"critic"`: the dict's entry `"critic"`, or else the actor's observation, followed by the draws.

    Actions are clipped to the action space. An episode that reaches its time limit is in `extras["time_outs"]`.

    Args:
        envs: A vector environment with continuous actions, made with `autoreset_mode="SameStep"`.
        device: Where the tensors are. The physics stays on the CPU.

    Attributes:
        obs_groups: The value for this key of rsl_rl's configuration.
        shift_labels: The shifts whose draws the critic sees. Pushes and noise draw only a time or a sequence number,
            and are left out.
    """

    def __init__(self, envs: VectorEnv, device: str = "cpu") -> None:
        if not isinstance(envs, VectorEnv):
            raise ShiftError(f"VecEnv needs a vector environment from make_robust_vec, got {type(envs).__name__}")
        if autoreset_mode_of(envs) != AutoresetMode.SAME_STEP:
            raise ShiftError("rsl_rl resets in the same step; make the worlds with autoreset_mode='SameStep'")
        actions = envs.single_action_space
        if not isinstance(actions, Box) or len(actions.shape) != 1:
            raise ShiftError(f"rsl_rl needs a row of continuous actions, but the task takes {actions}")
        self.envs, self.device, self._actions = envs, device, actions
        self.num_envs, self.num_actions = envs.num_envs, actions.shape[0]
        self._limit: int | None = getattr(envs.unwrapped, "max_episode_steps", None)
        self.max_episode_length = self._limit or 1
        self.episode_length_buf = torch.zeros(self.num_envs, dtype=torch.long, device=device)
        self.obs_groups = {"actor": ["actor"], "critic": ["critic"]}
        self._curriculum = next((own for layer in stack_of(envs) if (own := vars(layer).get("curriculum"))), None)
        declared = getattr(envs.unwrapped, "shifts", {})
        self.cfg = {"shifts": [spec.to_dict() for spec in declared.values()]}
        observations, info = envs.reset()
        self.shift_labels = [
            label
            for label, spec in declared.items()
            if label in info.get("shifts", ()) and isinstance(check_shifts(spec)[0].params, Drawn | DrawnDelay | Bias)
        ]
        self._draws = self._draws_in(info)
        self._latest = self._groups(observations, self._draws)

    def _draws_in(self, info: Mapping[str, Any]) -> np.ndarray:
        columns = [np.reshape(info["shifts"][label], (self.num_envs, -1)) for label in self.shift_labels]
        return np.concatenate([np.zeros((self.num_envs, 0)), *columns], axis=1, dtype=np.float32, casting="unsafe")

    def _groups(self, observations: Any, draws: np.ndarray) -> dict[str, np.ndarray]:
        parts = observations if isinstance(observations, Mapping) else {"actor": observations}
        rows = {key: np.reshape(values, (len(draws), -1)).astype(np.float32) for key, values in parts.items()}
        actor = rows["actor"] if "actor" in rows else np.hstack([rows[key] for key in sorted(rows) if key != "critic"])
        groups = {"actor": actor, "critic": np.hstack([rows.get("critic", actor), draws])}
        return groups | {"shifts": draws.copy()} if draws.size else groups

    def _tensors(self, groups: Mapping[str, np.ndarray]) -> TensorDict:
        tensors = {name: torch.tensor(values, device=self.device) for name, values in groups.items()}
        return TensorDict(tensors, batch_size=[self.num_envs])

    def get_observations(self) -> TensorDict:
        """Return the current observations."""
        return self._tensors(self._latest)

    def step(self, actions: torch.Tensor) -> tuple[TensorDict, torch.Tensor, torch.Tensor, dict[str, Any]]:
        """Step all worlds, and reset those whose episodes end."""
        space = self._actions
        applied = actions.detach().cpu().numpy().clip(space.low, space.high).astype(space.dtype)
        observations, rewards, terminated, truncated, info = self.envs.step(applied)
        ended, lengths = terminated | truncated, self.episode_length_buf.cpu().numpy() + 1
        # These still have the draws of the episodes that have ended.
        final = self._groups(observations, self._draws)
        for world in np.flatnonzero(ended):
            for name, row in self._groups(info["final_obs"][world], self._draws[[world]]).items():
                final[name][world] = row
        self._take_draws(info, ended)
        # The runner may have advanced the lengths at its start, so that the worlds do not all end together.
        is_due = ~ended & (lengths >= (self._limit or np.inf))
        if is_due.any():
            observations, info = self.envs.reset(options={"reset_mask": is_due})
            self._take_draws(info, is_due)
        self._latest, dones = self._groups(observations, self._draws), ended | is_due
        self.episode_length_buf = torch.tensor(np.where(dones, 0, lengths), device=self.device)
        extras: dict[str, Any] = {"time_outs": torch.tensor(dones & ~terminated, device=self.device)}
        if dones.any():
            extras["final_obs"] = self._tensors(final)
            if logs := getattr(self._curriculum, "logs", None):
                extras["log"] = logs()
        rewards = torch.tensor(rewards, dtype=torch.float32, device=self.device)
        return self.get_observations(), rewards, torch.tensor(dones, device=self.device), extras

    def _take_draws(self, info: Mapping[str, Any], begun: Bools) -> None:
        if begun.any():
            self._draws[begun] = self._draws_in(info)[begun]

    def close(self) -> None:
        """Close the vector environment."""
        self.envs.close()
