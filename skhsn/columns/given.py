"""The cells on which a sample is conditioned."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse

from skhsn.columns.cells import listing, read_objects
from skhsn.columns.schema import Schema
from skhsn.columns.table import Table, read_table, refuse_infinities


def read_given(given: Any, schema: Schema) -> Table:
    """Read a table, one row, or a dict of some columns' values by name or position."""
    if isinstance(given, Mapping):
        return _read_dict(given, schema)
    if nw.dependencies.is_pandas_like_series(given):
        table = _read_row(given.tolist(), given.index.tolist())
        if given.name is not None:
            table = replace(table, index=given.to_frame().columns)
    elif nw.dependencies.is_into_series(given):
        table = _read_row(nw.from_native(given, series_only=True).to_list(), None)
    elif isinstance(given, list | tuple) and given and not any(map(_is_sequence, given)):
        table = read_table([given], "given")
    elif (isinstance(given, np.ndarray) or sparse.issparse(given)) and given.ndim == 1:
        table = read_table(given.reshape(1, -1), "given")
    else:
        table = read_table(given, "given")
    if table.names is not None and schema.names is not None and table.names != schema.names:
        raise ValueError(
            f"given must have the columns of the training table, in the same order "
            f"({listing(schema.names, 10)}); got {listing(table.names, 10)}. To give only some "
            "columns, pass a dict."
        )
    schema.check_width(table, "given")
    return table


def _read_row(cells: list[Any], header: list[Any] | None) -> Table:
    return replace(read_table([cells], "given"), header=header)


def _read_dict(given: Mapping, schema: Schema) -> Table:
    values = dict(zip(schema.positions(given, "given").tolist(), given.values(), strict=True))
    sequences = {j: value for j, value in values.items() if _is_sequence(value)}
    lengths = {schema.columns[j].name: len(value) for j, value in sequences.items()}
    if len(set(lengths.values())) > 1 or 0 in lengths.values():
        raise ValueError(f"The sequences in given must have one length, above 0; got {lengths}.")
    n_rows = max(lengths.values(), default=1)
    columns = [read_objects([None] * n_rows, "")] * len(schema.columns)
    for j, value in values.items():
        value = value[()] if isinstance(value, np.ndarray) else value
        objects = list(value) if j in sequences else [value] * n_rows
        columns[j] = read_objects(objects, schema.columns[j].name)
    indexes = [v.index for v in sequences.values() if nw.dependencies.is_pandas_like_series(v)]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise ValueError("The Series in given must have the same index.")
    table = Table.of(columns, header=schema.names, index=indexes[0] if indexes else None)
    refuse_infinities(table)
    return table


def _is_sequence(value: Any) -> bool:
    is_scalar = isinstance(value, str | bytes | Mapping) or getattr(value, "ndim", 1) == 0
    return hasattr(value, "__len__") and not is_scalar
