"""Words and word pairs as sparse features: what keyword rules see, and embeddings blur."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from trueup.numerics.arrays import Floats, Ints

_BUCKETS = 1 << 22
_MOST_PHRASES = 50_000
_MOST_CHARACTERS = 5_000
_LENGTH = 1.5


@dataclass(frozen=True)
class Phrases:
    """TF-IDF over the phrases that occur in two texts or more.

    Attributes:
        buckets: The hashes of those phrases, so that a model stores none of their text.
        rarity: Their inverse document frequencies.
    """

    buckets: Ints
    rarity: Floats

    @classmethod
    def fit(cls, texts: Sequence[str]) -> Phrases:
        """Keep the commonest phrases."""
        buckets, counts = np.unique(_count(texts).indices, return_counts=True)
        kept = np.sort(np.argsort(-counts, kind="stable")[: min((counts > 1).sum(), _MOST_PHRASES)])
        rarity = 1 + np.log((1 + len(texts)) / (1 + counts[kept]))
        return cls(buckets[kept], rarity.astype(np.float32))

    def encode(self, texts: Sequence[str]) -> Any:
        """(texts, phrases), each row half as long again as a centred embedding."""
        weights = csr_array(_count(texts)[:, self.buckets])
        weights.data = (1 + np.log(weights.data)) * self.rarity[weights.indices]
        lengths = np.sqrt(weights.power(2).sum(axis=1))
        weights.data *= _LENGTH / lengths.repeat(np.diff(weights.indptr))
        return weights


def _count(texts: Sequence[str]) -> Any:
    from sklearn.feature_extraction.text import HashingVectorizer

    hashing = HashingVectorizer(
        token_pattern=r"\w+|[^\w\s]",
        ngram_range=(1, 2),
        n_features=_BUCKETS,
        alternate_sign=False,
        norm=None,
        dtype=np.float32,
    )
    return hashing.transform(text[:_MOST_CHARACTERS] for text in texts)
