"""Reweighting z0's prior mends the shares of clusters, and does not chase Monte Carlo error."""

import numpy as np
import pytest

from skhsn import QBM, BMp, QBMh, QBMp
from skhsn.estimators.base import Inside
from skhsn.inference.reweighting import _cell_posteriors


@pytest.mark.parametrize("cls", [QBMp, QBMh])
def test_a_small_cluster_keeps_its_share_and_the_gap_is_empty(cls):
    rng = np.random.default_rng(0)
    centres, is_small = rng.integers(0, 2, (2, 100)), rng.choice(2, 500, p=[0.9, 0.1])
    X = centres[is_small] ^ (rng.random((500, 100)) < 0.05)
    distance = (cls(random_state=0).fit(X).sample(4000)[:, None] != centres).mean(axis=2)
    assert abs((distance[:, 1] < 0.2).mean() - is_small.mean()) < 0.025
    assert (distance.min(axis=1) >= 0.2).mean() < 0.01


@pytest.mark.parametrize(
    "settings",
    [{"objective": "qelbo"}, {"latent_qubits": (2, 3)}, {"n_components": 1, "sampler": "exact"}],
    ids=str,
)
def test_any_hierarchy_gives_up_the_states_that_no_row_uses(settings):
    rng = np.random.default_rng(0)
    X = (rng.random((400, 1)) < 0.1) ^ (rng.random((400, 6)) < 0.02)
    rows = QBMh(random_state=0, **settings).fit(X).sample(5000)
    assert (rows.sum(axis=1) > 3).mean() == pytest.approx((X.sum(axis=1) > 3).mean(), abs=0.03)


@pytest.mark.parametrize("cls", [QBMp, QBMh, QBM])
@pytest.mark.parametrize("shape", [(100, 8), (100, 16)])
def test_a_few_rows_of_a_tight_cluster_keep_their_share(cls, shape):
    rng = np.random.default_rng(0)
    X = (np.arange(shape[0]) < 10)[:, None] ^ (rng.random(shape) < 0.02)
    rows = cls(random_state=0).fit(X).sample(5000)
    assert (rows.mean(axis=1) > 0.5).mean() == pytest.approx(0.1, abs=0.04)


def test_a_short_table_with_a_skewed_factor_keeps_its_means():
    rng = np.random.default_rng(0)
    factors = np.c_[rng.exponential(size=250), rng.normal(size=250)]
    X = factors @ rng.normal(size=(2, 80)) + rng.normal(size=(250, 80)) > 1
    rows = BMp(random_state=0).fit(X).sample(20_000)
    assert np.abs(rows.mean(axis=0) - X.mean(axis=0)).max() < 0.04


def test_the_posteriors_of_a_models_own_samples_average_to_its_prior():
    """Under strong fields, where the classical pilot is a poor guide."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 16)) + rng.normal(size=(600, 1)) > 1
    settings = {"gamma": 3, "objective": "qelbo", "early_stopping": False}
    model = QBMp(max_iter=60, random_state=0, **settings).fit(X)
    inside, rows = Inside(model), model.sample(4000)
    mass = _cell_posteriors(inside.stack, inside.code(rows, None).rows, rng).mean(axis=0)
    quarters = 4 * mass.reshape(4, 4, 4, 4).sum(axis=(1, 3)) * 4
    np.testing.assert_allclose(quarters, 1, atol=0.15)
