"""`ExternalSamples`: your own generator's values in place of independent draws."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import SyncVectorEnv

from simshift.engine import distributions
from simshift.engine.driver import Driver
from simshift.engine.external import Sampler, stream_argument
from simshift.engine.parameters import ParameterShift
from simshift.envs.adr_hosts import AdaptiveRandomizer, warn_of_overruled_samples
from simshift.envs.layer import layers_of, stack_of
from simshift.spec.arrays import Floats
from simshift.spec.errors import ShiftError, ShiftWarning, listing, unknown, warn


class ExternalSamples:
    """Lays out the draws of some shifts as one flat vector, which a generator of yours then supplies.

    The order is that of the shifts, within a shift that of its entities, and within an entity that of its components.

    Args:
        target: An environment with shifts, single or vector, or a `Randomizer`; each with or without ADR.
        labels: The shifts to serve, in the order wanted. By default all drawn shifts of the target `dynamics`.

    Attributes:
        names: One for each number, such as `"hand.dof_properties.damping[wrist]"`.
        nominal: The nominal value of what each number acts on; of the first entity, where several share it.
        low: The least draw that each shift declares; infinite for a Gaussian.
        high: The greatest.
    """

    _target: Any = None
    # A pickle from an earlier release has these in place of the target.
    _drivers: Sequence[Driver] = ()

    def __init__(self, target: Any, labels: Sequence[str] | None = None) -> None:
        self._target = target
        shifts = _drivers_of(target)[0].shifts
        drawn = {a.shift.label: a for a in shifts if isinstance(a, ParameterShift) and a.drawn}
        if labels is None:
            labels = [label for label, active in drawn.items() if active.shift.spec.target == "dynamics"]
        self._labels = tuple(dict.fromkeys([labels] if isinstance(labels, str) else labels))
        for label in self._labels:
            if label not in drawn:
                raise ShiftError(f"labels: {unknown('drawn shift', label, drawn)}")
        if not self._labels:
            raise ShiftError("external samples need a shift of a parameter in a drawn mode, such as 'uniform'")
        cells = [cell for label in self._labels for cell in _cells(drawn[label])]
        self.names: list[str] = [name for name, _ in cells]
        self.nominal: Floats
        self.low: Floats
        self.high: Floats
        self.nominal, self.low, self.high = np.array([numbers for _, numbers in cells]).reshape(-1, 3).T

    def use(self, generator: Any) -> None:
        """From now on, call `generator` whenever a world's draw is due. `None` returns to the shifts' own draws.

        Args:
            generator: A function, or an object with the method `sample`, that returns one number for each name: a
                factor or an offset, as the shift's operation says. If it needs an argument, or has one named
                `random`, it gets a NumPy generator that the world's seed and episode decide.
        """
        sample = getattr(generator, "sample", generator)
        if generator is not None and not callable(sample):
            raise ShiftError(f"the generator must be a function, or have a method 'sample'; got {generator!r}")
        sampler = None if generator is None else Sampler(sample, self._labels, stream_argument(sample))
        # A copied or forked environment has made its drivers anew.
        drivers = self._drivers if self._target is None else _drivers_of(self._target)
        if sampler:
            warn_of_overruled_samples(self._labels, drivers[0].adr_labels)
        if dropped := [label for label in drivers[0].sampled_labels if sampler and label not in self._labels]:
            warn(
                ShiftWarning(
                    f"this generator replaces the one that served {listing(dropped)}, which return to their own "
                    "distributions. To serve them all, make one ExternalSamples with all of the labels."
                )
            )
        for driver in drivers:
            driver.use(sampler)


def _cells(active: ParameterShift) -> list[tuple[str, tuple[float, float, float]]]:
    assert active.drawn
    selection, cells = active.selection, []
    for row, column in np.ndindex(active._grid):
        entity = f"[{selection.names[row]}]" if active.per_entity else ""
        part = f".{selection.parameter.components[selection.components[column]]}" if active._grid[1] > 1 else ""
        nominal = selection.nominal[0, row, column] if selection.nominal.size else np.nan
        cells.append((active.shift.label + entity + part, (nominal, *distributions.declared_range(active.drawn))))
    return cells


def _drivers_of(target: Any) -> list[Driver]:
    if isinstance(target, AdaptiveRandomizer):
        target = target._randomizer
    if isinstance(driver := getattr(target, "_driver", None), Driver):
        return [driver]
    # The outermost drives the shifts of those inside it too.
    if drivers := [layer._episodes for layer in layers_of(target) if isinstance(layer._episodes, Driver)]:
        return drivers[-1:]
    if isinstance(base := list(stack_of(target))[-1], SyncVectorEnv):
        return [driver for member in base.envs for driver in _drivers_of(member)]
    raise ShiftError(
        f"external samples need a Randomizer, or an environment with shifts of its simulator in this process; got "
        f"{type(target).__name__}. For worker processes, set them up in the function that makes each member."
    )
