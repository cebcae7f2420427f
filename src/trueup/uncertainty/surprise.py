"""How unlike the training rows an input is, by its density or by how well it can be rebuilt.

Both are in nats of surprise: an ordinary row scores above s with a chance of about ``exp(-s)``.
So 3 marks one ordinary row in twenty, whatever the network and the scale of the data.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from trueup.errors import InputError, require_deep
from trueup.numerics.arrays import Floats, sample_rows
from trueup.numerics.conformal import p_values
from trueup.numerics.duplicates import identical_rows
from trueup.numerics.neighbours import kth_distance
from trueup.uncertainty.inputs import unfitted

_FEWEST_ROWS = 50
_HELD_OUT = 5  # one row in so many
_TAIL = 0.9
_REFERENCE_ROWS, _NEIGHBOUR = 20_000, 10


class _Surprise(ABC):
    def __init__(self, network: Any, seed: int) -> None:
        self.network, self.seed = network, seed

    def fit(self, x: Any) -> Self:
        """Learn from four fifths of the distinct rows, and set the scale on the others."""
        points = self._points(x)
        _, distinct = np.unique(identical_rows(points.reshape(len(points), -1)), return_index=True)
        if len(distinct) < _FEWEST_ROWS:
            raise InputError(f"{type(self).__name__} needs at least {_FEWEST_ROWS} distinct rows.")
        rows = np.random.default_rng(self.seed).permutation(distinct)
        held_out, learnt = np.split(rows, [len(rows) // _HELD_OUT])
        self._shape = points.shape[1:]
        self._learn(points[learnt])
        self._ordinary = self._score(points[held_out])
        return self

    def surprise(self, x: Any) -> Floats:
        """Each row's, in nats. Beyond all held-out rows it goes on rising as their tail did."""
        if not hasattr(self, "_ordinary"):
            raise unfitted(self)
        points = self._points(x)
        if points.shape[1:] != self._shape:
            raise InputError(f"It was fitted on rows of {self._shape}, not {points.shape[1:]}.")
        scores, ordinary = self._score(points), self._ordinary
        start = np.quantile(ordinary, _TAIL)
        per_nat = max(float(np.mean(ordinary[ordinary >= start] - start)), 1e-12)
        return (scores - ordinary.max()).clip(min=0) / per_nat - np.log(p_values(scores, ordinary))

    def _points(self, x: Any) -> Floats:
        if self.network is not None:
            require_deep("Reading a network's features")
            from trueup.models.penultimate import penultimate_features

            return penultimate_features(self.network, x)
        points = np.asarray(x)
        if points.ndim < 2 or points.dtype.kind not in "fiub" or not np.isfinite(points).all():
            raise InputError("Give (rows, ...) inputs of finite numbers.")
        return points.astype(np.float32, copy=False)

    @abstractmethod
    def _learn(self, points: Floats) -> None: ...

    @abstractmethod
    def _score(self, points: Floats) -> Floats: ...


class Density(_Surprise):
    """Surprise at a sparse neighbourhood: the distance to the tenth nearest training row.

    Args:
        network: A classifier or regressor, whose last features are compared; else the inputs are.
        seed: Seeds the split.
    """

    def __init__(self, network: Any = None, *, seed: int = 0) -> None:
        super().__init__(network, seed)

    def _learn(self, points: Floats) -> None:
        sample = points[sample_rows(len(points), _REFERENCE_ROWS, self.seed)]
        self._reference = sample.reshape(len(sample), -1)

    def _score(self, points: Floats) -> Floats:
        return kth_distance(points.reshape(len(points), -1), self._reference, _NEIGHBOUR)


class Reconstruction(_Surprise):
    """Surprise at an autoencoder's squared error. Needs the ``deep`` extra.

    Args:
        network: A classifier or regressor, whose last features are rebuilt; else the inputs are.
        latents: The size of the latent space.
        epochs: Of the autoencoder's training.
        seed: Seeds the split and the training.
    """

    def __init__(
        self, network: Any = None, *, latents: int = 16, epochs: int = 20, seed: int = 0
    ) -> None:
        require_deep("Reconstruction")
        super().__init__(network, seed)
        self.latents, self.epochs = latents, epochs

    def _learn(self, points: Floats) -> None:
        from trueup.uncertainty.autoencoding import train_autoencoder

        self.vae = train_autoencoder(points, self.latents, self.epochs, self.seed)

    def _score(self, points: Floats) -> Floats:
        from trueup.uncertainty.autoencoding import reconstruction_errors

        return reconstruction_errors(self.vae, points)
