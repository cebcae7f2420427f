"""The rows of DATA and of ``--new``, in the form that :mod:`trueup.shift` compares."""

from __future__ import annotations

import numpy as np
import pandas as pd

from trueup.data import Dataset
from trueup.data.labels import no_labels
from trueup.numerics.arrays import Ints
from trueup.shift.detection import ENOUGH_ROWS
from trueup.shift.samples import Sample, as_spelt, paired_tables
from trueup.workflows.evidence import Evidence
from trueup.workflows.features import Features, Featuriser


def old_rows(evidence: Evidence) -> tuple[Ints, bool]:
    """The rows of the data to compare, and whether they have labels to learn from."""
    usable = evidence.usable | (evidence.dataset.modality == "table")
    labelled = np.flatnonzero(usable & (evidence.codes >= 0))
    enough = len(labelled) >= min(usable.sum() / 2, 10 * ENOUGH_ROWS)
    if enough and np.sum(np.bincount(evidence.codes[labelled]) > 1) > 1:
        return labelled, True
    return np.flatnonzero(usable), False


def new_rows(evidence: Evidence) -> Ints:
    """The new rows that a model can be asked about. A table's empty rows are among them."""
    return np.flatnonzero(evidence.new_usable | (evidence.dataset.modality == "table"))


def old_and_new(
    evidence: Evidence, rows: Ints, features: Features | None = None
) -> tuple[Sample, Sample]:
    """Some rows of the data, or of ``features`` that extend it, and the :func:`new_rows`."""
    dataset, theirs = evidence.dataset if features is None else features.dataset, new_rows(evidence)
    if dataset.modality == "table":
        old, new = paired_tables(dataset, evidence.new, evidence.left_out)
        return old.take(rows), new
    if evidence.encoder == "tfidf" and dataset.texts is not None:
        assert evidence.new.texts is not None
        # Axes that were fitted on the old texts suit them better, which would look like a shift.
        texts = pd.concat([dataset.texts.iloc[rows], evidence.new.texts.iloc[theirs]])
        both = Dataset(dataset.name, no_labels(len(texts)), texts=texts.reset_index(drop=True))
        points = Featuriser.fit(both, "tfidf", set()).encode(both, np.ones(len(both), bool)).points
        return Sample(points[: len(rows)]), Sample(points[len(rows) :])
    ours = (features or evidence.features).points
    return Sample(ours[rows]), Sample(evidence.new_features.points[theirs])


def old_alone(evidence: Evidence) -> Sample:
    """Every row of the data."""
    dataset = evidence.dataset
    if dataset.modality != "table":
        return Sample(evidence.features.points)
    columns = (c for c in dataset.feature_columns if c.name not in evidence.left_out)
    return Sample(columns=[as_spelt(column, dataset) for column in columns])
