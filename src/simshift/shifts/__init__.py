"""RobustRLlib's wrapper classes. Each is `build_pipeline` with a single shift."""

from collections.abc import Callable
from typing import Any

import gymnasium

from simshift.envs.make import bind_actor
from simshift.shifts.base import ShiftWrapper
from simshift.spec.shift import ShiftSpec

__all__ = [
    "SHIFT_REGISTRY",
    "ActionShift",
    "AppearanceShift",
    "DynamicsShift",
    "LatencyShift",
    "ObservationShift",
    "PushShift",
    "RewardShift",
    "ShiftWrapper",
    "TransitionShift",
    "bind_actor",
]


class ObservationShift(ShiftWrapper):
    targets = ("observation",)


class ActionShift(ShiftWrapper):
    targets = ("action",)


class RewardShift(ShiftWrapper):
    targets = ("reward", "cost")


class DynamicsShift(ShiftWrapper):
    targets = ("dynamics",)


class PushShift(ShiftWrapper):
    targets = ("dynamics",)

    @property
    def push_log(self) -> Any:
        """The step and the direction of each push so far in this episode."""
        return self.env.get_wrapper_attr("push_log")


class TransitionShift(ShiftWrapper):
    targets = ("transition",)


class LatencyShift(ShiftWrapper):
    targets = ("latency",)


class AppearanceShift(ShiftWrapper):
    targets = ("appearance",)


def _dynamics(env: gymnasium.Env[Any, Any], spec: ShiftSpec, seed: int | None = None) -> ShiftWrapper:
    return (PushShift if spec.mode == "push" else DynamicsShift)(env, spec, seed)


SHIFT_REGISTRY: dict[str, Callable[..., ShiftWrapper]] = {
    "observation": ObservationShift,
    "action": ActionShift,
    "reward": RewardShift,
    "cost": RewardShift,
    "dynamics": _dynamics,
    "transition": TransitionShift,
    "latency": LatencyShift,
    "appearance": AppearanceShift,
}
