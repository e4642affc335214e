"""Start a stack as probabilistic PCA: unit i of every latent layer follows component i.

From a random start a strong output layer learns to ignore z0, which makes the embedding noise while
the likelihood looks fine. Below an observed z0, the first layer starts as a ridge regression.
"""

import numpy as np
from sklearn.utils.extmath import randomized_svd

from skhsn.layers.base import Start
from skhsn.layers.stack import Rows, Stack

_LATENT_LOADING = 0.8
_FLOOR = 0.25  # share of a component's variance that counts as signal, however weak it looks
_MAX_JOINTLY_FILLED = 512
_RIDGES = np.geomspace(1e-2, 1e5, 15)


def initialise(stack: Stack, rows: Rows, rng: np.random.Generator) -> None:
    observed = ~rows.missing()
    total = rows.values.sum(axis=0, where=observed, dtype=np.float64)
    stack.weights["mean"][:] = total / np.maximum(observed.sum(axis=0), 1)
    centred = stack.features(rows)[:, : stack.output.size]
    if not (stack.binary[-1] or observed.all()):
        centred = _filled(centred, observed, rows.inputs, rng)
    axes, spread = principal_components(centred, max(stack.parent_sizes[1:], default=0), rng)
    # Several spins on one component give a graded embedding, where one gives only its sign.
    is_graded = len(stack.layers) > 2 and stack.summable[-1]
    n_followed = stack.layers[0].size if is_graded else max(1, len(axes))
    to_scores = (axes.T / np.maximum(spread, 0.1))[:, np.arange(len(axes)) % n_followed]

    for k, (layer, size) in enumerate(zip(stack.layers, stack.parent_sizes, strict=True)):
        is_output = layer is stack.output
        mean = stack.weights["mean"] if is_output else np.zeros(layer.size)
        if k == 0 and stack.n_inputs:
            targets = centred if is_output else centred @ to_scores[:, : layer.size]
            start = Start(mean, *_regress(rows.inputs, targets), np.empty((0, layer.size)))
        elif is_output:
            count = min(size, n_followed)
            explained = _signal(spread, centred)[:count, None] * axes[:count]
            start = Start(mean, centred, _shares(size, count) @ explained, explained)
        else:
            white = np.eye(layer.size) * layer.size**0.5
            follows = np.arange(size)[:, None] == np.arange(layer.size) % n_followed
            start = Start(mean, white, _LATENT_LOADING * follows, _LATENT_LOADING * follows)
        stack.decoders[k].initialise(*layer.initialise(start), rng)
    for k, proposal in stack.proposals.items():
        skip = np.pad(to_scores[:, : proposal.size], ((0, stack.n_inputs), (0, 0)))
        stack.encoders[k].initialise(proposal.initial_bias, proposal.initial_gain * skip, rng)


def principal_components(
    centred: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The leading principal axes and their standard deviations, padded with zeros to `count`."""
    axes, spread = np.zeros((count, centred.shape[1])), np.zeros(count)
    if rank := min(count, *centred.shape):
        _, singular, axes[:rank] = randomized_svd(centred, rank, random_state=rng.integers(2**31))
        spread[:rank] = singular / np.sqrt(len(centred))
    return axes, spread


def _shares(n_units: int, n_components: int) -> np.ndarray:
    """How much of each component (columns) each unit (rows) carries; unequal, for more levels."""
    turn, component = np.divmod(np.arange(n_units), max(n_components, 1))
    shares = (component[:, None] == np.arange(n_components)) * 0.6 ** turn[:, None]
    return shares / np.sqrt(0.5 * shares.sum(axis=0) ** 2 + 0.5 * (shares**2).sum(axis=0))


def _filled(
    centred: np.ndarray, observed: np.ndarray, inputs: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Holes drawn from one Gaussian by stochastic EM. Zeros would shrink the initial variances."""
    n_rows, n_columns = centred.shape
    std = np.sqrt((centred**2).sum(axis=0) / np.maximum(observed.sum(axis=0), 1))
    table = np.hstack([np.where(observed, centred, std * rng.normal(size=centred.shape)), inputs])
    width = table.shape[1]
    for _ in range(20 if width <= _MAX_JOINTLY_FILLED else 0):
        covariance = table.T @ table / n_rows
        shrinkage = width / (width + n_rows) * (1 - observed.mean())
        target = np.diag(np.append(std**2, np.ones(width - n_columns)) + 1e-6)
        precision = np.linalg.inv((1 - shrinkage) * covariance + shrinkage * target)
        for column in np.flatnonzero(~observed.all(axis=0)):
            holes, own = np.flatnonzero(~observed[:, column]), precision[column, column]
            table[holes, column] -= table[holes] @ precision[column] / own
            table[holes, column] += rng.normal(0, own**-0.5, len(holes))
    return table[:, :n_columns]


def _signal(spread: np.ndarray, centred: np.ndarray) -> np.ndarray:
    """The part of each component's spread that independent columns would not show by chance."""
    n_rows, n_columns = centred.shape
    by_chance = (centred**2).mean() * (1 + np.sqrt(n_columns / n_rows)) ** 2
    return np.sqrt(np.maximum(spread**2 - by_chance, _FLOOR * spread**2))


def _regress(inputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The leave-one-out residuals and the coefficients of the ridge that does best by them."""
    left, singular, right = np.linalg.svd(inputs, full_matrices=False)
    projected, fits = left.T @ targets, []
    for ridge in _RIDGES:
        gain = singular / (singular**2 + ridge)
        hat = left * (gain * singular)
        leverage = (hat * left).sum(axis=1, keepdims=True) + 1 / len(inputs)  # with the intercept
        residuals = (targets - hat @ projected) / np.maximum(1 - leverage, 1e-6)
        fits.append((residuals, right.T @ (gain[:, None] * projected)))
    return min(fits, key=lambda fit: (fit[0] ** 2).sum())
