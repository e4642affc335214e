from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import gammaln, logsumexp

from skhsn import TransverseIsing
from skhsn._numerics import noise
from skhsn.ising import mean_field, partition
from skhsn.ising.estimates import Annealer, Runs, Steps
from skhsn.ising.mixture import Mixture, pick
from skhsn.ising.pieces import ChainFactory
from skhsn.layers import Accuracy
from skhsn.layers.measurement import SharedAnnealed
from tests import oracle


def seeds(count, stream=0):
    return noise.spawn(np.array([stream], np.uint64), count)[0]


def repeated(clamp, count):
    return Runs(np.zeros(count, np.int64), np.tile(np.int8(clamp), (count, 1)), seeds(count))


def annealer(ising, free, clamped=2, hot=False):
    return Annealer(ChainFactory(ising.to_batch()), Steps(free, clamped), hot)


def diagonals(ising):
    """The oracle's weight of every state of every machine."""
    parts = zip(ising.b, ising.W, ising.gamma, strict=True)
    return np.array([oracle.diagonal(*part, ising.n_slices) for part in parts])


@pytest.mark.parametrize("n_slices", [1, 4, None])
def test_reverse_annealing_is_unbiased_for_a_poor_sampler(n_slices):
    """Two steps leave the sampler far from the machine; the estimate must follow the sampler."""
    ising = oracle.random_ising(4, n_slices, seed=1, coupling=1.5, gamma=(0.2, 0.6))
    hasty = annealer(ising, 2)
    frequencies = oracle.frequencies(hasty.draw(repeated([0] * 4, 200_000)))
    assert np.abs(frequencies - oracle.probabilities(ising)).max() > 0.01
    chances = [np.exp(hasty.log_prob(repeated(s, 20_000))).mean() for s in oracle.states(4)]
    np.testing.assert_allclose(chances, frequencies, atol=0.005)


@pytest.mark.parametrize("n_slices", [1, 3, None])
@pytest.mark.parametrize("hot", [False, True])
@pytest.mark.parametrize("clamp", [[0, 0, 0, 0, 0], [0, -1, 0, 0, 0], [1, -1, 1, 0, 1]])
def test_traces_are_unbiased_from_either_start(n_slices, hot, clamp):
    ising = oracle.random_ising(5, n_slices, seed=0)
    logs = annealer(ising, 6, hot=hot).log_trace(repeated(clamp, 8000))
    ratio = np.exp(logs - oracle.log_trace(ising, np.array(clamp)))
    assert abs(ratio.mean() - 1) < 4.5 * ratio.std() / 8000**0.5 + 1e-4


@pytest.mark.parametrize("n_slices", [1, 3, None])
@pytest.mark.parametrize("statistic", [np.positive, lambda s: s[..., :-1] * s[..., 1:]])
def test_expectations_are_of_joint_states(n_slices, statistic):
    ising, clamp = oracle.random_ising(5, n_slices, seed=2), np.array([0, 0, 1, 0, 0])
    runs = repeated(clamp, 4000)
    mean = annealer(ising, 16).expectation(runs, runs.machine, np.ones(4000), statistic)
    exact = oracle.probabilities(ising, clamp) @ statistic(oracle.states(5))
    np.testing.assert_allclose(mean[0], exact, atol=0.04)


@pytest.mark.parametrize("n_slices", [1, 5])
@pytest.mark.parametrize(("coupling", "gamma"), [(0, 2), (0.05, 0.02)])
def test_mean_field_traces_are_exact_to_first_order_in_the_couplings(n_slices, coupling, gamma):
    ising = oracle.random_ising(5, n_slices, 3, (3,), 2, coupling, gamma=(0, gamma))
    clamps = np.random.default_rng(0).integers(-1, 2, (20, 5)).astype(np.int8)
    clamps[:16] = oracle.states(5)[::2]  # a block of complete clamps takes a shorter way
    exact = np.log(diagonals(ising) @ np.array([oracle.allowed(5, c) for c in clamps]).T)
    traces = mean_field.log_traces(ising.to_batch(), np.tanh(ising.b), clamps)
    np.testing.assert_allclose(traces, exact, atol=1e-4 + 8 * coupling**2)


@settings(deadline=None, derandomize=True, max_examples=20)
@given(st.integers(1, 40), st.integers(1, 12), st.floats(0.01, 1), st.integers(0, 99))
def test_picks_are_unbiased(n_columns, count, heavy_share, seed):
    rng = np.random.default_rng(seed)
    share, value = rng.dirichlet(np.full(n_columns, 0.7)), rng.random(n_columns)
    uniform = (np.arange(2000) + 0.5) / 2000
    row, column, factor = pick(np.tile(share, (2000, 1)), count, heavy_share, uniform)
    terms = factor * share[column]
    np.testing.assert_allclose(np.bincount(row, terms), 1)
    assert terms @ value[column] / 2000 == pytest.approx(share @ value, abs=0.005)


