"""``trueup rarity``."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Option

import trueup
from trueup.cli import options
from trueup.cli.output import clear_errors, show_report


def rarity(
    data: options.Data,
    label: options.Label = None,
    alpha: Annotated[
        float, Option(metavar="A", help="The larger, the more alike all rows are drawn.")
    ] = 0.003,
    epochs: Annotated[
        int | None, Option(metavar="N", min=1, help="Of the autoencoder's training.")
    ] = None,
    text: options.Text = None,
    image: options.Image = None,
    id: options.Id = None,
    ignore: options.Ignore = None,
    kind: options.Kinds = None,
    embeddings: options.Embeddings = None,
    encoder: options.Encoder = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = "utf-8-sig",
    exact_labels: options.ExactLabels = False,
    seed: options.Seed = 0,
    out: options.ReportFolder = Path("trueup-report"),
) -> None:
    """Show the rarest and the commonest rows of each class."""
    from trueup.report.folder import require_report_folder

    with clear_errors():
        require_report_folder(out)
        report = trueup.rarity(
            data,
            label,
            alpha=alpha,
            epochs=epochs,
            text=text,
            image=image,
            id=id,
            ignore=ignore or (),
            kinds=options.parse_kinds(kind),
            embeddings=embeddings,
            encoder=encoder,
            seed=seed,
            decimal=decimal,
            encoding=encoding,
            exact_labels=exact_labels,
        )
        report.save(out)
        show_report(report, out)
