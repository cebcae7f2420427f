"""A data set's rows as models take them: a typed frame, texts, vectors or pixels."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from trueup.data import Column, Dataset, Kind
from trueup.data.cells import name_key
from trueup.data.images import Images
from trueup.errors import InputError, listed
from trueup.numerics.arrays import Floats, Ints, sample_rows

_LONGEST_SIDE = 512
_USUAL_SIDE = 224


def find_columns(needed: Iterable[object], given: Iterable[object]) -> list[str]:
    """The data's name for each of the model's columns. Case, spaces and ``_`` do not count."""
    wanted, present = list(map(str, needed)), list(map(str, given))
    known = {_loose(name): name for name in present} | {name: name for name in present}
    if missing := [name for name in wanted if name not in known and _loose(name) not in known]:
        raise InputError(
            f"The model needs the columns {listed(missing)}, which the data lacks. It has "
            f"{listed(present, 20) or 'no named columns'}."
        )
    return [known.get(name) or known[_loose(name)] for name in wanted]


def typed_frame(dataset: Dataset, names: Sequence[str]) -> pd.DataFrame:
    """Some columns as given; those of a text file with the types that pandas would read."""
    if not dataset.from_text:
        return dataset.cells[list(names)]
    columns = {column.name: column for column in dataset.columns}
    return pd.DataFrame({name: _typed(columns[name], dataset.cells[name]) for name in names})


def typed_numbers(column: Column) -> pd.Series:
    """A column of numbers, as integers if all are whole."""
    numbers = column.values
    whole = (numbers % 1 == 0).all() and numbers.abs().max() < 2**53
    return numbers.astype("int64") if whole else numbers


def feature_names(dataset: Dataset) -> list[str]:
    """The columns that a model without column names is given, in the file's order."""
    return [column.name for column in dataset.columns if column.is_feature]


def texts_of(dataset: Dataset, column: str | None = None) -> list[str]:
    """The texts as typed: the chosen ones, else those in ``column`` or in the only such column."""
    if dataset.texts is not None:
        name = dataset.input_column
    elif column is not None and name_key(column) in map(name_key, dataset.cells):
        name = find_columns([column], dataset.cells)[0]
    elif len(found := _wordiest(dataset)) == 1:
        name = found[0]
    else:
        raise InputError("The model takes texts. Name their column with --text.")
    texts = dataset.texts if name is None else dataset.cells[name]
    assert texts is not None
    return texts.astype("str").fillna("").tolist()


def vectors_of(dataset: Dataset, names: Sequence[str] | None = None) -> Floats:
    """The embeddings, or a table of numbers; columns bind by ``names`` if both sides have any."""
    if (matrix := dataset.embeddings) is not None:
        if names is not None and dataset.dimensions:
            position = {name: at for at, name in enumerate(dataset.dimensions)}
            matrix = matrix[:, [position[name] for name in find_columns(names, position)]]
        return matrix if matrix.dtype in (np.float32, np.float64) else matrix.astype(np.float32)
    chosen = feature_names(dataset) if names is None else find_columns(names, dataset.cells)
    frame = typed_frame(dataset, chosen)
    if dataset.modality != "table" or not all(kind.kind in "fiub" for kind in frame.dtypes):
        raise InputError("The model takes rows of numbers, which this data does not hold.")
    return frame.to_numpy(np.float64, na_value=np.nan)


def require_images(dataset: Dataset) -> Images:
    """The images, for a model that takes them."""
    if dataset.images is None:
        raise InputError("The model takes images. Name their column with --image.")
    return dataset.images


@dataclass(frozen=True)
class Pixels:
    """Images that are decoded when indexed by rows, to (rows, channels, height, width) floats.

    Attributes:
        images: Their source.
        shape: (channels, height, width). An image of another size is resized and cropped to it.
        exact: An array of floats to use as it is, in place of the 8-bit images.
        resized: Whether images are known not to keep their size.
    """

    images: Images
    shape: tuple[int, ...]
    exact: Floats | None = None
    resized: bool = False

    @classmethod
    def of(cls, dataset: Dataset, size: int | None, *, eight_bit: bool = False) -> Pixels:
        """Keep the images' size if they share a modest one, unless a ``size`` is asked for."""
        images = require_images(dataset)
        if (array := images.array) is not None and size is None:
            floats = array.dtype.kind == "f" or array.min() < 0 or array.max() > 255
            if not (eight_bit and (floats or array.shape[1] == 4)):
                return cls(images, array.shape[1:], array.astype(np.float32) if floats else None)
        if array is not None and array.dtype.kind == "f" and array.min() < 0 and not eight_bit:
            raise InputError("--size would undo these images' normalisation. Resize them yourself.")
        readable = [row for row in range(len(images)) if not images.is_unreadable(row)]
        if not readable:
            raise InputError(f"No image can be read ({images.name(0)}: {images.unreadable[0]}).")
        rows = [readable[at] for at in sample_rows(len(readable), 64)]
        sample = (np.asarray(images.open(row, _LONGEST_SIDE + 1)) for row in rows)
        seen = {(pixels.shape[:2], np.ptp(pixels, axis=2).any()) for pixels in sample}
        sizes, channels = {shape for shape, _ in seen}, 3 if any(c for _, c in seen) else 1
        if size is None and len(sizes) == 1 and max(shared := min(sizes)) <= _LONGEST_SIDE:
            return cls(images, (channels, *shared))
        return cls(images, (channels, size or _USUAL_SIDE, size or _USUAL_SIDE), resized=True)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: Ints) -> Floats:
        if self.exact is not None:
            return self.exact[rows]
        array = self.images.array
        if array is not None and array.shape[1:] == self.shape and array.dtype.kind in "ui":
            return array[rows].astype(np.float32) / 255
        return np.stack([self._decode(row) for row in rows]).astype(np.float32) / 255

    def _decode(self, row: int) -> np.ndarray:
        channels, height, width = self.shape
        image = self.images.open(row, max(height, width))
        if image.size != (width, height):
            image = ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC)
        pixels = np.asarray(image.convert("L") if channels == 1 else image)
        return pixels.reshape(height, width, channels).transpose(2, 0, 1)


def _wordiest(dataset: Dataset) -> list[str]:
    """The columns of text; failing those, of categories, as which repeated texts are read."""
    texts = [column.name for column in dataset.columns if column.kind == Kind.TEXT]
    return texts or [column.name for column in dataset.columns if column.kind == Kind.CATEGORY]


def _loose(name: str) -> str:
    return name_key(name.replace("_", " "))


def _typed(column: Column, cells: pd.Series) -> pd.Series:
    if column.kind == Kind.NUMBER:
        return typed_numbers(column)
    cells = cells.mask(cells.str.strip() == "")
    if not cells.hasnans and cells.str.lower().isin(["true", "false"]).all():
        return cells.str.lower() == "true"
    try:
        return pd.to_numeric(cells)
    except ValueError:
        return cells
