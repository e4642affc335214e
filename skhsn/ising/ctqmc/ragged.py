"""Vector operations for loops whose length differs from lane to lane."""

import numpy as np

from skhsn._numerics.compile import inline
from skhsn._numerics.lanes import Vector, load, store, uniform, where


@inline
def minimum(left: Vector, right: Vector) -> Vector:
    return where(left < right, left, right)


@inline
def fork(state: np.ndarray, block: int, stream: np.ndarray) -> None:
    """Seed `stream` with a hash of the block's generators, and move those on by one draw.

    A loop runs until its slowest lane is done. Drawing from a stream that is then thrown away keeps
    that length, which depends on other chains, out of each chain's own course.
    """
    for word in range(2):
        bits = load(state, 2 * block + word)
        bits = (bits ^ (bits >> 16)) * 0x85EBCA6B  # MurmurHash3's finaliser: one to one
        bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
        store(stream, word, bits ^ (bits >> 16))
    uniform(state, block)
