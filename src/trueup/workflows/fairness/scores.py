"""Score rows by classifiers that have not seen them, so that a tilt is fitted to honest errors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trueup.bias.groups import Groups
from trueup.bias.lookup import Lookup
from trueup.bias.parity import hardly_overfits, joint_memberships, ripple_phases
from trueup.models.boosting import Trees
from trueup.models.linear import Dense, recalibrated_loss
from trueup.models.tabular import TableEncoder
from trueup.models.words import WordEncoder
from trueup.numerics.arrays import Floats, Ints, sample_rows
from trueup.numerics.folds import assign_folds
from trueup.numerics.likelihood import forward_loss, softmax
from trueup.uncertainty import fit_sharpness
from trueup.workflows.features import Features
from trueup.workflows.fitting.classifiers import Blend, Classifier, logits_of
from trueup.workflows.fitting.learners import LinearLearner, TreeLearner
from trueup.workflows.fitting.remedies import Candidate
from trueup.workflows.fitting.stages import Groundwork

_FOLDS = 4
_ENOUGH_ROWS = 40_000
_SMALL_TABLE = 10_000
_LEAST_READ = 0.999
_OVERFIT_ROWS = 5_000
_LEAST_OVERFIT = 0.02  # in accuracy


@dataclass(frozen=True)
class Scores:
    """What a tilt is fitted to and verified on.

    Attributes:
        groundwork: The model so far.
        columns: The groups of the data's rows.
        needs_labels: Whether the rates to equalise involve the labels.
    """

    groundwork: Groundwork
    columns: list[Groups]
    needs_labels: bool

    @cached_property
    def folds(self) -> Ints:
        """Each row's fold, or -1 if it has none. Fold 0 is the rows that were held out before."""
        split, evidence = self.groundwork.split, self.groundwork.evidence
        folds, rows = np.full(len(split.features.points), -1), split.training
        folds[np.setdiff1d(split.everything, rows)] = 0
        if not self._in_sample:
            count = max(_FOLDS, len(rows) // _ENOUGH_ROWS)
            drawn = assign_folds(
                evidence.codes[rows], evidence.groups[rows], folds=count, seed=evidence.seed + 3
            )
            wanted = np.ceil(_ENOUGH_ROWS * count / len(rows))
            folds[rows] = np.where(drawn < wanted, drawn + 1, -1)
        return folds

    @cached_property
    def rows(self) -> Ints:
        """The rows that get scores. The arrays here have an entry for each."""
        everything = self.groundwork.split.everything
        return everything if self._in_sample else np.flatnonzero(self.folds >= 0)

    @cached_property
    def plain(self) -> Floats:
        """The logits of the model so far."""
        return self._candidate_logits(self.groundwork.chosen, self.groundwork.trained)

    @cached_property
    def logits(self) -> Floats:
        """The calibrated logits that are tilted."""
        return self._best[1] * self._sharpness

    @cached_property
    def memberships(self) -> Floats:
        """The chance of each group, from the features alone."""
        return joint_memberships([chances for _, chances in self._readers])

    @cached_property
    def phases(self) -> Floats:
        """Where the rows lie on the ripple."""
        return ripple_phases(self.groundwork.split.features.points)[self.rows]

    def of_refit(self, base: Blend) -> Floats:
        """The logits to fit the shipped tilt to: those of ``base``, unless it overfits."""
        features, labels = self.groundwork.split.features, self.groundwork.beliefs.labels
        some = sample_rows(len(self.rows), _OVERFIT_ROWS)
        own = logits_of(base, features, self.rows[some])
        if not hardly_overfits(own, self.logits[some], labels[self.rows[some]]):
            return self.logits
        return own if len(some) == len(self.rows) else logits_of(base, features, self.rows)

    def base(self) -> Blend:
        """The classifier behind :attr:`logits`, refitted on all rows."""
        work, candidates = self.groundwork, self._best[0]
        fitted = [c.train(work.split.everything, work.final_beliefs) for c in candidates]
        weights = np.full(len(fitted), self._sharpness / len(fitted), np.float32)
        offsets = weights @ np.array([offsets for _, offsets in fitted])
        return Blend([_simple(classifier) for classifier, _ in fitted], weights, offsets)

    def readers(self) -> list[Lookup | Dense | Trees]:
        """What gives each column's memberships when predicting."""
        return [make() for make, _ in self._readers]

    @cached_property
    def lookups(self) -> list[Lookup | None]:
        """For each column, how to read it from the features, if it is one of them."""
        return [_lookup(self.groundwork.evidence.features, groups) for groups in self.columns]

    @cached_property
    def _in_sample(self) -> bool:
        """Whether the scores of training rows will do, since they are spread like any others."""
        work = self.groundwork
        split, labels = work.split, work.beliefs.labels
        if self.needs_labels or None in self.lookups or self._small or work.verification.trusted:
            return False
        rows = split.training[:: max(len(split.training) // _SMALL_TABLE, 1)]
        seen = (logits_of(work.trained, split.features, rows) + work.offsets).argmax(axis=1)
        unseen = work.logits.argmax(axis=1) == labels[split.judging]
        return bool((seen == labels[rows]).mean() - unseen.mean() < _LEAST_OVERFIT)

    @property
    def _small(self) -> bool:
        return len(self.groundwork.split.everything) <= _SMALL_TABLE

    @cached_property
    def _best(self) -> tuple[list[Candidate], Floats]:
        """On a small table, trees and a linear head often do better together than either alone."""
        work, chosen = self.groundwork, self.groundwork.chosen
        linear = isinstance(chosen.learner, LinearLearner)
        if work.task.features.table is None or not self._small:
            return [chosen], self.plain
        parts = tuple(part for part in chosen.parts if part in ("relabel", "prune", "balanced"))
        other = Candidate(parts, (TreeLearner if linear else LinearLearner)(work.task))
        first = other.train(work.split.training, work.beliefs)[0]
        options = [
            ([chosen], self.plain),
            ([chosen, other], (self.plain + self._candidate_logits(other, first)) / 2),
        ]
        emission = work.beliefs.emission(self.rows)
        return min(options, key=lambda found: recalibrated_loss(found[1], emission, forward_loss))

    @cached_property
    def _sharpness(self) -> float:
        return fit_sharpness(self._best[1], self.groundwork.beliefs.emission(self.rows))

    def _candidate_logits(self, candidate: Candidate, first: Classifier) -> Floats:
        work = self.groundwork
        logits = self._cross_fit(lambda rows: candidate.train(rows, work.beliefs)[0], first)
        return logits + work.offsets

    def _cross_fit(self, train: Callable[[Ints], Classifier], first: Classifier) -> Floats:
        """Each fold's logits from the others. ``first`` was trained on all but fold 0."""
        split, folds = self.groundwork.split, self.folds[self.rows].clip(min=0)
        parts = []
        for fold in np.unique(folds):
            others = split.everything[self.folds[split.everything] != fold]
            classifier = train(others) if fold else first
            parts.append(logits_of(classifier, split.features, self.rows[folds == fold]))
        return np.concatenate(parts)[np.argsort(np.argsort(folds, kind="stable"))]

    @cached_property
    def _readers(self) -> list[tuple[Callable[[], Lookup | Dense | Trees], Floats]]:
        return [self._reader(*pair) for pair in zip(self.columns, self.lookups, strict=True)]

    def _reader(
        self, groups: Groups, lookup: Lookup | None
    ) -> tuple[Callable[[], Lookup | Dense | Trees], Floats]:
        work = self.groundwork
        if lookup is not None:
            assert work.split.features.table is not None
            return lambda: lookup, lookup.chances(work.split.features.table.cells[self.rows])
        learner = work.plain(replace(work.task, classes=len(groups.names)))
        one_hot = np.eye(len(groups.names), dtype=np.float32)

        def train(rows: Ints) -> Dense | Trees:
            rows = rows[rows < len(groups.codes)]  # trusted rows come after the data
            return learner.fit(rows, one_hot[groups.codes[rows]])

        chances = softmax(self._cross_fit(train, train(work.split.training)))
        return lambda: train(work.split.everything), chances


def _simple(classifier: Classifier) -> Dense | Trees:
    assert isinstance(classifier, Dense | Trees)
    return classifier


def _lookup(features: Features, groups: Groups) -> Lookup | None:
    encoder, table = features.featuriser.encoder, features.table
    if not isinstance(encoder, TableEncoder) or table is None or groups.name not in encoder.kinds:
        return None
    worded = np.array([isinstance(part, WordEncoder) for part in encoder.encoders])
    at = list(encoder.kinds).index(groups.name)
    widths = np.where(worded, np.bincount(table.owners, minlength=len(worded)), 1)
    lookup = Lookup.fit(table.cells, int(widths[:at].sum()), groups)
    # Values that were passed for the group may bear a column's name without following from it.
    follows = (lookup.chances(table.cells).argmax(axis=1) == groups.codes).mean() > _LEAST_READ
    memorised = len(lookup.edges) >= 2 * len(groups.names)
    return lookup if follows and not (memorised or worded[at]) else None
