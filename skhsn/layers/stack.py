"""A chain of layers joined by networks (Eq. 1), with an encoder for each one that is sampled."""

from typing import Any, NamedTuple

import numpy as np

from skhsn.layers.base import Layer, Place
from skhsn.layers.network import Network, Outputs
from skhsn.layers.proposals import BitsProposal, NormalProposal
from skhsn.layers.weights import Trainable, Weight, Weights

MAX_SUMMED_QUBITS = 6


class Rows(NamedTuple):
    """Coded data: the output layer's values, and the observed z0 (no columns if there is none)."""

    values: np.ndarray
    inputs: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Rows":
        return cls(values, np.empty((len(values), 0)))

    def take(self, index: np.ndarray | slice) -> "Rows":
        return Rows(self.values[index], self.inputs[index])

    def missing(self) -> np.ndarray:
        return self.values == 0 if self.values.dtype == np.int8 else np.isnan(self.values)

    def incomplete(self) -> np.ndarray:
        return np.asarray(self.missing().any(axis=1))


class Stack(Trainable):
    """Built from plain settings, which together with `weights.named` are all that is stored.

    `layers` are resolved. `smoothed` puts Rolfe's smoothing under a binary z0. With `sums`,
    training sums over small binary layers, which then need no encoder; scoring always does.
    """

    def __init__(
        self,
        layers: list[Layer],
        hidden_layer_sizes: tuple[int, ...],
        n_slices: int | None,
        n_inputs: int = 0,
        smoothed: bool = False,
        sums: bool = True,
        activation: str = "tanh",
    ) -> None:
        self.n_inputs, self.smoothed, self.sums = n_inputs, smoothed, sums
        self.binary = [layer.binary for layer in layers]
        self.layers = [
            layer.build(place(k, len(layers), n_inputs, n_slices)) for k, layer in enumerate(layers)
        ]
        self.output = self.layers[-1]
        self.parent_sizes = [n_inputs] + [layer.size for layer in self.layers[:-1]]
        outputs = [layer.outputs for layer in self.layers]
        if n_inputs:
            outputs[0] = _relaxed(outputs[0], self.layers[0].size)
        self.decoders = [
            Network(size, hidden_layer_sizes, own, activation)
            for size, own in zip(self.parent_sizes, outputs, strict=True)
        ]
        self.summable = [
            self.binary[k] and layer.size <= MAX_SUMMED_QUBITS and not smoothed
            for k, layer in enumerate(self.layers[:-1])
        ]
        self.proposals = {
            k: BitsProposal(layer.size, smoothed) if self.binary[k] else NormalProposal(layer.size)
            for k, layer in enumerate(self.layers[:-1])
            if not (sums and self.summable[k])
        }
        self.encoders = {
            k: Network(
                self.output.size + n_inputs, hidden_layer_sizes, proposal.outputs, activation
            )
            for k, proposal in self.proposals.items()
        }
        self.declared = {"mean": Weight((self.output.size,), rate=0)}
        parts: dict[str, Any] = {"data": self}
        parts |= {f"layer{k}": layer for k, layer in enumerate(self.layers)}
        parts |= {f"decoder{k}": network for k, network in enumerate(self.decoders)}
        parts |= {f"encoder{k}": network for k, network in self.encoders.items()}
        self.all_weights = Weights(parts)

    def features(self, rows: Rows) -> np.ndarray:
        """What encoders see: centred values, with 0 for missing, and the inputs."""
        centred = rows.values - self.weights["mean"]
        centred[rows.missing()] = 0
        return np.hstack([centred, rows.inputs]) if self.n_inputs else centred


def _relaxed(outputs: Outputs, size: int) -> Outputs:
    """Weaker priors on the location below an observed z0, which cannot be bent to fit each row."""
    variation = outputs.variation_precision.copy()
    variation[:size] = 0.5
    return outputs._replace(
        offset_precision=0.02 * outputs.offset_precision,
        variation_precision=variation,
    )


def place(index: int, n_layers: int, n_inputs: int, n_slices: int | None) -> Place:
    return Place(index > 0 or n_inputs > 0, index == n_layers - 1, n_slices)
