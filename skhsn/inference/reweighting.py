"""The last step of a fit with shared points: give each part of z0's plane its share of the rows.

A Gaussian encoder cannot fill a standard normal evenly, so training leaves gaps between clusters
that hold prior mass and no data, and clusters with the wrong share. EM on the weights of the
prior's cells mends both, and needs no new machines.
"""

import numpy as np

from skhsn.inference import tuning
from skhsn.inference.weighing import Weighing
from skhsn.layers.stack import Rows


def cell_log_weights(
    weighing: Weighing, train: tuple[Rows, np.ndarray], validation: tuple[Rows, np.ndarray]
) -> np.ndarray:
    """Those of the EM turn that surely gains most on the validation rows; zeros if none does."""
    (seen, weight), (held_out, held_weight) = (
        (_cell_posteriors(weighing, rows), w) for rows, w in (train, validation)
    )
    ratio = best = np.ones(seen.shape[1])
    record = 0.0
    for _ in range(tuning.REWEIGHTING_TURNS):
        counts = ratio * ((weight / (seen @ ratio)) @ seen) + tuning.ROWS_IN_EVERY_CELL
        ratio = counts / counts.mean()
        gains = np.log(held_out @ ratio)
        gain = np.average(gains, weights=held_weight)
        gain -= np.sqrt(np.average((gains - gain) ** 2, weights=held_weight) / held_weight.sum())
        if gain > record:
            best, record = ratio, gain
    return np.log(best)


def _cell_posteriors(weighing: Weighing, rows: Rows) -> np.ndarray:
    cells = weighing.stack.cells(weighing.grid[0].values)
    members = np.eye(len(weighing.stack.weights["cells"]))[cells]

    def summary(batch: slice) -> np.ndarray:
        return weighing.marginals(rows.take(batch))[1][1][:, 0] @ members

    return np.concatenate(weighing.over_rows(summary, rows))
