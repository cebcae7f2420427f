"""Methods that measure robustness after each epoch, and can go back to earlier weights."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from trueup.robustness.trainers.adversarial import AdversarialTraining
from trueup.robustness.trainers.base import Attacker, WorstCase, label_loss
from trueup.training import Batch, Run
from trueup.training.rows import Rows

_CHECK_ROWS = 256
_CHECK_STEPS = 20
_COLLAPSE = 0.2
_RESCUE_STEPS = 4


class Snapshot(nn.Module):
    """A copy of the networks' state, held in buffers so that it is checkpointed."""

    def __init__(self, run: Run) -> None:
        super().__init__()
        for at, tensor in enumerate(run.networks.state_dict().values()):
            self.register_buffer(f"copy_{at}", tensor.clone())

    def take(self, run: Run) -> None:
        """Copy from the networks."""
        _copy(self.buffers(), run.networks.state_dict().values())

    def restore(self, run: Run) -> None:
        """Copy back to them."""
        _copy(run.networks.state_dict().values(), self.buffers())


class FastTraining(AdversarialTraining):
    """One large step from a random start (Wong et al., 2020), with a guard against its collapse.

    Such a network can suddenly learn to withstand that one step and nothing else. After each
    epoch a batch is attacked both ways. If PGD leaves 20 points less accuracy, the weights of the
    last sound epoch come back, and training goes on with four steps.

    Attributes:
        collapses: How often that has happened.
    """

    collapses: Tensor

    def __init__(self, eps: float, *, step_size: float = 1.25, **options: Any) -> None:
        super().__init__(eps, steps=1, step_size=step_size, **options)
        self._one_step = step_size

    def setup(self, run: Run) -> None:
        """Make room for the last sound weights."""
        super().setup(run)
        self.sound = Snapshot(run)
        self.register_buffer("collapses", torch.tensor(0))

    def sample(self, order: Tensor, run: Run) -> Tensor:
        """Choose this epoch's attack."""
        rescued = bool(self.collapses)
        self.steps, self.step_size = (_RESCUE_STEPS, None) if rescued else (1, self._one_step)
        return super().sample(order, run)

    def after_epoch(self, run: Run) -> None:
        """Keep the weights if they are sound, and otherwise go back."""
        rows = torch.randperm(len(run.rows))[:_CHECK_ROWS]
        batch, radius = Batch(*next(run.rows.batches(rows, _CHECK_ROWS))), self.radius(run)
        single = WorstCase(steps=1, climb=label_loss(batch), sizes=(self._one_step,) * 2)
        one, many = (
            _right(run, self.launch(attack, batch, run, radius), batch.labels)
            for attack in (single, _probe(batch, _CHECK_STEPS))
        )
        if one - many > _COLLAPSE * len(rows):
            self.collapses += 1
            self.sound.restore(run)
        else:
            self.sound.take(run)


class KeepMostRobust(Attacker):
    """End with the epoch that best withstands PGD on held-out rows; the last of equals.

    Robustness often peaks before training ends (Rice et al., 2020), while the clean accuracy that
    ``train(validation=...)`` watches goes on rising.

    Args:
        validation: ``(inputs, labels)`` or a ``Dataset``, apart from the training and test rows.
        eps: The radius.
        options: ``norm``, ``bounds`` and ``steps``; see :class:`Attacker`.

    Attributes:
        accuracies: Under attack, after each epoch.
    """

    accuracies: Tensor

    def __init__(
        self, validation: Any, eps: float, *, steps: int = _CHECK_STEPS, **options: Any
    ) -> None:
        super().__init__(eps, steps=steps, **options)
        self._validation = validation

    def setup(self, run: Run) -> None:
        """Make room for the best weights."""
        super().setup(run)
        self._rows, self.best = Rows(self._validation, run.rows.labels.device), Snapshot(run)
        self.register_buffer("accuracies", torch.zeros(run.epochs))

    def after_epoch(self, run: Run) -> None:
        """Measure, keep the weights if they are the best, and restore the best at the end."""
        right = sum(
            _right(run, self.launch(_probe(batch, self.steps), batch, run, self.eps), batch.labels)
            for batch in (Batch(*fetched) for fetched in self._rows.in_order())
        )
        self.accuracies[run.epoch] = right / len(self._rows)
        if self.accuracies[run.epoch] >= self.accuracies.max():
            self.best.take(run)
        if run.epoch == run.epochs - 1:
            self.best.restore(run)


def _probe(batch: Batch, steps: int) -> WorstCase:
    """An attack to measure by, which a network cannot dodge by switching ReLUs off."""
    return WorstCase(steps=steps, climb=label_loss(batch), sizes=(0.5, 0.05), softness=0.1)


@torch.no_grad()
def _right(run: Run, inputs: Tensor, labels: Tensor) -> int:
    run.eval()
    return int((run.logits(inputs)[0].argmax(dim=1) == labels).sum())


def _copy(targets: Iterable[Tensor], sources: Iterable[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)
