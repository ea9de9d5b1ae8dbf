"""Finds the class that carries out each signal mode."""

from collections.abc import Callable

from simshift.engine.signals import adversaries, delays, offsets, readings, step_noise
from simshift.engine.signals.base import SignalShift, Task
from simshift.spec import signal_params as modes
from simshift.spec.checked import Shift

_KINDS: dict[type, Callable[[Shift, Task], SignalShift]] = {
    modes.Gauss: step_noise.GaussNoise,
    modes.Uniform: step_noise.UniformNoise,
    modes.Offset: offsets.Offset,
    modes.Bias: offsets.Bias,
    modes.Relative: offsets.RelativeNoise,
    modes.Dropout: readings.Dropout,
    modes.Quantize: readings.Quantize,
    modes.Attack: adversaries.ObservationAttack,
    modes.Oppose: adversaries.ActionAdversary,
    modes.Rotate: adversaries.ActionAdversary,
    modes.OpposeGoal: adversaries.ActionAdversary,
    modes.ActionAdversary: adversaries.ActionAdversary,
    modes.FixedDelay: delays.ActionDelay,
    modes.Buffer: delays.ActionDelay,
    modes.Interp: delays.ObservationDelay,
    modes.RewardDelay: delays.RewardDelay,
}


def bind_signal_shift(shift: Shift, task: Task) -> SignalShift:
    """Bind a shift to the signals of a task."""
    return next(kind for params, kind in _KINDS.items() if isinstance(shift.params, params))(shift, task)
