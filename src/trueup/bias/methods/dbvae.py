"""The debiasing variational autoencoder (Amini et al., 2019)."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from trueup.bias.methods.density import RULES, places
from trueup.errors import InputError, unknown_name
from trueup.models.autoencoder import VAE
from trueup.numerics.sampling import draw_weighted, row_cues
from trueup.training import Batch, Method, Run

_CHUNK = 512


class DBVAE(Method):
    """Draw the rare rows of each class more often, without being told what makes them rare.

    An autoencoder learns the inputs beside the network. After each epoch, a row's weight is set
    by how few rows of its class lie near it in the latent space. Each class keeps its share of
    the draws. Outliers and wrong labels are rare too, and are drawn more often with the rest.

    Args:
        alpha: Added to the share of rows nearby. Near 0 it flattens the latent space, and well
            above 1 it changes nothing.
        latents: The size of that space.
        rule: ``"joint"``, or the histograms of the paper (``"product"``) or its lab (``"max"``).
        classes: Those to resample; by default all.
        cues: An array of images or vectors to learn from, if not the network's inputs.

    Attributes:
        vae: The autoencoder.
        weights: How often each row is drawn in an epoch; they average 1 in each class.
    """

    learning_rate = 2e-3
    weights: Tensor
    cues: Tensor | None

    def __init__(
        self,
        alpha: float = 0.003,
        *,
        latents: int = 8,
        rule: str = "joint",
        classes: Iterable[int] | None = None,
        cues: Any = None,
    ) -> None:
        super().__init__()
        if not 0 <= alpha < torch.inf:
            raise InputError(f"alpha must be a number from 0, not {alpha}.")
        if rule not in RULES:
            raise unknown_name("rule", rule, RULES)
        self.alpha, self.latents, self.rule, self._cues = alpha, latents, rule, cues
        self.classes = None if classes is None else list(classes)

    @property
    def effective_rows(self) -> float:
        """The effective sample size: how many equally weighted rows the draws are worth."""
        return float(self.weights.sum().square() / self.weights.square().sum())

    def setup(self, run: Run) -> None:
        """Make the autoencoder. The first epoch draws all rows alike."""
        if not set(self.classes or ()) <= set(range(run.classes)):
            raise InputError(f"classes takes class numbers from 0 to {run.classes - 1}.")
        self.register_buffer("cues", row_cues(self._cues, len(run.rows)), persistent=False)
        self.register_buffer("weights", torch.ones(len(run.rows)))
        some = torch.randperm(len(run.rows))[:_CHUNK]
        sample = next(run.rows.batches(some, _CHUNK))[0] if self.cues is None else self.cues[some]
        self.vae = VAE(sample, self.latents)

    def sample(self, order: Tensor, run: Run) -> Tensor:
        """Draw the epoch."""
        weights, labels = self.weights.cpu()[order], run.rows.labels.cpu()[order]
        # An earlier sampler may have changed the mean weight of a class.
        return draw_weighted(
            order, weights * (labels.bincount() / labels.bincount(weights))[labels]
        )

    def penalty(self, logits: Tensor, batch: Batch, run: Run) -> Tensor:
        """The autoencoder's loss."""
        return self.vae(batch.inputs if self.cues is None else self.cues[batch.rows]).mean()

    @torch.no_grad()
    def after_epoch(self, run: Run) -> None:
        """Encode every row, and weight it within its class."""
        points, errors = map(torch.cat, zip(*map(self._encode, self._inputs(run)), strict=True))
        labels = run.rows.labels
        for label in labels.unique().tolist():
            if self.classes is None or label in self.classes:
                own = labels == label
                where = places(points[own], errors[own]) if self.rule == "joint" else points[own]
                weights = RULES[self.rule](where, self.alpha)
                self.weights[own] = weights / weights.mean()

    def _encode(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        points = self.vae.encode(inputs.float())[0]
        return points, self.vae.errors(inputs.float(), points)

    def _inputs(self, run: Run) -> Iterator[Tensor]:
        if self.cues is None:
            return (inputs for inputs, _, _ in run.rows.in_order(_CHUNK))
        return iter(self.cues.split(_CHUNK))
