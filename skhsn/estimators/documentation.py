"""The parts of the estimators' docstrings that they share, written once."""

import inspect
import textwrap
from typing import TypeVar

Documented = TypeVar("Documented", bound=type)

_PARAMETERS = {
    "n_components": ("int", "Units in z0, and so columns of `transform`."),
    "latent_qubits": (
        'tuple of int or "auto"',
        "Sizes of the quantum layers below z0. Up to 6 qubits are summed over exactly; larger "
        'layers are sampled. "auto" is one layer that suits `n_components`, with a Gaussian layer '
        "below it where its states would be too few.",
    ),
    "layers": (
        "list of Layer",
        "From `skhsn.layers`, z0 first. The last takes its size from the data. Search a layer's "
        "parameters as ``layers__0__size``.",
    ),
    "n_hidden": ("int", "Hidden qubits, coupled to the visible ones and to each other."),
    "quantum": ("bool", "False gives the classical Boltzmann machine."),
    "hidden_layer_sizes": (
        'tuple of int or "auto"',
        'Widths of the hidden layers in each network. "auto" is two that grow with the table.',
    ),
    "label_weight": (
        "float",
        "Above 0, ``fit(X, y)`` also shapes z0 to predict y. 1 is a good balance at any width.",
    ),
    "covariates": (
        "list of str or int",
        "Columns that the decoder sees, so that z0 need not explain them: batch, sex, age.",
    ),
    "column_types": (
        '"auto", str or dict',
        'Overrides the inferred types with "categorical", "ordinal", "integer" or "continuous": '
        "one for all columns, or a dict by name or position.",
    ),
    "n_bins": (
        'int or "auto"',
        'The most bins of an ordered column, which takes one qubit fewer. "auto" gives a short '
        "scale all its levels where the table's size allows, and any other column two bins.",
    ),
    "activation": ('{"tanh", "relu"}', 'Of the hidden layers. Try "relu" for wide networks.'),
    "sampler": (
        '{"trotter", "ctqmc", "aux", "neal", "dwave", "exact"} or Sampler',
        "Supplies the training moments of every Boltzmann layer. Scores and samples are always "
        "computed locally.",
    ),
    "n_slices": (
        "int or None",
        'Trotter slices of the quantum layers, at most 1024. "ctqmc" works in continuous time and '
        'does not use it; None asks the same of "exact".',
    ),
    "gamma": (
        "float",
        'The initial transverse field, or the fixed one under ``objective="qelbo"``. A learned '
        "field stays below `n_slices` (below 10 in continuous time).",
    ),
    "tie_gamma": ("bool", "Learn one transverse field for all qubits, as a global drive gives."),
    "couplings": (
        '{"auto", "conditional", "shared"}',
        "Whether the output layer's W comes from the network, as in the paper, or is the same for "
        'every row. "auto" is conditional up to 200 couplings (20 fully connected columns), '
        "or up to 4,096 if there are 4 training rows for each.",
    ),
    "connectivity": (
        "array-like or sparse matrix of shape (n_features, n_features)",
        "Which columns are coupled in the output layer. None couples all pairs.",
    ),
    "covariance_type": (
        '{"auto", "full", "diag", "spherical"}',
        'Of a Gaussian output. "auto" is full up to 64 columns and diagonal beyond.',
    ),
    "binarize": (
        '"median", float or None',
        'None models the table as it is. "median" models the paper\'s table of bits instead, with '
        "each column of over two values cut at its training median. A number cuts all there.",
    ),
    "objective": (
        '{"auto", "elbo", "qelbo", "iwae"}',
        'The bound to maximise. "qelbo" holds gamma fixed; "iwae" is the multi-sample bound. '
        '"auto" is "elbo", but "iwae" for a plain autoencoder on a narrow table.',
    ),
    "gradient": (
        '{"auto", "score", "reparam"}',
        '"auto" reparameterises Gaussian latents, sums small Boltzmann ones and uses score '
        'functions for the rest. "score" uses them for all. "reparam" smooths a Boltzmann z0 '
        "above Gaussian layers, and the smoothing becomes part of the model.",
    ),
    "n_particles": (
        "int or None",
        'Latent samples per row in training. None is 8 for "iwae", 4 with score functions, else 1.',
    ),
    "alpha": (
        "float",
        "Scales the priors on the weights and on gamma, which fade as rows are added.",
    ),
    "coupling_penalty": (
        'float or "auto"',
        "Sparsity penalty on the output layer's couplings, in nats per row: L1 near zero, tapering "
        'beyond 0.1. "auto" keeps the shared couplings that stand out from their own sampling '
        "noise, by a threshold chosen from the data, and holds the others at 0. "
        "Conditional couplings share one weak penalty, which grows with the width.",
    ),
    "max_iter": (
        'int or "auto"',
        'Most passes over the data. "auto" allows about 180 steps on 100 rows, and at most 6,000.',
    ),
    "batch_size": (
        'int or "auto"',
        'Rows per step. "auto" is 512, or 256 beyond 32 columns and levels. Under hundreds of '
        "conditional couplings it falls to 128.",
    ),
    "learning_rate": (
        'float or "auto"',
        'Adam\'s step, which falls to zero over the second half of `max_iter`. "auto" is 0.01, or '
        "for a single layer 0.05, falling to 0.01 on long tables.",
    ),
    "early_stopping": (
        "bool",
        "Keep the weights with the best validation log-likelihood, and stop when it stalls. With "
        "100 rows or more for each weight, the last weights are kept.",
    ),
    "validation_fraction": (
        "float",
        "Share of the rows to hold out if no validation set is given. A short table gives up to 5 "
        "rows, and a very long one 20,000 or a hundredth.",
    ),
    "n_iter_no_change": (
        "int",
        "Validation checks without improvement before training cools down and stops.",
    ),
    "abc_delta": (
        'float or "auto"',
        "Above 0, `score` is the paper's ABC likelihood with this tolerance: a Hamming distance "
        'for bits ("auto" is 2), or a bandwidth for a Gaussian output ("auto" is 0.1).',
    ),
    "score_effort": (
        "float",
        "Multiplies the work behind estimated likelihoods, imputations and samples. "
        "It can be changed after `fit`.",
    ),
    "n_jobs": ("int or None", "Threads for sampling and scoring. Results do not depend on it."),
    "random_state": (
        "int, RandomState, Generator or None",
        "Seeds the initial weights, the inner split, training, and the noise in later scores.",
    ),
    "verbose": ("bool", "Show a progress bar."),
}

