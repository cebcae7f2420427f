"""A matrix with a sparse part beside a dense one."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from trueup.numerics.arrays import Flags, Floats, Rows


@dataclass(frozen=True)
class Wide:
    """``[sparse | dense]``, kept apart so that each part is multiplied at its own best speed."""

    sparse: Any
    dense: Floats

    @property
    def shape(self) -> tuple[int, int]:
        """(rows, columns of both parts)."""
        return len(self.dense), self.sparse.shape[1] + self.dense.shape[1]

    @cached_property
    def T(self) -> _Transposed:  # noqa: N802
        """For products from the left."""
        return _Transposed(self.sparse.T, self.dense.T)

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: Rows | Flags) -> Wide:
        return Wide(self.sparse[rows], self.dense[rows])

    def __matmul__(self, weights: Floats) -> Floats:
        split = self.sparse.shape[1]
        return self.sparse @ weights[:split] + self.dense @ weights[split:]


@dataclass(frozen=True)
class _Transposed:
    sparse: Any
    dense: Floats

    def __matmul__(self, values: Floats) -> Floats:
        return np.concatenate([self.sparse @ values, self.dense @ values])


Matrix: TypeAlias = Floats | Wide
