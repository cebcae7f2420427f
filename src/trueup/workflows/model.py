"""The fitted model."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trueup.data import Dataset, read_dataset
from trueup.data.cells import name_key
from trueup.data.read import UNLABELLED
from trueup.data.tables import is_frame
from trueup.errors import InputError, listed, unknown_name
from trueup.models.tabular import TableEncoder
from trueup.models.vectors import VectorScaler
from trueup.numerics.arrays import Flags, Floats
from trueup.numerics.conformal import alarm_threshold, require_enough_rows
from trueup.numerics.likelihood import softmax
from trueup.report.model_card import model_card
from trueup.report.rare import RareVerification
from trueup.report.verification import RobustVerification, Stage, Verification, VoteVerification
from trueup.uncertainty import at_coverage
from trueup.workflows.features import Encoded, Featuriser, has_content
from trueup.workflows.fitting.classifiers import Classifier, ConvNet, logits_of
from trueup.workflows.model_folder import read_model_folder, write_model_folder
from trueup.workflows.novelty import Lookout, Novelty
from trueup.workflows.strata import Strata


@dataclass(frozen=True, repr=False, eq=False)
class Model:
    """A classifier with calibrated probabilities, prediction sets and an alarm for foreign rows.

    New data is laid out as the training data was. Columns are found by name and others are
    ignored; new categories and missing values are allowed. Every method also takes ``kinds``,
    ``decimal`` and ``encoding``, as :func:`trueup.audit` does.

    Attributes:
        verification: What was tried, and the gain over plain training.
        stages: What was then done for ``new``, ``group`` or ``outliers``, and what it gained.
    """

    classes: list[Any]
    featuriser: Featuriser
    classifier: Classifier
    offsets: Floats
    sharpness: float
    set_thresholds: Floats
    novelty: Lookout | Novelty
    source: str
    verification: Verification | VoteVerification | RobustVerification | RareVerification
    stages: list[Stage] = field(default_factory=list)
    strata: Strata | None = None

    @property
    def classes_(self) -> np.ndarray:
        """The sorted labels, in the order of the probability columns."""
        return pd.Series(self.classes).to_numpy()

    def predict(self, data: Any, **reading: Any) -> np.ndarray:
        """The likeliest label of each row."""
        return self.classes_[self.predict_proba(data, **reading).argmax(axis=1)]

    def predict_proba(self, data: Any, **reading: Any) -> Floats:
        """Probabilities of the true class; all equal for an empty text or a broken image."""
        return self._probabilities(*self._encode(data, reading))

    def assess(
        self,
        data: Any,
        *,
        coverage: float = 0.9,
        coverage_per: str | None = None,
        false_alarms: float = 0.05,
        **reading: Any,
    ) -> pd.DataFrame:
        """Each row's prediction, confidence, prediction set, and whether it is foreign.

        An empty text or an unreadable image has no prediction, and is flagged as ``ood``.

        Args:
            data: The new rows.
            coverage: The share of rows whose set should hold the true class.
            coverage_per: ``"class"`` or ``"group"``: keep that promise for each, and not only on
                average. Groups are read from the columns that ``fit`` had, or from ``group=``.
            false_alarms: The share of ordinary rows that may be flagged as ``ood``.
            reading: Options for reading a file.
        """
        require_rates(coverage, false_alarms)
        if false_alarms < 0.05:  # at the default, a model of very few rows still predicts
            require_enough_rows(len(self.novelty.held_out), false_alarms)
        if coverage_per not in (None, "class", "group"):
            raise unknown_name("kind of coverage", coverage_per, ["class", "group"])
        if coverage_per and self.strata is None:
            raise InputError(f"This model is too old for coverage per {coverage_per}. Fit it anew.")
        encoded, usable = self._encode(data, reading)
        probs = self._probabilities(encoded, usable)
        least = at_coverage(self.set_thresholds, coverage)
        if coverage_per and self.strata:
            least = self.strata.least(coverage_per, encoded.dataset, coverage)
        scores = np.full(len(usable), np.inf)
        scores[usable] = self.novelty.scores(encoded, np.flatnonzero(usable))
        labels = replace(encoded.dataset.labels, classes=self.classes)
        frame = {
            "row": np.arange(len(probs)),
            "prediction": labels.decode(np.where(usable, probs.argmax(axis=1), -1)),
            "confidence": np.where(usable, probs.max(axis=1), np.nan),
            "prediction_set": prediction_sets(probs, self.classes_, least),
            "ood": (scores > alarm_threshold(self.novelty.held_out, false_alarms)) | ~usable,
            "ood_score": scores,
        }
        ids = encoded.dataset.ids
        return pd.DataFrame(frame if ids is None else frame | {"id": ids})

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the model and its card. An earlier model there is replaced, and nothing else is."""
        featuriser, encoder = self.featuriser, self.featuriser.encoder
        embedded = isinstance(encoder, str) and not isinstance(self.classifier, ConvNet)
        inputs = featuriser.modality + f", embedded with {encoder}" * embedded
        inputs += ", with its words and word pairs" * (featuriser.phrases is not None)
        card = model_card(
            self.source,
            inputs,
            list(_column_kinds(featuriser)),
            self.classes,
            self.verification,
            self.stages,
        )
        write_model_folder(Path(folder), self, card)

    def __repr__(self) -> str:
        return "\n\n".join(map(str, [self.verification, *self.stages]))

    def _encode(self, data: Any, reading: dict[str, Any]) -> tuple[Encoded, Flags]:
        dataset = read_like(self.featuriser, data, UNLABELLED, **reading)
        usable = has_content(dataset) | (self.featuriser.modality == "table")
        if not usable.any():
            raise InputError("No row has any content: all are empty or unreadable.")
        return self.featuriser.encode(dataset, usable), usable

    def _probabilities(self, encoded: Encoded, usable: Flags) -> Floats:
        logits = np.zeros((len(usable), len(self.classes)))
        logits[usable] = logits_of(self.classifier, encoded, np.flatnonzero(usable)) + self.offsets
        return softmax(logits * self.sharpness)


