"""Default settings on every kind and size of table: ``python -m benchmarks.sweep``.

Each fit is set against independent columns on fresh rows, its samples' means against the training
table's, and its score against that of a fit with one more row, and with one more column.
"""

import argparse
import warnings
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.stats import norm

from skhsn import DVAE, QBM, QVAE, VAE, BMp, QBMh, QBMp, QVAEh

MODELS = {cls.__name__: cls for cls in (BMp, QBMp, QBMh, QBM, VAE, DVAE, QVAE, QVAEh)}
N_TEST = 500


def noise(rng, n_rows, n_columns):
    return rng.normal(size=(n_rows, n_columns))


def factors(rng, n_rows, n_columns):
    loadings = rng.normal(0, 0.6, (3, n_columns))
    return rng.normal(size=(n_rows, 3)) @ loadings + noise(rng, n_rows, n_columns)


def heavy_tails(rng, n_rows, n_columns):
    return factors(rng, n_rows, n_columns) / np.sqrt(rng.chisquare(3, (n_rows, n_columns)) / 3)


def coins(rng, n_rows, n_columns):
    return rng.random((n_rows, n_columns)) < rng.uniform(0.2, 0.8, n_columns)


def uneven_clusters(rng, n_rows, n_columns):
    centres = rng.random((3, n_columns)) < 0.5
    cluster = rng.choice(3, n_rows, p=[0.75, 0.2, 0.05])
    return centres[cluster] ^ (rng.random((n_rows, n_columns)) < 0.05)


def one_hot(rng, n_rows, n_columns):
    hot = rng.integers(4, size=(n_rows, -(-n_columns // 4), 1)) == np.arange(4)
    return hot.reshape(n_rows, -1)[:, :n_columns]


def rare_events(rng, n_rows, n_columns):
    return factors(rng, n_rows, n_columns) > 3


KINDS = {
    kind.__name__: kind
    for kind in (noise, factors, heavy_tails, coins, uneven_clusters, one_hot, rare_events)
}


class Outcome(NamedTuple):
    gain: float  # nats per row over independent columns
    error: float  # its standard error over the test rows
    mean_error: float  # the worst column's, in standard errors of the training mean


def independent(train: np.ndarray, test: np.ndarray) -> np.ndarray:
    if train.dtype != bool:
        return norm(train.mean(axis=0), train.std(axis=0)).logpdf(test).sum(axis=1)
    chance = (train.sum(axis=0) + 0.5) / (len(train) + 1)
    return np.log(np.where(test, chance, 1 - chance)).sum(axis=1)


def measure(model, train: np.ndarray, test: np.ndarray, n_samples: int = 2000) -> Outcome:
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        gains = model.fit(train).log_likelihood(test) - independent(train, test)
    # Clipping to the middle of the table keeps heavy tails from deciding the means.
    limits = (0, 1) if train.dtype == bool else np.quantile(train, [0.05, 0.95], axis=0)
    data, samples = (np.clip(1.0 * rows, *limits) for rows in (train, model.sample(n_samples)))
    spread = np.sqrt((data.var(axis=0) + 1 / len(data)) * (1 / len(data) + 1 / n_samples))
    worst = np.abs((samples.mean(axis=0) - data.mean(axis=0)) / spread).max()
    return Outcome(gains.mean(), gains.std() / len(gains) ** 0.5, worst)


def make(kind: str, n_rows: int, n_columns: int, seed: int = 0) -> list[np.ndarray]:
    """Training rows, and test rows."""
    return np.split(KINDS[kind](np.random.default_rng(seed), n_rows + N_TEST, n_columns), [n_rows])


def sweep(models: list[str], kinds: list[str], shapes: list[tuple[int, int]]) -> None:
    print("Gain over independent columns in nats per row (worst sampled mean in standard errors)")
    print(f"{'':28}", *(f"{name:>14}" for name in models))
    for kind, shape in product(kinds, shapes):
        found = [measure(MODELS[name](random_state=0), *make(kind, *shape)) for name in models]
        cells = (f"{o.gain:+8.2f} ({o.mean_error:3.1f})" for o in found)
        print(f"{kind:16}{shape[0]:>6} x{shape[1]:>4}", *cells, flush=True)


def jumps(models: list[str]) -> None:
    """Across the sizes at which the code changes method."""
    print("Change in the gain per column, from one more row or column")
    steps = [((n, 8), (n + 1, 8)) for n in (24, 49, 200, 499)]
    steps += [((300, n), (300, n + 1)) for n in (6, 8, 12, 20, 24, 32, 64)]
    for kind, pair in product(("factors", "uneven_clusters"), steps):
        train, test = make(kind, *pair[1])
        cells = []
        for name in models:
            before, after = (
                measure(MODELS[name](random_state=0), train[:n, :d], test[:, :d], 10).gain / d
                for n, d in pair
            )
            cells.append(f"{after - before:+14.3f}")
        print(f"{kind:16}{pair[0][0]:>6} x{pair[0][1]:>4}", *cells, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=MODELS)
    parser.add_argument("--kinds", nargs="+", default=list(KINDS), choices=KINDS)
    parser.add_argument("--rows", nargs="+", type=int, default=[20, 200, 2000, 20_000])
    parser.add_argument("--columns", nargs="+", type=int, default=[4, 24, 100, 500])
    parser.add_argument("--no-jumps", action="store_true")
    options = parser.parse_args()
    sweep(options.models, options.kinds, list(product(options.rows, options.columns)))
    if not options.no_jumps:
        jumps(options.models)
