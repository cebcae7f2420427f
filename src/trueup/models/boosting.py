"""Out-of-fold probabilities for tables, from LightGBM."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trueup.numerics.arrays import Floats, Ints

_MOST_ROUNDS = 300
_PATIENCE = 10


def boosted_probs(
    features: Floats, labels: Ints, folds: Ints, *, categorical: Sequence[int] = (), seed: int = 0
) -> Floats:
    """Score each fold with trees grown on the others.

    All folds stop at the same round, when their mean held-out loss stops falling, which also
    keeps the trees from memorising wrong labels.

    Args:
        features: (rows, columns); NaN is missing.
        labels: Class numbers from 0.
        folds: Each row's fold.
        categorical: Positions of the columns that hold category codes.
        seed: Seeds the column sampling.
    """
    import lightgbm  # slow to import, and only tables need it

    classes = int(labels.max()) + 1
    settings = {
        "objective": "binary" if classes == 2 else "multiclass",
        "num_class": 1 if classes == 2 else classes,
        "learning_rate": 0.15,
        "num_leaves": 15,
        "max_bin": 127,
        "feature_fraction_bynode": 0.6,
        "lambda_l2": 2.0,
        "max_delta_step": 4.0,
        "min_data_in_leaf": int(np.clip(len(labels) // (8 * classes), 2, 20)),
        "min_data_per_group": 10,
        "num_threads": 1 if features.size < 100_000 else 0,  # threads cost more than they save
        "deterministic": True,
        "force_col_wise": True,
        "seed": seed,
        "verbose": -1,
    }
    splits = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in np.unique(folds)]
    result = lightgbm.cv(
        settings,
        lightgbm.Dataset(features, labels, categorical_feature=list(categorical)),
        num_boost_round=_MOST_ROUNDS,
        folds=splits,
        callbacks=[lightgbm.early_stopping(_PATIENCE, verbose=False, min_delta=5e-4)],
        return_cvbooster=True,
    )
    ensemble = result["cvbooster"]
    assert isinstance(ensemble, lightgbm.CVBooster)
    probs = np.empty((len(labels), classes), np.float32)
    for booster, (_, held_out) in zip(ensemble.boosters, splits, strict=True):
        scores = np.asarray(
            booster.predict(features[held_out], num_iteration=ensemble.best_iteration)
        )
        probs[held_out] = np.column_stack([1 - scores, scores]) if classes == 2 else scores
    return probs
