"""Show rows of a data set in a report."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from trueup.data import Dataset, Kind
from trueup.data.images import Images
from trueup.numerics.arrays import Flags, Floats, Ints
from trueup.report.exhibits import Example

_THUMBNAIL_PIXELS = 160
_TEXT_CHARACTERS = 320
_CELL_CHARACTERS = 60
_MOST_CELLS = 20


def strongest(scores: Floats, among: Flags, most: int) -> Ints:
    """The rows of ``among`` with the highest scores, highest first."""
    rows = np.flatnonzero(among)
    return rows[np.argsort(-scores[rows], kind="stable")[:most]]


def example(dataset: Dataset, row: Any, **finding: Any) -> Example:
    """A row's label and content, with the :class:`Example` fields that describe the finding."""
    row, code = int(row), dataset.labels.codes[row]
    images = dataset.images
    return Example(
        row=row,
        label=class_name(dataset, code) if code >= 0 else None,
        id=None if dataset.ids is None else shorten(dataset.ids.iloc[row], 200),
        thumbnail=None if images is None else _thumbnail(images, row),
        text=None if dataset.texts is None else shorten(dataset.texts.iloc[row], _TEXT_CHARACTERS),
        cells={name: shorten(dataset.cells[name].iloc[row]) for name in _shown_columns(dataset)},
        **finding,
    )


def class_name(dataset: Dataset, code: Any) -> str:
    """A class as text."""
    return shorten(dataset.labels.classes[code])


def class_names(dataset: Dataset, codes: Iterable[Any]) -> list[str]:
    """Classes as text."""
    return [class_name(dataset, code) for code in codes]


def shorten(cell: Any, characters: int = _CELL_CHARACTERS) -> str:
    """A cell as one line of limited length."""
    if cell is None or (np.ndim(cell) == 0 and pd.isna(cell)):
        return ""
    text = (
        f"{cell:.6g}"
        if isinstance(cell, float | np.floating)
        else " ".join(str(cell)[: 10 * characters].split())
    )
    return text if len(text) <= characters else text[: characters - 1] + "…"


def _shown_columns(dataset: Dataset) -> list[str]:
    if dataset.texts is not None or dataset.images is not None:
        return []
    hidden = (Kind.IGNORE, Kind.UNUSED, Kind.IMAGE, Kind.VECTOR)
    id_name = None if dataset.ids is None else dataset.ids.name
    return [c.name for c in dataset.columns if c.kind not in hidden and c.name != id_name][
        :_MOST_CELLS
    ]


def _thumbnail(images: Images, row: int) -> str:
    if images.is_unreadable(row):
        image = Image.new("RGB", (1, 1), "grey")
    else:
        image = images.open(row, _THUMBNAIL_PIXELS)
    if max(image.size) < 24:  # a browser would blur so few pixels beyond recognition
        image = image.resize((image.width * 12, image.height * 12), Image.Resampling.NEAREST)
    image.thumbnail((_THUMBNAIL_PIXELS, _THUMBNAIL_PIXELS))
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=88)
    return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()
