"""A model and the rows as it takes them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from trueup.data import Kind
from trueup.models.adapter import Predictor

Form: TypeAlias = Literal["table", "text", "images", "embeddings"]
Attempt: TypeAlias = Callable[[Any], Predictor]


@dataclass(frozen=True)
class View:
    """How a kind of model sees a data set.

    Attributes:
        form: What a batch holds: a frame, texts, (rows, channels, height, width) pixels or vectors.
        inputs: Every row, for :func:`trueup.models.adapter.take`.
        attempts: Ways to make the predictor from a sample batch, the likeliest first. Each has a
            name that completes "The model was given", unless there is nothing to say.
        kinds: What each column of a table holds.
        pretrained: Whether each query goes through a large network.
    """

    form: Form
    inputs: Any
    attempts: dict[str, Attempt]
    kinds: dict[str, Kind] = field(default_factory=dict)
    pretrained: bool = False
