import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skhsn.estimators.coding import from_spins, learn_binary, learn_scale, standardise, to_spins

NAN = np.nan
SHAPES = array_shapes(min_dims=2, max_dims=2, max_side=7)
quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)
small_tables = arrays(float, SHAPES, elements=st.sampled_from([NAN, -1, 0, 0, 1, 2.5, 7]))
cuts = st.sampled_from(["median", 0, 0.5, -3.5, 1e30])


def learn(columns, binarize="median", dtype=float):
    X = np.array(columns, dtype).T
    return learn_binary(X, np.ones(len(X)), binarize)


@pytest.mark.parametrize(
    "pair, dtype", [((0, 1), bool), ((-1, 1), np.int8), ((1, 2), np.uint8), ((0.1, 7), np.float32)]
)
@pytest.mark.parametrize("binarize", ["median", None])
def test_two_valued_columns_keep_their_values_and_dtype(pair, dtype, binarize):
    X = np.array(pair, dtype)[[[0, 1, 0, 1], [0, 0, 0, 1], [1, 1, 0, 1]]]
    thresholds, levels = learn_binary(X, np.ones(3), binarize)
    assert_allclose(thresholds, np.mean(pair))
    assert_array_equal(from_spins(to_spins(X, thresholds), levels), X, strict=True)


@pytest.mark.parametrize(
    "others, value, expected",
    [
        ([[1, 2]], 1, [1, 2]),
        ([[1, 2]], 0, [0, 1]),
        ([[1, 2]], 9, [1, 9]),
        ([[-1, 1]], NAN, [-1, 1]),
        ([[-1, 1], [1, 2]], 1, [0, 1]),
        ([], -4, [-4, 1]),
        ([], 1e300, [0, 1e300]),
        ([], NAN, [0, 1]),
    ],
)
def test_levels_of_a_constant_column(others, value, expected):
    thresholds, levels = learn([[value, value], *others])
    assert_array_equal(levels[:, 0], expected)
    assert thresholds[0] == np.mean(expected)


@pytest.mark.parametrize("n_rows", [10, 11])
@pytest.mark.parametrize("weight", [1, 0.1])
def test_cuts_and_levels_are_medians(n_rows, weight):
    X = np.random.default_rng(0).normal(size=(n_rows, 3))
    thresholds, levels = learn_binary(X, np.full(n_rows, weight), "median")
    assert_allclose(thresholds, np.median(X, axis=0))
    high = thresholds < X
    assert_allclose(levels[0], np.nanmedian(np.where(high, NAN, X), axis=0))
    assert_allclose(levels[1], np.nanmedian(np.where(high, X, NAN), axis=0))


def test_a_median_at_the_maximum_leaves_no_side_empty():
    thresholds, levels = learn([[0, 1, 3, 3, 3]], dtype=int)
    assert thresholds == 2
    assert_array_equal(levels, [[0.5], [3.0]], strict=True)


def test_a_number_cuts_every_column():
    thresholds, levels = learn([[0, 1, 1], [1, 4, 6], [8, 9, 10]], binarize=2.5)
    assert_array_equal(thresholds, 2.5)
    assert_array_equal(levels, [[1, 1, 2], [3, 5, 9]])


def test_unseen_values_go_to_the_nearer_level_and_nan_is_free():
    thresholds, _ = learn([[1, 2]])
    spins = to_spins(np.array([[-5], [1.4], [1.6], [30], [NAN]]), thresholds)
    assert_array_equal(spins.ravel(), [-1, -1, 1, 1, 0])


def test_none_refuses_a_third_value():
    with pytest.raises(ValueError, match="Column 1 has 3 distinct values"):
        learn([[0, 1, NAN], [0, 1, 2]], binarize=None)


@pytest.mark.parametrize(
    "binarize, error",
    [("mean", ValueError), (NAN, ValueError), (True, TypeError), (np.zeros(2), TypeError)],
)
def test_bad_binarize(binarize, error):
    with pytest.raises(error, match="binarize must be"):
        learn([[0, 1]], binarize)


