"""What a table's cells mean for the out-of-distribution score, beyond their distances."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from trueup.data import Kind
from trueup.models.tabular import TableEncoder
from trueup.numerics.arrays import Flags, Ints
from trueup.workflows.features import Encoded, Features


@dataclass(frozen=True)
class TableRules:
    """Dates do not count, since new rows are always later; unknown cells do.

    Attributes:
        date_points: The positions of the dates in the table's points.
        date_cells: And in its cells.
        most_unknown: How many empty cells and new categories an ordinary row may have. They are
            encoded as typical values, so no distance would show them.
    """

    date_points: Ints
    date_cells: Ints
    most_unknown: int

    @classmethod
    def fit(cls, features: Features, rows: Ints) -> TableRules | None:
        """From the ordinary ``rows``; None if the data is no table."""
        table, encoder = features.table, features.featuriser.encoder
        if table is None or not isinstance(encoder, TableEncoder):
            return None
        kinds = np.array(list(encoder.kinds.values()))
        is_date = np.char.startswith(kinds, Kind.DATE.value)
        dates = np.flatnonzero(is_date & ~is_date.all())
        cell_widths = np.where(
            kinds == Kind.TEXT.value, np.bincount(table.owners, minlength=len(kinds)), 1
        )

        unknown = np.isnan(table.cells)[rows]
        for column in table.categorical:  # a level of one row would have been new to the others
            codes = table.cells[rows, column]
            _, level, sizes = np.unique(codes, return_inverse=True, return_counts=True)
            unknown[:, column] |= sizes[level] == 1
        return cls(
            np.searchsorted(table.owners, dates),
            cell_widths.cumsum()[dates] - 1,
            int(max(unknown.sum(axis=1).max(), len(kinds) // 2)),
        )

    def too_unknown(self, encoded: Encoded, rows: Ints) -> Flags:
        """Which of the rows have more unknown cells than half, and than any ordinary row."""
        assert encoded.table is not None
        return np.isnan(encoded.table.cells[rows]).sum(axis=1) > self.most_unknown


def undated(encoded: Encoded, rules: TableRules | None) -> Encoded:
    """The rows with every date moved to its median, which is encoded as 0."""
    if rules is None or encoded.table is None or not len(rules.date_points):
        return encoded
    points, cells = encoded.points.copy(), encoded.table.cells.copy()
    points[:, rules.date_points] = 0
    cells[:, rules.date_cells] *= 0  # an empty cell stays so
    table = replace(encoded.table, points=points, cells=cells)
    return replace(encoded, points=points, table=table)
