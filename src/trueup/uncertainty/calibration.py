"""Temperature scaling (Guo et al., 2017) under label noise."""

from __future__ import annotations

import numpy as np
from scipy.optimize import minimize_scalar

from trueup.numerics.arrays import Floats
from trueup.numerics.likelihood import forward_loss, softmax


def fit_sharpness(logits: Floats, emission: Floats) -> float:
    """The factor on held-out logits that makes their labels likeliest.

    A unit normal prior on its logarithm keeps it finite when every prediction is right.

    Args:
        logits: (rows, classes).
        emission: The chance of each row's label under each true class; one-hot if labels are clean.
    """

    def loss(log_factor: float) -> float:
        return (
            forward_loss(softmax(logits * np.float32(np.exp(log_factor))), emission)[0]
            + log_factor**2 / 2
        )

    return float(np.exp(minimize_scalar(loss, bounds=(-3, 3), options={"xatol": 0.01}).x))
