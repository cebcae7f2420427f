"""Defensive distillation (Papernot et al., 2016). It is not a real defence.

Training at a high temperature multiplies the logits by about that much. The softmax then saturates
and cross-entropy loses its gradient, while the boundary between the classes stays as near as ever.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from trueup.errors import InputError
from trueup.robustness.transforms.base import positive
from trueup.training import History, Method, Run, train


class Tempered(Method):
    """Train on the labels with the logits divided by a temperature. This makes the teacher."""

    def __init__(self, temperature: float = 100.0) -> None:
        super().__init__()
        self.temperature = positive("temperature", temperature)

    def criterion(self, logits: Tensor, labels: Tensor, rows: Tensor, run: Run) -> Tensor:
        """Cross-entropy at the temperature."""
        return super().criterion(logits / self.temperature, labels, rows, run)


class Distillation(Tempered):
    """Train on a teacher's probabilities in place of the labels, both at one temperature."""

    targets: Tensor

    def __init__(self, teacher: nn.Module, temperature: float = 100.0) -> None:
        super().__init__(temperature)
        self._teacher = (teacher,)  # as a module of this one, it would be trained

    def setup(self, run: Run) -> None:
        """Ask the teacher about every row, once."""
        teacher = copy.deepcopy(self._teacher[0]).to(run.rows.labels.device)
        (logits,) = Run(teacher, [], run.rows, epochs=0).predict()
        if logits.shape[1] != run.classes:
            raise InputError(
                f"The teacher has {logits.shape[1]} classes, and the student {run.classes}."
            )
        self.register_buffer("targets", (logits / self.temperature).softmax(dim=1))

    def criterion(self, logits: Tensor, labels: Tensor, rows: Tensor, run: Run) -> Tensor:
        """Cross-entropy to the teacher's probabilities."""
        return -(self.targets[rows] * (logits / self.temperature).log_softmax(dim=2)).sum(dim=2)


def distil(
    network: nn.Module,
    data: Any,
    methods: Sequence[Method] = (),
    *,
    temperature: float = 100.0,
    **settings: Any,
) -> History:
    """Train a copy of a network as its teacher, then the network itself on the copy's answers.

    Args:
        network: The student. It is trained in place, and then used with no temperature.
        data: As for :func:`trueup.training.train`.
        methods: More methods for the student, which must not replace the loss.
        temperature: Of both trainings.
        settings: Of both trainings, as for :func:`trueup.training.train`.

    Returns:
        The student's history.
    """
    if settings.get("checkpoint") is not None:
        raise InputError(
            "distil trains twice, so one checkpoint cannot serve. Call train with Tempered and "
            "then with Distillation, each with a file of its own."
        )
    teacher = copy.deepcopy(network)
    train(teacher, data, [Tempered(temperature)], **settings)
    return train(network, data, [Distillation(teacher, temperature), *methods], **settings)
