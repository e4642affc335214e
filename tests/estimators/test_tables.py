"""Tables of text, categories, scales, counts and measurements together."""

import tracemalloc
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import logsumexp
from sklearn.datasets import load_iris

from skhsn import DVAE, QBM, VAE, BMp, ConditionalHSN, QBMh, QBMp, QVAEh

both = pytest.mark.parametrize("cls", [QBMp, QVAEh])
IRIS = load_iris().data
SHORT = {"max_iter": 5, "random_state": 0}


def survey(n_rows=400):
    rng = np.random.default_rng(0)
    trait = rng.normal(size=n_rows)
    noisy = trait + rng.normal(0, 0.5, (5, n_rows))
    return pd.DataFrame(
        {
            "smokes": np.where(noisy[0] > 0.5, "yes", "no"),
            "region": pd.Categorical(10 * np.digitize(noisy[1], [-1, 0, 1])),
            "age": np.round(50 + 10 * noisy[2]).astype(int),
            "dose": np.maximum(noisy[3], 0) ** 2,
            "flag": noisy[4] > 2,
        }
    )


FRAME = survey()


@pytest.fixture(scope="module", params=[QBMp, QVAEh])
def model(request):
    return request.param(random_state=0).fit(FRAME)


def test_samples_keep_the_form_of_each_column(model):
    rows = model.sample(10_000, random_state=0)
    assert (rows.dtypes == FRAME.dtypes).all() and rows.dose.min() == 0
    assert FRAME.age.min() <= rows.age.min() and rows.age.max() <= FRAME.age.max()
    assert rows.age.nunique() > 40
    for share in (lambda t: t.dose == 0, lambda t: t.smokes == "yes", lambda t: t.region == 30):
        assert share(rows).mean() == pytest.approx(share(FRAME).mean(), abs=0.03)
    assert 0.6 < rows.flag.mean() / FRAME.flag.mean() < 1.5
    assert rows.age.corr(rows.dose) == pytest.approx(FRAME.age.corr(FRAME.dose), abs=0.15)


def test_impute_gives_means_and_modes_that_use_the_other_columns(model):
    filled = model.impute(FRAME.assign(age=np.nan, smokes=None))
    assert np.std(filled.age - FRAME.age) < 0.65 * FRAME.age.std()
    assert (filled.smokes == FRAME.smokes).mean() > 0.8
    assert filled[["region", "dose", "flag"]].equals(FRAME[["region", "dose", "flag"]])
    assert 0.8 < model.impute(FRAME.assign(dose=np.nan)).dose.mean() / FRAME.dose.mean() < 1.2


def test_impute_is_the_mean_of_conditional_draws(model):
    holed = FRAME[:3].assign(age=np.nan)
    draws = model.sample(3000, random_state=0, given=holed)
    assert (draws.index == holed.index.repeat(3000)).all()
    np.testing.assert_allclose(draws.age.groupby(level=0).mean(), model.impute(holed).age, atol=1.2)


def test_a_dict_or_a_row_conditions_a_sample(model):
    old, young = (model.sample(500, given={"age": age}) for age in (70, 30))
    assert (old.age == 70).all() and (old.smokes == "yes").mean() > (
        young.smokes == "yes"
    ).mean() + 0.4
    assert model.sample(2, given=FRAME.iloc[7]).equals(FRAME.iloc[[7, 7]])


def test_absurd_and_unseen_values_score_low_and_finite(model):
    assert (
        -np.inf
        < model.log_likelihood(FRAME[:1].assign(age=910))
        < model.log_likelihood(FRAME).min()
    )
    with pytest.warns(UserWarning, match="smokes.*rarely"):
        unseen = model.log_likelihood(FRAME[:1].assign(smokes="rarely"))
    assert unseen == pytest.approx(
        model.log_likelihood(FRAME[:1].assign(smokes=None)) - np.log(402)
    )


