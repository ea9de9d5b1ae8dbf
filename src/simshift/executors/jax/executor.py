"""The executor for JAX. Its state is a tree of arrays that the caller keeps, so that every call is pure."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from simshift.backends.mjx.backend import MjxBackend
from simshift.engine.clock import Clock
from simshift.engine.plan import Plan
from simshift.engine.shifts.disturbances import KickShift, PushShift, StateNoiseShift
from simshift.engine.shifts.parameters import ParameterShift
from simshift.executors.base import Executor
from simshift.executors.jax import disturbances
from simshift.executors.jax.counters import Counters, names_of
from simshift.executors.jax.parameters import ModelMaker
from simshift.spec.errors import UnsupportedError

Tree = dict[str, Any]


def _select(worlds: jax.Array, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(worlds.reshape(-1, *[1] * (b.ndim - 1)), a, b), new, old)


class Program:
    """What stays the same in all calls: the plan, and what is derived from it."""

    def __init__(self, plan: Plan, backend: MjxBackend) -> None:
        self.plan, self.model = plan, backend.model
        self.parameters = [bound for bound in plan.parameters if isinstance(bound, ParameterShift)]
        for bound in plan.parameters:
            if bound not in self.parameters:
                raise UnsupportedError(
                    f"{bound.shift.title}: on MJX, this mode is drawn only by randomization_fn. To draw at every "
                    "episode, use the mode 'uniform' with the same parameter"
                )
        self.maker, self.counter_names = ModelMaker(backend, self.parameters), names_of(self.parameters)
        self.pushed = np.unique([body for push in plan.pushes for body in push.bodies.entities]).astype(np.int32)

    def first_state(self, clock: Clock, seeds: jax.Array | None) -> Tree:
        """Return the state in the first episode. `seeds` are (worlds, 2) halves of 64-bit seeds, the low half first."""
        count = len(clock.seeds)
        packed = np.zeros((count, len(self.counter_names)), dtype=np.int64)
        for name in clock.names:
            packed[:, self.counter_names.index(name)] = getattr(clock, name).view(np.int64)
        halves = jnp.asarray(packed[..., None].view(np.uint32))
        if seeds is not None:
            halves = halves.at[:, self.counter_names.index("seeds")].set(seeds)
        everywhere = jnp.ones(count, dtype=bool)
        with jax.enable_x64(True):
            counters = Counters.unpack(self.counter_names, halves).in_next_episode(everywhere, self.parameters)
            current, forces = self.maker.make(counters, everywhere), jnp.zeros((count, len(self.pushed), 6))
            return {
                "counters": counters.packed(),
                "current": current,
                # Separate arrays, because training loops donate the state's buffers.
                "spare": jax.tree.map(jnp.copy, current),
                "spare_identity": counters.identity(),
                "own_forces": forces.astype(self.maker.dtype),
                "written_forces": forces.astype(self.maker.dtype),
            }


class JaxExecutor(Executor[jax.Array]):
    """Carries out one call, inside `jax.enable_x64`. Worlds are masks.

    Deriving a model's constants costs a good part of a physics step, and JAX would pay it for all worlds in every step.
    So each world keeps a spare model for its next episode. A reset only swaps that in. The spares of all worlds are
    made anew when one world needs a model that it does not have.

    Attributes:
        data: The MJX data with the disturbances, after `step`.
    """

    def __init__(self, program: Program, state: Tree, data: Any = None) -> None:
        self.plan, self._program, self._state, self.data = program.plan, program, dict(state), data
        self._counters = Counters.unpack(program.counter_names, state["counters"])
        self._forces = jnp.zeros_like(state["own_forces"])

    @property
    def state(self) -> Tree:
        """The state after the call."""
        return self._state | {"counters": self._counters.packed()}

    def step(self, worlds: jax.Array) -> None:
        """Finish the last control step, and prepare the next one."""
        self.between_steps(worlds, worlds & (self._counters["steps"] > 0))
        if self.plan.pushes:
            state, bodies = self._state, self._program.pushed
            live = self.data.xfrc_applied[:, bodies]
            # A force that differs from the last write is the task's own, or that of a reset.
            state["own_forces"] = jnp.where(live == state["written_forces"], state["own_forces"], live)
            state["written_forces"] = _select(worlds, state["own_forces"] + self._forces, live)
            self.data = self.data.replace(
                xfrc_applied=self.data.xfrc_applied.at[:, bodies].set(state["written_forces"])
            )

    def tick(self, worlds: jax.Array) -> None:
        counters = self._counters
        self._counters = counters.where(worlds, {name: counters[name] + 1 for name in ("steps", "total_steps")})

    def _draw(self, worlds: jax.Array, seeds: Sequence[int | None] | None, pins: Any) -> None:
        self._counters = self._counters.in_next_episode(worlds, self._program.parameters)

    def _write_model(self, worlds: jax.Array) -> None:
        state, counters, program = self._state, self._counters, self._program

        def lacking(wanted: Counters) -> jax.Array:
            return (wanted.identity() != state["spare_identity"]).any(axis=(1, 2))

        def make_spares() -> tuple[Tree, jax.Array]:
            wanted = counters.in_next_episode(~worlds, program.parameters)
            needed = lacking(wanted)
            return _select(needed, program.maker.make(wanted, needed), state["spare"]), wanted.identity()

        state["spare"], state["spare_identity"] = jax.lax.cond(
            (worlds & lacking(counters)).any(), make_spares, lambda: (state["spare"], state["spare_identity"])
        )
        state["current"] = _select(worlds, state["spare"], state["current"])

    def _advance_schedules(self, worlds: jax.Array) -> None:
        before = self._counters
        self._counters = before.with_multipliers(
            worlds, [own for own in self._program.parameters if own in self.plan.scheduled]
        )
        self._write_model((self._counters.identity() != before.identity()).any(axis=(1, 2)))

    def _push(self, push: PushShift, worlds: jax.Array) -> None:
        vectors = disturbances.due_vectors(push, self._counters).astype(self._forces.dtype)
        rows, first = np.searchsorted(self._program.pushed, push.bodies.entities), 3 * push.is_torque
        self._forces = self._forces.at[:, rows, first : first + 3].add(vectors[:, None])

    def _end_push(self, push: PushShift, worlds: jax.Array) -> None:
        """Do nothing, because every step writes the forces anew."""

    def _kick(self, kick: KickShift, worlds: jax.Array) -> None:
        dofs, gains = kick.bodies.handle
        changes = jnp.where(worlds[:, None], disturbances.due_vectors(kick, self._counters) @ gains.T, 0.0)
        self.data = self.data.replace(qvel=self.data.qvel.at[:, dofs].add(changes.astype(self.data.qvel.dtype)))

    def _add_noise(self, noise: StateNoiseShift, worlds: jax.Array) -> None:
        self.data = disturbances.with_noise(noise, self._counters, self._program.model, self.data, worlds)
