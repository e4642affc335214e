"""Odd columns, weights, labels and covariates."""

import warnings

import numpy as np
import pandas as pd
import pytest

from skhsn import VAE, BMp, ConditionalHSN, QVAEh

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
QUICK = {"max_iter": 3, "random_state": 0}


def pair(n=300):
    rng = np.random.default_rng(0)
    z = rng.normal(size=n)
    return rng, z, z + 0.5 * rng.normal(size=n)


def test_holed_rows_under_mixed():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(660, 8)) @ rng.normal(size=(8, 24)) + 0.3 * rng.normal(size=(660, 24))
    hole = (rng.random((60, 25)) < 0.5) & (np.arange(25) < 24)
    X = np.c_[X, rng.random(660) < 0.5]
    model, holed = QVAEh(random_state=0).fit(X[:600]), np.where(hole, np.nan, X[600:])
    low, high = np.quantile(model.sample(200, given=holed).reshape(60, 200, -1), [0.05, 0.95], 1)
    assert ((low < X[600:]) & (X[600:] < high))[hole].mean() > 0.83
    assert model.score(holed) > -22


def test_whole_weights_on_a_discrete_table():
    bits = np.random.default_rng(0).integers(0, 2, (1100, 12))
    model = BMp(max_iter=60, random_state=0).fit(bits[:100], sample_weight=np.full(100, 50))
    assert model.score(bits[100:]) > -9


@pytest.mark.parametrize("cls", [VAE, BMp])
def test_a_wild_integer(cls):
    rng, z, u = pair()
    X = np.c_[u, z, rng.integers(1, 6, 300)]
    X[0, 2] = 9999
    model = cls(random_state=0).fit(X)
    X[:, 2] = np.nan
    assert np.median(model.impute(X)[1:, 2]) < 4


def test_a_wild_integer_target():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 4)), np.r_[9999, rng.poisson(3, 199)]
    assert np.median(ConditionalHSN(random_state=0).fit(X, y).predict(X)) < 10


@pytest.mark.parametrize("cls", [VAE, BMp])
def test_a_far_rare_group(cls):
    X = np.random.default_rng(0).normal(size=(1000, 3)) + 30 * (np.arange(1000) < 15)[:, None]
    assert (cls(max_iter=30, random_state=0).fit(X).sample(50000)[:, 0] > 15).mean() > 0.007


@pytest.mark.parametrize("table", [np.full((20, 2), 3.5), np.array([[1.5, 2.5, 7.0]])])
def test_nothing_varies(table):
    with warnings.catch_warnings(action="ignore"):
        assert (VAE(**QUICK).fit(table).sample(2) == table[0]).all()


def test_a_missing_covariate_keeps_its_zeros():
    rng, z, u = pair()
    X = np.c_[z, u, rng.gamma(2, 50, 300) * (rng.random(300) < 0.2)]
    dose = VAE(covariates=[2], **QUICK).fit(X).sample(4000, given={0: 0.0})[:, 2]
    assert abs((dose == 0).mean() - (X[:, 2] == 0).mean()) < 0.07


def test_a_missing_covariate_keeps_its_values():
    rng, z, u = pair()
    X = np.c_[z, u, rng.integers(18, 80, 300)]
    assert len(set(VAE(covariates=[2], **QUICK).fit(X).sample(4000, given={0: 0.0})[:, 2])) > 50


def test_a_missing_covariate_keeps_its_levels():
    X = pd.DataFrame({"site": pd.Categorical(np.arange(900) % 300), "z": pair(900)[1]})
    assert (
        len(set(VAE(covariates="site", **QUICK).fit(X).sample(20000, given={"z": 0})[:, 0])) > 290
    )


def test_a_flag_as_covariate_under_binarize():
    _, z, u = pair()
    model = BMp(covariates=[2], binarize="median", **QUICK).fit(np.c_[z, u, z > 0])
    assert set(model.sample(2000, given={0: 1.0})[:, 2]) <= {0, 1}


def test_partial_fit_updates_the_covariates():
    _, z, u = pair()
    X = np.c_[z, u, np.arange(300) < 30]
    model = VAE(covariates=[2], **QUICK).partial_fit(X[20:40])
    for _ in range(100):
        model.partial_fit(X)
    assert model.sample(4000)[:, 2].mean() < 0.2


def test_a_point_mass_in_float32():
    _, z, u = pair(600)
    X = np.c_[z, np.minimum(u, 0.7)]
    model, top = VAE(**QUICK).fit(X.astype("f4")), X[X[:, 1] == 0.7]
    assert abs(model.score(top) - model.score(top.astype("f4"))) < 0.01


@pytest.mark.parametrize("cls", [VAE, BMp])
def test_partial_fit_follows_or_refuses_a_shift(cls):
    _, z, u = pair()
    model = cls(**QUICK).partial_fit(np.c_[u, z][:100])
    with warnings.catch_warnings(action="error", category=UserWarning):
        try:
            for _ in range(60):
                model.partial_fit(np.c_[u + 10, z])
        except (ValueError, UserWarning) as error:
            assert "x0" in str(error)
            return
    assert model.sample(3000)[:, 0].mean() > 7


def test_an_empty_column_under_binarize():
    _, z, u = pair()
    with warnings.catch_warnings(action="ignore"):
        model = BMp(binarize="median", **QUICK).fit(np.c_[z, u, np.full(300, np.nan)])
    assert np.isnan(model.sample(20)[:, 2]).all()


def test_masked_labels():
    _, z, u = pair()
    y = np.ma.masked_equal(np.where(z > 1, -999, z > 0), -999)
    assert len(VAE(label_weight=1, **QUICK).fit(np.c_[z, u], y).label_classes_) == 2


def test_a_categorical_target():
    _, z, u = pair()
    y = pd.Categorical(10 * (np.arange(300) % 3))
    assert set(ConditionalHSN(**QUICK).fit(np.c_[z, u], y).predict(np.c_[z, u])) <= {0, 10, 20}


def test_integer_column_names():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(100, 6)), columns=[5, 4, 3, 2, 1, 0]).set_axis(range(100))
    X[2] = rng.choice(["a", "b"], 100)
    try:
        rows = VAE(**QUICK).fit(X).sample(1, given={5: 10.0})
    except ValueError:
        return
    assert rows[5].item() == 10


def test_codes_with_leading_zeros():
    rng, z, _ = pair()
    X = pd.DataFrame({"code": rng.choice(["01", "02", "10"], 300), "z": z})
    try:
        model = VAE(**QUICK).set_output(transform="pandas").fit(X)
    except ValueError:
        return
    assert set(model.sample(50).code) <= {"01", "02", "10"}


def test_a_class_of_zero_weight_in_the_first_piece():
    _, z, u = pair()
    X, y = np.c_[z, u], np.arange(300) % 3
    VAE(label_weight=1, **QUICK).partial_fit(X, y, sample_weight=y < 2).partial_fit(X, y)


def test_huge_weights():
    _, z, u = pair()
    VAE(**QUICK).fit(np.c_[z, u], sample_weight=np.full(300, 1e60))


@pytest.mark.parametrize("cls", [VAE, BMp])
@pytest.mark.parametrize(("step", "is_snapped"), [(0.5, True), (0.05, False)])
def test_measurements_in_few_steps_are_drawn_in_those_steps(cls, step, is_snapped):
    _, z, u = pair()
    X = np.c_[u, np.round(z / step) * step]
    drawn = cls(**QUICK).fit(X).sample(2000)[:, 1]
    assert np.isin(drawn, X[:, 1]).all() == is_snapped
    assert drawn.std() == pytest.approx(X[:, 1].std(), rel=0.1)
