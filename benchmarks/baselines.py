"""Exact test log-likelihoods and accuracies of the usual alternatives to skhsn.

    python -m benchmarks.baselines --data DIR cortex8_bin_n100 nltcs
    python -m benchmarks.baselines --data DIR --classify

A family yields one fitted candidate per setting. The best on the validation rows is scored on the
test rows, once and without refitting.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from math import ceil
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import logit, logsumexp, softmax
from sklearn.decomposition import FactorAnalysis
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.neural_network import BernoulliRBM

from benchmarks.data import BENCHMARKS, Split, add_data_option, is_binary, load, load_cortex
from skhsn import MahalanobisKernelClassifier

RowScores = Callable[[np.ndarray], np.ndarray]
Candidates = Iterator[tuple[str, RowScores]]
Family = Callable[[np.ndarray], Candidates]

MAX_ENUMERATED_BITS = 17
FEW_ROWS = 1000  # smaller tables get smaller models and a finer search over regularisation


def independent(train: np.ndarray) -> Candidates:
    """Independent bits, with half a pseudo-count on each value."""
    means = (train.sum(axis=0, keepdims=True) + 0.5) / (len(train) + 1)
    yield "", partial(_mixture_log_prob, shares=np.ones(1), means=means)


def bernoulli_mixture(train: np.ndarray) -> Candidates:
    """A mixture of independent bits, by EM with pseudo-counts."""
    rows, counts = np.unique(train, axis=0, return_counts=True)
    few, wide = len(train) < FEW_ROWS, train.shape[1] > MAX_ENUMERATED_BITS
    grid = ((1, 2, 3, 4, 6, 8, 12, 16), (0.1, 0.5, 2.0)) if few else ((8, 16, 32, 64), (0.1,))
    rng = np.random.default_rng(0)
    for size, pseudo_count in product(*grid):
        seeds = rng.choice(rows, size, p=counts / len(train))
        means = 0.25 + 0.5 * seeds + rng.uniform(-0.1, 0.1, seeds.shape)
        shares = np.full(size, 1 / size)
        for _ in range(100 if few or wide else 300):
            assigned = counts[:, None] * softmax(_log_joint(rows, shares, means), axis=1)
            totals = assigned.sum(axis=0)
            shares = (totals + pseudo_count) / (len(train) + size * pseudo_count)
            means = (assigned.T @ rows + pseudo_count) / (totals[:, None] + 2 * pseudo_count)
        yield f"k={size},a={pseudo_count}", partial(_mixture_log_prob, shares=shares, means=means)


def ising(train: np.ndarray) -> Candidates:
    """A fully visible Boltzmann machine with a Gaussian prior, by exact likelihood."""
    every_state = _spin_products(all_states(train.shape[1]))
    observed = _spin_products(train).mean(axis=0)

    def loss(theta: np.ndarray, penalty: float) -> tuple[float, np.ndarray]:
        log_weights = every_state @ theta
        value = logsumexp(log_weights) - observed @ theta + penalty * theta @ theta / 2
        return value, softmax(log_weights) @ every_state - observed + penalty * theta

    def log_prob(X: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return _spin_products(X) @ theta - logsumexp(every_state @ theta)

    theta, options = np.zeros_like(observed), {"maxiter": 500, "ftol": 1e-8}
    for precision in (100, 30, 10, 3, 1) if len(train) < FEW_ROWS else (1,):
        penalty = precision / len(train)
        theta = minimize(loss, theta, (penalty,), "L-BFGS-B", jac=True, options=options).x
        yield f"precision={precision}", partial(log_prob, theta=theta)


def rbm(train: np.ndarray) -> Candidates:
    """scikit-learn's BernoulliRBM, normalised by summing over its smaller layer."""
    few = len(train) < FEW_ROWS
    n_hidden, batch_size = (12, 20) if few else (16, 64)
    grid = ((0.03, 0.1), (300, 1000, 3000, 10000)) if few else ((0.01, 0.03, 0.1), (5000, 30000))
    # BernoulliRBM takes rows in the order given and misweights a short last batch.
    n_batches = ceil(len(train) / batch_size)
    order = np.resize(np.random.default_rng(0).permutation(len(train)), n_batches * batch_size)
    for rate, n_steps in product(*grid):
        model = BernoulliRBM(
            n_hidden,
            learning_rate=rate,
            batch_size=batch_size,
            n_iter=ceil(n_steps / n_batches),
            random_state=0,
        )
        yield f"rate={rate},steps={n_steps}", rbm_log_prob(model.fit(train[order]))


def diagonal_gaussian(train: np.ndarray) -> Candidates:
    yield "", GaussianMixture(covariance_type="diag", random_state=0).fit(train).score_samples


def full_gaussian(train: np.ndarray) -> Candidates:
    yield "", GaussianMixture(random_state=0).fit(train).score_samples


def factor_analysis(train: np.ndarray) -> Candidates:
    for size in (1, 2, 3, 4, 6, 8, 12, 16):
        if size < train.shape[1]:
            model = FactorAnalysis(size, svd_method="lapack", max_iter=200)
            yield f"k={size}", model.fit(train).score_samples


def gaussian_mixture(train: np.ndarray) -> Candidates:
    sizes = (1, 2, 3, 4, 6) if len(train) < FEW_ROWS else (4, 8, 16, 32)
    for size, ridge in product(sizes, (0.01, 0.03, 0.1)):
        model = GaussianMixture(size, reg_covar=ridge, max_iter=60, random_state=0)
        yield f"k={size},ridge={ridge}", model.fit(train).score_samples


