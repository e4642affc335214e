"""log Z of every machine in a batch, from both sides, and how long an anneal it takes.

The gap between a forward and a reverse anneal is about the variance of either's log weight, and
falls as 1 / steps. So a given number of sweeps buys the same noise however it is divided among
chains, and the least bias if the anneals are long enough to agree.
"""

import numpy as np

from skhsn._numerics import noise
from skhsn._numerics.logs import log_sum_exp
from skhsn.ising.batch import IsingBatch
from skhsn.ising.estimates import Annealer, Runs, Steps
from skhsn.ising.pieces import ChainFactory

# At an effort of 1. Each trades the time that a model costs once against error that rows share.
_GAP = 0.35  # nats between the two sides of one anneal
_MIN_STEPS, _MAX_STEPS = 12, 256
_CLAMPED_VARIANCE = 0.03  # of the log weight of one anneal under a complete clamp
_PILOT_CHAINS = 64


def guess_steps(ising: IsingBatch) -> int:
    """Without a run: more where the couplings' energy varies more."""
    graph, variance = ising.graph, 1 - ising.centre**2
    squares = (ising.couplings**2).mean(axis=0)
    spread = np.sqrt(squares @ (variance[graph.first] * variance[graph.second]))
    return int(min(_MIN_STEPS + 8 * np.nan_to_num(spread), _MAX_STEPS))


def measure_steps(factory: ChainFactory, effort: float) -> Steps:
    """Lengthen the anneals of a few chains until their two sides agree."""
    ising, scale = factory.ising, effort**0.5
    machine = np.arange(_PILOT_CHAINS) % ising.n_machines
    runs = Runs.free(ising, machine, _seeds(1, _PILOT_CHAINS))
    most = max(2, round(_MAX_STEPS * scale))
    n_steps, enough = 0, max(2, round(_MIN_STEPS * scale))
    while enough > 4 * n_steps:  # the rule of 1 / steps is trusted only so far
        n_steps = max(enough // 2, _MIN_STEPS)
        gap = np.diff(Annealer(factory, Steps(n_steps, 0)).round_trips(runs)).mean()
        enough = int(np.clip(np.nan_to_num(n_steps * gap * scale / _GAP), enough, most))
    if ising.n_slices == 1:
        return Steps(enough, 0)
    hasty = Annealer(factory, Steps(_MIN_STEPS, 2))
    typical = Runs(machine, hasty.draw(runs), _seeds(2, _PILOT_CHAINS))
    variance = np.nan_to_num(np.diff(hasty.round_trips(typical)).mean())
    return Steps(enough, int(np.clip(np.ceil(2 * variance * scale / _CLAMPED_VARIANCE), 1, enough)))


def log_partition_bounds(annealer: Annealer, n_sweeps: float) -> tuple[np.ndarray, np.ndarray]:
    """An estimate of each log Z that errs low, and one that errs high, from about `n_sweeps`."""
    n_machines = annealer.factory.ising.n_machines
    count = max(1, round(n_sweeps / (2 * annealer.steps.free * n_machines)))
    forward, reverse = _round_trips(annealer, count)
    low, high = log_sum_exp(forward, 1) - np.log(count), np.log(count) - log_sum_exp(-reverse, 1)
    # The reverse side is only as good as its starts. Where it comes out lower, they fell short.
    high += max(0, (low - high).mean())
    # Every row shares the mean error, so each side stands back by its standard error.
    error = np.sqrt(max(0, (reverse - forward).mean()) / forward.size)
    return low - error, high + error


def log_partition_midpoint(annealer: Annealer, count: int, seed: int = 0) -> np.ndarray:
    """Halfway between the sides of `count` chains: the steadiest for little work, but no bound."""
    return _round_trips(annealer, count, seed).mean(axis=(0, 2))


def _round_trips(annealer: Annealer, count: int, seed: int = 0) -> np.ndarray:
    """Of shape (2, n_machines, count)."""
    ising = annealer.factory.ising
    machine = np.arange(ising.n_machines).repeat(count)
    runs = Runs.free(ising, machine, _seeds(seed, len(machine)))
    return annealer.round_trips(runs).T.reshape(2, ising.n_machines, count)


def _seeds(stream: int, count: int) -> np.ndarray:
    return noise.spawn(noise.salted(np.zeros(1, np.uint64), stream), count)[0]
