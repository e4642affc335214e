"""The Hamiltonians that users write down."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from skhsn._storage import stored
from skhsn.ising.batch import Graph, IsingBatch, check_n_slices
from skhsn.ising.tables import log_marginals, log_tables


@stored
class TransverseIsing:
    """A quantum Boltzmann machine, or a batch of them, at inverse temperature 1.

    ``H = -sum_i gamma_i X_i - sum_i b_i Z_i - sum_{i<j} W_ij Z_i Z_j``. Leading axes of the three
    arrays broadcast against each other and form the batch.

    Parameters
    ----------
    b : array-like of shape (..., n)
        Longitudinal fields.
    W : array-like of shape (..., n, n)
        Couplings: symmetric, with a zero diagonal. Each pair counts once.
    gamma : float or array-like of shape (..., n), default=0
        Transverse fields, at least 0. Zero gives the classical machine.
    n_slices : int or None, default=None
        Trotter slices, at most 1024. None is continuous time, the true quantum machine.

    Examples
    --------
    >>> import numpy as np
    >>> from skhsn import TransverseIsing
    >>> ising = TransverseIsing([0.5, 0.0], [[0, 1], [1, 0]], gamma=1.0)
    >>> np.exp(ising.log_prob([[1, 1], [1, -1]])).round(3)
    array([0.536, 0.153])
    """

    def __init__(
        self, b: ArrayLike, W: ArrayLike, gamma: ArrayLike = 0.0, n_slices: int | None = None
    ) -> None:
        b, W, gamma = (np.array(part, np.float64) for part in (b, W, gamma))
        for name, part in (("b", b), ("W", W), ("gamma", gamma)):
            if not np.isfinite(part).all():
                raise ValueError(f"{name} must be finite.")
        if b.ndim == 0 or b.size == 0:
            raise ValueError(f"b must have shape (..., n) and not be empty, got {b.shape}.")
        n = b.shape[-1]
        if W.shape[-2:] != (n, n):
            raise ValueError(f"W must have shape (..., {n}, {n}) to match b, got {W.shape}.")
        if np.abs(W - W.swapaxes(-1, -2)).max() > 1e-8 or W.diagonal(0, -1, -2).any():
            raise ValueError("W must be symmetric with a zero diagonal.")
        if (gamma < 0).any():
            raise ValueError("gamma must be at least 0.")
        try:
            shape = np.broadcast_shapes(b.shape, W.shape[:-1], gamma.shape)
            gamma = np.broadcast_to(gamma, (*shape[:-1], n))
        except ValueError:
            raise ValueError(
                f"The shapes of b {b.shape}, W {W.shape} and gamma {gamma.shape} do not broadcast."
            ) from None
        self.b, self.W, self.gamma = np.broadcast_to(b, shape), W, gamma
        self.n_slices = check_n_slices(n_slices)

    @property
    def n_qubits(self) -> int:
        """Number of qubits in each machine."""
        return self.b.shape[-1]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes; ``()`` for a single machine."""
        return self.b.shape[:-1]

    def log_prob(self, spins: ArrayLike) -> np.ndarray:
        """Exact log-probability of measuring `spins`, for up to 12 qubits.

        Parameters
        ----------
        spins : array-like of shape (..., n)
            +1 or -1; a qubit at 0 is summed over. Leading axes broadcast against the batch.

        Returns
        -------
        ndarray
            The broadcast leading shape.
        """
        shape, machine, clamp = self.align(spins, "spins")
        return log_marginals(log_tables(self.to_batch()), machine, clamp).reshape(shape)

    def to_batch(self) -> IsingBatch:
        """The machines in a row, as a sampler's `Context` takes them."""
        n = self.n_qubits
        graph = Graph.complete(n)  # uncoupled pairs have moments too
        couplings = self.W[..., graph.first, graph.second]
        if self.W.size > n * n:
            couplings = np.broadcast_to(couplings, (*self.batch_shape, graph.n_edges))
        couplings = couplings.reshape(int(np.prod(couplings.shape[:-1])), graph.n_edges)
        b, gamma = self.b.reshape(-1, n), self.gamma.reshape(-1, n)
        return IsingBatch(
            graph, b.copy(), couplings.copy(), gamma.copy(), self.n_slices, np.zeros(n)
        )

    def align(
        self, clamp: ArrayLike | None, name: str
    ) -> tuple[tuple[int, ...], np.ndarray, np.ndarray]:
        """Broadcast clamps against the batch: (leading shape, flat machines, flat clamps)."""
        n = self.n_qubits
        clamp = np.zeros(n) if clamp is None else np.asarray(clamp)
        if clamp.dtype == bool or not ((clamp == 0) | (clamp == 1) | (clamp == -1)).all():
            raise ValueError(f"{name} must hold only +1, -1 and 0 (free).")
        try:
            shape = np.broadcast_shapes(self.batch_shape, clamp.shape[:-1])
            if clamp.shape[-1:] != (n,):
                raise ValueError
        except ValueError:
            raise ValueError(
                f"{name} of shape {clamp.shape} does not match machines of shape {self.b.shape}."
            ) from None
        machine = np.arange(self.b.size // n).reshape(self.batch_shape)
        clamp = np.broadcast_to(clamp, (*shape, n)).reshape(-1, n).astype(np.int8, order="C")
        return shape, np.broadcast_to(machine, shape).flatten(), clamp
