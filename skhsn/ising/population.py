"""Population annealing (Hukushima and Iba, 2003) over any kind of `Chains`.

A chain that anneals on its own can be trapped in a mode that is good early and poor at the end.
Resampling by importance weight moves chains between modes that no sweep connects.
"""

import numpy as np

from skhsn._numerics.resampling import systematic
from skhsn.ising.chains import Chains, schedule

_MIN_EFFECTIVE_SHARE = 0.7
_MIN_TEMPERED_STAGES = 48  # gamma changes only between stages


def anneal_populations(
    chains: Chains,
    sizes: np.ndarray,
    n_steps: int,
    rng: np.random.Generator,
    tempered: bool = False,
) -> np.ndarray:
    """Restart and anneal the chains, which end equally weighted.

    Consecutive runs of `sizes` chains share a machine and a clamp, and form a population. Returns
    for each the log of an unbiased estimate of its trace.
    """
    starts = np.cumsum(sizes) - sizes
    (chains.restart_tempered if tempered else chains.restart)()
    log_trace, log_weight = chains.log_base_trace()[starts], np.zeros(sizes.sum())
    # Tempered wells form early, and no centre's field is left to tip them at the end.
    strengths = (np.arange(1, n_steps + 1) / n_steps) ** 2 if tempered else schedule(n_steps)
    longest = max(2, len(strengths) // _MIN_TEMPERED_STAGES) if tempered else len(strengths)
    done, stride = 0, min(longest, max(2, len(strengths) // 8))
    while done < len(strengths):
        reached = strengths[done - 1] if done else 0
        stage = strengths[done : done + stride]
        if tempered:
            log_weight += chains.lower_gamma(float(stage[-1]))
        log_weight += chains.anneal(stage, start=reached)
        done += stride
        peak = np.maximum.reduceat(log_weight, starts)
        weight = np.exp(log_weight - peak.repeat(sizes))
        mean = np.add.reduceat(weight, starts) / sizes
        weight /= mean.repeat(sizes)
        uneven = sizes < _MIN_EFFECTIVE_SHARE * np.add.reduceat(weight**2, starts)
        stride = max(2, stride // 2) if uneven.any() else min(longest, 2 * stride)
        due = uneven | (done >= len(strengths))
        if due.any():
            resampled = due.repeat(sizes)
            # Each population's weights sum to its size, so one pass keeps every size.
            offset = rng.uniform(1e-6, 1 - 1e-6)  # clear of rounding
            drawn = systematic(np.where(resampled, weight, 1), len(weight), offset)
            copies = np.bincount(drawn, minlength=len(weight))
            parents = np.arange(len(copies)).repeat(np.maximum(copies - 1, 0))
            chains.resample(np.flatnonzero(copies == 0), parents)
            log_trace[due] += (peak + np.log(mean))[due]
            log_weight[resampled] = 0
    return log_trace
