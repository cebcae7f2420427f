"""A variational autoencoder (Kingma and Welling, 2014) for images or vectors. Needs PyTorch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from trueup.errors import InputError
from trueup.models.networks import Standardise, mlp
from trueup.models.plain_networks import strided_cnn

_HIDDEN, _WIDTH = 128, 8
_FIRST_SIDE = 8
_LOG_VARIANCES = (-20.0, 10.0)


def gaussian_divergence(means: Tensor, log_variances: Tensor) -> Tensor:
    """Each row's Kullback-Leibler divergence from a standard normal."""
    return (log_variances.exp() + means.square() - 1 - log_variances).sum(dim=1) / 2


class VAE(nn.Module):
    """Convolutional for (rows, channels, height, width) images, and dense for other inputs.

    It scales its own input, so :meth:`encode` takes and :meth:`decode` gives the user's units.

    Args:
        sample: Some inputs, for their shape and scale.
        latents: The size of the latent space.
        regularity: The weight of the divergence from the prior, against the mean squared error of
            scaled inputs. More gives a smoother space, and blurrier reconstructions.
    """

    def __init__(self, sample: Any, latents: int = 16, *, regularity: float = 0.002) -> None:
        super().__init__()
        if not (isinstance(sample, Tensor) and sample.is_floating_point() and sample.ndim > 1):
            raise InputError("An autoencoder needs inputs that are one tensor of floats.")
        if latents < 1:
            raise InputError(f"An autoencoder needs at least one latent dimension, not {latents}.")
        self.scaling, self.regularity = Standardise(sample.float()), regularity
        shape, size = sample.shape[1:], sample[0].numel()
        if len(shape) == 3:
            self.encoder = strided_cnn(shape, 2 * latents, width=_WIDTH, hidden=_HIDDEN)
            self.decoder: nn.Module = _ImageDecoder(latents, shape)
        else:
            self.encoder = nn.Sequential(
                nn.Flatten(), mlp(size, 2 * latents, hidden=_HIDDEN, dropout=0)
            )
            self.decoder = nn.Sequential(
                mlp(latents, size, hidden=_HIDDEN, dropout=0), nn.Unflatten(1, shape)
            )

    def encode(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The (rows, latents) means and log variances."""
        means, log_variances = self.encoder(self.scaling(inputs)).chunk(2, dim=1)
        return means, log_variances.clamp(*_LOG_VARIANCES)

    def decode(self, latents: Tensor) -> Tensor:
        """The inputs that points of the latent space stand for."""
        return self.scaling.undo(self.decoder(latents))

    def errors(self, inputs: Tensor, latents: Tensor) -> Tensor:
        """Each row's mean squared error, as a share of the inputs' variance."""
        return (self.decoder(latents) - self.scaling(inputs)).square().flatten(1).mean(dim=1)

    def forward(self, inputs: Tensor) -> Tensor:
        """Each row's loss, for one draw of its latent point."""
        inputs = inputs.float()
        means, log_variances = self.encode(inputs)
        drawn = means + (log_variances / 2).exp() * torch.randn_like(means)
        divergence = gaussian_divergence(means, log_variances)
        return self.errors(inputs, drawn) + self.regularity * divergence


class _ImageDecoder(nn.Module):
    """Dense layers to a small grid, then convolutions that each double it, cropped to size."""

    def __init__(self, latents: int, shape: Sequence[int]) -> None:
        super().__init__()
        channels, *self._sides = shape
        doublings = max(0, math.ceil(math.log2(max(self._sides) / _FIRST_SIDE)))
        widths = [_WIDTH << level for level in reversed(range(doublings))] + [channels]
        grid = widths[0], *(math.ceil(side / 2**doublings) for side in self._sides)
        self.layers = nn.Sequential(
            mlp(latents, math.prod(grid), hidden=_HIDDEN, dropout=0), nn.Unflatten(1, grid)
        )
        for inputs, outputs in pairwise(widths):
            self.layers.extend([nn.ReLU(), nn.ConvTranspose2d(inputs, outputs, 4, 2, 1)])

    def forward(self, latents: Tensor) -> Tensor:
        return self.layers(latents)[:, :, : self._sides[0], : self._sides[1]]
