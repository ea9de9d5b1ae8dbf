"""Undoes a write that failed before it was complete."""

from collections.abc import Callable, Iterable

Step = Callable[[], object]


def undo_all(error: BaseException, steps: Iterable[Step]) -> None:
    """Run all undo steps, even if some fail, and report a failure in a note on `error`.

    A step can fail because it may call the same setter that raised `error`.
    """
    failures = []
    for step in steps:
        try:
            step()
        except Exception as failure:
            failures.append(failure)
    if failures:
        error.add_note(f"simshift could not restore all previous values ({failures[0]!r}); make a new simulator.")
