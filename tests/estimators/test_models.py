"""What the models learn."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import logsumexp
from scipy.stats import norm
from sklearn.linear_model import LinearRegression, LogisticRegression

from skhsn import DVAE, HSN, QBM, QVAE, VAE, BMp, ConditionalHSN, QBMh, QBMp, QVAEh, TransverseIsing
from skhsn.datasets import make_prototypes
from skhsn.layers import Gaussian, QuantumBoltzmann
from skhsn.metrics import abc_log_likelihood, log_likelihood_scorer
from skhsn.samplers import AnnealerSampler, ExactSampler
from tests import oracle

X = make_prototypes(100, random_state=0)
STATES = (oracle.states(8) + 1) // 2
REAL = X[:, :4] + np.random.default_rng(0).normal(0, 0.2, (100, 4))


@pytest.mark.parametrize("annealed", [False, True])
@pytest.mark.parametrize("cls", [BMp, QBMp, QBMh, QBM])
def test_scores_and_samples_agree(cls, annealed, monkeypatch):
    model = cls(random_state=0).fit(X)
    if annealed:
        monkeypatch.setattr("skhsn.layers.measurement.TABLE_BUDGET", 0)
    p, samples = np.exp(model.log_likelihood(STATES)), model.sample(100_000)
    assert p.sum() == pytest.approx(1, abs=0.01)
    oracle.assert_drawn_from(2 * samples.astype(int) - 1, p, slack=0.1 * annealed)
    np.testing.assert_array_equal(model.score_samples(X), model.log_likelihood(X))
    counted = abc_log_likelihood(X, samples)
    model.set_params(abc_delta="auto")
    np.testing.assert_allclose(model.score_samples(X), counted, atol=5 / np.sqrt(0.05 * 100_000))


def frustrated_teacher(n_slices):
    W = -2 * (1 - np.eye(5))
    W[0, 1] = W[1, 0] = 2
    return TransverseIsing(np.full(5, 2), W, [3, 3, 0.1, 0.1, 0.1], n_slices)


def divergence(teacher, **params):
    spins = ExactSampler().sample(teacher, 200_000, random_state=0)
    model, p = QBM(random_state=0, **params).fit(spins), oracle.probabilities(teacher)
    return p @ (np.log(p) - model.log_likelihood(oracle.states(teacher.n_qubits))), model


@pytest.mark.parametrize(
    ("teacher", "sampler"),
    [
        (oracle.random_ising(4, 5, seed=0), "trotter"),
        (oracle.random_ising(6, 5, seed=1), "trotter"),
        (frustrated_teacher(5), "trotter"),
        (frustrated_teacher(None), "ctqmc"),
    ],
)
def test_qbm_recovers_a_teacher(teacher, sampler):
    kl, model = divergence(teacher, sampler=sampler, max_iter=8)
    assert kl < 0.002
    learned = (model.biases_, model.couplings_, model.transverse_fields_, teacher.n_slices)
    expected = np.log(oracle.probabilities(TransverseIsing(*learned)))
    np.testing.assert_allclose(
        model.log_likelihood(oracle.states(teacher.n_qubits)), expected, 1e-6
    )


def test_no_classical_machine_fits_the_frustrated_teacher():
    kl, model = divergence(frustrated_teacher(None), quantum=False)
    assert kl > 0.07
    assert not model.transverse_fields_.any()


def test_qbm_transform_is_local_fields_or_hidden_means():
    visible = QBM(max_iter=20).fit(X)
    fields = visible.biases_ + (2.0 * X - 1) @ visible.couplings_
    np.testing.assert_allclose(visible.transform(X), fields)
    model = QBM(2, max_iter=20).fit(X[:, :3])
    machine = TransverseIsing(model.biases_, model.couplings_, model.transverse_fields_, 5)
    means = oracle.probabilities(machine, [1, -1, 1, 0, 0]) @ oracle.states(5)
    np.testing.assert_allclose(model.transform([[1, 0, 1]])[0], means[3:])


@pytest.mark.parametrize(
    "sampler", ["trotter", "ctqmc", "aux", AnnealerSampler(), "exact"], ids=str
)
@pytest.mark.parametrize("cls", [BMp, QBMp, QBMh, QVAEh, VAE, DVAE, QVAE, QBM, HSN, ConditionalHSN])
def test_every_estimator_trains_with_every_sampler(cls, sampler):
    dependent = REAL + REAL[:, :1] - 0.5  # or the start would leave nothing to learn
    table = np.where(np.arange(400).reshape(100, 4) % 17, dependent, np.nan)
    data = (REAL, np.round(table).clip(0, 1)) if cls is ConditionalHSN else (table,)
    model = cls(sampler=sampler, max_iter=12, early_stopping=False, random_state=0).fit(*data)
    assert model.history_.train[-1] > model.history_.train[0]
    for layer, learned in zip(
        model.architecture_["layers"], model.layer_parameters(REAL), strict=True
    ):
        if isinstance(layer, QuantumBoltzmann):
            assert np.abs(learned.gamma - 0.5).max() > 1e-4


@pytest.mark.parametrize(
    "model",
    [
        QBMp(objective="qelbo", gamma=0.7),
        QBMh(objective="iwae"),
        QBMh(gradient="score"),
        QBMh(latent_qubits=(16,)),
        QVAE(4, gradient="reparam"),
        QVAE(32, objective="iwae"),
        QVAEh(64, latent_qubits=(8,)),
        HSN([Gaussian(2), QuantumBoltzmann(3), Gaussian(2), Gaussian(covariance_type="full")]),
    ],
    ids=str,
)
def test_every_method_learns_two_clusters(model):
    rng = np.random.default_rng(0)
    table = np.resize([-1, 1], (300, 1)) + rng.normal(0, 0.3, (300, 6))
    is_binary = isinstance(model, QBMp | QBMh)
    model.set_params(max_iter=80, random_state=0, **{"binarize": "median"} if is_binary else {})
    model.fit(table[:200])
    independent = -6 * np.log(2) if is_binary else norm.logpdf(table, 0, table.std()).sum(1).mean()
    assert model.log_likelihood(table[200:]).mean() > independent + 2.5
    if model.objective == "qelbo":
        np.testing.assert_allclose(model.layer_parameters(table)[-1].gamma, 0.7)


def test_couplings_follow_the_connectivity_and_the_penalty():
    rng = np.random.default_rng(0)
    chain = np.cumsum(rng.random((1000, 24)) < 0.1, axis=1) % 2
    path = sparse.eye_array(24, k=1)
    model = BMp(connectivity=path, couplings="shared", max_iter=100, random_state=0).fit(chain)
    W = model.layer_parameters(chain[:2])[-1].W[0]
    assert ((W != 0) == (path + path.T).toarray()).all()
    assert W.diagonal(1).min() > 0.5
    loose, tight = (
        QBM(quantum=False, coupling_penalty=penalty, random_state=0).fit(chain).couplings_
        for penalty in (0, 0.05)
    )
    assert (np.abs(loose) < 0.005).mean() < 0.3 < 0.6 < (np.abs(tight) < 0.005).mean()
    assert tight.diagonal(1).min() > 0.3


def test_impute_fills_only_the_holes_with_conditional_means():
    model = QBMh(random_state=0).fit(X + 1)
    row = np.array([[2, np.nan, 1, 1, 2, np.nan, 1, 2]])
    agree = (np.isnan(row) | (row == STATES + 1)).all(axis=1)
    p = np.exp(model.log_likelihood(STATES[agree] + 1))
    np.testing.assert_allclose(model.impute(row)[0], p @ (STATES[agree] + 1) / p.sum())
    assert model.log_likelihood(row)[0] == pytest.approx(np.log(p.sum()))
    draws = model.sample(20_000, given=row[0])
    np.testing.assert_allclose(draws.mean(axis=0), model.impute(row)[0], atol=0.02)
    assert np.isnan(row[0, 1])


def test_conditional_model_beats_independent_classifiers_on_coupled_labels():
    rng = np.random.default_rng(0)
    inputs, W = rng.normal(size=(1500, 3)), oracle.random_ising(4, 5, seed=0, coupling=1.2).W
    teacher = TransverseIsing(inputs @ rng.normal(0, 0.6, (3, 4)), W, 0.5, 5)
    y = ExactSampler().sample(teacher, random_state=0)[:, 0] > 0
    model = ConditionalHSN(random_state=0).fit(inputs[:1000], y[:1000])
    inputs, y, train = inputs[1000:], y[1000:], (inputs[:1000], y[:1000])
    independent = sum(
        LogisticRegression()
        .fit(train[0], train[1][:, j])
        .predict_log_proba(inputs)[range(500), y[:, j] * 1]
        for j in range(4)
    )
    assert (
        log_likelihood_scorer(model, inputs, y) == model.score(inputs, y) > independent.mean() + 0.2
    )
    outcomes, one = oracle.states(4) > 0, inputs[:1]
    p = np.exp(model.log_likelihood(one.repeat(16, 0), outcomes))
    assert p.sum() == pytest.approx(1)
    np.testing.assert_allclose(model.predict(one)[0], p @ outcomes)
    oracle.assert_drawn_from(2 * model.sample(one.repeat(20_000, 0)).astype(int) - 1, p)


@pytest.mark.parametrize(
    "layers", [None, [Gaussian(3), Gaussian()], [Gaussian(2), Gaussian(covariance_type="full")]]
)
def test_conditional_model_beats_independent_regressions_on_shared_noise(layers):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(900, 2))
    y = (
        10
        + inputs @ rng.normal(size=(2, 3))
        + rng.normal(size=(900, 1))
        + rng.normal(0, 0.3, (900, 3))
    )
    model = ConditionalHSN(layers, random_state=0).fit(inputs[:600], y[:600])
    linear = LinearRegression().fit(inputs[:600], y[:600]).predict(inputs[600:])
    independent = norm.logpdf(y[600:], linear, (y[600:] - linear).std(axis=0)).sum(axis=1).mean()
    assert model.score(inputs[600:], y[600:]) > independent + 1
    assert np.abs(model.predict(inputs[600:]) - linear).mean() < 0.3


def test_rows_with_holes_get_the_exact_marginal_of_a_sharp_model():
    """Importance sampling against a fine grid over z0, for encoders that never met a hole."""
    rng = np.random.default_rng(0)
    table = rng.normal(size=(500, 2)) @ rng.normal(size=(2, 20)) + rng.normal(0, 0.1, (500, 20))
    model = VAE(random_state=0).fit(table)
    holed = np.where(rng.random((12, 20)) < np.linspace(0.1, 0.9, 12)[:, None], np.nan, table[:12])
    stack, axis = model._stack(), np.linspace(-4, 4, 300)
    grid = np.dstack(np.meshgrid(axis, axis)).reshape(-1, 2)
    layer = stack.output.describe(stack.decoders[1].forward(grid)[0])
    mean, std, coding = layer["mean"], np.sqrt(layer["covariance"]), model.coding_
    log_cell = norm.logpdf(grid).sum(axis=1) + 2 * np.log(axis[1] - axis[0])
    each = (np.nansum(norm.logpdf(row, mean, std), axis=1) for row in coding.encode(holed))
    exact = [logsumexp(log_cell + log_prob) for log_prob in each] + coding.log_jacobian(holed)
    np.testing.assert_allclose(model.log_likelihood(holed), exact, atol=0.2)


@pytest.mark.parametrize("model", [HSN([Gaussian()]), QVAEh()], ids=str)
def test_holes_do_not_shrink_the_variance(model):
    rng = np.random.default_rng(0)
    table = np.where(rng.random((100, 10)) < 0.5, np.nan, rng.normal(size=(100, 10)))
    variance = model.set_params(random_state=0).fit(table).sample(20_000).var(axis=0)
    assert np.mean(variance / np.nanvar(table, axis=0)) == pytest.approx(1, abs=0.12)


def test_conditional_model_follows_a_curve():
    rng = np.random.default_rng(0)
    inputs = rng.uniform(-3, 3, (400, 1))
    y = np.sin(2 * inputs[:, 0]) + rng.normal(0, 0.05, 400)
    predicted = ConditionalHSN(random_state=0).fit(inputs[:200], y[:200]).predict(inputs[200:])
    assert np.std(predicted - y[200:]) < 0.15
