"""From containers to types and numbers."""

import datetime
import pickle
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skhsn.columns import Schema, read_table
from tests.columns.tables import NAN, PATIENT_NUMBERS, learn, patients, read

pytestmark = pytest.mark.filterwarnings("error")

COUNTS = np.array([[0, 1, 5], [2, NAN, 0], [0, 0, 7], [3, 1, NAN]])
HOLES = np.isnan(COUNTS)


def read_only(matrix):
    for array in (matrix.data, matrix.indices) if sparse.issparse(matrix) else (matrix,):
        array.flags.writeable = False
    return matrix


CONTAINERS = {
    "fortran": read_only(np.asfortranarray(COUNTS)),
    "float16": COUNTS.astype(np.float16),
    "masked": np.ma.array(np.where(HOLES, -999, COUNTS).astype(int), mask=HOLES),
    "masked infinity": np.ma.masked_invalid(np.where(HOLES, np.inf, COUNTS)),
    "masked text": np.ma.array(np.where(HOLES, "?", COUNTS.astype(str)), mask=HOLES),
    "None": np.where(HOLES, None, COUNTS).tolist(),
    "pd.NA": np.where(HOLES, np.array(pd.NA), COUNTS),
    "text": COUNTS.astype(str),
    "bytes": COUNTS.astype(bytes),
    "blanks": np.where(HOLES, " ", COUNTS.astype(str)).tolist(),
    "Decimal": [[Decimal(cell) for cell in row] for row in COUNTS],
    "csr": read_only(sparse.csr_array(COUNTS)),
    "coo": sparse.coo_matrix(COUNTS),
    "pandas": pd.DataFrame(COUNTS),
    "nullable": pd.DataFrame(COUNTS).astype("UInt8"),
    "pandas sparse": pd.DataFrame(COUNTS).astype("Sparse[float]"),
    "polars NaN": pl.DataFrame(COUNTS),
    "polars null": pl.DataFrame(COUNTS).fill_nan(None).cast(pl.Int8),
    "polars Decimal": pl.DataFrame(COUNTS).fill_nan(None).cast(pl.Decimal(9, 2)),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_gives_the_same_numbers(name):
    X, weight = CONTAINERS[name], np.array([1.0, 2, 3, 4])
    schema = learn(X)
    assert list(schema.types.values()) == ["integer", "categorical", "integer"]
    for reader in (schema, learn(COUNTS)):
        assert_array_equal(read(reader, X)[0], COUNTS)
    tallies = [np.array(tally).tolist() for tally in schema.tallies(read_table(X), weight)]
    assert tallies == [[[0, 2, 3], [4, 2, 4]], [[0, 1], [3, 5]], [[0, 5, 7], [2, 1, 3]]]
    assert_array_equal(schema.holed_rows(read_table(X)), HOLES.any(axis=1))


def test_a_mixed_frame_is_typed_by_its_dtypes():
    schema = learn(patients())
    kinds = ["categorical", "ordinal", "categorical", "integer", "continuous", "categorical"]
    assert schema.types == dict(zip(patients(), kinds, strict=True))
    assert [column.is_label for column in schema.columns] == [True] * 3 + [False] * 3
    levels = [("no", "yes"), ("low", "high"), (10, 20, 30), None, None, (0, 1)]
    assert [column.levels for column in schema.columns] == levels
    assert schema.statistic_starts.tolist() == [0, 2, 4, 7, 8, 9, 10]
    objects = patients().astype(object).to_numpy()
    for X in (patients(), objects, objects.tolist(), objects.astype(str)[[0, 4]]):
        assert_allclose(read(schema, X)[0], PATIENT_NUMBERS[[0, 4] if len(X) == 2 else slice(5)])


def test_the_inferred_types_can_be_passed_back():
    schema = learn(patients())
    assert learn(patients(), schema.types) == schema


def test_a_stored_schema_holds_plain_data_and_no_rows():
    frame = patients().assign(band=pd.cut(range(5), 2))
    few, many = learn(frame), learn(pd.concat([frame] * 50))
    read(many, frame)
    assert len(pickle.dumps(few)) == len(stored := pickle.dumps(many))
    assert not any(word in stored for word in (b"pandas.", b"skhsn.", b"narwhals"))
    assert pickle.loads(stored) == many


def test_rows_and_columns_can_be_picked():
    table, schema = read_table(patients()), learn(patients())
    for rows in ([1, 3], np.arange(5) % 2 == 1, slice(1, None, 2)):
        kept = schema.positions(["site", 0, -1])
        part = table.take(rows).select(kept)
        assert part.names == ["site", "smokes", "flag"]
        assert_array_equal(read(schema.select(kept), part)[0], PATIENT_NUMBERS[1::2][:, [2, 0, 5]])
    assert learn(table.take([0, 1]).select([2, 0]), any_number=True).columns[0].levels == (30,)
    assert read_table([[None, " "], [NAN, "a"]]).empty_rows().tolist() == [True, False]


def test_numbers_are_not_copied_and_sparse_input_is_never_dense():
    assert np.shares_memory(read_table(COUNTS).matrix, COUNTS)
    X = sparse.random_array((20_000, 500), density=0.002, rng=0) > 0
    tracemalloc.start()
    schema, table = learn(X), read_table(X)
    total = sum(numbers.sum() for _, numbers, _ in schema.blocks(table))
    table.empty_rows()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == X.nnz and peak < X.shape[0] * X.shape[1]


@pytest.mark.parametrize(
    "values, column_type, kind, levels",
    [
        ([1.0, 2.0, 4.0], "auto", "integer", None),
        ([0.5, 2.5, 0.5], "auto", "categorical", (0.5, 2.5)),
        ([1e20, 2e20, 3e20], "auto", "continuous", None),
        (["1", " 2.5", "1e1"], "auto", "continuous", None),
        (["b", "C", "a"], "auto", "categorical", ("a", "b", "C")),
        (["18-24", "25-64", "65+"], "auto", "categorical", ("18-24", "25-64", "65+")),
        (["A-", "A+", "A"], "auto", "categorical", ("A", "A+", "A-")),
        ([3, 1, 2], "categorical", "categorical", (1, 2, 3)),
        ([2**60 + 1, 2**60, 7], "categorical", "categorical", (7, 2**60, 2**60 + 1)),
        (["10", "3+", "9"], "ordinal", "ordinal", ("9", "10", "3+")),
        (["Yes", "yes", "no"], "categorical", "categorical", ("no", "Yes", "yes")),
        (pd.Categorical(["z", "a", "z"], ["z", "a"]), "auto", "categorical", ("a", "z")),
        (pd.Categorical(["z", "a", "z"], ["z", "a"]), "ordinal", "ordinal", ("z", "a")),
        (pd.Categorical([1, 5, 7]), "integer", "integer", None),
        ([0, 1, 0], "continuous", "continuous", None),
    ],
)
def test_types_and_levels(values, column_type, kind, levels):
    (column,) = learn(pd.DataFrame({"a": values}), {"a": column_type}).columns
    assert (column.kind, column.levels) == (kind, levels)


@pytest.mark.parametrize(
    "values, cause",
    [
        (["1", "2.5", "#DIV/0!"], "mixes numbers with the text '#DIV/0!'"),
        ([1, "two", 3], "mixes numbers"),
        (["1,5", "2,25", "1,5"], "numbers written as text"),
        (["$3", "$1,200"], "numbers written as text"),
        (["Yes", "yes ", "no"], "case, spaces"),
        (["café", "cafe\u0301"], "typography"),
        (["9-11th", "9–11th."], "typography"),
        (["no", "no\u200b"], "typography"),
        ([f"S{i}" for i in range(11)], "identifier"),
        (pd.date_range("2020", periods=3), "dates"),
        ([datetime.date(2020, 1, 1), None], "dates"),
        (["2020-01-31", "2020-02-01"], "dates"),
        (pd.to_timedelta([1, 2], "D"), "dates or times"),
        ([2**60, 2**60 + 1, 5], "too large"),
    ],
)
def test_an_ambiguous_column_is_refused_by_name_until_it_is_settled(values, cause):
    frame = pd.DataFrame({"fine": np.arange(len(values)), "odd": values})
    with pytest.raises(ValueError, match=f"'odd'.*{cause}.*column_types"):
        learn(frame, weight=np.full(len(values), 99.5))
    settled = frame.astype({"odd": "category"})
    for X, types in [(settled, "auto"), (frame, {"odd": "categorical"})]:
        assert learn(X, types, any_number=True).columns[1].n_levels == frame.odd.nunique()


def test_the_limits_on_levels():
    def names(n_levels, n_rows):
        return [[f"n{i % n_levels}"] for i in range(n_rows)]

    assert learn(names(10, 10)).columns[0].n_levels == 10
    assert learn(names(1000, 1250)).columns[0].n_levels == 1000
    with pytest.raises(ValueError, match="identifier"):
        learn(names(1000, 1249))
    with pytest.raises(ValueError, match="'x0' has 1,001 levels"):
        learn(names(1001, 1001), "categorical")


@pytest.mark.parametrize(
    "X, error, message",
    [
        (np.array([[0, np.inf]]), ValueError, "'x1' contains infinity"),
        (sparse.csr_array([[0, -np.inf]]), ValueError, "'x1' contains infinity"),
        ([["a", np.inf]], ValueError, "'x1' contains infinity"),
        (pl.DataFrame({"a": [1], "b": [np.inf]}), ValueError, "'b' contains infinity"),
        (np.arange(3), ValueError, "Reshape your data"),
        (np.empty((0, 3)), ValueError, "0 sample"),
        (pd.DataFrame(index=range(3)), ValueError, "0 feature"),
        (np.array([[1j]]), ValueError, "Complex data not supported"),
        (pd.DataFrame({"a": [1j]}), ValueError, "Complex data not supported"),
        ([[1, 2], [3]], ValueError, "inhomogeneous"),
        ([[1, {"a": 1}]], TypeError, "'x1' .* argument must be .* string.* number"),
        (pl.DataFrame({"a": [[1], [2]]}), TypeError, "'a' holds a list"),
        (pd.DataFrame([[1, 2]], columns=["twin", "twin"]), ValueError, "twin"),
    ],
)
def test_what_is_no_table_is_refused(X, error, message):
    with pytest.raises(error, match=message):
        read_table(X)


@pytest.mark.parametrize(
    "column_types, message",
    [
        ("binary", "column_types"),
        (["integer"] * 6, "column_types"),
        ({"dose": "real"}, r"column_types\['dose'\]"),
        ({"does": "integer"}, "'does'"),
        ({6: "integer"}, "below 6"),
        ({True: "integer"}, "True"),
        ({"dose": "integer", 4: "ordinal"}, "'dose' twice"),
        ({"smokes": "integer"}, "'smokes'.*'yes'"),
    ],
)
def test_bad_column_types_are_refused(column_types, message):
    with pytest.raises(ValueError, match=message):
        learn(patients(), column_types)


def test_constant_and_empty_columns_are_left_out():
    X = np.c_[COUNTS[:, :1], np.full(4, 3), np.full(4, NAN)]
    with pytest.warns(UserWarning) as told:
        schema = learn(X)
    constant, empty = (str(warning.message) for warning in told)
    assert "constant" in constant and "'x1'" in constant and "empty" in empty and "'x2'" in empty
    assert schema.modelled.tolist() == [0]
    with pytest.warns(UserWarning, match="'x1' holds 3.2|'x2' holds 'a'"):
        numbers, cost = read(schema, [[1, 3, None], [1, None, None], [1, 3.2, "a"]])
    assert_array_equal(numbers, [[1]] * 3)
    assert_allclose(cost, [0, 0, -2 * np.log(6)])
    with pytest.raises(ValueError, match="'x1' holds 4.*'x2' holds 5"):
        read(schema, [[1, 4, 5]], strict=True)


@pytest.mark.parametrize("pair", [(0, 1), (-1, 1), (1, 2), (False, True), ("no", "yes")])
def test_in_a_table_of_bits_a_constant_column_is_a_bit(pair):
    schema = learn(np.array(pair)[[[0, 0, 1], [1, 0, 1]]])
    assert [column.levels for column in schema.columns] == [pair] * 3
    assert len(schema.modelled) == 3


def test_a_single_row_is_bits_or_nothing():
    assert [column.levels for column in learn([[-1, 1]]).columns] == [(-1, 1)] * 2
    assert [column.levels for column in learn([[1, 1]]).columns] == [(0, 1)] * 2
    with pytest.warns(UserWarning, match="constant"):
        schema = learn([[1, 2.5]])
    assert read(schema, [[1, 2.5]])[0].shape == (1, 0)
    assert_array_equal(schema.build(np.empty((2, 0)), "default"), [[1, 2.5]] * 2)


def test_unseen_levels_are_missing_at_a_cost_and_named_once():
    schema = learn(patients(), weight=np.full(5, 2.0))
    rows = patients().assign(smokes="ex", site=99, flag=7, visits=2.6).iloc[[0] * 50_000]
    with pytest.warns(UserWarning) as told:
        numbers, cost = read(schema, rows)
    findings = sorted(str(warning.message).split(",")[0] for warning in told)
    held = [("flag", 7.0), ("site", 99.0), ("smokes", "ex"), ("visits", 2.6)]
    assert findings == [f"Column {name!r} holds {value!r}" for name, value in held]
    assert_array_equal(numbers[-1], [NAN, 1, NAN, 3, np.float32(0.1), NAN])
    assert_allclose(cost, -3 * np.log(12))
    with pytest.raises(ValueError, match="'smokes' holds 'ex'.*'site' holds 99"):
        read(schema, rows[:1], strict=True)


@pytest.mark.parametrize(
    "cells, message",
    [
        ({"dose": "n/a"}, "'dose' is a column of numbers.*'n/a'"),
        ({"flag": "maybe"}, "'flag' is a column of numbers"),
        ({"smokes": "Yes "}, "'smokes' holds 'Yes '.*'yes'"),
    ],
)
def test_a_cell_that_cannot_be_meant_is_refused(cells, message):
    with pytest.raises(ValueError, match=message):
        read(learn(patients()), patients().assign(**cells))


@pytest.mark.parametrize("column_types", ["auto", "ordinal"])
def test_float32_does_not_make_a_level_new(column_types):
    X = np.array([[0.1, 2**24], [0.7, 0]])
    for first, second in [(X, X.astype(np.float32)), (X.astype(np.float32), X)]:
        schema = learn(first, column_types)
        assert_array_equal(read(schema, second)[0], read(schema, first)[0])
    with pytest.warns(UserWarning, match="16777217"):
        read(schema, X + [0, 1] * (X > 1))


def test_numbers_for_bits_pass_untouched():
    schema = learn([[1, 5, "n"], [2, 5, "y"], [3, 5, "y"]], as_bits=True)
    assert_array_equal(read(schema, [[2.5, -1, "y"]], strict=True)[0], [[2.5, -1, 1]])
    assert_array_equal(read(Schema.of_numbers(3), COUNTS / 3)[0], COUNTS / 3)
    with pytest.raises(ValueError, match="'site' has 3 levels.*binarize"):
        learn(patients(), as_bits=True)
