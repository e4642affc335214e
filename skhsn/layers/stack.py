"""A chain of layers joined by networks (Eq. 1), with an encoder for each one that is sampled."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from skhsn._numerics import noise
from skhsn.columns import Coding, Trees
from skhsn.ising import tables
from skhsn.layers import tuning
from skhsn.layers.base import Accuracy, Distribution, Layer, Place, SharedMachines
from skhsn.layers.details import Tilts
from skhsn.layers.gaussian import StandardNormal
from skhsn.layers.network import Network, Outputs
from skhsn.layers.proposals import BitsProposal, NormalProposal, smooth
from skhsn.layers.weights import Trainable, Weight, WeightVector

MAX_SUMMED_QUBITS = 6
_FINE_CELLS_FROM = 49  # output units, which get 1,024 points. Stored weights depend on it.


class Rows(NamedTuple):
    """Coded data. All parts but `values` may have no columns."""

    values: np.ndarray
    inputs: np.ndarray  # an observed z0, or covariates
    labels: np.ndarray  # class indices, or -1
    details: np.ndarray  # the values of the coding's `details`

    @classmethod
    def of(cls, values: np.ndarray, inputs: np.ndarray | None = None) -> "Rows":
        inputs = np.empty((len(values), 0)) if inputs is None else inputs
        return cls(values, inputs, *np.empty((2, len(values), 0), np.int64))

    def take(self, index: np.ndarray | slice) -> "Rows":
        return Rows(*(part[index] for part in self))


class Draw(NamedTuple):
    """Values of a layer, and the same as the next decoder takes them."""

    values: np.ndarray
    inputs: np.ndarray


class Stack(Trainable):
    """Built from plain settings, which with the coding and the weights are all that is stored.

    `layers` are resolved. The inputs feed the top layer, or with `covariates` the output.
    `smoothed` puts Rolfe's smoothing under a binary z0. With `sums`, training sums over small
    binary layers, which then need no encoder; scoring always does. The first `n_ancestors` layers
    need none either: all rows share draws from their prior. Encoders are told when the `holed`
    columns are missing.
    """

    def __init__(
        self,
        coding: Coding,
        layers: list[Layer],
        hidden_layer_sizes: tuple[int, ...],
        n_slices: int | None,
        n_inputs: int = 0,
        smoothed: bool = False,
        sums: bool = True,
        activation: str = "tanh",
        covariates: bool = False,
        n_ancestors: int = 0,
        holed: tuple[int, ...] = (),
        n_classes: int = 0,
        reweighted: bool = False,
    ) -> None:
        self.coding, self.smoothed, self.n_ancestors = coding, smoothed, n_ancestors
        self.n_observed, self.n_covariates = (0, n_inputs) if covariates else (n_inputs, 0)
        self.holed, self.binary = list(holed), [layer.binary for layer in layers]
        spots = places(len(layers), n_inputs, covariates, n_slices, coding)
        self.layers = [layer.build(spot) for layer, spot in zip(layers, spots, strict=True)]
        self.output, latents = self.layers[-1], self.layers[:-1]

        def network(n_inputs: int, outputs: Outputs) -> Network:
            return Network(n_inputs, hidden_layer_sizes, outputs, activation)

        widths = [self.n_observed] + [layer.size for layer in latents]
        widths[-1] += self.n_covariates
        outputs = [layer.outputs for layer in self.layers]
        if self.n_observed:
            outputs[0] = _relaxed(outputs[0], self.layers[0].size if latents else coding.n_features)
        for k in range(n_ancestors + 1 if n_ancestors else 0):
            pace, own = tuning.SOFT_RATE * (k < n_ancestors), self.layers[k].declared
            outputs[k] = outputs[k]._replace(rate=pace * outputs[k].rate)
            own |= {name: weight._replace(rate=pace * weight.rate) for name, weight in own.items()}
        self.decoders = [network(*pair) for pair in zip(widths, outputs, strict=True)]
        for layer, decoder in zip(self.layers, self.decoders, strict=True):
            layer.typical_theta = decoder.typical_outputs
        self.summable = [
            is_summable(layer) and not smoothed and k >= n_ancestors
            for k, layer in enumerate(layers[:-1])
        ]
        self.proposals = {
            k: BitsProposal(layer.size, smoothed) if self.binary[k] else NormalProposal(layer.size)
            for k, layer in enumerate(latents)
            if k >= n_ancestors and not (sums and self.summable[k])
        }
        self.n_features = coding.n_features + (coding.details.n_features if coding.details else 0)
        n_seen = self.n_features + n_inputs + len(holed)
        self.encoders = {k: network(n_seen, q.outputs) for k, q in self.proposals.items()}
        self.declared = {"mean": Weight((coding.n_features,), rate=0)}
        self.cells_per_axis = 32 if self.output.size >= _FINE_CELLS_FROM else 16
        if reweighted:  # the log of each cell's prior probability, over that of a standard normal
            self.declared["cells"] = Weight((self.cells_per_axis ** self.layers[0].size,), rate=0)
        parts: dict[str, Any] = {"data": self}
        parts |= {f"layer{k}": layer for k, layer in enumerate(self.layers)}
        parts |= {f"decoder{k}": network for k, network in enumerate(self.decoders)}
        parts |= {f"encoder{k}": network for k, network in self.encoders.items()}
        self.tilts = Tilts(coding) if isinstance(coding, Trees) and coding.details else None
        if self.tilts:
            self.tilt_decoder = parts["tilts"] = network(widths[-1], self.tilts.outputs)
        self.classifier = None
        if n_classes:
            classes = Outputs.of((n_classes, *tuning.ENCODER_PRIOR, 0, 1))
            self.classifier = parts["classifier"] = network(self.layers[0].size, classes)
        self.all_weights = WeightVector(parts)

    def centred(self, values: np.ndarray) -> np.ndarray:
        """The coding's features less their means, with 0 for what is missing."""
        centred = self.coding.features(values) - self.weights["mean"]
        centred[np.isnan(centred)] = 0
        return centred

    def observations(self, rows: Rows) -> np.ndarray:
        """`centred`, and then the features of any details."""
        if not self.tilts:
            return self.centred(rows.values)
        return np.hstack(
            [self.centred(rows.values), np.nan_to_num(self.coding.details.features(rows.details))]
        )

    def features(self, rows: Rows) -> np.ndarray:
        """What encoders see: centred values, the inputs, and the holes."""
        parts = [self.observations(rows), rows.inputs]
        if self.holed:
            parts.append(~self.coding.known(rows.values)[:, self.holed])
        return np.hstack(parts) if self.holed or rows.inputs.size else parts[0]

    def part(self, index: int) -> tuple[Distribution, Network]:
        """A layer and its decoder. The tilts count as a second output, after the first."""
        if self.tilts and index == len(self.layers):
            return self.tilts, self.tilt_decoder
        return self.layers[index], self.decoders[index]

    def cells(self, points: np.ndarray) -> np.ndarray:
        """Which of the equally likely cells of a standard normal z0 each point is in."""
        count = self.cells_per_axis
        place = (ndtr(points) * count).astype(np.int64).clip(None, count - 1)
        return place @ count ** np.arange(points.shape[1])

    def states(self, index: int) -> np.ndarray:
        """Every value of a summable layer."""
        return tables.all_states(self.layers[index].size)

    def machines(self, index: int, parents: np.ndarray, accuracy: Accuracy) -> SharedMachines:
        """A layer's machines under parents that many draws or rows share."""
        layer, decoder = self.part(index)
        return layer.share(decoder.forward(parents)[0], accuracy)

    def few_parents(self, index: int) -> np.ndarray | None:
        """All the inputs that a layer's decoder can get, if they are few."""
        if (self.n_covariates and self.layers[index] is self.output) or (
            self.n_observed and not index
        ):
            return None
        if index == 0:
            return np.empty((1, 0))
        return self.states(index - 1).astype(np.float64) if self.summable[index - 1] else None

    def draw(
        self,
        index: int,
        parents: np.ndarray,
        seeds: np.ndarray,
        accuracy: Accuracy,
        shared: SharedMachines | None = None,
        machine: np.ndarray | None = None,
    ) -> Draw:
        """A value of one layer under each row of `parents`. With `shared` machines, `machine` says
        which each row picks, unless they are those of `few_parents`."""
        own = noise.salted(seeds, index)
        if shared:
            machine = tables.state_index(parents) if machine is None else machine
            values = shared.sample(machine, None, own)
        else:
            theta = self.decoders[index].forward(parents)[0]
            values = self.layers[index].sample(theta, np.arange(len(seeds)), None, own, accuracy)
        if index == 0 and self.smoothed:
            return Draw(
                values, smooth(values, noise.uniforms(noise.salted(own, 0), values.shape[1]))
            )
        return Draw(values, values.astype(np.float64))

    def finish(self, values: np.ndarray, parents: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        """Draws of the output layer, as values of the finest coding."""
        if not self.tilts:
            return values
        theta = self.tilt_decoder.forward(parents)[0]
        return self.tilts.draw(theta, values, noise.salted(seeds, len(self.layers)))

    def ancestors(self, depth: int, seeds: np.ndarray, accuracy: Accuracy) -> list[Draw]:
        """Draws of the first `depth` layers from the prior. A Gaussian z0 is spread evenly, so the
        number of seeds is a power of two."""
        draws, parents = [], np.empty((len(seeds), 0))
        for k, layer in enumerate(self.layers[:depth]):
            if isinstance(layer, StandardNormal):
                draws.append(Draw(*[noise.normal_points(len(seeds), layer.size)] * 2))
            else:
                few = self.few_parents(k)
                shared = None if few is None else self.machines(k, few, accuracy)
                draws.append(self.draw(k, parents, seeds, accuracy, shared))
            parents = draws[-1].inputs
        return draws


def is_summable(layer: Layer) -> bool:
    return layer.binary and layer.size is not None and layer.size <= MAX_SUMMED_QUBITS


def places(
    n_layers: int, n_inputs: int, covariates: bool, n_slices: int | None, coding: Coding
) -> list[Place]:
    above = [
        Place(k > 0 or (n_inputs > 0 and not covariates), False, n_slices)
        for k in range(n_layers - 1)
    ]
    return [*above, Place(n_layers > 1 or n_inputs > 0, True, n_slices, coding)]


def _relaxed(outputs: Outputs, n_locations: int) -> Outputs:
    variation = outputs.variation_precision.copy()
    variation[:n_locations] = tuning.OBSERVED_VARIATION
    offset = tuning.OBSERVED_OFFSET_FACTOR * outputs.offset_precision
    return outputs._replace(offset_precision=offset, variation_precision=variation)
