"""The list of a vector environment's single environments, which notices when a program reaches into it."""

from collections.abc import Iterator
from typing import Any

from simshift.spec.errors import ShiftError


class Members(list[Any]):
    """A list of environments.

    Attributes:
        is_exposed: Whether a program may hold a member other than the first. The members then stay in this process.
        has_proxies: Whether some members have moved to workers.
    """

    is_exposed = has_proxies = False

    def __getitem__(self, index: Any) -> Any:
        self.is_exposed |= index != 0
        return super().__getitem__(index)

    def __iter__(self) -> Iterator[Any]:
        self.is_exposed = True
        return super().__iter__()

    def __setitem__(self, index: Any, value: Any) -> None:
        if self.has_proxies:
            raise ShiftError(
                "these worlds run in worker processes, so they cannot be replaced. "
                "Replace them before the first step, or make them with num_threads=1"
            )
        self.is_exposed = True
        super().__setitem__(index, value)

    def unnoticed(self) -> list[Any]:
        """Return the members as a plain list, for simshift's own use."""
        return list.copy(self)

    def take_proxies(self, members: list[Any]) -> None:
        """Replace the members with the list in which some are proxies."""
        super().__setitem__(slice(None), members)
        self.has_proxies = True
