"""The samplers' speed against dwave-samplers and openjij: ``python -m benchmarks.samplers``.

Times are CPU time on one core, with set-up and without compilation. Both sides average their
moments over imaginary time, and a peer is not charged for turning its world-lines into moments.
Each side runs at its own best number of sweeps, with as many reads as the error then needs.
A peer gives one world-line per read, while skhsn also averages over the last half of its sweeps.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.peers import CONTINUOUS_PEERS, N_SLICES, TROTTER_PEERS, Peer
from benchmarks.timing import report
from skhsn import TransverseIsing
from skhsn.samplers import CTQMCSampler, ExactSampler, TrotterSampler

GAMMA = 1.0  # the peers take one transverse field for all qubits
SWEEPS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)
N_PILOTS = 6

# (n_reads, n_sweeps, seed) -> (seconds, z and zz in one flat array)
Estimator = Callable[[int, int, int], tuple[float, np.ndarray]]


class Timing(NamedTuple):
    seconds: float
    n_reads: int
    n_sweeps: int
    error: float

    def __str__(self) -> str:
        work = f"{self.n_reads} reads x {self.n_sweeps} sweeps"
        return f"{1e3 * self.seconds:9.2f} ms  {work}, RMS error {self.error:.4f}"


def make_ising(n_qubits: int, n_slices: int | None, batch: tuple[int, ...] = ()) -> TransverseIsing:
    """Fully connected, with fields from b and from the neighbours of about 0.5 and 1."""
    rng = np.random.default_rng(n_qubits)
    W = np.triu(rng.normal(0, n_qubits**-0.5, (*batch, n_qubits, n_qubits)), 1)
    b = rng.normal(0, 0.5, (*batch, n_qubits))
    return TransverseIsing(b, W + W.swapaxes(-1, -2), GAMMA, n_slices)


def flat(z: np.ndarray, zz: np.ndarray) -> np.ndarray:
    return np.concatenate([z, zz[..., *np.triu_indices(z.shape[-1], 1)]], axis=-1).ravel()


def ours(ising: TransverseIsing) -> Estimator:
    kind = CTQMCSampler if ising.n_slices is None else TrotterSampler

    def estimate(n_reads: int, n_sweeps: int, seed: int) -> tuple[float, np.ndarray]:
        start = time.process_time()
        z, zz, _ = kind(n_reads, n_sweeps).moments(ising, random_state=seed)
        return time.process_time() - start, flat(z, zz)

    estimate(16, 2, 0)  # compile
    return estimate


def theirs(peer: Peer, ising: TransverseIsing) -> Estimator:
    n = ising.n_qubits
    machines = list(zip(ising.b.reshape(-1, n), ising.W.reshape(-1, n, n), strict=True))

    def estimate(n_reads: int, n_sweeps: int, seed: int) -> tuple[float, np.ndarray]:
        start = time.process_time()
        results = [
            peer(b, W, GAMMA, n_reads, n_sweeps, seed * len(machines) + index)
            for index, (b, W) in enumerate(machines)
        ]
        seconds = time.process_time() - start
        spins = np.array([world_lines().reshape(-1, n) for world_lines in results], np.float32)
        return seconds, flat(spins.mean(axis=1), spins.swapaxes(1, 2) @ spins / spins.shape[1])

    return estimate


def reference(ising: TransverseIsing) -> np.ndarray:
    """Exact moments, or beyond their range a long run, which the peers must then converge to."""
    if ising.n_qubits > 8:
        return ours(ising)(40_000, 64, 10**6)[1]
    return flat(*ExactSampler().moments(ising)[:2])


def split_error(runs: list[np.ndarray], truth: np.ndarray) -> tuple[float, float]:
    """The mean squared error of one run, as (squared bias, variance)."""
    variance = np.var(runs, axis=0, ddof=1).mean()
    return max(0, np.square(np.mean(runs, axis=0) - truth).mean() - variance / len(runs)), variance


def time_to_error(
    estimate: Estimator, truth: np.ndarray, target: float, to_beat: float = np.inf
) -> Timing | None:
    """Time the cheapest call whose expected RMS error is `target`; None if it cannot win.

    Pilot runs split the squared error at each sweep count into a bias and a variance that falls
    with the reads, which gives the reads needed. Fresh seeds then time and check the winner.
    """
    pilot_reads = round(max(0.02, 10 / len(truth)) / target**2) + 24
    plan = None
    for n_sweeps in SWEEPS:
        pilots = []
        for seed in range(N_PILOTS):
            pilots.append(estimate(pilot_reads, n_sweeps, seed))
            if seed > 0:
                squared_bias, variance = split_error([run for _, run in pilots], truth)
                if squared_bias > 2 * target**2 + variance / len(pilots):
                    break
        seconds_per_read = min(seconds for seconds, _ in pilots) / pilot_reads
        if squared_bias < target**2:
            n_reads = int(np.ceil(pilot_reads * variance / (target**2 - squared_bias)))
            if n_reads * seconds_per_read < to_beat:
                to_beat, plan = n_reads * seconds_per_read, (n_reads, n_sweeps)
        if seconds_per_read * pilot_reads * variance / target**2 > 1.1 * to_beat:
            break  # too slow even without bias
    return plan and run_plan(estimate, truth, *plan, n_repeats=int(np.clip(1 / to_beat, 1, 20)))


def run_plan(
    estimate: Estimator, truth: np.ndarray, n_reads: int, n_sweeps: int, n_repeats: int
) -> Timing:
    runs = [estimate(n_reads, n_sweeps, N_PILOTS + repeat) for repeat in range(n_repeats)]
    error = np.sqrt(np.mean([np.square(moments - truth) for _, moments in runs]))
    return Timing(min(seconds for seconds, _ in runs), n_reads, n_sweeps, error)


def own_time_to_error(ising: TransverseIsing, truth: np.ndarray, target: float) -> Timing:
    """A lucky pilot may flatter a peer, but our reads grow until the error is really reached."""
    estimate = ours(ising)
    timing = time_to_error(estimate, truth, target)
    for _ in range(10):
        if timing is None:
            break
        if timing.error <= target:
            return timing
        n_reads = int(1.05 * timing.n_reads * (timing.error / target) ** 2) + 1
        timing = run_plan(estimate, truth, n_reads, timing.n_sweeps, n_repeats=10)
    raise RuntimeError(f"skhsn did not reach an RMS error of {target}.")


def compare_time_to_error(ising: TransverseIsing, error: float, target: float) -> None:
    truth = reference(ising)
    peers = CONTINUOUS_PEERS if ising.n_slices is None else TROTTER_PEERS
    own = own_time_to_error(ising, truth, error)
    timings, fastest = {"skhsn": own}, np.inf
    for name, peer in peers.items():
        timing = timings[name] = time_to_error(theirs(peer, ising), truth, error, fastest)
        fastest = min(fastest, timing.seconds if timing else np.inf)
    if fastest == np.inf:
        raise RuntimeError(f"No peer reached an RMS error of {error}.")
    name = "ctqmc" if ising.n_slices is None else "trotter"
    size = " x ".join(map(str, ising.b.shape))
    report(f"{name}, {size} qubits, time to RMS error {error}", fastest / own.seconds, target)
    for name, timing in timings.items():
        print(f"    {name:15}{timing or 'slower'}")


def compare_update_rate(n_qubits: int, target: float) -> None:
    """A peer's sweep over the slices of a qubit counts as one world-line update."""
    ising, n_reads, n_sweeps = make_ising(n_qubits, N_SLICES), 1000, 100

    def draw(n_reads: int, n_sweeps: int, seed: int) -> tuple[float, np.ndarray]:
        start = time.process_time()
        spins = TrotterSampler(n_sweeps=n_sweeps).sample(ising, n_reads, random_state=seed)
        return time.process_time() - start, spins

    runs = {"skhsn": draw} | {name: theirs(peer, ising) for name, peer in TROTTER_PEERS.items()}
    rates = {
        name: n_reads * n_sweeps * n_qubits / min(run(n_reads, n_sweeps, s)[0] for s in range(3))
        for name, run in runs.items()
    }
    ratio = rates["skhsn"] / max(rates[name] for name in TROTTER_PEERS)
    report(f"trotter, {n_qubits} qubits, world-line updates per second", ratio, target)
    for name, rate in rates.items():
        print(f"    {name:15}{rate / 1e6:9.1f} million")


