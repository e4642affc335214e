from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skhsn import TransverseIsing
from skhsn._numerics.lanes import from_lanes
from skhsn.ising import Graph, IsingBatch, Problems
from skhsn.ising.chains import schedule
from skhsn.ising.ctqmc.chains import ContinuousChains
from skhsn.samplers import CTQMCSampler, ExactSampler, TrotterSampler
from tests import oracle
from tests.samplers.conformance import Conformance, rms

N_READS = 10_000
BOUND = 4.5 / np.sqrt(N_READS)  # one read of z or zz has a variance of at most 1


class TestCTQMC(Conformance):
    n_slices = None

    def sampler(self, n_reads):
        return CTQMCSampler(n_reads)


def seeds(n_chains, seed=0):
    return np.random.default_rng(seed).integers(2**64, size=n_chains, dtype=np.uint64)


def chains_of(batch, n_chains, clamp=None):
    chains = ContinuousChains(batch, np.zeros(n_chains, int), seeds(n_chains))
    chains.set_clamp(None if clamp is None else np.tile(np.int8(clamp), (n_chains, 1)))
    return chains


def assert_mean_is(values, expected, max_error):
    error = values.std(ddof=1) / np.sqrt(len(values))
    assert error < max_error
    assert abs(values.mean() - expected) <= 4.5 * error


def machine(case):
    ising = oracle.random_ising(4, None, seed=0)
    b, W, gamma = ising.b, ising.W, [0, 0.3, 2, 8]
    if case == "strong fields":
        b = np.array([30, -30, 5, 30])
    if case == "ferromagnet":
        b, W, gamma = [0.2, 0.1, -0.05, 0.1], 3 * (1 - np.eye(4)), [0.5, 1, 0, 2]
    return TransverseIsing(b, W, gamma)


def two_wells(n_slices):
    """Two ferromagnets that agree while the couplings are weak, and then prefer to disagree."""
    side = np.array([1, 1, 1, -1, -1, -1])
    W = np.where(np.outer(side, side) > 0, 4.0, -0.3) * (1 - np.eye(6))
    return TransverseIsing(np.full(6, 0.9), W, 0.5, n_slices)


@pytest.mark.parametrize("case", ["mixed", "strong fields", "ferromagnet"])
@pytest.mark.parametrize("clamp", [None, [-1, 1, 1, -1], [0, 1, 0, 0]])
def test_matches_dense_exponential_within_monte_carlo_error(case, clamp):
    ising, sampler = machine(case), CTQMCSampler(N_READS)
    found, (z, zz, x) = sampler.moments(ising, clamp, 0), oracle.moments(ising, clamp)
    np.testing.assert_allclose(found.z, z, atol=BOUND)
    np.testing.assert_allclose(found.zz, zz, atol=BOUND)
    np.testing.assert_allclose(found.x, x, atol=2 * BOUND)
    spins = sampler.sample(ising, N_READS, clamp, random_state=1)
    oracle.assert_drawn_from(spins, oracle.probabilities(ising, clamp))


@pytest.mark.parametrize("gamma", [0.5, 1, 2, 3, 4])
def test_reaches_the_papers_error_on_its_five_qubits(gamma):
    rng = np.random.default_rng(0)
    W = np.triu(rng.uniform(0, 5, (5, 5)), 1)
    ising = TransverseIsing(rng.uniform(-0.5, 0.5, 5), W + W.T, gamma)
    found = CTQMCSampler().moments(ising, random_state=0)
    for part, exact in zip(found, oracle.moments(ising), strict=True):
        assert rms(part - exact) ** 2 < 3e-4


@settings(deadline=None, derandomize=True, max_examples=100)
@given(
    st.sampled_from([0.0, 1e-12, 1e-6, 0.01]) | st.floats(-30, 30),
    st.sampled_from([0.0]) | st.floats(0.05, 8),
    st.sampled_from([-1, 0, 1]),
)
def test_an_uncoupled_line_has_the_exact_trace_and_is_drawn_exactly(b, gamma, clamp):
    ising = TransverseIsing([b], [[0.0]], gamma)
    chains = chains_of(ising.to_batch(), N_READS, [clamp])
    assert chains.log_base_trace()[0] == pytest.approx(oracle.log_trace(ising, [clamp]), abs=1e-5)
    chains.restart()
    oracle.assert_drawn_from(chains.spins(), oracle.probabilities(ising, [clamp]))
    z = oracle.moments(ising, [clamp], step=1e-6)[0]
    assert chains.overlaps()[0].mean() == pytest.approx(z[0], abs=BOUND)


