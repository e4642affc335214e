"""How often the intervals of `inspection.edges` hold the truth: ``python -m benchmarks.edges``."""

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.timing import report
from skhsn import BMp
from skhsn.inspection import edges


def sparse_ising(n: int, n_rows: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Rows from independent Gibbs chains, and W, in which a spin has about three neighbours."""
    sizes = rng.choice([-1, 1], (n, n)) * rng.uniform(0.2, 0.5, (n, n))
    W = np.triu(sizes * (rng.random((n, n)) < 3 / n), 1)
    W, b, spins = W + W.T, rng.normal(0, 0.2, n), rng.choice([-1.0, 1.0], (n_rows, n))
    for i in np.tile(np.arange(n), 60):
        spins[:, i] = np.where(rng.uniform(-1, 1, n_rows) < np.tanh(b[i] + spins @ W[i]), 1, -1)
    return spins, W


def coverage(n_rows: int, holes: float) -> None:
    rng, covered, linked = np.random.default_rng(n_rows), [], []
    for _ in range(10):
        X, W = sparse_ising(40, n_rows, rng)
        X[rng.random(X.shape) < holes] = np.nan
        found = edges(BMp(random_state=0).partial_fit(X), X)  # edges takes only its coding
        truth = W[tuple([int(name[1:]) for name in found[key]] for key in ("first", "second"))]
        covered.extend(abs(found.weight - truth) < 1.96 * found.standard_error)
        linked.extend(truth != 0)
    title = f"40 spins, {n_rows} rows, {holes:.0%} missing"
    report(f"{title}, all pairs", np.mean(covered), at_least=0.9)
    report(f"{title}, linked pairs", np.mean(covered, where=linked), at_least=0.9)


if __name__ == "__main__":
    with threadpool_limits(1):
        for case in ((200, 0), (2000, 0), (10_000, 0), (2000, 0.3)):
            coverage(*case)
