"""Calibration, and the check that comes before it is trusted, on chips with faults."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skhsn import TransverseIsing
from skhsn.ising import Problems
from skhsn.samplers import AnnealerSampler, AuxSampler, ExactSampler
from skhsn.samplers.annealer.account import Address
from skhsn.samplers.annealer.calibration import Calibration, classify, contrasts
from skhsn.samplers.annealer.lattice import SpinModels
from skhsn.samplers.annealer.redraws import redraw_lines
from tests import oracle
from tests.imperfect_chip import CHIPS, ImperfectChip, slopes
from tests.samplers.test_annealer_qpu import moments_and_diagnostics


def spin_models(ising, clamps):
    clamps = np.array(clamps, np.int8)
    problems = Problems(np.zeros(len(clamps), int), clamps, np.ones(len(clamps)))
    return SpinModels.of(ising.to_batch(), problems)


def path_probabilities(models, row):
    lattice, paths = models.lattice, oracle.states(models.lattice.n_spins)
    bonds = paths[:, lattice.first] * paths[:, lattice.second]
    weights = np.exp(paths @ models.fields[row] + bonds @ models.couplings[row])
    weights *= oracle.allowed(lattice.n_spins, models.clamp[row])
    return weights / weights.sum()


@pytest.mark.parametrize("n_slices", [1, 2, 3, 5])
@pytest.mark.parametrize("clamp", [[0, 0], [-1, 0]])
def test_a_redraw_follows_the_lines_conditional_distribution(n_slices, clamp):
    models = spin_models(oracle.random_ising(2, n_slices, seed=1, coupling=2), [clamp])
    rng, paths = np.random.default_rng(0), oracle.states(2 * n_slices)
    p = path_probabilities(models, 0)
    start = paths[rng.choice(len(p), p=p)]
    redrawn = redraw_lines(models.take(np.zeros(8000, int)), np.tile(start, (8000, 1)), rng)
    conditional = p[(paths[:, 1::2] == start[1::2]).all(axis=1)]
    oracle.assert_drawn_from(redrawn[:, ::2], conditional / conditional.sum())


def test_each_class_of_terms_gets_its_own_temperature():
    rng = np.random.default_rng(0)
    ising = TransverseIsing([1.0, -0.8], [[0, 1.5], [1.5, 0]], [0.8, 1.2], n_slices=4)
    models = spin_models(ising, [[0, 0], [1, -1]])
    classes = classify(models, np.tile([1, 3], (2, 4)))
    guess = Calibration.guess(5.0, (1, 25), 0.0)
    truth = guess._replace(log_beta=guess.log_beta + rng.normal(0, 0.25, len(guess.log_beta)))
    beta = truth.beta(classes)
    felt = models._replace(
        fields=models.fields * beta.fields / 5, couplings=models.couplings * beta.couplings / 5
    )
    paths = oracle.states(8)
    spins = np.vstack(
        [rng.choice(paths, 12_000, p=path_probabilities(felt, row)) for row in (0, 1)]
    )
    found = guess.updated(contrasts(models, classes, np.repeat([0, 1], 12_000), spins, rng))
    noise = np.sqrt(np.diag(found.covariance))
    measured = noise < 0.05
    assert measured.sum() >= 9
    error = np.exp(found.log_beta) / 5 - np.exp(truth.log_beta) / 5
    np.testing.assert_array_less(np.abs(error[measured]), 5 * noise[measured])


@pytest.mark.parametrize("chip", ["control errors", "weak fields", "freezing, cold"])
def test_moments_survive_each_fault(chip):
    ising = oracle.random_ising(8, 5, seed=0)
    sampler = AnnealerSampler(ImperfectChip(**CHIPS[chip]), 2000)
    found, figures = moments_and_diagnostics(sampler, ising)
    _, zz, x = slopes(found, ExactSampler().moments(ising))
    assert abs(zz - 1) < 0.05 and abs(x - 1) < 0.1
    assert abs(figures["zz_error"]) < 0.08 and abs(figures["x_error"]) < 0.1
    assert figures["chain_strength"] < 4 or "freezing" not in chip


def test_chains_that_break_are_strengthened():
    chip = ImperfectChip(beta=12, coupled_beta=4)
    figures = moments_and_diagnostics(AnnealerSampler(chip, 100), oracle.random_ising(8, 5, 0))[1]
    assert figures["chain_strength"] > 4 and figures["broken_fraction"] < 0.75


def test_a_chip_beyond_mending_is_refused_with_its_error_and_a_way_on():
    ising, chip = oracle.random_ising(8, 5, seed=0), ImperfectChip(n_sweeps=20)
    sampler = AnnealerSampler(chip, 100, polish=False, chain_strength=4)
    with pytest.raises(RuntimeError, match=r"free zz is off by -\d\d%.*max_error=None"):
        sampler.moments(ising, random_state=0)
    assert chip.n_jobs < 20
    assert moments_and_diagnostics(sampler.set_params(max_error=None), ising)[1]["zz_error"] < -0.1


def test_the_auxiliary_sampler_has_the_same_way_on():
    ising, sampler = oracle.random_ising(2, 1, 0), AuxSampler(annealer=ImperfectChip(3, beta=0))
    with pytest.raises(RuntimeError, match="coin flips"):
        sampler.sample(ising, random_state=0)
    assert sampler.set_params(max_error=None).sample(ising, random_state=0).shape == (1, 2)


@pytest.mark.parametrize("kind", [AnnealerSampler, AuxSampler])
def test_a_pickle_without_max_error_takes_the_default(kind):
    sampler = kind()
    del sampler.max_error
    assert pickle.loads(pickle.dumps(sampler)).get_params()["max_error"] == 0.05


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.none() | st.text(min_size=1), min_size=5, max_size=5))
def test_an_address_survives_as_text(parts):
    address = Address("Advantage_system4.1", *parts)
    assert Address.parse(str(address)) == address
