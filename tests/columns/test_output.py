"""From numbers back to the user's kind of table."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from polars.testing import assert_frame_equal as assert_polars_equal
from scipy import sparse

from skhsn.columns import read_given, read_table
from tests.columns.tables import NAN, PATIENT_NUMBERS, learn, patients, read

pytestmark = pytest.mark.filterwarnings("ignore:These columns are")

DAYS = pd.to_datetime(["2020-01-01", "2020-01-02", "2020-03-01"], utc=True)
POOLS = [
    pd.Series([True, False]),
    pd.Series([True, False, None], dtype="boolean"),
    pd.Series([0, 1, 200], dtype="uint8"),
    pd.Series([-3, 0, 2**40, None], dtype="Int64"),
    pd.Series([0.1, -2.5, 1e30, NAN], dtype="float32"),
    pd.Series([0.1, 1e-300, 1e300, None], dtype="Float64"),
    pd.Series([0, 1, 4], dtype="Sparse[int]"),
    pd.Series(["b", "a", "é $x$", None]),
    pd.Series(["b", "a", None], dtype="string"),
    pd.Series(pd.Categorical([3, 1, None], [7, 3, 1])),
    pd.Series(pd.Categorical([True, False, None])),
    pd.Series(pd.Categorical([2**60, 2**60 + 1, None])),
    pd.Series(pd.Categorical(["lo", "hi", None], ["lo", "mid", "hi"], ordered=True)),
    pd.Series(pd.cut([1, 5, 20, NAN], [0, 2.5, 10, np.inf])),
    pd.Series(pd.cut([1, 5], [0, 2, 10], right=False)),
    pd.Series(pd.Categorical(DAYS)),
]


@st.composite
def frames(draw):
    n_rows, rng = draw(st.integers(1, 12)), np.random.default_rng(draw(st.integers(0, 999)))
    picks = draw(st.lists(st.integers(0, len(POOLS) - 1), min_size=1, max_size=5))
    columns = [POOLS[i].array.take(rng.integers(len(POOLS[i]), size=n_rows)) for i in picks]
    return pd.DataFrame({f"c{j}": column for j, column in enumerate(columns)})


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(frames())
def test_any_frame_survives_the_round_trip(frame):
    schema = learn(frame)
    numbers, cost = read(schema, frame, strict=True)
    assert not cost.any()
    constants = {c.name for c in schema.columns if c.constant is not None}
    filled = frame.assign(**{name: frame[name].ffill().bfill() for name in constants})
    assert_frame_equal(schema.build(numbers, "pandas"), filled, check_exact=True)
    for container in ("default", "polars"):
        if container == "polars" or frame.select_dtypes("category").empty:
            assert_array_equal(read(schema, schema.build(numbers, container))[0], numbers)


@settings(max_examples=50, deadline=None, derandomize=True, database=None)
@given(frames(), st.integers(0, 99))
def test_a_weight_acts_as_repeated_rows_in_any_order(frame, seed):
    rng = np.random.default_rng(seed)
    weight = rng.integers(1, 4, len(frame))
    repeated = frame.iloc[rng.permutation(np.arange(len(frame)).repeat(weight))]
    schema = learn(frame, weight=weight.astype(float))
    assert repr(schema) == repr(learn(repeated))
    tallies = schema.tallies(read_table(repeated), np.ones(len(repeated)))
    for first, second in zip(tallies, schema.tallies(read_table(frame), weight), strict=True):
        assert_array_equal(first, second)


def test_a_polars_frame_survives_the_round_trip():
    frame = pl.DataFrame(
        {
            "text": ["b", None, "a"],
            "category": pl.Series(["x", "y", None], dtype=pl.Categorical),
            "enum": pl.Series(["hi", None, "lo"], dtype=pl.Enum(["lo", "mid", "hi"])),
            "count": pl.Series([1, None, 9], dtype=pl.UInt8),
            "flag": [None, True, False],
            "real": pl.Series([0.1, 0.2, 0.4], dtype=pl.Float32),
            "day": pl.Series([0, 1, None]).cast(pl.Date),
            "moment": pl.Series([0, 10**6, None]).cast(pl.Datetime("us")),
        }
    )
    schema = learn(frame, {"day": "ordinal", "moment": "ordinal"})
    assert_polars_equal(schema.build(read(schema, frame)[0], "default"), frame)


@pytest.mark.parametrize(
    "X",
    [
        np.array([[True, False], [False, False]]),
        np.array([[-1, 1], [1, 1]], np.int8),
        np.array([[0.1, 7], [0.2, 7], [0.4, 7]], np.float32),
        np.array([["a", 1, 0.5], ["b", 2, 1.5], ["a", 3, None]], object),
    ],
)
def test_an_array_comes_back_as_an_array_of_its_dtype(X):
    schema = learn(X)
    assert_array_equal(schema.build(read(schema, X)[0], "default"), X, strict=True)


def test_draws_take_the_dtype_only_where_they_fit():
    masked = learn(np.ma.masked_equal(np.int8([[1], [2], [3], [-9]]), -9))
    assert masked.build(np.array([[2.0]]), "default").dtype == np.int8
    assert masked.build(np.array([[300.0]]), "default").tolist() == [[300]]
    real = learn(np.float32([[0.5], [1.5], [2]]))
    assert real.build(np.array([[0.1]]), "default").dtype == np.float32


def test_frames_without_text_are_arrays_unless_asked_for():
    frame = patients()[["site", "flag"]]
    schema, numbers = learn(frame), np.array([[2.0, 1]])
    assert_array_equal(schema.build(numbers, "default"), [[30.0, 1.0]], strict=True)
    assert schema.build(numbers, "polars").rows(named=True) == [{"site": 30, "flag": True}]


def test_a_frame_without_names_keeps_its_keys():
    schema = learn(pd.DataFrame({4: ["a", "b"], 2: [1, 2]}))
    assert list(schema.types) == [0, 1]
    assert list(schema.build(np.ones((1, 2)), "default")) == [4, 2]
    assert list(schema.build(np.ones((1, 2)), "pandas")) == ["x0", "x1"]


def test_given_cells_come_back_as_given_under_their_index():
    schema = learn(patients())
    rows = patients()[1:3].assign(smokes=["ex", None], visits=[2.5, NAN], dose=[NAN, 0.3])
    rows["site"] = pd.array([None, 2**60 + 1], "Int64")
    drawn = schema.build(PATIENT_NUMBERS[[0, 0, 4, 0]], "default", read_given(rows, schema), 2)
    assert list(drawn.index) == list("wwxx")
    assert drawn.smokes.tolist() == ["ex", "ex", "yes", "yes"]
    assert drawn.site.tolist() == [30, 30, 2**60 + 1, 2**60 + 1]
    assert drawn.visits.tolist() == [2.5, 2.5, 3, 0]
    assert drawn.dose.tolist() == [float(np.float32(0.1))] * 2 + [0.3] * 2
    assert drawn.grade.dtype == patients().grade.dtype and drawn.flag.dtype == bool


ROW = patients().iloc[1]


@pytest.mark.parametrize(
    "row",
    [
        ROW,
        ROW.tolist(),
        ROW.to_numpy(),
        ROW.to_dict(),
        patients()[1:2],
        {"flag": False, 0: "no", "visits": np.array(3), "dose": [2.5], -5: "low"},
    ],
)
def test_a_given_row_takes_many_forms(row):
    schema = learn(patients())
    assert_array_equal(read(schema, read_given(row, schema))[0], PATIENT_NUMBERS[[1]])


@pytest.mark.parametrize(
    "row",
    [np.ma.masked_equal([0, -9], -9), pl.Series([0, None]), sparse.coo_array(np.array([0, NAN]))],
)
def test_a_given_row_of_numbers_keeps_its_holes(row):
    schema = learn(np.eye(2))
    assert_array_equal(read(schema, read_given(row, schema))[0], [[0, NAN]])


def test_a_dict_spreads_scalars_and_a_row_keeps_its_name():
    schema = learn(patients())
    table = read_given({"smokes": "yes", "visits": patients().visits[1:3]}, schema)
    assert_array_equal(read(schema, table)[0][:, [0, 1, 3]], [[1, NAN, 3], [1, NAN, NAN]])
    assert list(table.index) == ["w", "x"] and list(read_given(ROW, schema).index) == ["w"]
    assert read_given({}, schema).empty_rows().tolist() == [True]


@pytest.mark.parametrize(
    "bad, message",
    [
        ({"smoker": "yes"}, "'smoker'"),
        ({"visits": [1, 2], "dose": [1.0]}, "one length"),
        ({"dose": np.inf}, "'dose' contains infinity"),
        ({"dose": patients().dose, "visits": patients().visits[::-1]}, "same index"),
        (ROW[::-1], "same order"),
        (patients()[["dose"]], "pass a dict"),
        ([1, 2], "2 features"),
    ],
)
def test_a_bad_given_is_refused(bad, message):
    with pytest.raises(ValueError, match=message):
        read_given(bad, learn(patients()))


def test_holes_get_the_mean_or_the_mode():
    frame = patients().assign(unit=["mg", None, "mg", "mg", None], note=NAN)
    schema, table = learn(frame), read_table(frame)
    rows = np.flatnonzero(schema.holed_rows(table))
    assert rows.tolist() == [1, 2, 3]
    expected = np.tile([0.4, 0.6, 0.9, 0.1, 0.3, 0.5, 0.2, 4.0, 0.7, 0.5], (3, 1))
    wanted = frame.astype({"visits": float, "dose": float})
    wanted = wanted.fillna(
        {"smokes": "yes", "grade": "low", "site": 20, "visits": 4.0, "dose": 0.7, "unit": "mg"}
    )
    assert_frame_equal(schema.fill(table, rows, expected, "default"), wanted, check_exact=True)


def test_filled_numbers_are_a_new_dense_array():
    X = np.float32([[0, 1], [NAN, 0], [1, 0]])
    for table in map(read_table, (X, sparse.csr_array(X))):
        filled = learn(X).fill(table, np.array([1]), np.array([[0.3, 0.9]]), "default")
        assert_array_equal(filled, [[0, 1], [0.3, 0], [1, 0]], strict=True)
    assert np.isnan(X[1, 0])
    whole = read_table(np.eye(2, dtype=int))
    filled = learn(X).fill(whole, np.empty(0, int), np.empty((0, 2)), "default")
    assert_array_equal(filled, np.eye(2), strict=True)
