"""Class probabilities as Gaussian-weighted votes of the training rows."""

from collections.abc import Iterator
from typing import Any, TypedDict

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.spatial import KDTree
from sklearn.covariance import shrunk_covariance
from sklearn.metrics import pairwise_distances_argmin
from sklearn.utils import gen_batches

from skhsn.columns import Predictors, Table
from skhsn.estimators.rows import distinct_rows

_BLOCK_CELLS = 2**18
_RIDGE = 1e-6  # keeps the covariance invertible when no feature varies within a class
_MIN_EXPONENT = -600.0  # exp is many times slower where it underflows


class Space(TypedDict):
    """A metric and the training rows under it. A plain dict, so that it pickles as one."""

    predictors: Predictors
    whitening: np.ndarray  # (n_inputs, n_inputs)
    centers: np.ndarray  # (n_centers, n_inputs), whitened
    counts: np.ndarray  # (n_centers, n_classes), the weight of the rows there
    reach: float  # a row this near to a centre repeats it
    prior_count: float | None  # of the kernel, against repeated centres; None ignores repeats


def learn_space(
    predictors: Predictors, table: Table, labels: np.ndarray, weight: np.ndarray, shrinkage: float
) -> tuple[Space, np.ndarray]:
    """The space of rows with labels 0, 1, ..., and the centre at which each row is counted."""
    points, home = distinct_rows(_padded(predictors.encode(table)))
    counts = np.zeros((len(points), labels.max() + 1))
    np.add.at(counts, (home, labels), weight)
    whitening = _learn_whitening(points, counts, shrinkage)
    return _space(predictors, whitening, points @ whitening, counts), home


def upgraded(space: dict[str, Any]) -> Space:
    """A space of storage format 1, which standardised plainly, as the same space today."""
    predictors = Predictors.of_scale(space["mean"], space["scale"])
    return _space(predictors, space["whitening"], space["centers"], space["counts"])


def locate(space: Space, table: Table) -> Iterator[np.ndarray]:
    """The rows as points among the centres, a few at a time."""
    predictors = space["predictors"]
    for _, numbers, _ in predictors.schema.blocks(table):
        yield _padded(predictors.encode_numbers(numbers)) @ space["whitening"]


def predict(space: Space, table: Table, width: float) -> np.ndarray:
    """Class probabilities, shape (n_rows, n_classes)."""
    counts, parts = space["counts"], []
    for points in locate(space, table):
        for rows, closeness in closeness_blocks(space, points):
            if space["prior_count"] is None:
                parts.append(normalised(kernel_weights(closeness, width) @ counts))
                continue
            is_repeat = within(space["reach"], points[rows], closeness)
            others = kernel_weights(withhold(closeness, is_repeat), width) @ counts
            parts.append(blend(others, is_repeat @ counts, space["prior_count"]))
    return np.concatenate(parts)


def pool(space: Space, max_centers: int | None) -> Space:
    """The space with about `max_centers` centres at most, by one k-means step within each class."""
    if max_centers is None or len(space["centers"]) <= max_centers:
        return space
    claims = np.sqrt((space["counts"] > 0).sum(axis=0))  # so that a rare class keeps its detail
    centers, counts = [], []
    for label in np.flatnonzero(claims):
        members = np.flatnonzero(space["counts"][:, label])
        members = members[KDTree(space["centers"][members], leafsize=1).indices]  # spreads seeds
        points, mass = space["centers"][members], space["counts"][members, label]
        n_seeds = max(1, int(max_centers * claims[label] / claims.sum()))
        nearest = pairwise_distances_argmin(points, points[evenly_spaced(len(points), n_seeds)])
        _, cell = np.unique(nearest, return_inverse=True)
        centers.append(_group_means(points, cell, mass))
        counts.append(np.outer(np.bincount(cell, mass), np.arange(len(claims)) == label))
    return {**space, "centers": np.vstack(centers), "counts": np.vstack(counts)}


