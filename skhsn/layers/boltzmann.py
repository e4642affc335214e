"""The settings of classical and quantum Boltzmann layers."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from skhsn._checks import check_number, check_option
from skhsn._storage import stored
from skhsn.columns import Trees
from skhsn.ising import Graph
from skhsn.layers.base import Distribution, Layer, Place
from skhsn.layers.machine import BoltzmannMachine, gamma_ceiling

# Conditional couplings are the default up to the first of these (20 fully connected units) and, in
# the output of a long table, up to the second (91). With fewer rows for each, shared ones fit
# better.
_AUTO_CONDITIONAL_EDGES, _ROWS_PER_CONDITIONAL_EDGE = (200, 4096), 4
MAX_CONDITIONAL_EDGES = 2**15  # 256 fully connected units
MAX_EDGES = 2**21  # 2,048 fully connected units


@stored
class Boltzmann(Layer):
    """A layer of spins that follow a classical Boltzmann machine.

    Parameters
    ----------
    size : int, default=None
        Number of spins. The last layer takes its size from the data.
    couplings : {"auto", "conditional", "shared"}, default="auto"
        Whether W comes from the network above, as in the paper, or is the same for every row.
        "auto" is conditional up to 200 couplings (20 fully connected spins). In the output layer
        it is also conditional up to 4,096 couplings, if there are 4 training rows for each.
    connectivity : array-like or sparse matrix of shape (size, size), default=None
        Spins i and j are coupled if entry (i, j) or (j, i) is not zero. None couples all pairs.

    Examples
    --------
    >>> from skhsn.layers import Boltzmann
    >>> Boltzmann(4, couplings="shared")
    Boltzmann(couplings='shared', size=4)
    """

    binary = True

    def __init__(
        self, size: int | None = None, couplings: str = "auto", connectivity: Any = None
    ) -> None:
        self.size = size
        self.couplings = couplings
        self.connectivity = connectivity

    def resolve(self, size: int, place: Place) -> Self:
        kind = check_option(self.couplings, "couplings", ("auto", "conditional", "shared"))
        if self.connectivity is None:
            n_edges = size * (size - 1) // 2
        else:
            n_edges = _graph(self.connectivity, size).n_edges
        if kind == "auto" or not place.has_parent:
            supported = place.is_output * place.n_rows / _ROWS_PER_CONDITIONAL_EDGE
            is_narrow = n_edges <= np.clip(supported, *_AUTO_CONDITIONAL_EDGES)
            kind = "conditional" if place.has_parent and is_narrow else "shared"
        if kind == "conditional" and n_edges > MAX_CONDITIONAL_EDGES:
            raise ValueError(
                f'couplings="conditional" takes at most {MAX_CONDITIONAL_EDGES} couplings, got '
                f'{n_edges}. Use couplings="shared", or a sparser connectivity.'
            )
        if n_edges > MAX_EDGES:
            raise ValueError(
                f"A Boltzmann layer takes at most {MAX_EDGES} couplings, got {n_edges}. Pass a "
                "sparse connectivity, or use fewer columns, bins or units."
            )
        return super().resolve(size, place).set_params(couplings=kind)

    def build(self, place: Place) -> Distribution:
        return self._machine(place, n_slices=1, gamma=0.0, learn_gamma=False)

    def _machine(self, place: Place, **transverse: Any) -> Distribution:
        assert self.size is not None
        if self.connectivity is None:
            graph = Graph.complete(self.size)
        else:
            graph = _graph(self.connectivity, self.size)
        return BoltzmannMachine(
            graph,
            self.couplings == "shared",
            place.is_output,
            has_parent=place.has_parent,
            variances=_variances(place.coding, self.size),
            n_hidden=self.size - len(place.coding.spans) if isinstance(place.coding, Trees) else 0,
            **transverse,
        )


@stored
class QuantumBoltzmann(Boltzmann):
    """A layer of qubits that follow a transverse-field Ising model.

    Parameters
    ----------
    size : int, default=None
        Number of qubits. The last layer takes its size from the data.
    couplings : {"auto", "conditional", "shared"}, default="auto"
        As in `Boltzmann`.
    connectivity : array-like or sparse matrix of shape (size, size), default=None
        As in `Boltzmann`.
    gamma : float, default=0.5
        The initial transverse field. A learned one stays below the number of slices (below 10 in
        continuous time), and cannot start at 0, where its gradient vanishes.
    learn_gamma : bool, default=True
        False holds every transverse field at `gamma`.
    tie_gamma : bool, default=False
        True learns one transverse field for all qubits, as a global drive gives.

    Examples
    --------
    >>> from skhsn.layers import QuantumBoltzmann
    >>> QuantumBoltzmann(4, gamma=1.0)
    QuantumBoltzmann(gamma=1.0, size=4)
    """

    tie_gamma = False  # for layers that were stored without it

    def __init__(
        self,
        size: int | None = None,
        couplings: str = "auto",
        connectivity: Any = None,
        gamma: float = 0.5,
        learn_gamma: bool = True,
        tie_gamma: bool = False,
    ) -> None:
        super().__init__(size, couplings, connectivity)
        self.gamma = gamma
        self.learn_gamma = learn_gamma
        self.tie_gamma = tie_gamma

    def resolve(self, size: int, place: Place) -> Self:
        gamma, ceiling = check_number(self.gamma, "gamma"), gamma_ceiling(place.n_slices)
        check_option(self.tie_gamma, "tie_gamma", (True, False))
        if check_option(self.learn_gamma, "learn_gamma", (True, False)) and not 0 < gamma < ceiling:
            raise ValueError(
                f"A learned gamma must start above 0 and below {ceiling} (set by n_slices), got "
                f"gamma={gamma}. For gamma = 0 use the classical model."
            )
        return super().resolve(size, place)

    def build(self, place: Place) -> Distribution:
        return self._machine(
            place,
            n_slices=place.n_slices,
            gamma=self.gamma,
            learn_gamma=self.learn_gamma,
            tie_gamma=self.tie_gamma,
        )


def _variances(coding: Any, size: int) -> np.ndarray:
    """Of each spin in the training rows, or 1 where those say nothing."""
    variances = np.ones(size)
    if isinstance(coding, Trees):
        low, split, high = np.append(0, coding.bins.shares.cumsum())[coding.spans.T]
        variances[: len(low)] = 4 * (split - low) * (high - split) / (high - low) ** 2
    return variances


def _graph(connectivity: Any, size: int) -> Graph:
    matrix = check_array(connectivity, accept_sparse=["csr"], input_name="connectivity")
    if matrix.shape != (size, size):
        raise ValueError(f"connectivity must have shape ({size}, {size}), got {matrix.shape}.")
    linked = sparse.csr_array(matrix != 0)
    first, second = sparse.triu(linked + linked.T, 1).nonzero()
    order = np.lexsort((second, first))
    return Graph(size, first[order], second[order])
