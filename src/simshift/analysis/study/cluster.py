"""Spreads batches over a Ray cluster. Needs the extra `ray`."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import gymnasium

from simshift.analysis.study.batches import Batch
from simshift.analysis.study.stage import Episode, Stage
from simshift.formats.card import Card
from simshift.spec.errors import ShiftError, import_extra

# How often a batch whose worker has died is begun again.
_RETRIES = 5


class Cluster:
    """Args:
    address: A running cluster's, or `True` for the one that this program uses, or else a new local one.
    """

    def __init__(self, address: str | bool, card: Card, seed: int, policies: Mapping[str, Any]) -> None:
        self._ray = ray = import_extra("ray", "ray")
        self._card, self._seed, self._is_ours = card, seed, not ray.is_initialized()
        if self._is_ours:
            local = {"address": "local", "include_dashboard": False, "_node_ip_address": "127.0.0.1"}
            try:
                ray.init(**(local if address in (True, "local") else {"address": address}), logging_level="error")
            except (ConnectionError, RuntimeError, ValueError) as error:
                raise ShiftError(f"cannot reach Ray at {address!r} ({error}); start it with 'ray start'") from None
        try:
            self._policies = {name: ray.put(policy) for name, policy in policies.items()}
        except TypeError as error:
            self.close()
            raise ShiftError(f"a policy cannot be sent to Ray's workers; give it as a file. ({error})") from None
        self._play = ray.remote(num_cpus=1, max_retries=_RETRIES)(_play)

    def play(self, batches: Iterable[Batch]) -> Iterator[tuple[Batch, list[Episode]]]:
        """Yield the batches with their episodes, as they finish."""
        waiting, running = iter(batches), dict[Any, Batch]()
        try:
            while True:
                room = 2 * int(self._ray.cluster_resources().get("CPU", 1)) - len(running)
                running |= {self._submit(batch): batch for batch in islice(waiting, max(room, 0))}
                if not running:
                    return
                ((done,), _) = self._ray.wait(list(running))
                try:
                    outcome = self._ray.get(done)
                except self._ray.exceptions.RayError as error:
                    raise ShiftError(f"a batch failed on the cluster; the finished ones are kept. {error}") from None
                if isinstance(outcome, str):
                    raise ShiftError(outcome)
                yield running.pop(done), outcome
        finally:
            for unfinished in running:
                self._ray.cancel(unfinished, force=True)

    def _submit(self, batch: Batch) -> Any:
        task = gymnasium.registry.get(batch.condition.env_id or self._card.env_id)
        return self._play.remote(self._card, self._seed, task, batch, self._policies[batch.policy])

    def close(self) -> None:
        """Leave the cluster, and stop it if it was started for this study."""
        if self._is_ours:
            self._ray.shutdown()


def _play(card: Card, seed: int, task: Any, batch: Batch, policy: Any) -> list[Episode] | str:
    # A task that the user's program has registered is unknown in a worker.
    if task is not None:
        gymnasium.registry.setdefault(task.id, task)
    try:
        return list(Stage(card, batch.condition, seed, 1).rehearse().play(policy, batch.jobs))
    except ShiftError as error:
        return f"policy {batch.policy!r}: {error}"
