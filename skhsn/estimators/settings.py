"""Turn an estimator's parameters into checked settings for the stack, the loop and the sampler."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone

from skhsn import samplers
from skhsn._checks import check_count, check_number, check_option
from skhsn.inference.objectives import Objective
from skhsn.inference.training import Schedule
from skhsn.ising import check_n_slices
from skhsn.layers import Layer, QuantumBoltzmann
from skhsn.layers.network import GAINS
from skhsn.layers.stack import Stack, place

_SAMPLERS = {
    "trotter": samplers.TrotterSampler(),
    "ctqmc": samplers.CTQMCSampler(),
    "aux": samplers.AuxSampler(),
    "neal": samplers.AnnealerSampler("neal"),
    "dwave": samplers.AnnealerSampler("dwave"),
    "exact": samplers.ExactSampler(),
}


def check_sizes(sizes: Any, name: str) -> tuple[int, ...]:
    sizes = (sizes,) if isinstance(sizes, Integral) else sizes
    if isinstance(sizes, str) or not isinstance(sizes, Sequence | np.ndarray):
        raise TypeError(f"{name} must be a tuple of positive integers, got {sizes!r}.")
    return tuple(check_count(size, name) for size in sizes)


def make_sampler(model: Any) -> samplers.Sampler:
    sampler = model.sampler
    if isinstance(sampler, str):
        sampler = _SAMPLERS[check_option(sampler, "sampler", _SAMPLERS)]
    if not isinstance(sampler, samplers.Sampler):
        raise TypeError(
            f"sampler must be a name or an object from skhsn.samplers, got a "
            f"{type(sampler).__name__}. Wrap a dimod sampler in AnnealerSampler."
        )
    sampler = clone(sampler)
    if model.n_jobs is not None:
        if not check_count(model.n_jobs, "n_jobs", low=-(2**31)):
            raise ValueError("n_jobs must not be 0.")
        if getattr(sampler, "n_jobs", 1) is None:
            sampler.set_params(n_jobs=model.n_jobs)
    return sampler


def make_architecture(
    model: Any, layers: Sequence[Layer], sampler: samplers.Sampler, n_columns: int, n_inputs: int
) -> dict[str, Any]:
    """The arguments of `Stack`, as plain data."""
    n_slices = sampler.model_slices(check_n_slices(model.n_slices))
    objective = check_option(model.objective, "objective", ("elbo", "qelbo", "iwae"))
    gradient = check_option(model.gradient, "gradient", ("auto", "score", "reparam"))
    if layers[-1].size not in (None, n_columns):
        raise ValueError(
            f"The last layer has size {layers[-1].size}, but the data have {n_columns} columns. "
            "Leave its size at None."
        )
    sizes = [check_count(layer.size, "The size of a latent layer") for layer in layers[:-1]]
    if objective == "qelbo":
        if not any(isinstance(layer, QuantumBoltzmann) for layer in layers):
            raise ValueError('objective="qelbo" bounds quantum layers, and this model has none.')
        # The bound's gradient always drives gamma to zero.
        layers = [
            clone(z).set_params(learn_gamma=False) if isinstance(z, QuantumBoltzmann) else z
            for z in layers
        ]
    if gradient != "auto" and len(layers) == 1:
        raise ValueError(f"gradient={gradient!r} is for latent layers, and this model has none.")
    smoothed = gradient == "reparam" and any(layer.binary for layer in layers[:-1])
    if smoothed and any(layer.binary for layer in layers[1:]):
        raise ValueError(
            'gradient="reparam" can smooth only a Boltzmann z0 above Gaussian layers: a Boltzmann '
            'layer further down has no derivative in its own spins. Use gradient="auto".'
        )
    if smoothed and objective == "iwae":
        raise ValueError(
            'objective="iwae" does not work with gradient="reparam" on a Boltzmann z0: importance '
            'weights jump when a spin flips, which smoothing misses. Use gradient="auto".'
        )
    return {
        "layers": [
            layer.resolve(size, place(k, len(layers), n_inputs, n_slices))
            for k, (layer, size) in enumerate(zip(layers, [*sizes, n_columns], strict=True))
        ],
        "hidden_layer_sizes": check_sizes(model.hidden_layer_sizes, "hidden_layer_sizes"),
        "activation": check_option(model.activation, "activation", GAINS),
        "n_slices": n_slices,
        "n_inputs": n_inputs,
        "smoothed": smoothed,
        "sums": gradient != "score",
    }


def make_objective(model: Any, stack: Stack) -> Objective:
    by_score = model.gradient == "score"
    needs_baseline = any(by_score or stack.binary[k] for k in stack.proposals)
    count = 8 if model.objective == "iwae" else 4 if needs_baseline else 1
    if model.n_particles is not None:
        count = check_count(model.n_particles, "n_particles", high=1024)
    if needs_baseline and count < 2:
        raise ValueError(
            "n_particles must be at least 2 here: a score-function gradient takes each particle's "
            "baseline from the others."
        )
    return Objective(model.objective, count, by_score)


def make_schedule(model: Any) -> Schedule:
    def unless_auto(name: str, check: Any, **options: Any) -> Any:
        value = getattr(model, name)
        if isinstance(value, str):
            check_option(value, f"{name}, if not a number,", ("auto",))
            return None
        return check(value, name, **options)

    if not check_number(model.validation_fraction, "validation_fraction", positive=True) < 1:
        raise ValueError(f"validation_fraction must be below 1, got {model.validation_fraction}.")
    return Schedule(
        max_iter=unless_auto("max_iter", check_count),
        batch_size=unless_auto("batch_size", check_count),
        learning_rate=unless_auto("learning_rate", check_number, positive=True),
        alpha=check_number(model.alpha, "alpha"),
        coupling_penalty=unless_auto("coupling_penalty", check_number),
        n_iter_no_change=check_count(model.n_iter_no_change, "n_iter_no_change"),
        early_stopping=check_option(model.early_stopping, "early_stopping", (True, False)),
        verbose=bool(model.verbose),
    )
