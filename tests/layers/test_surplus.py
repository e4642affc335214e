"""The gradient from clamped paths alone, against finite differences of dense probabilities."""

import numpy as np
import pytest

from skhsn import TransverseIsing
from skhsn.ising import tables
from skhsn.layers import surplus
from skhsn.layers.base import Training
from skhsn.samplers import AuxSampler, CTQMCSampler, ExactSampler, TrotterSampler
from skhsn.samplers.base import Context
from tests import oracle

SAMPLERS = [(TrotterSampler(), 1), (TrotterSampler(), 5), (CTQMCSampler(), None), (AuxSampler(), 5)]


def training_with(sampler, n_rows=1e6):
    rng = np.random.default_rng(0)
    return Training(sampler.open(rng, training=True), rng, 128, n_rows=n_rows)


def gradients(ising, values, weight, sampler, n_steps):
    batch, training = ising.to_batch(), training_with(sampler)
    table, rows = tables.log_tables(batch), (values[None], weight[None])
    steps = (surplus.contrast(batch, table, *rows, training) for _ in range(n_steps))
    return np.array([np.hstack(step)[0] for step in steps])


@pytest.mark.parametrize(("sampler", "n_slices"), SAMPLERS)
def test_it_is_the_slope_of_the_likelihood_of_rows_with_holes(sampler, n_slices):
    values, weight = np.int8([[1, -1, 1], [-1, 0, 1], [0, 0, -1]]), np.array([0.5, 0.3, 0.2])
    agrees = ((values[:, None] == oracle.states(3)) | (values[:, None] == 0)).all(axis=2)

    def machine(vector):
        W = np.zeros((3, 3))
        W[np.triu_indices(3, 1)] = vector[3:6]
        return TransverseIsing(vector[:3], W + W.T, vector[6:], n_slices)

    def score(vector):
        return weight @ np.log(agrees @ oracle.probabilities(machine(vector)))

    at = np.array([0.3, -0.2, 0.1, 0.6, -0.4, 0.5, 0.8, 1.0, 0.6])
    slope = [(score(at + step) - score(at - step)) / 2e-4 for step in 1e-4 * np.eye(9)]
    found = gradients(machine(at), values, weight, sampler, 60)
    error = found.std(axis=0) / np.sqrt(len(found))
    assert (np.abs(found.mean(axis=0) - slope) < 4 * error + 0.003).all()


def test_its_noise_vanishes_with_the_misfit():
    ising = oracle.random_ising(4, 5, seed=0)
    chances, rows = oracle.probabilities(ising), oracle.states(4).astype(np.int8)
    weight = 0.999 * chances + 0.001 / len(chances)
    assert gradients(ising, rows, weight, TrotterSampler(), 20).std(axis=0).max() < 2e-4


def test_it_is_for_local_samplers_on_long_tables_of_few_qubits():
    local = training_with(TrotterSampler(), n_rows=4096)
    assert surplus.applies(np.ones((1, 512, 10)), 5, 1, local)
    assert not surplus.applies(np.ones((1, 512, 10)), 5, 2, local)
    assert not surplus.applies(np.ones((1, 512, 10)), 5, 1, local._replace(n_rows=4095))
    assert not surplus.applies(np.ones((1, 512, 11)), 5, 1, local._replace(n_rows=1e9))
    assert not surplus.applies(np.ones((1, 512, 4)), 5, 1, local._replace(context=Context()))
    assert not surplus.applies(np.ones((1, 512, 4)), 5, 1, training_with(ExactSampler()))
    assert surplus.applies(np.zeros((1, 512, 8)), 5, 1, local)
    assert not surplus.applies(np.zeros((1, 512, 10)), 5, 1, local)
