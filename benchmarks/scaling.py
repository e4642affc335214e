"""Time and peak memory of everything that users call: ``python -m benchmarks.scaling``.

A fit here is one epoch. Scoring methods get up to `--scored` of the rows, as their cost per row is
constant. Memory is what Python and NumPy allocate, beyond the table itself.
"""

import argparse
import resource
import time
import tracemalloc
from functools import partial
from itertools import product

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

import skhsn
from benchmarks.samplers import make_ising
from benchmarks.timing import make_table
from skhsn import samplers

BINARY = (skhsn.BMp, skhsn.QBMp, skhsn.QBMh, skhsn.QBM, skhsn.HSN)
CONTINUOUS = (skhsn.VAE, skhsn.DVAE, skhsn.QVAE, skhsn.QVAEh)
METHODS = ("fit", "score", "log_likelihood", "sample", "transform", "impute")
SAMPLERS = (samplers.TrotterSampler, samplers.CTQMCSampler, samplers.AuxSampler)


def measure(call) -> str:
    tracemalloc.start()
    start = time.process_time()
    call()
    elapsed, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{elapsed:8.3f} s {peak / 1e6:4.0f} MB"


def calls(cls, n_rows: int, width: int, n_scored: int) -> dict:
    X = make_table(n_rows, width, binary=cls in BINARY)
    scored, labels = X[:n_scored], X[:, :3] > 0
    if cls is skhsn.MahalanobisKernelClassifier:
        model, y = cls(), labels[:, 0]
        return {
            "fit": partial(model.fit, X, y),
            "score": partial(model.score, scored, y[:n_scored]),
        }
    model = cls(max_iter=1, random_state=0)
    if cls is skhsn.ConditionalHSN:
        return {
            "fit": partial(model.fit, X, labels),
            "score": partial(model.score, scored, labels[:n_scored]),
            "sample": partial(model.sample, scored),
        }
    holed = np.where(np.random.default_rng(0).random(scored.shape) < 0.1, np.nan, scored)
    arguments = {"fit": X, "sample": len(scored), "impute": holed}
    return {name: partial(getattr(model, name), arguments.get(name, scored)) for name in METHODS}


def estimators(options: argparse.Namespace) -> None:
    print(f"{'':28}{'rows':>7}{'columns':>8}", *(f"{name:>18}" for name in METHODS))
    for cls in (*BINARY, *CONTINUOUS, skhsn.ConditionalHSN, skhsn.MahalanobisKernelClassifier):
        for call in calls(cls, 20, 16, 20).values():
            call()  # loads the kernels
        for width, n_rows in product(options.columns, options.rows):
            own = calls(cls, n_rows, width, options.scored)
            cells = (measure(own[name]) if name in own else " " * 18 for name in METHODS)
            print(f"{cls.__name__:28}{n_rows:7}{width:8}", *cells, flush=True)


def moments(options: argparse.Namespace) -> None:
    print("clamped moments from 100 reads")
    kinds = (*SAMPLERS, samplers.AnnealerSampler, samplers.ExactSampler)
    for kind, width in product(kinds, options.columns):
        is_exact = kind is samplers.ExactSampler
        if not (is_exact and width > 12):
            ising = make_ising(width, None if kind is samplers.CTQMCSampler else 5)
            sampler = kind() if is_exact else kind(n_reads=100)
            call = partial(sampler.moments, ising, np.resize([1, -1], width), random_state=0)
            call()
            print(f"{kind.__name__:35}{width:8}", measure(call), flush=True)


def extremes(_: argparse.Namespace) -> None:
    band = sum(sparse.eye_array(5000, k=k) for k in (1, 2, 3))
    cases = {
        "1,000 x 1,000, all pairs": (make_table(1000, 1000), {"max_iter": 10}),
        "1,000 x 5,000, 15,000 pairs": (
            make_table(1000, 5000),
            {"max_iter": 10, "connectivity": band},
        ),
        "1,000,000 x 16": (make_table(10**6, 16), {}),
    }
    for title, (X, params) in cases.items():
        model = skhsn.QBMp(random_state=0, **params)
        fit, score = measure(partial(model.fit, X)), measure(partial(model.score, X[:100]))
        print(f"QBMp, {title:30} fit {fit}   score of 100 rows {score}", flush=True)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"peak of the whole process: {peak / 1e3:.0f} MB")


PARTS = {part.__name__: part for part in (extremes, estimators, moments)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--columns", type=int, nargs="+", default=[8, 16, 64, 256])
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 100_000])
    parser.add_argument("--scored", type=int, default=200)
    options = parser.parse_args()
    with threadpool_limits(1):
        for name in options.parts or PARTS:
            PARTS[name](options)
