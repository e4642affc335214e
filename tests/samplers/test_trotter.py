import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skhsn import TransverseIsing
from skhsn.ising.trotter.chains import TrotterChains
from skhsn.samplers import ExactSampler, TrotterSampler
from tests import oracle
from tests.samplers.conformance import Conformance

N_READS = 20_000


class TestTrotter(Conformance):
    def sampler(self, n_reads):
        return TrotterSampler(n_reads)


def machine(case, n_slices):
    ising = oracle.random_ising(4, n_slices, seed=0)
    b, W, gamma = ising.b, ising.W, [0, 0.3, 2, 8]
    if case == "strong fields":
        b = np.array([30, -30, 5, 30])
    if case == "ferromagnet":
        b, W, gamma = [0.2, 0.1, -0.05, 0.1], 3 * (1 - np.eye(4)), [0.5, 1, 0, 2]
    return TransverseIsing(b, W, gamma, n_slices)


@pytest.mark.parametrize("n_slices", [1, 2, 3, 5, 64])
@pytest.mark.parametrize("case", ["mixed", "strong fields", "ferromagnet"])
@pytest.mark.parametrize("clamp", [None, [-1, 1, 1, -1], [0, 1, 0, 0]])
def test_matches_exact_within_monte_carlo_error(n_slices, case, clamp):
    ising, n_reads = machine(case, n_slices), N_READS // (4 if n_slices == 64 else 1)
    sampler = TrotterSampler(n_reads)
    found, exact = sampler.moments(ising, clamp, 0), ExactSampler().moments(ising, clamp)
    bound = 4.5 / np.sqrt(n_reads)  # one read of z or zz has a variance of at most 1
    np.testing.assert_allclose(found.z, exact.z, atol=bound)
    np.testing.assert_allclose(found.zz, exact.zz, atol=bound)
    np.testing.assert_allclose(found.x, exact.x, atol=2 * bound)
    spins = sampler.sample(ising, n_reads, clamp, random_state=1)
    oracle.assert_drawn_from(spins, oracle.probabilities(ising, clamp))


@settings(deadline=None, derandomize=True, max_examples=200)
@given(
    st.sampled_from([0.0, 1e-12, 1e-6, 0.01]) | st.floats(-30, 30),
    st.sampled_from([0.0, 1e-4]) | st.floats(0.01, 8),
    st.sampled_from([1, 2, 3, 5, 64]),
    st.sampled_from([-1, 0, 1]),
)
def test_an_uncoupled_line_has_the_exact_trace(b, gamma, n_slices, clamp):
    ising = TransverseIsing([b], [[0.0]], gamma, n_slices)
    chains = TrotterChains(ising.to_batch(), np.zeros(1, int), np.ones(1, np.uint64))
    chains.set_clamp(np.array([[clamp]], np.int8))
    assert chains.log_base_trace()[0] == pytest.approx(oracle.log_trace(ising, [clamp]), abs=2e-4)


def chains_of(ising, machine, seeds):
    chains = TrotterChains(ising.to_batch().take(machine), np.arange(len(machine)), seeds)
    chains.restart()
    return chains


def seeds(n_chains):
    return np.random.default_rng(0).integers(2**64, size=n_chains, dtype=np.uint64)


@pytest.mark.parametrize("n_qubits", [7, 16, 17, 27])
@pytest.mark.parametrize("n_slices", [1, 2, 5, 11])
@pytest.mark.parametrize("machine", [[0], range(20)], ids=["shared", "own couplings"])
def test_annealing_weights_are_the_energies_of_the_paths(n_qubits, n_slices, machine):
    ising, machine = oracle.random_ising(n_qubits, n_slices, 0, batch=(20,)), np.array(machine)

    def energy(chains):
        paths = np.moveaxis(chains.paths, -1, 1).reshape(-1, n_qubits, n_slices)[: len(machine)]
        return np.einsum("cik,cij,cjk->c", paths, ising.W[machine], paths) / (2 * n_slices)

    chains, twin = (chains_of(ising, machine, seeds(len(machine))) for _ in range(2))
    expected = 0.25 * energy(twin)
    twin.anneal(np.array([0.25]))
    expected += 0.75 * energy(twin)
    np.testing.assert_allclose(chains.anneal(np.array([0.25, 1])), expected, atol=1e-3)
    found = chains.anneal(np.ones(1), reverse=True)
    np.testing.assert_allclose(found, -energy(chains), atol=1e-3)


@pytest.mark.parametrize("n_qubits", [6, 26])
def test_a_chain_does_not_depend_on_the_fields_of_other_lanes(n_qubits):
    ising = oracle.random_ising(n_qubits, 5, seed=0, batch=(2,))
    ising = TransverseIsing(ising.b * [[1], [300]], ising.W, ising.gamma, 5)
    alone, together = (chains_of(ising, np.arange(n), seeds(n)) for n in (1, 2))
    strengths = np.linspace(0.1, 1, 50)
    assert alone.anneal(strengths)[0] == together.anneal(strengths)[0]


def test_results_depend_on_the_seed_and_not_on_n_jobs():
    ising = oracle.random_ising(30, 5, seed=0, coupling=0.1)
    one, two, other = (
        TrotterSampler(n_sweeps=4, n_jobs=n_jobs).sample(ising, 2000, random_state=seed)
        for n_jobs, seed in ((1, 0), (2, 0), (1, 1))
    )
    np.testing.assert_array_equal(one, two)
    assert (one != other).any()


def test_continuous_time_names_ctqmc():
    with pytest.raises(ValueError, match="ctqmc"):
        TrotterSampler().moments(oracle.random_ising(2, None, seed=0))


@pytest.mark.parametrize("name", ["n_reads", "n_sweeps"])
def test_bad_settings_are_named(name):
    with pytest.raises(ValueError, match=name):
        TrotterSampler(**{name: 0}).moments(oracle.random_ising(2, 3, seed=0))
