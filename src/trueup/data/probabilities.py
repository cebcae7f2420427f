"""Bind the columns of the user's probabilities to classes."""

from __future__ import annotations

import os.path
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from trueup.data.cells import spelling_key
from trueup.data.labels import Labels
from trueup.data.matrices import read_matrix
from trueup.errors import InputError, listed
from trueup.numerics.arrays import Floats, Ints, row_chunks

_SUM_SLACK = 0.05  # room for probabilities that were rounded when saved


def read_probabilities(source: Any, labels: Labels) -> tuple[Floats, Labels]:
    """Return probabilities in class order, and labels that include the model's classes.

    Named columns bind by name. Unnamed ones are taken in the sorted order of the labels, and
    refused if another order plainly fits better. One column is the probability of the second of
    two classes, or of the class that it names.
    """
    probs, names = read_matrix(source, len(labels.codes), "probabilities")
    classes = _named_classes(names, labels) if names else None
    if probs.shape[1] == 1 and len(labels.classes) == 2:
        pair = [1.0 - probs, probs]
        probs, classes = np.hstack(pair[::-1] if classes == labels.classes[:1] else pair), None
    _require_distributions(probs)

    if classes is None:
        labels = labels.with_classes(_unnamed_classes(probs.shape[1], labels))
        _require_fitting_order(probs, labels)
        return probs, labels
    if missing := [label for label in labels.classes if label not in classes]:
        raise InputError(
            f"The probabilities have no column for {listed(missing)}; they have "
            f"{listed(names or [])}."
        )
    labels = labels.with_classes(classes)
    return probs[:, [classes.index(label) for label in labels.classes]], labels


def _named_classes(names: list[str], labels: Labels) -> list[Any] | None:
    """The class of each column, as in ``cat``, ``p_cat`` or ``P(cat)``; None if they name none."""
    known = {spelling_key(str(label)): label for label in labels.classes}
    known |= {str(label): label for label in labels.classes}
    for bare in _without_affixes(names):
        found = [known.get(name, known.get(spelling_key(name))) for name in bare]
        positional = bare == [str(position) for position in range(len(names))]
        matched = sum(label is not None for label in found)
        if matched and (matched == len(labels.classes) or not positional):
            integers = isinstance(labels.classes[0], int)
            classes = [
                label if label is not None else int(name) if integers and name.isdecimal() else name
                for label, name in zip(found, bare, strict=True)
            ]
            if len(set(classes)) < len(classes):
                raise InputError(
                    f"Two columns of the probabilities name one class: {listed(names)}."
                )
            return classes
    return None


def _without_affixes(names: list[str]) -> Iterator[list[str]]:
    """The names as they are, then without the start and the end that they share."""
    start, end = (os.path.commonprefix([name[::step] for name in names]) for step in (1, -1))  # noqa: RUF071
    for end_part in ("", re.sub(r"[^\W_]*$", "", end), end):
        for start_part in ("", re.sub(r"[^\W_]*$", "", start), start):
            yield [name.removeprefix(start_part).removesuffix(end_part[::-1]) for name in names]


def _unnamed_classes(columns: int, labels: Labels) -> list[Any]:
    if columns == len(labels.classes):
        return labels.classes
    if all(label in range(columns) for label in labels.classes):
        return list(range(columns))
    raise InputError(
        f"The probabilities have {columns} columns, but the labels have {len(labels.classes)} "
        "classes. "
        "Name each column after its class, in a table or a frame."
    )


def _require_distributions(probs: Floats) -> None:
    for rows in row_chunks(*probs.shape):
        block = probs[rows]
        sums = block.sum(axis=1, dtype=np.float64)
        bad = ~(np.abs(sums - 1) <= _SUM_SLACK) | (block.min(axis=1) < 0)
        if bad.any():
            at = int(bad.argmax())
            raise InputError(
                f"Row {rows.start + at} of the probabilities sums to {sums[at]:.3g} and its "
                "lowest value is "
                f"{block[at].min():.3g}. Each row must be 0 or more and sum to 1: apply a "
                "softmax to "
                "logits, and leave out other columns."
            )


def _require_fitting_order(probs: Floats, labels: Labels) -> None:
    predicted = np.concatenate([probs[rows].argmax(axis=1) for rows in row_chunks(*probs.shape)])
    labelled = labels.codes >= 0
    if order := better_order(labels.codes[labelled], predicted[labelled], labels.classes):
        raise InputError(
            "The columns of the probabilities do not fit the sorted class order "
            f"{listed(labels.classes)}; "
            f"they fit {listed(order)}. Name each column after its class, in a table or a frame."
        )


def better_order(codes: Ints, predicted: Ints, classes: list[Any]) -> list[Any] | None:
    """The class of each column, if swapping them round raises agreement with the labels by far."""
    from scipy.optimize import linear_sum_assignment

    ones = np.ones(len(codes), np.float32)
    counts = csr_array((ones, (codes, predicted)), shape=(len(classes),) * 2).toarray()
    rows, columns = linear_sum_assignment(counts, maximize=True)
    moved = rows != columns
    as_given, reordered = counts.diagonal()[moved].sum(), counts[rows, columns][moved].sum()
    if reordered > 3 * as_given + 5 and reordered > 0.5 * counts[moved].sum():
        return [classes[code] for code in np.argsort(columns)]
    return None
