"""The view of a model that ``fit`` trained, with gradients wherever its parts have them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from trueup.data import Column, Dataset, Kind
from trueup.data.cells import tidy
from trueup.data.columns import read_column
from trueup.errors import InputError, require_deep
from trueup.models.adapter import Predictor, class_columns
from trueup.models.encoders import THUMBNAIL, load_encoder, model_folder
from trueup.models.linear import Dense
from trueup.models.tabular import TableEncoder
from trueup.models.vectors import VectorScaler
from trueup.models.words import WordEncoder
from trueup.numerics.arrays import Floats, Ints
from trueup.workflows.features import Encoded
from trueup.workflows.fitting.classifiers import Classifier, ConvNet, FineTuned, logits_of
from trueup.workflows.model import Model
from trueup.workflows.subject.inputs import (
    Pixels,
    find_columns,
    texts_of,
    typed_numbers,
    vectors_of,
)
from trueup.workflows.subject.views import View


def view_fitted(model: Model, dataset: Dataset, size: int | None) -> View:
    """See a data set as the model's own featuriser does, without its cache."""
    encoder = model.featuriser.encoder
    if isinstance(model.classifier, ConvNet):
        return _small_network(model, model.classifier, dataset, size)
    if isinstance(encoder, TableEncoder):
        return _table(model, encoder, dataset)
    if isinstance(encoder, VectorScaler):
        return _embeddings(model, encoder, dataset)
    if model.featuriser.modality == "text":
        return _text(model, dataset)
    return _images(model, dataset, size)


def _table(model: Model, encoder: TableEncoder, dataset: Dataset) -> View:
    decimal = dataset.decimal or "."
    if dataset.embeddings is not None and not len(dataset.cells.columns):
        dataset = replace(dataset, cells=pd.DataFrame(dataset.embeddings).rename(columns=str))
    names = find_columns(encoder.kinds, dataset.cells)
    kinds = dict(zip(names, map(Kind, encoder.kinds.values()), strict=True))
    frame = pd.DataFrame(
        {
            name: typed_numbers(read_column(cells, Kind.NUMBER, decimal))
            if kinds[name] == Kind.NUMBER
            else cells
            for name, cells in ((name, dataset.cells[name]) for name in dataset.cells)
            if name in kinds
        }
    )

    readers = {name: _reader(frame[name], kinds[name]) for name in names}

    def logits(batch: pd.DataFrame) -> Floats:
        table = encoder.encode([read(batch[name]) for name, read in readers.items()])
        return _logits(model, Encoded(dataset, table.points, table))

    def decide(batch: pd.DataFrame) -> Ints:
        named = batch[names].set_axis(list(encoder.kinds), axis=1)
        return class_columns(model.predict(named), model.classes)

    return View("table", frame, {"": lambda _: Predictor(logits, model.classes, decide)}, kinds)


def _reader(known: pd.Series, kind: Kind) -> Callable[[pd.Series], Column]:
    """Converts batches of a column; the cells in ``known`` are converted only once."""
    name = str(known.name)
    if kind == Kind.NUMBER:
        return lambda cells: Column(name, kind, cells.astype("float64"))
    distinct = pd.Index(known.unique())
    column = read_column(pd.Series(distinct, name=name), kind)

    def read(cells: pd.Series) -> Column:
        codes, present = pd.factorize(cells, use_na_sentinel=False)
        positions = distinct.get_indexer(pd.Index(present))
        if (positions < 0).any():
            return read_column(cells, kind)
        return replace(column, values=column.values.take(positions[codes]))

    return read


def _embeddings(model: Model, scaler: VectorScaler, dataset: Dataset) -> View:
    vectors = vectors_of(dataset, model.featuriser.dimensions)
    if vectors.shape[1] != len(scaler.scale):
        raise InputError(
            f"The model was trained on {len(scaler.scale)} numbers a row, but this data has "
            f"{vectors.shape[1]}."
        )
    network, head = None, _dense_head(model)
    if head and len(head.weights) > 1:  # a linear head needs no gradients, and so no PyTorch
        require_deep("Taking gradients through a head with a hidden layer")
        from trueup.models.differentiable import dense_network

        first = head.weights[0] / scaler.scale[:, None]
        biases = [head.biases[0] - scaler.median @ first, *head.biases[1:]]
        network = dense_network(Dense([first, *head.weights[1:]], biases))

    def logits(batch: Floats) -> Floats:
        return _logits(model, Encoded(dataset, scaler.encode(batch)))

    predictor = Predictor(logits, model.classes, network=network)
    return View("embeddings", vectors, {"": lambda _: predictor})


