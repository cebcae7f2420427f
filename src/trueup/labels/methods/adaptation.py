"""Transition matrices that are learnt with the network."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from trueup.errors import InputError
from trueup.labels.methods.correction import forward_corrected
from trueup.labels.methods.warmup import WarmedUp, estimate_transition
from trueup.training import Batch, Run

_NOISE, _HIDDEN = 10, 50
_CRITIC_LIMIT = 0.05


class AdaptationLayer(WarmedUp):
    """Forward correction with ``T = softmax(B)`` learnt (Goldberger and Ben-Reuven, 2017).

    ``B`` starts from the warmed-up network's estimate. The likelihood alone does not identify
    ``T``, which drifts to the identity once the network memorises.

    Args:
        mask: (true, given), 1 where a class can be mislabelled so. Other entries of ``T`` stay 0.
        warmup: Plain epochs; by default a tenth of the run.
    """

    mask: Tensor

    def __init__(self, mask: ArrayLike | None = None, *, warmup: int | None = None) -> None:
        super().__init__(warmup, estimates=True)
        self._given_mask = mask

    def setup(self, run: Run) -> None:
        """Check the mask. A label can always be right, so its diagonal is set."""
        mask = (
            np.ones((run.classes,) * 2)
            if self._given_mask is None
            else np.asarray(self._given_mask)
        )
        if mask.shape != (run.classes,) * 2 or not np.isin(mask, (0, 1)).all():
            raise InputError(f"The mask must be {run.classes} by {run.classes}, of 0 and 1.")
        self.register_buffer("mask", torch.tensor(mask != 0).fill_diagonal_(True))
        self.scores = nn.Parameter(5 * torch.eye(run.classes))

    @torch.no_grad()
    def start(self, run: Run) -> None:
        """Start at the estimate."""
        self.scores.copy_(estimate_transition(run).clamp(min=1e-4).log())

    @property
    def transition(self) -> Tensor:
        """The learnt ``T[true, given]``."""
        return self.scores.masked_fill(~self.mask, -torch.inf).softmax(dim=1)

    def criterion(self, logits: Tensor, labels: Tensor, rows: Tensor, run: Run) -> Tensor:
        """The likelihood of the noisy label."""
        if self.warming_up(run):
            return super().criterion(logits, labels, rows, run)
        return forward_corrected(logits, self.transition.T[labels])


class Masking(AdaptationLayer):
    """A generator of ``T``, and a critic that holds its pattern to a mask (Han et al., 2018).

    The mask is a prior and not a constraint: the pattern ``sigmoid((T - 0.05) / 0.005)`` is
    pushed towards it. Unlike the paper's code, the generator adds to the estimated matrix rather
    than being pre-fitted to it, the critic takes one step with each of the generator's, and its
    weights are clipped.

    Args:
        mask: (true, given), 1 where a class can be mislabelled so.
        warmup: Plain epochs; by default a tenth of the run.
    """

    def __init__(self, mask: ArrayLike, *, warmup: int | None = None) -> None:
        super().__init__(mask, warmup=warmup)

    def setup(self, run: Run) -> None:
        """Make the generator, which at first adds nothing, and the critic."""
        super().setup(run)
        cells = run.classes**2
        last = nn.Linear(_HIDDEN, cells, bias=False)
        nn.init.zeros_(last.weight)
        self.generator = nn.Sequential(
            nn.Linear(_NOISE, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, _HIDDEN), nn.ReLU(), last
        )
        self.critic = nn.Sequential(nn.Linear(cells, 20), nn.LeakyReLU(0.2), nn.Linear(20, 1))

    @property
    def transition(self) -> Tensor:
        """A draw of ``T[true, given]``."""
        noise = torch.randn(_NOISE, device=self.scores.device)
        return (self.scores + self.generator(noise).view_as(self.scores)).softmax(dim=1)

    def penalty(self, logits: Tensor, batch: Batch, run: Run) -> Tensor | None:
        """The critic lowers its score of the pattern against the mask; the generator raises it."""
        if self.warming_up(run):
            return None
        pattern = torch.sigmoid((self.transition - 0.05) / 0.005).flatten()
        reversed_gradient = 2 * pattern.detach() - pattern
        return (self.critic(reversed_gradient) - self.critic(self.mask.flatten().float())).sum()

    @torch.no_grad()
    def after_backward(self, backward: Callable[[], Tensor], run: Run) -> None:
        """Keep the critic Lipschitz."""
        for parameter in self.critic.parameters():
            parameter.clamp_(-_CRITIC_LIMIT, _CRITIC_LIMIT)
