"""Read the user's own matrices: embeddings and probabilities."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np

from trueup.data.columns import Kind, read_column
from trueup.data.files import reading
from trueup.data.tables import Table, is_frame, read_table, table_from_frame
from trueup.errors import InputError, listed
from trueup.numerics.arrays import Floats


def read_matrix(source: Any, rows: int, what: str) -> tuple[Floats, list[str] | None]:
    """Read a matrix with a line for each of ``rows``, and its column names if it has any.

    A ``.npy`` file is memory-mapped. A 1-D array becomes one column.
    """
    names = None
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if path.suffix.lower() in (".npy", ".npz"):
            source = only_matrix(load_arrays(path), path)
        else:
            source = read_table(path)
    elif is_frame(source):
        source = table_from_frame(source)

    if isinstance(source, Table):
        frame = source.frame.drop(
            columns=["unnamed 1", "Unnamed: 0"], errors="ignore"
        )  # a saved index
        names = list(frame.columns)
        if len(frame) == rows - 1:
            raise InputError(f"The {what} are one row short. A table of them needs a header line.")
        columns = [read_column(frame[name], Kind.NUMBER, source.decimal).values for name in names]
        source = np.column_stack(columns)

    matrix = as_array(source, what)
    if matrix.ndim == 1:
        matrix = matrix[:, None]
    if matrix.ndim != 2 or matrix.dtype.kind not in "fiub" or not matrix.shape[1]:
        raise InputError(
            f"The {what} must be a 2-D array of numbers, not {matrix.dtype} {matrix.shape}."
        )
    if len(matrix) != rows:
        raise InputError(f"The {what} have {len(matrix):,} rows, but the data has {rows:,}.")
    return matrix, names


def as_array(source: Any, what: str) -> np.ndarray:
    """A NumPy view of an array, a tensor, a sparse matrix or nested lists."""
    if hasattr(source, "toarray"):
        source = source.toarray()
    if hasattr(source, "detach"):
        source = source.detach().cpu()
    try:
        return np.asarray(source)
    except (ValueError, TypeError) as error:
        raise InputError(f"The {what} do not form an array: {error}") from error


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    """The arrays of an ``.npz`` file, or an ``.npy`` file's as ``x``. Pickles are refused."""
    with reading(path):
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"x": loaded}
        with loaded:
            return dict(loaded)


def only_matrix(arrays: dict[str, np.ndarray], path: Path) -> np.ndarray:
    """The one 2-D array of a file."""
    matrices = [name for name, array in arrays.items() if array.ndim == 2 or len(arrays) == 1]
    if len(matrices) != 1:
        raise InputError(f"{path} must hold exactly one 2-D array; it has {listed(arrays)}.")
    return arrays[matrices[0]]
