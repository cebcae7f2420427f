"""Votes of rules and crowd workers, stored sparsely."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csc_array, csr_array

from trueup.data import limits
from trueup.errors import InputError
from trueup.numerics.arrays import WORKING_CELLS, Flags, Floats, Ints, row_chunks
from trueup.numerics.parallel import thread_map

ABSTAIN = -1


@dataclass(frozen=True, repr=False)
class Votes:
    """Which sources gave each row which class, at four bytes a vote.

    A *ballot* is a pair of a source and a class that it has voted for. Ballots are numbered in
    order of source.

    Attributes:
        starts: Row i's votes are ``ballots[starts[i]:starts[i + 1]]``.
        ballots: The ballot of each vote.
        voter: Each ballot's position in ``sources``.
        choice: Each ballot's position in ``classes``.
        counts: How often each ballot was cast.
        sources: The names of the rules or workers.
        classes: The labels, as typed.
        items: The name of each row, if the votes came from a long table.
        index: The index of the frame, if they came from a wide one.
        unplaced: How many items with votes were not among the rows of the data.
    """

    starts: Ints
    ballots: Ints
    voter: Ints
    choice: Ints
    counts: Ints
    sources: Sequence[Any]
    classes: list[Any]
    items: pd.Series | None = None
    index: pd.Index | None = None
    unplaced: int = 0

    @classmethod
    def from_matrix(
        cls,
        matrix: Ints,
        sources: Sequence[Any] | None = None,
        classes: list[Any] | None = None,
    ) -> Votes:
        """From (rows, sources) class numbers, where -1 abstains. Classes default to 0, 1, ..."""
        rows, width = matrix.shape
        sources = range(width) if sources is None else sources
        most = limits.CLASSES if classes is None else len(classes)
        starts = np.zeros(rows + 1, np.int64)

        def scan(chunk: slice) -> tuple[Ints, Ints]:
            cells = matrix[chunk].ravel()
            cast = np.flatnonzero(cells != ABSTAIN)
            chosen = cells[cast]
            if len(cast) and (chosen.min() < 0 or chosen.max() >= most):
                row, source = divmod(cast[((chosen < 0) | (chosen >= most)).argmax()], width)
                raise InputError(
                    f"Source '{sources[source]}' votes for {matrix[chunk][row, source]} in row "
                    f"{chunk.start + row}. A vote is a class from 0 to {most - 1}, or -1."
                )
            offsets = np.arange(0, len(cells) + 1, width)
            sizes = starts[1:][chunk] = np.diff(np.searchsorted(cast, offsets))
            pairs = np.subtract(cast, offsets[:-1].repeat(sizes), out=cast)
            pairs += chosen.astype(np.intp, copy=False) * width  # class * width + source
            counts = np.bincount(pairs)
            return pairs.astype(np.min_scalar_type(len(counts))), counts

        pieces = thread_map(scan, list(row_chunks(rows, width)))
        seen = max((len(counts) - 1) // width + 1 for _, counts in pieces)
        classes = list(range(max(seen, 2))) if classes is None else classes
        tally = np.zeros(len(classes) * width, np.int64)
        for _, counts in pieces:
            tally[: len(counts)] += counts
        voter, choice = np.nonzero(tally.reshape(-1, width).T)
        number = np.zeros(len(tally), np.int32)
        number[choice * width + voter] = np.arange(len(voter))
        ballots = np.empty(starts.cumsum(out=starts)[-1], np.int32)
        end = len(ballots)
        while pieces:  # freeing each piece as it is copied
            pairs = pieces.pop()[0]
            number.take(pairs, out=ballots[end - len(pairs) : end], mode="clip")
            end -= len(pairs)
        return cls(starts, ballots, voter, choice, tally[choice * width + voter], sources, classes)

    @classmethod
    def from_triples(
        cls, row: Ints, source: Ints, code: Ints, rows: int, sources: list[Any], classes: list[Any]
    ) -> Votes:
        """From one entry a vote. A repeat counts once; a source that contradicts itself, never."""
        cells = row.astype(np.int64) * len(sources) + source
        cells, code = np.divmod(np.unique(cells * len(classes) + code), len(classes))
        _, first, repeats = np.unique(cells, return_index=True, return_counts=True)
        kept = first[repeats == 1]
        row, source = np.divmod(cells[kept], len(sources))
        pairs, ballots, counts = np.unique(
            source * len(classes) + code[kept], return_inverse=True, return_counts=True
        )
        starts = np.searchsorted(row, np.arange(rows + 1))
        voter, choice = np.divmod(pairs, len(classes))
        return cls(starts, ballots.astype(np.int32), voter, choice, counts, sources, classes)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __repr__(self) -> str:
        return (
            f"Votes({len(self.ballots):,} votes on {len(self):,} rows, "
            f"{len(self.sources):,} sources, {len(self.classes):,} classes)"
        )

    @cached_property
    def per_row(self) -> Ints:
        """The number of votes on each row."""
        return self.starts[1:] - self.starts[:-1]

    @property
    def covered(self) -> Flags:
        """The rows that have a vote."""
        return self.per_row > 0

    @cached_property
    def one_hot(self) -> Floats:
        """(ballots, classes), with 1 at each ballot's class."""
        return (self.choice[:, None] == np.arange(len(self.classes))).astype(np.float64)

    def by_source(self, values: Floats | Ints | Flags) -> Floats:
        """Sum a value of each ballot over the ballots of each source."""
        return np.bincount(self.voter, values, len(self.sources)).astype(np.float64)

    def to_matrix(self) -> Ints:
        """(rows, sources) class numbers, with -1 to abstain, as Snorkel has them."""
        matrix = np.full((len(self), len(self.sources)), ABSTAIN, np.int16)
        rows = np.arange(len(self)).repeat(self.per_row)
        matrix[rows, self.voter[self.ballots]] = self.choice[self.ballots]
        return matrix

    def take(self, rows: Ints) -> Votes:
        """The votes on some rows, with the same ballots. Row -1 is a row without votes."""
        sizes = np.where(rows < 0, 0, self.per_row[rows])
        starts = np.concatenate([[0], sizes.cumsum()])
        ballots = self.ballots[
            (self.starts[rows] - starts[:-1]).repeat(sizes) + np.arange(starts[-1])
        ]
        counts = np.bincount(ballots, minlength=len(self.voter))
        return replace(self, starts=starts, ballots=ballots, counts=counts, items=None, index=None)

    def among(self, classes: list[Any], positions: Ints) -> Votes:
        """The same votes, where each class has moved to its position in another list."""
        return replace(self, choice=positions[self.choice], classes=classes)

    def sum_rows(self, table: Floats) -> Floats:
        """For each row, the sum of ``table[ballot]`` over its votes."""
        sums = thread_map(lambda block: block[1] @ table, self._blocks)
        return sums[0] if len(sums) == 1 else np.concatenate(sums)

    def sum_ballots(self, values: Floats) -> Floats:
        """For each ballot, the sum of ``values[row]`` over the rows that it was cast on."""
        first, *others = (by_ballot @ values[rows] for rows, _, by_ballot in self._blocks)
        return sum(others, first)

    def together(self) -> Floats:
        """(ballots, ballots) counts of the rows on which both were cast."""
        first, *others = (by_ballot @ by_row for _, by_row, by_ballot in self._blocks)
        return np.asarray(sum(others, first).toarray())

    @cached_property
    def _blocks(self) -> list[tuple[slice, Any, Any]]:
        """Runs of rows as (rows, ballots) matrices of ones, and their transposes."""
        runs = list(self._runs())
        ones = np.ones(max(self.starts[run.stop] - self.starts[run.start] for run in runs))
        blocks = []
        for run in runs:
            first, last = self.starts[run.start], self.starts[run.stop]
            block = csr_array((run.stop - run.start, len(self.voter)))
            # Assigned, because the constructor would copy these views.
            block.indptr = (self.starts[run.start : run.stop + 1] - first).astype(np.int32)
            block.indices, block.data = self.ballots[first:last], ones[: last - first]
            flipped = csc_array(block.shape[::-1])
            flipped.indptr, flipped.indices, flipped.data = block.indptr, block.indices, block.data
            blocks.append((run, block, flipped))
        return blocks

    def _runs(self) -> Iterator[slice]:
        start = 0
        while True:
            stop = (
                int(np.searchsorted(self.starts, self.starts[start] + WORKING_CELLS, "right")) - 1
            )
            yield slice(start, stop := min(max(stop, start + 1), len(self)))
            if (start := stop) == len(self):
                return
