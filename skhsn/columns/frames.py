"""Columns of pandas and polars frames, read and built one at a time."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any

import narwhals as nw
import numpy as np

from skhsn.columns.cells import (
    Cells,
    Dtype,
    Label,
    as_label,
    factorise,
    read_numbers,
    read_objects,
    with_holes,
)


def read_series(series: nw.Series, name: str) -> Cells:
    dtype = series.dtype
    missing = series.is_null().to_numpy()
    known = series.drop_nulls() if missing.any() else series
    if dtype in (nw.Categorical, nw.Enum):
        values, labels = factorise(known.to_list(), name)
        return Cells(with_holes(values, missing), labels, _category_dtype(series, name))
    is_numeric = dtype.is_float() or dtype.is_integer() or dtype == nw.Boolean
    if is_numeric and dtype not in (nw.Int128, nw.UInt128):
        numbers = known.to_numpy()
        cells = read_numbers(numbers.astype(bool) if dtype == nw.Boolean else numbers, missing)
    else:
        cells = read_objects(known.to_list(), name)
        cells = cells._replace(values=with_holes(cells.values, missing))
    if series.implementation.is_pandas():
        return cells._replace(dtype=replace(cells.dtype, pandas=str(series.to_native().dtype)))
    return cells._replace(dtype=replace(cells.dtype, polars=str(dtype)))


def build_frame(
    library: str, columns: Sequence[tuple[np.ndarray, Dtype]], header: Sequence[Any], index: Any
) -> Any:
    """A frame of columns that are numbers with NaN, or objects with None.

    Each takes its dtype if that loses nothing. narwhals can express neither pandas's nullable
    dtypes nor its unordered categories, so the series come from the library itself.
    """
    module = import_module(library)
    build = _pandas_series if library == "pandas" else _polars_series
    frame = module.DataFrame(
        {key: build(module, *column) for key, column in zip(header, columns, strict=True)}
    )
    return frame.set_axis(index) if library == "pandas" and index is not None else frame


def narrowed(numbers: np.ndarray, dtype: str) -> np.ndarray:
    """The numbers in `dtype` if they all fit in it, and otherwise as they are."""
    with np.errstate(invalid="ignore", over="ignore"):
        narrow = numbers.astype(dtype, copy=False)
    return narrow if np.array_equal(narrow, numbers, equal_nan=True) else numbers


def _category_dtype(series: nw.Series, name: str) -> Dtype:
    is_pandas, ordered = series.implementation.is_pandas_like(), series.dtype == nw.Enum
    if not (is_pandas or ordered):  # polars shares such categories between all its columns
        return Dtype("object", is_category=True)
    declared = series.to_native().dtype.categories
    labels = dict.fromkeys(as_label(category, name) for category in declared)
    categories = tuple(label for label in labels if label is not None)
    pandas = str(declared.dtype) if is_pandas else None
    return Dtype("object", pandas, is_category=True, categories=categories, ordered=ordered)


def _known(values: np.ndarray, dtype: Dtype) -> tuple[np.ndarray, np.ndarray, bool]:
    """The known cells, in the dtype if they fit, where the others are, and whether they fit."""
    if values.dtype == object:
        missing = np.array([cell is None for cell in values], bool)
        known = values[~missing]
        if dtype.numpy == "object" or any(isinstance(cell, str) for cell in known):
            return known, missing, dtype.numpy == "object"
        known = np.array(known.tolist())
    else:
        missing = np.isnan(values)
        known = values[~missing]
    if known.dtype != object and dtype.numpy != "object":
        known = narrowed(known, dtype.numpy)
    return known, missing, known.dtype == dtype.numpy


def _categories(known: np.ndarray, dtype: Dtype) -> list[Label]:
    """The declared categories, then any others that the cells hold."""
    return list(dict.fromkeys([*dtype.categories, *known.tolist()]))


def _pandas_series(pd: Any, values: np.ndarray, dtype: Dtype) -> Any:
    known, missing, fits = _known(values, dtype)
    if dtype.is_category:
        labels = _categories(known, dtype)
        codes = np.full(len(values), -1)
        codes[~missing] = pd.Index(labels, dtype=object).get_indexer(known)
        categories = _pandas_index(pd, labels, dtype.pandas)
        return pd.Series(pd.Categorical.from_codes(codes, categories, ordered=dtype.ordered))
    if known.dtype == object:
        return pd.Series(_pandas_index(pd, values.tolist(), dtype.pandas if fits else None))
    series = pd.Series(known, index=np.flatnonzero(~missing))
    if fits and dtype.pandas is not None:
        series = series.astype(dtype.pandas)
    if missing.any() and series.dtype == np.bool_:
        series = series.astype("boolean")
    return series.reindex(pd.RangeIndex(len(values)))


def _pandas_index(pd: Any, labels: list, native: str | None) -> Any:
    """Labels as what they were before they became plain data, unless a new one forbids it."""
    if native in ("str", "string") and not all(isinstance(x, str | None) for x in labels):
        return pd.Index(labels, dtype=object)
    try:
        if native is not None and native.startswith("interval"):
            ends = [label and tuple(map(float, label[1:-1].split(","))) for label in labels]
            closed = pd.api.types.pandas_dtype(native).closed
            index = pd.IntervalIndex.from_tuples(ends, closed).astype(native)
        else:
            index = pd.Index(labels, dtype=native)
    except (TypeError, ValueError, OverflowError):
        return pd.Index(labels)
    return index if index.dropna().nunique() == len(set(labels) - {None}) else pd.Index(labels)


def _polars_series(pl: Any, values: np.ndarray, dtype: Dtype) -> Any:
    known, missing, _ = _known(values, dtype)
    if known.dtype != object:
        spread = np.zeros(len(values), known.dtype)
        spread[~missing] = known
        return pl.Series(spread).scatter(np.flatnonzero(missing), None)
    labels = _categories(known, dtype)
    if labels and not any(isinstance(label, str) for label in labels):
        return pl.Series(values.tolist(), strict=False)  # polars has no categories of numbers
    text = pl.Series([None if cell is None else str(cell) for cell in values], dtype=pl.String)
    if dtype.is_category:
        return text.cast(pl.Enum(list(map(str, labels))) if dtype.ordered else pl.Categorical)
    for name, parse in {"Datetime": text.str.to_datetime, "Date": text.str.to_date}.items():
        if (dtype.polars or "").startswith(name) and len(known):
            return parse()
    return text
