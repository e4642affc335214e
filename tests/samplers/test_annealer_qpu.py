"""The real DWaveSampler against a loopback Solver API: are the answers right?"""

import minorminer
import numpy as np
import pytest
from dwave.cloud.exceptions import SolverFailureError
from dwave.system import DWaveSampler
from dwave.system.coupling_groups import coupling_groups
from dwave.system.testing import MockDWaveSampler

from skhsn import TransverseIsing
from skhsn.ising import Graph, Problems
from skhsn.samplers import AnnealerSampler, ExactSampler
from skhsn.samplers.annealer.embedding import Chip
from skhsn.samplers.annealer.lattice import Lattice
from tests import mock_sapi, oracle
from tests.imperfect_chip import ImperfectChip
from tests.samplers.conformance import Conformance, assert_moments_close
from tests.samplers.test_annealer import assert_moments_within_noise


def unpolished(n_reads=4000, **settings):
    return AnnealerSampler("dwave", n_reads, polish=False, **settings)


def free_problems(n_machines, n_qubits):
    clamp = np.zeros((n_machines, n_qubits), np.int8)
    return Problems(np.arange(n_machines), clamp, np.ones(n_machines))


def moments_and_diagnostics(sampler, ising):
    with sampler.open(np.random.default_rng(0), training=False) as context:
        batch = ising.to_batch()
        z, zz, x = moments = context.moments(batch, free_problems(1, ising.n_qubits))
        return moments._make([z[0], batch.graph.to_dense(zz[0]), x[0]]), context.diagnostics()


def test_the_mock_chip_is_thermal():
    rng = np.random.default_rng(0)
    fields, couplings = rng.normal(0, 0.5, 4), np.array([3.0, -1.0, 0.3, -0.2, 0.7])
    first, second = np.array([0, 1, 2, 0, 1]), np.array([1, 2, 3, 3, 3])
    states = oracle.states(4)
    weights = np.exp(states @ fields + states[:, first] * states[:, second] @ couplings)
    reads = mock_sapi.thermal_reads(fields, first, second, couplings, 10_000, rng)
    oracle.assert_drawn_from(reads, weights / weights.sum())


@pytest.mark.usefixtures("api")
class TestOwnReadsOfTheQPU(Conformance):
    def sampler(self, n_reads):
        return unpolished(n_reads)


def test_polished_reads_on_a_colder_zephyr_chip(start_api):
    start_api(topology="zephyr", size=3, beta=8.7)
    ising = oracle.random_ising(4, 5, seed=11)
    found, figures = moments_and_diagnostics(AnnealerSampler("dwave", 4000), ising)
    assert_moments_within_noise(found, ising, None, 4000)
    assert figures["effective_beta"] == pytest.approx(8.7, rel=0.03)
    assert figures["chain_strength"] == 4  # nothing calls for another


def test_temperature_is_that_of_the_embedded_problem(start_api):
    start_api(beta=8.0, coupled_beta=5.0)
    ising = oracle.random_ising(3, 5, seed=12)
    found, figures = moments_and_diagnostics(unpolished(), ising)
    assert_moments_within_noise(found, ising, None, 4000)
    assert figures["effective_beta"] == pytest.approx(5.0, rel=0.03)


def test_a_drift_in_temperature_is_followed(api):
    batch = oracle.random_ising(3, 5, seed=12).to_batch()
    with unpolished(2000).open(np.random.default_rng(0), training=True) as context:
        context.moments(batch, free_problems(1, 3))
        api.beta = 6.0
        for _ in range(12):
            context.moments(batch, free_problems(1, 3))
        assert context.diagnostics()["effective_beta"] == pytest.approx(6.0, rel=0.04)


def test_broken_chains_are_dropped_per_problem(api):
    ising = oracle.random_ising(5, 3, seed=13)
    found, figures = moments_and_diagnostics(unpolished(chain_strength=1.5), ising)
    assert_moments_within_noise(found, ising, None, 4000)
    # With a dozen copies on the chip, hardly one whole read would be free of breaks.
    assert 0.15 < figures["broken_fraction"] < 0.7


def test_no_intact_read_is_an_error(api):
    ising = oracle.random_ising(8, 5, seed=13)
    with pytest.raises(RuntimeError, match="chain_strength"):
        unpolished(1, chain_strength=0.01).moments(ising, random_state=0)


