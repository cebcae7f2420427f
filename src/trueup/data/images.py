"""Images from files, bytes or arrays, decoded one at a time."""

from __future__ import annotations

import hashlib
import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageOps, UnidentifiedImageError

from trueup.errors import InputError
from trueup.numerics.parallel import thread_map

SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".avif",
    ".ppm",
    ".pgm",
    ".heic",
)
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")


@dataclass(frozen=True)
class Images:
    """One image for each row: a path, encoded bytes, a PIL image or an 8-bit array.

    Attributes:
        sources: Those images.
        array: If they came as one array, its own values, as (rows, channels, height, width).
    """

    sources: Sequence[Any]
    array: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.sources)

    def open(self, row: int, at_least: int) -> Image.Image:
        """Decode to upright 8-bit RGB. A large JPEG may shrink, down to ``at_least`` pixels."""
        source = self.sources[row]
        if isinstance(source, np.ndarray):
            return _as_rgb(Image.fromarray(source))
        if isinstance(source, Image.Image):
            return _as_rgb(source)
        if source is None:
            raise ValueError("the cell is empty")
        with Image.open(
            io.BytesIO(source) if isinstance(source, bytes) else source, formats=_FORMATS
        ) as image:
            image.draft("RGB", (at_least, at_least))
            return _as_rgb(ImageOps.exif_transpose(image))

    def name(self, row: int) -> str:
        """The file's path, or the row if there is no file."""
        source = self.sources[row]
        return str(source) if isinstance(source, Path) else f"row {row}"

    def is_unreadable(self, row: int) -> bool:
        """Whether the image cannot be decoded."""
        return isinstance(self._scan[row], str)

    @property
    def digests(self) -> list[bytes | None]:
        """A hash of each image's content; None where it is unreadable."""
        return [result if isinstance(result, bytes) else None for result in self._scan]

    @property
    def unreadable(self) -> dict[int, str]:
        """By row, why the image cannot be decoded."""
        return {row: result for row, result in enumerate(self._scan) if isinstance(result, str)}

    @cached_property
    def _scan(self) -> list[bytes | str]:
        with warnings.catch_warnings():
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            blocks = np.array_split(np.arange(len(self)), 64)
            scanned = thread_map(lambda rows: [self._digest_or_fault(row) for row in rows], blocks)
        return [result for block in scanned for result in block]

    def _digest_or_fault(self, row: int) -> bytes | str:
        source = self.sources[row]
        try:
            image = self.open(row, 16)
            content = source.read_bytes() if isinstance(source, Path) else source
        except UnidentifiedImageError:
            return "not an image in a known format"
        except Exception as error:  # decoders raise many types on damaged files
            return getattr(error, "strerror", None) or str(error)
        if not isinstance(content, bytes):
            content = str(image.size).encode() + image.tobytes()
        return hashlib.sha256(content).digest()


def images_from_cells(cells: pd.Series, folder: Path) -> Images:
    """Images from a table column of bytes, PIL images, or paths relative to ``folder``."""

    def source(cell: Any) -> Any:
        if isinstance(cell, dict):  # the layout of Hugging Face data sets
            cell = cell.get("bytes") or cell.get("path")
        if isinstance(cell, str | Path):
            return folder / str(cell).strip().replace("\\", "/") if str(cell).strip() else None
        return cell if isinstance(cell, bytes | Image.Image | np.ndarray) else None

    return Images([source(cell) for cell in cells])


def images_from_array(array: np.ndarray) -> Images:
    """Images from (rows, height, width), with 1, 3 or 4 channels second or last."""
    if array.ndim == 4 and array.shape[3] not in (1, 3, 4):
        array = np.moveaxis(array, 1, 3)
    if array.ndim > 4 or (array.ndim == 4 and array.shape[3] not in (1, 3, 4)):
        raise InputError(
            f"An array of images needs 1, 3 or 4 channels; this has shape {array.shape}."
        )
    given = np.moveaxis(array, 3, 1) if array.ndim == 4 else array[:, None]
    if array.ndim == 4 and array.shape[3] == 1:
        array = array[..., 0]
    if array.dtype != np.uint8:
        low, high = min(float(array.min()), 0), float(array.max())
        if not np.isfinite(high - low):
            raise InputError("The images hold NaN or infinite values.")
        array = ((array - low) * (255 / ((high - low) or 1))).round().astype(np.uint8)
    return Images(list(array), given)


def list_images(folder: Path) -> tuple[list[Path], list[Path]]:
    """The images under a folder in sorted order, and its other files. Hidden ones are skipped."""
    files = [
        path
        for entry in sorted(folder.iterdir())
        for path in (sorted(entry.rglob("*")) if entry.is_dir() else [entry])
        if not path.is_dir()
        and not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(folder).parts)
    ]
    return [p for p in files if p.suffix.lower() in SUFFIXES], [
        p for p in files if p.suffix.lower() not in SUFFIXES
    ]


def folder_classes(folder: Path, paths: list[Path]) -> list[str | None]:
    """The sub-folder that each image lies in."""
    parts = [path.relative_to(folder).parts for path in paths]
    classes = [names[0] if len(names) > 1 else None for names in parts]
    found = {name.casefold() for name in classes if name}
    if not found:
        raise InputError(
            f"{folder} has no images in sub-folders. It needs one sub-folder for each class."
        )
    if found <= {"train", "training", "test", "testing", "val", "valid", "validation"}:
        first = min(filter(None, classes))
        raise InputError(
            f"The sub-folders of {folder} are splits, not classes. Audit one: {folder / first}"
        )
    return classes


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # converting these directly would clip at 255
        levels = np.asarray(image, dtype=np.float32).clip(min=0)
        image = Image.fromarray((levels * (255 / (levels.max() or 1))).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
