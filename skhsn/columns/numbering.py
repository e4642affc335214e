"""A table's cells as the numbers of columns that were learned earlier."""

import warnings
from collections.abc import Sequence

import numpy as np

from skhsn.columns.cells import Label, listing, used_labels
from skhsn.columns.column import Column, label_numbers, same_but_for_precision

Labels = dict[int, Sequence[Label]]


class Numbering:
    """The columns' rules as arrays, so that a block of numbers is checked all at once."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = columns
        self.labelled = {j for j, column in enumerate(columns) if column.is_label}
        self.constants = np.array([column.constant for column in columns], np.float64)
        self.is_fixed = np.array([column.constant is not None for column in columns], bool)
        self.is_integer = np.array([column.kind == "integer" for column in columns], bool)
        # A constant or two-valued column of numbers allows only these two.
        self.allowed = np.tile(self.constants, (2, 1))
        self.is_closed = self.is_fixed.copy()
        for j, column in enumerate(columns):
            if column.n_levels == 2 and not column.is_label:
                self.allowed[:, j], self.is_closed[j] = column.levels, True
        self.is_closed[list(self.labelled)] = False

    def read(self, block: np.ndarray, labels: Labels) -> np.ndarray:
        """A new array of every column's numbers, unchecked but for infinity at a new label."""
        numbers = np.array(block, np.float64, order="C")
        for j in sorted(self.labelled | labels.keys()):
            numbers[:, j] = label_numbers(self.columns[j], block[:, j], labels.get(j))
        return numbers

    def round(self, numbers: np.ndarray) -> np.ndarray:
        """Round the integer columns in place, and tell which cells that changed."""
        if not self.is_integer.any():
            return np.zeros(numbers.shape, bool)
        whole = np.rint(numbers)
        changed = (whole < numbers) | (whole > numbers)
        changed &= self.is_integer
        np.copyto(numbers, whole, where=changed)
        return changed

    def mark_unseen(self, numbers: np.ndarray, checked: np.ndarray) -> None:
        """Put infinity for each number that one of the `checked` columns never showed."""
        if not checked.any():
            return
        other = (numbers != self.allowed[0]) & (numbers != self.allowed[1]) & checked
        other &= ~np.isnan(numbers)
        if other.any():
            values, allowed = numbers[other], self.allowed[:, other.nonzero()[1]]
            numbers[other] = np.select(
                list(same_but_for_precision(values, allowed)), allowed, np.inf
            )


class Report:
    """Tells the user of cells that were not taken as they stood, once for each column."""

    def __init__(self, columns: Sequence[Column], labels: Labels, strict: bool) -> None:
        self.columns, self.labels, self.strict = columns, labels, strict
        self.told: set[tuple[int, str]] = set()

    def unseen(self, block: np.ndarray, cells: np.ndarray) -> None:
        if not self.strict:
            self._warn(block, cells, "not seen in training and so read as missing")
            return
        found = [self._finding(block, cells, j) for j in np.flatnonzero(cells.any(axis=0))[:5]]
        raise ValueError(
            f"{'. '.join(found)}. The first call to partial_fit saw no such value, and it fixes "
            "the levels of each column and which columns vary. Begin with rows that show them "
            "all, or call fit."
        )

    def rounded(self, block: np.ndarray, cells: np.ndarray) -> None:
        self._warn(block, cells, "rounded because its type is integer (see column_types)")

    def _warn(self, block: np.ndarray, cells: np.ndarray, outcome: str) -> None:
        for j in np.flatnonzero(cells.any(axis=0)).tolist():
            if (j, outcome) not in self.told:
                self.told.add((j, outcome))
                warnings.warn(f"{self._finding(block, cells, j)}, {outcome}.", stacklevel=2)

    def _finding(self, block: np.ndarray, cells: np.ndarray, j: int) -> str:
        values = used_labels(block[cells[:, j], j], self.labels.get(j))[1]
        return f"Column {self.columns[j].name!r} holds {listing(values)}"
