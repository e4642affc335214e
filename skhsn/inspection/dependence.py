"""Direct dependence between columns, estimated afresh and without shrinkage.

Both estimators need a ridge when columns are many. Each divides it out again, as the share of a
coefficient that the ridge lets through is known. Values have NaN for missing, and the columns of
`inputs` are conditioned on but get no edges.
"""

import numpy as np
from scipy.linalg import solve
from scipy.optimize import minimize
from scipy.special import ndtri

from skhsn.layers.gaussian import complete

_MAX_FILLS, _FILL_TOLERANCE = 50, 0.05  # of EM, which stops at changes this small beside the noise
_HOLE_POWER = 0.3  # lower undercovers where a third of the cells are missing
_REDRAWS, _SWEEPS = 16, 2  # of missing spins; the later half of the fits are averaged


def ising_couplings(
    spins: np.ndarray, inputs: np.ndarray, weight: np.ndarray, linked: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Couplings and their errors, from a logistic regression of each spin on the `linked` ones.

    A pair has two estimates, which are nearly the same. The mean of their errors bounds the error
    of their mean.
    """
    n, known, rng = spins.shape[1], ~np.isnan(spins), np.random.default_rng(0)
    mass = known * weight[:, None]
    n_rows = np.maximum(mass.sum(axis=0), 1)
    mean = (np.nan_to_num(spins) * mass).sum(axis=0) / n_rows
    filled = np.where(known, spins, np.where(rng.uniform(-1, 1, spins.shape) < mean, 1.0, -1.0))
    centre = np.concatenate([mean, np.average(inputs, 0, weight), [0]])
    design = np.hstack([filled, inputs, np.ones((len(spins), 1))]) - centre
    used = np.vstack([linked, np.ones((inputs.shape[1] + 1, n), bool)])
    ridge = np.tile(_ridge(used.sum(axis=0), n_rows), (len(used), 1))
    ridge[-1] = 0.1
    fits = [_regress(design, filled, mass, used, ridge, np.zeros(used.shape), 500)]
    for _ in range(0 if known.all() else _REDRAWS):
        for column in np.tile(np.flatnonzero(~known.all(axis=0)), _SWEEPS):
            rows = np.flatnonzero(~known[:, column])
            up = rng.uniform(-1, 1, len(rows)) < np.tanh(design[rows] @ fits[-1][:, column])
            design[rows, column] = np.where(up, 1, -1) - mean[column]
        fits.append(_regress(design, filled, mass, used, ridge, fits[-1], 20))
    slopes = np.mean(fits[len(fits) // 2 :], axis=0)

    spread = np.sqrt(mass * (1 - np.tanh(design @ slopes) ** 2)).astype(np.float32)
    estimate, error = np.zeros((2, *used.shape))
    whole_rows = n_rows * np.average(known.mean(axis=1), weights=weight) ** 2
    by_column = np.ascontiguousarray(design.T, np.float32)
    for node in range(n):
        own = np.flatnonzero(used[:, node])
        weighted, penalty = by_column[own] * spread[:, node], ridge[own, node]
        inverse = np.linalg.inv(weighted @ weighted.T + np.diag(penalty))
        passed = np.maximum(1 - penalty * inverse.diagonal(), 1e-9)
        # Logistic slopes come out too large, by about the share of the rows that they use up.
        gain = max(1 - passed.sum() / whole_rows[node], 0.5) / passed
        estimate[own, node] = gain * slopes[own, node]
        error[own, node] = gain * np.sqrt(np.maximum(inverse.diagonal() - inverse**2 @ penalty, 0))
    with np.errstate(divide="ignore", invalid="ignore"):
        error = error[:n] * np.sqrt(n_rows / (known.T @ mass)) * _cost_of_holes(known, weight)
    error = np.nan_to_num(error + error.T, nan=np.inf, posinf=np.inf) / 2
    return (estimate[:n] + estimate[:n].T) / 2, error


def partial_correlations(
    scores: np.ndarray, owner: np.ndarray, inputs: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Between features, given those of all other columns, and their errors. `owner` is each
    feature's column, in order."""
    n, table = scores.shape[1], np.hstack([scores, inputs])
    known, n_rows = ~np.isnan(table), weight.sum()
    ridge = float(_ridge(table.shape[1], n_rows)) / n_rows
    covariance = _correlations(table, weight, ridge)
    values, vectors = np.linalg.eigh(covariance)
    values = np.maximum(values, 0)
    precision, left = vectors / (values + ridge) @ vectors.T, ridge / (values + ridge)
    correlation = np.zeros((n, n))
    widths, starts = np.bincount(owner), owner.searchsorted(np.arange(owner.max() + 1))
    for column, (start, width) in enumerate(zip(starts, widths, strict=True)):
        for other_width in np.unique(widths[:column]):
            others = starts[:column][widths[:column] == other_width, None] + np.arange(other_width)
            both = np.hstack([np.tile(start + np.arange(width), (len(others), 1)), others])
            residual = np.linalg.inv(precision[both[:, :, None], both[:, None]])
            spread = np.sqrt(np.maximum(residual.diagonal(0, 1, 2) - ridge, 1e-12))
            block = residual[:, :width, width:] / spread[:, :width, None] / spread[:, None, width:]
            correlation[both[:, :width, None], others[:, None]] = block
    correlation = (correlation + correlation.T).clip(-1, 1)
    # The residuals' degrees of freedom, as a share of the rows.
    free = max(n_rows - 1 - (1 - left).sum(), 0) ** 2 / max(n_rows - 1 - (1 - left**2).sum(), 1e-9)
    together = n_rows if known.all() else (known[:, :n].T * weight) @ known[:, :n]
    spread = (1 + 1e-9 - correlation**2) * _cost_of_holes(known, weight)
    with np.errstate(divide="ignore"):
        return correlation, spread / np.sqrt(together * min(1, free / n_rows))


def normal_scores(numbers: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """One column as the normal quantiles of its ranks. Ties share the middle one."""
    known, scores = ~np.isnan(numbers), numbers.copy()
    index = np.unique(numbers[known], return_inverse=True)[1]
    mass = np.bincount(index, weight[known])
    scores[known] = ndtri((mass.cumsum() - mass / 2) / mass.sum())[index]
    return scores


def _cost_of_holes(known: np.ndarray, weight: np.ndarray) -> float:
    """Holes in the other columns also widen a pair's error; the power is from simulations."""
    return np.average(known.mean(axis=1), weights=weight) ** -_HOLE_POWER


def _ridge(n_predictors: np.ndarray | int, n_rows: np.ndarray | float) -> np.ndarray:
    """In rows. More lets the other columns leak into an edge, and less is noisier when wide."""
    return 1 + n_predictors * np.minimum(1, n_predictors / n_rows)


def _regress(
    design: np.ndarray,
    spins: np.ndarray,
    mass: np.ndarray,
    used: np.ndarray,
    ridge: np.ndarray,
    start: np.ndarray,
    max_iter: int,
) -> np.ndarray:
    """The slopes of every spin's field at once, with a column for each spin."""
    curvature = (design**2).T @ mass * np.maximum(1 - np.average(spins, 0) ** 2, 0.01) + ridge
    unit = curvature[used] ** -0.5  # about a standard error

    def slopes_of(scaled: np.ndarray) -> np.ndarray:
        slopes = np.zeros(used.shape)
        slopes[used] = scaled * unit
        return slopes

    def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        slopes = slopes_of(scaled)
        odds = np.exp(np.minimum(-2 * spins * (design @ slopes), 500))  # against the spin
        gradient = ridge * slopes - 2 * design.T @ (mass * spins * odds / (1 + odds))
        value = np.vdot(mass, np.log1p(odds)) + np.vdot(ridge * slopes, slopes) / 2
        return value, gradient[used] * unit

    options = {"maxiter": max_iter, "gtol": 0.01, "ftol": 0}
    return slopes_of(
        minimize(loss, start[used] / unit, jac=True, method="L-BFGS-B", options=options).x
    )


def _correlations(table: np.ndarray, weight: np.ndarray, ridge: float) -> np.ndarray:
    """With holes, by expectation-maximisation under a Gaussian."""
    mass = ~np.isnan(table) * weight[:, None]
    counts, share = np.maximum(mass.sum(axis=0), 1e-300), weight / weight.sum()
    table = table - (np.nan_to_num(table) * mass).sum(axis=0) / counts
    variance = (np.nan_to_num(table) ** 2 * mass).sum(axis=0) / counts
    table /= np.where(variance > 1e-20, np.sqrt(variance), np.inf)
    identity = np.eye(table.shape[1])
    mean, covariance = np.zeros(len(identity)), identity
    for _ in range(_MAX_FILLS if np.isnan(table).any() else 1):
        factor = solve(np.linalg.cholesky(covariance + ridge * identity), identity)
        residual, scatter = (table - mean)[None], np.zeros((1, *identity.shape))
        complete(factor[None], residual, share[None], scatter)
        shift = share @ residual[0]
        renewed = scatter[0] + (residual[0].T * share) @ residual[0] - np.outer(shift, shift)
        renewed -= np.diag(ridge * (1 - counts / weight.sum()))  # which the holes were drawn with
        change, mean, covariance = np.abs(renewed - covariance).max(), mean + shift, renewed
        if change < _FILL_TOLERANCE / np.sqrt(weight.sum()):
            break
    return covariance
