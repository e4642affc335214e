"""One column's smoothed training distribution, as pieces within which it is uniform."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from skhsn.columns.coding import Summary, Tally, point_masses
from skhsn.columns.column import Column
from skhsn.columns.warps import Warps, without_wild

_SCORES = np.linspace(-4, 4, 129)[:, None]  # where a smooth distribution is cut into pieces
_DISCOUNTS = 2.0 ** np.arange(8)
_NATS_FOR_HEAPS = 2.0  # what they must gain, or chance would make heaps on short tables
_PSEUDOCOUNT = 0.5


class Pieces(NamedTuple):
    """Piece k holds the numbers above `edge[k]`, up to and including the next edge.

    It stands for `origin` if its width is 0, and otherwise for an interval that starts there. A
    tail has a `decay`: it falls away from `origin` over that distance, and is scored but never
    drawn.
    """

    edge: np.ndarray
    origin: np.ndarray
    width: np.ndarray
    decay: np.ndarray
    mass: np.ndarray

    @classmethod
    def of_points(cls, points: np.ndarray, cuts: np.ndarray, mass: np.ndarray) -> "Pieces":
        zeros = np.zeros(len(points))
        return cls(np.append(-np.inf, cuts), points, zeros, zeros, mass / mass.sum())

    @classmethod
    def of_intervals(cls, edges: np.ndarray, mass: np.ndarray, decay: np.ndarray) -> "Pieces":
        """`mass` and `decay` include the two tails."""
        mass, n_inner = np.maximum(mass, 1e-12), len(edges) - 1
        width, decay = np.pad(np.diff(edges), 1), np.insert(decay, 1, np.zeros(n_inner))
        origin = np.append(edges[0], edges)
        return cls(np.append(-np.inf, edges), origin, width, decay, mass / mass.sum())


def tame_tallies(columns: Summary) -> Iterator[Tally]:
    """Wild values are left to the tails, which are scored but never drawn."""
    for column, tally in zip(columns.columns, columns.tallies(), strict=True):
        yield tally if column.levels is not None else without_wild(*tally)


def learn_marginal(
    column: Column, values: np.ndarray, mass: np.ndarray, cuts: np.ndarray
) -> Pieces:
    """The pieces for a column's distinct numbers and their weights. No piece straddles a cut."""
    if column.kind == "integer":
        return _integers(values, mass, cuts)
    if column.kind == "continuous":
        return _continuous(values, mass, cuts)
    levels, counts = level_counts(column, values, mass)
    return Pieces.of_points(levels, midpoint(levels[:-1], levels[1:]), counts)


def level_counts(
    column: Column, values: np.ndarray, mass: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The number of each level of a categorical or ordinal column, and its smoothed weight."""
    levels = np.array(range(column.n_levels) if column.is_label else column.levels, np.float64)
    return levels, np.bincount(levels.searchsorted(values), mass, len(levels)) + _PSEUDOCOUNT


def midpoint(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Halfway, and below `high` even when the two are neighbouring floats."""
    middle = low / 2 + high / 2
    return np.where((low <= middle) & (middle < high), middle, low)


def _integers(values: np.ndarray, mass: np.ndarray, cuts: np.ndarray) -> Pieces:
    """Frequent values keep their counts, less a discount that a smooth distribution spreads."""
    warp, total = Warps.of([(values, mass)], whole=True), mass.sum()
    smooth = _below(warp, values + 0.5) - _below(warp, values - 0.5)
    discount = max([np.inf, *_DISCOUNTS], key=lambda d: _left_out_score(mass, smooth, d))
    kept = mass > discount
    grid = np.floor(np.append(warp.invert(_SCORES), cuts)).clip(values[0] - 1, values[-1])
    ends = [values[0] - 1, values[-1]]
    edges = np.unique(np.concatenate([ends, grid, values[kept] - 1, values[kept]])) + 0.5
    shares = np.diff(_below(warp, edges), prepend=0, append=1) * np.minimum(mass, discount).sum()
    np.add.at(shares, edges.searchsorted(values[kept]), mass[kept] - discount)
    return Pieces.of_intervals(edges, shares / total, np.maximum(_decay(warp), 1))


def _left_out_score(mass: np.ndarray, smooth: np.ndarray, discount: float) -> float:
    spread = np.minimum(mass, discount).sum() - (mass < discount + 1) * np.minimum(mass, 1)
    score = mass @ np.log(np.maximum(mass - 1 - discount, 0) + spread * smooth + 1e-300)
    return score - _NATS_FOR_HEAPS * (mass > discount).any()


def _continuous(values: np.ndarray, mass: np.ndarray, cuts: np.ndarray) -> Pieces:
    has_low, has_high = is_point = point_masses(mass)
    inner = slice(int(has_low), len(values) - int(has_high))
    warp = Warps.of([(values[inner], mass[inner]) if len(values[inner]) else (values, mass)])
    # A point mass takes in what float32 would round to it.
    slack = (
        np.minimum(np.abs(values[[0, -1]]) * 2.0**-23, np.diff(values).min(initial=1) / 4) + 5e-324
    )
    floor = values[0] + slack[0] if has_low else 0 if values[0] >= 0 else -np.inf
    ceiling = values[-1] - slack[1] if has_high else 0 if values[-1] <= 0 else np.inf
    limits = [limit for limit, used in zip((floor, ceiling), is_point, strict=True) if used]
    edges = np.unique(
        np.concatenate([warp.invert(_SCORES)[:, 0], cuts, limits]).clip(floor, ceiling)
    )
    shares = np.diff(_below(warp, edges), prepend=0, append=1)
    shares[[0, -1]] *= edges[[0, -1]] != (floor, ceiling)
    shares *= (mass[inner].sum() + _PSEUDOCOUNT) / max(shares.sum(), 1e-300)
    shares[[0, -1]] += 1 / (mass.sum() + 2)
    if has_low:
        edges, shares = (
            np.append(values[0] - slack[0], edges),
            np.insert(shares, 1, mass[0]),
        )
    if has_high:
        edges, shares = np.append(edges, values[-1] + slack[1]), np.insert(shares, -1, mass[-1])
    pieces = Pieces.of_intervals(edges, shares, _decay(warp))
    for place, value in zip(np.array([1, -2])[is_point], values[[0, -1]][is_point], strict=True):
        pieces.origin[place], pieces.width[place] = value, 0
    return pieces


def _below(warp: Warps, numbers: np.ndarray) -> np.ndarray:
    return ndtr(warp.encode(numbers[:, None])[:, 0])


def _decay(warp: Warps) -> np.ndarray:
    """The distance that the outermost unit of normal score spans, at either end."""
    return np.diff(warp.invert(np.array([[-3.0], [-2.0], [2.0], [3.0]]))[:, 0])[::2]
