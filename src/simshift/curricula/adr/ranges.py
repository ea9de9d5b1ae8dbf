"""The current ranges of automatic domain randomization, and the queues of results that move them."""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from simshift.core.arrays import Floats, Ints
from simshift.core.distributions import RANGE_TOLERANCE
from simshift.core.streams import Stream
from simshift.spec import pickles
from simshift.spec.adr import Adapted, Settings
from simshift.spec.errors import ShiftError

_LEAST_WIDTH = 1e-3


class Ranges:
    """The ranges of all parameters. Bound `2n` is the lower bound of parameter `n`, and `2n + 1` is its upper bound.

    Attributes:
        bounds: The current value of each bound.
        moves: How often each bound has moved. An episode counts only if its bound has not moved since its draw.
        active: Which parameters are neither frozen nor left out by the simulator.
    """

    def __init__(self, params: Mapping[str, Adapted], limits: Floats, settings: Settings) -> None:
        self.names, self._params, self.settings = list(params), list(params.values()), settings
        self._starts, self._limits = np.ravel([param.init_range for param in self._params]), limits.ravel()
        self.bounds = self._starts.copy()
        self.moves = np.zeros(len(self.bounds), dtype=np.int64)
        self.active = np.array([param.delta > 0 for param in self._params])
        self.queues: list[deque[float]] = [deque(maxlen=settings.queue_length) for _ in self.bounds]

    def __getstate__(self) -> dict[str, Any]:
        plain = {"_params": [param.model_dump() for param in self._params], "settings": self.settings.model_dump()}
        return pickles.versioned(vars(self) | plain)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = pickles.current("Ranges", state)
        params = [Adapted(**keys) for keys in state["_params"]]
        vars(self).update(state, _params=params, settings=Settings(**state["settings"]))

    def of(self, position: int) -> list[float]:
        """Return one parameter's range."""
        return self.bounds[2 * position : 2 * position + 2].tolist()

    @property
    def limits(self) -> list[list[float]]:
        """The widest range of each parameter."""
        return self._limits.reshape(-1, 2).tolist()

    @property
    def movable(self) -> Ints:
        """The bounds that can move. Only these are tested."""
        return (self.active.repeat(2) & (self._starts != self._limits) & self.settings.update_ranges).nonzero()[0]

    @property
    def entropy(self) -> float:
        """The mean logarithm of the ranges' widths, in nats per dimension. A frozen parameter adds 0."""
        widths = np.maximum(self.bounds[1::2] - self.bounds[::2], _LEAST_WIDTH)
        return float(np.log(widths[self.active]).sum() / len(widths))

    def tested_at(self, bound: int) -> float:
        """Return the value that a boundary worker uses to test this bound."""
        return self._stepped(bound, outward=True) if self.settings.extended_boundary else float(self.bounds[bound])

    def _stepped(self, bound: int, *, outward: bool) -> float:
        param, value = self._params[bound // 2], self.bounds[bound]
        sign = 1 if (bound % 2 == 1) == outward else -1
        if param.delta_style == "additive":
            value += sign * param.delta
        else:
            value = value * param.delta if sign * value > 0 else value / param.delta
        return float(np.clip(value, *sorted((self._starts[bound], self._limits[bound]))))

    def add(self, bounds: Ints, objectives: Floats, stream: Stream) -> bool:
        """Queue the results of boundary episodes, and move the bounds that are due. Return whether any moved."""
        results = {bound: objectives[bounds == bound].tolist() for bound in np.unique(bounds).tolist()}
        low, high = self.settings.thresholds
        due = {}
        for bound, values in results.items():
            queue = self.queues[bound]
            queue.extend(values)
            if len(queue) == queue.maxlen and not low <= (mean := sum(queue) / len(queue)) <= high:
                value = self._stepped(bound, outward=mean > high)
                if abs(value - self.bounds[bound]) > RANGE_TOLERANCE:
                    due[bound] = value
        if due and self.settings.clear_other_queues:
            chosen = list(due)[int(stream.uniform(1)[0, 0] * len(due))]
            due = {chosen: due[chosen]}
            # The newest results were measured at bounds that have not moved, so they stay.
            for bound, queue in enumerate(self.queues):
                queue.clear()
                queue.extend(results.get(bound, ()))
        for bound, value in due.items():
            self.bounds[bound] = value
            self.moves[bound] += 1
            self.queues[bound].clear()
        return bool(due)

    def save(self) -> dict[str, Any]:
        """Return each parameter's range and queues as plain data."""
        return {
            name: {"range": self.of(position), "queues": [list(self.queues[2 * position + side]) for side in (0, 1)]}
            for position, name in enumerate(self.names)
        }

    def load(self, saved: Mapping[str, Any]) -> None:
        """Load what `save` returned. If it does not fit, raise and change nothing."""
        if differing := sorted(saved.keys() ^ set(self.names)):
            raise ShiftError(f"the state was saved with other parameters; these differ: {differing}")
        bounds = np.array([saved[name]["range"] for name in self.names], dtype=np.float64).reshape(self.bounds.shape)
        length = self.settings.queue_length
        queues = [deque(map(float, saved[name]["queues"][side]), length) for name in self.names for side in (0, 1)]
        least, greatest = np.sort([self._starts, self._limits], axis=0)
        for bound in (~(np.isfinite(bounds) & (least <= bounds) & (bounds <= greatest))).nonzero()[0]:
            raise ShiftError(
                f"the state has a bound of {self.names[bound // 2]!r} at {bounds[bound]:g}, but init_range and "
                f"limits keep it within [{least[bound]:g}, {greatest[bound]:g}]; build ADR with those of the saved run"
            )
        self.bounds, self.queues = bounds, queues
        self.moves += 1
