"""`ExternalSamples`: replaces independent draws with values from your own generator."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import SyncVectorEnv

from simshift.core.arrays import Floats
from simshift.engine.external import Sampler, stream_argument
from simshift.engine.shifts.parameters import ParameterShift
from simshift.envs.fallback import FallbackVectorEnv
from simshift.envs.layer import executors_of, stack_of
from simshift.executors.host.executor import HostExecutor
from simshift.randomizer import Randomizer, loop_of
from simshift.spec import pickles
from simshift.spec.errors import NoEffectWarning, ShiftError, ShiftWarning, listing, unknown, warn


class ExternalSamples:
    """Lays out the draws of some shifts as one flat vector, which your generator then supplies.

    The vector is ordered by shift, then by entity, and then by component.

    Args:
        target: A single or vector environment with shifts, or a `Randomizer`. It may use a curriculum.
        labels: The shifts in the vector, in order. The default is all drawn shifts of the target `dynamics`.

    Attributes:
        names: The name of each number, such as `"hand.dof_properties.damping[wrist]"`.
        nominal: The nominal value of what each number acts on. If entities share a number, the first entity is used.
        low: The least draw that each shift declares. It is infinite for an unbounded distribution.
        high: The greatest draw that each shift declares.
    """

    def __init__(self, target: Any, labels: Sequence[str] | None = None) -> None:
        self._target = target
        shifts = _executors_of(target)[0].shifts
        drawn = {bound.shift.label: bound for bound in shifts if isinstance(bound, ParameterShift) and bound.drawn}
        if labels is None:
            labels = [label for label, bound in drawn.items() if bound.shift.spec.target == "dynamics"]
        self._labels = tuple(dict.fromkeys([labels] if isinstance(labels, str) else labels))
        for label in self._labels:
            if label not in drawn:
                raise ShiftError(f"labels: {unknown('drawn shift', label, drawn)}")
        if not self._labels:
            raise ShiftError("external samples need a shift of a parameter in a drawn mode, such as 'uniform'")
        entries = [entry for label in self._labels for entry in _entries(drawn[label])]
        self.names: list[str] = [name for name, _ in entries]
        self.nominal: Floats
        self.low: Floats
        self.high: Floats
        self.nominal, self.low, self.high = np.array([numbers for _, numbers in entries]).reshape(-1, 3).T

    def use(self, generator: Any) -> None:
        """From now on, call `generator` whenever a world's draw is due. `None` restores the shifts' own draws.

        Args:
            generator: A function, or an object with the method `sample`, that returns one number for each name.
                A number is a factor or an offset, depending on the shift's operation. If the function requires an
                argument, or has one named `random`, it gets a NumPy generator seeded by the world's seed and episode.
        """
        sample = getattr(generator, "sample", generator)
        if generator is not None and not callable(sample):
            raise ShiftError(f"the generator must be a function, or have a method 'sample'; got {generator!r}")
        sampler = None if generator is None else Sampler(sample, self._labels, stream_argument(sample))
        # A copied or forked environment has made new executors.
        executors = _executors_of(self._target)
        if sampler:
            warn_of_overruled_samples(self._labels, executors[0].curriculum_labels)
        earlier = executors[0].sampler.labels if executors[0].sampler else ()
        if dropped := [label for label in earlier if sampler and label not in self._labels]:
            warn(
                ShiftWarning(
                    f"this generator replaces the one that served {listing(dropped)}, which return to their own "
                    "distributions. To serve them all, make one ExternalSamples with all of the labels."
                )
            )
        if isinstance(base := list(stack_of(self._target))[-1], FallbackVectorEnv):
            base.call("_use_samples", *(sampler or (None, (), None)))
        else:
            for executor in executors:
                executor.use_sampler(sampler)

    def __getstate__(self) -> dict[str, Any]:
        return pickles.versioned(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(pickles.current("ExternalSamples", state))


def warn_of_overruled_samples(sampled: Sequence[str], curriculum_labels: Sequence[str]) -> None:
    """Warn if a generator of external samples supplies shifts for which a curriculum draws."""
    taken = set(curriculum_labels)
    if both := [label for label in sampled if label in taken]:
        warn(
            NoEffectWarning(
                f"the external samples for {listing(both)} have no effect, because ADR draws those values, "
                "or DORAEMON does. "
                "Leave them out of the labels of ExternalSamples, or out of ADR's params or DORAEMON's labels."
            )
        )


def _entries(bound: ParameterShift) -> list[tuple[str, tuple[float, float, float]]]:
    """Return the name, the nominal value and the declared range of each number that a shift draws."""
    selection, entries = bound.selection, []
    for row, column in np.ndindex(bound.grid):
        entity = f"[{selection.names[row]}]" if bound.per_entity else ""
        part = f".{selection.parameter.components[selection.components[column]]}" if bound.grid[1] > 1 else ""
        nominal = selection.nominal[0, row, column] if selection.nominal.size else np.nan
        entries.append((bound.shift.label + entity + part, (nominal, *bound.rule.declared_range)))
    return entries


def _executors_of(target: Any) -> list[HostExecutor]:
    if isinstance(target, Randomizer):
        return [loop_of(target).executor]
    # The outermost executor also runs the shifts of those inside it.
    if executors := [executor for executor in executors_of(target) if isinstance(executor, HostExecutor)]:
        return executors[-1:]
    # Its other members may be in workers, which `use` reaches in another way.
    if isinstance(base := list(stack_of(target))[-1], FallbackVectorEnv):
        return _executors_of(base.envs[0])
    if isinstance(base, SyncVectorEnv):
        return [executor for member in base.envs for executor in _executors_of(member)]
    raise ShiftError(
        f"external samples need a Randomizer, or an environment with shifts of its simulator in this process; got "
        f"{type(target).__name__}. For worker processes, set them up in the function that makes each member."
    )
