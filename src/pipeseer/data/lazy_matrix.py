"""A feature matrix whose rows are computed on demand."""

from collections.abc import Callable
from typing import Any

import numpy as np

CHUNK_ROWS = 8192


class LazyMatrix:
    """Defers row-wise steps, so that their outputs are never allocated in full.

    Parameters
    ----------
    compute_rows : callable
        Takes a slice or an index array, and returns those rows.
    nbytes : int
        The size of the computed arrays that `compute_rows` keeps alive.

    Attributes
    ----------
    check_deadline : callable
        Called before each chunk of a sequential read, and may raise.
    """

    def __init__(
        self, row_count: int, compute_rows: Callable[[Any], np.ndarray], nbytes: int = 0
    ) -> None:
        self._compute_rows, self.nbytes = compute_rows, nbytes
        self.check_deadline: Callable[[], None] = lambda: None
        first_row = compute_rows(slice(1))
        self.shape, self.dtype = (row_count, first_row.shape[1]), first_row.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> np.ndarray:
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        return self._compute_rows(rows)[:, columns]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.copy(), dtype)

    def read_chunk(self, rows: slice) -> np.ndarray:
        self.check_deadline()
        return self._compute_rows(rows)

    def copy(self) -> np.ndarray:
        result = np.empty(self.shape, self.dtype)
        for start in range(0, len(self), CHUNK_ROWS):
            rows = slice(start, start + CHUNK_ROWS)
            result[rows] = self.read_chunk(rows)
        return result


def materialize(X: Any) -> Any:
    """Compute all rows of a `LazyMatrix`. Return any other value unchanged."""
    return X.copy() if isinstance(X, LazyMatrix) else X
