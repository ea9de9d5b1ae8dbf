"""The fast path for the v4 tasks, which is still a `SyncVectorEnv` to the programs that treat it as one.

The fast path has no single environments (members). When a program asks for them, this environment turns into a
`FallbackVectorEnv` in place, and every world continues its episode there.
"""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import mujoco
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import TimeLimit

from simshift.engine.checkpoint import world_of
from simshift.envs.fallback import FallbackVectorEnv
from simshift.envs.layer import layers_of, stack_of
from simshift.envs.sending import Sending
from simshift.envs.signal_vector import SignalVectorWrapper
from simshift.envs.vector import RobustVectorEnv
from simshift.spec.errors import silenced


class Forwarder(VectorWrapper, Sending):
    """What the wrapper for the signal shifts turns into, once those shifts run inside the members."""

    def __getattr__(self, name: str) -> Any:
        if name == "env" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.env, name)


class V4VectorEnv(RobustVectorEnv, SyncVectorEnv):  # type: ignore[misc]
    """Many worlds of a v4 task. Build it with `make_robust_vec`.

    Attributes:
        env_fns: The functions that build the members, with all of their shifts.
    """

    env_fns: Sequence[Callable[[], Any]]

    @property
    def envs(self) -> list[Any]:  # type: ignore[override]
        """The single environment of each world. Reading this leaves the fast path."""
        return self._to_members("'envs'").envs

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of each world's single environment, or read its attribute. This leaves the fast path."""
        return self._to_members(repr(name)).call(name, *args, **kwargs)

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute of each world's single environment. This leaves the fast path."""
        self._to_members(repr(name)).set_attr(name, values)

    def _own_layers(self) -> list[Any]:
        """Return the layers that `make_robust_vec` has built, from the inside out."""
        return [self, *(layer for layer in layers_of(self._whole()) if getattr(layer, "_is_in_spec", False))]

    def _to_members(self: Any, cause: str) -> FallbackVectorEnv:
        self._check_open()
        with silenced():
            members = FallbackVectorEnv(self.env_fns, self.autoreset_mode, self._num_threads)
            for world, member in enumerate(members._members):
                self._hand_over(world, member)
        observations, signals = self._observations.copy(), self._own_layers()[1:]
        for layer in signals:
            observations = layer._observe(observations, np.zeros(self.num_envs, dtype=bool))
        members._continue_from(observations, self._was_reset, self._tracker.waiting)
        members.spec, members._outermost = self.spec, self._outermost
        for layer in stack_of(self._whole()):
            if layer in signals:
                layer.__class__ = Forwarder
            elif isinstance(layer, SignalVectorWrapper):
                layer._members_labels |= set(members._members[0].shifts)
        for layer in signals:
            for name in ("_executor", "_tracker", "_declared_shifts", "_observations"):
                del vars(layer)[name]
            if members._outermost() is layer:
                del members._outermost
        self.template.close()
        self.__class__, self.__dict__, members.__dict__ = FallbackVectorEnv, vars(members), {"closed": True}
        logging.getLogger("simshift").warning(
            f"{cause} needs single environments, so these worlds have left the fast path. Their results stay the same."
        )
        return self

    def _hand_over(self: Any, world: int, member: Any) -> None:
        """Let a new member continue the episode of a world."""
        layers: list[Any] = layers_of(member)
        if self._was_reset[world]:
            # Gymnasium's wrappers refuse a step before a reset.
            layers[0].env.reset(seed=0)
        for own, layer in zip(self._own_layers(), layers, strict=False):
            saved = own._executor.save()
            layer._executor.load(saved | {"checkpoint": world_of(saved["checkpoint"], world)})
            layer._resume()
        if not self._was_reset[world]:
            return
        task, state = member.unwrapped, self.batch.state[world]
        mujoco.mj_setState(task.model, task.data, state, mujoco.mjtState.mjSTATE_INTEGRATION)
        mujoco.mj_forward(task.model, task.data)
        mujoco.mj_setState(task.model, task.data, state, mujoco.mjtState.mjSTATE_INTEGRATION)
        # The fields that the task reads are a physics step behind the state.
        for field in self._sim.derived_fields:
            getattr(task.data, field)[...] = getattr(self._sim, field)[world]
        generator = self._generators[world]
        task._np_random, task._np_random_seed = generator, generator.bit_generator.seed_seq.entropy
        self.task.complete(task)
        layers[0]._last_observation = self._observations[world].copy()
        layers[0]._observes_finite = bool(self._observes_finite[world])
        for wrapper in stack_of(member):
            if isinstance(wrapper, TimeLimit):
                wrapper._elapsed_steps = self._executor.state.clock.steps.item(world)
