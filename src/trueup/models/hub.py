"""Pretrained encoders and classifiers from Hugging Face. Needs the ``deep`` extra."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL.Image import Image

from trueup.models.preprocessing import Preprocessing
from trueup.numerics.arrays import Floats

MOST_TOKENS = 256
DINO_PIXELS = 168  # DINOv2 takes any size; this one nearly matches 224 at over twice the speed

_TEXT_BATCH = 64


def load_network(loader: str, folder: Path, dtype: torch.dtype = torch.float32) -> Any:
    """Load with one of the Auto classes. It reads only safetensors, and runs no model's code."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return getattr(transformers, loader).from_pretrained(
        folder, use_safetensors=True, trust_remote_code=False, dtype=dtype
    )


def inference_place() -> tuple[str, torch.dtype]:
    """The GPU if there is one, and bfloat16 where the hardware computes in it."""
    if torch.cuda.is_available():
        device, native = "cuda", torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        able = torch.cpu.get_capabilities()
        device, native = "cpu", bool(able.get("avx512_bf16") or able.get("amx_bf16"))
    return device, torch.bfloat16 if native else torch.float32


class HubEncoder(torch.nn.Module):
    """A network that maps a batch of texts or images to unit-length vectors."""

    loader = "AutoModel"

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.network = load_network(self.loader, folder)

    def prepare(self, items: Sequence[Any]) -> dict[str, torch.Tensor]:
        """Turn texts or images into the network's inputs."""
        raise NotImplementedError

    def for_inference(self) -> HubEncoder:
        """Move to the fastest device and precision."""
        return self.to(*inference_place()).eval()

    def finish(self, outputs: torch.Tensor) -> torch.Tensor:
        """Bring vectors to unit length."""
        return torch.nn.functional.normalize(outputs.float())

    @torch.inference_mode()
    def embed(self, items: Sequence[Any]) -> Floats:
        """The finished outputs of a batch."""
        inputs = {
            name: tensor.to(
                self.network.device, self.network.dtype if tensor.is_floating_point() else None
            )
            for name, tensor in self.prepare(items).items()
        }
        return self.finish(self(inputs)).cpu().numpy()


class TextEncoder(HubEncoder):
    """Pools token states as the model's sentence-transformers settings say, else by their mean."""

    most_tokens = MOST_TOKENS

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder, trust_remote_code=False
        )
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        self._two_towers = hasattr(self.network, "get_text_features")
        if self.network.config.is_encoder_decoder and self.loader == HubEncoder.loader:
            self.network = self.network.get_encoder()
        pooling = folder / "1_Pooling" / "config.json"
        self._first_token = pooling.exists() and json.loads(pooling.read_bytes()).get(
            "pooling_mode_cls_token"
        )

    def prepare(self, items: Sequence[str]) -> dict[str, torch.Tensor]:
        """Tokenise, keeping the start of a long text."""
        length, padding = min(self.most_tokens, self._tokenizer.model_max_length), "longest"
        if self._two_towers:
            config = self.network.config
            length = min(length, config.text_config.max_position_embeddings)
            if config.model_type != "clip":  # SigLIP pools the last position, padding or not
                padding = "max_length"
        return dict(
            self._tokenizer(
                [text[: 16 * length] for text in items],
                padding=padding,
                truncation=True,
                max_length=length,
                return_tensors="pt",
            )
        )

    def embed_all(self, texts: Sequence[str]) -> Floats:
        """As ``embed``, for any number of texts, in batches that need little padding."""
        distinct = sorted(set(texts), key=lambda text: (len(text), text))
        starts = range(0, len(distinct), _TEXT_BATCH)
        outputs = np.concatenate([self.embed(distinct[at : at + _TEXT_BATCH]) for at in starts])
        position = {text: at for at, text in enumerate(distinct)}
        return outputs[[position[text] for text in texts]]

    def forward(self, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        """One vector a text."""
        if self._two_towers:
            return self.network.get_text_features(**inputs).pooler_output
        states = self.network(**inputs).last_hidden_state.float()
        if self._first_token:
            return states[:, 0]
        mask = inputs["attention_mask"][..., None]
        return (states * mask).sum(dim=1) / mask.sum(dim=1)


class ImageEncoder(HubEncoder):
    """Uses the model's own preprocessing and pooled output."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._processor = transformers.AutoImageProcessor.from_pretrained(
            folder, backend="pil", trust_remote_code=False
        )
        self._settings: dict[str, Any] = {}
        if self.network.config.model_type.startswith("dinov2") and self.loader == HubEncoder.loader:
            self._settings = {
                "size": {"height": DINO_PIXELS, "width": DINO_PIXELS},
                "do_center_crop": False,
            }

    def prepare(self, items: Sequence[Image]) -> dict[str, torch.Tensor]:
        """Resize and normalise."""
        return {
            "pixel_values": self._processor(
                list(items), return_tensors="pt", **self._settings
            ).pixel_values
        }

    def preprocessing(self) -> Preprocessing:
        """What ``prepare`` does, for tensors."""
        return Preprocessing.of(self._processor.to_dict() | self._settings)

    def forward(self, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        """One vector an image."""
        if hasattr(self.network, "get_image_features"):
            return self.network.get_image_features(**inputs).pooler_output
        outputs = self.network(**inputs)
        # A classifier's checkpoint has no weights for a dense pooler, which would be random.
        if (
            hasattr(getattr(self.network, "pooler", None), "dense")
            or outputs.get("pooler_output") is None
        ):
            return outputs.last_hidden_state[:, 0]
        return outputs.pooler_output.flatten(1)


class FromPixels(torch.nn.Module):
    """An image encoder or classifier as a differentiable function of images in [0, 1]."""

    def __init__(self, encoder: ImageEncoder) -> None:
        super().__init__()
        self.encoder = encoder
        self.preprocessing = encoder.preprocessing().to(encoder.network.device)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """The finished outputs."""
        return self.encoder.finish(self.encoder({"pixel_values": self.preprocessing(images)}))


class _Classifying(HubEncoder):
    """Gives the logits of a checkpoint's own classification head, in place of vectors."""

    @property
    def classes(self) -> list[str] | None:
        """The names of the outputs, unless they are placeholders."""
        names = [name for _, name in sorted(self.network.config.id2label.items())]
        return None if len(names) < 2 or names[0] == "LABEL_0" else names

    def forward(self, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        """Logits."""
        return self.network(**inputs).logits

    def finish(self, outputs: torch.Tensor) -> torch.Tensor:
        """Leave logits as they are."""
        return outputs.float()


class TextClassifier(_Classifying, TextEncoder):
    """A checkpoint for sequence classification."""

    loader = "AutoModelForSequenceClassification"
    most_tokens = 512

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        if getattr(self.network.config, "pad_token_id", None) is None:
            self.network.config.pad_token_id = self._tokenizer.pad_token_id


class ImageClassifier(_Classifying, ImageEncoder):
    """A checkpoint for image classification."""

    loader = "AutoModelForImageClassification"
