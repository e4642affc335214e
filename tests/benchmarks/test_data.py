import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.data import balanced_partition, load, load_cortex, random_partition, read_table


def test_partitions_are_disjoint_and_balanced():
    y = np.arange(100) % 3 == 0
    parts = balanced_partition(y, 20, seed=0)
    assert len(np.unique(parts)) == 60
    assert [y[part].sum() for part in parts] == [10, 10, 10]
    with pytest.raises(ValueError, match="45 rows of each label"):
        balanced_partition(y, 30, seed=0)

    parts = random_partition(50, 0.2, seed=0)
    assert list(map(len, parts)) == [30, 10, 10]
    assert_array_equal(np.sort(np.concatenate(parts)), np.arange(50))


def test_cortex_is_cut_at_the_median_or_standardised_on_training_rows(tmp_path):
    y = np.arange(300) % 2
    noise = np.random.default_rng(0).random(300)
    table = pd.DataFrame({"label": y, "marker": 5 * y + noise, "other": noise})
    table.to_csv(tmp_path / "cortex_ad_8.csv", index=False)
    for X, labels in load_cortex(tmp_path):
        assert_array_equal(np.array(X)[..., 0], labels)
    for split in load(tmp_path, "cortex8_real_n50"):
        assert_allclose([split.train.mean(0), split.train.std(0)], [[0, 0], [1, 1]], atol=1e-12)
        assert not np.allclose(split.test.mean(0), 0)


def test_incomplete_rows_are_dropped_unless_asked_for(tmp_path):
    (tmp_path / "votes.csv").write_text("a,b\n1,\n0,1\n")
    assert_array_equal(read_table(tmp_path, "votes")[0], [[0, 1]])
    assert_array_equal(read_table(tmp_path, "votes", keep_incomplete=True)[0][0], [1, np.nan])
