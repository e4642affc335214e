"""Classifying from z0: ``python -m benchmarks.embeddings --data DIR [TASK ...]``.

Figures are the kernel classifier's test accuracy (AUC for psychosis), averaged over seeds or folds,
with default settings but for `n_components` and `label_weight=1`.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import data
from benchmarks.defaults import show
from skhsn import VAE, MahalanobisKernelClassifier, QBMh, QBMp, QVAEh

MODELS = {cls.__name__: cls for cls in (QBMp, QBMh, QVAEh, VAE)}


def accuracy(embedding, X_train, X_test, y_train, y_test) -> float:
    known = y_train >= 0
    Z_train, Z_test = (
        embedding.fit(X_train, y_train).transform(X_train),
        embedding.transform(X_test),
    )
    return MahalanobisKernelClassifier().fit(Z_train[known], y_train[known]).score(Z_test, y_test)


def variants(options, n_components: int):
    """Each model's name, and a function of the seed that makes it."""
    for name in options.models:
        for weight in (0, 1):
            make = partial(MODELS[name], n_components, label_weight=weight)
            yield name + "+labels" * weight, make


def compare(title: str, options, n_components: int, split, peers: dict[str, float]) -> None:
    """`split` gives the training and test rows and labels for a seed."""
    figures = {
        name: np.mean([accuracy(make(random_state=s), *split(s)) for s in range(options.seeds)])
        for name, make in variants(options, n_components)
    }
    show(title, figures | peers)


def bundled(options) -> None:
    for name in ("iris", "wine", "breast_cancer", "digits"):
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)

        def split(seed, X=X, y=y):
            return train_test_split(X, y, test_size=0.3, stratify=y, random_state=seed)

        scale = None if name == "digits" else StandardScaler()
        peers = {"PCA": make_pipeline(scale, PCA(2))}
        peers["LDA"] = LinearDiscriminantAnalysis(n_components=min(2, y.max()))
        seeds = range(options.seeds)
        found = {
            k: np.mean([accuracy(peer, *split(s)) for s in seeds]) for k, peer in peers.items()
        }
        compare(f"{name}, 2 axes", options, 2, split, found)


def read_pbmc(folder: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[np.ndarray]]:
    """Raw counts, log-normalised counts, cell types, and the training and test rows."""
    with np.load(folder / "pbmc_500.npz") as file:
        counts, total, y = file["counts"], file["total"], np.unique_inverse(file["label"])[1]
    logs = np.log1p(counts / total[:, None] * np.median(total))
    return (
        counts,
        logs,
        y,
        np.split(np.random.default_rng(0).permutation(len(y)), [len(y) // 5])[::-1],
    )


def pbmc(options) -> None:
    counts, logs, y, rows = read_pbmc(options.data)
    labels = [y[part] for part in rows]
    for axes in (2, 10):
        peer = accuracy(PCA(axes), *(logs[part] for part in rows), *labels)
        split = [counts[part] for part in rows] + labels
        compare(f"pbmc, {axes} axes", options, axes, lambda _, split=split: split, {"PCA": peer})


def few_labels(options) -> None:
    counts, logs, y, (train, test) = read_pbmc(options.data)
    figures: dict[str, list[float]] = {}
    for seed in range(options.seeds):
        known = np.random.default_rng(seed).random(len(train)) < 0.1
        peer = LogisticRegression(max_iter=1000).fit(logs[train[known]], y[train[known]])
        figures.setdefault("logistic", []).append(peer.score(logs[test], y[test]))
        split = counts[train], counts[test], np.where(known, y[train], -1), y[test]
        for name, make in variants(options, 10):
            figures.setdefault(name, []).append(accuracy(make(random_state=seed), *split))
    show("pbmc, 10 axes, a tenth labelled", {k: np.mean(v) for k, v in figures.items()})


def batch_effect(options) -> None:
    """In half of the cells, each gene's counts are thinned by a factor of its own."""
    counts, _, y, (train, test) = read_pbmc(options.data)
    rng = np.random.default_rng(0)
    batch, kept = rng.integers(2, size=len(y)), rng.uniform(0.4, 1, counts.shape[1])
    shifted = np.where(batch[:, None], rng.binomial(counts, kept), counts)
    cases = {"no batch effect": (counts, None), "ignored": (shifted, None)}
    cases["covariate"] = np.column_stack([batch, shifted]), [0]
    for name in options.models:
        for case, (X, covariates) in cases.items():
            Z = MODELS[name](10, covariates=covariates, random_state=0).fit(X[train]).transform(X)
            figures = {
                title: MahalanobisKernelClassifier().fit(Z[train], t[train]).score(Z[test], t[test])
                for title, t in (("cell type", y), ("batch", batch))
            }
            show(f"pbmc, {name}, {case}", figures)


def psychosis(options) -> None:
    X, y = data.read_table(options.data, "psychosis_caudate")
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=4, random_state=0)
    for n_genes in options.genes:

        def auc(*steps, n_genes=n_genes):
            pipeline = make_pipeline(SelectKBest(k=n_genes), *steps)
            return cross_val_score(pipeline, X, y, cv=folds, scoring="roc_auc").mean()

        makers = dict(variants(options, 2)) | {"PCA": partial(PCA, 2)}
        figures = {
            name: auc(make(random_state=0), MahalanobisKernelClassifier())
            for name, make in makers.items()
        }
        show(f"psychosis, {n_genes} genes", figures | {"logistic": auc(LogisticRegression())})


TASKS = {task.__name__: task for task in (bundled, pbmc, few_labels, batch_effect, psychosis)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    data.add_data_option(parser)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("--models", nargs="+", default=list(MODELS)[:3], choices=MODELS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--genes", nargs="+", type=int, default=[8, 2000])
    options = parser.parse_args()
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for name in options.tasks or TASKS:
            TASKS[name](options)
