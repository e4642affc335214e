"""The coding of a layer of spins: each column as a binary tree of qubits.

A value clamps the qubits on the path to its leaf and leaves the others free. Every state of the
spins therefore decodes to exactly one leaf, and the leaves' probabilities sum to 1.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from skhsn._numerics.compile import kernel
from skhsn._storage import stored
from skhsn.columns.bins import Bins
from skhsn.columns.coding import Summary
from skhsn.columns.column import Column
from skhsn.columns.grades import BinnedCoding, Grades
from skhsn.columns.marginals import Pieces, learn_marginal, level_counts, midpoint, tame_tallies

_ABC_HAMMING = 2  # the paper's
# Where a leaf is cut into parts. More parts tell z0 more, and cost time on wide tables.
_DETAIL_SHARES, _LEAST_DETAIL_SHARE = np.array([0.2, 0.5, 0.8]), 0.04
_MAX_SCALE_LEVELS = 10  # a column with more is many-valued, and "auto" gives it one qubit
_MAX_LABEL_LEAVES = 64  # rarer levels share a leaf, and so lose their own dependence
# "auto" coarsens scales beyond this many qubits, as couplings grow with their square.
_MAX_AUTO_QUBITS, _AUTO_QUBITS_PER_ROW = 256, 0.5


@stored
@dataclass(eq=False)
class Trees(BinnedCoding):
    """A column's bins are its leaves, in order. Its qubits are in preorder, so the root comes
    first, and each sends the leaves in [low, split) down and those in [split, high) up."""

    spans: np.ndarray  # (n_qubits, 3): low, split and high, numbered through all columns
    columns: np.ndarray  # of each qubit; hidden qubits follow these

    @classmethod
    def learn(cls, columns: Summary, max_auto_qubits: int = _MAX_AUTO_QUBITS) -> Self:
        counts = _leaf_counts(columns, max_auto_qubits)
        parts = zip(columns.columns, tame_tallies(columns), counts, strict=True)
        leaves = [_leaves(column, *tally, count) for column, tally, count in parts]
        is_integer = [column.kind == "integer" for column in columns.columns]
        return cls.of(Bins.of(leaves, is_integer, [c.is_label for c in columns.columns]))

    @classmethod
    def of(cls, bins: Bins) -> Self:
        below = np.append(0, bins.shares.cumsum())
        ends = zip(bins.starts[:-1].tolist(), bins.starts[1:].tolist(), strict=True)
        spans = [span for low, high in ends for span in _split(below, low, high)]
        columns = np.arange(len(bins.starts) - 1).repeat(np.diff(bins.starts) - 1)
        return cls(len(spans), bins, np.array(spans, np.int64).reshape(-1, 3), columns)

    @classmethod
    def of_cuts(cls, thresholds: np.ndarray, levels: np.ndarray, is_label: np.ndarray) -> Self:
        """A table of bits: each column is one of its two `levels`, by the side of its threshold."""
        sides = zip(levels.T.astype(np.float64), thresholds, strict=True)
        parts = [(Pieces.of_points(pair, cut, np.ones(2)), np.arange(2)) for pair, cut in sides]
        return cls.of(Bins.of(parts, np.zeros(len(parts)), is_label))

    def with_hidden(self, count: int) -> Self:
        """With qubits that no column clamps."""
        return replace(self, size=self.size + count)

    def with_details(self, is_ordered: np.ndarray) -> Self:
        """With the leaves of the ordered columns cut into parts, where they hold several values."""
        bins, sizes = self.bins, np.diff(self.bins.piece_starts)
        column, mass = np.arange(len(sizes)).repeat(sizes), bins.mass * (bins.decay == 0)
        is_cut = np.zeros(len(mass), bool)
        for leaf in np.flatnonzero(np.bincount(bins.bin, is_ordered[column] & (mass > 0)) > 1):
            low, high = bins.piece_starts[bins.starts.searchsorted(leaf, "right") - 1 :][:2]
            pieces = low + np.flatnonzero(bins.bin[low:high] == leaf)
            below = mass[pieces].cumsum()[:-1] / mass[pieces].sum()
            cuts = np.abs(below[:, None] - _DETAIL_SHARES).round(9).argmin(axis=0)
            is_apart = np.diff(below[cuts], prepend=0) > _LEAST_DETAIL_SHARE
            is_cut[pieces[1 + cuts[is_apart & (below[cuts] < 1 - _LEAST_DETAIL_SHARE)]]] = True
        if not is_cut.any():
            return self
        order = bins.bin.argsort(kind="stable")
        fine = np.empty_like(bins.bin)
        fine[order] = bins.bin[order] + is_cut[order].cumsum()
        starts = bins.starts + np.append(0, is_cut.cumsum())[bins.piece_starts]
        detailed = np.unique(column[is_cut])
        details = Grades(len(sizes), replace(bins, bin=fine, starts=starts), detailed, detailed[:0])
        return replace(self, details=details)

    def encode(self, numbers: np.ndarray) -> np.ndarray:
        leaf = self.bins.find(numbers)[:, self.columns]
        low, split, high = (self.spans.T - self.bins.starts[self.columns]).astype(np.int16)
        spins = np.zeros((len(numbers), self.size), np.int8)
        is_on_path = (low <= leaf) & (leaf < high)
        spins[:, : len(low)] = is_on_path * (2 * (leaf >= split).view(np.int8) - 1)
        return spins

    def decode(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        starts = self.bins.starts[:-1]
        leaves = self.leaf_chances(values).nonzero()[1].reshape(len(values), len(starts))
        return self.bins.draw(leaves - starts, rng)

    def known(self, values: np.ndarray) -> np.ndarray:
        return values[:, self._roots] != 0

    def statistic(self, values: np.ndarray) -> np.ndarray:
        """Also for the means of independent spins."""
        means = self.leaf_chances(values.reshape(-1, self.size)) @ self.bins.statistics
        return means.reshape(*values.shape[:-1], means.shape[1])

    def features(self, values: np.ndarray) -> np.ndarray:
        return np.where(values, values, np.nan)

    def tolerance(self, abc_delta: float | None) -> float:
        if abc_delta != 0 and not self.is_one_to_one:
            raise ValueError(
                "abc_delta above 0 counts bits, but some of these columns have several qubits. "
                'Use abc_delta=0, or binarize="median".'
            )
        return _ABC_HAMMING if abc_delta is None else abc_delta

    @property
    def is_one_to_one(self) -> bool:
        return bool((np.diff(self.bins.starts) == 2).all())

    @property
    def unit_columns(self) -> np.ndarray:
        return np.pad(self.columns, (0, self.size - len(self.columns)), constant_values=-1)

    @property
    def n_bits(self) -> float:
        return (
            (self.details.n_bits if self.details else super().n_bits)
            + self.size
            - len(self.columns)
        )

    def root_cuts(self) -> np.ndarray:
        """The number above which each column's first qubit is +1."""
        first_pieces = np.unique(self.bins.bin, return_index=True)[1]
        return self.bins.edge[first_pieces[self.spans[self._roots, 1]]]

    def side_means(self) -> np.ndarray:
        """Each column's mean number when its first qubit is -1, and when it is +1."""
        bins, starts = self.bins, self.bins.piece_starts
        is_up = bins.bin >= self.spans[self._roots, 1].repeat(np.diff(starts))
        mass = np.array([~is_up, is_up]) * bins.mass * (bins.decay == 0)
        total = np.add.reduceat(mass, starts[:-1], axis=1).repeat(np.diff(starts), axis=1)
        return np.add.reduceat(mass / total * (bins.origin + bins.width / 2), starts[:-1], axis=1)

    @property
    def _roots(self) -> np.ndarray:
        return self.columns.searchsorted(np.arange(len(self.bins.starts) - 1))

    def leaf_chances(self, spins: np.ndarray) -> np.ndarray:
        """Of every leaf, for rows of spins or of independent spins' means."""
        flat = np.ascontiguousarray(spins.reshape(-1, self.size), np.float64)
        return _leaf_chances(flat, self.spans, self.bins.starts[-1]).reshape(
            *spins.shape[:-1], self.bins.starts[-1]
        )


