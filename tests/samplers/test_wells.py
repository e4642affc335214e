"""Default settings against closed forms, on machines too large to enumerate."""

import numpy as np
import pytest
from scipy.special import gammaln, logsumexp

from skhsn import TransverseIsing
from skhsn.ising.pieces import ChainFactory
from skhsn.ising.pilot import traps_chains
from skhsn.samplers import CTQMCSampler, TrotterSampler
from tests import oracle


def two_blocks(sizes, fields, couplings, n_slices=1):
    """A machine of two blocks of like spins, its log Z, and the mean spin of each block."""
    ups = np.meshgrid(*(np.arange(size + 1) for size in sizes), indexing="ij")
    totals = np.array([2 * up - size for up, size in zip(ups, sizes, strict=True)])
    couplings, block = np.array(couplings), np.repeat([0, 1], sizes)
    log_weight = np.tensordot(fields, totals, 1) - couplings.diagonal() @ sizes / 2
    log_weight += np.einsum("aij,ab,bij->ij", totals, couplings, totals) / 2
    for size, up in zip(sizes, ups, strict=True):
        log_weight += gammaln(size + 1) - gammaln(up + 1) - gammaln(size - up + 1)
    log_z, W = logsumexp(log_weight), couplings[block][:, block] * (1 - np.eye(len(block)))
    means = (np.exp(log_weight - log_z) * totals).sum(axis=(1, 2)) / sizes
    return TransverseIsing(np.array(fields)[block], W, 0.0, n_slices), log_z, means


@pytest.mark.parametrize(
    ("sizes", "fields", "couplings"),
    [
        ((20, 80), (-2, 0.405), np.full((2, 2), 2.2 / 99)),
        ((40, 160), (-2, 0.45), np.full((2, 2), 2.4 / 199)),
        ((30, 30), (0.3, 0.28), [[0.07, -0.01], [-0.01, 0.07]]),
    ],
)
def test_the_heavier_well_is_found_whichever_is_nearer(sizes, fields, couplings):
    ising, log_z, means = two_blocks(sizes, fields, couplings)
    sampler = TrotterSampler(1000 if ising.n_qubits > 100 else None)  # for time
    z = sampler.moments(ising, random_state=0).z
    np.testing.assert_allclose([z[: sizes[0]].mean(), z[sizes[0] :].mean()], means, atol=0.06)
    assert sampler.log_partition(ising, 0) == pytest.approx(log_z, abs=0.15)


def test_draws_in_continuous_time_weigh_the_wells_of_a_large_machine():
    ising, _, means = two_blocks((10, 40), (-2, 0.42), np.full((2, 2), 2.2 / 49), n_slices=None)
    spins = CTQMCSampler().sample(ising, 1000, random_state=0)
    assert spins[:, 10:].mean() == pytest.approx(means[1], abs=0.13)


def test_the_pilot_tells_trapped_problems_from_easy_ones_in_a_batch():
    trap, easy = (two_blocks((10, 40), (-2, 0.42), np.full((2, 2), J / 49))[0] for J in (2.5, 0.5))
    glass = oracle.random_ising(50, 1, seed=0, coupling=0.1)
    parts = ([getattr(each, name) for each in (easy, trap, glass)] for name in ("b", "W"))
    _, batch, problems = TrotterSampler().flatten(TransverseIsing(*parts, 0.0, 1), None)
    verdicts = traps_chains(ChainFactory(batch), problems, np.random.default_rng(0))
    assert verdicts.tolist() == [False, True, False]
