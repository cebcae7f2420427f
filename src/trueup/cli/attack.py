"""``trueup attack``."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import trueup
from trueup.cli import options
from trueup.cli.output import clear_errors, show_report
from trueup.errors import InputError


def attack(
    model: Annotated[str, Argument(metavar="MODEL", help=options.MODEL_HELP)],
    data: options.Data,
    eps: Annotated[str, Option(metavar="E", help=options.EPS_HELP)],
    label: options.Label = None,
    norm: Annotated[str, Option(metavar="linf|l2", help="How a change is measured.")] = "linf",
    swaps: Annotated[int, Option(metavar="N", help="How many categories of a row may change.")] = 1,
    frozen: Annotated[
        list[str] | None, Option(metavar="COL", help="A column that cannot change. Repeatable.")
    ] = None,
    bounds: Annotated[
        list[str] | None,
        Option(metavar="[COL=]LOW:HIGH", help="The valid range of the inputs, or of a column."),
    ] = None,
    rows: Annotated[
        int | None,
        Option(metavar="N", help="Attack this many rows.  [default: 10,000; fewer if slow]"),
    ] = None,
    classes: Annotated[
        str | None, Option(metavar="A,B", help="The label of each of the model's outputs.")
    ] = None,
    size: Annotated[
        int | None, Option(metavar="N", min=1, help="Resize and crop images to this side.")
    ] = None,
    trust: options.Trust = False,
    text: options.Text = None,
    image: options.Image = None,
    id: options.Id = None,
    ignore: options.Ignore = None,
    kind: options.Kinds = None,
    embeddings: options.Embeddings = None,
    fail_on: options.FailOn = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = "utf-8-sig",
    exact_labels: options.ExactLabels = False,
    seed: options.Seed = 0,
    out: options.ReportFolder = Path("trueup-report"),
) -> None:
    """Measure how much accuracy a model keeps under attack."""
    from trueup.report.folder import require_report_folder

    with clear_errors():
        require_report_folder(out)
        report = trueup.attack(
            model,
            data,
            label,
            eps=eps,
            norm=norm,
            swaps=swaps,
            frozen=frozen or (),
            bounds=_parse_bounds(bounds or []),
            rows=rows,
            classes=classes,
            size=size,
            trust=trust,
            text=text,
            image=image,
            id=id,
            ignore=ignore or (),
            kinds=options.parse_kinds(kind),
            embeddings=embeddings,
            seed=seed,
            decimal=decimal,
            encoding=encoding,
            exact_labels=exact_labels,
        )
        report.save(out, fail_on=fail_on or options.Gate.FAIL)
        show_report(report, out)
    raise typer.Exit(report.exit_code(fail_on))


def _parse_bounds(given: list[str]) -> Any:
    """``["0:255"]`` as a pair, and ``["age=18:90"]`` as pairs by column."""
    pairs = {name: span.split(":") for name, _, span in (text.rpartition("=") for text in given)}
    if any(len(pair) != 2 for pair in pairs.values()) or ("" in pairs and len(given) > 1):
        raise InputError(
            "--bounds takes LOW:HIGH once, or COL=LOW:HIGH for each column, as in age=18:90."
        )
    return pairs.get("", pairs)
