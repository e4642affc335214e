"""The estimators' speed as ratios within one run: ``python -m benchmarks.ratios [PART ...]``."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from functools import partial

import numpy as np
from sklearn.neural_network import MLPRegressor
from threadpoolctl import threadpool_limits

from benchmarks.timing import make_table, report, seconds
from skhsn import QBM, BMp, QBMh, QBMp, QVAEh, TransverseIsing
from skhsn.datasets import make_prototypes
from skhsn.ising import Problems
from skhsn.samplers import ExactSampler

MODELS = (BMp, QBMp, QBMh, QVAEh)


def small_fits() -> None:
    X, held_out = make_table(200, 8)[:100], make_table(200, 8)[100:]
    mlp = MLPRegressor(hidden_layer_sizes=(20, 20), max_iter=1000, n_iter_no_change=1000)
    with warnings.catch_warnings(action="ignore"):
        peer = seconds(lambda: mlp.fit(X.astype(float), X), 5)
    print(f"MLPRegressor, 1,000 epochs on 100 x 8: {peer:.3f} s")
    for cls in MODELS:
        table = np.split(make_table(200, 8, binary=False), 2) if cls is QVAEh else (X, held_out)

        def fit(sampler: str = "trotter", cls=cls, table=table):
            return cls(sampler=sampler, random_state=0).fit(table[0])

        ours = seconds(lambda fit=fit, table=table: fit().score(table[1]), 5)
        report(f"{cls.__name__} fit and score ({ours:.3f} s) over that", ours / peer, at_most=1.5)
        trotter = seconds(fit)
        for sampler, limit in (("ctqmc", 5), ("aux", 8), ("neal", 40)):
            ratio = seconds(partial(fit, sampler), 2) / trotter
            report(f"    fit with {sampler} over trotter", ratio, at_most=limit)


def steps() -> None:
    """The difference of two passes leaves out what a call does only once."""
    for width in (8, 16, 32, 64):
        X, cost = make_table(1024, width), {}
        for cls in (BMp, QBMp):
            model = cls(random_state=0).partial_fit(X)
            weights = (np.full(len(X), count) for count in (1, 41))
            short, long = (seconds(partial(model.partial_fit, X, sample_weight=w)) for w in weights)
            cost[cls] = long - short
        report(f"QBMp step over BMp step, {width} columns", cost[QBMp] / cost[BMp], at_most=2)


def threads() -> None:
    """Wall time, so this needs two idle cores."""
    X = make_table(2000, 64)
    model = QBMp(max_iter=20, random_state=0).fit(X)
    calls = {"sample": partial(model.sample, 100_000), "score": partial(model.score, X[:1000])}
    calls["fit"] = partial(model.fit, X)
    for name, call in calls.items():
        times = []
        for n_jobs in (1, 2):
            model.set_params(n_jobs=n_jobs)
            times.append(seconds(call, clock=time.perf_counter))
        report(f"QBMp {name}, 64 columns, gain from n_jobs=2", times[0] / times[1], at_least=1.6)


def rows() -> None:
    for cls in (QBMp, QVAEh):
        figures = []
        for n_rows in (10_000, 100_000):
            X = make_table(n_rows, 24, binary=cls is not QVAEh)
            model = cls(max_iter=1, score_effort=0.125, random_state=0)
            times = [seconds(partial(call, X), 2) for call in (model.partial_fit, model.score)]
            tracemalloc.start()
            model.score(X)
            figures.append([*times, tracemalloc.get_traced_memory()[1]])
            tracemalloc.stop()
        epoch, score, _ = np.divide(*figures[::-1])
        report(f"{cls.__name__}, ten times the rows: epoch", epoch, at_most=12)
        report(f"{cls.__name__}, ten times the rows: score", score, at_most=12)
        peaks = " and ".join(f"{row[2] / 1e6:.0f}" for row in figures)
        print(f"    peak memory of score: {peaks} MB; the larger table has {X.nbytes / 1e6:.0f} MB")


def start_up() -> None:
    def run(code: str, repeats: int, **environment: str) -> float:
        command, env = [sys.executable, "-c", code], os.environ | environment
        return seconds(partial(subprocess.run, command, env=env, check=True), repeats, time.time)

    ratio = run("import skhsn", 5) / run("import sklearn.mixture", 5)
    report("import skhsn over import sklearn.mixture", ratio, at_most=1.5)
    fit = "import skhsn; X = skhsn.datasets.make_prototypes(100); skhsn.QBMh().fit(X).score(X)"
    with tempfile.TemporaryDirectory() as cache:
        first, later = (run(fit, 1, NUMBA_CACHE_DIR=cache) for _ in range(2))
        report("seconds that the first ever fit adds", first - later, at_most=15)
        before = sum(len(files) for *_, files in os.walk(cache))
        run(fit.replace("(100)", "(100).astype('float32', order='F')"), 1, NUMBA_CACHE_DIR=cache)
        added = sum(len(files) for *_, files in os.walk(cache)) - before
        report("kernels compiled for float32, Fortran-ordered input", added, at_most=0)


def qbmkit() -> None:
    import qbm

    X, held_out = np.split(make_prototypes(5100, random_state=0), [100])
    index, test_index = ((1 - rows.astype(int)) @ 2 ** np.arange(8)[::-1] for rows in (X, held_out))
    loss = qbm.losses.NLL(np.bincount(index, minlength=256) / len(X))
    peer = qbm.FullyVisibleQBM(n=8, connectivity="all")
    peer.theta = np.random.default_rng(0).normal(0, 0.05, peer.n_params)
    theirs = seconds(lambda: qbm.fit(peer, loss, qbm.optim.Adam(lr=0.1), steps=50), 1)
    model = QBM(sampler="ctqmc", random_state=0)
    report("QBM fit, gain over qbmkit", theirs / seconds(lambda: model.fit(X)), at_least=50)
    scores = model.log_likelihood(held_out).mean(), np.log(peer.probabilities()[test_index]).mean()
    print("    held-out log-likelihood: skhsn {:.3f}, qbmkit {:.3f}".format(*scores))

    ising = TransverseIsing(model.biases_, model.couplings_, model.transverse_fields_).to_batch()
    problems = Problems(np.zeros(100, int), (2 * X - 1).astype(np.int8), np.full(100, 0.01))
    context = ExactSampler().open(np.random.default_rng(0), training=True)
    ours = seconds(lambda: context.contrast(ising, problems))
    gain = seconds(lambda: loss.grad(peer.state())) / ours
    report("exact gradient at 8 qubits, gain over qbmkit", gain, at_least=20)


PARTS = {part.__name__: part for part in (small_fits, steps, threads, rows, start_up, qbmkit)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    with threadpool_limits(1):
        for name in parser.parse_args().parts or PARTS:
            PARTS[name]()
