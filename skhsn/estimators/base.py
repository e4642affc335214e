"""What all estimators share: their parameters, fitting, and access to the posterior."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, field
from threading import Lock
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.utils import Bunch, Tags, gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data

from skhsn._checks import Seed, check_number, check_weight, make_rng
from skhsn._storage import Stored
from skhsn.columns import (
    Predictors,
    Schema,
    Summary,
    Table,
    Trees,
    read_table,
    recorded_values,
    snap,
)
from skhsn.estimators import migration, settings
from skhsn.estimators.attributes import ColumnAttributes
from skhsn.estimators.evidence import Evidence, relative_weights
from skhsn.estimators.rows import distinct_coded
from skhsn.estimators.threads import single_threaded_blas
from skhsn.inference.posterior import Posterior
from skhsn.inference.training import TrainingLoop, WeightedRows
from skhsn.layers import Accuracy, Layer
from skhsn.layers.initialisation import feature_means, initialise
from skhsn.layers.stack import Rows, Stack
from skhsn.samplers import Sampler

_MIN_FIRST_BATCH = 10
_MAX_PARAMETER_CELLS = 2**27
_MAX_DRAWN_CELLS = 2**29
_CELLS_PER_BLOCK = 2**18
_ROWS_FOR_INITIALISING = 2048
# Outside the estimators, whose attributes must not change after `fit`.
_posteriors: WeakKeyDictionary[Any, dict[Any, Posterior]] = WeakKeyDictionary()
_stream_lock = Lock()


class Data(NamedTuple):
    """Tables that stand side by side: what is modelled, what it is conditioned on, and labels."""

    table: Table
    inputs: Table | None = None
    labels: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> Data:
        inputs = None if self.inputs is None else self.inputs.take(rows)
        return Data(
            self.table.take(rows), inputs, None if self.labels is None else self.labels[rows]
        )


class Coded(NamedTuple):
    """Coded rows, and per row what its log-probability gains in the table's own terms."""

    rows: Rows
    log_jacobian: np.ndarray
    log_unseen: np.ndarray
    covariates: np.ndarray  # their numbers


