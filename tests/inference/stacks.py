"""Tiny stacks with random weights, and their likelihood by brute force."""

import numpy as np
from scipy.stats import multivariate_normal

from skhsn.columns import Standardised, Trees
from skhsn.layers import Boltzmann, Gaussian, QuantumBoltzmann
from skhsn.layers.initialisation import feature_means, initialise
from skhsn.layers.stack import Rows, Stack, places
from tests import oracle

G, B, Q = Gaussian, Boltzmann, QuantumBoltzmann


def random_rows(stack, n_rows, seed=0, missing=0.0):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(n_rows, stack.output.size))
    holes = rng.random(values.shape) < missing
    if stack.binary[-1]:
        values = np.where(holes, 0, np.sign(values + 0.3)).astype(np.int8)
    else:
        values[holes] = np.nan
    rows = Rows.of(values, rng.normal(size=(n_rows, stack.n_observed + stack.n_covariates)))
    return rows._replace(labels=rng.integers(-1, 3, (n_rows, 1))) if stack.classifier else rows


def random_stack(layers, n_slices=3, n_inputs=0, seed=0, spread=0.25, **options):
    size = layers[-1].size
    coding = Standardised(size, np.zeros(size), np.ones(size))
    if layers[-1].binary:
        coding = Trees.of_cuts(np.zeros(size), np.tile([[-1], [1]], size), np.zeros(size, bool))
    spots = places(len(layers), n_inputs, options.get("covariates", False), n_slices, coding)
    layers = [layer.resolve(layer.size, at) for layer, at in zip(layers, spots, strict=True)]
    stack = Stack(coding, layers, (3,), n_slices, n_inputs, **options)
    rng = np.random.default_rng(seed)
    rows = random_rows(stack, 50, seed)
    stack.weights["mean"][:] = feature_means(stack, [(rows, np.ones(50))])
    initialise(stack, rows, len(rows.values), rng)
    weights = stack.all_weights
    weights.vector += rng.normal(0, spread, len(weights.vector)) * (weights.flat("rate") > 0)
    return stack


def layer_log_prob(stack, index, parent, values):
    """log p(values | one parent), from the layer's published parameters and SciPy or `expm`."""
    layer = stack.layers[index]
    theta, _ = stack.decoders[index].forward(np.asarray(parent, float)[None])
    p = {name: array[0] for name, array in layer.present(layer.describe(theta)).items()}
    if stack.binary[index]:
        weights = oracle.diagonal(p["b"], p["W"], p["gamma"], layer.n_slices)
        return np.log(
            [weights[oracle.allowed(layer.size, v)].sum() / weights.sum() for v in values]
        )
    results = []
    for value in values:
        seen = ~np.isnan(value)
        normal = seen.any() and multivariate_normal(p["mean"][seen], p["covariance"][seen][:, seen])
        results.append(normal.logpdf(value[seen]) if normal else 0.0)
    return np.array(results)


def enumerated_log_joint(stack, values):
    """log p(x, z) for a stack whose latents are all binary: axes (z0, z1, ..., row)."""
    total, parents = np.zeros(1), np.empty((1, 0))
    for index, layer in enumerate(stack.layers):
        own = values if layer is stack.output else oracle.states(layer.size)
        total = total[..., None] + np.array([layer_log_prob(stack, index, z, own) for z in parents])
        parents = own
    return total[0]
