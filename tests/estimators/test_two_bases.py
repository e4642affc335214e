"""Learning a Hamiltonian from shots in the Z and the X basis, and its standard errors."""

import pickle
from functools import reduce

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline

from benchmarks.thermal import chain_shots, dense_shots, dense_state
from skhsn import HSN, QBM, BMp, TransverseIsing
from skhsn.estimators.shots import Shots
from skhsn.inspection import bootstrap_transverse_fields, edges, errors, standard_errors
from skhsn.ising import Graph
from skhsn.ising.response import Coordinates, measure_response
from skhsn.layers import Gaussian, QuantumBoltzmann
from skhsn.samplers import BudgetExhausted, Context, ExactSampler, Sampler
from tests import oracle

TRUTH = oracle.random_ising(3, None, 0, field=0.3, gamma=(0.5, 1.5))
STATE = dense_state(TRUTH.b, TRUTH.W, TRUTH.gamma)
Z, X = dense_shots(STATE, 2000, np.random.default_rng(0))
PAIRS = np.triu_indices(3, 1)
EXACT = {"sampler": "exact", "n_slices": None, "random_state": 0}


def flat(b, W, gamma):
    return np.concatenate([b, W[np.triu_indices(len(b), 1)], gamma])


def learned(model):
    return flat(model.biases_, model.couplings_, model.transverse_fields_)


def flat_errors(*arguments, **options):
    found = standard_errors(*arguments, **options)
    return flat(found.b, found.W, found.gamma)


def machine(vector, n_slices):
    W = Graph.complete(3).to_dense(vector[3:6])
    return TransverseIsing(vector[:3], W, vector[6:], n_slices)


def moments(vector, n_slices=None):
    return flat(*oracle.moments(machine(vector, n_slices)))


def measured(z, x):
    return np.concatenate([np.nanmean(a, 0) for a in (z, z[:, PAIRS[0]] * z[:, PAIRS[1]], x)])


def slopes(function, vector, step=1e-3):
    moves = step * np.eye(len(vector))
    return np.array([function(vector + d) - function(vector - d) for d in moves]) / (2 * step)


@pytest.fixture(scope="module")
def model():
    return QBM(**EXACT).fit(Z, X_transverse=X)


def test_the_benchmarks_shots_follow_the_dense_state():
    np.testing.assert_allclose(np.sort(STATE.diagonal()), np.sort(oracle.probabilities(TRUTH)))
    bonds, gamma = np.array([1.2, -0.6, 0.9]), np.array([0.5, 1.4, 1.0, 0.8])
    state = dense_state(np.zeros(4), np.diag(bonds, 1) + np.diag(bonds, -1), gamma)
    turn = reduce(np.kron, [np.array([[1, 1], [1, -1]]) / 2**0.5] * 4)
    for shots in (
        chain_shots(bonds, gamma, 20_000, np.random.default_rng(0)),
        dense_shots(state, 20_000, np.random.default_rng(0)),
    ):
        for spins, basis in zip(shots, (state, turn @ state @ turn), strict=True):
            oracle.assert_drawn_from(spins[:, ::-1], basis.diagonal())


@pytest.mark.parametrize("n_slices", [None, 3])
def test_the_hessian_matches_finite_differences(n_slices):
    vector = flat(TRUTH.b, TRUTH.W, np.array([0.1, 0.8, 1.5]))
    coordinates = Coordinates(machine(vector, n_slices).to_batch(), 3)
    found = measure_response(coordinates, vector, 2**17, 16, np.random.default_rng(0))
    expected = slopes(lambda v: moments(v, n_slices), vector)
    np.testing.assert_allclose(found.hessian, expected, atol=0.04)


@pytest.mark.parametrize("n_slices", [None, 4])
def test_moments_are_matched_with_holes_and_unequal_shots(n_slices):
    rng = np.random.default_rng(0)
    z, x = (np.where(rng.random(a.shape) < 0.2, np.nan, a) for a in (Z, X[:700]))
    model = QBM(sampler="exact", n_slices=n_slices, alpha=0).fit(z, X_transverse=x)
    np.testing.assert_allclose(moments(learned(model), n_slices), measured(z, x), atol=5e-4)


