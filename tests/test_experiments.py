from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.baselines import all_states
from experiments import density, expression, genes, higher_order, models, report, synthetic
from skhsn import TransverseIsing
from skhsn.datasets import make_prototypes
from tests import oracle

TINY = ["--repeats", "2", "--max-iter", "1", "--sizes", "20"]
FEW_GENES = [*TINY, "--genes", "4"]
ARGUMENTS = {
    "synthetic": [*TINY, "--recipes", "default", "--skip-aux"],
    "expression": FEW_GENES,
    "continuous": FEW_GENES,
    "classification": FEW_GENES,
    "gamma_by_gene": [*FEW_GENES, "--refits", "2"],
    "higher_order": [],
    "quantum_gain": TINY,
    "trotter_error": [],
    "gamma_recovery": TINY,
}


@pytest.fixture
def csv(tmp_path):
    rng = np.random.default_rng(0)
    is_case = np.arange(90) % 3 > 0
    table = pd.DataFrame(rng.normal(size=(90, 6)), columns=list("abcdef"))
    table[["b", "d", "e"]] += np.outer(is_case, [5, -5, 5])
    table = table.assign(status=np.where(is_case, "case", "control"), subject="text", flat=1.0)
    table.loc[0, "f"] = np.nan
    table.to_csv(tmp_path / "genes.csv", index=False)
    return tmp_path / "genes.csv"


@pytest.mark.parametrize("name", ARGUMENTS)
def test_script_writes_a_figure_and_tables(name, tmp_path):
    import_module(f"experiments.{name}").main([*ARGUMENTS[name], "--out", str(tmp_path)])
    assert all((tmp_path / f"{name}.{kind}").stat().st_size for kind in ("png", "txt"))
    assert np.isfinite(pd.read_csv(tmp_path / f"{name}.csv").select_dtypes("number")).all(axis=None)


def test_partitions_are_balanced_and_prepared_on_training_rows(csv):
    table, y = genes.read(csv, "status")
    rows = genes.balanced_partition(y, 20, 0)
    names, X, labels = genes.prepare(table, y, rows, n_genes=3, binary=True)
    assert names == ["b", "d", "e"]
    assert [(len(part), part.sum()) for part in labels] == [(20, 10)] * 3
    held_out = np.setdiff1d(np.arange(90), rows.train)
    table.loc[held_out, "a"] += 100 * y[held_out]
    table.loc[held_out, "b"] += 100
    names_again, X_again, _ = genes.prepare(table, y, rows, n_genes=3, binary=True)
    assert names_again == names
    np.testing.assert_array_equal(X_again.train, X.train)


def test_folds_test_each_row_once_a_repeat_and_keep_the_share_of_cases():
    y = (np.arange(80) < 20).astype(int)
    folds = genes.stratified_folds(y, n_folds=5, n_repeats=2)
    assert np.bincount(np.hstack([rows.test for rows in folds])).tolist() == [2] * 80
    for rows in folds:
        assert sorted(np.hstack(rows)) == list(range(80))
        assert [y[part].mean() for part in rows] == [0.25] * 3


def test_autoencoders_keep_the_papers_layers_on_a_long_table():
    X = np.random.default_rng(0).normal(size=(3000, 8))
    fits = [m.fit(X) for m in models.make_autoencoders(max_iter=1, random_state=0).values()]
    assert [len(model.layer_parameters(X[:1])) for model in fits] == [2, 2, 2, 3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "no column 'label'"),
        (["--label", "a"], "two classes"),
        (["--label", "status", "--sizes", "22"], "33 rows of each label"),
        (["--label", "status", "--folds", "31"], "31 rows of each label"),
        (["--label", "status", "--sizes", "20"], "5 usable columns"),
    ],
)
def test_a_table_that_cannot_be_used_is_explained(arguments, message, csv, capsys):
    with pytest.raises(SystemExit):
        expression.main(["--csv", str(csv), *arguments])
    assert message in capsys.readouterr().err


def test_the_true_generator_is_complete_and_its_abc_sums_the_ball():
    truth, states = synthetic.true_log_prob(3), all_states(8)
    X, chances = make_prototypes(20, return_probabilities=True, random_state=3)
    np.testing.assert_allclose(truth(X), np.log(chances))
    assert np.exp(truth(states)).sum() == pytest.approx(1)
    near = (X[:, None] != states).sum(axis=2) <= 2
    np.testing.assert_allclose(density.exact_abc(truth, X), np.log(near @ np.exp(truth(states))))


def test_paired_tests_are_one_tailed():
    scores = pd.DataFrame({"a": [1.0, 2.5, 3.2], "b": [0.9, 2.0, 3.0]})
    p = stats.ttest_rel(scores.a, scores.b).pvalue / 2
    assert report.paired_tests(scores, [("a", "b")]) == {"a > b": f"+0.267 (p={p:.2g})"}


def test_class_shares_match_dense_matrices_and_counting():
    p = oracle.probabilities(TransverseIsing(np.zeros(4), 0.3 * (1 - np.eye(4)), 1.5))
    size = np.abs(oracle.states(4).sum(axis=1))
    expected = [p[size == total].sum() for total in (4, 2, 0)]
    np.testing.assert_allclose(higher_order.class_shares(0.3, gamma=1.5), expected)
    weights = np.array([2 * np.exp(6 * 0.3 + 1), 8, 6 * np.exp(-2 * 0.3)])
    np.testing.assert_allclose(higher_order.class_shares(0.3, V=1), weights / weights.sum())
