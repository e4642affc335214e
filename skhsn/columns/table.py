"""A user's table in one form, whichever container it came in."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from skhsn.columns.cells import Cells, Dtype, Label, infinity_error, read_numbers, read_objects
from skhsn.columns.frames import read_series

_BLOCK_CELLS = 2**18  # few enough to stay in cache, many enough to hide Python's overhead


@dataclass(frozen=True, eq=False)
class Table:
    """Rows and columns of cells, which nothing has yet interpreted."""

    matrix: Any  # numeric, dense or CSR; NaN is missing
    dtypes: Sequence[Dtype]
    labels: dict[int, Sequence[Label]] = field(default_factory=dict)  # these columns hold positions
    header: list[Any] | None = None
    library: str | None = None  # "pandas" or "polars"
    index: Any = None  # pandas's

    @classmethod
    def of(cls, columns: Sequence[Cells], **frame: Any) -> Self:
        dtype = np.result_type(*{cells.values.dtype for cells in columns})
        matrix = np.array([cells.values for cells in columns], dtype).T
        labels = {j: cells.labels for j, cells in enumerate(columns) if cells.labels is not None}
        return cls(matrix, [cells.dtype for cells in columns], labels, **frame)

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    @property
    def names(self) -> list[str] | None:
        """As in scikit-learn, columns have names only if all of them are strings."""
        is_named = self.header is not None and all(isinstance(key, str) for key in self.header)
        return self.header if is_named else None

    def take(self, rows: Any) -> Self:
        """The rows that an index, a mask or a slice picks."""
        rows = [rows] if isinstance(rows, int | np.integer) else rows
        index = None if self.index is None else self.index[rows]
        return replace(self, matrix=self.matrix[rows], index=index)

    def select(self, columns: Any) -> Self:
        """The columns at these positions."""
        kept = np.arange(self.shape[1])[columns].tolist()
        return replace(
            self,
            matrix=self.matrix[:, kept],
            dtypes=[self.dtypes[j] for j in kept],
            labels={new: self.labels[j] for new, j in enumerate(kept) if j in self.labels},
            header=None if self.header is None else [self.header[j] for j in kept],
        )

    def empty_rows(self) -> np.ndarray:
        return self.count_holes() == self.shape[1]

    def count_holes(self) -> np.ndarray:
        """The number of missing cells in each row."""
        counts = np.zeros(self.shape[0], np.intp)
        if self.matrix.dtype.kind == "f":
            for rows, block in self.dense_blocks():
                counts[rows] = np.isnan(block).sum(axis=1)
        return counts

    def dense_blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """A few rows of the matrix at a time, which may be views of the user's."""
        n_rows, step = self.shape[0], max(1, _BLOCK_CELLS // max(1, self.shape[1]))
        for start in range(0, n_rows, step):
            rows = slice(start, min(start + step, n_rows))
            yield rows, dense(self.matrix[rows])

    def weighted_columns(self, weight: np.ndarray) -> Iterator[tuple[Cells, np.ndarray]]:
        """Each column's cells and their weights. One cell stands for a sparse column's zeros."""
        if not sparse.issparse(self.matrix):
            for j, values in enumerate(self.matrix.T):
                yield (
                    Cells(np.ascontiguousarray(values), self.labels.get(j), self.dtypes[j]),
                    weight,
                )
            return
        matrix, total = self.matrix.tocsc(), weight.sum()
        matrix.sum_duplicates()
        for j, dtype in enumerate(self.dtypes):
            stored = slice(*matrix.indptr[j : j + 2])
            values, mass = matrix.data[stored], weight[matrix.indices[stored]]
            if len(values) < len(weight):
                values = np.append(values, values.dtype.type(0))
                mass = np.append(mass, max(total - mass.sum(), np.finfo(float).tiny))
            yield Cells(values, None, dtype), mass


def read_table(X: Any, name: str = "X") -> Table:
    """Read a frame, an array, a list of rows or a sparse matrix. `name` is for messages."""
    if isinstance(X, Table):
        return X
    is_frame = nw.dependencies.is_into_dataframe(X)
    table = _read_frame(nw.from_native(X, eager_only=True), name) if is_frame else _read(X, name)
    refuse_infinities(table)
    return table


def column_names(names: Sequence[str] | None, n_columns: int) -> list[str]:
    return [f"x{j}" for j in range(n_columns)] if names is None else list(map(str, names))


def dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def refuse_infinities(table: Table) -> None:
    if table.matrix.dtype.kind != "f":
        return
    if sparse.issparse(table.matrix):
        columns = table.matrix.indices[np.isinf(table.matrix.data)]
    else:
        columns = np.concatenate([np.isinf(b).any(0).nonzero()[0] for _, b in table.dense_blocks()])
    if len(columns):
        raise infinity_error(column_names(table.names, table.shape[1])[columns.min()])


def _read_frame(frame: nw.DataFrame, name: str) -> Table:
    if 0 in frame.shape:
        check_array(np.empty(frame.shape), input_name=name)
    columns = [read_series(series, str(series.name)) for series in frame.iter_columns()]
    library = frame.implementation.value
    return Table.of(
        columns,
        header=list(frame.columns),
        library=library if library in ("pandas", "polars") else None,
        index=nw.maybe_get_index(frame),
    )


def _read(X: Any, name: str) -> Table:
    matrix = check_array(
        X, accept_sparse="csr", dtype=None, ensure_all_finite=False, input_name=name
    )
    is_numeric = matrix.dtype.kind in "biuf"
    if is_numeric and not np.ma.is_masked(X):
        return Table(matrix, [Dtype(matrix.dtype.name)] * matrix.shape[1])
    if matrix.dtype.kind in "US" and not isinstance(X, np.ndarray):
        matrix = np.array(X, object)  # NumPy has spelt out the numbers that stood beside text
    masks = np.broadcast_to(np.ma.getmask(X), matrix.shape)
    columns = []
    for key, cells, mask in zip(
        column_names(None, matrix.shape[1]), matrix.T, masks.T, strict=True
    ):
        if is_numeric:
            columns.append(read_numbers(cells[~mask], mask))
        else:
            objects = [None if hidden else cell for cell, hidden in zip(cells, mask, strict=True)]
            columns.append(read_objects(objects, key))
    return Table.of(columns)
