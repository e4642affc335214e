"""The comparison that Figs. 2A and 2B share: the models' test scores, beside references."""

import argparse
from collections.abc import Iterator
from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import logsumexp

from benchmarks.baselines import RowScores, bernoulli_mixture
from benchmarks.data import Split
from experiments.models import ABC_DELTA, PAPER_MODELS, RECIPES, TWINS, make_models
from experiments.report import by_model, draw_repeats, paired_tests, settings, summarise

SCORES = ["ABC", "log-likelihood"]
COMPARISONS = [*TWINS, ("QBM-h", "QBM-p"), ("QBM-h", "QBM-h-aux")]


def exact_abc(log_prob: RowScores, X: np.ndarray) -> np.ndarray:
    """Eq. 24 with infinitely many samples: the probability of each row's Hamming ball."""
    columns = range(X.shape[1])
    flips = [np.isin(columns, c) for d in range(ABC_DELTA + 1) for c in combinations(columns, d)]
    return logsumexp([log_prob(np.where(flip, 1 - X, X)) for flip in flips], axis=0)


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--recipes", nargs="+", choices=RECIPES, default=RECIPES, help="default: both")
    add("--skip-aux", action="store_true", help="leave out QBM-h-aux, which is much the slowest")


def measure(
    X: Split, options: argparse.Namespace, seed: int, **references: RowScores
) -> Iterator[dict]:
    """A record per model, recipe and score. Validation rows stop training and size the mixture."""
    candidates = (log_prob for _, log_prob in bernoulli_mixture(X.train))
    references = {
        "uniform": lambda rows: np.full(len(rows), -rows.shape[1] * np.log(2)),
        "mixture": max(candidates, key=lambda log_prob: log_prob(X.valid).mean()),
        **references,
    }
    found = {}
    for recipe in options.recipes:
        models = make_models(recipe, **settings(options, seed))
        if options.skip_aux:
            del models["QBM-h-aux"]
        for name, model in models.items():
            model.fit(X.train, X_val=X.valid)
            found[recipe, name] = model.score_samples(X.test), model.log_likelihood(X.test)
    for name, log_prob in references.items():
        found["reference", name] = exact_abc(log_prob, X.test), log_prob(X.test)
    for (recipe, name), values in found.items():
        for score, per_row in zip(SCORES, values, strict=True):
            yield {"recipe": recipe, "model": name, "score": score, "value": per_row.mean()}


def tables(records: pd.DataFrame) -> dict[str, pd.DataFrame]:
    tests = {}
    fitted = records[records.recipe != "reference"]
    for key, group in fitted.groupby(["rows", "recipe", "score"], sort=False):
        scores = by_model(group)
        anova = stats.f_oneway(*scores.filter(PAPER_MODELS).to_numpy().T)
        comparisons = [(better, worse) for better, worse in COMPARISONS if worse in scores]
        tests[key] = {"ANOVA": f"p={anova.pvalue:.2g}"} | paired_tests(scores, comparisons)
    return {
        "Test scores in nats per row (mean +- standard error)": summarise(
            records, ["rows", "recipe", "model"], "score", "value"
        ),
        "One-way ANOVA over the paper's models, and one-tailed paired t-tests": pd.DataFrame(
            tests
        ).T,
    }


def figure(records: pd.DataFrame) -> plt.Figure:
    """Scores less the same repeat's BM-p, since repeats differ far more than models do."""
    recipes = [recipe for recipe in RECIPES if recipe in records.recipe.values]
    columns = [(size, recipe) for size in records.rows.unique() for recipe in recipes]
    size = (max(7.5, 3.1 * len(columns)), 6)
    picture, axes = plt.subplots(
        2, len(columns), figsize=size, sharey="row", squeeze=False, layout="constrained"
    )
    for line, score in zip(axes, SCORES, strict=True):
        for ax, (n_rows, recipe) in zip(line, columns, strict=True):
            shown = (records.rows == n_rows) & records.recipe.isin([recipe, "reference"])
            scores = by_model(records[shown & (records.score == score)])
            gains = scores.sub(scores["BM-p"], axis=0)
            ax.axhline(0, color="grey", linewidth=0.8)
            draw_repeats(ax, gains.drop(columns=["BM-p", "uniform", "truth"], errors="ignore"))
            ax.set_title(f"{n_rows} rows, {recipe} recipe", fontsize="medium")
        line[0].set_ylabel(f"{score}, less BM-p's")
    return picture
