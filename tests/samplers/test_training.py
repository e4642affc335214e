"""Training gradients at the default settings, against exact ones."""

from dataclasses import replace

import numpy as np
import pytest

from skhsn import TransverseIsing
from skhsn.ising import Graph, IsingBatch, Problems
from skhsn.ising.batch import Family
from skhsn.samplers import AuxSampler, CTQMCSampler, ExactSampler, TrotterSampler, chain_training
from tests import oracle
from tests.samplers.conformance import rms

SAMPLERS = [(TrotterSampler(), 1), (TrotterSampler(), 5), (CTQMCSampler(), None), (AuxSampler(), 5)]


def gradients(sampler, batch, problems, n_steps, n_skipped):
    with sampler.open(np.random.default_rng(0), training=True) as context:
        steps = [context.contrast(batch, problems) for _ in range(n_steps)]
    return [np.array(part) for part in zip(*steps[n_skipped:], strict=True)]


def assert_near_exact(sampler, batch, problems, n_steps, slack=0.0):
    """Within Monte Carlo error, and a share `slack` of the gradient. Returns the errors."""
    exact, errors = ExactSampler().open(None, training=True).contrast(batch, problems), []
    found = gradients(sampler, batch, problems, n_steps, n_skipped=n_steps // 3)
    for steps, expected in zip(found, exact, strict=True):
        errors.append(rms(steps.std(axis=0)) / np.sqrt(len(steps)))
        assert rms(steps.mean(axis=0) - expected) <= 2 * errors[-1] + slack * rms(expected) + 1e-6
    return errors


def one_hot_pairs(n_slices, n_machines=4):
    """Two one-hot groups that like to agree, under fields that differ between machines."""
    rng, group, level = np.random.default_rng(0), np.arange(6) // 3, np.arange(6) % 3
    W = np.where(group[:, None] == group, -2.0, 0.6 * (level[:, None] == level)) * (1 - np.eye(6))
    b = rng.normal(-1.4, 0.3, (n_machines, 6))
    batch = TransverseIsing(b, W, 0.7, n_slices).to_batch()
    return replace(batch, family=Family(True, False), centre=np.full(6, -1 / 3))


@pytest.mark.parametrize(("sampler", "n_slices"), SAMPLERS)
@pytest.mark.parametrize("share_clamped", [1, 0.5])
def test_the_gradient_of_a_poor_model_reaches_across_barriers(sampler, n_slices, share_clamped):
    clamp = np.tile(np.int8([1, -1, -1, 1, -1, -1]), (4, 1))
    clamp *= np.random.default_rng(1).random(clamp.shape) < share_clamped
    problems = Problems(np.arange(4), clamp, np.array([0.1, 0.2, 0.3, 0.4]))
    errors = assert_near_exact(sampler, one_hot_pairs(n_slices), problems, 150, slack=0.06)
    assert max(errors[:2]) < 0.008  # against a gradient of 0.1 to 0.5


@pytest.mark.parametrize(("sampler", "n_slices"), SAMPLERS[1:])
def test_the_gradient_vanishes_where_the_model_is_true(sampler, n_slices):
    ising = TransverseIsing([0.2, -0.3, 0.1], 1.5 * (np.eye(3, k=1) + np.eye(3, k=-1)), 2, n_slices)
    batch = replace(ising.to_batch(), family=Family(True, True))
    problems = Problems(np.zeros(8, int), oracle.states(3), oracle.probabilities(ising))
    assert max(assert_near_exact(sampler, batch, problems, 450)) < 0.004


@pytest.mark.parametrize(("sampler", "n_slices"), SAMPLERS)
def test_snapshots_give_the_gradient_that_tallies_do(sampler, n_slices, monkeypatch):
    monkeypatch.setattr(chain_training, "_TALLIED_EDGES", 0)
    batch = oracle.random_ising(5, n_slices, seed=0).to_batch()
    batch = replace(
        batch, couplings=batch.couplings * (np.arange(10) % 2), family=Family(True, True)
    )
    problems = Problems(np.zeros(2, int), oracle.states(5)[[3, 20]], np.array([0.3, 0.7]))
    assert max(assert_near_exact(sampler, batch, problems, 90, slack=0.06)[:2]) < 0.02


def test_persistent_chains_find_a_false_well_far_from_the_data():
    # Every machine is a ferromagnet whose heavier well is up, but the data lie in the other. One
    # qubit is held by its field, so that the flip of all lines cannot cross.
    n, graph = 40, Graph.complete(41)
    b = np.tile(np.r_[np.full(n, 0.15), 9], (128, 1))
    couplings = np.where(graph.second < n, 2.2 / n, 0)[None]
    batch = IsingBatch(graph, b, couplings, 0 * b, 1, np.zeros(n + 1), Family(True, False))
    clamp = np.tile(np.int8([-1] * n + [1]), (128, 1))
    problems = Problems(np.arange(128), clamp, np.full(128, 1 / 128))
    z = gradients(TrotterSampler(), batch, problems, 150, 100)[0]
    assert z.sum(axis=1)[:, :n].mean() < -0.4  # -0.1 from the data alone


def test_the_sweeps_follow_the_mixing():
    def sweeps(coupling):
        batch = oracle.random_ising(30, 1, seed=0, field=0.1, coupling=coupling).to_batch()
        batch = replace(batch, family=Family(True, False))
        problems = Problems(np.zeros(1, int), np.ones((1, 30), np.int8), np.ones(1))
        context = TrotterSampler().open(np.random.default_rng(0), training=True)
        for _ in range(100):
            context.contrast(batch, problems)
        return context.diagnostics()["n_sweeps"]

    assert sweeps(0.02) == 2
    assert sweeps(0.2) >= 4


def test_threads_leave_the_gradient_as_it_is():
    ising = oracle.random_ising(70, 5, seed=0, coupling=0.1)
    batch = replace(ising.to_batch(), family=Family(True, True))
    problems = Problems(np.zeros(1, int), np.ones((1, 70), np.int8), np.ones(1))
    one, two = (gradients(TrotterSampler(n_jobs=k), batch, problems, 3, 0) for k in (1, 2))
    for first, second in zip(one, two, strict=True):
        np.testing.assert_array_equal(first, second)
