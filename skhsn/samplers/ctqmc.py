"""The public face of the continuous-time chains."""

from skhsn._storage import stored
from skhsn.samplers.chain_sampler import ChainSampler


@stored
class CTQMCSampler(ChainSampler):
    """Continuous-time quantum Monte Carlo: the true quantum machine, with no Trotter error.

    A world-line is its spin at time 0 and the times of its kinks. Each line is redrawn whole, on a
    fresh random set of cuts, so a sweep costs about ``n_edges * (1 + gamma)**2`` and chains do not
    freeze as gamma falls. The couplings are switched on by population annealing, which keeps the
    weights of separate modes right and also estimates the partition function.

    Draws from one call share ancestors, so they are independent only as far as the sweeps mix.

    An estimator with this sampler ignores its `n_slices`. gamma may be at most 1000.

    Parameters
    ----------
    n_reads : int, default=None
        Chains per Hamiltonian. None is chosen from the run, as in `TrotterSampler`.
    n_sweeps : int, default=None
        Passes over the qubits per chain, as in `TrotterSampler`.
    n_jobs : int, default=None
        Threads. Results do not depend on it.

    Examples
    --------
    >>> from skhsn import TransverseIsing
    >>> from skhsn.samplers import CTQMCSampler
    >>> ising = TransverseIsing([0.5, 0.0], [[0, 1], [1, 0]], gamma=1.0)
    >>> CTQMCSampler().moments(ising, random_state=0).zz.round(1)
    array([[0. , 0.5],
           [0.5, 0. ]])
    >>> print(CTQMCSampler().log_partition(ising, random_state=0).round(1))
    2.6
    """

    def model_slices(self, n_slices: int | None) -> None:
        return None