@quick
@given(st.data(), st.sampled_from(["?", "i1", "u8", "i8", "f2", "f4", "f8"]), cuts)
def test_levels_code_back_to_their_spins(data, dtype, binarize):
    elements = {"allow_infinity": False} if dtype[0] == "f" else None
    X = data.draw(arrays(dtype, SHAPES, elements=elements))
    thresholds, levels = learn_binary(X, np.ones(len(X)), binarize)
    assert_array_equal(to_spins(levels, thresholds).T, [[-1, 1]] * X.shape[1])


def test_neighbouring_floats_stay_apart():
    low = np.nextafter(1, 2)
    thresholds, levels = learn([[low, np.nextafter(low, 2)]])
    assert_array_equal(to_spins(levels, thresholds), [[-1], [1]])


@quick
@given(small_tables, cuts, st.sampled_from([np.array, sparse.csr_array, sparse.csc_matrix]))
def test_weights_and_sparse_input_match_repeated_dense_rows(dense, binarize, container):
    counts = np.random.default_rng(0).integers(1, 4, len(dense))
    X, repeated = container(dense), dense.repeat(counts, axis=0)[::-1]
    weight, ones = counts.astype(float), np.ones(len(repeated))
    thresholds, levels = learn_binary(X, weight, binarize)
    mean, scale = learn_scale(X, weight)
    assert_array_equal([thresholds, *levels], np.vstack(learn_binary(repeated, ones, binarize)))
    assert_array_equal([mean, scale], learn_scale(repeated, ones))
    assert_array_equal(to_spins(X, thresholds), (2 * (dense > thresholds) - 1) * ~np.isnan(dense))
    assert_array_equal(standardise(X, mean, scale), (dense - mean) / scale)


def test_read_only_sparse_input_with_duplicate_entries():
    X = sparse.csc_array(([1.0, 2.0, 3.0], [2, 0, 2], [0, 3]), shape=(3, 1))
    for part in (X.data, X.indices, X.indptr):
        part.flags.writeable = False
    thresholds, _ = learn_binary(X, np.ones(3), "median")
    assert thresholds == 2
    assert_array_equal(to_spins(X, thresholds).ravel(), [-1, -1, 1])


def test_sparse_input_is_never_dense_in_float64():
    X = sparse.random_array((20_000, 300), density=0.005, format="csr", rng=0)
    tracemalloc.start()
    spins = to_spins(X, learn_binary(X, np.ones(20_000), 0)[0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (spins > 0).sum() == X.nnz
    assert peak < 3 * spins.nbytes


@pytest.mark.parametrize("unit", [1e-200, 1e-9, 1, 1e9, 1e200])
def test_scale_follows_the_unit(unit):
    X = np.random.default_rng(0).normal(1000, 2, size=(50, 3))
    X[::7, 0] = NAN
    mean, scale = learn_scale(X * unit, np.ones(50))
    assert_allclose(mean, unit * np.nanmean(X, axis=0))
    assert_allclose(scale, unit * np.nanstd(X, axis=0))


def test_columns_that_do_not_vary_have_scale_one():
    X = np.array([[0, 1e9, NAN, 0.3], [0, 1e9, NAN, 0.1 + 0.2]])
    mean, scale = learn_scale(X, np.array([0.3, 2]))
    assert_allclose(mean, [0, 1e9, 0, 0.3])
    assert_array_equal(scale, 1)


def test_output_layout_does_not_depend_on_the_input():
    X = np.asfortranarray(np.eye(3, 4, dtype=np.float32))
    spins, standard = to_spins(X, np.zeros(4)), standardise(X, np.zeros(4), np.ones(4))
    assert spins.dtype == np.int8 and spins.flags.c_contiguous
    assert standard.dtype == np.float64 and standard.flags.c_contiguous
