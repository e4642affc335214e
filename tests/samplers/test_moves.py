"""Flips of several lines: they keep the distribution, reverse exactly, and cross barriers."""

from dataclasses import replace

import numpy as np
import pytest

from skhsn import TransverseIsing
from skhsn.ising.batch import Family
from skhsn.ising.chains import schedule
from skhsn.ising.moves import coupled_sets, every_pair
from skhsn.ising.pieces import ChainFactory
from tests import oracle

SLICES = [1, 3, None]


def chains_of(ising, n_chains, clamp=None, moves=None, family=None, seed=0):
    centre = np.linspace(-0.5, 0.5, ising.n_qubits)
    factory = ChainFactory(replace(ising.to_batch(), centre=centre, family=family), moves)
    seeds = np.random.default_rng(seed).integers(2**64, size=n_chains, dtype=np.uint64)
    clamp = None if clamp is None else np.tile(np.int8(clamp), (n_chains, 1))
    return factory.chains(np.zeros(n_chains, int), clamp, seeds)[0]


def all_kinds_of_move(ising):
    factory = ChainFactory(ising.to_batch())
    wells = np.random.default_rng(0).choice(np.float32([-1, 1]), (3, ising.n_qubits))
    return coupled_sets(factory.ising.graph, factory.links)._replace(wells=wells)


def one_hot(chances, n_slices):
    n = len(chances)
    b = np.log(chances) / 2 - 4.0 * (n - 2)
    return TransverseIsing(b, -4.0 * (1 - np.eye(n)), 0.1, n_slices)


@pytest.mark.parametrize("n_slices", SLICES)
@pytest.mark.parametrize("clamp", [None, [0, -1, 0, 0, 0]])
def test_moves_keep_the_distribution_and_the_weights(n_slices, clamp):
    ising = oracle.random_ising(5, n_slices, seed=1, coupling=0.9)
    ising.W[0, 1:] = ising.W[1:, 0] = 0, 0, 0, 1.5
    ising.W[2, 3:] = ising.W[3:, 2] = 0
    chains = chains_of(ising, 30_000, clamp, all_kinds_of_move(ising))
    ratio = np.exp(chains.log_trace(4) - oracle.log_trace(ising, clamp))
    assert abs(ratio.mean() - 1) < 4.5 * ratio.std() / np.sqrt(len(ratio)) < 0.06
    chains.settle(6)
    oracle.assert_drawn_from(chains.spins(), oracle.probabilities(ising, clamp))


@pytest.mark.parametrize("n_slices", SLICES)
def test_a_reverse_anneal_gives_the_chance_of_a_forward_one(n_slices):
    W = [[0, 2.2, -1.9], [2.2, 0, 0.8], [-1.9, 0.8, 0]]
    ising = TransverseIsing([0.9, -0.6, 0.2], W, [0.4, 1.0, 0.7], n_slices)
    moves, n_chains = all_kinds_of_move(ising), 40_000
    forward = chains_of(ising, 4 * n_chains, moves=moves)
    forward.log_trace(1)
    for row, chance in zip(oracle.states(3), oracle.frequencies(forward.spins()), strict=True):
        chains = chains_of(ising, n_chains, row, moves)
        log_chance = chains.log_trace(2)
        chains.set_clamp(None)
        log_chance += chains.anneal(schedule(1), reverse=True) - chains.log_base_trace()
        variance = np.exp(log_chance).var() / n_chains + chance / (4 * n_chains)
        assert abs(np.exp(log_chance).mean() - chance) < 4.5 * np.sqrt(variance) + 1e-5


@pytest.mark.parametrize("n_slices", SLICES)
@pytest.mark.parametrize("shares_couplings", [True, False])
def test_one_hot_groups_mix_in_a_few_transitions(n_slices, shares_couplings):
    ising = one_hot([0.4, 0.05, 0.1, 0.25, 0.05, 0.15], n_slices)
    chains = chains_of(ising, 4000, [-1, 1, -1, -1, -1, -1], family=Family(shares_couplings, False))
    chains.restart()
    chains.set_clamp(None)
    chains.settle(4)
    oracle.assert_drawn_from(chains.spins(), oracle.probabilities(ising))


@pytest.mark.parametrize("n_slices", SLICES)
def test_copies_of_a_column_flip_together(n_slices):
    W = np.kron(np.diag([1.0, 0]), np.ones((7, 7)))[:8, :8] * (1 - np.eye(8))
    ising = TransverseIsing([0.1] * 7 + [9], W, 0.1, n_slices)
    chains = chains_of(ising, 4000, [-1] * 7 + [1], family=Family(True, False))
    chains.restart()
    chains.set_clamp(None)
    chains.settle(3)
    oracle.assert_drawn_from(chains.spins(), oracle.probabilities(ising))


@pytest.mark.parametrize("n_slices", SLICES)
def test_chains_jump_between_wells_that_no_strong_coupling_reveals(n_slices):
    # The wells are mirror images but for the field on qubit 0, which therefore sets their odds.
    W = np.kron(np.diag([0.1, 0]), np.ones((40, 40))) * (1 - np.eye(80))
    ising = TransverseIsing(np.r_[1.0, np.zeros(39), np.full(40, 2.0)], W, 0.05, n_slices)
    chains = chains_of(ising, 2000, -np.ones(80), family=Family(True, True))
    chains.restart()
    chains.set_clamp(None)
    chains.settle(12)
    share = (chains.spins()[:, :40].sum(axis=1) > 0).mean()
    assert share == pytest.approx(1 / (1 + np.exp(-2)), abs=4.5 * np.sqrt(0.105 / 2000))


@pytest.mark.parametrize("n_slices", SLICES)
def test_a_chain_with_moves_does_not_depend_on_its_batch(n_slices):
    batch = oracle.random_ising(6, n_slices, 0, batch=(20,)).to_batch()
    factory, rng = ChainFactory(batch, every_pair(batch.graph)), np.random.default_rng(0)
    seeds = rng.integers(2**64, size=20, dtype=np.uint64)
    clamp = np.where(np.arange(20)[:, None] % 2, 1, rng.integers(-1, 2, (20, 6))).astype(np.int8)

    def course(rows):
        chains = factory.chains(rows, clamp[rows], seeds[rows])[0]
        forward = chains.log_trace(4)
        chains.set_clamp(None)
        return np.column_stack([forward, chains.anneal(schedule(4), reverse=True), chains.spins()])

    together = course(np.arange(20))
    for row in (0, 7, 18):
        np.testing.assert_allclose(course(np.array([row]))[0], together[row], rtol=1e-12)
