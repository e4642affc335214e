import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from scipy.stats import norm
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.neural_network import BernoulliRBM
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from skhsn.metrics import abc_log_likelihood, log_likelihood_scorer

X = np.random.default_rng(0).normal(3, 2, size=(60, 2))


class Normal(BaseEstimator):
    def __init__(self, scale=1.0):
        self.scale = scale

    def fit(self, X, y=None, sample_weight=None):
        self.mean_ = X.mean(axis=0)
        return self

    def log_likelihood(self, X):
        return norm.logpdf(X, self.mean_, self.scale).sum(axis=1)


class Conditional(Normal):
    def log_likelihood(self, X, y):
        return norm.logpdf(y, X, self.scale).sum(axis=1)

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


@settings(max_examples=50, deadline=None, derandomize=True, database=None)
@given(st.data(), st.sampled_from([(0, 1), (-1, 1), (0.5, 7)]), st.integers(0, 4))
def test_abc_matches_a_plain_count(data, pair, delta):
    rows = data.draw(arrays(float, (6, 5), elements=st.sampled_from([*pair, np.nan])))
    samples = data.draw(arrays(float, (9, 5), elements=st.sampled_from(pair)))
    distances = ((rows[:, None] != samples) & ~np.isnan(rows[:, None])).sum(axis=2)
    assert_allclose(np.exp(abc_log_likelihood(rows, samples, delta)), (distances <= delta).mean(1))


def test_abc_on_wide_boolean_rows():
    samples = np.tri(300, dtype=bool)
    scores = abc_log_likelihood([samples[0], samples[150], ~samples[150]], samples)
    assert_allclose(scores, [np.log(3 / 300), np.log(5 / 300), -np.inf])


@pytest.mark.parametrize(
    "rows, samples, delta, message",
    [
        ([[1, 0], [1, 1]], [[1, -1]], 2, "Column 1 has more than two values"),
        ([[0, 1]], [[0]], 2, "X has 2 columns"),
        ([[0]], [[np.nan]], 2, "samples contains NaN"),
        ([[0]], [[0]], -1, "delta"),
        (pd.DataFrame({"a": [0], "b": [1]}), pd.DataFrame({"b": [1], "a": [0]}), 2, "same order"),
    ],
)
def test_abc_refuses_bad_input(rows, samples, delta, message):
    with pytest.raises(ValueError, match=message):
        abc_log_likelihood(rows, samples, delta)


def test_scorer_reaches_through_every_wrapper():
    scorer = pickle.loads(pickle.dumps(log_likelihood_scorer))
    inner = make_pipeline("passthrough", FunctionTransformer(lambda X: 2 * X), Normal())
    search = GridSearchCV(inner, {"normal__scale": [0.5, 2, 8]}, scoring=scorer)
    model = FrozenEstimator(make_pipeline(StandardScaler(), make_pipeline(search)).fit(X))
    expected = norm.logpdf(2 * (X - X.mean(axis=0)) / X.std(axis=0), scale=2).sum(axis=1).mean()
    assert scorer(model, X) == pytest.approx(expected)
    assert scorer(model, X, np.zeros(60)) == pytest.approx(expected)


def test_scorer_passes_y_to_a_conditional_model():
    model = make_pipeline(FunctionTransformer(np.negative), Conditional()).fit(X)
    assert log_likelihood_scorer(model, X, -X) == pytest.approx(2 * norm.logpdf(0))
    with pytest.raises(ValueError, match="needs y"):
        log_likelihood_scorer(model, X)


def test_scorer_weights_act_as_repeats():
    model, counts = Normal().fit(X), np.arange(60) % 3
    expected = log_likelihood_scorer(model, X.repeat(counts, axis=0))
    assert log_likelihood_scorer(model, X, sample_weight=counts) == pytest.approx(expected)
    for bad in (-counts, 0 * counts, counts[1:]):
        with pytest.raises(ValueError, match="sample_weight"):
            log_likelihood_scorer(model, X, sample_weight=bad)


WEIGHT = np.arange(60.0) % 7
SPLIT = [(np.arange(30), np.arange(30, 60))]
HELD_OUT = Normal().fit(X[:30]).log_likelihood(X[30:])


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("in_dict", [False, True])
def test_a_search_passes_its_weights_to_the_scorer(routing, in_dict):
    scoring = {"score": log_likelihood_scorer} if in_dict else log_likelihood_scorer
    with config_context(enable_metadata_routing=routing):
        model = Normal().set_fit_request(sample_weight=True) if routing else Normal()
        search = GridSearchCV(model, {"scale": [1]}, scoring=scoring, cv=SPLIT, refit="score")
        search.fit(X, sample_weight=WEIGHT)
    assert search.best_score_ == pytest.approx(np.average(HELD_OUT, weights=WEIGHT[30:]))


def test_routed_weights_can_be_declined_or_renamed():
    with config_context(enable_metadata_routing=True):
        scoring = {
            "default": log_likelihood_scorer,
            "declined": log_likelihood_scorer.set_score_request(sample_weight=False),
            "renamed": log_likelihood_scorer.set_score_request(sample_weight="other"),
        }
        scores = cross_validate(
            Normal().set_fit_request(sample_weight=False),
            X,
            scoring=pickle.loads(pickle.dumps(scoring)),
            cv=SPLIT,
            params={"sample_weight": WEIGHT, "other": WEIGHT**2},
        )
    for name, power in (("default", 1), ("declined", 0), ("renamed", 2)):
        assert_allclose(scores[f"test_{name}"], np.average(HELD_OUT, weights=WEIGHT[30:] ** power))


def test_scorer_refuses_what_it_cannot_score():
    with pytest.raises(TypeError, match="BernoulliRBM has no log_likelihood"):
        log_likelihood_scorer(BernoulliRBM(), X)
    search = GridSearchCV(Normal(), {"scale": [1]}, scoring=log_likelihood_scorer, refit=False)
    with pytest.raises(NotFittedError, match="refit=True"):
        log_likelihood_scorer(search.fit(X), X)