@pytest.mark.parametrize("clamp", [None, [1, -1, 1], [0, -1, 0]])
def test_forward_weights_are_unbiased_for_the_trace(clamp):
    ising = oracle.random_ising(3, None, seed=4, coupling=0.8)
    batch = replace(ising.to_batch(), centre=np.array([0.5, -0.2, 0.8]))
    chains = chains_of(batch, 100_000, clamp)
    chains.restart()
    log_trace = chains.log_base_trace() + chains.anneal(schedule(3))
    assert_mean_is(np.exp(log_trace - oracle.log_trace(ising, clamp)), 1, max_error=0.01)


def test_reverse_weights_are_unbiased_for_the_chance_of_an_annealed_draw():
    # Two steps are far from equilibrium, so only the exact reversal gives the right answer.
    W = [[0, 1.2, -0.9], [1.2, 0, 0.8], [-0.9, 0.8, 0]]
    batch = TransverseIsing([0.9, -0.6, 0.2], W, [0.4, 1.0, 0.7]).to_batch()
    batch, n_chains = replace(batch, centre=np.array([0.3, -0.2, 0.1])), 100_000
    forward = chains_of(batch, 10 * n_chains)
    forward.restart()
    forward.anneal(schedule(2))
    for row, chance in zip(oracle.states(3), oracle.frequencies(forward.spins()), strict=True):
        chains = chains_of(batch, n_chains, row)
        chains.restart()
        log_chance = chains.log_base_trace() + chains.anneal(schedule(2))
        chains.set_clamp(None)
        log_chance += chains.anneal(schedule(2), reverse=True) - chains.log_base_trace()
        estimates = np.exp(log_chance)
        variance = estimates.var() / n_chains + chance / (10 * n_chains)
        assert abs(estimates.mean() - chance) < 4.5 * np.sqrt(variance)


def test_overlaps_are_the_time_averages_on_a_sparse_graph():
    graph = Graph(5, [0, 0, 2], [1, 3, 3])
    ising = oracle.random_ising(5, None, seed=5)
    couplings = np.array([[0.9, -0.7, 0.6]])
    batch = IsingBatch(
        graph, ising.b[None].copy(), couplings, ising.gamma[None].copy(), None, np.zeros(5)
    )
    chains = chains_of(batch, N_READS)
    chains.restart()
    chains.settle(20)
    singles, pairs = (from_lanes(part, N_READS).mean(axis=0) for part in chains.overlaps())
    z, zz, _ = oracle.moments(TransverseIsing(ising.b, graph.to_dense(couplings[0]), ising.gamma))
    np.testing.assert_allclose(singles, z, atol=BOUND)
    np.testing.assert_allclose(pairs, zz[graph.first, graph.second], atol=BOUND)


def course(batch, machine, clamp, chain_seeds, capacity=None):
    chains = ContinuousChains(batch, machine, chain_seeds)
    chains.capacity = capacity or chains.capacity
    chains.set_clamp(clamp)
    chains.restart()
    forward = chains.log_base_trace() + chains.anneal(schedule(5))
    chains.set_clamp(None)
    backward = chains.anneal(schedule(5), reverse=True)
    overlaps = (from_lanes(part, len(machine)) for part in chains.overlaps())
    return np.column_stack([forward, backward, chains.spins(), *overlaps])


