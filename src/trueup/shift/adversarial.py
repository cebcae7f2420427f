"""Train features that hide the domain, with :func:`trueup.training.train`. Needs ``deep``."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from trueup.errors import InputError
from trueup.training import Batch, Method, Run, Stream

_HIDDEN = 256
_RAMP = 10.0
_FIRST_TEMPERATURE = 5.0


def reverse_gradient(features: Tensor, factor: float) -> Tensor:
    """The same values, whose gradient is multiplied by ``-factor``."""
    constant = features.detach()
    return constant - factor * (features - constant)


def ramp(progress: float) -> float:
    """From 0 to 1, so that the discriminator's first guesses do not steer the features."""
    return 2 / (1 + math.exp(-_RAMP * progress)) - 1


def _discriminator(width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(width, _HIDDEN),
        nn.ReLU(),
        nn.Linear(_HIDDEN, _HIDDEN),
        nn.ReLU(),
        nn.Linear(_HIDDEN, outputs),
    )


class DANN(Method):
    """Make the last features of old and new rows alike (Ganin and Lempitsky, 2015).

    A discriminator learns to tell them apart, and its gradient reaches the network reversed.
    Where the class shares differ, alike features force errors: use :class:`RUDA` there.

    Args:
        target: The new rows, as an array, a tensor or a ``Dataset``. Labels are not read.
        strength: The factor on the reversed gradient, once it has ramped up.
    """

    reads_features = True

    def __init__(self, target: Any, *, strength: float = 1.0) -> None:
        super().__init__()
        if not 0 <= strength < math.inf:
            raise InputError(f"The strength must be a number from 0, not {strength}.")
        self._target, self.strength = Stream(target, "new rows"), strength

    def setup(self, run: Run) -> None:
        """Create the discriminator."""
        self.discriminator = _discriminator(run.features.shape[2], 1)

    def perturb(self, batch: Batch, run: Run) -> Batch:
        """Bring as many new rows as the batch has old ones."""
        return batch.joined_by(self, self._target.draw(batch.inputs))

    def penalty(self, logits: Tensor, batch: Batch, run: Run) -> Tensor:
        """The discriminator's cross-entropy."""
        old, new = self._judged(run)
        return softplus(-old).mean() + softplus(new).mean()

    def _judged(self, run: Run) -> tuple[Tensor, Tensor]:
        """The discriminator's logits for "old", on the old and on the new rows."""
        both = torch.cat([run.features, run.guest_features[self]], dim=1)
        reversed_ = reverse_gradient(both, self.strength * ramp(run.progress))
        old, new = self.discriminator(reversed_).chunk(2, dim=1)
        return old, new


class RUDA(DANN):
    """Align each class apart, between weighted old rows and the new (Bouvier et al., 2020).

    One discriminator, which the network does not fight, gives each old row an importance weight.
    Another has an output for each class, and is fought on the outputs of the predicted classes.
    The weights absorb a change in class shares, which :class:`DANN` would try to hide.

    The arguments are those of :class:`DANN`.
    """

    def setup(self, run: Run) -> None:
        """Create both discriminators."""
        self.discriminator = _discriminator(run.features.shape[2], run.classes)
        self.weigher = _discriminator(run.features.shape[2], 1)

    @torch.no_grad()
    def weigh(self, losses: Tensor, batch: Batch, run: Run) -> Tensor:
        """The odds of "new" for each old row, flattened early on and scaled to a mean of 1."""
        temperature = 1 + 2 * (_FIRST_TEMPERATURE - 1) / (1 + math.exp(_RAMP * run.progress))
        old = torch.sigmoid(self.weigher(run.features).squeeze(2) / temperature)
        weights = (1 - old + 1e-6) / (old + 0.01)
        return weights / weights.mean(dim=1, keepdim=True)

    def penalty(self, logits: Tensor, batch: Batch, run: Run) -> Tensor:
        """The transferability loss, and the cross-entropy that trains the weigher."""
        old, new = self._judged(run)
        ours, theirs = (z.detach().softmax(dim=2) for z in (logits, run.guest_logits[self]))
        transfer = (self.weigh(logits, batch, run) * (ours * softplus(-old)).sum(dim=2)).mean()
        transfer = transfer + (theirs * softplus(new)).sum(dim=2).mean()

        both = torch.stack([run.features, run.guest_features[self]]).detach()
        told = self.weigher(both)
        return transfer + softplus(-told[0]).mean() + softplus(told[1]).mean()
