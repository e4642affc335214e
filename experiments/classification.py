"""Table 1: case-control accuracy from each model's latent space. The paper's size is 200.

With --folds the classes are not balanced, so the score is the area under the ROC curve.
"""

from collections.abc import Iterator

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer

from benchmarks.data import Split
from experiments import genes, report
from experiments.models import RECIPES, TWINS, make_models
from skhsn import MahalanobisKernelClassifier

KERNELS = ("single", "joint")
SCORERS = {"accuracy": get_scorer("accuracy"), "AUC": get_scorer("roc_auc")}


def measure(
    X: Split, y: Split, settings: dict, score: str
) -> Iterator[tuple[str, str, str, float]]:
    scorer, validation = SCORERS[score], {"X_val": X.valid, "y_val": y.valid}
    embeddings = {
        (recipe, name): model.fit(X.train, X_val=X.valid)
        for recipe in RECIPES
        for name, model in make_models(recipe, **settings).items()
    }
    embeddings["reference", "PCA"] = PCA(2).fit(X.train)
    for key, embedding in embeddings.items():
        for kernel in KERNELS:
            model = MahalanobisKernelClassifier(embedding=FrozenEstimator(embedding), kernel=kernel)
            model.fit(X.train, y.train, **validation)
            yield *key, kernel, scorer(model, X.test, y.test)
    on_features = {
        "raw kernel": MahalanobisKernelClassifier().fit(X.train, y.train, **validation),
        "logistic": LogisticRegression().fit(X.train, y.train),
    }
    for name, model in on_features.items():
        yield "reference", name, "single", scorer(model, X.test, y.test)


def draw(records: pd.DataFrame, score: str) -> plt.Figure:
    sizes = records.groupby("rows")
    figure, axes = plt.subplots(
        len(sizes),
        2,
        figsize=(10, 4 * len(sizes)),
        sharey=True,
        squeeze=False,
        layout="constrained",
    )
    for line, (size, of_size) in zip(axes, sizes, strict=True):
        for ax, (kernel, group) in zip(line, of_size.groupby("kernel", sort=False), strict=True):
            names = group.model.where(group.recipe != "paper", group.model + " (paper)")
            report.draw_repeats(ax, report.by_model(group.assign(model=names)))
            ax.set(title=f"{size} rows, {kernel} kernel", ylabel=f"test {score}")
    return figure


def main(arguments: list[str] | None = None) -> None:
    parser = report.make_parser(__doc__, repeats=5)
    genes.add_options(parser, 100)
    options = parser.parse_args(arguments)
    score = "AUC" if options.folds else "accuracy"
    records = pd.DataFrame(
        (
            (part.size, part.seed, *record)
            for part in genes.partitions(parser, options)
            for record in measure(part.X, part.y, report.settings(options, part.seed), score)
        ),
        columns=["rows", "seed", "recipe", "model", "kernel", "value"],
    )
    tests = {}
    for key, group in records[records.recipe != "reference"].groupby(
        ["rows", "recipe"], sort=False
    ):
        single = report.by_model(group[group.kernel == "single"])
        tests[key] = report.paired_tests(single, [*TWINS, ("QBM-h", "BM-p")])
        kernels = group.pivot_table("value", "seed", "kernel")
        tests[key] |= report.paired_tests(kernels, [("joint", "single")])
    tables = {
        f"Test {score} (mean +- standard error)": report.summarise(
            records, ["rows", "recipe", "model"], "kernel", "value"
        ),
        "One-tailed paired t-tests": pd.DataFrame(tests),
    }
    report.save(options.out, "classification", records, tables, draw(records, score))


if __name__ == "__main__":
    main()
