"""The options that several commands share."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from trueup.errors import InputError


class Gate(StrEnum):
    """The mildest status that fails a run."""

    WARN = "warn"
    FAIL = "fail"


MODEL_HELP = (
    "A folder that fit wrote, a Hugging Face name or folder, a .skops file or module:factory."
)
EPS_HELP = (
    "The radius of the attack. Images: in pixels from 0 to 1, as 8/255. Tables: a share of each "
    "column's range, as 5%. Text: a share of the words, or a number of edits."
)

Data = Annotated[
    Path,
    Argument(
        metavar="DATA",
        help=(
            "CSV, TSV, Parquet, JSON Lines, Excel, an .npz with x and y, or a folder of class "
            "folders."
        ),
    ),
]
Label = Annotated[str | None, Option(metavar="COL", help="The column of labels.")]
Text = Annotated[str | None, Option(metavar="COL", help="Use this column of texts as the input.")]
Image = Annotated[
    str | None, Option(metavar="COL", help="Use this column of image bytes or paths as the input.")
]
Id = Annotated[str | None, Option("--id", metavar="COL", help="A column that names the rows.")]
Ignore = Annotated[list[str] | None, Option(metavar="COL", help="Leave a column out. Repeatable.")]
Kinds = Annotated[
    list[str] | None,
    Option(
        metavar="COL=KIND",
        help="Read a column as number, category, date, date-dmy, date-mdy, text or id. Repeatable.",
    ),
]
Embeddings = Annotated[
    Path | None, Option(metavar="FILE", help="Your own features: .npy, .npz or a table.")
]
Probs = Annotated[
    Path | None, Option(metavar="FILE", help="Your own out-of-sample probabilities, likewise.")
]
New = Annotated[
    Path | None,
    Option(
        metavar="DATA",
        help="Rows from deployment. Labels in them, if any, only score a result.",
    ),
]
Group = Annotated[
    list[str] | None,
    Option(metavar="COL", help="A column whose groups must be served alike. Repeatable."),
]
Time = Annotated[
    str | None,
    Option(metavar="COL", help="When each row was recorded. It is not used as a feature."),
]
Votes = Annotated[
    list[str] | None,
    Option(
        metavar="COLS|FILE",
        help="Columns of votes, as in 'lf_*' (repeatable), or a file of item, worker and label.",
    ),
]
Classes = Annotated[
    str | None, Option(metavar="A,B", help="With --votes, all the classes; others are refused.")
]
Encoder = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="A Hugging Face name or folder; or tfidf or pixels, which need no model.",
    ),
]
Decimal = Annotated[
    str | None, Option(metavar="MARK", help="The decimal mark, where it cannot be told.")
]
Encoding = Annotated[
    str,
    Option(
        metavar="NAME", help="The encoding of a text file.  [default: UTF-8]", show_default=False
    ),
]
ExactLabels = Annotated[
    bool, Option("--exact-labels", help="Keep labels such as Cat and cat apart.")
]
Seed = Annotated[int, Option(metavar="N", help="Seeds the folds and samples.")]
Trust = Annotated[
    bool, Option("--trust", help="Open a pickle, joblib, TorchScript or torch.export model.")
]
FailOn = Annotated[Gate | None, Option(help="Exit with 1 if a check ends so, or worse.")]
ReportFolder = Annotated[Path, Option(metavar="DIR", help="Where to write the report.")]


def parse_kinds(pairs: list[str] | None) -> dict[str, str]:
    """``["zip=category"]`` as ``{"zip": "category"}``."""
    for pair in pairs or []:
        if "=" not in pair:
            raise InputError(f"--kind takes COL=KIND, as in --kind zip=category, not '{pair}'.")
    return dict(pair.rsplit("=", 1) for pair in pairs or [])
