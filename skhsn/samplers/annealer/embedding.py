"""Where the spins of many small models go on one annealer."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice, takewhile
from typing import Any, NamedTuple

import minorminer
import numpy as np
from dwave.system.samplers.dwave_sampler import qpu_graph
from minorminer.busclique import find_clique_embedding
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

from skhsn.samplers.annealer.lattice import Lattice

MAX_SLOTS = 256
# Searches are bounded by counts and never by the clock, so a busy machine finds the same chains.
_NO_TIMEOUT = 1e9
_SEARCH_WORK = 1.5e9  # about 15 s; a round of a search costs the bonds times the couplers
_MIN_ROUNDS = 4  # a layer that cannot have these is refused without a search
# Tries, and rounds without progress. More would pack no more copies, and take ten times as long.
_FIRST_SEARCH, _QUICK_SEARCH = (3, 10), (1, 4)
# On Zephyr, busclique (minorminer 0.2.22) hangs or aborts on smaller ones. They are easy anyway.
_MIN_CLIQUE = 9
_WINDOW_RATIO = 3  # qubits offered to a copy, over the qubits that the first one took
_EXTRA_CHAIN_LENGTH = 2
_PATIENCE = 1e6  # spent by failed searches, each of which costs about (qubits per copy) ** 2
_UNWIRED_SPINS = 256  # per call: some samplers' work grows faster than the model

Chains = dict[int, list[int]]


class Slot(NamedTuple):
    """Room for one model. Couplers are pairs of positions in `qubits`."""

    qubits: np.ndarray  # chain after chain
    chain_lengths: np.ndarray  # one per spin of the layout
    chain_couplers: np.ndarray
    bond_couplers: np.ndarray  # one per bond of the layout


class Layout(NamedTuple):
    """Disjoint slots for the spins of a lattice from `first_spin` on, and the bonds among them."""

    first_spin: int
    bonds: np.ndarray
    slots: list[Slot]
    max_degree: int  # the most couplers in use at one qubit


def _bonds_from(lattice: Lattice, first_spin: int) -> tuple[np.ndarray, np.ndarray]:
    """The bonds that touch no spin before `first_spin`: their numbers, and their two ends."""
    ends = np.column_stack([lattice.first, lattice.second])
    bonds = np.flatnonzero(ends.min(axis=1) >= first_spin)
    return bonds, ends[bonds]


def _layout(first_spin: int, bonds: np.ndarray, slots: list[Slot]) -> Layout:
    ends = (np.concatenate([slot.chain_couplers, slot.bond_couplers]).ravel() for slot in slots)
    return Layout(first_spin, bonds, slots, max(np.bincount(e, minlength=1).max() for e in ends))


class Unwired:
    """An annealer that can couple any two spins, up to `max_spins` of them."""

    def __init__(self, max_spins: int | None = None) -> None:
        self.max_spins = max_spins

    def labels(self, qubits: np.ndarray) -> list[Any]:
        return qubits.tolist()

    def check(self, lattice: Lattice) -> None:
        if self.max_spins is not None and lattice.n_spins > self.max_spins:
            raise _too_large(lattice, f"this annealer, which takes {self.max_spins} spins")

    def layout(self, lattice: Lattice, first_spin: int) -> Layout:
        self.check(lattice)
        bonds, ends = _bonds_from(lattice, first_spin)
        size = lattice.n_spins - first_spin
        n_slots = 1 if self.max_spins else max(1, _UNWIRED_SPINS // size)
        blocks = np.arange(n_slots * size).reshape(n_slots, size)
        slots = [Slot(block, np.ones(size, int), ends[:0], ends - first_spin) for block in blocks]
        return _layout(first_spin, bonds, slots)


class Chip:
    """A working graph, and the embeddings found on it so far. Searches use fixed seeds."""

    def __init__(
        self,
        nodes: tuple[Any, ...],
        edges: tuple[tuple[Any, Any], ...],
        topology: tuple[str, tuple[int, ...]] | None,
    ) -> None:
        self.nodes, self.edges, self.topology = nodes, edges, topology
        number = {node: index for index, node in enumerate(nodes)}
        ends = np.array([[number[u], number[v]] for u, v in edges], np.int32).reshape(-1, 2)
        half = sparse.csr_array((np.ones(len(ends)), ends.T), shape=(len(nodes), len(nodes)))
        self.adjacency = half + half.T
        self._first_chains: dict[Lattice, Chains] = {}
        self._layouts: dict[tuple[Lattice, int], Layout] = {}

    @staticmethod
    def of(annealer: Any) -> "Chip":
        """One object per working graph, so that later fits reuse the embeddings of earlier ones."""
        described = annealer.properties.get("topology")
        topology = (described["type"], tuple(described["shape"])) if described else None
        return _chip(tuple(annealer.nodelist), tuple(map(tuple, annealer.edgelist)), topology)

    def labels(self, qubits: np.ndarray) -> list[Any]:
        return [self.nodes[qubit] for qubit in qubits.tolist()]

    def check(self, lattice: Lattice) -> None:
        """Embed one copy, or refuse."""
        if lattice in self._first_chains:
            return
        n_qubits, n_couplers = len(self.nodes), self.adjacency.nnz // 2
        chains = {}
        if self._takes_as_clique(lattice):
            chains = next(self._cliques(lattice.n_spins), {})
        elif lattice.n_spins <= n_qubits and len(lattice.first) <= n_couplers:
            chains = self._search(lattice, 0, np.arange(n_qubits), _FIRST_SEARCH)
        if not chains:
            raise _too_large(lattice, f"this solver's {n_qubits} qubits and {n_couplers} couplers")
        self._first_chains[lattice] = chains

    def layout(self, lattice: Lattice, first_spin: int) -> Layout:
        if (lattice, first_spin) not in self._layouts:
            self.check(lattice)
            first = {
                s: chain for s, chain in self._first_chains[lattice].items() if s >= first_spin
            }
            bonds, ends = _bonds_from(lattice, first_spin)
            if self._takes_as_clique(lattice):
                copies = self._pack_cliques(first)
            else:
                copies = self._pack(lattice, first_spin, first) or [first]
            slots = [self._slot(chains, ends - first_spin) for chains in copies]
            self._layouts[lattice, first_spin] = _layout(first_spin, bonds, slots)
        return self._layouts[lattice, first_spin]

    def _takes_as_clique(self, lattice: Lattice) -> bool:
        n = lattice.n_qubits
        is_clique = lattice.n_slices == 1 and len(lattice.first) == n * (n - 1) // 2
        return is_clique and n >= _MIN_CLIQUE and self.topology is not None

    def _cliques(self, size: int) -> Iterator[Chains]:
        """Disjoint cliques, shortest chains first, from the regular pattern of D-Wave's graphs."""
        assert self.topology is not None
        unused = qpu_graph(*self.topology, self.nodes, self.edges)
        number = {node: index for index, node in enumerate(self.nodes)}
        while unused.number_of_edges() >= size * (size - 1) // 2:  # busclique aborts on no graph
            # Its cache is a folder in the user's home, and holds every size of clique.
            if not (chains := find_clique_embedding(size, unused, seed=0, use_cache=False)):
                return
            yield {spin: [number[qubit] for qubit in chain] for spin, chain in chains.items()}
            unused.remove_nodes_from(qubit for chain in chains.values() for qubit in chain)

    def _pack_cliques(self, first: Chains) -> list[Chains]:
        longest = max(map(len, first.values())) + 1
        cliques = islice(self._cliques(len(first)), MAX_SLOTS)
        return list(takewhile(lambda chains: max(map(len, chains.values())) <= longest, cliques))

    def _pack(self, lattice: Lattice, first_spin: int, first: Chains) -> list[Chains]:
        """Sweep across the chip, embedding each copy in the unused qubits nearest to the front."""
        size = sum(map(len, first.values()))
        if _WINDOW_RATIO * size > len(self.nodes):
            return []
        longest = max(map(len, first.values())) + _EXTRA_CHAIN_LENGTH
        unused = np.ones(len(self.nodes), bool)
        untried = unused.copy()
        corner = self._nearest(first[first_spin][0], unused)[-1]
        copies: list[Chains] = []
        patience = _PATIENCE
        for start in self._nearest(corner, unused):
            if not (unused[start] and untried[start]):
                continue
            window = self._nearest(start, unused)[: _WINDOW_RATIO * size]
            roomy = len(window) > 1.5 * size
            chains = self._search(lattice, first_spin, window, _QUICK_SEARCH) if roomy else {}
            if chains and max(map(len, chains.values())) <= longest:
                copies.append(chains)
                unused[np.concatenate(list(chains.values()))] = False
            else:
                untried[window[: size // 2]] = False
                patience -= size**2 if roomy else 0
            if len(copies) == MAX_SLOTS or patience < 0:
                break
        return copies

    def _nearest(self, start: int, allowed: np.ndarray) -> np.ndarray:
        """The allowed qubits that `start` can reach through allowed qubits, nearest first."""
        qubits = np.flatnonzero(allowed)
        graph, origin = self.adjacency[qubits][:, qubits], np.searchsorted(qubits, start)
        return qubits[breadth_first_order(graph, origin, return_predecessors=False)]

    def _couplers(self, qubits: np.ndarray) -> np.ndarray:
        """Every coupler among `qubits`, as pairs of positions in it."""
        return np.column_stack(sparse.triu(self.adjacency[qubits][:, qubits]).nonzero())

    def _search(
        self, lattice: Lattice, first_spin: int, window: np.ndarray, effort: tuple[int, int]
    ) -> Chains:
        # minorminer reads a loop as a vertex, which keeps spins that have no bond.
        source = [(spin, spin) for spin in range(first_spin, lattice.n_spins)]
        source += map(tuple, _bonds_from(lattice, first_spin)[1].tolist())
        target = list(map(tuple, window[self._couplers(window)].tolist()))
        n_rounds = int(_SEARCH_WORK / max(1, len(source) * len(target)))
        if n_rounds < _MIN_ROUNDS:
            return {}
        tries, patience = effort
        tries = min(tries, 1 + n_rounds // (2 * patience))
        return minorminer.find_embedding(
            source,
            target,
            random_seed=0,
            timeout=_NO_TIMEOUT,
            tries=tries,
            inner_rounds=n_rounds // tries,
            max_no_improvement=patience,
            chainlength_patience=min(patience, n_rounds // _MIN_ROUNDS),
        )

    def _slot(self, chains: Chains, ends: np.ndarray) -> Slot:
        ordered = [chains[spin] for spin in sorted(chains)]
        qubits, lengths = np.concatenate(ordered), np.array([len(chain) for chain in ordered])
        couplers = self._couplers(qubits)
        joined = np.repeat(np.arange(len(ordered)), lengths)[couplers]
        # One coupler carries a whole bond: shared out, a weak bond sinks further into the noise.
        carrier = {frozenset(spins): index for index, spins in enumerate(joined.tolist())}
        carriers = np.array([carrier[frozenset(spins)] for spins in ends.tolist()], int)
        return Slot(qubits, lengths, couplers[joined[:, 0] == joined[:, 1]], couplers[carriers])


_chip = lru_cache(maxsize=4)(Chip)


def _too_large(lattice: Lattice, target: str) -> ValueError:
    return ValueError(
        f"A layer of {lattice.n_qubits} qubits in {lattice.n_slices} slice(s), with "
        f"{lattice.n_spins} spins and {len(lattice.first)} bonds, is too large to embed in "
        f'{target}. Use fewer qubits or slices, or sampler="trotter".'
    )
