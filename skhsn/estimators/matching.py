"""Fit a machine to shots in two bases, by Newton's method on the quantum relative entropy.

That is convex, and its gradient is the shots' moments less the machine's. Local chains give the
Hessian and a starting point. The chosen sampler's moments then decide the answer: their Newton
steps are averaged until the sampler's noise is small beside that of the shots.
"""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

from skhsn.estimators.shots import TwoBases
from skhsn.inference import tuning
from skhsn.inference.posterior import Posterior
from skhsn.inference.training import Schedule, WeightedRows
from skhsn.ising import Problems
from skhsn.ising.response import measure_response
from skhsn.layers import Accuracy
from skhsn.layers.machine import BoltzmannMachine, gamma_ceiling
from skhsn.layers.stack import Rows, Stack
from skhsn.samplers.base import BudgetExhausted, Context

# The variance that the sampler may add, as a share of the shots'. Time goes as its inverse.
_TOLERANCE, _EXACT_TOLERANCE = 0.1, 1e-4
_MAX_STEPS, _MAX_LOCAL_STEPS = 1000, 60
_MAX_STEPS_AT_CEILING = 20  # there the moments cannot be matched, and couplings may run away
_PRIOR_VARIANCE = 4.0  # keeps finite what the shots do not bound; less would bias strong couplings
_LEAST_GAMMA, _SHARE_OF_CEILING = 0.005, 0.99
_MIN_PATHS, _PATHS_PER_PARAMETER, _ANNEALING_STEPS = 6144, 16, 16  # fewer give a rougher Hessian
_UNSEEN_CURVATURE = 8.0  # over the number of paths: about what one more rare state would add
_WITHIN_NOISE = 6.0  # a local gradient this many times its expected noise is still no signal
_DRIFT = 0.5  # successive steps that align this much are not yet noise
_CHECKED_ROWS = 128


