"""The public face of the Trotter chains."""

from skhsn._storage import stored
from skhsn.samplers.chain_sampler import ChainSampler


@stored
class TrotterSampler(ChainSampler):
    """Monte Carlo on T Trotter slices, redrawing one qubit's whole world-line at a time.

    Each redraw is an exact heat bath, so chains do not freeze as gamma falls. The couplings are
    switched on by population annealing, which keeps the weights of separate modes right. Draws from
    one call share ancestors, so they are independent only as far as the sweeps mix.

    Couplings are strong when the largest eigenvalue of any W in the batch is above 2.25. On its own
    the sampler then works harder, and anneals the fields and the hold of the clamp as well, unless
    `n_sweeps` is below 64. To gauge the error of a hard case, compare two seeds.

    Parameters
    ----------
    n_reads : int, default=None
        Chains per Hamiltonian. None is 1000 on its own (4000 for strong couplings), and in a fit
        one per row of the batch.
    n_sweeps : int, default=None
        Passes over the qubits per chain. None is 64 on its own (for strong couplings 40 times that
        eigenvalue, at most 512). In a fit it is 4, from chains that start at the data; a strongly
        coupled machine of up to 16 qubits that many rows share gets its free phase from population
        annealing instead.
    n_jobs : int, default=None
        Threads. Results do not depend on it.

    Examples
    --------
    >>> from skhsn import TransverseIsing
    >>> from skhsn.samplers import TrotterSampler
    >>> ising = TransverseIsing([0.5, 0.0], [[0, 1], [1, 0]], gamma=1.0, n_slices=5)
    >>> TrotterSampler().moments(ising, random_state=0).zz.round(1)
    array([[0. , 0.5],
           [0.5, 0. ]])
    """
