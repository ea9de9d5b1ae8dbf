"""Copies a user's policy in its initial state, and seeds the random generators that a policy or a task may use."""

import io
import pickle
import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from types import ModuleType
from typing import Any

import cloudpickle
import numpy as np
from gymnasium import Space

from simshift.analysis.source_code import is_user_module


class Snapshot:
    """A pickled policy, with its attributes, its closures, and the global variables of the user's module.

    Attributes:
        generators: The random generators in the original policy.

    Raises:
        Exception: Whatever pickling the policy raises.
    """

    def __init__(self, policy: Any) -> None:
        self.generators: list[Any] = []
        self._kept: list[Any] = []
        file = io.BytesIO()
        pickler = cloudpickle.Pickler(file)
        pickler.persistent_id = self._persistent_id
        with ExitStack() as stack:
            # Otherwise a function would be pickled by its name, and all copies would share its global variables.
            module = sys.modules.get(getattr(policy, "__module__", ""))
            if module and is_user_module(module) and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
            pickler.dump(policy)
        self._content = file.getvalue()

    def _persistent_id(self, value: Any) -> tuple[bool, int] | None:
        if isinstance(value, Space):
            # Create the space's generator now. Otherwise each copy would seed its own from the system's entropy.
            _ = value.np_random
        is_generator = isinstance(value, _generator_types())
        if not (is_generator or isinstance(value, type | ModuleType)):
            return None
        held = self.generators if is_generator else self._kept
        if not (is_generator and any(value is other for other in held)):
            held.append(value)
        return is_generator, next(index for index in reversed(range(len(held))) if held[index] is value)

    def copy(self, seed: int) -> tuple[Any, list[Any]]:
        """Return a copy of the policy, and the copy's random generators. They are seeded from `seed`."""
        generators = [
            _seeded_like(original, _derived_seed(seed, 3 + index)) for index, original in enumerate(self.generators)
        ]
        kept = self._kept

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, key: tuple[bool, int]) -> Any:
                return (generators if key[0] else kept)[key[1]]

        return Unpickler(io.BytesIO(self._content)).load(), generators


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and Torch, and restore their states afterwards."""
    torch, number = sys.modules.get("torch"), _derived_seed(seed, 2)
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
    """Return bytes that change with every draw from a global generator."""
    torch = sys.modules.get("torch")
    states = random.getstate(), np.random.get_state()  # noqa: NPY002
    return pickle.dumps(states) + (states_of([torch.default_generator]) if torch else b"")


def states_of(generators: Sequence[Any]) -> bytes:
    """Return bytes that change with every draw from one of these generators."""
    states = []
    for generator in generators:
        # `random.SystemRandom` has no state, and raises this error.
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


def _derived_seed(seed: int, purpose: int) -> int:
    """Derive a new seed from an episode's seed, so that the policy does not draw the same numbers as the task."""
    return int(np.random.SeedSequence([seed, purpose]).generate_state(1)[0])