def test_a_tolerance_is_refused_with_the_cause(model):
    with pytest.raises(ValueError, match="abc_delta=0"):
        type(model)(abc_delta="auto", **SHORT).fit(FRAME).score(FRAME)


def test_calls_continue_one_stream():
    first, second = (BMp(**SHORT).fit(IRIS) for _ in range(2))
    draws = [model.sample(5) for model in (first, first, second, second)]
    np.testing.assert_array_equal(draws[:2], draws[2:])
    assert (draws[0] != draws[1]).all()


@both
def test_every_container_gives_the_same_model(cls):
    frame = FRAME[:80].drop(columns="region")
    frame["age"] = FRAME.age[:80].mask(np.arange(80) % 7 == 0).astype("Int64")
    cells = frame.astype(object).where(frame.notna(), None)
    numbers = frame.assign(smokes=frame.smokes == "yes").astype(float).to_numpy()
    masked = np.ma.masked_equal(np.nan_to_num(numbers, nan=-999), -999)
    tables = [
        frame,
        pl.DataFrame(cells.to_dict("list")),
        cells.to_numpy(),
        masked,
        sparse.csr_array(numbers),
    ]
    expected = cls(**SHORT).fit(numbers).log_likelihood(numbers)
    for table in tables:
        np.testing.assert_allclose(
            cls(**SHORT).fit(table).log_likelihood(table), expected, atol=1e-9
        )


@both
def test_constant_columns_and_empty_rows_and_columns_change_nothing(cls):
    padded = np.c_[IRIS, np.full(150, 0.001), np.full(150, np.nan)]
    with pytest.warns(UserWarning, match="constant"), pytest.warns(UserWarning, match="empty"):
        model = cls(**SHORT).fit(np.r_[padded, np.full((9, 6), np.nan)])
    expected = cls(**SHORT).fit(IRIS).log_likelihood(IRIS)
    np.testing.assert_allclose(model.log_likelihood(padded), expected, atol=1e-9)
    np.testing.assert_array_equal(model.sample(5)[:, 4:], [[0.001, np.nan]] * 5)


@pytest.mark.parametrize("cls", [QBMp, QVAEh, VAE])
def test_one_wild_value_leaves_the_other_rows_alone(cls):
    spoilt = IRIS.copy()
    spoilt[0, 1] = 9999
    clean, wild = (cls(random_state=0).fit(table) for table in (IRIS, spoilt))
    assert wild.score(IRIS[1:]) > clean.score(IRIS[1:]) - 0.2
    assert np.abs(wild.impute(np.where(np.arange(4) == 1, np.nan, IRIS))[:, 1] - 3).max() < 1


def test_skewed_columns_come_near_their_true_density():
    logs = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 2000)
    truth = -np.log(2 * np.pi * 0.6) - 1 - logs[1000:].sum(axis=1).mean()
    model = VAE(random_state=0).fit(np.exp(logs[:1000]))
    assert model.score(np.exp(logs[1000:])) == pytest.approx(truth, abs=0.12)
    assert model.sample(20_000).min() > 0


LEVELS = {
    "text": lambda k: pd.array(list("abcd")[:k], "str"),
    "ordered": lambda k: pd.Categorical(list("dcba")[:k], list("dcba")[:k], ordered=True),
    "codes": lambda k: pd.Categorical(10 * np.arange(k)),
    "flag": lambda k: pd.array([False, True], "boolean"),
    "pair": lambda k: pd.array([-3, 7], "Int8"),
}


