"""Monotone maps that make columns roughly standard normal.

A warp is linear between knots. Beyond the last knot it flattens, as a power-law tail would have it,
so that a wild value gets a large normal score but not an absurd one.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from skhsn._storage import stored
from skhsn.columns.coding import Standardised, Summary, Tally, mean_and_scale

_SEGMENT_COUNTS = (2, 3, 4, 6, 8, 12, 16, 24, 32)
_NATS_PER_KNOT = 2.5  # lower follows skew on shorter tables, and noise too
_FEW_ROWS = 25  # a knot costs double on so few, where chance makes thin tails that punish new rows
_ROWS_PER_SEGMENT = 8
_JOINT_NATS_PER_KNOT = 5.0  # more, as a knot's error is magnified in a column that others predict
_MAX_JOINTLY_CHOSEN = 128
_MAX_QUANTILES = 1024
_STRAIGHT_REACH = 3.5  # in standard deviations, before a column that looks normal gets its tails
_TAIL_INDEX = 4.0  # lower forgives wild values more, and also draws more of them
# Values are wild if they are this few, and this many times the others' range away. More would erase
# small groups, and fewer let a repeated code for "missing" into the fit.
_WILD_ROWS, _WILD_SHARE, _FENCE = 4, 0.002, 4.0
_GAP = 0.3  # of a column's range; an empty stretch this wide gets knots at its ends
_MAX_TRUSTED_SCORE, _MAX_DECODED_SCORE = 5.0, 6.0


@stored
@dataclass(eq=False)
class Warps(Standardised):
    """Each column as a normal score. Knots are (n_knots, size), padded by repeating the last."""

    knots: np.ndarray
    scores: np.ndarray
    signs: np.ndarray  # +1 or -1 where the training values never cross zero, else 0

    @classmethod
    def learn(cls, columns: Summary) -> Self:
        bent = cls.of(columns.tallies())
        if len(bent.knots) == 2 or bent.size > _MAX_JOINTLY_CHOSEN:
            return bent
        straight = cls.of(columns.tallies(), bends=False)
        is_bent = _gains_from_bending(straight, bent, columns)
        lines = (
            part.take(np.arange(len(bent.knots)), 0, mode="clip")
            for part in (straight.knots, straight.scores)
        )
        knots, scores = np.where(is_bent, [bent.knots, bent.scores], list(lines))
        return replace(bent, knots=knots, scores=scores)

    @classmethod
    def of(cls, tallies: Iterable[Tally], whole: bool = False, bends: bool = True) -> Self:
        """With `whole`, each value stands for the unit interval around it."""
        moments, fits, signs = [], [], []
        for values, mass in tallies:
            moments.append(mean_and_scale(values, mass))
            fits.append(_fit(values, mass, whole, bends))
            signs.append(int(values[0] >= 0) - int(values[-1] <= 0))
        place = np.arange(max(fit.shape[1] for fit in fits))
        padded = np.stack([fit.take(place, axis=1, mode="clip") for fit in fits], axis=-1)
        mean, scale = np.array(moments).T
        return cls(len(fits), mean, scale, padded[0], padded[1], np.array(signs))

    def encode(self, numbers: np.ndarray) -> np.ndarray:
        return self.forward(numbers)[0]

    def log_jacobian(self, numbers: np.ndarray) -> np.ndarray:
        return np.nansum(self.forward(numbers)[1], axis=1)

    def invert(self, values: np.ndarray) -> np.ndarray:
        """The numbers that have these normal scores."""
        values = self._clip(values, _MAX_DECODED_SCORE)
        inside, numbers, slope = _interpolate(values, self.scores, self.knots)
        growth = np.expm1((values**2 - inside**2) / (2 * _TAIL_INDEX))
        return numbers + slope * _TAIL_INDEX * growth / np.where(growth, inside, 1)

    def statistic(self, values: np.ndarray) -> np.ndarray:
        numbers = self.invert(values)
        return np.where(numbers * self.signs < 0, -numbers, numbers)

    def features(self, values: np.ndarray) -> np.ndarray:
        return self._clip(values, _MAX_TRUSTED_SCORE)

    def trusted(self, values: np.ndarray) -> np.ndarray:
        return np.where(values == self.features(values), values, np.nan)

    def is_outside(self, numbers: np.ndarray) -> np.ndarray:
        return np.abs(self.encode(numbers)) > np.maximum(-self.scores[0], self.scores[-1]) + 1

    def _clip(self, values: np.ndarray, limit: float) -> np.ndarray:
        return values.clip(np.minimum(self.scores[0], -limit), np.maximum(self.scores[-1], limit))

    def _local_scale(self, values: np.ndarray) -> np.ndarray:
        return self.invert(values + 0.5) - self.invert(values - 0.5)

    def forward(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The normal scores, and the log of their slopes."""
        inside, edge, slope = _interpolate(numbers, self.knots, self.scores)
        log_slope, beyond = np.log(slope, where=~np.isnan(edge), out=edge.copy()), numbers != inside
        beyond &= ~np.isnan(numbers)
        with np.errstate(over="ignore"):
            excess = (numbers[beyond] - inside[beyond]) * slope[beyond] * edge[beyond]
        growth = np.log1p(np.minimum(excess, 1e300) / _TAIL_INDEX)
        stretch = np.sqrt(1 + 2 * _TAIL_INDEX * growth / edge[beyond] ** 2)
        edge[beyond] *= stretch
        log_slope[beyond] -= growth + np.log(stretch)
        return edge, log_slope


