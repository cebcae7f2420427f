"""Train a network for rare classes and groups, with :func:`trueup.training.train`."""

import trueup.training  # noqa: F401 (first, to name the extra if PyTorch is missing)
from trueup.bias.methods.balance import BalancedBatches, LossReweighting, SampleReweighting
from trueup.bias.methods.dbvae import DBVAE
from trueup.bias.methods.rarity import learn_rarity

__all__ = ["DBVAE", "BalancedBatches", "LossReweighting", "SampleReweighting", "learn_rarity"]
