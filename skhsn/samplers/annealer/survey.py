"""The jobs that come first: find the temperature and the chain strength, and measure the error."""

from typing import NamedTuple

import numpy as np

from skhsn.ising import Graph
from skhsn.samplers.annealer.calibration import Calibration
from skhsn.samplers.annealer.embedding import MAX_SLOTS
from skhsn.samplers.annealer.jobs import is_qpu
from skhsn.samplers.annealer.lattice import Lattice, SpinModels
from skhsn.samplers.annealer.paths import polish
from skhsn.samplers.annealer.probes import Error, Probes, errors
from skhsn.samplers.annealer.reader import Reader
from skhsn.samplers.annealer.settings import MAX_ERROR, Settings

_TYPICAL_QPU_BETA = 6.0  # only where the search starts
_BETA_RANGE = (0.05, 100.0)  # beyond it, reads are noise or an optimiser's
_MAX_GAIN = 4.0  # how much hotter or colder than lone spins a class of terms may be
_LONE_READS, _MAX_LONE_ROUNDS = 40, 5

# In kT. Strong chains freeze early and bias the reads; weak ones break and waste them.
_FIRST_STRENGTH, _WEAKER, _STRONGER = 4.0, (2.8, 2.0, 1.4), (5.6, 8.0)
_GOOD_YIELD = 0.25  # the usable share of reads that a weaker chain must leave
_LEAST_YIELD = 0.02
_NEGLIGIBLE_ERROR = 0.05  # of uncalibrated reads, at which no other chain strength is tried

_LINES_PER_TRIAL = 16_000  # fix zz to about 2%; a trial is one job of about twice the least cost
_PROBES_PER_TRIAL = (8, 16)  # as many as the chip has slots, within these
_SETTLING_TRIALS, _MAX_TRIALS = 2, 6
_TOLERANCE = {"z": 2, "zz": 1, "x": 2}  # in units of max_error
# Polishing may mend reads, but not stand in for them: they must hold half of each moment.
_OWN_TOLERANCE = 0.5


class Trial(NamedTuple):
    """What a round of probes showed."""

    own: np.ndarray  # `Probes.compare` of the reads as they came
    used: np.ndarray  # and as training would use them
    usable_share: float
    calibration: Calibration  # updated by those reads


class Finding(NamedTuple):
    """One measured error, and its limit."""

    name: str
    phase: str
    error: Error
    limit: float

    def exceeds(self, sigmas: float) -> bool:
        return abs(self.error.value) > self.limit + sigmas * self.error.noise


