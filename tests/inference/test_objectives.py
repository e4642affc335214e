from itertools import product

import numpy as np
import pytest
from scipy.special import logsumexp

from skhsn.inference import labels
from skhsn.inference.objectives import Bound, Objective
from skhsn.inference.posterior import Posterior
from skhsn.layers import Accuracy
from skhsn.samplers import ExactSampler, TrotterSampler
from tests import oracle
from tests.inference.stacks import (
    B,
    G,
    Q,
    enumerated_log_joint,
    layer_log_prob,
    random_rows,
    random_stack,
)

CHAIN = np.eye(4, k=1)
STACKS = {
    "BMp": [G(2), B(3)],
    "QBMp": [G(2), Q(3)],
    "QBMp shared": [G(2), Q(4, "shared", CHAIN)],
    "QBMh": [G(2), Q(2), Q(2), Q(3)],
    "QVAEh": [Q(2), Q(2), G(3, "full")],
    "VAE": [G(2), G(3, "spherical")],
    "DLGM": [G(2), G(2, "full"), G(3)],
    "mixed": [B(2), G(2), Q(2), G(3)],
    "wide covariance": [B(1), G(25, "full")],
    "QBM": [Q(4)],
}


def estimate(stack, objective, rows, weight, seed=0, sampler=None):
    rng = np.random.default_rng(seed)
    with (sampler or ExactSampler()).open(rng, training=True) as context:
        value = Bound(stack, objective, context, rng).evaluate(rows, weight, with_value=True)
    return value, stack.all_weights.gradient.copy()


def directions(stack, count=3):
    """Random unit vectors, `count` within each learned array."""
    weights, rng = stack.all_weights, np.random.default_rng(0)
    learned = weights.to_dict(weights.flat("rate"))
    for name in [name for name, rate in learned.items() if rate.any()] * count:
        parts = {key: rng.normal(size=a.shape) * (key == name) for key, a in learned.items()}
        direction = weights.to_vector(parts)
        yield name, direction / np.linalg.norm(direction)


def slope(stack, function, direction, step=1e-5):
    vector, values = stack.all_weights.vector, []
    start = vector.copy()
    for sign in (1, -1):
        vector[:] = start + sign * step * direction
        values.append(function())
    vector[:] = start
    return (values[0] - values[1]) / (2 * step)


def assert_gradient_matches_differences(stack, objective, missing, step=1e-5, tolerance=1e-6):
    rows, weight = random_rows(stack, 5, seed=1, missing=missing), np.arange(1, 6) / 15
    _, gradient = estimate(stack, objective, rows, weight)
    for name, direction in directions(stack):
        expected = slope(
            stack, lambda: estimate(stack, objective, rows, weight)[0], direction, step
        )
        assert gradient @ direction == pytest.approx(expected, abs=tolerance, rel=tolerance), name


@pytest.mark.parametrize("name", STACKS)
@pytest.mark.parametrize(
    ("objective", "n_slices", "missing"),
    [(Objective(), 3, 0), (Objective("elbo", 2), None, 0.3), (Objective("iwae", 3), 4, 0.3)],
)
def test_gradient_matches_finite_differences(name, objective, n_slices, missing):
    assert_gradient_matches_differences(random_stack(STACKS[name], n_slices), objective, missing)


@pytest.mark.parametrize("layers", [[Q(3)], [G(2), Q(3)], [Q(2), G(2, "full")]])
def test_conditional_gradient_matches_finite_differences(layers):
    stack = random_stack(layers, n_inputs=2)
    assert_gradient_matches_differences(stack, Objective("iwae", 2), missing=0.2)


@pytest.mark.parametrize("layers", [[G(2), Q(3)], [G(2), Q(2), Q(3)], [Q(2), G(2), G(3, "full")]])
def test_gradient_with_covariates_matches_finite_differences(layers):
    stack = random_stack(layers, n_inputs=2, covariates=True)
    assert_gradient_matches_differences(stack, Objective("iwae", 2), missing=0.2)


