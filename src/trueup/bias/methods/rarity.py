"""Find each class's rare rows, as DB-VAE sees them."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import nn

from trueup.bias.methods.dbvae import DBVAE
from trueup.training import train

_STEPS, _BATCH = 1_000, 128
_EPOCHS = (3, 50)


def learn_rarity(
    inputs: Any, labels: Any, *, epochs: int | None = None, seed: int = 0, **options: Any
) -> DBVAE:
    """A trained :class:`DBVAE`, with no classifier to keep. Its ``weights`` rank the rows.

    Args:
        inputs: (rows, channels, height, width) images, or (rows, dimensions) vectors.
        labels: Class numbers from 0.
        epochs: By default, enough for about a thousand steps.
        seed: For all randomness.
        options: For :class:`DBVAE`.
    """
    method, rows = DBVAE(cues=inputs, **options), len(labels)
    with torch.random.fork_rng([]):
        blind = nn.Linear(1, int(max(labels, default=0)) + 1)  # the loop needs some classifier
    schedule = int(np.clip(_STEPS * _BATCH / max(rows, 1), *_EPOCHS))
    data = torch.zeros(rows, 1), labels
    train(blind, data, [method], epochs=epochs or schedule, batch_size=_BATCH, seed=seed)
    return method.cpu()
