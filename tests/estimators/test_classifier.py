import pickle
import tracemalloc

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import expit, softmax
from sklearn import config_context
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from skhsn import MahalanobisKernelClassifier as Classifier

X, y = load_wine(return_X_y=True)
ESTIMATORS = [Classifier(), Classifier(embedding=StandardScaler(), kernel="joint")]


class FirstColumn(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None, X_val=None):
        self.validation_ = X_val
        return self

    def transform(self, X):
        return X[:, :1]


def squared_distances(queries, X, y, shrinkage=0.5):
    residuals = (X - np.array([X[y == label].mean(axis=0) for label in y])) / X.std(axis=0)
    within = np.atleast_2d(np.cov(residuals.T, bias=True))
    target = np.diag(within).mean() * np.eye(len(within))
    covariance = ((1 - shrinkage) * within + shrinkage * target) * np.outer(X.std(0), X.std(0))
    return cdist(queries, X, "mahalanobis", VI=np.linalg.inv(covariance)) ** 2


def mean_label(distances, y, sigma):
    return softmax(-distances / (2 * sigma**2), axis=1) @ np.eye(y.max() + 1)[y]


def brier(probabilities, y):
    return np.sum((probabilities - np.eye(y.max() + 1)[y]) ** 2, axis=1).mean()


def two_gaussians(n_rows, seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=n_rows)
    return rng.normal(size=(n_rows, 2)) + np.outer(2 * labels - 1, [1, 0]), labels


@parametrize_with_checks(ESTIMATORS)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_column_names(estimator):
    check_dataframe_column_names_consistency("MahalanobisKernelClassifier", estimator)


@pytest.mark.parametrize("shrinkage", [0, 0.5, 1])
def test_probabilities_match_the_formula(shrinkage):
    train, labels = np.vstack([X[::2], X[:20]]), np.r_[y[::2], y[-20:]]
    model = Classifier(1.3, shrinkage=shrinkage).fit(train, labels)
    expected = mean_label(squared_distances(X, train, labels, shrinkage), labels, 1.3)
    assert_allclose(model.predict_proba(X), expected, atol=1e-4)


@pytest.mark.parametrize("train", [X[:, :2], X[:, :3].round(1), X[:, 6:9]])
def test_auto_width_minimises_the_leave_one_out_score(train):
    distances = squared_distances(train, train, y)
    np.fill_diagonal(distances, np.inf)
    sigma = Classifier().fit(train, y).sigma_
    scores = [brier(mean_label(distances, y, sigma * 2 ** (k * 3 / 8)), y) for k in range(-5, 6)]
    assert scores[5] <= min(scores) + 1e-6


def test_validation_rows_choose_the_width():
    memorised = Classifier().fit(X, y, X_val=X, y_val=y)
    misled = Classifier().fit(X, y, X_val=X, y_val=(y + 1) % 3)
    assert memorised.sigma_ < Classifier().fit(X, y).sigma_ < misled.sigma_


def test_validation_rows_pass_through_a_pipeline():
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(PCA(2), Classifier(), transform_input=["X_val"])
        pipeline.fit(X[::2], y[::2], X_val=X[1::2], y_val=y[1::2])
    inside = Classifier(embedding=PCA(2)).fit(X[::2], y[::2], X_val=X[1::2], y_val=y[1::2])
    assert_allclose(pipeline.predict_proba(X), inside.predict_proba(X), atol=1e-9)


def test_joint_kernel_finds_the_best_mix():
    features = X[:, :6]
    train, valid = features[::2], features[1::2]
    model = Classifier(embedding=FirstColumn(), kernel="joint")
    model.fit(train, y[::2], X_val=valid, y_val=y[1::2])
    assert model.embedding_.validation_ is valid
    latent, raw = (
        mean_label(squared_distances(valid[:, :n], train[:, :n], y[::2]), y[::2], sigma)
        for n, sigma in [(1, model.sigma_), (6, model.feature_sigma_)]
    )
    share = model.feature_weight_
    assert 0 < share < 1
    assert_allclose(model.predict_proba(valid), (1 - share) * latent + share * raw, atol=1e-4)
    scores = [brier((1 - s) * latent + s * raw, y[1::2]) for s in np.linspace(0, 1, 51)]
    assert brier(model.predict_proba(valid), y[1::2]) <= min(scores) + 1e-6


def test_a_frozen_embedding_is_not_refitted():
    pca = PCA(2).fit(X[:30])
    model = Classifier(embedding=FrozenEstimator(pca)).fit(X, y)
    expected = Classifier().fit(pca.transform(X), y).predict_proba(pca.transform(X))
    assert pca.n_samples_ == 30
    assert_allclose(model.predict_proba(X), expected)


def test_the_embedding_gets_frames_with_text():
    frame = pd.DataFrame({"grape": np.array(["a", "b", "c"])[y], "alcohol": X[:, 0]})
    encoder = make_column_transformer((OneHotEncoder(), ["grape"]))
    assert Classifier(embedding=encoder).fit(frame, y).score(frame, y) == 1
    assert Classifier(embedding=encoder, kernel="joint").fit(frame, y).score(frame, y) == 1


