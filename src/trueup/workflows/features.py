"""Turn a data set of any kind into points."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from trueup.data import Column, Dataset
from trueup.data.cells import name_key
from trueup.errors import InputError
from trueup.models.encoders import IMAGE_ENCODER, TEXT_ENCODER, embed_images, embed_texts
from trueup.models.tabular import EncodedTable, encode_table
from trueup.models.vectors import condition
from trueup.numerics.arrays import Flags, Floats, Ints, first_rows, row_chunks
from trueup.numerics.duplicates import identical_rows


@dataclass(frozen=True)
class Features:
    """What the models and the neighbour search see.

    Attributes:
        points: (rows, dimensions); zero on rows that have no content.
        copies: For each row, the first row with the same content.
        table: The encoding of a table, whose ``points`` these are.
        columns: The columns in ``table``.
    """

    points: Floats
    copies: Ints
    table: EncodedTable | None = None
    columns: tuple[Column, ...] = ()


def has_content(dataset: Dataset) -> Flags:
    """Which rows have something to learn from: a readable image, a text, or a filled cell."""
    if (embeddings := dataset.embeddings) is not None:
        return np.concatenate(
            [np.isfinite(embeddings[r]).any(axis=1) for r in row_chunks(*embeddings.shape)]
        )
    if dataset.images is not None:
        return np.array([digest is not None for digest in dataset.images.digests])
    if dataset.texts is not None:
        return dataset.texts.notna().to_numpy()
    filled = [column.values.notna().to_numpy() for column in dataset.feature_columns]
    return np.logical_or.reduce(filled) if filled else np.ones(len(dataset), bool)


def encoder_name(dataset: Dataset, encoder: str | None) -> str | None:
    """The encoder that the data set goes through, if it needs one."""
    default = {"images": IMAGE_ENCODER, "text": TEXT_ENCODER}.get(dataset.modality or "")
    if encoder and not default:
        raise InputError(
            "An encoder is for texts or images. Name their column with --text or --image."
        )
    return encoder or default


def make_features(
    dataset: Dataset, usable: Flags, encoder: str | None, without: set[str]
) -> Features:
    """Encode the ``usable`` rows, leaving out the table or array columns named in ``without``."""
    if (embeddings := dataset.embeddings) is not None:
        if without:
            embeddings = embeddings[
                :, [array_column(at) not in without for at in range(embeddings.shape[1])]
            ]
        points = condition(embeddings)
        return Features(points, _copies(identical_rows(embeddings), usable))
    if dataset.modality == "table":
        columns = [column for column in dataset.feature_columns if column.name not in without]
        table = encode_table(columns)
        frame = pd.concat([column.values for column in columns], axis=1, ignore_index=True)
        keys = pd.util.hash_pandas_object(frame, index=False).to_numpy()
        return Features(table.points, _copies(keys, usable), table, tuple(columns))

    rows = np.flatnonzero(usable)
    if dataset.images is not None:
        vectors = embed_images(dataset.images, rows.tolist(), encoder or IMAGE_ENCODER)
        content = pd.Series(dataset.images.digests)
    else:
        assert dataset.texts is not None
        vectors = embed_texts(dataset.texts[usable].tolist(), encoder or TEXT_ENCODER)
        content = dataset.texts.map(name_key)
    points = np.zeros((len(dataset), vectors.shape[1]), np.float32)
    points[rows] = vectors
    return Features(points, _copies(pd.factorize(content)[0], usable))


def array_column(position: int) -> str:
    """What a column of an array is called in a report."""
    return f"x[:, {position}]"


def _copies(keys: Ints, usable: Flags) -> Ints:
    """Rows without content are not copies of one another."""
    return np.where(usable, first_rows(keys), np.arange(len(keys)))
