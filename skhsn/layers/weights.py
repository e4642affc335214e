"""Named arrays that live in one flat vector, so that the optimiser makes a single pass."""

from collections.abc import Mapping
from math import prod
from typing import NamedTuple

import numpy as np


class Weight(NamedTuple):
    """The shape of a learned array and how it is trained. The other fields broadcast to it."""

    shape: tuple[int, ...]
    precision: float | np.ndarray = 0.0  # of a Gaussian prior around the initial value
    sparsity: float | np.ndarray = 0.0  # share of the L1 penalty on couplings
    rate: float | np.ndarray = 1.0  # multiplies the learning rate; 0 keeps the initial value


class Trainable:
    """A part of a model. It declares arrays, and is handed views of them and of their gradients.

    It may also write to `penalties`, to set an L1 penalty of its own on each entry in each step.
    """

    declared: dict[str, Weight]
    weights: dict[str, np.ndarray]
    gradients: dict[str, np.ndarray]
    penalties: dict[str, np.ndarray]


class WeightVector:
    def __init__(self, parts: Mapping[str, Trainable]) -> None:
        self.declared = [weight for part in parts.values() for weight in part.declared.values()]
        size = sum(prod(weight.shape) for weight in self.declared)
        self.vector, self.gradient, self.penalty = (np.zeros(size) for _ in range(3))
        self.named: dict[str, np.ndarray] = {}
        start = 0
        for prefix, part in parts.items():
            part.weights, part.gradients, part.penalties = {}, {}, {}
            for name, weight in part.declared.items():
                span = slice(start, start := start + prod(weight.shape))
                part.weights[name] = self.vector[span].reshape(weight.shape)
                part.gradients[name] = self.gradient[span].reshape(weight.shape)
                part.penalties[name] = self.penalty[span].reshape(weight.shape)
                self.named[f"{prefix}.{name}"] = part.weights[name]

    def flat(self, field: str) -> np.ndarray:
        """One field of `Weight`, for every entry of the vector."""
        parts = [np.broadcast_to(getattr(w, field), w.shape).ravel() for w in self.declared]
        return np.concatenate(parts, dtype=np.float64)

    def to_dict(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        """Copies of the parts of a vector that is laid out like this one."""
        parts = np.split(vector, np.cumsum([view.size for view in self.named.values()])[:-1])
        named = zip(self.named.items(), parts, strict=True)
        return {name: part.reshape(view.shape).copy() for (name, view), part in named}

    def to_vector(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.concatenate([np.asarray(arrays[name]).ravel() for name in self.named])
