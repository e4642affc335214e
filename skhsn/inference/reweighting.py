"""The last step of a fit with shared points: give each part of z0's plane its share of the rows.

A Gaussian encoder cannot fill a standard normal evenly, so training leaves gaps between clusters
that hold prior mass and no data, and clusters with the wrong share. EM on the weights of the
prior's cells mends both, and needs no new machines.
"""

import numpy as np
from scipy import ndimage, sparse

from skhsn.inference import tuning
from skhsn.inference.weighing import Weighing
from skhsn.layers.base import Accuracy
from skhsn.layers.stack import Rows, Stack


def cell_log_weights(
    stack: Stack, train: Rows, validation: Rows, rng: np.random.Generator
) -> np.ndarray:
    """Those of the last EM turn that surely gains on the validation rows, and is within a standard
    error of the best. Failing that, the first turn blurred, unless it surely loses; else zeros."""
    seen, held_out = (_cell_posteriors(stack, rows, rng) for rows in (train, validation))
    ratios = [np.ones(seen.shape[1])]
    for _ in range(tuning.REWEIGHTING_TURNS):
        counts = ratios[-1] * ((1 / (seen @ ratios[-1])) @ seen) + tuning.SPARE_ROWS / seen.shape[1]
        ratios.append(counts / counts.mean())
    plane = ratios[1].reshape((stack.cells_per_axis,) * stack.layers[0].size)
    width = tuning.REWEIGHTING_BLUR * stack.cells_per_axis * len(seen) ** (-1 / 6)
    ratios.insert(1, ndimage.gaussian_filter(plane, width).ravel())
    gains = np.log(held_out @ np.transpose(ratios))
    gain, error = gains.mean(axis=0), gains.std(axis=0) / np.sqrt(len(gains))
    is_good = (gain > 2 * error) & (gain > (gain - error)[gain.argmax()])
    is_good[1] = gain[1] > -2 * error[1]
    return np.log(ratios[np.flatnonzero(is_good).max(initial=0)])


def _cell_posteriors(stack: Stack, rows: Rows, rng: np.random.Generator) -> np.ndarray:
    """Each call has its own normalisers and each copy of a row its own seed, or EM would fit their
    noise and validation would confirm it."""
    weighing = Weighing(stack, int(rng.integers(2**62)), Accuracy(separate=True))
    seeds = rng.integers(2**64, size=len(rows.values), dtype=np.uint64)
    cells = stack.cells(weighing.grid[0].values)
    members = sparse.eye_array(len(stack.weights["cells"]), format="csr")[cells]

    def summary(batch: slice) -> np.ndarray:
        return weighing.marginals(rows.take(batch), seeds[batch])[1][1][:, 0] @ members

    return np.concatenate(weighing.over_rows(summary, rows))