def _gains_from_bending(straight: Warps, bent: Warps, columns: Summary) -> np.ndarray:
    """Bending a column also bends its linear relations, so a Gaussian of them all decides."""
    n, scatter, log_slopes = bent.size, np.zeros(1), np.zeros(1)
    for numbers, inputs, weight in columns.blocks():
        scores, slopes = np.nan_to_num(
            np.concatenate([straight.forward(numbers), bent.forward(numbers)], axis=2)
        )
        joined = np.hstack([scores, inputs, np.ones((len(scores), 1))])
        scatter, log_slopes = scatter + (joined.T * weight) @ joined, log_slopes + weight @ slopes
    known = np.tile([mass.sum() for _, mass in columns.tallies()], 2) / columns.n_rows
    scatter[np.diag_indices(2 * n)] += (1 - known) * columns.n_rows
    scatter = scatter / columns.n_rows + np.eye(len(scatter)) * (
        1e-3 + n / (n + 4 * columns.n_rows)
    )

    n_inner = (np.diff(bent.scores, axis=0) > 0).sum(axis=0) - 1
    log_slopes[n:] -= _JOINT_NATS_PER_KNOT * n_inner

    def score(is_bent: np.ndarray) -> float:
        own = np.arange(n) + n * is_bent
        used = np.append(own, np.arange(2 * n, len(scatter)))
        log_volume = np.linalg.slogdet(scatter[np.ix_(used, used)])[1] / 2
        return round(log_slopes[own].sum() / columns.n_rows - log_volume, 9)

    is_bent = max(np.ones(n, bool), np.zeros(n, bool), key=score)
    for flip in np.eye(n, dtype=bool):
        is_bent = max(is_bent, is_bent ^ flip, key=score)
    return is_bent


