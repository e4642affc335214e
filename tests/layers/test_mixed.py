"""`Mixed` and the tilts within leaves, against SciPy, finite differences and their own draws."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from skhsn._numerics import noise
from skhsn.columns import Grades, Trees
from skhsn.layers import Accuracy
from skhsn.layers.details import Tilts
from skhsn.layers.mixed import MixedColumns
from tests.columns.test_codings import summary

RNG = np.random.default_rng(0)
X = np.column_stack(
    [
        RNG.integers(4, size=300),
        RNG.random(300) < 0.2,
        *RNG.poisson(2, (17, 300)),
        RNG.normal(size=300),
    ]
)
COLUMNS = summary(X, column_types={0: "categorical"})
GRADES = Grades.learn(COLUMNS)
MIXED = MixedColumns(GRADES)
MIXED.weights = {"explained": RNG.random(20)}
TILTS = Tilts(Trees.learn(COLUMNS._replace(n_bins=2)).with_details(np.arange(20) > 0))
HOLED = np.where(RNG.random((6, 20)) < 0.3, np.nan, X[:6])
SEEDS = noise.spawn(np.ones(1, np.uint64), 40_000)[0]


def random_theta(layer, count=3):
    return np.random.default_rng(1).normal(0, 0.7, (count, len(layer.outputs.rate)))


def chances(theta, column):
    """Of each bin of a column, under one machine."""
    if column == 0:
        return softmax(theta[19:23])
    raw, bins = theta[22 + column], slice(*GRADES.bins.starts[column : column + 2])
    precision = np.exp(raw / np.sqrt(1 + raw**2 / 25))
    return np.diff(expit((MIXED.layout[4][bins] - theta[column - 1]) * precision), prepend=0)


def test_log_prob_is_a_softmax_times_logistic_intervals():
    theta, values = random_theta(MIXED), GRADES.encode(HOLED)
    expected = [
        [sum(np.log(chances(t, j)[k]) for j, k in enumerate(row) if k >= 0) for row in values]
        for t in theta
    ]
    np.testing.assert_allclose(
        MIXED.log_prob(theta, values[None], None, Accuracy()), expected, atol=1e-4
    )


@pytest.mark.parametrize("layer", [MIXED, TILTS], ids=["mixed", "tilts"])
@pytest.mark.parametrize("shape", [(1, 6), (3, 2)], ids=["shared", "own"])
def test_gradient_matches_finite_differences(layer, shape):
    coding = GRADES if layer is MIXED else layer.trees.details
    theta, values = random_theta(layer), coding.encode(HOLED).reshape(*shape, -1)
    weight = RNG.random((3, shape[1]))
    gradient = layer.gradient(theta, values, weight, None)[0]
    for step in 0.01 * np.eye(theta.shape[1]):
        up, down = (layer.log_prob(theta + s, values, None, Accuracy()) for s in (step, -step))
        np.testing.assert_allclose(gradient @ step, (weight * (up - down)).sum(1) / 2, atol=3e-5)


def test_draws_and_means_follow_the_probabilities():
    theta, given = random_theta(MIXED), np.where(np.arange(20) == 5, 1, -1).astype(np.int16)
    draws = MIXED.sample(theta, np.full(len(SEEDS), 2), given, SEEDS, Accuracy())
    assert (draws[:, 5] == 1).all()
    for column in (0, 1, 2, 19):
        p = chances(theta[2], column)
        found = np.bincount(draws[:, column], minlength=len(p)) / len(draws)
        np.testing.assert_array_less(np.abs(found - p), 5 * np.sqrt(p / len(draws)) + 1e-4)
    each = np.delete(GRADES.statistic(draws), 8, axis=1)
    means = np.delete(MIXED.expectation(theta, given[None, None], None, Accuracy(), None)[2, 0], 8)
    np.testing.assert_array_less(np.abs(each.mean(0) - means), 5 * each.std(0) / len(each) ** 0.5)


def test_tilts_are_normalised_within_each_leaf_and_drawn_as_scored():
    theta, spins = random_theta(TILTS, 1), TILTS.trees.encode(X[:1])
    p = TILTS.chances(theta)[0]
    np.testing.assert_allclose(np.bincount(TILTS.leaf, p), 1)
    draws = TILTS.draw(
        theta.repeat(5000, 0), np.where(spins, spins, 1).repeat(5000, 0), SEEDS[:5000]
    )
    found = np.bincount((draws + TILTS.bins.starts[:-1]).ravel(), minlength=len(p)) / 5000
    is_chosen = np.isin(TILTS.leaf, TILTS.trees.bins.find(X[:1]) + TILTS.trees.bins.starts[:-1])
    np.testing.assert_allclose(found, p * is_chosen, atol=5 * 0.5 / 5000**0.5)
