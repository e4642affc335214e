"""Where a number lies within its leaf, given the parent of a layer of spins.

One qubit keeps only the side of a median, which would leave z0 blind to the rest of a measurement.
So each leaf's training distribution is tilted by exp(a s + b s^2), where s is the normal score and
a network gives a and b for each column. That is normalised within the leaf, so the spins'
distribution stays what it was. Values are the bins of `Trees.details`, with -1 for missing.
"""

from functools import cached_property

import numpy as np

from skhsn._numerics import noise
from skhsn._numerics.compile import kernel
from skhsn.columns import Trees
from skhsn.layers import tuning
from skhsn.layers.base import Accuracy, Distribution, SharedMachines, Start, Training
from skhsn.layers.network import Outputs

# Where each leaf's bins start, and its column's output; each bin's normal score and share.
Layout = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


class Tilts(Distribution):
    def __init__(self, trees: Trees) -> None:
        assert trees.details
        self.trees, self.bins, self.columns = trees, trees.details.bins, trees.details.ordered
        count = len(self.columns)
        groups = (
            (count, *tuning.MIXED_LOCATION_PRIOR, 0, 1),
            (count, *tuning.MIXED_SCALE_PRIOR, 0, 1),
        )
        super().__init__(trees.details.size, Outputs.of(*groups))
        self.leaf = np.empty(self.bins.starts[-1], np.int64)
        self.leaf[self.bins.bin] = trees.bins.bin
        column = np.arange(self.size).repeat(np.diff(self.bins.starts))
        leaf_starts = self.leaf.searchsorted(np.arange(trees.bins.starts[-1] + 1))
        output = self.columns.searchsorted(column[leaf_starts[:-1]])
        self.layout = (leaf_starts, output, trees.details.scores, self.bins.shares)

    def initialise(self, start: Start) -> tuple[np.ndarray, np.ndarray]:
        """A normal with the parent's mean and the residual variance, over a standard normal."""
        residual = np.maximum(1 - (start.explained**2).sum(axis=0), tuning.LEAST_UNEXPLAINED)
        return np.append(0 * residual, 1 / residual - 1), start.loadings / residual

    def chances(self, theta: np.ndarray) -> np.ndarray:
        """Of every bin given its leaf, of shape (M, n_bins)."""
        return _chances(theta, self.layout)

    def log_prob(
        self, theta: np.ndarray, values: np.ndarray, seeds: np.ndarray, accuracy: Accuracy
    ) -> np.ndarray:
        return self.look_up(np.log(self.chances(theta)), values)

    def look_up(self, log_chances: np.ndarray, values: np.ndarray) -> np.ndarray:
        if len(values) == 1:
            return log_chances @ self._indicators(values[0]).T
        return (self._indicators(values) @ log_chances[..., None])[..., 0]

    def gradient(
        self, theta: np.ndarray, values: np.ndarray, weight: np.ndarray, training: Training
    ) -> tuple[np.ndarray, None]:
        indicators = self._indicators(values)
        seen = weight @ indicators[0] if len(values) == 1 else (weight[:, None] @ indicators)[:, 0]
        return _gradient(self.chances(theta), seen, self.layout, len(self.columns)), None

    def share(self, theta: np.ndarray, accuracy: Accuracy) -> SharedMachines:
        return _SharedTilts(self, theta, accuracy)

    def refine(self, theta: np.ndarray, leaf_chances: np.ndarray) -> np.ndarray:
        """The chance of every bin, from that of every leaf."""
        return leaf_chances[:, self.leaf] * self.chances(theta)

    def draw(self, theta: np.ndarray, spins: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        """A bin of each column, within the leaf that the spins pick."""
        below = self.refine(theta, self.trees.leaf_chances(spins)).cumsum(axis=1)
        height = np.arange(self.size) + noise.uniforms(seeds, self.size).clip(1e-9, 1 - 1e-9)
        is_passed = below < height.repeat(np.diff(self.bins.starts), axis=1)
        return np.add.reduceat(is_passed, self.bins.starts[:-1], axis=1, dtype=np.int16)

    def floats_per_machine(self) -> int:
        return 2 * len(self.leaf)

    def _indicators(self, values: np.ndarray) -> np.ndarray:
        indicators = np.zeros((*values.shape[:-1], len(self.leaf)))
        np.put_along_axis(
            indicators, self.bins.starts[:-1] + np.maximum(values, 0), values >= 0, -1
        )
        return indicators


class _SharedTilts(SharedMachines):
    layer: Tilts

    @cached_property
    def table(self) -> np.ndarray:
        return np.log(self.layer.chances(self.theta))

    def log_prob(self, values: np.ndarray, seeds: np.ndarray, log_prior: np.ndarray) -> np.ndarray:
        return self.layer.look_up(self.table, values[None])


@kernel
def _chances(theta: np.ndarray, layout: Layout) -> np.ndarray:
    starts, output, scores, shares = layout
    chances, count = np.ones((len(theta), len(scores))), theta.shape[1] // 2
    for m in range(len(theta)):
        for leaf in range(len(output)):
            first, stop = starts[leaf], starts[leaf + 1]
            if stop - first > 1:
                linear, square = theta[m, output[leaf]], theta[m, count + output[leaf]]
                total = chances[m, first] = shares[first]
                for k in range(first + 1, stop):  # relative to the first bin
                    tilt = (scores[k] - scores[first]) * (
                        linear - square * (scores[k] + scores[first]) / 2
                    )
                    chances[m, k] = shares[k] * np.exp(min(max(tilt, -200.0), 200.0))
                    total += chances[m, k]
                for k in range(first, stop):
                    chances[m, k] /= total
    return chances


@kernel
def _gradient(chances: np.ndarray, seen: np.ndarray, layout: Layout, count: int) -> np.ndarray:
    """From the weight that each machine has `seen` in each bin."""
    starts, output, scores, _ = layout
    gradient = np.zeros((len(seen), 2 * count))
    for m in range(len(seen)):
        for leaf in range(len(output)):
            first, stop, total = starts[leaf], starts[leaf + 1], 0.0
            for k in range(first, stop):
                total += seen[m, k]
            for k in range(first, stop if stop - first > 1 else first):
                excess = (seen[m, k] - total * chances[m, k]) * scores[k]
                gradient[m, output[leaf]] += excess
                gradient[m, count + output[leaf]] -= excess * scores[k] / 2
    return gradient
