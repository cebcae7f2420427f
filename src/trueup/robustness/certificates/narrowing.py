"""Two aids to certified training. An interval grows by the L1 norm of a unit's weights."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from trueup.errors import InputError
from trueup.training import Batch, Method, Run

_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


def interval_init(network: nn.Module) -> None:
    """Draw the hidden layers' weights anew, so that intervals keep their width (Shi et al., 2021).

    The usual draw keeps the variance instead, and widens them several times in each layer.
    """
    for layer in [module for module in network.modules() if isinstance(module, _LAYERS)][:-1]:
        nn.init.normal_(layer.weight, std=math.sqrt(2 * math.pi) / layer.weight[0].numel())


class Sparsity(Method):
    """Penalise the L1 norm of the weights, but not of biases or batch norm."""

    def __init__(self, strength: float = 2e-5) -> None:
        super().__init__()
        if not 0 <= strength < math.inf:
            raise InputError(f"strength must be a finite number of at least 0, not {strength!r}.")
        self.strength = strength

    def penalty(self, logits: Tensor, batch: Batch, run: Run) -> Tensor:
        """The norm."""
        norms = [weight.abs().sum() for weight in run.networks.parameters() if weight.ndim > 1]
        return self.strength * torch.stack(norms).sum()
