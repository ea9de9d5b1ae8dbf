"""RobustRLlib's wrapper classes. Each is `build_pipeline` with a single shift."""

from collections.abc import Callable
from typing import Any, ClassVar

import gymnasium

from simshift.envs.make import build_pipeline
from simshift.spec.checked import check_shift
from simshift.spec.errors import ShiftError
from simshift.spec.modes import TARGETS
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
]


class ShiftWrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Applies one shift, which it keeps as `_spec`."""

    targets: ClassVar[tuple[str, ...]] = TARGETS

    def __init__(self, env: gymnasium.Env[Any, Any], spec: ShiftSpec, seed: int | None = None) -> None:
        target = check_shift(spec, 1).spec.target
        if target not in self.targets:
            raise ShiftError(
                f"{type(self).__name__} is for {' and '.join(self.targets)}, not {target!r}; use build_pipeline"
            )
        super().__init__(build_pipeline(env, [spec], seed))
        self._spec = spec

    @property
    def spec(self) -> Any:  # type: ignore[override]
        """The specification of the pipeline inside, which makes an equal environment."""
        return self.env.spec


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
