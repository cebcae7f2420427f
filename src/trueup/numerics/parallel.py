"""Run independent array jobs side by side."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from joblib import cpu_count
from threadpoolctl import threadpool_limits

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_map(job: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Map over threads, sharing the cores out between them.

    NumPy releases the GIL, so this also spreads the element-wise work that BLAS threads leave
    on one core.
    """
    items = list(items)
    if len(items) == 1:  # starting a pool takes milliseconds
        return [job(items[0])]
    cores = cpu_count()
    workers = max(1, min(len(items), cores))
    with threadpool_limits(cores // workers, "blas"), ThreadPoolExecutor(workers) as pool:
        return list(pool.map(job, items))
