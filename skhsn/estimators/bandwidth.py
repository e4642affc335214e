"""Tune a kernel classifier by its Brier score on rows whose labels it does not hear.

A training row's repeats may be copies, which say nothing of new rows, or chance, as in a table of
few patterns. The table cannot always tell which, so both get their due. The width is tuned with
all of a row's repeats withheld, and serves new rows. A row that does repeat training rows adds
their labels to the kernel's answer, as far as that proves useful.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.utils import gen_batches

from skhsn.estimators.kernel import (
    Space,
    blend,
    class_residuals,
    closeness_blocks,
    evenly_spaced,
    kernel_weights,
    normalised,
    squared_norms,
    withhold,
    within,
)

# Multiples of sqrt(n_inputs), from a nearest-neighbour rule to little more than class shares.
_RELATIVE_WIDTHS = 2.0 ** np.linspace(-7, 2, 25)
_PRIOR_COUNTS = 2.0 ** np.arange(11)  # in rows
_MAX_PROBES = 2000  # the noise of tuning against its time
_BATCH = 500
_CHANCE_OF_REPEAT = 0.01  # of an independent row; more finds looser copies, and hides neighbours
_GAP = 2.1  # between the distances to successive neighbours; evenly spaced levels reach 2
_MAX_COPY_SHARE = 1 / 8  # of all rows; a larger clump is a cluster, which new rows will join
_MAX_REPEAT_RADIUS = 0.5  # of the distance to a neighbourhood's edge, and between classmates
_MAX_COPIES = 2  # so many repeats prove nothing; more resists resampling, and wastes small groups
_MIN_CELLS_FOR_DIVISOR = 10  # fewer counts may share a divisor by design


class Probes(NamedTuple):
    """The rows on which candidates are compared."""

    points: Sequence[np.ndarray]  # in each space
    labels: np.ndarray
    weight: np.ndarray


def candidate_widths(space: Space) -> np.ndarray:
    return _RELATIVE_WIDTHS * np.sqrt(space["centers"].shape[1])


def choose_probes(
    homes: Sequence[np.ndarray], labels: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Distinct rows, evenly by weight and whatever their order, and the weight each stands for."""
    keys = np.column_stack([labels, *homes])
    _, rows, cell = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    mass = np.bincount(cell.ravel(), weight)
    for members in np.split(mass, np.flatnonzero(np.diff(labels[rows])) + 1):
        # A few much repeated rows must not decide alone.
        members.clip(max=np.quantile(members, 0.9, method="higher"), out=members)
    if len(rows) <= _MAX_PROBES:
        return rows, mass
    marks = (np.arange(_MAX_PROBES) + 0.499) * mass.sum() / _MAX_PROBES
    chosen, times = np.unique(np.searchsorted(mass.cumsum(), marks), return_counts=True)
    return rows[chosen], times.astype(np.float64)


def repeat_radius(space: Space) -> float:
    """The distance within which a neighbour is taken for a repeat.

    It is the larger of two. An independent row would seldom have a neighbour within the first,
    judging by how the distance grows from the k-th neighbour to the 2k-th. The second lies in a
    gap that parts most rows' first few neighbours from the rest.
    """
    centers = space["centers"]
    k = int(np.sqrt(len(centers)))
    if 2 * k >= len(centers):
        return 0.0
    n_copies = min(int(_MAX_COPY_SHARE * len(centers)), 8 * k)
    distances = _typical_distances(space, max(2 * k, n_copies + 1))
    shrinkage = (distances[k] / distances[2 * k]) ** np.log2(k / _CHANCE_OF_REPEAT)
    radius = distances[k] * min(shrinkage, _MAX_REPEAT_RADIUS)
    near, far = distances[1 : n_copies + 1], distances[2 : n_copies + 2]
    radius = np.sqrt(near * far).max(where=far > _GAP * near, initial=radius)
    between_classmates = np.sqrt(2) * np.linalg.norm(class_residuals(centers, space["counts"]))
    return float(min(radius, _MAX_REPEAT_RADIUS * between_classmates))


