"""AuxSampler with anchors, against sums over every path."""

import pickle
import subprocess
import sys

import dimod
import numpy as np
import pytest
from dwave.samplers import TreeDecompositionSampler
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp
from sklearn.base import clone

from skhsn import QBMh, TransverseIsing
from skhsn.ising import Graph, IsingBatch, Problems
from skhsn.samplers import AuxSampler, BudgetExhausted, ExactSampler, TrotterSampler
from skhsn.samplers.auxiliary import anchors as aux_anchors
from skhsn.samplers.auxiliary import context as aux_context
from skhsn.samplers.auxiliary.anchors import Anchors
from skhsn.samplers.auxiliary.lines import Lines
from skhsn.samplers.auxiliary.paths import Clamped
from tests import oracle
from tests.mock_sapi import TOKEN
from tests.samplers import path_oracle
from tests.samplers.conformance import CLAMPS, Conformance, assert_moments_close, rms

CLAMP = np.array([1, -1, 1])


def assert_within_noise(sampler, ising, clamp):
    share = sampler.diagnose(ising, clamp, random_state=0)["effective_sample_size"]
    found = sampler.moments(ising, clamp, random_state=0)
    n_effective = max(share, 0.25) * sampler.n_reads
    path_oracle.assert_estimates(found, ising, clamp, n_effective, sampler.n_groups)


def ferromagnet(gamma, n_slices):
    """The paper's 5-qubit case."""
    rng = np.random.default_rng(0)
    W = np.triu(rng.uniform(0, 5, (5, 5)), 1)
    return TransverseIsing(rng.uniform(-0.5, 0.5, 5), W + W.T, gamma, n_slices)


def copies(clamp, n_copies):
    """The same problem many times over, so that their total is a mean of separate estimates."""
    clamps = np.tile(np.int8(clamp), (n_copies, 1))
    return Problems(np.zeros(n_copies, np.int64), clamps, np.full(n_copies, 1 / n_copies))


def trained_moments(sampler, batch, problems):
    with sampler.open(np.random.default_rng(0), training=True) as context:
        context.prepare(batch.graph, batch.n_slices)
        return context.moments(batch, problems), context.diagnostics()


class TestCompiled(Conformance):
    def sampler(self, n_reads):
        return AuxSampler(n_reads)


class TestNeal(Conformance):
    def sampler(self, n_reads):
        return AuxSampler(n_reads, annealer="neal", n_sweeps=48)


@pytest.mark.parametrize("n_bridge_steps", [0, 4])
@pytest.mark.parametrize(
    ("n_slices", "n_anchors", "n_groups"),
    [(2, 3, None), (4, 3, 1), (6, 1, None), (6, 3, None), (8, 2, 1), (8, 3, 1), (7, 3, 2)],
)
def test_moments_match_the_sum_over_paths(n_slices, n_anchors, n_groups, n_bridge_steps):
    ising = oracle.random_ising(3, n_slices, seed=4, coupling=0.8, gamma=(1, 4))
    sampler = AuxSampler(
        40_000, n_groups=n_groups, n_anchors=n_anchors, n_bridge_steps=n_bridge_steps, n_sweeps=8
    )
    assert_within_noise(sampler, ising, CLAMP)


@pytest.mark.parametrize("n_groups", [None, 1, 2])
def test_an_annealers_own_reads_are_right(n_groups):
    ising = oracle.random_ising(3, 7, seed=4, coupling=0.8, gamma=(1, 4))
    sampler = AuxSampler(4000, n_groups=n_groups, annealer="neal", n_bridge_steps=0, n_sweeps=48)
    assert_within_noise(sampler, ising, CLAMP)
    acceptance = sampler.diagnose(ising, CLAMP, random_state=0)["acceptance_rate"]
    assert acceptance < 0.99 if n_groups == 1 else acceptance == 1


