"""Keep a training run from leaving marks on the caller's network and random state."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn


def seed_all(*key: int) -> None:
    """Seed every generator that a network or a dataset's augmentation may draw on."""
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    torch.manual_seed(seed)


@contextmanager
def isolated(network: nn.Module, device: torch.device) -> Iterator[None]:
    """Lend a network to ``device``; give back its place and modes, and the random generators."""
    modes = {module: module.training for module in network.modules()}
    home = next(network.parameters()).device
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    cudnn = torch.backends.cudnn
    try:
        with (
            torch.random.fork_rng([device] if device.type == "cuda" else []),
            cudnn.flags(enabled=cudnn.enabled, deterministic=True),
        ):
            network.to(device)
            yield
    finally:
        network.zero_grad()
        network.to(home)
        for module, mode in modes.items():
            module.training = mode
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
