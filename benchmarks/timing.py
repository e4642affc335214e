"""Tables and clocks for the speed benchmarks."""

import time
from collections.abc import Callable

import numpy as np


def make_table(n_rows: int, n_columns: int, binary: bool = True) -> np.ndarray:
    """Three hidden factors, noise that neighbouring columns share, and noise of their own."""
    rng = np.random.default_rng(n_columns)
    loadings, local = rng.normal(0, 0.6, (3, n_columns)), rng.normal(size=(n_rows, n_columns + 1))
    table = rng.normal(size=(n_rows, 3)) @ loadings + local[:, 1:] + 0.7 * local[:, :-1]
    return (table > 0).astype(np.int8) if binary else table


def seconds(call: Callable[[], object], repeats: int = 3, clock=time.process_time) -> float:
    """The best of several runs. With more than one, compilation is left out."""
    best = np.inf
    for _ in range(repeats):
        start = clock()
        call()
        best = min(best, clock() - start)
    return best


def report(title: str, ratio: float, at_least: float = 0, at_most: float = np.inf) -> None:
    target = f"at least {at_least:g}" if at_least else f"at most {at_most:g}"
    verdict = "met" if at_least <= ratio <= at_most else "MISSED"
    print(f"{title}: {ratio:.2f} ({target}, {verdict})", flush=True)
