"""Columns cut into bins, each of which keeps the distribution of the numbers inside it.

A layer then only has to model the bins. Pieces and bins are numbered through all columns.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from skhsn._numerics.compile import kernel
from skhsn._storage import stored
from skhsn.columns.marginals import Pieces


@stored
@dataclass(eq=False)
class Bins:
    # Per piece, as in `Pieces`, and then its bin.
    edge: np.ndarray
    origin: np.ndarray
    width: np.ndarray
    decay: np.ndarray
    mass: np.ndarray
    bin: np.ndarray
    # Per column. Starts have a last entry, the total.
    piece_starts: np.ndarray
    starts: np.ndarray
    is_integer: np.ndarray
    is_label: np.ndarray

    @classmethod
    def of(cls, parts: Sequence[tuple[Pieces, np.ndarray]], is_integer: Any, is_label: Any) -> Bins:
        """From each column's pieces, and their bins numbered from 0."""
        piece_starts = np.cumsum([0] + [len(bins) for _, bins in parts])
        starts = np.cumsum([0] + [bins.max() + 1 for _, bins in parts])
        flat = np.hstack([np.empty((6, 0))] + [[*pieces, bins] for pieces, bins in parts])
        bins = flat[5].astype(np.int64) + starts[:-1].repeat(np.diff(piece_starts))
        kinds = np.array(is_integer, bool), np.array(is_label, bool)
        return cls(flat[0], flat[1], flat[2], flat[3], flat[4], bins, piece_starts, starts, *kinds)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def shares(self) -> np.ndarray:
        """Each bin's probability in training."""
        return np.bincount(self.bin, self.mass, self.starts[-1])

    @cached_property
    def statistics(self) -> sparse.csr_array:
        """Each bin's mean of `Coding.statistic`."""
        sizes = np.diff(self.piece_starts)
        widths = np.where(self.is_label, sizes, 1)
        is_label = self.is_label.repeat(sizes)
        place = (widths.cumsum() - widths).repeat(sizes) + np.where(is_label, self.origin, 0)
        entries = self._drawn * np.where(is_label, 1, self.origin + self.width / 2)
        shape = (self.starts[-1], widths.sum())
        return sparse.csr_array((entries, (self.bin, place.astype(np.int64))), shape)

    def find(self, numbers: np.ndarray) -> np.ndarray:
        """Each number's bin within its column, or -1."""
        piece = self._pieces(numbers)
        return np.where(piece < 0, -1, self.bin[piece] - self.starts[:-1]).astype(np.int16)

    def log_within(self, numbers: np.ndarray) -> np.ndarray:
        """Per row, the log-probability (or density) of its numbers given their bins."""
        if not self._log_heights.any():
            return np.zeros(len(numbers))
        piece = self._pieces(numbers)
        terms = self._log_heights[piece] * (piece >= 0)
        row, column = np.nonzero((self.decay[piece] > 0) & (piece >= 0))
        tail, half = piece[row, column], self.is_integer[column] / 2
        distance, decay = np.abs(numbers[row, column] - self.origin[tail]), self.decay[tail]
        # A tail holds (1 + distance / decay)^-2 of its mass beyond each distance.
        near, far = (np.log(decay + distance + side * half) for side in (-1, 1))
        terms[row, column] += 2 * np.log(decay) + np.logaddexp(near, far) - 2 * (near + far)
        return terms.sum(axis=1)

    def is_outside(self, numbers: np.ndarray) -> np.ndarray:
        """Which numbers lie in a tail."""
        piece = self._pieces(numbers)
        return (self.decay[piece] > 0) & (piece >= 0)

    def draw(self, bins: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A number from each bin, which is numbered within its column."""
        piece = bins + self.starts[:-1]
        if len(self.bin) == self.starts[-1] and (np.diff(self.bin) == 1).all():
            return self.origin[piece]
        order = self.bin.argsort(kind="stable")
        ladder = self._drawn[order].cumsum()  # bin k's rungs run from k to k + 1
        piece = order[ladder.searchsorted(piece + rng.uniform(1e-9, 1 - 1e-9, piece.shape))]
        offset = self.width[piece] * rng.random(piece.shape)
        return self.origin[piece] + np.where(self.is_integer, np.floor(offset) + 0.5, offset)

    @cached_property
    def _drawn(self) -> np.ndarray:
        """Each piece's share of its bin's draws."""
        mass = self.mass * (self.decay == 0)
        return mass / np.bincount(self.bin, mass)[self.bin]

    @cached_property
    def _log_heights(self) -> np.ndarray:
        return np.log(self.mass / self.shares[self.bin]) - np.log(
            np.where(self.width, self.width, 1)
        )

    def _pieces(self, numbers: np.ndarray) -> np.ndarray:
        return _search(np.ascontiguousarray(numbers), self.edge, self.piece_starts)


@kernel
def _search(numbers: np.ndarray, edge: np.ndarray, starts: np.ndarray) -> np.ndarray:
    piece = np.empty(numbers.shape, np.int64)
    for row in range(numbers.shape[0]):
        for column in range(numbers.shape[1]):
            number, low, count = numbers[row, column], starts[column], starts[column + 1]
            count -= low
            while count > 1:
                half = count // 2
                low += half * (number > edge[low + half])
                count -= half
            piece[row, column] = -1 if np.isnan(number) else low
    return piece
