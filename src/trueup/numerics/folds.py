"""Cross-validation folds."""

from __future__ import annotations

import numpy as np

from trueup.numerics.arrays import Ints


def assign_folds(
    labels: Ints, groups: Ints | None = None, *, folds: int = 4, seed: int = 0
) -> Ints:
    """Give each row a fold, spreading every class evenly and keeping each group whole.

    A group counts under the label of its first row. No row is ever in two folds, so a class
    with fewer groups than folds is simply absent from some.
    """
    if groups is None:
        groups = np.arange(len(labels))
    _, first, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    shuffle = np.random.default_rng(seed).permutation(len(first))
    fold_of_group = np.empty(len(first), dtype=np.intp)
    fold_of_group[np.lexsort((shuffle, labels[first]))] = np.arange(len(first)) % folds
    return fold_of_group[group_of_row]