def _interpolate(
    points: np.ndarray, source: np.ndarray, target: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The points clipped to the knots, their images, and the slopes there."""
    inside = points.clip(source[0], source[-1])
    segment = np.zeros(inside.shape, np.uint8)
    for knot in source[1:-1]:
        segment += inside > knot
    at = segment.astype(np.intp) * source.shape[1] + np.arange(source.shape[1])
    with np.errstate(invalid="ignore"):  # padding has no slope, and is never looked up
        slope = (np.diff(target, axis=0) / np.diff(source, axis=0)).take(at)
    return inside, target.take(at) + slope * (inside - source.take(at)), slope


def _fit(values: np.ndarray, mass: np.ndarray, whole: bool, bends: bool) -> np.ndarray:
    """Knots and their scores: a straight line, unless matching quantiles pays for its knots."""
    values, mass = without_wild(values, mass)
    count = int(np.clip(round(mass.sum()), 2, _MAX_QUANTILES))
    points = _quantiles(values, mass, (np.arange(count) + 0.5) / count, whole)
    mean, scale = mean_and_scale(points, np.ones(count))
    scale = max(scale, 1e-14 * abs(mean))
    white, normal = (points - mean) / scale, ndtri((np.arange(count) + 0.5) / count)
    best, record = np.tile([-_STRAIGHT_REACH, _STRAIGHT_REACH], (2, 1)), 0.0
    if not bends:  # nor do its tails, so that it keeps any linear relation to other columns
        best[:] = (
            min(best[0, 0], (values[0] - mean) / scale),
            max(best[0, 1], (values[-1] - mean) / scale),
        )
    widest = np.diff(white).argmax() + np.arange(2)
    gap = widest[: 2 * (np.ptp(white[widest]) > _GAP * np.ptp(white))]  # between groups
    for n_segments in _SEGMENT_COUNTS * bends:
        if n_segments * _ROWS_PER_SEGMENT > count:
            break
        # Closer together in the tails than equal shares would be.
        shares = ndtr(np.linspace(-0.7, 0.7, n_segments + 1)[1:-1] * normal[-1])
        inner = (shares * count).astype(int).clip(3, count - 4)
        at = np.unique(np.concatenate([[0], inner, gap, [count - 1]]))
        if np.diff(white[at]).min() * scale <= 1e-14 * np.abs(points[at]).max():
            break
        log_slopes = np.log(np.diff(normal[at]) / np.diff(white[at]))
        scores = np.interp(white, white[at], normal[at])
        gain = np.diff(at) @ log_slopes + log_slopes[[0, -1]].mean() + (count - scores @ scores) / 2
        price = _NATS_PER_KNOT * (1 + _FEW_ROWS / count)
        gain = gain * mass.sum() / count - price * (len(at) - 2) - 1
        if gain > record:
            best, record = np.array([white[at], normal[at]]), gain
    best[0] = mean + scale * best[0]
    return best


def _quantiles(values: np.ndarray, mass: np.ndarray, shares: np.ndarray, whole: bool) -> np.ndarray:
    """Ties are spread out, or they would make a spike of the density."""
    share = mass / mass.sum()
    cumulative = share.cumsum()
    if whole or len(values) == 1:
        half = 0.5 if whole else 0.01 * abs(values[0]) or 0.01
        sides = np.column_stack([cumulative - share, cumulative]).ravel()
        return np.interp(shares, sides, np.add.outer(values, [-half, half]).ravel())
    ends = 1.5 * values[[0, -1]] - 0.5 * values[[1, -2]]
    middles = np.concatenate([[0], cumulative - share / 2, [1]])
    return np.interp(shares, middles, np.concatenate([ends[:1], values, ends[1:]]))


def without_wild(values: np.ndarray, mass: np.ndarray) -> Tally:
    """Less the few outermost values, if a wide gap parts them from the rest."""
    total = mass.sum()
    few = min(max(_WILD_ROWS, _WILD_SHARE * total), total / 10) * (1 + 1e-9)
    n_low, n_high = (int(side.cumsum().searchsorted(few, "right")) for side in (mass, mass[::-1]))
    reach = _FENCE * (values[-1 - n_high] / 2 - values[n_low] / 2) or np.inf
    (gaps,) = np.nonzero(np.diff(values / 2) > reach)
    first = gaps[gaps < n_low].max(initial=-1) + 1
    kept = slice(first, gaps[gaps >= first].min(initial=len(values)) + 1)
    return values[kept], mass[kept]