def families_for(train: np.ndarray) -> list[Family]:
    """The families whose likelihood is exact on this table."""
    if not is_binary(train):
        return [diagonal_gaussian, full_gaussian, factor_analysis, gaussian_mixture]
    if train.shape[1] > MAX_ENUMERATED_BITS:
        return [independent, bernoulli_mixture, rbm]
    return [independent, bernoulli_mixture, rbm, ising]


def evaluate(family: Family, split: Split) -> tuple[str, np.ndarray]:
    """The setting that validation picks, and its log-likelihood of each test row."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        setting, log_prob = max(family(split.train), key=lambda pair: pair[1](split.valid).mean())
    return setting, log_prob(split.test)


def logistic_accuracy(X: Split, y: Split) -> float:
    """Test accuracy of logistic regression, with C chosen on validation."""
    models = (
        LogisticRegression(C=C, max_iter=1000).fit(X.train, y.train) for C in (0.01, 0.1, 1, 10)
    )
    return max(models, key=lambda model: model.score(X.valid, y.valid)).score(X.test, y.test)


def plain_kernel_accuracy(X: Split, y: Split) -> float:
    """The same for section 3.2's kernel read literally: total covariance, width by accuracy."""
    precision = np.linalg.inv(np.cov(X.train.T) + 1e-3 * np.eye(X.train.shape[1]))

    def accuracy(rows: np.ndarray, labels: np.ndarray, sigma: float) -> float:
        distances = cdist(rows, X.train, "mahalanobis", VI=precision)
        mean_label = softmax(-0.5 * (distances / sigma) ** 2, axis=1) @ y.train
        return float(np.mean((mean_label > 0.5) == labels))

    sigma = max(np.geomspace(0.2, 10, 18), key=partial(accuracy, X.valid, y.valid))
    return accuracy(X.test, y.test, sigma)


def skhsn_kernel_accuracy(X: Split, y: Split) -> float:
    """The same for this package's classifier with default settings."""
    model = MahalanobisKernelClassifier().fit(X.train, y.train, X_val=X.valid, y_val=y.valid)
    return model.score(X.test, y.test)


def all_states(n_bits: int) -> np.ndarray:
    return np.array(list(product((0.0, 1.0), repeat=n_bits)))


def rbm_log_prob(model: BernoulliRBM) -> RowScores:
    W, visible, hidden = model.components_, model.intercept_visible_, model.intercept_hidden_
    of_visible = partial(_summed_out, W=W.T, bias=visible, other_bias=hidden)
    of_hidden = partial(_summed_out, W=W, bias=hidden, other_bias=visible)
    of_smaller = of_visible if len(visible) <= len(hidden) else of_hidden
    log_z = logsumexp(of_smaller(all_states(min(W.shape))))
    return lambda X: of_visible(X) - log_z


def _summed_out(
    states: np.ndarray, W: np.ndarray, bias: np.ndarray, other_bias: np.ndarray
) -> np.ndarray:
    """Log weight of one RBM layer's states, summed over the other layer."""
    return states @ bias + np.logaddexp(0, states @ W + other_bias).sum(axis=1)


def _log_joint(X: np.ndarray, shares: np.ndarray, means: np.ndarray) -> np.ndarray:
    return np.log(shares) + np.log1p(-means).sum(axis=1) + X @ logit(means).T


def _mixture_log_prob(X: np.ndarray, shares: np.ndarray, means: np.ndarray) -> np.ndarray:
    return logsumexp(_log_joint(X, shares, means), axis=1)


def _spin_products(X: np.ndarray) -> np.ndarray:
    """The Ising model's sufficient statistics: each spin, and the product of each pair."""
    spins = (2 * X - 1).astype(np.int8)
    first, second = np.triu_indices(X.shape[1], 1)
    return np.hstack([spins, spins[:, first] * spins[:, second]], dtype=float)


def report_density(folder: Path, name: str) -> None:
    splits = load(folder, name)
    for family in families_for(splits[0].train):
        settings, scores = zip(*(evaluate(family, split) for split in splits), strict=True)
        means = [rows.mean() for rows in scores]
        if len(splits) > 1:
            spread = f"sd {np.std(means, ddof=1):.3f}"
        else:
            spread = f"se {scores[0].std(ddof=1) / np.sqrt(len(scores[0])):.3f}"
        line = f"{name:20}{family.__name__:24}{np.mean(means):9.3f}  {spread}"
        print(line, *settings, flush=True)


def report_classification(folder: Path) -> None:
    methods = (logistic_accuracy, plain_kernel_accuracy, skhsn_kernel_accuracy)
    for n_genes, size, accuracy in product((8, 64), (50, 100), methods):
        scores = [accuracy(X, y) for X, y in load_cortex(folder, n_genes, size=size)]
        name, spread = f"cortex{n_genes}_bin_n{size}", np.std(scores, ddof=1)
        print(f"{name:20}{accuracy.__name__:24}{np.mean(scores):9.3f}  sd {spread:.3f}", flush=True)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_data_option(parser)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--classify", action="store_true", help="case-control accuracy on cortex")
    options = parser.parse_args(arguments)
    if not set(options.names) <= BENCHMARKS.keys() or not (options.names or options.classify):
        parser.error(f"give --classify, or names from: {', '.join(BENCHMARKS)}")
    if options.classify:
        report_classification(options.data)
    for name in options.names:
        report_density(options.data, name)


if __name__ == "__main__":
    main()
