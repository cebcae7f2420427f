"""The on-disk store of embeddings, keyed by encoder and content."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from trueup.errors import InputError
from trueup.numerics.arrays import Floats


class EmbeddingCache:
    """One encoder's vectors. Each ``put`` is a transaction, so a killed run loses one batch."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute(
            "CREATE TABLE IF NOT EXISTS vectors (content BLOB PRIMARY KEY, vector BLOB)"
        )

    def get(self, digest: bytes) -> Floats | None:
        """The stored vector for a content hash."""
        found = self._connection.execute(
            "SELECT vector FROM vectors WHERE content = ?", [digest]
        ).fetchone()
        return np.frombuffer(found[0], "<f4") if found else None

    def put(self, digests: Sequence[bytes], vectors: Floats) -> None:
        """Store a vector for each content hash."""
        entries = zip(digests, (vector.tobytes() for vector in vectors.astype("<f4")), strict=True)
        with self._connection:
            self._connection.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", entries)


def cache_folder() -> Path:
    """``$TRUEUP_CACHE``, or else the user's cache folder."""
    return Path(os.environ.get("TRUEUP_CACHE") or user_cache_path("trueup"))


@contextmanager
def open_cache(encoder_key: str) -> Iterator[EmbeddingCache]:
    """Open an encoder's cache."""
    path = cache_folder() / f"{encoder_key}.sqlite"
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=60)) as connection:
            yield EmbeddingCache(connection)
    except (sqlite3.Error, PermissionError, NotADirectoryError, FileExistsError) as error:
        raise InputError(
            f"Cannot use the embedding cache {path}: {error}. Delete it, or set TRUEUP_CACHE to "
            "another folder."
        ) from error