@kernel
def _leaf_chances(spins: np.ndarray, spans: np.ndarray, n_leaves: int) -> np.ndarray:
    """Preorder lets a subtree's chance wait in its first leaf until its root divides it."""
    chances = np.ones((len(spins), n_leaves))
    for row in range(len(spins)):
        for qubit in range(len(spans)):
            low, split, up = spans[qubit, 0], spans[qubit, 1], (1 + spins[row, qubit]) / 2
            chances[row, split] = chances[row, low] * up
            chances[row, low] *= 1 - up
    return chances


def _split(below: np.ndarray, low: int, high: int) -> Iterator[tuple[int, int, int]]:
    if high - low > 1:
        split = low + 1 if high - low == 2 else _halve(below, low, high)
        yield low, split, high
        yield from _split(below, low, split)
        yield from _split(below, split, high)


def _halve(below: np.ndarray, low: int, high: int) -> int:
    """The inner boundary that is nearest to the median of the entries in [low, high)."""
    distance = np.abs(below[low + 1 : high] - (below[low] + below[high]) / 2)
    return low + 1 + int((distance / (below[high] - below[low])).round(9).argmin())


def _leaf_counts(columns: Summary, max_auto_qubits: int) -> np.ndarray:
    """The most leaves that each column may have."""
    is_set = np.array([column.kind == "categorical" for column in columns.columns], bool)
    counts = np.array([len(values) for values, _ in tame_tallies(columns)], np.int64)
    if columns.n_bins is not None:
        return np.where(is_set, _MAX_LABEL_LEAVES, columns.n_bins)
    is_scale = np.array([column.kind != "continuous" for column in columns.columns], bool) & (
        counts <= _MAX_SCALE_LEVELS
    )
    counts = np.where(is_set | is_scale, counts, 2).clip(2, _MAX_LABEL_LEAVES)
    budget = min(max_auto_qubits, _AUTO_QUBITS_PER_ROW * columns.n_rows)
    while (counts - 1).sum() > budget and (most := counts[~is_set].max(initial=2)) > 2:
        counts = np.where(is_set, counts, np.minimum(counts, most - 1))
    return np.where(is_set, _MAX_LABEL_LEAVES, counts)


def _leaves(
    column: Column, values: np.ndarray, mass: np.ndarray, count: int
) -> tuple[Pieces, np.ndarray]:
    if column.kind == "categorical":
        pieces, rank = learn_marginal(column, values, mass, np.empty(0)), np.arange(2)
        if column.n_levels > 2:  # frequent levels get short paths
            rank = (-pieces.mass).argsort(kind="stable").argsort()
        return pieces, np.minimum(rank, count - 1)
    points, weights = (values, mass) if len(values) > 1 else level_counts(column, values, mass)
    below, bounds = np.append(0, weights.cumsum()), np.array([0, len(points)])
    while len(bounds) <= min(count, len(points)):
        k = (np.diff(below[bounds]) * (np.diff(bounds) > 1)).argmax()  # the heaviest leaf
        bounds = np.insert(bounds, k + 1, _halve(below, bounds[k], bounds[k + 1]))
    cuts = midpoint(points[bounds[1:-1] - 1], points[bounds[1:-1]])
    cuts = cuts if column.kind == "continuous" else np.floor(cuts) + 0.5
    pieces = learn_marginal(column, values, mass, cuts)
    return pieces, cuts.searchsorted(pieces.edge, "right")
