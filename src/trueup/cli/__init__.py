"""The command line. Commands import what they need when they run, so that ``--help`` is instant."""

from __future__ import annotations

from typing import Annotated

import typer

import trueup
from trueup.cli.attack import attack
from trueup.cli.audit import audit, demo
from trueup.cli.fit import fit, methods, predict
from trueup.cli.rarity import rarity
from trueup.cli.zero_shot import zero_shot

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (demo, audit, fit, predict, attack, zero_shot, rarity, methods):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"trueup {trueup.__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Find what is wrong with a classifier's data, and train through it.

    Exit codes: 0 done, 1 the --fail-on gate tripped, 2 bad input or usage, 3 a check could not run.
    """
