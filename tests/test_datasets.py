import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chisquare

from skhsn.datasets import make_prototypes


def tabulate(n_samples, **parameters):
    X, probabilities = make_prototypes(n_samples, return_probabilities=True, **parameters)
    rows, first, counts = np.unique(X, axis=0, return_index=True, return_counts=True)
    return rows, counts, probabilities[first]


def test_defaults_are_repeatable_bits():
    X = make_prototypes(random_state=0)
    assert X.shape == (100, 8) and set(X.ravel()) == {0, 1}
    assert_array_equal(X, make_prototypes(return_probabilities=True, random_state=0)[0])
    assert not np.array_equal(X, make_prototypes(random_state=1))


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.sampled_from([2, 5, 70]), st.integers(1, 4), st.integers(0, 4), st.integers(0, 100))
def test_probabilities_match_frequencies(n_features, n_prototypes, n_pairs, seed):
    _, counts, probabilities = tabulate(
        4000, n_features=n_features, n_prototypes=n_prototypes, n_pairs=n_pairs, random_state=seed
    )
    assert probabilities.sum() == pytest.approx(1)
    assert len(counts) == 1 or chisquare(counts, 4000 * probabilities).pvalue > 1e-4


def test_bits_in_several_active_pairs_flip_once():
    # With two bits every pair is the same one, so a row is unchanged only if none is active.
    rows, _, probabilities = tabulate(500, n_features=2, n_prototypes=1, n_pairs=3, random_state=0)
    assert_array_equal(rows[0], 1 - rows[1])
    assert_allclose(np.sort(probabilities), [(2 / 3) ** 3, 1 - (2 / 3) ** 3])


def test_the_distribution_does_not_depend_on_the_number_of_rows():
    few, many = (tabulate(n, n_features=4, random_state=3) for n in (1000, 2000))
    assert_allclose(few[2], many[2])


@pytest.mark.parametrize(
    "parameters, error",
    [
        ({"n_samples": 0}, ValueError),
        ({"n_features": 1}, ValueError),
        ({"n_prototypes": 2.5}, TypeError),
        ({"flip_probability": 1.1}, ValueError),
        ({"n_pairs": 17, "return_probabilities": True}, ValueError),
        ({"random_state": "seed"}, TypeError),
    ],
)
def test_bad_parameters_are_named(parameters, error):
    with pytest.raises(error, match=next(iter(parameters))):
        make_prototypes(**parameters)
