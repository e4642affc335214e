from collections import Counter

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

from skhsn.estimators.rows import distinct_rows, merge_rows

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


def test_many_rows_are_merged_across_the_pieces_that_are_compared():
    rows = np.random.default_rng(0).integers(0, 70, (10_000, 2)).astype(float)
    distinct, inverse = distinct_rows(rows)
    np.testing.assert_array_equal(distinct[inverse], rows)
    assert len(distinct) == len(np.unique(rows, axis=0))