def error_products(
    spaces: Sequence[Space],
    widths: Sequence[np.ndarray],
    probes: Probes,
    radii: Sequence[float | None],
) -> np.ndarray:
    """The inner products of all candidates' errors, from which any mix's Brier score follows.

    The centres within a space's radius of a probe are withheld from its vote.
    """
    n_classes = spaces[0]["counts"].shape[1]
    gram = np.zeros((sum(map(len, widths)),) * 2)
    # Among few training rows, nearest neighbours may all agree by luck.
    doubt = 0 if None in radii else 1 / (len(probes.labels) + 2)
    for rows in gen_batches(len(probes.labels), _BATCH):
        labels, weight = probes.labels[rows], probes.weight[rows] / probes.weight.max()
        votes = []
        for space, width, points, radius in zip(spaces, widths, probes.points, radii, strict=True):
            vote, has_classmates = _votes(space, points[rows], labels, width, radius)
            votes.append(vote)
            weight = weight * has_classmates
        truth = np.where(
            labels[:, None] == np.arange(n_classes), 1 - doubt, doubt / (n_classes - 1)
        )
        errors = ((np.concatenate(votes) - truth) * np.sqrt(weight)[:, None]).reshape(len(gram), -1)
        gram += errors @ errors.T
    return gram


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


def row_weights(home: np.ndarray, labels: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """For each class, the weight of one independent row."""
    if (weight % 1).any():  # not counts
        return np.bincount(labels, weight) / np.bincount(labels)
    cells, cell = np.unique(np.column_stack([labels, home]), axis=0, return_inverse=True)
    units = np.ones(labels.max() + 1)
    # Rows repeat by chance if their labels differ. A common divisor then shows copying as well.
    if len(cells) > home.max() + 1:
        counts = np.bincount(cell.ravel(), weight).clip(max=2**62).astype(np.int64)
        for label in np.flatnonzero(np.bincount(cells[:, 0]) >= _MIN_CELLS_FOR_DIVISOR):
            units[label] = np.gcd.reduce(counts[cells[:, 0] == label])
    return units


def tune_repeats(
    space: Space, probes: Probes, width: float, radius: float, units: np.ndarray
) -> tuple[float, float | None]:
    """The space's `reach` and `prior_count`. `units` is the weight of a row of each class."""
    (points,), counts = probes.points, space["counts"]
    farthest = np.empty(len(points))
    for rows, closeness in closeness_blocks(space, points):
        least = closeness.min(axis=1, where=within(radius, points[rows], closeness), initial=np.inf)
        farthest[rows] = np.sqrt((squared_norms(points[rows]) - 2 * least).clip(0))
    reach = min(radius, 2 * float(np.quantile(farthest, 0.9)))

    prior_counts, loss = _PRIOR_COUNTS * units.min(), np.zeros(len(_PRIOR_COUNTS))
    has_repeats = False
    for rows, closeness in closeness_blocks(space, points):
        is_repeat = within(reach, points[rows], closeness)
        truth = probes.labels[rows, None] == np.arange(len(units))
        repeated = (is_repeat @ counts - truth * units * _MAX_COPIES * (1 + 1e-9)).clip(0)
        told = repeated.any(axis=1)
        others = kernel_weights(withhold(closeness[told], is_repeat[told]), width) @ counts
        errors = blend(others, repeated[told], prior_counts[:, None, None]) - truth[told]
        loss += (errors**2).sum(axis=2) @ probes.weight[rows][told]
        has_repeats |= told.any()
    return reach, float(prior_counts[loss.argmin()]) if has_repeats else None


def _typical_distances(space: Space, n_neighbours: int) -> np.ndarray:
    """The median distance from a centre to itself, to its nearest neighbour, and so on."""
    order = space["centers"][:, 0].argsort(kind="stable")
    points, nearest = space["centers"][order[evenly_spaced(len(order), 256)]], []
    for rows, closeness in closeness_blocks(space, points):
        squares = squared_norms(points[rows])[:, None] - 2 * closeness
        nearest.append(np.sort(np.partition(squares, n_neighbours)[:, : n_neighbours + 1]))
    return np.sqrt(np.median(np.concatenate(nearest), axis=0).clip(1e-300))


def _votes(
    space: Space, points: np.ndarray, labels: np.ndarray, widths: np.ndarray, radius: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Probabilities, (n_widths, n_points, n_classes), and whether the right class had a vote."""
    counts = space["counts"]
    votes = np.empty((len(widths), len(points), counts.shape[1]))
    has_classmates = np.ones(len(points), bool)
    for rows, closeness in closeness_blocks(space, points):
        if radius is not None:
            withheld = within(radius, points[rows], closeness)
            has_classmates[rows] = ((counts.T[labels[rows]] > 0) & ~withheld).any(axis=1)
            closeness = withhold(closeness, withheld)
        for width, tally in zip(widths, votes[:, rows], strict=True):
            np.matmul(kernel_weights(closeness, width), counts, out=tally)
    return normalised(votes), has_classmates
