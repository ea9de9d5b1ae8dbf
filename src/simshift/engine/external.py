"""External samples: a user's generator replaces the distributions of some shifts."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from simshift.core.arrays import Floats, Ints
from simshift.core.streams import Stream, text_key
from simshift.engine.arrays import ShiftState
from simshift.engine.shifts.parameters import ParameterShift
from simshift.engine.sources import DrawRequest
from simshift.engine.state import State
from simshift.spec.errors import ShiftError

_MAX_TRIES = 100
_STREAM = text_key("external samples")


def stream_argument(sample: Callable[..., Any]) -> str | None:
    """Return the name of the argument through which a function takes the random stream.

    The result is `""` for a positional-only argument, and `None` if the function takes no stream. An optional argument
    gets the stream only if it has a usual name for one, because it could also be a size or a bound variable.
    """
    try:
        parameters = list(inspect.signature(sample).parameters.values())
    except (TypeError, ValueError):
        return None
    named = [
        argument for argument in parameters if argument.kind not in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
    ]
    required = [argument for argument in named if argument.default is argument.empty]
    if len(required) > 1:
        names = [argument.name for argument in required]
        raise ShiftError(f"the generator must take no argument, or one for the random stream; it needs {names}")
    optional = [
        argument
        for argument in named
        if argument.name == "random" or (argument.name in ("rng", "random_state") and argument.default is None)
    ]
    for parameter in required or optional:
        return "" if parameter.kind == parameter.POSITIONAL_ONLY else parameter.name
    return None


class Sampler(NamedTuple):
    """The `DrawSource` for a user's generator.

    Each shift in `labels` stores its samples in its array `supplied`, because it may keep a draw for many episodes.

    Attributes:
        sample: Returns one world's flat vector.
        labels: The shifts that take their draws from the vector, in the vector's order.
        argument: How `sample` takes the world's random stream; see `stream_argument`.
    """

    sample: Callable[..., ArrayLike]
    labels: tuple[str, ...]
    argument: str | None = None

    def attach(self, state: State) -> None:
        """Add the array `supplied` to each shift in `labels`."""
        for _, shift_state in self._served(state):
            shift_state.add(supplied=np.full_like(shift_state.draws, np.nan))

    def detach(self, state: State) -> None:
        """Undo `attach`."""
        for _, shift_state in self._served(state):
            shift_state.remove("supplied")

    def supply(self, request: DrawRequest) -> dict[str, Floats]:
        """Call the generator for each world in which a draw is due, and return the current draws."""
        self._sample_where_due(*request)
        return self.current_draws(request)

    def current_draws(self, request: DrawRequest) -> dict[str, Floats]:
        """Return the draws that the last samples give. A world that has had no sample yet gets NaN."""
        return {
            bound.shift.label: bound.from_samples(state, request.worlds) for bound, state in self._served(request.state)
        }

    def _served(self, state: State) -> list[tuple[ParameterShift, ShiftState]]:
        by_label = {bound.shift.label: bound for bound in state.shifts if isinstance(bound, ParameterShift)}
        return [(by_label[label], state.shifts[by_label[label]]) for label in self.labels]

    def _sample_where_due(self, state: State, worlds: Ints) -> None:
        """Sample a vector for each world whose draw is due. Sample again if it gives a physically invalid value."""
        served, clock = self._served(state), state.clock
        due = np.array([bound.renew_draws(shift_state, clock, worlds) for bound, shift_state in served])
        edges = np.cumsum([0, *(math.prod(bound.draw_shape) for bound, _ in served)]).tolist()
        waiting = np.flatnonzero(due.any(axis=0))
        keys = clock.stream(served[0][0].shift, worlds).at(_STREAM).keys
        calls = {row: self._call_with(Stream(keys[row : row + 1])) for row in waiting.tolist()}
        for _ in range(_MAX_TRIES):
            if not len(waiting):
                return
            vectors = np.array([self._vector(calls[row](), edges[-1]) for row in waiting.tolist()])
            rejected = np.zeros(len(waiting), dtype=bool)
            columns = np.split(vectors, edges[1:-1], 1)
            for (bound, shift_state), is_due, samples in zip(served, due[:, waiting], columns, strict=True):
                chosen = worlds[waiting[is_due]]
                shift_state.supplied[chosen] = samples[is_due].reshape(len(chosen), *bound.draw_shape)
                invalid = ~bound.accepts(bound.from_samples(shift_state, chosen), chosen)
                rejected[is_due] |= invalid
                if invalid.any():
                    invalid_shift = bound
            waiting = waiting[rejected]
        if len(waiting):
            raise ShiftError(
                f"{invalid_shift.shift.title}: {_MAX_TRIES} of the generator's samples in a row were not physical. "
                f"They are draws for the operation {invalid_shift.operation!r}; centre factors on 1, and offsets on 0"
            )

    def _call_with(self, stream: Stream) -> Callable[[], ArrayLike]:
        if self.argument is None:
            return self.sample
        random = stream.generator()
        return partial(self.sample, **{self.argument: random}) if self.argument else partial(self.sample, random)

    @staticmethod
    def _vector(sample: ArrayLike, size: int) -> Floats:
        try:
            vector = np.array(sample, dtype=np.float64)
        except (TypeError, ValueError):
            raise ShiftError(f"the generator must return {size} numbers, got {sample!r}") from None
        if vector.shape != (size,):
            raise ShiftError(f"the generator must return {size} numbers, one for each name; got shape {vector.shape}")
        if not np.isfinite(vector).all():
            raise ShiftError(f"the generator's sample must be finite, got {vector}")
        return vector
