"""The kinds of trained classifier, and how each is given its input."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from trueup.errors import require_deep
from trueup.models.boosting import Trees
from trueup.models.linear import Dense
from trueup.numerics.arrays import Floats, Ints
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


Classifier: TypeAlias = Dense | Trees | FineTuned


def logits_of(classifier: Classifier, encoded: Encoded, rows: Ints) -> Floats:
    """(rows, classes) scores for some of the encoded rows."""
    if isinstance(classifier, FineTuned):
        return classifier.network.logits(encoded.dataset, rows)
    if isinstance(classifier, Trees) and encoded.table is not None:
        return classifier.logits(encoded.table.cells[rows])
    return classifier.logits(encoded.points[rows])
