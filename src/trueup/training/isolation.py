"""Keep a training run from leaving marks on the caller's network and random state."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from trueup.models.lending import borrowed


@contextmanager
def isolated(network: nn.Module, device: torch.device) -> Iterator[None]:
    """Lend a network to ``device``; give back its place and modes, and the random generators."""
    home = next(network.parameters()).device
    try:
        with borrowed(network, device):
            network.to(device)
            yield
    finally:
        network.zero_grad()
        network.to(home)
