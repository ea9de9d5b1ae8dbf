"""Plays batches on a Ray cluster. This needs the extra `ray`."""

import os
import pickle
import socket
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import islice
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import gymnasium

from simshift.analysis.episode import Episode
from simshift.analysis.study.batches import Batch
from simshift.analysis.study.condition_runner import ConditionRunner
from simshift.formats.card import Card
from simshift.spec.errors import ShiftError, import_extra

# The number of times that a batch is restarted after its worker has died.
_RETRIES = 5
# In seconds: the wait for a connection, the wait for a cluster without CPUs to get a CPU, and the time between polls.
_CONNECT_TIMEOUT, _EMPTY_TIMEOUT, _POLL_INTERVAL = 10, 300, 1


class Cluster:
    """A connection to a Ray cluster.

    Args:
        address: The address of a running cluster, or `True` to start a local cluster. If this program is already
            connected to a cluster, that cluster is used.
    """

    def __init__(self, address: str | bool, card: Card, seed: int, policies: Mapping[str, Any]) -> None:
        self._ray = ray = import_extra("ray", "ray")
        self._card, self._seed, self._is_ours = card, seed, not ray.is_initialized()
        try:
            pickled = {name: ray.cloudpickle.dumps(policy) for name, policy in policies.items()}
        except (TypeError, pickle.PicklingError) as error:
            raise ShiftError(f"a policy cannot be sent to Ray's workers; give it as a file. ({error})") from None
        if self._is_ours:
            connect(ray, address)
        self._policies = {name: ray.put(content) for name, content in pickled.items()}
        self._play = ray.remote(num_cpus=1, max_retries=_RETRIES)(_play)

    def play(self, batches: Iterable[Batch]) -> Iterator[tuple[Batch, list[Episode]]]:
        """Yield the batches with their episodes, as they finish."""
        waiting, running, last_alive = iter(batches), dict[Any, Batch](), time.monotonic()
        try:
            while True:
                processors = int(self._ray.cluster_resources().get("CPU", 0))
                last_alive = time.monotonic() if processors else last_alive
                free_slots = 2 * max(processors, 1) - len(running)
                running |= {self._submit(batch): batch for batch in islice(waiting, max(free_slots, 0))}
                if not running:
                    return
                if time.monotonic() - last_alive > _EMPTY_TIMEOUT:
                    raise ShiftError(
                        f"the Ray cluster has had no CPU for {_EMPTY_TIMEOUT} seconds; add a worker node. "
                        "The finished batches are kept"
                    )
                for done in self._ray.wait(list(running), timeout=_POLL_INTERVAL)[0]:
                    outcome = self._ray.get(done)
                    if isinstance(outcome, str):
                        raise ShiftError(outcome)
                    yield running.pop(done), outcome
        except self._ray.exceptions.RayError as error:
            raise ShiftError(f"a batch failed on the cluster; the finished batches are kept. {error}") from None
        finally:
            for unfinished in running:
                self._ray.cancel(unfinished, force=True)

    def _submit(self, batch: Batch) -> Any:
        task = gymnasium.registry.get((batch.condition.env_id or self._card.env_id).rpartition(":")[2])
        # Send bytes, because a worker can unpickle these objects only after it has this program's import paths.
        work = self._ray.cloudpickle.dumps((self._card, self._seed, task, batch))
        paths = [os.path.abspath(path) for path in sys.path]
        return self._play.remote(os.getcwd(), paths, work, self._policies[batch.policy])

    def close(self) -> None:
        """Disconnect if this study made the connection. A cluster that this study started is also stopped."""
        if self._is_ours:
            self._ray.shutdown()


def connect(ray: Any, address: str | bool) -> None:
    """Connect to the cluster at an address. With `True` or "local", start a cluster on this machine."""
    try:
        _start_local(ray) if address in (True, "local") else _join(ray, str(address))
    except (OSError, RuntimeError, ValueError) as error:
        raise ShiftError(f"cannot reach Ray at {address!r} ({error}); start it with 'ray start'") from None


def _start_local(ray: Any) -> None:
    """Start a cluster that listens only on the loopback interface. Ray has no public option for that."""
    # Unless multi-node clusters are disabled, Ray replaces a loopback address with the machine's external address.
    settings = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, settings))
        # The environment variable reaches only Ray's new processes. This process already read it when it imported Ray.
        stack.enter_context(patch.object(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False))
        # Even without a dashboard or usage statistics, the API server queries cloud providers' metadata services.
        stack.enter_context(patch.object(ray._private.services, "start_api_server", return_value=(None, None)))
        ray.init(address="local", include_dashboard=False, _node_ip_address="127.0.0.1", logging_level="error")


def _join(ray: Any, address: str) -> None:
    # Test the port first. If nothing listens there, Ray itself keeps trying for many minutes.
    parts = urlsplit(address if "://" in address else f"//{address}")
    if parts.port is not None:
        socket.create_connection((parts.hostname, parts.port), _CONNECT_TIMEOUT).close()
    ray.init(address=address, logging_level="error")


def _play(folder: str, paths: list[str], work: bytes, pickled_policy: bytes) -> list[Episode] | str:
    """Play a batch in a worker. Use the study's working directory if it exists on this machine."""
    if os.path.isdir(folder):
        os.chdir(folder)
    sys.path += [path for path in paths if path not in sys.path]
    card, seed, task, batch = pickle.loads(work)
    # A task that the user's program has registered is unknown in a worker.
    if task is not None:
        gymnasium.registry[task.id] = task
    try:
        runner = ConditionRunner(card, batch.condition, seed, 1).dry_run()
        policy = runner.isolate(pickle.loads(pickled_policy))
        return policy.supervise(lambda: list(runner.play(policy, batch.jobs)))
    except ShiftError as error:
        return f"policy {batch.policy!r}: {error}"
