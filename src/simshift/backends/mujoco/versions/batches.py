"""`Batch`: that of `mujoco.batch`, or a slower one with the same results where MuJoCo has none."""

import logging
from functools import cache, cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING

import mujoco
import numpy as np

from simshift.backends.mujoco.versions.derived import SET_CONST_OUTPUTS

__all__ = [
    "DATA_FIELDS",
    "MODEL_FIELDS",
    "Batch",
    "CachingBatch",
    "SimulationError",
    "data_with_contacts",
    "mention_slow_batch",
]

IS_NATIVE = find_spec("mujoco.batch") is not None

if TYPE_CHECKING or IS_NATIVE:
    from mujoco.batch import DATA_FIELDS, MODEL_FIELDS, Batch, SimulationError
else:
    from simshift.backends.mujoco.versions.serial_batch import DATA_FIELDS, MODEL_FIELDS, SimulationError
    from simshift.backends.mujoco.versions.serial_batch import SerialBatch as Batch


class CachingBatch(Batch):
    """Remembers which fields have values for each world. Asking the engine is slow, and waits for a running step."""

    @cached_property
    def _known(self) -> dict[str, np.ndarray | None]:
        return {}

    def expand(self, name: str) -> np.ndarray:
        if self._known.get(name) is None:
            self._known.pop(name, None)
        return super().expand(name)

    def expanded(self, name: str) -> np.ndarray | None:
        if name in self._known:
            return self._known[name]
        values = super().expanded(name)
        # Any refresh may expand a derived constant.
        if values is not None or name not in SET_CONST_OUTPUTS:
            self._known[name] = values
        return values


@cache
def mention_slow_batch() -> None:
    """Say, once in a process, that the worlds are stepped in turn."""
    if not IS_NATIVE:
        logging.getLogger("simshift").warning(
            f"MuJoCo {mujoco.__version__} has no mujoco.batch, so simshift steps the worlds one after another, on one "
            "core. The results are the same. With MuJoCo 3.17 or later, all cores are used."
        )


def data_with_contacts(batch: Batch, world: int, scratch: mujoco.MjData) -> mujoco.MjData:
    """Return a persistent batch's whole `MjData` of a world. It is valid until the next call."""
    return batch.get_data(world, scratch) if IS_NATIVE else batch.load_state(world)
