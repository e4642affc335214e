import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.preprocessing import scale

from skhsn.columns import Predictors, read_table
from tests.columns.tables import PATIENT_NUMBERS, patients

pytestmark = pytest.mark.filterwarnings("error")

IRIS = load_iris().data


def encode(train, X=None, weight=None, **options):
    table = read_table(train)
    predictors = Predictors.learn(table, np.ones(table.shape[0]) if weight is None else weight)
    inputs = predictors.encode(table if X is None else read_table(X), **options)
    assert inputs.shape[1] == predictors.size
    return inputs


@pytest.mark.parametrize("unit", [1, 1e-300, 1e300])
def test_ordinary_numbers_are_plainly_standardised(unit):
    rare = np.arange(150) % 50 == 0
    X = np.c_[IRIS, rare, rare * np.arange(150), np.arange(150) % 3]
    assert_allclose(encode(X * unit), scale(X), atol=1e-9)


def test_a_mixed_frame_is_encoded_by_kind():
    numbers, holes = PATIENT_NUMBERS, np.isnan(PATIENT_NUMBERS)
    one_hot = np.where(holes[:, [2]], 0, (numbers[:, [2]] == [0, 1, 2]) - np.array([2, 1, 1]) / 4)
    scaled = np.nan_to_num(scale(numbers[:, [0, 1, 3, 4, 5]]))
    assert_allclose(encode(patients()), np.c_[scaled, one_hot, holes[:, :5] - 0.2], atol=1e-12)


@pytest.mark.parametrize("wild", [9999, -1e308])
@pytest.mark.parametrize("column", [IRIS[:, 0], np.arange(150) % 2, np.arange(150) % 5])
def test_one_wild_value_does_not_squash_the_rest(column, wild):
    inputs = encode(np.r_[wild, column][:, None])[:, 0]
    assert 0.85 < inputs[1:].std() <= 1
    assert np.abs(inputs[1:]).max() < abs(inputs[0]) < 12
    assert_allclose(scale(inputs[1:]), scale(column), atol=1e-9)


FINITE = st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=8)


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(FINITE, FINITE)
def test_any_number_gives_a_bounded_input_in_order(train, values):
    inputs = encode(np.array(train)[:, None], np.sort(values)[:, None])
    assert (np.abs(inputs) < 30).all() and (np.diff(inputs, axis=0) >= 0).all()


def test_numbers_are_never_unseen_but_labels_are():
    train = [[0, 5, 1, "a"], [1, 5, 2, "b"], [0, 5, 3, "c"], [1, 5, 2, "c"]]
    assert_allclose(encode(train, [[0.75, 6, 2.5, None]]), [[0.5, 0.5**0.5, 0, 0, 0]])
    with pytest.warns(UserWarning, match="'x3' holds 'd'"):
        assert not encode(train, [[0, 5, 1, "d"]])[:, 2:].any()
    with pytest.raises(ValueError, match="'x1' holds 6"):
        encode(train, [[0.75, 6, 1, "a"]], strict=True)


def test_a_weight_acts_as_repeated_rows():
    counts = np.array([1, 3, 2, 1, 4])
    repeated = patients().iloc[np.arange(5).repeat(counts)[::-1]]
    assert_array_equal(encode(patients(), weight=1.0 * counts), encode(repeated, patients()))


def test_a_stored_scale_is_applied_exactly():
    mean, spread, X = IRIS.mean(axis=0), IRIS.std(axis=0), IRIS * 1000
    assert_array_equal(Predictors.of_scale(mean, spread).encode(read_table(X)), (X - mean) / spread)
