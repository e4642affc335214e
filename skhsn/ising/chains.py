"""What annealing needs from a population of world-line configurations.

Each chain runs one machine of a batch under one clamp. Its couplings are switched on by a strength
between 0 and 1, around a centre c: the clamp where there is one, else the batch's `centre`. With

    V(path) = time average of sum_{i<j} W_ij (s_i - c_i) (s_j - c_j)

a path weighs f(path) exp((strength - 1) V), where f is its weight in the machine. At strength 0
the lines are independent, in the fields b + W c, and their trace has a closed form.

That route is short, but strong couplings can leave it in the wrong well. The hot route is longer
and favours no well: V is the whole classical energy, b included, and the clamped qubits start with
a large gamma, because a small one ties a whole line to its clamp as a strong field would.
"""

from typing import Protocol

import numpy as np

from skhsn.ising.batch import IsingBatch, Moments


class Chains(Protocol):
    """Independent chains. Each one's course depends on its own machine, clamp and seed alone."""

    def __init__(self, ising: IsingBatch, machine: np.ndarray, seeds: np.ndarray) -> None:
        """`machine` (int64) and `seeds` (uint64, well mixed) have an entry per chain."""

    @classmethod
    def bytes_per_chain(cls, ising: IsingBatch) -> int:
        """About how much memory a chain takes, for callers that work in pieces."""

    def set_clamp(self, clamp: np.ndarray | None) -> None:
        """Set the clamps, (n_chains, n_qubits) or None for free, and keep the paths."""

    def log_base_trace(self) -> np.ndarray:
        """The log of each chain's clamped trace at strength 0. It needs no paths."""

    def restart(self) -> None:
        """Draw every path afresh, exactly, at strength 0."""

    def restart_hot(self) -> None:
        """Restart on the hot route, which must be followed to strength 1 with `tighten`."""

    def tighten(self, strength: float) -> np.ndarray:
        """Set gamma to its value at `strength` on the hot route; return the log weights of that."""

    def anneal(self, strengths: np.ndarray, reverse: bool = False, start: float = 0) -> np.ndarray:
        """Make one transition per strength, and return each chain's log importance weight.

        With the strength `start` before the first, a forward run adds
        (strengths[k] - strengths[k - 1]) V and then moves at strengths[k], for k upward. A reverse
        run goes downward: it moves by the time-reversed transition at strengths[k], then
        subtracts that term.
        """

    def resample(self, replaced: np.ndarray, parents: np.ndarray) -> None:
        """Give each `replaced` chain a copy of its parent's path. Each keeps its own generator."""

    def settle(self, n_sweeps: int) -> None:
        """Move `n_sweeps` times at strength 1."""

    def measure(self, weight: np.ndarray, n_sweeps: int, total: Moments) -> None:
        """Move `n_sweeps` times at strength 1, and add the weighted mean moments to `total`.

        The chains must be in order of machine.
        """

    def spins(self) -> np.ndarray:
        """Slice 0 of every chain: int8 of shape (n_chains, n_qubits)."""

    def overlaps(self) -> tuple[np.ndarray, np.ndarray]:
        """Time averages of s_i and of s_i s_j on each edge, as `lanes.to_lanes` lays out."""


def schedule(n_steps: int) -> np.ndarray:
    """Strengths up to 1, in smaller steps at first, where V varies most."""
    progress = np.arange(1, n_steps + 1) / max(n_steps, 1)
    return progress * (0.3 + 0.7 * progress)
