from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from benchmarks import baselines
from benchmarks.data import Split
from skhsn.datasets import make_prototypes


@pytest.mark.parametrize("n_features", [4, 13])  # either RBM layer is the smaller one
@pytest.mark.parametrize("family", baselines.families_for(np.eye(2)))
def test_binary_candidates_sum_to_one(family, n_features):
    train = make_prototypes(40, n_features=n_features, random_state=0).astype(float)
    for _, log_prob in islice(family(train), 4 if family is baselines.bernoulli_mixture else 1):
        assert logsumexp(log_prob(baselines.all_states(n_features))) == pytest.approx(0, abs=1e-9)


def test_ising_reproduces_the_second_moments():
    train, states = make_prototypes(2000, n_features=5, random_state=0), baselines.all_states(5)
    _, log_prob = next(baselines.ising(train))
    assert_allclose(states.T * np.exp(log_prob(states)) @ states, train.T @ train / 2000, atol=1e-3)


def test_validation_picks_the_candidate():
    def family(train):
        yield from [("low", np.negative), ("high", np.positive)]

    setting, scores = baselines.evaluate(family, Split(*np.array([[-1], [1], [-2]])))
    assert setting == "high" and scores == -2


def test_command_line(tmp_path, capsys):
    rows = np.random.default_rng(0).normal(size=(3, 30, 2))
    np.savez(tmp_path / "dna.npz", **dict(zip(Split._fields, rows, strict=True)))
    baselines.main(["--data", str(tmp_path), "dna"])
    assert "gaussian_mixture" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        baselines.main(["--data", str(tmp_path), "rna"])
    assert "nltcs" in capsys.readouterr().err
