"""ReBias: learn to differ from a model that can see only the shortcut (Bahng et al., 2020)."""

from __future__ import annotations

import copy
from typing import Any

from torch import Tensor, nn

from trueup.errors import InputError
from trueup.models.lending import class_logits
from trueup.numerics.sampling import require_classes, row_cues
from trueup.training import Batch, Method, Run

_FEWEST_ROWS, _MOST_ROWS = 4, 128  # HSIC's cost grows with the square of the rows
_GRID, _WIDTH = 4, 32


def hsic(first: Tensor, second: Tensor) -> Tensor:
    """The unbiased Hilbert-Schmidt dependence of two kernel matrices (Song et al., 2012)."""
    n = len(first)
    first, second = (matrix - matrix.diagonal().diag() for matrix in (first, second))
    sums = first.sum(dim=0), second.sum(dim=0)
    return (
        (first * second).sum()
        + sums[0].sum() * sums[1].sum() / ((n - 1) * (n - 2))
        - 2 * (sums[0] @ sums[1]) / (n - 2)
    ) / (n * (n - 3))


def dependence(first: Tensor, second: Tensor) -> Tensor:
    """The HSIC of two sets of logits, at any scale: 0 if independent, 1 if alike."""
    kernels = _gaussian_kernel(first), _gaussian_kernel(second)
    own = [hsic(kernel, kernel).clamp(min=1e-6) for kernel in kernels]
    return hsic(*kernels) * (own[0] * own[1]).rsqrt()


class ReBias(Method):
    """Make the network's answers independent of those of a deliberately limited model.

    The network minimises its loss plus their dependence, and the limited model its own loss
    minus it. The dependence is of logits, not of features as in the paper: a network can keep a
    shortcut in a direction of its features that is too narrow for the kernel to notice.

    Args:
        biased: A classifier that can learn the shortcut and little else. A copy is trained. By
            default it sees only the local colours of images, or is linear in other cues.
        cues: Images or (rows, columns) numbers that it sees in place of the network's input.
        strength: The weight of the dependence.
    """

    cues: Tensor | None

    def __init__(
        self, biased: nn.Module | None = None, *, cues: Any = None, strength: float = 1.0
    ) -> None:
        super().__init__()
        if not strength >= 0:
            raise InputError(f"ReBias's strength must be 0 or more, not {strength}.")
        self.biased, self._cues, self.strength = copy.deepcopy(biased), cues, strength

    def setup(self, run: Run) -> None:
        """Make the limited model."""
        require_classes(run.rows.labels, self)
        cues = row_cues(self._cues, len(run.rows))
        self.register_buffer("cues", cues, persistent=False)
        if self.biased is None:
            sample = next(run.rows.in_order(2))[0] if cues is None else cues
            if isinstance(sample, Tensor) and sample.ndim == 4:
                self.biased = _Palette(sample.shape[1], run.classes)
            elif cues is not None:
                self.biased = nn.Linear(cues.shape[1], run.classes)
            else:
                raise InputError(
                    "ReBias knows colour as a shortcut of images. For other inputs, say what the "
                    "shortcut is, with a biased model or with cues."
                )

    def penalty(self, logits: Tensor, batch: Batch, run: Run) -> Tensor | None:
        """Both players' terms; each sees the other's answers as fixed."""
        if len(batch.rows) < _FEWEST_ROWS:
            return None
        assert self.biased is not None
        seen = batch.inputs if self.cues is None else self.cues[batch.rows]
        guesses = class_logits(self.biased(seen))
        loss = nn.functional.cross_entropy(guesses, batch.labels)
        if batch.partner is not None and self.cues is None:
            other = nn.functional.cross_entropy(guesses, batch.labels[batch.partner])
            loss = batch.share * loss + (1 - batch.share) * other
        opposed = 2 * guesses.detach() - guesses  # the same values, with the gradient reversed
        for own in logits:
            loss = loss + self.strength * dependence(own[:_MOST_ROWS], opposed[:_MOST_ROWS])
        return loss


def _gaussian_kernel(logits: Tensor) -> Tensor:
    """Its width is the mean squared distance. What all of a row's logits share does not count."""
    points = logits - logits.mean(dim=1, keepdim=True)
    points = points - points.mean(dim=0)
    lengths = points.square().sum(dim=1)
    distances = lengths[:, None] + lengths - 2 * points @ points.T
    return (distances / -(2 * lengths.mean() + 1e-8)).exp()


class _Palette(nn.Module):
    """Sees the colours of an image's patches, and not where they are."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.patch = nn.Sequential(nn.Linear(channels, _WIDTH), nn.ReLU())
        self.head = nn.Sequential(nn.BatchNorm1d(_WIDTH), nn.Linear(_WIDTH, classes))

    def forward(self, images: Tensor) -> Tensor:
        size = [max(1, side // _GRID) for side in images.shape[2:]]
        colours = nn.functional.avg_pool2d(images, size).flatten(2).mT
        return self.head(self.patch(colours).mean(dim=1))
