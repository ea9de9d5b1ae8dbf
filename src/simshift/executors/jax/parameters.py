"""The draws of the parameter shifts, and the model's fields that follow from them."""

import threading
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from simshift.backends.mjx.backend import Fields, MjxBackend
from simshift.backends.mjx.fields import FieldFormulas
from simshift.backends.selection import Write
from simshift.core.arrays import Floats
from simshift.core.draws import SeparateRanges, draw_formula
from simshift.engine.clock import Clock
from simshift.engine.shifts.parameters import ParameterShift
from simshift.engine.shifts.writing import writes_for
from simshift.engine.state import State
from simshift.executors.jax import library
from simshift.executors.jax.counters import Counters, schedule_at


def draws_of(bound: ParameterShift, counters: Counters) -> jax.Array:
    """Return a shift's draws, in the shape (worlds, *bound.grid)."""
    if not bound.drawn:
        return jnp.broadcast_to(bound.fixed, (len(counters["steps"]), *bound.grid))
    rule, episodes, strength = bound.rule, None, None
    if bound.records_draws:
        episodes, steps = counters[bound, "drawn_in_episode"], counters[bound, "drawn_at_step"]
        strength = schedule_at(bound.range_schedule, 0 * steps, steps)[:, None, None]
    u = library.to_unit_interval(
        library.derive_key(counters.keys(bound.shift, episodes)[:, None, None], bound.draw_keys)
    )
    if isinstance(rule, SeparateRanges):
        return library.translate(type(rule.distribution).quantile_formula)(u, rule.ends)
    settings, constants = (
        rule.settings(is_weakened=bool(bound.range_schedule)),
        jnp.asarray(rule.distribution.constants),
    )
    return library.translate(draw_formula(type(rule.distribution)))(u, strength, constants, settings, rule.bounds)


def _values_of(bound: ParameterShift, draws: jax.Array, multipliers: jax.Array) -> jax.Array:
    code, nominal, multipliers = bound.operation_code, bound.selection.nominal, multipliers[:, None, None]
    if bound.drawn:
        centre = nominal if bound.centre is None else bound.centre
        values = library.scheduled_drawn_value(library.apply_operation(code, nominal, draws), centre, multipliers)
    else:
        values = library.scheduled_fixed_value(code, nominal, draws, multipliers)
    return jnp.clip(values, bound.limits.low, bound.limits.high) if bound.saturates else values


class ModelMaker:
    """Computes the fields of worlds from their counters: with formulas if there are any, and else by calling MuJoCo.

    Attributes:
        names: The fields that differ between worlds.
        dtype: The type of the model's floats.
    """

    def __init__(self, backend: MjxBackend, parameters: list[ParameterShift]) -> None:
        self._backend, self._parameters, self._lock = backend, parameters, threading.Lock()
        self.dtype = backend.leaf("body_mass").dtype
        self._state = State(parameters, Clock(backend.num_worlds, 0))
        trials = self._trial_values()
        selections = [bound.selection for bound in parameters]
        backend.write(backend.all_worlds, list(map(Write, selections, trials)))
        expected = backend.fields(backend.all_worlds)
        self.names = list(expected)
        is_plain = not any(bound.stacked_on or bound.projects_inertia for bound in parameters)
        self._formulas = FieldFormulas.find(backend, selections, trials, expected) if is_plain else None

    @property
    def needs_host(self) -> bool:
        """Whether MuJoCo computes the fields."""
        return self._formulas is None

    def _trial_values(self) -> list[Floats]:
        """Return values for the backend's worlds: the least, the greatest, and some that are drawn."""
        worlds, state = self._backend.all_worlds, self._state
        state.clock.start_episodes(worlds)
        for bound in self._parameters:
            bound.begin(state.shifts[bound], state.clock, worlds)
        trials = []
        for bound, write in zip(self._parameters, writes_for(self._parameters, state.shifts, worlds), strict=True):
            trials.append(np.broadcast_to(write.values, (len(worlds), *bound.selection.shape)).copy())
            # The far tails of an unbounded distribution give masses near 0, whose constants are mostly rounding error.
            ends = list(bound.quantiles(np.array([0.0, 1.0]))) if bound.unbounded else None
            trials[-1][:2] = bound.value_range(draws=ends)[1:]
        return trials

    def make(self, counters: Counters, needed: jax.Array) -> dict[str, Fields]:
        """Return the draws by label, and the fields by name. They are valid at least in the `needed` worlds."""
        draws = [draws_of(bound, counters) for bound in self._parameters]
        multipliers = [counters.written_multiplier(bound) for bound in self._parameters]
        if self._formulas is None:
            leaves = {name: self._backend.leaf(name) for name in self.names}
            shapes = {name: jax.ShapeDtypeStruct((len(needed), *own.shape), own.dtype) for name, own in leaves.items()}
            packed = jax.tree.map(lambda own: jax.lax.bitcast_convert_type(own, jnp.uint32), (draws, multipliers))
            fields = jax.pure_callback(self._on_host, shapes, needed, *packed, vmap_method="sequential")
        else:
            values = list(map(_values_of, self._parameters, draws, multipliers))
            # A GPU would otherwise multiply matrices with a 10-bit mantissa.
            with jax.default_matmul_precision("highest"):
                fields = self._backend.as_leaves(self._formulas.evaluate(jnp, values, self.dtype))
        shown = {
            bound.shift.label: own.reshape(len(own), *bound.draw_shape).astype(self.dtype)
            for bound, own in zip(self._parameters, draws, strict=True)
        }
        return {"draws": shown, "fields": fields}

    def _on_host(self, needed: Any, *packed: Any) -> Fields:
        backend, states, rows = self._backend, self._state.shifts, np.flatnonzero(np.asarray(needed))
        draws, multipliers = ([np.array(own).view(np.float64)[..., 0] for own in part] for part in packed)
        nominal = backend.as_leaves({name: backend.nominal(name) for name in self.names})
        fields = {name: own.repeat(len(needed), axis=0) for name, own in nominal.items()}
        # Each device calls this from its own thread.
        with self._lock:
            for first in range(0, len(rows), backend.num_worlds):
                chunk = rows[first : first + backend.num_worlds]
                worlds = np.arange(len(chunk))
                for bound, own_draws, own_multipliers in zip(self._parameters, draws, multipliers, strict=True):
                    states[bound].draws[worlds] = own_draws[chunk].reshape(len(chunk), *bound.draw_shape)
                    states[bound].multipliers[worlds] = own_multipliers[chunk]
                backend.write(worlds, writes_for(self._parameters, states, worlds))
                for name, values in backend.as_leaves(backend.fields(worlds, self.names)).items():
                    fields[name][chunk] = values
        return fields
