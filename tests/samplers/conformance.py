"""What every sampler must do. A test class inherits this and provides `sampler`."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone

from skhsn import TransverseIsing
from skhsn.ising import Problems
from skhsn.samplers import ExactSampler
from tests import oracle

CLAMPS = {
    "free": np.zeros(8),
    "clamped": np.array([1, -1, -1, 1, 1, 1, -1, 1]),
    "partly": np.array([1, 0, -1, 0, 0, 1, 0, -1]),
}


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def assert_moments_close(found, exact, z=0.03, x=0.06):
    pairs = np.triu_indices(exact.z.shape[-1], 1)
    assert rms(found.z - exact.z) <= z
    assert rms((found.zz - exact.zz)[..., *pairs]) <= z
    assert rms(found.x - exact.x) <= x


class Conformance:
    n_slices = 5

    def sampler(self, n_reads):
        raise NotImplementedError

    @pytest.mark.parametrize("clamp", CLAMPS)
    def test_moments_match_exact(self, clamp):
        ising = oracle.random_ising(8, self.n_slices, seed=0)
        found = self.sampler(4000).moments(ising, CLAMPS[clamp], random_state=0)
        assert_moments_close(found, ExactSampler().moments(ising, CLAMPS[clamp]))

    def test_each_row_has_its_own_hamiltonian_and_clamp(self):
        ising = oracle.random_ising(3, self.n_slices, seed=1, batch=(3,))
        ising = TransverseIsing(ising.b, ising.W, ising.gamma * [1, 0, 1], self.n_slices)
        clamp = [[0, 0, 0], [1, -1, 1], [0, -1, 0]]
        found = self.sampler(4000).moments(ising, clamp, random_state=0)
        assert_moments_close(found, ExactSampler().moments(ising, clamp))
        assert np.abs(found.x[:, 1]).max() < 1e-9

    @pytest.mark.parametrize("clamp", [None, np.array([0, -1, 0])])
    def test_samples_follow_the_exact_distribution(self, clamp):
        ising = oracle.random_ising(3, self.n_slices, seed=2)
        spins = self.sampler(100).sample(ising, 4000, clamp, random_state=0)
        assert spins.shape == (4000, 3)
        oracle.assert_drawn_from(spins, oracle.probabilities(ising, clamp))

    def test_contrast_is_the_weighted_gradient(self):
        batch = oracle.random_ising(3, self.n_slices, seed=3, batch=(3,)).to_batch()
        clamp = np.array([[1, -1, 1], [-1, -1, 1], [1, 0, -1]], np.int8)
        problems = Problems(np.array([0, 0, 2]), clamp, np.array([0.2, 0.8, 0.7]))
        results = []
        for sampler in (self.sampler(4000), ExactSampler()):
            with sampler.open(np.random.default_rng(0), training=True) as context:
                context.prepare(batch.graph, batch.n_slices)
                results.append(context.contrast(batch, problems))
        for found, exact in zip(*results, strict=True):
            assert rms(found - exact) <= 0.3 * rms(exact)

    def test_clones_and_pickles_under_a_public_name(self):
        sampler = self.sampler(10)
        stored = pickle.dumps(clone(sampler))
        assert type(pickle.loads(stored)) is type(sampler)
        assert b"skhsn.samplers." not in stored
