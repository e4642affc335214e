"""Sampling on a QPU, or on any annealer that takes a problem and returns finished reads."""

import warnings
from collections import Counter
from typing import NamedTuple

import numpy as np

from skhsn._numerics.resampling import thin
from skhsn.ising import Graph, IsingBatch, Moments, Problems
from skhsn.samplers.annealer import cloud
from skhsn.samplers.annealer.context import AnnealerContext, needs_reads
from skhsn.samplers.annealer.embedding import MAX_SLOTS, Chip, Layout, Unwired
from skhsn.samplers.annealer.jobs import Job, JobRunner, is_qpu
from skhsn.samplers.annealer.lattice import Lattice, SpinModels
from skhsn.samplers.annealer.paths import flip_lines
from skhsn.samplers.annealer.programming import Program, Ranges
from skhsn.samplers.annealer.sampler import AnnealerSampler
from skhsn.samplers.annealer.temperature import MAX_SPINS, Temperature, alignments

_FLIPS = np.ones(8)
_TYPICAL_QPU_BETA = 6.0  # only where calibration starts
_MAX_PILOTS = 4
_MIN_PILOT_SPINS, _MAX_PILOT_READS = 20_000, 1000
_MAX_EMPTY_ROUNDS = 4
_MIN_PROBLEMS_PER_STEP = 16


class Placement(NamedTuple):
    """A job to be: which models fill the first slots of a layout, and how often they are read."""

    layout: Layout
    models: np.ndarray
    n_reads: int


class Outcome(NamedTuple):
    """A job's reads, slot by slot."""

    spins: np.ndarray  # (n_slots, n_reads, n_spins)
    intact: np.ndarray  # (n_slots, n_reads): no chain broke
    kept: np.ndarray  # intact, and accepted as a read of the model that was wanted