class Survey:
    """Calibrates layers on one annealer, and refuses those that it samples too badly."""

    def __init__(self, settings: Settings, reader: Reader, rng: np.random.Generator) -> None:
        self.settings, self.reader, self.rng = settings, reader, rng
        self.obeys_beta = "beta" in reader.runner.annealer.parameters
        self.lone_beta = 1.0 if self.obeys_beta else None
        self.findings: list[Finding] = []
        self.chain_strengths: list[float] = []

    def calibrate(self, graph: Graph, n_slices: int) -> Calibration:
        if self.obeys_beta and self.settings.max_error is None:
            return self._guess(self.settings.chain_strength or _FIRST_STRENGTH)
        if self.lone_beta is None:
            self.lone_beta = self._measure_lone_spins()
        trials = [self._choose_chain_strength(graph, n_slices)]
        findings = self._findings(trials)
        while len(trials) < _MAX_TRIALS and (not findings or any(f.exceeds(-1) for f in findings)):
            calibration, share = trials[-1].calibration, trials[-1].usable_share
            if len(trials) < _SETTLING_TRIALS:
                calibration = calibration.loosened(1)
            elif share < _LEAST_YIELD:
                break
            trials.append(self._trial(graph, n_slices, calibration, 1 / max(share, _GOOD_YIELD)))
            findings = self._findings(trials[_SETTLING_TRIALS:] or trials[-1:])
        if self.settings.max_error is not None:
            self._judge(graph, n_slices, findings, trials[-1].usable_share)
        self.findings += findings
        return trials[-1].calibration

    def diagnostics(self) -> dict[str, float]:
        """The worst of each figure over layers and phases."""
        by_size = sorted(self.findings, key=lambda finding: abs(finding.error.value))
        figures = {f"{finding.name}_error": finding.error.value for finding in by_size}
        if self.chain_strengths:
            figures["chain_strength"] = min(self.chain_strengths)
        return figures

    def _measure_lone_spins(self) -> float:
        """Beta for uncoupled qubits. Strongly ordered models would say nothing about it."""
        fields = self.rng.uniform(0.5, 1.5, (MAX_SLOTS, 1))
        lattice = Lattice.of(Graph.complete(1), 1)
        models = SpinModels(lattice, fields, fields[:, :0], np.zeros(fields.shape, np.int8))
        beta = _TYPICAL_QPU_BETA if is_qpu(self.reader.runner.annealer) else 1.0
        for _ in range(_MAX_LONE_ROUNDS):
            guess = Calibration.guess(beta, _BETA_RANGE, 0.0)
            earlier, beta = beta, self.reader.read(models, _LONE_READS, guess)[1].mean_beta
            if np.isclose(beta, _BETA_RANGE).any():
                break
            if abs(np.log(beta / earlier)) < 0.5:
                return beta
        if self.settings.max_error is not None:
            cause = "coin flips" if beta < 1 else "an optimiser's"
            raise self._refusal(
                f"The annealer's reads fit no temperature: they are like {cause}, and the search "
                f"for the beta of lone spins ran away to {beta:.3g}."
            )
        return beta

    def _guess(self, chain_strength: float) -> Calibration:
        beta, gain = self.lone_beta, 1 if self.obeys_beta else _MAX_GAIN
        assert beta is not None
        return Calibration.guess(beta, (beta / gain, beta * gain), chain_strength / beta)

    def _choose_chain_strength(self, graph: Graph, n_slices: int) -> Trial:
        """Compare strengths before any correction, where freezing shows most plainly."""
        strength = self.settings.chain_strength or _FIRST_STRENGTH
        best = self._trial(graph, n_slices, self._guess(strength), 1)
        if not self.reader.has_chains(Lattice.of(graph, n_slices)):
            return best
        breaks = best.usable_share < _GOOD_YIELD
        for candidate in () if self.settings.chain_strength else _STRONGER if breaks else _WEAKER:
            if best.usable_share >= _GOOD_YIELD and _own_error(best, 2) < _NEGLIGIBLE_ERROR:
                break
            trial = self._trial(graph, n_slices, self._guess(candidate), 0.5)
            if breaks:
                is_better = best.usable_share <= min(trial.usable_share, _GOOD_YIELD)
            else:
                is_better = trial.usable_share >= _GOOD_YIELD
                is_better &= _own_error(trial, -1) < _own_error(best, 0)
            if not is_better:
                break
            strength, best = candidate, trial
        self.chain_strengths.append(strength)
        return best

    def _trial(self, graph: Graph, n_slices: int, calibration: Calibration, size: float) -> Trial:
        n_slots = self.reader.n_slots(Lattice.of(graph, n_slices))
        count = int(np.clip(n_slots, *_PROBES_PER_TRIAL))
        probes = Probes.draw(graph, n_slices, count, self.rng)
        models = SpinModels.of(probes.ising, probes.problems)
        n_reads = int(np.ceil(size * _LINES_PER_TRIAL / (count * graph.n_qubits)))
        reads, calibration = self.reader.read(models, n_reads, calibration)
        own = used = probes.compare(reads.model, reads.spins)
        if self.settings.polish:
            polish(reads.spins[:, None], probes.ising, probes.problems.take(reads.model), self.rng)
            used = probes.compare(reads.model, reads.spins)
        return Trial(own, used, len(reads.model) / reads.n_read, calibration)

    def _findings(self, trials: list[Trial]) -> list[Finding]:
        unit = self.settings.max_error or MAX_ERROR
        used, own = errors([t.used for t in trials]), errors([t.own for t in trials])
        return [
            Finding(moment, phase, error, unit * _TOLERANCE[moment])
            for (phase, moment), error in used.items()
        ] + [
            Finding(f"unpolished_{moment}", phase, error, max(_OWN_TOLERANCE, unit))
            for (phase, moment), error in own.items()
            if self.settings.polish and phase == "free" and moment != "x"
        ]

    def _judge(self, graph: Graph, n_slices: int, findings: list[Finding], share: float) -> None:
        layer = f"a layer of {graph.n_qubits} qubits in {n_slices} slice(s)"
        if share < _LEAST_YIELD or not findings:
            raise self._refusal(
                f"Only {share:.1%} of the annealer's reads of {layer} are usable. The others have "
                "a broken chain (see chain_strength), or oppose a term beyond the solver's range."
            )
        if failed := [finding for finding in findings if finding.exceeds(2)]:
            listed = "; ".join(
                f"{phase} {name.replace('_', ' ')} is off by {error.value:+.0%} "
                f"(standard error {error.noise:.0%}, limit {limit:.0%})"
                for name, phase, error, limit in failed
            )
            raise self._refusal(f"The annealer does not sample {layer} well enough: {listed}.")

    def _refusal(self, reason: str) -> RuntimeError:
        return RuntimeError(
            f"{reason} Finding that out took {self.reader.runner.qpu_seconds:.2g} s of QPU time. "
            'Use a smaller layer, a longer anneal or sampler="trotter". To go on with biased '
            "moments, raise the sampler's max_error, or set max_error=None."
        )


def _own_error(trial: Trial, sigmas: float) -> float:
    """The largest error of the unpolished reads, less so many standard errors."""
    found = errors([trial.own]).values()
    return max((abs(error.value) - sigmas * error.noise for error in found), default=np.inf)
