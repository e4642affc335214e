"""Which latent values stand for a row when a trained stack is used, and their weights.

Where possible the sampled latents are a fixed set of draws from the prior, the same for every row,
which makes the estimate a normalised model in itself. Otherwise each row gets importance samples.
All noise is seeded by the model and the row's content.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from sklearn.utils import gen_batches

from skhsn._numerics import noise
from skhsn._numerics.logs import normalise
from skhsn.inference import importance, tuning
from skhsn.inference.particles import Link, Node, Particles
from skhsn.layers.base import Accuracy, SharedMachines
from skhsn.layers.stack import Draw, Rows, Stack

FLOATS_PER_BATCH = 2**19
_PRIOR_DRAWS = 128
Result = TypeVar("Result")


class Weighing:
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
        cells = stack.weights.get("cells", np.empty(0))
        self.n_points = max(64, int(n_points * doublings), len(cells) if cells.any() else 0)
        self.n_particles = n_draws if self.proposed or (sampled and not self.has_grid) else 1
        self.accuracy = accuracy._replace(n_draws=n_draws // self.n_particles, seed=seed)
        self._shared: dict[int, SharedMachines | None] = {}

    def _accuracy(self, index: int) -> Accuracy:
        is_output = index == len(self.stack.layers) - 1
        return self.accuracy if is_output else self.accuracy._replace(blur=0)

    def machines(self, index: int) -> SharedMachines | None:
        """A layer's machines, if all rows share them. Each is worked out once."""
        if index not in self._shared:
            stack, level = self.stack, min(index, len(self.stack.layers) - 1)
            parents = stack.few_parents(level)
            has_covariates = stack.n_covariates and stack.layers[level] is stack.output
            if self.has_grid and level == self.n_ancestors and not has_covariates:
                parents = self.grid[-1].inputs
            accuracy = self._accuracy(index)
            self._shared[index] = (
                None if parents is None else stack.machines(index, parents, accuracy)
            )
        return self._shared[index]

    @cached_property
    def grid(self) -> list[Draw]:
        seeds = noise.spawn(np.array([self.seed], np.uint64), self.n_points)[0]
        return self.stack.ancestors(self.n_ancestors, seeds, self.accuracy._replace(blur=0))

    @cached_property
    def _log_shares(self) -> np.ndarray:
        """Of the grid's points in the prior."""
        logs = np.zeros(self.n_points)
        if "cells" in self.stack.weights:
            logs = self.stack.weights["cells"][self.stack.cells(self.grid[0].values)]
        return logs - normalise(logs, 0)[0]

    def descend(self, inputs: np.ndarray, seeds: np.ndarray, depth: int) -> list[Draw]:
        """A draw of the first `depth` layers from the prior, for each row of `inputs`."""
        stack, draws, point = self.stack, [], None
        if self.has_grid:
            height = noise.uniforms(noise.salted(seeds, -1), 1)[:, 0]
            point = np.exp(self._log_shares).cumsum()[:-1].searchsorted(height)
            draws = [Draw(values[point], parents[point]) for values, parents in self.grid]
        for k in range(len(draws), depth):
            parents = self.parents(draws, inputs)
            draws.append(stack.draw(k, parents, seeds, self._accuracy(k), self.machines(k), point))
            point = None
        return draws

    def parents(self, above: list[Draw], inputs: np.ndarray) -> np.ndarray:
        """What the decoder below these draws takes."""
        stack = self.stack
        parents = above[-1].inputs if above else inputs[:, : stack.n_observed]
        has_covariates = stack.n_covariates and len(above) == len(stack.layers) - 1
        return np.hstack([parents, inputs]) if has_covariates else parents

    def _prior_particles(self, inputs: np.ndarray, count: int, depth: int) -> list[Node]:
        seeds = noise.spawn(noise.content_seeds(inputs, self.seed), count)
        draws = self.descend(inputs.repeat(count, axis=0), seeds.ravel(), depth)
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

    def seeds(self, rows: Rows) -> np.ndarray:
        seeds = noise.content_seeds(rows.values, self.seed)
        return seeds ^ noise.content_seeds(np.hstack([rows.inputs, rows.details]), self.seed + 1)

    def latents(self, rows: Rows, sampled: dict[int, Node], count: int, depth: int) -> list[Node]:
        if self.has_grid:
            nodes = [Node.of_states(*draw) for draw in self.grid]
        else:
            nodes = (
                self._prior_particles(rows.inputs, count, self.n_ancestors)
                if self.n_ancestors
                else []
            )
        rest = range(len(nodes), depth)
        return nodes + [sampled.get(k) or Node.of_states(self.stack.states(k)) for k in rest]

    def weighted(
        self, rows: Rows, seeds: np.ndarray | None = None, count: int | None = None
    ) -> tuple[Particles, np.ndarray]:
        stack, count = self.stack, count or self.n_particles
        seeds = self.seeds(rows) if seeds is None else seeds
        sampled: dict[int, Node] = {}
        log_proposal, prior = np.zeros(1), None
        if self.proposed:
            if not stack.binary[self.proposed[-1]]:
                prior = self._prior_normals(rows.inputs) if stack.n_observed else self._shared_prior
            adapts = self.accuracy.effort > tuning.VALIDATION_EFFORT
            sampled, log_proposal = importance.propose(
                stack, rows, seeds, self.proposed, count, prior, adapts
            )
        latents = self.latents(rows, sampled, count, len(stack.layers) - 1)
        particles = Particles(stack, rows, latents, log_proposal, self.n_ancestors)
        log_shares = self._log_shares if self.has_grid else None
        return particles, particles.weigh(partial(self.log_prob, row_seeds=seeds), log_shares)

    def log_prob(self, link: Link, log_prior: np.ndarray, row_seeds: np.ndarray) -> np.ndarray:
        if link.child.shared and link.parent.shared:  # every row must see the same estimate
            row_seeds = np.array([self.seed], np.uint64)
        seeds = link.seeds(row_seeds)
        if not (shared := self.machines(link.index)):
            return link.layer.log_prob(link.theta, link.values, seeds, self._accuracy(link.index))
        if log_prior.shape[:2] != (1, 1):
            log_prior = np.broadcast_to(log_prior, link.shape[:3]).repeat(link.shape[3], axis=1)
        return shared.log_prob(link.values[0], seeds, log_prior.reshape(-1, link.n_machines).T)

    def marginals(
        self, rows: Rows, seeds: np.ndarray | None = None, count: int | None = None
    ) -> tuple[Particles, list[np.ndarray]]:
        particles, log_weight = self.weighted(rows, seeds, count)
        return particles, particles.marginals(normalise(log_weight, 1)[1])

    def floats_per_draw(self) -> int:
        parts = zip(self.stack.layers, self.stack.decoders, strict=True)
        floats = max(max(z.floats_per_machine(), 64, network.widest) for z, network in parts)
        return floats + (self.stack.tilts.floats_per_machine() if self.stack.tilts else 0)

    def floats_per_particle(self, index: int) -> int:
        stack, layer = self.stack, self.stack.layers[index]
        is_summed = index < len(stack.summable) and stack.summable[index]
        if shared := self.machines(index):
            return len(shared.theta) if is_summed else shared.floats_per_value()
        n_parents = 2 ** stack.layers[index - 1].size if index and stack.summable[index - 1] else 1
        own = stack.decoders[index].widest + layer.floats_per_machine()
        own += stack.tilts.floats_per_machine() if stack.tilts and layer is stack.output else 0
        return n_parents * (
            own + layer.size * (2**layer.size if is_summed else self.accuracy.n_draws)
        )

    def floats_per_row(self) -> int:
        top = self.n_ancestors if self.has_grid else 0
        return self.n_particles * sum(
            map(self.floats_per_particle, range(top, len(self.stack.layers)))
        )

    def over_rows(self, summary: Callable[[slice], Result], rows: Rows) -> list[Result]:
        return self.in_parallel(summary, len(rows.values), self.floats_per_row())

    def in_parallel(
        self, work: Callable[[slice], Result], count: int, floats_each: int
    ) -> list[Result]:
        n_threads = effective_n_jobs(self.n_jobs or 1)
        first, *rest = gen_batches(int(count), max(1, FLOATS_PER_BATCH // floats_each))
        if n_threads == 1 or not rest:
            return list(map(work, [first, *rest]))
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
