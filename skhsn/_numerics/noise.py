"""Random numbers that are a pure function of a seed per item, so that batching changes nothing."""

from functools import lru_cache

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def _mix(value: np.ndarray) -> np.ndarray:
    """The output function of SplitMix64."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


def nth(seeds: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """The seed at position `rank` of each seed's own sequence."""
    return _mix(seeds + _GOLDEN * (rank + 1).astype(np.uint64))


def spawn(seeds: np.ndarray, count: int) -> np.ndarray:
    """`count` new seeds from each, along a new last axis."""
    return nth(seeds[..., None], np.arange(count))


def salted(seeds: np.ndarray, salt: int) -> np.ndarray:
    """Other seeds of the same shape, unrelated for each salt."""
    return _mix(seeds ^ np.uint64((salt + 1) * 0xD1B54A32D192ED03 % 2**64))


def uniforms(seeds: np.ndarray, count: int) -> np.ndarray:
    """`count` numbers in (0, 1) from each seed, along a new last axis."""
    return ((spawn(seeds, count) >> np.uint64(12)) + 0.5) * 2.0**-52


def content_seeds(rows: np.ndarray, seed: int) -> np.ndarray:
    """A seed per row that depends on `seed` and on the row's values alone."""
    # float32 forgives the last bits, in which two routes to the same table may differ.
    words = np.nan_to_num(rows.clip(-1e30, 1e30) if rows.dtype.kind == "f" else rows, nan=1e31)
    words = (words.astype(np.float32) + np.float32(0)).view(np.uint32).astype(np.uint64)
    return _mix(_mix(words + spawn(np.array([seed], np.uint64), rows.shape[1])).sum(axis=1))


def exact_keys(rows: np.ndarray, seed: int) -> np.ndarray:
    """A hash of each row of float64, to the last bit."""
    words = np.where(np.isnan(rows), np.nan, rows + 0.0).view(np.uint64)
    return _mix(words + spawn(np.array([seed], np.uint64), rows.shape[1])).sum(axis=1)


@lru_cache(maxsize=16)
def even_points(count: int, n_dimensions: int) -> np.ndarray:
    """Sobol points in the open unit cube; `count` is a power of two. Do not write to them."""
    return qmc.Sobol(n_dimensions, scramble=False).random(count) + 0.5 / count


@lru_cache(maxsize=16)
def normal_points(count: int, n_dimensions: int) -> np.ndarray:
    """`even_points` of a standard normal, along a Z-order curve, so that a run of them is a compact
    stratum. Do not write to them."""
    points = even_points(count, n_dimensions)
    digits = [(points * 2**level).astype(int).T % 2 for level in range(1, count.bit_length() + 1)]
    return ndtri(points[np.lexsort(np.vstack(digits)[::-1])])
