"""The stages at which a method can change training, and the run that calls them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from trueup.errors import InputError
from trueup.models.lending import class_logits, fresh_copy
from trueup.models.penultimate import scores_and_features
from trueup.training.rows import Rows


class Batch(NamedTuple):
    """What one step trains on.

    Attributes:
        inputs: What the network is called with.
        labels: The given class numbers.
        rows: Positions in the training set, by which a method finds its per-row state.
        partner: If inputs were blended, the position in this batch of each row's other half.
        share: The weight of each row's own half in the blend.
        guests: Unlabelled inputs that share the forward pass, by the method that brought them.
    """

    inputs: Any
    labels: Tensor
    rows: Tensor
    partner: Tensor | None = None
    share: float = 1.0
    guests: Mapping[Method, Tensor] = MappingProxyType({})

    def joined_by(self, method: Method, inputs: Tensor) -> Batch:
        """The batch with a method's guests. In a pass apart, batch norm would give them away."""
        return self._replace(guests={**self.guests, method: inputs})


class Method(nn.Module):
    """A change to training. Override only the stages that differ; methods then stack.

    A step's loss is ``mean(weigh * criterion) + penalty``, summed over the networks. Weights
    multiply and penalties add, so the order of methods does not matter there; only one method
    may replace the criterion.

    Parameters are trained with the network. Parameters and buffers are checkpointed, so a method
    keeps all its state in them, and creates them in :meth:`setup`.
    """

    networks: ClassVar[int] = 1
    """How many networks it trains side by side. The first is the user's."""

    learning_rate: ClassVar[float | None] = None
    """For its own parameters; by default the network's."""

    reads_features: ClassVar[bool] = False
    """Whether it needs :attr:`Run.features`."""

    def setup(self, run: Run) -> None:
        """Create parameters and buffers, once the numbers of rows and classes are known."""

    def sample(self, order: Tensor, run: Run) -> Tensor:
        """The rows of this epoch, in order."""
        return order

    def perturb(self, batch: Batch, run: Run) -> Batch:
        """Change a batch before the networks see it."""
        return batch

    def criterion(self, logits: Tensor, labels: Tensor, rows: Tensor, run: Run) -> Tensor:
        """The (networks, batch) loss of (networks, batch, classes) logits: cross-entropy."""
        return -logits.log_softmax(dim=2).gather(2, labels.expand(len(logits), 1, -1).mT).squeeze(2)

    def weigh(self, losses: Tensor, batch: Batch, run: Run) -> Tensor | None:
        """Weights for the detached (networks, batch) losses; 0 drops a row."""
        return None

    def penalty(self, logits: Tensor, batch: Batch, run: Run) -> Tensor | None:
        """A scalar to add to the loss."""
        return None

    def after_backward(self, backward: Callable[[], Tensor], run: Run) -> None:
        """Change the gradients before the step. ``backward`` computes them anew."""

    def after_epoch(self, run: Run) -> None:
        """Update state from the epoch that has just ended."""

    def overrides(self, stage: str) -> bool:
        """Whether this method changes a stage."""
        return getattr(type(self), stage) is not getattr(Method, stage)


class Run(nn.Module):
    """The networks and methods of a training run. Its ``forward`` is the whole loss of a batch.

    Attributes:
        rows: The training set.
        classes: The number of logits.
        epoch: From 0.
        epochs: The most that will run.
        order: The rows of this epoch, as the methods sampled them.
        progress: The share of training that is done, counting the present batch.
        features: (networks, batch, features): what the output layers read of the present batch.
            They are kept only if a method ``reads_features``.
        guest_logits: By method, the (networks, guests, classes) logits of the batch's guests.
        guest_features: Likewise, if features are kept.
        replaying: Whether a batch is being evaluated a second time, so that per-row state
            should not be updated again.
    """

    def __init__(
        self, network: nn.Module, methods: Sequence[Method], rows: Rows, epochs: int
    ) -> None:
        super().__init__()
        self.rows, self.epoch, self.epochs, self.replaying = rows, 0, epochs, False
        self.order = torch.arange(len(rows))
        self.progress, self.features = 0.0, torch.empty(0)
        self.guest_logits: dict[Method, Tensor] = {}
        self.guest_features: dict[Method, Tensor] = {}
        self._keeps_features = any(method.reads_features for method in methods)
        self.networks = nn.ModuleList([network])
        self.owned = nn.ModuleList(methods)
        self.methods = list(methods)
        replacing = [method for method in methods if method.overrides("criterion")]
        if len(replacing) > 1:
            names = " and ".join(type(method).__name__ for method in replacing)
            raise InputError(f"{names} each replace the loss, so they cannot be combined.")
        self._criterion = (replacing[0] if replacing else Method()).criterion

        self.eval()
        with torch.no_grad():
            self.classes = self._batch_logits(Batch(*next(rows.in_order(2)))).shape[2]
        self.networks.extend(
            fresh_copy(network) for _ in range(max((m.networks for m in methods), default=1) - 1)
        )
        for method in methods:
            method.setup(self)

    def logits(self, inputs: Any) -> Tensor:
        """(networks, batch, classes), in full precision. One logit is read as two classes."""
        return torch.stack([class_logits(network(inputs)) for network in self.networks]).float()

    def logits_and_features(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The :meth:`logits`, and the (networks, batch, features) that they were made from."""
        passes = [scores_and_features(network, inputs) for network in self.networks]
        logits = torch.stack([class_logits(scores) for scores, _ in passes])
        return logits.float(), torch.stack([features for _, features in passes]).float()

    @torch.no_grad()
    def predict(self, rows: Rows | None = None) -> Tensor:
        """The (networks, rows, classes) logits of the training set or other rows, in eval mode."""
        self.eval()
        return torch.cat(
            [self.logits(inputs) for inputs, _, _ in (rows or self.rows).in_order()], dim=1
        )

    def forward(self, batch: Batch) -> Tensor:
        """The loss of a batch."""
        if not self.methods:  # the same loss in fewer operations
            logits = class_logits(self.networks[0](batch.inputs))
            return nn.functional.cross_entropy(logits.float(), batch.labels)
        logits = self._batch_logits(batch)
        with torch.autocast(logits.device.type, enabled=False):
            losses = self._criterion(logits, batch.labels, batch.rows, self)
            if batch.partner is not None:
                other = self._criterion(
                    logits, batch.labels[batch.partner], batch.rows[batch.partner], self
                )
                losses = batch.share * losses + (1 - batch.share) * other
            unweighted, penalties = losses.detach(), []
            for method in self.methods:
                if (weights := method.weigh(unweighted, batch, self)) is not None:
                    losses = losses * weights
                if (penalty := method.penalty(logits, batch, self)) is not None:
                    penalties.append(penalty)
            return sum(penalties, losses.sum() / losses.shape[1])

    def _batch_logits(self, batch: Batch) -> Tensor:
        """One pass for the batch and its guests, keeping what the methods will read."""
        if not (batch.guests or self._keeps_features):
            return self.logits(batch.inputs)
        parts = [batch.inputs, *batch.guests.values()]
        inputs, sizes = torch.cat(parts), [len(part) for part in parts]
        if self._keeps_features:
            logits, features = self.logits_and_features(inputs)
            self.features, *others = features.split(sizes, dim=1)
            self.guest_features = dict(zip(batch.guests, others, strict=True))
        else:
            logits = self.logits(inputs)
        logits, *others = logits.split(sizes, dim=1)
        self.guest_logits = dict(zip(batch.guests, others, strict=True))
        return logits
