"""The base class of the backends that come with simshift. It adds what their public adapters need."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from simshift.backends.capabilities import Noise
from simshift.backends.protocols import Backend
from simshift.backends.selection import Selection
from simshift.core.arrays import Floats, Ints
from simshift.spec.errors import UnknownParameterError, unknown
from simshift.spec.vocabulary import VOCABULARY, Parameter


def find_parameter(param: str, names: Sequence[str]) -> Parameter:
    """Return the vocabulary's row for one of a simulator's parameter `names`, or raise `UnknownParameterError`."""
    if param not in names:
        prefix = f"this simulator has no {param!r}; " if param in tuple(VOCABULARY) else ""
        raise UnknownParameterError(prefix + unknown("param", param, names))
    return VOCABULARY.get(param) or Parameter(param, "entity", "", "")


def state_changes(noise: Noise, sigmas: Sequence[Floats], sizes: Sequence[int]) -> list[Floats | None]:
    """Return the (worlds, size) noise on positions and on velocities. Each is `None` if all its sigmas are 0."""
    return [
        noise.normal(size, substream) * sigma[:, None] if sigma.any() else None
        for substream, (sigma, size) in enumerate(zip(sigmas, sizes, strict=True))
    ]


class BundledBackend(Backend):
    """A backend that the user can also read and write directly, through its adapter.

    Attributes:
        batched: Whether the adapter's `read` has a leading world axis.
        situational: The parameters that act only in some situations.
    """

    batched = True
    situational: frozenset[str] = frozenset()

    @abstractmethod
    def resolve(self, param: str, index: Any, component: Any, *, for_writing: bool) -> Selection:
        """Resolve an address. With `for_writing`, leave out the entities that the parameter does not apply to."""

    @abstractmethod
    def entity_names(self, param: str) -> list[str]:
        """Return the names of a parameter's entities, in the order of their positions."""

    @abstractmethod
    def reset_all(self) -> None:
        """Return every parameter that was written to its nominal value."""

    def parameter(self, param: str) -> Parameter:
        """Return the vocabulary's row for one of this simulator's parameters."""
        return find_parameter(param, self.list_params())

    def prepare_unplanned(self, selection: Selection, values: Floats) -> None:
        """Prepare the simulator for a direct write by the user, for which no plan has called `prepare`."""
        return

    @property
    def all_worlds(self) -> Ints:
        """The positions of all worlds."""
        return np.arange(self.num_worlds)

    def select(self, param: str, index: Any = None, component: Any = None) -> Selection:
        return self.resolve(param, index, component, for_writing=True)

    def nominal_of(self, param: str, index: Any = None) -> Floats:
        return self.resolve(param, index, None, for_writing=False).nominal
