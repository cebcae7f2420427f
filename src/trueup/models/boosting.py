"""LightGBM for tables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from trueup.numerics.arrays import Floats, Ints
from trueup.numerics.likelihood import softmax

_MOST_ROUNDS = 300
_PATIENCE = 10
_LEAST_WEIGHT = 0.02


@dataclass(frozen=True)
class Trees:
    """Boosted trees, in LightGBM's text format."""

    text: str

    @cached_property
    def booster(self) -> Any:
        """The parsed trees."""
        import lightgbm  # slow to import, and only tables need it

        return lightgbm.Booster(model_str=self.text)

    def logits(self, cells: Floats) -> Floats:
        """(rows, classes)."""
        return _logits(self.booster, cells)


def boosted_probs(
    features: Floats, labels: Ints, folds: Ints, *, categorical: Sequence[int] = (), seed: int = 0
) -> Floats:
    """Score each fold with trees grown on the others.

    All folds stop at the same round, when their mean held-out loss stops falling, which also
    keeps the trees from memorising wrong labels.

    Args:
        features: (rows, columns); NaN is missing.
        labels: Class numbers from 0; a row with -1 is scored but never learnt from.
        folds: Each row's fold.
        categorical: Positions of the columns that hold category codes.
        seed: Seeds the column sampling.
    """
    import lightgbm

    classes = int(labels.max()) + 1
    known, parts = labels >= 0, [folds == k for k in np.unique(folds)]
    splits = [(np.flatnonzero(known & ~part), np.flatnonzero(known & part)) for part in parts]
    ensemble = lightgbm.cv(
        _settings(features[known], classes, seed),
        lightgbm.Dataset(features, labels.clip(min=0), categorical_feature=list(categorical)),
        num_boost_round=_MOST_ROUNDS,
        folds=splits,
        callbacks=[lightgbm.early_stopping(_PATIENCE, verbose=False, min_delta=5e-4)],
        return_cvbooster=True,
    )["cvbooster"]
    assert isinstance(ensemble, lightgbm.CVBooster)
    probs = np.empty((len(labels), classes), np.float32)
    for booster, part in zip(ensemble.boosters, parts, strict=True):
        probs[part] = softmax(_logits(booster, features[part], ensemble.best_iteration))
    return probs


def grow_trees(
    features: Floats,
    targets: Floats,
    *,
    rounds: int | None = None,
    validation: tuple[Floats, Floats] | None = None,
    categorical: Sequence[int] = (),
    seed: int = 0,
) -> tuple[Trees, int]:
    """Fit (rows, classes) soft targets for ``rounds``, or until ``validation`` stops improving.

    Returns the trees and the number of rounds.
    """
    import lightgbm

    def weighted(cells: Floats, soft: Floats) -> Any:
        rows, labels = np.nonzero(soft > _LEAST_WEIGHT)  # a row once for each class it may have
        return lightgbm.Dataset(
            cells[rows], labels, weight=soft[rows, labels], categorical_feature=list(categorical)
        )

    booster = lightgbm.train(
        _settings(features, targets.shape[1], seed) | {"learning_rate": 0.1},
        weighted(features, targets),
        num_boost_round=rounds or 2 * _MOST_ROUNDS,
        valid_sets=[weighted(*validation)] if validation else [],
        callbacks=[lightgbm.early_stopping(2 * _PATIENCE, verbose=False)] if validation else [],
        keep_training_booster=True,  # else it is written out and parsed once more
    )
    return Trees(booster.model_to_string()), booster.best_iteration or booster.current_iteration()


def _logits(booster: Any, cells: Floats, rounds: int | None = None) -> Floats:
    scores = np.asarray(booster.predict(cells, raw_score=True, num_iteration=rounds), np.float32)
    return scores if scores.ndim == 2 else np.column_stack([np.zeros_like(scores), scores])


def _settings(features: Floats, classes: int, seed: int) -> dict[str, Any]:
    return {
        "objective": "binary" if classes == 2 else "multiclass",
        "num_class": 1 if classes == 2 else classes,
        "learning_rate": 0.15,
        "num_leaves": 15,
        "max_bin": 127,
        "feature_fraction_bynode": 0.6,
        "lambda_l2": 2.0,
        "max_delta_step": 4.0,
        "min_data_in_leaf": int(np.clip(len(features) // (8 * classes), 2, 20)),
        "min_data_per_group": 10,
        "num_threads": 1 if features.size < 100_000 else 0,  # threads cost more than they save
        "deterministic": True,
        "force_col_wise": True,
        "seed": seed,
        "verbose": -1,
    }
