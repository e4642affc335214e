"""Default settings, on machines with wells that no sweep connects."""

import numpy as np
import pytest

from skhsn import TransverseIsing
from skhsn.samplers import CTQMCSampler, ExactSampler, TrotterSampler
from tests import oracle
from tests.samplers.conformance import rms

# One read of a spin has a variance of at most 1, and resampling may about double that.
READ_ERROR = np.sqrt(2)
ERROR = READ_ERROR / np.sqrt(4000)


def default_sampler(n_slices):
    return TrotterSampler() if n_slices else CTQMCSampler()


def ferromagnets(n_slices, gamma, batch=()):
    """The paper's five qubits."""
    rng = np.random.default_rng(0)
    W = np.triu(rng.uniform(0, 5, (*batch, 5, 5)), 1)
    return TransverseIsing(rng.uniform(-0.5, 0.5, (*batch, 5)), W + W.mT, gamma, n_slices)


def random_clamps(ising, share=1.0):
    rng = np.random.default_rng(1)
    return rng.choice([-1, 1], ising.b.shape) * (rng.random(ising.b.shape) < share)


@pytest.mark.parametrize(("n_slices", "gamma"), [(2, 2), (5, 4), (None, 2), (None, 4)])
def test_clamped_ferromagnets_reach_the_papers_error(n_slices, gamma):
    ising = ferromagnets(n_slices, gamma, batch=(3,))
    clamp = [[1, -1, 1, -1, 1], [-1, -1, 1, 1, -1], [1, 1, -1, -1, -1]]
    found = default_sampler(n_slices).moments(ising, clamp, random_state=0)
    for part, exact in zip(found, ExactSampler().moments(ising, clamp), strict=True):
        assert rms(part - exact) ** 2 < 3e-4


@pytest.mark.parametrize(
    ("n_slices", "share", "field", "gamma"),
    [
        (1, 0.4, 0.7, (0, 2)),
        (2, 1.0, 0.7, (0, 2)),
        (3, 1.0, 10, (0, 8)),
        (5, 1.0, 0.7, (0, 0.1)),
        (5, 0.6, 0.7, (0, 2)),
        (64, 1.0, 0.7, (0, 2)),
        (None, 1.0, 0.7, (0, 2)),
    ],
)
def test_clamped_spin_glasses_match_exact(n_slices, share, field, gamma):
    batch = (2,) if n_slices in (64, None) else (4,)
    ising = oracle.random_ising(8, n_slices, 0, batch, field, coupling=3, gamma=gamma)
    clamp = random_clamps(ising, share)
    found = default_sampler(n_slices).moments(ising, clamp, random_state=0)
    exact = ExactSampler().moments(ising, clamp)
    np.testing.assert_allclose(found.z, exact.z, atol=4 * ERROR)
    np.testing.assert_allclose(found.zz, exact.zz, atol=4 * ERROR)


@pytest.mark.parametrize("n_slices", [3, None])
def test_draws_weigh_the_wells_under_a_partial_clamp(n_slices):
    ising, clamp = oracle.random_ising(6, n_slices, 3, coupling=3), np.array([1, -1, 1, -1, 0, 0])
    spins = default_sampler(n_slices).sample(ising, 4000, clamp, random_state=0)
    oracle.assert_drawn_from(spins, oracle.probabilities(ising, clamp), sigmas=4 * READ_ERROR)


def test_single_draws_weigh_the_wells_too():
    ising, clamp = ferromagnets(3, gamma=1), np.array([1, -1, 0, 0, 0])
    sampler = TrotterSampler(n_reads=128, n_sweeps=64)
    spins = sampler.sample(ising, 1, np.tile(clamp, (1000, 1)), random_state=0)[:, 0]
    oracle.assert_drawn_from(spins, oracle.probabilities(ising, clamp), sigmas=4)
