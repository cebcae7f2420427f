"""Training on complementary labels, each of which names a class that its row is *not*."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from trueup.robustness.trainers.base import Attacker
from trueup.training import Batch, Method, Run

_MEMORY = 0.9


def complementary_loss(
    logits: Tensor, excluded: Tensor, guessed: Tensor | None = None, doubt: float = 1.0
) -> Tensor:
    """``-(K - 1) log(doubt * (1 - p[excluded]) + (1 - doubt) * p[guessed])`` of each row."""
    classes = logits.shape[-1]
    shares = doubt * (1 - one_hot(excluded, classes))
    if guessed is not None:
        shares = shares + (1 - doubt) * one_hot(guessed, classes)
    return -(classes - 1) * (logits.log_softmax(dim=-1) + shares.log()).logsumexp(dim=-1)


class ComplementaryLoss(Method):
    """The log loss of all the classes that a label leaves open (Feng et al., 2020)."""

    def criterion(self, logits: Tensor, labels: Tensor, rows: Tensor, run: Run) -> Tensor:
        """The loss."""
        return complementary_loss(logits, labels)


class ATCL(Attacker):
    """Adversarial training with complementary labels (Zhou et al., 2022).

    *Warm-up Attack*: there is no attack at first, and then its radius grows. *Pseudo-Label Attack*:
    over the same span, the loss of both attack and training moves from the complementary one to
    cross-entropy on a guessed class. Guesses are running means of the clean predictions, and
    freeze at half the radius.

    Args:
        eps: The radius.
        wait: The share of training before the attack starts.
        warm_up: The share over which it then grows; 0 starts it in full.
        pseudo_labels: If false, the loss stays the complementary one.
        options: See :class:`Attacker`.

    Attributes:
        beliefs: (rows, classes) running means, with 0 at each row's excluded class.
    """

    beliefs: Tensor

    def __init__(
        self,
        eps: float,
        *,
        wait: float = 0.2,
        warm_up: float = 0.5,
        pseudo_labels: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(eps, warm_up=warm_up, **options)
        self.wait, self.pseudo_labels = wait, pseudo_labels

    def setup(self, run: Run) -> None:
        """Start with every open class as likely as the others."""
        super().setup(run)
        open_classes = 1.0 - one_hot(run.rows.labels, run.classes)
        self.register_buffer("beliefs", open_classes / (run.classes - 1))

    def radius(self, run: Run) -> float:
        """The radius now."""
        return self.eps * (1 - math.cos(math.pi * self._grown(run))) / 2

    def perturb(self, batch: Batch, run: Run) -> Batch:
        """Update the guesses, and attack the current loss."""
        if run.progress >= self.wait / 2 and self._grown(run) < 0.5:
            with torch.no_grad():
                probs = run.logits(batch.inputs).softmax(dim=2).mean(dim=0)
            probs.scatter_(1, batch.labels[:, None], 0)
            # The paper's memory is for 100 epochs; a shorter run must forget as much overall.
            self.beliefs[batch.rows] = probs.lerp(
                self.beliefs[batch.rows], _MEMORY ** (100 / run.epochs)
            )
        worst = self.attack(
            batch, run, lambda logits: self.criterion(logits, batch.labels, batch.rows, run)
        )
        return batch._replace(inputs=worst)

    def criterion(self, logits: Tensor, labels: Tensor, rows: Tensor, run: Run) -> Tensor:
        """The complementary loss, leaning more and more on the guessed class."""
        doubt = 1 - self._grown(run) * self.pseudo_labels
        return complementary_loss(logits, labels, self.beliefs[rows].argmax(dim=1), doubt)

    def _grown(self, run: Run) -> float:
        since = run.progress - self.wait
        return min(max(since / self.warm_up, 0), 1) if self.warm_up else float(since >= 0)