def test_spin_reversal_cancels_a_biased_chip(start_api):
    start_api(field_offset=0.03)  # unreversed, it would give every spin a mean of -0.13
    ising = TransverseIsing(np.zeros((1000, 1)), [[0.0]], n_slices=1)
    assert abs(unpolished(10).moments(ising, random_state=0).z.mean()) < 5 / np.sqrt(10_000)


@pytest.mark.parametrize(
    "limits",
    [
        {"h_range": [-0.1, 0.1]},
        {"j_range": [-0.2, 0.2], "extended_j_range": [-0.2, 0.2]},
        {"per_qubit_coupling_range": [-0.5, 0.4]},
    ],
    ids=lambda limits: next(iter(limits)),
)
def test_terms_beyond_the_solvers_range_are_still_right(start_api, limits):
    start_api(**limits)
    ising = TransverseIsing([2.4, -0.3], [[0, 0.8], [0.8, 0]], [0.1, 1.0], n_slices=2)
    found, figures = moments_and_diagnostics(unpolished(), ising)
    assert_moments_within_noise(found, ising, None, 4000)
    assert figures["out_of_range_fraction"] > 0


@pytest.mark.parametrize(
    "limits", [{"num_reads_range": [1, 7]}, {"problem_run_duration_range": [0, 18_000]}]
)
def test_reads_are_split_to_fit_the_solvers_limits(start_api, limits):
    api = start_api(**limits)
    ising = oracle.random_ising(3, 5, seed=14)
    spins = unpolished().sample(ising, 1000, random_state=0)
    oracle.assert_drawn_from(spins, oracle.probabilities(ising))
    assert max(params["num_reads"] for params in api.submitted) <= 11


@pytest.mark.parametrize("n_slices", [1, 2])
def test_few_slices_and_vanishing_gamma(api, n_slices):
    base = oracle.random_ising(3, n_slices, seed=7)
    ising = TransverseIsing(base.b, base.W, [0.0, 1e-9, 1.5], n_slices)
    clamps = np.array([[0, 0, 0], [1, 0, 0], [1, -1, 1]])
    found = unpolished().moments(ising, clamps, random_state=0)
    for row, clamp in enumerate(clamps):
        assert_moments_within_noise([part[row] for part in found], ising, clamp, 4000)


def test_clamped_and_free_problems_share_a_job(api):
    batch = oracle.random_ising(3, 5, seed=15, batch=(4,)).to_batch()
    problems = Problems(np.arange(4), np.ones((4, 3), np.int8), np.ones(4))
    settings = AnnealerSampler("dwave", annealer_params={"annealing_time": 50})
    with settings.open(np.random.default_rng(0), training=True) as context:
        context.contrast(batch, problems)
        n_before = len(api.submitted)
        context.contrast(batch, problems)
        assert context.diagnostics()["qpu_seconds"] == pytest.approx(api.qpu_seconds)
    assert len(api.submitted) == n_before + 1
    assert all(not job["auto_scale"] and job["annealing_time"] == 50 for job in api.submitted)


@pytest.mark.parametrize("n_slices", [1, 3])
def test_a_step_takes_one_job_and_stays_unbiased(api, n_slices):
    rng, n_rows, n_steps = np.random.default_rng(17), 300, 25
    batch = oracle.random_ising(3, n_slices, seed=17).to_batch().take(np.zeros(n_rows, int))
    clamp = rng.choice([-1, 1], (n_rows, 3)).astype(np.int8)
    weight = np.exp(clamp[:, 0] + rng.normal(size=n_rows))  # ignoring these would show in z
    problems = Problems(np.arange(n_rows), clamp, weight / weight.sum())
    with ExactSampler().open(rng, training=True) as context:
        exact = np.hstack([part.sum(axis=0) for part in context.contrast(batch, problems)])
    with AnnealerSampler("dwave").open(rng, training=True) as context:
        context.contrast(batch, problems)
        n_before = len(api.submitted)
        steps = [context.contrast(batch, problems) for _ in range(n_steps)]
    assert len(api.submitted) == n_before + n_steps
    found = np.array([np.hstack([part.sum(axis=0) for part in step]) for step in steps])
    error = found.std(axis=0, ddof=1) / np.sqrt(n_steps)
    np.testing.assert_array_less(np.abs(found.mean(axis=0) - exact), 5 * error + 1e-9)