class MomentMatching:
    """Stands in for a `TrainingLoop`: however `run` ends, `best` holds the weights to keep."""

    def __init__(
        self,
        stack: Stack,
        shots: TwoBases,
        schedule: Schedule,
        context: Context,
        rng: np.random.Generator,
    ) -> None:
        self.stack, self.shots, self.schedule = stack, shots, schedule
        self.context, self.rng, self.coordinates = context, rng, shots.coordinates
        self.data = WeightedRows(Rows.of(shots.z.spins), shots.z.weight)
        self.history: dict[str, list[float]] = {"epoch": [], "train": [], "validation": []}
        self.n_steps = 0
        self.precision = schedule.alpha / (_PRIOR_VARIANCE * shots.n_shots)
        self.n_paths = max(_MIN_PATHS, _PATHS_PER_PARAMETER * self.coordinates.size)
        self.ceiling = _SHARE_OF_CEILING * gamma_ceiling(self.coordinates.machine.n_slices)
        self.low, self.high = np.full((2, self.coordinates.size), [[-np.inf], [np.inf]])
        first_gamma = self.coordinates.n_classical
        self.low[first_gamma:], self.high[first_gamma:] = _LEAST_GAMMA, self.ceiling
        self.vector = self._independent_qubits().clip(self.low, self.high)
        self.typical = self.data.typical(4 * _CHECKED_ROWS, rng).values.astype(np.float64)

    @property
    def n_epochs(self) -> int:
        return self.n_steps

    @property
    def best(self) -> np.ndarray:
        layer = self.stack.output
        assert isinstance(layer, BoltzmannMachine)
        self.stack.decoders[0].weights["bias"][:] = layer.adopt(self.coordinates.ising(self.vector))
        return self.stack.all_weights.vector

    def run(self, validation: WeightedRows | None) -> None:
        monitored = {"train": self.data, "validation": validation}
        sets = {k: v.at_most(_CHECKED_ROWS, self.rng) for k, v in monitored.items() if v}
        for _ in range(_MAX_LOCAL_STEPS):
            if self._is_local_noise(self._move(self._survey(), 1)[1]):
                break
        try:
            shortfall = self._average(sets)
        except BudgetExhausted as error:
            if not self.n_steps:
                raise
            shortfall = f"{error} Training ended after {self.n_steps} steps."
        self._check(sets)
        if (self.vector >= self.high).any():
            shortfall = (
                f"Some gamma stopped at its limit of {self.ceiling:g}, so the moments are not "
                'matched. The limit is set by n_slices, and is about 10 under sampler="ctqmc".'
            )
        if shortfall:
            warnings.warn(shortfall, ConvergenceWarning, stacklevel=3)

    def _average(self, sets: dict[str, WeightedRows]) -> str:
        """Step by the sampler's moments, and return why that ended early, if it did."""
        exact, max_steps = self.context.exact, self.schedule.max_iter or _MAX_STEPS
        covariance = self.shots.covariance() + np.diag(self.shots.n_shots**-2.0)
        free = np.zeros((1, self.coordinates.machine.n_qubits), np.int8)
        problem = Problems(np.zeros(1, np.int64), free, np.ones(1))
        n_averaged, decrements, previous = 1, [], np.zeros(len(self.vector))
        for _ in tqdm(range(max_steps), unit="step", disable=not self.schedule.verbose):
            moments = self.context.moments(self.coordinates.ising(self.vector), problem)
            moments = self.coordinates.fold(*moments)[0]
            gradient = self._gradient(moments)
            step, decrement, is_whole = self._move(moments, n_averaged)
            self.n_steps += 1
            decrements.append(decrement)
            # A decrement is about the variance of one step's noise, in the Hessian's metric.
            recent = np.mean(decrements[-max(1, n_averaged // 2) :])
            share = recent / n_averaged / (self.inverse * covariance).sum()
            if is_whole and share < (_EXACT_TOLERANCE if exact else _TOLERANCE):
                return ""
            if self.n_steps >= _MAX_STEPS_AT_CEILING and (self.vector >= self.high).any():
                break
            drifts = gradient @ previous > _DRIFT * np.sqrt(max(decrement, 0))
            n_averaged = max(1, n_averaged + (-1 if exact or drifts or not is_whole else 1))
            previous = step / np.sqrt(max(decrement, 1e-300))
            if not self._is_local_noise(decrement / n_averaged**2):
                self._survey()
            if np.log2(self.n_steps) % 2 == 0:
                self._check(sets)
        return (
            f"After {max_steps} steps the sampler's noise is still {np.sqrt(share):.2g} times "
            "that of the shots, which standard errors leave out. Raise max_iter, or the sampler's "
            "n_reads."
        )

    def _independent_qubits(self) -> np.ndarray:
        z, x = self.shots.z_mean, self.shots.x_mean
        length = np.hypot(z, x).clip(1e-9, 0.95)
        gain = np.arctanh(length) / length
        gamma = gain * x if self.coordinates.n_gammas > 1 else np.mean(gain * x, keepdims=True)
        return np.concatenate([gain * z, np.zeros(self.coordinates.machine.graph.n_edges), gamma])

    def _survey(self) -> np.ndarray:
        """Renew the inverse Hessian from local chains, and return their moments."""
        effort = self.n_paths, _ANNEALING_STEPS
        found = measure_response(self.coordinates, self.vector, *effort, self.rng)
        ridge = self.precision + _UNSEEN_CURVATURE / self.n_paths
        self.inverse = found.inverse(ridge, least=found.gamma_noise + ridge[-1])
        self.local_noise = found.squared_error(self.inverse)
        return found.moments

    def _is_local_noise(self, decrement: float) -> bool:
        return decrement < _WITHIN_NOISE * self.local_noise

    def _gradient(self, moments: np.ndarray) -> np.ndarray:
        return self.shots.moments - moments - self.precision * self.vector

    def _move(self, moments: np.ndarray, n_averaged: int) -> tuple[np.ndarray, float, bool]:
        """Take a share of the Newton step. Return the step, its squared length in the Hessian's
        metric, and whether it was short enough to be trusted."""
        gradient = self._gradient(moments)
        step = self.inverse @ gradient
        held = np.where(step < 0, self.vector <= self.low, self.vector >= self.high)
        step -= self.inverse[:, held] @ np.linalg.solve(self.inverse[held][:, held], step[held])
        decrement = float(gradient @ step)
        # Near an ordered state a step is far longer than the machine's own curvature says.
        change = self.coordinates.ising(step)
        fields = change.b + self.typical @ change.graph.to_dense(change.couplings[0]) / 2
        squared = max(decrement, step @ step, (fields * self.typical).sum(axis=1).var())
        excess = np.sqrt(squared / max(1, change.n_qubits / 8))
        self.vector = (self.vector + step / max(n_averaged, excess)).clip(self.low, self.high)
        return step, decrement, bool(excess <= n_averaged)

    def _check(self, sets: dict[str, WeightedRows]) -> None:
        if self.history["epoch"][-1:] == [self.n_steps]:
            return
        self.stack.all_weights.vector[:] = self.best
        posterior = Posterior(self.stack, 0, Accuracy(tuning.VALIDATION_EFFORT))
        scores = {
            k: np.average(posterior.log_likelihood(r), weights=w) for k, (r, w) in sets.items()
        }
        for name, value in ({"epoch": self.n_steps, "validation": np.nan} | scores).items():
            self.history[name].append(float(value))