def _text(model: Model, dataset: Dataset) -> View:
    featuriser, encoder = model.featuriser, model.featuriser.encoder
    embed = encoder.embed if isinstance(encoder, WordEncoder) else _hub_encoder(model).embed_all

    def logits(batch: list[str]) -> Floats:
        texts = tidy(pd.Series(batch)).fillna("")
        phrases = featuriser.encode_phrases(replace(dataset, texts=texts))
        return _logits(model, Encoded(dataset, embed(texts.tolist()), phrases=phrases))

    return View(
        "text",
        texts_of(dataset, featuriser.column),
        {"": lambda _: Predictor(logits, model.classes)},
        pretrained=isinstance(encoder, str),
    )


def _images(model: Model, dataset: Dataset, size: int | None) -> View:
    pixels = Pixels.of(dataset, size, eight_bit=True)
    require_deep("Taking gradients through a model of images")
    from torch import nn

    from trueup.models import differentiable
    from trueup.models.preprocessing import Thumbnails

    if plain := model.featuriser.encoder == "pixels":
        body: nn.Module = Thumbnails(THUMBNAIL)
    else:
        from trueup.models.hub import FromPixels

        body = FromPixels(_hub_encoder(model))
    head = (
        differentiable.dense_network(dense)
        if (dense := _dense_head(model))
        else differentiable.Differenced(lambda points: _logits(model, Encoded(dataset, points)))
    )
    network = differentiable.on_best_device(nn.Sequential(body, head))
    return View("images", pixels, {"": partial(_adapt, model, network)}, pretrained=not plain)


def _small_network(model: Model, classifier: ConvNet, dataset: Dataset, size: int | None) -> View:
    """It has a size of its own, and stays one chain of layers."""
    _, height, width = classifier.shape
    if size is not None and (size, size) != (height, width):
        raise InputError(f"This model takes {height} by {width} pixels, so leave out --size.")
    given = Pixels.of(dataset, None, eight_bit=True)
    pixels = classifier.pixels(dataset, classifier.shape)
    pixels = replace(pixels, resized=given.resized or given.shape[1:] != (height, width))
    layers = classifier.network
    from torch import nn

    from trueup.models.differentiable import linear_layer

    sharpness = model.sharpness
    calibration = linear_layer(sharpness * np.eye(len(model.classes)), sharpness * model.offsets)
    attempt = partial(_adapt, model, nn.Sequential(*layers, calibration))
    return View("images", pixels, {"": attempt})


def _adapt(model: Model, network: Any, sample: Floats) -> Predictor:
    from trueup.models.differentiable import adapt_network

    return replace(adapt_network(network, sample), classes=model.classes)


def _hub_encoder(model: Model) -> Any:
    if isinstance(model.classifier, FineTuned):
        return model.classifier.network.encoder.eval()
    name = str(model.featuriser.encoder)
    require_deep(f"The encoder '{name}'")
    if model.featuriser.modality == "text":
        return load_encoder("text", name, model_folder(name)).for_inference()
    return load_encoder("image", name, model_folder(name)).eval()  # gradients need full precision


def _logits(model: Model, encoded: Encoded) -> Floats:
    """The calibrated scores of rows that have been through the encoder."""
    logits = logits_of(_head(model), encoded, np.arange(len(encoded.points)))
    return (logits + model.offsets) * model.sharpness


def _head(model: Model) -> Classifier:
    head = model.classifier
    return head.network.dense_head() if isinstance(head, FineTuned) else head


def _dense_head(model: Model) -> Dense | None:
    """The head with the calibration folded into its last layer, if it is only dense layers."""
    if not isinstance(head := _head(model), Dense):
        return None
    last = head.weights[-1] * model.sharpness, (head.biases[-1] + model.offsets) * model.sharpness
    return Dense([*head.weights[:-1], last[0]], [*head.biases[:-1], last[1]])
