"""What the transformations share."""

from __future__ import annotations

import math
from numbers import Integral, Real

import torch
from torch import Tensor, nn

from trueup.errors import InputError
from trueup.models.lending import class_logits

_ROUNDING = 1e-3


class Transform(nn.Module):
    """Maps (rows, channels, height, width) images in [0, 1] to others of that shape and range.

    Put it before a network, as in ``nn.Sequential(JPEG(), net)``. A random one draws anew for each
    image from PyTorch's generator, in eval mode too.
    """

    def forward(self, images: Tensor) -> Tensor:
        """Check the images, and transform them in at least single precision."""
        require_images(images, type(self).__name__)
        if not len(images):
            return images
        precise = images.to(torch.promote_types(images.dtype, torch.float32))
        with torch.autocast(images.device.type, enabled=False):
            return self.transform(precise).clamp(0, 1).to(images.dtype)

    def transform(self, images: Tensor) -> Tensor:
        """The transformation itself. It does not change its argument."""
        raise NotImplementedError


class Averaged(nn.Module):
    """The logarithm of a random network's mean probabilities over several calls."""

    def __init__(self, network: nn.Module, draws: int = 30) -> None:
        super().__init__()
        self.network, self.draws = network, whole("draws", draws, 1)

    def forward(self, inputs: Tensor) -> Tensor:
        """Log-probabilities, which serve as logits."""
        draws = [class_logits(self.network(inputs)).log_softmax(dim=1) for _ in range(self.draws)]
        return torch.stack(draws).logsumexp(dim=0) - math.log(self.draws)


def require_images(images: Tensor, user: str) -> None:
    """Raise unless these are a batch of images in [0, 1]."""
    if not isinstance(images, Tensor) or images.ndim != 4 or not images.is_floating_point():
        raise InputError(
            f"{user} takes a tensor of floats, shaped (rows, channels, height, width)."
        )
    if images.numel() and not -_ROUNDING <= images.min() <= images.max() <= 1 + _ROUNDING:
        raise InputError(f"{user} takes pixels from 0 to 1. Put it before any normalisation.")


def whole(name: str, value: int, least: int, most: float = math.inf) -> int:
    """A setting that must be a whole number in a range."""
    if not isinstance(value, Integral) or not least <= value <= most:
        limit = f" to {most}" * (most < math.inf)
        raise InputError(f"{name} must be a whole number from {least}{limit}, not {value!r}.")
    return int(value)


def positive(name: str, value: float, most: float = math.inf) -> float:
    """A setting that must be a finite number above 0."""
    if not isinstance(value, Real) or not 0 < float(value) <= most or value == math.inf:
        limit = f" and at most {most}" * (most < math.inf)
        raise InputError(f"{name} must be a number above 0{limit}, not {value!r}.")
    return float(value)


def uniform(images: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    """A draw for each image, or for each of its channels, shaped to broadcast against them."""
    return images.new_empty(len(images), channels, 1, 1).uniform_(low, high)
