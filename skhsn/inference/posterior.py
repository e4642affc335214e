"""Likelihoods, posterior means and samples of a trained stack.

Where possible the sampled latents are a fixed set of draws from the prior, the same for every row,
which makes the estimate a normalised model in itself. Otherwise each row gets importance samples
from the encoders. All noise is seeded by the model and the row's content.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from scipy.special import ndtri
from sklearn.utils import gen_batches

from skhsn._numerics import noise
from skhsn._numerics.logs import log_sum_exp
from skhsn.inference.particles import Node, Particles
from skhsn.ising import tables
from skhsn.layers.base import Accuracy
from skhsn.layers.gaussian import StandardNormal
from skhsn.layers.proposals import smooth
from skhsn.layers.stack import Rows, Stack

_FLOATS_PER_BATCH = 2**20
_MAX_COARSE_BITS = 12
_REFILL_TURNS = 20
_BROAD_EVERY = 4  # one particle in this many ignores the encoder, in case that misses a mode

Summary = Callable[[Rows], dict[str, np.ndarray]]


@dataclass(frozen=True)
class Effort:
    """How much work estimates get. The counts are powers of two."""

    n_particles: int
    n_ancestors: int = 1024
    step_factor: float = 1.0
    table_budget: float = 2.0**26

    @classmethod
    def scaled(cls, stack: Stack, factor: float = 1.0, more_particles: int = 1) -> "Effort":
        size, doublings = stack.output.size, 2.0 ** round(np.log2(factor))
        n_particles = 256 if size <= 32 or not stack.binary[-1] else 128 if size <= 128 else 64
        n_particles *= more_particles
        n_particles, n_ancestors = (max(4, int(n * doublings)) for n in (n_particles, 1024))
        return cls(n_particles, n_ancestors, factor**0.5, 2.0**26 * max(1, doublings))


class Posterior:
    """`blur` is the ABC tolerance. `from_prior` draws every sampled latent from the prior."""

    def __init__(
        self,
        stack: Stack,
        seed: int,
        effort: Effort,
        conservative: bool = True,
        blur: float = 0,
        from_prior: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.stack, self.seed, self.effort, self.n_jobs = stack, seed, effort, n_jobs
        depth = len(stack.layers)
        self.sampled = [k for k in range(depth - 1) if not stack.summable[k]]
        lowest = self.sampled[-1] + 1 if self.sampled else 0
        # The prior is a fair proposal only where a row says little about its latents.
        is_coarse = lowest < depth - 1 or (
            stack.binary[-1] and stack.output.size <= _MAX_COARSE_BITS
        )
        self.n_ancestors = lowest if is_coarse or from_prior else 0
        self.uses_encoders = bool(self.sampled) and not self.n_ancestors
        self.has_grid = self.n_ancestors > 0 and not stack.n_inputs
        self.n_particles = effort.n_particles if self.sampled and not self.has_grid else 1
        self.accuracies = [
            Accuracy(
                shared=self._n_machines(k) > 0,
                table_budget=effort.table_budget,
                n_steps=max(2, round(effort.step_factor * n_steps)),
                n_chains=effort.n_particles // self.n_particles,
                conservative=conservative,
                blur=blur if k == depth - 1 else 0,
            )
            for k, n_steps in enumerate(annealing_steps(stack))
        ]

    def log_likelihood(self, rows: Rows) -> np.ndarray:
        def summary(rows: Rows) -> dict[str, np.ndarray]:
            log_weight = self._weighted(rows)[1]
            return {"": log_sum_exp(log_weight, 1) - np.log(log_weight.shape[1])}

        total = self._over_batches(summary, rows)[""]
        if self.stack.binary[-1]:  # noise must not lift a probability above 1
            n_observed = np.count_nonzero(rows.values, axis=1)
            return np.where(n_observed > self.accuracies[-1].blur, np.minimum(total, 0), 0)
        return np.where(rows.missing().all(axis=1), 0, total)

    def embedding(self, rows: Rows) -> np.ndarray:
        """The mean of z0: the encoder's, where it was trained for such rows and has no better."""
        stack = self.stack
        if len(stack.layers) == 1:
            return self.completed(rows)

        def summary(rows: Rows) -> dict[str, np.ndarray]:
            particles, weights = self._marginals(rows)
            return {"": _average(weights[1], particles.nodes[1].values)}

        means = np.empty((len(rows.values), stack.layers[0].size))
        inferred = rows.incomplete() | any(stack.summable[:2])
        if inferred.any():
            means[inferred] = self._over_batches(summary, rows.take(inferred))[""]
        encoded = np.flatnonzero(~inferred)
        for start in range(0, len(encoded), 1024):
            batch = encoded[start : start + 1024]
            outputs, _ = stack.encoders[0].forward(stack.features(rows.take(batch)))
            means[batch] = stack.proposals[0].mean(outputs)
        return means.clip(-1, 1) if stack.binary[0] else means

    def completed(self, rows: Rows) -> np.ndarray:
        """The output layer's posterior mean."""

        def summary(rows: Rows) -> dict[str, np.ndarray]:
            particles, weights = self._marginals(rows)
            link = particles.links[-1]
            seeds = link.seeds(self._seeds(rows))
            means = link.layer.mean(link.theta, link.values, seeds, self.accuracies[-1])
            return {"": _average(weights[-2], link.to_table(means)[:, :, :, 0])}

        return self._over_batches(summary, rows)[""]

    def parameters(self, rows: Rows) -> list[dict[str, np.ndarray]]:
        """Each layer's `describe`, averaged over the posterior of its parent. What is the same
        for every row has a leading axis of 1."""
        fixed: list[dict[str, np.ndarray]] = [{} for _ in self.stack.layers]

        def summary(rows: Rows) -> dict[str, np.ndarray]:
            particles, weights = self._marginals(rows)
            averages = {}
            for link, weight in zip(particles.links, weights, strict=False):
                for name, values in link.layer.describe(link.theta).items():
                    if len(values) < len(link.theta) or not link.parent.fed.size:
                        fixed[link.index][name] = values
                        continue
                    flat = _average(weight, values.reshape(*link.parent.fed.shape[:3], -1))
                    averages[f"{link.index}.{name}"] = flat.reshape(len(flat), *values.shape[1:])
            return averages

        for key, values in self._over_batches(summary, rows).items():
            index, name = key.split(".", 1)
            fixed[int(index)][name] = values
        return fixed

    def sample(self, inputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A draw of the output per row of `inputs`, which has no columns if z0 is not observed."""
        seeds = rng.integers(2**64, size=len(inputs), dtype=np.uint64)
        top, parents, machine = 0, inputs[:1], np.zeros(len(inputs), np.int64)
        if self.has_grid:
            top, parents = self.n_ancestors, self._grid[-1].fed[0, 0]
            machine = rng.integers(len(parents), size=len(inputs))

        def draw(batch: slice) -> np.ndarray:
            above = (parents, machine[batch])
            if self.stack.n_inputs:
                above = (inputs[batch], np.arange(batch.stop - batch.start))
            return self._descend(top, len(self.stack.layers), *above, seeds[batch])[-1][0]

        return np.concatenate(self._in_parallel(draw, len(seeds), self._floats_per_draw()))

    def sample_given(self, row: Rows, n_samples: int, rng: np.random.Generator) -> np.ndarray:
        """Draws that agree with one partial row, from parents resampled by their posterior."""
        particles, weights = self._marginals(row)
        link, chances = particles.links[-1], weights[-2].ravel()
        machine = rng.choice(len(chances), n_samples, p=chances / chances.sum()) % len(link.theta)
        seeds = rng.integers(2**64, size=n_samples, dtype=np.uint64)

        def draw(batch: slice) -> np.ndarray:
            theta, local, accuracy = link.theta, machine[batch], self.accuracies[-1]
            if not accuracy.shared:
                used, local = np.unique(local, return_inverse=True)
                theta = theta[used]
            return link.layer.sample(theta, local, row.values[0], seeds[batch], accuracy)

        return np.concatenate(self._in_parallel(draw, n_samples, self._floats_per_draw()))

    def _n_machines(self, index: int) -> int:
        """How many machines of a layer all rows share, or 0 if each particle has its own."""
        if self.has_grid and index == self.n_ancestors:
            return self.effort.n_ancestors
        if index == 0:
            return int(not self.stack.n_inputs)
        return 2 ** self.stack.parent_sizes[index] if self.stack.summable[index - 1] else 0

    def _descend(
        self, top: int, bottom: int, parents: np.ndarray, machine: np.ndarray, seeds: np.ndarray
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Ancestral draws of layers top..bottom-1, as (values, what the next network is fed)."""
        stack, draws = self.stack, []
        for k in range(top, bottom):
            theta, own_seeds = stack.decoders[k].forward(parents)[0], noise.salted(seeds, k)
            values = stack.layers[k].sample(theta, machine, None, own_seeds, self.accuracies[k])
            parents, machine = values.astype(np.float64), np.arange(len(seeds))
            if k == 0 and stack.smoothed:
                parents = smooth(values, noise.uniforms(noise.salted(seeds, -2), values.shape[1]))
            draws.append((values, parents))
            if k < len(stack.summable) and stack.summable[k]:
                parents = tables.all_states(values.shape[1]).astype(np.float64)
                machine = tables.state_index(values)
        return draws

    @cached_property
    def _grid(self) -> list[Node]:
        count, root = self.effort.n_ancestors, self.stack.layers[0]
        seeds = noise.spawn(np.array([self.seed], np.uint64), count)[0]
        if isinstance(root, StandardNormal):
            points = ndtri(noise.even_points(count, root.size))
            below = self._descend(1, self.n_ancestors, points, np.arange(count), seeds)
            draws = [(points, points), *below]
        else:
            machine = np.zeros(count, np.int64)
            draws = self._descend(0, self.n_ancestors, np.empty((1, 0)), machine, seeds)
        return [Node(values[None, None], fed[None, None], True) for values, fed in draws]

    def _ancestors(self, rows: Rows) -> list[Node]:
        if self.has_grid:
            return self._grid
        seeds = noise.spawn(noise.content_seeds(rows.inputs, self.seed), self.n_particles)
        machine = np.arange(len(seeds)).repeat(self.n_particles)
        draws = self._descend(0, self.n_ancestors, rows.inputs, machine, seeds.ravel())
        shape = (*seeds.shape, 1, -1)
        return [Node(values.reshape(shape), fed.reshape(shape), False) for values, fed in draws]

    def _features(self, rows: Rows, seeds: np.ndarray) -> np.ndarray:
        """What the encoders see. They may never have met a hole, so each is refilled in turns of
        encoding and decoding."""
        stack, features = self.stack, self.stack.features(rows)
        holed = np.flatnonzero(rows.incomplete())
        last, size = len(stack.layers) - 2, stack.output.size
        accuracy = replace(self.accuracies[-1], n_chains=1)
        for turn in range(_REFILL_TURNS if len(holed) else 0):
            parents = stack.proposals[last].mean(stack.encoders[last].forward(features[holed])[0])
            theta, own_seeds = stack.decoders[-1].forward(parents)[0], seeds[holed, None]
            values, own_seeds = rows.values[holed, None], noise.salted(own_seeds, 2000 + turn)
            means = stack.output.mean(theta, values, own_seeds, accuracy)[:, 0]
            features[holed, :size] = means - stack.weights["mean"]
        return features

    def _proposed(
        self, index: int, features: np.ndarray, known: np.ndarray, seeds: np.ndarray
    ) -> tuple[Node, np.ndarray]:
        """Importance samples of one layer, and their log-density."""
        proposal, count = self.stack.proposals[index], self.n_particles
        outputs = proposal.widened(self.stack.encoders[index].forward(features)[0], known)[:, None]
        shift = noise.uniforms(noise.salted(seeds, -3 - index), proposal.size)[:, None]
        order = np.arange(count)
        if index != self.sampled[0]:  # or the layers' draws would not be independent
            order = noise.uniforms(noise.salted(seeds, 1000 + index), count).argsort()
        points = ((noise.even_points(count, proposal.size)[order] + shift) % 1).clip(1e-12, None)
        is_guided = order[..., None] >= count // _BROAD_EVERY
        values, fed = proposal.draw(outputs * is_guided, points)
        log_density = np.logaddexp(
            proposal.log_prob(outputs, values) + np.log1p(-1 / _BROAD_EVERY),
            proposal.log_prob(0 * outputs, values) - np.log(_BROAD_EVERY),
        )
        return Node(values[:, :, None], fed[:, :, None], False), log_density

    def _seeds(self, rows: Rows) -> np.ndarray:
        seeds = noise.content_seeds(rows.values, self.seed)
        return seeds ^ noise.content_seeds(rows.inputs, self.seed + 1)

    def _weighted(self, rows: Rows) -> tuple[Particles, np.ndarray]:
        stack, seeds, log_proposal = self.stack, self._seeds(rows), np.zeros(1)
        nodes = list(self._ancestors(rows)) if self.n_ancestors else []
        if self.uses_encoders:
            features = self._features(rows, seeds)
            known = np.maximum(1 - rows.missing().mean(axis=1, keepdims=True), 1e-6)
        for k in range(len(nodes), len(stack.layers) - 1):
            if stack.summable[k]:
                nodes.append(Node.of_states(stack.layers[k].size))
                continue
            node, log_density = self._proposed(k, features, known, seeds)
            nodes.append(node)
            log_proposal = log_proposal + log_density
        particles = Particles(stack, rows, nodes, log_proposal, self.n_ancestors)
        return particles, particles.weigh(seeds, self.accuracies)

    def _marginals(self, rows: Rows) -> tuple[Particles, list[np.ndarray]]:
        particles, log_weight = self._weighted(rows)
        share = np.exp(log_weight - log_sum_exp(log_weight, 1, keepdims=True))
        return particles, particles.marginals(share)

    def _floats_per_draw(self) -> int:
        parts = zip(self.stack.layers, self.stack.decoders, strict=True)
        return max(max(z.floats_per_machine(), 64, network.widest) for z, network in parts)

    def _over_batches(self, summary: Summary, rows: Rows) -> dict[str, np.ndarray]:
        stack, floats = self.stack, 0
        for k, layer in enumerate(stack.layers):
            n_machines, accuracy = self._n_machines(k), self.accuracies[k]
            if self.has_grid and layer is not stack.output:
                floats += self.effort.n_ancestors
                continue
            own = 0 if n_machines else stack.decoders[k].widest + layer.floats_per_machine()
            own += max(n_machines, 1) * layer.size
            if layer.is_tabulated(n_machines, accuracy):
                own += 2**layer.size * (1 if n_machines else layer.size)
            elif stack.binary[k]:
                own += accuracy.n_chains * layer.size // 4
            floats += self.n_particles * own
        parts = self._in_parallel(lambda batch: summary(rows.take(batch)), len(rows.values), floats)
        return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}

    def _in_parallel(self, work: Callable, count: int, floats_each: int) -> list:
        size, n_threads = (
            max(1, _FLOATS_PER_BATCH // floats_each),
            effective_n_jobs(self.n_jobs or 1),
        )
        if n_threads == 1 or count <= size:
            return [work(batch) for batch in gen_batches(count, size)]
        first = work(slice(0, 1))  # alone, so that tables on shared machines are made once
        rest = (slice(start, min(start + size, count)) for start in range(1, count, size))
        return [first, *Parallel(n_threads, require="sharedmem")(map(delayed(work), rest))]


def annealing_steps(stack: Stack) -> list[int]:
    """Per layer, from fixed parent values, so that it depends on the weights alone."""
    steps = []
    for layer, network in zip(stack.layers, stack.decoders, strict=True):
        parents = np.sign(np.sin(np.outer(np.arange(1, 9), np.arange(1, network.n_inputs + 1))))
        steps.append(layer.annealing_steps(network.forward(parents)[0]))
    return steps


def _average(weight: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Per row, the sum over particles and states of weight (row, particle, state) times values."""
    if values.shape[1] == 1:
        weight = weight.sum(axis=1, keepdims=True)
    values = values.reshape(len(values), values.shape[1] * values.shape[2], values.shape[3])
    return (weight.reshape(len(weight), 1, -1) @ values)[:, 0]
