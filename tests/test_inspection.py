import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from scipy import sparse
from scipy.special import logsumexp
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skhsn import QBM, VAE, BMp, ConditionalHSN, QBMh, QVAEh, TransverseIsing
from skhsn.datasets import make_prototypes
from skhsn.estimators.base import Inside
from skhsn.inspection import (
    bootstrap_transverse_fields,
    couplings,
    likelihood_bounds,
    sample_statistics,
    transverse_fields,
    trotter_distance,
)
from skhsn.samplers import AnnealerSampler, AuxSampler, ExactSampler
from tests import oracle

QUICK = {"max_iter": 30, "random_state": 0}
NAMES = ["a", "b", "c", "d"]


@pytest.fixture(scope="module")
def X():
    return pd.DataFrame(
        make_prototypes(80, n_features=4, n_prototypes=2, random_state=0), None, NAMES
    )


@pytest.fixture(scope="module")
def inputs():
    return np.random.default_rng(0).normal(size=(80, 2))


@pytest.fixture(scope="module")
def hierarchy(X):
    return QBMh(latent_qubits=(3,), gamma=1.5, **QUICK).fit(X)


@pytest.fixture(scope="module")
def machine(X):
    return QBM(n_hidden=1, gamma=1.5, n_slices=3, **QUICK).fit(X)


@pytest.fixture(scope="module")
def conditional(inputs, X):
    return ConditionalHSN(**QUICK).fit(inputs, X)


def hamiltonian(model, n_slices):
    return TransverseIsing(model.biases_, model.couplings_, model.transverse_fields_, n_slices)


def test_fields_are_named_per_layer(hierarchy, X):
    parameters = hierarchy.layer_parameters(X)
    for layer, index, names in ((None, 2, NAMES), (-2, 1, ["z1_0", "z1_1", "z1_2"])):
        fields = transverse_fields(hierarchy, X, layer=layer)
        assert (fields.layer, fields.names.tolist(), fields.initial) == (index, names, 1.5)
        np.testing.assert_array_equal(fields.gamma, parameters[index].gamma)


def test_names_of_hidden_qubits_targets_and_pipelines(machine, conditional, inputs, X):
    assert transverse_fields(machine, X).names.tolist() == [*NAMES, "hidden0"]
    assert transverse_fields(conditional, inputs).names.tolist() == NAMES
    scaler = StandardScaler().set_output(transform="pandas")
    pipeline = make_pipeline(scaler, QBM(**QUICK)).fit(X)
    assert couplings(pipeline, X).names.tolist() == NAMES
    continuous = QVAEh(max_iter=2, random_state=0).fit(inputs)
    assert transverse_fields(continuous, inputs).layer == 1


def test_slice_coupling_gives_the_classical_ring_the_qubits_marginal(machine, X):
    fields, slices = transverse_fields(machine, X), oracle.states(3)
    agreement = (slices * np.roll(slices, 1, axis=1)).sum(axis=1)
    for gamma, coupling in zip(fields.gamma[0], fields.slice_coupling[0], strict=True):
        weight = np.exp(coupling * agreement + 0.7 * slices.mean(axis=1))
        expected = oracle.probabilities(TransverseIsing([0.7], [[0]], gamma, 3))[0]
        assert weight[slices[:, 0] == 1].sum() / weight.sum() == pytest.approx(expected)


def test_continuous_time_has_no_slices(X):
    model = QBM(sampler="exact", n_slices=None, max_iter=2).fit(X)
    assert transverse_fields(model, X).slice_coupling is None
    assert trotter_distance(model, X) == 0


def test_couplings_summarise_the_rows(hierarchy, machine, X):
    found, W = couplings(hierarchy, X), hierarchy.layer_parameters(X)[-1].W
    np.testing.assert_allclose([found.mean, found.std], [W.mean(axis=0), W.std(axis=0)])
    shared = couplings(machine, X)
    np.testing.assert_allclose(shared.mean, machine.couplings_)
    assert not shared.std.any()


def test_trotter_distance_matches_dense_matrices(hierarchy, machine, X):
    def distance(b, W, gamma, n_slices):
        p, q = (oracle.probabilities(TransverseIsing(b, W, gamma, T)) for T in (n_slices, None))
        return np.abs(p - q).sum() / 2

    expected = distance(machine.biases_, machine.couplings_, machine.transverse_fields_, 3)
    assert expected > 1e-3
    assert trotter_distance(machine, X) == pytest.approx(expected, rel=1e-5)
    rows = hierarchy.layer_parameters(X[:6])[-1]
    each = [distance(*row, 5) for row in zip(rows.b, rows.W, rows.gamma, strict=True)]
    assert trotter_distance(hierarchy, X[:6]) == pytest.approx(np.mean(each), rel=1e-5)
    assert trotter_distance(hierarchy, X[:6], max_rows=1) == pytest.approx(each[0], rel=1e-5)


def test_bounds_meet_where_the_likelihood_is_exact(machine, conditional, inputs, X):
    for model, data in ((machine, [X]), (conditional, [inputs, X])):
        for bound in likelihood_bounds(model, *data):
            np.testing.assert_allclose(bound, model.log_likelihood(*data))


def test_bounds_of_a_wide_machine_are_near_its_enumerated_likelihood():
    X = make_prototypes(200, n_features=18, n_prototypes=3, random_state=0)
    model = QBM(quantum=False, **QUICK).fit(X)

    def log_weight(spins):
        return spins @ model.biases_ + (spins @ model.couplings_ * spins).sum(axis=1) / 2

    exact = log_weight(2 * X - 1).mean() - logsumexp(log_weight(oracle.states(18)))
    conservative, optimistic = likelihood_bounds(model, X)
    np.testing.assert_array_equal(conservative, model.log_likelihood(X))
    assert not np.allclose(conservative, optimistic)
    np.testing.assert_allclose([conservative.mean(), optimistic.mean()], exact, atol=0.15)
    with pytest.raises(ValueError, match="at most 12 qubits"):
        trotter_distance(QBM(max_iter=1).fit(X), X)


