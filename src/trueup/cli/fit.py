"""``trueup fit``, ``trueup predict`` and ``trueup methods``."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

import trueup
from trueup.cli import options
from trueup.cli.output import clear_errors
from trueup.errors import printable
from trueup.workflows.fitting.catalogue import DEFENCES, METHODS, VOTE_METHODS, Entry
from trueup.workflows.purposes import STAGES


def fit(
    data: options.Data,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The folder to write the model to.")],
    label: options.Label = None,
    text: options.Text = None,
    image: options.Image = None,
    id: options.Id = None,
    ignore: options.Ignore = None,
    kind: options.Kinds = None,
    embeddings: options.Embeddings = None,
    probs: options.Probs = None,
    votes: options.Votes = None,
    classes: options.Classes = None,
    encoder: options.Encoder = None,
    clean: Annotated[
        Path | None, typer.Option(metavar="DATA", help="A small set with trusted labels.")
    ] = None,
    new: options.New = None,
    group: options.Group = None,
    time: options.Time = None,
    outliers: Annotated[
        Path | None, typer.Option(metavar="DATA", help="Examples that belong to no class.")
    ] = None,
    eps: Annotated[
        str | None,
        typer.Option(
            metavar="E",
            help="Withstand attacks of this radius. Images: in pixels from 0 to 1, as 8/255. "
            "Tables of numbers: a share of each column's range, as 5%.",
        ),
    ] = None,
    norm: Annotated[str, typer.Option(metavar="linf|l2", help="How --eps is measured.")] = "linf",
    method: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Try this method; stack with +. Repeatable. See trueup methods."
        ),
    ] = None,
    metric: Annotated[
        str, typer.Option(metavar="NAME", help="accuracy, balanced-accuracy or macro-f1.")
    ] = "accuracy",
    mask: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The possible flips, for the masked methods."),
    ] = None,
    fine_tune: Annotated[
        bool, typer.Option("--fine-tune", help="Also try training the encoder itself.")
    ] = False,
    epochs: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="For methods that train a network.")
    ] = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = "utf-8-sig",
    exact_labels: options.ExactLabels = False,
    seed: options.Seed = 0,
) -> None:
    """Train through wrong labels, shift or bias, and verify that it helped."""
    from trueup.workflows.model_folder import require_model_folder

    with clear_errors():
        require_model_folder(out)
        model = trueup.fit(
            data,
            label,
            text=text,
            image=image,
            id=id,
            ignore=ignore or (),
            kinds=options.parse_kinds(kind),
            embeddings=embeddings,
            probs=probs,
            votes=votes,
            classes=classes,
            encoder=encoder,
            clean=clean,
            new=new,
            group=group,
            time=time,
            outliers=outliers,
            eps=eps,
            norm=norm,
            method=method,
            metric=metric,
            mask=mask,
            fine_tune=fine_tune,
            epochs=epochs,
            seed=seed,
            decimal=decimal,
            encoding=encoding,
            exact_labels=exact_labels,
        )
        model.save(out)
        typer.echo(printable(f"{model}\n\nThe model and its card are in {out}."))


def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A folder that fit wrote.")],
    data: options.Data,
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="Where to write the predictions.")],
    id: options.Id = None,
    kind: options.Kinds = None,
    embeddings: options.Embeddings = None,
    coverage: Annotated[
        float, typer.Option(help="The share of sets that hold the true class.")
    ] = 0.9,
    coverage_per: Annotated[
        str | None,
        typer.Option(metavar="class|group", help="Keep that share for each, not only on average."),
    ] = None,
    false_alarms: Annotated[
        float, typer.Option(help="The share of ordinary rows flagged as ood.")
    ] = 0.05,
    decimal: options.Decimal = None,
    encoding: options.Encoding = "utf-8-sig",
) -> None:
    """Predict, with confidence, prediction sets and an OOD alarm."""
    from trueup.report.predictions import require_predictions_file, write_predictions
    from trueup.report.result import count, percent

    with clear_errors():
        require_predictions_file(out)
        frame = trueup.load(model).assess(
            data,
            coverage=coverage,
            coverage_per=coverage_per,
            false_alarms=false_alarms,
            id=id,
            kinds=options.parse_kinds(kind),
            embeddings=embeddings,
            decimal=decimal,
            encoding=encoding,
        )
        write_predictions(frame, out)
        typer.echo(
            f"Wrote {count(len(frame), 'row')} to {out}. {percent(frame['ood'].mean())} are "
            "flagged as "
            f"unlike the training data; about {percent(false_alarms)} would be by chance."
        )
        if len(unread := frame.index[frame["prediction"].isna()]):
            typer.echo(
                f"No prediction for {count(len(unread), 'empty or unreadable row')}, starting at "
                f"row {unread[0]}."
            )


def methods() -> None:
    """List the methods of fit, what each is for, and what it needs."""
    typer.echo(_line("Method", "What it does", "Needs"))
    _list_methods(METHODS)
    typer.echo("Stack them with +, as in --method co-teaching+mixup.")
    typer.echo("\nWith --votes (the last three also need --clean):")
    for name, purpose in VOTE_METHODS.items():
        typer.echo(_line(name, purpose))
    for option, entries in ({"--eps": DEFENCES} | STAGES).items():
        typer.echo(f"\nWith {option}:")
        _list_methods(entries)


def _list_methods(entries: Mapping[str, Entry]) -> None:
    for name, entry in entries.items():
        typer.echo(_line(name, entry.purpose, entry.needs))


def _line(name: str, purpose: str, needs: str = "") -> str:
    return f"{name:19} {purpose:52} {needs}".rstrip()
