"""Run the checks on a data set and gather their findings."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from trueup.data import read_dataset
from trueup.errors import InputError, unknown_name
from trueup.progress import progress_bar
from trueup.report import CheckResult, Report, Status
from trueup.workflows.attacking.threat import Threat
from trueup.workflows.checks import CHECKS, READERS
from trueup.workflows.checks.schema import column_role
from trueup.workflows.evidence import Evidence
from trueup.workflows.features import encoder_name
from trueup.workflows.guard import guarded
from trueup.workflows.new_data import read_new
from trueup.workflows.reporting import report_on

_ROW_COLUMNS = [
    "label_error",
    "label_error_score",
    "suggested_label",
    "outlier",
    "outlier_score",
    "duplicate_set",
]


def audit(
    data: Any,
    label: Any = None,
    *,
    text: str | None = None,
    image: str | None = None,
    id: str | None = None,
    ignore: str | Iterable[str] = (),
    kinds: Mapping[str, str] | None = None,
    embeddings: Any = None,
    probs: Any = None,
    votes: Any = None,
    classes: Iterable[Any] | None = None,
    encoder: str | None = None,
    group: Any = None,
    time: Any = None,
    new: Any = None,
    model: Any = None,
    eps: float | str | None = None,
    trust: bool = False,
    checks: str | Iterable[str] | None = None,
    seed: int = 0,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    exact_labels: bool = False,
) -> Report:
    """Find wrong labels, duplicates, outliers, leakage and imbalance in a labelled data set.

    Args:
        data: A path to a table, an ``.npz`` or a folder of images; a pandas or polars frame; or
            an array of embeddings, images or texts.
        label: The column of labels, or the labels themselves.
        text: The column of texts. Other columns are then not features.
        image: The column of image bytes or paths. Other columns are then not features.
        id: A column that names the rows. It is copied to ``Report.rows``.
        ignore: Columns to leave out.
        kinds: Column kinds to use in place of the inferred ones, such as ``{"zip": "category"}``.
        embeddings: Your own (rows, dimensions) features, as an array, a frame or a path.
        probs: Your own out-of-sample probabilities, likewise. Named columns bind by name.
        votes: Votes of rules or workers: column patterns such as ``"lf_*"``, labelling functions,
            or what :func:`trueup.weak.read_votes` takes. Labels are then optional.
        classes: With ``votes``, all the classes. A vote for any other is refused.
        encoder: A Hugging Face name or folder; or ``"tfidf"`` or ``"pixels"``, which need no model.
        group: One or more columns whose groups must be served alike, or each row's group.
        time: A column of dates or numbers, or each row's time. It is not used as a feature.
        new: Rows from deployment, laid out as ``data``. Labels in them only score a result; for
            arrays, give ``(x, y)``. With ``model``, they are also tested for signs of an attack.
        model: A model to examine on the data, as for :func:`trueup.attack`.
        eps: With ``model``, the radius of the ``robustness`` check, likewise.
        trust: Open a model file that can run code.
        checks: The checks to run; all by default.
        seed: Seeds the folds and samples. A run repeats exactly.
        decimal: The decimal mark of a text file, where it cannot be told.
        encoding: The encoding of a text file.
        exact_labels: Do not merge labels that differ only in case, spacing or number format.

    Raises:
        InputError: If the data or an option cannot be used.

    Example:
        >>> from sklearn.datasets import load_digits
        >>> x, y = load_digits(return_X_y=True)
        >>> y[100] = 9
        >>> rows = audit(x, label=y, checks=["labels"]).rows
        >>> rows.loc[100, ["label", "label_error", "suggested_label"]].tolist()
        [np.int64(9), np.True_, np.int64(4)]
    """
    names = _check_names(checks)
    if eps is not None and model is None:
        raise InputError("--eps needs a model to attack. Name it with --model.")
    for option, given in {"--model": model, "--new": new, "--group": group, "--time": time}.items():
        if given is not None and not set(names) & set(READERS[option]):
            checks = " or ".join(READERS[option])
            raise InputError(f"{option} is for the {checks} check. Add it to --checks.")
    if eps is not None and "robustness" not in names:
        raise InputError("--eps is for the robustness check. Add it to --checks.")
    if new is not None and embeddings is not None:
        raise InputError(
            "--embeddings describes only the rows of DATA, so --new cannot be compared with it. "
            "Leave it out, or give the embeddings themselves as DATA and as --new."
        )
    threat = None if eps is None else Threat.of(eps, seed=seed)
    reading: dict[str, Any] = {
        "kinds": kinds,
        "decimal": decimal,
        "encoding": encoding,
        "exact_labels": exact_labels,
    }
    dataset = read_dataset(
        data,
        label,
        text=text,
        image=image,
        id=id,
        ignore=ignore,
        embeddings=embeddings,
        probs=probs,
        votes=votes,
        classes=classes,
        group=group,
        time=time,
        **reading,
    )
    encoder = encoder_name(dataset, encoder)
    evidence = Evidence(
        dataset,
        encoder=encoder,
        seed=seed,
        model=model,
        trust=trust,
        threat=threat,
        new=None if new is None else read_new(new, dataset, encoder, label, **reading),
    )
    results = {}
    with progress_bar("Running checks", len(names)) as advance:
        # A model that does not fit the data is refused before the long work on the data.
        for name in sorted(names, key=lambda name: name != "robustness"):
            results[name] = guarded(name, partial(CHECKS[name], evidence))
            advance(1)
    results = {name: results[name] for name in names}
    skipped_last = sorted(results.items(), key=lambda item: item[1].status == Status.SKIPPED)
    return report_on(
        dataset,
        dict(skipped_last),
        _row_columns(results),
        seed,
        encoder=encoder if "features" in vars(evidence) else None,  # if a check used it
        columns={column.name: column_role(dataset, column) for column in dataset.columns},
    )


def _check_names(checks: str | Iterable[str] | None) -> list[str]:
    if checks is None:
        return list(CHECKS)
    wanted = {
        name.strip().lower() for name in (checks.split(",") if isinstance(checks, str) else checks)
    } - {""}
    for name in sorted(wanted - CHECKS.keys()):
        raise unknown_name("check", name, CHECKS)
    if not wanted:
        raise InputError(f"Name at least one check: {', '.join(CHECKS)}.")
    return [name for name in CHECKS if name in wanted]


def _row_columns(results: dict[str, CheckResult]) -> dict[str, Any]:
    """The fixed columns are always there, and empty if their check gave no answer."""
    columns: dict[str, Any] = dict.fromkeys(_ROW_COLUMNS)
    for result in results.values():
        columns |= result.columns
    return columns
