"""``trueup audit`` and ``trueup demo``."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

import trueup
from trueup.cli import options
from trueup.cli.output import clear_errors, show_report


def audit(
    data: options.Data,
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
    group: options.Group = None,
    time: options.Time = None,
    new: options.New = None,
    model: Annotated[
        str | None, typer.Option("--model", metavar="MODEL", help=options.MODEL_HELP)
    ] = None,
    eps: Annotated[str | None, typer.Option(metavar="E", help=options.EPS_HELP)] = None,
    trust: options.Trust = False,
    checks: Annotated[
        str | None,
        typer.Option(
            metavar="A,B",
            help="Only these of leakage, votes, labels, duplicates, outliers, balance, schema, "
            "shift, bias, calibration, robustness.",
        ),
    ] = None,
    fail_on: options.FailOn = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = "utf-8-sig",
    exact_labels: options.ExactLabels = False,
    seed: options.Seed = 0,
    out: options.ReportFolder = Path("trueup-report"),
) -> None:
    """Find wrong labels, duplicates, outliers, leakage, shift and bias."""
    from trueup.report.folder import require_report_folder

    with clear_errors():
        require_report_folder(out)
        report = trueup.audit(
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
            group=group,
            time=time,
            new=new,
            model=model,
            eps=eps,
            trust=trust,
            checks=checks,
            seed=seed,
            decimal=decimal,
            encoding=encoding,
            exact_labels=exact_labels,
        )
        report.save(out, fail_on=fail_on or options.Gate.FAIL)
        show_report(report, out)
    raise typer.Exit(report.exit_code(fail_on))


def demo(out: options.ReportFolder = Path("trueup-demo")) -> None:
    """Audit handwritten digits with a few planted faults."""
    from trueup.workflows.demo import run_demo

    with clear_errors():
        report, faults = run_demo()
        report.save(out)
        show_report(report, out)
    typer.echo("\nPlanted faults")
    for fault, (planted, found, others) in faults.items():
        typer.echo(f"  {fault}: found {found} of {planted}, and flagged {others} besides")
