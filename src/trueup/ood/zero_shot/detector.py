"""The zero-shot detector."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from trueup.errors import InputError
from trueup.numerics.arrays import Flags, Floats, row_chunks
from trueup.numerics.conformal import alarm_threshold, require_enough_rows
from trueup.numerics.likelihood import softmax
from trueup.ood.zero_shot.methods import MCM, ZeroShotMethod
from trueup.ood.zero_shot.names import Names, checked_classes
from trueup.ood.zero_shot.space import Modality, Space


class ZeroShot:
    """Classifies images or texts, and scores how foreign they are, from the class names alone.

    Inputs are a list of texts; images as a list of paths, bytes or PIL images, or as an array; or
    a 2-D array of the encoder's own embeddings. Embeddings are cached on disk.

    Args:
        classes: Their names: a list, or a file with one on each line.
        method: :class:`MCM`, which is the default, :class:`NegLabel` or :class:`EOE`.
        modality: ``"images"`` or ``"text"``.
        encoder: A Hugging Face name or folder: for images, a model of the CLIP or SigLIP kind.
        prompt: The text of a class, with ``{}`` for its name. By default ``a photo of a {}``, and
            for texts the bare name.

    Attributes:
        classes_: The classes as given, in the order of the probability columns.
        rivals_: The mined or proposed names that compete with them.
    """

    def __init__(
        self,
        classes: Names,
        method: ZeroShotMethod | None = None,
        *,
        modality: Modality = "images",
        encoder: str | None = None,
        prompt: str | None = None,
    ) -> None:
        if isinstance(method, str | type):
            raise InputError("method takes an object, as in NegLabel(), not a name or a class.")
        self.classes_, self.method = checked_classes(classes), method or MCM()
        self.space = Space(modality, encoder, prompt)
        rivals = self.method.rivals(self.classes_, self.space)
        self.rivals_ = list(rivals)
        self._names = np.vstack([self.space.embed_names(self.classes_), *rivals.values()])
        self._known_scores: Floats = np.empty(0)

    def predict_proba(self, inputs: Any) -> Floats:
        """The softmax over the classes, at the encoder's own temperature. It is not calibrated."""
        cosines = self._embed(inputs) @ self._names[: len(self.classes_)].T
        return softmax(cosines / self.space.temperature)

    def predict(self, inputs: Any) -> np.ndarray:
        """The nearest class of each input."""
        return np.array(self.classes_)[self.predict_proba(inputs).argmax(axis=1)]

    def scores(self, inputs: Any) -> Floats:
        """Higher is more foreign. A row's score does not depend on the others."""
        vectors, parts = self._embed(inputs), []
        for rows in row_chunks(len(vectors), len(self._names)):
            known, rivals = np.hsplit(vectors[rows] @ self._names.T, [len(self.classes_)])
            parts.append(self.method.score(known, rivals, self.space))
        return np.concatenate(parts)

    def calibrate(self, known: Any) -> Self:
        """Note the scores of inputs that belong to the classes, from which thresholds come."""
        self._known_scores = self.scores(known)
        return self

    def threshold(self, false_alarms: float = 0.05) -> float:
        """The score that a new known input exceeds with at most that chance."""
        require_enough_rows(len(self._known_scores), false_alarms)
        return alarm_threshold(self._known_scores, false_alarms)

    def flags(self, inputs: Any, false_alarms: float = 0.05) -> Flags:
        """Which inputs are foreign. Call :meth:`calibrate` first."""
        return self.threshold(false_alarms) < self.scores(inputs)

    def _embed(self, inputs: Any) -> Floats:
        vectors = self.space.embed(inputs)
        if vectors.shape[1] != self._names.shape[1]:
            raise InputError(
                f"The embeddings have {vectors.shape[1]} numbers a row, but those of "
                f"'{self.space.encoder}' have {self._names.shape[1]}."
            )
        return vectors.astype(np.float64)  # so that a product does not round by its batch's size
