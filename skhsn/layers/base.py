"""What a kind of layer provides: a `Layer` of settings, and the `Distribution` that it builds.

A distribution works on M machines at once. `theta`, of shape (M, n_outputs), is what the network
above it gives. `values`, of shape (M or 1, V, size), holds V values for each machine, or the same V
for all. Spins are +-1 with 0 for missing; real values are NaN when missing.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import clone

from skhsn._numerics import noise
from skhsn._storage import Stored, stored
from skhsn.columns import Coding, Standardised, Summary, Trees
from skhsn.layers.network import Outputs
from skhsn.layers.weights import Trainable

Statistic = Callable[[np.ndarray], np.ndarray]
_NEGLIGIBLE = 1e-12


class Place(NamedTuple):
    """Where a layer stands in its stack."""

    #: Whether a network feeds it. If not, it has one machine.
    has_parent: bool
    #: Whether its values are the data.
    is_output: bool
    #: Trotter slices of quantum layers; None is continuous time.
    n_slices: int | None
    #: What `Layer.learn_coding` gave, for the output layer.
    coding: Any = None
    #: The training rows that `Layer.resolve` may size the layer for.
    n_rows: float = 0


class Start(NamedTuple):
    """What a layer should roughly model before training."""

    #: The typical value, of shape (size,).
    mean: np.ndarray
    #: Typical values less the mean, of shape (n_rows, size).
    rows: np.ndarray
    #: How the mean follows a parent of unit variance, of shape (parent's size, size).
    loadings: np.ndarray
    #: Its Gram matrix is the part of the rows' covariance that the parent accounts for.
    explained: np.ndarray
    #: How many rows `mean` is the mean of.
    n_rows: float = np.inf


class Accuracy(NamedTuple):
    """How hard to work on what has no closed form."""

    #: Relative to the default: the estimator's `score_effort`, or less in validation.
    effort: float = 1.0
    #: Monte Carlo draws to spend on each value.
    n_draws: int = 1
    #: Whether an estimated probability may err high. Scores never do.
    optimistic: bool = False
    #: The ABC tolerance.
    blur: float = 0
    #: Whether values only rank successive weights, so that steadiness counts for more than bias.
    ranking: bool = False
    #: Seeds what is worked out once for all rows.
    seed: int = 0
    #: Whether each shared machine's own probability must be unbiased, and not just their mean.
    separate: bool = False


class Training(NamedTuple):
    """What a training step may draw on."""

    #: The chosen sampler's `Context`.
    context: Any
    #: The fit's random generator.
    rng: np.random.Generator
    #: About how many (machine, value) pairs the sampler should be given.
    n_draws: int
    #: Whether the objective is the Golden-Thompson bound, ``"qelbo"``.
    bound: bool = False
    #: For how many steps `weigh` may answer from the same, ageing weights.
    lifetime: int = 1
    #: The total weight of the rows seen, against which a layer's own priors fade.
    n_rows: float = np.inf
    #: The estimator's `alpha`, which scales those priors.
    alpha: float = 1.0
    #: Whether the penalty on couplings is left to the layer.
    chooses_penalty: bool = False


class Distribution(Trainable):
    """The mathematics of one kind of layer.

    A subclass implements `initialise`, `log_prob`, `gradient`, `sample`, `mean` and `describe`.
    The other methods have defaults that suit a distribution in closed form.
    """

    #: Number of units.
    size: int
    #: Describes the network outputs that parameterise one machine.
    outputs: Outputs
    #: False if every machine needs a costly normaliser, so that rows had better share machines.
    closed_form = True
    #: What a row costs in training, against a usual layer of this size. Dearer ones get fewer.
    row_cost = 1.0
    #: Gives `theta` under a few fixed parents, for settings that must not depend on the rows.
    typical_theta: Callable[[], np.ndarray]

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
        layer, in each (machine, value) or each shared value. Those in own weights go to
        ``self.gradients``."""
        raise NotImplementedError

    def sample(
        self,
        theta: np.ndarray,
        machine: np.ndarray,
        given: np.ndarray | None,
        seeds: np.ndarray,
        accuracy: Accuracy,
    ) -> np.ndarray:
        """A draw per seed from machine ``machine[i]``, agreeing with the partial row `given[i]`."""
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

    def expectation(
        self,
        theta: np.ndarray,
        values: np.ndarray,
        seeds: np.ndarray,
        accuracy: Accuracy,
        statistic: Statistic,
    ) -> np.ndarray:
        """The conditional mean of a function of complete values, of shape (M, V, n_statistics).

        The default is exact for a linear function, and for any function of independent spins.
        """
        return statistic(self.mean(theta, values, seeds, accuracy))

    def weigh(
        self, theta: np.ndarray, values: np.ndarray, seeds: np.ndarray, training: Training
    ) -> np.ndarray:
        """`log_prob` in training, where it only weighs latent values and so may be approximate."""
        return self.log_prob(theta, values, seeds, Accuracy())

    def slope(self, theta: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The derivative of `log_prob` in `theta`, without a sampler. It only steers proposals, so
        it may be approximate, but not random."""
        no_sampler = Training(None, np.random.default_rng(0), len(theta))
        return self.gradient(theta, values, np.ones((len(theta), 1)), no_sampler)[0]

    def automatic_penalty(self, n_rows: float) -> float:
        """For an output layer: the L1 penalty, in nats per row, where it is left to the layer."""
        return 0.0

    def finish(
        self,
        theta: np.ndarray,
        values: np.ndarray,
        weight: np.ndarray,
        n_steps: int,
        training: Training,
    ) -> np.ndarray:
        """For a layer that is the whole model: its one `theta`, after up to `n_steps` last steps on
        the rows `values`, (n_rows, size), whose weights sum to 1."""
        return theta

    def share(self, theta: np.ndarray, accuracy: Accuracy) -> SharedMachines:
        """Machines that will serve many rows."""
        return SharedMachines(self, theta, accuracy)

    def floats_per_machine(self) -> int:
        """The working memory of one machine."""
        return self.size


class SharedMachines:
    """Machines that are the same for every row. A subclass keeps what it works out about them.

    Here `values` has shape (V, size), and `seeds` one entry per value.
    """

    def __init__(self, layer: Distribution, theta: np.ndarray, accuracy: Accuracy) -> None:
        self.layer, self.theta, self.accuracy = layer, theta, accuracy

    def log_prob(self, values: np.ndarray, seeds: np.ndarray, log_prior: np.ndarray) -> np.ndarray:
        """Of shape (M, V). Only the mixture under `log_prior`, (M, V or 1), has to be unbiased."""
        each = noise.spawn(seeds, len(self.theta)).T
        return self.layer.log_prob(self.theta, values[None], each, self.accuracy)

    def expectation(
        self, values: np.ndarray, seeds: np.ndarray, weight: np.ndarray, statistic: Statistic
    ) -> np.ndarray:
        """`Distribution.expectation`, averaged over the machines with `weight`, (M, V)."""
        value, machine = np.nonzero(weight.T > _NEGLIGIBLE)
        pairs = (
            self.theta[machine],
            values[value, None],
            noise.nth(seeds[value], machine)[:, None],
        )
        each = self.layer.expectation(*pairs, self.accuracy, statistic)[:, 0]
        starts = value.searchsorted(np.arange(len(values)))
        return np.add.reduceat(each * weight[machine, value, None], starts)

    def sample(
        self, machine: np.ndarray, given: np.ndarray | None, seeds: np.ndarray
    ) -> np.ndarray:
        """As `Distribution.sample`."""
        return self.layer.sample(self.theta, machine, given, seeds, self.accuracy)

    def floats_per_value(self) -> int:
        """The working memory of `log_prob`."""
        return len(self.theta) * self.layer.size


@stored
class Layer(Stored):
    """Base class of layers. A subclass stores its settings, `size` among them, and builds."""

    #: Whether the units are spins. Otherwise they are real numbers.
    binary = False
    size: int | None

    def suit(self, columns: Summary) -> Layer:
        """The output layer to use for these columns: this one, unless it cannot model them."""
        return self

    def learn_coding(self, columns: Summary) -> Coding:
        """How this layer, as the output, receives a table.

        By default spins get each column as a tree of qubits, and real units get it standardised.
        """
        return Trees.learn(columns) if self.binary else Standardised.learn(columns)

    def resolve(self, size: int, place: Place) -> Self:
        """A checked copy with its size, and whatever was left to "auto", filled in."""
        return clone(self).set_params(size=size)

    def build(self, place: Place) -> Distribution:
        """The distribution of a resolved layer."""
        raise NotImplementedError
