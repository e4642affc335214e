"""The last steps of a fit with shared points: give each part of the prior its share of the rows.

A Gaussian encoder cannot fill a standard normal evenly, so training leaves gaps between clusters
that hold prior mass and no data, and clusters with the wrong share. EM on the weights of the
prior's cells mends both, and needs no new machines.
"""

import numpy as np
from scipy import ndimage, sparse
from scipy.special import rel_entr

from skhsn.inference import tuning
from skhsn.inference.adam import Adam
from skhsn.inference.weighing import Weighing
from skhsn.layers.base import Accuracy, Training
from skhsn.layers.stack import Rows, Stack


def cell_log_weights(
    stack: Stack, train: Rows, validation: Rows | None, rng: np.random.Generator
) -> np.ndarray:
    """Those of the last EM turn that surely gains on the validation rows, and is within a standard
    error of the best. Failing that, the first turn blurred, unless it surely loses; else zeros."""
    seen = _cell_posteriors(stack, train, rng)
    ratios = [np.ones(seen.shape[1])]
    for _ in range(tuning.REWEIGHTING_TURNS):
        counts = ratios[-1] * ((1 / (seen @ ratios[-1])) @ seen) + tuning.SPARE_ROWS / seen.shape[1]
        ratios.append(counts / counts.mean())
    plane = ratios[1].reshape((stack.cells_per_axis,) * stack.layers[0].size)
    width = tuning.REWEIGHTING_BLUR * stack.cells_per_axis * len(seen) ** (-1 / 6)
    ratios.insert(1, ndimage.gaussian_filter(plane, width).ravel())
    if validation is None:
        return np.log(ratios[1])
    gains = np.log(_cell_posteriors(stack, validation, rng) @ np.transpose(ratios))
    gain, error = gains.mean(axis=0), gains.std(axis=0) / np.sqrt(len(gains))
    is_good = (gain > 2 * error) & (gain > (gain - error)[gain.argmax()])
    is_good[1] = gain[1] > -2 * error[1]
    return np.log(ratios[np.flatnonzero(is_good).max(initial=0)])


def match_states(stack: Stack, train: Rows, training: Training, effort: float) -> None:
    """Refit the summed layer above the output, to give each state its share of the rows.

    Validation stops a fit when the output starts to memorise, which can be long before that layer
    has given up the states that no row uses.
    """
    index, rng = len(stack.layers) - 2, training.rng
    weighing, seeds = _fresh_weighing(stack, train, rng, effort)

    def summary(batch: slice) -> np.ndarray:
        return weighing.marginals(train.take(batch), seeds[batch])[1][index + 1][:, 0]

    posterior = np.concatenate(weighing.over_rows(summary, train))
    particles = weighing.marginals(train.take(slice(1)), seeds[:1])[0]
    link, n_rows = particles.links[index], len(posterior)
    parent_shares = np.full(particles.links[1].n_machines, 1 / particles.links[1].n_machines)
    for log_prob in particles.log_probs[:-2]:
        parent_shares = parent_shares @ np.exp(log_prob[0, 0])
    prior = parent_shares @ np.exp(particles.log_probs[-2][0, 0])
    if rel_entr(posterior.mean(axis=0), prior).sum() < 2 / n_rows:
        return  # no share is off by two standard errors

    likelihood, weights = posterior / prior, stack.all_weights
    weights.gradient[:] = weights.penalty[:] = 0
    adam = Adam(weights)
    for rate in np.linspace(tuning.MATCHING_RATE, 0, tuning.MATCHING_STEPS, endpoint=False):
        theta, activations = link.decoder.forward(link.parents)
        joint = np.exp(link.layer.weigh(theta, link.values, seeds[:1, None], training))
        joint *= parent_shares[:, None]
        pairs = joint * ((1 / (likelihood @ joint.sum(axis=0))) @ likelihood / n_rows)
        d_theta, _ = link.layer.gradient(theta, link.values, pairs, training)
        link.decoder.backward(activations, d_theta, to_inputs=False)
        adam.step(rate, 0.0, 0.0)


def _fresh_weighing(
    stack: Stack, rows: Rows, rng: np.random.Generator, effort: float = 1
) -> tuple[Weighing, np.ndarray]:
    """Each call has its own normalisers and each copy of a row its own seed, or EM would fit their
    noise and validation would confirm it."""
    weighing = Weighing(stack, int(rng.integers(2**62)), Accuracy(effort, separate=True))
    return weighing, rng.integers(2**64, size=len(rows.values), dtype=np.uint64)


def _cell_posteriors(stack: Stack, rows: Rows, rng: np.random.Generator) -> np.ndarray:
    weighing, seeds = _fresh_weighing(stack, rows, rng)
    cells = stack.cells(weighing.grid[0].values)
    members = sparse.eye_array(len(stack.weights["cells"]), format="csr")[cells]

    def summary(batch: slice) -> np.ndarray:
        return weighing.marginals(rows.take(batch), seeds[batch])[1][1][:, 0] @ members

    return np.concatenate(weighing.over_rows(summary, rows))
