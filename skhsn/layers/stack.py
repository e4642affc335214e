"""A chain of layers joined by networks (Eq. 1), with an encoder for each one that is sampled."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

from skhsn.layers.base import Layer, Place, Start
from skhsn.layers.network import Network
from skhsn.layers.proposals import BitsProposal, NormalProposal
from skhsn.layers.weights import Trainable, Weight, Weights

MAX_SUMMED_QUBITS = 6
_LATENT_LOADING = 0.8
_FLOOR = 0.25
_LOADING = 0.9  # of a standard deviation, per unit of the parent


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


class Stack(Trainable):
    """Built from plain settings, which together with `weights.named` are all that is stored.

    `layers` are resolved. `smoothed` puts Rolfe's smoothing under a binary z0. With `sums`, training
    sums over small binary layers, which then need no encoder; scoring always does.
    """

    def __init__(
        self,
        layers: list[Layer],
        hidden_layer_sizes: tuple[int, ...],
        n_slices: int | None,
        n_inputs: int = 0,
        smoothed: bool = False,
        sums: bool = True,
    ) -> None:
        self.n_inputs, self.smoothed, self.sums = n_inputs, smoothed, sums
        self.binary = [layer.binary for layer in layers]
        self.layers = [
            layer.build(place(k, len(layers), n_inputs, n_slices)) for k, layer in enumerate(layers)
        ]
        self.output = self.layers[-1]
        self.parent_sizes = [n_inputs] + [layer.size for layer in self.layers[:-1]]
        self.decoders = [
            Network(size, hidden_layer_sizes, layer.outputs)
            for size, layer in zip(self.parent_sizes, self.layers, strict=True)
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
            k: Network(self.output.size + n_inputs, hidden_layer_sizes, proposal.outputs)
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

    def initialise(self, rows: Rows, rng: np.random.Generator) -> None:
        """Start as probabilistic PCA of `rows`: unit i of every latent layer follows component i.

        From a random start a strong output layer learns to ignore z0, which makes the embedding
        noise while the likelihood looks fine.
        """
        observed = ~rows.missing()
        total = rows.values.sum(axis=0, where=observed, dtype=np.float64)
        self.weights["mean"][:] = total / np.maximum(observed.sum(axis=0), 1)
        centred = self.features(rows)[:, : self.output.size]
        axes, spread = principal_components(centred, max(self.parent_sizes[1:], default=0), rng)
        for k, (layer, size) in enumerate(zip(self.layers, self.parent_sizes, strict=True)):
            if layer is self.output:
                loadings = _LOADING * _signal(spread, centred)[:size, None] * axes[:size]
                start = Start(self.weights["mean"], centred, loadings)
            else:
                white = np.eye(layer.size) * layer.size**0.5
                start = Start(np.zeros(layer.size), white, _LATENT_LOADING * np.eye(size, layer.size))
            if k == 0:
                start = start._replace(loadings=np.zeros((size, layer.size)))
            self.decoders[k].initialise(*layer.initialise(start), rng)
        for k, proposal in self.proposals.items():
            scores = axes[: proposal.size].T / np.maximum(spread[: proposal.size], 0.1)
            skip = proposal.initial_gain * np.pad(scores, ((0, self.n_inputs), (0, 0)))
            self.encoders[k].initialise(proposal.initial_bias, skip, rng)


def place(index: int, n_layers: int, n_inputs: int, n_slices: int | None) -> Place:
    return Place(index > 0 or n_inputs > 0, index == n_layers - 1, n_slices)


def principal_components(
    centred: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The leading principal axes and their standard deviations, padded with zeros to `count`."""
    axes, spread = np.zeros((count, centred.shape[1])), np.zeros(count)
    if rank := min(count, *centred.shape):
        _, singular, axes[:rank] = randomized_svd(centred, rank, random_state=rng.integers(2**31))
        spread[:rank] = singular / np.sqrt(len(centred))
    return axes, spread


def _signal(spread: np.ndarray, centred: np.ndarray) -> np.ndarray:
    """The part of each component's spread that independent columns would not show by chance."""
    n_rows, n_columns = centred.shape
    by_chance = (centred**2).mean() * (1 + np.sqrt(n_columns / n_rows)) ** 2
    return np.sqrt(np.maximum(spread**2 - by_chance, _FLOOR * spread**2))
