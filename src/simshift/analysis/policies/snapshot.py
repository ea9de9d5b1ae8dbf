"""Copies of a user's policy as it was given, and the random generators that a policy or a task may draw from."""

import io
import pickle
import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from types import ModuleType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import numpy as np
from gymnasium import Space

from simshift.analysis.source_code import is_user_module


class Snapshot:
    """A policy with all that it holds: attributes, closures, and the global variables of the user's own module.

    Attributes:
        generators: The random generators in the original.

    Raises:
        Exception: Whatever pickling the policy raises.
    """

    def __init__(self, policy: Any) -> None:
        self.generators: list[Any] = []
        self._kept: list[Any] = []
        file = io.BytesIO()
        pickler = cloudpickle.Pickler(file)
        pickler.persistent_id = self._set_aside
        with ExitStack() as stack:
            # Otherwise a function would be pickled by its name, and all copies would share its global variables.
            module = sys.modules.get(getattr(policy, "__module__", ""))
            if module and is_user_module(module) and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
            pickler.dump(policy)
        self._content = file.getvalue()

    def _set_aside(self, value: Any) -> tuple[bool, int] | None:
        if isinstance(value, Space):
            # A space makes its generator on first use, from the system's entropy.
            _ = value.np_random
        is_generator = isinstance(value, _generator_types())
        if not (is_generator or isinstance(value, type | ModuleType)):
            return None
        held = self.generators if is_generator else self._kept
        if not (is_generator and any(value is other for other in held)):
            held.append(value)
        return is_generator, next(at for at in reversed(range(len(held))) if held[at] is value)

    def copy(self, seed: int) -> tuple[Any, list[Any]]:
        """Return a copy of the policy, and its random generators, which are seeded anew from `seed`."""
        generators = [_seeded_like(original, _derived(seed, 3 + at)) for at, original in enumerate(self.generators)]
        kept = self._kept

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, key: tuple[bool, int]) -> Any:
                return (generators if key[0] else kept)[key[1]]

        return Unpickler(io.BytesIO(self._content)).load(), generators


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and Torch, and give them their states back afterwards."""
    torch, number = sys.modules.get("torch"), _derived(seed, 2)
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        random.seed(number)
        np.random.seed(number)  # noqa: NPY002
        if torch is not None:
            stack.callback(torch.set_rng_state, torch.get_rng_state())
            torch.default_generator.manual_seed(number)
        yield


def global_states() -> bytes:
    """Return something that changes whenever a global generator is drawn from."""
    torch = sys.modules.get("torch")
    states = random.getstate(), np.random.get_state()  # noqa: NPY002
    return pickle.dumps(states) + (states_of([torch.default_generator]) if torch else b"")


def states_of(generators: Sequence[Any]) -> bytes:
    """Return something that changes whenever one of the generators is drawn from."""
    states = []
    for generator in generators:
        # The system's entropy has no state.
        with suppress(NotImplementedError):
            is_torch = hasattr(generator, "manual_seed")
            states.append(generator.get_state().numpy().tobytes() if is_torch else pickle.dumps(generator))
    return b"".join(states)


def _generator_types() -> tuple[type, ...]:
    torch = sys.modules.get("torch")
    return np.random.Generator, np.random.RandomState, random.Random, *([torch.Generator] if torch else [])


def _seeded_like(original: Any, seed: int) -> Any:
    if isinstance(original, np.random.Generator):
        return np.random.default_rng(seed)
    if isinstance(original, np.random.RandomState):
        return np.random.RandomState(seed)
    if isinstance(original, random.Random):
        return random.Random(seed)
    return type(original)(device=original.device).manual_seed(seed)


def _derived(seed: int, purpose: int) -> int:
    """Not the episode's seed itself, from which the task would draw the same numbers."""
    return int(np.random.SeedSequence([seed, purpose]).generate_state(1)[0])
