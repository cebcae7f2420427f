"""LocalBoost, following the design of Zhang et al. (KDD 2023).

The paper's formulas and settings could not be checked, so this is not a reproduction.
"""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.decomposition import TruncatedSVD
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from trueup.data.labels import number_labels
from trueup.data.tables import is_frame
from trueup.data.vote_classes import share_classes
from trueup.data.vote_tables import by_row_number, read_votes
from trueup.errors import InputError
from trueup.models.head import LinearHead
from trueup.models.wide import Wide
from trueup.numerics.arrays import Flags, Floats, Ints
from trueup.numerics.likelihood import softmax
from trueup.weak.default import aggregate
from trueup.weak.mixture import Constant, Ensemble, Sample, Weighting, class_probs, mix_members
from trueup.weak.regions import error_region, fit_source_function, mean_distance, source_matches

_SPARSE_DIMENSIONS = 100


@dataclass(frozen=True)
class _WeakSet:
    """The covered rows, and all that is learnt from them before a clean row is seen."""

    x: Any
    points: Floats
    labels: Ints
    matches: Flags
    sources: Floats
    spread: float
    first: Any


class LocalBoost(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Boost on weak labels, with a small clean set to locate the errors and correct the weights.

    After a first learner on all covered rows, each round adds one learner for each source. It is
    trained on that source's rows near the clean rows that the ensemble keeps getting wrong, and
    has a say on a row as far as the row looks like that source's. No learner sees a clean row.

    Args:
        estimator: Any scikit-learn classifier; :class:`LinearHead` by default.
        rounds: Passes over the sources.
        sources: More sources than this are grouped by the rows that they vote on.
        anchors: How many of the most often missed clean rows locate a region.
        radius: A region's radius, in mean distances between rows, is this over its anchor's errors.
            ``None`` boosts globally instead, on rows reweighted as in AdaBoost.
        neighbours: The fewest rows around each anchor.
        gate: Whether to use the source function; if not, every learner has a say everywhere.
        estimate: Whether a new learner's weight starts from its weak-label error, or as the mean.
        perturbations: Noisy weight vectors tried on the clean set; 0 leaves weights as estimated.
        noise: Their standard deviation, as a multiple of the mean weight.
        seed: For all randomness but the estimator's own.

    Attributes:
        estimators_: The learners, in order. They predict positions in ``classes_``.
        weights_: Their weights, which sum to 1.
        domains_: (learners, sources): 1 where a learner has a say on that source's rows.
        clean_losses_: The log loss on the clean set after each learner. It is optimistic.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        rounds: int = 5,
        sources: int = 6,
        anchors: int = 10,
        radius: float | None = 1.0,
        neighbours: int = 20,
        gate: bool = True,
        estimate: bool = True,
        perturbations: int = 50,
        noise: float = 0.5,
        seed: int = 0,
    ) -> None:
        self.estimator, self.rounds, self.sources = estimator, rounds, sources
        self.anchors, self.radius, self.neighbours = anchors, radius, neighbours
        self.gate, self.estimate = gate, estimate
        self.perturbations, self.noise, self.seed = perturbations, noise, seed

    def fit(self, x: Any, votes: Any, clean_x: Any, clean_y: Any) -> Self:
        """Train on the rows ``x`` that have ``votes``, steered by the clean rows and their labels.

        Features are numbers, dense or sparse. Distances are measured on them.
        """
        votes, clean = share_classes(read_votes(votes), number_labels(pd.Series(list(clean_y))))
        if (clean.codes < 0).any() or np.shape(clean_x)[0] != len(clean.codes) or not clean.classes:
            raise InputError("Every clean row needs one label.")
        return self.prepare(x, votes)._boost(_rows_of(clean_x), clean.codes)

    def prepare(self, x: Any, votes: Any) -> Self:
        """The half of :meth:`fit` that needs no clean rows, to share between folds of them."""
        x = _rows_of(x)
        consensus = aggregate(by_row_number(read_votes(votes), x.shape[0]))
        if not consensus.covered.any():
            raise InputError("There are no votes: every source abstains on every row.")
        if min(self.rounds, self.perturbations) < 0:
            raise InputError("rounds and perturbations cannot be negative.")
        if min(self.sources, self.anchors, self.neighbours) < 1:
            raise InputError("sources, anchors and neighbours must be at least 1.")
        rows = np.flatnonzero(consensus.covered)
        x, labels = x[rows], consensus.codes[rows]
        self.classes_, self.n_features_in_ = np.array(consensus.classes), x.shape[1]
        self._reducer = None
        if issparse(x):
            dimensions = min(_SPARSE_DIMENSIONS, *x.shape)
            self._reducer = TruncatedSVD(dimensions, random_state=self.seed).fit(x)
        points = self._points(x)
        matches = source_matches(consensus.votes.take(rows), points, self.sources, self.seed)
        self.gate_ = fit_source_function(points, matches, self.seed)
        self._weak = _WeakSet(
            x,
            points,
            labels,
            matches,
            softmax(self.gate_.logits(points)),
            mean_distance(points, self.seed),
            self._train(x, labels),
        )
        return self

    def boost(self, clean_x: Any, labels: Ints) -> Self:
        """The other half, on a copy; ``labels`` are positions in ``classes_``."""
        return copy.copy(self)._boost(_rows_of(clean_x), labels)

    def _boost(self, clean_x: Any, labels: Ints) -> Self:
        weak, classes = self._weak, len(self.classes_)
        points, sources = self._points(clean_x), weak.matches.shape[1]
        ensemble = Ensemble(
            Sample(weak.x, weak.labels, weak.sources),
            Sample(clean_x, labels, softmax(self.gate_.logits(points))),
            classes,
            Weighting(self.estimate, self.perturbations, self.noise, self.seed),
        )
        ensemble.add(weak.first, None)
        errors = np.zeros(len(labels))
        for source in list(range(sources)) * self.rounds:
            rows: Ints = np.flatnonzero(weak.matches[:, source])
            if self.radius is None:
                learner = self._train(weak.x[rows], weak.labels[rows], ensemble.row_weights[rows])
            else:
                errors += ensemble.clean_probs.argmax(axis=1) != labels
                worst = np.argsort(-errors, kind="stable")[: min(self.anchors, (errors > 0).sum())]
                if not len(worst):
                    break
                radii = self.radius * weak.spread / errors[worst]
                rows = rows[error_region(weak.points[rows], points[worst], radii, self.neighbours)]
                learner = self._train(weak.x[rows], weak.labels[rows])
            ensemble.add(learner, source if self.gate else None)
        self.estimators_, self.domains_ = ensemble.learners, np.array(ensemble.domains)
        self.weights_ = ensemble.alphas / ensemble.alphas.sum()
        self.clean_losses_ = np.array(ensemble.losses)
        del self._weak
        return self

    def predict_proba(self, x: Any) -> Floats:
        """(rows, classes), in the order of ``classes_``."""
        check_is_fitted(self, "estimators_")
        x, used = _rows_of(x), np.flatnonzero(self.weights_)
        members = (class_probs(self.estimators_[at], x, len(self.classes_)) for at in used)
        sources = softmax(self.gate_.logits(self._points(x)))
        return mix_members(members, (self.weights_[:, None] * self.domains_)[used], sources)

    def predict(self, x: Any) -> np.ndarray:
        """The likeliest labels."""
        return self.classes_[self.predict_proba(x).argmax(axis=1)]

    def _train(self, x: Any, labels: Ints, weights: Floats | None = None) -> Any:
        if len(np.unique(labels)) == 1:
            return Constant(labels[:1])
        learner = LinearHead() if self.estimator is None else clone(self.estimator)
        if weights is None:
            return learner.fit(x, labels)
        if not has_fit_parameter(learner, "sample_weight"):
            raise InputError("With radius=None the estimator must take sample_weight.")
        return learner.fit(x, labels, sample_weight=weights)

    def _points(self, x: Any) -> Floats:
        if x.shape[1] != self.n_features_in_:
            raise InputError(f"Rows need {self.n_features_in_} features, not {x.shape[1]}.")
        if self._reducer is not None:
            return self._reducer.transform(x)
        return x.dense if isinstance(x, Wide) else np.nan_to_num(x)


def _rows_of(x: Any) -> Any:
    if issparse(x):
        return x.tocsr()
    if isinstance(x, Wide):
        return x
    try:
        x = np.asarray(x.to_numpy() if is_frame(x) else x, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"The features must be numbers: {error}") from error
    if x.ndim != 2:
        raise InputError(f"The features must have shape (rows, columns), not {x.shape}.")
    return x
