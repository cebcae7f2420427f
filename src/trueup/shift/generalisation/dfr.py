"""Deep feature reweighting (Kirichenko et al., 2023). It needs no PyTorch."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from trueup.errors import InputError
from trueup.models.linear import Dense
from trueup.numerics.arrays import Floats, Ints
from trueup.numerics.folds import assign_folds
from trueup.numerics.groups import group_codes
from trueup.numerics.likelihood import softmax

_PENALTIES = (100.0, 30.0, 10.0, 3.0, 1.0)  # the paper's range of 1 / C
_GROUP_ROWS = (20, 2_000)
_TUNING_FITS = 2
_MOST_STEPS = 300
_TOLERANCE = 1e-4


def balanced_subsample(groups: Ints, random: np.random.Generator) -> Ints:
    """As many rows of each group as the smallest has, from 20 to 2,000; tiny groups repeat."""
    counts = np.bincount(groups)
    size = np.clip(counts[counts > 0].min(), *_GROUP_ROWS)
    members = np.split(np.argsort(groups, kind="stable"), counts.cumsum()[:-1])
    return np.concatenate([np.resize(random.permutation(m), size) for m in members if len(m)])


def sparse_logistic(design: Floats, labels: Ints, penalty: float, start: Floats) -> Floats:
    """Minimise the summed cross-entropy plus ``penalty * |weights|``, by restarted FISTA.

    The last column of ``design`` is the constant, whose weights are not penalised.
    """
    direction = np.ones(design.shape[1], design.dtype)
    for _ in range(10):  # the power method, for the largest curvature
        direction = design.T @ (design @ (direction / np.linalg.norm(direction)))
    step = 1.8 / float(np.linalg.norm(direction))
    shrink = np.full((len(start), 1), step * penalty, design.dtype)
    shrink[-1] = 0
    targets = np.eye(start.shape[1], dtype=design.dtype)[labels]

    weights, ahead, streak = start, start, 0
    for _ in range(_MOST_STEPS):
        moved = ahead - step * (design.T @ (softmax(design @ ahead) - targets))
        moved -= moved.clip(-shrink, shrink)
        change = moved - weights
        streak = 0 if np.vdot(ahead - moved, change) > 0 else streak + 1
        weights, ahead = moved, moved + streak / (streak + 3) * change
        if streak and np.linalg.norm(change) <= _TOLERANCE * np.linalg.norm(weights):
            break
    return weights


class DFR(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A new last layer: the mean of sparse logistic regressions on group-balanced subsamples.

    Fit it on a network's last features, for rows that the network was not trained on; or on any
    embeddings. Each class within a group counts as a group.

    Args:
        penalty: On the absolute weights of standardised features. By default, that from 1 to 100
            with the best worst-group accuracy from one half of the rows to the other.
        fits: How many subsamples.
        seed: Seeds them.

    Attributes:
        dense_: The layer, on the features as given.
        penalty_: The penalty that was used.
    """

    def __init__(self, penalty: float | None = None, *, fits: int = 20, seed: int = 0) -> None:
        self.penalty, self.fits, self.seed = penalty, fits, seed

    def fit(self, x: Any, y: Any, groups: Any) -> Self:
        """Train on (rows, dimensions) features, with labels and groups of any type."""
        x = _features(x)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if labels.shape != (len(x),) or len(self.classes_) < 2:
            raise InputError("DFR needs one label for each row, and at least two classes.")
        if self.fits < 1 or not (self.penalty or 0) >= 0:
            raise InputError("DFR needs at least one fit, and a penalty of 0 or more.")
        cells = group_codes(groups, len(x), labels)
        mean, spread = x.mean(axis=0, dtype=np.float64), x.std(axis=0, dtype=np.float64)
        spread[spread == 0] = np.inf
        design = np.ones((len(x), x.shape[1] + 1), np.float32)
        design[:, :-1] = (x - mean.astype(np.float32)) / spread.astype(np.float32)

        self.penalty_ = self._tune(design, labels, cells) if self.penalty is None else self.penalty
        weights = self._average(design, labels, cells, self.penalty_, self.fits)
        slopes = weights[:-1] / spread[:, None]
        bias = weights[-1] - mean @ slopes
        self.dense_ = Dense([slopes.astype(np.float32)], [bias.astype(np.float32)])
        return self

    def predict_proba(self, x: Any) -> Floats:
        """(rows, classes), in the order of ``classes_``, as if all groups were equally common."""
        x, width = _features(x), len(self.dense_.weights[0])
        if x.shape[1] != width:
            raise InputError(f"DFR was fitted on {width} features, not {x.shape[1]}.")
        return softmax(self.dense_.logits(x))

    def predict(self, x: Any) -> np.ndarray:
        """The likeliest labels."""
        return self.classes_[self.predict_proba(x).argmax(axis=1)]

    def _average(
        self, design: Floats, labels: Ints, cells: Ints, penalty: float, fits: int
    ) -> Floats:
        random = np.random.default_rng(self.seed)
        found = [np.zeros((design.shape[1], len(self.classes_)), np.float32)]
        for _ in range(fits):
            rows = balanced_subsample(cells, random)
            found.append(sparse_logistic(design[rows], labels[rows], penalty, found[-1]))
        return np.mean(found[1:], axis=0)

    def _tune(self, design: Floats, labels: Ints, cells: Ints) -> float:
        seen = assign_folds(cells, folds=2, seed=self.seed) == 0
        half, unseen = (design[seen], labels[seen], cells[seen]), design[~seen]
        counts = np.bincount(cells[~seen])

        def worst_accuracy(penalty: float) -> float:
            predicted = (unseen @ self._average(*half, penalty, _TUNING_FITS)).argmax(axis=1)
            hits = np.bincount(cells[~seen], predicted == labels[~seen])
            # A group of a few rows is drawn towards the mean, or its luck alone would decide.
            return float(np.min((hits + 10 * hits.sum() / counts.sum()) / (counts + 10)))

        return max(_PENALTIES, key=worst_accuracy)


def _features(x: Any) -> Floats:
    features = np.asarray(x, np.float32)
    if features.ndim != 2 or not np.isfinite(features).all():
        raise InputError("DFR needs (rows, dimensions) features that are all finite.")
    return features
