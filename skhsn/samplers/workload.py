"""How much work the chain samplers do when their settings are left at None."""

from typing import NamedTuple

import numpy as np

from skhsn.ising import IsingBatch

CHAINS_PER_STEP = 128  # in training, shared among the problems by weight
SWEEPS_PER_STEP = 4
_STRONG_FIELD = 3.0
_MAX_ANNEALED_QUBITS = 16  # beyond this a training step's population is too small to stay diverse
_MAX_NARROW_QUBITS = 12
_MAX_FEW_MACHINES = 64

_READS_ALONE = 1000
_SWEEPS_ALONE = 64
_READS_WITH_WELLS = 4000  # a chain stays in its well, so its sweeps do not average that noise out
_MIN_WELL_DEPTH = 2.25
_SWEEPS_PER_DEPTH = 40
_MAX_SWEEPS = 512


class Workload(NamedTuple):
    n_reads: int | None  # per problem; None shares a training step's chains among them
    n_sweeps: int
    has_wells: bool = False  # whether populations are tempered
    n_shared: int = CHAINS_PER_STEP

    def counts(self, weight: np.ndarray) -> np.ndarray:
        """The chains of each problem."""
        if self.n_reads is None:
            return np.maximum(1, (weight * (self.n_shared / weight.sum()) + 0.01).astype(int))
        return np.full(len(weight), self.n_reads)


def workload_in_training(ising: IsingBatch, n_reads: int | None, n_sweeps: int | None) -> Workload:
    default = _SWEEPS_ALONE if is_strongly_coupled(ising) else 4 * SWEEPS_PER_STEP
    # A lone small machine has a few merged rows to learn from, and its chains cost little.
    is_lone = ising.n_machines == 1 and ising.n_qubits <= _MAX_ANNEALED_QUBITS
    boost = 4 if is_lone and (n_sweeps or default) < _SWEEPS_ALONE else 1
    return Workload(n_reads, n_sweeps or default, n_shared=boost * CHAINS_PER_STEP)


def fresh_share(ising: IsingBatch) -> float:
    """The share of training steps whose free chains are annealed, as those of `sample` will be.

    Annealed chains alone let couplings run away, most of all where a few machines must hold many
    modes each. Narrow machines are scored exactly, and have little room for false modes.
    """
    if ising.n_qubits <= _MAX_NARROW_QUBITS:
        return 0
    return 1 / 3 if ising.n_machines <= _MAX_FEW_MACHINES else 4 / 5


def workload_alone(ising: IsingBatch, n_reads: int | None, n_sweeps: int | None) -> Workload:
    has_time = n_sweeps is None or n_sweeps >= _SWEEPS_ALONE
    if has_time and (depth := _well_depth(ising)) > _MIN_WELL_DEPTH:
        default = int(min(_SWEEPS_PER_DEPTH * depth, _MAX_SWEEPS))
        return Workload(n_reads or _READS_WITH_WELLS, n_sweeps or default, has_wells=True)
    return Workload(n_reads or _READS_ALONE, n_sweeps or _SWEEPS_ALONE)


def is_strongly_coupled(ising: IsingBatch) -> bool:
    """Whether random neighbours exert fields that a few sweeps cannot overcome."""
    if ising.n_qubits > _MAX_ANNEALED_QUBITS:
        return False
    mean_square_field = 2 * np.square(ising.couplings).sum(axis=1).max() / ising.n_qubits
    return bool(mean_square_field > _STRONG_FIELD**2)


def _well_depth(ising: IsingBatch) -> float:
    """The largest eigenvalue of any W. A ferromagnet orders at 1, and a spin glass at 2."""
    return float(np.linalg.eigvalsh(ising.graph.to_dense(ising.couplings)).max())
