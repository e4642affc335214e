"""Adam ascent with the weights' priors, and a running average of the weights."""

from typing import Any

import numpy as np

from skhsn._numerics.compile import kernel
from skhsn.layers.weights import WeightVector

_MOMENTUM, _MEMORY = 0.9, 0.99
_AVERAGED_SHARE = 0.1  # of the steps so far
_TAPER = 0.1  # the L1 penalty halves at this size, so that it spares real couplings
_FADED = 1e-4  # the average of a weight that is held at 0 ends there, so that sweeps can skip it
_STATE = ("current", "anchor", "mean", "square", "average")


class Adam:
    def __init__(self, weights: WeightVector) -> None:
        self.weights, self.n_steps = weights, 0
        self.current, self.anchor = weights.vector, weights.vector.copy()
        self.average = weights.vector.copy()
        self.mean, self.square = np.zeros((2, len(weights.vector)))
        self.traits = np.array([weights.flat(name) for name in ("precision", "sparsity", "rate")])

    def step(self, rate: float, prior_weight: float, l1_penalty: float) -> None:
        """Follow ``weights.gradient``, unless some of it is not finite."""
        self.n_steps += 1
        if np.isfinite(self.weights.gradient @ self.weights.gradient):
            arrays = (self.current, self.anchor, self.mean, self.square, self.average)
            settings = (self.n_steps, rate, prior_weight, l1_penalty)
            _step(*arrays, self.weights.gradient, self.weights.penalty, self.traits, *settings)

    def reset(self, vector: np.ndarray) -> None:
        self.current[:] = self.average[:] = vector
        self.mean[:] = 0

    def state(self) -> dict[str, Any]:
        return {name: self.weights.to_dict(getattr(self, name)) for name in _STATE}

    def restore(self, state: dict[str, Any]) -> None:
        for name in _STATE:
            getattr(self, name)[:] = self.weights.to_vector(state[name])


@kernel
def _step(
    current: np.ndarray,
    anchor: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    average: np.ndarray,
    gradient: np.ndarray,
    own_penalty: np.ndarray,
    traits: np.ndarray,
    count: int,
    rate: float,
    prior_weight: float,
    l1_penalty: float,
) -> None:
    mean_scale, square_scale = 1 / (1 - _MOMENTUM**count), 1 / (1 - _MEMORY**count)
    blend = 1 / (1 + _AVERAGED_SHARE * count)
    for i in range(len(current)):
        precision = prior_weight * traits[0, i]
        mean[i] += (1 - _MOMENTUM) * (gradient[i] - mean[i])
        square[i] += (1 - _MEMORY) * (gradient[i] ** 2 - square[i])
        size = rate * traits[2, i] / (np.sqrt(square[i] * square_scale) + 1e-6)
        # Both penalties act by their proximal maps, which are stable at any strength.
        moved = current[i] + size * (mean[i] * mean_scale + precision * anchor[i])
        penalty = l1_penalty * traits[1, i] / (1 + abs(average[i]) / _TAPER)
        shrunk = max(abs(moved) - size * (penalty + own_penalty[i]), 0.0)
        current[i] = np.copysign(shrunk, moved) / (1 + size * precision)
        blended = average[i] + blend * (current[i] - average[i])
        average[i] = 0.0 if shrunk == 0 and abs(blended) < _FADED else blended
