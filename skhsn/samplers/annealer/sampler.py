"""The public face of annealing: its settings and their checks."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from skhsn._checks import check_count, check_number, check_option
from skhsn._storage import stored
from skhsn.samplers.annealer.settings import MAX_ERROR, Settings
from skhsn.samplers.annealer.storage import HoldsAnnealer
from skhsn.samplers.base import Context

# Not the user's to set: they would change the distribution that is sampled, or the cost unseen.
_RESERVED_PARAMS = {
    "answer_mode",
    "auto_scale",
    "beta",
    "beta_range",
    "beta_schedule",
    "beta_schedule_type",
    "fast_anneal",
    "h_gain_schedule",
    "initial_state",
    "initial_states",
    "max_answers",
    "num_reads",
    "num_sweeps",
    "num_sweeps_per_beta",
    "postprocess",
    "proposal_acceptance_criteria",
    "reinitialize_state",
    "seed",
}


@stored
class AnnealerSampler(HoldsAnnealer):
    """Sample the Trotter model on an annealer: neal, a D-Wave QPU, or any dimod sampler.

    A machine of n qubits and T slices becomes a classical Ising model of n T spins, and many such
    models share each call. neal is run as a Gibbs sampler at inverse temperature 1. Any other
    annealer is calibrated from its reads, and checked against local moments: see :ref:`dwave`.

    Parameters
    ----------
    annealer : {"neal", "dwave", "dwave:<solver name>"} or dimod sampler, default="neal"
        ``"dwave"`` connects to the QPU that Ocean's configuration selects, once per fit. A sampler
        object is shared between clones and is never closed. Composites around a QPU are bypassed,
        since they rescale problems and repair chains. A pickle replaces a live QPU sampler by
        the names of its solver and account, so it holds no token.
    n_reads : int or None, default=None
        Reads per Hamiltonian. None is 1000; in training it is 2 with neal and 8 otherwise, and
        more for a Hamiltonian that many rows share.
    n_sweeps : int or None, default=None
        neal's sweeps per read. None is 160, or 16 in training, and more where strong couplings or
        over 5 slices need it: as their square. Other annealers ignore it.
    polish : bool, default=True
        Also flip whole world-lines by exact heat-bath moves, which an annealer cannot do once the
        lines have frozen. With False the annealer's reads are used as they are, and are biased
        when gamma is small.
    chain_strength : float or None, default=None
        The coupling within a chain of physical qubits, in units of a lone qubit's kT, up to the
        solver's range. Weak chains break, and those reads are dropped. Strong ones freeze early,
        which biases the reads. None chooses for each layer, by the error that it measures.
    max_error : float or None, default=0.05
        Before a layer is first read, a few jobs compare the annealer's moments with local ones. A
        ``RuntimeError`` gives the figures if zz is off by more than this share, z or x by more
        than twice that, or the unpolished reads by more than half. None goes on regardless.
    jobs_per_step : int or None, default=1
        QPU jobs per layer and training step. When a minibatch needs more, a weighted random part
        of it is sent, of at least 16 rows: the gradient stays unbiased and gets noisier. None sends
        every row. Annealers other than a QPU ignore it.
    annealer_params : dict or None, default=None
        Further keywords for the annealer's ``sample``, such as ``{"annealing_time": 100}``.
    timeout : float, default=600
        Seconds to wait for a remote job before cancelling it and raising ``TimeoutError``.
    max_qpu_seconds : float or None, default=60
        QPU access time allowed per fit, or per call of `moments` or `sample`; None is no limit.
        Jobs that would pass it are not sent: a fit ends with its best weights and a warning, and
        a direct call raises `BudgetExhausted`.

    Examples
    --------
    >>> from skhsn import TransverseIsing
    >>> from skhsn.samplers import AnnealerSampler, ExactSampler
    >>> ising = TransverseIsing([0.5, 0.0], [[0, 1], [1, 0]], gamma=1.0, n_slices=5)
    >>> moments = AnnealerSampler("neal", n_reads=4000).moments(ising, random_state=0)
    >>> bool(abs(moments.z - ExactSampler().moments(ising).z).max() < 0.05)
    True
    """

    def __init__(
        self,
        annealer: Any = "neal",
        n_reads: int | None = None,
        *,
        n_sweeps: int | None = None,
        polish: bool = True,
        chain_strength: float | None = None,
        max_error: float | None = MAX_ERROR,
        jobs_per_step: int | None = 1,
        annealer_params: Mapping[str, Any] | None = None,
        timeout: float = 600,
        max_qpu_seconds: float | None = 60,
    ) -> None:
        self.annealer = annealer
        self.n_reads = n_reads
        self.n_sweeps = n_sweeps
        self.polish = polish
        self.chain_strength = chain_strength
        self.max_error = max_error
        self.jobs_per_step = jobs_per_step
        self.annealer_params = annealer_params
        self.timeout = timeout
        self.max_qpu_seconds = max_qpu_seconds

    def open(self, rng: np.random.Generator, *, training: bool) -> Context:
        """Check the settings, connect if the annealer is ``"dwave"``, and return a context."""
        # Ocean is slow to import, so only those who use it wait.
        from skhsn.samplers.annealer.opening import open_context

        self._check_settings()
        return open_context(
            Settings(*(getattr(self, name) for name in Settings._fields)), rng, training
        )

    def _check_settings(self) -> None:
        expected = 'annealer must be "neal", "dwave", "dwave:<solver name>" or a dimod sampler'
        if isinstance(self.annealer, str):
            if self.annealer != "neal" and self.annealer.partition(":")[0] != "dwave":
                raise ValueError(f"{expected}; got {self.annealer!r}.")
        elif not isinstance(getattr(self.annealer, "parameters", None), Mapping):
            raise TypeError(f"{expected} instance; got {type(self.annealer).__name__}.")
        for name in ("n_reads", "n_sweeps", "jobs_per_step"):
            if getattr(self, name) is not None:
                check_count(getattr(self, name), name)
        check_option(self.polish, "polish", (True, False))
        for name in ("chain_strength", "max_error"):
            if getattr(self, name) is not None:
                check_number(getattr(self, name), name, positive=True)
        check_number(self.timeout, "timeout", positive=True)
        if self.max_qpu_seconds not in (None, np.inf):
            check_number(self.max_qpu_seconds, "max_qpu_seconds")
        if not isinstance(self.annealer_params, Mapping | None):
            raise TypeError("annealer_params must be a dict or None.")
        if reserved := sorted(_RESERVED_PARAMS.intersection(self.annealer_params or ())):
            raise ValueError(
                f"annealer_params may not hold {reserved}: they change what is sampled."
            )
