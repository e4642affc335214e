import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, norm

from skhsn import HSN
from skhsn.inference import drawing
from skhsn.inference.posterior import Posterior
from skhsn.layers import Accuracy, measurement
from skhsn.layers.stack import Rows
from tests import oracle
from tests.inference.stacks import B, G, Q, enumerated_log_joint, random_rows, random_stack

TABLES, ANNEALED = Accuracy(), Accuracy(8)
N_SAMPLES = 100_000
RING = np.roll(np.eye(8), 1, axis=1)
BINARY = {
    "BMp": ([G(2), B(8)], 1),
    "QBMp": ([G(2), Q(8, gamma=1.5)], 5),
    "QBMp sparse": ([G(2), Q(8, "shared", RING, gamma=1.5)], 4),
    "QBMh": ([G(2), Q(3), Q(8)], 5),
    "large latent": ([Q(7), G(2), B(8)], 3),
    "continuous time": ([G(1), Q(5, gamma=1.5)], None),
}


@pytest.fixture
def anneal(monkeypatch):
    """Call it to forbid tables from then on."""
    return lambda: monkeypatch.setattr(measurement, "TABLE_BUDGET", 0)


def completed(posterior, rows):
    return posterior.expectation(rows, np.positive)


def draws(posterior, n_samples=N_SAMPLES):
    return drawing.sample(posterior, np.empty((n_samples, 0)), np.random.default_rng(0))


@pytest.mark.parametrize("name", BINARY)
@pytest.mark.parametrize("effort", [TABLES, ANNEALED], ids=["tables", "annealed"])
def test_likelihood_samples_and_abc_describe_one_model(name, effort, anneal):
    if effort is ANNEALED:
        anneal()
    stack = random_stack(*BINARY[name], spread=0.1)
    states = oracle.states(stack.output.size)
    posterior = Posterior(stack, 0, effort)
    p = np.exp(posterior.log_likelihood(Rows.of(states)))
    assert p.sum() == pytest.approx(1, abs=0.01)
    samples = draws(posterior)
    oracle.assert_drawn_from(samples, p, slack=0.1 if effort is ANNEALED else 0)
    distance = (states[::7, None] != states).sum(axis=2)
    for radius in (1, 2, 3):
        counted = (distance <= radius) @ oracle.frequencies(samples)
        abc = Posterior(stack, 0, effort._replace(blur=radius)).log_likelihood(Rows.of(states[::7]))
        error = np.exp(abc) / counted - 1
        assert abs(error.mean()) < 0.025
        spread = np.hypot((N_SAMPLES * counted) ** -0.5, 0.05 if effort is ANNEALED else 0)
        assert (error / spread).std() < 1.5


LATENTS = st.builds(
    lambda kind, size: kind(size), st.sampled_from([G, B, Q]), st.sampled_from([1, 2, 7])
)


@settings(deadline=None, derandomize=True, max_examples=25)
@given(st.lists(LATENTS, max_size=3), st.sampled_from([B(4), Q(4)]), st.integers(0, 1000))
def test_random_stacks_are_normalised_and_match_their_samples(latents, output, seed):
    posterior = Posterior(random_stack([*latents, output], seed=seed), 0, TABLES)
    p = np.exp(posterior.log_likelihood(Rows.of(oracle.states(4))))
    assert p.sum() == pytest.approx(1, abs=0.01)
    oracle.assert_drawn_from(draws(posterior, 20_000), p)


@pytest.mark.parametrize(
    ("layers", "options"),
    [
        ([G(2), G(1)], {}),
        ([G(2), G(2, "full"), G(1)], {}),
        ([Q(2), Q(2), G(1, "full")], {}),
        ([Q(7), G(1)], {}),
        ([Q(2), G(2), G(1)], {"gradient": "reparam"}),
    ],
)
@pytest.mark.parametrize("blur", [0, 0.5])
def test_densities_integrate_to_their_samples(layers, options, blur):
    table = np.random.default_rng(0).normal(size=(200, 1)) + np.resize([-2, 2], (200, 1))
    stack = HSN(layers, max_iter=100, random_state=0, **options).fit(table)._stack()
    posterior = Posterior(stack, 0, Accuracy(1 if len(layers) > 2 else 8, blur=blur))
    grid = np.linspace(-8, 8, 801)
    mass = np.exp(posterior.log_likelihood(Rows.of(grid[:, None]))) * 0.02
    assert mass.sum() == pytest.approx(1, abs=0.01)
    samples = draws(posterior, 40_000)[:, 0] + blur * np.random.default_rng(1).normal(size=40_000)
    below = np.searchsorted(np.sort(samples), grid + 0.01) / len(samples)
    np.testing.assert_allclose(mass.cumsum(), below, atol=0.015)


