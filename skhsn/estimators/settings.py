"""Turn an estimator's parameters into checked settings for the stack, the loop and the sampler."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone

from skhsn import samplers
from skhsn._checks import MAX_WIDTH, check_count, check_number, check_option
from skhsn.columns import Coding, Summary, Trees, learn_bits
from skhsn.estimators import sizing
from skhsn.inference import tuning
from skhsn.inference.objectives import Objective
from skhsn.inference.training import Schedule, WeightedRows
from skhsn.ising import check_n_slices
from skhsn.layers import Boltzmann, Gaussian, Layer, Place, QuantumBoltzmann
from skhsn.layers.machine import BoltzmannMachine
from skhsn.layers.stack import Stack, is_summable, places
from skhsn.layers.tuning import GAINS

_HOPELESS_WIDTH = 8192
MAX_BINS = 256
# The parameters that shape the stack, and that `partial_fit` therefore cannot change.
_STRUCTURE = (
    *("n_components", "latent_qubits", "layers", "n_hidden", "quantum", "gamma", "tie_gamma"),
    *("hidden_layer_sizes", "activation", "couplings", "connectivity", "covariance_type"),
    *("gradient", "covariates", "n_bins", "column_types"),
)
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
    return tuple(check_count(size, name, high=MAX_WIDTH) for size in sizes)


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


@contextmanager
def open_sampler(
    sampler: samplers.Sampler, stack: Stack, rng: np.random.Generator, training: bool = True
) -> Iterator[samplers.Context]:
    """A context that has accepted every Boltzmann layer. Without any, no device is opened."""
    machines = [layer for layer in stack.layers if isinstance(layer, BoltzmannMachine)]
    with sampler.open(rng, training=training) if machines else samplers.Context() as context:
        for layer in machines:
            layer.prepare(context)
        yield context


def structure(model: Any) -> dict[str, Any]:
    return {name: repr(getattr(model, name, None)) for name in _STRUCTURE} | {
        "n_slices": model.sampler_.model_slices(check_n_slices(model.n_slices)),
        "objective": model.objective == "qelbo",
        "label_weight": bool(getattr(model, "label_weight", 0)),
    }


def check_structure(model: Any) -> None:
    now = structure(model)
    if changed := [name for name, value in model.structure_.items() if now[name] != value]:
        raise ValueError(f"partial_fit cannot change {', '.join(changed)}. Call fit instead.")


def check_n_bins(model: Any) -> int | None:
    return _unless_auto(
        getattr(model, "n_bins", "auto"), "n_bins", check_count, low=2, high=MAX_BINS
    )


def check_width(model: Any, n_columns: int) -> None:
    """Refuse a hopeless table before reading it. Constant columns could save a narrower one."""
    if n_columns > _HOPELESS_WIDTH and getattr(model, "connectivity", ()) is None:
        Boltzmann(couplings=getattr(model, "couplings", "auto")).resolve(
            n_columns, Place(True, True, 1)
        )


def make_output(model: Any, layer: Layer, columns: Summary, n_hidden: int) -> tuple[Layer, Coding]:
    """The output layer that suits these columns, and its coding."""
    if not columns.columns:  # one free spin keeps the stack whole
        layer = layer if isinstance(layer, Boltzmann) else Boltzmann()
        layer = clone(layer).set_params(size=None, connectivity=None)
        return layer, Trees.learn(columns).with_hidden(max(n_hidden, 1))
    layer = layer.suit(columns)
    if isinstance(layer, Boltzmann) and layer.connectivity is None:  # refuse before any coding
        Boltzmann(couplings=layer.couplings).resolve(len(columns.columns), Place(True, True, 1))
    binarize = getattr(model, "binarize", None)
    is_cut = layer.binary and binarize is not None
    coding = learn_bits(columns, binarize) if is_cut else layer.learn_coding(columns)
    return layer, coding.with_hidden(n_hidden) if isinstance(coding, Trees) else coding


def connect_columns(layer: Layer, unit_columns: np.ndarray, n_columns: int) -> Layer:
    """Turn a size and a connectivity that count the table's columns into ones that count units."""
    is_hidden = unit_columns < 0
    size = n_columns + is_hidden.sum()
    if layer.size not in (None, size, len(unit_columns)):
        raise ValueError(
            f"The last layer has size {layer.size}, but the data have {n_columns} columns. "
            "Leave its size at None."
        )
    unit_columns = np.where(is_hidden, n_columns - 1 + is_hidden.cumsum(), unit_columns)
    connectivity: Any = getattr(layer, "connectivity", None)
    if np.shape(connectivity) != (size, size) or np.array_equal(unit_columns, np.arange(size)):
        return layer
    linked = sparse.csr_array(
        connectivity if sparse.issparse(connectivity) else np.asarray(connectivity)
    )
    linked = (abs(linked) + sparse.eye_array(size)).tocsr()[unit_columns][:, unit_columns]
    return clone(layer).set_params(
        connectivity=linked if sparse.issparse(connectivity) else linked.toarray() > 0
    )


