"""The columns of a training table: from tables to numbers, and from numbers back to tables."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from skhsn._checks import check_option
from skhsn._storage import stored
from skhsn.columns.cells import Dtype, listing
from skhsn.columns.column import KINDS, Column, complete_bits, label_numbers, learn_column
from skhsn.columns.numbering import Numbering, Report
from skhsn.columns.output import Draft
from skhsn.columns.table import Table, column_names


@stored
@dataclass(frozen=True)
class Schema:
    """Each column's type, levels and dtype. It holds no rows.

    A `weight` is one positive number per row, and a weight of 2 acts as a repeated row.
    """

    columns: tuple[Column, ...]
    n_rows: float = 0.0
    header: tuple[str | int, ...] | None = None  # a frame's keys, which need not be names
    library: str | None = None
    array_dtype: str = "float64"
    any_number: bool = False  # for predictors: a number is never rounded, nor unseen

    @classmethod
    def learn(
        cls,
        table: Table,
        weight: np.ndarray,
        column_types: Any = "auto",
        as_bits: bool | np.ndarray = False,
        *,
        any_number: bool = False,
    ) -> Self:
        """Infer the columns. Where `as_bits`, numbers pass untouched, for the caller to cut."""
        names, blank = column_names(table.names, table.shape[1]), cls.of_header(table)
        kinds, is_cut = blank._requested_kinds(column_types), np.broadcast_to(as_bits, len(names))
        columns = [
            learn_column(name, cells, mass, kind, bool(cut))
            for name, (cells, mass), kind, cut in zip(
                names, table.weighted_columns(weight), kinds, is_cut, strict=True
            )
        ]
        columns = complete_bits(columns)
        if not any_number:
            _warn_of_unmodelled(columns)
        held = {column.dtype.numpy for column in columns}
        dtype = "float64" if "object" in held else np.result_type(bool, *held).name
        return cls(
            tuple(columns), float(weight.sum()), blank.header, table.library, dtype, any_number
        )

    @classmethod
    def of_header(cls, table: Table) -> Self:
        """Only enough to find a table's columns by their keys."""
        schema = cls.of_numbers(table.shape[1], table.names)
        if table.header is not None and all(type(key) is int for key in table.header):
            return replace(schema, header=tuple(table.header))
        return schema

    @classmethod
    def of_numbers(cls, n_columns: int, names: Any = None, dtype: Any = np.float64) -> Self:
        """Columns that take any number as it is."""
        held, keys = Dtype(np.dtype(dtype).name), column_names(names, n_columns)
        columns = tuple(Column(key, "continuous", dtype=held) for key in keys)
        return cls(columns, header=None if names is None else tuple(keys), array_dtype=held.numpy)

    def __getstate__(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self.__dataclass_fields__}

    @cached_property
    def names(self) -> list[str] | None:
        is_named = self.header is not None and all(isinstance(key, str) for key in self.header)
        return [column.name for column in self.columns] if is_named else None

    @cached_property
    def modelled(self) -> np.ndarray:
        """The positions of the columns that are neither constant nor empty."""
        return np.flatnonzero(~self._numbering.is_fixed)

    @property
    def types(self) -> dict[Any, str]:
        keys = self.names or range(len(self.columns))
        return {key: column.kind for key, column in zip(keys, self.columns, strict=True)}

    @cached_property
    def statistic_starts(self) -> np.ndarray:
        """Where each modelled column's mean, or the probabilities of its labels, begin."""
        sizes = [c.n_levels if c.is_label else 1 for c in self.columns if c.constant is None]
        return np.cumsum([0, *sizes])

    def positions(self, keys: Iterable[Any], parameter: str = "The selection") -> np.ndarray:
        """The positions of columns given by name or position. `parameter` is for messages."""
        n_columns = len(self.columns)
        by_name = {column.name: j for j, column in enumerate(self.columns)}
        positions: dict[int, None] = {}
        for key in [keys] if isinstance(keys, str | int | np.integer) else keys:
            if isinstance(key, str) and key in by_name:
                position = by_name[key]
            elif np.issubdtype(type(key), np.integer) and -n_columns <= int(key) < n_columns:
                position = int(key) % n_columns
            else:
                raise ValueError(
                    f"{parameter} refers to {key!r}, which is neither a position below "
                    f"{n_columns} nor the name of a column ({listing(list(by_name), 10)})."
                )
            if self.header and key in self.header and self.header[position] != key:
                raise ValueError(
                    f"{parameter} refers to {key!r}, which is one column's name and another's "
                    "position. Give the columns text names."
                )
            if position in positions:
                raise ValueError(f"{parameter} refers to {self.columns[position].name!r} twice.")
            positions[position] = None
        return np.array(list(positions), np.intp)

    def select(self, positions: Any) -> Self:
        kept = np.arange(len(self.columns))[positions]
        header = None if self.header is None else tuple(self.header[j] for j in kept)
        return replace(self, columns=tuple(self.columns[j] for j in kept), header=header)

    def tallies(self, table: Table, weight: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each modelled column of the training table, its distinct numbers and weights."""
        for column, (cells, mass) in zip(self.columns, table.weighted_columns(weight), strict=True):
            if column.constant is not None:
                continue
            numbers = cells.values
            if column.is_label or cells.labels is not None:
                numbers = label_numbers(column, numbers, cells.labels)
            if column.kind == "integer" and not self.any_number:
                numbers = np.rint(numbers, dtype=np.float64)
            yield tally(numbers, mass)

    def blocks(
        self, table: Table, strict: bool = False
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """A few rows at a time: which, their modelled numbers, and the cost of unseen levels.

        An unseen level becomes NaN, with a warning, or if `strict` is refused.
        """
        self.check_width(table)
        numbering, report = self._numbering, Report(self.columns, table.labels, strict)
        checked = numbering.is_closed
        if self.any_number:
            checked = checked & numbering.is_fixed & strict
        may_round = not self.any_number and (table.matrix.dtype.kind == "f" or table.labels)
        for rows, block in table.dense_blocks():
            numbers = numbering.read(block, table.labels)
            rounded = numbering.round(numbers) if may_round else None
            numbering.mark_unseen(numbers, checked)
            log_unseen = np.zeros(len(numbers))
            if (unseen := np.isinf(numbers)).any():
                report.unseen(block, unseen)
                numbers[unseen] = np.nan
                log_unseen -= unseen.sum(axis=1) * np.log(self.n_rows + 2)
            if rounded is not None and rounded.any():
                report.rounded(block, rounded & ~unseen)
            if len(self.modelled) < len(self.columns):
                numbers = numbers.take(self.modelled, axis=1)
            yield rows, numbers, log_unseen

    def holed_rows(self, table: Table) -> np.ndarray:
        """Which rows miss a cell of a modelled column."""
        is_whole = len(self.modelled) == len(self.columns)
        return (table if is_whole else table.select(self.modelled)).count_holes() > 0

    def build(
        self, numbers: np.ndarray, container: str, given: Table | None = None, repeat: int = 1
    ) -> Any:
        """Rows in the form of the training table. `given` has one row for `repeat` of them."""
        full = np.tile(self._numbering.constants, (len(numbers), 1))
        full[:, self.modelled] = numbers
        draft = Draft(self.columns, full)
        draft.round_to_dtypes()
        if given is not None:
            given = given.take(np.arange(given.shape[0]).repeat(repeat))
            draft.keep_known(given, self._numbering)
        return self._present(draft, container, self.array_dtype, given)

    def fill(self, table: Table, rows: np.ndarray, expected: np.ndarray, container: str) -> Any:
        """The table with holes at their mean or mode, from the `expected` statistics of `rows`."""
        starts = self.statistic_starts
        guesses = np.array(expected[:, starts[:-1]], np.float64)
        for k, j in enumerate(self.modelled):
            if self.columns[j].is_label:
                guesses[:, k] = expected[:, starts[k] : starts[k + 1]].argmax(axis=1)
        full = np.tile(self._numbering.constants, (table.shape[0], 1))
        full[np.ix_(np.arange(len(full))[rows], self.modelled)] = guesses
        draft = Draft(self.columns, full)
        holed = draft.keep_known(table, self._numbering)
        draft.widen([j for j in self.modelled if holed[j] and not self.columns[j].is_label])
        return self._present(draft, container, "float64", table)

    def check_width(self, table: Table, name: str = "X") -> None:
        if table.shape[1] != len(self.columns):
            raise ValueError(
                f"{name} has {table.shape[1]} features, but the model is expecting "
                f"{len(self.columns)} features as input."
            )

    @cached_property
    def _numbering(self) -> Numbering:
        return Numbering(self.columns)

    def _present(self, draft: Draft, container: str, dtype: str, like: Table | None) -> Any:
        index = None if like is None else like.index
        names = [column.name for column in self.columns]
        if container != "default":
            return draft.frame(container, names, index)
        if draft.holds_text and self.library is not None:
            return draft.frame(self.library, self.header or names, index)
        return draft.array(dtype)

    def _requested_kinds(self, column_types: Any) -> list[str | None]:
        """The kind that the user chose for each column, if any."""
        if not isinstance(column_types, Mapping):
            check_option(column_types, "column_types, if not a dict,", ("auto", *KINDS))
            return [None if column_types == "auto" else column_types] * len(self.columns)
        kinds: list[str | None] = [None] * len(self.columns)
        positions = self.positions(column_types, "column_types")
        for j, (key, kind) in zip(positions, column_types.items(), strict=True):
            check_option(kind, f"column_types[{key!r}]", ("auto", *KINDS))
            kinds[j] = None if kind == "auto" else kind
        return kinds


def tally(values: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct finite values in order, and the weight of each."""
    values = np.add(values, 0.0, dtype=np.float64)  # which also makes -0.0 into 0.0
    if not (known := np.isfinite(values)).all():
        values, weight = values[known], weight[known]
    if len(values):  # two-valued columns are the common case, and need no sort
        low, high = values.min(), values.max()
        is_high = values == high
        if low < high and (is_high | (values == low)).all():
            return np.array([low, high]), np.bincount(is_high, weight)
    distinct, inverse = np.unique(values, return_inverse=True)
    return distinct, np.bincount(inverse, weight)


def _warn_of_unmodelled(columns: list[Column]) -> None:
    if constant := [c.name for c in columns if c.constant is not None and not c.is_empty]:
        message = f"These columns are constant, and will keep their value: {listing(constant)}."
        warnings.warn(message, stacklevel=3)
    if empty := [column.name for column in columns if column.is_empty]:
        message = f"These columns are empty, and will stay missing: {listing(empty)}."
        warnings.warn(message, stacklevel=3)
