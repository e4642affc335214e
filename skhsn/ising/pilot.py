"""A short run that tells whether a machine traps its chains."""

import numpy as np

from skhsn._numerics.lanes import LANES, from_lanes
from skhsn.ising.batch import Problems
from skhsn.ising.chains import Chains, schedule
from skhsn.ising.pieces import ChainFactory

_CHAINS = 4 * LANES  # per problem, on each of the two anneals
_SWEEPS = 8  # in each phase of the run
# A qubit remembers its start if its averages in two windows correlate this much over the chains,
# which is four standard errors, and by enough to matter.
_MIN_CORRELATION, _MIN_COVARIANCE = 0.35, 0.004


def traps_chains(factory: ChainFactory, problems: Problems, rng: np.random.Generator) -> np.ndarray:
    """For each problem, whether chains that start at opposite ends stay apart."""
    size, verdicts = max(1, factory.piece_size() // _CHAINS), []
    for start in range(0, len(problems.machine), size):
        machine, clamp, _ = problems.take(slice(start, start + size))
        machine, clamp, runs = machine.repeat(_CHAINS), clamp.repeat(_CHAINS, axis=0), []
        for tempered in (False, True):
            seeds = rng.integers(2**64, size=len(machine), dtype=np.uint64)
            chains = factory.chains(machine, clamp, seeds)[0]
            _start_apart(chains, tempered)
            windows = np.array([_window(chains), _window(chains)])
            runs.append(windows.reshape(2, -1, _CHAINS, clamp.shape[1]))
        averages = np.concatenate(runs, axis=2)
        early, late = averages - averages.mean(axis=2, keepdims=True)
        spread = early.std(axis=1) * late.std(axis=1)
        threshold = np.maximum(_MIN_CORRELATION * spread, _MIN_COVARIANCE)
        verdicts.append(((early * late).mean(axis=1) > threshold).any(axis=1))
    return np.concatenate(verdicts)


def _start_apart(chains: Chains, tempered: bool) -> None:
    """Anneal quickly, and then turn over the free lines of every other chain."""
    if tempered:
        chains.restart_tempered()
        for strengths in np.split(schedule(_SWEEPS), _SWEEPS // 2):
            chains.lower_gamma(strengths[-1])
            chains.anneal(strengths)
    else:
        chains.log_trace(_SWEEPS)
    is_turned = (chains.sites[2] == 0) & (np.arange(LANES) % 2 == 1)
    chains.flip(np.where(is_turned, np.float32(-1), np.float32(1)))


def _window(chains: Chains) -> np.ndarray:
    """Rest, and then average every line over a few sweeps."""
    chains.settle(_SWEEPS // 2)
    total = np.zeros_like(chains.sites[0])
    for _ in range(_SWEEPS // 2):
        chains.settle(1)
        total += chains.averages()
    return from_lanes(total, len(chains.machine)) / (_SWEEPS // 2)
