"""The rows as a network takes them, and the threat in the same units."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from trueup.data import Dataset, limits
from trueup.errors import InputError
from trueup.models.plain_networks import ScaledMLP, strided_cnn
from trueup.models.tabular import NumberEncoder, TableEncoder
from trueup.models.vectors import VectorScaler
from trueup.numerics.arrays import Flags, Floats, Ints
from trueup.workflows.features import Features, has_content
from trueup.workflows.fitting.classifiers import Classifier, ConvNet
from trueup.workflows.subject.inputs import Pixels

_LONGEST_SIDE = 64
_MOST_VALUES = 1_000_000_000


@dataclass(frozen=True)
class Arena:
    """Where the networks are trained and attacked.

    Attributes:
        inputs: (rows, dimensions), or (rows, channels, height, width) from 0 to 1.
        threat: ``eps``, ``norm`` and ``bounds`` for those inputs.
        words: The threat as the user would put it.
    """

    inputs: Floats
    threat: dict[str, Any]
    words: str

    def network(self, rows: Ints, classes: int, seed: int) -> nn.Module:
        """A fresh network, to train on some rows."""
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            if self.inputs.ndim > 2:
                shape = self.inputs.shape[1:]
                return strided_cnn(shape, classes, width=16 if shape[0] == 1 else 32)
            return ScaledMLP(self.inputs[rows], classes, self.threat["eps"])

    def export(self, network: nn.Module) -> Classifier:
        """A trained network as a model stores it."""
        if isinstance(network, ScaledMLP):
            return network.dense()
        weights = {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()}
        return ConvNet(list(self.inputs.shape[1:]), weights)


def in_attack_units(features: Features, usable: Flags) -> Features:
    """Encode numbers so that the attack may move every dimension equally far.

    A table's unit is each column's range, as in ``trueup attack``; embeddings keep one scale.
    """
    featuriser, encoder = features.featuriser, features.featuriser.encoder
    if isinstance(encoder, TableEncoder):
        columns = (column.values for column in featuriser.columns(features.dataset))
        spans = [(cells.median(), cells.max() - cells.min()) for cells in columns]
        scalers: list[Any] = [
            NumberEncoder(float(np.nan_to_num(median)), float(np.nan_to_num(span)) or 1.0, False)
            for median, span in spans
        ]
        encoder = replace(encoder, encoders=scalers)
    elif isinstance(encoder, VectorScaler):
        used = np.isfinite(encoder.scale)
        encoder = replace(encoder, scale=np.where(used, encoder.scale[used].max(), np.inf))
    else:
        return features
    featuriser = replace(featuriser, encoder=encoder)
    encoded = featuriser.encode(features.dataset, usable)
    return replace(features, featuriser=featuriser, points=encoded.points, table=encoded.table)


def make_arena(sets: list[Dataset], features: Features, eps: float, norm: str) -> Arena:
    """For the data and any trusted set, whose joined features are in attack units."""
    dataset = sets[0]
    encoder, inputs, bounds, radius = features.featuriser.encoder, features.points, None, eps
    unit, size, bounded = "column", f"{eps:.3g} of its range in the training data", True
    if dataset.modality == "images":
        inputs, bounds = _pixels(sets), (0, 1)
        unit, size = "pixel", f"{eps:.3g}"
    elif isinstance(encoder, VectorScaler) and (vectors := dataset.embeddings) is not None:
        scale = encoder.scale.min()
        unit, size, radius = "number", f"{eps:.3g}", eps / scale
        if bounded := bool(np.nanmin(vectors) >= 0 and np.nanmax(vectors) <= 1):
            low, high = -encoder.median / scale, (1 - encoder.median) / scale
            bounds = np.minimum(low, inputs.min(axis=0)), np.maximum(high, inputs.max(axis=0))
    if bounded and eps > (1 if norm == "linf" else inputs[0].size ** 0.5):
        hint = f"{eps:g}% or " * (unit == "column") + f"{eps:g}/255"
        raise InputError(f"--eps {eps:g} lets any input become any other. Did you mean {hint}?")
    words = (
        f"each {unit} moves by {size}" if norm == "linf" else f"the {unit}s move by {size} in L2"
    )
    return Arena(inputs, {"eps": float(radius), "norm": norm, "bounds": bounds}, words)


def _pixels(sets: list[Dataset]) -> Floats:
    """At the first set's own size, unless its images are large or differ in it."""
    shape = Pixels.of(sets[0], None, eight_bit=True).shape
    if max(shape[1:]) > _LONGEST_SIDE:
        shape = shape[0], _LONGEST_SIDE, _LONGEST_SIDE
    rows = sum(map(len, sets))
    limits.within(rows * math.prod(shape), _MOST_VALUES, "pixel values", "Use fewer rows.")
    inputs, start = np.zeros((rows, *shape), np.float32), 0
    for dataset in sets:
        readable = np.flatnonzero(has_content(dataset))
        inputs[start + readable] = ConvNet.pixels(dataset, shape)[readable]
        start += len(dataset)
    return inputs
