"""CausalAdv (Zhang et al., 2022): an attack should not change what a row's style suggests."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear, normalize, one_hot

from trueup.errors import InputError, unknown_name
from trueup.robustness.trainers.base import Attacker, divergence
from trueup.training import Batch, Run

_HIDDEN = 64
_MEMORY = 0.9


def style_basis(frame: Tensor, covariance: Tensor, class_weights: Tensor) -> Tensor:
    """The rows of ``frame`` less all that co-varies with a class score: ``B Σ Wᵀ = 0``."""
    content = torch.linalg.qr(covariance @ class_weights.T).Q
    return normalize(frame - frame @ content @ content.T)


class StyleHead(nn.Module):
    """Predicts the class from style alone, allowing for how styles vary within a class."""

    covariances: Tensor

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.hidden, self.output = nn.Linear(width, _HIDDEN), nn.Linear(_HIDDEN, classes)
        self.register_buffer("covariances", torch.zeros(classes, _HIDDEN, _HIDDEN))

    def forward(self, style: Tensor, labels: Tensor, spread: float, *, learn: bool) -> Tensor:
        """Logits, each raised by ``spread / 2 * (u_j - u_y)ᵀ Σ_y (u_j - u_y)``."""
        first, first_bias, last, bias = (p if learn else p.detach() for p in self.parameters())
        hidden = normalize(linear(style, first, first_bias).relu())
        gaps = last[None] - last[:, None]
        raised = torch.einsum("yjh,yhg,yjg->yj", gaps, self.covariances, gaps)
        return linear(hidden, last, bias) + spread / 2 * raised[labels]

    @torch.no_grad()
    def observe(self, style: Tensor, labels: Tensor) -> None:
        """Update the running covariance of each class in the batch."""
        hidden = normalize(self.hidden(style).relu())
        members = one_hot(labels, len(self.covariances)).to(hidden)
        counts = members.sum(dim=0)
        centred = hidden - (members.T @ hidden / counts.clamp_min(1)[:, None])[labels]
        seen = torch.einsum("ny,nh,ng->yhg", members / counts.clamp_min(1), centred, centred)
        self.covariances.lerp_(seen, (1 - _MEMORY) * (counts > 1).to(seen)[:, None, None])


class CausalAdv(Attacker):
    """Adversarial training that also aligns the clean and attacked rows' style.

    *Style* is the part of the last features that is uncorrelated with the class scores. The attack
    also maximises, and the network also minimises, the cross-entropy between what a small head
    makes of the style before and after the attack. That term's weight grows from 0 to ``strength``.

    Args:
        eps: The radius.
        variant: The base method, ``"pgd"`` or ``"trades"``.
        beta: TRADES's weight.
        strength: Of the style term; 0 gives the base method.
        options: See :class:`Attacker`.
    """

    frame: Tensor
    covariance: Tensor

    def __init__(
        self,
        eps: float,
        *,
        variant: Literal["pgd", "trades"] = "pgd",
        beta: float = 6.0,
        strength: float = 1.0,
        **options: Any,
    ) -> None:
        super().__init__(eps, **options)
        if variant not in ("pgd", "trades"):
            raise unknown_name("variant", variant, ("pgd", "trades"))
        self.trades, self.beta, self.strength = variant == "trades", beta, strength

    def setup(self, run: Run) -> None:
        """Draw the frame of style directions, and make the head."""
        super().setup(run)
        width = _last_layer(run).in_features
        if len(run.networks) > 1 or width <= run.classes:
            raise InputError("CausalAdv needs one network, with more last features than classes.")
        self.register_buffer("frame", torch.linalg.qr(torch.randn(width, width)).Q)
        self.register_buffer("covariance", torch.eye(width) / width)
        self.head = StyleHead(width, run.classes)

    def perturb(self, batch: Batch, run: Run) -> Batch:
        """Attack the base loss and the style together."""
        with torch.no_grad(), _features(run) as seen:
            clean, labels = run.logits(batch.inputs)[0], batch.labels
            self.covariance.lerp_(seen[-1].T.cov(correction=0), 1 - _MEMORY)
            self._basis = style_basis(self.frame, self.covariance, _last_layer(run).weight.float())
            self.head.observe(seen[-1] @ self._basis.T, labels)
            suggested = self._suggestion(seen[-1], labels, 1.0).softmax(dim=1)

            def climb(logits: Tensor) -> Tensor:
                style = cross_entropy(
                    self._suggestion(seen[-1], labels, 1.0), suggested, reduction="none"
                )
                if self.trades:
                    return self.beta * divergence(clean, logits) + self.strength * style
                return cross_entropy(logits, labels, reduction="none") + self.strength * style

            self._pair = batch.inputs, self.attack(batch, run, climb)
        return batch if self.trades else batch._replace(inputs=self._pair[1])

    def penalty(self, logits: Tensor, batch: Batch, run: Run) -> Tensor:
        """The style term, the head's own loss on clean style, and TRADES's term if it applies."""
        grown, labels = run.progress, batch.labels
        with _features(run) as seen:
            clean, attacked = run.logits(torch.cat(self._pair))[0].chunk(2)
        before, after = seen[-1].chunk(2)
        suggested = self._suggestion(before, labels, grown).softmax(dim=1).detach()
        total = (
            grown * self.strength * cross_entropy(self._suggestion(after, labels, grown), suggested)
        )
        own = self.head(before.detach() @ self._basis.T, labels, grown, learn=True)
        total = total + cross_entropy(own, labels)
        return total + self.beta * divergence(clean, attacked).mean() if self.trades else total

    def _suggestion(self, features: Tensor, labels: Tensor, spread: float) -> Tensor:
        return self.head(features @ self._basis.T, labels, spread, learn=False)


def _last_layer(run: Run) -> nn.Linear:
    layers = [module for module in run.networks[0].modules() if isinstance(module, nn.Linear)]
    if not layers or layers[-1].out_features not in (run.classes, 1):
        raise InputError("CausalAdv needs a network whose last nn.Linear gives the logits.")
    return layers[-1]


@contextmanager
def _features(run: Run) -> Iterator[list[Tensor]]:
    """Collects what goes into the last layer, at unit length."""
    seen: list[Tensor] = []
    with _last_layer(run).register_forward_pre_hook(
        lambda _, inputs: seen.append(normalize(inputs[0].float()))
    ):
        yield seen
