"""Rows on their way back to the user."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from skhsn.columns.cells import MAX_EXACT_INTEGER, Dtype, as_number, look_up, used_labels
from skhsn.columns.column import Column
from skhsn.columns.frames import build_frame, narrowed
from skhsn.columns.numbering import Numbering
from skhsn.columns.table import Table, dense


class Draft:
    """The numbers of all columns, and as objects the columns that numbers cannot express."""

    def __init__(self, columns: Sequence[Column], numbers: np.ndarray) -> None:
        self.columns, self.numbers = columns, numbers
        self.dtypes = [column.dtype for column in columns]
        self.objects = {j: self._decoded(j) for j, c in enumerate(columns) if c.is_label}
        self.holds_text = any(columns[j].holds_text for j in self.objects)

    def round_to_dtypes(self) -> None:
        """Draws of a float32 column are float32 numbers."""
        for name in ("float16", "float32"):
            if narrow := [j for j, dtype in enumerate(self.dtypes) if dtype.numpy == name]:
                limit = float(np.finfo(name).max)
                self.numbers[:, narrow] = self.numbers[:, narrow].clip(-limit, limit).astype(name)

    def keep_known(self, table: Table, numbering: Numbering) -> np.ndarray:
        """Put the known cells of a table of as many rows in place; tell which columns had holes."""
        block = dense(table.matrix)
        numbers = numbering.read(block, table.labels)
        known, verbatim = ~np.isnan(numbers), np.abs(numbers) >= MAX_EXACT_INTEGER
        np.copyto(self.numbers, numbers, where=known & np.isfinite(numbers))
        for j in self.objects.keys() | set(np.flatnonzero(verbatim.any(axis=0)).tolist()):
            positions, labels = used_labels(block[verbatim[:, j], j], table.labels.get(j))
            if not (self.columns[j].is_label or self.columns[j].is_empty):
                labels = [as_number(label) for label in labels]
            self.objects[j] = self._decoded(j)
            self.objects[j][verbatim[:, j]] = look_up(positions, np.array(labels, object))
            self.holds_text |= any(isinstance(label, str) for label in labels)
        return ~known.all(axis=0)

    def widen(self, positions: Sequence[int]) -> None:
        for j in positions:
            self.dtypes[j] = Dtype("float64")

    def frame(self, library: str, header: Sequence[Any], index: Any) -> Any:
        columns = [(self.objects.get(j, self.numbers[:, j]), d) for j, d in enumerate(self.dtypes)]
        return build_frame(library, columns, header, index)

    def array(self, dtype: str) -> np.ndarray:
        """An array of objects if there is text, and otherwise of `dtype` if the numbers fit."""
        if not self.holds_text:
            for j, objects in self.objects.items():
                self.numbers[:, j] = objects
            array = narrowed(self.numbers, dtype)
            if array.dtype.kind in "iu":  # these may hold more digits than float64
                for j, objects in self.objects.items():
                    array[:, j] = objects
            return array
        array = np.empty(self.numbers.shape, object)
        for j in range(len(self.columns)):
            array[:, j] = self.objects[j] if j in self.objects else self._decoded(j)
        return array

    def _decoded(self, j: int) -> np.ndarray:
        """A column as objects, with None for a hole."""
        numbers, column = self.numbers[:, j], self.columns[j]
        if column.is_label:
            return look_up(numbers, np.array(column.levels, object))
        known, objects = ~np.isnan(numbers), np.full(len(numbers), None)
        objects[known] = narrowed(numbers[known], self.dtypes[j].numpy)
        return objects
