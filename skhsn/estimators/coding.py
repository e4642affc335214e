"""Translate between a user's columns and the spins or standard units that layers work in.

`X` is a validated numeric matrix, dense or sparse, in which NaN is missing. `weight` holds one
positive number per row, and a weight of 2 gives the same result as a repeated row, to the bit.
"""

from collections.abc import Callable, Iterator
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import gen_batches

Matrix = Any  # an ndarray, or a scipy sparse array or matrix
Pair = tuple[float, float]

_BLOCK_CELLS = 2**18
_ZERO_ONE: Pair = (0.0, 1.0)


def learn_binary(X: Matrix, weight: np.ndarray, binarize: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each column's threshold, shape (n,), and the values that stand for -1 and +1, (2, n).

    Values above the threshold are +1. The levels keep the dtype of `X` if they all fit in it.
    """
    fixed_cut = _check_binarize(binarize)
    n_columns = X.shape[1]
    thresholds = np.full(n_columns, np.nan if fixed_cut is None else fixed_cut)
    levels = np.full((2, n_columns), np.nan)  # NaN until a side is seen or chosen
    pairs: set[Pair] = set()
    constants: dict[int, np.ndarray] = {}

    for column, (values, mass) in enumerate(_column_tallies(X, weight)):
        if len(values) == 2:
            pairs.add((values[0], values[1]))
        if fixed_cut is None:
            if len(values) < 2:
                constants[column] = values
                continue
            if len(values) > 2 and binarize is None:
                raise ValueError(
                    f"Column {column} has {len(values)} distinct values, but binarize=None accepts "
                    'at most two. Pass binarize="median" or a number to cut it.'
                )
            thresholds[column] = _median_cut(values, mass)
        high = values > thresholds[column]
        levels[:, column] = [_median(values[side], mass[side]) for side in (~high, high)]

    usual_pair = pairs.pop() if len(pairs) == 1 else _ZERO_ONE
    for column, values in constants.items():
        levels[:, column] = _pair_holding(values, usual_pair)
        thresholds[column] = _midpoint(*levels[:, column])
    if fixed_cut is not None:
        stand_ins = np.array(_pair_around(fixed_cut, usual_pair))
        levels = np.where(np.isnan(levels), stand_ins[:, None], levels)

    with np.errstate(invalid="ignore", over="ignore"):
        narrowed = levels.astype(X.dtype)
    return thresholds, narrowed if np.array_equal(narrowed, levels) else levels


def to_spins(X: Matrix, thresholds: np.ndarray) -> np.ndarray:
    """C-contiguous int8: +1 above a column's threshold, -1 at or below it, 0 for NaN."""
    return _map_blocks(
        X, lambda block: (block > thresholds).view(np.int8) - (block <= thresholds), np.int8
    )


def from_spins(spins: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Spins of +-1 as the values they stand for, in the dtype of `levels`."""
    return np.where(spins > 0, levels[1], levels[0])


def learn_scale(X: Matrix, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation; the scale is 1 where nothing varies."""
    mean, scale = np.zeros(X.shape[1]), np.ones(X.shape[1])
    for column, (values, mass) in enumerate(_column_tallies(X, weight)):
        if not values.any():
            continue
        unit = np.abs(values).max()  # in this unit squares neither overflow nor vanish
        values, share = values / unit, mass / mass.sum()
        centre = np.sum(share * values)
        spread = np.sqrt(np.sum(share * (values - centre) ** 2))
        mean[column] = unit * centre
        if spread > 4 * np.finfo(float).eps * abs(centre):  # anything less is rounding error
            scale[column] = unit * spread
    return mean, scale


def standardise(X: Matrix, mean: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """C-contiguous float64 in standard units, with NaN kept."""
    return _map_blocks(X, lambda block: (block - mean) / scale, np.float64)


def _check_binarize(binarize: Any) -> float | None:
    """The cut that all columns share, or None if each has its own."""
    if binarize is None or (isinstance(binarize, str) and binarize == "median"):
        return None
    message = f'binarize must be "median", a finite number or None; got {binarize!r}.'
    if isinstance(binarize, bool) or not isinstance(binarize, Real | str):
        raise TypeError(message)
    if isinstance(binarize, str) or not np.isfinite(float(binarize)):
        raise ValueError(message)
    return float(binarize)


def _map_blocks(X: Matrix, code: Callable[[np.ndarray], np.ndarray], dtype: type) -> np.ndarray:
    """Apply `code` to a few dense float64 rows at a time."""
    is_sparse = sparse.issparse(X)
    if is_sparse:
        X = X.tocsr()
    coded: np.ndarray = np.empty(X.shape, dtype)
    for rows in gen_batches(X.shape[0], max(1, _BLOCK_CELLS // X.shape[1])):
        coded[rows] = code(np.asarray(X[rows].toarray() if is_sparse else X[rows], np.float64))
    return coded


def _column_tallies(X: Matrix, weight: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each column, its distinct observed values in order and the weight of each."""
    if not sparse.issparse(X):
        yield from (_tally(column, weight) for column in X.T)
        return
    X = X.tocsc(copy=True)  # the caller's may be read-only
    X.sum_duplicates()
    total = weight.sum()
    for start, stop in zip(X.indptr[:-1], X.indptr[1:], strict=True):
        values, mass = X.data[start:stop], weight[X.indices[start:stop]]
        if len(values) < len(weight):
            implicit_mass = max(total - mass.sum(), np.finfo(float).tiny)
            values, mass = np.append(values, 0.0), np.append(mass, implicit_mass)
        yield _tally(values, mass)


def _tally(values: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values = values.astype(np.float64)
    observed = ~np.isnan(values)
    if not observed.all():
        values, weight = values[observed], weight[observed]
    if len(values):  # two-valued columns are the common case, and need no sort
        low, high = values.min(), values.max()
        is_high = values == high
        if low < high and (is_high | (values == low)).all():
            return np.array([low, high]), np.bincount(is_high, weight)
    distinct, inverse = np.unique(values, return_inverse=True)
    return distinct, np.bincount(inverse, weight)


def _median(values: np.ndarray, mass: np.ndarray) -> float:
    """What `np.median` gives for sorted `values` repeated `mass` times; NaN if there are none."""
    if len(values) < 2:
        return values[0] if len(values) else np.nan
    cumulative = np.cumsum(mass)
    # The slack lets fractional weights tie at one half as whole ones do.
    lower, upper = np.searchsorted(cumulative / cumulative[-1], [0.5 - 1e-12, 0.5 + 1e-12])
    return values[lower] if lower == upper else _midpoint(values[lower], values[upper])


def _median_cut(values: np.ndarray, mass: np.ndarray) -> float:
    """The median, unless there are only two values or none would lie above it."""
    if len(values) > 2 and (median := _median(values, mass)) < values[-1]:
        return median
    return _midpoint(values[-2], values[-1])


def _midpoint(low: float, high: float) -> float:
    """Halfway, and below `high` even when the two are neighbouring floats."""
    middle = low / 2 + high / 2
    return middle if low <= middle < high else low


def _pair_holding(values: np.ndarray, usual_pair: Pair) -> Pair:
    """Levels for a column in which one value was seen, or none."""
    for pair in (usual_pair, _ZERO_ONE):
        if all(value in pair for value in values):
            return pair
    low, high = usual_pair
    return (low, values[0]) if values[0] > _midpoint(low, high) else (values[0], high)


def _pair_around(cut: float, usual_pair: Pair) -> Pair:
    """Levels for whichever side of a fixed cut has no training value."""
    if usual_pair[0] <= cut < usual_pair[1]:
        return usual_pair
    low = np.floor(cut)
    return low, low + max(1.0, abs(np.spacing(low)))
