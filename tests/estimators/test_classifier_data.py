"""The classifier on tables as they come: mixed, repeated, weighted and unbalanced."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.metrics import log_loss, recall_score

from skhsn import MahalanobisKernelClassifier as Classifier


def measurements(n_rows, n_columns=5, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    return X, (X[:, 0] + 0.5 * rng.normal(size=n_rows) > 0).astype(int)


def answers(n_rows, n_columns, chance, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.integers(2, size=(n_rows, n_columns))
    return X, (rng.random(n_rows) < chance(X)).astype(int)


def first_three(X):
    return 0.15 + 0.7 * X[:, :3].mean(axis=1)


def loss(model, X, y):
    return log_loss(y, model.predict_proba(X))


def survey(n_rows=300):
    rng = np.random.default_rng(0)
    region, age = rng.choice(["north", "south", "west"], n_rows), rng.integers(18, 80, n_rows)
    dose = np.where(rng.random(n_rows) < 0.2, np.nan, rng.gamma(2, 3, n_rows))
    frame = pd.DataFrame({"region": region, "age": age, "dose": dose, "flag": age % 2 == 0})
    return frame, (region == "south") ^ np.isnan(dose)


class Memoriser(TransformerMixin, BaseEstimator):
    """Sets each labelled training row apart by its label, and leaves any other as it is."""

    def __init__(self, label_weight=1):
        self.label_weight = label_weight

    def fit(self, X, y, sample_weight=None, X_val=None):
        self.y_, self.weight_ = y, sample_weight
        self.shift_ = {row[0]: 2 * label - 1 for row, label in zip(X, y, strict=True) if label >= 0}
        return self

    def transform(self, X):
        return X[:, 1:3] + np.outer([self.shift_.get(row[0], 0) for row in X], [1.5, 0])


CONTAINERS = {
    "categories": lambda frame: frame.astype({"region": "category", "age": "Int8"}),
    "polars": lambda frame: pl.DataFrame(frame.to_dict("list"), nan_to_null=True),
    "objects": lambda frame: frame.to_numpy(object),
    "lists": lambda frame: frame.to_numpy(object).tolist(),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_text_and_holes_predict_alike_in_any_container(container):
    frame, y = survey()
    model = Classifier().fit(frame[:200], y[:200])
    assert model.score(frame[200:], y[200:]) > 0.9
    train, test = CONTAINERS[container](frame[:200]), CONTAINERS[container](frame[200:])
    probabilities = Classifier().fit(train, y[:200]).predict_proba(test)
    assert_allclose(probabilities, model.predict_proba(frame[200:]), atol=1e-12)


def test_a_sparse_matrix_predicts_as_the_dense_one():
    X, y = answers(200, 12, first_three)
    expected = Classifier().fit(X, y).predict_proba(X)
    assert_allclose(Classifier().fit(sparse.csc_array(X), y).predict_proba(X), expected)


def test_a_wild_value_does_not_hide_its_column():
    X, y = measurements(400)
    X[0, 0] = 9999
    assert loss(Classifier().fit(X, y), *measurements(500, seed=1)) < 0.45


@pytest.mark.parametrize(
    "n_rows, n_columns, copies, jitter",
    [
        (300, 5, 2, 0),
        (300, 5, 2, 1e-7),
        (300, 5, 2, 0.1),
        (300, 2, 3, 0.01),
        (300, 30, 2, 0.2),
        (30, 3, 20, 0),
        (30, 3, 20, 0.01),
    ],
)
def test_copies_do_not_collapse_the_kernel(n_rows, n_columns, copies, jitter):
    (X, y), test = measurements(n_rows, n_columns), measurements(500, n_columns, seed=1)
    rows = np.arange(n_rows * copies) % n_rows
    noise = jitter * np.random.default_rng(2).normal(size=(len(rows), n_columns))
    copied = Classifier().fit(X[rows] + noise, y[rows])
    assert loss(copied, *test) < loss(Classifier().fit(X, y), *test) + 0.06


@pytest.mark.parametrize("copies", ["twice", "ten times", "resampled"])
def test_copies_among_chance_repeats_do_not_either(copies):
    (X, y), test = answers(400, 8, first_three), answers(1000, 8, first_three, seed=1)
    counts = {"twice": 2, "ten times": 10, "resampled": np.random.default_rng(2).poisson(1, 400)}
    copied = Classifier().fit(X.repeat(counts[copies], 0), y.repeat(counts[copies]))
    assert loss(copied, *test) < loss(Classifier().fit(X, y), *test) + 0.04


@pytest.mark.parametrize("n_columns, agreement", [(2, 0.99), (2, 0.7), (5, 0.9)])
@pytest.mark.parametrize("jitter", [0, 0.01])
def test_few_patterns_keep_their_own_shares(n_columns, agreement, jitter):
    def parity(X):  # every neighbour of a pattern says the opposite
        return np.where(X.sum(axis=1) % 2, agreement, 1 - agreement)

    X, y = answers(1500, n_columns, parity)
    blurred = X + jitter * np.random.default_rng(1).normal(size=X.shape)
    chance = Classifier().fit(blurred[:1000], y[:1000]).predict_proba(blurred[1000:])[:, 1]
    standard_error = np.sqrt(0.25 * 2**n_columns / 1000)
    assert np.abs(chance - parity(X[1000:])).mean() < 1.5 * standard_error


def test_a_flag_that_is_the_label_is_believed():
    y = np.arange(40) % 2
    assert Classifier().fit(y[:, None], y).predict_proba([[0], [1]]).diagonal().min() > 0.95


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("data", [measurements(200), answers(200, 6, first_three)])
def test_a_weight_acts_as_repeated_rows(data, class_weight):
    (X, y), counts = data, np.random.default_rng(3).integers(4, size=200)
    weighted = Classifier(class_weight=class_weight).fit(X, y, sample_weight=counts)
    repeated = Classifier(class_weight=class_weight)
    repeated.fit(X.repeat(counts, 0)[::-1], y.repeat(counts)[::-1])
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-9)


def test_the_scale_of_fractional_weights_changes_nothing():
    (X, y), weight = answers(300, 6, first_three), np.random.default_rng(3).gamma(4, size=300)
    small, large = (Classifier().fit(X, y, weight * scale) for scale in (1e-6, 1e6))
    assert_allclose(small.predict_proba(X), large.predict_proba(X), atol=1e-9)


def test_class_weights_multiply_the_odds():
    X, y = measurements(100)
    names = np.array(["no", "yes"])[y]
    plain = Classifier(1.0, shrinkage=1).fit(X[:, :1] * 0, names).predict_proba(X[:1, :1])
    tilted = Classifier(1.0, class_weight={"yes": 3}).fit(X[:, :1] * 0, names)
    assert_allclose(tilted.predict_proba(X[:1, :1]), plain * [1, 3] / (plain @ [1, 3]))


def test_balancing_finds_a_rare_class():
    rng = np.random.default_rng(0)
    y = (rng.random(4000) < 0.04).astype(int)
    X = rng.normal(size=(4000, 5)) + np.outer(y, [1.2, 1, 0, 0, 0])
    plain, balanced = (
        Classifier(class_weight=weight).fit(X[:1000], y[:1000]).predict(X[1000:])
        for weight in (None, "balanced")
    )
    assert recall_score(y[1000:], plain) < 0.3
    assert recall_score(y[1000:], balanced, average=None).min() > 0.6


def test_the_width_is_tuned_on_labels_that_the_embedding_never_saw():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1000, 3)), rng.integers(2, size=1000)
    rows = np.arange(1000) % 500
    model = Classifier(embedding=Memoriser()).fit(X[rows], np.array([-1, 1])[y[rows]])
    seen = model.embedding_.y_
    assert_array_equal(seen[seen >= 0], y[rows][seen >= 0])
    assert_array_equal(seen[:500], seen[500:])
    assert 0.18 < (seen == -1).mean() < 0.22
    assert loss(model, X[500:], y[500:]) < 0.75
    unguarded = Classifier(embedding=Memoriser(label_weight=0)).fit(X[:500], y[:500])
    assert loss(unguarded, X[500:], y[500:]) > 1


def test_with_validation_rows_the_embedding_gets_all_labels_and_weights():
    (X, y), weight = measurements(50), np.arange(50.0)
    model = Classifier(embedding=Memoriser()).fit(X, y, weight, X_val=X + 1, y_val=y)
    assert_array_equal(model.embedding_.y_, y[1:])
    assert_array_equal(model.embedding_.weight_, weight[1:])
