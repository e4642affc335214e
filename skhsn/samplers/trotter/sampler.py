"""The public face of the Trotter chains."""

from skhsn._storage import public
from skhsn.ising import IsingBatch
from skhsn.samplers.chain_sampler import ChainSampler
from skhsn.samplers.chains import Chains
from skhsn.samplers.trotter.chains import TrotterChains


@public("skhsn.samplers")
class TrotterSampler(ChainSampler):
    """Monte Carlo on T Trotter slices, redrawing one qubit's whole world-line at a time.

    Each redraw is an exact heat bath, so chains do not freeze as gamma falls. They start with the
    couplings off and anneal them in.

    Parameters
    ----------
    n_reads : int, default=None
        Independent chains per Hamiltonian. None is 1000 on its own, and in a fit about 128 per
        step, shared among the rows.
    n_sweeps : int, default=None
        Passes over the qubits per chain. None is enough for strongly coupled machines on its own,
        and 4 in a fit, where chains start at the data.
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

    def _chains(self, ising: IsingBatch) -> type[Chains]:
        return TrotterChains
