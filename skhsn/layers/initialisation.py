"""Start a stack as probabilistic PCA: every latent unit follows one component of the data.

From a random start a strong output layer learns to ignore z0, which makes the embedding noise while
the likelihood looks fine. Inputs start as a ridge regression, and with labels the first components
are the directions that predict them.
"""

from collections.abc import Sequence

import numpy as np
from sklearn.utils import gen_batches
from sklearn.utils.extmath import randomized_svd

from skhsn.layers import tuning
from skhsn.layers.base import Start
from skhsn.layers.stack import Rows, Stack

_MAX_JOINTLY_FILLED = 512
_MAX_PREDICTING_COMPONENTS = 32
_RIDGES = np.geomspace(1e-2, 1e5, 15)


def initialise(stack: Stack, rows: Rows, n_rows: float, rng: np.random.Generator) -> None:
    """From typical `rows`. The stack's ``weights["mean"]`` must be set, from `n_rows`."""
    centred, observed = stack.centred(rows.values), ~np.isnan(stack.coding.features(rows.values))
    if not (stack.binary[-1] or observed.all()):
        centred = _filled(centred, observed, rows.inputs, rng)
    own = slice(centred.shape[1])
    if stack.tilts:
        centred = stack.observations(rows)
    effects = np.empty((0, centred.shape[1]))
    if stack.n_covariates:
        centred, effects = _regress(rows.inputs, centred)
    followed = _followed_components(stack)
    count = max((components.max() + 1 for components in followed), default=0)
    to_scores, explained = _components(
        centred, rows.labels, count, trust(dependence(stack, rows)), rng
    )

    for k, layer in enumerate(stack.layers):
        is_output, above = layer is stack.output, followed[k - 1] if k else np.empty(0, int)
        mean = stack.weights["mean"] if is_output else np.zeros(layer.size)
        if k == 0 and stack.n_observed:
            targets = centred if is_output else centred @ to_scores[:, followed[0]]
            start = Start(mean, *_regress(rows.inputs, targets), np.empty((0, targets.shape[1])))
        elif is_output:
            explained *= tuning.SPIN_LOADING if k and stack.binary[k - 1] else 1
            loadings = np.vstack([_shares(above, count) @ explained, effects])
            start = Start(mean, centred, loadings, explained[np.unique(above)])
        else:
            strength = tuning.SOFT_LOADING if k == stack.n_ancestors else tuning.LATENT_LOADING
            loadings = strength * _shares(above, count)[:, followed[k]]
            start = Start(mean, np.eye(layer.size) * layer.size**0.5, loadings, loadings)
        if is_output and stack.tilts:
            rest = _columns(start, mean[:0], slice(own.stop, None))
            stack.tilt_decoder.initialise(*stack.tilts.initialise(rest), rng)
            start = _columns(start, mean, own)
        stack.decoders[k].initialise(*layer.initialise(start._replace(n_rows=n_rows)), rng)
    for k, proposal in stack.proposals.items():
        skip = np.vstack([to_scores, -effects @ to_scores])[:, followed[k]]
        skip = np.pad(skip, ((0, stack.encoders[k].n_inputs - len(skip)), (0, 0)))
        stack.encoders[k].initialise(proposal.initial_bias, proposal.initial_gain * skip, rng)
    if network := stack.classifier:
        n_classes = len(network.weights["bias"])
        network.initialise(np.zeros(n_classes), np.zeros((network.n_inputs, n_classes)), rng)