def test_more_problems_than_fit_on_the_chip(api):
    ising = oracle.random_ising(3, 5, seed=16, batch=(40,))
    clamps = np.random.default_rng(0).choice([-1, 1], (3, 40, 3)) * [[[1]], [[1]], [[0]]]
    found = unpolished(200).moments(ising, clamps, random_state=0)
    noise = 1 / np.sqrt(200)
    assert_moments_close(found, ExactSampler().moments(ising, clamps), z=noise, x=2 * noise)


def test_a_classical_clamped_machine_costs_nothing(api):
    found = unpolished().moments(oracle.random_ising(3, 1, seed=0), [1, -1, 1])
    np.testing.assert_allclose(found.z, [1, -1, 1])
    assert not api.submitted


def test_slots_are_disjoint_embeddings_and_are_found_once():
    graph = ImperfectChip(size=6)
    chip, lattice = Chip.of(graph), Lattice.of(Graph.complete(8), 5)
    whole, inner = chip.layout(lattice, 0), chip.layout(lattice, 8)
    assert 4 <= len(whole.slots) < len(inner.slots)
    qubits = np.concatenate([slot.qubits for slot in whole.slots])
    assert len(set(qubits)) == len(qubits)
    assert Chip.of(graph).layout(Lattice.of(Graph(8, *np.triu_indices(8, 1)), 5), 0) is whole


def test_a_dense_classical_layer_has_short_chains_and_several_slots():
    chip = Chip.of(ImperfectChip(size=16))
    layout = chip.layout(Lattice.of(Graph.complete(64), 1), 0)
    qubits = np.concatenate([slot.qubits for slot in layout.slots])
    assert layout.slots[0].chain_lengths.max() <= 7
    assert len(layout.slots) >= 3 and len(set(qubits)) == len(qubits)


@pytest.mark.parametrize("topology", ["chimera", "pegasus", "zephyr"])
@pytest.mark.parametrize("n_qubits", [1, 8, 9])
def test_cliques_of_any_size_embed_in_every_topology(topology, n_qubits):
    chip = Chip.of(MockDWaveSampler(topology_type=topology))
    for slot in chip.layout(Lattice.of(Graph.complete(n_qubits), 1), 0).slots:
        spin = np.repeat(np.arange(n_qubits), slot.chain_lengths)
        joined = np.sort(spin[slot.bond_couplers], axis=1)
        np.testing.assert_array_equal(joined.T, np.triu_indices(n_qubits, 1))
        assert len(slot.chain_couplers) >= len(slot.qubits) - n_qubits


def test_a_search_is_bounded_by_counts_and_not_by_the_clock(monkeypatch):
    searches = []

    def fail(source, target, **settings):
        searches.append(settings)
        return {}

    monkeypatch.setattr(minorminer, "find_embedding", fail)
    for n_qubits in (32, 64):
        with pytest.raises(ValueError, match="too large"):
            Chip.of(ImperfectChip(size=16)).check(Lattice.of(Graph.complete(n_qubits), 5))
    (search,) = searches  # the wider layer is refused at once
    assert search["timeout"] > 1e6 and search["tries"] * search["inner_rounds"] < 20


def test_a_zephyr_chips_limit_on_groups_of_couplers_is_respected(start_api):
    start_api(topology="zephyr", size=2, per_group_coupling_range=[-0.3, 0.25])
    with DWaveSampler() as qpu:
        sides = [group for group in coupling_groups(qpu.to_networkx_graph()) if len(group) > 1]
        assert sides[0][0][1] == sides[1][0][1]  # of one qubit
        qpu.sample_ising({}, {sides[0][0]: 0.2, sides[1][0]: 0.2}, auto_scale=False).resolve()
        with pytest.raises(SolverFailureError, match="out of range"):
            qpu.sample_ising({}, {sides[0][0]: 0.2, sides[0][1]: 0.2}, auto_scale=False).resolve()
    ising = TransverseIsing([0.4, -0.3], [[0, 0.8], [0.8, 0]], [0.3, 1.0], n_slices=2)
    found, figures = moments_and_diagnostics(unpolished(), ising)
    assert_moments_within_noise(found, ising, None, 4000)
    assert figures["out_of_range_fraction"] > 0


def test_a_layer_too_large_is_refused_before_any_job(start_api):
    api = start_api(size=2)
    for n_qubits, n_slices in ((64, 5), (16, 1)):  # too many spins; too dense
        with pytest.raises(ValueError, match="too large to embed"):
            unpolished().moments(oracle.random_ising(n_qubits, n_slices, seed=0))
    assert not api.submitted