@pytest.mark.parametrize("annealer", [TreeDecompositionSampler(), dimod.ExactSolver()])
def test_any_dimod_sampler_can_read_the_anchors(annealer):
    ising = oracle.random_ising(3, 6, seed=4)
    assert_within_noise(AuxSampler(4000, annealer=annealer, n_bridge_steps=0), ising, CLAMP)


@pytest.mark.parametrize("n_groups", [None, 1])
def test_the_anchor_energy_sums_out_the_other_slices(n_groups):
    ising = oracle.random_ising(2, 8, seed=5, coupling=1.0)
    clamp, sites, span = CLAMP[:2], [2, 4, 6], 2
    clamped = Clamped.from_problems(ising.to_batch(), copies(clamp, 1))
    lines = Lines.from_clamped(clamped, n_groups, np.arange(1)).recentred()
    energy = Anchors(lines, 8, 3).energy(np.arange(1))

    paths = path_oracle.all_paths(ising, clamp, n_groups)
    flips = paths != clamp[:, None]
    overlap = (flips[..., 1:] - lines.centre[0, ..., 0]).prod(1)
    moved = span * overlap[:, np.subtract(sites, 1)].sum(1) - overlap.sum(1)
    log_weights = path_oracle.log_weights(ising, paths) + clamped.coupling[0, 0] * moved
    bits, pattern = np.unique(flips[..., sites].reshape(-1, 6), axis=0, return_inverse=True)
    summed = [logsumexp(log_weights[pattern.ravel() == index]) for index in range(len(bits))]
    assert np.ptp(energy.evaluate(bits[None])[0] + summed) < 1e-4


def test_the_anchor_energy_does_not_grow_with_slices():
    with AuxSampler().open(np.random.default_rng(0), training=False) as context:
        for n_slices in (4, 64, 1024):
            batch = oracle.random_ising(8, n_slices, seed=0).to_batch()
            graph = context.encoding.bit_graph(
                Clamped.from_problems(batch, copies(CLAMPS["clamped"], 1))
            )
            assert (graph.n_qubits, graph.n_edges) == (3 * 8, 3 * 28 + 2 * 8)


@pytest.mark.parametrize("n_slices", [5, 8, 64])
def test_weights_are_even_and_errors_small_on_eight_qubits(n_slices):
    ising = oracle.random_ising(8, n_slices, seed=6, batch=(4,), field=1, gamma=(0.5, 2))
    clamp = np.random.default_rng(0).choice([-1, 1], (4, 8))
    assert_moments_close(
        AuxSampler().moments(ising, clamp, random_state=0), ExactSampler().moments(ising, clamp)
    )
    figures = AuxSampler().diagnose(ising, clamp, random_state=0)
    assert 0.9 <= figures["effective_sample_size"] < 1
    assert (figures["acceptance_rate"], figures["retry_rate"]) == (1, 0)


@pytest.mark.parametrize(("gamma", "n_slices"), [(0.5, 4), (4, 4), (2, 16), (4, 64)])
def test_a_strong_ferromagnet_shows_both_of_its_modes(gamma, n_slices):
    ising, clamp = ferromagnet(gamma, n_slices), [[1, 1, -1, -1, 1], [-1, 1, -1, 1, -1]]
    assert AuxSampler().diagnose(ising, clamp, random_state=0)["effective_sample_size"] > 0.05
    found = AuxSampler(4000).moments(ising, clamp, random_state=0)
    assert_moments_close(found, ExactSampler().moments(ising, clamp))


@given(
    b=st.lists(st.sampled_from([-300, -12, -1, 0, 0.3, 6, 300]), min_size=2, max_size=2),
    gamma=st.lists(st.sampled_from([0, 1e-12, 1e-3, 0.5, 3, 60]), min_size=2, max_size=2),
    coupling=st.sampled_from([-4, -0.5, 0, 1, 4]),
    n_slices=st.integers(2, 7),
    n_groups=st.sampled_from([None, 1, 2, 9]),
    n_anchors=st.integers(1, 4),
)
@settings(max_examples=150, derandomize=True, deadline=None)
def test_extreme_machines(b, gamma, coupling, n_slices, n_groups, n_anchors):
    ising = TransverseIsing(b, [[0, coupling], [coupling, 0]], gamma, n_slices)
    assert_within_noise(AuxSampler(1000, n_groups=n_groups, n_anchors=n_anchors), ising, CLAMP[:2])