def feature_means(stack: Stack, parts: Sequence[tuple[Rows, np.ndarray]]) -> np.ndarray:
    """Over several sets of weighted rows."""
    sums = np.zeros((2, stack.coding.n_features))
    for rows, weight in parts:
        for batch in gen_batches(len(weight), 1 + 2**18 // sums.shape[1]):
            features = stack.coding.features(rows.values[batch])
            sums += weight[batch] @ np.array([np.nan_to_num(features), ~np.isnan(features)])
    return sums[0] / np.maximum(sums[1], 1e-300)


def dependence(stack: Stack, rows: Rows) -> float:
    """By how many standard errors the features' squared correlations, with each other and with the
    inputs, exceed those of independent columns."""
    own, inputs = (
        part / np.linalg.norm(part, axis=0).clip(1e-9)
        for part in (stack.centred(rows.values), rows.inputs - rows.inputs.mean(axis=0))
    )
    (n_rows, n_own), gram = own.shape, own.T @ own if own.shape[1] < len(own) else own @ own.T
    squares = ((gram**2).sum() - ((own**2).sum(axis=0) ** 2).sum()) / 2 + (
        (inputs.T @ own) ** 2
    ).sum()
    n_pairs = max(n_own * (n_own - 1) / 2 + n_own * inputs.shape[1], 1)
    return ((n_rows - 1) * squares - n_pairs) / np.sqrt(2 * n_pairs)


def trust(dependence: float) -> float:
    """From 0 to 1. Where the columns' `dependence` is within noise, any structure found is too."""
    return 1 - 1 / (1 + (max(dependence, 0) / 2) ** 4)


def principal_components(
    centred: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The leading principal axes and their standard deviations, padded with zeros to `count`."""
    axes, spread = np.zeros((count, centred.shape[1])), np.zeros(count)
    if rank := min(count, *centred.shape):
        _, singular, axes[:rank] = randomized_svd(centred, rank, random_state=rng.integers(2**31))
        spread[:rank] = singular / np.sqrt(len(centred))
    return axes, spread


def _columns(start: Start, mean: np.ndarray, own: slice) -> Start:
    return Start(mean, start.rows[:, own], start.loadings[:, own], start.explained[:, own])


def _followed_components(stack: Stack) -> list[np.ndarray]:
    """The component of each unit of each latent layer.

    Several spins on one component give a graded embedding, where one gives only its sign.
    """
    sizes, n_summed = [layer.size for layer in stack.layers[:-1]], stack.n_ancestors
    is_graded = [k < n_summed or stack.summable[k] for k in range(len(sizes))]
    return [
        np.arange(size) % (sizes[0] if is_graded[k] and stack.binary[k] else size)
        for k, size in enumerate(sizes)
    ]


def _components(
    centred: np.ndarray, labels: np.ndarray, count: int, trust: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The map from rows to scores of unit variance, and what each score explains of a row."""
    to_scores = _discriminants(centred, labels, rng)[:, :count]
    scores = centred @ to_scores
    explained = np.linalg.lstsq(scores, centred)[0]
    residual = centred - scores @ explained
    axes, spread = principal_components(residual, count - len(explained), rng)
    to_rest = axes.T / np.maximum(spread, 0.1)
    to_scores = np.hstack([to_scores, to_rest - to_scores @ (explained @ to_rest)])
    return to_scores, np.vstack([explained, _signal(spread, residual, trust)[:, None] * axes])


def _discriminants(centred: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The directions along which a ridge regression tells the classes apart, best first."""
    known = np.flatnonzero(labels >= 0)
    classes = labels[known] == np.unique(labels[known])
    if classes.shape[1] < 2:
        return np.empty((centred.shape[1], 0))
    targets = (classes - classes.mean(axis=0)) / np.sqrt(classes.mean(axis=0))
    inputs = centred[known] - centred[known].mean(axis=0)
    # Few labels do better among the leading components, which the unlabelled rows help to find.
    axes = principal_components(centred, min(_MAX_PREDICTING_COMPONENTS, *centred.shape), rng)[0]
    fits = [_regress(inputs, targets)]
    for count in 2 ** np.arange(2, np.log2(len(axes) + 1), dtype=int):
        residuals, coefficients = _regress(inputs @ axes[:count].T, targets)
        fits.append((residuals, axes[:count].T @ coefficients))
    coefficients = min(fits, key=lambda fit: (fit[0] ** 2).sum())[1]
    _, singular, axes = np.linalg.svd(centred @ coefficients, full_matrices=False)
    kept = singular > 1e-6 * singular[0]
    return coefficients @ axes[kept].T / singular[kept] * len(centred) ** 0.5


def _shares(followed: np.ndarray, n_components: int) -> np.ndarray:
    """How much of each component (columns) each unit (rows) carries; unequal, for more levels."""
    follows = followed[:, None] == np.arange(n_components)
    shares = follows * 0.6 ** (follows.cumsum(axis=0) - 1.0)
    norm = np.sqrt(0.5 * shares.sum(axis=0) ** 2 + 0.5 * (shares**2).sum(axis=0))
    return shares / np.maximum(norm, 1)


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


def _signal(spread: np.ndarray, centred: np.ndarray, trust: float) -> np.ndarray:
    """The part of each component's spread that fresh rows would show too.

    This is the spiked covariance model (Paul, 2007), with what later components leave as the noise.
    """
    n_rows, n_columns = centred.shape
    rank = np.minimum(np.arange(1, len(spread) + 1), max(min(n_rows // 2, n_columns - 1), 1))
    left = (centred**2).sum() / n_rows - (spread**2).cumsum()[rank - 1]
    noise = (
        np.maximum(left, 1e-9)
        / np.maximum(n_columns - rank, 1)
        / np.maximum(1 - rank / n_rows, 0.5)
    )
    ratio = n_columns / n_rows
    middle = np.maximum((spread**2 / noise - 1 - ratio) / 2, ratio**0.5)
    spike = middle + np.sqrt(np.maximum(middle**2 - ratio, 0))
    repeatable = trust * noise * (spike**2 - ratio) / (spike + ratio)
    return np.sqrt(repeatable.clip(tuning.SIGNAL_FLOOR * spread**2, spread**2))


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
