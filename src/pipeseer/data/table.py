"""Column access to any in-memory table."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from pipeseer.data.blocks import SparseBlock
from pipeseer.data.columns import (
    ColumnData,
    TimestampColumn,
    convert_polars_series,
    is_polars,
    take_column_rows,
    to_column_data,
)

TILE_ROWS, TILE_COLUMNS = 2048, 128
MAX_DENSITY = 0.1  # A denser sparse matrix is faster to process as a dense one.
MAX_SAMPLE_CELLS, MIN_SAMPLE_ROWS = 2_000_000, 24


class Table:
    """A read-only view of pandas, NumPy, Arrow, Polars or sparse data, or of a list of rows."""

    def __init__(self, X: Any) -> None:
        if isinstance(X, Mapping) and not sparse.issparse(X):
            X = pd.DataFrame(X if any(map(pd.api.types.is_list_like, X.values())) else [X])
        elif isinstance(X, list) and X and isinstance(X[0], Mapping):
            X = pd.DataFrame(X)
        elif isinstance(X, np.ndarray) and X.dtype.names:
            X = pd.DataFrame({name: X[name] for name in X.dtype.names})
        labels: list[Any] | None = None
        self.matrix: Any = None  # The whole table, if it is one numeric array.
        self._arrays: Any
        if isinstance(X, pd.DataFrame):
            labels = X.columns.tolist()
            self._arrays = list(X._iter_column_arrays())  # Ten times faster than one Series each.
        elif hasattr(X, "__arrow_c_stream__") and len(getattr(X, "shape", (0, 0))) == 2:
            if is_polars(X):
                labels, self._arrays = X.columns, list(map(convert_polars_series, X.get_columns()))
            else:
                X = pa.table(X)
                labels, self._arrays = X.column_names, X.columns
        elif sparse.issparse(X) and X.ndim == 2:
            if X.dtype.kind == "c":
                raise ValueError("Complex data not supported.")
            X = self.matrix = sparse.csc_array(X)
        else:
            X = to_matrix(X)
            self._arrays, self.matrix = X.T, X if X.dtype.kind in "fiub" else None
        self.row_count, self.column_count = X.shape
        self.header = None if labels is None else [format_column_name(label) for label in labels]
        self.decimal = X.attrs.get("decimal") if isinstance(X, pd.DataFrame) else None
        self.parsed_positions: set[int] = set()
        self._frame = X if isinstance(X, pd.DataFrame) else None
        self._input_row_count = self.row_count
        self._selected_rows: np.ndarray | None = None
        self._converted: dict[int, ColumnData] = {}

    def select_rows(self, mask: np.ndarray) -> None:
        """Hide the rows outside `mask`, without copying the table."""
        if not mask.all():
            self._selected_rows = np.flatnonzero(mask)
            self.row_count = len(self._selected_rows)

    def get_names(self) -> list[str]:
        if self.header is None:
            return [f"x{position}" for position in range(self.column_count)]
        return deduplicate_names(self.header)

    def get_column(self, position: int) -> ColumnData:
        column, rows = self._get_unfiltered_column(position), self._selected_rows
        return column if rows is None else take_column_rows(column, rows)

    def _get_unfiltered_column(self, position: int) -> ColumnData:
        if position in self._converted:
            return self._converted[position]
        if self.matrix is not None and not isinstance(self.matrix, np.ndarray):
            stored = slice(*self.matrix.indptr[position : position + 2])
            dense = np.zeros(self._input_row_count, self.matrix.dtype)
            np.add.at(dense, self.matrix.indices[stored], self.matrix.data[stored])
            return dense
        column = self._converted[position] = to_column_data(self._arrays[position])
        return column

    def is_numeric(self, position: int) -> bool:
        if self.matrix is not None:
            return True
        return isinstance(self._get_unfiltered_column(position), np.ndarray)

    def is_categorical(self, position: int) -> bool:
        return self.matrix is None and has_categorical_dtype(self._arrays[position])

    def cache_parsed(self, position: int, parsed: np.ndarray | TimestampColumn) -> None:
        """Replace a column by its parsed values, so that it is parsed only once."""
        if self._selected_rows is not None:
            values = np.full(self._input_row_count, np.nan)
            if isinstance(parsed, TimestampColumn):
                values[self._selected_rows] = parsed.seconds
                parsed = parsed._replace(seconds=values)
            else:
                values[self._selected_rows], parsed = parsed, values
        self._converted[position] = parsed
        self.parsed_positions.add(position)

    def stack_columns(self, positions: list[int], rows: np.ndarray) -> np.ndarray:
        """Return `rows` of numeric columns, as float64 of shape (columns, rows)."""
        rows = rows if self._selected_rows is None else self._selected_rows[rows]
        if self.matrix is None:
            return np.array([self._converted[position][rows] for position in positions], float)
        indexer = to_indexer(positions)
        if sparse.issparse(self.matrix):
            sample = self.matrix[:, indexer][rows].toarray()
        else:
            sample = (
                self.matrix[rows, indexer]
                if isinstance(indexer, slice)
                else self.matrix[np.ix_(rows, indexer)]
            )
        return np.array(sample.T, float, order="C")

    def _get_submatrix(self, positions: list[int]) -> Any:
        matrix = self.matrix[:, to_indexer(positions)]
        return matrix if self._selected_rows is None else matrix[self._selected_rows]

    def get_float32_view(self, positions: list[int]) -> Any:
        """Return numeric columns without a dense copy, or None if that is not possible."""
        matrix = self.matrix
        if self.parsed_positions:
            return None
        if sparse.issparse(matrix) and matrix.nnz < MAX_DENSITY * np.prod(matrix.shape):
            with np.errstate(over="ignore"):
                matrix = sparse.csr_array(
                    self._get_submatrix(positions), dtype=np.float32, copy=True
                )
            matrix.sum_duplicates()
            matrix.eliminate_zeros()
            return SparseBlock(matrix)
        if self._selected_rows is not None or positions != list(range(self.column_count)):
            return None
        if self._frame is not None and (self._frame.dtypes == np.float32).all():
            matrix = self._frame.to_numpy()  # A view, if pandas stores the columns together.
        if not isinstance(matrix, np.ndarray) or matrix.dtype != np.float32:
            return None
        view = matrix.view()
        view.flags.writeable = False
        return view

    def compute_bounds(self, positions: list[int]) -> np.ndarray:
        """Return the minimum and maximum of numeric columns, ignoring NaN."""
        if sparse.issparse(self.matrix):
            return compute_column_bounds(self._get_submatrix(positions))
        bounds = np.full((2, len(positions)), np.nan)
        for _, columns, tile in self.iter_tiles(positions):
            low, high = compute_column_bounds(np.asarray(tile, float))
            bounds[:, columns] = np.fmin(bounds[0, columns], low), np.fmax(bounds[1, columns], high)
        return bounds

    def iter_tiles(self, positions: list[int]) -> Iterator[tuple[slice, slice, np.ndarray]]:
        """Yield the row slice, column slice and values of numeric tiles that fit the CPU cache."""
        for left in range(0, len(positions), TILE_COLUMNS):
            column_slice = slice(left, left + TILE_COLUMNS)
            tile_positions = positions[column_slice]
            matrix, indexer = self.matrix, to_indexer(tile_positions)
            if sparse.issparse(matrix):
                matrix = matrix[:, indexer].tocsr()
            for top in range(0, self.row_count, TILE_ROWS):
                row_slice = slice(top, top + TILE_ROWS)
                rows = row_slice if self._selected_rows is None else self._selected_rows[row_slice]
                if matrix is None:
                    columns = [self._converted[position][rows] for position in tile_positions]
                    tile = np.array(columns, float).T
                elif sparse.issparse(matrix):
                    tile = matrix[rows].toarray()
                elif isinstance(indexer, slice):
                    tile = matrix[rows, indexer]
                else:
                    tile = matrix[rows][:, indexer]
                yield row_slice, column_slice, tile


def compute_column_bounds(matrix: Any) -> np.ndarray:
    """Return the minimum and maximum of each column of a float or sparse matrix, ignoring NaN."""
    matrix = matrix.matrix if isinstance(matrix, SparseBlock) else matrix
    if sparse.issparse(matrix):
        return np.array([matrix.nanmin(axis=0).toarray(), matrix.nanmax(axis=0).toarray()], float)
    return np.array([ufunc.reduce(matrix, axis=0, initial=np.nan) for ufunc in (np.fmin, np.fmax)])


def has_categorical_dtype(array: Any) -> bool:
    dtype = getattr(array, "dtype", None)
    if isinstance(array, pa.Array | pa.ChunkedArray):
        dtype = array.type
    if isinstance(dtype, pd.ArrowDtype):
        dtype = dtype.pyarrow_dtype
    return isinstance(dtype, pd.CategoricalDtype | pa.DictionaryType)


def format_column_name(label: Any) -> str:
    return unicodedata.normalize("NFC", str(label)).strip()


def to_indexer(positions: list[int]) -> slice | list[int]:
    """Convert consecutive positions to a slice, which NumPy indexes without a copy."""
    start, stop = positions[0], positions[0] + len(positions)
    return slice(start, stop) if positions == list(range(start, stop)) else positions


def sample_evenly(row_count: int, max_count: int) -> np.ndarray:
    """Return up to `max_count` sorted indices, jittered so that they alias with no period."""
    if row_count <= max_count:
        return np.arange(row_count)
    edges = np.arange(max_count + 1) * row_count // max_count
    jitter = np.arange(max_count) * 0.6180339887498949 % 1
    return edges[:-1] + (jitter * np.diff(edges)).astype(np.intp)


def limit_sample_size(row_count: int, column_count: int) -> int:
    """Reduce the `row_count` of a sample, so that its cost is bounded on wide tables."""
    return min(row_count, max(MAX_SAMPLE_CELLS // max(column_count, 1), MIN_SAMPLE_ROWS))


def deduplicate_names(header: list[str]) -> list[str]:
    """Rename duplicates of `a` to `a.1` and `a.2`, as `pandas.read_csv` does."""
    used, counts, names = set(header), Counter[str](), []
    if len(used) == len(header):
        return header
    for label in header:
        name = label
        while counts[label] and name in used:
            name = f"{label}.{counts[label]}"
            counts[label] += name in used
        counts[label] += 1
        used.add(name)
        names.append(name)
    return names


def to_matrix(X: Any) -> np.ndarray:
    # Without `object`, NumPy converts the numbers in a list of mixed rows to strings.
    matrix = np.array(X, dtype=object) if isinstance(X, list | tuple) else np.asarray(X)
    if isinstance(X, np.ma.MaskedArray):
        matrix = np.where(np.ma.getmaskarray(X), np.array(None), matrix)
    if matrix.ndim == 1 and len(matrix) and isinstance(matrix[0], list | tuple):
        for index, row in enumerate(matrix):
            if np.size(row) != len(matrix[0]):
                raise ValueError(
                    f"Row {index} of X has {np.size(row)} values, but row 0 has {len(matrix[0])}."
                )
    if matrix.ndim == 0:
        raise ValueError(f"X must be a table, such as a DataFrame, got {type(X).__name__}.")
    if matrix.ndim != 2:
        advice = " From a DataFrame, select X[[name]] or X.iloc[[row]]." * isinstance(X, pd.Series)
        raise ValueError(
            f"Expected a 2D table, got a {matrix.ndim}D {type(X).__name__} instead. Reshape your "
            "data with reshape(-1, 1) if it is one column, or reshape(1, -1) if it is one row."
            + advice
        )
    return matrix
