"""Train on the rows with the smallest loss, since networks learn right labels first."""

from __future__ import annotations

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from trueup.errors import InputError
from trueup.labels.methods.correction import BackwardCorrection
from trueup.labels.methods.warmup import WarmedUp, estimate_transition
from trueup.training import Batch, Run


class SmallLoss(WarmedUp):
    """Keep the ``1 - noise_rate`` of each batch that has the lowest loss.

    Args:
        noise_rate: The share of wrong labels. If it is not given, it is estimated after each
            epoch of the ramp.
        ramp: Epochs over which the dropped share grows from 0; by default a tenth of the run.
    """

    noise_rate: Tensor

    def __init__(self, noise_rate: float | None = None, *, ramp: int | None = None) -> None:
        if noise_rate is not None and not 0 <= noise_rate < 1:
            raise InputError(f"The noise rate must be at least 0 and under 1, not {noise_rate}.")
        super().__init__(ramp, estimates=noise_rate is None)
        self._given = noise_rate

    def setup(self, run: Run) -> None:
        """Hold the rate where it is checkpointed."""
        self.register_buffer("noise_rate", torch.tensor(self._given or 0.0, dtype=torch.float64))

    def after_epoch(self, run: Run) -> None:
        """Estimate the rate."""
        if self._given is None and run.epoch < max(self.warmup_epochs(run), 1):
            kept = estimate_transition(run).diagonal()[run.rows.labels.cpu()]
            self.noise_rate.fill_(1 - kept.mean().item())

    def ranks(self, losses: Tensor, run: Run) -> tuple[Tensor, Tensor]:
        """Each row's place by rising loss, and how many rows to keep."""
        dropped = self.noise_rate * min(run.epoch / max(self.warmup_epochs(run), 1e-9), 1)
        kept = ((1 - dropped) * losses.shape[1] + 1e-9).floor().clamp(min=1).float()
        return losses.argsort(dim=1, stable=True).argsort(dim=1), kept

    def weigh(self, losses: Tensor, batch: Batch, run: Run) -> Tensor:
        """Average over the kept rows."""
        ranks, kept = self.ranks(losses, run)
        return (ranks < kept) * losses.shape[1] / kept


class CoTeaching(SmallLoss):
    """Two networks, each trained on the other's small-loss rows (Han et al., 2018).

    The second is a copy of the first with fresh weights. Arguments are as for :class:`SmallLoss`.
    """

    networks = 2

    def weigh(self, losses: Tensor, batch: Batch, run: Run) -> Tensor:
        """Swap the selections."""
        return super().weigh(losses, batch, run).flip(0)


class Sigua(SmallLoss):
    """Small-loss selection that also unlearns some of the dropped rows (Han et al., 2020).

    Args:
        noise_rate: As for :class:`SmallLoss`.
        strength: The weight of gradient ascent, gamma.
        share: The part of the dropped rows, from the lowest loss, to ascend on, delta.
        ramp: As for :class:`SmallLoss`.
    """

    def __init__(
        self,
        noise_rate: float | None = None,
        *,
        strength: float = 0.01,
        share: float = 0.3,
        ramp: int | None = None,
    ) -> None:
        super().__init__(noise_rate, ramp=ramp)
        self.strength, self.share = strength, share

    def weigh(self, losses: Tensor, batch: Batch, run: Run) -> Tensor:
        """The mean over good rows, less ``strength`` times the mean over bad ones."""
        ranks, kept = self.ranks(losses, run)
        bad = (self.share * (losses.shape[1] - kept)).floor()
        ascend = (ranks >= kept) & (ranks < kept + bad)
        return losses.shape[1] * ((ranks < kept) / kept - self.strength * ascend / bad.clamp(min=1))


class SiguaBackward(BackwardCorrection):
    """Backward correction that ascends when the loss is negative (Han et al., 2020).

    Args:
        transition: As for :class:`BackwardCorrection`.
        strength: The weight of gradient ascent, gamma. 0 gives ``max(loss, 0)``.
        per_row: Judge each row's loss, as the paper does, and not the batch's mean. A right label
            that is predicted well has a negative loss too, so this can memorise more.
        warmup: As for :class:`BackwardCorrection`.
    """

    def __init__(
        self,
        transition: ArrayLike | None = None,
        *,
        strength: float = 1.0,
        per_row: bool = False,
        warmup: int | None = None,
    ) -> None:
        super().__init__(transition, warmup=warmup)
        self.strength, self.per_row = strength, per_row

    def weigh(self, losses: Tensor, batch: Batch, run: Run) -> Tensor:
        """The mean estimates a cross-entropy, so only overfitting keeps it negative."""
        judged = losses if self.per_row else losses.mean(dim=1, keepdim=True)
        return torch.where(judged >= 0, 1.0, -self.strength)
