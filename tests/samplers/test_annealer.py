"""neal and other local dimod samplers, and the parts that every annealer shares."""

import subprocess
import sys

import dimod
import neal
import numpy as np
import pytest
from dwave.samplers import SteepestDescentSampler, TreeDecompositionSampler

from skhsn import TransverseIsing
from skhsn.ising import Graph, IsingBatch, Problems
from skhsn.samplers import AnnealerSampler, ExactSampler
from skhsn.samplers.annealer import context, embedding
from skhsn.samplers.annealer.lattice import SpinModels
from tests import oracle
from tests.samplers.conformance import CLAMPS, Conformance, assert_moments_close


def assert_moments_within_noise(found, ising, clamp, n_reads, sigmas=5):
    """Per read, z and zz have variance at most 1, and x about 2."""
    exact = oracle.moments(ising, clamp)
    for value, truth, variance in zip(found, exact, (1, 1, 2), strict=True):
        np.testing.assert_allclose(value, truth, atol=sigmas * np.sqrt(variance / n_reads))


class TestNeal(Conformance):
    def sampler(self, n_reads):
        return AnnealerSampler("neal", n_reads)


@pytest.mark.parametrize("n_slices", [1, 2, 3, 4])
@pytest.mark.parametrize("clamp", [[0, 0, 0], [0, -1, 0], [1, -1, 0]])
def test_spin_model_has_the_trotter_marginal(n_slices, clamp):
    ising = oracle.random_ising(3, n_slices, seed=4)
    problems = Problems(np.array([0]), np.array([clamp], np.int8), np.ones(1))
    lattice, fields, couplings, fixed = SpinModels.of(ising.to_batch(), problems)
    paths = oracle.states(lattice.n_spins)
    log_weights = (
        paths @ fields[0] + paths[:, lattice.first] * paths[:, lattice.second] @ couplings[0]
    )
    weights = np.exp(log_weights) * oracle.allowed(lattice.n_spins, fixed[0])
    marginal = weights.reshape(8, -1).sum(axis=1) / weights.sum()
    np.testing.assert_allclose(marginal, oracle.probabilities(ising, np.array(clamp)), atol=1e-12)


@pytest.mark.parametrize("clamp", CLAMPS)
def test_neals_own_reads_are_right(clamp):
    ising = oracle.random_ising(8, 5, seed=5, gamma=(1.2, 2.5))
    found = AnnealerSampler(n_reads=4000, polish=False).moments(ising, CLAMPS[clamp], 0)
    assert_moments_close(found, ExactSampler().moments(ising, CLAMPS[clamp]))


@pytest.mark.parametrize("clamp", CLAMPS)
def test_the_few_sweeps_of_training_are_enough(clamp):
    ising = oracle.random_ising(8, 5, seed=6)
    problems = Problems(np.array([0]), CLAMPS[clamp][None].astype(np.int8), np.ones(1))
    with AnnealerSampler(n_reads=4000).open(np.random.default_rng(0), training=True) as opened:
        z, zz, x = opened.moments(ising.to_batch(), problems)
    exact = ExactSampler().moments(ising, CLAMPS[clamp])
    assert_moments_close(exact._make([z[0], Graph.complete(8).to_dense(zz[0]), x[0]]), exact)


@pytest.mark.parametrize("n_slices", [1, 2, 5])
@pytest.mark.parametrize("clamp", [None, np.array([1, 0, 0]), np.array([1, -1, 1])])
def test_few_slices_and_vanishing_gamma(n_slices, clamp):
    base = oracle.random_ising(3, n_slices, seed=7)
    ising = TransverseIsing(base.b, base.W, [0.0, 1e-9, 1.5], n_slices)
    found = AnnealerSampler(n_reads=4000, n_sweeps=48).moments(ising, clamp, random_state=0)
    assert_moments_within_noise(found, ising, clamp, 4000)


