"""Whole fits on neal, and through the real DWaveSampler on a loopback Solver API."""

import pickle

import dimod
import numpy as np
import pytest
from dwave.cloud.exceptions import SolverFailureError
from dwave.system import DWaveSampler
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from skhsn import BMp, QBMh, QBMp, QVAEh
from skhsn.samplers import AnnealerSampler, AuxSampler
from tests import oracle
from tests.imperfect_chip import CHIPS, ImperfectChip, mean_gamma
from tests.mock_sapi import TOKEN
from tests.samplers.test_annealer_cloud import client_threads


@pytest.fixture(scope="module")
def X():
    """Rows with strong correlations, so that a few steps gain much."""
    ising = oracle.random_ising(4, 5, seed=3, field=0.3, coupling=1.5, gamma=(0.5, 1.0))
    rng = np.random.default_rng(0)
    return rng.choice(oracle.states(4), 100, p=oracle.probabilities(ising)).astype(float)


@pytest.mark.parametrize("sampler", ["neal", "dwave"])
@pytest.mark.parametrize("estimator", [BMp, QBMp, QBMh, QVAEh])
def test_a_fit_is_as_good_as_trotters(api, X, estimator, sampler):
    settings = {"max_iter": 40, "early_stopping": False, "random_state": 0}
    if estimator is QVAEh:
        X = X + np.random.default_rng(0).normal(0, 0.5, X.shape)
        settings["learning_rate"] = 0.02
    # Polishing alone could train a classical layer, whatever the annealer returned.
    tested = AnnealerSampler(sampler, polish=estimator is not BMp)
    model, reference = (estimator(sampler=s, **settings).fit(X) for s in (tested, "trotter"))
    start = estimator(**settings | {"max_iter": 1, "learning_rate": 1e-9}).fit(X)
    assert model.qpu_seconds_ == pytest.approx(api.qpu_seconds)
    assert (model.qpu_seconds_ > 0) == (sampler == "dwave")
    assert not client_threads()

    n_requests = api.n_requests
    found, expected, untrained = (m.log_likelihood(X).mean() for m in (model, reference, start))
    gain = expected - untrained
    assert gain > (0.03 if estimator is QVAEh else 0.1)  # QVAEh starts from a good linear fit
    assert found > expected - min(0.05, gain / 2)
    assert model.sample(3).shape == (3, 4)
    assert api.n_requests == n_requests  # only training needs the annealer
    if estimator is not BMp:
        np.testing.assert_allclose(mean_gamma(model, X), mean_gamma(reference, X), atol=0.1)


@pytest.mark.parametrize("chip", ["weak fields", "freezing"])
def test_a_faulty_chip_does_not_pass_for_a_quantum_effect(X, chip):
    settings = {"max_iter": 40, "learning_rate": 0.03, "early_stopping": False, "random_state": 0}
    samplers = AnnealerSampler(ImperfectChip(size=4, **CHIPS[chip])), "trotter"
    model, reference = (QBMp(sampler=sampler, **settings).fit(X) for sampler in samplers)
    np.testing.assert_allclose(mean_gamma(model, X), mean_gamma(reference, X), atol=0.1)
    assert abs(model.sampler_diagnostics_["zz_error"]) < 0.1
    assert (
        model.sampler_diagnostics_["n_calibration_jobs"] < model.sampler_diagnostics_["n_jobs"] / 4
    )


@pytest.mark.parametrize("estimator", [BMp, QBMp])
@pytest.mark.parametrize(
    ("annealer", "reason"),
    [
        (dimod.RandomSampler(), "coin flips"),
        (ImperfectChip(size=4, beta=0), "coin flips"),
        (ImperfectChip(size=4, coupled_beta=0), "off by|are usable"),
    ],
    ids=["unwired", "chip", "only when coupled"],
)
def test_coin_flips_are_refused_before_training(X, estimator, annealer, reason):
    model = estimator(sampler=AnnealerSampler(annealer), random_state=0)
    with pytest.raises(RuntimeError, match=f"({reason}).*max_error=None"):
        model.fit(X)
    assert not hasattr(model, "n_iter_")


@pytest.mark.parametrize(
    "sampler",
    [
        AnnealerSampler("dwave", max_qpu_seconds=0.8),
        AuxSampler(annealer="dwave", max_qpu_seconds=0.8),
    ],
    ids=["dwave", "aux"],
)
def test_the_budget_ends_a_fit_with_a_warning(api, X, sampler):
    with pytest.warns(ConvergenceWarning, match="max_qpu_seconds=0.8"):
        model = QBMp(sampler=sampler, batch_size=16, random_state=0).fit(X)
    assert model.qpu_seconds_ == pytest.approx(api.qpu_seconds)
    assert 0.7 < api.qpu_seconds <= 0.8
    assert np.isfinite(model.score(X))
    assert not client_threads()


def test_a_failure_in_mid_fit_keeps_the_best_weights(api, X):
    api.faults = [None] * 70 + ["Not enough quota."]
    model = QBMp(sampler="dwave", learning_rate=0.03, early_stopping=False, random_state=0)
    with pytest.raises(SolverFailureError, match="quota"):
        model.fit(X)
    start = QBMp(max_iter=1, learning_rate=1e-9, random_state=0).fit(X)
    assert model.log_likelihood(X).mean() > start.log_likelihood(X).mean() + 0.1
    assert model.qpu_seconds_ == pytest.approx(api.qpu_seconds)
    assert not client_threads()


def test_a_wide_output_is_refused_before_the_small_latent_layer_runs(api):
    X = np.random.default_rng(0).integers(2, size=(20, 200))
    with pytest.raises(ValueError, match="200 qubits.*too large to embed"):
        QBMh(sampler="dwave").fit(X)
    assert not api.submitted
    assert not client_threads()


def test_a_fit_on_a_live_sampler_clones_and_pickles(api, X):
    with DWaveSampler(endpoint=api.environment["DWAVE_API_ENDPOINT"], token=TOKEN) as live:
        model = clone(QBMp(sampler=AnnealerSampler(live), max_iter=2, random_state=0)).fit(X)
        stored = pickle.dumps(model)
    assert TOKEN.encode() not in stored
    assert TOKEN not in repr(model)
    assert pickle.loads(stored).score(X) == model.score(X)
