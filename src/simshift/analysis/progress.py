"""A progress bar on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from simshift.analysis.drawing import label


@contextmanager
def progress_bar(total: int, shown: bool, unit: str = "episodes") -> Iterator[Callable[..., None]]:
    """Yield a function `(description, count=1)` that shows the description and advances the bar by `count` units."""
    if not shown:
        yield lambda description, count=1: None
        return
    columns = (
        BarColumn(bar_width=24),
        MofNCompleteColumn(),
        unit,
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=4, redirect_stdout=False) as bar:
        task = bar.add_task("", total=total)

        def advance(description: str, count: int = 1) -> None:
            # Where the total is a guess, it grows as needed.
            done = bar.tasks[0].completed + count
            bar.update(task, completed=done, total=max(total, done), description=label(description))

        yield advance
        # The total was an upper bound, so set it to the final count.
        bar.update(task, description="", total=bar.tasks[0].completed)
