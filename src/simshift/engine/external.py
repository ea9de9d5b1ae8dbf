"""External samples: a user's generator takes the place of some shifts' distributions."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from simshift.engine.active import ActiveShift
from simshift.engine.clock import Clock
from simshift.engine.parameters import ParameterShift
from simshift.engine.streams import Stream, text_key
from simshift.spec.arrays import Floats, Ints
from simshift.spec.errors import ShiftError

_MOST_TRIES = 100
_STREAM = text_key("external samples")


def stream_argument(sample: Callable[..., Any]) -> str | None:
    """Return the name under which a function takes the random stream: `""` for by position, `None` for not at all.

    An optional argument gets it only if its name says so, since it may as well be a size or a bound variable.
    """
    try:
        parameters = list(inspect.signature(sample).parameters.values())
    except (TypeError, ValueError):
        return None
    named = [it for it in parameters if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)]
    required = [it for it in named if it.default is it.empty]
    if len(required) > 1:
        names = [it.name for it in required]
        raise ShiftError(f"the generator must take no argument, or one for the random stream; it needs {names}")
    optional = [
        it for it in named if it.name == "random" or (it.name in ("rng", "random_state") and it.default is None)
    ]
    for parameter in required or optional:
        return "" if parameter.kind == parameter.POSITIONAL_ONLY else parameter.name
    return None


class Sampler(NamedTuple):
    """A function that returns one world's flat vector, and the labels of the shifts that it serves, in order.

    Attributes:
        argument: How the function takes the world's random stream; see `stream_argument`.
    """

    sample: Callable[..., ArrayLike]
    labels: tuple[str, ...]
    argument: str | None = None

    def served(self, shifts: Sequence[ActiveShift]) -> list[ParameterShift]:
        """Return those of `shifts` that the vector serves, in its order."""
        by_label = {active.shift.label: active for active in shifts if isinstance(active, ParameterShift)}
        return [by_label[label] for label in self.labels]

    def supply(self, shifts: Sequence[ActiveShift], clock: Clock, worlds: Ints) -> None:
        """Give each shift its samples in the worlds where a draw is due. A vector with an invalid value is replaced."""
        served = self.served(shifts)
        due = np.array([active.renew(clock, worlds) for active in served])
        edges = np.cumsum([0, *(active.draws[0].size for active in served)]).tolist()
        waiting = np.flatnonzero(due.any(axis=0))
        keys = clock.stream(served[0].shift, worlds).at(_STREAM).keys
        calls = {row: self._call_with(Stream(keys[row : row + 1])) for row in waiting.tolist()}
        for _ in range(_MOST_TRIES):
            if not len(waiting):
                return
            vectors = np.array([self._vector(calls[row](), edges[-1]) for row in waiting.tolist()])
            refused = np.zeros(len(waiting), dtype=bool)
            for active, needed, samples in zip(served, due[:, waiting], np.split(vectors, edges[1:-1], 1), strict=True):
                assert active.supplied is not None
                chosen = worlds[waiting[needed]]
                active.supplied[chosen] = samples[needed].reshape(len(chosen), *active.draw_shape)
                invalid = ~active.accepts(active.from_samples(active.supplied[chosen], chosen), chosen)
                refused[needed] |= invalid
                if invalid.any():
                    culprit = active
            waiting = waiting[refused]
        if len(waiting):
            raise ShiftError(
                f"{culprit.shift.title}: {_MOST_TRIES} of the generator's samples in a row were not physical. "
                f"They are draws for the operation {culprit.operation!r}; centre factors on 1, and offsets on 0"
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
