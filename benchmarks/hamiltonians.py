"""Learning known Hamiltonians from shots: ``python -m benchmarks.hamiltonians [PART ...]``."""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from benchmarks.thermal import chain_shots, dense_shots, dense_state
from benchmarks.timing import report, seconds
from skhsn import QBM
from skhsn.inspection import edges, standard_errors

N_SHOTS = 10_000
Hamiltonian = tuple[np.ndarray, np.ndarray, np.ndarray]


def spin_glass(n: int, rng: np.random.Generator) -> Hamiltonian:
    W = np.triu(rng.normal(0, 0.4, (n, n)), 1)
    return rng.normal(0, 0.3, n), W + W.T, rng.uniform(0.5, 1.5, n)


def learn(shots: tuple[np.ndarray, np.ndarray], seed: int = 0, **settings: Any) -> QBM:
    model = QBM(random_state=seed, **({"sampler": "ctqmc"} | settings))
    return model.fit(shots[0], X_transverse=shots[1])


def misses(model: QBM, truth: Hamiltonian) -> list[np.ndarray]:
    pairs = np.triu(truth[1] != 0)
    b, W, gamma = model.biases_, model.couplings_, model.transverse_fields_
    return [b - truth[0], (W - truth[1])[pairs], gamma - truth[2]]


def rms(values: Any) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def report_errors(title: str, runs: list[list[np.ndarray]]) -> None:
    _, W, gamma = (100 * rms(part) for part in zip(*runs, strict=True))
    report(f"{title}, RMS error in gamma, in hundredths", gamma, at_most=6)
    report(f"{title}, RMS error in W, in hundredths", W, at_most=5)


def all_pairs() -> None:
    rng = np.random.default_rng(0)
    for n in (8, 9, 10):
        truths = [spin_glass(n, rng) for _ in range(10)]
        fits = [learn(dense_shots(dense_state(*truth), N_SHOTS, rng)) for truth in truths]
        report_errors(f"{n} qubits", list(map(misses, fits, truths)))


def chain() -> None:
    """Disordered, and critical on average."""
    rng, runs, times, covered = np.random.default_rng(1), [], [], []
    for seed in range(5):
        bonds, gamma = rng.uniform(0.5, 1.5, 63), rng.uniform(0.5, 1.5, 64)
        W, shots = np.diag(bonds, 1) + np.diag(bonds, -1), chain_shots(bonds, gamma, N_SHOTS, rng)
        start = time.process_time()
        model = learn(shots, seed, connectivity=W != 0)
        times.append(time.process_time() - start)
        runs.append(misses(model, (np.zeros(64), W, gamma)))
        covered += _covered(model, shots, (np.zeros(64), W, gamma))
    report_errors("chain of 64", runs)
    report("chain of 64, median seconds", np.median(times), at_most=60)
    report("chain of 64, coverage", np.concatenate(covered).mean(), at_least=0.9, at_most=0.98)


def coverage() -> None:
    rng, runs = np.random.default_rng(2), []
    for truth in [spin_glass(8, rng) for _ in range(10)]:
        state = dense_state(*truth)
        for _ in range(10):
            shots = dense_shots(state, N_SHOTS, rng)
            runs.append(_covered(learn(shots, len(runs)), shots, truth))
    for name, part in zip(("b", "W", "gamma"), zip(*runs, strict=True), strict=True):
        report(f"8 qubits, coverage of {name}", np.mean(part), at_least=0.9, at_most=0.98)


def _covered(model: QBM, shots: tuple, truth: Hamiltonian) -> list[np.ndarray]:
    found = standard_errors(model, *shots)
    errors = found.b, found.W[np.triu(truth[1] != 0)], found.gamma
    return [abs(a) < 1.96 * b for a, b in zip(misses(model, truth), errors, strict=True)]


