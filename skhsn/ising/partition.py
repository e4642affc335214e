"""log Z of every machine in a batch, from both sides, and how long an anneal it takes.

The gap between a forward and a reverse anneal is about the variance of either's log weight, and
falls as 1 / steps. So a given number of sweeps buys the same noise however it is divided among
chains, and the least bias if the anneals are long enough to agree.
"""

import math

import numpy as np

from skhsn._numerics import noise
from skhsn.ising.batch import IsingBatch
from skhsn.ising.estimates import Annealer, Runs, Steps
from skhsn.ising.moves import find_wells
from skhsn.ising.pieces import ChainFactory

# At an effort of 1. Each trades the time that a model costs once against error that rows share.
_GAP = 0.35  # nats between the two sides of one anneal
_MIN_STEPS, _MAX_STEPS = 12, 256
_CLAMPED_VARIANCE = 0.03  # of the log weight of one anneal under a complete clamp
_MAX_GUESSED_CLAMPED_STEPS = 24
_WELL_STEPS = 128  # jumps between wells succeed only in the last few steps
_STUCK_GAP, _RETURNING_GAP = 15, 6  # nats of a chain that surely, or surely not, left its well
_OVERRUN = 2  # how far hard machines may exceed the sweeps that they were given
_LOW_SIDE_FACTOR = 3  # that side is seldom asked for, and its bias does not average out
_PILOT_CHAINS, _PILOT_STEPS = 64, 24
_MIN_CHAINS = 32  # of a machine; sweeps beyond these go to longer anneals, which find more wells


def guess_steps(ising: IsingBatch) -> int:
    """Without a run: more where the couplings' energy varies more."""
    graph, variance = ising.graph, 1 - ising.centre**2
    squares = (ising.couplings**2).mean(axis=0)
    spread = np.sqrt(squares @ (variance[graph.first] * variance[graph.second]))
    return int(min(_MIN_STEPS + 8 * np.nan_to_num(spread), _MAX_STEPS))


def guess_clamped_steps(ising: IsingBatch) -> int:
    """Under a complete clamp, only lines that stray from it together feel their coupling."""
    if ising.n_slices == 1:
        return 0
    graph, straying = ising.graph, np.minimum(ising.gamma**2, 2).mean(axis=0)
    squares = (ising.couplings**2).mean(axis=0)
    variance = squares @ (straying[graph.first] * straying[graph.second])
    return int(min(1 + np.nan_to_num(variance), _MAX_GUESSED_CLAMPED_STEPS))


