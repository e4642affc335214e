"""The paper's table of bits, which an explicit `binarize=` asks for."""

from numbers import Real
from typing import Any

import numpy as np

from skhsn.columns.coding import Summary
from skhsn.columns.marginals import midpoint
from skhsn.columns.trees import Trees

Pair = tuple[float, float]
_ZERO_ONE: Pair = (0.0, 1.0)


def learn_bits(columns: Summary, binarize: Any) -> Trees:
    """One qubit per column, which is +1 above a threshold and stands for the median of its side."""
    fixed_cut, n_columns = _check_binarize(binarize), len(columns.columns)
    is_label = np.array([column.is_label for column in columns.columns], bool)
    thresholds = np.full(n_columns, np.nan if fixed_cut is None else fixed_cut)
    levels = np.full((2, n_columns), np.nan)  # NaN until a side is seen or chosen
    pairs: set[Pair] = set()
    constants: dict[int, np.ndarray] = {}

    for column, (values, mass) in enumerate(columns.tallies()):
        if len(values) == 2:
            pairs.add((values[0], values[1]))
        if fixed_cut is None:
            if len(values) < 2:
                constants[column] = values
                continue
            thresholds[column] = _median_cut(values, mass)
        high = values > thresholds[column]
        levels[:, column] = [_median(values[side], mass[side]) for side in (~high, high)]

    usual_pair = pairs.pop() if len(pairs) == 1 else _ZERO_ONE
    for column, values in constants.items():
        levels[:, column] = _pair_holding(values, usual_pair)
        thresholds[column] = _middle(*levels[:, column])
    if fixed_cut is not None:
        stand_ins = np.array(_pair_around(fixed_cut, usual_pair))
        levels = np.where(np.isnan(levels), stand_ins[:, None], levels)

    thresholds[is_label], levels[:, is_label] = 0.5, np.c_[list(_ZERO_ONE)]
    return Trees.of_cuts(thresholds, levels, is_label)


def _check_binarize(binarize: Any) -> float | None:
    """The cut that all columns share, or None if each has its own."""
    if isinstance(binarize, str) and binarize == "median":
        return None
    message = f'binarize must be "median", a finite number or None; got {binarize!r}.'
    if isinstance(binarize, bool) or not isinstance(binarize, Real | str):
        raise TypeError(message)
    if isinstance(binarize, str) or not np.isfinite(float(binarize)):
        raise ValueError(message)
    return float(binarize)


def _median(values: np.ndarray, mass: np.ndarray) -> float:
    """What `np.median` gives for sorted `values` repeated `mass` times; NaN if there are none."""
    if len(values) < 2:
        return values[0] if len(values) else np.nan
    cumulative = np.cumsum(mass)
    # The slack lets fractional weights tie at one half as whole ones do.
    lower, upper = np.searchsorted(cumulative / cumulative[-1], [0.5 - 1e-12, 0.5 + 1e-12])
    return values[lower] if lower == upper else _middle(values[lower], values[upper])


def _median_cut(values: np.ndarray, mass: np.ndarray) -> float:
    """The median, unless there are only two values or none would lie above it."""
    if len(values) > 2 and (median := _median(values, mass)) < values[-1]:
        return median
    return _middle(values[-2], values[-1])


def _pair_holding(values: np.ndarray, usual_pair: Pair) -> Pair:
    """Levels for a column in which one value was seen, or none."""
    for pair in (usual_pair, _ZERO_ONE):
        if all(value in pair for value in values):
            return pair
    low, high = usual_pair
    return (low, values[0]) if values[0] > _middle(low, high) else (values[0], high)


def _pair_around(cut: float, usual_pair: Pair) -> Pair:
    """Levels for whichever side of a fixed cut has no training value."""
    if usual_pair[0] <= cut < usual_pair[1]:
        return usual_pair
    low = np.floor(cut)
    return low, low + max(1.0, abs(np.spacing(low)))


def _middle(low: Any, high: Any) -> float:
    return float(midpoint(low, high))
