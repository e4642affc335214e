"""The supervised term: a small classifier on the embedding, whose gradient shapes z0.

`labels` is a column of class indices, with -1 for a row that has none.
"""

import numpy as np

from skhsn._numerics.logs import normalise
from skhsn.inference.particles import Particles
from skhsn.layers.stack import Stack


def log_prob(stack: Stack, embedding: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Of each row's label, or 0."""
    assert stack.classifier
    logits = stack.classifier.forward(embedding)[0]
    chosen = np.take_along_axis(logits, labels, 1)[:, 0] - normalise(logits, 1)[0]
    return chosen * (labels[:, 0] >= 0)


def steer_encoder(
    stack: Stack,
    outputs: np.ndarray,
    labels: np.ndarray,
    weight: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """The gradient in the outputs of z0's encoder. The posterior's own noise keeps classes
    apart."""
    proposal, outputs = stack.proposals[0], outputs[:, 0]
    mean = proposal.mean(outputs)
    embedding = mean + proposal.std(outputs) * rng.normal(size=mean.shape)
    return proposal.through_mean(outputs, _gradient(stack, embedding, labels, weight))


def steer_sums(
    stack: Stack, particles: Particles, share: np.ndarray, labels: np.ndarray, weight: np.ndarray
) -> dict[int, np.ndarray]:
    """Where z0 is summed over, its posterior mean moves with the log-probabilities of one link.
    Returns the gradient in those."""
    link, means, posterior = particles.top_means(particles.nodes[1].inputs[0, 0])
    share, each = share / share.sum(axis=1, keepdims=True), posterior @ means
    d_mean = _gradient(stack, (share[..., None] * each).sum(axis=1), labels, weight)
    gain = (d_mean @ means.T)[:, None] - each @ d_mean[..., None]
    return {link.index: link.to_pairs((share[..., None] * posterior * gain)[..., None])}


def _gradient(
    stack: Stack, embedding: np.ndarray, labels: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """Write the classifier's gradient, and return the embedding's."""
    assert stack.classifier
    logits, activations = stack.classifier.forward(embedding)
    error = (labels == np.arange(logits.shape[1])) - normalise(logits, 1)[1]
    d_logits = error * (weight[:, None] * (labels >= 0))
    d_embedding = stack.classifier.backward(activations, d_logits, to_inputs=True)
    assert d_embedding is not None
    return d_embedding
