"""The labelled data set that every workflow starts from."""

from __future__ import annotations

from dataclasses import dataclass, field

import pandas as pd

from trueup.data.columns import Column
from trueup.data.images import Images
from trueup.data.labels import Labels
from trueup.data.votes import Votes
from trueup.numerics.arrays import Floats


@dataclass(frozen=True)
class Dataset:
    """Rows, their labels, and what is known about them.

    Features come from the first that is present of ``embeddings``, ``images``, ``texts`` and the
    feature columns. A data set with only labels and ``probs`` has no features.

    Attributes:
        name: The file or folder name, or the kind of object.
        labels: The class of each row.
        cells: The table as given, without its label column.
        columns: The same columns with their kinds, converted.
        texts: One text a row; missing where it is empty.
        images: One image a row.
        embeddings: (rows, dimensions), as given.
        probs: (rows, classes) out-of-sample probabilities, in the order of the classes.
        ids: The user's name for each row.
        input_column: The column that the texts, images or embeddings came from.
        dimensions: The names of the columns of ``embeddings``, if they came as a table.
        decimal: The decimal mark that the table was read with.
        notes: What the reader left out or decided.
        from_text: Whether the cells come from a text file, and so are all strings.
        votes: The votes of rules or workers, numbered as the classes of ``labels``.
        groups: By column name, the cells that say which group each row belongs to.
        times: When each row was recorded, as dates or floats.
    """

    name: str
    labels: Labels
    cells: pd.DataFrame = field(default_factory=pd.DataFrame)
    columns: list[Column] = field(default_factory=list)
    texts: pd.Series | None = None
    images: Images | None = None
    embeddings: Floats | None = None
    probs: Floats | None = None
    ids: pd.Series | None = None
    input_column: str | None = None
    dimensions: list[str] | None = None
    decimal: str | None = None
    notes: list[str] = field(default_factory=list)
    from_text: bool = False
    votes: Votes | None = None
    groups: dict[str, pd.Series] = field(default_factory=dict)
    times: pd.Series | None = None

    def __len__(self) -> int:
        return len(self.labels.codes)

    @property
    def modality(self) -> str | None:
        """``embeddings``, ``images``, ``text`` or ``table``; None if there are no features."""
        inputs = {"embeddings": self.embeddings, "images": self.images, "text": self.texts}
        for name, given in inputs.items():
            if given is not None:
                return name
        return "table" if any(column.is_feature for column in self.columns) else None

    @property
    def feature_columns(self) -> list[Column]:
        """The columns that a table's features are made of, by name so that order cannot matter."""
        used = [column for column in self.columns if column.is_feature and self.modality == "table"]
        return sorted(used, key=lambda column: column.name.casefold())