@pytest.mark.parametrize("sampler", ["trotter", "ctqmc", "aux", "neal"])
def test_every_sampler_adds_little_to_the_noise_of_the_shots(sampler):
    z, x, n_slices = Z[:500], X[:500], None if sampler == "ctqmc" else 5
    model = QBM(sampler=sampler, random_state=0).fit(z, X_transverse=x)
    assert np.abs(moments(learned(model), n_slices) - measured(z, x)).max() < 1.2 / 500**0.5


def test_a_chain_of_64_is_recovered_within_its_errors():
    rng = np.random.default_rng(0)
    bonds, gamma = rng.uniform(0.5, 1.5, 63), rng.uniform(0.5, 1.5, 64)
    z, x = chain_shots(bonds, gamma, 1500, rng)
    model = QBM(sampler="ctqmc", connectivity=np.eye(64, k=1), random_state=0)
    found = standard_errors(model.fit(z, X_transverse=x), z, x)
    for miss, error in (
        (model.transverse_fields_ - gamma, found.gamma),
        (model.couplings_.diagonal(1) - bonds, found.W.diagonal(1)),
    ):
        assert 0.7 < np.sqrt(np.mean((miss / error) ** 2)) < 1.35 and np.median(error) < 0.12
    assert not np.triu(found.W, 2).any()


def test_errors_of_two_bases_match_the_dense_sandwich(model):
    inverse = np.linalg.inv(slopes(moments, learned(model)))
    covariance = np.zeros((9, 9))
    covariance[:6, :6] = np.cov(np.hstack([Z, Z[:, PAIRS[0]] * Z[:, PAIRS[1]]]).T) / len(Z)
    covariance[6:, 6:] = np.cov(X[:500].T) / 500
    expected = np.sqrt((inverse @ covariance @ inverse).diagonal())
    np.testing.assert_allclose(flat_errors(model, Z, X[:500]), expected, rtol=0.06)
    found = edges(model, Z, X_transverse=X)
    np.testing.assert_allclose(np.sort(found.weight), np.sort(model.couplings_[PAIRS]))


@pytest.mark.parametrize("tabulated", [10, 0])
def test_errors_of_one_basis_match_the_fisher_information(tabulated, monkeypatch):
    monkeypatch.setattr(errors, "_MAX_TABULATED_QUBITS", tabulated)
    classical = QBM(quantum=False, max_iter=20, random_state=0).fit(Z)
    covariance = np.cov(np.hstack([Z, Z[:, PAIRS[0]] * Z[:, PAIRS[1]]]).T)
    expected = np.sqrt(np.linalg.inv(covariance).diagonal() / len(Z))
    np.testing.assert_allclose(flat_errors(classical, Z), [*expected, 0, 0, 0], rtol=0.02)
    # Eight states cannot determine nine parameters.
    found = flat_errors(QBM(max_iter=20, random_state=0).fit(Z), Z)
    assert (found[6:] > 3).all() and (found[:6] > 0.95 * expected).all()


def test_one_basis_bounds_a_tied_gamma_as_the_dense_information_says():
    def log_prob(vector):
        return np.log(oracle.probabilities(machine(np.append(vector, [vector[-1]] * 2), None)))

    teacher = TransverseIsing([1, -0.5, 0.5], 3 * TRUTH.W, 2.0)
    rows, counts = oracle.states(3), np.round(1e7 * oracle.probabilities(teacher))
    model = QBM(tie_gamma=True, gamma=2, max_iter=1, batch_size=5000, learning_rate=0.035, **EXACT)
    model.fit(rows, sample_weight=counts)
    information = np.cov(slopes(log_prob, learned(model)[:7]), aweights=counts, ddof=0)
    expected = np.sqrt(np.linalg.inv(information)[-1, -1] / counts.sum())
    found = standard_errors(model, rows, sample_weight=counts)
    np.testing.assert_allclose(found.gamma, expected, rtol=0.02)


