"""PENCIL: learn the labels together with the network (Yi and Wu, 2019)."""

from __future__ import annotations

import torch
from torch import Tensor

from trueup.labels.methods.regularisers import entropy
from trueup.labels.methods.warmup import WarmedUp
from trueup.training import Run

_JOINT_UNTIL = 0.625
_TOTAL_STEP = 600 / 128 * 130  # the paper's rate for a row of a batch, times its joint epochs


class Pencil(WarmedUp):
    """Each row owns label logits ``u``, with ``q = softmax(u)``, which start at 10 on its label.

    After the warm-up the loss is ``KL(p || q) / K - alpha log q[label] + beta H(p) / K``, and
    each visit moves ``u`` down that row's gradient. From 62.5% of the run on, ``q`` is fixed and
    only the first term is left.

    Args:
        alpha: How firmly ``q`` is held to the given label. A label can change only if this is
            under ``1 / K``; by default it is a tenth of that.
        beta: The weight of the entropy term.
        rate: The step of ``u``; by default the paper's total, spread over this run.
        warmup: Plain epochs; by default a tenth of the run.
    """

    label_logits: Tensor

    def __init__(
        self,
        *,
        alpha: float | None = None,
        beta: float = 0.1,
        rate: float | None = None,
        warmup: int | None = None,
    ) -> None:
        super().__init__(warmup)
        self.alpha, self.beta, self.rate = alpha, beta, rate

    def setup(self, run: Run) -> None:
        """Start at the given labels."""
        self.register_buffer("label_logits", 10 * torch.eye(run.classes)[run.rows.labels.cpu()])

    def criterion(self, logits: Tensor, labels: Tensor, rows: Tensor, run: Run) -> Tensor:
        """The loss of this phase. It also updates the labels."""
        if self.warming_up(run):
            return super().criterion(logits, labels, rows, run)
        classes, probs = run.classes, logits.softmax(dim=2)
        log_q = self.label_logits[rows].log_softmax(dim=1)
        divergence = -entropy(logits) - (probs * log_q).sum(dim=2)
        joint_epochs = _JOINT_UNTIL * run.epochs - self.warmup_epochs(run)
        if run.epoch >= _JOINT_UNTIL * run.epochs:
            return divergence / classes

        alpha = 0.1 / classes if self.alpha is None else self.alpha
        given = torch.eye(classes, device=logits.device)[labels]
        if not run.replaying:
            gradient = (log_q.exp() - probs.detach().mean(dim=0)) / classes + alpha * (
                log_q.exp() - given
            )
            # A step of more than 10 logits would overshoot, back and forth.
            rate = (
                classes * min(_TOTAL_STEP / 10 / joint_epochs, 10)
                if self.rate is None
                else self.rate
            )
            self.label_logits[rows] -= rate * gradient
        return (divergence + self.beta * entropy(logits)) / classes - alpha * (given * log_q).sum(
            dim=1
        )
