"""A column's type and levels, and how they are inferred from its cells."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from skhsn._storage import stored
from skhsn.columns.cells import (
    Cells,
    Dtype,
    Label,
    as_number,
    is_huge,
    listing,
    look_up,
    used_labels,
)

KINDS = ("categorical", "ordinal", "integer", "continuous")

MAX_LEVELS = 1000  # each level costs a qubit or an output, and needs rows to learn from
# Text is an identifier if it has more levels than the first, and per row more than the second.
_IDENTIFIER_LEVELS, _IDENTIFIER_SHARE = 10, 0.8

_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4}|\d\d?/\d\d?/\d\d)([ T]\d.*)?"
)
# Such as 1,5 or 1 200 or $3 or 12%. Ranges such as 18-24 or 5+ are ordinary labels.
_FORMATTED_NUMBER = re.compile(r"[-+−($€£¥\s]*[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?[%$€£¥)\s]*")
_PLAIN_PUNCTUATION = str.maketrans("‐–—−‘’“”", "----''\"\"")
_PADDED = re.compile(r"\s*0\d")  # "01" is a code, which the number 1 would not give back
_SETTLE = "give it a category dtype or name it in column_types"


@stored
@dataclass(frozen=True)
class Column:
    """What training showed of one column.

    Its *numbers* are float64: a label's position in `levels`, or else the value itself.
    """

    name: str
    kind: str
    is_label: bool = False
    levels: tuple[Label, ...] | None = None
    dtype: Dtype = Dtype("float64")
    constant: float | None = None  # the number of a column that never varied; NaN if it was empty

    @property
    def n_levels(self) -> int:
        return 0 if self.levels is None else len(self.levels)

    @property
    def is_empty(self) -> bool:
        return self.constant is not None and bool(np.isnan(self.constant))

    @property
    def holds_text(self) -> bool:
        return self.is_label and any(isinstance(level, str) for level in self.levels or ())


def learn_column(
    name: str, cells: Cells, weight: np.ndarray, kind: str | None, as_bits: bool
) -> Column:
    """Infer what `kind` leaves open, or refuse a column that can be read in two ways."""
    dtype, has_levels = cells.dtype, kind in ("categorical", "ordinal")
    if cells.labels is None and not has_levels:
        return _number_column(name, cells.values, dtype, kind, as_bits)

    positions, labels = used_labels(cells.values, cells.labels)
    numbers = [as_number(label) for label in labels]
    if dtype.is_time and not has_levels:
        raise _date_error(name)
    if kind is None:
        is_code = any(isinstance(label, str) and _PADDED.match(label) for label in labels)
        is_label = dtype.is_category or None in numbers or is_code
    elif kind == "categorical" and cells.labels is None:
        is_label = len(labels) > 2  # as inferred, so that `column_types_` can be passed back
    else:
        is_label = has_levels
    if not is_label:
        if None in numbers:
            raise text_error(name, [label for label in labels if as_number(label) is None])
        if dtype.numpy == "object":
            dtype = Dtype("int64" if {type(number) for number in numbers} == {int} else "float64")
        values = np.array(numbers, np.float64)
        if len(np.unique(values)) < len(set(numbers)):
            raise _precision_error(name)
        return _number_column(name, values, dtype, kind, as_bits)

    if kind is None and not dtype.is_category:
        counts = np.ones(len(weight)) if (weight % 1).any() else weight
        _refuse_ambiguous_text(name, labels, counts[~np.isnan(positions)].sum())
    return _label_column(name, labels, dtype, kind, as_bits)


def complete_bits(columns: list[Column]) -> list[Column]:
    """In a table of bits, give both levels to each column that showed only one."""
    pairs = {column.levels or () for column in columns if column.constant is None}
    if not pairs:  # nothing varies, as in a single row
        values = {level for column in columns for level in column.levels or ()}
        pairs = {(-1, 1) if -1 in values else (0, 1)}
        if not values <= set(*pairs):
            return columns
    if len(pairs) != 1 or len(pair := pairs.pop()) != 2:
        return columns

    def completed(column: Column) -> Column:
        if column.levels not in (pair[:1], pair[1:]):
            return column
        levels = pair if column.is_label else tuple(map(float, pair))
        return replace(column, levels=levels, constant=None)

    return [completed(column) for column in columns]


def label_numbers(column: Column, values: np.ndarray, labels: Sequence[Label] | None) -> np.ndarray:
    """The column's numbers for cells of which it or they are labels; infinity for a new level."""
    positions, labels = used_labels(values, labels)
    if column.is_empty:
        numbers: list = [np.inf] * len(labels)
    elif column.is_label:
        numbers = _level_positions(column, labels)
    elif None in (numbers := [_meaning(label) for label in labels]):
        raise text_error(column.name, [label for label in labels if _meaning(label) is None])
    return look_up(positions, np.array(numbers, np.float64))


