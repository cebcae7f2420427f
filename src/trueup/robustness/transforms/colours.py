"""BaRT's changes of colour and contrast. Each takes RGB images and draws for every one."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from trueup.robustness.transforms.base import uniform

_XYZ = [[0.4125, 0.3576, 0.1804], [0.2127, 0.7152, 0.0722], [0.0193, 0.1192, 0.9502]]
_YUV = [[0.299, 0.587, 0.114], [-0.1471, -0.2889, 0.436], [0.615, -0.515, -0.1]]
_LAB = [[0, 116, 0], [500, -500, 0], [0, 200, -200]]  # from the curved X, Y and Z
_KNEE = 6 / 29
_BINS = 64


def shift_hsv(images: Tensor) -> Tensor:
    """Add to hue, saturation and value."""
    value, top = images.max(dim=1, keepdim=True)
    chroma = value - images.amin(dim=1, keepdim=True)
    turn = images.gather(1, (top + 1) % 3) - images.gather(1, (top + 2) % 3)
    hue = 2 * top + turn / chroma.clamp_min(1e-8) + 6 * uniform(images, -0.05, 0.05)
    saturation = (chroma / value.clamp_min(1e-8) + uniform(images, -0.25, 0.25)).clamp(0, 1)
    value = (value + uniform(images, -0.25, 0.25)).clamp(0, 1)
    sector = (images.new_tensor([5, 3, 1])[:, None, None] + hue) % 6
    return value * (1 - saturation * sector.minimum(4 - sector).clamp(0, 1))


def shift_xyz(images: Tensor) -> Tensor:
    """Add to CIE X, Y and Z."""
    return _srgb(_linear(images) + _unmix(_XYZ, uniform(images, -0.05, 0.05, 3)))


def shift_lab(images: Tensor) -> Tensor:
    """Add to CIE L, a and b."""
    white = images.new_tensor(_XYZ).sum(dim=1)[:, None, None]
    xyz = _mix(images.new_tensor(_XYZ), _linear(images)) / white
    root = xyz.clamp_min(_KNEE**3) ** (1 / 3)
    curved = root.where(xyz > _KNEE**3, xyz / (3 * _KNEE**2) + 4 / 29)
    curved = curved + _unmix(_LAB, uniform(images, -5, 5, 3))
    xyz = (curved**3).where(curved > _KNEE, 3 * _KNEE**2 * (curved - 4 / 29))
    return _srgb(_unmix(_XYZ, xyz * white))


def shift_yuv(images: Tensor) -> Tensor:
    """Add to Y, U and V."""
    return images + _unmix(_YUV, uniform(images, -0.05, 0.05, 3))


def equalise(images: Tensor) -> Tensor:
    """Flatten the histogram of all channels together."""
    bins = _bins(images).flatten(1)
    return _cumulative(bins, limit=None).gather(1, bins).view(images.shape)


def equalise_locally(images: Tensor) -> Tensor:
    """Equalise each quarter with clipped counts, and blend the four mappings (CLAHE)."""
    bins, limit = _bins(images), uniform(images, 1.5, 4).view(-1, 1)
    quarters = [part for half in bins.tensor_split(2, 2) for part in half.tensor_split(2, 3)]
    mapped = [_cumulative(part.flatten(1), limit).gather(1, bins.flatten(1)) for part in quarters]
    corners = torch.eye(4).to(images).view(4, 1, 2, 2)
    shares = functional.interpolate(corners, images.shape[2:], mode="bilinear")
    return (torch.stack(mapped).view(4, *images.shape) * shares[:, None]).sum(dim=0)


def stretch_contrast(images: Tensor) -> Tensor:
    """Move a low quantile to black and a high one to white."""
    ranked = images.detach().flatten(1).sort(dim=1).values
    shares = torch.cat([uniform(images, 0.01, 0.04), uniform(images, 0.96, 0.99)], dim=1)
    ends = ranked.gather(1, (shares.flatten(1) * ranked.shape[1]).long())[..., None, None]
    low, high = ends.split(1, dim=1)
    return ((images - low) / (high - low).clamp_min(0.01)).where(high - low > 0.01, images)


def grey(images: Tensor) -> Tensor:
    """Give every channel one random mix of all three."""
    return _blend(images, torch.ones_like(images[:, :, :1, :1])).expand_as(images)


def partly_grey(images: Tensor) -> Tensor:
    """Move each channel some way towards grey."""
    return images.lerp(grey(images), uniform(images, 0, 1, 3))


def two_channels_grey(images: Tensor) -> Tensor:
    """Give two channels a mix of those two."""
    others = 1 - _one_channel(images)
    return images.lerp(_blend(images, others), others)


def one_channel_grey(images: Tensor) -> Tensor:
    """Give one channel a mix of the other two."""
    chosen = _one_channel(images)
    return images.lerp(_blend(images, 1 - chosen), chosen)


def _mix(matrix: Tensor, images: Tensor) -> Tensor:
    return torch.einsum("ij,njhw->nihw", matrix, images)


def _unmix(matrix: list[list[float]] | list[list[int]], images: Tensor) -> Tensor:
    return _mix(images.new_tensor(matrix).inverse(), images)


def _linear(images: Tensor) -> Tensor:
    return (((images.clamp_min(0) + 0.055) / 1.055) ** 2.4).where(images > 0.04045, images / 12.92)


def _srgb(light: Tensor) -> Tensor:
    bright = 1.055 * light.clamp_min(0.0031308) ** (1 / 2.4) - 0.055
    return bright.where(light > 0.0031308, 12.92 * light)


def _bins(images: Tensor) -> Tensor:
    return (images * _BINS).long().clamp(0, _BINS - 1)


def _cumulative(bins: Tensor, limit: Tensor | None) -> Tensor:
    """Each row's distribution function. Shares above ``limit`` times the mean are spread out."""
    ones = torch.ones(bins.shape, device=bins.device)
    shares = ones.new_zeros(len(bins), _BINS).scatter_add(1, bins, ones / max(bins.shape[1], 1))
    if limit is not None:
        shares = shares.minimum(limit / _BINS)
        shares = shares + (1 - shares.sum(dim=1, keepdim=True)) / _BINS
    return shares.cumsum(dim=1)


def _one_channel(images: Tensor) -> Tensor:
    draws = uniform(images, 0, 1, 3)
    return torch.zeros_like(draws).scatter(1, draws.argmax(dim=1, keepdim=True), 1)


def _blend(images: Tensor, flagged: Tensor) -> Tensor:
    weights = flagged * uniform(images, 0.01, 1, 3)
    return (images * weights).sum(dim=1, keepdim=True) / weights.sum(dim=1, keepdim=True)
