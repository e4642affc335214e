"""Class probabilities as Gaussian-weighted votes of the training rows, and their tuning."""

from collections.abc import Iterator, Sequence
from typing import TypedDict

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from sklearn.covariance import shrunk_covariance
from sklearn.metrics import pairwise_distances_argmin
from sklearn.utils import gen_batches

from skhsn.estimators.coding import Matrix, learn_scale, standardise
from skhsn.estimators.rows import distinct_rows

_BLOCK_CELLS = 2**18
_RIDGE = 1e-6  # keeps the covariance invertible when no feature varies within a class
_MIN_EXPONENT = -600.0  # exp is many times slower where it underflows
# Multiples of sqrt(n_features), from a nearest-neighbour rule to little more than class shares.
_RELATIVE_WIDTHS = 2.0 ** np.linspace(-7, 2, 25)


class Space(TypedDict):
    """A metric and the training rows under it. A plain dict, so that it pickles as one."""

    mean: np.ndarray
    scale: np.ndarray
    whitening: np.ndarray  # (n_features, n_features), applied to standardised rows
    centers: np.ndarray  # (n_centers, n_features), whitened
    counts: np.ndarray  # (n_centers, n_classes)


def learn_space(X: Matrix, labels: np.ndarray, shrinkage: float) -> tuple[Space, np.ndarray]:
    """The space of rows with labels 0, 1, ..., and the centre at which each row is counted."""
    mean, scale = learn_scale(X, np.ones(len(labels)))
    points = _standard_rows(X, mean, scale)
    whitening = _learn_whitening(points, labels, shrinkage)
    points, home = distinct_rows(points)
    centers, counts = points @ whitening, np.zeros((len(points), labels.max() + 1))
    np.add.at(counts, (home, labels), 1)
    return Space(mean=mean, scale=scale, whitening=whitening, centers=centers, counts=counts), home


def pool(space: Space, max_centers: int | None) -> Space:
    """The space with about `max_centers` centres at most, by one k-means step within each class."""
    if max_centers is None or len(space["centers"]) <= max_centers:
        return space
    claims = np.sqrt(space["counts"].sum(axis=0))  # so that a rare class keeps its detail
    centers, counts = [], []
    for label in np.flatnonzero(claims):
        members = np.flatnonzero(space["counts"][:, label])
        points, mass = space["centers"][members], space["counts"][members, label]
        n_seeds = max(1, int(max_centers * claims[label] / claims.sum()))
        nearest = pairwise_distances_argmin(points, points[evenly_spaced(len(points), n_seeds)])
        _, cell = np.unique(nearest, return_inverse=True)
        centers.append(_group_means(points, cell, mass))
        counts.append(np.outer(np.bincount(cell, mass), np.arange(len(claims)) == label))
    return {**space, "centers": np.vstack(centers), "counts": np.vstack(counts)}


def pool_except(
    space: Space, max_centers: int | None, kept: np.ndarray
) -> tuple[Space, np.ndarray]:
    """Pool all but the centres `kept`, and give their new indices.

    A pooled row shapes its class's centres, so withholding its vote would not leave it out.
    """
    kept, new_index = np.unique(kept, return_inverse=True)
    centers, counts = space["centers"], space["counts"]
    rest = np.delete(np.arange(len(centers)), kept)
    pooled = pool({**space, "centers": centers[rest], "counts": counts[rest]}, max_centers)
    centers = np.vstack([centers[kept], pooled["centers"]])
    counts = np.vstack([counts[kept], pooled["counts"]])
    return {**space, "centers": centers, "counts": counts}, new_index


def candidate_widths(space: Space) -> np.ndarray:
    return _RELATIVE_WIDTHS * np.sqrt(space["centers"].shape[1])


def evenly_spaced(n: int, limit: int) -> np.ndarray:
    """At most `limit` distinct indices spread over `range(n)`."""
    size = min(n, limit)
    return np.arange(size) * n // size


def vote(
    space: Space,
    X: Matrix,
    widths: Sequence[float] | np.ndarray,
    left_out: tuple[np.ndarray, np.ndarray] | None = None,
) -> np.ndarray:
    """Class probabilities under each kernel width, shape (n_widths, n_rows, n_classes).

    For training rows, `left_out` gives the centre and label of each, whose own vote is withheld.
    """
    counts = space["counts"]
    votes = np.empty((len(widths), X.shape[0], counts.shape[1]))
    for rows, closeness in _closeness(space, X):
        if left_out is not None:
            each, home, label = np.arange(len(closeness)), left_out[0][rows], left_out[1][rows]
            alone = counts[home].sum(axis=1) == 1
            closeness[each[alone], home[alone]] = -np.inf
        # The nearest centre gets weight 1, so that a distant row still has a vote.
        closeness -= closeness.max(axis=1, keepdims=True)
        weights = np.empty_like(closeness)
        for width, tally in zip(widths, votes[:, rows], strict=True):
            with np.errstate(over="ignore"):
                np.multiply(closeness, np.clip(width, 1e-150, 1e150) ** -2.0, out=weights)
            np.exp(np.maximum(weights, _MIN_EXPONENT, out=weights), out=weights)
            np.matmul(weights, counts, out=tally)
            if left_out is not None:
                tally[each, label] -= weights[each, home]
    votes /= votes.sum(axis=2, keepdims=True)
    return votes


def best_mix(gram: np.ndarray) -> tuple[int, int, float]:
    """The pair of candidates, and the second one's share, whose mix has the least squared error.

    `gram` holds the inner products of the candidates' errors. The first candidate comes from its
    first half and the second from its second half.
    """
    half = len(gram) // 2
    first, second, cross = gram.diagonal()[:half, None], gram.diagonal()[half:], gram[:half, half:]
    slope, curvature = first - cross, first + second - 2 * cross
    share = np.divide(slope, curvature, out=np.zeros_like(slope), where=curvature > 0).clip(0, 1)
    loss = first - 2 * share * slope + share**2 * curvature
    i, j = np.unravel_index(loss.argmin(), loss.shape)
    return int(i), int(j), float(share[i, j])


def _standard_rows(X: Matrix, mean: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Standard units, with a missing value at its column's mean."""
    return np.nan_to_num(standardise(X, mean, scale), copy=False)


def _group_means(points: np.ndarray, groups: np.ndarray, mass: np.ndarray) -> np.ndarray:
    sums = np.column_stack([np.bincount(groups, mass * column) for column in points.T])
    return sums / np.bincount(groups, mass)[:, None]


def _learn_whitening(points: np.ndarray, labels: np.ndarray, shrinkage: float) -> np.ndarray:
    # Within classes: the total covariance would damp the very direction that separates them.
    residuals = _group_means(points, labels, np.ones(len(labels)))[labels]
    residuals -= points
    identity = np.eye(points.shape[1])
    covariance = shrunk_covariance(residuals.T @ residuals / len(points), shrinkage)
    return solve_triangular(cholesky(covariance + _RIDGE * identity), identity)


def _closeness(space: Space, X: Matrix) -> Iterator[tuple[slice, np.ndarray]]:
    """Minus half the squared distance to each centre, up to a constant per row, in blocks."""
    centers = space["centers"]
    half_norms = np.einsum("ij,ij->i", centers, centers) / 2
    for rows in gen_batches(X.shape[0], max(8, _BLOCK_CELLS // max(centers.shape))):
        points = _standard_rows(X[rows], space["mean"], space["scale"]) @ space["whitening"]
        closeness = points @ centers.T
        closeness -= half_norms
        yield rows, closeness
