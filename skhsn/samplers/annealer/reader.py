"""From spin models to reads: packing them into jobs, and learning from the answers."""

from typing import NamedTuple

import numpy as np

from skhsn.samplers.annealer.calibration import Calibration, contrasts
from skhsn.samplers.annealer.embedding import Chip, Layout, Unwired
from skhsn.samplers.annealer.jobs import Job, JobRunner
from skhsn.samplers.annealer.lattice import Lattice, SpinModels
from skhsn.samplers.annealer.programming import Program, Ranges

MAX_SPINS = 200_000  # that update a calibration at once; they fix a shared log beta to about 0.5%


class Placement(NamedTuple):
    """A job to be: which models fill the first slots of a layout, and how often they are read."""

    layout: Layout
    models: np.ndarray
    n_reads: int


class Reads(NamedTuple):
    """The usable reads of some models, and how many it took to get them."""

    model: np.ndarray  # (n_kept,)
    spins: np.ndarray  # (n_kept, n_spins)
    n_read: int
    n_intact: int  # with no broken chain; the rest of the loss is to the solver's range


class Reader:
    """An annealer with one working graph."""

    def __init__(self, runner: JobRunner, wiring: Chip | Unwired, rng: np.random.Generator) -> None:
        self.runner, self.wiring, self.rng = runner, wiring, rng
        self.ranges = Ranges.of(runner.annealer.properties)
        self._usable_shares: dict[Lattice, float] = {}

    def n_slots(self, lattice: Lattice) -> int:
        return len(self.wiring.layout(lattice, 0).slots)

    def has_chains(self, lattice: Lattice) -> bool:
        return any(len(slot.chain_couplers) for slot in self.wiring.layout(lattice, 0).slots)

    def usable_share(self, lattice: Lattice) -> float:
        """Of the latest reads of this lattice."""
        return self._usable_shares.get(lattice, 1.0)

    def read(
        self, models: SpinModels, n_reads: int, calibration: Calibration, per_job: int | None = None
    ) -> tuple[Reads, Calibration]:
        """Ask for `n_reads` of every model, and update the calibration from what comes back.

        A model is programmed afresh at least every `per_job` reads.
        """
        placements = self._plan(models, n_reads, per_job or n_reads)
        shared = (self.ranges, calibration, self.rng)
        programs = [
            Program(models.take(at.models), self.wiring, at.layout, *shared) for at in placements
        ]
        pairs = list(zip(programs, placements, strict=True))
        answers = self.runner.run([Job(program.problem, at.n_reads) for program, at in pairs])
        parts, evidence = [], []
        for (program, at), answer in zip(pairs, answers, strict=True):
            spins, intact = program.decode(answer)
            kept = intact & program.accept(spins)
            parts.append((at.models[kept.nonzero()[0]], spins[kept], intact.size, intact.sum()))
            stride = max(1, len(pairs) * intact.sum() * models.lattice.n_spins // MAX_SPINS)
            some = intact.nonzero()[0][::stride], spins[intact][::stride]
            evidence.append(contrasts(program.models, program.classes, *some, self.rng))
        model, paths, n_read, n_intact = zip(*parts, strict=True)
        reads = Reads(np.concatenate(model), np.concatenate(paths), sum(n_read), int(sum(n_intact)))
        self._usable_shares[models.lattice] = len(reads.model) / reads.n_read
        return reads, calibration.updated(np.concatenate(evidence))

    def _plan(self, models: SpinModels, n_reads: int, per_job: int) -> list[Placement]:
        """Models with slice 0 wholly clamped fill spare slots first, then a denser layout."""
        lattice = models.lattice
        clamped = models.clamp[:, : lattice.n_qubits].all(axis=1)
        order = np.argsort(clamped, kind="stable")
        placements, n_placed = [], 0
        if n_open := int(np.count_nonzero(~clamped)):
            whole = self.wiring.layout(lattice, 0)
            n_placed = n_open + -n_open % len(whole.slots)
            placements += self._fill(whole, order[:n_placed], n_reads, per_job)
        if n_placed < len(order):
            inner = self.wiring.layout(lattice, lattice.n_qubits)
            placements += self._fill(inner, order[n_placed:], n_reads, per_job)
        return placements

    def _fill(
        self, layout: Layout, models: np.ndarray, n_reads: int, per_job: int
    ) -> list[Placement]:
        """A model takes several slots when there are some to spare, or too many reads for one."""
        n_slots = len(layout.slots)
        max_reads = min(per_job, self.runner.max_reads(sum(len(s.qubits) for s in layout.slots)))
        n_copies = max(min(n_slots // len(models), n_reads), -(-n_reads // max_reads))
        # Shuffled, so that the faults of a slot fall on clamped and free problems alike.
        copies = self.rng.permutation(np.repeat(models, n_copies))
        return [
            Placement(layout, copies[start : start + n_slots], -(-n_reads // n_copies))
            for start in range(0, len(copies), n_slots)
        ]
