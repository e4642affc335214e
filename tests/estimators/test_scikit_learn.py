"""The estimators inside scikit-learn's own checks and tools."""

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from joblib import parallel_config
from sklearn import config_context
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import skhsn
from skhsn import HSN, BMp, ConditionalHSN, MahalanobisKernelClassifier, QBMh, QBMp, QVAEh
from skhsn.datasets import make_prototypes
from skhsn.layers import Boltzmann, Gaussian
from skhsn.metrics import log_likelihood_scorer
from skhsn.samplers import TrotterSampler

X = make_prototypes(90, random_state=0)
DEFAULTS = [BMp(), QBMp(), QBMh(), QVAEh(), skhsn.QBM(), ConditionalHSN()]
# These differ from those above only in their layers, so a short fit checks as much.
SHORT = [cls(max_iter=5) for cls in (skhsn.VAE, skhsn.DVAE, skhsn.QVAE, HSN)]
SHORT.append(skhsn.QBM(2, quantum=False, max_iter=5))


@estimator_checks.parametrize_with_checks(DEFAULTS + SHORT)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("estimator", DEFAULTS + SHORT, ids=repr)
def test_feature_name_and_output_checks(estimator):
    names = ["check_dataframe_column_names_consistency"]
    if hasattr(estimator, "transform"):
        names += [
            "check_get_feature_names_out_error",
            "check_transformer_get_feature_names_out",
            "check_transformer_get_feature_names_out_pandas",
            "check_set_output_transform",
            "check_set_output_transform_pandas",
            "check_global_output_transform_pandas",
            "check_set_output_transform_polars",
        ]
    for name in names:
        short = clone(estimator).set_params(max_iter=2)
        getattr(estimator_checks, name)(type(estimator).__name__, short)


def search(n_jobs):
    model = QBMh(sampler=TrotterSampler(), max_iter=5, early_stopping=False, random_state=0)
    grid = {"sampler__n_sweeps": [2, 4]}
    found = GridSearchCV(model, grid, scoring=log_likelihood_scorer, cv=2, n_jobs=n_jobs).fit(X)
    return found.cv_results_["mean_test_score"]


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize("backend", ["loky", "threading", "multiprocessing"])
def test_a_search_gives_the_same_scores_on_any_backend(backend):
    expected = search(1)
    assert expected[0] != expected[1]
    with parallel_config(backend=backend):
        np.testing.assert_array_equal(search(2), expected)


def test_a_search_runs_on_a_dask_cluster():
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster), parallel_config(backend="dask"):
        scores = search(-1)
    np.testing.assert_array_equal(scores, search(1))


def test_validation_rows_pass_through_a_pipeline():
    data = load_wine().data
    train, held_out = data[::2], data[1::2]
    with config_context(enable_metadata_routing=True):
        steps = [("scale", StandardScaler()), ("model", QVAEh(max_iter=30, random_state=0))]
        pipeline = Pipeline(steps, transform_input=["X_val"]).fit(train, X_val=held_out)
    scale = pipeline[0].transform
    direct = QVAEh(max_iter=30, random_state=0).fit(scale(train), X_val=scale(held_out))
    np.testing.assert_allclose(pipeline[-1].history_.validation, direct.history_.validation)


@pytest.mark.parametrize("cls", [BMp, QBMp, QBMh, QVAEh])
def test_the_embedding_separates_classes(cls):
    pipeline = make_pipeline(cls(random_state=0), MahalanobisKernelClassifier())
    assert cross_val_score(pipeline, *load_wine(return_X_y=True), cv=2, n_jobs=2).mean() > 0.8


def test_the_classifier_embeds_with_a_model_or_a_frozen_one():
    data, y = load_wine(return_X_y=True)
    model = QBMp(max_iter=30, random_state=0)
    own = MahalanobisKernelClassifier(embedding=model, kernel="joint").fit(data, y)
    frozen = FrozenEstimator(clone(model).fit(data))
    given = MahalanobisKernelClassifier(embedding=frozen, kernel="joint").fit(data, y)
    np.testing.assert_allclose(own.predict_proba(data), given.predict_proba(data))


def test_layers_are_searchable():
    layers = [Gaussian(2), Boltzmann()]
    grid = {"layers__0__size": [1, 3]}
    found = GridSearchCV(HSN(layers, max_iter=2, random_state=0), grid, cv=2).fit(X)
    assert found.transform(X).shape[1] == found.best_params_["layers__0__size"]
    assert layers[0].size == 2
    with pytest.raises(ValueError, match="layers__5__size"):
        HSN(layers).set_params(layers__5__size=1)


def test_samples_and_imputations_are_named_frames_under_set_output():
    frame = pd.DataFrame(X, columns=list("abcdefgh"), index=np.arange(90) + 5).astype(float)
    frame.iloc[0, 2] = np.nan
    model = BMp(max_iter=2).set_output(transform="pandas").fit(frame)
    assert list(model.sample(3).columns) == list(frame.columns)
    assert model.impute(frame).index.equals(frame.index)
    assert (model.sample(5, given=frame.iloc[0])["a"] == frame.iloc[0, 0]).all()
    assert model.set_output(transform="polars").sample(3).columns == list(frame.columns)
