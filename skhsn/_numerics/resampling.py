"""Unbiased subsamples of weighted entries."""

import numpy as np


def systematic(weight: np.ndarray, count: int, offset: float | np.ndarray) -> np.ndarray:
    """`count` indices along the last axis, each as often as its share of the weight allows, to
    within one. `offset` is uniform on [0, 1), with one entry per leading row."""
    cumulative = weight.cumsum(axis=-1)
    marks = cumulative * (count / cumulative[..., -1:]) + np.asarray(offset)[..., None]
    marks = np.minimum(marks.astype(np.int64), count)
    marks[..., -1] = count  # against rounding
    copies = np.diff(marks, prepend=0)
    index = np.arange(weight.size).repeat(copies.ravel()) % weight.shape[-1]
    return index.reshape(*weight.shape[:-1], count)


def thin(weight: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The indices and weights of at most `count` entries. Light ones are kept at random and made
    heavier, so that weighted sums stay unbiased."""
    unit = weight.sum() / count
    marks = np.minimum(weight / unit, 1).cumsum() + rng.random()
    kept = np.flatnonzero(np.diff(marks.astype(np.int64), prepend=0))
    return kept, np.maximum(weight[kept], unit)
