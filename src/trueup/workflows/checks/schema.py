"""The ``schema`` check: how the data was read, and what in it could not be used."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from trueup.data import Column, Dataset, Kind
from trueup.errors import listed
from trueup.numerics.arrays import row_chunks
from trueup.report import CheckResult, Status
from trueup.report.exhibits import Exhibit, Listing
from trueup.report.result import count, percent
from trueup.workflows.evidence import Evidence
from trueup.workflows.examples import shorten

_MOST_LISTED = 100


def check_schema(evidence: Evidence) -> CheckResult:
    """Warn about anything merged or passed over; fail if half the rows are unusable."""
    dataset = evidence.dataset
    problems = [*_label_problems(dataset), *_content_problems(evidence), *_column_problems(dataset)]
    findings = [finding for finding, _ in problems] or ["Every row was read without trouble."]
    features = dataset.feature_columns
    missing = {
        column.name: int(column.values.isna().sum()) for column in features if column.values.hasnans
    }
    if missing:
        findings.append(f"Values are missing in {listed(missing)}.")
    if dataset.input_column and len(dataset.columns) > 1:
        findings.append(f"Only '{dataset.input_column}' is used as input.")

    unreadable = dataset.images.unreadable if dataset.images else {}
    named = [[dataset.images.name(row), why] for row, why in unreadable.items() if dataset.images][
        :_MOST_LISTED
    ]
    metrics = {
        "unlabelled": int((evidence.codes < 0).sum()),
        "merged_labels": dataset.labels.merged,
        "missing_cells": missing,
        "unreadable_cells": {
            column.name: len(column.unreadable) for column in features if column.unreadable
        },
        "rows_without_content": int((~evidence.usable).sum()),
        "unreadable_images": dict(named),
    }
    exhibits: list[Exhibit] = (
        [Listing("Unreadable images", ["Image", "Why"], named)] if named else []
    )
    if dataset.columns:
        lines = [_describe(dataset, column) for column in dataset.columns[:_MOST_LISTED]]
        exhibits.append(
            Listing(
                "Columns (change one with --kind NAME=KIND)",
                ["Name", "Read as", "Missing", "First values"],
                lines,
            )
        )
    sound = (evidence.usable & ((evidence.codes >= 0) | (dataset.votes is not None))).mean()
    status = Status.FAIL if sound < 0.5 else Status.WARN if problems else Status.PASS
    return CheckResult(
        status,
        " ".join(findings + dataset.notes),
        metrics,
        [action for _, action in problems],
        exhibits,
    )


def column_role(dataset: Dataset, column: Column) -> str:
    """A column's kind, or ``unused`` if the features come from elsewhere."""
    idle = dataset.modality != "table" and column.name != dataset.input_column
    return "unused" if idle and column.kind not in (Kind.ID, Kind.IGNORE) else str(column.kind)


def _label_problems(dataset: Dataset) -> Iterator[tuple[str, str]]:
    if dataset.votes is None and (unlabelled := int((dataset.labels.codes < 0).sum())):
        yield (
            f"No label on {count(unlabelled, 'row')}.",
            f"Label or drop the {count(unlabelled, 'row')} without a label; they were kept in "
            "rows.csv. If NA, null or ? is a class, pass --exact-labels.",
        )
    if merged := dataset.labels.merged:
        name, spellings = next(iter(merged.items()))
        yield (
            f"Merged the spellings of {count(len(merged), 'label')}, such as {listed(spellings)} "
            f"into '{name}'.",
            f"Spell {listed(merged)} one way in the source, or pass --exact-labels if they are "
            "different classes.",
        )


def _content_problems(evidence: Evidence) -> Iterator[tuple[str, str]]:
    dataset, empty = evidence.dataset, np.flatnonzero(~evidence.usable)
    if dataset.modality is None and dataset.probs is None and dataset.votes is None:
        yield (
            "There are no features, so the rows themselves were not checked.",
            "Name the input with --text or --image (paths are relative to the table), or check "
            "the column kinds.",
        )
    elif dataset.images and (unreadable := dataset.images.unreadable):
        names = listed(map(dataset.images.name, unreadable))
        yield (
            f"Could not read {count(len(unreadable), 'image')}: {names}.",
            f"Replace or remove the unreadable {names}.",
        )
    elif len(empty):
        yield (
            f"No content in {count(len(empty), 'row')}.",
            f"Fill in or drop the {count(len(empty), 'empty row')}, starting at row {empty[0]}.",
        )
    if (embeddings := dataset.embeddings) is not None:
        broken = np.concatenate(
            [~np.isfinite(embeddings[rows]).all(axis=1) for rows in row_chunks(*embeddings.shape)]
        )
        if broken.any():
            yield (
                f"NaN or infinite values in {count(broken.sum(), 'row')} were replaced by the "
                "column's median.",
                "Mend the NaN or infinite values in the embeddings, starting at row "
                f"{broken.argmax()}.",
            )


def _column_problems(dataset: Dataset) -> Iterator[tuple[str, str]]:
    columns = dataset.feature_columns
    if dirty := [column for column in columns if column.unreadable]:
        row, cell = next(iter(dirty[0].unreadable.items()))
        yield (
            f"{count(sum(len(column.unreadable) for column in dirty), 'cell')} could not be read "
            "and count as "
            f"missing, such as '{shorten(cell)}' in row {row} of '{dirty[0].name}'.",
            f"Mend the unreadable cells in {listed(column.name for column in dirty)}.",
        )
    if respelt := [column for column in columns if column.merged]:
        yield (
            f"Merged spellings such as {listed(next(iter(respelt[0].merged.values())))} in "
            f"'{respelt[0].name}'.",
            f"Spell each category of {listed(column.name for column in respelt)} one way.",
        )
    texts = [column.name for column in columns if column.kind == Kind.TEXT]
    if long := [name for name in texts if dataset.cells[name].astype("str").str.len().mean() > 25]:
        yield (
            f"'{long[0]}' holds text, which was read as one column among others, by its letters "
            "alone.",
            f"If the label is about the text, audit again with --text '{long[0]}' to use a "
            "language model.",
        )


def _describe(dataset: Dataset, column: Column) -> list[str]:
    plain = column.kind not in (Kind.IMAGE, Kind.VECTOR)
    first = [shorten(cell, 30) for cell in dataset.cells[column.name].head(50 * plain)]
    values = [value for value in dict.fromkeys(first) if value][:4]
    missing = column.values.isna().mean()
    return [
        column.name,
        column_role(dataset, column),
        percent(missing) if missing else "",
        ", ".join(values),
    ]
