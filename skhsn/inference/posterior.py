"""Likelihoods, posterior means and samples of a trained stack.

Where possible the sampled latents are a fixed set of draws from the prior, the same for every row,
which makes the estimate a normalised model in itself. Otherwise each row gets importance samples.
All noise is seeded by the model and the row's content.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from sklearn.utils import gen_batches

from skhsn._numerics import noise
from skhsn._numerics.logs import normalise
from skhsn._numerics.resampling import systematic
from skhsn.inference import importance, tuning
from skhsn.inference.particles import Link, Node, Particles
from skhsn.layers.base import Accuracy, SharedMachines, Statistic
from skhsn.layers.stack import Draw, Rows, Stack

_FLOATS_PER_BATCH = 2**19
_MAX_PARTICLES_WHEN_GIVEN = 4096
_PRIOR_DRAWS = 128
Result = TypeVar("Result")


class Posterior:
    """`from_prior` draws every sampled latent from the prior, for rows of which nothing is
    known."""

    def __init__(
        self,
        stack: Stack,
        seed: int,
        accuracy: Accuracy,
        n_jobs: int | None = None,
        from_prior: bool = False,
    ) -> None:
        self.stack, self.seed, self.n_jobs = stack, seed, n_jobs
        sampled = [k for k, is_summed in enumerate(stack.summable) if not is_summed]
        self.n_ancestors = _n_ancestors(stack, sampled, from_prior)
        self.proposed = [k for k in sampled if k >= self.n_ancestors]
        self.has_grid = self.n_ancestors > 0 and not stack.n_observed
        doublings = 2.0 ** round(np.log2(accuracy.effort))
        n_draws, n_points = tuning.N_PARTICLES, tuning.N_SHARED_POINTS
        if not stack.output.closed_form:
            n_draws = tuning.costly_particles(stack.output.size)
            if self.n_ancestors == len(stack.layers) - 1:
                n_points = tuning.costly_points(stack.output.size)
        self.n_draws = n_draws = max(4, int(n_draws * doublings))
        self.n_points = max(64, int(n_points * doublings))
        self.n_particles = n_draws if self.proposed or (sampled and not self.has_grid) else 1
        self.accuracy = accuracy._replace(n_draws=n_draws // self.n_particles, seed=seed)
        self._shared: dict[int, SharedMachines | None] = {}

    def log_likelihood(self, rows: Rows) -> np.ndarray:
        def summary(batch: slice) -> np.ndarray:
            log_weight = self._weighted(rows.take(batch))[1]
            return normalise(log_weight, 1)[0] - np.log(log_weight.shape[1])

        total, coding = np.concatenate(self._over_rows(summary, rows)), self.stack.coding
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

        def infer(batch: slice) -> np.ndarray:
            return _top_moments(*self._marginals(inferred.take(batch)))

        if is_encoded.any():
            floats = (
                stack.coding.n_features
                + 256
                + self._floats_per_particle(first or 0) * tuning.N_EMBEDDING_POINTS
            )
            parts = self._in_parallel(
                lambda b: self._encode(encoded.take(b)), is_encoded.sum(), floats
            )
            result[is_encoded] = np.concatenate(parts)
        if not is_encoded.all():
            result[~is_encoded] = np.concatenate(self._over_rows(infer, inferred))
        return result

    def expectation(self, rows: Rows, statistic: Statistic) -> np.ndarray:
        """The posterior mean of a function of the output layer's values."""

        def summary(batch: slice) -> np.ndarray:
            part = rows.take(batch)
            particles, weights = self._marginals(part)
            link = particles.links[-1]
            seeds = link.seeds(self._seeds(part))
            if shared := self._machines(link.index):
                return shared.expectation(part.values, seeds, weights[-2][:, 0].T, statistic)
            each = link.layer.expectation(link.theta, link.values, seeds, self.accuracy, statistic)
            return _average(weights[-2], link.to_table(each)[:, :, :, 0])

        return np.concatenate(self._over_rows(summary, rows))

    def parameters(self, rows: Rows) -> list[dict[str, np.ndarray]]:
        """Each layer's `describe`, averaged over the posterior of its parent. What is the same
        for every row has a leading axis of 1."""
        described: list[dict[str, np.ndarray]] = [{} for _ in self.stack.layers]

        def summary(batch: slice) -> dict[tuple[int, str], np.ndarray]:
            particles, weights = self._marginals(rows.take(batch))
            averages = {}
            for link, weight in zip(particles.links, weights, strict=False):
                for name, values in link.layer.describe(link.theta).items():
                    if len(values) < len(link.theta) or not link.parent.inputs.size:
                        described[link.index][name] = values
                        continue
                    flat = _average(weight, values.reshape(*link.parent.inputs.shape[:3], -1))
                    averages[link.index, name] = flat.reshape(len(flat), *values.shape[1:])
            return averages

        parts = self._over_rows(summary, rows)
        for index, name in parts[0]:
            described[index][name] = np.concatenate([part[index, name] for part in parts])
        return described

    def sample(self, inputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A draw of the output per row of `inputs`, which may have no columns."""
        seeds, depth = (
            rng.integers(2**64, size=len(inputs), dtype=np.uint64),
            len(self.stack.layers),
        )

        def draw(batch: slice) -> np.ndarray:
            *above, output = self._descend(inputs[batch], seeds[batch], depth)
            parents = self._parents(above, inputs[batch])
            return self.stack.finish(output.values, parents, seeds[batch])

        return np.concatenate(self._in_parallel(draw, len(seeds), self._floats_per_draw()))

    def sample_given(self, rows: Rows, n_samples: int, rng: np.random.Generator) -> np.ndarray:
        """Adjacent draws for each partial row, from parents resampled by their posterior."""
        seeds = rng.integers(2**64, size=len(rows.values), dtype=np.uint64)
        return self._draw_given(rows, n_samples, seeds, lambda draws: draws)

    def expected_numbers(self, rows: Rows) -> np.ndarray:
        """The posterior mean of the finest coding's statistic."""
        coding, count = self.stack.coding, tuning.DRAWS_PER_MEAN * self.n_draws
        if not coding.details:
            return self.expectation(rows, coding.statistic)

        def average(draws: np.ndarray) -> np.ndarray:
            return (
                coding.details.statistic(draws).reshape(len(draws) // count, count, -1).mean(axis=1)
            )

        return self._draw_given(rows, count, self._seeds(rows), average, self.n_particles)

    def _draw_given(
        self, rows: Rows, n_samples: int, seeds: np.ndarray, summary: Statistic, count: int = 0
    ) -> np.ndarray:
        wanted = min(2 ** int(np.log2(8 * n_samples)), _MAX_PARTICLES_WHEN_GIVEN)
        count = count or (1 if self.n_particles == 1 else max(self.n_particles, wanted))

        def draw(batch: slice) -> np.ndarray:
            part, own = rows.take(batch), noise.salted(seeds[batch], -1)
            particles, weights = self._marginals(part, seeds[batch], count)
            link, chances = particles.links[-1], weights[-2].reshape(len(own), -1)
            uniform = noise.uniforms(own, n_samples + 1)
            machine = systematic(chances, n_samples, uniform[:, 0])
            machine = np.take_along_axis(machine, uniform[:, 1:].argsort(), 1).ravel()
            row = np.arange(len(own)).repeat(n_samples)
            draw_seeds, draws = noise.spawn(noise.salted(own, 0), n_samples).ravel(), []
            for piece in gen_batches(len(row), 1 + _FLOATS_PER_BATCH // self._floats_per_draw()):
                given = (part.values[row[piece]], draw_seeds[piece])
                flat = (row[piece] * chances.shape[1] + machine[piece]) % link.n_machines
                if shared := self._machines(link.index):
                    values = shared.sample(flat, *given)
                else:
                    used, local = np.unique(flat, return_inverse=True)
                    values = link.layer.sample(link.theta[used], local, *given, self.accuracy)
                draws.append(self.stack.finish(values, link.parents[flat], given[1]))
            return summary(np.concatenate(draws))

        floats = self._floats_per_row() * count // self.n_particles + n_samples * (
            8 + self.stack.output.size // 4
        )
        return np.concatenate(self._in_parallel(draw, len(seeds), floats))

    def _accuracy(self, index: int) -> Accuracy:
        is_output = index == len(self.stack.layers) - 1
        return self.accuracy if is_output else self.accuracy._replace(blur=0)

    def _machines(self, index: int) -> SharedMachines | None:
        """A layer's machines, if all rows share them. Each is worked out once."""
        if index not in self._shared:
            stack, level = self.stack, min(index, len(self.stack.layers) - 1)
            parents = stack.few_parents(level)
            has_covariates = stack.n_covariates and stack.layers[level] is stack.output
            if self.has_grid and level == self.n_ancestors and not has_covariates:
                parents = self._grid[-1].inputs
            accuracy = self._accuracy(index)
            self._shared[index] = (
                None if parents is None else stack.machines(index, parents, accuracy)
            )
        return self._shared[index]

    @cached_property
    def _grid(self) -> list[Draw]:
        seeds = noise.spawn(np.array([self.seed], np.uint64), self.n_points)[0]
        return self.stack.ancestors(self.n_ancestors, seeds, self.accuracy._replace(blur=0))

    def _descend(self, inputs: np.ndarray, seeds: np.ndarray, depth: int) -> list[Draw]:
        """A draw of the first `depth` layers from the prior, for each row of `inputs`."""
        stack, draws, point = self.stack, [], None
        if self.has_grid:
            point = (noise.uniforms(noise.salted(seeds, -1), 1)[:, 0] * self.n_points).astype(int)
            draws = [Draw(values[point], parents[point]) for values, parents in self._grid]
        for k in range(len(draws), depth):
            parents = self._parents(draws, inputs)
            draws.append(stack.draw(k, parents, seeds, self._accuracy(k), self._machines(k), point))
            point = None
        return draws

    def _parents(self, above: list[Draw], inputs: np.ndarray) -> np.ndarray:
        """What the decoder below these draws takes."""
        stack = self.stack
        parents = above[-1].inputs if above else inputs[:, : stack.n_observed]
        has_covariates = stack.n_covariates and len(above) == len(stack.layers) - 1
        return np.hstack([parents, inputs]) if has_covariates else parents

    def _prior_particles(self, inputs: np.ndarray, count: int, depth: int) -> list[Node]:
        seeds = noise.spawn(noise.content_seeds(inputs, self.seed), count)
        draws = self._descend(inputs.repeat(count, axis=0), seeds.ravel(), depth)
        return [Node.of_particles([part.reshape(*seeds.shape, -1) for part in d]) for d in draws]

    def _prior_normals(self, inputs: np.ndarray) -> importance.Normals:
        """The Gaussian that is nearest to the prior of the layer above the output."""
        depth = len(self.stack.layers) - 1
        count = _PRIOR_DRAWS + 8 * self.stack.layers[depth - 1].size
        return importance.Normals.of_draws(
            self._prior_particles(inputs, count, depth)[-1].values[:, :, 0]
        )

    @cached_property
    def _shared_prior(self) -> importance.Normals:
        return self._prior_normals(np.empty((1, 0)))

    def _seeds(self, rows: Rows) -> np.ndarray:
        seeds = noise.content_seeds(rows.values, self.seed)
        return seeds ^ noise.content_seeds(np.hstack([rows.inputs, rows.details]), self.seed + 1)

    def _latents(self, rows: Rows, sampled: dict[int, Node], count: int, depth: int) -> list[Node]:
        if self.has_grid:
            nodes = [Node.of_states(*draw) for draw in self._grid]
        else:
            nodes = (
                self._prior_particles(rows.inputs, count, self.n_ancestors)
                if self.n_ancestors
                else []
            )
        rest = range(len(nodes), depth)
        return nodes + [sampled.get(k) or Node.of_states(self.stack.states(k)) for k in rest]

    def _weighted(
        self, rows: Rows, seeds: np.ndarray | None = None, count: int | None = None
    ) -> tuple[Particles, np.ndarray]:
        stack, count = self.stack, count or self.n_particles
        seeds = self._seeds(rows) if seeds is None else seeds
        sampled: dict[int, Node] = {}
        log_proposal, prior = np.zeros(1), None
        if self.proposed:
            if not stack.binary[self.proposed[-1]]:
                prior = self._prior_normals(rows.inputs) if stack.n_observed else self._shared_prior
            adapts = self.accuracy.effort > tuning.VALIDATION_EFFORT
            sampled, log_proposal = importance.propose(
                stack, rows, seeds, self.proposed, count, prior, adapts
            )
        latents = self._latents(rows, sampled, count, len(stack.layers) - 1)
        particles = Particles(stack, rows, latents, log_proposal, self.n_ancestors)
        return particles, particles.weigh(lambda link, prior: self._log_prob(link, prior, seeds))

    def _log_prob(self, link: Link, log_prior: np.ndarray, row_seeds: np.ndarray) -> np.ndarray:
        if link.child.shared and link.parent.shared:  # every row must see the same estimate
            row_seeds = np.array([self.seed], np.uint64)
        seeds = link.seeds(row_seeds)
        if not (shared := self._machines(link.index)):
            return link.layer.log_prob(link.theta, link.values, seeds, self._accuracy(link.index))
        if log_prior.shape[:2] != (1, 1):
            log_prior = np.broadcast_to(log_prior, link.shape[:3]).repeat(link.shape[3], axis=1)
        return shared.log_prob(link.values[0], seeds, log_prior.reshape(-1, link.n_machines).T)

    def _marginals(
        self, rows: Rows, seeds: np.ndarray | None = None, count: int | None = None
    ) -> tuple[Particles, list[np.ndarray]]:
        particles, log_weight = self._weighted(rows, seeds, count)
        return particles, particles.marginals(normalise(log_weight, 1)[1])

    def _encode(self, rows: Rows) -> np.ndarray:
        """The moments of z0 under the topmost encoder, through any sums above it."""
        stack, first = self.stack, min(self.stack.proposals)
        proposal, outputs = (
            stack.proposals[first],
            stack.encoders[first].forward(stack.features(rows))[0],
        )
        if first == 0:
            return np.stack([proposal.mean(outputs), proposal.std(outputs)], axis=1)
        if first < self.n_ancestors:  # the grid covers that layer too
            return _top_moments(*self._marginals(rows))
        points = noise.even_points(tuning.N_EMBEDDING_POINTS // 2, proposal.size)
        node = Node.of_particles(proposal.draw(outputs[:, None], np.vstack([points, 1 - points])))
        latents, seeds = self._latents(rows, {first: node}, 1, first + 1), self._seeds(rows)
        particles = Particles(stack, rows, latents, 0, self.n_ancestors, with_output=False)
        shape = particles.weigh(lambda link, prior: self._log_prob(link, prior, seeds)).shape
        return _top_moments(particles, particles.marginals(np.full(shape, 1 / shape[1])))

    def _floats_per_draw(self) -> int:
        parts = zip(self.stack.layers, self.stack.decoders, strict=True)
        floats = max(max(z.floats_per_machine(), 64, network.widest) for z, network in parts)
        return floats + (self.stack.tilts.floats_per_machine() if self.stack.tilts else 0)

    def _floats_per_particle(self, index: int) -> int:
        stack, layer = self.stack, self.stack.layers[index]
        is_summed = index < len(stack.summable) and stack.summable[index]
        if shared := self._machines(index):
            return len(shared.theta) if is_summed else shared.floats_per_value()
        n_parents = 2 ** stack.layers[index - 1].size if index and stack.summable[index - 1] else 1
        own = stack.decoders[index].widest + layer.floats_per_machine()
        own += stack.tilts.floats_per_machine() if stack.tilts and layer is stack.output else 0
        return n_parents * (
            own + layer.size * (2**layer.size if is_summed else self.accuracy.n_draws)
        )

    def _floats_per_row(self) -> int:
        top = self.n_ancestors if self.has_grid else 0
        return self.n_particles * sum(
            map(self._floats_per_particle, range(top, len(self.stack.layers)))
        )

    def _over_rows(self, summary: Callable[[slice], Result], rows: Rows) -> list[Result]:
        return self._in_parallel(summary, len(rows.values), self._floats_per_row())

    def _in_parallel(
        self, work: Callable[[slice], Result], count: int, floats_each: int
    ) -> list[Result]:
        size, n_threads = (
            max(1, _FLOATS_PER_BATCH // floats_each),
            effective_n_jobs(self.n_jobs or 1),
        )
        first, *rest = gen_batches(int(count), size)
        if n_threads == 1 or not rest:
            return [work(first), *map(work, rest)]
        # The first goes alone, so that what all rows share is worked out once.
        return [work(first), *Parallel(n_threads, require="sharedmem")(map(delayed(work), rest))]


def _n_ancestors(stack: Stack, sampled: list[int], from_prior: bool) -> int:
    """How many layers are drawn from the prior, and not proposed for each row."""
    if sampled and (from_prior or _suits_prior_draws(stack, sampled[-1])):
        return sampled[-1] + 1
    # Proposals for two layers would ignore how closely one follows the other.
    if len(sampled) > 1 and not (stack.n_observed or stack.binary[sampled[-1]]):
        above = sampled[-2]
        if stack.layers[above].size <= tuning.MAX_SHARED_DIMENSIONS:
            return above + 1
    return stack.n_ancestors


def _suits_prior_draws(stack: Stack, lowest: int) -> bool:
    """Whether the lowest sampled layer, and so all above it, can be drawn from the prior."""
    if lowest < len(stack.layers) - 2:  # a row speaks to it only through a few summed states
        return True
    if stack.n_covariates:
        return False
    is_small = stack.layers[lowest].size <= tuning.MAX_SHARED_DIMENSIONS and not stack.n_observed
    return stack.coding.n_bits <= tuning.MAX_COARSE_BITS or (
        is_small and not stack.output.closed_form
    )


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
