"""The arithmetic of `skhsn.layers.mixed`, on 16 columns or bins at a time.

`layout` is the ordered columns, the unordered ones, where each column's bins start, and every bin's
lower and upper cut. A value is a bin's number within its column, or -1 if it is missing.
"""

import numpy as np

from skhsn._numerics.compile import inline, kernel
from skhsn._numerics.lanes import LANES, Vector, exp, load, log, sqrt, store, zeros

Layout = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]
FAR = 1e5  # stands for an infinite cut
_LOG_PRECISION_RANGE = 5.0
_LOGIT_RANGE = 60.0


def unsquashed(log_precision: np.ndarray) -> np.ndarray:
    """The output that gives this precision."""
    return log_precision / np.sqrt(1 - (log_precision / _LOG_PRECISION_RANGE) ** 2)


@inline
def _squashed(raw: Vector) -> tuple[Vector, Vector]:
    """A precision that stays within a fixed range, and the slope of its log."""
    shrink = 1.0 / sqrt(1.0 + raw * raw * _LOG_PRECISION_RANGE**-2)
    return exp(raw * shrink), shrink * shrink * shrink


@inline
def _unpack(theta: np.ndarray, machine: int, n_ordered: int, work: np.ndarray) -> None:
    """Rows of `work` get the locations, the precisions, their slopes, and exp(logits)."""
    n_logits, span = theta.shape[1] - 2 * n_ordered, work.shape[1] // LANES
    for j in range(n_ordered):
        work[0, j], work[1, j] = theta[machine, j], theta[machine, n_ordered + n_logits + j]
    for j in range(n_logits):
        work[3, j] = min(max(theta[machine, n_ordered + j], -_LOGIT_RANGE), _LOGIT_RANGE)
    for block in range(-(-n_ordered // LANES)):
        precision, slope = _squashed(load(work, span + block))
        store(work, span + block, precision)
        store(work, 2 * span + block, slope)
    for block in range(-(-n_logits // LANES)):
        store(work, 3 * span + block, exp(load(work, 3 * span + block)))


@kernel
def _workspace(theta: np.ndarray, n_rows: int) -> np.ndarray:
    return np.zeros((n_rows, (theta.shape[1] // LANES + 1) * LANES), np.float32)


@kernel
def evaluate(
    theta: np.ndarray, values: np.ndarray, layout: Layout, weight: np.ndarray, out: np.ndarray
) -> None:
    """Write the log-probabilities to `out`, or with weights add their gradient in theta to it."""
    ordered, unordered, starts, lower, upper = layout
    n_ordered, work = len(ordered), _workspace(theta, 8)
    n_logits, span = theta.shape[1] - 2 * n_ordered, work.shape[1] // LANES
    work[4], work[5] = -FAR, FAR
    for m in range(len(theta)):
        _unpack(theta, m, n_ordered, work)
        for v in range(values.shape[1]):
            row = values[m if len(values) > 1 else 0, v]
            for j in range(n_ordered):
                cell = starts[ordered[j]] + row[ordered[j]]
                is_known = row[ordered[j]] >= 0
                work[4, j] = lower[cell] if is_known else -FAR
                work[5, j] = upper[cell] if is_known else FAR
            logs = zeros()
            for block in range(-(-n_ordered // LANES)):
                location, precision = load(work, block), load(work, span + block)
                low, high = load(work, 4 * span + block), load(work, 5 * span + block)
                below, above = (low - location) * precision, (high - location) * precision
                width = (high - low) * precision
                odds_below, odds_above, gap = exp(below), exp(0.0 - above), exp(0.0 - width)
                if weight.size:
                    under, over = odds_below / (1.0 + odds_below), odds_above / (1.0 + odds_above)
                    d_log = above * over - below * under + width * gap / (1.0 - gap + 1e-9)
                    store(work, 6 * span + block, (under - over) * precision)
                    store(work, 7 * span + block, d_log * load(work, 2 * span + block))
                else:
                    logs += log((1.0 - gap + 1e-9) / ((1.0 + odds_below) * (1.0 + odds_above)))
            total = 0.0
            if weight.size:
                for j in range(n_ordered):
                    out[m, j] += weight[m, v] * work[6, j]
                    out[m, n_ordered + n_logits + j] += weight[m, v] * work[7, j]
            else:
                store(work, 6 * span, logs)
                for lane in range(LANES):
                    total += work[6, lane]
            first = 0
            for column in unordered:
                last, level = first + starts[column + 1] - starts[column], row[column]
                if level >= 0:
                    norm = 0.0
                    for j in range(first, last):
                        norm += work[3, j]
                    if weight.size:
                        out[m, n_ordered + first + level] += weight[m, v]
                        for j in range(first, last):
                            out[m, n_ordered + j] -= weight[m, v] / norm * work[3, j]
                    else:
                        total += np.log(work[3, first + level] / norm)
                first = last
            if not weight.size:
                out[m, v] = total


@inline
def _cumulate(
    work: np.ndarray, layout: Layout, place: int, first_logit: int, cumulative: np.ndarray
) -> int:
    """The running total of the chances of a column's bins, up to a factor. Returns the column,
    which is at `place` among the ordered columns followed by the others."""
    ordered, unordered, starts, _, upper = layout
    column = ordered[place] if place < len(ordered) else unordered[place - len(ordered)]
    n_bins, total = starts[column + 1] - starts[column], 0.0
    if place >= len(ordered):
        for k in range(n_bins):
            total += work[3, first_logit + k]
            cumulative[k] = total
        return column
    for k in range(n_bins):
        cumulative[k] = upper[starts[column] + k]
    for block in range(-(-n_bins // LANES)):
        excess = (load(cumulative, block) - work[0, place]) * work[1, place]
        store(cumulative, block, 1.0 / (1.0 + exp(0.0 - excess)))
    return column


@kernel
def draw(
    theta: np.ndarray, machine: np.ndarray, layout: Layout, uniform: np.ndarray, out: np.ndarray
) -> None:
    """Fill the missing values of `out`."""
    ordered, starts = layout[0], layout[2]
    work, cumulative = _workspace(theta, 4), np.zeros(starts[-1] + LANES, np.float32)
    for i in range(len(out)):
        _unpack(theta, machine[i], len(ordered), work)
        first_logit = 0
        for place in range(out.shape[1]):
            column = _cumulate(work, layout, place, first_logit, cumulative)
            n_bins = starts[column + 1] - starts[column]
            first_logit += n_bins * (place >= len(ordered))
            if out[i, column] < 0:
                height = uniform[i, column] * cumulative[n_bins - 1]
                out[i, column] = np.searchsorted(cumulative[: n_bins - 1], height)


@kernel
def expect(
    theta: np.ndarray,
    values: np.ndarray,
    layout: Layout,
    means: tuple[np.ndarray, np.ndarray, np.ndarray],
    out: np.ndarray,
) -> None:
    """Add the bins' rows of a CSR matrix to `out`, each with its chance, where values are
    missing."""
    ordered, unordered, starts = layout[0], layout[1], layout[2]
    pointers, indices, data = means
    work, cumulative = _workspace(theta, 4), np.zeros(starts[-1] + LANES, np.float32)
    for m in range(len(theta)):
        _unpack(theta, m, len(ordered), work)
        for v in range(values.shape[1]):
            row, first_logit = values[m if len(values) > 1 else 0, v], 0
            for place in range(len(row)):
                is_ordered = place < len(ordered)
                column = ordered[place] if is_ordered else unordered[place - len(ordered)]
                start, n_bins = starts[column], starts[column + 1] - starts[column]
                if row[column] < 0:
                    _cumulate(work, layout, place, first_logit, cumulative)
                    scale, reached = 1.0 / np.float64(cumulative[n_bins - 1]), 0.0
                    for k in range(n_bins):
                        chance, reached = (cumulative[k] - reached) * scale, cumulative[k]
                        for slot in range(pointers[start + k], pointers[start + k + 1]):
                            out[m, v, indices[slot]] += chance * data[slot]
                first_logit += n_bins * (not is_ordered)
