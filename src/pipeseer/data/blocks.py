"""An encoded table as pipelines receive it: one array per column type."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from scipy import sparse

Task = Literal["binary", "multiclass", "regression"]

Blocks = dict[str, np.ndarray]
"""Maps each of `BLOCK_NAMES` to an array of shape (rows, columns), possibly with no columns.

- `numbers`: finite float32, or NaN for a missing value. For large sparse input, a `SparseBlock`.
- `categories`: int32 codes: `UNSEEN_CODE`, `MISSING_CODE`, then categories by descending frequency.
- `dates`: float64 seconds since 1970, or NaN.
- `texts`: Python strings in an object array; a missing value is "".
"""

BLOCK_NAMES = ("numbers", "categories", "dates", "texts")
UNSEEN_CODE, MISSING_CODE, FIRST_CATEGORY_CODE = 0, 1, 2


MonotonicSigns = tuple[tuple[int, int], ...]
"""Pairs of an index in the numeric block, and 1 or -1: the direction in which that column moves
the predicted value, or the probability of the second class."""


class SparseBlock(np.lib.mixins.NDArrayOperatorsMixin):
    """A read-only float32 array that is stored as the CSR `matrix`.

    Code that supports sparse data reads `matrix`. Any other use, indexing included, gives dense
    values, so a step that does not know this class works as it would on a NumPy array.
    """

    ndim, dtype = 2, np.dtype(np.float32)

    def __init__(self, matrix: sparse.csr_array) -> None:
        self.matrix, self.shape = matrix, matrix.shape
        self.size, self.nbytes = matrix.shape[0] * matrix.shape[1], 2 * matrix.data.nbytes

    if TYPE_CHECKING:  # NumPy's stubs require it. At run time, ufuncs use `__array__`.

        def __array_ufunc__(self, *args: Any, **kwargs: Any) -> Any:
            return NotImplemented

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.matrix.toarray(), dtype)

    def __getitem__(self, key: Any) -> np.ndarray:
        selected = self.matrix[key]
        return selected.toarray() if sparse.issparse(selected) else selected

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self.matrix.toarray(), name)

    def with_data(self, data: np.ndarray) -> Any:
        """Return a block with the same sparsity pattern and other stored values."""
        matrix = self.matrix
        return SparseBlock(sparse.csr_array((data, matrix.indices, matrix.indptr), self.shape))


def take_rows(blocks: Blocks, rows: np.ndarray | slice, keep_sparse: bool = False) -> Blocks:
    def take(block: Any) -> Any:
        is_sparse = keep_sparse and isinstance(block, SparseBlock)
        return SparseBlock(block.matrix[rows]) if is_sparse else block[rows]

    return {name: take(block) for name, block in blocks.items()}


def map_column_chunks(function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    """Compute column statistics in chunks that fit the CPU cache, however wide the arrays are."""
    starts = range(0, max(arrays[0].shape[1], 1), 1024)
    return np.hstack([function(*(array[:, i : i + 1024] for array in arrays)) for i in starts])


def count_rows(blocks: Blocks) -> int:
    return len(blocks["numbers"])
