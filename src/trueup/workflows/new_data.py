"""Read further data as the first was read: rows from deployment, trusted rows or outliers."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from trueup.data import Dataset, Labels
from trueup.data.cells import name_key
from trueup.data.context import with_context
from trueup.data.labels import class_positions
from trueup.errors import InputError
from trueup.workflows.features import Featuriser
from trueup.workflows.model import read_like


def read_new(
    data: Any,
    like: Dataset,
    encoder: str | None,
    label: Any,
    option: str = "--new",
    **reading: Any,
) -> Dataset:
    """Read data with the columns, kinds and column order of ``like``.

    Labels, groups and times are read where it has them; ``data`` may be ``(rows, labels)``. Classes
    are numbered as in ``like``, and those that it lacks come after.
    """
    if like.modality is None:
        raise InputError(f"{option} is compared with the features of DATA, and DATA has none.")
    data, label = _with_labels(data, label)
    reading |= {"group": list(like.groups), "time": getattr(like.times, "name", None)}
    try:
        featuriser = Featuriser.fit(like, encoder, set())
        new = read_like(featuriser, data, label, if_present=True, **reading)
    except InputError as error:
        reason = str(error).replace("The model was trained on", "DATA has")
        raise InputError(
            f"In {option}: {reason.removesuffix(' Pass them with --embeddings.')}"
        ) from error
    places = {name_key(column.name): at for at, column in enumerate(like.columns)}
    columns = sorted(new.columns, key=lambda column: places.get(name_key(column.name), np.inf))
    spelt = {name_key(name): name for name in like.groups}
    groups = {spelt[name_key(name)]: cells for name, cells in new.groups.items()}
    labels = _numbered_as(new.labels, like.labels.classes)
    return replace(new, columns=columns, labels=labels, groups=groups)


def read_trusted(
    data: Any, label: Any, like: Dataset, reading: dict[str, Any], featuriser: Featuriser
) -> Dataset:
    """Read the ``--clean`` set, which must have labels."""
    try:
        trusted = read_like(featuriser, *_with_labels(data, label), **reading)
        if not trusted.labels.classes:
            raise InputError("The labels are all empty.")
    except InputError as error:
        raise InputError(f"In the --clean set: {error}") from error
    return with_context(trusted, list(like.groups), None, {}, optional=True)


def _with_labels(data: Any, label: Any) -> tuple[Any, Any]:
    """The pair that was given, or else the data with the name of DATA's label column."""
    if isinstance(data, tuple) and len(data) == 2:
        return data
    return data, label if isinstance(label, str) else None


def _numbered_as(labels: Labels, known: list[Any]) -> Labels:
    codes = class_positions(labels.classes, known)
    unseen = [name for name, code in zip(labels.classes, codes, strict=True) if code < 0]
    codes[codes < 0] = len(known) + np.arange(len(unseen))
    return Labels(np.append(codes, -1)[labels.codes], [*known, *unseen])
