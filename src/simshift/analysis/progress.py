"""A progress bar on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn


@contextmanager
def progress_bar(total: int, shown: bool, unit: str = "episodes") -> Iterator[Callable[[str], None]]:
    """Yield a function that counts one episode and says what is being played."""
    if not shown:
        yield lambda description: None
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
        yield lambda description: bar.update(task, advance=1, description=description)
        bar.update(task, description="")
