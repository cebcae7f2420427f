"""Training beside examples that belong to no class."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from trueup.errors import InputError
from trueup.models.lending import held_still
from trueup.numerics.ascent import Bounds, LinfBall, checked_bounds
from trueup.training import Batch, Method, Run, Stream

_RADIUS_IN_DEVIATIONS = 0.05  # the paper's is about 0.2, which costs a small network accuracy
_CHECKED_ROWS = 1024


def uniformity_loss(logits: Tensor) -> Tensor:
    """Cross-entropy to the uniform distribution. Its least value is ``log K``, at equal logits."""
    return logits.logsumexp(dim=-1) - logits.mean(dim=-1)


class OutlierExposure(Method):
    """Teach the network to give outliers equal probabilities (Hendrycks et al., 2019).

    Each batch shares its forward pass with as many outliers. Score the result by its softmax.

    Args:
        outliers: Inputs of no class, scaled as the training rows are: an array, a tensor or a
            ``Dataset``, whose labels are not read.
        strength: The weight of the outliers' loss.
    """

    def __init__(self, outliers: Any, *, strength: float = 0.5) -> None:
        super().__init__()
        if not 0 <= strength < math.inf:
            raise InputError(f"strength must be a finite number of at least 0, not {strength!r}.")
        self.outliers, self.strength = Stream(outliers, "outliers"), strength

    def setup(self, run: Run) -> None:
        """Check that outliers can join a batch."""
        if not isinstance(next(run.rows.in_order(2))[0], Tensor):
            raise InputError(
                "Training with outliers needs inputs that are one tensor. For text, train a head "
                "on its embeddings."
            )

    def perturb(self, batch: Batch, run: Run) -> Batch:
        """Add outliers to the batch."""
        return batch.joined_by(self, self.draw(batch.inputs, run))

    def draw(self, inputs: Tensor, run: Run) -> Tensor:
        """The outliers that go with some inputs."""
        return self.outliers.draw(inputs)

    def penalty(self, logits: Tensor, batch: Batch, run: Run) -> Tensor:
        """The outliers' cross-entropy to uniform."""
        return self.strength * uniformity_loss(run.guest_logits[self]).mean(dim=1).sum()


class EnergyExposure(OutlierExposure):
    """Keep the energy of outliers above that of known rows (Liu et al., 2020).

    With ``E = -logsumexp(logits)``, the penalty is ``relu(E_known - m_in)² + relu(m_out -
    E_outlier)²``. Cross-entropy ignores the level of the energies, which differs from network to
    network. So by default only the gap is set, and the margins lie around the batch's mean energy.

    Args:
        outliers: See :class:`OutlierExposure`.
        strength: The weight of the penalty.
        gap: ``m_out - m_in``.
        margins: A fixed ``(m_in, m_out)`` instead, as the paper's ``(-23, -5)`` for CIFAR-10.
    """

    def __init__(
        self,
        outliers: Any,
        *,
        strength: float = 0.1,
        gap: float = 4.0,
        margins: tuple[float, float] | None = None,
    ) -> None:
        super().__init__(outliers, strength=strength)
        self.gap = gap if margins is None else margins[1] - margins[0]
        self.middle = None if margins is None else sum(margins) / 2
        if not 0 <= self.gap < math.inf:
            raise InputError("gap must be at least 0; in margins=(m_in, m_out), m_in is the lower.")

    def penalty(self, logits: Tensor, batch: Batch, run: Run) -> Tensor:
        """The squared hinges."""
        known, foreign = -logits.logsumexp(dim=2), -run.guest_logits[self].logsumexp(dim=2)
        mean = (known + foreign).mean(dim=1, keepdim=True) / 2
        middle = mean if self.middle is None else self.middle
        excess = torch.stack([known - middle, middle - foreign]) + self.gap / 2
        return self.strength * excess.relu().square().mean(dim=2).sum()


class DivOE(OutlierExposure):
    """Outlier exposure in which some outliers move to where they look most known.

    This makes a small or narrow set of outliers cover more ground (Zhu et al., 2023).

    Args:
        outliers: See :class:`OutlierExposure`.
        strength: The weight of the outliers' loss.
        share: Of each batch of outliers, the part that is moved.
        eps: The most that a coordinate moves. By default 5% of the standard deviation of the
            training inputs, which suits embeddings of any scale as well as pixels.
        steps: Of sign ascent from a random start, each a quarter of ``eps`` long.
        bounds: The valid range of the inputs, as ``(0, 1)`` for pixels; None if there is none.
    """

    def __init__(
        self,
        outliers: Any,
        *,
        strength: float = 0.5,
        share: float = 0.5,
        eps: float | None = None,
        steps: int = 5,
        bounds: Bounds = None,
    ) -> None:
        super().__init__(outliers, strength=strength)
        if not (0 <= share <= 1 and steps >= 1 and (eps is None or 0 <= eps < math.inf)):
            raise InputError("share must be from 0 to 1, steps at least 1, and eps at least 0.")
        self.share, self.eps, self.steps, self.bounds = share, eps, steps, bounds

    def setup(self, run: Run) -> None:
        """Settle the radius, and check the bounds against some rows and outliers."""
        super().setup(run)
        inputs = next(run.rows.batches(torch.randperm(len(run.rows)), _CHECKED_ROWS))[0]
        if not inputs.is_floating_point():
            raise InputError("DivOE moves its outliers, so the inputs must be floats, not tokens.")
        self._low, self._high = (
            b.to(inputs) for b in checked_bounds(self.bounds, inputs.shape[1:])
        )
        for name, rows in ("training rows", inputs), ("outliers", self.outliers.draw(inputs)):
            if ((rows < self._low) | (rows > self._high)).any():
                raise InputError(
                    f"The {name} run from {rows.min():.4g} to {rows.max():.4g}, outside the "
                    "bounds. Give the bounds in the units of the inputs, or bounds=None."
                )
        spread = float(inputs.var(dim=0, correction=0).mean().sqrt())
        self.radius = _RADIUS_IN_DEVIATIONS * spread if self.eps is None else self.eps

    def draw(self, inputs: Tensor, run: Run) -> Tensor:
        """Outliers, the first of them moved."""
        outliers = super().draw(inputs, run)
        moved = round(self.share * len(outliers))
        if not (moved and self.radius):
            return outliers
        ball = LinfBall(outliers[:moved], self.radius, self._low, self._high)
        point = ball.project(
            ball.centre + torch.empty_like(ball.centre).uniform_(-1, 1) * self.radius
        )
        with held_still(run.networks):
            for _ in range(self.steps):
                loss = uniformity_loss(run.logits(point.requires_grad_())).sum()
                point = ball.ascend(
                    point.detach(), torch.autograd.grad(loss, point)[0], self.radius / 4
                )
        return torch.cat([point, outliers[moved:]])