class DeviceContext(AnnealerContext):
    """Packs models into as few jobs as it can, scaled to the temperature that it measures."""

    training_reads = 8  # they add a seventh to the cost of programming a QPU

    def __init__(
        self,
        settings: AnnealerSampler,
        runner: JobRunner,
        wiring: Chip | Unwired,
        rng: np.random.Generator,
        training: bool,
    ) -> None:
        super().__init__(settings.n_reads, training)
        self.runner, self.wiring, self.rng = runner, wiring, rng
        self.polish, self.chain_strength = settings.polish, settings.chain_strength
        self.jobs_per_step = (
            settings.jobs_per_step if training and is_qpu(runner.annealer) else None
        )
        self.owns_client = isinstance(settings.annealer, str)
        self.ranges = Ranges.of(runner.annealer.properties)
        self.obeys_beta = "beta" in runner.annealer.parameters
        # Effective temperature depends on the problem, so each kind has its own.
        self.temperatures: dict[Lattice, Temperature] = {}
        self.beta = _TYPICAL_QPU_BETA if is_qpu(runner.annealer) else 1.0  # the latest estimate
        self.tally: Counter[str] = Counter()

    def prepare(self, graph: Graph, n_slices: int | None) -> None:
        self.wiring.check(Lattice.of(graph, n_slices))

    def contrast(self, ising: IsingBatch, problems: Problems) -> Moments:
        if self.jobs_per_step is not None:
            room = self.jobs_per_step * self._n_slots(ising)
            n_machines = len(np.unique(problems.machine))
            if not needs_reads(ising, problems).any():  # only free problems need a slot
                count = room if n_machines > room else len(problems.machine)
            else:
                count = max(room // 2, room - n_machines)
            problems = _thinned(problems, max(count, _MIN_PROBLEMS_PER_STEP), self.rng)
        return super().contrast(ising, problems)

    def n_spare(self, ising: IsingBatch, n_problems: int) -> int:
        return -n_problems % self._n_slots(ising)

    def diagnostics(self) -> dict[str, float]:
        n_reads = max(1, self.tally["reads"])
        return {
            "qpu_seconds": self.runner.qpu_seconds,
            "n_jobs": self.runner.n_jobs,
            "n_retries": self.runner.n_retries,
            "effective_beta": self.beta,
            "broken_fraction": (self.tally["reads"] - self.tally["intact"]) / n_reads,
            "out_of_range_fraction": (self.tally["intact"] - self.tally["kept"]) / n_reads,
        }

    def close(self) -> None:
        if self.owns_client:
            cloud.disconnect(self.runner.annealer, wait_for_jobs=not self.runner.abandoned_jobs)

    def read(
        self, ising: IsingBatch, problems: Problems, n_reads: int, allow_fewer: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        models = SpinModels.of(ising, problems)
        self.wiring.check(models.lattice)
        reads = np.repeat(models.clamp[:, None], n_reads, axis=1)
        counts = np.where(models.clamp.all(axis=1), n_reads, 0)
        enough = max(1, n_reads // 4) if allow_fewer else n_reads
        n_empty_rounds = 0
        while len(short := np.flatnonzero(counts < enough)):
            if n_empty_rounds == _MAX_EMPTY_ROUNDS:
                raise self._no_reads_error()
            before = counts[short]
            n_missing = int(n_reads - before.min())
            # A spare read costs far less than a second job.
            n_wanted = n_missing if allow_fewer else 1.05 * n_missing + 4
            yield_so_far = max(0.1, (self.tally["kept"] + 1) / (self.tally["reads"] + 1))
            n_asked = round(2**n_empty_rounds * n_wanted / yield_so_far)
            for index, spins in self._draw(models.take(short), n_asked):
                model = short[index]
                taken = spins[: n_reads - counts[model]]
                reads[model, counts[model] : counts[model] + len(taken)] = taken
                counts[model] += len(taken)
            n_empty_rounds = n_empty_rounds + 1 if (counts[short] == before).any() else 0
        if self.polish:
            flip_lines(reads, ising, problems, _FLIPS, self.rng)
        return reads, counts

    def _n_slots(self, ising: IsingBatch) -> int:
        return len(self.wiring.layout(Lattice.of(ising.graph, ising.n_slices), 0).slots)

    def _draw(self, models: SpinModels, n_reads: int) -> list[tuple[int, np.ndarray]]:
        """Ask for `n_reads` of every model, and return (model, its good reads) slot by slot."""
        placements = self._plan(models, n_reads)
        if models.lattice not in self.temperatures:
            n_spins = n_reads * int(np.count_nonzero(models.clamp == 0))
            self._calibrate(models, placements[0], n_spins)
        drawn = []
        for placement, outcome in zip(placements, self._run(models, placements), strict=True):
            spins, intact, kept = outcome
            self.tally.update(reads=intact.size, intact=int(intact.sum()), kept=int(kept.sum()))
            drawn += [
                (model, spins[slot, kept[slot]]) for slot, model in enumerate(placement.models)
            ]
        return drawn

    def _plan(self, models: SpinModels, n_reads: int) -> list[Placement]:
        """Models with slice 0 wholly clamped fill spare slots first, then a denser layout."""
        lattice = models.lattice
        clamped = models.clamp[:, : lattice.n_qubits].all(axis=1)
        order = np.argsort(clamped, kind="stable")
        placements, n_placed = [], 0
        if n_open := int(np.count_nonzero(~clamped)):
            whole = self.wiring.layout(lattice, 0)
            n_placed = n_open + -n_open % len(whole.slots)
            placements += self._fill(whole, order[:n_placed], n_reads)
        if n_placed < len(order):
            inner = self.wiring.layout(lattice, lattice.n_qubits)
            placements += self._fill(inner, order[n_placed:], n_reads)
        return placements

    def _fill(self, layout: Layout, models: np.ndarray, n_reads: int) -> list[Placement]:
        """A model takes several slots when there are some to spare, or too many reads for one."""
        n_slots = len(layout.slots)
        max_reads = self._max_reads(layout)
        n_copies = max(min(n_slots // len(models), n_reads), -(-n_reads // max_reads))
        copies = np.repeat(models, n_copies)
        return [
            Placement(layout, copies[start : start + n_slots], -(-n_reads // n_copies))
            for start in range(0, len(copies), n_slots)
        ]

    def _max_reads(self, layout: Layout) -> int:
        return self.runner.max_reads(sum(len(slot.qubits) for slot in layout.slots))

    def _run(self, models: SpinModels, placements: list[Placement]) -> list[Outcome]:
        """Run the jobs at the lattice's temperature, and update it from their reads."""
        temperature = self.temperatures[models.lattice].bounded()
        settings = (self.ranges, temperature.beta, self.chain_strength, self.rng)
        programs = [
            Program(models.take(placement.models), self.wiring, placement.layout, *settings)
            for placement in placements
        ]
        pairs = zip(programs, placements, strict=True)
        answers = self.runner.run([Job(program.problem, at.n_reads) for program, at in pairs])
        outcomes, aligned = [], []
        for program, answer in zip(programs, answers, strict=True):
            spins, intact = program.decode(answer)
            outcomes.append(Outcome(spins, intact, intact & program.accept(spins)))
            if not self.obeys_beta:
                aligned.append(alignments(program.models, spins, intact))
        if aligned:
            self.temperatures[models.lattice] = temperature.updated(np.concatenate(aligned))
            self.beta = self.temperatures[models.lattice].bounded().beta
        return outcomes

    def _calibrate(self, models: SpinModels, placement: Placement, n_spins: int) -> None:
        """Find a new lattice's temperature, as precisely as `n_spins` read spins deserve."""
        if self.obeys_beta:
            self.temperatures[models.lattice] = Temperature(1.0)
            return
        if not self.temperatures:
            # Lone spins come first: strongly ordered models say nothing about temperature.
            probe = self._lone_spins()
            self._pilot(probe, self._plan(probe, 1)[0], _MIN_PILOT_SPINS)
        if not self._pilot(models, placement, min(max(n_spins, _MIN_PILOT_SPINS), MAX_SPINS)):
            warnings.warn(
                "The annealer's reads fit no steady temperature, as happens with an optimiser. "
                'Moments taken from them are biased; annealer="neal" samples correctly.',
                stacklevel=2,
            )

    def _pilot(self, models: SpinModels, placement: Placement, n_spins: int) -> bool:
        """Repeat one job, for its temperature alone, until that settles. Return whether it did."""
        lattice = models.lattice
        n_reads = -(-n_spins // (len(placement.models) * lattice.n_spins))
        n_reads = min(n_reads, _MAX_PILOT_READS, self._max_reads(placement.layout))
        for _ in range(_MAX_PILOTS):
            guess = self.beta
            self.temperatures[lattice] = Temperature(guess)
            self._run(models, [placement._replace(n_reads=n_reads)])
            if self.temperatures[lattice].confirms(guess):
                return True
        return False

    def _lone_spins(self) -> SpinModels:
        fields = self.rng.uniform(0.5, 1.5, (MAX_SLOTS, 1))
        lattice = Lattice.of(Graph.complete(1), 1)
        return SpinModels(lattice, fields, fields[:, :0], np.zeros(fields.shape, np.int8))

    def _no_reads_error(self) -> RuntimeError:
        figures = self.diagnostics()
        return RuntimeError(
            f"A problem got no usable read in {_MAX_EMPTY_ROUNDS} rounds of jobs. So far "
            f"{figures['broken_fraction']:.0%} of reads had a broken chain (raise chain_strength, "
            f"or use a smaller layer), and {figures['out_of_range_fraction']:.0%} were rejected "
            "because the model's fields or couplings exceed the solver's range."
        )


def _thinned(problems: Problems, count: int, rng: np.random.Generator) -> Problems:
    """At most `count` problems, drawn by weight and reweighted so that sums stay unbiased."""
    if len(problems.machine) <= count:
        return problems
    kept, weight = thin(problems.weight, count, rng)
    return problems.take(kept)._replace(weight=weight)