def calibrate(factory: ChainFactory, effort: float) -> Annealer:
    """Choose the better start, and lengthen a few anneals until their two sides agree."""
    ising, scale = factory.ising, effort**0.5
    machine = np.arange(_PILOT_CHAINS) * ising.n_machines // _PILOT_CHAINS
    runs = Runs.free(ising, machine, _seeds(-1, _PILOT_CHAINS))
    has_wells = len(factory.moves.wells) > 1
    n_steps, enough = 0, round((_WELL_STEPS if has_wells else _MIN_STEPS) * scale)
    while enough > 4 * n_steps:  # the rule of 1 / steps is trusted only so far
        n_steps = max(enough // 4, _PILOT_STEPS, 2 * n_steps)
        cold = Annealer(factory, Steps(n_steps, 2))
        (from_hot, back), from_cold = cold.round_trips(runs, True).T, cold.log_trace(runs)
        gaps = np.nan_to_num(back - from_cold)
        is_stuck = gaps > _STUCK_GAP + 4 * max(0, np.quantile(gaps, 0.1))
        if (
            is_stuck.any()
            and not has_wells
            and (jumping := _with_wells(factory, machine[is_stuck]))
        ):
            return calibrate(jumping, effort)
        enough = int(np.clip(n_steps * gaps.mean() * scale / _GAP, enough, _MAX_STEPS * scale))
    n_clamped = 0
    if ising.n_slices != 1:
        typical = Runs(machine, Annealer(factory, Steps(_MIN_STEPS, 0)).draw(runs), runs.seeds)
        variance = np.nan_to_num(np.diff(cold.round_trips(typical)).var() / 2)
        n_clamped = int(np.clip(np.ceil(2 * variance * scale / _CLAMPED_VARIANCE), 1, enough))
    return Annealer(factory, Steps(enough, n_clamped), bool(from_hot.mean() > from_cold.mean()))


def log_partition(annealer: Annealer, n_sweeps: float, seed: int, errs_low: bool) -> np.ndarray:
    """An estimate of each log Z from about `n_sweeps` in all, which errs high unless told to."""
    ising = annealer.factory.ising
    each = n_sweeps / (2 * ising.n_machines)
    n_steps = min(annealer.steps.free, math.ceil(_OVERRUN * each))
    n_steps = max(n_steps, min(int(each / _MIN_CHAINS), _MAX_STEPS))
    n_steps *= _LOW_SIDE_FACTOR if errs_low else 1
    longer = Annealer(annealer.factory, Steps(n_steps, 0), annealer.hot)
    counts = np.full(ising.n_machines, max(1, round(each / n_steps)))
    if errs_low:
        return _log_means(longer.log_trace(_free_runs(ising, counts, seed)), counts)
    if ising.n_machines > 1 and counts[0] >= _MIN_CHAINS:
        counts = _allocate(longer, counts[0], seed + 1)
    forward, reverse = longer.round_trips(_free_runs(ising, counts, seed), hot_outward=True).T
    high = -_log_means(-reverse, counts)
    # Chains that end in a well of their own do so in the wrong numbers, which their weights undo.
    returns = np.where(reverse < high.repeat(counts) + _RETURNING_GAP, 0, -np.inf)
    weighted = _log_means(forward + returns, counts) - _log_means(forward, counts)
    high += _log_means(returns, counts) - weighted
    # Every row shares the mean error, so stand back by its standard error.
    return high + np.sqrt(_GAP * annealer.steps.free / n_steps / counts.sum())


def log_partition_midpoint(annealer: Annealer, count: int, seed: int) -> np.ndarray:
    """Halfway between the sides of `count` chains: the steadiest for little work, but no bound."""
    trips = annealer.round_trips(_free_runs(annealer.factory.ising, count, seed))
    return trips.reshape(-1, 2 * count).mean(axis=1)


def _with_wells(factory: ChainFactory, machines: np.ndarray) -> ChainFactory | None:
    """A factory whose chains jump between the wells of the most often named machine."""
    ising = factory.ising
    if not ising.shares_couplings:
        return None
    wells = find_wells(ising.b[np.bincount(machines).argmax()], factory.links, ising.centre)
    return ChainFactory(ising, factory.moves._replace(wells=wells)) if len(wells) > 1 else None


def _allocate(annealer: Annealer, count: int, seed: int) -> np.ndarray:
    """Spend a quarter of each machine's chains on finding which machines need the rest."""
    ising, n_scouts = annealer.factory.ising, count // 4
    reverse = annealer.round_trips(_free_runs(ising, n_scouts, seed), hot_outward=True)[:, 1]
    need = np.nan_to_num(reverse.reshape(-1, n_scouts).var(axis=1)).clip(1e-3, 2)
    return n_scouts + np.round((count - 2 * n_scouts) * need / need.mean()).astype(np.int64)


def _log_means(logs: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The log of the mean of exp(logs) over consecutive runs of `counts` entries."""
    return np.logaddexp.reduceat(logs, counts.cumsum() - counts) - np.log(counts)


def _free_runs(ising: IsingBatch, count: int | np.ndarray, seed: int) -> Runs:
    machine = np.arange(ising.n_machines).repeat(count)
    return Runs.free(ising, machine, _seeds(seed, len(machine)))


def _seeds(stream: int, count: int) -> np.ndarray:
    return noise.spawn(noise.salted(np.zeros(1, np.uint64), stream), count)[0]
