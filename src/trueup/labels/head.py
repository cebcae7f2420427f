"""Out-of-fold probabilities of the true class, learnt from noisy labels."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from trueup.labels.inputs import labelled_matrix
from trueup.labels.transition import anchor_transition
from trueup.models.linear import CrossFitHead
from trueup.numerics.arrays import Floats, Ints
from trueup.numerics.folds import assign_folds

_FIRST_GUESS = 0.1  # of the noise rate, before there is a model to estimate it with


def denoised_probs(
    labels: ArrayLike, features: ArrayLike, *, folds: Ints | None = None, seed: int = 0
) -> Floats:
    """Cross-fit a linear head in three rounds, each correcting for the noise that the last saw.

    The transition matrix comes from anchors and is never fitted together with the penalty:
    doing so drives it to the identity.

    Args:
        labels: Class numbers from 0.
        features: (rows, dimensions), at any scale.
        folds: Each row's fold, from 0. Give duplicates the same one.
        seed: Seeds the folds when they are not given.
    """
    labels, features = labelled_matrix(labels, features)
    classes = int(labels.max()) + 1
    head = CrossFitHead(
        features, labels, assign_folds(labels, seed=seed) if folds is None else folds
    )
    scattered = (1 - _FIRST_GUESS) * np.eye(classes, dtype=np.float32) + _FIRST_GUESS / classes
    transition = anchor_transition(labels, head.fit_predict(scattered))
    head.tune(transition)
    return head.fit_predict(anchor_transition(labels, head.fit_predict(transition)))
