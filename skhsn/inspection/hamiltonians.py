"""The learned transverse fields and couplings, and the error of slicing imaginary time."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Bunch

from skhsn._checks import check_count
from skhsn.estimators.kernel import evenly_spaced
from skhsn.inspection.access import fitted_model, read_layer
from skhsn.ising import TransverseIsing
from skhsn.ising.tables import MAX_EXACT_QUBITS, all_states
from skhsn.layers import Boltzmann, QuantumBoltzmann


def transverse_fields(
    model: Any, X: ArrayLike, y: ArrayLike | None = None, *, layer: int | None = None
) -> Bunch:
    """The transverse field gamma of each qubit in one layer, for each row of a table.

    A few hundred rows barely identify gamma, and its initial value and the priors then decide it.
    Look at `bootstrap_transverse_fields` before reading anything into it.

    Parameters
    ----------
    model : fitted estimator
        A model with a quantum layer.
    X : array-like of shape (n_samples, n_features)
        Rows. Each gets the decoder's output, averaged over its own posterior.
    y : array-like, default=None
        Targets of a `ConditionalHSN`, to condition on. Other models ignore it.
    layer : int, default=None
        A position in `layer_parameters`. None is the last quantum layer.

    Returns
    -------
    Bunch
        layer : int
            The layer's position.
        names : ndarray of shape (n_qubits,)
            The output layer's qubits are named after the columns.
        gamma : ndarray of shape (n_samples, n_qubits)
            The fields.
        slice_coupling : ndarray of shape (n_samples, n_qubits) or None
            The paper's -gamma': the coupling ``-log(tanh(gamma / T)) / 2`` between a qubit's spins
            in neighbouring slices. It ranks opposite to gamma, so a large value means a nearly
            classical qubit. None in continuous time, which has no slices.
        initial : float
            The value from which gamma started.

    Examples
    --------
    >>> from skhsn import QBMh
    >>> from skhsn.datasets import make_prototypes
    >>> from skhsn.inspection import transverse_fields
    >>> X = make_prototypes(100, random_state=0)
    >>> fields = transverse_fields(QBMh(random_state=0).fit(X), X, layer=1)
    >>> fields.names.tolist(), fields.gamma.shape
    (['z1_0', 'z1_1', 'z1_2', 'z1_3'], (100, 4))
    """
    model, X = fitted_model(model, X)
    found = read_layer(model, X, y, layer, QuantumBoltzmann)
    slice_coupling = None
    if (n_slices := model.architecture_["n_slices"]) is not None:
        with np.errstate(divide="ignore"):  # gamma = 0 ties the slices rigidly
            slice_coupling = -np.log(np.tanh(found.gamma / n_slices)) / 2
    return Bunch(
        layer=found.layer,
        names=found.names,
        gamma=np.array(found.gamma),
        slice_coupling=slice_coupling,
        initial=float(model.architecture_["layers"][found.layer].gamma),
    )


def couplings(
    model: Any, X: ArrayLike, y: ArrayLike | None = None, *, layer: int | None = None
) -> Bunch:
    """The couplings W of one Boltzmann layer, summarised over the rows of a table.

    They hold only the dependence that the layers above leave unexplained, so two columns can be
    strongly correlated and yet uncoupled.

    Parameters
    ----------
    model : fitted estimator
        A model with a classical or quantum Boltzmann layer.
    X : array-like of shape (n_samples, n_features)
        Rows. Each gets the decoder's output, averaged over its own posterior.
    y : array-like, default=None
        Targets of a `ConditionalHSN`, to condition on. Other models ignore it.
    layer : int, default=None
        A position in `layer_parameters`. None is the last Boltzmann layer.

    Returns
    -------
    Bunch
        layer : int
            The layer's position.
        names : ndarray of shape (n_units,)
            The output layer's units are named after the columns.
        mean : ndarray of shape (n_units, n_units)
            W between spins of +-1, averaged over the rows. Positive values favour agreement.
        std : ndarray of shape (n_units, n_units)
            How much W differs from row to row. This is not an error bar.

    Examples
    --------
    >>> from skhsn import QBMp
    >>> from skhsn.datasets import make_prototypes
    >>> from skhsn.inspection import couplings
    >>> X = make_prototypes(100, random_state=0)
    >>> couplings(QBMp(random_state=0).fit(X), X).mean.shape
    (8, 8)
    """
    model, X = fitted_model(model, X)
    found = read_layer(model, X, y, layer, Boltzmann)
    W = _unrepeated(found.W)
    return Bunch(layer=found.layer, names=found.names, mean=W.mean(axis=0), std=W.std(axis=0))


def trotter_distance(
    model: Any,
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    layer: int | None = None,
    max_rows: int = 20,
) -> float:
    """How far a layer with T slices is from the true quantum machine with the same b, W and gamma.

    A T-slice model is normalised in its own right, so its scores and samples are valid whatever
    this is. A large distance means that its parameters should not be read as a quantum machine's:
    refit with more slices, or with ``sampler="ctqmc"``.

    Parameters
    ----------
    model : fitted estimator
        A model with a quantum layer of at most 12 qubits.
    X : array-like of shape (n_samples, n_features)
        Rows, each of which gives the layer a Hamiltonian, as in `layer_parameters`.
    y : array-like, default=None
        Targets of a `ConditionalHSN`, to condition on. Other models ignore it.
    layer : int, default=None
        A position in `layer_parameters`. None is the last quantum layer.
    max_rows : int, default=20
        Use this many evenly spaced rows at most. The time per row grows fourfold with each qubit.

    Returns
    -------
    float
        The exact total variation distance, averaged over the rows: the most by which the
        probability of any event differs. It is 0 for a model in continuous time.

    Examples
    --------
    >>> from skhsn import QBMp
    >>> from skhsn.datasets import make_prototypes
    >>> from skhsn.inspection import trotter_distance
    >>> X = make_prototypes(100, random_state=0)
    >>> trotter_distance(QBMp(random_state=0).fit(X), X) < 0.01
    True
    """
    check_count(max_rows, "max_rows")
    model, X = fitted_model(model, X)
    found = read_layer(model, X, y, layer, QuantumBoltzmann)
    if (n_slices := model.architecture_["n_slices"]) is None:
        return 0.0
    if (n_qubits := len(found.names)) > MAX_EXACT_QUBITS:
        raise ValueError(
            f"trotter_distance is exact, and takes at most {MAX_EXACT_QUBITS} qubits; layer "
            f'{found.layer} has {n_qubits}. Compare with a fit under sampler="ctqmc" instead.'
        )
    parts = (_unrepeated(found[name]) for name in ("b", "W", "gamma"))
    b, W, gamma = (part[evenly_spaced(len(part), max_rows)] for part in parts)
    sliced, continuous = (
        np.exp(TransverseIsing(b, W, gamma, slices).log_prob(all_states(n_qubits)[:, None]))
        for slices in (n_slices, None)
    )
    return float(np.abs(sliced - continuous).sum(axis=0).mean() / 2)


def _unrepeated(per_row: np.ndarray) -> np.ndarray:
    """A single row in place of a view that repeats it, which may be far too large to fill in."""
    return per_row[:1] if per_row.strides[0] == 0 else per_row
