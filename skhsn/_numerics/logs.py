"""Sums of numbers that are held as logarithms."""

import numpy as np


def log_sum_exp(values: np.ndarray, axis: int, keepdims: bool = False) -> np.ndarray:
    """SciPy's takes 100 microseconds to start, which is a good part of a training step."""
    peak = np.maximum(values.max(axis=axis, keepdims=True), -1e300)
    total = np.exp(values - peak).sum(axis=axis, keepdims=True)
    total = peak + np.log(np.maximum(total, 1e-300))
    return total if keepdims else total.squeeze(axis)


def log_mean_exp(values: np.ndarray, axis: int) -> np.ndarray:
    return log_sum_exp(values, axis) - np.log(values.shape[axis])


def normalise(log_weight: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """The log of the total weight along an axis, and each entry's share of it."""
    peak = np.maximum(log_weight.max(axis=axis, keepdims=True), -1e300)
    share = np.exp(log_weight - peak)
    total = np.maximum(share.sum(axis=axis, keepdims=True), 1e-300)
    share /= total
    return (peak + np.log(total)).squeeze(axis), share
