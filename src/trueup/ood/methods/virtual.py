"""Virtual outlier synthesis, which needs no outliers."""

from __future__ import annotations

import math

import numpy as np
import torch
from scipy.stats import chi2
from torch import Tensor, nn
from torch.nn.functional import normalize, one_hot, softplus

from trueup.errors import InputError
from trueup.models.lending import class_logits
from trueup.training import Batch, Method, Run

_MEMORY = 1000  # rows of each class that the moments reflect
_RIDGE = 1e-4
_QUANTILES = 1024


def farthest_radii(dimensions: int, draws: int) -> Tensor:
    """Evenly spaced quantiles of the length of the longest of ``draws`` standard normal vectors."""
    levels = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    return torch.tensor(chi2.isf(-np.expm1(np.log(levels) / draws), dimensions)).sqrt().float()


class VOS(Method):
    """Learn to tell real features from the unlikeliest of each class's Gaussian (Du et al., 2022).

    A logistic head on a class-weighted energy separates the two. Score the result by its energy.

    The paper queues 1,000 features of each class and does nothing until every queue is full. Here
    running moments take their place, so synthesis starts on time however few rows a class has. The
    unlikeliest of many draws is sampled directly: a uniform direction, and the matching radius.

    Args:
        strength: The weight of the logistic loss.
        start: The share of training after which synthesis starts.
        draws: Each virtual outlier is as unlikely as the least likely of this many.
    """

    reads_features = True
    learning_rate = 0.01

    means: Tensor
    counts: Tensor

    def __init__(self, *, strength: float = 0.1, start: float = 0.4, draws: int = 10_000) -> None:
        super().__init__()
        if not (0 <= strength < math.inf and 0 <= start < 1 and draws >= 1):
            raise InputError("strength must be at least 0, start in [0, 1), and draws at least 1.")
        self.strength, self.start, self.draws = strength, start, draws

    def setup(self, run: Run) -> None:
        """Find the output layers, and make room for the moments."""
        logits, features = run.eval().logits_and_features(next(run.rows.in_order(8))[0])
        self._layers = list(map(_output_layer, run.networks, features, logits))
        networks, _, width = features.shape
        sizes = run.rows.labels.bincount(minlength=run.classes).cpu()
        self.means = nn.Buffer(torch.zeros(networks, run.classes, width))
        self.covariance = nn.Buffer(torch.zeros(networks, width, width))
        self.counts = nn.Buffer(torch.zeros(run.classes))
        self.memory = nn.Buffer(sizes.clamp(1, _MEMORY).float())
        self.radii = nn.Buffer(farthest_radii(width, self.draws))
        self.log_weights = nn.Parameter(torch.zeros(networks, 1, run.classes))
        self.log_slope = nn.Parameter(torch.zeros(networks, 1))
        self.threshold = nn.Parameter(torch.zeros(networks, 1))

    def penalty(self, logits: Tensor, batch: Batch, run: Run) -> Tensor | None:
        """The logistic loss of the batch against a virtual outlier for each of its rows."""
        if run.progress <= self.start:
            return None
        if not run.replaying:
            self.observe(run.features.detach(), batch.labels)
            self._virtual = self.synthesise(batch.labels)
        pairs = zip(self._layers, self._virtual, strict=True)
        virtual = torch.stack([class_logits(layer(features)) for layer, features in pairs])
        scores = (torch.stack([logits, virtual]) + self.log_weights).logsumexp(dim=3)
        centred = scores - scores.mean(dim=(0, 2), keepdim=True)
        # The slope stays positive: a negative one would teach the energy to point the wrong way.
        real, made = self.log_slope.exp() * centred - self.threshold
        return self.strength * (softplus(-real) + softplus(made)).mean(dim=1).sum() / 2

    def observe(self, features: Tensor, labels: Tensor) -> None:
        """Move the class means and the pooled covariance towards (networks, batch, width) rows."""
        members = one_hot(labels, len(self.counts)).to(features)
        arrivals = members.sum(dim=0)
        self.counts = (self.counts + arrivals).minimum(self.memory.maximum(arrivals))
        pull = members.T @ (features - self.means[:, labels])
        self.means += pull / self.counts.clamp_min(1)[:, None]
        residuals = features - self.means[:, labels]
        self.covariance.lerp_(
            residuals.mT @ residuals / len(labels), len(labels) / self.counts.sum()
        )

    def synthesise(self, labels: Tensor) -> Tensor:
        """(networks, batch, width) virtual outliers of the given classes."""
        variance = self.covariance.diagonal(dim1=1, dim2=2).mean(dim=1)[:, None, None]
        ridge = _RIDGE * variance.clamp_min(1e-12) * torch.eye(self.means.shape[2]).to(variance)
        root = torch.linalg.cholesky_ex(self.covariance.double() + ridge).L.float()
        centres = self.means[:, labels]
        radii = self.radii[torch.randint(_QUANTILES, (len(labels), 1))]
        return centres + radii * normalize(torch.randn_like(centres), dim=2) @ root.mT


def _output_layer(network: nn.Module, features: Tensor, logits: Tensor) -> nn.Linear:
    """The dense layer that turns these features into these logits."""
    for layer in network.modules():
        if isinstance(layer, nn.Linear) and layer.in_features == features.shape[1]:
            made = class_logits(layer(features))
            if made.shape == logits.shape and made.allclose(logits, atol=1e-4):
                return layer
    raise InputError("VOS needs a network whose logits come straight from a torch.nn.Linear layer.")
