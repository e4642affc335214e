"""What all networks share: their parameters, input coding, fitting and access to the posterior."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from sklearn.utils import Bunch, Tags
from sklearn.utils.validation import check_is_fitted

from skhsn._checks import Seed, check_number, check_weight, make_rng
from skhsn._storage import Stored
from skhsn.estimators import coding, settings
from skhsn.estimators.rows import distinct_rows, merge_rows, split_weight
from skhsn.estimators.threads import single_threaded_blas
from skhsn.inference.posterior import Effort, Posterior
from skhsn.inference.training import Sample, Trainer
from skhsn.layers import Layer
from skhsn.layers.initialisation import initialise
from skhsn.layers.stack import Rows, Stack
from skhsn.samplers import Sampler

TABLE = {"accept_sparse": ("csr", "csc"), "dtype": "numeric", "ensure_all_finite": "allow-nan"}
_MIN_FIRST_BATCH = 10
_MAX_PARAMETER_CELLS = 2**27
_MIN_VALIDATION_ROWS = 5
_MAX_VALIDATION_ROWS = 20_000
_ROWS_FOR_INITIALISING = 2048


@dataclass(eq=False, repr=False, kw_only=True)
class Network(Stored):
    """A subclass declares its layers, and reads its users' tables in `_read`."""

    hidden_layer_sizes: tuple[int, ...] = (20, 20)
    activation: str = "tanh"
    sampler: str | Sampler = "trotter"
    n_slices: int | None = 5
    objective: str = "elbo"
    gradient: str = "auto"
    n_particles: int | None = None
    alpha: float = 1.0
    coupling_penalty: float | str = "auto"
    max_iter: int | str = "auto"
    batch_size: int | str = "auto"
    learning_rate: float | str = "auto"
    early_stopping: bool = True
    validation_fraction: float = 0.1
    n_iter_no_change: int = 10
    score_effort: float = 1.0
    n_jobs: int | None = None
    random_state: Seed = None
    verbose: bool | int = False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """A Bunch would be stored under a private path of scikit-learn's."""
        state = super().__getstate__()
        return state | {"history_": dict(self.history_)} if "history_" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "history_" in state:
            self.history_ = Bunch(**state["history_"])

    def __sklearn_is_fitted__(self) -> bool:
        return "weights_" in vars(self)

    def _layers(self, table: Any) -> list[Layer]:
        """The layers, z0 first, for this table of outputs."""
        raise NotImplementedError

    def _read(self, X: Any, y: Any, reset: bool) -> tuple[Any, Any]:
        """Validated tables: the outputs, and the inputs or None."""
        raise NotImplementedError

    def _initialise(self, stack: Stack, rows: Rows, rng: np.random.Generator) -> None:
        initialise(stack, rows, rng)

    @property
    def _binary(self) -> bool:
        return self.architecture_["layers"][-1].binary

    def _fit(
        self, data: tuple[Any, Any], held_out: tuple[Any, Any], sample_weight: Any, partial: bool
    ) -> Self:
        """Work on a copy, so that a fit that is refused leaves the earlier model intact."""
        resumes = partial and self.__sklearn_is_fitted__()
        draft = copy(self)
        if not resumes:
            draft.__dict__ = {k: v for k, v in vars(self).items() if not k.endswith("_")}
        schedule, rng = settings.make_schedule(self), make_rng(self.random_state)
        draft.sampler_ = settings.make_sampler(self)
        draft._check_scoring()
        stack, sample = draft._prepare(*data, sample_weight, resumes, rng)
        if partial and not resumes and sample.weight.sum() < _MIN_FIRST_BATCH:
            raise ValueError(
                f"The first call to partial_fit fixes how columns are coded, so it needs at least "
                f"{_MIN_FIRST_BATCH} rows; got {sample.weight.sum():g}."
            )
        n_seen = draft.n_samples_seen_
        if resumes:
            rng = np.random.default_rng([draft.seed_, round(n_seen) % 2**63])
        validation = None
        if held_out[0] is not None:
            rows = draft._code(*draft._read(*held_out, reset=False))
            validation = _merged(rows, np.ones(len(rows.values)))
        elif schedule.early_stopping and not partial:
            sample, validation = _split(sample, self.validation_fraction, rng)
        objective = settings.make_objective(self, stack)

        with single_threaded_blas(), draft.sampler_.open(rng, training=True) as context:
            for layer in stack.layers:
                layer.prepare(context)
            if not resumes:
                draft._initialise(stack, sample.typical(_ROWS_FOR_INITIALISING, rng), rng)
            trainer = Trainer(stack, objective, schedule, sample, context, rng, n_seen)
            trainer.adam.n_steps = draft.n_steps_
            if "optimizer_state_" in vars(draft):
                trainer.adam.restore(draft.optimizer_state_)
            try:
                trainer.run_epoch() if partial else trainer.run(validation)
            finally:  # Ctrl-C or a failing sampler still leaves the best weights so far
                if trainer.n_steps:
                    draft._keep(trainer, context.diagnostics(), partial)
                    self.__dict__ = draft.__dict__
        return self

    def _prepare(
        self, X: Any, y: Any, sample_weight: Any, resumes: bool, rng: np.random.Generator
    ) -> tuple[Stack, Sample]:
        """Read the training data and, unless a fit resumes, settle its coding and the stack."""
        table, inputs = self._read(X, y, reset=not resumes)
        weight = check_weight(sample_weight, table.shape[0])
        weight = np.ones(table.shape[0]) if weight is None else weight.astype(np.float64)
        if not (kept := weight > 0).all():
            table, weight = table[kept], weight[kept]
            inputs = None if inputs is None else inputs[kept]
        if (weight % 1).any():  # not counts, so their scale says nothing about the evidence
            weight *= np.clip(weight.mean(), 1, 2) / weight.mean()
        sizes = (table.shape[1] + self._n_unobserved(), 0 if inputs is None else inputs.shape[1])
        architecture = settings.make_architecture(self, self._layers(table), self.sampler_, *sizes)
        if not resumes:
            self.architecture_, self.n_steps_ = architecture, 0
            if self._binary:
                binarize = getattr(self, "binarize", "median")
                self.thresholds_, self.levels_ = coding.learn_binary(table, weight, binarize)
            else:
                self.mean_, self.scale_ = coding.learn_scale(table, weight)
            if inputs is not None:
                self.input_mean_, self.input_scale_ = coding.learn_scale(inputs, weight)
            self.seed_, self.n_samples_seen_, self.n_iter_ = int(rng.integers(2**62)), 0.0, 0
            self.history_ = Bunch(epoch=np.empty(0), train=np.empty(0), validation=np.empty(0))
        elif repr(architecture) != repr(self.architecture_):
            raise ValueError(
                "partial_fit cannot change the layers or their slices. Call fit instead."
            )
        stack = self._stack() if resumes else Stack(**self.architecture_)
        return stack, _merged(self._code(table, inputs), weight)

    def _keep(self, trainer: Trainer, diagnostics: dict[str, float], partial: bool) -> None:
        self.weights_ = trainer.stack.all_weights.to_dict(trainer.best)
        history = trainer.history | {"epoch": np.add(trainer.history["epoch"], self.n_iter_)}
        self.history_ = Bunch(**{k: np.append(self.history_[k], v) for k, v in history.items()})
        self.n_iter_ += trainer.n_epochs
        self.n_steps_ += trainer.n_steps
        self.n_samples_seen_ += float(trainer.data.weight.sum())
        self.sampler_diagnostics_ = diagnostics
        self.qpu_seconds_ = diagnostics.get("qpu_seconds", 0.0)
        if partial:
            self.optimizer_state_ = trainer.adam.state()

    def _n_unobserved(self) -> int:
        """Units of the output layer that have no column."""
        return 0

    def _code(self, table: Any, inputs: Any) -> Rows:
        if self._binary:
            values = coding.to_spins(table, self.thresholds_)
            if n_hidden := self.architecture_["layers"][-1].size - values.shape[1]:
                values = np.pad(values, ((0, 0), (0, n_hidden)))
        else:
            values = _standard(table, self.mean_, self.scale_)
        if inputs is None:
            return Rows.of(values)
        return Rows(values, _standard(inputs, self.input_mean_, self.input_scale_))

    def _decode(self, values: np.ndarray) -> np.ndarray:
        """Draws of the output layer, in the user's own coding."""
        if self._binary:
            return coding.from_spins(values[:, : len(self.thresholds_)], self.levels_)
        return values * self.scale_ + self.mean_

    def _decode_means(self, means: np.ndarray) -> np.ndarray:
        if not self._binary:
            return self._decode(means)
        low, high = self.levels_.astype(np.float64)
        return low + (high - low) * (1 + means[:, : len(low)].clip(-1, 1)) / 2

    def _rows(self, X: Any, y: Any = None) -> Rows:
        check_is_fitted(self)
        return self._code(*self._read(X, y, reset=False))

    def _stack(self) -> Stack:
        check_is_fitted(self)
        stack = Stack(**self.architecture_)
        stack.all_weights.vector[:] = stack.all_weights.to_vector(self.weights_)
        return stack

    def _check_scoring(self) -> None:
        if check_number(self.score_effort, "score_effort", positive=True) > 1024:
            raise ValueError(f"score_effort must be at most 1024, got {self.score_effort}.")

    def _posterior(self, more_particles: int = 1, **options: Any) -> Posterior:
        self._check_scoring()
        stack = self._stack()
        effort = Effort.scaled(stack, self.score_effort, more_particles)
        return Posterior(stack, self.seed_, effort, n_jobs=self.n_jobs, **options)

    def _per_row(
        self, method: Callable[[Posterior, Rows], np.ndarray], rows: Rows, **options: Any
    ) -> np.ndarray:
        """Apply a method of the posterior once to each distinct row."""
        distinct, inverse = distinct_rows(_joined(rows))
        distinct_part = _parted(distinct, rows)
        is_vague = self._is_vague(distinct_part)
        with single_threaded_blas():
            results = [
                method(self._posterior(from_prior=vague, **options), distinct_part.take(group))
                for vague in (False, True)
                if (group := is_vague == vague).any()
            ]
        return np.concatenate(results)[is_vague.argsort(kind="stable").argsort()[inverse]]

    def _is_vague(self, rows: Rows) -> np.ndarray:
        """Rows with so few known cells that the prior finds their latents better than Q does."""
        n_known = (~rows.missing()).sum(axis=1)
        return n_known <= min(8 if self._binary else 3, rows.values.shape[1] // 2)

    def _log_likelihood(self, rows: Rows, **options: Any) -> np.ndarray:
        log_density = self._per_row(Posterior.log_likelihood, rows, **options)
        return log_density if self._binary else log_density - ~rows.missing() @ np.log(self.scale_)

    def _layer_parameters(self, rows: Rows) -> list[Bunch]:
        posterior = self._posterior(conservative=False)
        for layer in self.architecture_["layers"]:
            n_matrices = 1 if getattr(layer, "couplings", "") == "shared" else len(rows.values)
            if n_matrices > 1 and n_matrices * layer.size**2 > _MAX_PARAMETER_CELLS:
                raise ValueError(
                    f"A matrix per row of a layer of {layer.size} units would take over 1 GB. Pass "
                    f"at most {max(1, _MAX_PARAMETER_CELLS // layer.size**2)} rows at a time."
                )
        distinct, inverse = distinct_rows(_joined(rows))
        with single_threaded_blas():
            averages = posterior.parameters(_parted(distinct, rows))
        layers = [z.present(a) for z, a in zip(posterior.stack.layers, averages, strict=True)]
        if not self._binary and {"mean", "covariance"} <= layers[-1].keys():
            layers[-1]["mean"] = self._decode(layers[-1]["mean"])
            layers[-1]["covariance"] = layers[-1]["covariance"] * np.outer(self.scale_, self.scale_)

        def per_row(values: np.ndarray) -> np.ndarray:
            if len(values) > 1:
                return values[inverse]
            return np.broadcast_to(values, (len(inverse), *values.shape[1:]))

        return [Bunch(**{name: per_row(a) for name, a in layer.items()}) for layer in layers]


def first_parameter(default: Any) -> Any:
    """The one parameter of an estimator that may be given by position."""
    return field(default=default, kw_only=False)


def _standard(table: Any, mean: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Clipped only where squares would overflow, so that any finite row has a finite score."""
    with np.errstate(over="ignore"):
        values = coding.standardise(table, mean, scale)
    return values.clip(-1e100, 1e100, out=values)


def _joined(rows: Rows) -> np.ndarray:
    return np.hstack(rows) if rows.inputs.size else rows.values


def _parted(joined: np.ndarray, like: Rows) -> Rows:
    values, inputs = np.hsplit(joined, [like.values.shape[1]])
    return Rows(np.ascontiguousarray(values, like.values.dtype), inputs.astype(np.float64))


def _merged(rows: Rows, weight: np.ndarray) -> Sample:
    distinct, total = merge_rows(_joined(rows), weight)
    return Sample(_parted(distinct, rows), total)


def _split(
    sample: Sample, fraction: float, rng: np.random.Generator
) -> tuple[Sample, Sample | None]:
    """An inner validation set, unless it would be too small to tell anything."""
    total = sample.weight.sum()
    if fraction * total < _MIN_VALIDATION_ROWS:
        return sample, None
    fraction = min(fraction, max(_MAX_VALIDATION_ROWS / total, 0.01))
    train, held_out = split_weight(sample.weight, fraction, rng)
    return Sample.of(sample.rows, train), Sample.of(
        sample.rows, held_out
    ) if held_out.any() else None
