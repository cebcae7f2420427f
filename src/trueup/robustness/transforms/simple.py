"""Cropping, fewer bits and JPEG (Guo et al., 2018). None of them is a real defence."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from trueup.robustness.corruptions import jpeg
from trueup.robustness.transforms.base import Transform, positive, uniform, whole


def pixel_centres(images: Tensor) -> tuple[Tensor, Tensor]:
    """Where each pixel lies across and down the image, from -1 to 1. Both broadcast to it."""
    down, across = ((2 * torch.arange(n).to(images) + 1) / n - 1 for n in images.shape[2:])
    return across, down[:, None]


def resample(images: Tensor, across: Tensor, down: Tensor) -> Tensor:
    """Read each pixel from another place, given as by :func:`pixel_centres` for each image."""
    grid = torch.stack(torch.broadcast_tensors(across, down), dim=-1)[:, 0]
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def crop_rescale(images: Tensor, share: float | Tensor) -> Tensor:
    """Enlarge a random window, whose sides are ``share`` of the image's, to the full size."""
    places = (share * at + (1 - share) * uniform(images, -1, 1) for at in pixel_centres(images))
    return resample(images, *places)


def quantise(images: Tensor, levels: int | Tensor) -> Tensor:
    """Round to so many evenly spaced levels."""
    return (images * (levels - 1)).round() / (levels - 1)


def compress(images: Tensor, quality: int) -> Tensor:
    """Save as JPEG and read back. Images that are not RGB are saved a channel at a time."""
    return torch.from_numpy(jpeg(images.detach().cpu().numpy().clip(0, 1), quality)).to(images)


class CropRescale(Transform):
    """Enlarge a random crop. Wrap it and the network in :class:`Averaged` to pool several.

    Args:
        share: Of each side. The paper's 90 of 224 pixels need a network trained on such crops.
    """

    def __init__(self, share: float = 0.8) -> None:
        super().__init__()
        self.share = positive("share", share, 1)

    def transform(self, images: Tensor) -> Tensor:
        """Crop each image at a place of its own."""
        return crop_rescale(images, self.share)


class BitDepth(Transform):
    """Keep ``bits`` bits of each value.

    >>> BitDepth(1)(torch.tensor([[[[0.2, 0.7]]]])).tolist()
    [[[[0.0, 1.0]]]]
    """

    def __init__(self, bits: int = 3) -> None:
        super().__init__()
        self.bits = whole("bits", bits, 1, 16)

    def transform(self, images: Tensor) -> Tensor:
        """Round."""
        return quantise(images, 2**self.bits)


class JPEG(Transform):
    """Compress with Pillow at a ``quality`` from 1 to 100."""

    def __init__(self, quality: int = 75) -> None:
        super().__init__()
        self.quality = whole("quality", quality, 1, 100)

    def transform(self, images: Tensor) -> Tensor:
        """Make the round trip, on the CPU."""
        return compress(images, self.quality)
