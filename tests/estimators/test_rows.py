from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import hypergeom

from skhsn.estimators.rows import distinct_rows, merge_rows, split_weight

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)
shapes = st.tuples(st.integers(1, 12), st.sampled_from([1, 2, 9, 32, 33, 70]))
tables = st.one_of(
    arrays(np.int8, shapes, elements=st.integers(-1, 1)),
    arrays(np.int8, shapes, elements=st.integers(-2, 2)),
    arrays(float, shapes, elements=st.sampled_from([0.0, -0.0, 1.5, np.nan, -np.nan])),
)


def as_tuple(row):
    return tuple(None if np.isnan(value) else value for value in row.tolist())


@quick
@given(tables)
def test_merging_matches_a_counter_in_any_row_order(rows):
    distinct, weight = merge_rows(rows, np.ones(len(rows)))
    counts = Counter(map(as_tuple, rows))
    assert len(distinct) == len(counts)
    assert dict(zip(map(as_tuple, distinct), weight, strict=True)) == counts

    shuffled = np.asfortranarray(np.random.default_rng(0).permutation(rows))
    again, inverse = distinct_rows(shuffled)
    assert again.tobytes() == distinct.tobytes() and again.flags.c_contiguous
    assert_array_equal(again[inverse], shuffled, strict=True)


def test_counts_are_split_as_unmerged_rows_would_be():
    weight, rng = np.array([50.0, 30.0] + [1.0] * 20), np.random.default_rng(0)
    train, validation = np.stack([split_weight(weight, 0.2, rng) for _ in range(1000)], axis=1)
    assert (train + validation == weight).all()
    assert_array_equal(validation.sum(axis=1), 20)
    law = hypergeom(100, 50, 20)
    assert validation[:, 0].mean() == pytest.approx(law.mean(), abs=4 * law.std() / 1000**0.5)
    assert validation[:, 0].std() == pytest.approx(law.std(), rel=0.1)


@pytest.mark.parametrize("unit", [1e-9, 0.5, 3.7, 1e12, 1e300])
def test_validation_gets_its_share_at_any_scale(unit):
    rng = np.random.default_rng(0)
    weight = unit * rng.uniform(0.5, 2, 1000)
    assert split_weight(weight, 0.2, rng)[1].sum() / weight.sum() == pytest.approx(0.2, abs=0.02)


@quick
@given(arrays(float, st.integers(1, 5), elements=st.floats(1e-9, 1e20)), st.floats(0, 1))
def test_training_is_never_empty(weight, fraction):
    train, validation = split_weight(weight, fraction, np.random.default_rng(0))
    assert train.sum() > 0 and min(train.min(), validation.min()) >= 0
    assert_allclose(train + validation, weight)


def test_many_rows_are_merged_across_the_pieces_that_are_compared():
    rows = np.random.default_rng(0).integers(0, 70, (10_000, 2)).astype(float)
    distinct, inverse = distinct_rows(rows)
    np.testing.assert_array_equal(distinct[inverse], rows)
    assert len(distinct) == len(np.unique(rows, axis=0))
