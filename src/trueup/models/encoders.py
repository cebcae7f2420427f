"""Embed texts and images, through the cache."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from trueup.data.files import reading
from trueup.data.images import Images
from trueup.errors import InputError, require_deep
from trueup.models.cache import open_cache
from trueup.numerics.arrays import Floats
from trueup.progress import progress_bar

TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
IMAGE_ENCODER = "facebook/dinov2-small"

THUMBNAIL = 16
"""The side of an image to the ``pixels`` encoder."""

_BATCH = 32
_RECIPE = 1  # raise when hub.py changes the vectors, so that cached ones are not reused
_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "model*.safetensors"]


def embed_texts(texts: Sequence[str], encoder: str = TEXT_ENCODER) -> Floats:
    """Embed texts with a Hugging Face name or folder."""
    digests = [hashlib.sha256(text.encode()).digest() for text in texts]
    longest_first = np.argsort([-len(text) for text in texts], kind="stable")  # pads the least
    return _embed(
        "text", encoder, {digests[row]: row for row in longest_first}, digests, texts.__getitem__
    )


def embed_images(images: Images, rows: Sequence[int], encoder: str = IMAGE_ENCODER) -> Floats:
    """Embed readable images with a Hugging Face name or folder, or as their own ``"pixels"``."""
    if encoder == "pixels":
        small = (images.open(row, THUMBNAIL).resize((THUMBNAIL, THUMBNAIL)) for row in rows)
        return np.stack([np.asarray(image).ravel() for image in small]).astype(np.float32) / 255
    all_digests = images.digests
    digests = [all_digests[row] or b"" for row in rows]
    return _embed(
        "image",
        encoder,
        dict(zip(digests, rows, strict=True)),
        digests,
        lambda row: images.open(row, 256),
    )


def _embed(
    kind: Literal["text", "image"],
    encoder: str,
    row_of: dict[bytes, int],
    digests: list[bytes],
    load: Callable[[int], Any],
) -> Floats:
    """Embed what the cache lacks of ``row_of``, in its order; return a vector for each digest."""
    plain = "tfidf" if kind == "text" else "pixels"
    if encoder in ("tfidf", "pixels"):
        raise InputError(f"The encoder '{encoder}' is not for {kind}s; '{plain}' is.")
    otherwise = f"(or do without a pretrained model, less accurately: --encoder {plain})."
    require_deep(f"Embedding {kind}s with '{encoder}'", otherwise)
    folder = model_folder(encoder)
    with open_cache(f"{kind}-{_fingerprint(folder)}") as cache:
        vectors = {digest: found for digest in row_of if (found := cache.get(digest)) is not None}
        missing = [digest for digest in row_of if digest not in vectors]
        if missing:
            with progress_bar(f"Embedding {kind}s", len(row_of), len(vectors)) as advance:
                network = load_encoder(kind, encoder, folder).for_inference()
                for start in range(0, len(missing), _BATCH):
                    batch = missing[start : start + _BATCH]
                    embedded = network.embed([load(row_of[digest]) for digest in batch])
                    cache.put(batch, embedded)
                    vectors.update(zip(batch, embedded, strict=True))
                    advance(len(batch))
    return np.stack([vectors[digest] for digest in digests])


def model_folder(encoder: str, role: str = "encoder") -> Path:
    """The folder of a model, downloading it if it is a hub name that is not on disk yet."""
    if Path(encoder).is_dir():
        return Path(encoder).resolve()
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    try:
        with disable_progress_bars(), progress_bar(f"Fetching {encoder}", None):
            return Path(snapshot_download(encoder, allow_patterns=_FILES))
    except Exception as error:  # the hub client and its HTTP library share no base class
        raise InputError(
            f"The {role} '{encoder}' is neither a folder nor a model that could be fetched from "
            f"Hugging Face ({str(error).strip().splitlines()[0]})"
        ) from error


def load_encoder(kind: Literal["text", "image"], name: str, folder: Path) -> Any:
    """Load a :class:`~trueup.models.hub.HubEncoder`, which imports PyTorch."""
    from trueup.models.hub import ImageEncoder, TextEncoder

    try:
        return (TextEncoder if kind == "text" else ImageEncoder)(folder)
    except Exception as error:  # as above, for transformers and safetensors
        reason = str(error).strip().splitlines()[0]
        raise InputError(f"Cannot load '{name}' as an encoder of {kind}s: {reason}") from error


def load_classifier(name: str) -> Any:
    """Load a Hugging Face classifier of texts or images, by name or folder."""
    require_deep(f"The Hugging Face model '{name}'")
    folder = model_folder(name, "model")
    with reading(config := folder / "config.json"):
        kinds = " ".join(json.loads(config.read_bytes()).get("architectures") or ["bare network"])
    if "ForSequenceClassification" not in kinds and "ForImageClassification" not in kinds:
        raise InputError(
            f"'{name}' is a {kinds}, not a classifier of texts or images. To train one on top of "
            f"it, run: trueup fit DATA --encoder {name} --out MODEL"
        )
    from trueup.models.differentiable import on_best_device
    from trueup.models.hub import ImageClassifier, TextClassifier

    try:
        classifier = (TextClassifier if "ForSequence" in kinds else ImageClassifier)(folder)
    except Exception as error:  # as above
        reason = str(error).strip().splitlines()[0]
        raise InputError(f"Cannot load the classifier '{name}': {reason}") from error
    return on_best_device(classifier).eval()


def _fingerprint(folder: Path) -> str:
    """Changes whenever the model's files do."""
    files = sorted({file for pattern in _FILES for file in folder.glob(pattern)})
    state = [
        _RECIPE,
        *((str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files),
    ]
    return hashlib.sha256(repr(state).encode()).hexdigest()[:24]