def pool_except(space: Space, max_centers: int | None, points: np.ndarray, radius: float) -> Space:
    """Pool all but the centres within `radius` of the points.

    A pooled row shapes its class's centres, so withholding its vote would not leave it out.
    """
    centers, counts = space["centers"], space["counts"]
    if max_centers is None or len(centers) <= max_centers:
        return space
    kept = np.zeros(len(centers), bool)
    for rows, closeness in closeness_blocks(space, points):
        kept |= within(radius, points[rows], closeness).any(axis=0)
    pooled = pool({**space, "centers": centers[~kept], "counts": counts[~kept]}, max_centers)
    centers = np.vstack([centers[kept], pooled["centers"]])
    return {**space, "centers": centers, "counts": np.vstack([counts[kept], pooled["counts"]])}


def closeness_blocks(space: Space, points: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Minus half the squared distance to each centre, less the point's own part, in blocks."""
    centers = space["centers"]
    half_norms = squared_norms(centers) / 2
    for rows in gen_batches(len(points), max(8, _BLOCK_CELLS // len(centers))):
        closeness = points[rows] @ centers.T
        closeness -= half_norms
        yield rows, closeness


def within(radius: float, points: np.ndarray, closeness: np.ndarray) -> np.ndarray:
    """Which centres lie within `radius` of each point, allowing for rounding error."""
    return closeness >= (squared_norms(points)[:, None] * (1 - 1e-12) - 1e-12 - radius**2) / 2


def withhold(closeness: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Finite, so that with all centres withheld they all vote alike."""
    return np.where(centers, -1e300, closeness)


def blend(others: np.ndarray, repeated: np.ndarray, prior_count: float | np.ndarray) -> np.ndarray:
    """Probabilities from the votes of other centres, and the counts of those that a row repeats.

    These vote as its nearest neighbours do, and then update the result as if it were a prior.
    """
    return normalised(normalised(others + repeated) + repeated / prior_count)


def kernel_weights(closeness: np.ndarray, width: float) -> np.ndarray:
    """The nearest centre gets weight 1, so that a distant row still has a vote."""
    weights = closeness - closeness.max(axis=1, keepdims=True)
    with np.errstate(over="ignore"):
        weights *= np.clip(width, 1e-150, 1e150) ** -2.0
    return np.exp(np.maximum(weights, _MIN_EXPONENT, out=weights), out=weights)


def normalised(votes: np.ndarray) -> np.ndarray:
    return votes / votes.sum(axis=-1, keepdims=True)


def squared_norms(points: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", points, points)


def evenly_spaced(n: int, limit: int) -> np.ndarray:
    """At most `limit` distinct indices spread over `range(n)`."""
    size = min(n, limit)
    return np.arange(size) * n // size


def _space(
    predictors: Predictors, whitening: np.ndarray, centers: np.ndarray, counts: np.ndarray
) -> Space:
    return Space(
        predictors=predictors,
        whitening=whitening,
        centers=centers,
        counts=counts,
        reach=0.0,
        prior_count=None,
    )


def _padded(inputs: np.ndarray) -> np.ndarray:
    """If no column varies, all rows are one point."""
    return inputs if inputs.shape[1] else np.zeros((len(inputs), 1))


def _group_means(points: np.ndarray, groups: np.ndarray, mass: np.ndarray) -> np.ndarray:
    sums = np.column_stack([np.bincount(groups, mass * column) for column in points.T])
    return sums / np.bincount(groups, mass)[:, None]


def class_residuals(points: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Deviations from the class means, scaled so that their Gram matrix is the covariance."""
    home, labels = counts.nonzero()
    residuals, mass = points[home], counts[home, labels]
    residuals -= _group_means(residuals, labels, mass)[labels]
    residuals *= np.sqrt(mass / mass.sum())[:, None]
    return residuals


def _learn_whitening(points: np.ndarray, counts: np.ndarray, shrinkage: float) -> np.ndarray:
    # Within classes: the total covariance would damp the very direction that separates them.
    residuals, identity = class_residuals(points, counts), np.eye(points.shape[1])
    covariance = shrunk_covariance(residuals.T @ residuals, shrinkage)
    return solve_triangular(cholesky(covariance + _RIDGE * identity), identity)