def test_a_pair_that_misses_an_outcome_is_unbounded_but_the_fit_is_finite():
    z = Z[(Z[:, :2] < 0).any(axis=1)]  # a blockade
    x = X * np.random.default_rng(0).choice([1, -1], X.shape, p=[0.75, 0.25])
    model = QBM(sampler="ctqmc", random_state=0).fit(z, X_transverse=x)
    assert -6 < model.couplings_[0, 1] < -1
    assert np.flatnonzero(np.isinf(flat_errors(model, z, x))).tolist() == [0, 1, 3]


def test_a_tied_gamma_matches_the_total_x():
    model = QBM(tie_gamma=True, alpha=0, **EXACT).fit(Z, X_transverse=X)
    assert np.ptp(model.transverse_fields_) == np.ptp(standard_errors(model, Z, X).gamma) == 0
    gap = moments(learned(model)) - measured(Z, X)
    np.testing.assert_allclose([*gap[:6], gap[6:].sum()], 0, atol=5e-4)
    layers = [Gaussian(1), QuantumBoltzmann(tie_gamma=True)]
    gamma = HSN(layers, max_iter=2, random_state=0).fit(Z).layer_parameters(Z[:50])[-1].gamma
    assert not np.ptp(gamma, axis=1).any() and np.ptp(gamma[:, 0])


def test_a_negative_field_is_reported_by_its_size_and_no_field_as_nearly_zero(model):
    with pytest.warns(UserWarning, match="mean X of 'x1' is below zero"):
        turned = QBM(**EXACT).fit(Z, X_transverse=X * [1, -1, 1])
    np.testing.assert_allclose(learned(turned), learned(model), atol=2e-3)
    coins = np.tile([[1], [-1]], (500, 3))[1:]
    assert QBM(**EXACT).fit(Z, X_transverse=coins).transverse_fields_.max() < 0.01


def test_counts_codings_routing_and_storage_give_the_same_machine(model):
    rows, counts = np.unique(Z, axis=0, return_counts=True)
    z, x = (pd.DataFrame(np.where(a > 0, "up", "down"), columns=[*"abc"]) for a in (rows, X))
    with config_context(enable_metadata_routing=True):
        qbm = QBM(**EXACT).set_fit_request(sample_weight=True)
        pipeline = make_pipeline(qbm).fit(z, X_transverse=x, X_val=z, sample_weight=counts)
    restored = pickle.loads(pickle.dumps(pipeline))
    np.testing.assert_allclose(learned(restored[-1]), learned(model), atol=2e-3)
    found = flat_errors(restored, z, x, sample_weight=counts)
    np.testing.assert_allclose(found, flat_errors(model, Z, X), rtol=0.06)
    assert qbm.history_.epoch[-1] == qbm.n_iter_ and qbm.n_transverse_shots_ == len(X)
    assert qbm.history_.validation[-1] == pytest.approx(qbm.score(z))
    assert qbm.set_params(max_iter=1).fit(z).n_transverse_shots_ == 0


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.tuples(*[st.integers(-1, 1)] * 3, st.integers(1, 4)), min_size=1, max_size=9))
def test_a_count_acts_as_repeated_shots(rows):
    spins, counts = np.array(rows, np.int8)[:, :3], np.array(rows)[:, 3]
    weighted, repeated = Shots.of(spins, counts), Shots.of(spins.repeat(counts, axis=0))
    graph = Graph.complete(3)
    np.testing.assert_allclose(weighted.covariance(graph), repeated.covariance(graph))
    assert (np.abs(weighted.moments(graph)[0]) <= 1).all()


