"""Scores from (rows, classes) logits alone. Higher is more foreign.

They work in float64 and in logarithms, so that confident rows do not saturate into ties.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from trueup.numerics.arrays import Floats
from trueup.ood.outputs import Outputs, Score


def doubt(logits: Floats) -> Floats:
    """The log-odds against the likeliest class."""
    ordered = np.partition(np.asarray(logits, np.float64), -1, axis=1)
    return logsumexp(ordered[:, :-1], axis=1) - ordered[:, -1]


def msp(logits: Floats) -> Floats:
    """``-log max softmax`` (Hendrycks and Gimpel, 2017)."""
    return np.logaddexp(0, doubt(logits))


def max_logit(logits: Floats) -> Floats:
    """``-max logit`` (Hendrycks et al., 2022)."""
    return -np.asarray(logits, np.float64).max(axis=1)


def energy(logits: Floats, temperature: float = 1.0) -> Floats:
    """``-T logsumexp(logits / T)`` (Liu et al., 2020)."""
    return -temperature * logsumexp(np.asarray(logits, np.float64) / temperature, axis=1)


def gen(logits: Floats, gamma: float = 0.1, top: int = 100) -> Floats:
    """``sum (p (1 - p)) ** gamma`` over the ``top`` likeliest classes (Liu et al., 2023)."""
    log_p = (np.sort(logits, axis=1) + energy(logits)[:, None])[:, -top:]
    log_first_rest = -np.logaddexp(0, -doubt(logits))
    log_rest = np.column_stack([np.log1p(-np.exp(log_p[:, :-1])), log_first_rest])
    return np.exp(gamma * (log_p + log_rest)).sum(axis=1)


@dataclass
class OfLogits(Score):
    """Any such function as a :class:`Score`."""

    function: Callable[[Floats], Floats]

    def measure(self, outputs: Outputs) -> Floats:
        """The function of the logits."""
        return self.function(outputs.logits)


@dataclass
class ODIN(Score):
    """Softmax at a high temperature, after a step that raises it (Liang et al., 2018).

    It needs the network itself, and takes the step inside a :class:`trueup.ood.Detector`.

    Attributes:
        eps: The step, in the units of the network's inputs.
        temperature: Divides the logits.
    """

    eps: float = 0.0014
    temperature: float = 1000.0

    def measure(self, outputs: Outputs) -> Floats:
        """The score of rows that have taken the step."""
        return msp(outputs.logits.astype(np.float64) / self.temperature)
