"""The small networks between layers: hidden units, and a linear skip from input to output."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from skhsn.layers.tuning import GAINS, HIDDEN_PRECISION, JITTER, REFERENCE_WIDTH
from skhsn.layers.weights import Trainable, Weight

_SMALL_PRODUCT = 2**17  # multiplications; below, converting to float32 costs more than it saves


class Outputs(NamedTuple):
    """How each of a network's outputs is trained. Fields have one entry per output."""

    offset_precision: np.ndarray  # prior on the part that is the same for every input
    variation_precision: np.ndarray  # prior on how far the output varies with the input
    sparsity: np.ndarray
    rate: np.ndarray

    @classmethod
    def of(cls, *groups: tuple[float, ...]) -> "Outputs":
        """From groups of (count, offset precision, variation precision, sparsity, rate)."""
        table = np.array(groups, np.float64).reshape(-1, 5)
        return cls(*np.repeat(table[:, 1:], table[:, 0].astype(int), axis=0).T)


class Network(Trainable):
    #: Allows float32, which is twice as fast, but whose rounding depends on a row's batch.
    is_training = False

    def __init__(
        self, n_inputs: int, hidden_sizes: tuple[int, ...], outputs: Outputs, activation: str
    ) -> None:
        n_outputs = len(outputs.rate)
        self.n_inputs, self.gain, self.is_relu = n_inputs, GAINS[activation], activation == "relu"
        sizes = (n_inputs, *hidden_sizes) if n_inputs and n_outputs else (n_inputs,)
        self.hidden = [(f"weights{k}", f"bias{k}") for k in range(len(sizes) - 1)]
        self.declared = {}
        for (weights, bias), (fan_in, fan_out) in zip(self.hidden, pairwise(sizes), strict=True):
            precision = HIDDEN_PRECISION * fan_in
            self.declared[weights] = Weight((fan_in, fan_out), precision, rate=_rate(fan_in))
            self.declared[bias] = Weight((fan_out,), HIDDEN_PRECISION)
        width = n_inputs + (sizes[-1] if self.hidden else 0)
        self.widest = max(*sizes, width, n_outputs)
        self.declared["weights"] = Weight(
            (width, n_outputs),
            outputs.variation_precision * width,
            outputs.sparsity / max(width, 1) ** 0.5,
            outputs.rate * _rate(width),
        )
        self.declared["bias"] = Weight(
            (n_outputs,), outputs.offset_precision, outputs.sparsity, outputs.rate
        )

    def initialise(self, bias: np.ndarray, skip: np.ndarray, rng: np.random.Generator) -> None:
        """Start near the linear map ``bias + inputs @ skip``; `skip` fills the first outputs."""
        for weights_name, bias_name in self.hidden:
            weights, offsets = self.weights[weights_name], self.weights[bias_name]
            weights[:] = rng.normal(0, self.gain * len(weights) ** -0.5, weights.shape)
            offsets[:] = rng.normal(0, 0.5, offsets.shape)
        last, n_driven = self.weights["weights"], skip.shape[1]
        # Over many outputs, jitter would add up to a common factor that the data do not have.
        jitter = JITTER * _rate(n_driven) / max(len(last), 1) ** 0.5
        last[:, :n_driven] = rng.normal(0, jitter, (len(last), n_driven))
        last[: self.n_inputs, :n_driven] += skip
        self.weights["bias"][:] = bias

    def forward(self, inputs: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """The outputs, and the activations that `backward` needs."""
        is_large = len(inputs) * self.declared["weights"].shape[0] * self.widest > _SMALL_PRODUCT
        activations = [
            inputs.astype(np.float32 if self.is_training and is_large else np.float64, copy=False)
        ]
        for weights, bias in self.hidden:
            hidden = self._affine(activations[-1], weights, bias)
            activations.append(
                np.maximum(hidden, 0, out=hidden) if self.is_relu else np.tanh(hidden, out=hidden)
            )
        features = np.hstack([activations[0], activations[-1]]) if self.hidden else activations[0]
        outputs = self._affine(features, "weights", "bias")
        return outputs.astype(np.float64, copy=False), [*activations, features]

    def typical_outputs(self) -> np.ndarray:
        """The outputs for eight fixed patterns of +-1."""
        angles = np.outer(np.arange(1, 9), np.arange(1, self.n_inputs + 1))
        return self.forward(np.sign(np.sin(angles)))[0]

    def backward(
        self,
        activations: list[np.ndarray],
        d_outputs: np.ndarray,
        to_inputs: bool,
        to_weights: bool = True,
    ) -> np.ndarray | None:
        """Write the weights' gradients if `to_weights`, and return the inputs' if `to_inputs`."""

        dtype = activations[0].dtype
        d_outputs, ones = d_outputs.astype(dtype, copy=False), np.ones(len(d_outputs), dtype)

        def write(weights: str, bias: str, inputs: np.ndarray, delta: np.ndarray) -> None:
            if to_weights:
                self.gradients[weights][:], self.gradients[bias][:] = inputs.T @ delta, ones @ delta

        write("weights", "bias", activations[-1], d_outputs)
        last = self.weights["weights"].astype(dtype, copy=False)
        d_inputs = d_outputs @ last[: self.n_inputs].T if to_inputs else None
        delta, above = d_outputs, last[self.n_inputs :]
        for k, (weights, bias) in reversed(list(enumerate(self.hidden))):
            delta = delta @ above.T
            delta *= activations[k + 1] > 0 if self.is_relu else 1 - activations[k + 1] ** 2
            write(weights, bias, activations[k], delta)
            above = self.weights[weights].astype(dtype, copy=False)
        if d_inputs is not None and self.hidden:
            d_inputs += delta @ above.T
        return d_inputs

    def _affine(self, inputs: np.ndarray, weights: str, bias: str) -> np.ndarray:
        outputs = inputs @ self.weights[weights].astype(inputs.dtype, copy=False)
        outputs += self.weights[bias].astype(inputs.dtype, copy=False)
        return outputs


def _rate(fan_in: int) -> float:
    return (REFERENCE_WIDTH / max(fan_in, REFERENCE_WIDTH)) ** 0.5
