"""The training loop: minibatches, validation, and the best weights so far."""

import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

from skhsn._numerics.resampling import systematic
from skhsn.inference import labels, tuning
from skhsn.inference.adam import Adam
from skhsn.inference.objectives import Bound, Objective
from skhsn.inference.posterior import Posterior
from skhsn.inference.reweighting import cell_log_weights, match_states
from skhsn.layers.base import Accuracy
from skhsn.layers.initialisation import dependence, trust
from skhsn.layers.stack import Rows, Stack
from skhsn.samplers.base import BudgetExhausted, Context

_ABSURD_WEIGHT = 1e5  # beyond this, rounding in float32 chains can pass for a good score
_MAX_REPEATS_PER_EPOCH = 100  # keeps an epoch finite under huge sample weights


class _Diverged(Exception):
    """The weights are past saving, and must not reach a sampler or a score."""


class WeightedRows(NamedTuple):
    """Distinct rows and their positive weights."""

    rows: Rows
    weight: np.ndarray

    @classmethod
    def of(cls, rows: Rows, weight: np.ndarray) -> "WeightedRows":
        kept = weight > 0
        return cls(rows, weight) if kept.all() else cls(rows.take(kept), weight[kept])

    def typical(self, count: int, rng: np.random.Generator) -> Rows:
        """Up to `count` rows of equal weight."""
        count = max(1, min(count, round(self.weight.sum())))
        return self.rows.take(systematic(self.weight, count, rng.random()))

    def at_most(self, count: int, rng: np.random.Generator) -> "WeightedRows":
        """An unbiased subsample, for statistics that do not need every row."""
        if len(self.weight) <= count:
            return self
        index, repeats = np.unique(systematic(self.weight, count, rng.random()), return_counts=True)
        return WeightedRows(self.rows.take(index), repeats.astype(np.float64))


@dataclass(frozen=True)
class Schedule:
    """None leaves a setting to the size of the data."""

    max_iter: int | None
    batch_size: int | None
    learning_rate: float | None
    alpha: float
    coupling_penalty: float | None
    n_iter_no_change: int
    early_stopping: bool
    verbose: bool = False