def test_a_strong_ferromagnet_visits_both_wells():
    ising = TransverseIsing(np.full(6, 0.1), 3 * (1 - np.eye(6)), 0.5, n_slices=5)
    found = AnnealerSampler(n_reads=2000, n_sweeps=16).moments(ising, random_state=0)
    assert_moments_within_noise(found, ising, None, 2000)


@pytest.mark.parametrize("annealer", ["neal", TreeDecompositionSampler()])
def test_sparse_shared_couplings_in_several_pieces(annealer, monkeypatch):
    monkeypatch.setattr(context, "_TERMS_PER_PIECE", 100_000)
    rng = np.random.default_rng(8)
    graph = Graph(4, [0, 1], [2, 2])  # qubit 3 has no edge
    b, gamma = rng.normal(size=(2, 4)), rng.uniform(0.5, 2, (2, 4))
    batch = IsingBatch(graph, b, np.array([[0.9, -0.7]]), gamma, 3, np.zeros(4))
    clamp = np.array([[1, -1, 1, 1], [0, 1, 0, -1], [-1, -1, 1, 1]], np.int8)
    problems = Problems(np.array([0, 1, 1]), clamp, np.array([0.4, 0.3, 0.3]))
    results = []
    for sampler in (AnnealerSampler(annealer, 4000), ExactSampler()):
        with sampler.open(rng, training=True) as opened:
            results.append(opened.contrast(batch, problems))
    for found, exact in zip(*results, strict=True):
        np.testing.assert_allclose(found, exact, atol=5 / np.sqrt(4000))


def test_training_reads_a_shared_free_problem_many_times():
    batch = oracle.random_ising(3, 5, seed=9).to_batch()
    problems = Problems(np.array([0]), np.zeros((1, 3), np.int8), np.array([2.0]))
    results = []
    for sampler in (AnnealerSampler(), ExactSampler()):
        with sampler.open(np.random.default_rng(0), training=True) as opened:
            results.append(np.hstack(opened.moments(batch, problems)) / 2)
    np.testing.assert_allclose(*results, atol=4 / np.sqrt(256))


@pytest.mark.parametrize(
    ("n_slices", "coupling", "gamma", "n_steps"), [(5, 1, 1, 40), (5, 2, 0.5, 20), (12, 1, 1, 8)]
)
def test_the_training_gradient_is_unbiased(n_slices, coupling, gamma, n_steps):
    rng, chain = np.random.default_rng(0), np.eye(6, k=1) + np.eye(6, k=-1)
    batch = TransverseIsing(np.zeros(6), coupling * chain, gamma, n_slices).to_batch()
    # Rows that the model dislikes, whose lines take longest to settle.
    clamp = rng.choice(np.array([-1, 1], np.int8), (32, 6))
    problems = Problems(np.zeros(32, int), clamp, np.full(32, 1 / 32))

    def bonds_and_kinks(opened):
        _, zz, x = opened.contrast(batch, problems)
        return zz[0, batch.couplings[0] != 0].mean(), x.mean()

    exact = bonds_and_kinks(ExactSampler().open(rng, training=True))
    with AnnealerSampler().open(rng, training=True) as opened:
        found = np.array([bonds_and_kinks(opened) for _ in range(n_steps)])
    error = found.std(axis=0, ddof=1) / np.sqrt(n_steps)
    np.testing.assert_array_less(np.abs(found.mean(axis=0) - exact), 4 * error)


