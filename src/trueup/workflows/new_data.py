"""Read deployment data as the audited data was read."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from trueup.data import Dataset
from trueup.data.cells import name_key
from trueup.data.read import UNLABELLED
from trueup.errors import InputError
from trueup.workflows.features import Featuriser
from trueup.workflows.model import read_like


def read_new(data: Any, like: Dataset, encoder: str | None, **reading: Any) -> Dataset:
    """Read data that needs no labels, with the columns, kinds and column order of ``like``."""
    if like.modality is None:
        raise InputError("--new is compared with the features of DATA, and DATA has none.")
    try:
        new = read_like(Featuriser.fit(like, encoder, set()), data, UNLABELLED, **reading)
    except InputError as error:
        reason = str(error).replace("The model was trained on", "DATA has")
        raise InputError(
            f"In --new: {reason.removesuffix(' Pass them with --embeddings.')}"
        ) from error
    places = {name_key(column.name): at for at, column in enumerate(like.columns)}
    columns = sorted(new.columns, key=lambda column: places.get(name_key(column.name), np.inf))
    return replace(new, columns=columns)
