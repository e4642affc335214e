"""Edges and loadings, and every way of reading a fit on a table of mixed columns."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm, rankdata

from benchmarks.edges import sparse_ising
from skhsn import QBM, QVAE, VAE, BMp, ConditionalHSN, QBMp, inspection, plotting
from skhsn.inspection import edges, loadings
from skhsn.inspection.dependence import partial_correlations

QUICK = {"max_iter": 5, "random_state": 0}


def truth_of(found, matrix):
    return matrix[tuple([int(name[1:]) for name in found[key]] for key in ("first", "second"))]


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    age, region = rng.integers(20, 70, 300), rng.choice(["east", "north", "south"], 300)
    income = 0.05 * age + 2 * (region == "north") + rng.normal(size=300)
    return {
        "age": age,
        "site": np.ones(300),
        "region": region.tolist(),
        "income": np.where(rng.random(300) < 0.1, np.nan, income),
        "smokes": rng.choice(["no", "yes"], 300).tolist(),
        "mood": rng.integers(1, 4, 300),
    }


@pytest.mark.parametrize("holes", [0, 0.2])
def test_intervals_cover_a_sparse_ising_model_whatever_z0_took(holes):
    rng = np.random.default_rng(0)
    X, W = sparse_ising(40, 2000, rng)
    X[rng.random(X.shape) < holes] = np.nan
    found = edges(BMp(max_iter=1, random_state=0).fit(X[:200]), X)
    truth = truth_of(found, W)
    covered, linked = abs(found.weight - truth) < 1.96 * found.standard_error, truth != 0
    assert len(truth) == 780 and found.kind == "coupling"
    assert 0.92 < covered.mean() < 0.98 and covered[linked].mean() > 0.86
    assert found.weight @ truth / (truth @ truth) == pytest.approx(1, abs=0.05)
    assert linked[: linked.sum()].mean() > 0.9


def test_partial_correlations_match_least_squares_on_normal_scores():
    rng = np.random.default_rng(0)
    X = np.exp(rng.normal(size=(2000, 3)) + rng.normal(size=(2000, 3)).cumsum(axis=1))
    scores, expected = norm.ppf((rankdata(X, axis=0) - 0.5) / len(X)), np.zeros((3, 3))
    for pair, other in (([0, 1], [2]), ([0, 2], [1]), ([1, 2], [0])):
        slopes = np.linalg.lstsq(scores[:, other], scores[:, pair])[0]
        expected[*pair] = np.corrcoef((scores[:, pair] - scores[:, other] @ slopes).T)[0, 1]
    found = edges(VAE(max_iter=1).fit(X), X)
    np.testing.assert_allclose(found.weight, truth_of(found, expected), atol=2e-3)
    np.testing.assert_allclose(found.standard_error, (1 - found.weight**2) / 2000**0.5, rtol=0.01)


@pytest.mark.parametrize(("n_rows", "holes"), [(60, 0), (1000, 0.3)])
def test_a_shared_factor_in_a_wide_or_holed_table_makes_few_false_edges(n_rows, holes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 80)) + rng.normal(size=(n_rows, 1))
    X[rng.random(X.shape) < holes] = np.nan
    weight, error = partial_correlations(X, np.arange(80), np.empty((n_rows, 0)), np.ones(n_rows))
    assert 0.91 < (abs(weight - 1 / 80) < 1.96 * error)[np.triu_indices(80, 1)].mean() < 0.985


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000))
def test_counts_act_as_rows_and_the_order_of_columns_does_not_matter(seed):
    rng = np.random.default_rng(seed)
    X, counts, order = rng.normal(size=(12, 5)), rng.integers(1, 4, 12), rng.permutation(5)
    weighted = partial_correlations(X, np.arange(5), X[:, :0], counts / 1)
    X = X.repeat(counts, axis=0)[:, order]
    repeated = partial_correlations(X, np.arange(5), X[:, :0], np.ones(len(X)))
    np.testing.assert_allclose(np.array(weighted)[:, order][:, :, order], repeated, atol=1e-9)


@pytest.mark.parametrize("cls", [BMp, VAE])
def test_covariates_and_inputs_are_held_fixed(cls):
    rng = np.random.default_rng(0)
    batch = rng.integers(2, size=(1000, 1))
    X = np.hstack([2 * batch + rng.normal(size=(1000, 2)), batch])
    plain = edges(cls(**QUICK).fit(X[:, :2]), X[:, :2])
    assert plain.weight[0] > 8 * plain.standard_error[0]
    for found in (
        edges(cls(covariates=[2], **QUICK).fit(X), X),
        edges(ConditionalHSN(**QUICK).fit(batch, X[:, :2]), batch, X[:, :2]),
    ):
        assert len(found.weight) == 1 and abs(found.weight[0]) < 3 * found.standard_error[0]


def test_only_pairs_of_the_connectivity_are_listed():
    X = sparse_ising(4, 200, np.random.default_rng(0))[0]
    found = edges(QBM(connectivity=np.eye(4, k=1), **QUICK).fit(X), X)
    assert sorted(found.first + found.second) == ["x0x1", "x1x2", "x2x3"]


def test_loadings_of_a_linear_table_are_its_correlations_with_the_axis():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 1)) * [2, -2, 1, 0, 2, 2] + rng.normal(size=(1000, 6))
    X *= [1, 100, 1, 1, 0.01, 1]
    model = VAE(1, covariance_type="diag", max_iter=40, random_state=0).fit(X)
    expected = np.corrcoef(model.transform(X).T, X.T)[0, 1:]
    np.testing.assert_allclose(loadings(model, X).weight[:, 0], expected, atol=0.1)


@pytest.mark.filterwarnings("ignore:These columns are constant")
@pytest.mark.parametrize(("frame", "cls"), [(pd.DataFrame, QBMp), (pl.DataFrame, QVAE)])
def test_everything_reads_a_table_of_mixed_columns(people, frame, cls):
    X = frame(people)
    model = cls(**QUICK).fit(X)
    found = pd.DataFrame(edges(model, X))
    assert len(found) == 10 and (found.weight[:2] > 0.3).all()
    assert set(found.first_term[:2] + ", " + found.second_term[:2]) == {
        "age, income",
        "region = north, income",
    }
    levels = [f"region = {level}" for level in ("east", "north", "south")]
    assert loadings(model, X).names.tolist() == ["age", *levels, "income", "smokes = yes", "mood"]
    statistics = inspection.sample_statistics(model, X, n_samples=200, random_state=0)
    assert "smokes = yes" in statistics.names and len(statistics.names) == len(statistics.data.mean)
    assert np.isfinite(inspection.likelihood_bounds(model, X[:5])).all()
    assert 0 < inspection.trotter_distance(model, X[:5]) < 0.1
    for display in (
        plotting.CouplingDisplay.from_estimator(model, X),
        plotting.TransverseFieldDisplay.from_estimator(model, X[:12], n_refits=2),
        plotting.LatentSpaceDisplay.from_estimator(model, X, X["region"]),
    ):
        assert display.ax_.has_data()
        plt.close(display.figure_)


def test_a_qubits_name_says_when_it_is_up():
    sizes = pd.Categorical.from_codes([0, 1, 2] * 4, ["S", "M", "L"], ordered=True)
    pets = ["cat"] * 6 + ["dog"] * 4 + ["eel"] * 2
    X = pd.DataFrame({"age": np.arange(40, 52), "pet": pets, "size": sizes, "bit": [0, 1] * 6})
    model = QBM(n_hidden=1, max_iter=1).fit(pd.concat([X] * 3))
    statistics = inspection.sample_statistics(model, X[-1:], n_samples=1)
    assert dict(zip(statistics.names, statistics.data.mean, strict=True)) == {
        "age > 45": 1,
        "pet ≠ cat": 1,
        "pet = eel vs dog": 1,
        "size > S": 1,
        "size > M": 1,
        "bit": 1,
    }
    assert inspection.standard_errors(model, X).names[-1] == "hidden0"


def test_refits_keep_labels_and_covariates(people):
    X, y = pd.DataFrame(people).drop(columns="site")[:60], people["smokes"][:60]
    model = QBMp(label_weight=1, covariates=["region"], **QUICK).fit(X, y)
    fields = inspection.bootstrap_transverse_fields(model, X, y, n_refits=2, random_state=0)
    assert fields.refits.shape == (2, len(fields.names)) and np.ptp(fields.refits, axis=0).all()
    assert set(loadings(model, X).columns) == {"age", "income", "smokes", "mood"}
    with pytest.raises(ValueError, match="needs y"):
        inspection.bootstrap_transverse_fields(model, X)


def test_bad_input_and_limits_are_named(monkeypatch):
    X = sparse_ising(4, 50, np.random.default_rng(0))[0]
    model = BMp(**QUICK).fit(X)
    for message, call in (
        ("hidden qubits", lambda: loadings(QBM(**QUICK).fit(X), X)),
        ("2 rows", lambda: loadings(model, X[:1])),
        ("max_rows", lambda: loadings(model, X, max_rows=0)),
        ("4 rows", lambda: edges(model, X[:3])),
        ("two columns", lambda: edges(BMp(**QUICK).fit(X[:, :1]), X[:, :1])),
        ("sample_weight", lambda: edges(model, X, sample_weight=[1])),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    for limit, size in (("_MAX_NEIGHBOURS", 2), ("_MAX_FEATURES", 3)):
        monkeypatch.setattr(inspection.columns, limit, size)
        with pytest.raises(ValueError, match=f"at most {size}"):
            edges(model, X)
