"""Kinks, the flips of a world-line along imaginary time, and the transverse moment they measure."""

import numpy as np

# A lighter kink counts as impossible, so that float32 can hold the weight and its logarithm.
MIN_KINK_WEIGHT = 1e-30


def kink_weight(gamma: np.ndarray, n_slices: int | None) -> np.ndarray:
    """The factor that each kink contributes to a path's weight."""
    weight = np.array(gamma, np.float64)
    if n_slices is not None:
        weight /= n_slices
        np.tanh(weight, out=weight)
    if weight.size and weight.min() <= MIN_KINK_WEIGHT:
        weight[weight <= MIN_KINK_WEIGHT] = 0
    return weight


def transverse_moment(
    kinks: np.ndarray, weight: np.ndarray, n_slices: int | None, mass: np.ndarray | float = 1.0
) -> np.ndarray:
    """x, from a line's mean number of kinks and their `kink_weight`.

    If `kinks` is a weighted sum over paths whose weights add up to `mass`, so is the result.
    """
    per_kink = 1 / np.where(weight > MIN_KINK_WEIGHT, weight, np.inf)
    if n_slices is None:
        return kinks * per_kink
    per_kink -= weight  # slices that agree have a weight that depends on gamma too
    per_kink /= n_slices
    return kinks * per_kink + weight * mass
