"""BaRT, a barrage of random transforms (Raff et al., 2019). It is not a real defence.

There are 25 in ten groups, with strengths that suit small images. Those without a useful gradient
pass it straight through, since an attacker would do so (Sitawarin et al., 2022).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import wraps

import torch
from torch import Tensor
from torch.nn import functional

from trueup.errors import InputError, unknown_name
from trueup.robustness.bridges import straight_through
from trueup.robustness.transforms import colours, denoisers
from trueup.robustness.transforms.base import Transform, uniform, whole
from trueup.robustness.transforms.quilting import cheapest_seam
from trueup.robustness.transforms.simple import (
    compress,
    crop_rescale,
    pixel_centres,
    quantise,
    resample,
)

Change = Callable[[Tensor], Tensor]

_SMALLEST_SIDE = 4


def reduce_precision(images: Tensor) -> Tensor:
    """Leave 8 to 200 levels in each channel."""
    return quantise(images, uniform(images, 8, 201, 3).floor())


def add_jpeg_noise(images: Tensor) -> Tensor:
    """Compress at a quality of 55 to 95."""
    qualities = torch.randint(55, 96, (len(images),)).tolist()
    return torch.cat(list(map(compress, images.split(1), qualities)))


def swirl(images: Tensor) -> Tensor:
    """Twist about a point by up to 2 radians, fading with the distance from it."""
    centre = uniform(images, -0.8, 0.8), uniform(images, -0.8, 0.8)
    across, down = (at - middle for at, middle in zip(pixel_centres(images), centre, strict=True))
    angle = uniform(images, -2, 2) * (-across.hypot(down) / uniform(images, 0.02, 0.25)).exp()
    cos, sin = angle.cos(), angle.sin()
    return resample(
        images, centre[0] + cos * across - sin * down, centre[1] + sin * across + cos * down
    )


def inject_noise(images: Tensor) -> Tensor:
    """Add Gaussian, Poisson-like or speckle noise, or salt, pepper or both."""
    kind = uniform(images, 0, 6).floor()
    deviation = uniform(images, 0.01, 0.05) * images.detach().clamp_min(0) ** (kind / 2)
    noisy = images + (kind < 3) * deviation * torch.randn_like(images)
    chance, rate = torch.rand_like(images), uniform(images, 0.001, 0.01)
    salt, pepper = (chance < rate) & (kind >= 4), (1 - chance < rate) & ((kind == 3) | (kind == 5))
    return noisy.masked_fill(salt, 1).masked_fill(pepper, 0)


def perturb_spectrum(images: Tensor) -> Tensor:
    """Scale each frequency by 0.98 to 1.02, and drop some of the high ones."""
    height, width = images.shape[2:]
    spectrum = torch.fft.rfft2(images)
    frequency = torch.fft.fftfreq(height)[:, None].hypot(torch.fft.rfftfreq(width)).to(images)
    dropped = torch.rand_like(spectrum.real) < uniform(images, 0, 0.95)
    gain = torch.empty_like(spectrum.real).uniform_(0.98, 1.02)
    gain = gain.masked_fill(dropped & (frequency > uniform(images, 0.3, 0.5)), 0)
    return torch.fft.irfft2(spectrum * gain, s=(height, width))


def zoom(images: Tensor) -> Tensor:
    """Enlarge a random part."""
    return crop_rescale(images, uniform(images, 0.75, 0.97))


def carve_seams(images: Tensor) -> Tensor:
    """Take out the flattest seams, a sixteenth of the width or of the height, and enlarge."""
    turned = uniform(images, 0, 1).flatten() < 0.5
    result = torch.empty_like(images)
    result[~turned], result[turned] = _narrowed(images[~turned]), _narrowed(images[turned].mT).mT
    return result


def _narrowed(images: Tensor) -> Tensor:
    size = images.shape[2:]
    for _ in range(math.ceil(size[1] / 16) * bool(len(images))):
        slopes = torch.gradient(images.detach().mean(dim=1), dim=(1, 2))
        seam = cheapest_seam(slopes[0].abs() + slopes[1].abs())
        before = torch.arange(images.shape[3] - 1, device=seam.device) < seam[:, None, :, None]
        images = images[..., :-1].where(before, images[..., 1:])
    return functional.interpolate(images, size, mode="bilinear")


def _bridged(change: Change) -> Change:
    @wraps(change)
    def passed_through(images: Tensor) -> Tensor:
        return straight_through(change(images.detach()).to(images), images)

    return passed_through


GROUPS: dict[str, tuple[Change, ...]] = {
    "precision": (_bridged(reduce_precision),),
    "jpeg": (_bridged(add_jpeg_noise),),
    "swirl": (swirl,),
    "noise": (inject_noise,),
    "fft": (perturb_spectrum,),
    "zoom": (zoom, carve_seams),
    "colour": (
        _bridged(colours.shift_hsv),
        colours.shift_xyz,
        colours.shift_lab,
        colours.shift_yuv,
    ),
    "contrast": (
        _bridged(colours.equalise),
        _bridged(colours.equalise_locally),
        colours.stretch_contrast,
    ),
    "grey": (
        colours.grey,
        colours.partly_grey,
        colours.two_channels_grey,
        colours.one_channel_grey,
    ),
    "denoise": (
        denoisers.gaussian_blur,
        denoisers.median_filter,
        denoisers.mean_filter,
        denoisers.bilateral_filter,
        _bridged(denoisers.variation_filter),
        denoisers.wavelet_filter,
        denoisers.non_local_means,
    ),
}


class BaRT(Transform):
    """Put each image through its own random transforms, from different groups in a random order.

    Grey images are transformed as RGB, and averaged back to one channel.

    Args:
        count: How many transforms; 0 changes nothing.
        groups: The names in ``GROUPS`` to draw from; all by default.
    """

    def __init__(self, count: int = 5, groups: Iterable[str] = tuple(GROUPS)) -> None:
        super().__init__()
        self.groups = [groups] if isinstance(groups, str) else list(dict.fromkeys(groups))
        for name in sorted(set(self.groups) - GROUPS.keys()):
            raise unknown_name("group", name, GROUPS)
        self.count = whole("count", count, 0, len(self.groups))

    def transform(self, images: Tensor) -> Tensor:
        """At each step, the images that drew the same transform go through it together."""
        rows, channels, *sides = images.shape
        if channels not in (1, 3) or min(sides) < _SMALLEST_SIDE:
            raise InputError(
                f"BaRT takes grey or RGB images of at least {_SMALLEST_SIDE} pixels a side, with "
                f"the channels first, not shape {tuple(images.shape)}."
            )
        if not self.count:
            return images
        changes = [change for name in self.groups for change in GROUPS[name]]
        sizes = torch.tensor([len(GROUPS[name]) for name in self.groups])
        groups = torch.rand(rows, len(sizes)).argsort(dim=1)[:, : self.count]
        plan = (sizes.cumsum(0) - sizes)[groups] + (torch.rand(groups.shape) * sizes[groups]).long()

        images = images.expand(-1, 3, -1, -1).contiguous()
        for step in plan.T:
            order = step.argsort(stable=True).to(images.device)
            parts = images[order].split(step.bincount(minlength=len(changes)).tolist())
            changed = [change(p) for change, p in zip(changes, parts, strict=True) if len(p)]
            images = torch.cat(changed)[order.argsort()].clamp(0, 1)
        return images if channels == 3 else images.mean(dim=1, keepdim=True)
