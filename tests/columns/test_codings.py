"""Codings against brute force: whatever they do to a column, its probabilities sum to 1."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

from skhsn.columns import Grades, Schema, Summary, Trees, Warps, learn_bits, read_table
from tests import oracle

NAN = np.nan
RNG = np.random.default_rng(0)
quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)
INTEGERS = {
    "scale": RNG.integers(1, 6, 300),
    "ages": RNG.permutation(np.arange(18, 80))[:45],
    "counts": RNG.negative_binomial(1, 0.05, 2000),
    "heaped": 10 * RNG.integers(1, 40, 3000),
    "stray": np.append(RNG.integers(0, 2, 100), 9),
}
CONTINUOUS = {
    "normal": RNG.normal(size=50),
    "skewed": RNG.lognormal(size=1000),
    "zeros": RNG.gamma(2, 3, 500) * (RNG.random(500) < 0.3),
    "top code": np.minimum(RNG.normal(size=500), 1),
    "wild": np.append(RNG.normal(5, 1, 150), 9999),
}


def summary(X, weight=None, n_bins=None, **options):
    table = read_table(X if np.ndim(X) == 2 else np.c_[X])
    weight = np.ones(table.shape[0]) if weight is None else weight
    schema = Schema.learn(table, weight, **options)

    def blocks():
        return ((block, block[:, :0], weight[rows]) for rows, block, _ in schema.blocks(table))

    return Summary(
        list(schema.columns), lambda: schema.tallies(table, weight), blocks, weight.sum(), n_bins
    )


def marginal(coding, numbers):
    """The probability or density when each bin has its share of the training data."""
    numbers = np.c_[numbers].astype(float)
    return coding.bins.shares[coding.bins.find(numbers)[:, 0]] * np.exp(
        coding.log_jacobian(numbers)
    )


def draws(coding, count=200_000):
    rng = np.random.default_rng(0)
    return coding.bins.draw(
        rng.choice(len(coding.bins.shares), (count, 1), p=coding.bins.shares), rng
    )


@pytest.mark.parametrize("kind", [Trees, Grades])
@pytest.mark.parametrize("name", INTEGERS)
def test_integers_sum_to_one_and_are_drawn_inside_their_range(kind, name):
    values = INTEGERS[name]
    coding = kind.learn(summary(values))
    assert marginal(coding, np.arange(-100_000, 100_000)).sum() == pytest.approx(1, abs=1e-6)
    drawn = draws(coding)
    assert values.min() <= drawn.min() and drawn.max() <= values.max() and not (drawn % 1).any()
    assert coding.bins.shares @ coding.bins.statistics == pytest.approx(drawn.mean(), rel=0.01)
    assert drawn.mean() == pytest.approx(values.mean(), abs=0.1 * values.std())


def test_heaps_are_kept_and_sparse_integers_are_smoothed():
    assert (draws(Grades.learn(summary(INTEGERS["heaped"]))) % 10 == 0).mean() > 0.97
    ages = marginal(Grades.learn(summary(INTEGERS["ages"])), np.arange(25, 70))
    assert 0.4 / 62 < ages.min() < ages.max() < 2.5 / 62


@pytest.mark.parametrize("kind", [Trees, Grades])
@pytest.mark.parametrize("name", CONTINUOUS)
def test_densities_and_point_masses_sum_to_one(kind, name):
    values = CONTINUOUS[name]
    coding, point = kind.learn(summary(values)), {"zeros": 0.0, "top code": 1.0}.get(name)
    edges = np.sinh(np.linspace(-12, 12, 400_000))
    total = marginal(coding, (edges[1:] + edges[:-1]) / 2 + 1e-7) @ np.diff(edges)
    drawn = draws(coding)
    if point is not None:
        total += marginal(coding, [point])[0]
        assert (drawn == point).mean() == pytest.approx((values == point).mean(), abs=0.01)
        assert point in (drawn.min(), drawn.max())
    assert total == pytest.approx(1, abs=2e-3)
    assert values.min() < 0 or drawn.min() >= 0
    assert stats.ks_2samp(drawn[:20_000, 0], values).pvalue > 0.05


@pytest.mark.parametrize("name", ["normal", "skewed", "wild"])
def test_a_warp_has_the_slope_and_the_inverse_that_it_claims(name):
    warp = Warps.learn(summary(CONTINUOUS[name]))
    numbers = np.c_[np.sinh(np.linspace(-3, 4, 300))]
    scores = warp.encode(numbers)
    slope = (warp.encode(numbers + 1e-7) - scores)[:, 0] / 1e-7
    assert_allclose(np.exp(warp.log_jacobian(numbers)), slope, rtol=1e-3)
    assert_allclose(warp.invert(scores)[np.abs(scores) < 6], numbers[np.abs(scores) < 6], atol=1e-9)
    bulk = warp.trusted(warp.encode(np.c_[CONTINUOUS[name]]))[:, 0]
    assert np.isnan(bulk).sum() == (name == "wild")
    assert stats.kstest(bulk, "norm", nan_policy="omit").pvalue > 0.2


def test_a_column_stays_straight_where_bending_would_spoil_a_linear_relation():
    skewed = RNG.lognormal(size=(1000, 2))
    assert len(np.unique(Warps.learn(summary(skewed)).scores[:, 0])) > 2
    with_total = np.c_[skewed, skewed.sum(axis=1)] + RNG.normal(0, 0.01, (1000, 3))
    assert all(len(np.unique(scores)) == 2 for scores in Warps.learn(summary(with_total)).scores.T)


@quick
@given(st.lists(st.integers(2, 5), min_size=1, max_size=3), st.integers(2, 5), st.integers(0, 99))
def test_every_state_of_a_forest_is_one_leaf_and_agrees_with_its_clamp(sizes, n_bins, seed):
    X = np.random.default_rng(seed).integers(sizes, size=(80, len(sizes))).astype(float)
    trees = Trees.learn(summary(X, n_bins=n_bins))
    assert_array_equal(np.bincount(trees.unit_columns), np.minimum(sizes, n_bins) - 1)
    states = oracle.states(trees.size)
    clamps = trees.encode(trees.decode(states, RNG))
    assert ((clamps == states) | (clamps == 0)).all() and trees.known(clamps).all()
    assert (2.0 ** (np.unique(clamps, axis=0) == 0).sum(axis=1)).sum() == len(states)


@pytest.mark.parametrize(("n_rows", "n_qubits"), [(400, 50), (60, 30), (20, 10)])
def test_scales_get_their_levels_where_the_rows_allow(n_rows, n_qubits):
    X = np.column_stack([RNG.permutation(np.arange(n_rows) % 6) for _ in range(10)])
    assert Trees.learn(summary(X)).size == n_qubits


@pytest.mark.parametrize(("n_levels", "n_qubits"), [(10, 9), (11, 1)])
def test_a_many_valued_column_gets_one_qubit(n_levels, n_qubits):
    assert Trees.learn(summary(np.arange(200) % n_levels)).size == n_qubits


def bits(columns, binarize="median", weight=None):
    X = columns if sparse.issparse(columns) else np.array(columns, float).T
    coding = learn_bits(summary(X, weight, as_bits=True), binarize)
    return coding.root_cuts(), coding.side_means()


@pytest.mark.parametrize(
    ("others", "value", "expected"),
    [
        ([[1, 2]], 1, [1, 2]),
        ([[1, 2]], 0, [0, 1]),
        ([[1, 2]], 9, [1, 9]),
        ([[-1, 1]], NAN, [-1, 1]),
        ([[-1, 1], [1, 2]], 1, [0, 1]),
        ([], -4, [-4, 1]),
        ([], 1e300, [0, 1e300]),
    ],
)
def test_levels_of_a_constant_column_of_bits(others, value, expected):
    thresholds, levels = bits([[value, value], *others])
    assert_array_equal(levels[:, 0], expected)
    assert thresholds[0] == np.mean(expected)


@pytest.mark.parametrize("n_rows", [10, 11])
@pytest.mark.parametrize("weight", [1, 0.1])
def test_cuts_and_levels_of_bits_are_medians(n_rows, weight):
    X = np.random.default_rng(0).normal(size=(n_rows, 3))
    thresholds, levels = bits(X.T, weight=np.full(n_rows, weight))
    assert_allclose(thresholds, np.median(X, axis=0))
    assert_allclose(levels[0], np.nanmedian(np.where(thresholds < X, NAN, X), axis=0))
    assert_allclose(levels[1], np.nanmedian(np.where(thresholds < X, X, NAN), axis=0))


def test_a_median_at_the_maximum_leaves_no_side_empty():
    np.testing.assert_equal(bits([[0, 1, 3, 3, 3]]), ([2], [[0.5], [3]]))


def test_a_number_cuts_every_column():
    thresholds, levels = bits([[0, 1, 1], [1, 4, 6], [8, 9, 10]], binarize=2.5)
    assert_array_equal(thresholds, 2.5)
    assert_array_equal(levels, [[1, 1, 2], [3, 5, 9]])


@pytest.mark.parametrize("binarize", ["mean", NAN, True, np.zeros(2)])
def test_bad_binarize(binarize):
    with pytest.raises((ValueError, TypeError), match="binarize must be"):
        bits([[0, 1]], binarize)


@quick
@given(
    arrays(float, array_shapes(min_dims=2, max_dims=2), elements=st.floats(allow_infinity=False)),
    st.sampled_from(["median", 0, 0.5, -3.5, 1e30]),
)
def test_levels_code_back_to_their_spins(X, binarize):
    coding = learn_bits(summary(X, as_bits=True), binarize)
    assert_array_equal(coding.encode(coding.side_means()).T, [[-1, 1]] * X.shape[1])
