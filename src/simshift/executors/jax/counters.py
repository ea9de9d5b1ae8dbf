"""The numbers from which all draws and values follow: each world's clock, and a few records of each shift."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from simshift.core.formulas import resample_interval
from simshift.core.streams import root_key
from simshift.engine.shifts.parameters import ParameterShift
from simshift.executors.jax import library
from simshift.spec.checked import Shift
from simshift.spec.schedule import Schedule

# The clock's other two counters do not say which model a world has.
_IDENTIFYING, _TIMES = ("seeds", "entropy", "episodes"), ("steps", "total_steps")


def names_of(parameters: Sequence[ParameterShift]) -> list[Any]:
    """Return the names of the counters that these shifts need."""
    names: list[Any] = [*_TIMES, *_IDENTIFYING]
    for bound in parameters:
        names += [(bound, "multipliers")] * bool(bound.schedule)
        names += [(bound, "drawn_in_episode"), (bound, "drawn_at_step")] * bound.records_draws
    return names


def schedule_at(schedule: Schedule | None, episode_step: Any, training_step: Any) -> Any:
    """Return a schedule's multiplier. Without a schedule, it is 1."""
    if schedule is None:
        return jnp.ones(episode_step.shape, jnp.float64)
    steps = training_step if schedule.clock == "training" else episode_step
    return library.schedule_multiplier(steps.astype(jnp.float64), *schedule.formula_arguments)


@dataclass(frozen=True)
class Counters:
    """A 64-bit whole number for each name and world. Use it only inside `jax.enable_x64`.

    Outside that context JAX cuts 64-bit arrays to 32 bits without an error, so `packed` stores pairs of `uint32`.
    """

    columns: dict[Any, jax.Array]

    @classmethod
    def unpack(cls, names: Sequence[Any], packed: jax.Array) -> "Counters":
        """Return the counters that `packed` has stored."""
        numbers = jax.lax.bitcast_convert_type(packed, jnp.int64)
        return cls({name: numbers[:, column] for column, name in enumerate(names)})

    def packed(self) -> jax.Array:
        """Return the counters as (worlds, names, 2) `uint32`."""
        return jax.lax.bitcast_convert_type(jnp.stack(list(self.columns.values()), axis=1), jnp.uint32)

    def identity(self) -> jax.Array:
        """Return the packed counters that decide the model of each world."""
        return self.packed()[:, len(_TIMES) :]

    def __getitem__(self, name: Any) -> jax.Array:
        return self.columns[name]

    def where(self, worlds: Any, changes: dict[Any, Any]) -> "Counters":
        """Return counters that have new values in the masked worlds."""
        changed = {name: jnp.where(worlds, values, self[name]) for name, values in changes.items()}
        return replace(self, columns=self.columns | changed)

    def multiplier(self, schedule: Schedule | None) -> jax.Array:
        """Return a schedule's present multiplier."""
        return schedule_at(schedule, self["steps"], self["total_steps"])

    def written_multiplier(self, bound: ParameterShift) -> jax.Array:
        """Return the multiplier with which a shift was last written."""
        if not bound.schedule:
            return self.multiplier(None)
        return jax.lax.bitcast_convert_type(self[bound, "multipliers"], jnp.float64)

    def with_multipliers(self, worlds: Any, parameters: Sequence[ParameterShift]) -> "Counters":
        """Read the schedules of these shifts."""
        now = {(bound, "multipliers"): self.multiplier(bound.schedule) for bound in parameters if bound.schedule}
        return self.where(worlds, {name: jax.lax.bitcast_convert_type(own, jnp.int64) for name, own in now.items()})

    def in_next_episode(self, worlds: Any, parameters: Sequence[ParameterShift]) -> "Counters":
        """Begin new episodes."""
        counters = self.where(worlds, {"episodes": self["episodes"] + 1, "steps": 0})
        episodes, now = counters["episodes"], counters["total_steps"]
        for bound in parameters:
            if bound.drawn and bound.records_draws:
                waited, interval = now - self[bound, "drawn_at_step"], np.int64(resample_interval(bound.drawn.resample))
                records = {(bound, "drawn_in_episode"): episodes, (bound, "drawn_at_step"): now}
                counters = counters.where(worlds & library.is_draw_due(episodes, waited, interval), records)
        return counters.with_multipliers(worlds, parameters)

    def keys(self, shift: Shift, episodes: Any = None) -> jax.Array:
        """Return a shift's key for the current episode of each world, or for the given episodes."""
        seeds, entropy, numbers = (
            jax.lax.bitcast_convert_type(own, jnp.uint64)
            for own in (self["seeds"], self["entropy"], self["episodes"] if episodes is None else episodes)
        )
        root = jnp.full(seeds.shape, np.uint64(root_key(shift.seed, shift.stream)))
        return library.episode_key(root, entropy if shift.seed is None else np.uint64(0), seeds, numbers)
