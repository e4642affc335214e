"""What the models with a latent z0 add: labels that shape it, and covariates that it can ignore."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from skhsn._checks import check_number
from skhsn.columns import Predictors, Schema, Table, read_table
from skhsn.estimators.base import Coded, Data
from skhsn.estimators.covariates import Completions, Covariates
from skhsn.estimators.density import DensityModel
from skhsn.estimators.labels import read_labels
from skhsn.estimators.threads import single_threaded_blas
from skhsn.inference import decoding, drawing
from skhsn.layers import Mixed


@dataclass(eq=False, repr=False, kw_only=True)
class EmbeddingModel(DensityModel):
    label_weight: float = 0
    covariates: Any = None

    def inverse_transform(self, Z: ArrayLike) -> Any:
        """The expected row at each point of the embedding: numbers' means, and labels' modes.

        Covariates are at their training mean or mode.

        Parameters
        ----------
        Z : array-like of shape (n_samples, n_components)
            Values of z0. For spins they are means in [-1, 1], as `transform` gives.

        Returns
        -------
        ndarray or frame of shape (n_samples, n_features)
            As `impute` gives.
        """
        expected = self._expected_at(Z)
        blank = read_table(np.full((len(expected), len(self.schema_.columns)), np.nan))
        blank = replace(blank, index=Z.index if nw.dependencies.is_pandas_dataframe(Z) else None)
        return self.schema_.fill(blank, np.arange(len(expected)), expected, self._container())

    def _expected_at(self, Z: Any) -> np.ndarray:
        check_is_fitted(self)
        Z = check_array(Z, dtype=np.float64, input_name="Z")
        if Z.shape[1] != self._n_features_out:
            raise ValueError(f"Z has {Z.shape[1]} columns, but z0 has {self._n_features_out}.")
        inputs = np.zeros((len(Z), self.architecture_["n_inputs"]))  # which are centred
        with single_threaded_blas():
            expected = decoding.expected_output(self._posterior(), Z, inputs)
        if not (covariates := self._covariates):
            return expected
        unknown = covariates.complete(np.full((1, len(covariates.positions)), np.nan))
        typical = unknown.average(self._covariate_statistics(unknown.numbers))
        return self._with_covariates(expected, typical.repeat(len(Z), axis=0), True)

    @property
    def _covariates(self) -> Covariates | None:
        return vars(self).get("covariates_")

    def _model_of_covariates(self) -> Any:
        raise NotImplementedError

    def _read(self, X: Any, y: Any, reset: bool) -> Data:
        table = self._read_X(X, reset)
        if not check_number(self.label_weight, "label_weight") or (y is None and not reset):
            labels = np.full(table.shape[0], -1) if self.label_weight else None
            return Data(table, labels=labels)
        if y is None:
            raise ValueError("label_weight is above 0, so fit requires y to be passed.")
        classes = None if reset else vars(self)["label_classes_"]
        labels, self.label_classes_ = read_labels(y, table.shape[0], classes)
        return Data(table, labels=labels)

    def _learn_schemas(self, data: Data, weight: np.ndarray) -> None:
        super()._learn_schemas(data, weight)
        chosen = self._covariate_positions(data.table)
        if not len(positions := np.intersect1d(chosen, self.schema_.modelled)):
            return
        if len(positions) == len(self.schema_.modelled):
            raise ValueError("covariates must leave at least one column that varies for z0.")
        schema, table = self.schema_.select(positions), data.table.select(positions)
        self.predictors_ = Predictors.learn(table, weight, schema=schema)
        model = self._model_of_covariates()
        self.covariates_ = Covariates.learn(positions, schema, table, weight, model)

    def _covariate_positions(self, table: Table) -> np.ndarray:
        keys = () if self.covariates is None else self.covariates
        return Schema.of_header(table).positions(keys, "covariates")

    def _resume(self, data: Data, coded: Coded, weight: np.ndarray) -> None:
        super()._resume(data, coded, weight)
        if self._covariates:
            self.covariates_ = self._covariates.updated(coded.covariates, weight)

    def _own_columns(self) -> np.ndarray:
        own = super()._own_columns()
        return np.setdiff1d(own, self._covariates.positions) if self._covariates else own

    def _complete(
        self, coded: Coded, always: bool = False, **options: Any
    ) -> tuple[Coded, Completions]:
        """The rows with their missing covariates filled in every way, and the ways' joint
        log-probabilities with the row. Without holes these are worked out only if `always`."""
        assert self._covariates
        ways = self._covariates.complete(coded.covariates)
        rows = coded.rows.take(ways.row)._replace(
            inputs=self.predictors_.encode_numbers(ways.numbers)
        )
        filled = Coded(rows, coded.log_jacobian[ways.row], coded.log_unseen[ways.row], ways.numbers)
        if always or len(ways.row) > len(coded.covariates):
            log_prob = super()._log_likelihood(filled, **options)
            ways = ways._replace(log_weight=ways.log_weight + log_prob)
        return filled, ways

    def _log_likelihood(self, coded: Coded, **options: Any) -> np.ndarray:
        if not self._covariates:
            return super()._log_likelihood(coded, **options)
        return self._complete(coded, always=True, **options)[1].log_totals()

    def _embed(self, coded: Coded) -> np.ndarray:
        if len(self.architecture_["layers"]) == 1:  # there is no z0 but the output itself
            if isinstance(self.architecture_["layers"][0], Mixed):
                raise ValueError("A lone Mixed layer has no embedding. Put a Gaussian above it.")
            means = self._per_row(
                lambda post, rows: post.expectation(rows, np.positive), coded.rows
            )
            return np.stack([means, np.zeros(means.shape)], axis=1)
        if not self._covariates:
            return super()._embed(coded)
        filled, ways = self._complete(coded)
        mean, std = super()._embed(filled).swapaxes(0, 1)
        centre = ways.average(mean)
        variance = ways.average(std**2 + (mean - centre[ways.row]) ** 2)
        return np.stack([centre, np.sqrt(variance)], axis=1)

    def _impute(self, coded: Coded) -> np.ndarray:
        if not self._covariates:
            return super()._impute(coded)
        filled, ways = self._complete(coded)
        own = self._covariate_statistics(ways.numbers)
        return ways.average(self._with_covariates(super()._impute(filled), own, True))

    def _draw(self, n_samples: int, given: Coded | None, rng: np.random.Generator) -> np.ndarray:
        if not self._covariates:
            return super()._draw(n_samples, given, rng)
        if given is None:
            numbers = np.asarray(self._covariates.model.sample(n_samples, rng), np.float64)
            values = drawing.sample(
                self._posterior(), self.predictors_.encode_numbers(numbers), rng
            )
            return self._with_covariates(self._decode(values, rng), numbers, False)
        filled, ways = self._complete(given)
        height = np.arange(len(given.covariates)).repeat(n_samples) + 0.0
        chosen = (
            ways.shares().cumsum().searchsorted(height + rng.uniform(1e-9, 1 - 1e-9, len(height)))
        )
        order, (used, counts) = chosen.argsort(), np.unique(chosen, return_counts=True)
        finest = filled.rows.details if self.coding_.details else filled.rows.values
        values = np.empty((len(chosen), finest.shape[1]), finest.dtype)
        for count in np.unique(counts):
            draws = drawing.sample_given(
                self._posterior(), filled.rows.take(used[counts == count]), count, rng
            )
            values[order[counts.repeat(counts) == count]] = draws
        return self._with_covariates(self._decode(values, rng), ways.numbers[chosen], False)

    def _covariate_statistics(self, numbers: np.ndarray) -> np.ndarray:
        columns = self.predictors_.schema.columns
        pairs = zip(columns, numbers.T[:, :, None], strict=True)
        return np.hstack([x == np.arange(c.n_levels) if c.is_label else x for c, x in pairs])

    def _with_covariates(self, own: np.ndarray, others: np.ndarray, statistics: bool) -> np.ndarray:
        """Numbers, or statistics, of all modelled columns in their order."""
        is_own = np.isin(self.schema_.modelled, self._own_columns())
        is_own = is_own.repeat(np.diff(self.schema_.statistic_starts)) if statistics else is_own
        joined = np.empty((len(own), len(is_own)))
        joined[:, is_own], joined[:, ~is_own] = own, others
        return joined
