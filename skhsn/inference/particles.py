"""The latent values that explain a batch of rows, and their weights.

A latent layer is either sampled, one value per particle, or summed over a list of states. Given
the sampled values the summed layers form a Markov chain, which one pass down and one pass up solve.
Arrays have the axes (row, particle, state), each of length 1 where nothing varies along it.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from skhsn._numerics import noise
from skhsn._numerics.logs import normalise
from skhsn.layers.stack import Rows, Stack


class Node(NamedTuple):
    """The values that one layer takes."""

    values: np.ndarray  # (row, particle, state, unit)
    inputs: np.ndarray  # the same, as the decoder below takes them
    shared: bool  # by all rows and particles

    @classmethod
    def of_states(cls, states: np.ndarray, inputs: np.ndarray | None = None) -> "Node":
        inputs = states.astype(np.float64) if inputs is None else inputs
        return cls(states[None, None], inputs[None, None], True)

    @classmethod
    def of_particles(cls, draw: Sequence[np.ndarray]) -> "Node":
        return cls(draw[0][:, :, None], draw[1][:, :, None], False)

    @classmethod
    def of_rows(cls, values: np.ndarray) -> "Node":
        """Observed values. With no columns, this is the empty parent of a top layer."""
        values = values[:, None, None] if values.shape[1] else np.empty((1, 1, 1, 0))
        return cls(values, values, values.size == 0)

    def beside(self, covariates: np.ndarray) -> "Node":
        """With each row's covariates after the inputs."""
        shape = (len(covariates), *self.inputs.shape[1:3])
        parts = (self.inputs, covariates[:, None, None])
        wide = [np.broadcast_to(part, (*shape, part.shape[3])) for part in parts]
        return Node(self.values, np.concatenate(wide, axis=3), False)


class Link:
    """A layer under its parent. Translates (row, particle, parent state, state) into the
    (machine, value) that distributions work in."""

    def __init__(self, stack: Stack, index: int, parent: Node, child: Node) -> None:
        self.index, (self.layer, self.decoder) = index, stack.part(index)
        self.parent, self.child = parent, child
        (*above, n_above, _), (*below, n_below, _) = parent.inputs.shape, child.values.shape
        self.shape = (*map(max, above, below), n_above, n_below)
        self.n_machines = above[0] * above[1] * n_above

    @cached_property
    def parents(self) -> np.ndarray:
        return self.parent.inputs.reshape(self.n_machines, self.parent.inputs.shape[3])

    @cached_property
    def forward(self) -> tuple[np.ndarray, list[np.ndarray]]:
        return self.decoder.forward(self.parents)

    @property
    def theta(self) -> np.ndarray:
        return self.forward[0]

    @cached_property
    def values(self) -> np.ndarray:
        values = self.child.values
        if self.parent.shared or self.child.shared:
            return values.reshape(1, -1, values.shape[3])
        values = np.broadcast_to(values[:, :, None], (*self.shape, values.shape[3]))
        return values.reshape(self.n_machines, -1, values.shape[4])

    def to_pairs(self, table: np.ndarray) -> np.ndarray:
        table = table.transpose(2, 0, 1, 3) if self.parent.shared else table
        return table.reshape(self.n_machines, -1)

    def to_table(self, pairs: np.ndarray) -> np.ndarray:
        """The inverse of `to_pairs`; any further axes are kept."""
        n_rows, n_particles, n_above, n_below = self.shape
        if not self.parent.shared:
            return pairs.reshape(*self.shape, *pairs.shape[2:])
        table = pairs.reshape(len(pairs), n_rows, n_particles, n_below, *pairs.shape[2:])
        return table.transpose(1, 2, 0, *range(3, table.ndim))

    def seeds(self, row_seeds: np.ndarray) -> np.ndarray:
        """One per (machine, value), or per value where machines are shared."""
        own = noise.salted(row_seeds[: self.shape[0]], self.index)
        n_rows, n_particles, n_above, n_below = self.shape
        if self.parent.shared:
            return noise.spawn(own, n_particles * n_below).ravel()
        return noise.spawn(own, n_particles * n_above * n_below).reshape(self.n_machines, -1)


class Particles:
    """`latents` has a node per latent layer, or for the first few alone. The first `n_ancestors`
    were drawn together from the prior, so they need no weights; `log_proposal` is log Q of the
    other sampled ones."""

    def __init__(
        self,
        stack: Stack,
        rows: Rows,
        latents: list[Node],
        log_proposal: np.ndarray | float = 0.0,
        n_ancestors: int = 0,
        with_output: bool = True,
    ) -> None:
        self.nodes = [Node.of_rows(rows.inputs[:, : stack.n_observed]), *latents]
        self.links = [Link(stack, k, *self.nodes[k : k + 2]) for k in range(len(latents))]
        self.detail: Link | None = None
        if with_output:
            parent = self.nodes[-1].beside(rows.inputs) if stack.n_covariates else self.nodes[-1]
            self.nodes.append(Node.of_rows(rows.values))
            self.links.append(Link(stack, len(latents), parent, self.nodes[-1]))
            if stack.tilts:
                self.detail = Link(stack, len(latents) + 1, parent, Node.of_rows(rows.details))
        self.log_proposal, self.n_ancestors = log_proposal, n_ancestors
        self.log_probs: list[np.ndarray] = []
        self.parent_given_child: list[np.ndarray] = []

    def weigh(
        self,
        log_prob: Callable[[Link, np.ndarray], np.ndarray],
        log_shares: np.ndarray | None = None,
    ) -> np.ndarray:
        """log p(x, sampled z) - log Q(sampled z | x), of shape (row, particle).

        `log_prob` gives a link's (machine, value) pairs, and is told the weights of its parents.
        `log_shares` are those of the ancestors, if they are not equal.
        """
        links = self.links[self.n_ancestors :]
        n_states = links[0].shape[2]
        message = np.full((1, 1, n_states), -np.log(n_states) if log_shares is None else log_shares)
        for link in links:
            if self.detail and link is links[-1]:
                message = message + self.detail.to_table(log_prob(self.detail, message))[..., 0]
            self.log_probs.append(link.to_table(log_prob(link, message)))
            joint = message[..., None] + self.log_probs[-1]
            if joint.shape[2] == 1:
                message, given_child = joint[:, :, 0], np.ones((1, 1, 1, joint.shape[3]))
            else:
                message, given_child = normalise(joint, 2)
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

    def top_means(self, values: np.ndarray) -> tuple[Link, np.ndarray, np.ndarray]:
        """For a z0 that is summed over, with `values` for its states: the first link whose child
        differs between rows, the mean value under each of its parent's states, and their posterior
        weights (row, particle, state)."""
        first = max(self.n_ancestors, 1)
        given = self.parent_given_child[first - self.n_ancestors :]
        for link, given_child in zip(self.links[first:], given, strict=True):
            if not link.child.shared:
                return link, values, given_child[..., 0]
            values = given_child[0, 0].T @ values
        raise AssertionError("The last node differs between rows.")
