"""What a kind of layer provides: a `Layer` of settings, and the `Distribution` that it builds.

A distribution works on M machines at once. `theta`, of shape (M, n_outputs), is what the network
above it gives. `values`, of shape (M or 1, V, size), holds V values for each machine, or the same V
for all. Spins are +-1 with 0 for missing; real values are NaN when missing.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import clone

from skhsn._storage import Stored, stored
from skhsn.layers.network import Outputs
from skhsn.layers.weights import Trainable
from skhsn.samplers.base import Context


class Place(NamedTuple):
    """Where a layer stands in its stack."""

    has_parent: bool
    is_output: bool
    n_slices: int | None


class Start(NamedTuple):
    """What a layer should roughly model before training."""

    mean: np.ndarray  # (size,)
    rows: np.ndarray  # (n_rows, size): typical values less the mean
    loadings: np.ndarray  # (parent's size, size): how the mean follows a parent of unit variance
    explained: np.ndarray  # its Gram matrix is the part of the rows' covariance due to the parent


@dataclass(frozen=True)
class Accuracy:
    """How a distribution without a closed form is to be evaluated."""

    shared: bool = False  # the machines are the same for every row
    table_budget: float = 2.0**26  # work allowed for exact tables: machines * states^2
    n_steps: int = 16  # of annealing, beyond that
    n_chains: int = 1  # per value, among all shared machines
    conservative: bool = True
    rough: bool = False  # training only needs values to weigh latent states against each other
    bound: bool = False  # the Golden-Thompson bound of the Q-ELBO, in place of the value
    blur: float = 0  # the ABC tolerance
    memo: dict[str, Any] = field(default_factory=dict)  # results on shared machines, between calls


class Training(NamedTuple):
    """What a gradient may draw on."""

    context: Context
    rng: np.random.Generator
    n_draws: int  # about how many (machine, value) pairs the sampler should be given
    bound: bool = False


class Distribution(Trainable):
    """The mathematics of one kind of layer."""

    #: Number of units.
    size: int
    #: Describes the network outputs that parameterise one machine.
    outputs: Outputs

    def __init__(self, size: int, outputs: Outputs) -> None:
        self.size, self.outputs, self.declared = size, outputs, {}

    def initialise(self, start: Start) -> tuple[np.ndarray, np.ndarray]:
        """Set any own weights. Return the network's bias, and its skip to the first outputs."""
        raise NotImplementedError

    def log_prob(
        self, theta: np.ndarray, values: np.ndarray, seeds: np.ndarray, accuracy: Accuracy
    ) -> np.ndarray:
        """Log-probabilities of shape (M, V). `seeds` has that shape too."""
        raise NotImplementedError

    def gradient(
        self, theta: np.ndarray, values: np.ndarray, weight: np.ndarray, training: Training
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Derivatives of ``(weight * log_prob).sum()`` in `theta` and, for a real-valued latent
        layer, in each (machine, value). Those in own weights go to ``self.gradients``."""
        raise NotImplementedError

    def sample(
        self,
        theta: np.ndarray,
        machine: np.ndarray,
        given: np.ndarray | None,
        seeds: np.ndarray,
        accuracy: Accuracy,
    ) -> np.ndarray:
        """A draw per seed from machine ``machine[i]``, agreeing with the partial row `given`."""
        raise NotImplementedError

    def mean(
        self, theta: np.ndarray, values: np.ndarray, seeds: np.ndarray, accuracy: Accuracy
    ) -> np.ndarray:
        """`values` with what is missing at its conditional mean, of shape (M, V, size)."""
        raise NotImplementedError

    def describe(self, theta: np.ndarray) -> dict[str, np.ndarray]:
        """Named parameters, each with a leading axis of M, or of 1 if all machines share it."""
        raise NotImplementedError

    def present(self, parameters: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Turn averages of `describe` into the form that users get."""
        return parameters

    def prepare(self, context: Context) -> None:
        """Let the sampler refuse this layer before training starts."""

    def is_tabulated(self, n_machines: int, accuracy: Accuracy) -> bool:
        """Whether this many machines cost little more for every possible value than for one."""
        return False

    def annealing_steps(self, theta: np.ndarray) -> int:
        """The steps that typical machines need, or 0 if nothing is annealed."""
        return 0

    def floats_per_machine(self) -> int:
        """The working memory of one machine."""
        return self.size


@stored
class Layer(Stored):
    """Base class of layers. A subclass stores its settings, `size` among them, and builds."""

    #: Whether the units are spins. Otherwise they are real numbers.
    binary = False
    size: int | None

    def resolve(self, size: int, place: Place) -> Self:
        """A checked copy with its size, and whatever was left to "auto", filled in."""
        return clone(self).set_params(size=size)

    def build(self, place: Place) -> Distribution:
        """The distribution of a resolved layer."""
        raise NotImplementedError
