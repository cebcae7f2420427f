"""Train an autoencoder by itself on the one loop. Needs PyTorch."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from trueup.models.autoencoder import VAE
from trueup.models.penultimate import map_batches
from trueup.numerics.arrays import Floats
from trueup.training import Method, Run, train

_STEPS_PER_EPOCH = 30


class _OwnLoss(Method):
    """For a network whose one output is its loss."""

    def criterion(self, logits: Tensor, labels: Tensor, rows: Tensor, run: Run) -> Tensor:
        return logits[..., -1]


def train_autoencoder(points: Floats, latents: int, epochs: int, seed: int) -> VAE:
    """An autoencoder of images or vectors."""
    inputs = torch.from_numpy(points)
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        vae = VAE(inputs, latents)
    train(
        vae,
        (inputs, torch.zeros(len(inputs), dtype=torch.long)),
        [_OwnLoss()],
        epochs=epochs,
        batch_size=int(np.clip(len(inputs) // _STEPS_PER_EPOCH, 16, 128)),
        learning_rate=2e-3,
        precision="32-true",
        seed=seed,
    )
    return vae


def reconstruction_errors(vae: VAE, points: Floats) -> Floats:
    """Each row's error when it is rebuilt from its latent mean."""
    parts, _ = map_batches(vae, points, lambda x, _: vae.errors(x, vae.encode(x)[0]).cpu().numpy())
    return np.concatenate(parts)
