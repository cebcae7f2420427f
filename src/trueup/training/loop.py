"""The training loop."""

from __future__ import annotations

import hashlib
import logging
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from torch import Tensor, nn

from trueup.errors import InputError, TrainingError
from trueup.models.lending import seed_all
from trueup.progress import progress_bar
from trueup.training.checkpoint import (
    State,
    load_checkpoint,
    optimiser_tensors,
    restore_optimiser,
    save_checkpoint,
)
from trueup.training.isolation import isolated
from trueup.training.method import Batch, Method, Run
from trueup.training.rows import Rows

_STEPS_BETWEEN_CHECKS = 50  # reading the loss waits for the GPU
_DECAY_FROM = 0.4
_PRECISIONS = ("32-true", "16-mixed", "bf16-mixed")


@dataclass
class History:
    """How training went.

    Attributes:
        losses: The mean training loss of each epoch.
        accuracies: The validation accuracy after each epoch, if there was a validation set.
    """

    losses: list[float] = field(default_factory=list)
    accuracies: list[float] = field(default_factory=list)

    @property
    def kept_epoch(self) -> int:
        """The epoch, from 0, whose weights the network ends with."""
        return (
            self.accuracies.index(max(self.accuracies)) if self.accuracies else len(self.losses) - 1
        )


def train(
    network: nn.Module,
    data: Any,
    methods: Sequence[Method] = (),
    *,
    epochs: int = 30,
    batch_size: int = 128,
    learning_rate: float = 1e-3,
    optimiser: Callable[..., torch.optim.Optimizer] = torch.optim.AdamW,
    validation: Any = None,
    patience: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    device: str = "auto",
    precision: str | None = None,
    workers: int = 0,
    seed: int = 0,
) -> History:
    """Train a classifier in place. It comes back on its own device and in its own mode.

    The learning rate holds for 40% of the epochs, then falls linearly towards zero.

    Args:
        network: Maps a batch of inputs to logits.
        data: ``(inputs, labels)`` as arrays or tensors, or a ``Dataset`` of such pairs.
        methods: What to change about plain training.
        epochs: The most passes over the data.
        batch_size: Rows a step.
        learning_rate: At the start.
        optimiser: Called with parameter groups and ``lr``.
        validation: More data. The network ends with the weights most accurate on it.
        patience: Stop after this many epochs without a better validation accuracy.
        checkpoint: A file to save each epoch to. If it exists the run resumes from it, and ends
            exactly as it would have without the interruption.
        device: ``"cpu"``, ``"cuda"``, or ``"auto"`` for CUDA where present.
        precision: ``"32-true"``, ``"16-mixed"``, or ``"bf16-mixed"``, which is the default on a
            GPU that has it.
        workers: Processes that load a ``Dataset``.
        seed: Seeds the order of rows, dropout, augmentation and the methods.

    Raises:
        TrainingError: If the loss stops being finite.
    """
    if min(epochs, batch_size) < 1 or (
        patience is not None and (patience < 1 or validation is None)
    ):
        raise InputError(
            "epochs, batch_size and patience must be at least 1; patience needs a validation set."
        )
    if not all(isinstance(method, Method) for method in methods):
        raise InputError("methods takes objects, as in [trueup.labels.methods.Mixup()], not names.")
    fabric = _fabric(device, precision)
    with isolated(network, fabric.device):
        seed_all(seed)
        rows = Rows(data, fabric.device, workers)
        held_out = None if validation is None else Rows(validation, fabric.device, workers)
        run = Run(network, methods, rows, epochs).to(fabric.device)
        _require_known_labels(run)
        trainer = _Trainer(
            fabric, run, optimiser(_parameter_groups(run, learning_rate), lr=learning_rate)
        )

        path = None if checkpoint is None else Path(checkpoint)
        settings = {
            "epochs": epochs,
            "batch_size": batch_size,
            "learning_rate": learning_rate,
            "seed": seed,
        }
        identity = settings | _identity(run, held_out) if path else {}
        history, best = (
            trainer.resume(path, identity) if path and path.exists() else (History(), {})
        )
        with progress_bar("Training", epochs, len(history.losses)) as advance:
            for epoch in range(len(history.losses), epochs):
                if patience is not None and epoch - 1 - history.kept_epoch >= patience:
                    break
                seed_all(seed, epoch + 1)  # so that resuming needs no generator state
                history.losses.append(trainer.train_epoch(epoch, batch_size))
                if held_out is not None:
                    right = run.predict(held_out)[0].argmax(dim=1) == held_out.labels
                    history.accuracies.append(right.float().mean().item())
                    if history.kept_epoch == epoch:
                        best = {
                            name: tensor.clone() for name, tensor in network.state_dict().items()
                        }
                if path:
                    trainer.save(path, identity, history, best)
                advance(1)
        if best:
            network.load_state_dict(best)
    return history


