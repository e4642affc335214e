"""What default fits of Boltzmann outputs keep, and what they leave at zero."""

import numpy as np
import pytest

from benchmarks import sweep
from experiments import teachers
from skhsn import QBM, BMp, QBMp, TransverseIsing
from skhsn.ising import Graph, tables
from skhsn.layers import Accuracy, Boltzmann, Place, QuantumBoltzmann, measurement
from skhsn.layers.sparsity import best_threshold, constrained_pairs
from skhsn.samplers import ExactSampler


def garrote(scores, t):
    return np.where(np.abs(scores) > t, scores - t**2 / scores, 0)


@pytest.mark.parametrize(("share", "size"), [(0, 0), (0.01, 6), (0.2, 4), (1, 3)])
def test_the_threshold_is_nearly_the_best_in_hindsight(share, size):
    rng = np.random.default_rng(0)
    truth = rng.normal(0, size, 20_000) * (rng.random(20_000) < share)
    scores = truth + rng.normal(size=len(truth))
    errors = [np.mean((garrote(scores, t) - truth) ** 2) for t in np.linspace(0, 5, 51)]
    found = np.mean((garrote(scores, best_threshold(scores)) - truth) ** 2)
    assert found < 1.05 * min(errors) + 0.002


def test_one_hot_groups_are_told_from_noise_and_from_a_common_factor():
    rng = np.random.default_rng(0)
    factor = rng.normal(size=(600, 20)) + rng.normal(size=(600, 1)) > 0
    rows = np.hstack([np.eye(30)[rng.integers(30, size=600)], factor, rng.random((600, 20)) < 0.1])
    graph = Graph.complete(70)
    found = constrained_pairs(graph, 2 * (rows - rows.mean(axis=0)))
    np.testing.assert_array_equal(found, np.flatnonzero(graph.second < 30))


def test_noise_couplings_are_zero_and_real_ones_keep_their_size():
    rng = np.random.default_rng(0)
    X = rng.random((1500, 40)) < np.linspace(0.5, 0.1, 40)
    X[:, 1:10:2] = X[:, 0:10:2] ^ (rng.random((1500, 5)) < 1 / (1 + np.e))  # W is 1/2
    W = np.triu(QBM(quantum=False, random_state=0).fit(X).couplings_)
    assert W[range(0, 10, 2), range(1, 10, 2)].mean() == pytest.approx(0.5, abs=0.08)
    assert np.count_nonzero(np.abs(W) > 0.02) < 25


def test_one_hot_rows_stay_one_hot_among_other_columns():
    rng = np.random.default_rng(0)
    level = rng.choice(12, 1000, p=np.arange(1, 13) / 78)
    X = np.hstack([np.eye(12)[level], rng.random((1000, 12)) < 0.5])
    rows = BMp(random_state=0).fit(X).sample(2000)
    assert (rows[:, :12].sum(axis=1) != 1).mean() < 0.08
    assert np.abs(rows.mean(axis=0) - X.mean(axis=0)).max() < 0.05


def test_a_lone_machine_gives_a_small_cluster_its_share():
    rng = np.random.default_rng(1)
    centres, is_small = rng.integers(0, 2, (2, 50)), rng.random(400) < 0.15
    X = centres[is_small.astype(int)] ^ (rng.random((400, 50)) < 0.05)
    rows = QBM(quantum=False, random_state=0).fit(X).sample(3000)
    assert ((rows != centres[1]).mean(axis=1) < 0.2).mean() == pytest.approx(
        is_small.mean(), abs=0.03
    )


def test_classical_data_get_no_quantum_field():
    teacher = TransverseIsing(np.linspace(-0.3, 0.3, 6), 0.4 * (np.eye(6, k=1) + np.eye(6, k=-1)))
    spins = ExactSampler().sample(teacher, 3000, random_state=0)
    model = QBM(early_stopping=False, random_state=0).fit(spins)
    assert model.transverse_fields_.max() < 0.3
    np.testing.assert_allclose(np.diag(model.couplings_, 1), 0.4, atol=0.08)


