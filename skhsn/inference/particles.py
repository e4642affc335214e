"""The latent values that explain a batch of rows, and their weights.

A latent layer is either sampled, one value per particle, or summed over all of its states. Given
the sampled values the summed layers form a Markov chain, which one pass down and one pass up solve.
Arrays have the axes (row, particle, state), each of length 1 where nothing varies along it.
"""

from typing import NamedTuple

import numpy as np

from skhsn._numerics import noise
from skhsn._numerics.logs import log_sum_exp
from skhsn.ising import tables
from skhsn.layers.base import Accuracy
from skhsn.layers.stack import Rows, Stack


class Node(NamedTuple):
    """The values that one layer takes."""

    values: np.ndarray  # (row, particle, state, unit)
    fed: np.ndarray  # the same, as the network below takes them
    shared: bool  # by all rows and particles

    @classmethod
    def of_states(cls, size: int) -> "Node":
        states = tables.all_states(size)[None, None]
        return cls(states, states.astype(np.float64), True)

    @classmethod
    def of_rows(cls, values: np.ndarray) -> "Node":
        """Observed values. With no columns, this is the empty parent of a top layer."""
        values = values[:, None, None] if values.shape[1] else np.empty((1, 1, 1, 0))
        return cls(values, values, values.size == 0)


class Link:
    """A layer under its parent. Translates (row, particle, parent state, state) into the
    (machine, value) that distributions work in."""

    def __init__(self, stack: Stack, index: int, parent: Node, child: Node) -> None:
        self.index, self.layer, self.parent, self.child = index, stack.layers[index], parent, child
        (*above, n_above, width), (*below, n_below, size) = parent.fed.shape, child.values.shape
        self.shape = (*map(max, above, below), n_above, n_below)
        inputs = parent.fed.reshape(above[0] * above[1] * n_above, width)
        self.theta, self.activations = stack.decoders[index].forward(inputs)
        values = child.values
        if not (parent.shared or child.shared) and values.shape[1] != self.shape[1]:
            values = values.repeat(self.shape[1], axis=1)
        self.values = values.reshape(1 if parent.shared or child.shared else len(inputs), -1, size)

    def to_pairs(self, table: np.ndarray) -> np.ndarray:
        table = table.transpose(2, 0, 1, 3) if self.parent.shared else table
        return table.reshape(len(self.theta), -1)

    def to_table(self, pairs: np.ndarray) -> np.ndarray:
        """The inverse of `to_pairs`; any further axes are kept."""
        n_rows, n_particles, n_above, n_below = self.shape
        if not self.parent.shared:
            return pairs.reshape(*self.shape, *pairs.shape[2:])
        table = pairs.reshape(n_above, n_rows, n_particles, n_below, *pairs.shape[2:])
        return table.transpose(1, 2, 0, *range(3, table.ndim))

    def seeds(self, row_seeds: np.ndarray) -> np.ndarray:
        own = noise.salted(row_seeds[: self.shape[0]], self.index)
        count = self.shape[1] * self.shape[2] * self.shape[3]
        return self.to_pairs(noise.spawn(own, count).reshape(self.shape))

    def log_prob(self, row_seeds: np.ndarray, accuracy: Accuracy) -> np.ndarray:
        seeds = self.seeds(row_seeds)
        return self.to_table(self.layer.log_prob(self.theta, self.values, seeds, accuracy))


class Particles:
    """`latents` has a node per latent layer. The first `n_ancestors` of them were drawn together
    from the prior, so they need no weights; `log_proposal` is log Q of the other sampled ones."""

    def __init__(
        self,
        stack: Stack,
        rows: Rows,
        latents: list[Node],
        log_proposal: np.ndarray | float = 0.0,
        n_ancestors: int = 0,
    ) -> None:
        self.nodes = [Node.of_rows(rows.inputs), *latents, Node.of_rows(rows.values)]
        self.links = [Link(stack, k, *self.nodes[k : k + 2]) for k in range(len(stack.layers))]
        self.log_proposal, self.n_ancestors = log_proposal, n_ancestors
        self.log_probs: list[np.ndarray] = []
        self.parent_given_child: list[np.ndarray] = []

    def weigh(self, row_seeds: np.ndarray, accuracies: list[Accuracy]) -> np.ndarray:
        """log p(x, sampled z) - log Q(sampled z | x), of shape (row, particle)."""
        links = self.links[self.n_ancestors :]
        self.log_probs = [link.log_prob(row_seeds, accuracies[link.index]) for link in links]
        n_states = links[0].shape[2]
        message = np.full((1, 1, n_states), -np.log(n_states))
        for log_prob in self.log_probs:
            joint = message[..., None] + log_prob
            if joint.shape[2] == 1:
                message, given_child = joint[:, :, 0], np.ones((1, 1, 1, joint.shape[3]))
            else:
                message = log_sum_exp(joint, 2)
                given_child = np.exp(joint - message[:, :, None])
            self.parent_given_child.append(given_child)
        return message[..., 0] - self.log_proposal

    def marginals(self, share: np.ndarray) -> list[np.ndarray]:
        """Each node's (row, particle, state) weights, given those of the particles."""
        weights = [share[..., None]]
        for given_child in reversed(self.parent_given_child):
            if given_child.shape[2] == 1:
                weights.append(weights[-1].sum(axis=2, keepdims=True))
            elif given_child.shape[:2] == (1, 1):
                weights.append(weights[-1] @ given_child[0, 0].T)
            else:
                weights.append((given_child * weights[-1][:, :, None]).sum(axis=3))
        weights += [weights[-1]] * (len(self.nodes) - len(weights))
        weights[-1] = weights[-1].sum(axis=2, keepdims=True)
        return weights[::-1]

    def pair_weights(self, link: Link, child_weight: np.ndarray) -> np.ndarray:
        """The posterior weight of each (machine, value) of a link."""
        pairs = child_weight[:, :, None]
        if link.shape[2] > 1:
            pairs = pairs * self.parent_given_child[link.index - self.n_ancestors]
        for axis in (0, 1):
            if pairs.shape[axis] != link.shape[axis]:
                pairs = pairs.sum(axis=axis, keepdims=True)
        return link.to_pairs(pairs)
