"""One column's cells as plain data, whatever objects the user held them in."""

import datetime
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Complex, Integral, Real
from typing import Any, NamedTuple

import numpy as np

from skhsn._storage import stored

Label = str | int | float  # bool is an int

MAX_EXACT_INTEGER = 2**53  # float64 skips whole numbers beyond this

_NUMERAL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_BLANK = ("", "nan", "NaN")  # an array of strings spells NaN out
_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)


@stored
@dataclass(frozen=True)
class Dtype:
    """How a column was held, so that it can be given back alike."""

    numpy: str  # the dtype of its known cells; "object" for text
    pandas: str | None = None  # its name there, or that of its categories' dtype
    polars: str | None = None
    is_category: bool = False
    categories: tuple[Label, ...] = ()  # as the dtype declares them, used or not
    ordered: bool = False
    is_time: bool = False


class Cells(NamedTuple):
    """Numbers, or with `labels` positions among them. NaN is missing."""

    values: np.ndarray
    labels: Sequence[Label] | None
    dtype: Dtype


def read_numbers(known: np.ndarray, missing: np.ndarray) -> Cells:
    """Cells from an array of the numbers that are not `missing`."""
    dtype, labels = Dtype(known.dtype.name), None
    if known.dtype.kind in "iu" and is_huge(known):
        distinct, known = np.unique(known, return_inverse=True)
        labels = distinct.tolist()
    return Cells(with_holes(known, missing), labels, dtype)


def read_objects(objects: Sequence[Any], name: str) -> Cells:
    """Cells from Python objects: numbers if they all are, and otherwise labels."""
    types = set(map(type, objects))
    if types <= {float, np.float64, type(None)}:
        return Cells(np.array(objects, np.float64), None, Dtype("float64"))
    values, labels = factorise(objects, name)
    kinds = set(map(type, labels))
    if str in kinds:
        is_time = any(issubclass(each, _TIMES) and each.__name__ != "NaTType" for each in types)
        return Cells(values, labels, Dtype("object", is_time=is_time))
    whole = bool(kinds) and float not in kinds
    dtype = Dtype("bool" if kinds == {bool} else "int64" if whole else "float64")
    if any(isinstance(label, int) and abs(label) > MAX_EXACT_INTEGER for label in labels):
        return Cells(values, labels, dtype)
    return Cells(look_up(values, np.array(labels, np.float64)), None, dtype)


def factorise(objects: Sequence[Any], name: str) -> tuple[np.ndarray, list[Label]]:
    """Each object's position among the distinct labels, or NaN, and those labels."""
    try:
        distinct: Iterable[Any] = dict.fromkeys(objects)
    except TypeError:
        distinct = objects  # `as_label` names the culprit
    labels: dict[Label, int] = {}
    position = {}
    for cell in distinct:
        label = as_label(cell, name)
        position[cell] = np.nan if label is None else labels.setdefault(label, len(labels))
    return np.fromiter(map(position.__getitem__, objects), np.float64, len(objects)), list(labels)


def as_label(cell: Any, name: str) -> Label | None:
    """A cell as a built-in string or number, or None if it is missing."""
    if isinstance(cell, bytes):
        cell = cell.decode(errors="backslashreplace")
    if isinstance(cell, str):
        return None if cell.strip() in _BLANK else "".join(cell)  # no subclass, such as an enum
    if cell is None or type(cell).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return None
    if isinstance(cell, _TIMES):
        return None if cell != cell else str(cell)
    if isinstance(cell, bool | np.bool_):
        return bool(cell)
    if isinstance(cell, Integral):
        return int(cell)
    if isinstance(cell, Real | Decimal):
        if np.isinf(number := float(cell)):
            raise infinity_error(name)
        return None if np.isnan(number) else number
    if isinstance(cell, Complex):
        raise ValueError(f"Complex data not supported: column {name!r} holds {cell}.")
    if type(cell).__hash__ is None or isinstance(cell, tuple | frozenset):
        raise TypeError(
            f"Column {name!r} holds a {type(cell).__name__}, but each cell of the argument must "
            "be a string, a number or missing."
        )
    return str(cell)


def as_number(label: Label) -> int | float | None:
    """The finite number that a label is or spells, if any."""
    if isinstance(label, str):
        if not _NUMERAL.fullmatch(text := label.strip()) or np.isinf(number := float(text)):
            return None
        return int(text) if text.lstrip("+-").isdigit() else number
    return label if abs(label) <= float(np.finfo(np.float64).max) else None


def used_labels(values: np.ndarray, labels: Sequence[Label] | None) -> tuple[np.ndarray, list]:
    """Positions among the labels, or distinct numbers, that occur in `values`, and those."""
    missing = np.isnan(values)
    distinct, positions = np.unique(values[~missing], return_inverse=True)
    used = distinct.tolist() if labels is None else [labels[int(i)] for i in distinct]
    return with_holes(positions, missing), used


def look_up(positions: np.ndarray, entries: np.ndarray) -> np.ndarray:
    """The entry at each position; NaN, or None among objects, where the position is NaN."""
    padded = np.append(entries, np.array([None], entries.dtype))
    return padded[np.where(np.isnan(positions), -1, positions).astype(np.intp)]


def with_holes(known: np.ndarray, missing: np.ndarray) -> np.ndarray:
    if not missing.any():
        return known
    values = np.full(missing.shape, np.nan, np.result_type(known, np.float32))
    values[~missing] = known
    return values


def is_huge(numbers: np.ndarray) -> bool:
    """Whether any of these finite numbers lies where float64 skips whole ones."""
    return numbers.size > 0 and max(int(numbers.max()), -int(numbers.min())) > MAX_EXACT_INTEGER


def infinity_error(name: str) -> ValueError:
    return ValueError(f"Column {name!r} contains infinity. Replace it by NaN if it is missing.")


def listing(items: Sequence[Any], limit: int = 5) -> str:
    """The first few items, for a message."""
    shown = ", ".join(f"{item!r:.60}" for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"
