import numpy as np
import pytest

from skhsn import TransverseIsing
from skhsn.samplers import ExactSampler
from tests import oracle

W = np.array([[0.0, 1.0], [1.0, 0.0]])


def test_one_qubit_has_its_closed_form():
    b, gamma = 0.7, 1.3
    energy = np.hypot(b, gamma)
    ising = TransverseIsing([b], [[0]], gamma)
    assert np.exp(ising.log_prob([1])) == pytest.approx((1 + b / energy * np.tanh(energy)) / 2)


def test_machines_and_spins_broadcast():
    b, states = np.array([[0.1, 0.2], [1.0, -1.0], [0.0, 3.0]]), oracle.states(2)
    found = TransverseIsing(b, W, [0.5, 2], n_slices=3).log_prob(states[:, None])
    expected = [oracle.probabilities(TransverseIsing(row, W, [0.5, 2], 3)) for row in b]
    np.testing.assert_allclose(np.exp(found).T, expected)


def test_a_zero_is_summed_over():
    ising = oracle.random_ising(3, None, seed=0)
    expected = oracle.log_trace(ising, [1, 0, -1]) - oracle.log_trace(ising)
    assert ising.log_prob([1, 0, -1]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([0, np.nan], W), "b must be finite"),
        (([0, 0], np.triu(W)), "symmetric"),
        (([0, 0], W + np.eye(2)), "zero diagonal"),
        (([0, 0, 0], W), "to match b"),
        (([0, 0], W, -1), "gamma must be at least 0"),
        (([0, 0], W, [1, 1, 1]), "do not broadcast"),
        (([0, 0], W, 1, 0), "n_slices"),
    ],
)
def test_bad_machines_are_refused(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        TransverseIsing(*arguments)


@pytest.mark.parametrize("clamp", [[1, 2], [True, False], [1, 1, 1]])
def test_bad_clamps_are_refused(clamp):
    with pytest.raises(ValueError, match="clamp"):
        ExactSampler().moments(TransverseIsing([0, 0], W), clamp)
