"""Total-variation minimisation (Guo et al., 2018). It is not a real defence."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from trueup.robustness.transforms.base import Transform, positive, whole

_TYPICAL_MOVE = 0.1  # of a pixel from the start to the solution; it balances the two step sizes


def minimise_variation(images: Tensor, kept: Tensor, weight: float | Tensor, steps: int) -> Tensor:
    """The ``u`` that minimises ``|kept * (u - images)|² + weight * TV(u)``.

    TV is the summed length of each channel's forward differences. The solver is Chambolle and
    Pock's (2011): unlike the reference's split Bregman, it treats all pixels at once.

    Args:
        images: Only the kept pixels are read.
        kept: Ones and zeros that broadcast to the images.
        weight: One for all images, or one for each.
        steps: Of the solver.
    """
    known = kept * images
    mean = known.mean(dim=(2, 3), keepdim=True) / kept.mean(dim=(2, 3), keepdim=True).clamp_min(
        1e-9
    )
    nearby = (_box(known) + 1e-3 * mean) / (_box(kept) + 1e-3)
    current = ahead = nearby.lerp(images, kept)

    # The dual variables are divided by the weight, so that they lie in the unit disc.
    move = _TYPICAL_MOVE / 8**0.5
    pull = 2 * move / weight * kept
    stay, target = 1 / (1 + pull), pull * known / (1 + pull)
    across, down = torch.zeros_like(images), torch.zeros_like(images)
    for _ in range(steps):
        across[..., :-1].add_(ahead.diff(dim=3), alpha=1 / (8 * move))
        down[..., :-1, :].add_(ahead.diff(dim=2), alpha=1 / (8 * move))
        shrink = (across * across).addcmul_(down, down).clamp_min_(1).rsqrt_()
        across, down = across * shrink, down * shrink
        divergence = across + down
        divergence[..., 1:].sub_(across[..., :-1])
        divergence[..., 1:, :].sub_(down[..., :-1, :])
        previous, current = current, target.addcmul(stay, current.add(divergence, alpha=move))
        ahead = previous.lerp(current, 2)
    return current


def _box(values: Tensor) -> Tensor:
    return functional.avg_pool2d(values, 3, 1, 1)


class TotalVariation(Transform):
    """Drop pixels at random, and return the smoothest image that fits the rest.

    Args:
        keep: The chance that a pixel is kept, with all its channels.
        weight: Of the total variation; see :func:`minimise_variation`.
        steps: Of the solver.
    """

    def __init__(self, keep: float = 0.5, weight: float = 0.03, steps: int = 20) -> None:
        super().__init__()
        self.keep, self.weight = positive("keep", keep, 1), positive("weight", weight)
        self.steps = whole("steps", steps, 1)

    def transform(self, images: Tensor) -> Tensor:
        """Draw the pixels and solve. As in the paper, no gradient passes."""
        kept = images.new_empty(len(images), 1, *images.shape[2:]).bernoulli_(self.keep)
        solved = minimise_variation(images.detach().contiguous(), kept, self.weight, self.steps)
        return solved.where(kept.sum(dim=(2, 3), keepdim=True) > 0, images.detach())
