"""What a CLIP or SigLIP model has beyond its two encoders, which ``encoders`` runs."""

from __future__ import annotations

import math

from safetensors import safe_open

from trueup.data.files import reading
from trueup.errors import InputError, require_deep
from trueup.models.encoders import model_folder

VISION_LANGUAGE_MODEL = "google/siglip-base-patch16-224"


def learned_temperature(name: str) -> float:
    """What the model divides an image's cosine with a text by. The network is not loaded."""
    require_deep(f"Matching images with names by '{name}'")
    for path in sorted(model_folder(name).glob("model*.safetensors")):
        with reading(path), safe_open(path, "pt") as weights:
            if "logit_scale" in weights.keys():  # noqa: SIM118 (not a dict)
                return math.exp(-float(weights.get_tensor("logit_scale")))
    raise InputError(
        f"'{name}' is not a model of the CLIP or SigLIP kind with safetensors weights, so it "
        f"cannot match images with names. One that can: {VISION_LANGUAGE_MODEL}."
    )
