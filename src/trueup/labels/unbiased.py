"""Score against true classes when only noisy labels are at hand."""

from __future__ import annotations

import numpy as np

from trueup.numerics.arrays import Floats, Ints

_LEAST_SINGULAR_VALUE = 0.2


def unbiased_labels(labels: Ints, transition: Floats) -> Floats:
    """(rows, classes) values whose mean, given the true class, is its one-hot vector.

    They are rows of the inverse of ``T[true, given]``. A matrix that is nearly singular is first
    moved towards the identity, which trades a little bias for far less variance.
    """
    identity = np.eye(len(transition))
    for trust in np.linspace(1, 0, 11):
        shrunk = trust * transition + (1 - trust) * identity
        if np.linalg.svd(shrunk, compute_uv=False)[-1] >= _LEAST_SINGULAR_VALUE:
            break
    return np.linalg.inv(shrunk).astype(np.float32)[labels]