def test_no_transverse_field_keeps_the_clamp_whatever_pulls_on_it():
    ising = oracle.random_ising(3, 5, seed=0, field=1e4, coupling=100, gamma=(0, 0))
    z, zz, x = AuxSampler().moments(ising, CLAMP, random_state=0)
    np.testing.assert_array_equal(z, CLAMP)
    np.testing.assert_array_equal(zz, np.outer(CLAMP, CLAMP) - np.eye(3))
    np.testing.assert_array_equal(x, 0)


def test_one_qubit_on_the_most_slices():
    ising = TransverseIsing([0.7], [[0]], 1.5, n_slices=1024)
    found = AuxSampler(4000).moments(ising, [-1], random_state=0)
    for value, exact in zip(found, oracle.moments(ising, np.array([-1])), strict=True):
        np.testing.assert_allclose(value, exact, atol=5 / np.sqrt(4000))


def test_a_wide_sparse_graph_with_shared_couplings():
    pair, n_pairs = oracle.random_ising(2, 5, seed=7), 500
    graph = Graph(2 * n_pairs, np.arange(n_pairs) * 2, np.arange(n_pairs) * 2 + 1)
    b, gamma = (np.tile(part, (1, n_pairs)) for part in (pair.b, pair.gamma))
    batch = IsingBatch(graph, b, np.full((1, n_pairs), pair.W[0, 1]), gamma, 5, 0 * b[0])
    (z, zz, x), _ = trained_moments(AuxSampler(), batch, copies(np.tile(CLAMP[:2], n_pairs), 2))
    found = (z.reshape(-1, 2).mean(0), zz.mean() * (1 - np.eye(2)), x.reshape(-1, 2).mean(0))
    path_oracle.assert_estimates(found, pair, CLAMP[:2], n_effective=2 * 8 * n_pairs)


def test_pieces_add_up(monkeypatch):
    monkeypatch.setattr(aux_context, "_VALUES_PER_PIECE", 1)
    monkeypatch.setattr(aux_anchors, "_TERMS_PER_CALL", 1)
    ising = oracle.random_ising(3, 5, seed=8, batch=(3,))
    found = AuxSampler(4000).moments(ising, CLAMP, random_state=0)
    assert_moments_close(found, ExactSampler().moments(ising, CLAMP))


@pytest.mark.parametrize(("n_slices", "clamp"), [(1, CLAMP), (5, None), (5, [1, 0, -1])])
def test_other_problems_take_the_trotter_path(n_slices, clamp):
    ising = oracle.random_ising(3, n_slices, seed=9)
    np.testing.assert_equal(
        AuxSampler(64).moments(ising, clamp, 0), TrotterSampler(64).moments(ising, clamp, 0)
    )
    with pytest.raises(ValueError, match="every qubit clamped"):
        AuxSampler().diagnose(ising, [0, 0, 0] if clamp is None else clamp)


def test_the_seed_fixes_the_result():
    ising = oracle.random_ising(3, 5, seed=9)
    first, again, other = (AuxSampler(64).moments(ising, CLAMP, seed).z for seed in (0, 0, 1))
    assert (first == again).all() and (first != other).any()


def test_one_read_does_not_discard_the_weights():
    ising = oracle.random_ising(3, 6, seed=4, coupling=0.8, gamma=(1, 4))
    sampler = AuxSampler(1, n_anchors=1, n_bridge_steps=0)
    found, figures = trained_moments(sampler, ising.to_batch(), copies(CLAMP, 4000))
    exact = ExactSampler().moments(ising, CLAMP)
    assert figures["effective_sample_size"] < 0.8  # so the weights matter here
    assert rms(found.zz[0] - exact.zz[np.triu_indices(3, 1)]) < 0.01


