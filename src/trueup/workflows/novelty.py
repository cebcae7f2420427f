"""How a fitted model tells foreign rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trueup.models.linear import WEAK_PENALTY, Dense, LinearSolver
from trueup.numerics.arrays import Floats, Ints, sample_rows
from trueup.numerics.neighbours import kth_distance
from trueup.ood.combined import Combination, Pool
from trueup.ood.logit_scores import energy
from trueup.ood.neighbourhood import MOST_ROWS, Neighbourhood
from trueup.ood.outputs import Outputs
from trueup.workflows.features import Encoded, Features
from trueup.workflows.fitting.classifiers import Classifier, logits_of
from trueup.workflows.table_novelty import TableRules, undated

FEWEST_CALIBRATING = 19  # for 5% false alarms

_MOST_CALIBRATING = 2_000
_MOST_FOR_HEAD = 10_000


@dataclass(frozen=True)
class Exposed:
    """A network that was trained beside outliers, and how its energy joins the default score."""

    network: Dense
    pool: Pool

    def joined(self, scores: Floats, points: Floats) -> Floats:
        """The default scores of some points, pooled with the network's."""
        return self.pool(np.column_stack([scores, energy(self.network.logits(points))]))


@dataclass(frozen=True)
class Lookout:
    """The out-of-distribution score of a model.

    Attributes:
        combination: The default score.
        judge: Gives it logits, if it reads any. Unlike the model's own classifier, it was never
            refitted on the held-out rows, so new rows score as those did.
        held_out: Their scores, from which thresholds come.
        exposed: What ``fit --outliers`` added.
        rules: For a table's dates and unknown cells.
    """

    combination: Combination
    judge: Classifier | None
    held_out: Floats
    exposed: Exposed | None = None
    rules: TableRules | None = None

    @classmethod
    def fit(
        cls,
        features: Features,
        labels: Ints,
        rows: tuple[Ints, Ints],
        seed: int,
        judge: Classifier | None = None,
    ) -> Lookout:
        """Learn from the first ``rows`` and calibrate on the second, which have no copy in them.

        ``labels`` has every row's class number. Without a ``judge`` of those first rows alone, a
        linear head is trained. If the second are too few for an alarm, all rows take turns.
        """
        together = np.union1d(*rows)
        rules = TableRules.fit(features, together)
        encoded = undated(features, rules)
        if len(rows[1]) < FEWEST_CALIBRATING:
            some = together[sample_rows(len(together), MOST_ROWS, seed)]
            if np.ptp(points := encoded.points[some], axis=0).any():
                combination, scores = Combination.cross_fit(points, labels[some], seed)
                return cls(combination, None, scores, rules=rules)

        training = rows[0][sample_rows(len(rows[0]), MOST_ROWS, seed)]
        held_out = calibrating(rows[1], seed)
        classes, logits = int(labels[together].max()) + 1, None
        if classes < Combination.FEWEST_CLASSES:
            judge = None
        else:
            judge = judge or _linear_head(encoded.points, labels, training, classes, seed)
            logits = logits_of(judge, encoded, held_out)
        combination, scores = Combination.fit(
            Neighbourhood.fit(encoded.points[training], labels[training], seed),
            Outputs(encoded.points[held_out], logits),
            labels[held_out],
            places=np.searchsorted(training, held_out),
        )
        return cls(combination, judge, scores, rules=rules)

    def scores(self, encoded: Encoded, rows: Ints) -> Floats:
        """For some rows that have content. Higher is more foreign."""
        encoded = undated(encoded, self.rules)
        points = encoded.points[rows]
        logits = None if self.judge is None else logits_of(self.judge, encoded, rows)
        scores = self.combination(Outputs(points, logits))
        if self.exposed is not None:
            scores = self.exposed.joined(scores, points)
        if self.rules is not None:
            scores[self.rules.too_unknown(encoded, rows)] = np.inf
        return scores


@dataclass(frozen=True)
class Novelty:
    """The score that folders of formats 1 and 2 hold: the distance to a fifth neighbour."""

    reference: Floats
    held_out: Floats

    def scores(self, encoded: Encoded, rows: Ints) -> Floats:
        """As :meth:`Lookout.scores`."""
        return kth_distance(encoded.points[rows], self.reference, 5)


def calibrating(held_out: Ints, seed: int) -> Ints:
    """Those of the held-out rows that :attr:`Lookout.held_out` scores."""
    return held_out[sample_rows(len(held_out), _MOST_CALIBRATING, seed)]


def _linear_head(points: Floats, labels: Ints, rows: Ints, classes: int, seed: int) -> Dense:
    rows = rows[sample_rows(len(rows), _MOST_FOR_HEAD, seed)]
    targets = np.eye(classes, dtype=np.float32)[labels[rows]]
    return LinearSolver(points[rows], classes).fit(slice(None), targets, WEAK_PENALTY)
