"""Seeded texts whose labels are known."""

import numpy as np

_WORDS = (
    ["awful", "boring", "clumsy", "dreary", "tedious", "shallow"],
    ["lovely", "gripping", "witty", "superb", "moving", "elegant"],
)
_FILLING = ["the", "plot", "was", "and", "acting", "a", "film", "with", "music", "scenes"]


def reviews(rows, seed=0):
    """Ten words each, of which one to four tell the label, and sometimes one misleads."""
    random = np.random.default_rng(seed)
    labels, texts = random.integers(2, size=rows), []
    for label in labels:
        words = [*random.choice(_WORDS[label], random.integers(1, 5), replace=False)]
        words += [*random.choice(_WORDS[1 - label], random.integers(2))]
        words += [*random.choice(_FILLING, 10 - len(words))]
        texts.append(" ".join(random.permutation(words)))
    return texts, labels
