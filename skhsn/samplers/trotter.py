"""The public face of the Trotter chains."""

from skhsn._storage import stored
from skhsn.samplers.chain_sampler import ChainSampler


@stored
class TrotterSampler(ChainSampler):
    """Monte Carlo on T Trotter slices, redrawing one qubit's whole world-line at a time.

    Each redraw is an exact heat bath, so chains do not freeze as gamma falls. The couplings are
    switched on by population annealing, which keeps the weights of separate modes right. Draws from
    one call share ancestors, so they are independent only as far as the sweeps mix.

    On its own, the sampler first tests whether chains that start at opposite ends stay apart. If so
    it works harder, tempers the fields and the hold of the clamp as well, and jumps between wells.
    An `n_sweeps` below 64 skips that. To gauge the error of a hard case, compare two seeds.

    Parameters
    ----------
    n_reads : int, default=None
        Chains per Hamiltonian. None is 1000 to 4000 on its own, by the couplings, and in a fit
        one per row of the batch.
    n_sweeps : int, default=None
        Passes over the qubits per chain. None is 64 on its own (128 to 512 if chains are trapped).
        In a fit it is 2 to 16, by how fast the chains are measured to mix.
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
