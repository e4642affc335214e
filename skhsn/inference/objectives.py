"""Bounds on the log-likelihood of a batch, and estimates of their gradients."""

from typing import Any, NamedTuple

import numpy as np

from skhsn._numerics import noise
from skhsn._numerics.logs import log_sum_exp, normalise
from skhsn.inference import labels, tuning
from skhsn.inference.particles import Link, Node, Particles
from skhsn.layers.base import Accuracy, Training
from skhsn.layers.stack import Rows, Stack


class Objective(NamedTuple):
    """`kind` is "elbo", "qelbo" or "iwae". With `by_score`, no latent is reparameterised."""

    kind: str = "elbo"
    n_particles: int = 1
    by_score: bool = False
    label_weight: float = 0.0  # nats per nat of a label's log-probability
    dropout: float = 0.0  # share of the encoders' inputs that each step hides


class Bound:
    """One stack's objective. `evaluate` writes the gradient to ``stack.all_weights.gradient``."""

    def __init__(
        self, stack: Stack, objective: Objective, context: Any, rng: np.random.Generator
    ) -> None:
        self.stack, self.objective, self.rng = stack, objective, rng
        self.n_particles = objective.n_particles if stack.proposals else 1
        latents = range(stack.n_ancestors, len(stack.layers) - 1)
        self.summed = {
            k: Node.of_states(stack.states(k)) for k in latents if k not in stack.proposals
        }
        self.scored = [k for k in stack.proposals if objective.by_score or stack.binary[k]]
        # A fully reparameterised ELBO has a gradient that needs no probabilities at all.
        self.needs_values = objective.kind == "iwae" or any(
            [self.summed, self.scored, stack.n_ancestors]
        )
        self.training = Training(context, rng, 0, objective.kind == "qelbo")

    def evaluate(self, rows: Rows, weight: np.ndarray, with_value: bool = False) -> float | None:
        """An estimate of the weighted bound, if it is asked for or comes free."""
        stack, shape = self.stack, (len(weight), self.n_particles)
        nodes, encoded = self.summed | self._ancestors(), self._encode(rows)
        for k, (outputs, _) in encoded.items():
            uniform = self.rng.uniform(1e-12, 1, (*shape, stack.layers[k].size))
            nodes[k] = Node.of_particles(stack.proposals[k].draw(outputs, uniform))
        latents = [nodes[k] for k in range(len(nodes))]
        particles = Particles(stack, rows, latents, n_ancestors=stack.n_ancestors)

        value, share, signal = None, np.full(shape, 1 / shape[1]), np.zeros(shape)
        if self.needs_values or with_value:
            particles.log_proposal = sum(
                stack.proposals[k].log_prob(outputs, nodes[k].values[:, :, 0])
                for k, (outputs, _) in encoded.items()
            )
            seeds = self.rng.integers(2**64, size=shape[0], dtype=np.uint64)
            log_weight = particles.weigh(lambda link, _: self._log_prob(link, seeds))
            bounds, share, signal = _combine(log_weight, self.objective.kind == "iwae")
            value = float(weight @ bounds)
            if stack.smoothed:  # the smoothing carries the gradient of everything below z0
                signal = _combine(particles.log_probs[0][..., 0, 0] - particles.log_proposal)[2]
        share, signal = share * weight[:, None], signal * weight[:, None]

        label_weight, d_top, steering = self.objective.label_weight * weight, np.zeros(1), {}
        if stack.classifier and 0 in encoded:
            d_top = labels.steer_encoder(stack, encoded[0][0], rows.labels, label_weight, self.rng)
        elif stack.classifier:
            steering = labels.steer_sums(stack, particles, share, rows.labels, label_weight)
        d_nodes = self._decoder_gradients(particles, share, steering)
        for k, (outputs, activations) in encoded.items():
            proposal, values, inputs = stack.proposals[k], *(a[:, :, 0] for a in nodes[k][:2])
            d_outputs = np.zeros(1)
            if k in self.scored:
                d_outputs = signal[..., None] * proposal.score(outputs, values)
            if k in d_nodes:
                d_inputs = d_nodes[k].reshape(values.shape)
                d_outputs = d_outputs + proposal.pathwise(outputs, inputs, d_inputs, share)
            d_outputs = d_outputs.sum(axis=1) + (d_top if k == 0 else 0)
            stack.encoders[k].backward(activations, d_outputs, to_inputs=False)
        return value

    def _encode(self, rows: Rows) -> dict[int, tuple[np.ndarray, list[np.ndarray]]]:
        """Each encoder's outputs, with an axis for the particles, and its activations."""
        if not self.stack.encoders:
            return {}
        features = self.stack.features(rows)
        if dropout := self.objective.dropout:
            values = features[:, : self.stack.n_features]
            values *= (self.rng.random(values.shape, np.float32) >= dropout) / (1 - dropout)
        passes = {k: encoder.forward(features) for k, encoder in self.stack.encoders.items()}
        return {k: (outputs[:, None], activations) for k, (outputs, activations) in passes.items()}

    def _ancestors(self) -> dict[int, Node]:
        if not self.stack.n_ancestors:
            return {}
        seeds = self.rng.integers(2**64, size=tuning.N_TRAINING_ANCESTORS, dtype=np.uint64)
        draws = self.stack.ancestors(
            self.stack.n_ancestors, seeds, Accuracy(tuning.ANCESTOR_EFFORT, ranking=True)
        )
        return {k: Node.of_states(*draw) for k, draw in enumerate(draws)}

    def _log_prob(self, link: Link, row_seeds: np.ndarray) -> np.ndarray:
        seeds, training = link.seeds(row_seeds), self.training
        if link.parent.shared:
            seeds = noise.spawn(seeds, link.n_machines).T
            # Summed states may be weighed by weights a few steps old: any Q gives a valid bound.
            if not self.scored:
                training = training._replace(lifetime=tuning.TABLE_LIFETIME)
        return link.layer.weigh(link.theta, link.values, seeds, training)

    def _decoder_gradients(
        self, particles: Particles, share: np.ndarray, steering: dict[int, np.ndarray]
    ) -> dict[int, np.ndarray]:
        """Write the decoders' gradients, and return those of the reparameterised latents.

        `steering` adds to the weights of some links' (machine, value) pairs.
        """
        stack = self.stack
        # Importance weights leave only a particle or two per row that matter.
        per_row = min(2, share.shape[1]) if self.objective.kind == "iwae" else share.shape[1]
        n_draws = max(
            tuning.MIN_SAMPLER_DRAWS * (1 if stack.proposals else 4), len(share) * per_row
        )
        training = self.training._replace(n_draws=n_draws)
        pathwise = [k for k in stack.proposals if k not in self.scored or stack.smoothed]
        d_nodes = {k: np.zeros((*share.shape, stack.layers[k].size)) for k in pathwise}
        for link, weight in zip(particles.links, particles.marginals(share)[1:], strict=True):
            k = link.index
            if k < stack.n_ancestors:  # each draw belongs to its own parent
                pairs = weight.sum(axis=(0, 1)).reshape(link.n_machines, -1)
                values = link.child.values.reshape(*pairs.shape, -1)
            else:
                pairs, values = particles.pair_weights(link, weight), link.values
            if k in steering:  # a sampler takes no negative weights
                pairs = np.maximum(pairs + steering[k], -np.inf if link.layer.closed_form else 0)
            is_output = link.layer is stack.output
            for part in [link] + ([particles.detail] if is_output and particles.detail else []):
                own = values if part is link else part.values
                d_theta, d_values = part.layer.gradient(part.theta, own, pairs, training)
                d_parent = part.decoder.backward(part.forward[1], d_theta, k - 1 in d_nodes)
                if d_parent is not None:
                    d_nodes[k - 1] += d_parent[:, : d_nodes[k - 1].shape[2]].reshape(
                        *share.shape, -1
                    )
                if k in d_nodes and d_values is not None:
                    d_nodes[k] += link.to_table(d_values).sum(axis=2)[:, :, 0]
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
    total, share = normalise(log_weight, 1)
    # VIMCO (Mnih and Rezende, 2016): the bound again, with one particle at the others' mean.
    replaced = np.where(np.eye(count, dtype=bool), others[:, :, None], log_weight[:, None])
    return total - np.log(count), share, total[:, None] - log_sum_exp(replaced, 2) - share
