"""Sampling on a QPU, or on any annealer that takes a problem and returns finished reads."""

from collections import Counter

import numpy as np

from skhsn._numerics.resampling import thin
from skhsn.ising import Graph, IsingBatch, Moments, Problems
from skhsn.samplers.annealer import cloud
from skhsn.samplers.annealer.calibration import Calibration
from skhsn.samplers.annealer.context import AnnealerContext, needs_reads
from skhsn.samplers.annealer.embedding import Chip, Unwired
from skhsn.samplers.annealer.jobs import GraphChanged, JobRunner, is_qpu
from skhsn.samplers.annealer.lattice import Lattice, SpinModels
from skhsn.samplers.annealer.paths import polish
from skhsn.samplers.annealer.reader import MAX_SPINS, Reader, Reads
from skhsn.samplers.annealer.settings import Settings
from skhsn.samplers.annealer.survey import Survey

_PROBE_DOUBT = 0.05  # how far a calibration on probes may miss real problems, as a share of none
_MAX_PILOTS, _PILOT_TOLERANCE = 3, 0.03
_MIN_PILOT_SPINS = 20_000  # fewer would teach less than the probes did
# The errors of one programming stay with all its reads. Training averages them over its steps, and
# a lone call over jobs of this size, which add half to the cost of the reads.
_READS_PER_JOB = 100
_MAX_EMPTY_ROUNDS = 4
_MIN_PROBLEMS_PER_STEP = 16