def test_label_gradient_through_sums_matches_finite_differences():
    """The labels steer the output layer and the classifier, and leave the prior alone."""
    stack = random_stack([Q(2), Q(2), G(3)], n_classes=3)
    rows, weight = random_rows(stack, 8), np.full(8, 1 / 8)
    with_labels, without = (
        estimate(stack, Objective(label_weight=w), rows, weight)[1] for w in (2, 0)
    )

    def term():
        embedding = Posterior(stack, 0, Accuracy()).embedding(rows)[:, 0]
        return 2 * weight @ labels.log_prob(stack, embedding, rows.labels)

    for name, direction in directions(stack):
        expected = slope(stack, term, direction) * name.startswith(("decoder2", "classifier"))
        assert (with_labels - without) @ direction == pytest.approx(expected, abs=1e-6), name


def test_gradient_of_ancestors_drawn_from_the_prior_is_nearly_unbiased(monkeypatch):
    monkeypatch.setattr("skhsn.inference.tuning.N_TRAINING_ANCESTORS", 4096)
    monkeypatch.setattr("skhsn.inference.tuning.ANCESTOR_EFFORT", 1)
    drawn, summed = (random_stack([Q(2), Q(2), G(2), G(3)], n_ancestors=n) for n in (2, 0))
    drawn.all_weights.vector[:] = summed.all_weights.vector
    rows, weight = random_rows(summed, 1).take(np.zeros(100, int)), np.full(100, 0.01)
    found, exact = (
        np.array([estimate(stack, Objective(), rows, weight, seed)[1] for seed in range(20)])
        for stack in (drawn, summed)
    )
    error = np.hypot(found.std(axis=0), exact.std(axis=0)) / 20**0.5
    np.testing.assert_array_less(np.abs(found.mean(0) - exact.mean(0)), 5 * error + 1e-3)


def test_relu_gradient_matches_finite_differences():
    stack = random_stack(STACKS["QBMh"], activation="relu")
    assert_gradient_matches_differences(stack, Objective(), missing=0)


@pytest.mark.parametrize("couplings", ["shared", "conditional"])
def test_qelbo_gradient_matches_finite_differences(couplings):
    fixed = {"gamma": 1.0, "learn_gamma": False}
    stack = random_stack([G(2), Q(2, **fixed), Q(3, couplings, **fixed)])
    # The bound's clamped term is summed in float32.
    assert_gradient_matches_differences(stack, Objective("qelbo"), 0, step=1e-2, tolerance=2e-4)


def assert_mean_gradient(stack, objective, row, expected_slope, sampler=None):
    """Thirty independent batches give the standard error."""
    rows, weight = row.take(np.zeros(500, int)), np.full(500, 1 / 500)
    draws = np.array([estimate(stack, objective, rows, weight, s, sampler)[1] for s in range(30)])
    for name, direction in directions(stack, count=1):
        along = draws @ direction
        error = along.std(ddof=1) / np.sqrt(len(along))
        assert error < 0.05, name
        assert along.mean() == pytest.approx(expected_slope(direction), abs=5 * error + 1e-4), name


def enumerated_bound(stack, row, n_particles):
    """The multi-sample bound, summed over every tuple of particles."""
    log_joint, log_q = enumerated_log_joint(stack, row.values)[..., 0], np.zeros(())
    for k, proposal in stack.proposals.items():
        logits = stack.encoders[k].forward(stack.features(row))[0]
        log_q = log_q[..., None] - np.log1p(np.exp(-logits * oracle.states(proposal.size))).sum(1)
    log_weight, log_q = (log_joint - log_q).ravel(), log_q.ravel()
    tuples = np.array(list(product(range(len(log_q)), repeat=n_particles)))
    return np.exp(log_q[tuples].sum(1)) @ (logsumexp(log_weight[tuples], 1) - np.log(n_particles))


