"""Ordinary damage that no attacker chose: noise, blur, JPEG, low contrast and typos.

Each comes in three severities. They are in the spirit of ImageNet-C (Hendrycks and Dietterich,
2019), but the levels are trueup's own, so scores are not comparable with published ones.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from trueup.errors import InputError, unknown_name
from trueup.numerics.arrays import Floats
from trueup.robustness.edits import Edit, apply_edits, may_edit, typos, words_of

SEVERITIES = ("mild", "medium", "strong")
TYPO_RATES = (0.05, 0.15, 0.3)
NOISE_SHARES = (0.1, 0.25, 0.5)


def _noise(images: Floats, deviation: float, random: np.random.Generator) -> Floats:
    return images + deviation * random.standard_normal(images.shape, np.float32)


def _blur(images: Floats, share: float, random: np.random.Generator) -> Floats:
    from scipy.ndimage import gaussian_filter  # slow to import

    return gaussian_filter(images, share * min(images.shape[2:]) ** 0.5, axes=(2, 3), truncate=3)


def jpeg(images: Floats, quality: float) -> Floats:
    """(rows, channels, height, width) images in [0, 1], after a round trip through JPEG."""

    def compressed(pixels: np.ndarray) -> np.ndarray:
        file = io.BytesIO()
        Image.fromarray(pixels).save(file, "JPEG", quality=int(quality))
        return np.asarray(Image.open(file))

    levels = (images * 255).round().astype(np.uint8)
    if images.shape[1] == 3:
        planes = [compressed(image.transpose(1, 2, 0)).transpose(2, 0, 1) for image in levels]
    else:
        planes = [compressed(plane) for image in levels for plane in image]
    return np.reshape(planes, images.shape) / np.float32(255)


def _contrast(images: Floats, kept: float, random: np.random.Generator) -> Floats:
    mean = images.mean(axis=(1, 2, 3), keepdims=True)
    return mean + kept * (images - mean)


IMAGE_CORRUPTIONS: dict[
    str, tuple[Callable[[Floats, float, np.random.Generator], Floats], tuple[float, ...]]
] = {
    "noise": (_noise, (0.04, 0.08, 0.16)),  # standard deviation
    "blur": (_blur, (0.08, 0.14, 0.22)),  # the same, over the root of the shorter side
    "jpeg": (lambda images, quality, _: jpeg(images, quality), (50, 25, 10)),  # quality
    "contrast": (_contrast, (0.6, 0.4, 0.2)),  # the share that is kept
}


def corrupt_images(images: Floats, kind: str, severity: str = "medium", *, seed: int = 0) -> Floats:
    """Damaged copies of (rows, channels, height, width) images in [0, 1].

    Args:
        images: They are not changed.
        kind: ``noise``, ``blur``, ``jpeg`` or ``contrast``.
        severity: ``mild``, ``medium`` or ``strong``.
        seed: Seeds the noise.
    """
    if kind not in IMAGE_CORRUPTIONS:
        raise unknown_name("corruption", kind, IMAGE_CORRUPTIONS)
    images = np.asarray(images, np.float32)
    if images.ndim != 4 or not 0 <= images.min() <= images.max() <= 1:
        raise InputError("Images must be shaped (rows, channels, height, width) and lie in [0, 1].")
    damage, levels = IMAGE_CORRUPTIONS[kind]
    damaged = damage(images, _level(levels, severity), np.random.default_rng(seed))
    return damaged.clip(0, 1).astype(np.float32, copy=False)


def corrupt_texts(texts: Sequence[str], severity: str = "medium", *, seed: int = 0) -> list[str]:
    """Texts in which 5%, 15% or 30% of the words that can take a typo have one."""
    rate, random = _level(TYPO_RATES, severity), np.random.default_rng(seed)

    def mistyped(text: str) -> str:
        words = [span for span in words_of(text) if random.random() < rate]
        slips = {span: typos(text[slice(*span)]) for span in words if may_edit(text[slice(*span)])}
        edits = [Edit(*span, new[random.integers(len(new))]) for span, new in slips.items() if new]
        return apply_edits(text, edits)

    return [mistyped(text) for text in texts]


def corrupt_numbers(
    numbers: Floats, spreads: Floats, severity: str = "medium", *, seed: int = 0
) -> Floats:
    """Numbers with Gaussian noise of 10%, 25% or 50% of each column's entry in ``spreads``."""
    noise = np.random.default_rng(seed).standard_normal(numbers.shape)
    return numbers + _level(NOISE_SHARES, severity) * spreads * noise


def _level(levels: Sequence[float], severity: str) -> float:
    if severity not in SEVERITIES:
        raise unknown_name("severity", severity, SEVERITIES)
    return levels[SEVERITIES.index(severity)]