def same_but_for_precision(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Where one fraction is the other in float32."""
    with np.errstate(over="ignore"):
        close = (first.astype(np.float32) == second) | (first == second.astype(np.float32))
    return close & (first != np.rint(first)) & (second != np.rint(second))


def text_error(name: str, text: Sequence[Label]) -> ValueError:
    return ValueError(
        f"Column {name!r} is a column of numbers, but holds the text {listing(text)}. Correct it, "
        "or replace it by NaN if it is missing."
    )


def _number_column(
    name: str, values: np.ndarray, dtype: Dtype, kind: str | None, as_bits: bool
) -> Column:
    known = values[~np.isnan(values)]
    if as_bits and len(known):
        return Column(name, "continuous", dtype=dtype)
    if not len(known):
        kind = kind or "categorical"
        return Column(name, kind, False, () if kind == "categorical" else None, dtype, np.nan)
    is_whole, is_large = known.dtype.kind != "f", is_huge(known)
    if is_whole and is_large and len(np.unique(known)) > len(np.unique(known.astype(float))):
        raise _precision_error(name)
    if kind == "integer" and not is_whole:
        known = np.rint(known)
    low, high = known.min(), known.max()
    if kind is None:
        if ((known == low) | (known == high)).all():
            kind = "categorical"
        elif not is_large and (is_whole or (known == np.rint(known)).all()):
            kind = "integer"
        else:
            kind = "continuous"
    ends = tuple(sorted({float(low), float(high)}))
    constant = ends[0] if len(ends) == 1 else None
    return Column(name, kind, False, ends if kind == "categorical" else None, dtype, constant)


def _label_column(
    name: str, labels: list[Label], dtype: Dtype, kind: str | None, as_bits: bool
) -> Column:
    if len(labels) > MAX_LEVELS:
        raise ValueError(
            f"Column {name!r} has {len(labels):,} levels, and the limit is {MAX_LEVELS:,}. Drop "
            "it, or merge its rare levels."
        )
    if as_bits and len(labels) > 2:
        raise ValueError(
            f"Column {name!r} has {len(labels)} levels, which binarize cannot cut in two. Leave "
            "binarize at None, or recode the column."
        )
    kind = kind or ("ordinal" if dtype.ordered else "categorical")
    if dtype.categories and (dtype.ordered or kind == "ordinal"):
        levels = sorted(
            labels, key={label: i for i, label in enumerate(dtype.categories)}.__getitem__
        )
    else:
        levels = sorted(labels, key=_natural_order)
    return Column(name, kind, True, tuple(levels), dtype, {0: np.nan, 1: 0.0}.get(len(levels)))


def _refuse_ambiguous_text(name: str, labels: list[Label], n_rows: float) -> None:
    text = sorted(str(label) for label in labels if as_number(label) is None)
    if len(text) < len(labels):
        raise ValueError(
            f"Column {name!r} mixes numbers with the text {listing(text)}. Correct that text, or "
            f"replace it by NaN if it is missing. If the numbers are labels too, {_SETTLE}."
        )
    if all(_DATE.fullmatch(label.strip()) for label in text):
        raise _date_error(name)
    if all(_FORMATTED_NUMBER.fullmatch(label) for label in text):
        raise ValueError(
            f"Column {name!r} holds numbers written as text ({listing(text, 3)}). Convert them, as "
            f"with the decimal and thousands options of read_csv. If these are levels, {_SETTLE}."
        )
    if len(text) > max(_IDENTIFIER_LEVELS, _IDENTIFIER_SHARE * n_rows):
        raise ValueError(
            f"Column {name!r} looks like an identifier: nearly every row has its own text "
            f"({listing(text, 2)}). Drop it, or make it the index. If these are levels, {_SETTLE}."
        )
    spellings: dict[Label, Label] = {}
    for label in text:
        if (other := spellings.setdefault(_folded(label), label)) != label:
            raise ValueError(
                f"Column {name!r} holds {other!r} and {label!r}, which differ only in case, "
                f"spaces or typography. Spell them alike. If they are two levels, {_SETTLE}."
            )


def _level_positions(column: Column, labels: list[Label]) -> list[float]:
    levels = column.levels or ()
    exact = {level: float(i) for i, level in enumerate(levels)}
    if all(label in exact for label in labels):
        return [exact[label] for label in labels]
    by_value = {_meaning(level): i for level, i in exact.items()}
    by_value.pop(None, None)
    values = np.array(list(by_value), np.float64)
    spellings = {_folded(level): level for level in levels}

    def position(label: Label) -> float:
        if label in exact:
            return exact[label]
        if (number := _meaning(label)) in by_value:
            return by_value[number]
        if isinstance(number, float):
            close = same_but_for_precision(values, np.array(number))
            return list(by_value.values())[close.argmax()] if close.any() else np.inf
        if _folded(label) in spellings and len(spellings) == len(levels):
            raise ValueError(
                f"Column {column.name!r} holds {label!r}, which differs from the training level "
                f"{spellings[_folded(label)]!r} only in case, spaces or typography. Spell it alike."
            )
        return np.inf

    return [position(label) for label in labels]


def _meaning(label: Label) -> float | None:
    """The number that a label stands for, when a container has turned it into text."""
    return {"false": 0, "true": 1}.get(str(_folded(label)), as_number(label))


def _folded(label: Label) -> Label:
    """Text without the differences that typing or an editor brings in."""
    if not isinstance(label, str):
        return label
    text = unicodedata.normalize("NFKC", label).casefold().translate(_PLAIN_PUNCTUATION)
    return "".join(filter(str.isprintable, "".join(text.split()))).removesuffix(".")


def _natural_order(label: Label) -> tuple:
    """Numbers by value, then text by the alphabet."""
    number = as_number(label)
    return (1, _folded(label), label) if number is None else (0, number, str(label))


def _date_error(name: str) -> ValueError:
    return ValueError(
        f"Column {name!r} holds dates or times. Turn it into a number, such as days since a "
        'start, or drop it. If they are levels, make it "categorical" or "ordinal" in column_types.'
    )


def _precision_error(name: str) -> ValueError:
    return ValueError(
        f"Column {name!r} holds integers too large for float64 to tell apart. Subtract an offset, "
        f"or drop it. If they are labels, {_SETTLE}."
    )
