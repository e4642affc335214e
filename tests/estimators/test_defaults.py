"""Default settings give the right answer: on short, weighted and holed tables too."""

import warnings

import numpy as np
import pytest
from sklearn.datasets import load_diabetes
from sklearn.exceptions import ConvergenceWarning

from benchmarks import sweep
from skhsn import VAE, BMp, ConditionalHSN, QBMp, QVAEh
from skhsn.columns import Schema, read_table
from skhsn.datasets import make_prototypes
from skhsn.estimators.evidence import Evidence, relative_weights
from skhsn.layers.stack import Rows


@pytest.mark.parametrize(
    ("name", "kind", "shape"),
    [
        ("QVAEh", "noise", (40, 60)),
        ("QVAEh", "heavy_tails", (20, 60)),
        ("QVAEh", "coins", (100, 60)),
        ("VAE", "noise", (20, 100)),
        ("DVAE", "rare_events", (300, 10)),
        ("QVAE", "factors", (24, 4)),
        ("BMp", "coins", (25, 30)),
        ("QBMp", "uneven_clusters", (200, 12)),
        ("QBMh", "noise", (50, 6)),
        ("QBM", "one_hot", (100, 8)),
        ("QBMp", "rare_events", (20, 24)),
    ],
)
def test_no_fit_is_worse_than_independent_columns(name, kind, shape):
    model = sweep.MODELS[name](random_state=0)
    each = [sweep.measure(model, *sweep.make(kind, *shape, seed)) for seed in range(3)]
    found = sweep.Outcome(*np.mean(each, axis=0))
    # Two fair estimates of a column's distribution differ by a fraction of 1 / n_rows.
    assert found.gain > -2 * found.error - 0.25 * shape[1] / shape[0]
    assert found.mean_error < 4


@pytest.mark.parametrize(
    ("name", "kind", "shape", "loss"),
    [
        ("QBMp", "rare_events", (20, 100), 0.2),
        ("VAE", "coins", (20, 200), 0.4),
        ("BMp", "noise", (20, 24), 0.4),
    ],
)
def test_twenty_rows_invent_no_structure(name, kind, shape, loss):
    model = sweep.MODELS[name](random_state=1)
    assert sweep.measure(model, *sweep.make(kind, *shape, seed=1), 10).gain > -loss


def test_the_priors_keep_a_short_table_from_being_memorised():
    train, test = sweep.make("coins", 60, 12)
    held, free = (
        BMp(alpha=alpha, early_stopping=False, coupling_penalty=0, random_state=0).fit(train)
        for alpha in (1, 0)
    )
    assert held.score(test) > sweep.independent(train, test).mean() - 0.15 > free.score(test) + 1


@pytest.mark.parametrize(("n_rows", "weight"), [(25, None), (49, None), (200, 100.5), (60, 50)])
def test_regression_is_not_memorised(n_rows, weight):
    X, y = load_diabetes(return_X_y=True)
    model = ConditionalHSN(random_state=0)
    model.fit(X[:n_rows], y[:n_rows], sample_weight=weight and np.full(n_rows, weight))
    assert model.score(X[200:], y[200:]) > -6  # a constant has -5.8


def test_a_linear_relation_extrapolates():
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(400, 1))
    model = ConditionalHSN(random_state=0).fit(X, 2 * X[:, 0] + rng.normal(0, 0.3, 400))
    np.testing.assert_allclose(model.predict([[0.1], [1], [4]]), [0.2, 2, 8], atol=0.3)


@pytest.mark.parametrize("cls", [QVAEh, VAE])
def test_a_rare_group_keeps_its_share(cls):
    rare = np.arange(1000) < 20
    X = np.c_[rare, np.random.default_rng(0).normal(size=(1000, 4)) + 3 * rare[:, None]]
    assert 0.014 < cls(random_state=0).fit(X).sample(50_000)[:, 0].mean() < 0.026


def test_conditional_draws_are_calibrated_when_most_cells_are_missing():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(540, 12)) @ rng.normal(size=(12, 36)) + 0.3 * rng.normal(size=(540, 36))
    hole, model = rng.random((40, 36)) < 0.6, VAE(12, random_state=0).fit(X[:500])
    draws = model.sample(200, given=np.where(hole, np.nan, X[500:])).reshape(40, 200, 36)
    low, high = np.quantile(draws, [0.05, 0.95], axis=1)
    assert 0.83 < ((low < X[500:]) & (X[500:] < high))[hole].mean() < 0.96


def test_a_fit_that_is_cut_short_says_so():
    X = make_prototypes(1000, random_state=0)
    with pytest.warns(ConvergenceWarning, match="max_iter=3"):
        QBMp(max_iter=3, random_state=0).fit(X)
    with warnings.catch_warnings(action="error"):
        BMp(max_iter=1500, random_state=0).fit(X[:100])


def split(X, weight):
    """The weight of each row of X in training and in validation, and the total."""
    table, weight = read_table(X), relative_weights(np.asarray(weight, float))
    evidence = Evidence.of([(Schema.learn(table, weight), table)], weight, None)
    train, held_out = evidence.split(Rows.of(X), 0.2, np.random.default_rng(0))
    shared = {row.tobytes() for row in train.rows.values} & {
        r.tobytes() for r in held_out.rows.values
    }
    return len(shared), held_out.weight.sum() / evidence.weight.sum(), evidence.weight.sum()


@pytest.mark.parametrize("weight", [2, 1.6, 1000, 1e-9])
@pytest.mark.parametrize("kind", ["noise", "coins"])
def test_copies_of_a_row_stay_together_and_count_once(kind, weight):
    X = 1.0 * sweep.make(kind, 100, 40)[0]
    assert split(X, np.full(100, weight)) == pytest.approx((0, 0.2, 100))
    assert split(X.repeat(3, axis=0), np.full(300, weight)) == pytest.approx((0, 0.2, 100))


@pytest.mark.parametrize(
    "X",
    [
        np.eye(21),
        np.repeat([[0.0], [1.0]], 50, axis=1),
        np.indices((2,) * 5).reshape(5, -1).T + 0.0,
    ],
)
def test_rows_that_repeat_by_chance_are_divided(X):
    assert split(X, np.full(len(X), 60)) == pytest.approx((len(X), 0.2, 60 * len(X)))


def test_many_spins_keep_their_axes_apart_when_one_factor_is_bimodal():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(1000, 10))
    factors[:, 0] += 6 * (rng.random(1000) < 0.3)
    X = factors @ rng.normal(size=(10, 30)) + 0.5 * rng.normal(size=(1000, 30))
    Z = QVAEh(10, max_iter=300, early_stopping=False, random_state=0).fit_transform(X)
    spread = np.linalg.svd(Z - Z.mean(axis=0), compute_uv=False)
    assert spread[-1] > 0.2 * spread[0]


@pytest.mark.parametrize("cls", [QVAEh, VAE])
@pytest.mark.parametrize("n_rows", [20, 500])
def test_a_bit_that_never_varied_costs_about_one_row_in_the_table(cls, n_rows):
    X = np.random.default_rng(0).random((n_rows, 4)) < [0.5, 0.5, 0, 1]
    usual, odd = cls(random_state=0).fit(X).log_likelihood(np.array([[0, 0, 0, 1], [0, 0, 1, 1]]))
    assert usual - odd == pytest.approx(np.log(2 * n_rows + 1), abs=1.5)