def shots_of_a_chain(n_qubits, gamma, n_shots):
    rng, rows = np.random.default_rng(0), tables.all_states(n_qubits)
    W = np.eye(n_qubits, k=1) + np.eye(n_qubits, k=-1)
    log_prob = TransverseIsing(rng.normal(0, 0.3, n_qubits), W, gamma).log_prob(rows)
    return rows, log_prob, rng.multinomial(n_shots, np.exp(log_prob) / np.exp(log_prob).sum())


@pytest.mark.parametrize("gamma", [0, 1])
def test_a_million_shots_show_whether_a_chain_has_a_field(gamma):
    rows, log_prob, counts = shots_of_a_chain(6, gamma, 10**6)
    model = QBM(sampler="ctqmc", connectivity=np.eye(6, k=1), random_state=2)
    found = model.fit(rows, sample_weight=counts).log_likelihood(rows)
    assert np.exp(log_prob) @ (log_prob - found) < 3e-5  # the shots' own noise gives 1e-5
    np.testing.assert_allclose(model.transverse_fields_[1:-1], gamma, atol=0.1)


def test_validation_does_not_rank_strong_fields_low():
    """Too wide for tables. A one-step anneal reads 0.2 nats low here."""
    rng, W = np.random.default_rng(0), np.eye(12, k=1) + np.eye(12, k=-1)
    truth = TransverseIsing(rng.normal(0, 0.3, 12), W, 1.0, n_slices=5)
    rows = ExactSampler().sample(truth, 2000, random_state=0)
    ranking = Accuracy(1 / 8, ranking=True)
    layer = QuantumBoltzmann(12).resolve(12, Place(False, True, 5)).build(Place(False, True, 5))
    machines = measurement.share(layer, np.zeros((1, 0)), ranking, truth.to_batch())
    seeds = rng.integers(2**64, size=len(rows), dtype=np.uint64)
    errors = machines.log_prob(rows, seeds, np.zeros((1, 1)))[0] - truth.log_prob(rows)
    assert abs(errors.mean()) < 0.1


def test_a_short_table_lets_an_unsupported_field_fade():
    X = sweep.make("uneven_clusters", 200, 12)[0]
    assert QBMp(random_state=0).fit(X).layer_parameters(X)[-1].gamma.mean() < 0.25


@pytest.mark.parametrize("seed", [5, 6])
def test_the_last_steps_carve_no_wells_from_a_few_rows(seed):
    model = QBM(quantum=False, random_state=seed)
    assert sweep.measure(model, *sweep.make("factors", 20, 100, seed), 10).gain > -1.5


@pytest.mark.parametrize(
    ("n_columns", "n_rows", "kind"),
    [
        (20, 30, "conditional"),
        (21, 839, "shared"),
        (21, 840, "conditional"),
        (91, 10**6, "conditional"),
        (92, 10**6, "shared"),
    ],
)
def test_couplings_are_conditional_where_the_rows_support_them(n_columns, n_rows, kind):
    place = Place(True, True, 1, n_rows=n_rows)
    assert Boltzmann().resolve(n_columns, place).couplings == kind


def test_a_long_table_learns_couplings_that_differ_between_its_groups():
    rng = np.random.default_rng(0)
    group = rng.random((2000, 1)) < 0.5
    first = rng.random((2000, 8)) < 0.5
    markers = group ^ (rng.random((2000, 6)) < 0.02)
    X = np.hstack([markers, first, first ^ group ^ (rng.random((2000, 8)) < 0.1)])
    auto, shared = (
        BMp(couplings=kind, random_state=0).fit(X[:1500]).score(X[1500:])
        for kind in ("auto", "shared")
    )
    assert auto > shared + 1


@pytest.fixture(scope="module")
def ring():
    teacher = teachers.ring(teachers.COUPLING)
    rows = tables.all_states(teachers.N_QUBITS)
    chance = np.exp(teacher.log_prob(rows))
    return teacher, rows, np.random.default_rng(0).multinomial(200_000, chance / chance.sum())


@pytest.mark.parametrize("richer", [{"quantum": True}, {"n_hidden": 2}])
def test_many_rows_buy_what_pairs_cannot_express(ring, richer):
    teacher, rows, counts = ring
    pairwise = {"quantum": False, "sampler": "exact", "random_state": 0}
    plain, rich = (
        teachers.divergence(teacher, QBM(**settings).fit(rows, sample_weight=counts))
        for settings in (pairwise, pairwise | richer)
    )
    assert rich < plain / 3
