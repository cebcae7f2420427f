"""Adversarial training, as methods for :func:`trueup.training.train`. Needs the ``deep`` extra."""

from trueup.errors import require_deep

require_deep("Adversarial training")

from trueup.robustness.trainers.adversarial import AdversarialTraining, Trades  # noqa: E402
from trueup.robustness.trainers.causal import CausalAdv  # noqa: E402
from trueup.robustness.trainers.complementary import ATCL, ComplementaryLoss  # noqa: E402
from trueup.robustness.trainers.watchful import FastTraining, KeepMostRobust  # noqa: E402

__all__ = [
    "ATCL",
    "AdversarialTraining",
    "CausalAdv",
    "ComplementaryLoss",
    "FastTraining",
    "KeepMostRobust",
    "Trades",
]
