"""The one nearest-neighbour search: exact when small, by an inverted file when large."""

from __future__ import annotations

from dataclasses import dataclass

import faiss
import numpy as np
from numpy.typing import NDArray

from trueup.numerics.arrays import Floats, Ints, row_chunks, sample_rows

_EXACT_UP_TO = 20_000
_WANTED_RECALL = 0.95
_MOST_PROBES = 32
_RECALL_SAMPLE = 256
_SPARE = 4


@dataclass(frozen=True)
class NeighbourGraph:
    """Each row's nearest other rows, closest first.

    Attributes:
        indices: (rows, k) positions.
        distances: (rows, k) Euclidean distances.
        recall: The share of true neighbours found: 1 if exact, else measured on a sample.
    """

    indices: Ints
    distances: Floats
    recall: float

    @property
    def dimension(self) -> float:
        """The intrinsic dimension m: the distance to the k-th neighbour grows as k ** (1/m)."""
        k = self.distances.shape[1]
        inner, outer = np.median(self.distances[:, [max(k // 4, 1) - 1, k - 1]], axis=0)
        growth = np.log(outer / inner) if inner else np.inf
        return max(float(np.log(k / max(k // 4, 1)) / max(growth, 1e-3)), 1.0)


def neighbour_graph(
    points: Floats, k: int = 20, *, seed: int = 0, exact_up_to: int = _EXACT_UP_TO
) -> NeighbourGraph:
    """Find the ``k`` nearest other rows of every row (fewer if there are not that many)."""
    points = _centred(points)
    k = min(k, len(points) - 1)
    found: Ints
    if len(points) <= exact_up_to:
        found, recall = faiss.knn(points, points, k + 1)[1], 1.0
    else:
        found, recall = _search_cells(points, k + 1, seed)

    indices = np.empty((len(points), k), dtype=np.int32)
    distances = np.empty((len(points), k), dtype=np.float32)
    for rows in row_chunks(len(points), (k + 1) * points.shape[1]):
        offsets = points[found[rows]] - points[rows, None]
        squared = np.einsum("nkd,nkd->nk", offsets, offsets)
        squared[found[rows] == np.arange(rows.start, rows.stop)[:, None]] = np.inf
        order = np.argsort(squared, axis=1, kind="stable")[:, :k]
        indices[rows] = np.take_along_axis(found[rows], order, axis=1)
        distances[rows] = np.sqrt(np.take_along_axis(squared, order, axis=1))
    return NeighbourGraph(indices, distances, recall)


def nearest_centres(points: Floats, clusters: int, *, seed: int = 0) -> tuple[Ints, Floats]:
    """Cluster by k-means; return each row's nearest centre and its distance."""
    points = _centred(points)
    squared, centre = faiss.knn(points, _centres(points, clusters, seed), 1)
    return centre[:, 0], np.sqrt(squared[:, 0].clip(min=0))


def kth_distance(queries: Floats, reference: Floats, k: int) -> Floats:
    """Each query's distance to its k-th nearest row of ``reference``."""
    centre = reference.mean(axis=0)
    queries, reference = (
        np.ascontiguousarray(p - centre, np.float32) for p in (queries, reference)
    )
    found = faiss.knn(queries, reference, min(k, len(reference)))[1][:, -1]
    return np.asarray(np.linalg.norm(queries - reference[found], axis=1))  # the same in any batch


def nearest_rows(queries: Floats, reference: Floats, k: int) -> tuple[Ints, Floats]:
    """The positions of each query's ``k`` nearest rows of ``reference``, and their distances.

    Both sets should be centred. The search rounds differently in batches of different sizes, so
    it fetches a few rows more and these are measured anew.
    """
    found = faiss.knn(queries, reference, min(k + _SPARE, len(reference)))[1]
    squared = np.empty(found.shape, np.float32)
    for rows in row_chunks(len(found), 8 * found.shape[1] * queries.shape[1]):
        offsets = reference[found[rows]]
        offsets -= queries[rows, None]
        squared[rows] = np.einsum("nkd,nkd->nk", offsets, offsets)
    order = np.lexsort((found, squared))[:, :k]
    return np.take_along_axis(found, order, 1), np.sqrt(np.take_along_axis(squared, order, 1))


def _centred(points: Floats) -> NDArray[np.float32]:
    """Centring keeps the search's |a|² + |b|² - 2ab from losing small distances."""
    return np.ascontiguousarray(points - points.mean(axis=0), dtype=np.float32)


def _centres(points: Floats, clusters: int, seed: int) -> NDArray[np.float32]:
    per_centre = max(64, 8_000 // clusters)
    kmeans = faiss.Kmeans(
        points.shape[1],
        clusters,
        niter=8,
        seed=seed,
        min_points_per_centroid=1,
        max_points_per_centroid=per_centre,
    )
    kmeans.train(points)
    return np.asarray(kmeans.centroids)


def _search_cells(points: Floats, k: int, seed: int) -> tuple[Ints, float]:
    """Search only the k-means cells nearest to each row, as many as the wanted recall needs."""
    cells = max(1, int(np.sqrt(len(points))))
    probes = faiss.knn(points, _centres(points, cells, seed), min(_MOST_PROBES, cells))[1]
    home = probes[:, 0]

    sample = sample_rows(len(points), _RECALL_SAMPLE, seed)
    truth = faiss.knn(points[sample], points, k)[1][:, 1:]
    found_in_probe = home[truth][:, :, None] == probes[sample][:, None, :]
    recall = found_in_probe.mean(axis=(0, 1)).cumsum()
    depth = min(int(np.searchsorted(recall, _WANTED_RECALL)) + 1, len(recall))

    # Going cell by cell turns the search into matrix products, unlike a scan row by row.
    heap = faiss.ResultHeap(len(points), k)
    for members, visits in zip(
        _by_cell(home, cells), _by_cell(probes[:, :depth], cells), strict=True
    ):
        visitors = visits // depth
        if len(members):
            squared = faiss.pairwise_distances(points[visitors], points[members])
            heap.add_result_subset(visitors, squared, members)
    heap.finalize()

    starved = np.flatnonzero((heap.I < 0).any(axis=1))  # their cells held fewer than k rows
    if len(starved):
        heap.I[starved] = faiss.knn(points[starved], points, k)[1]
    return heap.I, float(recall[depth - 1])


def _by_cell(cell_of: Ints, cells: int) -> list[NDArray[np.int64]]:
    """For each cell, the flat positions in ``cell_of`` that name it."""
    flat = cell_of.ravel()
    return np.split(
        np.argsort(flat, kind="stable"), np.bincount(flat, minlength=cells).cumsum()[:-1]
    )
