"""BaRT's denoisers. Each draws its strength for every image."""

from __future__ import annotations

from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

from trueup.robustness.transforms.base import uniform
from trueup.robustness.transforms.variation import minimise_variation


def gaussian_blur(images: Tensor) -> Tensor:
    """With a deviation of up to a pixel, for each channel."""
    offsets = torch.arange(-2, 3).to(images)
    weights = (-0.5 * (offsets / uniform(images, 0.1, 1, images.shape[1])) ** 2).softmax(dim=3)
    padded = functional.pad(images, (2, 2, 2, 2), mode="replicate")
    for axis in 2, 3:
        padded = (padded.unfold(axis, 5, 1) * weights[..., None, :]).sum(dim=4)
    return padded


def median_filter(images: Tensor) -> Tensor:
    """Over 3 by 3 pixels."""
    return _neighbours(images).median(dim=0).values


def mean_filter(images: Tensor) -> Tensor:
    """Over 3 by 3 pixels."""
    return _neighbours(images).mean(dim=0)


def bilateral_filter(images: Tensor) -> Tensor:
    """The mean of those neighbours whose value is near the pixel's own."""
    neighbours = _neighbours(images)
    near = (neighbours - images).abs() <= uniform(images, 0.02, 0.2)
    return (neighbours * near).sum(dim=0) / near.sum(dim=0)


def variation_filter(images: Tensor) -> Tensor:
    """Total-variation denoising."""
    kept = torch.ones_like(images[:, :1])
    return minimise_variation(images, kept, uniform(images, 0.05, 0.25), steps=10)


def wavelet_filter(images: Tensor) -> Tensor:
    """Shrink the details of two levels of the Haar wavelet."""
    height, width = images.shape[2:]
    padded = functional.pad(images, (0, -width % 4, 0, -height % 4), mode="replicate")
    return _shrunk(padded, uniform(images, 0.01, 0.1)[..., None], levels=2)[..., :height, :width]


def non_local_means(images: Tensor) -> Tensor:
    """Average the pixels up to two away, weighted by how alike their surroundings are."""
    neighbours = _neighbours(images, reach=2)
    unlike = functional.avg_pool2d((neighbours - images).detach().square().mean(dim=2), 3, 1, 1)
    weights = (-unlike[:, :, None] / uniform(images, 0.03, 0.1) ** 2).softmax(dim=0)
    return (neighbours * weights).sum(dim=0)


def _neighbours(images: Tensor, reach: int = 1) -> Tensor:
    """The images under every shift of up to ``reach`` pixels, along a new first axis."""
    height, width = images.shape[2:]
    padded = functional.pad(images, (reach,) * 4, mode="replicate")
    shifts = product(range(2 * reach + 1), repeat=2)
    return torch.stack([padded[..., i : i + height, j : j + width] for i, j in shifts])


def _shrunk(images: Tensor, threshold: Tensor, levels: int) -> Tensor:
    if not levels:
        return images
    haar = images.new_tensor([[1, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]]) / 2
    tiles = functional.pixel_unshuffle(images, 2).unflatten(1, (-1, 4))
    coarse, details = torch.einsum("ij,ncjhw->ncihw", haar, tiles).split([1, 3], dim=2)
    coarse = _shrunk(coarse[:, :, 0], threshold, levels - 1)[:, :, None]
    bands = torch.cat([coarse, details - details.clamp(-threshold, threshold)], dim=2)
    return functional.pixel_shuffle(torch.einsum("ij,ncjhw->ncihw", haar, bands).flatten(1, 2), 2)
