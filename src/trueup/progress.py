"""Progress bars, shown on a terminal or in a notebook and nowhere else."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress


@contextmanager
def progress_bar(
    description: str, total: int | None, done: int = 0
) -> Iterator[Callable[[int], None]]:
    """Show a bar on standard error, and yield a function that advances it."""
    console = Console(stderr=True)
    visible = console.is_terminal or console.is_jupyter
    columns = *Progress.get_default_columns(), *[MofNCompleteColumn()] * bool(total)
    with Progress(*columns, console=console, transient=True, disable=not visible) as bar:
        task = bar.add_task(description, total=total, completed=done)
        yield lambda steps: bar.advance(task, steps)
