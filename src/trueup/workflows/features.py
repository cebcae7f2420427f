"""Turn a data set of any kind into points."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trueup.data import Column, Dataset
from trueup.data.cells import name_key
from trueup.errors import InputError
from trueup.models.encoders import IMAGE_ENCODER, TEXT_ENCODER, embed_images, embed_texts
from trueup.models.phrases import Phrases
from trueup.models.tabular import EncodedTable, TableEncoder
from trueup.models.vectors import VectorScaler
from trueup.models.wide import Matrix, Wide
from trueup.models.words import WordEncoder
from trueup.numerics.arrays import Flags, Floats, Ints, first_rows, row_chunks
from trueup.numerics.duplicates import identical_rows

_TFIDF_DIMENSIONS = 256


@dataclass(frozen=True)
class Encoded:
    """Rows as models see them.

    Attributes:
        dataset: Where they came from.
        points: (rows, dimensions); zero on rows that have no text or image.
        table: The encoding of a table, whose ``points`` these are.
        phrases: Sparse features of texts, which only classifiers see.
    """

    dataset: Dataset
    points: Floats
    table: EncodedTable | None = None
    phrases: Any = None

    @property
    def inputs(self) -> Matrix:
        """What a linear head or a network reads."""
        return self.points if self.phrases is None else Wide(self.phrases, self.points)


@dataclass(frozen=True)
class Featuriser:
    """The fitted way from a data set's rows to points.

    Attributes:
        modality: As :attr:`Dataset.modality`.
        column: The column of texts, images or vectors, if they came from one.
        encoder: What encodes that modality; a string names a hub model, or ``pixels``.
        dimensions: The names of the embeddings' columns, if they had any.
        decimal: A decimal comma, if the table had one; new files are taken to have it too.
        phrases: The words and word pairs that go beside a text's embedding, if any do.
    """

    modality: str
    column: str | None
    encoder: TableEncoder | VectorScaler | WordEncoder | str
    dimensions: list[str] | None
    decimal: str | None
    phrases: Phrases | None = None

    @classmethod
    def fit(cls, dataset: Dataset, name: str | None, without: set[str]) -> Featuriser:
        """Fit on a data set, leaving out the table or array columns named in ``without``."""
        encoder: TableEncoder | VectorScaler | WordEncoder | str
        if (embeddings := dataset.embeddings) is not None:
            dropped = [at for at in range(embeddings.shape[1]) if array_column(at) in without]
            encoder = VectorScaler.fit(embeddings, dropped)
        elif name is None:
            encoder = TableEncoder.fit(
                [c for c in dataset.feature_columns if c.name not in without]
            )
        elif name == "tfidf" and dataset.texts is not None:
            encoder = WordEncoder.fit(dataset.texts.dropna().tolist(), _TFIDF_DIMENSIONS)
        else:
            encoder = str(Path(name).resolve()) if Path(name).is_dir() else name
        decimal = "," if dataset.decimal == "," else None
        return cls(
            str(dataset.modality), dataset.input_column, encoder, dataset.dimensions, decimal
        )

    def columns(self, dataset: Dataset) -> list[Column]:
        """A table's feature columns, in the encoder's order."""
        found = {name_key(c.name): c for c in dataset.feature_columns}
        found |= {c.name: c for c in dataset.feature_columns}
        names = self.encoder.kinds if isinstance(self.encoder, TableEncoder) else {}
        return [found.get(name) or found[name_key(name)] for name in names]

    def encode(self, dataset: Dataset, usable: Flags) -> Encoded:
        """Encode a data set of the same kind; only ``usable`` texts and images are embedded."""
        encoder = self.encoder
        if isinstance(encoder, TableEncoder):
            table = encoder.encode(self.columns(dataset))
            return Encoded(dataset, table.points, table)
        if isinstance(encoder, VectorScaler):
            assert dataset.embeddings is not None
            return Encoded(dataset, encoder.encode(dataset.embeddings))
        if dataset.images is not None:
            vectors = embed_images(dataset.images, np.flatnonzero(usable).tolist(), str(encoder))
        else:
            assert dataset.texts is not None
            texts = dataset.texts[usable].tolist()
            vectors = (
                embed_texts(texts, encoder) if isinstance(encoder, str) else encoder.embed(texts)
            )
        points = np.zeros((len(dataset), vectors.shape[1]), np.float32)
        points[usable] = vectors
        return Encoded(dataset, points, phrases=self.encode_phrases(dataset))

    def encode_phrases(self, dataset: Dataset) -> Any:
        """The sparse features of the texts, or None if there are to be none."""
        if self.phrases is None or dataset.texts is None:
            return None
        return self.phrases.encode(dataset.texts.fillna("").tolist())


@dataclass(frozen=True)
class Features(Encoded):
    """The encoded rows of a data set that a featuriser was fitted on.

    Attributes:
        featuriser: What encoded them.
        copies: For each row, the first row with the same content.
    """

    _: KW_ONLY
    featuriser: Featuriser
    copies: Ints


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
    """Fit a featuriser, encode the rows, and find the exact copies among them."""
    featuriser = Featuriser.fit(dataset, encoder, without)
    encoded = featuriser.encode(dataset, usable)
    if dataset.modality == "table":
        frame = pd.concat(
            [c.values for c in featuriser.columns(dataset)], axis=1, ignore_index=True
        )
        keys = pd.util.hash_pandas_object(frame, index=False).to_numpy()
    elif dataset.modality == "images" and dataset.images is not None:
        keys = pd.factorize(pd.Series(dataset.images.digests))[0]
    elif dataset.modality == "text" and dataset.texts is not None:
        keys = pd.factorize(dataset.texts.map(name_key))[0]
    else:
        keys = identical_rows(encoded.points)
    copies = np.where(usable, first_rows(keys), np.arange(len(keys)))  # empty rows are not copies
    return Features(dataset, encoded.points, encoded.table, featuriser=featuriser, copies=copies)


def array_column(position: int) -> str:
    """What a column of an array is called in a report."""
    return f"x[:, {position}]"


def with_phrases(features: Features) -> Features:
    """Add words and word pairs to the features of texts."""
    dataset = features.dataset
    if dataset.modality != "text" or dataset.texts is None:
        return features
    featuriser = replace(features.featuriser, phrases=Phrases.fit(dataset.texts.dropna().tolist()))
    return replace(features, featuriser=featuriser, phrases=featuriser.encode_phrases(dataset))