@pytest.mark.parametrize("output", [Q(4), B(4, "shared"), G(4, "full"), G(4), G(4, "spherical")])
def test_marginals_and_posteriors_match_enumeration(output):
    stack = random_stack([Q(2), B(2), output])
    rows = random_rows(stack, 12, missing=0.4)
    posterior, joint = Posterior(stack, 0, TABLES), enumerated_log_joint(stack, rows.values)
    total = logsumexp(joint, axis=(0, 1))
    np.testing.assert_allclose(posterior.log_likelihood(rows), total, atol=1e-8)
    top = np.exp(joint - total).sum(axis=1).T
    np.testing.assert_allclose(posterior.embedding(rows)[:, 0], top @ oracle.states(2), atol=1e-8)
    fields = stack.layers[1].describe(stack.decoders[1].forward(oracle.states(2) * 1.0)[0])["b"]
    np.testing.assert_allclose(posterior.parameters(rows)[1]["b"], top @ fields, atol=1e-8)


@pytest.mark.parametrize("layers", [[G(2), Q(5)], [Q(2), Q(5)], [Q(5)]])
@pytest.mark.parametrize(("effort", "error"), [(TABLES, 1e-8), (ANNEALED, 0.06)])
def test_binary_conditionals_match_enumeration(layers, effort, error, anneal):
    stack, states = random_stack(layers), oracle.states(5)
    row = Rows.of(np.array([[1, 0, -1, 0, 0]], np.int8))
    p = np.exp(Posterior(stack, 0, TABLES).log_likelihood(Rows.of(states)))
    p *= oracle.allowed(5, row.values[0])
    if effort is ANNEALED:
        anneal()
    posterior = Posterior(stack, 0, effort)
    assert posterior.log_likelihood(row)[0] == pytest.approx(np.log(p.sum()), abs=error)
    np.testing.assert_allclose(completed(posterior, row)[0], p @ states / p.sum(), atol=error)
    samples = drawing.sample_given(posterior, row, 20_000, np.random.default_rng(0))
    oracle.assert_drawn_from(samples, p / p.sum(), slack=2 * error)


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_continuous_conditionals_match_quadrature(covariance_type):
    stack = random_stack([Q(2), G(3, covariance_type)], spread=0.4)
    posterior, row = Posterior(stack, 0, TABLES), Rows.of(np.array([[0.8, np.nan, -1.0]]))
    grid = np.linspace(-50, 50, 10_001)
    filled = np.where(np.isnan(row.values), grid[:, None], row.values)
    p = np.exp(posterior.log_likelihood(Rows.of(filled)))
    p /= p.sum()
    np.testing.assert_allclose(completed(posterior, row)[0], p @ filled, atol=1e-6)
    samples = drawing.sample_given(posterior, row, 40_000, np.random.default_rng(0))
    below = np.searchsorted(np.sort(samples[:, 1]), grid + 0.005) / len(samples)
    np.testing.assert_allclose(p.cumsum(), below, atol=norm.ppf(1 - 1e-6) / 400)


@pytest.mark.parametrize("missing", [0, 0.6, 0.95])
def test_newton_proposals_give_the_exact_marginal_of_a_sharp_linear_model(missing):
    stack, rng = random_stack([G(10), G(30)], spread=0), np.random.default_rng(0)
    decoder, loadings = stack.decoders[1].weights, rng.normal(size=(10, 30))
    decoder["weights"][:], decoder["bias"][:], stack.output.weights["whitening"][:] = 0, 0, 1 / 0.3
    decoder["weights"][:10, :30], covariance = loadings, loadings.T @ loadings + 0.09 * np.eye(30)
    values = rng.multivariate_normal(np.zeros(30), covariance, 20)
    values[:, 1:][rng.random((20, 29)) < missing] = np.nan
    exact = [
        multivariate_normal(cov=covariance[seen][:, seen]).logpdf(row[seen])
        for row, seen in zip(values, ~np.isnan(values), strict=True)
    ]
    np.testing.assert_allclose(
        Posterior(stack, 0, TABLES).log_likelihood(Rows.of(values)), exact, atol=0.2
    )


def test_the_two_estimates_bracket_a_strongly_coupled_model(anneal):
    stack = random_stack([G(2), B(10, "shared")], spread=0.6)
    exact = Posterior(stack, 0, TABLES)
    rows = Rows.of(draws(exact, 1500))
    truth = exact.log_likelihood(rows).mean()
    anneal()
    hasty = (Accuracy(1 / 32, optimistic=side) for side in (False, True))
    low, high = (  # repeated rows share their noise, so it takes several seeds to average it out
        np.mean([Posterior(stack, seed, accuracy).log_likelihood(rows) for seed in range(8)])
        for accuracy in hasty
    )
    assert low < truth < high


@pytest.mark.parametrize(
    "layers",
    [[G(2), Q(14)], [G(2), Q(3), Q(14)], [Q(8), G(3, "full")], [G(3), Q(14)], [G(4), G(9)]],
)
@pytest.mark.parametrize("optimistic", [True, False])
def test_a_row_does_not_depend_on_its_batch(layers, optimistic):
    stack = random_stack(layers, spread=0.1)
    rows = random_rows(stack, 9, missing=0.05)
    for method in (Posterior.log_likelihood, Posterior.embedding, completed):
        together = method(Posterior(stack, 0, Accuracy(1 / 4, optimistic=optimistic)), rows)
        for i in (0, 4, 8):
            alone = method(
                Posterior(stack, 0, Accuracy(1 / 4, optimistic=optimistic)), rows.take([i])
            )
            np.testing.assert_allclose(alone[0], together[i], atol=1e-9)
