"""Find and merge repeated rows."""

import numpy as np

from skhsn.layers.stack import Rows


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows, in an order set by their content alone, and each row's index among them.

    All NaNs count as one value, and so do 0.0 and -0.0.
    """
    if rows.dtype.kind == "f":
        rows = rows + 0.0
        rows[np.isnan(rows)] = np.nan
    keys = _sort_keys(rows)
    order, is_new = keys.argsort(kind="stable"), np.ones(len(keys), bool)
    for start in range(0, len(keys), 4096):  # np.unique would copy the table three more times
        run = keys[order[start : start + 4097]]
        is_new[start + 1 : start + 4097] = run[1:] != run[:-1]
    inverse = np.empty_like(order)
    inverse[order] = is_new.cumsum() - 1
    return np.ascontiguousarray(rows[order[is_new]]), inverse


def merge_rows(rows: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows, ordered as by `distinct_rows`, and the summed weight of each."""
    distinct, inverse = distinct_rows(rows)
    return distinct, np.bincount(inverse, weight)


def distinct_coded(rows: Rows) -> tuple[Rows, np.ndarray]:
    """`distinct_rows` for all the parts of coded rows together."""
    distinct, inverse = distinct_rows(rows.values)
    if others := [distinct_rows(part)[1] for part in rows[1:] if part.size]:
        inverse = distinct_rows(np.column_stack([inverse, *others]))[1]
    first = np.empty(inverse.max() + 1, np.int64)
    first[inverse] = np.arange(len(inverse))
    values = rows.values[first] if others else distinct
    return Rows(values, *(part[first] for part in rows[1:])), inverse


def _sort_keys(rows: np.ndarray) -> np.ndarray:
    """One sortable scalar per row, equal where the rows' bytes are."""
    if rows.dtype == np.int8 and rows.min(initial=0) >= -1 and rows.max(initial=0) <= 1:
        # Spins take two bits each, so that up to 32 of them sort as one integer.
        rows = np.hstack([np.packbits(rows > 0, axis=1), np.packbits(rows < 0, axis=1)])
    data = np.ascontiguousarray(rows).view(np.uint8)
    n_bytes = data.shape[1]
    if n_bytes <= 8:
        return np.pad(data, ((0, 0), (0, 8 - n_bytes))).view("<u8").ravel()
    return data.view(f"V{n_bytes}").ravel()
