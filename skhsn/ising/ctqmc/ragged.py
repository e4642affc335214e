"""Vector operations for loops whose length differs from lane to lane."""

import numpy as np

from skhsn._numerics.compile import inline
from skhsn._numerics.lanes import Vector, store_generator, where
from skhsn.ising.blocks import forked


@inline
def minimum(left: Vector, right: Vector) -> Vector:
    return where(left < right, left, right)


@inline
def fork(state: np.ndarray, block: int, stream: np.ndarray) -> None:
    """Seed `stream` for a loop that runs until its slowest lane is done."""
    store_generator(stream, 0, forked(state, block))