@settings(deadline=None, derandomize=True, max_examples=25)
@given(st.integers(0, 1000), st.integers(1, 6), st.sampled_from([0.5, 10.0]))
def test_a_chain_depends_neither_on_its_neighbours_nor_on_the_room_for_kinks(seed, n, field):
    rng = np.random.default_rng(seed)
    batch = oracle.random_ising(n, None, seed, batch=(40,), field=field).to_batch()
    batch = replace(batch, gamma=rng.choice([0, 0.01, 1, 8], (40, n)))
    clamp = rng.integers(-1, 2, (40, n), np.int8) * rng.integers(2, size=(40, 1), dtype=np.int8)
    machine, chain_seeds = np.arange(40), seeds(40, seed)
    together = course(batch, machine, clamp, chain_seeds)
    assert np.isfinite(together).all()
    np.testing.assert_array_equal(course(batch, machine, clamp, chain_seeds, capacity=1), together)
    for row in (0, 21, 39):
        alone = course(batch, machine[[row]], clamp[[row]], chain_seeds[[row]])
        np.testing.assert_allclose(alone[0], together[row], rtol=1e-13)


def test_moments_survive_running_out_of_room():
    batch, totals = oracle.random_ising(3, None, seed=0).to_batch(), []
    for capacity in (2, 64):
        chains = chains_of(replace(batch, gamma=0 * batch.gamma), 100)
        chains.capacity = capacity
        chains.restart()
        # Flat lines, whose gamma then rises, outgrow their room in the middle of the measurement.
        chains.kink[...] = chains.sites[1] = 3
        totals.append(batch.zero_moments())
        chains.measure(np.ones(100), 5, totals[-1])
        assert chains.capacity > 2
    np.testing.assert_array_equal(*map(np.hstack, totals))


@pytest.mark.parametrize(
    ("kind", "n_slices"), [(CTQMCSampler, None), (CTQMCSampler, 1), (TrotterSampler, 5)]
)
def test_population_annealing_weighs_separate_modes(kind, n_slices):
    # Resampled chains are correlated, so the error comes from repeats. Without resampling the
    # correlation between the two halves comes out near +0.9, against an exact -0.33.
    ising, sampler = two_wells(n_slices), kind(2000)
    across = np.array([sampler.moments(ising, random_state=seed).zz[0, 3] for seed in range(12)])
    assert_mean_is(across, oracle.moments(ising)[1][0, 3], max_error=0.04)
    log_z = np.array([sampler.log_partition(ising, seed) for seed in range(12)])
    assert_mean_is(np.exp(log_z - oracle.log_trace(ising)), 1, max_error=0.04)


def test_training_anneals_the_free_phase_of_a_strongly_coupled_machine():
    batch, rng = two_wells(None).to_batch(), np.random.default_rng(0)
    problems = Problems(np.zeros(1, int), np.ones((1, 6), np.int8), np.ones(1))
    context = CTQMCSampler(2000).open(rng, training=True)
    across = np.array([context.contrast(batch, problems).zz[0, 2] for _ in range(12)])
    exact = ExactSampler().open(rng, training=True).contrast(batch, problems)
    assert_mean_is(across, exact.zz[0, 2], max_error=0.04)


def test_log_partition_has_the_shape_of_the_batch():
    ising = oracle.random_ising(3, None, seed=6, batch=(2, 3))
    found = CTQMCSampler().log_partition(ising, random_state=0)
    for index in np.ndindex(2, 3):
        one = TransverseIsing(ising.b[index], ising.W[index], ising.gamma[index])
        assert found[index] == pytest.approx(oracle.log_trace(one), abs=0.03)


def test_results_depend_on_the_seed_and_not_on_n_jobs():
    ising = oracle.random_ising(20, None, seed=0, coupling=0.2)
    one, two, other = (
        CTQMCSampler(n_sweeps=16, n_jobs=n_jobs).sample(ising, 1500, random_state=seed)
        for n_jobs, seed in ((1, 0), (2, 0), (1, 1))
    )
    np.testing.assert_array_equal(one, two)
    assert (one != other).any()


def test_refusals_name_the_cause():
    with pytest.raises(ValueError, match="n_slices=5"):
        CTQMCSampler().moments(oracle.random_ising(2, 5, seed=0))
    with pytest.raises(ValueError, match="gamma must be at most 1000"):
        CTQMCSampler().moments(TransverseIsing([0.0], [[0.0]], 1e9))
    with pytest.raises(ValueError, match="n_reads"):
        CTQMCSampler(n_reads=0).log_partition(TransverseIsing([0.0], [[0.0]]))
