"""Semi-supervised training in the manner of DivideMix (Li et al., 2020) and ProMix (2023)."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from trueup.labels.methods.regularisers import draw_share, mix
from trueup.labels.methods.warmup import WarmedUp
from trueup.labels.transition import anchor_transition
from trueup.training import Batch, Run

_SURE = 0.95
_TEMPERATURE = 0.5


class DivideMix(WarmedUp):
    """Two networks divide the rows for each other, guess doubtful labels, and train with mixup.

    After each epoch, each network gives every label a chance of being clean, and its peer trains
    towards ``clean * label + (1 - clean) * guess``, where the guess is their sharpened mean
    prediction. As in ProMix, a label that both predict confidently is clean. Unlike the papers,
    the chance comes from Bayes' rule with an estimated transition matrix and not from a mixture
    fitted to the losses, which fails under pair flips; and guesses are made once an epoch.

    Args:
        augment: Applied to each batch of inputs before blending. Images gain much from one.
        alpha: Of mixup's Beta distribution.
        warmup: Plain epochs; by default a tenth of the run.
    """

    networks = 2
    targets: Tensor

    def __init__(
        self,
        augment: Callable[[Tensor], Tensor] | None = None,
        *,
        alpha: float = 4.0,
        warmup: int | None = None,
    ) -> None:
        super().__init__(warmup)
        self.augment, self.alpha = augment, alpha

    def setup(self, run: Run) -> None:
        """Start from the given labels."""
        self.register_buffer(
            "targets", torch.eye(run.classes)[run.rows.labels.cpu()].repeat(2, 1, 1)
        )

    def perturb(self, batch: Batch, run: Run) -> Batch:
        """Augment, and blend so that each input stays mostly itself."""
        if self.augment is not None:
            batch = batch._replace(inputs=self.augment(batch.inputs))
        share = draw_share(self.alpha)
        return batch if self.warming_up(run) else mix(batch, max(share, 1 - share))

    def criterion(self, logits: Tensor, labels: Tensor, rows: Tensor, run: Run) -> Tensor:
        """Cross-entropy to each network's own targets."""
        return -(self.targets[:, rows] * logits.log_softmax(dim=2)).sum(dim=2)

    def penalty(self, logits: Tensor, batch: Batch, run: Run) -> Tensor:
        """Hold the mean prediction near the mean target, so that no class is swallowed."""
        prior = self.targets[:, batch.rows].mean(dim=1)
        return -(prior * logits.softmax(dim=2).mean(dim=1).clamp(min=1e-12).log()).sum()

    def after_epoch(self, run: Run) -> None:
        """Divide the rows and guess."""
        if run.epoch + 1 < self.warmup_epochs(run):
            return
        logits, labels = run.predict(), run.rows.labels
        probs = logits.softmax(dim=2).mean(dim=0)
        transition = torch.from_numpy(
            anchor_transition(labels.cpu().numpy(), probs.cpu().numpy())
        ).to(probs)
        given = torch.eye(run.classes, device=probs.device)[labels]

        joint = (logits / _TEMPERATURE).softmax(dim=2) * transition.T[labels]
        clean = (joint * given).sum(dim=2, keepdim=True) / joint.sum(dim=2, keepdim=True)
        clean = clean.masked_fill((probs * given).sum(dim=1, keepdim=True) > _SURE, 1).flip(0)
        guess = (probs.clamp(min=1e-12).log() / _TEMPERATURE).softmax(dim=1)
        self.targets.copy_(clean * given + (1 - clean) * guess)