@pytest.mark.parametrize("kernel", ["single", "joint"])
def test_the_embedding_decides_on_missing_and_sparse_input(kernel):
    holed = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    model = Classifier(embedding=SimpleImputer(), kernel=kernel)
    assert model.fit(holed[::2], y[::2]).score(holed[1::2], y[1::2]) > 0.85
    model.set_params(embedding=TruncatedSVD(3, random_state=0))
    expected = model.fit(X, y).predict_proba(X)
    assert_allclose(model.fit(sparse.coo_array(X), y).predict_proba(X), expected, atol=1e-6)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(holed, y)


def test_units_and_row_order_do_not_matter():
    units, order = np.geomspace(1e-9, 1e9, X.shape[1]), np.random.default_rng(0).permutation(178)
    rescaled = Classifier().fit(X[order] * units, y[order]).predict_proba(X * units)
    assert_allclose(rescaled, Classifier().fit(X, y).predict_proba(X), atol=1e-9)


def test_collapsed_features_give_the_class_shares():
    model = Classifier().fit(np.ones((4, 2)), [0, 1, 1, 1])
    assert_allclose(model.predict_proba([[1, 1], [5, -3]]), [[0.25, 0.75]] * 2)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    arrays(
        float,
        st.tuples(st.integers(2, 6), st.integers(1, 9)),
        elements=st.floats(-1e9, 1e9, width=32),
    ),
    st.sampled_from(["auto", 1e-200, 1e200]),
    st.sampled_from([0, 0.5]),
    st.sampled_from([2, None]),
)
def test_any_small_table_gives_probabilities(table, sigma, shrinkage, max_centers):
    model = Classifier(sigma, shrinkage=shrinkage, max_centers=max_centers)
    model.fit(table, np.arange(len(table)) % 2)
    probabilities = model.predict_proba(np.vstack([table, table + 1e12]))
    assert (probabilities >= 0).all()
    assert_allclose(probabilities.sum(axis=1), 1)


def test_pooled_centres_are_nearly_as_good_as_all_rows():
    train, (queries, _) = two_gaussians(5000, seed=0), two_gaussians(1000, seed=1)
    pooled, exact = (Classifier(0.3, max_centers=limit).fit(*train) for limit in (500, None))
    pooled_error, exact_error = (
        np.abs(model.predict_proba(queries)[:, 1] - expit(2 * queries[:, 0])).mean()
        for model in (pooled, exact)
    )
    assert pooled_error < 1.2 * exact_error < 0.05
    assert len(pickle.dumps(pooled)) < len(pickle.dumps(exact)) / 8


def test_pooling_does_not_leak_a_left_out_label():
    rng = np.random.default_rng(0)
    noise, labels = rng.normal(size=(4200, 30)), rng.integers(2, size=4200)
    model = Classifier(max_centers=300).fit(noise[:4000], labels[:4000])
    assert np.abs(model.predict_proba(noise[4000:]) - 0.5).mean() < 0.03


def test_distances_are_never_all_in_memory():
    train, labels = two_gaussians(4000, seed=0)
    tracemalloc.start()
    Classifier(0.5).fit(train, labels).predict(train)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000**2


@pytest.mark.parametrize(
    "parameters, arguments, error, message",
    [
        ({"sigma": 0}, {}, ValueError, "sigma"),
        ({"sigma": "scott"}, {}, ValueError, "sigma"),
        ({"sigma": None}, {}, TypeError, "sigma"),
        ({"shrinkage": 1.5}, {}, ValueError, "shrinkage"),
        ({"max_centers": 1}, {}, ValueError, "max_centers"),
        ({"kernel": "rbf"}, {}, ValueError, "kernel"),
        ({"kernel": "joint"}, {}, ValueError, "needs an embedding"),
        ({"embedding": "pca"}, {}, TypeError, "embedding"),
        ({"class_weight": "equal"}, {}, ValueError, "class_weight"),
        ({"class_weight": {0: 0}}, {}, ValueError, "class_weight"),
        ({"class_weight": {"0": 2}}, {}, ValueError, "label '0'"),
        ({"column_types": {5: "ordinal"}}, {}, ValueError, "column_types"),
        ({}, {"sample_weight": -np.ones(178)}, ValueError, "sample_weight"),
        ({}, {"y": np.zeros(178)}, ValueError, "at least 2 classes"),
        ({}, {"X": np.full((178, 2), np.inf)}, ValueError, "infinity"),
        ({}, {"X_val": X}, ValueError, "together"),
        ({}, {"X_val": X, "y_val": y}, ValueError, "13 features"),
        ({}, {"X_val": X[:, :2], "y_val": y[:5]}, ValueError, "inconsistent"),
        ({}, {"X_val": X[:, :2], "y_val": y + 1}, ValueError, "label 3"),
    ],
)
def test_a_refused_refit_names_the_cause_and_keeps_the_model(parameters, arguments, error, message):
    frame = pd.DataFrame(X).add_prefix("x")
    model = Classifier().fit(frame, y.astype(str))
    before = model.predict(frame)
    with pytest.raises(error, match=message):
        model.set_params(**parameters).fit(**{"X": X[:, :2], "y": y, **arguments})
    assert_array_equal(model.predict(frame), before)


def test_storage_holds_public_names_and_opens_memory_mapped(tmp_path):
    model = Classifier(embedding=PCA(2), kernel="joint").fit(X, y)
    assert b"skhsn." not in pickle.dumps(model)
    joblib.dump(model, tmp_path / "model.joblib")
    loaded = joblib.load(tmp_path / "model.joblib", mmap_mode="r")
    assert_allclose(loaded.predict_proba(X), model.predict_proba(X))