def holed_columns(columns: Summary) -> tuple[int, ...]:
    shares = [mass.sum() / columns.n_rows for _, mass in columns.tallies()]
    return tuple(np.flatnonzero(np.less(shares, 1 - sizing.NOTABLE_HOLE_SHARE)).tolist())


def make_architecture(
    model: Any, layers: Sequence[Layer], coding: Coding, n_rows: float, **data: Any
) -> dict[str, Any]:
    """The arguments of `Stack`, as plain data. `data` are those that the table decides."""
    n_slices = model.sampler_.model_slices(check_n_slices(model.n_slices))
    objective = check_option(model.objective, "objective", ("auto", "elbo", "qelbo", "iwae"))
    gradient = check_option(model.gradient, "gradient", ("auto", "score", "reparam"))
    sizes = [check_count(layer.size, "The size of a latent layer") for layer in layers[:-1]]
    if data["n_classes"] and not sizes:
        raise ValueError("label_weight shapes a latent layer, and this model has none.")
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
    if smoothed and any(layer.binary for layer in layers[1:]) and coding.unit_columns.max() >= 0:
        raise ValueError(
            'gradient="reparam" can smooth only a Boltzmann z0 above Gaussian layers: a Boltzmann '
            'layer further down has no derivative in its own spins. Use gradient="auto".'
        )
    if smoothed and objective == "iwae":
        raise ValueError(
            'objective="iwae" does not work with gradient="reparam" on a Boltzmann z0: importance '
            'weights jump when a spin flips, which smoothing misses. Use gradient="auto".'
        )
    hidden_layer_sizes = _unless_auto(model.hidden_layer_sizes, "hidden_layer_sizes", check_sizes)
    if hidden_layer_sizes is None:
        hidden_layer_sizes = sizing.hidden_layer_sizes(n_rows, coding.n_features)
    spots = places(len(layers), data["n_inputs"], data["covariates"], n_slices, coding)
    layers = [
        z.resolve(n, at._replace(n_rows=n_rows))
        for z, n, at in zip(layers, [*sizes, coding.size], spots, strict=True)
    ]
    is_conditional = data["n_inputs"] and not data["covariates"]
    return data | {
        "layers": layers,
        "hidden_layer_sizes": hidden_layer_sizes,
        "activation": check_option(model.activation, "activation", GAINS),
        "n_slices": n_slices,
        "smoothed": smoothed,
        "sums": gradient != "score",
        "reweighted": not data["n_inputs"] and _has_plane_above_machines(layers),
        "n_ancestors": 0 if gradient != "auto" or is_conditional else _n_ancestors(layers[:-1]),
    }


def _has_plane_above_machines(layers: list[Layer]) -> bool:
    top, *below = layers
    is_plane = isinstance(top, Gaussian) and (top.size or 0) <= tuning.MAX_SHARED_DIMENSIONS
    are_machines = all(isinstance(layer, Boltzmann) for layer in below)
    return is_plane and bool(below) and are_machines and all(map(is_summable, below[:-1]))


def _n_ancestors(latents: list[Layer]) -> int:
    """Independent encoders would let spins above a real-valued layer die, so where those cannot be
    summed over, rows share draws from their prior."""
    if not latents or latents[-1].binary or all(map(is_summable, latents[:-1])):
        return 0
    return len(latents) - 1 if any(layer.binary for layer in latents) else 0


def make_objective(model: Any, stack: Stack, train: WeightedRows, n_seen: float) -> Objective:
    by_score = model.gradient == "score"
    needs_baseline = any(by_score or stack.binary[k] for k in stack.proposals)
    kind, count = model.objective, 8 if model.objective == "iwae" else 4 if needs_baseline else 1
    if kind == "auto":
        is_autoencoder = stack.output.closed_form and stack.binary[:-1] == [False] and not by_score
        count = tuning.automatic_particles(stack.n_features) if is_autoencoder else count
        kind = "iwae" if is_autoencoder and count > 1 else "elbo"
    if model.n_particles is not None:
        count = check_count(model.n_particles, "n_particles", high=1024)
    if needs_baseline and count < 2:
        raise ValueError(
            "n_particles must be at least 2 here: a score-function gradient takes each particle's "
            "baseline from the others."
        )
    label_weight, n_rows = 0.0, train.weight.sum()
    if stack.classifier:
        labelled = max(train.weight @ (train.rows.labels[:, 0] >= 0), 1) + n_seen
        label_weight = model.label_weight * tuning.label_scale(stack.coding.n_features, labelled)
    dropout = tuning.dropout(stack.coding.n_features, n_rows + n_seen)
    return Objective(kind, count, by_score, label_weight, dropout)


def _unless_auto(value: Any, name: str, check: Any, **options: Any) -> Any:
    if not isinstance(value, str):
        return check(value, name, **options)
    check_option(value, f"{name}, if text,", ("auto",))
    return None


def make_schedule(model: Any) -> Schedule:
    def unless_auto(name: str, check: Any, **options: Any) -> Any:
        return _unless_auto(getattr(model, name), name, check, **options)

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
