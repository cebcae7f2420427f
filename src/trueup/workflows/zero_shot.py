"""Predictions and an alarm for foreign rows, from the names of the classes and no training."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from trueup.data import Dataset, read_dataset
from trueup.data.labels import class_positions
from trueup.data.read import UNLABELLED
from trueup.errors import InputError, listed
from trueup.models.encoders import embed_images
from trueup.numerics.arrays import Flags, Floats, Ints
from trueup.numerics.conformal import require_enough_rows
from trueup.ood.zero_shot import EOE, Proposals, ZeroShot
from trueup.ood.zero_shot.methods import ZeroShotMethod
from trueup.ood.zero_shot.names import Names, checked_classes, spoken
from trueup.ood.zero_shot.space import Modality
from trueup.uncertainty import at_coverage, set_thresholds
from trueup.workflows.features import has_content
from trueup.workflows.model import prediction_sets, require_rates


def zero_shot(
    data: Any,
    classes: Names | None = None,
    *,
    known: Any = None,
    label: Any = None,
    method: ZeroShotMethod | None = None,
    encoder: str | None = None,
    prompt: str | None = None,
    coverage: float = 0.9,
    false_alarms: float = 0.05,
    text: str | None = None,
    image: str | None = None,
    id: str | None = None,
    encoding: str = "utf-8-sig",
) -> pd.DataFrame:
    """Classify images or texts by the names of the classes, and score how foreign each is.

    Args:
        data: The rows to judge, in any form that :func:`trueup.audit` reads. They need no labels.
        classes: Their names: a list, or a file with one on each line. By default ``known``'s.
        known: Rows that belong to the classes. They set the thresholds, and train nothing.
        label: The labels of ``known``, or their column. They set the prediction sets.
        method: From :mod:`trueup.ood.zero_shot`; by default ``MCM()``.
        encoder: A Hugging Face name or folder: for images, a model of the CLIP or SigLIP kind.
        prompt: The text of a class, with ``{}`` for its name.
        coverage: The share of known rows whose set should hold the true class.
        false_alarms: The share of known rows that may be flagged as ``ood``.
        text: The column of texts.
        image: The column of images.
        id: A column of ``data`` that names the rows.
        encoding: Of a text file.

    Returns:
        The columns of :meth:`Model.assess`. ``ood`` is missing without ``known``, and
        ``prediction_set`` without its labels. An empty text or an unreadable image has no
        prediction, and is flagged. ``attrs["proposals"]`` names EOE's file of answers.
    """
    require_rates(coverage, false_alarms)
    if known is None and (classes is None or label is not None):
        raise InputError(
            "Name the classes, as in --classes cat,dog. --label is for the rows of --known."
        )
    reading = {"text": text, "image": image, "encoding": encoding}
    rows, witnesses = _Rows.read(data, UNLABELLED, "DATA", id=id, **reading), None
    optional = label is None and classes is not None
    if known is not None:
        witnesses = _Rows.read(known, label, "--known", if_present=optional, **reading)
        if witnesses.modality != rows.modality:
            raise InputError(f"DATA holds {rows.modality}, but --known holds {witnesses.modality}.")
        require_enough_rows(int(witnesses.usable.sum()), false_alarms)
        classes = witnesses.dataset.labels.classes if classes is None else classes
    assert classes is not None
    classes = checked_classes(classes)
    truth = np.empty(0, int) if witnesses is None else witnesses.classes_among(classes, optional)

    detector = ZeroShot(classes, method, modality=rows.modality, encoder=encoder, prompt=prompt)
    vectors = rows.embed(detector)
    probs, scores = detector.predict_proba(vectors), detector.scores(vectors)
    sets: list[list[Any]] | None = None
    flags = pd.array([None] * len(scores), "boolean")
    if witnesses is not None:
        reference = witnesses.embed(detector)
        flags[:] = scores > detector.calibrate(reference).threshold(false_alarms)
        if (labelled := truth >= 0).any():
            one_hot = np.eye(len(classes))[truth[labelled]]
            thresholds = set_thresholds(detector.predict_proba(reference[labelled]), one_hot)
            sets = prediction_sets(probs, np.array(classes), at_coverage(thresholds, coverage))
    columns = {
        "prediction": [classes[best] for best in probs.argmax(axis=1)],
        "confidence": probs.max(axis=1),
        "prediction_set": sets,
        "ood": flags,
        "ood_score": scores,
    }
    frame = pd.DataFrame(columns, np.flatnonzero(rows.usable)).reindex(range(len(rows.usable)))
    frame.loc[~rows.usable, ["ood", "ood_score"]] = True, np.inf
    frame = frame.reset_index(names="row")
    if isinstance(method, EOE) and isinstance(method.outliers, Proposals):
        frame.attrs["proposals"] = str(method.outliers.path(classes, rows.modality))
    return frame if rows.dataset.ids is None else frame.assign(id=rows.dataset.ids)


@dataclass(frozen=True)
class _Rows:
    """Texts or images, and which of them have content."""

    dataset: Dataset
    usable: Flags
    modality: Modality

    @classmethod
    def read(cls, data: Any, label: Any, role: str, **reading: Any) -> _Rows:
        named = bool(reading["text"] or reading["image"])
        dataset = read_dataset(data, label, only_named=named, any_classes=True, **reading)
        if dataset.modality not in ("images", "text"):
            raise InputError(
                f"Zero-shot detection needs texts or images, and {role} is read as "
                f"{dataset.modality or 'neither'}. Name their column with --text or --image."
            )
        if not (usable := has_content(dataset)).any():
            raise InputError(f"No row of {role} has any content: all are empty or unreadable.")
        return cls(dataset, usable, "images" if dataset.modality == "images" else "text")

    def embed(self, detector: ZeroShot) -> Floats:
        """The usable rows' vectors."""
        if (images := self.dataset.images) is not None:
            rows = np.flatnonzero(self.usable).tolist()
            return embed_images(images, rows, detector.space.encoder)
        assert self.dataset.texts is not None
        return detector.space.embed(self.dataset.texts[self.usable])

    def classes_among(self, classes: list[Any], optional: bool) -> Ints:
        """The position of each usable row's label; -1 if it has none.

        ``optional`` labels, such as sub-folders, count only if they all name a class.
        """
        labels = self.dataset.labels
        positions = class_positions(map(spoken, labels.classes), list(map(spoken, classes)))
        if strangers := [labels.classes[at] for at in np.flatnonzero(positions < 0)]:
            if optional:
                return np.full(self.usable.sum(), -1)
            raise InputError(
                f"The rows of --known must belong to the classes, and {listed(strangers)} do not."
            )
        return np.append(positions, -1)[labels.codes[self.usable]]