def alternatives() -> None:
    """RMS errors of other ways to fit the same shots."""
    rng, errors = np.random.default_rng(3), {}
    for truth in [spin_glass(8, rng) for _ in range(5)]:
        shots = dense_shots(dense_state(*truth), N_SHOTS, rng)
        fits = {
            "both bases, ctqmc": learn(shots),
            "both bases, 5 slices": learn(shots, sampler="trotter"),
            "both bases, 16 slices": learn(shots, sampler="trotter", n_slices=16),
            "Z basis alone, ctqmc": QBM(sampler="ctqmc", random_state=0).fit(shots[0]),
            "classical twin": QBM(quantum=False, random_state=0).fit(shots[0]),
        }
        for name, model in fits.items():
            errors.setdefault(name, []).append(misses(model, truth))
        found = edges(fits["classical twin"], shots[0])
        i, j = ([int(name[1:]) for name in names] for names in (found.first, found.second))
        errors.setdefault("pseudolikelihood", []).append([0, found.weight - truth[1][i, j], np.nan])
    for name, runs in errors.items():
        _, W, gamma = map(rms, zip(*runs, strict=True))
        print(f"{name}: gamma {gamma:.3f}, W {W:.3f}")


class _Reached(Exception):
    """The peer's error has come down to ours."""


def qbmkit() -> None:
    """The peer gets the same moments, and is stopped as soon as its error is within 5% of ours or
    of its own optimum's, which favours it: a user does not know the truth."""
    rng, times = np.random.default_rng(4), {}
    for truth in [spin_glass(8, rng) for _ in range(3)]:
        shots = dense_shots(dense_state(*truth), N_SHOTS, rng)
        ours = seconds(lambda shots=shots: learn(shots))
        exact = learn(shots, sampler="exact", n_slices=None, alpha=0)
        goal = 1.05 * max(rms(np.concatenate(misses(m, truth))) for m in (learn(shots), exact))
        times.setdefault("skhsn", []).append(ours)
        for name, run in _peers(shots, truth, goal).items():
            times.setdefault(name, []).append(seconds(run, 1))
    ours = np.mean(times.pop("skhsn"))
    print(f"skhsn: {ours:.3f} s")
    for name, theirs in times.items():
        report(f"gain over {name} ({np.mean(theirs):.2f} s)", np.mean(theirs) / ours, at_least=20)


def _peers(shots: tuple, truth: Hamiltonian, goal: float) -> dict[str, Callable[[], None]]:
    import qbm

    i, j = np.triu_indices(8, 1)
    target = -np.concatenate([truth[0], truth[2], truth[1][i, j]])  # its state is exp(-theta.G)

    def check(theta: np.ndarray) -> None:
        if rms(theta - target) <= goal:
            raise _Reached

    def solver(optimiser: Any, max_steps: int = 0) -> Callable[[], None]:
        def run() -> None:
            z, x = shots
            moments = np.concatenate([z.mean(0), x.mean(0), (z[:, i] * z[:, j]).mean(0)])
            peer = qbm.FullyVisibleQBM(n=8, connectivity="all")
            peer.theta = np.zeros(len(target))

            def loss(theta: np.ndarray) -> tuple[float, np.ndarray, Any]:
                check(theta)
                peer.theta = theta
                state = peer.state()
                value = theta @ moments + state.log_partition()
                return value, moments - state.generator_expectations(), state

            try:
                if optimiser is None:
                    minimize(lambda t: loss(t)[:2], peer.theta, jac=True, method="L-BFGS-B")
                else:
                    for _ in range(max_steps):
                        peer.theta = optimiser.step(peer.theta, *loss(peer.theta)[1:])
            except _Reached:
                return
            raise RuntimeError(f"{type(optimiser).__name__} never reached our error.")

        return run

    return {
        "qbmkit's Adam": solver(qbm.optim.Adam(lr=0.1), 200),
        # At a rate of 0.8 or more it fails on some of these states.
        "qbmkit's natural gradient": solver(qbm.optim.NaturalGradient(lr=0.5), 16),
        "scipy's L-BFGS on qbmkit's states": solver(None),
    }


PARTS = {part.__name__: part for part in (all_pairs, chain, coverage, alternatives, qbmkit)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    with threadpool_limits(1):
        for name in parser.parse_args().parts or PARTS:
            PARTS[name]()