class Faulty(Sampler):
    """Exact, but for a shift in z, and for an error after two calls."""

    def __init__(self, shift=0.0, error=None):
        self.shift, self.error = shift, error

    def open(self, rng, *, training):
        context, exact, calls = Context(), ExactSampler().open(rng, training=training), []

        def moments(ising, problems):
            calls.append(1)
            if self.error and len(calls) > 2:
                raise self.error
            found = exact.moments(ising, problems)
            return found._replace(z=found.z + self.shift)

        context.moments, context.exact = moments, True
        return context


def test_the_chosen_sampler_decides_the_answer():
    model = QBM(sampler=Faulty(shift=0.1), random_state=0).fit(Z, X_transverse=X)
    np.testing.assert_allclose(moments(learned(model), 5)[:3], Z.mean(axis=0) - 0.1, atol=2e-3)


def test_a_fit_that_is_cut_short_keeps_what_it_has():
    stopped = QBM(sampler=Faulty(error=KeyboardInterrupt), random_state=0)
    with pytest.raises(KeyboardInterrupt):
        stopped.fit(Z, X_transverse=X)
    with pytest.warns(ConvergenceWarning, match="after 2 steps"):
        spent = QBM(sampler=Faulty(error=BudgetExhausted), random_state=0).fit(Z, X_transverse=X)
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        short = QBM(sampler="exact", max_iter=2, random_state=0).fit(Z, X_transverse=X)
    for model in (stopped, spent, short):
        assert model.n_iter_ == 2
        np.testing.assert_allclose(moments(learned(model), 5), measured(Z, X), atol=0.01)
    with pytest.warns(ConvergenceWarning, match="limit of 0.99"):
        coarse = QBM(sampler="exact", n_slices=1, random_state=0).fit(
            Z / 1, X_transverse=np.where(np.arange(2000)[:, None] % 2, X, 1)
        )
    with pytest.warns(UserWarning, match="1 slices"):
        standard_errors(coarse, Z, X)


def test_bad_input_is_named_and_leaves_the_model_intact(model):
    apart = np.where(np.arange(len(Z))[:, None] % 2 == [0, 1, 2], np.nan, Z)
    polarised = np.where(np.arange(len(Z))[:, None] % 10, 1, Z)
    for changes, z, x, message in (
        ({"n_hidden": 1}, Z, X, "hidden qubits have none"),
        ({"quantum": False}, Z, X, "hold fixed"),
        ({"objective": "qelbo"}, Z, X, "hold fixed"),
        ({"coupling_penalty": 0.1}, Z, X, "coupling_penalty"),
        ({"tie_gamma": "yes"}, Z, X, "tie_gamma"),
        ({}, Z, X > 0, "same two values"),
        ({}, Z, X[:, :2], "X_transverse must be a table like X"),
        ({}, Z, X * [1, np.nan, 1], "no value in these columns: 'x1'"),
        ({}, apart, X, "No row of X holds .'x0', 'x1'"),
        ({}, Z.cumsum(axis=1), X, "'x1', 'x2' do not"),
        ({}, polarised, polarised, "No quantum state"),
        ({}, np.tile(Z[:20], 40), np.tile(X[:20], 40), "at most 5200"),
    ):
        refit = pickle.loads(pickle.dumps(model)).set_params(**changes)
        with pytest.raises(ValueError, match=message):
            refit.fit(z, X_transverse=x)
        np.testing.assert_array_equal(learned(refit), learned(model))
    with pytest.raises(ValueError, match="fitted without X_transverse"):
        standard_errors(QBM(max_iter=1).fit(Z), Z, X)
    with pytest.raises(TypeError, match="no single Hamiltonian"):
        standard_errors(BMp(max_iter=1).fit(Z), Z)
    with pytest.raises(ValueError, match="standard_errors"):
        bootstrap_transverse_fields(model, Z)


def test_a_qpu_is_calibrated_and_its_time_is_counted(api):
    model = QBM(sampler="dwave", random_state=0).fit(Z[:200], X_transverse=X[:200])
    assert np.abs(moments(learned(model), 5) - measured(Z[:200], X[:200])).max() < 2 / 200**0.5
    assert model.qpu_seconds_ > 0
