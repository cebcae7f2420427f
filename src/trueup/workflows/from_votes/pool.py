"""Sort the rows into weak and trusted ones, and keep the two apart."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trueup.data import Dataset
from trueup.data.labels import no_labels
from trueup.data.vote_classes import Classes, share_classes
from trueup.errors import InputError
from trueup.labels.inputs import FEWEST_ROWS
from trueup.numerics.arrays import Flags, Ints
from trueup.weak import Aggregation, aggregate
from trueup.workflows.features import Features, has_content
from trueup.workflows.fitting.split import joined_groups
from trueup.workflows.fitting.trusted import with_trusted_rows


@dataclass(frozen=True)
class Pool:
    """The rows that a fit draws on.

    Attributes:
        features: Of the data, followed by the ``--clean`` rows.
        consensus: Of the data's rows.
        weak: The covered rows that are neither trusted nor a copy of a trusted row.
        trusted: The trusted rows, then stand-ins for the classes that they lack.
        labels: The class of each of those.
        judged: Which of those have a real label, and so may score a model.
        groups: For every row, a number that its exact and near copies share.
        shared: How many weak rows were dropped as copies of trusted ones.
    """

    features: Features
    consensus: Aggregation
    weak: Ints
    trusted: Ints
    labels: Ints
    judged: Flags
    groups: Ints
    shared: int

    @property
    def classes(self) -> list[Any]:
        """The labels, as typed."""
        return self.consensus.classes

    @property
    def lacking(self) -> list[Any]:
        """The classes that no trusted row has."""
        return [c for at, c in enumerate(self.classes) if at not in self.labels[self.judged]]


def gather(dataset: Dataset, features: Features, clean: Dataset | None, classes: Classes) -> Pool:
    """Trust the ``clean`` rows; without any, the rows of the data that have a label."""
    votes, usable = dataset.votes, has_content(dataset)
    assert votes is not None
    codes, size = dataset.labels.codes, len(dataset)
    if clean is not None:
        votes, labels = share_classes(votes, clean.labels, classes)
        readable = has_content(clean)
        if not (readable & (labels.codes >= 0)).any():
            raise InputError("In the --clean set: no row has both a label and any content.")
        blank = no_labels(size).with_classes(labels.classes)
        features = with_trusted_rows(
            replace(features, dataset=replace(dataset, labels=blank)),
            features.featuriser.encode(replace(clean, labels=labels), readable),
        )
        codes, usable = features.dataset.labels.codes, np.concatenate([usable, readable])
    elif (codes >= 0).all():
        raise InputError(
            "Every row has a label, so the votes have nothing to add. To train on the votes, "
            "leave out --label, or give the trusted rows as --clean."
        )

    consensus = aggregate(votes)
    trusted = np.flatnonzero(usable & (codes >= 0))
    groups = joined_groups(features, usable)
    candidates = (usable & (codes < 0))[:size] & consensus.covered
    copied = np.isin(groups[:size], groups[trusted])
    weak = np.flatnonzero(candidates & ~copied)
    if len(weak) < 2 * FEWEST_ROWS:
        raise InputError(
            f"Only {len(weak)} rows have a vote and are not trusted rows or copies of them; "
            f"training on votes needs {2 * FEWEST_ROWS}."
        )
    if 0 < len(np.unique(groups[trusted])) < 2 * FEWEST_ROWS:
        raise InputError(
            f"Methods cannot be compared on under {2 * FEWEST_ROWS} different trusted rows. "
            "Label more, or train on the votes alone."
        )
    stand_ins = _stand_ins(consensus, weak, codes[trusted])
    return Pool(
        features,
        consensus,
        np.setdiff1d(weak, stand_ins),
        np.concatenate([trusted, stand_ins]),
        np.concatenate([codes[trusted], consensus.codes[stand_ins]]),
        np.arange(len(trusted) + len(stand_ins)) < len(trusted),
        groups,
        int(((usable & (codes < 0))[:size] & copied).sum()),
    )


def _stand_ins(consensus: Aggregation, weak: Ints, labels: Ints) -> Ints:
    """Weak rows for each class that the trusted rows lack, in its estimated share.

    Without them, a method could raise its score by never predicting that class.
    """
    codes, rows = consensus.codes[weak], [weak[:0]]
    lacking = np.setdiff1d(codes, labels) if len(labels) else labels
    for code in lacking:
        share = consensus.prior[code] / (1 - consensus.prior[lacking].sum())
        voted = np.random.default_rng(0).permutation(weak[codes == code])
        rows.append(voted[: min(int(np.ceil(share * len(labels))), (len(voted) + 1) // 2)])
    return np.concatenate(rows)