@pytest.mark.parametrize(("kind", "n_in_bound"), [("elbo", 1), ("iwae", 3)])
def test_score_function_gradients_are_unbiased(kind, n_in_bound):
    stack = random_stack([Q(2), Q(1), Q(3)], sums=False)
    row = random_rows(stack, 1)

    def expected(direction):
        return slope(stack, lambda: enumerated_bound(stack, row, n_in_bound), direction)

    assert_mean_gradient(stack, Objective(kind, 3, by_score=True), row, expected)


def integrated_elbo(stack, row):
    """For one Gaussian unit above the output, by Gauss-Hermite quadrature."""
    outputs = stack.encoders[0].forward(stack.features(row))[0][0]
    mean, std = outputs[0], np.exp(7 * np.tanh(outputs[1] / 7))
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    fit = [layer_log_prob(stack, 1, [mean + std * z], row.values)[0] for z in nodes]
    return weights @ fit / weights.sum() - (mean**2 + std**2 - 1) / 2 + np.log(std)


@pytest.mark.parametrize(
    ("objective", "sampler"),
    [
        (Objective(), None),
        (Objective("elbo", 2, by_score=True), None),
        (Objective(), TrotterSampler(n_reads=1, n_sweeps=24)),
    ],
)
def test_gaussian_latent_gradients_are_unbiased(objective, sampler):
    stack = random_stack([G(1), Q(3)])
    row = random_rows(stack, 1)

    def expected(direction):
        return slope(stack, lambda: integrated_elbo(stack, row), direction)

    assert_mean_gradient(stack, objective, row, expected, sampler)


def test_thinned_and_sampled_gradient_is_unbiased():
    stack = random_stack([Q(2), Q(2), Q(3)])
    row = random_rows(stack, 1, missing=0.3, seed=2)

    def expected(direction):
        return slope(stack, lambda: logsumexp(enumerated_log_joint(stack, row.values)), direction)

    assert_mean_gradient(stack, Objective(), row, expected, TrotterSampler(20, n_sweeps=24))


def test_smoothed_gradient_is_unbiased():
    stack = random_stack([Q(1), G(2)], smoothed=True)
    row = random_rows(stack, 1)
    nodes, weights = np.polynomial.legendre.leggauss(16)  # in 2 zeta - 1
    density = weights * np.exp(2 * nodes) / (weights @ np.exp(2 * nodes))

    def elbo():
        up = 1 / (1 + np.exp(-stack.encoders[0].forward(stack.features(row))[0][0, 0]))
        q, fit = (
            np.array([up, 1 - up]),
            [layer_log_prob(stack, 1, [z], row.values)[0] for z in nodes],
        )
        fit = [density @ fit, layer_log_prob(stack, 1, [-1], row.values)[0]]
        return q @ (fit + layer_log_prob(stack, 0, [], oracle.states(1)) - np.log(q))

    assert_mean_gradient(stack, Objective("elbo", 2), row, lambda d: slope(stack, elbo, d))


@pytest.mark.parametrize("missing", [0, 0.3])
def test_bounds_are_ordered(missing):
    fixed = {"gamma": 1.0, "learn_gamma": False}
    stack = random_stack([Q(2, **fixed), Q(3, **fixed)], sums=False, spread=0.4)
    distinct = random_rows(stack, 4, missing=missing)
    rows, weight = distinct.take(np.arange(2000) % 4), np.full(2000, 1 / 2000)
    objectives = [Objective(kind, 4, by_score=True) for kind in ("qelbo", "elbo", "iwae")]
    bounds = [estimate(stack, objective, rows, weight)[0] for objective in objectives]
    exact = Posterior(stack, 0, Accuracy()).log_likelihood(distinct).mean()
    assert np.diff([*bounds, exact]).min() > 0
    enumerated = np.mean([enumerated_bound(stack, distinct.take([i]), 4) for i in range(4)])
    assert bounds[2] == pytest.approx(enumerated, abs=0.05)
