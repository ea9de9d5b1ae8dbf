"""A `BatchedTask` as a single Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np

from simshift.envs.layer import Options, WrapsVector
from simshift.envs.vector_members import forwarded


class SingleWorldEnv(gymnasium.Env[Any, Any], WrapsVector):
    """Shows a vector environment with one world and no autoreset as a single environment. `make_robust` builds it."""

    def __init__(self, envs: Any) -> None:
        self.env, self.metadata, self.render_mode = envs, dict(envs.metadata), envs.render_mode
        self.metadata.pop("autoreset_mode")
        self.observation_space, self.action_space = envs.single_observation_space, envs.single_action_space

    def __getattr__(self, name: str) -> Any:
        return forwarded(self, name)

    @property
    def model(self) -> Any:
        """A copy of the model, with its shifted values."""
        return self.env.unwrapped.get_model(0)

    @property
    def data(self) -> Any:
        """A copy of the state."""
        return self.env.unwrapped.get_data(0)

    def reset(self, *, seed: int | None = None, options: Options = None) -> tuple[Any, dict[str, Any]]:
        observations, info = self.env.reset(seed=seed, options=options)
        super().reset(seed=seed)
        return _first_observation(observations), _first_world(info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observations, rewards, terminated, truncated, info = self.env.step(np.asarray(action)[None])
        flags = bool(terminated[0]), bool(truncated[0])
        return _first_observation(observations), float(rewards[0]), *flags, _first_world(info)

    def render(self) -> Any:
        return self.env.render()[0]

    def close(self) -> None:
        self.env.close()


def _first_observation(observations: Any) -> Any:
    return {key: part[0] for key, part in observations.items()} if isinstance(observations, dict) else observations[0]


def _first_world(info: dict[str, Any]) -> dict[str, Any]:
    """Return the first world's entries of a vector environment's `info`, without the masks."""
    shown = {key: value for key, value in info.items() if not key.startswith("_") and info.get(f"_{key}", [True])[0]}
    return {key: _first_world(value) if isinstance(value, dict) else value[0] for key, value in shown.items()}
