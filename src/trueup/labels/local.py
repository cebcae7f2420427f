"""Transition matrices that depend on the input (after Xia et al., 2020)."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from trueup.labels.inputs import labelled_matrix, labelled_probs
from trueup.labels.transition import top_class, transition_from_anchors
from trueup.numerics.arrays import Floats, Ints, rank_within
from trueup.numerics.neighbours import nearest_centres

_PRIOR_ROWS = 10
_TRUSTED_SHARE = 0.8


def local_transitions(
    labels: ArrayLike, probs: ArrayLike, features: ArrayLike, *, parts: int = 20, seed: int = 0
) -> tuple[Floats, Ints]:
    """Estimate a transition matrix for each part of feature space.

    Row n's matrix is ``matrices[part[n]]``. The paper blends parts found by matrix
    factorisation; here each row is in one k-means cluster. A part's matrix counts the labels of
    its rows whose class is fairly sure, and falls back on the global matrix where they are few.

    Returns:
        ``matrices``, (parts, true, given), and each row's ``part``.
    """
    labels, probs = labelled_probs(labels, probs)
    features = labelled_matrix(labels, features)[1]
    classes, parts = probs.shape[1], min(parts, len(labels))
    predicted, sureness = top_class(probs)
    overall = transition_from_anchors(labels, predicted, rank_within(predicted, sureness), classes)
    part = nearest_centres(features, parts, seed=seed)[0]
    cell = part * classes + predicted
    sure = rank_within(cell, sureness) <= _TRUSTED_SHARE
    counts = csr_array(
        (np.ones(sure.sum()), (cell[sure], labels[sure])), shape=(parts * classes, classes)
    )
    matrices = counts.toarray().reshape(parts, classes, classes) + _PRIOR_ROWS * overall
    return matrices / matrices.sum(axis=2, keepdims=True), part