class DeviceContext(AnnealerContext):
    """Reads each problem until it has enough, under a calibration that every job refines."""

    training_reads = 8  # they add a seventh to the cost of programming a QPU

    def __init__(
        self,
        settings: Settings,
        runner: JobRunner,
        wiring: Chip | Unwired,
        rng: np.random.Generator,
        training: bool,
    ) -> None:
        super().__init__(settings.n_reads, training)
        self.settings, self.runner, self.rng, self.training = settings, runner, rng, training
        self.jobs_per_step = (
            settings.jobs_per_step if training and is_qpu(runner.annealer) else None
        )
        self.tally: Counter[str] = Counter()
        self._start_on(wiring)

    def prepare(self, graph: Graph, n_slices: int | None) -> None:
        self.reader.wiring.check(Lattice.of(graph, n_slices))

    def contrast(self, ising: IsingBatch, problems: Problems) -> Moments:
        if self.jobs_per_step is None:
            return super().contrast(ising, problems)
        room = self.jobs_per_step * self._n_slots(ising)
        if not needs_reads(ising, problems).any():  # only free problems need a slot
            if len(np.unique(problems.machine)) > room:
                problems = _thinned(problems, room, self.rng)
            return super().contrast(ising, problems)
        # Every row gets a free twin. If one phase had fewer reads, its rare kinks would skew the
        # noise of the gradient, which Adam turns into a drift of gamma.
        problems = _thinned(problems, room // 2, self.rng)
        twins = problems._replace(clamp=np.zeros_like(problems.clamp))
        return self.difference(ising, problems, twins)

    def n_spare(self, ising: IsingBatch, n_problems: int) -> int:
        return -n_problems % self._n_slots(ising)

    def diagnostics(self) -> dict[str, float]:
        n_reads = max(1, self.tally["reads"])
        figures = {
            "qpu_seconds": self.runner.qpu_seconds,
            "n_jobs": self.runner.n_jobs,
            "n_calibration_jobs": self.tally["calibration jobs"],
            "n_retries": self.runner.n_retries,
            "broken_fraction": (self.tally["reads"] - self.tally["intact"]) / n_reads,
            "out_of_range_fraction": (self.tally["intact"] - self.tally["kept"]) / n_reads,
        }
        betas = [calibration.mean_beta for calibration in self.calibrations.values()]
        figures["effective_beta"] = min(betas, default=np.nan)
        return figures | self.survey.diagnostics()

    def close(self) -> None:
        if isinstance(self.settings.annealer, str):
            cloud.disconnect(self.runner.annealer, wait_for_jobs=not self.runner.abandoned_jobs)

    def read(
        self, ising: IsingBatch, problems: Problems, n_reads: int, allow_fewer: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        models = SpinModels.of(ising, problems)
        self.reader.wiring.check(models.lattice)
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
            drawn = self._draw(ising.graph, models.take(short), 2**n_empty_rounds * n_wanted)
            for index, model in enumerate(short):
                taken = drawn.spins[drawn.model == index][: n_reads - counts[model]]
                reads[model, counts[model] : counts[model] + len(taken)] = taken
                counts[model] += len(taken)
            n_empty_rounds = n_empty_rounds + 1 if (counts[short] == before).any() else 0
        if self.settings.polish:
            polish(reads, ising, problems, self.rng)
        return reads, counts

    def _start_on(self, wiring: Chip | Unwired) -> None:
        self.reader = Reader(self.runner, wiring, self.rng)
        self.survey = Survey(self.settings, self.reader, self.rng)
        self.calibrations: dict[Lattice, Calibration] = {}

    def _n_slots(self, ising: IsingBatch) -> int:
        return self.reader.n_slots(Lattice.of(ising.graph, ising.n_slices))

    def _draw(self, graph: Graph, models: SpinModels, n_wanted: float) -> Reads:
        """About `n_wanted` usable reads of every model, on whatever working graph there is now."""
        while True:
            try:
                if models.lattice not in self.calibrations:
                    self._calibrate(graph, models, n_wanted)
                reads = self._read(models, n_wanted)
            except GraphChanged:
                self._start_on(Chip.of(self.runner.annealer))
            else:
                self.tally.update(reads=reads.n_read, intact=reads.n_intact, kept=len(reads.model))
                return reads

    def _read(self, models: SpinModels, n_wanted: float) -> Reads:
        lattice = models.lattice
        n_reads = round(n_wanted / max(0.1, self.reader.usable_share(lattice)))
        per_job = _READS_PER_JOB if is_qpu(self.runner.annealer) and not self.training else None
        reads, calibration = self.reader.read(models, n_reads, self.calibrations[lattice], per_job)
        self.calibrations[lattice] = calibration
        return reads

    def _calibrate(self, graph: Graph, models: SpinModels, n_wanted: float) -> None:
        lattice, n_before = models.lattice, self.runner.n_jobs
        calibration = self.survey.calibrate(graph, lattice.n_slices)
        self.calibrations[lattice] = calibration.loosened(_PROBE_DOUBT)
        # Training adapts as it goes. A lone call must do so first, as finely as its reads deserve.
        n_spins = min(n_wanted * np.count_nonzero(models.clamp == 0), MAX_SPINS)
        if not (self.training or self.survey.obeys_beta or n_spins < _MIN_PILOT_SPINS):
            some = self.rng.permutation(len(models.clamp))[: self.reader.n_slots(lattice)]
            for _ in range(_MAX_PILOTS):
                earlier = self.calibrations[lattice]
                self._read(models.take(some), max(1, n_spins / (len(some) * lattice.n_spins)))
                if self.calibrations[lattice].confirms(earlier, _PILOT_TOLERANCE):
                    break
                self.calibrations[lattice] = self.calibrations[lattice].loosened(_PROBE_DOUBT)
        self.tally["calibration jobs"] += self.runner.n_jobs - n_before

    def _no_reads_error(self) -> RuntimeError:
        figures = self.diagnostics()
        return RuntimeError(
            f"A problem got no usable read in {_MAX_EMPTY_ROUNDS} rounds of jobs. So far "
            f"{figures['broken_fraction']:.0%} of reads had a broken chain (use a smaller layer, "
            f"or see chain_strength), and {figures['out_of_range_fraction']:.0%} were rejected "
            "because the model's fields or couplings exceed the solver's range."
        )


def _thinned(problems: Problems, count: int, rng: np.random.Generator) -> Problems:
    """About `count` problems, drawn by weight and reweighted so that sums stay unbiased."""
    count = max(count, _MIN_PROBLEMS_PER_STEP)
    if len(problems.machine) <= count:
        return problems
    kept, weight = thin(problems.weight, count, rng)
    return problems.take(kept)._replace(weight=weight)