def compare_threads(n_slices: int | None, target: float) -> None:
    """Wall time, so this one needs two idle cores."""
    ising, seconds, samples = make_ising(64, n_slices), {1: np.inf, 2: np.inf}, {}
    kind = CTQMCSampler if n_slices is None else TrotterSampler
    for n_jobs in (1, 2) * 3:
        start = time.perf_counter()
        samples[n_jobs] = kind(n_jobs=n_jobs).sample(ising, 4000, random_state=0)
        seconds[n_jobs] = min(seconds[n_jobs], time.perf_counter() - start)
    np.testing.assert_array_equal(samples[1], samples[2])
    report(f"{kind.__name__}, 64 qubits, n_jobs=2, same samples", seconds[1] / seconds[2], target)


def main() -> None:
    for n_qubits in (8, 16):
        compare_update_rate(n_qubits, target=15)
    for n_qubits, target in ((8, 100), (16, 100), (64, 30)):
        compare_time_to_error(make_ising(n_qubits, N_SLICES), 0.01, target)
    compare_time_to_error(make_ising(8, N_SLICES, batch=(256,)), 0.05, target=100)
    for n_qubits in (8, 16, 64):
        compare_time_to_error(make_ising(n_qubits, None), 0.01, target=3)
    for n_slices in (N_SLICES, None):
        compare_threads(n_slices, target=1.6)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
