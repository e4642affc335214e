"""Trotter problems as classical spin models: qubit i in slice k is spin k * n_qubits + i."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from skhsn.ising import Graph, IsingBatch, Problems
from skhsn.ising.kinks import MIN_KINK_WEIGHT, kink_weight


@dataclass(frozen=True, eq=False)
class Lattice:
    """The bonds of the classical model: first the graph in each slice, then those along time."""

    n_qubits: int
    n_slices: int
    first: np.ndarray
    second: np.ndarray

    @property
    def n_spins(self) -> int:
        return self.n_qubits * self.n_slices

    @property
    def n_slice_bonds(self) -> int:
        return len(self.first) - self.n_qubits * _n_time_steps(self.n_slices)

    @staticmethod
    def of(graph: Graph, n_slices: int | None) -> "Lattice":
        """The same object for equal graphs, so that embeddings and calibrations can key on it."""
        if n_slices is None:
            raise ValueError('An annealer needs a finite n_slices. Use sampler="ctqmc" instead.')
        return _lattice(graph.n_qubits, n_slices, graph.first.tobytes(), graph.second.tobytes())


@lru_cache(maxsize=32)
def _lattice(n_qubits: int, n_slices: int, first: bytes, second: bytes) -> Lattice:
    spin = np.arange(n_slices * n_qubits).reshape(n_slices, n_qubits)
    steps = slice(_n_time_steps(n_slices))
    ends = [
        np.concatenate([spin[:, np.frombuffer(qubits, np.int32)].ravel(), along[steps].ravel()])
        for qubits, along in ((first, spin), (second, np.roll(spin, -1, axis=0)))
    ]
    return Lattice(n_qubits, n_slices, *ends)


def _n_time_steps(n_slices: int) -> int:
    """Distinct bonds along a line: with two slices both steps join the same pair of spins."""
    return n_slices if n_slices > 2 else n_slices - 1


class SpinModels(NamedTuple):
    """A model per row, p(s) ~ exp(fields . s + sum of couplings s s). dimod has the other sign.

    A clamped spin has passed its couplings on to its neighbours' fields, and is left isolated.
    """

    lattice: Lattice
    fields: np.ndarray  # (n_models, n_spins)
    couplings: np.ndarray  # (n_models, n_bonds)
    clamp: np.ndarray  # (n_models, n_spins) int8

    @staticmethod
    def of(ising: IsingBatch, problems: Problems) -> "SpinModels":
        lattice = Lattice.of(ising.graph, ising.n_slices)
        n_slices, machine = lattice.n_slices, problems.machine
        # At gamma = 0 the coupling between slices would be infinite.
        weight = np.maximum(kink_weight(ising.gamma[machine], n_slices), MIN_KINK_WEIGHT)
        along_time = -0.5 * np.log(weight)
        couplings = np.hstack(
            [
                np.tile(ising.couplings[ising.coupling_rows(machine)] / n_slices, n_slices),
                np.tile(along_time * (2 if n_slices == 2 else 1), _n_time_steps(n_slices)),
            ]
        )
        fields = np.tile(ising.b[machine] / n_slices, n_slices)
        clamp = np.zeros(fields.shape, np.int8)
        clamp[:, : lattice.n_qubits] = problems.clamp
        fields = SpinModels(lattice, fields, couplings, clamp).local_fields(clamp)
        free = clamp == 0
        couplings *= free[:, lattice.first] & free[:, lattice.second]
        return SpinModels(lattice, fields * free, couplings, clamp)

    def take(self, index: np.ndarray) -> "SpinModels":
        return SpinModels(
            self.lattice, self.fields[index], self.couplings[index], self.clamp[index]
        )

    def local_fields(self, spins: np.ndarray) -> np.ndarray:
        """The total field on every spin, given one configuration per model."""
        first, second = self.lattice.first, self.lattice.second
        row_start = np.arange(0, spins.size, self.lattice.n_spins)[:, None]
        total = self.fields.copy()
        for target, source in ((first, second), (second, first)):
            pull = (self.couplings * spins[:, source]).ravel()
            total += np.bincount((row_start + target).ravel(), pull, total.size).reshape(
                total.shape
            )
        return total
