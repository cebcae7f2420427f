"""What the checks share, each piece computed once and only if a check asks for it."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from trueup.data import Dataset, limits
from trueup.data.cells import name_key
from trueup.errors import InputError
from trueup.labels import LabelErrors, denoised_probs, find_label_errors
from trueup.labels.inputs import FEWEST_ROWS
from trueup.labels.leakage import Giveaway, InSample, in_sample_evidence
from trueup.models.boosting import boosted_probs
from trueup.numerics.arrays import Flags, Floats, Ints, first_rows, row_chunks
from trueup.numerics.duplicates import join_pairs, near_pairs, repeats_by_chance, shared_wording
from trueup.numerics.folds import assign_folds
from trueup.numerics.neighbours import NeighbourGraph, neighbour_graph
from trueup.workflows.attacking.threat import Threat
from trueup.workflows.features import Encoded, Features, has_content, make_features
from trueup.workflows.giveaways import find_giveaways
from trueup.workflows.subject import Subject, bind, open_model

NEEDS_FEATURES = "Needs feature columns, --text, --image or --embeddings."

_TABLE_CLOSENESS = 0.05
_NARROW = 32  # columns of an array that may be a table
_SHARED_WORDING = 0.6


@dataclass(frozen=True)
class Verdict:
    """The label analysis of some rows.

    Attributes:
        rows: The rows that were analysed.
        classes: The data set's class number for each class of ``errors``.
        errors: The result, by position in ``rows``.
        models: The out-of-fold probabilities behind it. Of our own, the linear head's come last.
    """

    rows: Ints
    classes: Ints
    errors: LabelErrors
    models: list[Floats]


class Evidence:
    """Features, duplicates, folds, the neighbour graph and out-of-fold verdicts of a data set."""

    def __init__(
        self,
        dataset: Dataset,
        *,
        encoder: str | None = None,
        seed: int = 0,
        keep: Iterable[str] = (),
        for_training: bool = False,
        model: Any = None,
        trust: bool = False,
        threat: Threat | None = None,
        new: Dataset | None = None,
    ) -> None:
        """Columns in ``keep`` are never left out, nor are measurements ``for_training``.

        A ``model`` is opened, with or without ``trust``, only if a check asks for it.
        """
        if not 0 <= seed < 2**31 - 2:
            raise InputError(f"The seed must be from 0 to {2**31 - 3}, not {seed}.")
        self._keep, self._for_training = set(map(name_key, keep)), for_training
        self.dataset, self.encoder, self.seed = dataset, encoder, seed
        self.codes = dataset.labels.codes
        self.model, self._trust, self.threat = model, trust, threat
        self.has_new, self._new = new is not None, new

    @property
    def new(self) -> Dataset:
        """The data from deployment, if ``has_new``. Any labels in it may only score a result."""
        assert self._new is not None
        return self._new

    @cached_property
    def new_usable(self) -> Flags:
        """The new rows that have content."""
        return has_content(self.new)

    @cached_property
    def new_features(self) -> Encoded:
        """The new rows, encoded as the data was."""
        if not self.new_usable.any():
            raise InputError("In --new: no row has any content.")
        return self.features.featuriser.encode(self.new, self.new_usable)

    @cached_property
    def opened_model(self) -> Any:
        """The user's model."""
        return open_model(self.model, trust=self._trust)

    @cached_property
    def subject(self) -> Subject:
        """The user's model, bound to the data."""
        return bind(self.opened_model, self.dataset)

    @cached_property
    def usable(self) -> Flags:
        """Rows that have content."""
        usable = has_content(self.dataset)
        if not usable.any():
            images = self.dataset.images
            why = f"{images.name(0)}: {images.unreadable[0]}" if images else "every cell is empty"
            raise InputError(f"No row has any content ({why}).")
        return usable

    @cached_property
    def giveaways(self) -> dict[str, Giveaway] | None:
        """Columns that predict the label too well; None if there are no columns."""
        return find_giveaways(self.dataset, self.seed)

    @cached_property
    def left_out(self) -> set[str]:
        """Features that restate the label, wrong ones included, and so would hide every error."""
        exact = {
            name
            for name, found in (self.giveaways or {}).items()
            if found.exact
            and (found.discrete or not self._for_training)
            and name_key(name) not in self._keep
        }
        exact -= {column.name for column in self.dataset.columns if not column.is_feature}
        embeddings = self.dataset.embeddings
        width = len(self.dataset.feature_columns) if embeddings is None else embeddings.shape[1]
        return exact if len(exact) < width else set()

    @cached_property
    def features(self) -> Features:
        """The encoded rows."""
        return make_features(self.dataset, self.usable, self.encoder, self.left_out)

    @cached_property
    def distinct(self) -> Ints:
        """One row for each distinct content: the nodes of the graph."""
        return np.flatnonzero(self.usable & (self.features.copies == np.arange(len(self.dataset))))

    @property
    def distinct_points(self) -> Floats:
        """The points of ``distinct``."""
        return _take(self.features.points, self.distinct)

    @cached_property
    def node(self) -> Ints:
        """Each usable row's position in ``distinct``."""
        return np.searchsorted(self.distinct, self.features.copies).clip(max=len(self.distinct) - 1)

    @cached_property
    def graph(self) -> NeighbourGraph:
        """The nearest neighbours among ``distinct``."""
        return neighbour_graph(self.distinct_points, seed=self.seed)

    def neighbours(self, rows: Ints) -> Ints:
        """(rows, k) nearest rows of other content."""
        return self.distinct[self.graph.indices[self.node[rows]]]

    @cached_property
    def duplicates(self) -> Ints:
        """For each row, the first row of its set of exact and near copies."""
        points, texts = self.features.points, self.dataset.texts
        if self.features.table is None:
            pairs = self.distinct[near_pairs(self.graph)]
        else:
            pairs = self.distinct[near_pairs(self.graph, _TABLE_CLOSENESS)]
            # Among discrete columns, it takes little chance to be close in one continuous column.
            offsets = np.abs(points[pairs[:, 0]] - points[pairs[:, 1]])
            pairs = pairs[
                ((offsets > 0).sum(axis=1) > 1) | (offsets.sum(axis=1) < _TABLE_CLOSENESS**2)
            ]
        if texts is not None:
            pairs = pairs[[shared_wording(*texts.iloc[pair]) >= _SHARED_WORDING for pair in pairs]]
        return join_pairs(self.features.copies, pairs)

    @cached_property
    def coincident(self) -> Flags:
        """Rows that repeat only because the columns take few values."""
        table, points = self.features.table, self.features.points
        cells = table.cells if table else points if points.shape[1] <= _NARROW else None
        return repeats_by_chance(self.features.copies, cells)

    @cached_property
    def groups(self) -> Ints:
        """For each row, the first of the rows that record the same thing and so share a fold."""
        alone = np.arange(len(self.dataset))
        return (
            alone
            if self.dataset.modality is None
            else np.where(self.coincident, alone, self.duplicates)
        )

    @cached_property
    def stand_in(self) -> Ints:
        """For each row, the first of its group with its label. Only these are learnt from."""
        return first_rows(self.groups * (len(self.dataset.labels.classes) + 1) + self.codes + 1)

    @cached_property
    def independent(self) -> Ints:
        """The labelled, usable rows that stand in for themselves."""
        return np.flatnonzero(
            (self.stand_in == np.arange(len(self.codes))) & (self.codes >= 0) & self.usable
        )

    @cached_property
    def judgeable(self) -> Ints:
        """The independent rows of the classes that have enough of them."""
        labels = self.codes[self.independent]
        return self.independent[np.bincount(labels)[labels] >= FEWEST_ROWS]

    def without(self, hidden: Flags) -> Evidence:
        """A view that shares the features and the graph, but cannot see some rows' labels."""
        view = copy.copy(self)
        view.codes = np.where(hidden, -1, self.codes)
        for labelled in ("independent", "judgeable", "own_verdict", "in_sample", "verdict"):
            vars(view).pop(labelled, None)
        return view

    @cached_property
    def own_verdict(self) -> Verdict | None:
        """The verdict of cross-fitted models; None without features or two classes to compare."""
        if self.dataset.modality is None:
            return None
        rows = self.judgeable
        classes = np.unique(self.codes[rows])
        if len(classes) < 2:
            return None
        limits.within(len(rows) * len(classes), limits.MODEL_CELLS, "rows times classes")
        labels = np.searchsorted(classes, self.codes[rows])
        folds = assign_folds(labels, self.groups[rows], seed=self.seed)
        models = [denoised_probs(labels, _take(self.features.points, rows), folds=folds)]
        if table := self.features.table:
            trees = boosted_probs(
                _take(table.cells, rows),
                labels,
                folds,
                categorical=table.categorical,
                seed=self.seed,
            )
            models.insert(0, trees)
        return self._judge(rows, classes, models)

    @cached_property
    def in_sample(self) -> InSample | None:
        """Why the user's probabilities seem to have seen the labels, if they do."""
        probs, own = self.dataset.probs, self.own_verdict
        if probs is None:
            return None
        rows = own.rows if own else self.independent
        predicted = np.concatenate(
            [probs[chunk].argmax(axis=1) for chunk in row_chunks(*probs.shape)]
        )[rows]
        if own is None:
            return in_sample_evidence(self.codes[rows], predicted, None)
        position = np.full(probs.shape[1], -1)
        position[own.classes] = np.arange(len(own.classes))
        return in_sample_evidence(position[self.codes[rows]], position[predicted], own.errors)

    @cached_property
    def verdict(self) -> Verdict | None:
        """The verdict from the user's probabilities where they can be trusted, else our own."""
        probs = self.dataset.probs
        if probs is None or (self.in_sample and self.in_sample.certain):
            return self.own_verdict
        if not len(rows := self.judgeable):
            return None
        return self._judge(rows, np.arange(probs.shape[1]), [_take(probs, rows)])

    def _judge(self, rows: Ints, classes: Ints, models: list[Floats]) -> Verdict:
        position = np.full(
            len(self.dataset.labels.classes) + 1, -1, np.int32
        )  # the last is for code -1
        position[classes] = np.arange(len(classes))
        voters = None
        if self.dataset.modality is not None and len(self.distinct) > 1:
            neighbours = self.neighbours(rows)
            voters = position[self.codes][neighbours]
            voters[self.groups[neighbours] == self.groups[rows, None]] = -1
        # A table's labels tend to record outcomes; those of texts and images, a person's judgement.
        tilt = 0.0 if self.dataset.modality == "table" else 1.0
        return Verdict(
            rows,
            classes,
            find_label_errors(position[self.codes[rows]], *models, voters=voters, tilt=tilt),
            models,
        )


def _take(matrix: Floats, rows: Ints) -> Floats:
    """``matrix[rows]`` for sorted rows, with no copy when they are all of them."""
    return matrix if len(rows) == len(matrix) else matrix[rows]