class _Trainer:
    """A run with its optimiser.

    It calls Fabric's precision plugin directly: the wrappers of ``Fabric.setup`` search every
    input and output for tensors, which costs a small network a tenth of its step.
    """

    def __init__(self, fabric: Fabric, run: Run, optimiser: torch.optim.Optimizer) -> None:
        self._run, self._optimiser = run, optimiser
        self._precision = fabric.strategy.precision
        self._rates = [group["lr"] for group in optimiser.param_groups]

    def train_epoch(self, epoch: int, batch_size: int) -> float:
        run = self._run
        run.epoch = epoch
        for group, rate in zip(self._optimiser.param_groups, self._rates, strict=True):
            group["lr"] = rate * min(1, (1 - epoch / run.epochs) / (1 - _DECAY_FROM))
        order = torch.randperm(len(run.rows))
        for method in run.methods:
            order = method.sample(order, run)
        run.order = order

        run.train()
        losses, seen = [], 0
        for fetched in run.rows.batches(order, batch_size):
            seen += len(fetched[1])
            run.progress = (epoch + seen / len(order)) / run.epochs
            losses.append(self._step(Batch(*fetched)))
            if len(losses) % _STEPS_BETWEEN_CHECKS == 0 and not losses[-1].isfinite():
                break
        if not math.isfinite(loss := torch.stack(losses).mean().item()):
            raise TrainingError(
                f"The loss became {loss} in epoch {epoch + 1}. Check the inputs for NaN or "
                "infinite values, or lower the learning rate."
            )
        for method in run.methods:
            method.after_epoch(run)
        return loss

    def _step(self, batch: Batch) -> Tensor:
        run = self._run
        for method in run.methods:
            batch = method.perturb(batch, run)
        loss = self._backward(batch, replaying=False)
        for method in run.methods:
            method.after_backward(partial(self._backward, batch, replaying=True), run)
        self._precision.optimizer_step(self._optimiser)
        return loss

    def _backward(self, batch: Batch, replaying: bool) -> Tensor:
        if replaying != self._run.replaying:  # setting an attribute of a module is slow
            self._run.replaying = replaying
        self._optimiser.zero_grad()
        with self._precision.forward_context():
            loss = self._run.forward(batch)
        self._precision.backward(loss, None)
        return loss.detach()

    def save(self, path: Path, identity: dict[str, Any], history: History, best: State) -> None:
        parts = {
            "run": self._run.state_dict(),
            "optimiser": optimiser_tensors(self._optimiser),
            "best": best,
        }
        facts = {"history": asdict(history), "loss_scale": self._precision.state_dict()}
        save_checkpoint(path, parts, {"settings": identity} | facts)

    def resume(self, path: Path, identity: dict[str, Any]) -> tuple[History, State]:
        parts, facts = load_checkpoint(path, identity)
        self._run.load_state_dict(parts["run"])
        restore_optimiser(self._optimiser, parts["optimiser"])
        if facts["loss_scale"]:
            self._precision.load_state_dict(facts["loss_scale"])
        return History(**facts["history"]), parts["best"]


def _fabric(device: str, precision: Any) -> Fabric:
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if precision is None:
        mixed = device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        precision = "bf16-mixed" if mixed else "32-true"
    if precision not in _PRECISIONS:
        raise InputError(f"The precision must be one of {', '.join(_PRECISIONS)}.")
    logging.getLogger("lightning_fabric").setLevel(logging.WARNING)
    # Naming the environment stops Fabric from probing for a cluster, which starts MPI.
    return Fabric(
        accelerator=device, devices=1, precision=precision, plugins=LightningEnvironment()
    )


def _parameter_groups(run: Run, learning_rate: float) -> list[dict[str, Any]]:
    groups: list[dict[str, Any]] = [
        {"params": [p for p in run.networks.parameters() if p.requires_grad]}
    ]
    for method in run.methods:
        if parameters := list(method.parameters()):
            groups.append(
                {
                    "params": parameters,
                    "lr": method.learning_rate or learning_rate,
                    "weight_decay": 0.0,
                }
            )
    return groups


def _require_known_labels(run: Run) -> None:
    lowest, highest = map(int, run.rows.labels.aminmax())
    if lowest < 0 or highest >= run.classes:
        raise InputError(
            f"The labels run from {lowest} to {highest}, but the network has {run.classes} "
            "classes, from 0."
        )


def _identity(run: Run, held_out: Rows | None) -> dict[str, Any]:
    """What must be the same for a checkpoint to belong to this run."""

    def digest(*tensors: Tensor) -> str:
        return hashlib.sha256(
            b"".join(t.cpu().double().numpy().tobytes() for t in tensors)
        ).hexdigest()

    def options(method: Method) -> dict[str, Any]:
        return {
            k: v for k, v in vars(method).items() if isinstance(v, int | float) and k != "training"
        }

    return {
        "data": digest(run.rows.labels, *([held_out.labels] if held_out else [])),
        "layers": [[name, *tensor.shape] for name, tensor in run.networks.state_dict().items()],
        "methods": [[type(m).__name__, options(m), digest(*m.buffers())] for m in run.methods],
    }
