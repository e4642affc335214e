"""Effective sample size and error of AuxSampler's anchors, on fully connected machines.

    python -m benchmarks.auxiliary

b ~ N(0, 1), W has standard deviation 0.5, gamma ~ U(0.5, 2) and the clamp is uniform. Each figure
is a median over ten machines of 1000 reads. The exit status is 1 if a target is missed.
"""

import argparse
import sys
from itertools import product

import numpy as np

from skhsn import TransverseIsing
from skhsn.ising import Moments
from skhsn.samplers import AuxSampler

MIN_ESS = {8: 0.9, 16: 0.75}
MAX_ERRORS = (0.03, 0.06)  # RMS of the moments in b and W, and in gamma
N_MACHINES = 10


def random_problem(n_qubits: int, n_slices: int, seed: int) -> tuple[TransverseIsing, np.ndarray]:
    rng = np.random.default_rng(seed)
    W = np.triu(rng.normal(0, 0.5, (n_qubits, n_qubits)), 1)
    b, gamma = rng.normal(0, 1, n_qubits), rng.uniform(0.5, 2, n_qubits)
    return TransverseIsing(b, W + W.T, gamma, n_slices), rng.choice([-1, 1], n_qubits)


def to_moments(ising: TransverseIsing, z: np.ndarray, zz: np.ndarray, kinks: np.ndarray) -> Moments:
    t = np.tanh(ising.gamma / ising.n_slices)
    return Moments(z, zz - np.diag(zz.diagonal()), t + kinks * (1 / t - t) / ising.n_slices)


def exact_moments(ising: TransverseIsing, clamp: np.ndarray, one_interval: bool) -> Moments:
    """Forward and backward sums. A line is unflipped, flipped or (if restricted) finished."""
    n, n_slices = ising.n_qubits, ising.n_slices
    changes = np.eye(3, k=1) if one_interval else 1 - np.eye(2)
    size = len(changes)
    state = np.indices((size,) * n).reshape(n, -1).T
    spins = np.where(state == 1, -1.0, 1.0) * clamp
    weight = np.exp((spins @ ising.b + ((spins @ ising.W) * spins).sum(1) / 2) / n_slices)

    def step(vector: np.ndarray, t: np.ndarray, moves: np.ndarray) -> np.ndarray:
        for value in t:  # each pass acts on the leading qubit and makes it the last
            vector = vector.reshape(size, -1).T @ (np.eye(size) + value * moves)
        return vector.ravel()

    def forward(t: np.ndarray) -> list[np.ndarray]:
        vectors = [weight * (state == 0).all(1)]
        for _ in range(n_slices):
            vectors.append(step(vectors[-1], t, changes) * weight)
        return vectors

    t, ends = np.tanh(ising.gamma / n_slices), (state != 1).all(1)
    later, p = ends.astype(float), np.zeros(len(state))
    for earlier in forward(t)[:0:-1]:
        p += earlier * later / (earlier @ later) / n_slices
        later = step(later * weight, t, changes.T)
    # The mean number of kinks is the slope of the log-trace in log t.
    traces = [forward(t * np.exp(1e-6 * shift))[-1] @ ends for shift in np.eye(n + 1, n)]
    kinks = np.log(traces[:-1] / traces[-1]) / 1e-6
    return to_moments(ising, p @ spins, (spins.T * p) @ spins, kinks)


def heat_bath_moments(ising: TransverseIsing, clamp: np.ndarray, n_chains: int = 1000) -> Moments:
    """Lines of one interval (u, v], redrawn in turn: where 3**n states are too many to sum."""
    n, n_slices, n_burned, n_kept = ising.n_qubits, ising.n_slices, 30, 60
    rng, slices = np.random.default_rng(0), np.arange(n_slices)
    t = np.tanh(ising.gamma / n_slices)
    spins = np.tile(clamp[:, None, None].astype(float), (1, n_chains, n_slices))

    def draw(weights: np.ndarray) -> np.ndarray:
        total = weights.cumsum(1)
        return (total < total[:, -1:] * rng.random((n_chains, 1))).sum(1, keepdims=True)

    z, zz, kinks = np.zeros(n), np.zeros((n, n)), np.zeros(n)
    for sweep in range(n_burned + n_kept):
        for i in range(n):
            field = -2 * clamp[i] * (ising.b[i] + np.tensordot(ising.W[i], spins, 1)) / n_slices
            growth = np.exp(field.cumsum(1))
            ending = t[i] ** 2 * (growth * (1 / growth).cumsum(1) - 1)
            ending[:, 0] = 1  # the flat line
            v = draw(ending)
            u = draw((slices < v) / growth)
            spins[i] = np.where((u < slices) & (slices <= v), -clamp[i], clamp[i])
            kinks[i] += 2 * np.mean(v > 0) * (sweep >= n_burned)
        if sweep >= n_burned:
            flat = spins.reshape(n, -1)
            z, zz = z + flat.mean(1), zz + flat @ flat.T / flat.shape[1]
    return to_moments(ising, z / n_kept, zz / n_kept, kinks / n_kept)


def measure(sampler: AuxSampler, n_qubits: int, n_slices: int, seed: int) -> list[float]:
    """Acceptance rate, ESS without and with the bridge, and the two RMS errors."""
    ising, clamp = random_problem(n_qubits, n_slices, seed)
    if sampler.n_groups and n_qubits > 8:
        reference = heat_bath_moments(ising, clamp)
    else:
        reference = exact_moments(ising, clamp, one_interval=bool(sampler.n_groups))
    z, zz, x = sampler.moments(ising, clamp, seed).minus(reference)
    errors = (np.r_[z, zz[np.triu_indices(n_qubits, 1)]], x)
    unbridged = AuxSampler(**{**sampler.get_params(), "n_bridge_steps": 0})
    without, bridged = (each.diagnose(ising, clamp, seed) for each in (unbridged, sampler))
    return [
        bridged["acceptance_rate"],
        without["effective_sample_size"],
        bridged["effective_sample_size"],
        *(np.sqrt(np.mean(error**2)) for error in errors),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--neal", action="store_true", help="read the anchors with neal")
    annealer = "neal" if parser.parse_args().neal else None
    print("n_groups  N   T  accepted  ESS, no bridge  ESS (worst)  RMS b,W  RMS gamma  targets")
    n_missed = 0
    for n_groups, n_qubits, n_slices in product((None, 1), MIN_ESS, (5, 8, 64)):
        sampler = AuxSampler(1000, n_groups=n_groups, annealer=annealer)
        rows = np.array([measure(sampler, n_qubits, n_slices, seed) for seed in range(N_MACHINES)])
        accepted, unbridged, ess, *errors = np.median(rows, axis=0)
        met = ess >= MIN_ESS[n_qubits] and np.less_equal(errors, MAX_ERRORS).all()
        n_missed += not met
        print(
            f"{n_groups!s:>8} {n_qubits:2} {n_slices:3} {accepted:9.2f} {unbridged:15.2f} "
            f"{ess:5.2f} ({rows[:, 2].min():.2f}) {errors[0]:8.3f} {errors[1]:10.3f}  "
            f"{'met' if met else 'MISSED'}",
            flush=True,
        )
    return int(n_missed > 0)


if __name__ == "__main__":
    sys.exit(main())
