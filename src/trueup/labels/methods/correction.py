"""Losses that undo a transition matrix ``T[true, given]``."""

from __future__ import annotations

from typing import ClassVar

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from trueup.errors import InputError
from trueup.labels.inputs import checked_transition
from trueup.labels.local import local_transitions
from trueup.labels.methods.warmup import WarmedUp, class_beliefs, estimate_transition, noisy_probs
from trueup.training import Run


def forward_corrected(logits: Tensor, emission: Tensor) -> Tensor:
    """``-log sum_k p[k] emission[k]``, ``emission`` being the label's chance by class."""
    return -(logits.log_softmax(dim=-1) + emission.clamp(min=1e-30).log()).logsumexp(dim=-1)


class TransitionMethod(WarmedUp):
    """A method with a transition matrix, which is the identity until it has been estimated.

    Args:
        transition: ``T[true, given]``. If it is not given, it is estimated after a warm-up.
        warmup: Plain epochs; by default none with a matrix, and a tenth of the run without.
    """

    inverts: ClassVar[bool] = False
    transition: Tensor

    def __init__(self, transition: ArrayLike | None = None, *, warmup: int | None = None) -> None:
        if transition is None and warmup == 0:
            raise InputError(
                "Estimating the transition matrix needs a warm-up of at least 1 epoch."
            )
        super().__init__(
            warmup if transition is None else warmup or 0, estimates=transition is None
        )
        self._given = transition

    def setup(self, run: Run) -> None:
        """Check the given matrix."""
        self.register_buffer("transition", torch.eye(run.classes))
        if self._given is not None:
            self._adopt(self._given, run)

    def start(self, run: Run) -> None:
        """Estimate the matrix, unless it was given."""
        if self._given is None:
            self._adopt(estimate_transition(run), run)

    def current(self, run: Run) -> Tensor:
        """The matrix in force."""
        return (
            torch.eye(run.classes, device=self.transition.device)
            if self.warming_up(run)
            else self.transition
        )

    def _adopt(self, matrix: ArrayLike, run: Run) -> None:
        self.transition.copy_(
            torch.from_numpy(checked_transition(matrix, run.classes, invertible=self.inverts))
        )


class ForwardCorrection(TransitionMethod):
    """``-log (p T)[label]``, least at the true posterior (Patrini et al., 2017)."""

    def criterion(self, logits: Tensor, labels: Tensor, rows: Tensor, run: Run) -> Tensor:
        """The likelihood of the noisy label."""
        return forward_corrected(logits, self.current(run).T[labels])


class BackwardCorrection(TransitionMethod):
    """``sum_k inv(T)[label, k] (-log p[k])``, whose mean is the clean loss (Patrini et al., 2017).

    It has no lower bound, so a network that can memorise needs early stopping, or
    :class:`SiguaBackward`.
    """

    inverts = True

    def criterion(self, logits: Tensor, labels: Tensor, rows: Tensor, run: Run) -> Tensor:
        """The unbiased estimate of the clean cross-entropy."""
        return -(
            logits.log_softmax(dim=2) * torch.linalg.inv_ex(self.current(run)).inverse[labels]
        ).sum(dim=2)


class Reweighting(TransitionMethod):
    """Cross-entropy times ``p[label] / (p T)[label]`` (Liu and Tao, 2016)."""

    def criterion(self, logits: Tensor, labels: Tensor, rows: Tensor, run: Run) -> Tensor:
        """The importance-weighted loss; no gradient flows through the weight."""
        plain = super().criterion(logits, labels, rows, run)
        return (
            plain * (forward_corrected(logits, self.current(run).T[labels]) - plain).detach().exp()
        )


class LocalCorrection(WarmedUp):
    """Forward correction for noise that depends on the input, by :func:`local_transitions`.

    Args:
        features: (rows, dimensions) in which the noise varies; by default the warmed-up logits.
        parts: The number of regions with a matrix of their own.
        warmup: Plain epochs; by default a tenth of the run.
    """

    emission: Tensor

    def __init__(
        self, features: ArrayLike | None = None, *, parts: int = 20, warmup: int | None = None
    ) -> None:
        super().__init__(warmup)
        self._features, self.parts = features, parts

    def setup(self, run: Run) -> None:
        """Start from one-hot labels, which give plain cross-entropy."""
        self.register_buffer("emission", torch.eye(run.classes)[run.rows.labels.cpu()])

    def start(self, run: Run) -> None:
        """Keep, for each row, its label's column of its own matrix."""
        labels, probs = run.rows.labels.cpu().numpy(), class_beliefs(noisy_probs(run)).numpy()
        features = run.predict()[0].cpu().numpy() if self._features is None else self._features
        matrices, part = local_transitions(labels, probs, features, parts=self.parts)
        self.emission.copy_(torch.from_numpy(matrices[part, :, labels]))

    def criterion(self, logits: Tensor, labels: Tensor, rows: Tensor, run: Run) -> Tensor:
        """The likelihood of the noisy label."""
        return forward_corrected(logits, self.emission[rows])
