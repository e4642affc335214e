"""Importance samples of the latent layers, fitted to each row.

An encoder gives independent units, and may never have met a row's holes. So the real-valued layer
above the output gets a full Gaussian by Newton's method, and the encoders of spins see the holes
refilled. A share of the particles ignores the row.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from skhsn._numerics import noise
from skhsn.inference import tuning
from skhsn.inference.particles import Node
from skhsn.layers.base import Accuracy
from skhsn.layers.gaussian import HALF_LOG_2PI
from skhsn.layers.stack import Rows, Stack

_LOG_BROAD, _LOG_GUIDED = np.log(tuning.BROAD_SHARE), np.log1p(-tuning.BROAD_SHARE)
_STRIDES = np.linspace(0, 1, 4)[:, None]
_MAX_WIDENING = 4.0  # of a variance in one round, which also makes a saddle safe


class Normals(NamedTuple):
    """A Gaussian for each row, or one for all: mean + white @ root, with white = z @ whitening."""

    mean: np.ndarray  # (n_rows, 1, size)
    root: np.ndarray  # (n_rows, size, size)
    whitening: np.ndarray

    @classmethod
    def of_draws(cls, draws: np.ndarray) -> "Normals":
        mean = draws.mean(axis=1, keepdims=True)
        covariance = (draws - mean).mT @ (draws - mean) / draws.shape[1]
        root = np.linalg.cholesky(covariance + 1e-4 * np.eye(draws.shape[2])).mT
        return cls(mean, root, np.linalg.inv(root))

    def take(self, rows: np.ndarray) -> "Normals":
        return Normals(*(part.take(rows, axis=0, mode="clip") for part in self))

    def divergence(self, other: "Normals") -> np.ndarray:
        """Half the symmetric Kullback-Leibler divergence, per row."""
        sides = (
            np.concatenate([a.root, a.mean - b.mean], 1) @ b.whitening
            for a, b in ((self, other), (other, self))
        )
        return (sum((side**2).sum(axis=(1, 2)) for side in sides) - 2 * self.root.shape[1]) / 4

    def log_prob(self, values: np.ndarray) -> np.ndarray:
        white = (values - self.mean) @ self.whitening
        log_peak = np.linalg.slogdet(self.whitening)[1] - values.shape[2] * HALF_LOG_2PI
        return log_peak[:, None] - 0.5 * np.einsum("rki,rki->rk", white, white)


def propose(
    stack: Stack,
    rows: Rows,
    seeds: np.ndarray,
    indices: list[int],
    count: int,
    prior: Normals | None,
    adapts: bool,
) -> tuple[dict[int, Node], np.ndarray]:
    """`count` particles of each of these layers for each row, and their joint log-density.

    `prior` approximates that of the layer above the output, if it is real-valued. Unless it
    `adapts`, the encoders are taken at their word.
    """
    known = np.maximum(stack.coding.known(rows.values).mean(axis=1, keepdims=True), 1e-6)
    features = stack.features(rows)
    if adapts and prior is None and (holed := np.flatnonzero(known < 1)).size:
        features[holed] = _refilled(stack, rows.take(holed), seeds[holed])
    nodes, log_density = {}, np.zeros(1)
    for k in indices:
        proposal = stack.proposals[k]
        outputs = stack.encoders[k].forward(features)[0]
        outputs = (proposal.widened(outputs, known) if adapts else outputs)[:, None]
        order = np.arange(count)
        if k != indices[0]:  # or the layers' draws would not be independent
            order = noise.uniforms(noise.salted(seeds, 1000 + k), count).argsort()
        shift = noise.uniforms(noise.salted(seeds, -3 - k), proposal.size)[:, None]
        points = ((noise.even_points(count, proposal.size)[order] + shift) % 1).clip(1e-12, None)
        is_guided = order[..., None] >= count * tuning.BROAD_SHARE
        if prior is not None and k == indices[-1]:
            std = proposal.std(outputs).mT
            start = Normals(proposal.mean(outputs), *(np.eye(proposal.size) * [std, 1 / std]))
            # Complete rows keep the encoder's guide if the slope is approximate, or if other
            # encoders were trained to match it.
            is_due = (known[:, 0] < 1) | (stack.output.closed_form and len(indices) == 1)
            guide = _adapt(stack, rows, start, prior, np.flatnonzero(is_due & adapts))
            white = ndtri(points)
            values = np.where(is_guided, *(q.mean + white @ q.root for q in (guide, prior)))
            draw, guided, broad = (values, values), guide.log_prob(values), prior.log_prob(values)
        else:
            draw = proposal.draw(outputs * is_guided, points)
            guided, broad = (proposal.log_prob(own, draw[0]) for own in (outputs, 0 * outputs))
        nodes[k] = Node.of_particles(draw)
        log_density = log_density + np.logaddexp(guided + _LOG_GUIDED, broad + _LOG_BROAD)
    return nodes, log_density


def _adapt(stack: Stack, rows: Rows, start: Normals, prior: Normals, due: np.ndarray) -> Normals:
    guide = Normals(*(part.copy() for part in start))
    for _ in range(tuning.MAX_NEWTON_ROUNDS):
        if not len(due):
            break
        old = guide.take(due)
        with np.errstate(all="ignore"):
            new = _newton_step(stack, rows.take(due), old, prior.take(due))
        change = new.divergence(old)
        for part, moved in zip(guide, new, strict=True):
            part[due] = moved
        due = due[change > tuning.SETTLED_NATS]
    return guide


def _newton_step(stack: Stack, rows: Rows, guide: Normals, prior: Normals) -> Normals:
    """The slope and curvature come from regressing gradients on points spread as the guide is.

    That is exact for a Gaussian posterior, and otherwise leads to the best Gaussian by the ELBO.
    """
    size = guide.root.shape[1]
    white = _design(size)
    slopes = _slopes(stack, rows, guide.mean + white @ guide.root, prior) @ guide.root.mT
    curvature = white.T @ slopes / len(white)
    precision, axes = np.linalg.eigh(-(curvature + curvature.mT) / 2)
    precision = precision.clip(1 / _MAX_WIDENING, 1e4)[:, None]
    # Symmetric roots do not depend on which eigenvectors rounding happens to pick.
    shrink, stretch = ((axes * precision**power) @ axes.mT for power in (-0.5, 0.5))
    step = slopes.mean(axis=1, keepdims=True) @ shrink @ shrink @ guide.root
    length = np.linalg.norm(step @ prior.whitening, axis=2, keepdims=True)
    step /= np.maximum(1, length / (1 + size**0.5))  # no further than the prior reaches
    # Stop where the posterior stops rising: away from its peak, the curvature misleads.
    rises = _slopes(stack, rows, guide.mean + _STRIDES * step, prior) @ step.mT
    before, after = np.maximum(rises[:, :-1], 0), np.maximum(-rises[:, 1:], 0)
    is_reached = (rises[:, :-1] > 0).cumprod(axis=1)
    step *= (is_reached * before / (before + after + 1e-300)).mean(axis=1, keepdims=True)
    return Normals(guide.mean + step, shrink @ guide.root, guide.whitening @ stretch)


def _slopes(stack: Stack, rows: Rows, points: np.ndarray, prior: Normals) -> np.ndarray:
    """Of each row's log posterior, at its own points."""
    (_, count, size), decoder = points.shape, stack.decoders[-1]
    inputs = points.reshape(-1, size)
    if stack.n_covariates:
        inputs = np.hstack([inputs, rows.inputs.repeat(count, axis=0)])
    theta, activations = decoder.forward(inputs)
    d_theta = stack.output.slope(theta, rows.values.repeat(count, axis=0)[:, None])
    d_inputs = decoder.backward(activations, d_theta, to_inputs=True, to_weights=False)
    assert d_inputs is not None
    from_prior = (points - prior.mean) @ prior.whitening @ prior.whitening.mT
    return np.nan_to_num(d_inputs[:, :size].reshape(points.shape) - from_prior).clip(-1e12, 1e12)


@lru_cache(maxsize=16)
def _design(size: int) -> np.ndarray:
    """Mirrored points whose mean and covariance are exactly those of a standard normal."""
    half = np.linalg.qr(np.random.default_rng(0).normal(size=(size + 2, size)))[0]
    return np.vstack([half, -half]) * len(half) ** 0.5


def _refilled(stack: Stack, rows: Rows, seeds: np.ndarray) -> np.ndarray:
    """The encoders' features, averaged over turns of encoding a row and drawing its holes."""
    last, features, total = len(stack.layers) - 2, stack.features(rows), np.zeros(1)
    for turn in range(tuning.REFILL_TURNS):
        parents = stack.proposals[last].mean(stack.encoders[last].forward(features)[0])
        inputs = np.hstack([parents, rows.inputs[:, : stack.n_covariates]])
        theta, own = stack.decoders[-1].forward(inputs)[0], noise.salted(seeds, 2000 + turn)
        values = stack.output.sample(theta, np.arange(len(own)), rows.values, own, Accuracy(0.25))
        features = stack.features(rows._replace(values=values))
        total = total + turn * features
    return total / sum(range(tuning.REFILL_TURNS))
