"""Samples of a trained stack, as values of its finest coding."""

import numpy as np
from sklearn.utils import gen_batches

from skhsn._numerics import noise
from skhsn._numerics.resampling import systematic
from skhsn.inference.weighing import FLOATS_PER_BATCH, Weighing
from skhsn.layers.base import Statistic
from skhsn.layers.stack import Rows

_MAX_PARTICLES_WHEN_GIVEN = 4096


def sample(weighing: Weighing, inputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A draw of the output per row of `inputs`, which may have no columns."""
    seeds = rng.integers(2**64, size=len(inputs), dtype=np.uint64)
    depth = len(weighing.stack.layers)

    def draw(batch: slice) -> np.ndarray:
        *above, output = weighing.descend(inputs[batch], seeds[batch], depth)
        parents = weighing.parents(above, inputs[batch])
        return weighing.stack.finish(output.values, parents, seeds[batch])

    return np.concatenate(weighing.in_parallel(draw, len(seeds), weighing.floats_per_draw()))


def sample_given(
    weighing: Weighing, rows: Rows, n_samples: int, rng: np.random.Generator
) -> np.ndarray:
    """Adjacent draws for each partial row, from parents resampled by their posterior."""
    seeds = rng.integers(2**64, size=len(rows.values), dtype=np.uint64)
    return draw_given(weighing, rows, n_samples, seeds, lambda draws: draws)


def draw_given(
    weighing: Weighing,
    rows: Rows,
    n_samples: int,
    seeds: np.ndarray,
    summary: Statistic,
    count: int = 0,
) -> np.ndarray:
    """Each batch's draws go through `summary`. `count` overrides the particles per row."""
    wanted = min(2 ** int(np.log2(8 * n_samples)), _MAX_PARTICLES_WHEN_GIVEN)
    count = count or (1 if weighing.n_particles == 1 else max(weighing.n_particles, wanted))

    def draw(batch: slice) -> np.ndarray:
        part, own = rows.take(batch), noise.salted(seeds[batch], -1)
        particles, weights = weighing.marginals(part, seeds[batch], count)
        link, chances = particles.links[-1], weights[-2].reshape(len(own), -1)
        uniform = noise.uniforms(own, n_samples + 1)
        machine = systematic(chances, n_samples, uniform[:, 0])
        machine = np.take_along_axis(machine, uniform[:, 1:].argsort(), 1).ravel()
        row = np.arange(len(own)).repeat(n_samples)
        draw_seeds, draws = noise.spawn(noise.salted(own, 0), n_samples).ravel(), []
        for piece in gen_batches(len(row), 1 + FLOATS_PER_BATCH // weighing.floats_per_draw()):
            given = (part.values[row[piece]], draw_seeds[piece])
            flat = (row[piece] * chances.shape[1] + machine[piece]) % link.n_machines
            if shared := weighing.machines(link.index):
                values = shared.sample(flat, *given)
            else:
                used, local = np.unique(flat, return_inverse=True)
                values = link.layer.sample(link.theta[used], local, *given, weighing.accuracy)
            draws.append(weighing.stack.finish(values, link.parents[flat], given[1]))
        return summary(np.concatenate(draws))

    floats = weighing.floats_per_row() * count // weighing.n_particles
    floats += n_samples * (8 + weighing.stack.output.size // 4)
    return np.concatenate(weighing.in_parallel(draw, len(seeds), floats))
