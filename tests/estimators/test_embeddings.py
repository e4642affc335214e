"""What z0 carries: without labels, with them, and beside covariates."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.embeddings import accuracy
from skhsn import VAE, BMp, QBMh, QBMp, QVAEh

RNG = np.random.default_rng(0)
FACTORS = RNG.normal(size=(600, 3))
# The class is in the weakest factor, which two principal components leave out.
X = FACTORS * [3, 2, 1] @ np.linalg.qr(RNG.normal(size=(8, 3)))[0].T + RNG.normal(0, 0.2, (600, 8))
Y = (FACTORS[:, 2] > 0).astype(int)
SPLIT = X[:300], X[300:], Y[:300], Y[300:]
SHORT = {"max_iter": 5, "random_state": 0}


@pytest.mark.parametrize("cls", [QBMp, QBMh, QVAEh])
def test_two_axes_keep_up_with_pca(cls):
    split = train_test_split(*load_wine(return_X_y=True), test_size=0.5, random_state=0)
    assert (
        accuracy(cls(random_state=0), *split)
        > accuracy(make_pipeline(StandardScaler(), PCA(2)), *split) - 0.03
    )


@pytest.mark.parametrize("cls", [QBMh, QVAEh])
@pytest.mark.parametrize("n_components", [4, 7])
def test_every_axis_carries_information(cls, n_components):
    factors = RNG.normal(size=(400, n_components))
    table = factors.repeat(2, axis=1) + RNG.normal(0, 0.3, (400, 2 * n_components))
    Z = cls(n_components, max_iter=60, random_state=0).fit_transform(table)
    assert min(LinearRegression().fit(Z, f).score(Z, f) for f in factors.T) > 0.6


@pytest.mark.parametrize("cls", [QBMp, QBMh, QVAEh, VAE])
def test_labels_bring_their_direction_into_z0(cls):
    assert accuracy(cls(max_iter=60, label_weight=1, random_state=0), *SPLIT) > 0.85


def test_without_a_weight_labels_are_ignored_and_miss_that_direction():
    assert accuracy(VAE(max_iter=60, random_state=0), *SPLIT) < 0.75
    with_y, without = (VAE(**SHORT).fit(X, y) for y in (Y, None))
    np.testing.assert_array_equal(with_y.transform(X), without.transform(X))


def test_every_mark_of_an_unlabelled_row_means_the_same():
    known = np.arange(600) % 3 == 0
    marks = [
        np.where(known, Y, -1),
        np.where(known, Y, np.nan),
        pd.array(np.where(known, Y, None), "Int64"),
    ]
    marks.append(
        [("no", "yes")[y] if is_known else None for y, is_known in zip(Y, known, strict=True)]
    )
    first, *rest = (VAE(label_weight=1, **SHORT).fit(X, y).transform(X) for y in marks)
    for other in rest:
        np.testing.assert_array_equal(other, first)
    signs, bits = (VAE(label_weight=1, **SHORT).fit(X, y).transform(X) for y in (2 * Y - 1, Y))
    np.testing.assert_array_equal(signs, bits)


def test_random_labels_on_a_wide_table_leave_the_structure():
    table = FACTORS[:100, :1] * RNG.normal(size=200) + RNG.normal(size=(100, 200))
    model = VAE(label_weight=1, random_state=0).fit(table[:50], RNG.integers(2, size=50))
    Z = model.transform(table[50:])
    assert LinearRegression().fit(Z, FACTORS[50:100, 0]).score(Z, FACTORS[50:100, 0]) > 0.9


@pytest.mark.parametrize(
    ("y", "cause"), [(np.zeros(600), "2 classes"), (X[:, 0], "fractions"), (Y[:9], "9 labels")]
)
def test_bad_labels_are_refused(y, cause):
    with pytest.raises(ValueError, match=cause):
        VAE(label_weight=1).fit(X, y)


@pytest.mark.parametrize("cls", [BMp, QVAEh])
def test_z0_ignores_a_covariate(cls):
    batch = RNG.integers(2, size=600)
    frame = (
        pd.DataFrame(X + 3 * batch[:, None])
        .add_prefix("x")
        .assign(batch=np.array(["a", "b"])[batch])
    )
    model = cls(covariates=["batch"], max_iter=100, random_state=0).fit(frame)
    Z = model.transform(frame)
    assert LinearRegression().fit(Z, batch).score(Z, batch) < 0.05
    assert LinearRegression().fit(Z, FACTORS[:, 0]).score(Z, FACTORS[:, 0]) > 0.7
    assert (model.impute(frame[:40].assign(batch=None)).batch == frame.batch[:40]).mean() > 0.9
    means = model.sample(2000).groupby("batch").x0.mean()
    assert means["b"] - means["a"] == pytest.approx(3, abs=0.6)
    assert (
        model.sample(50, given=frame.iloc[0].mask(frame.columns == "batch")).batch == frame.batch[0]
    ).mean() > 0.9


@pytest.mark.parametrize("cls", [QBMp, QBMh, VAE])
def test_a_model_with_covariates_is_normalised_over_the_whole_table(cls):
    table = np.c_[X[:, :3] > 0, FACTORS[:, 0] > 0, FACTORS[:, 0] + FACTORS[:, 1] > 0] + 0.0
    model = cls(covariates=[3, 4], max_iter=30, random_state=0).fit(table)
    every = np.indices((2,) * 5).reshape(5, -1).T
    log_prob = model.log_likelihood(every)
    assert np.exp(log_prob).sum() == pytest.approx(1, abs=0.02)
    holed = model.log_likelihood([[0, 0, 0, np.nan, np.nan]])
    assert holed[0] == pytest.approx(logsumexp(log_prob[:4]), abs=1e-6)
    found = np.bincount((model.sample(20_000) @ 2 ** np.arange(5)[::-1]).astype(int)) / 20_000
    np.testing.assert_allclose(found, np.exp(log_prob), atol=0.012)


@pytest.mark.parametrize("cls", [QBMp, QBMh, QVAEh, VAE])
def test_inverse_transform_gives_back_what_two_axes_hold(cls):
    model = cls(max_iter=60, random_state=0).fit(X[:200])
    assert np.var(model.inverse_transform(model.transform(X[200:])) - X[200:]) < 0.5 * X.var()


def test_the_standard_deviation_is_calibrated_and_grows_with_holes():
    model = VAE(max_iter=60, random_state=0).fit(X)
    holed = np.where(np.arange(8) < 6, np.nan, X)
    (mean, std), (vague, wide) = (model.transform(table, return_std=True) for table in (X, holed))
    assert (wide.mean(axis=0) > std.mean(axis=0)).all()
    # The law of total variance, for a posterior that is refined by more cells.
    np.testing.assert_allclose(((mean - vague) ** 2 + std**2).mean(0), (wide**2).mean(0), rtol=0.3)
