"""Text vectors without a pretrained model: TF-IDF, reduced by SVD."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trueup.numerics.arrays import Floats, sample_rows

_BUCKETS = 1 << 15
_FITTED_ROWS = 20_000
_MOST_CHARACTERS = 2_000


@dataclass(frozen=True)
class WordEncoder:
    """Latent semantic analysis of hashed character 4-grams, which need no word boundaries.

    Attributes:
        projection: (buckets, dimensions), with the inverse document frequencies folded in.
    """

    projection: Floats

    @classmethod
    def fit(cls, texts: Sequence[str], dimensions: int) -> WordEncoder:
        """Learn the weights and axes from a sample of the texts."""
        from sklearn.feature_extraction.text import TfidfTransformer
        from sklearn.utils.extmath import randomized_svd

        counts = _count([texts[row] for row in sample_rows(len(texts), _FITTED_ROWS)])
        weighting = TfidfTransformer().fit(counts)
        axes = randomized_svd(weighting.transform(counts), dimensions, n_iter=2, random_state=0)[2]
        return cls((axes * weighting.idf_).T.astype(np.float32, order="C"))

    def embed(self, texts: Sequence[str]) -> Floats:
        """Unit-length vectors; zero for an empty text."""
        position = {text: at for at, text in enumerate(dict.fromkeys(texts))}
        vectors = _count(list(position)) @ self.projection
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
        return np.asarray(vectors[[position[text] for text in texts]])


def _count(texts: Sequence[str]) -> Any:
    from sklearn.feature_extraction.text import HashingVectorizer

    hashing = HashingVectorizer(
        analyzer="char_wb",
        ngram_range=(4, 4),
        n_features=_BUCKETS,
        alternate_sign=False,
        norm=None,
        dtype=np.float32,
    )
    return hashing.transform(text[:_MOST_CHARACTERS] for text in texts).log1p()
