"""neal as a sampler at inverse temperature 1. Left to its defaults, it is an optimiser."""

from typing import Any

import dimod
import numpy as np

from skhsn.ising import IsingBatch, Problems
from skhsn.samplers.annealer.context import AnnealerContext
from skhsn.samplers.annealer.lattice import SpinModels
from skhsn.samplers.annealer.paths import flip_lines
from skhsn.samplers.annealer.settings import Settings

# A call to neal costs as much as tens of sweeps, so flips come between long runs of them.
_SWEEPS_PER_CALL = 16
_SLICES_SETTLED_PER_CALL = 5  # with no more sweeps than that, zz is 17% off in 16 slices
_MAX_SLOWDOWN = 8  # from strong couplings; more would cost time, for a bias below 1%
_FLIPS_PER_CALL = np.ones(4)
# neal's first random numbers are nearly zero. Idle spins at the front use them up.
_IDLE_SPINS = 16
_SPARE_PROBLEMS = 128


def takes_schedule(annealer: Any) -> bool:
    """Whether this is neal, or passes its parameters on to neal."""
    needed = {"beta_schedule", "initial_states", "proposal_acceptance_criteria"}
    return needed <= set(annealer.parameters)


class SimulatedContext(AnnealerContext):
    """Runs all problems of a batch as one disconnected model, a Gibbs chain per read."""

    training_reads = 2

    def __init__(
        self,
        settings: Settings,
        annealer: Any,
        rng: np.random.Generator,
        training: bool,
    ) -> None:
        super().__init__(settings.n_reads, training)
        self.annealer, self.annealer_params = annealer, settings.annealer_params or {}
        self.n_sweeps, self.training = settings.n_sweeps, training
        self.polish, self.rng = settings.polish, rng

    def n_spare(self, ising: IsingBatch, n_problems: int) -> int:
        return _SPARE_PROBLEMS

    def diagnostics(self) -> dict[str, float]:
        return {"qpu_seconds": 0.0}

    def read(
        self, ising: IsingBatch, problems: Problems, n_reads: int, allow_fewer: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        models = SpinModels.of(ising, problems)
        model, free = _joined(models), models.clamp == 0
        clamp = problems.clamp[:, None]
        signs = 2 * self.rng.integers(2, size=(len(clamp), n_reads, ising.n_qubits), dtype=np.int8)
        reads = np.tile(np.where(clamp == 0, signs - 1, clamp), models.lattice.n_slices)
        n_sweeps = self.n_sweeps or _default_sweeps(ising, self.training)
        if self.polish:
            flip_lines(reads, ising, problems, _ramp(n_sweeps), self.rng)
            n_calls = -(-n_sweeps // _SWEEPS_PER_CALL)
            for betas in np.array_split(np.ones(n_sweeps), n_calls):
                self._sweep(model, reads, free, betas)
                flip_lines(reads, ising, problems, _FLIPS_PER_CALL, self.rng)
        else:
            self._sweep(model, reads, free, _ramp(n_sweeps))
        return reads, np.full(len(reads), n_reads)

    def _sweep(
        self, model: dimod.BQM, reads: np.ndarray, free: np.ndarray, betas: np.ndarray
    ) -> None:
        """Advance the free spins of `reads` in place, by one sweep per inverse temperature."""
        by_read = reads.swapaxes(0, 1)
        states = np.ones((len(by_read), model.num_variables), np.int8)
        states[:, _IDLE_SPINS:] = by_read[:, free]
        answer = self.annealer.sample(
            model,
            num_reads=len(states),
            initial_states=(states, model.variables),
            beta_schedule_type="custom",
            beta_schedule=betas,
            proposal_acceptance_criteria="Gibbs",  # sequential Metropolis is not ergodic at h = 0
            seed=int(self.rng.integers(1, 2**31)),
            **self.annealer_params,
        )
        states[:, [label or 0 for label in answer.variables]] = answer.record.sample
        by_read[:, free] = states[:, _IDLE_SPINS:]


def _default_sweeps(ising: IsingBatch, training: bool) -> int:
    """Single-spin flips move a kink by diffusion, so a line takes T ** 2 sweeps to settle. Strong
    neighbours hold it back further, most of all when a clamp opposes them."""
    mean_square_field = 2 * np.square(ising.couplings).sum(axis=1).mean() / ising.n_qubits
    length = max(1, (ising.n_slices or 1) / _SLICES_SETTLED_PER_CALL)
    settling = round(_SWEEPS_PER_CALL * length**2 * np.clip(mean_square_field, 1, _MAX_SLOWDOWN))
    return settling if training else max(10 * _SWEEPS_PER_CALL, 2 * settling)


def _ramp(n_steps: int) -> np.ndarray:
    """Rises to 1 over the first half of the steps, and stays there."""
    return np.minimum(1.0, np.arange(1, n_steps + 1) * 2 / n_steps)


def _joined(models: SpinModels) -> dimod.BQM:
    """One model over the idle spins and then every free spin, labelled "", 1, 2, and so on."""
    free, used = models.clamp == 0, models.couplings != 0
    label = np.cumsum(free).reshape(free.shape) + (_IDLE_SPINS - 1)
    linear = np.concatenate([np.zeros(_IDLE_SPINS), -models.fields[free]])
    first, second = label[:, models.lattice.first], label[:, models.lattice.second]
    quadratic = (first[used], second[used], -models.couplings[used])
    model = dimod.BQM.from_numpy_vectors(linear, quadratic, 0.0, dimod.SPIN)
    # dimod spends a third of each call sorting labels, unless one of them cannot be compared.
    return model.relabel_variables({0: ""})
