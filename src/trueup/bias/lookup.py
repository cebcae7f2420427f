"""Read a row's group from the feature that holds it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trueup.bias.groups import Groups
from trueup.numerics.arrays import Floats


@dataclass(frozen=True)
class Lookup:
    """The groups as stretches of one column of a matrix.

    Attributes:
        column: Its position.
        edges: Where one stretch ends and the next begins.
        memberships: (stretches + 1, groups) one-hot rows. The last is for NaN, and all zero if
            no group had any.
    """

    column: int
    edges: Floats
    memberships: Floats

    @classmethod
    def fit(cls, cells: Floats, column: int, groups: Groups) -> Lookup:
        """Learn it from rows whose groups are known."""
        values, first = np.unique(cells[:, column], return_index=True)  # NaN comes last, once
        known, one_hot = ~np.isnan(values), np.eye(len(groups.names))
        codes, values = groups.codes[first[known]], values[known].astype(np.float64)
        ends = np.flatnonzero(np.diff(codes))
        blank = one_hot[groups.codes[first[~known]]].sum(axis=0)
        memberships = np.vstack([one_hot[codes[ends]], one_hot[codes[-1:]], blank])
        return cls(column, (values[ends] + values[ends + 1]) / 2, memberships)

    def chances(self, cells: Floats) -> Floats:
        """(rows, groups)."""
        values = cells[:, self.column]
        return self.memberships[np.where(np.isnan(values), -1, np.searchsorted(self.edges, values))]