_ATTRIBUTES = """\
history_ : Bunch
    ``epoch``, and the mean ``train`` and ``validation`` log-likelihood at each check. These are
    quick estimates on a subsample, of the rows as the output layer codes them.
n_iter_ : int
    Passes made over the data.
n_steps_ : int
    Gradient steps made.
column_types_ : dict
    Each column's type, by name or position.
sampler_ : Sampler
    The sampler that was used.
sampler_diagnostics_ : dict
    Its figures on the fit, such as the acceptance rate and effective sample size of "aux".
qpu_seconds_ : float
    QPU access time that the fit used.
architecture_ : dict
    The layers, with every "auto" resolved.
weights_ : dict
    The learned arrays by name.
n_features_in_ : int
    Number of columns seen in `fit`.
feature_names_in_ : ndarray of shape (n_features,)
    Their names, if they had any.
"""


_OF_SPINS = """\
qubit_columns_ : ndarray of shape (n_qubits,)
    Under an output layer of spins, each qubit's column; -1 for a hidden one.
thresholds_ : ndarray of shape (n_columns,)
    There, the number above which a column's first qubit is +1.
levels_ : ndarray of shape (2, n_columns)
    There, a column's mean on either side of that; under `binarize`, its median.
"""
_OF_GAUSSIANS = """\
mean_, scale_ : ndarray of shape (n_columns,)
    Under a Gaussian output, each column's mean and standard deviation.
"""


def documented(cls: Documented) -> Documented:
    """Insert the Parameters and Attributes sections ahead of a docstring's Examples."""
    signature = inspect.signature(cls).parameters
    lines = ["Parameters", "----------"]
    for name, (kind, meaning) in _PARAMETERS.items():
        if name in signature:
            lines.append(f"{name} : {kind}, default={signature[name].default!r}")
            lines.append(textwrap.indent(textwrap.fill(meaning, 90), "    "))
    attributes = getattr(cls, "_own_attributes", "") + _OF_SPINS * ("binarize" in signature)
    attributes += _OF_GAUSSIANS * ("covariance_type" in signature or "layers" in signature)
    sections = "\n".join(
        [*lines, "", "Attributes", "----------", attributes + _ATTRIBUTES, "Examples\n"]
    )
    cls.__doc__ = inspect.cleandoc(cls.__doc__ or "").replace("Examples\n", sections, 1)
    return cls
