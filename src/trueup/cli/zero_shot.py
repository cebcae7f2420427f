"""``trueup zero-shot``."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from trueup.cli import options
from trueup.cli.output import clear_errors
from trueup.errors import InputError, printable, unknown_name

if TYPE_CHECKING:
    import pandas as pd

    from trueup.ood.zero_shot.methods import ZeroShotMethod

_OPTIONS_OF = {
    "mcm": (),
    "neglabel": ("words", "most_words", "share"),
    "eoe": ("envision", "count", "proposals", "language_model", "endpoint", "timeout"),
}


def zero_shot(
    data: options.Data,
    out: Annotated[Path, Option(metavar="FILE.csv", help="Where to write the predictions.")],
    classes: Annotated[
        str | None,
        Option(metavar="A,B|FILE", help="The class names, or a file with one on each line."),
    ] = None,
    known: Annotated[
        Path | None, Option(metavar="DATA", help="Rows of those classes, to set thresholds by.")
    ] = None,
    label: Annotated[
        str | None, Option(metavar="COL", help="The labels in --known, for prediction sets.")
    ] = None,
    text: options.Text = None,
    image: options.Image = None,
    id: options.Id = None,
    method: Annotated[str, Option(metavar="mcm|neglabel|eoe", help="The score.")] = "mcm",
    encoder: Annotated[
        str | None,
        Option(metavar="NAME", help="A Hugging Face name or folder; for images, CLIP or SigLIP."),
    ] = None,
    prompt: Annotated[
        str | None, Option(metavar="TEXT", help="The text of a class, as 'a photo of a {}'.")
    ] = None,
    words: Annotated[
        Path | None, Option(metavar="PATH", help="neglabel: a word list, or a WordNet folder.")
    ] = None,
    most_words: Annotated[
        int | None, Option(metavar="N", help="neglabel: how many words to try.  [default: 10000]")
    ] = None,
    share: Annotated[
        float | None, Option(help="neglabel: the share of words to keep.  [default: 0.15]")
    ] = None,
    envision: Annotated[
        str | None,
        Option(metavar="far|near|fine-grained", help="eoe: what outliers to ask for."),
    ] = None,
    count: Annotated[
        int | None, Option(metavar="N", help="eoe: how many; with near, for each class.")
    ] = None,
    proposals: Annotated[
        Path | None, Option(metavar="FILE.json", help="eoe: where to keep the answers, to edit.")
    ] = None,
    language_model: Annotated[
        str | None,
        Option(metavar="NAME", help="eoe: a Hugging Face name or folder, or the endpoint's model."),
    ] = None,
    endpoint: Annotated[
        str | None,
        Option(metavar="URL", help="eoe: an OpenAI-compatible server. Its key: $TRUEUP_API_KEY."),
    ] = None,
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="eoe: for the endpoint.  [default: 120]")
    ] = None,
    coverage: Annotated[float, Option(help="The share of sets that hold the true class.")] = 0.9,
    false_alarms: Annotated[float, Option(help="The share of known rows flagged as ood.")] = 0.05,
    encoding: options.Encoding = "utf-8-sig",
) -> None:
    """Classify images or texts and find foreign ones, from the class names alone."""
    from trueup.report.predictions import require_predictions_file, write_predictions
    from trueup.workflows.zero_shot import zero_shot as assess

    with clear_errors():
        require_predictions_file(out)
        chosen = _method(
            method.lower(),
            words=words,
            most_words=most_words,
            share=share,
            envision=envision,
            count=count,
            proposals=proposals,
            language_model=language_model,
            endpoint=endpoint,
            timeout=timeout,
        )
        frame = assess(
            data,
            classes,
            known=known,
            label=label,
            method=chosen,
            encoder=encoder,
            prompt=prompt,
            coverage=coverage,
            false_alarms=false_alarms,
            text=text,
            image=image,
            id=id,
            encoding=encoding,
        )
        write_predictions(frame, out)
        typer.echo(printable(_summary(frame, out, false_alarms if known else None)))


def _method(name: str, **settings: Any) -> ZeroShotMethod:
    """The named method, with those of its settings that were given."""
    from trueup.models.language import open_language_model
    from trueup.ood.zero_shot import EOE, MCM, NegLabel, Proposals

    if name not in _OPTIONS_OF:
        raise unknown_name("method", name, _OPTIONS_OF)
    given = {key: value for key, value in settings.items() if value is not None}
    for owner, keys in _OPTIONS_OF.items():
        if owner != name and (stray := [key for key in keys if key in given]):
            raise InputError(f"--{stray[0].replace('_', '-')} is for --method {owner}.")
    if name != "eoe":
        return MCM() if name == "mcm" else NegLabel(**given)
    kind, count, file = (given.pop(key, None) for key in ("envision", "count", "proposals"))
    model = open_language_model(given.pop("language_model", None), **given)
    return EOE(Proposals(kind or "far", model, count=count, file=file))


def _summary(frame: pd.DataFrame, out: Path, false_alarms: float | None) -> str:
    from trueup.report.result import count, percent

    lines = [f"Wrote {count(len(frame), 'row')} to {out}."]
    if false_alarms is None:
        lines.append(
            "ood_score ranks them, the most foreign highest. The ood column is left empty: a "
            "threshold needs some rows of your classes, given with --known."
        )
    else:
        lines.append(
            f"{percent(frame['ood'].mean())} are flagged as none of the classes; about "
            f"{percent(false_alarms)} would be by chance."
        )
    if len(unread := frame.index[frame["prediction"].isna()]):
        lines.append(
            f"No prediction for {count(len(unread), 'empty or unreadable row')}, starting at row "
            f"{unread[0]}."
        )
    if "proposals" in frame.attrs:
        lines.append(
            f"The proposed outliers are in {frame.attrs['proposals']}, which you can edit."
        )
    return "\n".join(lines)
