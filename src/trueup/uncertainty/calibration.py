"""Temperature scaling (Guo et al., 2017) under label noise."""

from __future__ import annotations

import numpy as np
from scipy.optimize import minimize_scalar

from trueup.numerics.arrays import Floats
from trueup.numerics.likelihood import row_sums, softmax
from trueup.uncertainty.inputs import checked_labels


def fit_sharpness(logits: Floats, emission: Floats, weights: Floats | None = None) -> float:
    """The factor on held-out logits that makes their labels likeliest.

    A unit normal prior on its logarithm keeps it finite when every prediction is right.

    Args:
        logits: (rows, classes).
        emission: Class numbers; or (rows, classes), the chance of each row's label under each
            true class.
        weights: How much each row counts, with a mean of 1.
    """
    if np.ndim(emission) == 1:
        emission = checked_labels(emission, logits)[:, None] == np.arange(logits.shape[1])

    def loss(log_factor: float) -> float:
        likelihoods = row_sums(softmax(logits * np.float32(np.exp(log_factor))) * emission)[:, 0]
        losses = -np.log(likelihoods) * (1 if weights is None else weights)
        return float(losses.sum(dtype=np.float64)) + log_factor**2 / 2

    return float(np.exp(minimize_scalar(loss, bounds=(-3, 3), options={"xatol": 0.01}).x))
