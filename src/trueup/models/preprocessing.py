"""The preprocessing of images, in PyTorch so that gradients reach the pixels."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from PIL.Image import Resampling
from torch import Tensor, nn

_WARPED_FROM = 384  # from this size on, ConvNeXt's processor does not crop


class Preprocessing(nn.Module):
    """Resizes, crops and normalises (rows, 1 or 3, height, width) images in [0, 1].

    It does what Pillow and a Hugging Face processor do, without rounding to 8 bits on the way.

    Args:
        size: (height, width), or the length of the shorter side; None leaves the size alone.
        crop: The (height, width) that is then kept around the centre.
        cubic: Whether to resample bicubically, not bilinearly.
        mean: Taken from each channel.
        spread: Divides each channel.
    """

    mean: Tensor
    spread: Tensor

    def __init__(
        self,
        size: tuple[int, int] | int | None,
        crop: tuple[int, int] | None = None,
        *,
        cubic: bool = True,
        mean: Any = 0.0,
        spread: Any = 1.0,
    ) -> None:
        super().__init__()
        self._size, self._crop, self._mode = size, crop, "bicubic" if cubic else "bilinear"
        self.register_buffer("mean", torch.tensor(mean).float().reshape(-1, 1, 1))
        self.register_buffer("spread", torch.tensor(spread).float().reshape(-1, 1, 1))

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Preprocessing:
        """From the settings of a Hugging Face image processor."""
        size: Any = settings.get("size") if settings.get("do_resize") else None
        crop: Any = settings.get("crop_size") if settings.get("do_center_crop") else None
        crop = crop and (crop["height"], crop["width"])
        size = size and (size.get("shortest_edge") or (size["height"], size["width"]))
        if isinstance(size, int) and (share := settings.get("crop_pct")):
            warped = size >= _WARPED_FROM
            size, crop = ((size, size), None) if warped else (int(size / share), (size, size))
        scale = 255 * (settings["rescale_factor"] if settings.get("do_rescale") else 1)
        normalised = settings.get("do_normalize")
        mean, spread = (settings["image_mean"], settings["image_std"]) if normalised else (0, 1)
        return cls(
            size,
            crop,
            cubic=settings.get("resample") != Resampling.BILINEAR,
            mean=(torch.tensor(mean) / scale).tolist(),
            spread=(torch.tensor(spread) / scale).tolist(),
        )

    def forward(self, images: Tensor) -> Tensor:
        """The network's input, with three channels."""
        shape = height, width = images.shape[2:]
        size = self._size or (height, width)
        if isinstance(size, int):
            size = int(size * height / min(shape)), int(size * width / min(shape))
        kept = self._crop or size
        if size[1] != width or kept[1] != width:  # across first, and clipped twice, as Pillow does
            images = (images @ self._resampler(width, size[1], kept[1])).clamp(0, 1)
        if size[0] != height or kept[0] != height:
            images = (self._resampler(height, size[0], kept[0]).T @ images).clamp(0, 1)
        return (images.expand(-1, 3, -1, -1) - self.mean) / self.spread

    def _resampler(self, before: int, after: int, kept: int) -> Tensor:
        """The (before, kept) matrix that resizes and crops one axis; its gradient is repeatable."""
        with torch.no_grad():
            lines = torch.eye(before)[None, None]
            matrix = nn.functional.interpolate(
                lines, (before, after), mode=self._mode, antialias=True
            )[0, 0]
        start = (after - kept) // 2
        return nn.functional.pad(matrix, (-start, start + kept - after)).to(self.mean.device)


class Thumbnails(Preprocessing):
    """The ``pixels`` encoder: a small square, with each pixel's channels together."""

    def __init__(self, side: int) -> None:
        super().__init__((side, side))

    def forward(self, images: Tensor) -> Tensor:
        """One vector an image."""
        return super().forward(images).permute(0, 2, 3, 1).flatten(1)