def test_statistics_match_pandas_and_the_enumerated_model(machine, X):
    holed = X.astype(float).mask(np.random.default_rng(0).random(X.shape) < 0.2)
    found = sample_statistics(machine, holed, n_samples=20_000, random_state=0)
    spins = 2 * holed - 1
    observed = spins.notna().astype(int)
    counts = observed.T @ observed
    np.testing.assert_allclose(found.data.mean, spins.mean())
    np.testing.assert_allclose(found.data.covariance, spins.cov() * (counts - 1) / counts)
    states, p = oracle.states(5)[:, :4], oracle.probabilities(hamiltonian(machine, 3))
    error = 5 / 20_000**0.5
    np.testing.assert_allclose(found.samples.mean, p @ states, atol=error)
    np.testing.assert_allclose(
        found.samples.covariance, np.cov(states.T, aweights=p, ddof=0), atol=error
    )
    assert found.names.tolist() == NAMES


def test_statistics_of_continuous_and_conditional_models(conditional, inputs, X):
    found = sample_statistics(VAE(**QUICK).fit(100 * inputs), 100 * inputs, random_state=0)
    np.testing.assert_allclose(found.data.covariance, np.corrcoef(inputs.T))
    found = sample_statistics(conditional, inputs, X, n_samples=4000, random_state=0)
    expected = 2 * conditional.predict(inputs).mean(axis=0) - 1
    np.testing.assert_allclose(found.samples.mean, expected, atol=5 / 4000**0.5)


def test_no_bootstrap_row_is_on_both_sides(monkeypatch):
    X = np.random.default_rng(0).normal(size=(60, 3))
    model, refit, sides = QBM(max_iter=1).fit(X), Inside.refit, []

    def recording_refit(self, train, held_out, **changes):
        sides.append((train[0][:, 0], held_out[0][:, 0]))
        return refit(self, train, held_out, **changes)

    monkeypatch.setattr(Inside, "refit", recording_refit)
    bootstrap_transverse_fields(model, X, n_refits=3, random_state=0)
    assert len({tuple(train) for train, _ in sides}) == 3
    for train, held_out in sides:
        assert len(train) == 60 > len(set(train))
        assert set(held_out) == set(X[:, 0]) - set(train)


def test_bootstrap_is_repeatable_and_leaves_the_model_alone(machine, X):
    before = machine.transverse_fields_
    serial = bootstrap_transverse_fields(machine, X, n_refits=4, random_state=0)
    with parallel_config("threading"):
        parallel = bootstrap_transverse_fields(machine, X, n_refits=4, n_jobs=2, random_state=0)
    np.testing.assert_array_equal(serial.refits, parallel.refits)
    np.testing.assert_array_equal(machine.transverse_fields_, before)
    assert serial.refits.shape == (4, 5)
    assert (serial.interval[0] < serial.interval[1]).all()


def test_bootstrap_takes_targets_lists_and_sparse_rows(conditional, inputs, X):
    plain = QBM(max_iter=2).fit(X.to_numpy())
    for model, data in (
        (conditional, [inputs, X]),
        (plain, [sparse.coo_array(X.to_numpy())]),
        (plain, [X.to_numpy()[:2].tolist()]),
    ):
        assert bootstrap_transverse_fields(model, *data, n_refits=2).refits.shape == (2, 4)


@pytest.mark.parametrize(
    "sampler", ["dwave", AnnealerSampler("dwave:chip"), AuxSampler(annealer="dwave")]
)
def test_bootstrap_spends_no_qpu_time_unasked(sampler, X):
    model = QBM(max_iter=2).fit(X).set_params(sampler=sampler)
    with pytest.raises(ValueError, match="QPU"):
        bootstrap_transverse_fields(model, X)
    assert (
        len(bootstrap_transverse_fields(model, X, n_refits=2, sampler=ExactSampler()).refits) == 2
    )


def test_bad_input_is_named(hierarchy, conditional, inputs, X):
    cases = [
        (TypeError, "PCA", lambda: couplings(PCA().fit(X), X)),
        (NotFittedError, "QBM", lambda: likelihood_bounds(QBM(), X)),
        (ValueError, "no Quantum", lambda: transverse_fields(BMp(max_iter=1).fit(X), X)),
        (ValueError, r"at \[1, 2\]", lambda: transverse_fields(hierarchy, X, layer=0)),
        (ValueError, "layer", lambda: couplings(hierarchy, X, layer=3)),
        (TypeError, "layer", lambda: couplings(hierarchy, X, layer="last")),
        (ValueError, "feature names", lambda: couplings(hierarchy, X[NAMES[::-1]])),
        (ValueError, "max_rows", lambda: trotter_distance(hierarchy, X, max_rows=0)),
        (ValueError, "n_samples", lambda: sample_statistics(hierarchy, X, n_samples=0)),
        (ValueError, "n_refits", lambda: bootstrap_transverse_fields(hierarchy, X, n_refits=1)),
        (ValueError, "2 rows", lambda: bootstrap_transverse_fields(hierarchy, X[:1])),
        (ValueError, "needs y", lambda: bootstrap_transverse_fields(conditional, inputs)),
        (ValueError, "requires y", lambda: likelihood_bounds(conditional, inputs)),
    ]
    for error, message, call in cases:
        with pytest.raises(error, match=message):
            call()
