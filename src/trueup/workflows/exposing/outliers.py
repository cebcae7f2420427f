"""Read the examples of ``--outliers``, and set some aside to judge with."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from trueup.errors import InputError
from trueup.numerics.arrays import Ints
from trueup.numerics.duplicates import identical_rows
from trueup.numerics.folds import assign_folds
from trueup.workflows.evidence import Evidence
from trueup.workflows.features import Encoded, has_content
from trueup.workflows.new_data import read_new

_FEWEST = 15
_FOLDS = 3


@dataclass(frozen=True)
class OutlierSet:
    """Distinct rows that belong to no class.

    Attributes:
        encoded: All that were given.
        training: Those that networks learn from.
        judging: The others.
        by_kind: Whether the two share none of the outliers' own labels.
        copied: How many were left out, as the data holds them too.
    """

    encoded: Encoded
    training: Ints
    judging: Ints
    by_kind: bool
    copied: int


def read_outliers(
    source: Any, evidence: Evidence, label: Any, reading: dict[str, Any]
) -> OutlierSet:
    """Hold out a third: whole kinds, if the outliers have labels that allow it."""
    dataset = read_new(source, evidence.dataset, evidence.encoder, label, "--outliers", **reading)
    if (usable := has_content(dataset)).sum() < _FEWEST:
        raise InputError(f"--outliers needs {_FEWEST} rows with content, and has {usable.sum()}.")
    known = evidence.features.points
    encoded = evidence.features.featuriser.encode(dataset, usable)
    first = identical_rows(np.concatenate([known, encoded.points]))[len(known) :] - len(known)
    rows = np.flatnonzero(usable & (first == np.arange(len(first))))
    if len(rows) < _FEWEST:
        raise InputError(
            f"--outliers needs {_FEWEST} distinct rows that the data lacks, and has {len(rows)}."
        )

    kinds = np.unique(dataset.labels.codes[rows], return_inverse=True)[1]
    aside = np.random.default_rng(evidence.seed).permutation(kinds.max() + 1)[kinds] % _FOLDS == 0
    by_kind = bool(
        kinds.max() + 1 >= _FOLDS and 0.15 < aside.mean() < 0.6 and aside.sum() >= _FEWEST / _FOLDS
    )
    if not by_kind:
        aside = assign_folds(0 * rows, rows, folds=_FOLDS, seed=evidence.seed) == 0
    return OutlierSet(
        encoded, rows[~aside], rows[aside], by_kind, int((usable & (first < 0)).sum())
    )
