"""Tables of mixed columns: ``python -m benchmarks.mixed --data DIR [NAME ...]``.

Each table is split 80 / 20. A tenth of the test cells are hidden and imputed, and boosted trees try
to tell samples from test rows. The peer is one boosted model per column.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.model_selection import StratifiedKFold, cross_val_score
from threadpoolctl import threadpool_limits

from benchmarks import data
from benchmarks.density import classical_twin
from skhsn import HSN, BMp, QBMh, QBMp, QVAEh
from skhsn.layers import Mixed

# The Boltzmann outputs, which take minutes on the larger tables, run only on the first.
TABLES = {"bfi": (QVAEh, QBMp, QBMh), "gss": (QVAEh,), "nhanes": (QVAEh,)}


def split(path: Path) -> list[pd.DataFrame]:
    """ "None" is an answer in nhanes, so only blanks are missing."""
    table = pd.read_csv(path, keep_default_na=False, na_values=[""])
    parts = np.split(np.random.default_rng(0).permutation(len(table)), [len(table) // 5])
    return [table.iloc[rows].reset_index(drop=True) for rows in parts[::-1]]


def is_text(column: pd.Series) -> bool:
    return not pd.api.types.is_numeric_dtype(column)


def typed(*tables: pd.DataFrame) -> pd.DataFrame:
    kinds = {name: "category" if is_text(column) else float for name, column in tables[0].items()}
    return pd.concat(tables, ignore_index=True).astype(kinds)


def imputation_errors(train, test, hidden, filled) -> str:
    """RMSE of numeric cells in training standard deviations, and the error rate of text cells."""
    squares, wrong = [], []
    for name in test:
        true, guess = (np.asarray(table[name])[hidden[name]] for table in (test, filled))
        if is_text(train[name]):
            wrong.extend(true != guess)
        else:
            squares.extend(((true.astype(float) - guess.astype(float)) / train[name].std()) ** 2)
    return f"RMSE {np.mean(squares) ** 0.5:.3f}" + (
        f"  error rate {np.mean(wrong):.3f}" if wrong else ""
    )


def detection_auc(test: pd.DataFrame, synthetic: pd.DataFrame) -> float:
    """0.5 is ideal. The synthetic rows get the test rows' holes, in another order."""
    holes = test.isna().to_numpy()[np.random.default_rng(0).permutation(len(test))]
    both, is_real = typed(test, synthetic.mask(holes)), np.arange(2 * len(test)) < len(test)
    judge = HistGradientBoostingClassifier(categorical_features="from_dtype", random_state=0)
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    return cross_val_score(judge, both, is_real, cv=folds, scoring="roc_auc").mean()


def boosted_imputation(train: pd.DataFrame, holed: pd.DataFrame) -> pd.DataFrame:
    """Each model trains with holes like those that it will meet."""
    both, filled = typed(train, holed), {}
    settings = {"max_iter": 150, "learning_rate": 0.04, "max_features": 0.5, "random_state": 0}
    settings |= {"max_leaf_nodes": 8 if len(train) < 3000 else 20, "early_stopping": False}
    for name, column in train.items():
        known, others = np.flatnonzero(column.notna()), both.drop(columns=name)
        inputs = others.iloc[known]
        inputs = inputs.mask(np.random.default_rng(0).random(inputs.shape) < 0.1)
        kind = HistGradientBoostingClassifier if is_text(column) else HistGradientBoostingRegressor
        model = kind(categorical_features="from_dtype", **settings)
        filled[name] = model.fit(inputs, np.asarray(column)[known]).predict(others[len(train) :])
    return pd.DataFrame(filled)


def run(folder: Path, name: str, seed: int) -> None:
    train, test = split(folder / f"{name}.csv")
    hidden = (np.random.default_rng(1).random(test.shape) < 0.1) & test.notna()
    start, holed = time.process_time(), test.mask(hidden)
    errors = imputation_errors(train, test, hidden, boosted_imputation(train, holed))
    print(f"{name:8}{'boosting':12}{errors}  {time.process_time() - start:.0f} s", flush=True)
    independent = HSN([Mixed()], random_state=0).fit(train).score(test)

    def report(title: str, model) -> None:
        start = time.process_time()
        filled = model.set_output(transform="pandas").fit(train).impute(holed)
        elapsed, auc = time.process_time() - start, detection_auc(test, model.sample(len(test)))
        print(
            f"{name:8}{title:12}{imputation_errors(train, test, hidden, filled)}  {elapsed:.0f} s  "
            f"AUC {auc:.3f}  gain {model.score(test) - independent:.2f} nats",
            flush=True,
        )

    for cls in TABLES[name]:
        report(cls.__name__, model := cls(random_state=seed))
        report("  its twin", BMp(random_state=seed) if cls is QBMp else classical_twin(model))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    data.add_data_option(parser)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(TABLES))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with threadpool_limits(1):
        for name in options.names or TABLES:
            run(options.data, name, options.seed)
