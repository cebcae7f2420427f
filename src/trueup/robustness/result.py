"""What an evaluation returns. This module needs no PyTorch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Obstacle:
    """Something about the model that would have misled a plain gradient attack.

    Attributes:
        kind: What is wrong with the gradients.
        seen: The evidence, as a sentence.
        answer: What the evaluation did about it, as a sentence.
    """

    kind: Literal["missing", "shattered", "random", "vanishing", "misleading"]
    seen: str
    answer: str


@dataclass(frozen=True)
class Evaluation:
    """A verdict per row. The per-row fields are tensors if ``x`` was one, else NumPy arrays.

    Attributes:
        robust: Whether the row is classified correctly and no attack changed that.
        adversarial: The worst input found, shaped like ``x``. It is misclassified wherever
            ``robust`` is false, and then lies at ``radius``. A row that was wrong to begin with
            is unchanged.
        correct: Whether the untouched row is classified correctly.
        prediction: The class given to the untouched row.
        adversarial_prediction: The class given to ``adversarial``.
        radius: The smallest radius at which the row was broken: 0 if it was wrong to begin
            with, and infinite if it is robust.
        forward_passes: Rows sent through the model.
        backward_passes: Rows whose gradient was taken.
        obstacles: What stood in the way of plain gradient attacks, and what was done about it.
    """

    robust: Any
    adversarial: Any
    correct: Any
    prediction: Any
    adversarial_prediction: Any
    radius: Any
    forward_passes: int
    backward_passes: int
    obstacles: tuple[Obstacle, ...] = ()

    @property
    def clean_accuracy(self) -> float:
        """The share of untouched rows that are classified correctly."""
        return int(self.correct.sum()) / len(self.correct)

    @property
    def robust_accuracy(self) -> float:
        """The share of rows left robust: an upper bound, since a stronger attack may exist."""
        return int(self.robust.sum()) / len(self.robust)

    def accuracy_at(self, radius: float) -> float:
        """An upper bound on robust accuracy at a radius up to ``eps``.

        It is as tight as ``robust_accuracy`` at the ``radii`` that the evaluation was given.
        """
        return int((self.radius > radius).sum()) / len(self.radius)


@dataclass(frozen=True)
class Examples:
    """What one attack found. The per-row fields are tensors if ``x`` was one, else NumPy arrays.

    Attributes:
        adversarial: The best input found, shaped like ``x``: valid, and within the budget.
        success: Whether the real model gives it a wrong class, or the target.
        prediction: The class that the real model gives it.
        distance: From the untouched row, in the attack's norm.
        forward_passes: Rows sent through the model.
        backward_passes: Rows whose gradient was taken.
    """

    adversarial: Any
    success: Any
    prediction: Any
    distance: Any
    forward_passes: int
    backward_passes: int
