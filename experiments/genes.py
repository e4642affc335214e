"""Partitions of a case-control table: balanced as in section 3.1 of the paper, or by folds."""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.feature_selection import r_regression
from sklearn.model_selection import RepeatedStratifiedKFold, train_test_split

from benchmarks.data import Split, balanced_partition
from experiments.report import add_sizes, count_from

VALIDATION_SHARE = 0.25  # of the rows outside a test fold


class Partition(NamedTuple):
    size: int
    seed: int
    genes: list[str]
    X: Split
    y: Split


def add_options(parser: argparse.ArgumentParser, *sizes: int) -> None:
    add = parser.add_argument
    add(
        "--csv",
        type=Path,
        help="a row per subject and a column per gene; text columns and genes with missing values "
        "are ignored. Default: scikit-learn's breast cancer measurements",
    )
    add("--label", default="label", help="the column with the two classes; default: %(default)s")
    add("--genes", type=count_from(3), default=8, help="how many to select; default: %(default)s")
    add(
        "--folds",
        type=count_from(2),
        help="for a table with too few cases to balance: test on this many stratified folds in "
        "each repeat, and train and validate on the other rows. --sizes is then ignored",
    )
    add_sizes(parser, *sizes)


def partitions(
    parser: argparse.ArgumentParser, options: argparse.Namespace, binary: bool = True
) -> list[Partition]:
    """One per size and repeat, with equal training, validation and test sets; or one per fold."""
    try:
        table, y = read(options.csv, options.label)
        if options.folds:
            folds = stratified_folds(y, options.folds, options.repeats)
            designs = [(len(folds[0].train), seed, rows) for seed, rows in enumerate(folds)]
        else:
            designs = [
                (size, seed, balanced_partition(y, size, seed))
                for size in dict.fromkeys(options.sizes)
                for seed in range(options.repeats)
            ]
        return [
            Partition(size, seed, *prepare(table, y, rows, options.genes, binary))
            for size, seed, rows in designs
        ]
    except (OSError, ValueError) as error:
        parser.error(str(error))


def read(path: Path | None, label: str) -> tuple[pd.DataFrame, np.ndarray]:
    """The complete numeric columns, and labels of 0 and 1."""
    if path is None:
        table, y = load_breast_cancer(return_X_y=True, as_frame=True)
        return table, y.to_numpy()
    table = pd.read_csv(path)
    if label not in table:
        raise ValueError(f"{path} has no column {label!r}; name the label column with --label.")
    table = table.dropna(subset=label)
    classes, y = np.unique(table.pop(label), return_inverse=True)
    if len(classes) != 2:
        raise ValueError(f"Column {label!r} must hold two classes, got {len(classes)}.")
    table = table.select_dtypes("number")
    return table.loc[:, np.isfinite(table).all()], y


def stratified_folds(y: np.ndarray, n_folds: int, n_repeats: int) -> list[Split]:
    """Row numbers. Each row is tested once in each repeat."""
    if np.bincount(y).min() < n_folds:
        raise ValueError(f"--folds {n_folds} needs {n_folds} rows of each label.")
    folds = RepeatedStratifiedKFold(n_splits=n_folds, n_repeats=n_repeats, random_state=0)
    return [
        Split(
            *train_test_split(rest, test_size=VALIDATION_SHARE, stratify=y[rest], random_state=0),
            test,
        )
        for rest, test in folds.split(y, y)
    ]


def prepare(
    table: pd.DataFrame, y: np.ndarray, rows: Split, n_genes: int, binary: bool
) -> tuple[list[str], Split, Split]:
    """Genes, medians and scales all come from the training rows alone."""
    train = table.iloc[rows.train]
    train = train.loc[:, train.max() > train.min()]
    if train.shape[1] < n_genes:
        raise ValueError(f"Only {train.shape[1]} usable columns, but --genes is {n_genes}.")
    strength = np.abs(r_regression(train, y[rows.train]))
    train = train.iloc[:, np.sort(np.argsort(-strength)[:n_genes])]
    genes = table[train.columns]
    coded = genes > train.median() if binary else (genes - train.mean()) / train.std(ddof=0)
    X = Split(*(coded.to_numpy(float)[part] for part in rows))
    return list(train.columns), X, Split(*(y[part] for part in rows))
