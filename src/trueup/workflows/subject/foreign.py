"""The views of models from elsewhere: Hugging Face, scikit-learn, PyTorch and plain functions."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from trueup.data import Dataset, Kind
from trueup.errors import InputError, listed
from trueup.models.adapter import Predictor, adapt
from trueup.workflows.subject.inputs import (
    Pixels,
    feature_names,
    find_columns,
    texts_of,
    typed_frame,
    vectors_of,
)
from trueup.workflows.subject.views import Form, View

Arrangement = Callable[[Any], Any]


def view_foreign(model: Any, dataset: Dataset, size: int | None) -> View:
    """See a data set in each way that the model might take it."""
    if (hub := sys.modules.get("trueup.models.hub")) and isinstance(model, hub.HubEncoder):
        return _hub(model, dataset, size, is_text=isinstance(model, hub.TextEncoder))
    names = getattr(model, "feature_names_in_", None)
    if names is not None and str(names[0]) == "Column_0":  # LightGBM's names for an array
        names = None
    form: Form
    inputs: Any
    arrangements: dict[str, Arrangement] = {"": _unchanged}
    if dataset.images is not None:
        form, inputs = "images", Pixels.of(dataset, size)
        arrangements = _image_arrangements(inputs.shape[0], eight_bit=inputs.exact is None)
    elif dataset.embeddings is not None:
        form, inputs = "embeddings", vectors_of(dataset, names)
    elif _takes_text(model, dataset, names):
        form, inputs = "text", texts_of(dataset)
        if names is not None:
            arrangements = {"": lambda texts: pd.DataFrame({names[0]: texts})}
    else:
        form, inputs = "table", _frame(model, dataset, names)
        arrangements = _table_arrangements(model, inputs, names)
    attempts = {
        name: partial(_adapt, model, arrange, dataset.labels.classes)
        for name, arrange in arrangements.items()
    }
    kinds = {column.name: column.kind for column in dataset.columns}
    return View(form, inputs, dict(attempts), kinds)


def _hub(model: Any, dataset: Dataset, size: int | None, *, is_text: bool) -> View:
    from trueup.models.differentiable import adapt_network
    from trueup.models.hub import FromPixels

    def attempt(sample: Any) -> Predictor:
        found = (
            adapt(model.embed_all, sample) if is_text else adapt_network(FromPixels(model), sample)
        )
        return replace(found, classes=model.classes)

    if is_text:
        return View("text", texts_of(dataset), {"": attempt}, pretrained=True)
    return View("images", Pixels.of(dataset, size, eight_bit=True), {"": attempt}, pretrained=True)


def _adapt(model: Any, arrange: Arrangement, classes: list[Any], sample: Any) -> Predictor:
    """The predictor of a model that takes ``arrange(batch)``."""
    given = arrange(sample)
    if "torch" in sys.modules and callable(model) and isinstance(given, np.ndarray):
        from trueup.models.differentiable import adapt_network, takes_tensors

        if takes_tensors(model, given):
            if isinstance(sample, np.ndarray):
                return adapt_network(model, sample, arrange)
            return _arranged(adapt_network(model, given), arrange)
    return _arranged(adapt(_in_eval_mode(model), given, classes), arrange)


def _arranged(inner: Predictor, arrange: Arrangement) -> Predictor:
    decide, stated = inner.decide, inner.stated
    return Predictor(
        lambda batch: inner.logits(arrange(batch)),
        inner.classes,
        (lambda batch: decide(arrange(batch))) if decide else None,
        stated=(lambda batch: stated(arrange(batch))) if stated else None,
        has_probabilities=inner.has_probabilities,
    )


def _in_eval_mode(model: Any) -> Any:
    """A module that takes texts or frames, as a function that leaves it as it was."""
    torch = sys.modules.get("torch")
    if not (torch and isinstance(model, torch.nn.Module)):
        return model
    from trueup.models.lending import class_logits, frozen

    def scores(batch: Any) -> Any:
        with frozen(model, torch.device("cpu")), torch.no_grad():
            return class_logits(model(batch)).float()

    return scores


def _takes_text(model: Any, dataset: Dataset, names: Any) -> bool:
    if names is not None:
        return len(names) == 1 and dataset.texts is not None
    steps = getattr(getattr(model, "best_estimator_", model), "steps", None)
    return dataset.texts is not None or bool(steps and hasattr(steps[0][1], "build_analyzer"))


def _frame(model: Any, dataset: Dataset, names: Any) -> pd.DataFrame:
    chosen = feature_names(dataset) if names is None else find_columns(names, dataset.cells)
    if not chosen:
        raise InputError("The data has no features to give to the model.")
    if (expected := getattr(model, "n_features_in_", len(chosen))) != len(chosen):
        ids = [column.name for column in dataset.columns if column.kind == Kind.ID]
        raise InputError(
            f"The model takes {expected} unnamed columns, but the data has {len(chosen)}: "
            f"{listed(chosen, 20)}. Leave some out with --ignore"
            + (
                f", or add those read as ids ({listed(ids)}) with --kind NAME=number."
                if ids
                else "."
            )
        )
    return typed_frame(dataset, chosen)


def _table_arrangements(model: Any, frame: Any, names: Any) -> dict[str, Arrangement]:
    words = [name for name, kind in frame.dtypes.items() if kind.kind == "O"]

    def named(batch: pd.DataFrame) -> pd.DataFrame:
        return batch if names is None else batch.set_axis(list(names), axis=1)

    def categorised(batch: pd.DataFrame) -> pd.DataFrame:
        return named(batch.astype({name: frame[name].astype("category").dtype for name in words}))

    def numbers(batch: pd.DataFrame) -> np.ndarray:
        if words:
            raise InputError(f"The model takes numbers, but {listed(words)} hold other things.")
        return batch.to_numpy(np.float64, na_value=np.nan)

    as_array: dict[str, Arrangement] = {"the columns as an array, in the file's order": numbers}
    if hasattr(model, "forward") or (names is None and hasattr(model, "classes_") and not words):
        return as_array | {"a frame": named}
    return {"": named, "texts as pandas categories": categorised} | as_array


def _image_arrangements(channels: int, *, eight_bit: bool) -> dict[str, Arrangement]:
    """These work on arrays and tensors alike."""

    def last(images: Any) -> Any:
        return images.swapaxes(1, 2).swapaxes(2, 3)

    ways: dict[str, Arrangement] = {
        "": _unchanged,
        "flattened images": lambda images: last(images).reshape(len(images), -1),
        "images with their channels last": last,
    }
    if channels == 1:
        ways["images without a channel axis"] = lambda images: images[:, 0]
        ways["grey images as RGB"] = lambda images: images[:, [0, 0, 0]]
    else:
        ways["images flattened channel by channel"] = lambda images: images.reshape(len(images), -1)
    return ways | {
        f"{name or 'images'}, from 0 to 255": lambda images, way=way: 255 * way(images)
        for name, way in ways.items()
        if eight_bit
    }


def _unchanged(batch: Any) -> Any:
    return batch
