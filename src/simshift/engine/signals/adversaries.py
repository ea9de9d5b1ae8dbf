"""Adversarial shifts of the policy's actions and observations."""

from typing import Any

import numpy as np

from simshift.core.arrays import Floats
from simshift.engine.arrays import ShiftState
from simshift.engine.signals.base import Moment, SignalShift, Task, view_for
from simshift.spec import signal_params as modes
from simshift.spec.checked import Shift
from simshift.spec.errors import ShiftError, UnsupportedError, import_extra

_NEGLIGIBLE = 1e-8


def _unit(vectors: Floats) -> Floats:
    lengths = np.sqrt(np.square(vectors).sum(axis=1, keepdims=True))
    return np.where(lengths > _NEGLIGIBLE, vectors / np.maximum(lengths, _NEGLIGIBLE), 0.0)


class ActionAdversary(SignalShift):
    """The modes `oppose`, `rotate` and `oppose_goal`. The draw is `eps` or `degrees`."""

    def __init__(self, shift: Shift, task: Task) -> None:
        params = shift.params.resolved() if isinstance(shift.params, modes.ActionAdversary) else shift.params
        assert isinstance(params, modes.Oppose | modes.Rotate | modes.OpposeGoal)
        amount = params.degrees if isinstance(params, modes.Rotate) else params.eps
        super().__init__(shift, task, "action", view_for(shift, task, "action"), amount)
        self._params, self._task = params, task
        if isinstance(params, modes.Rotate) and self.view.size != 2:
            raise ShiftError(
                f"'rotate' turns actions of 2 numbers, but this task's have {self.view.size}; use 'oppose'"
            )
        if isinstance(params, modes.OpposeGoal) and (task.goal_offsets() is None or self.view.size < 2):
            raise ShiftError(
                "'oppose_goal' needs a maze: a task with 'goal', and 'point_env' or 'ant_env'; use 'oppose'"
            )
        self.warn_if_never_on()

    def apply(self, state: ShiftState, values: Floats, moment: Moment) -> Floats:
        amount = state.draws[moment.worlds, None] * self.strength(moment)
        if (infinite := np.isinf(values)).any():
            # An infinite command has no direction, so it counts as the bound that it will be clipped to.
            values = np.where(infinite, values.clip(self.view.low, self.view.high), values)
        if isinstance(self._params, modes.Oppose):
            return values - amount * _unit(values)
        if isinstance(self._params, modes.Rotate):
            angle = np.radians(amount)
            return values * np.cos(angle) + values[:, ::-1] * [-1.0, 1.0] * np.sin(angle)
        offsets = self._task.goal_offsets()
        assert offsets is not None
        towards = np.pad(_unit(offsets[moment.worlds]), [(0, 0), (0, self.view.size - 2)])
        return values - amount * (values * towards).sum(axis=1, keepdims=True) * towards


class ObservationAttack(SignalShift):
    """Perturbs the observation by at most `eps` to change the actor's action most, by projected gradient ascent."""

    def __init__(self, shift: Shift, task: Task) -> None:
        assert isinstance(shift.params, modes.Attack)
        super().__init__(shift, task, "observation", view_for(shift, task, "observation"))
        if self.view.leaves[0].path:
            raise UnsupportedError(
                "'adversarial' needs an observation that is one array; put FlattenObservation inside the shifts"
            )
        self._params, self.actor = shift.params, shift.params.actor
        self.warn_if_never_on()

    def check_ready(self) -> None:
        if self.actor is None:
            raise ShiftError(f"{self.shift.title} has no actor; call simshift.bind_actor(env, actor) before reset")

    def apply(self, state: ShiftState, values: Floats, moment: Moment) -> Floats:
        radius = np.maximum(self._params.eps * self.strength(moment), 0.0)
        start = (2 * self.noise(state, moment).uniform(self.view.size) - 1) * radius
        attacked = (radius[:, 0] > 0).nonzero()[0]
        # Attack one world at a time unless the actor is `batched`. An actor may not accept batches, and its rounding
        # may depend on the batch.
        for rows in [attacked] if getattr(self.actor, "batched", False) else attacked[:, None]:
            if len(rows):
                start[rows] = self._ascend(values[rows], start[rows], radius[rows])
        return values + start

    def _ascend(self, values: Floats, offsets: Floats, radius: Floats) -> Floats:
        torch = import_extra("torch", "torch")
        weights = next(iter(getattr(self.actor, "parameters", list)()), None)

        def tensor(array: Floats) -> Any:
            shaped = array.reshape(len(array), *self.view.shape)
            return torch.as_tensor(shaped, dtype=torch.float32, device=getattr(weights, "device", None))

        with torch.no_grad():
            clean = self.actor(tensor(values))
        for _ in range(self._params.steps):
            with torch.enable_grad():
                seen = tensor(values + offsets).requires_grad_()
                loss = (self.actor(seen) - clean).square().sum()
                if not loss.requires_grad:
                    raise ShiftError(f"{self.shift.title}: the actor's action has no gradient; do not detach it")
                slope = torch.autograd.grad(loss, seen)[0].sign().cpu().numpy().reshape(offsets.shape)
            # Where an infinite or NaN feature leaves the actor without a gradient, the random start remains.
            slope = np.nan_to_num(slope)
            offsets = np.clip(offsets + 2.5 * radius / self._params.steps * slope, -radius, radius)
        return offsets
