"""Read the benchmark tables from a folder, and partition them the same way for every model.

The data is public, but under research or unstated terms, so it is not part of the repository.
An `.npz` file holds 0/1 arrays `train`, `valid` and `test`. A `.csv` file has a header row, and its
`label` column, if any, is not a feature.

    nltcs.npz, plants.npz, jester.npz, dna.npz, accidents.npz, nips.npz
        The standard splits in github.com/UCLA-StarAI/Density-Estimation-Datasets.
    msnbc_reduced.npz
        The standard test set from there; train and valid are cut from the standard validation set.
    cortex_ad_8.csv, cortex_ad_64.csv
        Prefrontal cortex expression in 310 Alzheimer's cases and 157 controls (GEO GSE33000), by
        way of github.com/ChihyunPark/DNN_for_ADprediction. The 8 or 64 genes are those most
        correlated with the label over all subjects.
    house_votes_84.csv
        435 x 16 votes with missing cells, from github.com/cran/mlbench.
    wine_red.csv
        1,599 x 11 measurements, from github.com/jbrownlee/Datasets.
    bfi.csv, gss.csv, nhanes.csv
        Mixed tables with holes: personality items (github.com/cran/psychTools), the General Social
        Survey of 2014 (github.com/udellgroup/gcimpute), and adults in NHANES 2009-2012
        (github.com/cran/NHANES).
    pbmc_500.npz
        `counts` of the 500 most variable genes in 3,774 sorted blood cells, with their `label` and
        `total` count, from github.com/stephenslab/fastTopics.
    psychosis_caudate.csv
        2,000 genes in the caudate of 36 subjects with psychosis and 77 controls, from
        github.com/weiiizong/MFClust.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

N_PARTITIONS = 5


class Split(NamedTuple):
    """Training, validation and test parts of a table, of its labels or of its row numbers."""

    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray


def add_data_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=_existing_folder,
        required=True,
        metavar="DIR",
        help="folder with the files listed in benchmarks/data.py",
    )


def load(folder: Path, name: str) -> list[Split]:
    """Every partition of one of `BENCHMARKS`: 0/1 floats, or standardised on the training rows."""
    if name not in BENCHMARKS:
        raise ValueError(f"Unknown benchmark {name!r}; choose from {', '.join(BENCHMARKS)}.")
    return [
        split if is_binary(split.train) else _standardise(split)
        for split in BENCHMARKS[name](Path(folder))
    ]


def load_cortex(
    folder: Path, n_genes: int = 8, binary: bool = True, size: int = 100
) -> list[tuple[Split, Split]]:
    """Features and labels of each partition, whose parts hold `size` rows, half of them cases."""
    X, y = read_table(folder, f"cortex_ad_{n_genes}")
    if y is None:
        raise ValueError(f"cortex_ad_{n_genes}.csv has no label column.")
    if binary:  # at the median of all subjects, as in the paper
        X = np.greater(X, np.median(X, axis=0)).astype(float)
    partitions = [balanced_partition(y, size, seed) for seed in range(N_PARTITIONS)]
    return [(_take(X, rows), _take(y, rows)) for rows in partitions]


def read_table(
    folder: Path, name: str, keep_incomplete: bool = False
) -> tuple[np.ndarray, np.ndarray | None]:
    """A CSV file's features, and its labels if it has any."""
    frame = pd.read_csv(Path(folder) / f"{name}.csv")
    if not keep_incomplete:
        frame = frame.dropna()
    labels = frame.pop("label").to_numpy() if "label" in frame else None
    return frame.to_numpy(float), labels


def balanced_partition(y: np.ndarray, size: int, seed: int) -> Split:
    """Three disjoint sets of row numbers, each with `size // 2` rows of label 0 and of label 1."""
    rng, half = np.random.default_rng(seed), size // 2
    shuffled = [rng.permutation(np.flatnonzero(y == label)) for label in (0, 1)]
    if min(map(len, shuffled)) < 3 * half:
        raise ValueError(f"size={size} needs {3 * half} rows of each label.")
    return Split(*np.hstack([rows[: 3 * half].reshape(3, half) for rows in shuffled]))


def random_partition(n_rows: int, held_out: float, seed: int) -> Split:
    """Shuffled row numbers, of which validation and test each get the fraction `held_out`."""
    rows, size = np.random.default_rng(seed).permutation(n_rows), round(n_rows * held_out)
    return Split(*np.split(rows, [n_rows - 2 * size, n_rows - size]))


def is_binary(X: np.ndarray) -> bool:
    return bool(np.isin(X, (0, 1)).all())


def _existing_folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder")
    return Path(text)


def _take(values: np.ndarray, rows: Split) -> Split:
    return Split(*(values[part] for part in rows))


def _standardise(split: Split) -> Split:
    mean, scale = split.train.mean(axis=0), split.train.std(axis=0)
    return Split(*((part - mean) / scale for part in split))


def _published_split(folder: Path, name: str) -> list[Split]:
    with np.load(folder / f"{name}.npz") as parts:
        return [Split(*(parts[part].astype(float) for part in Split._fields))]


def _random_splits(folder: Path, name: str, held_out: float) -> list[Split]:
    X, _ = read_table(folder, name)
    return [_take(X, random_partition(len(X), held_out, seed)) for seed in range(N_PARTITIONS)]


def _cortex_splits(folder: Path, n_genes: int, binary: bool, size: int) -> list[Split]:
    return [X for X, _ in load_cortex(folder, n_genes, binary, size)]


BENCHMARKS: dict[str, Callable[[Path], list[Split]]] = {
    **{
        name: partial(_published_split, name=name)
        for name in ("nltcs", "msnbc_reduced", "plants", "jester", "dna", "accidents", "nips")
    },
    "house_votes": partial(_random_splits, name="house_votes_84", held_out=0.2),
    "wine_red": partial(_random_splits, name="wine_red", held_out=0.1),
    **{
        f"cortex{n_genes}_{kind}_n{size}": partial(
            _cortex_splits, n_genes=n_genes, binary=kind == "bin", size=size
        )
        for n_genes in (8, 64)
        for kind in ("bin", "real")
        for size in (50, 100)
    },
}
