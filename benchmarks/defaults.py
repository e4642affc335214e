"""How good the default settings are: ``python -m benchmarks.defaults [--data DIR] [TASK ...]``.

Figures are mean test log-likelihoods or accuracies, with validation rows passed as `X_val`.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.decomposition import PCA
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.mixture import GaussianMixture

from benchmarks import baselines, data
from benchmarks.data import Split
from skhsn import QBM, QVAE, BMp, MahalanobisKernelClassifier, QBMh, QBMp, QVAEh
from skhsn.datasets import make_prototypes

BINARY = (BMp, QBMp, QBMh)


def held_out_score(model, split: Split) -> float:
    return model.fit(split.train, X_val=split.valid).log_likelihood(split.test).mean()


def mean_score(cls, splits: list[Split], **params) -> float:
    models = (cls(random_state=seed, **params) for seed in range(len(splits)))
    return np.mean([held_out_score(*pair) for pair in zip(models, splits, strict=True)])


def show(title: str, figures: dict[str, float]) -> None:
    print(f"{title:38}", *(f"{name} {value:.3f} " for name, value in figures.items()), flush=True)


def prototypes(_: Path) -> None:
    uniform = -8 * np.log(2)
    for n_rows, n_seeds in ((100, 20), (2000, 10)):
        splits, truths = [], []
        for seed in range(n_seeds):
            X, p = make_prototypes(2 * n_rows + 5000, return_probabilities=True, random_state=seed)
            splits.append(Split(*np.split(X, [n_rows, 2 * n_rows])))
            truths.append(np.log(p[2 * n_rows :]).mean())
        scores, truth = {c.__name__: mean_score(c, splits) for c in BINARY}, np.mean(truths)
        show(f"prototypes, {n_rows} rows", scores | {"uniform": uniform, "truth": truth})
        show("  share of gap", {k: (v - uniform) / (truth - uniform) for k, v in scores.items()})


def cortex(folder: Path) -> None:
    binary, real = (data.load(folder, f"cortex8_{kind}_n100") for kind in ("bin", "real"))
    show("cortex 8, binarised", {c.__name__: mean_score(c, binary) for c in (*BINARY, QBM)})
    show("cortex 8, continuous", {"QVAEh": mean_score(QVAEh, real)})


def samplers(folder: Path) -> None:
    for cls in (*BINARY, QVAEh):
        splits = data.load(folder, f"cortex8_{'real' if cls is QVAEh else 'bin'}_n100")
        names = ("trotter", "ctqmc", "aux", "neal")
        show(f"cortex 8, {cls.__name__}", {s: mean_score(cls, splits, sampler=s) for s in names})


def accuracy(embedding, X: Split, y: Split) -> float:
    classifier = MahalanobisKernelClassifier(embedding=embedding)
    return classifier.fit(X.train, y.train, X_val=X.valid, y_val=y.valid).score(X.test, y.test)


def compare_embeddings(title: str, partitions, classes) -> None:
    figures = {"PCA": np.mean([accuracy(PCA(2), *pair) for pair in partitions])}
    for cls in classes:
        scores = [accuracy(cls(random_state=seed), *pair) for seed, pair in enumerate(partitions)]
        figures[cls.__name__] = np.mean(scores)
    show(title, figures)


def cortex_embedding(folder: Path) -> None:
    compare_embeddings("cortex 8 accuracy, binarised", data.load_cortex(folder), BINARY)
    compare_embeddings("cortex 8 accuracy, continuous", data.load_cortex(folder, 8, False), [QVAEh])


def cancer_embedding(_: Path) -> None:
    X, y = load_breast_cancer(return_X_y=True)
    rows = [data.random_partition(len(X), 0.25, seed) for seed in range(6)]
    for coding, table, classes in (
        ("binarised", np.greater(X, np.median(X, axis=0)).astype(float), BINARY),
        ("standardised", (X - X.mean(axis=0)) / X.std(axis=0), [QVAEh]),
    ):
        partitions = [[Split(*(a[part] for part in split)) for a in (table, y)] for split in rows]
        compare_embeddings(f"breast cancer accuracy, {coding}", partitions, classes)


def digits(_: Path) -> None:
    X = load_digits().data
    X = X + np.random.default_rng(0).random(X.shape)
    split = Split(*(X[part] for part in data.random_partition(len(X), 0.2, 0)))
    mixture = GaussianMixture(16, covariance_type="diag", random_state=0).fit(split.train)
    model = QVAE(16, hidden_layer_sizes=(64, 64), random_state=0)
    show("digits", {"QVAE": held_out_score(model, split), "mixture": mixture.score(split.test)})


def votes(folder: Path) -> None:
    X, _ = data.read_table(folder, "house_votes_84", keep_incomplete=True)
    correct: dict[str, list[float]] = {}
    for seed in range(10):
        hidden = (np.random.default_rng(seed).random(X.shape) < 0.2) & ~np.isnan(X)
        holed = np.where(hidden, np.nan, X)
        filled = {c.__name__: c(random_state=seed).fit(holed).impute(holed) for c in BINARY}
        with warnings.catch_warnings(action="ignore"):
            for peer in (IterativeImputer(random_state=seed), KNNImputer()):
                filled[type(peer).__name__] = peer.fit_transform(holed)
        for name, table in filled.items():
            correct.setdefault(name, []).append(np.mean((table[hidden] > 0.5) == X[hidden]))
    show("house votes, imputed correctly", {name: np.mean(v) for name, v in correct.items()})
    splits = data.load(folder, "house_votes")
    mixture = [baselines.evaluate(baselines.bernoulli_mixture, s)[1].mean() for s in splits]
    scores = {cls.__name__: mean_score(cls, splits) for cls in BINARY}
    show("house votes, complete rows", scores | {"mixture": np.mean(mixture)})


SELF_CONTAINED = (prototypes, cancer_embedding, digits)
TASKS = {f.__name__: f for f in (*SELF_CONTAINED, cortex, cortex_embedding, samplers, votes)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, metavar="DIR", help="see benchmarks/data.py")
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=", ".join(TASKS))
    options = parser.parse_args()
    possible = [name for name, task in TASKS.items() if options.data or task in SELF_CONTAINED]
    if not set(options.tasks) <= set(possible):
        parser.error(f"choose from {', '.join(possible)}; the other tasks need --data")
    for name in options.tasks or possible:
        TASKS[name](options.data)
