"""The space in which inputs and names meet."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from trueup.data.images import Images, images_from_array, images_from_cells
from trueup.errors import InputError, unknown_name
from trueup.models.encoders import TEXT_ENCODER, embed_images, embed_texts
from trueup.models.vision_language import VISION_LANGUAGE_MODEL, learned_temperature
from trueup.numerics.arrays import Floats
from trueup.ood.zero_shot.names import spoken

Modality: TypeAlias = Literal["images", "text"]

_TEXT_TEMPERATURE = 0.05  # sentence encoders are commonly trained on cosines times 20


class Space:
    """An encoder of images and texts, or of texts alone, with the way that it is given names.

    Attributes:
        modality: What the inputs are.
        encoder: A Hugging Face name or folder.
        prompt: The text of a noun, with ``{}`` in its place.
        adjective_prompt: Likewise for an adjective.
        temperature: What the encoder's cosines were divided by in training.
    """

    def __init__(self, modality: Modality, encoder: str | None, prompt: str | None) -> None:
        if modality not in ("images", "text"):
            raise unknown_name("modality", modality, ("images", "text"))
        if prompt is not None and "{}" not in prompt:
            raise InputError("The prompt needs {} where the name goes, as in 'a photo of a {}'.")
        if encoder in ("tfidf", "pixels"):
            raise InputError(f"Zero-shot detection needs a pretrained encoder, not '{encoder}'.")
        self.modality = modality
        if modality == "images":
            self.encoder = encoder or VISION_LANGUAGE_MODEL
            self.prompt, self.adjective_prompt = prompt or "a photo of a {}", "this is a {} photo"
            self.temperature = learned_temperature(self.encoder)
        else:
            self.encoder = encoder or TEXT_ENCODER
            self.prompt = self.adjective_prompt = prompt or "{}"
            self.temperature = _TEXT_TEMPERATURE

    def embed_names(self, names: Sequence[Any], *, adjectives: bool = False) -> Floats:
        """A unit vector for each name in its prompt."""
        prompt = self.adjective_prompt if adjectives else self.prompt
        return embed_texts([prompt.replace("{}", spoken(name)) for name in names], self.encoder)

    def embed(self, inputs: Any) -> Floats:
        """A unit vector for each text, image or ready embedding."""
        if isinstance(inputs, str | bytes) or not hasattr(inputs, "__len__") or not len(inputs):
            raise InputError("Pass a list or an array of inputs, with at least one in it.")
        dimensions = getattr(inputs, "ndim", 1)
        if dimensions == 2:
            return _unit_rows(np.asarray(inputs))
        if self.modality == "text":
            if isinstance(inputs, Images) or not all(isinstance(text, str) for text in inputs):
                raise InputError("Every input must be a text. For images, pass modality='images'.")
            return embed_texts(list(inputs), self.encoder)
        if dimensions > 2:
            inputs = images_from_array(np.asarray(inputs))
        elif not isinstance(inputs, Images):
            inputs = images_from_cells(pd.Series(list(inputs), dtype=object), Path())
        for row, reason in inputs.unreadable.items():
            raise InputError(
                f"Cannot read the image of row {row}: {reason}. For texts, pass modality='text'."
            )
        return embed_images(inputs, range(len(inputs)), self.encoder)


def _unit_rows(vectors: np.ndarray) -> Floats:
    if vectors.dtype.kind != "f" or not (np.isfinite(vectors).all() and vectors.any(axis=1).all()):
        raise InputError("A 2-D array is read as embeddings: finite floats, with no row of zeros.")
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
