"""Columns that the decoder sees, so that z0 need not explain them.

The table's probability is p(covariates) p(other columns | covariates). A small model of its own
gives the first factor, and a missing covariate is summed over a list of its values.
"""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from skhsn._storage import stored
from skhsn.columns import Schema, Table
from skhsn.estimators.rows import distinct_rows

_MAX_VALUES = 64  # a column of numbers with more is summed over this many quantiles
_MAX_COMPLETIONS = 256  # of one row; beyond, a fixed random subset stands for them


class Completions(NamedTuple):
    """Ways to fill in rows' covariates. Those of one row are adjacent."""

    row: np.ndarray
    numbers: np.ndarray
    log_weight: np.ndarray

    @property
    def starts(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.row, prepend=-1))

    def log_totals(self) -> np.ndarray:
        return np.logaddexp.reduceat(self.log_weight, self.starts)

    def shares(self) -> np.ndarray:
        return np.exp(self.log_weight - self.log_totals()[self.row])

    def average(self, values: np.ndarray) -> np.ndarray:
        """Per row, the weighted mean of values that have an entry per completion."""
        if len(self.row) == self.row[-1] + 1:
            return values
        return np.add.reduceat((values.T * self.shares()).T, self.starts)


@stored
@dataclass(eq=False)
class Covariates:
    positions: np.ndarray  # in the table, in order
    model: Any  # of their numbers
    values: list[np.ndarray]
    log_widths: list[np.ndarray]  # turn the model's probability of a value into that of its range

    @classmethod
    def learn(
        cls, positions: np.ndarray, schema: Schema, table: Table, weight: np.ndarray, model: Any
    ) -> Covariates:
        """`schema` and `table` hold only the covariates, and `model` is not yet fitted."""
        numbers = np.vstack([block for _, block, _ in schema.blocks(table)])
        kinds = dict(enumerate(column.kind for column in schema.columns))
        model.set_params(column_types=kinds).fit(numbers, sample_weight=weight)
        values, log_widths = [], []
        for j, (points, mass) in enumerate(schema.tallies(table, weight)):
            log_width = np.zeros(len(points))
            if kinds[j] == "continuous" or (kinds[j] == "integer" and len(points) > _MAX_VALUES):
                shares = (np.arange(_MAX_VALUES) + 0.5) / _MAX_VALUES
                points = points[mass.cumsum().searchsorted(shares * mass.sum())]
                alone = np.where(np.arange(len(kinds)) == j, points[:, None], np.nan)
                log_width = -model.log_likelihood(alone)
            values.append(points)
            log_widths.append(log_width)
        return cls(positions, model, values, log_widths)

    def updated(self, numbers: np.ndarray, weight: np.ndarray) -> Covariates:
        """After one more piece of `partial_fit`."""
        return replace(self, model=copy(self.model).partial_fit(numbers, sample_weight=weight))

    def complete(self, numbers: np.ndarray) -> Completions:
        """A row's weights sum to the probability of its known covariates."""
        patterns, pattern = distinct_rows(np.isnan(numbers))
        parts = [self._fill(numbers, np.flatnonzero(pattern == k)) for k in range(len(patterns))]
        row, filled, log_width = map(np.concatenate, zip(*parts, strict=True))
        order = row.argsort(kind="stable")
        row, filled = row[order], filled[order]
        found = Completions(row, filled, self.model.log_likelihood(filled) + log_width[order])
        correction = self.model.log_likelihood(numbers) - found.log_totals()
        return found._replace(log_weight=found.log_weight + correction[row])

    def _fill(self, numbers: np.ndarray, rows: np.ndarray) -> Completions:
        """Of rows that miss the same covariates."""
        holes = np.flatnonzero(np.isnan(numbers[rows[0]]))
        counts = [len(self.values[j]) for j in holes]
        if (count := prod(counts)) <= _MAX_COMPLETIONS or len(holes) == 1:
            choices = np.indices(counts).reshape(len(holes), count)
        else:
            choices = (
                np.random.default_rng(0).integers(counts, size=(_MAX_COMPLETIONS, len(holes))).T
            )
        row = rows.repeat(choices.shape[1])
        filled, log_width = numbers[row], np.zeros(len(row))
        for j, choice in zip(holes, np.tile(choices, len(rows)), strict=True):
            filled[:, j] = self.values[j][choice]
            log_width += self.log_widths[j][choice]
        return Completions(row, filled, log_width)
