"""The settings of the auxiliary-energy sampler."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skhsn._checks import Seed, check_count, check_number, check_option, make_rng
from skhsn._storage import stored
from skhsn.ising import TransverseIsing
from skhsn.samplers.annealer import AnnealerSampler
from skhsn.samplers.annealer.settings import MAX_ERROR
from skhsn.samplers.annealer.storage import HoldsAnnealer
from skhsn.samplers.auxiliary.anchors import AnchorEncoding
from skhsn.samplers.auxiliary.breakpoint_code import PENALTY
from skhsn.samplers.auxiliary.breakpoints import BreakpointEncoding
from skhsn.samplers.auxiliary.context import AuxContext, Encoding
from skhsn.samplers.base import Context, Sampler
from skhsn.samplers.trotter import TrotterSampler

# Self-normalised weights are biased by about 1 / reads, and a few cannot show their own spread.
_MIN_READS = 16


@stored
class AuxSampler(HoldsAnnealer):
    """Estimate the clamped phase by importance sampling from a compact binary energy.

    The Trotter model of n qubits has n T spins. With slice 0 clamped, this sampler reads a smaller
    pairwise energy instead, and weights the reads so that they follow the T-slice model. Its
    purpose is to save an annealer's qubits: on a CPU, :class:`TrotterSampler` is faster.

    Problems with any free qubit, classical machines and `sample` are not compressed. They go to
    :class:`TrotterSampler`, or to :class:`AnnealerSampler` if there is an `annealer`.

    Parameters
    ----------
    n_reads : int or None, default=None
        Reads per Hamiltonian. None is 1000, or in training 16 with anchors and 256 with
        break-points. Weighted estimates use at least 16, and anchors a multiple of 16.
    encoding : {"anchors", "breakpoints"}, default="anchors"
        ``"anchors"`` has a bit for whether each world-line is flipped at each of a few slices,
        whatever T is, and fills in the other slices classically. ``"breakpoints"`` is the paper's
        :func:`breakpoint_energy`, which gives enough valid reads for two or three qubits only.
    n_groups : int or None, default=None
        Allow a world-line two break-points in each of this many groups of slices; 1 is the paper's
        QBM-h-aux. None is no restriction with anchors, and 1 with break-points. A restriction
        undercounts kinks, so training on it drives gamma towards 0.
    annealer : {"neal", "dwave"}, dimod sampler or None, default=None
        What reads the energy, as in :class:`AnnealerSampler`. None is compiled code.
    n_anchors : int, default=3
        Bits per qubit with anchors, up to T - 1. Strong couplings need more.
    n_bridge_steps : int, default=4
        Classical sweeps that anneal an anchor read to the true model. They even out the weights,
        and also hide an annealer's errors: judge an annealer with 0.
    n_sweeps : int or None, default=None
        Sweeps per read, for compiled code and neal. None suits each of them.
    offset : float or None, default=None
        c of the break-point energy. None picks one per problem from five trials, which take
        ``n_reads // 4`` further reads each.
    penalty : float, default=5
        K of the break-point energy.
    max_qpu_seconds : float or None, default=60
        QPU access time allowed per fit or per call, for all phases together; None is no limit.
    max_error : float or None, default=0.05
        The measured error at which an annealer is refused, as in :class:`AnnealerSampler`.

    Notes
    -----
    An estimate is used only if its effective sample size, ``sum(w)**2 / sum(w**2)``, reaches a
    quarter of `n_reads` and 8 with anchors, or a hundredth and 16 with break-points. Otherwise
    that problem is drawn again with more effort, and at last a ``RuntimeError`` is raised. Anchors
    retry four times, with more reads and bridge steps each time, and without an annealer also more
    anchors and sweeps. Break-points retry three times, each with four times the reads. `diagnose`
    reports on the weights, as does an estimator's ``sampler_diagnostics_``.

    Examples
    --------
    >>> from skhsn import TransverseIsing
    >>> from skhsn.samplers import AuxSampler
    >>> ising = TransverseIsing([0.5, 0.0], [[0, 1], [1, 0]], gamma=1.0, n_slices=64)
    >>> sampler = AuxSampler(n_reads=4000)
    >>> sampler.moments(ising, clamp=[1, 1], random_state=0).z.round(1)
    array([0.9, 0.9])
    >>> sampler.diagnose(ising, clamp=[1, 1], random_state=0)["effective_sample_size"] > 0.9
    True
    """

    def __init__(
        self,
        n_reads: int | None = None,
        encoding: str = "anchors",
        n_groups: int | None = None,
        annealer: Any = None,
        *,
        n_anchors: int = 3,
        n_bridge_steps: int = 4,
        n_sweeps: int | None = None,
        offset: float | None = None,
        penalty: float = PENALTY,
        max_qpu_seconds: float | None = 60,
        max_error: float | None = MAX_ERROR,
    ) -> None:
        self.n_reads = n_reads
        self.encoding = encoding
        self.n_groups = n_groups
        self.annealer = annealer
        self.n_anchors = n_anchors
        self.n_bridge_steps = n_bridge_steps
        self.n_sweeps = n_sweeps
        self.offset = offset
        self.penalty = penalty
        self.max_qpu_seconds = max_qpu_seconds
        self.max_error = max_error

    def open(self, rng: np.random.Generator, *, training: bool) -> AuxContext:
        """Check the settings, connect if the annealer is ``"dwave"``, and return a context."""
        self._check_settings()
        inner = self._trotter_path().open(rng, training=training)
        encoding = self._encoding(inner, rng, training)
        return AuxContext(encoding, inner, self.annealer is not None, training)

    def diagnose(
        self, ising: TransverseIsing, clamp: ArrayLike, random_state: Seed = None
    ) -> dict[str, float]:
        """Draw reads as `moments` does, without retrying, and describe their importance weights.

        Parameters
        ----------
        ising : TransverseIsing
            One machine or a batch, with at least 2 slices.
        clamp : array-like of shape (..., n)
            Slice 0 of each qubit, +1 or -1. Broadcasts against the batch.
        random_state : int, RandomState, Generator or None, default=None
            Seeds the reads.

        Returns
        -------
        dict
            An annealer's own figures, and these, which lie between 0 and 1:

            - ``acceptance_rate``: the share of reads that describe a valid path.
            - ``effective_sample_size``: as a share of the reads, averaged over the problems.
            - ``min_effective_sample_size``: that of the worst problem.
            - ``retry_rate``: the share of problems whose weights were too degenerate to use.
        """
        _, batch, problems = self.flatten(ising, clamp)
        with self.open(make_rng(random_state), training=False) as context:
            context.survey(batch, problems)
            return context.diagnostics()

    def _trotter_path(self) -> Sampler:
        if self.annealer is None:
            return TrotterSampler(self.n_reads, self.n_sweeps)
        return AnnealerSampler(
            self.annealer,
            self.n_reads,
            n_sweeps=self.n_sweeps,
            max_qpu_seconds=self.max_qpu_seconds,
            max_error=self.max_error,
        )

    def _encoding(self, inner: Context, rng: np.random.Generator, training: bool) -> Encoding:
        per_step = 256 if self.encoding == "breakpoints" else _MIN_READS
        n_reads = max(self.n_reads or (per_step if training else 1000), _MIN_READS)
        if self.encoding == "breakpoints":
            if self.annealer is None:  # this energy is rugged, so it needs far more sweeps
                inner = TrotterSampler(n_sweeps=self.n_sweeps or 256).open(rng, training=training)
            return BreakpointEncoding(n_reads, self.n_groups or 1, self.offset, self.penalty, inner)
        n_sweeps = self.n_sweeps or (8 if training else 96)
        annealer = None if self.annealer is None else inner
        return AnchorEncoding(
            n_reads, self.n_groups, self.n_anchors, self.n_bridge_steps, n_sweeps, annealer, rng
        )

    def _check_settings(self) -> None:
        check_option(self.encoding, "encoding", ("anchors", "breakpoints"))
        for name in ("n_reads", "n_groups", "n_sweeps"):
            if getattr(self, name) is not None:
                check_count(getattr(self, name), name)
        check_count(self.n_anchors, "n_anchors")
        check_count(self.n_bridge_steps, "n_bridge_steps", low=0)
        check_number(self.penalty, "penalty")
        if self.offset is not None:
            check_number(self.offset, "offset")
        if self.max_qpu_seconds not in (None, np.inf):
            check_number(self.max_qpu_seconds, "max_qpu_seconds")
