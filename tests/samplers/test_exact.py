import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp

from skhsn import TransverseIsing
from skhsn.samplers import ExactSampler
from tests import oracle
from tests.samplers.conformance import Conformance


class TestExact(Conformance):
    def sampler(self, n_reads):
        return ExactSampler()


@pytest.mark.parametrize("n_slices", [1, 2, 3, 5, 64, None])
@pytest.mark.parametrize("clamp", [None, [1, -1, -1, 1, 1], [0, 1, 0, -1, 0]])
def test_moments_are_derivatives_of_the_dense_trace(n_slices, clamp):
    ising = oracle.random_ising(5, n_slices, seed=0)
    ising = TransverseIsing(ising.b, ising.W, [0, 0.1, 1, 3, 8], n_slices)
    found = ExactSampler().moments(ising, clamp)
    for part, expected in zip(found, oracle.moments(ising, clamp), strict=True):
        np.testing.assert_allclose(part, expected, atol=1e-6)


@settings(deadline=None, derandomize=True, max_examples=40)
@given(st.integers(1, 6), st.sampled_from([1, 2, 3, 4, 7, None]), st.integers(0, 10**6))
def test_log_prob_matches_the_dense_matrix(n, n_slices, seed):
    ising = oracle.random_ising(n, n_slices, seed, gamma=(0, 4))
    expected = np.log(oracle.probabilities(ising))
    np.testing.assert_allclose(ising.log_prob(oracle.states(n)), expected, atol=1e-7)


@pytest.mark.parametrize("n_slices", [2, 5, 64, None])
@pytest.mark.parametrize("gamma", [0.0, 0.01, 8.0])
def test_improbable_states_keep_their_precision(n_slices, gamma):
    b = np.array([30.0, -30.0, 30.0, 25.0, 30.0, -30.0])
    worst = -np.sign(b)
    single = [TransverseIsing([field], [[0.0]], gamma, n_slices) for field in b]
    ising = TransverseIsing(b, np.zeros((6, 6)), gamma, n_slices)
    pairs = list(zip(single, worst, strict=True))
    expected = sum(oracle.log_trace(one, [s]) - oracle.log_trace(one) for one, s in pairs)
    assert ising.log_prob(worst) == pytest.approx(expected, abs=1e-5)
    z = [oracle.moments(one, [s])[0][0] for one, s in pairs]
    np.testing.assert_allclose(ExactSampler().moments(ising, worst).z, z, atol=1e-5)


def test_twelve_qubits_work_and_thirteen_are_refused():
    pair = oracle.random_ising(6, 3, seed=0)
    both = TransverseIsing(
        np.tile(pair.b, 2), np.kron(np.eye(2), pair.W), np.tile(pair.gamma, 2), 3
    )
    assert both.log_prob(np.ones(12)) == pytest.approx(2 * np.log(oracle.probabilities(pair)[0]))
    with pytest.raises(ValueError, match="at most 12 qubits"):
        ExactSampler().moments(oracle.random_ising(13, 5, seed=0))


def sum_over_paths(ising, clamp):
    """The clamped log-trace and z, from the log-weight of every path."""
    n, n_slices = ising.n_qubits, ising.n_slices
    paths = oracle.states(n * n_slices).reshape(-1, n_slices, n)
    paths = paths[(paths[:, 0] * clamp >= 0).all(axis=1)]
    step, agrees = ising.gamma / n_slices, paths == np.roll(paths, 1, axis=1)
    with np.errstate(divide="ignore"):
        log_weight = np.log(np.where(agrees, np.cosh(step), np.sinh(step))).sum(axis=(1, 2))
    log_weight += (paths * (ising.b + paths @ ising.W / 2)).sum(axis=2).mean(axis=1)
    log_trace = logsumexp(log_weight)
    return log_trace, np.exp(log_weight - log_trace) @ paths.mean(axis=1)


@pytest.mark.parametrize("n_slices", [2, 3, 4])
@pytest.mark.parametrize("size", [300, 1e5])
@pytest.mark.parametrize("gamma", [[1, 0.01, 2], [0, 0, 1], [0, 0, 0]])
def test_fields_beyond_the_range_of_exp_are_exact(n_slices, size, gamma):
    W = oracle.random_ising(3, n_slices, seed=0).W
    ising = TransverseIsing(size * np.array([1, -1.2, 0.9]), W, gamma, n_slices)
    log_z = sum_over_paths(ising, np.zeros(3))[0]
    for clamp in ([-1, 1, -1], [-1, 1, 0], [1, -1, 1]):
        log_trace, z = sum_over_paths(ising, clamp)
        assert ising.log_prob(clamp) == pytest.approx(log_trace - log_z, abs=1e-6)
        np.testing.assert_allclose(ExactSampler().moments(ising, clamp).z, z, atol=1e-6)


@pytest.mark.parametrize("n_slices", [2, 5, 8])
@pytest.mark.parametrize("gamma", [1e-60, 1e-200])
def test_where_every_path_underflows_moments_are_refused_and_tables_stay_finite(n_slices, gamma):
    ising = TransverseIsing([1e6, -1e6, 1e6], np.zeros((3, 3)), gamma, n_slices)
    assert np.isfinite(ising.log_prob(oracle.states(3))).all()
    with pytest.raises(ValueError, match="underflow"):
        ExactSampler().moments(ising, [-1, 1, -1])