@dataclass(eq=False, repr=False, kw_only=True)
class StackEstimator(ColumnAttributes, Stored):
    """A subclass declares its layers, and reads its users' tables in `_read`."""

    hidden_layer_sizes: tuple[int, ...] | str = "auto"
    activation: str = "tanh"
    column_types: Any = "auto"
    sampler: str | Sampler = "trotter"
    n_slices: int | None = 5
    objective: str = "auto"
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
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """A Bunch would be stored under a private path of scikit-learn's."""
        state = super().__getstate__()
        return state | {"history_": dict(self.history_)} if "history_" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "weights_" in state:
            self.history_ = Bunch(**state["history_"])
            migration.upgrade(self)

    def __sklearn_is_fitted__(self) -> bool:
        return "weights_" in vars(self)

    def _layers(self, columns: Summary) -> list[Layer]:
        """The layers, z0 first, for these columns."""
        raise NotImplementedError

    def _read(self, X: Any, y: Any, reset: bool) -> Data:
        raise NotImplementedError

    def _read_X(self, X: Any, reset: bool) -> Table:
        if not reset and "schema_" not in vars(self):  # a fit in progress has one too
            check_is_fitted(self)
        if hasattr(X, "columns"):  # a wrong name is the clearer cause, so it comes first
            validate_data(self, X, reset=reset, skip_check_array=True)
            return read_table(X)
        table = read_table(X)
        validate_data(self, table.matrix, reset=reset, skip_check_array=True)
        return table

    def _initialise(
        self, stack: Stack, rows: Rows, n_rows: float, rng: np.random.Generator
    ) -> None:
        initialise(stack, rows, n_rows, rng)

    def _draft(self, keeps_fit: bool) -> Self:
        """A copy to work on, so that a fit that is refused leaves the earlier model intact."""
        draft = copy(self)
        if not keeps_fit:
            draft.__dict__ = {k: v for k, v in vars(self).items() if not k.endswith("_")}
        draft.sampler_ = settings.make_sampler(self)
        draft._check_scoring()
        return draft

    def _fit(
        self,
        data: tuple[Any, Any],
        held_out: tuple[Any, Any],
        sample_weight: Any,
        partial: bool,
        keeps_coding: bool = False,
    ) -> Self:
        resumes = partial and self.__sklearn_is_fitted__()
        draft = self._draft(resumes or keeps_coding)
        schedule, rng = settings.make_schedule(self), make_rng(self.random_state)
        if resumes:
            settings.check_structure(draft)
        rows, evidence = draft._prepare(
            draft._read(*data, not (resumes or keeps_coding)), sample_weight, partial, rng
        )
        if resumes:
            rng = np.random.default_rng([draft.seed_, draft.n_steps_])
        splits = schedule.early_stopping and not partial and held_out[0] is None
        train, validation = evidence.split(rows, self.validation_fraction * splits, rng)
        if held_out[0] is not None:
            rows = draft._trusted(draft._code(draft._read(*held_out, reset=False)))
            rows, inverse = distinct_coded(rows)
            validation = WeightedRows(rows, np.bincount(inverse).astype(np.float64))
        stack = draft._stack() if resumes else Stack(draft.coding_, **draft.architecture_)
        objective = settings.make_objective(self, stack, train, draft.n_samples_seen_)

        with single_threaded_blas(), settings.open_sampler(draft.sampler_, stack, rng) as context:
            if not resumes:
                typical = train.typical(_ROWS_FOR_INITIALISING, rng)
                parts = [train, validation] if splits and validation else [train]
                stack.weights["mean"][:] = feature_means(stack, parts)
                draft._initialise(stack, typical, sum(part.weight.sum() for part in parts), rng)
            loop = TrainingLoop(
                stack, objective, schedule, train, context, rng, draft.n_samples_seen_
            )
            loop.adam.n_steps = draft.n_steps_
            if "optimizer_state_" in vars(draft):
                loop.adam.restore(draft.optimizer_state_)
            try:
                loop.run_epoch() if partial else loop.run(validation)
            finally:  # Ctrl-C or a failing sampler still leaves the best weights so far
                if loop.n_steps:
                    draft._keep(loop, context.diagnostics(), partial)
                    self.__dict__ = draft.__dict__
        return self

    def _prepare(
        self, data: Data, sample_weight: Any, partial: bool, rng: np.random.Generator
    ) -> tuple[Rows, Evidence]:
        """Code the training rows and, unless a fit resumes, first settle the coding and the
        stack."""
        weight = check_weight(sample_weight, data.table.shape[0])
        weight = np.ones(data.table.shape[0]) if weight is None else weight.astype(np.float64)
        kept = weight > 0
        kept &= is_filled if (is_filled := kept & ~data.table.empty_rows()).any() else True
        data, weight = data if kept.all() else data.take(kept), relative_weights(weight[kept])
        if is_new := "coding_" not in vars(self):
            if partial and weight.sum() < _MIN_FIRST_BATCH:
                raise ValueError(
                    "The first call to partial_fit fixes how columns are coded, so it needs at "
                    f"least {_MIN_FIRST_BATCH} rows; got {weight.sum():g}."
                )
            settings.check_width(self, data.table.shape[1])
            self._learn_schemas(data, weight)
        parts = [(self.schema_, data.table)]
        if data.inputs is not None:
            parts.append((self.predictors_.schema, data.inputs))
        evidence = Evidence.of(parts, weight, data.labels)
        if is_new:
            self._learn_architecture(data, evidence.weight)
        if not self.__sklearn_is_fitted__():
            self.structure_, self.seed_ = settings.structure(self), int(rng.integers(2**62))
            self.n_steps_, self.n_iter_, self.n_samples_seen_, self.n_draws_ = 0, 0, 0.0, 0
            self.history_ = Bunch(epoch=np.empty(0), train=np.empty(0), validation=np.empty(0))
        coded = self._code(data)
        if self.__sklearn_is_fitted__():
            self._resume(data, coded, weight)
        return self._trusted(coded), evidence

    def _resume(self, data: Data, coded: Coded, weight: np.ndarray) -> None:
        """Take in a later piece of `partial_fit`."""
        is_own = np.isin(self.schema_.modelled, own := self._own_columns())
        blocks = self.schema_.blocks(data.table)
        n_outside = sum(
            self.coding_.is_outside(numbers[:, is_own]).sum(axis=0) for _, numbers, _ in blocks
        )
        if (has_left := np.greater(n_outside, max(len(weight), _MIN_FIRST_BATCH) / 2)).any():
            name = self.schema_.columns[own[has_left.argmax()]].name
            raise ValueError(
                f"Most of column {name!r} lies outside the range of the first piece, which fixed "
                "its coding. Shuffle the rows, or call fit."
            )

    def _learn_schemas(self, data: Data, weight: np.ndarray) -> None:
        as_bits = getattr(self, "binarize", None) is not None and self._takes_bits(data.table)
        is_cut = np.full(data.table.shape[1], as_bits)
        is_cut[self._covariate_positions(data.table)] = False
        self.schema_ = Schema.learn(data.table, weight, self.column_types, is_cut)
        self.predictors_: Any = (
            None if data.inputs is None else Predictors.learn(data.inputs, weight)
        )

    def _covariate_positions(self, table: Table) -> np.ndarray:
        return np.empty(0, np.intp)

    def _takes_bits(self, table: Table) -> bool:
        """Whether the output layer is one of spins, which is all that `binarize` concerns."""
        return True

    def _own_columns(self) -> np.ndarray:
        """The positions in the table of the columns that the output layer models."""
        return self.schema_.modelled

    def _learn_architecture(self, data: Data, weight: np.ndarray) -> None:
        own = self._own_columns()
        is_whole = len(own) == data.table.shape[1]
        schema, table = self.schema_.select(own), data.table if is_whole else data.table.select(own)

        def blocks() -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
            for rows, numbers, _ in schema.blocks(table):
                inputs = (
                    numbers[:, :0]
                    if data.inputs is None
                    else self.predictors_.encode(data.inputs.take(rows))
                )
                yield numbers, inputs, weight[rows]

        columns = Summary(
            list(schema.columns),
            lambda: schema.tallies(table, weight),
            blocks,
            weight.sum(),
            settings.check_n_bins(self),
        )
        layers = self._layers(columns)
        layers[-1], self.coding_ = settings.make_output(self, layers[-1], columns, self._n_hidden())
        layers[-1] = settings.connect_columns(layers[-1], self._unit_columns(), data.table.shape[1])
        if isinstance(self.coding_, Trees) and (len(layers) > 1 or self.predictors_):
            is_ordered = np.array([column.kind != "categorical" for column in schema.columns], bool)
            self.coding_ = self.coding_.with_details(is_ordered)
        is_cut = isinstance(self.coding_, Trees) and getattr(self, "binarize", None) is not None
        self.recorded_values_ = {} if is_cut else recorded_values(columns)
        self.architecture_ = settings.make_architecture(
            self,
            layers,
            self.coding_,
            columns.n_rows,
            n_inputs=self.predictors_.size if self.predictors_ else 0,
            covariates=data.inputs is None and self.predictors_ is not None,
            holed=settings.holed_columns(columns),
            n_classes=len(vars(self).get("label_classes_", ())),
        )

    def _keep(self, loop: Any, diagnostics: dict[str, float], partial: bool) -> None:
        self.weights_ = loop.stack.all_weights.to_dict(loop.best)
        history = loop.history | {"epoch": np.add(loop.history["epoch"], self.n_iter_)}
        self.history_ = Bunch(**{k: np.append(self.history_[k], v) for k, v in history.items()})
        self.n_iter_ += loop.n_epochs
        self.n_steps_ += loop.n_steps
        self.n_samples_seen_ += float(loop.data.weight.sum())
        self.sampler_diagnostics_ = diagnostics
        self.qpu_seconds_ = diagnostics.get("qpu_seconds", 0.0)
        if partial:
            self.optimizer_state_ = loop.adam.state()

    def _expected_at(self, Z: Any) -> np.ndarray:
        """The statistics of the modelled columns, given z0."""
        raise NotImplementedError

    def _two_bases(self, stack: Stack, X: Any, X_transverse: Any, weight: Any) -> Any:
        """The moments of shots in the Z and X bases."""
        raise NotImplementedError

    def _n_hidden(self) -> int:
        """Qubits of the output layer that have no column."""
        return 0

    def _code(self, data: Data) -> Coded:
        n_rows, is_own = data.table.shape[0], np.isin(self.schema_.modelled, self._own_columns())
        coding, finest = self.coding_, self.coding_.details or self.coding_
        values, logs = None, np.empty((2, n_rows))
        covariates = np.empty((n_rows, np.count_nonzero(~is_own)))
        details = np.empty((n_rows, finest.size if coding.details else 0), np.int16)
        for rows, numbers, log_unseen in self.schema_.blocks(data.table):
            if covariates.size:
                covariates[rows], numbers = numbers[:, ~is_own], numbers[:, is_own]
            if details.size:
                details[rows] = finest.encode(numbers)
            block = coding.encode(numbers)
            values = np.empty((n_rows, block.shape[1]), block.dtype) if values is None else values
            values[rows], logs[:, rows] = block, (finest.log_jacobian(numbers), log_unseen)
        assert values is not None
        inputs = self.predictors_.encode_numbers(covariates) if covariates.size else None
        coded = Rows.of(
            values, inputs if data.inputs is None else self.predictors_.encode(data.inputs)
        )
        if data.labels is not None:
            coded = coded._replace(labels=data.labels[:, None])
        return Coded(coded._replace(details=details), logs[0], logs[1], covariates)

    def _decode(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        numbers = np.empty((len(values), len(self._own_columns())))
        for rows in gen_batches(len(values), 1 + _CELLS_PER_BLOCK // values.shape[1]):
            numbers[rows] = (self.coding_.details or self.coding_).decode(values[rows], rng)
        snap(numbers, self.recorded_values_)
        return numbers

    def _coded(self, X: Any, y: Any = None) -> Coded:
        return self._code(self._read(X, y, reset=False))

    def _trusted(self, coded: Coded) -> Rows:
        return coded.rows._replace(values=self.coding_.trusted(coded.rows.values))

    def _stack(self) -> Stack:
        check_is_fitted(self)
        stack = Stack(self.coding_, **self.architecture_)
        stack.all_weights.vector[:] = stack.all_weights.to_vector(self.weights_)
        return stack

    def _check_scoring(self) -> None:
        if check_number(self.score_effort, "score_effort", positive=True) > 1024:
            raise ValueError(f"score_effort must be at most 1024, got {self.score_effort}.")

    def _posterior(self, from_prior: bool = False, **accuracy: Any) -> Posterior:
        """Kept while the weights stay as they are, with all that it has worked out about them."""
        check_is_fitted(self)
        self._check_scoring()
        sums = [zlib.crc32(array.tobytes()) for array in self.weights_.values()]
        stamp = (id(self.coding_), self.seed_, self.score_effort, self.n_jobs, *sums)
        known = {key: value for key, value in _posteriors.get(self, {}).items() if key[0] == stamp}
        key = (stamp, from_prior, Accuracy(self.score_effort, **accuracy))
        if key not in known:
            known[key] = Posterior(self._stack(), self.seed_, key[2], self.n_jobs, from_prior)
        _posteriors[self] = known
        return known[key]

    def _per_row(
        self, method: Callable[[Posterior, Rows], np.ndarray], rows: Rows, **options: Any
    ) -> np.ndarray:
        """Apply a method of the posterior once to each distinct row."""
        distinct, inverse = distinct_coded(rows)
        with single_threaded_blas():
            return method(self._posterior(**options), distinct)[inverse]

    def _log_likelihood(self, coded: Coded, **options: Any) -> np.ndarray:
        rows, log_jacobian, log_unseen, _ = coded
        if options.get("blur") and np.isfinite(self.coding_.n_bits):  # ABC counts the bits alone
            rows, log_jacobian = rows._replace(details=np.full_like(rows.details, -1)), np.zeros(1)
        return self._per_row(Posterior.log_likelihood, rows, **options) + log_jacobian + log_unseen

    def _expected(self, rows: Rows, **options: Any) -> np.ndarray:
        """Each number's posterior mean, and each label's probabilities."""
        return self._per_row(Posterior.expected_numbers, rows, **options)

    def _draw_stream(self, n_rows: int, random_state: Seed) -> np.random.Generator:
        """The generator for a sample. A seeded model's calls continue one stream."""
        check_is_fitted(self)
        if n_rows * (width := max(self.coding_.size, len(self.schema_.columns))) > _MAX_DRAWN_CELLS:
            raise ValueError(
                f"A draw takes at most {_MAX_DRAWN_CELLS} cells, which is "
                f"{_MAX_DRAWN_CELLS // width} rows here; got {n_rows}. Use several calls."
            )
        if random_state is not None or not isinstance(self.random_state, int | np.integer):
            return make_rng(self.random_state if random_state is None else random_state)
        with _stream_lock:
            self.n_draws_ += 1
            return np.random.default_rng([self.n_draws_, self.random_state])

    def _layer_parameters(self, rows: Rows, **options: Any) -> list[Bunch]:
        posterior = self._posterior(**options)
        for layer in self.architecture_["layers"]:
            has_matrices = getattr(layer, "couplings", getattr(layer, "covariance_type", "shared"))
            n_matrices = 1 if has_matrices == "shared" else len(rows.values)
            if n_matrices > 1 and n_matrices * layer.size**2 > _MAX_PARAMETER_CELLS:
                raise ValueError(
                    f"A matrix per row of a layer of {layer.size} units would take over 1 GB. Pass "
                    f"at most {max(1, _MAX_PARAMETER_CELLS // layer.size**2)} rows at a time."
                )
        distinct, inverse = distinct_coded(rows)
        with single_threaded_blas():
            averages = posterior.parameters(distinct)
        layers = [z.present(a) for z, a in zip(posterior.stack.layers, averages, strict=True)]
        layers[-1] = self.coding_.present(layers[-1])

        def per_row(values: np.ndarray) -> np.ndarray:
            if len(values) > 1:
                return values[inverse]
            return np.broadcast_to(values, (len(inverse), *values.shape[1:]))

        return [Bunch(**{name: per_row(a) for name, a in layer.items()}) for layer in layers]


class Inside:
    """What `skhsn.inspection` may know of a fitted estimator, beyond its public methods."""

    def __init__(self, model: StackEstimator) -> None:
        self.model, self.stack = model, model._stack()
        #: The positions in the table of the columns that the output layer models.
        self.columns = model._own_columns()

    def code(self, X: Any, y: Any = None) -> Coded:
        return self.model._coded(X, y)

    def code_outputs(self, table: Any) -> Rows:
        """Of a table like the one that `sample` gives."""
        return self.model._code(Data(read_table(table))).rows

    def log_likelihood(self, coded: Coded, optimistic: bool) -> np.ndarray:
        return self.model._log_likelihood(coded, optimistic=optimistic)

    def numbers(self, X: Any, y: Any = None) -> np.ndarray:
        """Of the output layer's columns: values, or positions among the levels; NaN if missing."""
        model = self.model
        table = model._read_X(X, False) if y is None else model._read(X, y, False).table
        numbers = np.vstack([block for _, block, _ in model.schema_.blocks(table)])
        return numbers[:, np.isin(model.schema_.modelled, self.columns)]

    def expected_at(self, Z: np.ndarray) -> np.ndarray:
        """Given z0, the mean of each number and the chance of each level of the output layer."""
        model: Any = self.model
        is_own = np.isin(model.schema_.modelled, self.columns)
        return model._expected_at(Z)[:, is_own.repeat(np.diff(model.schema_.statistic_starts))]

    def two_bases(self, X: Any, X_transverse: Any, sample_weight: Any) -> Any:
        """The moments of a `QBM`'s shots."""
        model: Any = self.model
        return model._two_bases(self.stack, X, X_transverse, sample_weight)

    def refit(self, data: tuple[Any, Any], held_out: tuple[Any, Any], **parameters: Any) -> Any:
        """A new fit from the start, under the same coding and layers, so that units compare."""
        twin = copy(self.model).set_params(**parameters)
        del twin.weights_
        vars(twin).pop("optimizer_state_", None)
        n_slices = settings.make_sampler(twin).model_slices(twin.n_slices)
        twin.architecture_ = twin.architecture_ | {"n_slices": n_slices}
        return twin._fit(data, held_out, None, partial=False, keeps_coding=True)


def first_parameter(default: Any) -> Any:
    """The one parameter of an estimator that may be given by position."""
    return field(default=default, kw_only=False)
