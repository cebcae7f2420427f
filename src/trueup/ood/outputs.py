"""What one forward pass gives, and what every score is computed from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from trueup.errors import InputError
from trueup.numerics.arrays import Floats, Ints, Rows, row_chunks


class Outputs:
    """A classifier's last features and logits for some rows. A score names what it lacks.

    Args:
        features: (rows, dimensions): what the output layer reads.
        logits: (rows, classes). One column is read as two classes.
        head: The output layer's ``(weight, bias)``, with one line of ``weight`` for each class.
            With ``features``, it also gives the logits.
    """

    def __init__(
        self, features: Any = None, logits: Any = None, head: tuple[Any, Any] | None = None
    ) -> None:
        self._features = None if features is None else _matrix(features, "features")
        self._logits = None if logits is None else _two_or_more(_matrix(logits, "logits"))
        self._head = None
        if head is not None:
            weight, bias = _matrix(head[0], "head's weight"), _matrix(head[1], "head's bias")
            if weight.shape != (len(bias), self.features.shape[1]):
                raise InputError(
                    f"The head's weight has shape {weight.shape}, not (classes, features) = "
                    f"{len(bias), self.features.shape[1]}."
                )
            self._head = _two_or_more(weight.T).T, _two_or_more(bias.T)[0]
            if logits is None:
                self._logits = self.features @ self._head[0].T + self._head[1]
        if len({len(part) for part in (self._features, self._logits) if part is not None}) != 1:
            raise InputError("Give features, logits, or both for the same rows.")

    @property
    def features(self) -> Floats:
        """(rows, dimensions)."""
        if self._features is None:
            raise InputError("This score needs features: Outputs(features, logits).")
        return self._features

    @property
    def logits(self) -> Floats:
        """(rows, classes)."""
        if self._logits is None:
            raise InputError("This score needs logits: Outputs(features, logits), or a network.")
        return self._logits

    @property
    def head(self) -> tuple[Floats, Floats]:
        """The (classes, dimensions) weight and the bias."""
        if self._head is None:
            raise InputError(
                "This score needs the output layer: a network that ends in nn.Linear, or "
                "Outputs(features, head=(weight, bias))."
            )
        return self._head

    @property
    def widths(self) -> tuple[int, int]:
        """How many features and logits a row has; 0 for what is absent."""
        features, logits = (0 if p is None else p.shape[1] for p in (self._features, self._logits))
        return features, logits

    def __len__(self) -> int:
        return len(self.logits if self._features is None else self._features)

    def __getitem__(self, rows: Rows) -> Outputs:
        features, logits = (None if p is None else p[rows] for p in (self._features, self._logits))
        return Outputs(features, logits, self._head)


class Score(ABC):
    """A measure of how foreign a row is. Higher is more foreign."""

    def fit(self, outputs: Outputs, labels: Ints) -> Self:
        """Learn from the training rows and their class numbers."""
        return self

    @abstractmethod
    def measure(self, outputs: Outputs) -> Floats:
        """The scores of a moderate number of rows."""

    def __call__(self, outputs: Outputs) -> Floats:
        """Each row's score."""
        chunks = row_chunks(len(outputs), sum(outputs.widths))
        return np.concatenate([self.measure(outputs[rows]) for rows in chunks])


def _matrix(values: Any, name: str) -> Floats:
    if hasattr(values, "detach"):
        values = values.detach().float().cpu()
    try:
        matrix = np.asarray(values, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {name} must be numbers: {error}") from error
    if matrix.ndim not in (1, 2) or not matrix.size:
        raise InputError(f"The {name} must be a matrix with rows, not of shape {matrix.shape}.")
    matrix = matrix.reshape(len(matrix), -1)
    if not (finite := np.isfinite(matrix).all(axis=1)).all():
        raise InputError(f"Row {finite.argmin():,} of the {name} holds NaN or an infinite value.")
    return matrix


def _two_or_more(columns: Floats) -> Floats:
    return np.pad(columns, ((0, 0), (1, 0))) if columns.shape[1] == 1 else columns
