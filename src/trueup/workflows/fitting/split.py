"""Decide which rows train the candidates and which judge them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from trueup.errors import InputError
from trueup.labels.inputs import FEWEST_ROWS
from trueup.numerics.arrays import Flags, Ints
from trueup.numerics.duplicates import identical_rows
from trueup.numerics.folds import assign_folds
from trueup.workflows.evidence import Evidence
from trueup.workflows.features import Encoded, Features, has_content
from trueup.workflows.fitting.trusted import with_trusted_rows

_MOST_HELD_OUT = 5_000


@dataclass(frozen=True)
class Split:
    """Which rows train the candidates and which judge them.

    Attributes:
        features: Of the data, followed by the trusted rows if there are any.
        training: Rows that the candidates see.
        judging: Distinct rows that they do not see, nor any copy of them.
        everything: Rows that the final model sees.
        hidden: The rows of the data whose labels the audit must not see.
    """

    features: Features
    training: Ints
    judging: Ints
    everything: Ints
    hidden: Flags


def hold_out(evidence: Evidence, most: int = _MOST_HELD_OUT) -> Split:
    """Hold out a fifth of the rows, whole sets of copies at a time. Rare classes all train."""
    rows = evidence.judgeable
    most = max(most, 10 * len(evidence.dataset.labels.classes))
    folds = assign_folds(
        evidence.codes[rows],
        evidence.groups[rows],
        folds=max(5, round(len(rows) / most)),
        seed=evidence.seed + 1,
    )
    hidden = np.isin(evidence.groups, evidence.groups[rows[folds == 0]])
    labelled = (evidence.codes >= 0) & evidence.usable
    return Split(
        evidence.features,
        np.flatnonzero(labelled & ~hidden),
        rows[folds == 0],
        np.flatnonzero(labelled),
        hidden,
    )


def judge_on_trusted(evidence: Evidence, trusted: Encoded) -> Split:
    """Trusted rows judge. Rows of the data that copy one are dropped: it has their right label."""
    features, size = with_trusted_rows(evidence.features, trusted), len(evidence.codes)
    readable = np.concatenate([evidence.usable, has_content(trusted.dataset)])
    usable = readable & (features.dataset.labels.codes >= 0)
    judging = size + np.flatnonzero(usable[size:])
    groups = joined_groups(features, readable)
    copied = np.isin(groups[:size], groups[judging])
    hidden = np.isin(evidence.groups, evidence.groups[copied])
    training = np.flatnonzero(usable[:size] & ~hidden)
    if len(np.unique(evidence.codes[training])) < 2 or len(training) < 2 * FEWEST_ROWS:
        raise InputError("--clean holds nearly every row of the data. Train on it alone instead.")
    return Split(features, training, judging, np.concatenate([training, judging]), hidden)


def joined_groups(features: Features, usable: Flags) -> Ints:
    """Over the data and trusted rows: the first of each row's copies, unless they are by chance."""
    alone, joined = np.arange(len(usable)), Evidence(features.dataset)
    copies = np.where(usable, identical_rows(features.points), alone)
    joined.usable, joined.features = usable, replace(features, copies=copies)
    return np.where(joined.coincident, alone, joined.duplicates)
