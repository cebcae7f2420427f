"""One view of any classifier: scores for a batch of inputs."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from trueup.data.labels import class_positions
from trueup.data.matrices import as_array
from trueup.errors import InputError, listed
from trueup.numerics.arrays import Floats, Ints
from trueup.numerics.likelihood import softmax

_LEAST_PROBABILITY = 1e-300
_LOWEST_SCORE = -1e6  # stands for minus infinity, which cannot be subtracted from itself


@dataclass(frozen=True)
class Predictor:
    """A classifier of any kind. A batch is a frame, a list of texts or an array.

    Attributes:
        logits: From a batch to (rows, classes) scores on a logarithmic scale.
        classes: What each column stands for, if the model says.
        decide: From a batch to the model's own choice of columns, where it has a way to choose.
        network: The same function of arrays as a ``torch.nn.Module``, if it has gradients.
        stated: From a batch to an estimator's own probabilities, which ``logits`` need not match.
        has_probabilities: False for a model that gives only classes or margins.
    """

    logits: Callable[[Any], Floats]
    classes: list[Any] | None = None
    decide: Callable[[Any], Ints] | None = None
    network: Any = None
    stated: Callable[[Any], Floats] | None = None
    has_probabilities: bool = True

    def scores(self, batch: Any) -> Floats:
        """The logits, all finite."""
        scores = np.asarray(self.logits(batch), np.float64)
        if not np.isfinite(scores).all():
            if (faulty := ~(scores < np.inf).all(axis=1)).any():
                raise InputError(
                    f"The model's output is NaN or infinite for {faulty.sum():,} of "
                    f"{len(scores):,} inputs, so it cannot be judged. Check its weights, and "
                    "whether it divides by zero or cannot take missing values."
                )
            scores = scores.clip(min=_LOWEST_SCORE)
        return scores

    def probabilities(self, batch: Any) -> Floats:
        """(rows, classes), if the model ``has_probabilities``."""
        return self.stated(batch) if self.stated else softmax(self.scores(batch))

    def predict(self, batch: Any) -> Ints:
        """The column of the class that the model gives to each row."""
        return self.decide(batch) if self.decide else self.scores(batch).argmax(axis=1)


def adapt(model: Any, sample: Any, classes: Sequence[Any] | None = None) -> Predictor:
    """Wrap a scikit-learn estimator or a function.

    Args:
        model: A function may return logits, probabilities, one of either for the second of two
            classes, or labels.
        sample: A batch, which shows what the model returns.
        classes: The labels that may be returned, by a model that gives no scores.
    """
    if hasattr(model, "predict_proba") or hasattr(model, "predict"):
        return _from_estimator(model, sample, classes)
    if not callable(model):
        raise InputError(f"A {type(model).__name__} is not a model: it cannot predict.")
    return _from_function(model, sample, classes)


def take(inputs: Any, rows: Ints) -> Any:
    """Some rows of a batch."""
    if isinstance(inputs, pd.DataFrame):
        return inputs.iloc[rows].reset_index(drop=True)
    return [inputs[row] for row in rows] if isinstance(inputs, list) else inputs[rows]


def class_columns(labels: Any, classes: Sequence[Any]) -> Ints:
    """The position of each label among ``classes``, however it is spelt."""
    codes, distinct = pd.factorize(np.asarray(labels), use_na_sentinel=False)
    found = class_positions(distinct, classes)
    if (found < 0).any():
        strange = distinct[found.argmin()]
        raise InputError(f"The label '{strange}' is not among the classes {listed(classes)}.")
    return found[codes]


def run(function: Callable[[Any], Any], batch: Any) -> np.ndarray:
    """Call the user's model, and report its failure as bad input."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they would repeat for every batch
            output = function(batch)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # the user's code may raise anything
        reason = (str(error).strip().splitlines() or [""])[-1 if "Traceback" in str(error) else 0]
        raise InputError(f"The model failed: {type(error).__name__}: {reason}") from error
    array = as_array(output, "model's outputs")
    if array.ndim not in (1, 2) or len(array) != len(batch):
        raise InputError(
            f"The model returned shape {array.shape} for {len(batch):,} inputs. A classifier "
            "returns a score for each row and class."
        )
    return array


def are_probabilities(output: np.ndarray) -> bool:
    """Whether scores are distributions over classes, or one probability a row."""
    scores = output.reshape(len(output), -1)
    sums_fit = scores.shape[1] == 1 or np.allclose(scores.sum(axis=1), 1, atol=1e-3)
    return bool(sums_fit and scores.min() >= 0 and scores.max() <= 1)


def _as_logits(output: np.ndarray, probabilities: bool) -> Floats:
    scores = output.reshape(len(output), -1).astype(np.float64)
    if scores.shape[1] == 1:
        scores = np.hstack([1 - scores if probabilities else np.zeros_like(scores), scores])
    return np.log(scores.clip(min=_LEAST_PROBABILITY)) if probabilities else scores


def _from_function(
    function: Callable[[Any], Any], sample: Any, classes: Sequence[Any] | None
) -> Predictor:
    output = run(function, sample)
    if output.dtype.kind in "fiu" and (output.dtype.kind == "f" or output.size > len(output)):
        probabilities = are_probabilities(output)
        return Predictor(lambda batch: _as_logits(run(function, batch), probabilities))
    if classes is None or output.size > len(output):
        raise InputError("The model must return a number for each row and class.")
    named = list(classes)

    def votes(batch: Any) -> Floats:
        labels = run(function, batch).ravel()
        flags = labels.dtype == bool and not isinstance(named[0], bool)
        return np.eye(len(named))[labels.astype(int) if flags else class_columns(labels, named)]

    return Predictor(votes, named, has_probabilities=False)


def _from_estimator(model: Any, sample: Any, classes: Sequence[Any] | None) -> Predictor:
    if not hasattr(model, "classes_"):
        if hasattr(model, "__sklearn_tags__"):
            raise InputError(f"This {type(model).__name__} is not a fitted classifier.")
        return _from_function(
            getattr(model, "predict_proba", None) or model.predict, sample, classes
        )
    named = np.asarray(model.classes_).tolist()
    if not hasattr(model, "predict"):
        return replace(_from_function(model.predict_proba, sample, named), classes=named)

    def decide(batch: Any) -> Ints:
        return class_columns(run(model.predict, batch).ravel(), named)

    stated = partial(run, model.predict_proba) if hasattr(model, "predict_proba") else None
    predictor = partial(
        Predictor, classes=named, decide=decide, stated=stated, has_probabilities=bool(stated)
    )
    chosen, guide = decide(sample), None
    last = model.steps[-1][1] if hasattr(model, "steps") else model
    own_threshold = hasattr(last, "best_threshold_") or getattr(last, "threshold", "auto") != "auto"
    for method in ("decision_function", "predict_proba"):  # the first does not saturate
        if hasattr(model, method):

            def logits(batch: Any, method: str = method) -> Floats:
                return _as_logits(run(getattr(model, method), batch), method == "predict_proba")

            scores = Predictor(logits).scores(sample)
            if scores.shape[1] == len(named):
                if not own_threshold and np.array_equal(scores.argmax(axis=1), chosen):
                    return predictor(logits)
                guide = logits

    def overruled(batch: Any) -> Floats:
        """For a model with a threshold of its own: its choice leads, and its scores guide."""
        votes = np.eye(len(named))[decide(batch)]
        return votes if guide is None else votes + np.arctan(guide(batch)) / np.pi

    return predictor(overruled)