def require_rates(coverage: float, false_alarms: float) -> None:
    """Refuse rates that cannot be promised."""
    if not (0 < coverage <= 0.999 and 0 < false_alarms < 1):
        raise InputError(
            "coverage must be over 0 and at most 0.999, and false_alarms between 0 and 1."
        )


def prediction_sets(probs: Floats, classes: np.ndarray, least: Floats) -> list[list[Any]]:
    """Each row's classes that reach the ``least`` probability, likeliest first. None is empty."""
    admitted = (probs >= least) | (probs == probs.max(axis=1, keepdims=True))
    sizes = admitted.sum(axis=1)
    order = np.argsort(np.where(admitted, -probs, 1), axis=1, kind="stable")
    ranked = classes[order[:, : sizes.max()]].tolist()
    return [row[:size] for row, size in zip(ranked, sizes, strict=True)]


def load(folder: str | os.PathLike[str]) -> Model:
    """Open a folder that :meth:`Model.save` wrote. Nothing in it is run."""
    return read_model_folder(Path(folder), Model)


def read_like(
    featuriser: Featuriser,
    data: Any,
    label: Any,
    *,
    kinds: Mapping[str, str] | None = None,
    **reading: Any,
) -> Dataset:
    """Read data as the featuriser's own was read, and require it to be of the same kind."""
    overrides = {name_key(name): kind for name, kind in (kinds or {}).items()}
    wanted = {
        name: overrides.get(name_key(name), kind)
        for name, kind in _column_kinds(featuriser).items()
    }
    if (time := reading.get("time")) and name_key(time) in overrides:
        wanted[time] = overrides[name_key(time)]
    if featuriser.modality == "table" and isinstance(data, np.ndarray) and data.ndim == 2:
        data = pd.DataFrame(data)  # which fits if the training columns were numbered too
    if (
        featuriser.modality == "embeddings"
        and is_frame(data)
        and not wanted
        and reading.get("embeddings") is None
    ):
        reading["embeddings"] = data
    reading["decimal"] = reading.get("decimal") or featuriser.decimal
    dataset = read_dataset(data, label, kinds=wanted, only_named=True, **reading)
    if featuriser.dimensions and dataset.dimensions and dataset.embeddings is not None:
        position = {name: at for at, name in enumerate(dataset.dimensions)}
        if missing := [name for name in featuriser.dimensions if name not in position]:
            raise InputError(f"The embeddings lack the columns {listed(missing)}.")
        dataset = replace(
            dataset,
            embeddings=dataset.embeddings[:, [position[name] for name in featuriser.dimensions]],
        )
    if featuriser.modality == "table" and dataset.texts is not None:
        dataset = replace(dataset, texts=None)
    if dataset.modality != featuriser.modality:
        hint = " Pass them with --embeddings." * (featuriser.modality == "embeddings")
        raise InputError(
            f"The model was trained on {featuriser.modality}, which this data does not hold.{hint}"
        )
    if isinstance(scaler := featuriser.encoder, VectorScaler) and dataset.embeddings is not None:
        expected, given = len(scaler.scale), dataset.embeddings.shape[1]
        if given != expected:
            raise InputError(
                f"The model was trained on {expected} numbers a row, but this data has {given}."
            )
    return dataset


def _column_kinds(featuriser: Featuriser) -> dict[str, str]:
    if isinstance(featuriser.encoder, TableEncoder):
        return featuriser.encoder.kinds
    kind = {"text": "text", "images": "image"}.get(featuriser.modality, "vector")
    return {} if featuriser.column is None else {featuriser.column: kind}
