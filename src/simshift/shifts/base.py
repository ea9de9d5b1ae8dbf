"""The base of RobustRLlib's wrapper classes."""

from typing import Any, ClassVar

import gymnasium

from simshift.envs.make import build_pipeline
from simshift.spec.checked import check_shift
from simshift.spec.errors import ShiftError
from simshift.spec.modes import TARGETS
from simshift.spec.shift import ShiftSpec

__all__ = ["ShiftWrapper"]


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
        """The `EnvSpec` of the wrapped pipeline. Gymnasium can make an equal environment from it."""
        return self.env.spec