def test_a_seed_repeats_the_reads():
    ising = oracle.random_ising(3, 5, seed=9)
    first, again, other = (AnnealerSampler().sample(ising, 50, None, seed) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert (first != other).any()


class ColdHistogram(dimod.Sampler):
    """Thermal at a temperature that it keeps to itself, with answers sorted by energy."""

    parameters = {"num_reads": [], "seed": []}
    properties = {}

    def sample(self, bqm, num_reads, seed):
        reads = TreeDecompositionSampler().sample(
            bqm, num_reads, beta=3, marginals=False, seed=seed
        )
        return reads.aggregate().slice(None, sorted_by="energy")


@pytest.mark.parametrize(
    "annealer",
    [
        neal.SimulatedAnnealingSampler(),
        dimod.TrackingComposite(neal.SimulatedAnnealingSampler()),
        TreeDecompositionSampler(),
        dimod.ExactSolver(),
        ColdHistogram(),
    ],
    ids=lambda annealer: type(annealer).__name__,
)
def test_any_dimod_sampler(annealer):
    ising = oracle.random_ising(3, 3, seed=10, gamma=(1.0, 2.0))
    spins = AnnealerSampler(annealer, polish=False).sample(ising, 4000, random_state=0)
    oracle.assert_drawn_from(spins, oracle.probabilities(ising))


def test_a_histograms_order_does_not_bias_a_few_draws(monkeypatch):
    monkeypatch.setattr(embedding, "_UNWIRED_SPINS", 1)  # so that energy is one model's own
    ising = TransverseIsing([0.4], [[0.0]], n_slices=1)
    sampler = AnnealerSampler(ColdHistogram(), polish=False)
    spins = sampler.sample(ising, 1, clamp=np.zeros((500, 1)), random_state=0)
    oracle.assert_drawn_from(spins[:, 0], oracle.probabilities(ising))


def test_an_optimiser_is_refused():
    sampler = AnnealerSampler(SteepestDescentSampler(), n_reads=10)
    with pytest.raises(RuntimeError, match="optimiser.*max_error=None"):
        sampler.moments(oracle.random_ising(3, 3, seed=10), random_state=0)


def test_enumeration_refuses_a_large_layer():
    with pytest.raises(ValueError, match="too large"):
        AnnealerSampler(dimod.ExactSolver()).moments(oracle.random_ising(8, 5, seed=0))


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"annealer": "qpu"}, ValueError, "annealer must be"),
        ({"annealer": None}, TypeError, "annealer must be"),
        ({"annealer": dimod.ExactSolver}, TypeError, "annealer must be"),
        ({"n_reads": 0}, ValueError, "n_reads"),
        ({"n_sweeps": 1.5}, TypeError, "n_sweeps"),
        ({"polish": "yes"}, ValueError, "polish"),
        ({"chain_strength": 0}, ValueError, "chain_strength"),
        ({"max_error": 0}, ValueError, "max_error"),
        ({"annealer": "dwave:QPU?token=1"}, ValueError, "token"),
        ({"annealer_params": {"initial_state": {}}}, ValueError, "initial_state.*is sampled"),
        ({"annealer_params": {"h_gain_schedule": []}}, ValueError, "h_gain_schedule.*is sampled"),
        ({"jobs_per_step": 0}, ValueError, "jobs_per_step"),
        ({"timeout": -1}, ValueError, "timeout"),
        ({"max_qpu_seconds": -1}, ValueError, "max_qpu_seconds"),
        ({"max_qpu_seconds": np.nan}, ValueError, "max_qpu_seconds"),
        ({"annealer_params": [1]}, TypeError, "annealer_params"),
        ({"annealer_params": {"auto_scale": True}}, ValueError, "auto_scale"),
        ({"annealer_params": {"anealing_time": 5}}, ValueError, "anealing_time"),
    ],
)
def test_bad_settings_are_named(settings, error, message):
    with pytest.raises(error, match=message):
        AnnealerSampler(**settings).moments(oracle.random_ising(2, 2, seed=0))


def test_continuous_time_is_sent_to_ctqmc():
    with pytest.raises(ValueError, match="ctqmc"):
        AnnealerSampler().moments(oracle.random_ising(2, None, seed=0))


def test_ocean_is_imported_only_when_used():
    code = (
        "import sys, skhsn.samplers; skhsn.samplers.AnnealerSampler('dwave');"
        "sys.exit(bool({'dimod', 'dwave', 'minorminer'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
