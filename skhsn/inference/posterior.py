"""Likelihoods and posterior means of a trained stack."""

from typing import Any

import numpy as np

from skhsn._numerics import noise
from skhsn._numerics.logs import normalise
from skhsn.inference import drawing, tuning
from skhsn.inference.particles import Node, Particles
from skhsn.inference.weighing import Weighing
from skhsn.layers.base import Statistic
from skhsn.layers.stack import Rows


class Posterior(Weighing):
    def log_likelihood(self, rows: Rows) -> np.ndarray:
        def summary(batch: slice) -> np.ndarray:
            log_weight = self.weighted(rows.take(batch))[1]
            return normalise(log_weight, 1)[0] - np.log(log_weight.shape[1])

        total, coding = np.concatenate(self.over_rows(summary, rows)), self.stack.coding
        n_known = coding.known(rows.values).sum(axis=1)
        if np.isfinite(coding.n_bits):  # noise must not lift a probability above 1
            return np.where(n_known > self.accuracy.blur, np.minimum(total, 0), 0)
        return np.where(n_known > 0, total, 0)

    def embedding(self, rows: Rows) -> np.ndarray:
        """The mean and standard deviation of z0, of shape (n_rows, 2, size).

        They come from the encoders where those were trained for such rows and nothing is exact.
        """
        stack, result = self.stack, np.empty((len(rows.values), 2, self.stack.layers[0].size))
        first = min(stack.proposals, default=None)
        is_encoded: Any
        if first is None or stack.summable[first]:
            is_encoded = np.zeros(len(result), bool)
        elif stack.classifier:  # only the encoders have heard of the labels
            is_encoded = np.ones(len(result), bool)
        else:
            is_exact = any(stack.summable[first : first + 2])
            is_encoded = stack.coding.known(rows.values).all(axis=1) & (not is_exact)
        encoded, inferred = rows.take(is_encoded), rows.take(~is_encoded)

        def encode(batch: slice) -> np.ndarray:
            return self._encode(encoded.take(batch))

        def infer(batch: slice) -> np.ndarray:
            return _top_moments(*self.marginals(inferred.take(batch)))

        if is_encoded.any():
            floats = self.floats_per_particle(first or 0) * tuning.N_EMBEDDING_POINTS
            floats += stack.n_features + stack.encoders[first or 0].widest
            parts = self.in_parallel(encode, len(encoded.values), floats)
            result[is_encoded] = np.concatenate(parts)
        if not is_encoded.all():
            result[~is_encoded] = np.concatenate(self.over_rows(infer, inferred))
        return result

    def expectation(self, rows: Rows, statistic: Statistic) -> np.ndarray:
        """The posterior mean of a function of the output layer's values."""

        def summary(batch: slice) -> np.ndarray:
            part = rows.take(batch)
            particles, weights = self.marginals(part)
            link = particles.links[-1]
            seeds = link.seeds(self.seeds(part))
            if shared := self.machines(link.index):
                return shared.expectation(part.values, seeds, weights[-2][:, 0].T, statistic)
            each = link.layer.expectation(link.theta, link.values, seeds, self.accuracy, statistic)
            return _average(weights[-2], link.to_table(each)[:, :, :, 0])

        return np.concatenate(self.over_rows(summary, rows))

    def parameters(self, rows: Rows) -> list[dict[str, np.ndarray]]:
        """Each layer's `describe`, averaged over the posterior of its parent. What is the same
        for every row has a leading axis of 1."""
        described: list[dict[str, np.ndarray]] = [{} for _ in self.stack.layers]

        def summary(batch: slice) -> dict[tuple[int, str], np.ndarray]:
            particles, weights = self.marginals(rows.take(batch))
            averages = {}
            for link, weight in zip(particles.links, weights, strict=False):
                for name, values in link.layer.describe(link.theta).items():
                    if len(values) < len(link.theta) or not link.parent.inputs.size:
                        described[link.index][name] = values
                        continue
                    flat = _average(weight, values.reshape(*link.parent.inputs.shape[:3], -1))
                    averages[link.index, name] = flat.reshape(len(flat), *values.shape[1:])
            return averages

        parts = self.over_rows(summary, rows)
        for index, name in parts[0]:
            described[index][name] = np.concatenate([part[index, name] for part in parts])
        return described

    def expected_numbers(self, rows: Rows) -> np.ndarray:
        """The posterior mean of the finest coding's statistic."""
        coding, count = self.stack.coding, tuning.DRAWS_PER_MEAN * self.n_draws
        if not coding.details:
            return self.expectation(rows, coding.statistic)

        def average(draws: np.ndarray) -> np.ndarray:
            each = coding.details.statistic(draws)
            return each.reshape(len(draws) // count, count, -1).mean(axis=1)

        return drawing.draw_given(self, rows, count, self.seeds(rows), average, self.n_particles)

    def _encode(self, rows: Rows) -> np.ndarray:
        """The moments of z0 under the topmost encoder, through any sums above it."""
        stack, first = self.stack, min(self.stack.proposals)
        proposal, features = stack.proposals[first], stack.features(rows)
        outputs = stack.encoders[first].forward(features)[0]
        if first == 0:
            return np.stack([proposal.mean(outputs), proposal.std(outputs)], axis=1)
        if first < self.n_ancestors:  # the grid covers that layer too
            return _top_moments(*self.marginals(rows))
        points = noise.even_points(tuning.N_EMBEDDING_POINTS // 2, proposal.size)
        node = Node.of_particles(proposal.draw(outputs[:, None], np.vstack([points, 1 - points])))
        latents, seeds = self.latents(rows, {first: node}, 1, first + 1), self.seeds(rows)
        particles = Particles(stack, rows, latents, 0, self.n_ancestors, with_output=False)
        shape = particles.weigh(lambda link, prior: self.log_prob(link, prior, seeds)).shape
        return _top_moments(particles, particles.marginals(np.full(shape, 1 / shape[1])))


def _top_moments(particles: Particles, weights: list[np.ndarray]) -> np.ndarray:
    values = particles.nodes[1].values
    mean, square = (_average(weights[1], values**power) for power in (1, 2))
    return np.stack([mean, np.sqrt(np.maximum(square - mean**2, 0))], axis=1)


def _average(weight: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Per row, the sum over particles and states of weight (row, particle, state) times values."""
    if values.shape[1] == 1:
        weight = weight.sum(axis=1, keepdims=True)
    values = values.reshape(len(values), values.shape[1] * values.shape[2], values.shape[3])
    if len(values) == 1:
        return weight.reshape(len(weight), -1) @ values[0]
    return (weight.reshape(len(weight), 1, -1) @ values)[:, 0]
