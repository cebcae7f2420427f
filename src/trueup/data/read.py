"""Read any kind of DATA into a :class:`Dataset`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from trueup.data import limits
from trueup.data.cells import name_key
from trueup.data.columns import Column, Kind, read_column, sample_cells
from trueup.data.context import column_names, with_context
from trueup.data.dataset import Dataset
from trueup.data.images import (
    SUFFIXES,
    Images,
    folder_classes,
    images_from_array,
    images_from_cells,
    list_images,
)
from trueup.data.labels import Labels, no_labels, number_labels, read_labels
from trueup.data.matrices import as_array, load_arrays, read_matrix
from trueup.data.probabilities import read_probabilities
from trueup.data.tables import Table, is_frame, read_table, table_from_frame, without_columns
from trueup.data.vote_classes import Classes
from trueup.data.vote_tables import read_votes
from trueup.data.with_votes import same_source, split_off_votes, with_votes
from trueup.errors import InputError, listed, unknown_name

UNLABELLED: Any = object()
"""In place of ``label``, for data that needs none."""

_ReadLabels: TypeAlias = Callable[..., Labels]


def read_dataset(
    data: Any,
    label: Any = None,
    *,
    text: str | None = None,
    image: str | None = None,
    id: str | None = None,
    ignore: str | Iterable[str] = (),
    kinds: Mapping[str, str] | None = None,
    embeddings: Any = None,
    probs: Any = None,
    votes: Any = None,
    classes: Classes = None,
    group: Any = None,
    time: Any = None,
    withhold: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    exact_labels: bool = False,
    only_named: bool = False,
    any_classes: bool = False,
    if_present: bool = False,
) -> Dataset:
    """Read a file, a folder of images, a frame or an array, with :func:`trueup.audit`'s options.

    For prediction, ``label`` is :data:`UNLABELLED`, and ``only_named`` leaves unread the columns
    that no option names. ``withhold`` names a column that is dropped if it is there. With
    ``votes``, labels are optional and may be few; ``any_classes`` too accepts one class, or many.
    With ``if_present``, labels, groups and times are read only where the data has them.
    """
    if text is not None and image is not None:
        raise InputError("Give --text or --image, not both.")
    if decimal not in (None, ".", ","):
        raise InputError(f"The decimal mark must be '.' or ',', not '{decimal}'.")
    roles = [(text, Kind.TEXT), (image, Kind.IMAGE), (id, Kind.ID)]
    roles += [(name, Kind.IGNORE) for name in ([ignore] if isinstance(ignore, str) else ignore)]
    roles += [(name, _kind_named(kind)) for name, kind in (kinds or {}).items()]
    named = [(name, kind) for name, kind in roles if name is not None]

    if classes is not None and votes is None:
        raise InputError("--classes is for use with --votes.")
    few = any_classes or only_named or votes is not None
    read = partial(number_labels if few else read_labels, exact=exact_labels)
    optional = label is None and votes is not None

    if isinstance(data, dict) or (isinstance(data, list) and data and isinstance(data[0], dict)):
        data = pd.DataFrame(data)
    path = Path(data) if isinstance(data, str | os.PathLike) else None
    if is_frame(data) or (
        path and not path.is_dir() and path.suffix.lower() not in (".npz", ".npy")
    ):
        sought = [label] * (isinstance(label, str) and not if_present)
        hint = next(iter(sought + [name for name, _ in named if only_named]), None)
        table = read_table(path, hint, encoding) if path else table_from_frame(data)
        table = replace(table, decimal=decimal or table.decimal)
        table = without_columns(table, [withhold] if withhold else [])
        if votes is not None:
            others = [label if isinstance(label, str) else "", *(name for name, _ in named)]
            table, votes = split_off_votes(table, data, votes, others, encoding, exact_labels)
            label = UNLABELLED if label is None else label
        if if_present and (label is None or (isinstance(label, str) and not table.has(label))):
            label = UNLABELLED
        if if_present:
            named = [(name, kind) for name, kind in named if name != time or table.has(name)]
        if isinstance(label, str) and name_key(label) in map(name_key, column_names(group, -1)):
            raise InputError(f"Column '{label}' cannot be both the label and a group.")
        # A model that learnt from the time would have nothing to go on once that time has passed.
        named += [(name, Kind.IGNORE) for name in column_names(time, -1) if table.has(name)]
        rest = Kind.UNUSED if only_named or text or image else None
        dataset = _from_table(table, path, label, named, read, rest)
        dataset = _with_input(
            dataset, table.resolve(text or image) if text or image else None, path
        )
        if id is not None:
            dataset = replace(dataset, ids=table.frame[table.resolve(id)])
    elif named and not only_named:
        raise InputError(f"Only a table has columns, so there is none named '{named[0][0]}'.")
    elif votes is not None and (data is None or same_source(data, votes)):
        votes = read_votes(votes, exact_labels=exact_labels)
        labels = _given_labels(UNLABELLED if optional else label, len(votes), read)
        dataset = Dataset(path.name if path else "votes", labels, ids=votes.items)
    elif path and path.is_dir():
        dataset = _from_folder(path, UNLABELLED if optional else label, read, if_present)
    else:
        arrays = load_arrays(path) if path else {"x": data}
        if if_present and (label is None or isinstance(label, str)):
            optional = (label or "y").lower() not in map(str.lower, arrays)
        dataset = _from_arrays(arrays, path, UNLABELLED if optional else label, read)

    if votes is not None:
        dataset = with_votes(dataset, votes, classes, encoding, exact_labels)

    if embeddings is not None:
        matrix, names = read_matrix(embeddings, len(dataset), "embeddings")
        dataset = replace(dataset, embeddings=matrix, dimensions=names)
    if probs is not None:
        bound, labels = read_probabilities(probs, dataset.labels)
        dataset = replace(dataset, probs=bound, labels=labels)
    return with_context(dataset, group, time, kinds or {}, optional=if_present)


def _kind_named(name: str) -> Kind:
    try:
        return Kind(name.lower())
    except ValueError:
        raise unknown_name("column kind", name, Kind) from None


def _from_table(
    table: Table,
    path: Path | None,
    label: Any,
    named: list[tuple[str, Kind]],
    read: _ReadLabels,
    rest: Kind | None = None,
) -> Dataset:
    frame = table.frame
    _require_rows(len(frame), path)
    if label is None:
        raise InputError(
            f"Name the column of labels with --label. The columns are {listed(frame.columns, 20)}."
        )
    kinds = {table.resolve(name): kind for name, kind in named}
    for name, kind in named:
        if kind in (Kind.TEXT, Kind.IMAGE) and kinds[table.resolve(name)] != kind:
            raise InputError(
                f"Column '{name}' cannot be both '{kind}' and '{kinds[table.resolve(name)]}'."
            )
    if np.isscalar(label):
        label = table.resolve(label)
        if label in kinds:
            raise InputError(f"Column '{label}' cannot be both the label and '{kinds[label]}'.")
        if f"{label} (2)" in frame and not frame[label].equals(frame[f"{label} (2)"]):
            raise InputError(
                f"Two different columns are named '{label}'. Rename the one that is not the label."
            )
        labels = read(frame[label], from_text=table.from_text)
        frame = frame.drop(columns=label)
    else:
        labels = _given_labels(label, len(frame), read)

    folder = path.parent if path else Path()
    columns = [
        read_column(cells, kinds.get(name) or rest or _image_paths(cells, folder), table.decimal)
        for name, cells in ((name, frame[name]) for name in frame.columns)
    ]
    return Dataset(
        path.name if path else "data frame",
        labels,
        frame,
        columns,
        decimal=table.decimal,
        notes=table.notes,
        from_text=table.from_text,
    )


def _image_paths(cells: pd.Series, folder: Path) -> Kind | None:
    """``IMAGE`` if the cells name image files that exist."""
    sample = sample_cells(cells).head(20)
    paths = [cell for cell in sample if isinstance(cell, str) and cell.lower().endswith(SUFFIXES)]
    images = images_from_cells(pd.Series(paths), folder)
    return Kind.IMAGE if sum(map(os.path.isfile, images.sources)) > len(sample) / 2 else None


def _with_input(dataset: Dataset, chosen: str | None, path: Path | None) -> Dataset:
    """Take the features from the chosen column, or from one that plainly holds them."""
    column = _input_column(dataset.columns, chosen)
    if column is None:
        return dataset
    dataset = replace(dataset, input_column=column.name)
    if column.kind == Kind.TEXT:
        return replace(dataset, texts=column.values)
    if column.kind == Kind.IMAGE:
        return replace(
            dataset, images=images_from_cells(column.values, path.parent if path else Path())
        )
    what = f"vectors in '{column.name}'"
    blank = np.full(len(column.values.dropna().iloc[0]), np.nan)
    vectors = [cell if np.ndim(cell) else blank for cell in column.values]
    return replace(dataset, embeddings=read_matrix(vectors, len(dataset), what)[0])


def _input_column(columns: list[Column], chosen: str | None) -> Column | None:
    if chosen is not None:
        return next(column for column in columns if column.name == chosen)
    rich = [column for column in columns if column.kind in (Kind.IMAGE, Kind.VECTOR)]
    if len(rich) > 1:
        names = listed(column.name for column in rich)
        raise InputError(
            f"The columns {names} each hold images or vectors. Keep one and --ignore the rest."
        )
    features = [column for column in columns if column.is_feature]
    lone_text = features if [column.kind for column in features] == [Kind.TEXT] else []
    return next(iter(rich or lone_text), None)


def _from_folder(folder: Path, label: Any, read: _ReadLabels, if_present: bool) -> Dataset:
    paths, others = list_images(folder)
    if label is None or isinstance(label, str):
        flat = all(path.parent == folder for path in paths)
        label = UNLABELLED if if_present and flat else folder_classes(folder, paths)
    _require_rows(len(paths), folder)
    ids = pd.Series([path.relative_to(folder).as_posix() for path in paths])
    skipped = listed(path.relative_to(folder) for path in others)
    notes = [f"Skipped files that are not named as images: {skipped}."] * bool(others)
    labels = _given_labels(label, len(paths), read)
    return Dataset(folder.resolve().name, labels, images=Images(paths), ids=ids, notes=notes)


def _from_arrays(
    arrays: dict[str, Any], path: Path | None, label: Any, read: _ReadLabels
) -> Dataset:
    arrays = {name.lower(): array for name, array in arrays.items()}
    if label is UNLABELLED and arrays.get("x") is None:
        raise InputError(f"{path or 'The data'} has no array named 'x'.")
    if label is None or isinstance(label, str):
        wanted = (label or "y").lower()
        if path is None:
            raise InputError("An array has no label column. Pass the labels themselves: label=y.")
        if not {"x", wanted} <= arrays.keys():
            raise InputError(
                f"{path} needs arrays named 'x' and '{wanted}'; it has {listed(arrays)}."
            )
        label = arrays[wanted]
    name = path.name if path else "array"
    if arrays.get("x") is None:  # labels alone, to go with probs= or embeddings=
        return Dataset(name, _given_labels(label, len(label), read))

    given = arrays["x"]
    is_text = isinstance(given, list | tuple) and any(isinstance(item, str) for item in given[:100])
    x = np.array(given, dtype=object) if is_text else as_array(given, "rows")
    if x.ndim == 0:
        raise InputError(
            f"Cannot read data of type {type(given).__name__}. Pass a path, a frame or an array."
        )
    _require_rows(len(x), path)
    if x.ndim == 2 and x.dtype.kind in "OUS":
        return _from_table(table_from_frame(pd.DataFrame(x).infer_objects()), path, label, [], read)
    dataset = Dataset(name, _given_labels(label, len(x), read))
    if x.ndim > 2:
        return replace(dataset, images=images_from_array(x))
    if x.dtype.kind in "OUS":
        return replace(dataset, texts=read_column(pd.Series(x), Kind.TEXT).values)
    return replace(dataset, embeddings=read_matrix(x, len(x), "rows")[0])


def _given_labels(label: Any, rows: int, read: _ReadLabels) -> Labels:
    if label is UNLABELLED:
        return no_labels(rows)
    if not isinstance(label, pd.Series | list | tuple):
        label = as_array(label, "labels")
        if label.ndim == 2 and label.shape[1] == 1:
            label = label[:, 0]
        if label.ndim != 1:
            raise InputError(
                f"The labels must be one class for each row, not an array of shape {label.shape}."
            )
    if len(label) != rows:
        raise InputError(f"There are {len(label):,} labels for {rows:,} rows.")
    return read(pd.Series(label).reset_index(drop=True))


def _require_rows(rows: int, path: Path | None) -> None:
    if not rows:
        raise InputError(f"{path or 'The data'} has no rows of data.")
    limits.within(rows, limits.ROWS, "rows")
