"""Takes back a write that has failed halfway."""

from collections.abc import Callable, Iterable

Step = Callable[[], object]


def take_back(error: BaseException, steps: Iterable[Step]) -> None:
    """Try every step, for the setter that has just failed may fail again. If any does, say so on `error`."""
    failures = []
    for step in steps:
        try:
            step()
        except Exception as failure:
            failures.append(failure)
    if failures:
        error.add_note(f"simshift could not write back every earlier value ({failures[0]!r}); make a new simulator.")