@settings(deadline=None, derandomize=True, max_examples=25)
@given(
    st.sampled_from([BMp, QBMp, QBMh, QBM, VAE, DVAE, QVAEh]),
    st.lists(st.tuples(st.sampled_from(list(LEVELS)), st.integers(2, 3)), min_size=2, max_size=3),
    st.integers(0, 99),
)
def test_random_schemas_are_normalised_and_sampled_in_their_own_form(cls, schema, seed):
    rng, levels = np.random.default_rng(seed), [LEVELS[kind](k) for kind, k in schema]

    def table(positions):
        return pd.DataFrame(
            {f"c{j}": levels[j].take(at, allow_fill=True) for j, at in enumerate(positions)}
        )

    frame = table([rng.permutation(np.arange(60) % (len(own) + 1) - 1) for own in levels])
    model = cls(**SHORT).fit(frame).set_output(transform="pandas")
    every = np.array(list(product(*(range(len(own)) for own in levels)))).T
    log_prob = model.log_likelihood(table(every))
    assert np.exp(log_prob).sum() == pytest.approx(1, abs=1e-5)
    marginal = model.log_likelihood(table([[0]] + [[-1]] * (len(levels) - 1)))
    assert marginal[0] == pytest.approx(logsumexp(log_prob[every[0] == 0]), abs=1e-5)
    rows = model.sample(50)
    assert (rows.dtypes == frame.dtypes).all() and rows.notna().all(axis=None)
    assert np.isin(model.log_likelihood(rows).round(6), log_prob.round(6)).all()


@both
def test_a_table_of_counts_sums_to_one_over_all_integers(cls):
    rng = np.random.default_rng(0)
    X = np.c_[rng.poisson(8, 200), rng.integers(2, size=200)]
    every = np.array(list(product(range(-300, 300), (0, 1))))
    assert np.exp(cls(**SHORT).fit(X).log_likelihood(every)).sum() == pytest.approx(1, abs=1e-4)


def test_connectivity_and_attributes_count_columns():
    linked = np.zeros((5, 5))
    linked[0, 1] = 1
    model = QBM(connectivity=linked, coupling_penalty=0, **SHORT).fit(FRAME)
    assert model.qubit_columns_.tolist() == [0, 1, 1, 1, 2, 3, 4]
    assert ((model.couplings_ != 0) == np.pad(1 - np.eye(4), (0, 3))).all()
    assert list(model.column_types_.values())[1:4] == ["categorical", "integer", "continuous"]
    assert model.thresholds_[2] == pytest.approx(FRAME.age.median(), abs=1)


@both
@pytest.mark.parametrize(("name", "value"), [("smokes", "rarely"), ("site", 2)])
def test_partial_fit_refuses_what_is_new_by_name_and_loses_nothing(cls, name, value):
    first = FRAME[:200].assign(site=1)
    with pytest.warns(UserWarning, match="site"):
        model = cls(random_state=0).partial_fit(first)
    before = model.log_likelihood(first[:5])
    with pytest.raises(ValueError, match=name):
        model.partial_fit(first.assign(**{name: value}))
    np.testing.assert_array_equal(model.log_likelihood(first[:5]), before)
    assert model.partial_fit(FRAME[200:].assign(site=1)).n_iter_ == 2


def test_a_conditional_model_takes_such_tables_on_both_sides():
    X, y = FRAME[["region", "dose"]].mask(FRAME.flag), FRAME[["smokes", "age", "flag"]]
    model = ConditionalHSN(random_state=0).fit(X, y)
    predicted = model.predict(X)
    assert (predicted.smokes == y.smokes).mean() > 0.8 and predicted.flag.between(0, 1).all()
    assert np.std(predicted.age - y.age) < 0.7 * y.age.std()
    assert (model.sample(X).dtypes == y.dtypes).all()
    assert ConditionalHSN(**SHORT).fit(X, y.smokes).predict(X).name == "smokes"


@pytest.mark.parametrize("cls", [BMp, VAE])
def test_sparse_input_takes_a_few_bytes_per_cell(cls):
    X = sparse.random_array((30_000, 200), density=0.02, rng=0, format="csr").ceil()
    model = cls(max_iter=1, batch_size=512, early_stopping=False, score_effort=1 / 64)
    model.fit(X[:50])
    tracemalloc.start()
    model.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * X.shape[0] * X.shape[1]


def test_an_oversized_draw_is_refused_at_once():
    with pytest.raises(ValueError, match="at most 536870912 cells"):
        BMp(**SHORT).fit(IRIS).sample(10**6, given=IRIS)
