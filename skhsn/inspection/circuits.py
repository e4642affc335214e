"""The gate-based layers of a fitted model, for other simulators and for hardware."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skhsn.inspection.access import fitted_model, read_layer
from skhsn.layers import Circuit
from skhsn.layers.state_vector import Ansatz


def to_qasm(
    model: Any, X: ArrayLike, y: ArrayLike | None = None, *, layer: int | None = None
) -> list[str]:
    """Each row's circuit in one `Circuit` layer, as OpenQASM 2.0.

    Qubit i is measured into bit i, and reads 1 for spin +1: a column's higher value.

    Parameters
    ----------
    model : fitted estimator
        A model with a `Circuit` layer.
    X : array-like of shape (n_samples, n_features)
        Rows. Below a latent layer, each gets the angles averaged over its own posterior.
    y : array-like, default=None
        Targets of a `ConditionalHSN`, to condition on. Other models ignore it.
    layer : int, default=None
        A position in `layer_parameters`. None is the last `Circuit`.

    Returns
    -------
    programs : list of str
        One for each row. They use only ``h``, ``ry``, ``rz``, ``cx`` and ``measure``.

    Examples
    --------
    >>> from skhsn import HSN
    >>> from skhsn.datasets import make_prototypes
    >>> from skhsn.inspection import to_qasm
    >>> from skhsn.layers import Circuit
    >>> X = make_prototypes(100, random_state=0)
    >>> to_qasm(HSN([Circuit()], random_state=0).fit(X), X[:1])[0].splitlines()[:3]
    ['OPENQASM 2.0;', 'include "qelib1.inc";', 'qreg q[8];']
    """
    model, X = fitted_model(model, X)
    angles = read_layer(model, X, y, layer, Circuit).angles
    n_rows, depth, _, n_qubits = angles.shape
    return list(map(Ansatz(n_qubits, depth).to_qasm, np.reshape(angles, (n_rows, -1))))
