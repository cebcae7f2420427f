"""What commands print."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from trueup.errors import InputError, MissingExtraError, TrainingError, printable

if TYPE_CHECKING:
    from trueup.report import Report


@contextmanager
def clear_errors() -> Iterator[None]:
    """End with a message and exit code 2 on bad input."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    except (InputError, MissingExtraError, TrainingError, OSError, MemoryError) as error:
        typer.echo(f"Error: {printable(str(error) or 'There is not enough memory.')}", err=True)
        raise typer.Exit(2) from None


def show_report(report: Report, folder: Path) -> None:
    """Print the summary, and where the files are."""
    from rich.console import Console

    from trueup.report.terminal import summary

    console = Console()
    if console.is_terminal:
        console.print(summary(report.data, report.checks))
    else:
        typer.echo(report)
    typer.echo(
        f"\nOpen {folder / 'report.html'} to see the rows. Every row is in {folder / 'rows.csv'}."
    )
