"""The coding of `layers.Mixed`: each cell as the number of a fine bin of its column."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy import sparse
from scipy.special import ndtri
from scipy.stats import norm

from skhsn._storage import stored
from skhsn.columns.bins import Bins
from skhsn.columns.coding import Coding, Summary
from skhsn.columns.marginals import Pieces, learn_marginal, tame_tallies

_BIN_WIDTH = 1 / 16  # in normal scores; a parent cannot pin a number down more finely than this
_LEAST_END_SHARE = 5e-4  # a thinner end joins its neighbour, as its cut would be mostly noise


@stored
@dataclass(eq=False)
class BinnedCoding(Coding):
    """A coding whose values say only which bin each number is in."""

    bins: Bins

    def log_jacobian(self, numbers: np.ndarray) -> np.ndarray:
        return self.bins.log_within(numbers)

    def is_outside(self, numbers: np.ndarray) -> np.ndarray:
        return self.bins.is_outside(numbers)

    @property
    def n_bits(self) -> float:
        return float(np.log2(np.diff(self.bins.starts)).sum())


@stored
@dataclass(eq=False)
class Grades(BinnedCoding):
    """Values are int16, with -1 for missing. Features are the ordered columns' normal scores, and
    then an indicator for each level of the others."""

    LEVEL_SCALE: ClassVar[float] = 1.5  # gives a label about the variance of a normal score
    ordered: np.ndarray
    unordered: np.ndarray

    @classmethod
    def learn(cls, columns: Summary) -> Self:
        parts = []
        for column, tally in zip(columns.columns, tame_tallies(columns), strict=True):
            pieces = learn_marginal(column, *tally, np.empty(0))
            parts.append((pieces, _fine_bins(pieces, columns.n_rows)))
        is_integer = [column.kind == "integer" for column in columns.columns]
        bins = Bins.of(parts, is_integer, [column.is_label for column in columns.columns])
        is_set = np.array([c.kind == "categorical" and c.n_levels > 2 for c in columns.columns])
        return cls(len(parts), bins, np.flatnonzero(~is_set), np.flatnonzero(is_set))

    def encode(self, numbers: np.ndarray) -> np.ndarray:
        return self.bins.find(numbers)

    def decode(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.bins.draw(values, rng)

    def known(self, values: np.ndarray) -> np.ndarray:
        return values >= 0

    def statistic(self, values: np.ndarray) -> np.ndarray:
        chosen = (values + self.bins.starts[:-1]).ravel()
        parts = (np.ones(len(chosen)), chosen, np.arange(len(values) + 1) * self.size)
        return (
            sparse.csr_array(parts, (len(values), self.bins.starts[-1])) @ self.bins.statistics
        ).toarray()

    def features(self, values: np.ndarray) -> np.ndarray:
        ordered = values[:, self.ordered] if len(self.ordered) < self.size else values
        scores = self.scores.take(ordered + self.bins.starts[self.ordered])
        scores[ordered < 0] = np.nan
        if not len(self.unordered):
            return scores
        column, level = self._levels
        chosen = values[:, column]
        indicators = np.where(chosen < 0, np.nan, self.LEVEL_SCALE * (chosen == level))
        return np.hstack([scores, indicators])

    def tolerance(self, abc_delta: float | None) -> float:
        if abc_delta != 0:
            raise ValueError(
                "abc_delta above 0 smooths a Gaussian output, but this table has discrete columns "
                "or point masses. Use abc_delta=0."
            )
        return 0

    @property
    def feature_columns(self) -> np.ndarray:
        return np.append(self.ordered, self._levels[0])

    def bounds(self) -> np.ndarray:
        """The training probability below each bin and up to its top, of shape (2, n_bins)."""
        starts = self.bins.starts
        top = self.bins.shares.cumsum() - np.arange(self.size).repeat(np.diff(starts))
        bounds = np.array([np.roll(top, 1), top]).clip(1e-12, 1 - 1e-12)
        bounds[0, starts[:-1]], bounds[1, starts[1:] - 1] = 0, 1
        return bounds

    def score_variance(self) -> np.ndarray:
        """Of each ordered column's feature. It falls short of 1 as far as its bins are coarse."""
        return np.add.reduceat(self.bins.shares * self.scores**2, self.bins.starts[:-1])[
            self.ordered
        ]

    def level_shares(self) -> np.ndarray:
        """The training probability of each level of the unordered columns."""
        column, level = self._levels
        return self.bins.shares[self.bins.starts[column] + level]

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def scores(self) -> np.ndarray:
        """The mean of a standard normal within each bin."""
        return (-np.diff(norm.pdf(ndtri(self.bounds())), axis=0)[0] / self.bins.shares).clip(-5, 5)

    @cached_property
    def _levels(self) -> tuple[np.ndarray, np.ndarray]:
        counts = np.diff(self.bins.starts)[self.unordered]
        firsts = (counts.cumsum() - counts).repeat(counts)
        return self.unordered.repeat(counts), np.arange(counts.sum()) - firsts


def _fine_bins(pieces: Pieces, n_rows: float) -> np.ndarray:
    if not pieces.decay.any():  # levels
        return np.arange(len(pieces.mass))
    below, least = pieces.mass.cumsum()[:-1], max(_LEAST_END_SHARE, 0.25 / n_rows)
    step = np.floor(ndtri(below.clip(1e-12, 1 - 1e-12)) / _BIN_WIDTH)
    is_cut = (np.diff(step, prepend=-np.inf) > 0) & (least < below) & (below < 1 - least)
    is_cut[[0, -1]] = False  # a tail is never a bin of its own
    return np.append(0, is_cut.cumsum())
