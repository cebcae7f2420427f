"""Regularisers that slow the memorising of wrong labels."""

from __future__ import annotations

import torch
from torch import Tensor

from trueup.errors import InputError
from trueup.training import Batch, Method, Run


def entropy(logits: Tensor) -> Tensor:
    """The entropy of each softmax."""
    log_probs = logits.log_softmax(dim=-1)
    return -(log_probs.exp() * log_probs).sum(dim=-1)


def mix(batch: Batch, share: float) -> Batch:
    """Blend each input with another of the batch."""
    if not (isinstance(batch.inputs, Tensor) and batch.inputs.is_floating_point()):
        raise InputError(
            "Blending inputs needs them to be one tensor of floats, which tokens are not."
        )
    if batch.partner is not None:
        raise InputError("Two of the methods blend inputs, so they cannot be combined.")
    partner = torch.randperm(len(batch.labels), device=batch.labels.device)
    inputs = share * batch.inputs + (1 - share) * batch.inputs[partner]
    return batch._replace(inputs=inputs, partner=partner, share=share)


def draw_share(alpha: float) -> float:
    """A draw from Beta(alpha, alpha)."""
    return torch.distributions.Beta(alpha, alpha).sample().item()


class Bootstrap(Method):
    """Train towards ``trust * label + (1 - trust) * prediction`` (Reed et al., 2015).

    Args:
        hard: Use the predicted class in place of the probabilities.
        trust: The weight of the label; by default 0.8 if ``hard``, else 0.95.
    """

    def __init__(self, *, hard: bool = False, trust: float | None = None) -> None:
        super().__init__()
        self.hard, self.trust = hard, (0.8 if hard else 0.95) if trust is None else trust

    def criterion(self, logits: Tensor, labels: Tensor, rows: Tensor, run: Run) -> Tensor:
        """Cross-entropy to the blended target."""
        own = -logits.log_softmax(dim=2).amax(dim=2) if self.hard else entropy(logits)
        return self.trust * super().criterion(logits, labels, rows, run) + (1 - self.trust) * own


class EntropyPenalty(Method):
    """Add ``strength`` times the entropy of the predictions (Grandvalet and Bengio, 2004)."""

    def __init__(self, strength: float = 0.3) -> None:
        super().__init__()
        self.strength = strength

    def penalty(self, logits: Tensor, batch: Batch, run: Run) -> Tensor:
        """The mean entropy, summed over the networks."""
        return self.strength * entropy(logits).mean(dim=1).sum()


class Mixup(Method):
    """Blend pairs of inputs and losses by a Beta(alpha, alpha) draw (Zhang et al., 2018)."""

    def __init__(self, alpha: float = 8.0) -> None:
        super().__init__()
        self.alpha = alpha

    def perturb(self, batch: Batch, run: Run) -> Batch:
        """Blend the batch."""
        return mix(batch, draw_share(self.alpha))
