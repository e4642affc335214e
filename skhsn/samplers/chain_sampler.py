"""The settings of the samplers that run Markov chains."""

from __future__ import annotations

import numpy as np

from skhsn._checks import Seed, check_count, make_rng
from skhsn.ising import TransverseIsing
from skhsn.samplers.base import Sampler
from skhsn.samplers.chain_training import TrainingChainContext
from skhsn.samplers.populations import PopulationContext


class ChainSampler(Sampler):
    """A sampler that runs many Markov chains side by side."""

    def __init__(
        self, n_reads: int | None = None, n_sweeps: int | None = None, n_jobs: int | None = None
    ) -> None:
        self.n_reads = n_reads
        self.n_sweeps = n_sweeps
        self.n_jobs = n_jobs

    def open(self, rng: np.random.Generator, *, training: bool) -> PopulationContext:
        for name in ("n_reads", "n_sweeps"):
            if getattr(self, name) is not None:
                check_count(getattr(self, name), name)
        kind = TrainingChainContext if training else PopulationContext
        return kind(self.n_reads, self.n_sweeps, self.n_jobs, rng)

    def log_partition(self, ising: TransverseIsing, random_state: Seed = None) -> np.ndarray:
        """Estimate log Z = log Tr exp(-H) by population annealing.

        The estimate of Z is unbiased, so its log errs low. If it moves when `n_sweeps` (the number
        of annealing steps) or `n_reads` is raised, raise them further.

        Parameters
        ----------
        ising : TransverseIsing
            One machine or a batch.
        random_state : int, RandomState, Generator or None, default=None
            Seeds the chains.

        Returns
        -------
        ndarray
            The batch's shape.
        """
        shape, batch, problems = self.flatten(ising, None)
        with self.open(make_rng(random_state), training=False) as context:
            return context.log_traces(batch, problems).reshape(shape)
