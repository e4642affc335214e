"""The interface that every sampler implements.

A `Sampler` holds settings only, so it clones and pickles. `Sampler.open` returns a `Context`, which
holds whatever one fit or one call needs (a random generator, a client, a budget) and does the work.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skhsn._checks import Seed, check_count, make_rng
from skhsn._storage import Stored, stored
from skhsn.ising import Graph, IsingBatch, Moments, Problems, TransverseIsing


class BudgetExhausted(RuntimeError):
    """A sampler has used up its allowance. A fit ends with its best weights and a warning."""


class Context:
    """The working state of a sampler, for one fit or one call. It is never pickled."""

    #: Whether `moments` is free of noise. Training then skips its own subsampling of problems.
    exact = False
    #: Whether steps cost only this computer's time, so that a fit may take a few beyond its own.
    is_local = False

    def prepare(self, graph: Graph, n_slices: int | None) -> None:
        """Refuse a layer that cannot be handled. Called for every layer before any work."""

    def moments(self, ising: IsingBatch, problems: Problems) -> Moments:
        """Weighted sums of the problems' moments, shaped as ``ising.zero_moments()``."""
        raise NotImplementedError

    def contrast(self, ising: IsingBatch, problems: Problems) -> Moments:
        """Clamped minus free moments: the gradient of the problems' weighted log-probability."""
        return self.moments(ising, problems).minus(self.free_moments(ising, problems))

    def free_moments(self, ising: IsingBatch, problems: Problems) -> Moments:
        """`moments` without the clamps, which may still tell chains where to start."""
        return self.moments(ising, problems.released())

    def sample(self, ising: IsingBatch, problems: Problems, n_samples: int) -> np.ndarray:
        """Draws of slice 0: int8 spins of shape (n_problems, n_samples, n_qubits)."""
        raise NotImplementedError

    def diagnostics(self) -> dict[str, float]:
        """Figures on the work so far. An estimator keeps them in ``sampler_diagnostics_``."""
        return {}

    def close(self) -> None:
        """Release clients and threads."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()


@stored
class Sampler(Stored):
    """Base class of samplers. A subclass stores its settings and implements `open`."""

    def open(self, rng: np.random.Generator, *, training: bool) -> Context:
        """Check the settings and return a context that draws on `rng`.

        Settings left at None take cheap values when `training`, where noise averages out over
        steps, and accurate ones otherwise.
        """
        raise NotImplementedError

    def model_slices(self, n_slices: int | None) -> int | None:
        """The slices of the quantum layers that an estimator with `n_slices` trains."""
        if n_slices is None:
            raise ValueError(
                f"{type(self).__name__} needs a finite n_slices. For continuous time "
                '(n_slices=None) use sampler="ctqmc" (CTQMCSampler).'
            )
        return n_slices

    def moments(
        self, ising: TransverseIsing, clamp: ArrayLike | None = None, random_state: Seed = None
    ) -> Moments:
        """The derivatives of the log of the (clamped) trace in b, W and gamma.

        Parameters
        ----------
        ising : TransverseIsing
            One machine or a batch.
        clamp : array-like of shape (..., n), default=None
            Slice 0 of each qubit: +1, -1, or 0 for free. Broadcasts against the batch.
        random_state : int, RandomState, Generator or None, default=None
            Seeds the chains.

        Returns
        -------
        Moments
            ``z`` and ``x`` of shape (..., n), and ``zz`` of shape (..., n, n), which is symmetric
            with a zero diagonal like W. All are averages over imaginary time.
        """
        shape, batch, problems = self.flatten(ising, clamp)
        with self.open(make_rng(random_state), training=False) as context:
            context.prepare(batch.graph, batch.n_slices)
            z, zz, x = context.moments(batch, problems)
        parts = (z, batch.graph.to_dense(zz), x)
        return Moments(*(part.reshape(*shape, *part.shape[1:]) for part in parts))

    def sample(
        self,
        ising: TransverseIsing,
        n_samples: int = 1,
        clamp: ArrayLike | None = None,
        random_state: Seed = None,
    ) -> np.ndarray:
        """Measure each machine `n_samples` times.

        Parameters
        ----------
        ising : TransverseIsing
            One machine or a batch.
        n_samples : int, default=1
            Draws per machine.
        clamp : array-like of shape (..., n), default=None
            Outcomes to condition on: +1, -1, or 0 for free. Broadcasts against the batch.
        random_state : int, RandomState, Generator or None, default=None
            Seeds the chains.

        Returns
        -------
        ndarray of shape (..., n_samples, n)
            Spins, +1 or -1.
        """
        n_samples = check_count(n_samples, "n_samples")
        shape, batch, problems = self.flatten(ising, clamp)
        with self.open(make_rng(random_state), training=False) as context:
            context.prepare(batch.graph, batch.n_slices)
            spins = context.sample(batch, problems, n_samples)
        return spins.reshape(*shape, n_samples, ising.n_qubits)

    def flatten(
        self, ising: TransverseIsing, clamp: ArrayLike | None
    ) -> tuple[tuple[int, ...], IsingBatch, Problems]:
        """Check a call's arguments, and return (leading shape, batch, problems) for a `Context`.

        Each problem has a machine to itself, so that sums per machine are its own moments.
        """
        if not isinstance(ising, TransverseIsing):
            raise TypeError(f"ising must be a TransverseIsing, got {type(ising).__name__}.")
        if self.model_slices(ising.n_slices) != ising.n_slices and ising.n_slices != 1:
            raise ValueError(
                f"{type(self).__name__} works in continuous time, but this TransverseIsing has "
                f"n_slices={ising.n_slices}. Pass n_slices=None, or use TrotterSampler."
            )
        shape, machine, clamp = ising.align(clamp, "clamp")
        batch = ising.to_batch()
        couplings = batch.couplings[batch.coupling_rows(machine)]
        batch = replace(batch.take(machine), couplings=couplings)
        return shape, batch, Problems(np.arange(len(machine)), clamp, np.ones(len(machine)))
