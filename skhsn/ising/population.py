"""Population annealing (Hukushima and Iba, 2003) over any kind of `Chains`.

A chain that anneals on its own can be trapped in a mode that is good early and poor at the end.
Resampling by importance weight moves chains between modes that no sweep connects.
"""

import numpy as np

from skhsn.ising.chains import Chains

_MIN_EFFECTIVE_SHARE = 0.7
_MIN_HOT_STAGES = 48  # gamma changes only between stages


def anneal_populations(
    chains: Chains,
    sizes: np.ndarray,
    strengths: np.ndarray,
    rng: np.random.Generator,
    hot: bool = False,
) -> np.ndarray:
    """Anneal restarted chains, which end equally weighted. `hot` says which route they are on.

    Consecutive runs of `sizes` chains share a machine and a clamp, and form a population. Returns
    for each the log of an unbiased estimate of its final trace over its trace at strength 0.
    """
    starts = np.cumsum(sizes) - sizes
    log_ratio, log_weight = np.zeros(len(sizes)), np.zeros(sizes.sum())
    longest = max(2, len(strengths) // _MIN_HOT_STAGES) if hot else len(strengths)
    done, stride = 0, min(longest, max(2, len(strengths) // 8))
    while done < len(strengths):
        reached = strengths[done - 1] if done else 0
        stage = strengths[done : done + stride]
        if hot:
            log_weight += chains.tighten(float(stage[-1]))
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
            copies = _systematic_copies(np.where(resampled, weight, 1), sizes, rng)
            parents = np.arange(len(copies)).repeat(np.maximum(copies - 1, 0))
            chains.resample(np.flatnonzero(copies == 0), parents)
            log_ratio[due] += (peak + np.log(mean))[due]
            log_weight[resampled] = 0
    return log_ratio


def _systematic_copies(
    weight: np.ndarray, sizes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Whole numbers whose means are `weight`, and which sum to each population's size."""
    ends = np.cumsum(sizes)
    marks = np.floor(np.cumsum(weight) + rng.random(len(sizes)).repeat(sizes)).astype(np.int64)
    marks = marks.clip((ends - sizes).repeat(sizes), ends.repeat(sizes))  # against rounding
    marks[ends - 1] = ends
    return np.diff(marks, prepend=0)