class TrainingLoop:
    """After `run`, however it ends, `best` holds the weights to keep."""

    def __init__(
        self,
        stack: Stack,
        objective: Objective,
        schedule: Schedule,
        data: WeightedRows,
        context: Context,
        rng: np.random.Generator,
        n_seen: float = 0.0,
    ) -> None:
        self.stack, self.schedule, self.data, self.rng = stack, schedule, data, rng
        self.bound, self.adam = Bound(stack, objective, context, rng), Adam(stack.all_weights)
        self.best, self._record = stack.all_weights.vector.copy(), np.full(1, -np.inf)
        self.history: dict[str, list[float]] = {"epoch": [], "train": [], "validation": []}
        self.n_steps = 0
        for network in (*stack.decoders, *stack.encoders.values()):
            network.is_training = True
        if stack.tilts:
            stack.tilt_decoder.is_training = True

        n_distinct, total = len(data.weight), data.weight.sum()
        n_rows = round(min(total, _MAX_REPEATS_PER_EPOCH * max(n_distinct, 1000)))
        self.epoch_rows = max(1, n_rows)
        automatic = tuning.automatic_batch_size(stack.n_features, stack.output.row_cost)
        self.batch_size = min(schedule.batch_size or automatic, self.epoch_rows)
        self.steps_per_epoch = -(-self.epoch_rows // self.batch_size)
        is_small = not schedule.batch_size and 2**stack.n_features <= tuning.WHOLE_BATCH_ROWS
        most = tuning.WHOLE_BATCH_ROWS if is_small else self.batch_size
        self.is_full_batch = not stack.proposals and n_distinct <= most
        self.learning_rate = schedule.learning_rate or tuning.automatic_rate(
            len(stack.layers), total
        )
        self.n_rows, self.trust = total + n_seen, 1.0
        self.bound.training = self.bound.training._replace(
            n_rows=self.n_rows,
            alpha=schedule.alpha,
            chooses_penalty=schedule.coupling_penalty is None,
        )
        penalty = schedule.coupling_penalty
        self.l1_penalty = (
            stack.output.automatic_penalty(self.n_rows) if penalty is None else penalty
        )
        self._order = np.empty(0, np.int64)

    @property
    def n_epochs(self) -> int:
        return max(1, -(-self.n_steps // self.steps_per_epoch))

    def run(self, validation: WeightedRows | None) -> None:
        schedule = self.schedule
        output = self.stack.output
        max_steps = tuning.automatic_steps(output.size, self.epoch_rows, output.row_cost)
        if schedule.max_iter is not None:
            max_steps = schedule.max_iter * self.steps_per_epoch
        interval = int(np.clip(self.epoch_rows / 30, 25, 400))
        n_checked = int(np.clip(tuning.CHECKED_CELLS // self.stack.output.size, 128, 2048))
        monitored = {"train": self.data.at_most(n_checked // 4, self.rng)}
        if validation is not None:
            monitored["validation"] = validation.at_most(n_checked, self.rng)
        can_overfit = self.n_rows < tuning.SAFE_ROWS_PER_WEIGHT * len(self.best)
        stops_early = schedule.early_stopping and validation is not None and can_overfit

        self.trust = trust(dependence(self.stack, self.data.typical(n_checked, self.rng)))
        stale, cooling, planned = 0, max_steps / 2, max_steps
        bar = tqdm(total=max_steps, unit="step", disable=not schedule.verbose)
        with bar, np.errstate(all="ignore"):
            self._check(monitored, stops_early)
            while self.n_steps < max_steps:
                try:
                    for _ in range(min(interval, max_steps - self.n_steps)):
                        self._step(
                            min(1, (max_steps - self.n_steps) / cooling), self.n_steps / planned
                        )
                        bar.update()
                except BudgetExhausted as error:
                    if not self.n_steps:
                        raise
                    message = f"{error} Training ended after {self.n_steps} steps."
                    warnings.warn(message, ConvergenceWarning, stacklevel=2)
                    max_steps = self.n_steps
                except _Diverged:
                    return _warn_of_divergence()
                except Exception:  # steps since the last check may have been paid for
                    self._check(monitored, stops_early)
                    raise
                improved = self._check(monitored, stops_early)
                stale = 0 if improved or not stops_early else stale + 1
                if stale == schedule.n_iter_no_change and max_steps > self.n_steps + interval:
                    # The stall may be noise from large steps, so cool quickly before giving up.
                    remaining = min(max(interval, self.n_steps // 4), max_steps - self.n_steps)
                    cooling = remaining / min(1, (max_steps - self.n_steps) / cooling)
                    max_steps = self.n_steps + remaining
                bar.set_postfix({name: self.history[name][-1] for name in monitored}, refresh=False)
        if self._has_diverged():
            _warn_of_divergence()
        elif schedule.max_iter and self.n_steps == planned and not stale and self._is_climbing():
            message = f"Training was still improving after max_iter={schedule.max_iter} passes."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        if len(self.stack.layers) == 1 and not self.stack.decoders[0].n_inputs:
            self._finish(monitored)
        elif validation is not None and "cells" in self.stack.weights:
            self._reweigh(validation)

    def _reweigh(self, validation: WeightedRows) -> None:
        stack, count = self.stack, tuning.REWEIGHTING_ROWS
        stack.all_weights.vector[:] = self.best
        train, held_out = (rows.typical(count, self.rng) for rows in (self.data, validation))
        can_confirm = len(held_out.values) >= tuning.LEAST_REWEIGHTING_VALIDATION
        training = self.bound.training._replace(n_draws=tuning.FINISHING_ROWS, bound=False)
        has_states = len(stack.layers) > 2
        if has_states and (training.context.is_local or training.context.exact):
            match_states(stack, train, training, 1 if can_confirm else tuning.VALIDATION_EFFORT)
        if can_confirm:
            stack.weights["cells"][:] = cell_log_weights(stack, train, held_out, self.rng)
        elif not has_states:
            stack.weights["cells"][:] = cell_log_weights(stack, train, None, self.rng)
        self.best = stack.all_weights.vector.copy()

    def _finish(self, monitored: dict[str, WeightedRows]) -> None:
        """On few rows these steps can carve wells that new rows miss, and are then undone."""
        stack, n_steps = self.stack, min(self.n_steps // 2, tuning.FINISHING_STEPS)
        stack.all_weights.vector[:], theta = self.best, stack.decoders[0].weights["bias"]
        values, weight = self.data.rows.values, self.data.weight / self.data.weight.sum()
        training = self.bound.training._replace(n_draws=tuning.FINISHING_ROWS)
        theta[:] = stack.output.finish(theta.copy(), values, weight, n_steps, training)
        finished = stack.all_weights.vector.copy()
        if (finished == self.best).all():
            return
        before, after = (self._scores(vector, monitored) for vector in (self.best, finished))
        losses = (np.average(before[k] - after[k], weights=monitored[k].weight) for k in monitored)
        if max(losses) < tuning.FINISHING_LOSS:
            self.best = finished

    def run_epoch(self) -> None:
        """One pass, for data that comes in pieces. Small batches and old models move less."""
        monitored = {"train": self.data.at_most(128, self.rng)}
        with np.errstate(all="ignore"):
            self._check(monitored, False)
            try:
                for _ in range(self.steps_per_epoch):
                    maturity = min(1, tuning.YOUNG_STEPS / (self.adam.n_steps + 1))
                    self._step(np.sqrt(min(1, self.batch_size / 128) * maturity), 1)
                is_sound = self._check(monitored, False)
            except _Diverged:
                is_sound = False
        if not is_sound:
            self.adam.reset(self.best)
            _warn_of_divergence()
        self.history = {name: values[-1:] for name, values in self.history.items()}

    def _is_climbing(self) -> bool:
        """Whether the second half of training made a fair share of the whole gain."""
        curve = self.history["train"]
        late, whole = curve[-1] - curve[(len(curve) - 1) // 2], curve[-1] - curve[0]
        return late > max(0.1 * whole, 1e-3)

    def _has_diverged(self) -> bool:
        first, last = self.history["train"][0], self.history["train"][-1]
        return not last >= first - max(1, 0.1 * abs(first))

    def _step(self, pace: float, progress: float) -> None:
        rows, weight = self.data
        if not self.is_full_batch:
            if len(self._order) < self.batch_size:
                fresh = self.rng.permutation(systematic(weight, self.epoch_rows, self.rng.random()))
                self._order = np.concatenate([self._order, fresh])
            batch, self._order = self._order[: self.batch_size], self._order[self.batch_size :]
            rows, weight = rows.take(batch), np.ones(len(batch))
        self.bound.evaluate(rows, weight / weight.sum())
        evidence = (self.n_rows, progress, self.trust, self.stack.n_observed)
        prior = self.schedule.alpha * tuning.prior_weight(*evidence)
        self.adam.step(pace * self.learning_rate, prior, self.l1_penalty)
        self.n_steps += 1
        if not np.abs(self.adam.current).max() < _ABSURD_WEIGHT:
            raise _Diverged

    def _check(self, monitored: dict[str, WeightedRows], by_validation: bool) -> bool:
        """Score the averaged weights, and keep them if they are the best, or else the latest."""
        each = self._scores(self.adam.average, monitored)
        self.history["epoch"].append(self.n_steps / self.steps_per_epoch)
        for name in ("train", "validation"):
            score = (
                np.average(each[name], weights=monitored[name].weight) if name in each else np.nan
            )
            self.history[name].append(float(score))
        if by_validation:
            keep, improved = self._compare(each["validation"], monitored["validation"].weight)
        else:
            keep = improved = not self._has_diverged()
        if keep:
            self.best = self.adam.average.copy()
        return improved

    def _scores(
        self, weights: np.ndarray, monitored: dict[str, WeightedRows]
    ) -> dict[str, np.ndarray]:
        vector = self.stack.all_weights.vector
        current, vector[:] = vector.copy(), weights
        posterior = Posterior(self.stack, 0, Accuracy(tuning.VALIDATION_EFFORT, ranking=True))
        each = {name: self._score(posterior, rows) for name, (rows, _) in monitored.items()}
        vector[:] = current
        return each

    def _score(self, posterior: Posterior, rows: Rows) -> np.ndarray:
        scores = posterior.log_likelihood(rows)
        if self.stack.classifier and rows.labels.size:
            log_prob = labels.log_prob(self.stack, posterior.embedding(rows)[:, 0], rows.labels)
            scores += self.bound.objective.label_weight * log_prob
        return scores

    def _compare(self, scores: np.ndarray, weight: np.ndarray) -> tuple[bool, bool]:
        """Whether these validation scores are worth keeping, and whether they are a new record.

        A handful of rows often prefers untrained weights by chance, so there later weights are kept
        unless they trail the record by a standard error.
        """
        gain = scores - self._record
        mean, n_rows = np.average(gain, weights=weight), weight.sum()
        if mean > 0:
            self._record = scores
        error = np.sqrt(np.average((gain - mean) ** 2, weights=weight) / n_rows)
        is_close = n_rows < tuning.RELIABLE_VALIDATION_ROWS and -error < mean and error < 1
        return bool(mean > 0 or is_close), bool(mean > 0)


def _warn_of_divergence() -> None:
    message = "Training diverged, so earlier weights were kept. Lower learning_rate."
    warnings.warn(message, ConvergenceWarning, stacklevel=2)