def test_poor_weights_are_drawn_again_in_training():
    ising, clamp = ferromagnet(4, 5), [1, 1, -1, -1, 1]
    found, figures = trained_moments(AuxSampler(), ising.to_batch(), copies(clamp, 1000))
    assert figures["retry_rate"] > 0.5 and figures["min_effective_sample_size"] < 0.5
    np.testing.assert_allclose(found.z[0], ExactSampler().moments(ising, clamp).z, atol=0.03)


def test_weights_that_stay_degenerate_raise():
    ising, clamp = oracle.random_ising(24, 8, seed=0, coupling=30, gamma=(2, 4)), np.ones(24)
    sampler = AuxSampler(16, n_sweeps=1, n_bridge_steps=0)
    assert sampler.diagnose(ising, clamp, random_state=0)["retry_rate"] == 1
    with pytest.raises(RuntimeError, match="24 qubits.*too degenerate.*Raise n_anchors"):
        sampler.moments(ising, clamp, random_state=0)


def test_a_qpu_reads_the_anchors_of_more_slices_than_it_could_hold(api):
    ising = oracle.random_ising(3, 1024, seed=4)
    sampler = AuxSampler(2000, annealer="dwave", n_bridge_steps=0)
    found = sampler.moments(ising, CLAMP, random_state=0)
    assert_moments_close(found, ExactSampler().moments(ising, CLAMP))
    with pytest.raises(ValueError, match="qubits"):
        sampler.moments(ising, random_state=0)


def test_one_qpu_budget_covers_both_phases(api):
    batch = oracle.random_ising(3, 5, seed=4).to_batch()
    sampler = AuxSampler(annealer="dwave", max_qpu_seconds=0.5)
    with sampler.open(np.random.default_rng(0), training=True) as context:
        context.prepare(batch.graph, 5)
        assert api.qpu_seconds == 0
        with pytest.raises(BudgetExhausted):
            for _ in range(100):
                context.contrast(batch, copies(CLAMP, 2))
        figures = context.diagnostics()
    assert figures["qpu_seconds"] == pytest.approx(api.qpu_seconds)
    assert 0.4 < api.qpu_seconds <= 0.5 and figures["effective_sample_size"] > 0.9


@pytest.mark.parametrize("settings", [{}, {"n_groups": 1}, {"annealer": "neal"}])
def test_an_estimator_keeps_the_diagnostics(settings):
    X = np.random.default_rng(0).integers(2, size=(40, 4))
    model = QBMh(latent_qubits=(2,), sampler=AuxSampler(**settings), max_iter=3, random_state=0)
    figures = model.fit(X).sampler_diagnostics_
    assert 0.9 < figures["effective_sample_size"] <= figures["acceptance_rate"] + 1e-6


def test_a_live_qpu_clones_and_pickles_without_its_token(api):
    from dwave.system import DWaveSampler

    with DWaveSampler(endpoint=api.environment["DWAVE_API_ENDPOINT"], token=TOKEN) as qpu:
        sampler = clone(AuxSampler(annealer=qpu))
        assert sampler.annealer is qpu
        assert TOKEN.encode() not in pickle.dumps(sampler) + repr(sampler).encode()


def test_ocean_is_not_imported_without_an_annealer():
    code = "import sys, skhsn.samplers; sys.exit('dimod' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_continuous_time_is_refused():
    with pytest.raises(ValueError, match="ctqmc"):
        AuxSampler().moments(oracle.random_ising(3, None, seed=0), CLAMP)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_reads", 0),
        ("n_reads", 1.5),
        ("encoding", "bits"),
        ("n_groups", 0),
        ("annealer", "qpu"),
        ("annealer", 3),
        ("n_anchors", 0),
        ("n_bridge_steps", -1),
        ("n_sweeps", True),
        ("offset", -1),
        ("penalty", np.inf),
        ("max_qpu_seconds", -1),
    ],
)
def test_bad_settings_are_named(name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        AuxSampler(**{name: value}).moments(oracle.random_ising(3, 5, seed=0), CLAMP)
