"""The model under attack: every pass through it is made, read and counted here."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from trueup.errors import InputError
from trueup.models.outputs import Reading, SquashWatch, read_logits, read_prediction, scores_of
from trueup.robustness.backward import BetterBackward
from trueup.robustness.bridges import Bridge, straight_through
from trueup.robustness.losses import Goal, Loss

SATURATED = 80  # the margin near which cross-entropy's gradient underflows in single precision
VOTES = 32  # draws from which a random model's prediction is the most common one

# From the variables and a differentiable model to the logits and the loss of each row.
Objective = Callable[[Tensor, Callable[[Tensor], Tensor]], tuple[Tensor, Tensor]]


class NoGradientError(InputError):
    """The model's output cannot be differentiated by its input."""


@dataclass
class Passes:
    """Rows sent forwards and backwards through a model."""

    forward: int = 0
    backward: int = 0


@dataclass(frozen=True, eq=False)
class Victim:
    """A network, and the way in which an attack looks at it.

    :meth:`predict` always asks the real network. The fields from ``draws`` on shape only the
    logits and gradients that guide a search; :func:`dataclasses.replace` gives another view.

    Attributes:
        net: The user's network.
        dtype: What it takes.
        reading: What it returns.
        source: Which of :attr:`SquashWatch.sources` holds its logits, if its output does not.
        classes: How many it tells apart.
        random: Whether its output varies from call to call.
        slack: The lead in logits that rounding errors, or a random model's noise, cannot undo.
        layout: The memory format in which it runs fastest.
        passes: The count so far, shared by all views.
        draws: Calls to average over.
        softness: See :class:`BetterBackward`.
        bridge: How to carry gradients across cuts.
        stand_in: Gives the gradients in the network's place.
    """

    net: nn.Module
    dtype: torch.dtype
    reading: Reading = "logits"
    source: int | None = None
    classes: int = 0
    random: bool = False
    slack: float = 0.0
    layout: torch.memory_format = torch.contiguous_format
    passes: Passes = field(default_factory=Passes)
    draws: int = 1
    softness: float = 0.0
    bridge: Callable[[Tensor], Bridge] | None = None
    stand_in: Callable[[Tensor], Tensor] | None = None

    def call(self, x: Tensor) -> Any:
        """Call the real network, as its user would."""
        self.passes.forward += len(x)
        with torch.no_grad():
            return self.net(x.to(self.dtype, copy=True, memory_format=torch.contiguous_format))

    def output(self, x: Tensor) -> Tensor:
        """What the real network returns, with one line per row."""
        return scores_of(self.call(x), x).detach()

    def predict(self, x: Tensor) -> Tensor:
        """The real network's class for each row; a random one's most common over fresh draws."""
        if not self.random:
            return read_prediction(self.output(x), self.reading)
        votes = [read_prediction(self.output(x), self.reading) for _ in range(VOTES)]
        return torch.stack(votes).cpu().mode(dim=0).values.to(x.device)

    def logits(self, x: Tensor) -> Tensor:
        """One logit per class, averaged over the draws."""
        with torch.no_grad():
            if self.draws == 1:
                return self._forward(x).detach()
            return torch.stack([self._forward(x).detach() for _ in range(self.draws)]).mean(dim=0)

    def gradient(self, point: Tensor, objective: Objective) -> tuple[Tensor, Tensor, Tensor]:
        """The logits, the losses and their gradients by ``point``, averaged over the draws.

        If the objective gives several losses per row, their gradients lie along the second axis.

        Raises:
            NoGradientError: If the network cannot be differentiated.
        """
        total = self._draw(point, objective)
        for count in range(2, self.draws + 1):
            a, b, c = map(
                partial(torch.lerp, weight=1 / count), total, self._draw(point, objective)
            )
            total = a, b, c
        return total

    def loss_gradient(self, x: Tensor, loss: Loss, goal: Goal) -> Tensor:
        """The gradient of a loss by the input."""
        return self.gradient(x, lambda x, model: (logits := model(x), loss(logits, goal)))[2]

    def _draw(self, point: Tensor, objective: Objective) -> tuple[Tensor, Tensor, Tensor]:
        point = point.detach().requires_grad_()
        with torch.enable_grad():
            logits, losses = objective(point, self._differentiable)
            self.passes.backward += losses.numel()
            try:
                if losses.ndim == 1:
                    (gradient,) = torch.autograd.grad(losses.sum(), point)
                else:
                    slope = partial(torch.autograd.grad, inputs=point, retain_graph=True)
                    gradient = torch.stack([slope(loss)[0] for loss in losses.sum(dim=0)], dim=1)
            except RuntimeError as error:
                raise _without_gradient(error) from error
        return logits.detach(), losses.detach(), gradient.nan_to_num(0, 0, 0)

    def _differentiable(self, x: Tensor) -> Tensor:
        if self.stand_in is not None:
            return straight_through(replace(self, draws=1).logits(x.detach()), self.stand_in(x))
        try:
            return self._forward(x)
        except (RuntimeError, TypeError) as error:
            raise _without_gradient(error) from error

    def _forward(self, x: Tensor) -> Tensor:
        self.passes.forward += len(x)
        x = x.to(self.dtype, copy=True, memory_format=self.layout)  # the network may write to it
        bridge = self.bridge(x) if self.bridge and x.requires_grad else None
        watch = SquashWatch() if self.source is not None else None
        with ExitStack() as stack:
            for mode in BetterBackward(self.softness) if x.requires_grad else None, watch, bridge:
                if mode is not None:
                    stack.enter_context(mode)
            output = self.net(x)
        scores = scores_of(output, x)
        if watch and self.source is not None and self.source < len(watch.sources):
            return watch.logits(self.source, x)
        return read_logits(bridge.rejoin(scores) if bridge else scores, self.reading)


def _without_gradient(error: Exception) -> Any:
    if isinstance(error, torch.OutOfMemoryError):
        return InputError("The attack ran out of memory. Give it a smaller batch_size.")
    return NoGradientError(
        f"The model gives no gradient by its input ({str(error).splitlines()[0]}) "
        "Wrap the attack in BPDA, use Square, or let evaluate() choose."
    )