@pytest.mark.parametrize("n_machines", [5, 80])
@pytest.mark.parametrize("radius", [0, 1])
@pytest.mark.parametrize("clamp", [[1, -1, 1, 1, -1], [1, -1, 0, 1, -1], [0, 0, 0, 1, -1]])
def test_a_mixture_is_unbiased_under_any_prior(n_machines, radius, clamp):
    ising, clamp = oracle.random_ising(5, 3, 4, batch=(n_machines,), coupling=0.3), np.int8(clamp)
    weights, prior = diagonals(ising), np.random.default_rng(0).dirichlet(np.ones(n_machines))
    is_near = (oracle.states(5) * clamp < 0).sum(axis=1) <= radius
    exact = prior @ (weights @ is_near / weights.sum(axis=1))
    mixture = Mixture(annealer(ising, 16), np.log(weights.sum(axis=1)))
    method = mixture.log_prob if clamp.all() else mixture.log_marginal
    log_prior = np.tile(np.log(prior), (2000, 1))
    ratio = np.exp(method(np.tile(clamp, (2000, 1)), seeds(2000), log_prior, 4, radius)) @ prior
    assert abs(ratio.mean() - exact) < 4.5 * ratio.std() / 2000**0.5


def test_a_ball_uses_shared_couplings_whichever_machine_comes_first():
    ising = oracle.random_ising(5, 1, seed=5, batch=(40,))
    shared = replace(ising.to_batch(), couplings=ising.to_batch().couplings[:1])
    state = oracle.states(5)[3]
    runs = Runs(np.arange(40)[::-1], np.tile(state, (40, 1)), seeds(40))
    is_near = (oracle.states(5) != state).sum(axis=1) <= 2
    parts = zip(ising.b[::-1], ising.gamma[::-1], strict=True)
    exact = [oracle.diagonal(b, ising.W[0], gamma, 1) @ is_near for b, gamma in parts]
    traces = Annealer(ChainFactory(shared), Steps(2, 0)).log_trace(runs, radius=2)
    np.testing.assert_allclose(traces, np.log(exact), atol=1e-4)


def test_the_two_sides_bracket_log_z():
    ising = oracle.random_ising(6, 3, seed=6, batch=(100,), coupling=0.8)
    exact, tuned = np.log(diagonals(ising).sum(axis=1)), annealer(ising, 12)
    low, high = (
        np.array([partition.log_partition(tuned, 2400, seed, side) for seed in range(10)]) - exact
        for side in (True, False)
    )
    assert -0.3 < low.mean() < 0 < high.mean() < 0.3
    assert 0.85 < np.exp(-high).mean() < 1  # the total probability that scores would give


def two_wells(field, n=40, n_pinned=20):
    """A ferromagnet whose centre is up, and log Z by its number of ups. Pinned spins keep a flip of
    all from joining its wells."""
    coupling, ups = 2.5 / n, np.arange(n + 1)
    W = np.pad(coupling * (1 - np.eye(n)), (0, n_pinned))
    ising = TransverseIsing(np.r_[[field] * n, [3.0] * n_pinned], W, 0.0, n_slices=1).to_batch()
    total = 2 * ups - n
    logs = gammaln(n + 1) - gammaln(ups + 1) - gammaln(n - ups + 1)
    logs += field * total + coupling * (total**2 - n) / 2 + n_pinned * np.log(2 * np.cosh(3))
    return replace(ising, centre=np.full(n + n_pinned, 0.9)), logs


@pytest.mark.parametrize("field", [0.025, -0.01, -0.3])
@pytest.mark.parametrize("effort", [1 / 4, 1])
def test_a_well_far_from_the_centre_counts_in_scores_and_draws(field, effort):
    ising, logs = two_wells(field)
    machines = SharedAnnealed(None, np.zeros((1, 1)), Accuracy(effort, n_draws=128), ising)
    all_up = np.ones((1, 60), np.int8)
    exact = logs[-1] + 20 * (3 - np.log(2 * np.cosh(3))) - logsumexp(logs)
    score = machines.log_prob(all_up, seeds(1), np.zeros((1, 1)))[0, 0]
    assert exact - 0.5 < score < exact + 0.1
    one_down = np.int8([[-1] + [0] * 59] * 4)
    marginal = machines.log_prob(one_down, seeds(4), np.zeros((1, 1))).mean()
    exact = logsumexp(logs, b=1 - np.arange(41) / 40) - logsumexp(logs)
    assert marginal == pytest.approx(exact, abs=0.2 / effort**0.5)
    draws = machines.sample(np.zeros(2000, np.int64), None, seeds(2000))
    share_down = np.exp(logsumexp(logs[:20]) - logsumexp(logs))
    assert (draws[:, :40].sum(axis=1) < 0).mean() == pytest.approx(share_down, abs=0.05)


@pytest.mark.parametrize("field", [0.025, -0.01])
def test_log_z_weighs_a_well_that_no_chain_can_leave(field):
    ising, logs = two_wells(field)
    without_jumps = Annealer(ChainFactory(ising), Steps(128, 0))
    high = partition.log_partition(without_jumps, 2**19, seed=0, errs_low=False)
    assert high[0] == pytest.approx(logsumexp(logs), abs=0.12)
