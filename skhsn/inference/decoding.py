"""From a point of the embedding back to the rows that it stands for."""

import numpy as np
from sklearn.utils import gen_batches

from skhsn._numerics import noise
from skhsn.inference.posterior import Posterior

_N_DRAWS = 128
_FLOATS_PER_BATCH = 2**20


def expected_output(posterior: Posterior, top: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """The mean of the coding's statistic given z0, where spins are independent with means `top`.

    Every point uses the same noise, so that differences between points are not lost in it.
    """
    stack, depth = posterior.stack, len(posterior.stack.layers)
    if depth == 1:
        return stack.coding.statistic(top)
    count = 1 if depth == 2 and not stack.binary[0] else _N_DRAWS
    accuracy = posterior.accuracy._replace(n_draws=_N_DRAWS // count)
    stream = noise.spawn(np.array([posterior.seed], np.uint64), count)[0]
    blank = stack.coding.encode(np.full((1, stack.coding.n_columns), np.nan))[None]
    floats = count * (
        stack.decoders[-1].widest + stack.output.floats_per_machine() * accuracy.n_draws
    )
    means = []
    for batch in gen_batches(len(top), 1 + _FLOATS_PER_BATCH // floats):
        parents, seeds = top[batch].repeat(count, axis=0), np.tile(stream, len(top[batch]))
        if stack.binary[0]:
            points = np.tile(noise.even_points(count, top.shape[1]), (len(top[batch]), 1))
            parents = np.where(2 * points - 1 < parents, 1.0, -1.0)
        for k in range(1, depth - 1):
            parents = stack.draw(k, parents, seeds, accuracy).inputs
        parents = np.hstack([parents, inputs[batch].repeat(count, 0)])
        theta, tilts = stack.decoders[-1].forward(parents)[0], stack.tilts
        statistic = tilts.trees.leaf_chances if tilts else stack.coding.statistic
        each = stack.output.expectation(theta, blank, seeds[:, None], accuracy, statistic)[:, 0]
        if tilts:
            each = (
                tilts.refine(stack.tilt_decoder.forward(parents)[0], each) @ tilts.bins.statistics
            )
        means.append(each.reshape(-1, count, each.shape[1]).mean(axis=1))
    return np.concatenate(means)
