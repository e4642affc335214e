"""Bounds on the log-likelihood of a batch, and estimates of their gradients."""

from dataclasses import dataclass, replace

import numpy as np

from skhsn._numerics.logs import log_sum_exp
from skhsn.inference.particles import Node, Particles
from skhsn.layers.base import Accuracy, Training
from skhsn.layers.stack import Rows, Stack
from skhsn.samplers.base import Context

_TABLE_BUDGET = 2.0**22
_TABLE_LIFETIME = 4
_MIN_DRAWS = 128


@dataclass(frozen=True)
class Objective:
    """`kind` is "elbo", "qelbo" or "iwae". With `by_score`, no latent is reparameterised."""

    kind: str = "elbo"
    n_particles: int = 1
    by_score: bool = False


class Bound:
    """One stack's objective. `evaluate` writes the gradient to ``stack.all_weights.gradient``."""

    def __init__(
        self, stack: Stack, objective: Objective, context: Context, rng: np.random.Generator
    ) -> None:
        self.stack, self.objective, self.context, self.rng = stack, objective, context, rng
        self.n_particles = objective.n_particles if stack.proposals else 1
        latents = enumerate(stack.layers[:-1])
        self.summed = {k: Node.of_states(z.size) for k, z in latents if k not in stack.proposals}
        self.scored = [k for k in stack.proposals if objective.by_score or stack.binary[k]]
        # A fully reparameterised ELBO has a gradient that needs no probabilities at all.
        self.needs_values = bool(self.summed or self.scored) or objective.kind == "iwae"
        self.n_steps = [8] * len(stack.layers)
        self.memos: list[dict[str, np.ndarray]] = [{} for _ in stack.layers]
        self.n_calls = 0

    def evaluate(self, rows: Rows, weight: np.ndarray, with_value: bool = False) -> float | None:
        """An estimate of the weighted bound, if it is asked for or comes free."""
        stack, shape = self.stack, (len(weight), self.n_particles)
        features = stack.features(rows) if stack.proposals else rows.inputs
        nodes, encoded = dict(self.summed), {}
        for k, proposal in stack.proposals.items():
            outputs, activations = stack.encoders[k].forward(features)
            encoded[k] = (outputs[:, None], activations)
            noise = self.rng.uniform(1e-12, 1, (*shape, proposal.size))
            values, fed = proposal.draw(outputs[:, None], noise)
            nodes[k] = Node(values[:, :, None], fed[:, :, None], False)
        particles = Particles(stack, rows, [nodes[k] for k in range(len(nodes))])

        value, share, signal = None, np.full(shape, 1 / shape[1]), np.zeros(shape)
        if self.needs_values or with_value:
            particles.log_proposal = sum(
                stack.proposals[k].log_prob(outputs, nodes[k].values[:, :, 0])
                for k, (outputs, _) in encoded.items()
            )
            seeds = self.rng.integers(2**64, size=shape[0], dtype=np.uint64)
            log_weight = particles.weigh(seeds, self._accuracies(particles))
            bounds, share, signal = _combine(log_weight, self.objective.kind == "iwae")
            value = float(weight @ bounds)
            if stack.smoothed:  # the smoothing carries the gradient of everything below z0
                signal = _combine(particles.log_probs[0][..., 0, 0] - particles.log_proposal)[2]
        share, signal = share * weight[:, None], signal * weight[:, None]

        d_nodes = self._decoder_gradients(particles, share)
        for k, (outputs, activations) in encoded.items():
            proposal, values, fed = stack.proposals[k], nodes[k].values[:, :, 0], nodes[k].fed
            d_outputs = np.zeros(1)
            if k in self.scored:
                d_outputs = signal[..., None] * proposal.score(outputs, values)
            if k in d_nodes:
                d_fed = d_nodes[k].reshape(values.shape)
                d_outputs = d_outputs + proposal.pathwise(outputs, fed[:, :, 0], d_fed, share)
            stack.encoders[k].backward(activations, d_outputs.sum(axis=1), to_inputs=False)
        return value

    def _accuracies(self, particles: Particles) -> list[Accuracy]:
        exact = self.context.exact
        accuracy = Accuracy(
            table_budget=np.inf if exact else _TABLE_BUDGET,
            conservative=False,
            rough=not exact,
            bound=self.objective.kind == "qelbo",
        )
        # Summed states may be weighed by tables a few steps old: any Q gives a valid bound.
        is_due = exact or bool(self.scored) or self.n_calls % _TABLE_LIFETIME == 0
        self.memos = [{} if is_due else memo for memo in self.memos]
        self.n_calls += 1
        return [
            replace(accuracy, shared=link.parent.shared, n_steps=n_steps, memo=memo)
            for link, n_steps, memo in zip(particles.links, self.n_steps, self.memos, strict=True)
        ]

    def _decoder_gradients(self, particles: Particles, share: np.ndarray) -> dict[int, np.ndarray]:
        """Write the decoders' gradients, and return those of the reparameterised latents."""
        stack = self.stack
        # Importance weights leave only a particle or two per row that matter.
        per_row = min(2, share.shape[1]) if self.objective.kind == "iwae" else share.shape[1]
        n_draws = max(_MIN_DRAWS * (1 if stack.proposals else 4), len(share) * per_row)
        training = Training(self.context, self.rng, n_draws, self.objective.kind == "qelbo")
        pathwise = [k for k in stack.proposals if k not in self.scored or stack.smoothed]
        d_nodes = {k: np.zeros((share.size, stack.layers[k].size)) for k in pathwise}
        for link, weight in zip(particles.links, particles.marginals(share)[1:], strict=True):
            k, pairs = link.index, particles.pair_weights(link, weight)
            d_theta, d_values = link.layer.gradient(link.theta, link.values, pairs, training)
            d_parent = stack.decoders[k].backward(link.activations, d_theta, k - 1 in d_nodes)
            if d_parent is not None:
                d_nodes[k - 1] += d_parent
            if k in d_nodes and d_values is not None:
                d_nodes[k] += link.to_table(d_values).sum(axis=2).reshape(share.size, -1)
        return d_nodes


def _combine(
    log_weight: np.ndarray, importance: bool = False
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per row, the bound; per particle, its share of the decoders' gradient and the factor on its
    score function, whose baseline comes from the row's other particles.

    Unlike Eq. 23, the weights keep their normalisers, which depend on the sampled parents.
    """
    count = log_weight.shape[1]
    others = (log_weight.sum(axis=1, keepdims=True) - log_weight) / max(count - 1, 1)
    if not importance:
        share = np.full(log_weight.shape, 1 / count)
        return log_weight.mean(axis=1), share, (log_weight - others) / count
    total = log_sum_exp(log_weight, 1, keepdims=True)
    share = np.exp(log_weight - total)
    # VIMCO (Mnih and Rezende, 2016): the bound again, with one particle at the others' mean.
    replaced = np.where(np.eye(count, dtype=bool), others[:, :, None], log_weight[:, None])
    return total[:, 0] - np.log(count), share, total - log_sum_exp(replaced, 2) - share
