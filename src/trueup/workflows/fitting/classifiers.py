"""The kinds of trained classifier, and how each is given its input."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from trueup.bias.lookup import Lookup
from trueup.bias.parity import Tilt, joint_memberships, ripple_phases
from trueup.data import Dataset
from trueup.data.images import images_from_array
from trueup.errors import InputError, require_deep
from trueup.models.boosting import Trees
from trueup.models.linear import Dense
from trueup.numerics.arrays import Floats, Ints, row_chunks
from trueup.numerics.likelihood import softmax
from trueup.weak.mixture import mix_members
from trueup.workflows.features import Encoded


@dataclass(frozen=True)
class FineTuned:
    """A hub encoder under a linear layer, with all their trained weights."""

    encoder: str
    modality: str
    weights: dict[str, Floats]

    @cached_property
    def network(self) -> Any:
        """The network, which needs PyTorch."""
        require_deep("A fine-tuned model")
        from trueup.workflows.fitting.neural import restore_network

        return restore_network(self)


@dataclass(frozen=True)
class ConvNet:
    """A small network on the pixels of (channels, height, width) images, with its weights."""

    shape: list[int]
    weights: dict[str, Floats]

    @cached_property
    def network(self) -> Any:
        """The network, which needs PyTorch."""
        require_deep("A model that was trained with --eps on images")
        from trueup.models.plain_networks import restore_cnn

        return restore_cnn(self.weights)

    @staticmethod
    def pixels(dataset: Dataset, shape: Sequence[int]) -> Any:
        """The images in that shape, on a scale that does not depend on which others there are."""
        from trueup.workflows.subject.inputs import Pixels  # which itself needs this module

        assert dataset.images is not None
        if (array := dataset.images.array) is None:
            return Pixels(dataset.images, tuple(shape))
        white = 1 if array.dtype.kind in "fb" else 255
        if not 0 <= array.min() <= array.max() <= white:
            raise InputError(
                f"The images run from {array.min():.4g} to {array.max():.4g}. A network trained "
                "with --eps takes whole numbers from 0 to 255, or floats from 0 to 1."
            )
        if white == 1 and array.shape[1:] == tuple(shape):
            return Pixels(dataset.images, tuple(shape), array.astype(np.float32, copy=False))
        levels = np.moveaxis(array if white == 255 else (255.0 * array).round(), 1, 3)
        return Pixels(images_from_array(levels.astype(np.uint8, copy=False)), tuple(shape))

    def logits(self, dataset: Dataset, rows: Ints) -> Floats:
        """Scores for some readable images."""
        network, pixels = self.network, self.pixels(dataset, self.shape)
        import torch

        with torch.inference_mode():
            parts = (pixels[rows[some]] for some in row_chunks(len(rows), math.prod(self.shape)))
            return torch.cat([network(torch.tensor(part)) for part in parts]).numpy()


@dataclass(frozen=True)
class Blend:
    """A weighted sum of classifiers' logits, and an offset for each class."""

    members: list[Dense | Trees]
    weights: Floats
    offsets: Floats


@dataclass(frozen=True)
class Gated:
    """What LocalBoost makes of linear heads; the fields are those of :func:`mix_members`."""

    members: list[Dense]
    weights: Floats
    gate: Dense


@dataclass(frozen=True)
class Tilted:
    """A classifier whose scores are tilted by each row's likely groups, one reader a column."""

    base: Blend
    readers: list[Lookup | Dense | Trees]
    tilt: Tilt


Classifier: TypeAlias = Dense | Trees | Blend | Gated | Tilted | FineTuned | ConvNet


def logits_of(classifier: Classifier, encoded: Encoded, rows: Ints) -> Floats:
    """(rows, classes) scores for some of the encoded rows."""
    if isinstance(classifier, FineTuned):
        return classifier.network.logits(encoded.dataset, rows)
    if isinstance(classifier, ConvNet):
        return classifier.logits(encoded.dataset, rows)
    if isinstance(classifier, Blend):
        logits = np.stack([logits_of(member, encoded, rows) for member in classifier.members], -1)
        return logits @ classifier.weights + classifier.offsets
    if isinstance(classifier, Tilted):
        chances = [_chances(reader, encoded, rows) for reader in classifier.readers]
        logits = logits_of(classifier.base, encoded, rows)
        phases = ripple_phases(encoded.points[rows])
        return classifier.tilt.logits(logits, joint_memberships(chances), phases)
    if isinstance(classifier, Trees):
        assert encoded.table is not None
        return classifier.logits(encoded.table.cells[rows])
    inputs = encoded.inputs[rows]
    if isinstance(classifier, Gated):
        members = (softmax(member.logits(inputs)) for member in classifier.members)
        sources = softmax(classifier.gate.logits(encoded.points[rows]))
        return np.log(mix_members(members, classifier.weights, sources))
    return classifier.logits(inputs)


def _chances(reader: Lookup | Dense | Trees, encoded: Encoded, rows: Ints) -> Floats:
    if isinstance(reader, Lookup):
        assert encoded.table is not None
        return reader.chances(encoded.table.cells[rows])
    return softmax(logits_of(reader, encoded, rows))
