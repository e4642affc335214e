"""Divides problems between an encoding and the Trotter path, and vets the importance weights."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from sklearn.utils import gen_batches

from skhsn.ising import Graph, IsingBatch, Moments, Problems
from skhsn.samplers.auxiliary.paths import Clamped, Estimate
from skhsn.samplers.base import Context

_VALUES_PER_PIECE = 2**22  # bounds memory


class Encoding(Protocol):
    """A binary energy for clamped paths, and the importance sampling that goes with it."""

    max_retries: int
    advice: str  # why its weights degenerate, and what to do about it

    @property
    def min_effective_reads(self) -> float:
        """The effective sample size below which an estimate is not used."""

    def reads_at(self, retry: int) -> int:
        """Reads per problem, after this many attempts have failed."""

    def values_per_read(self, graph: Graph, n_slices: int) -> int:
        """About how many numbers a read involves."""

    def bit_graph(self, clamped: Clamped) -> Graph:
        """The graph of one problem's energy. It depends on the qubits' graph and T alone."""

    def estimate(self, clamped: Clamped, retry: int) -> Estimate:
        """Draw and weigh fresh reads, with more effort for each `retry`."""


@dataclass
class _Record:
    """Sums over problems of figures from their first attempts."""

    n_problems: int = 0
    acceptance: float = 0.0
    effective: float = 0.0
    least_effective: float = np.inf
    n_retried: int = 0

    def add(self, estimate: Estimate, usable: np.ndarray) -> None:
        effective = estimate.n_effective / estimate.n_reads
        self.n_problems += len(usable)
        self.acceptance += float(estimate.n_accepted.sum() / estimate.n_reads)
        self.effective += float(effective.sum())
        self.least_effective = min(self.least_effective, float(effective.min()))
        self.n_retried += int((~usable).sum())

    def summary(self) -> dict[str, float]:
        if not self.n_problems:
            return {}
        return {
            "acceptance_rate": self.acceptance / self.n_problems,
            "effective_sample_size": self.effective / self.n_problems,
            "min_effective_sample_size": self.least_effective,
            "retry_rate": self.n_retried / self.n_problems,
        }


class AuxContext(Context):
    """`inner` is the Trotter path, and is the same context that any annealer's reads come from."""

    def __init__(self, encoding: Encoding, inner: Context, annealed: bool, training: bool) -> None:
        self.encoding, self.inner = encoding, inner
        self.annealed, self.training = annealed, training
        self.is_local, self._record = inner.is_local, _Record()

    def prepare(self, graph: Graph, n_slices: int | None) -> None:
        # A lone call may need only one of the two models, and the other may not fit on a chip.
        if self.training:
            self.inner.prepare(graph, n_slices)
            if n_slices is not None and n_slices > 1:
                self._prepare_bits(graph, n_slices)

    def moments(self, ising: IsingBatch, problems: Problems) -> Moments:
        total, _, rest = self._compress(ising, problems)
        if len(rest.machine):
            self._prepare_alone(ising)
            _add(total, self.inner.moments(ising, rest))
        return total

    def contrast(self, ising: IsingBatch, problems: Problems) -> Moments:
        total, compressed, rest = self._compress(ising, problems)
        if len(rest.machine):
            _add(total, self.inner.contrast(ising, rest))
        if len(compressed.machine):
            total = total.minus(self.inner.free_moments(ising, compressed))
        return total

    def sample(self, ising: IsingBatch, problems: Problems, n_samples: int) -> np.ndarray:
        self._prepare_alone(ising)
        return self.inner.sample(ising, problems, n_samples)

    def survey(self, ising: IsingBatch, problems: Problems) -> None:
        """Make first attempts for the sake of `diagnostics` only, however poor their weights."""
        if not _compressible(ising, problems).all():
            raise ValueError(
                "Only problems with every qubit clamped and n_slices of at least 2 have "
                "importance weights to diagnose."
            )
        self._add_estimates(ising, problems, None, retry=0)

    def diagnostics(self) -> dict[str, float]:
        return {**self.inner.diagnostics(), **self._record.summary()}

    def close(self) -> None:
        self.inner.close()

    def _prepare_alone(self, ising: IsingBatch) -> None:
        if not self.training:
            self.inner.prepare(ising.graph, ising.n_slices)

    def _prepare_bits(self, graph: Graph, n_slices: int) -> None:
        if self.annealed:
            lines, edges = np.ones((1, graph.n_qubits)), np.ones((1, graph.n_edges))
            example = Clamped(graph, n_slices, lines, lines / 2, lines, edges)
            self.inner.prepare(self.encoding.bit_graph(example), 1)

    def _compress(
        self, ising: IsingBatch, problems: Problems
    ) -> tuple[Moments, Problems, Problems]:
        """The moments of the problems that the encoding takes, those problems, and the others."""
        total, chosen = ising.zero_moments(), _compressible(ising, problems)
        compressed = problems.take(chosen)
        if chosen.any():
            self._add_estimates(ising, compressed, total, retry=0)
        return total, compressed, problems.take(~chosen)

    def _add_estimates(
        self, ising: IsingBatch, problems: Problems, total: Moments | None, retry: int
    ) -> None:
        """Add to `total`, retrying depth first so that a hopeless batch fails early."""
        encoding = self.encoding
        assert ising.n_slices is not None
        if not self.training and not retry:
            self._prepare_bits(ising.graph, ising.n_slices)
        size = encoding.reads_at(retry) * encoding.values_per_read(ising.graph, ising.n_slices)
        for piece in gen_batches(len(problems.machine), max(1, _VALUES_PER_PIECE // size)):
            part = problems.take(piece)
            clamped = Clamped.from_problems(ising, part)
            estimate = encoding.estimate(clamped, retry)
            usable = estimate.n_effective >= encoding.min_effective_reads
            if not retry:
                self._record.add(estimate, usable)
            if total is None:
                continue
            used = part._replace(weight=part.weight * usable)
            _add(total, ising.sum_moments(used, clamped.moments(estimate.counts)))
            if usable.all():
                continue
            if retry == encoding.max_retries or (retry and not estimate.n_accepted.all()):
                raise RuntimeError(self._explain(estimate, clamped))
            self._add_estimates(ising, part.take(~usable), total, retry + 1)

    def _explain(self, estimate: Estimate, clamped: Clamped) -> str:
        worst = np.lexsort((estimate.n_accepted, estimate.n_effective))[0]
        return (
            f"The importance weights of a clamped problem on {clamped.graph.n_qubits} qubits and "
            f"{clamped.n_slices} slices are too degenerate to use, even with more reads. "
            f"Of the last {estimate.n_reads} reads, "
            f"{estimate.n_accepted[worst]:.0f} were valid, with an effective sample size of "
            f"{estimate.n_effective[worst]:.1f} where {self.encoding.min_effective_reads:.0f} is "
            f"needed. {self.encoding.advice}"
        )


def _compressible(ising: IsingBatch, problems: Problems) -> np.ndarray:
    return np.all(problems.clamp, axis=1) & (ising.n_slices != 1)


def _add(total: Moments, addition: Moments) -> None:
    for running, part in zip(total, addition, strict=True):
        running += part
