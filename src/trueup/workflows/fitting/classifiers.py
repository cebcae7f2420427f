"""The kinds of trained classifier, and how each is given its input."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from trueup.errors import require_deep
from trueup.models.boosting import Trees
from trueup.models.linear import Dense
from trueup.numerics.arrays import Floats, Ints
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


Classifier: TypeAlias = Dense | Trees | Blend | Gated | FineTuned


def logits_of(classifier: Classifier, encoded: Encoded, rows: Ints) -> Floats:
    """(rows, classes) scores for some of the encoded rows."""
    if isinstance(classifier, FineTuned):
        return classifier.network.logits(encoded.dataset, rows)
    if isinstance(classifier, Blend):
        logits = np.stack([logits_of(member, encoded, rows) for member in classifier.members], -1)
        return logits @ classifier.weights + classifier.offsets
    if isinstance(classifier, Trees):
        assert encoded.table is not None
        return classifier.logits(encoded.table.cells[rows])
    inputs = encoded.inputs[rows]
    if isinstance(classifier, Gated):
        members = (softmax(member.logits(inputs)) for member in classifier.members)
        sources = softmax(classifier.gate.logits(encoded.points[rows]))
        return np.log(mix_members(members, classifier.weights, sources))
    return classifier.logits(inputs)
