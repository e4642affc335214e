"""How an output layer receives a table.

A coding translates between *numbers*, which are float64 with a column per modelled column and NaN
for missing, and the *values* of the layer's units. A label's number is the index of its level.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from skhsn._storage import stored
from skhsn.columns.column import Column

Tally = tuple[np.ndarray, np.ndarray]
_ABC_BANDWIDTH = 0.1  # the paper's
# An end of a continuous column is a point mass if this share of the rows has it, or if it is this
# many times as frequent as any inner value. Lower, and mere rounding would make point masses.
_POINT_MASS_SHARE, _POINT_MASS_RATIO, _POINT_MASS_ROWS = 0.1, 2.5, 5


class Summary(NamedTuple):
    """The training columns, as an output layer may learn its coding from them."""

    #: Each has a ``name``, a ``kind`` as in ``column_types_``, and ``is_label``.
    columns: list[Column]
    #: Call it for each column's distinct numbers, in order, and the weight of each.
    tallies: Callable[[], Iterator[Tally]]
    #: Call it for a few rows at a time: their numbers, any inputs, and their weights.
    blocks: Callable[[], Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]]
    #: The total weight of the rows.
    n_rows: float
    #: The estimator's `n_bins`; None is "auto".
    n_bins: int | None = None

    def is_continuous(self) -> bool:
        """Whether a density can model every column."""
        if any(column.kind != "continuous" for column in self.columns):
            return False
        return not any(point_masses(mass).any() for _, mass in self.tallies())


@stored
@dataclass(eq=False)
class Coding:
    """Hands a layer the numbers as they are, with NaN for missing. Subclasses recode them."""

    #: Number of units.
    size: int
    #: A finer coding of the same numbers, of which a second distribution models the rest.
    details: Any = field(default=None, kw_only=True)

    @classmethod
    def learn(cls, columns: Summary) -> Self:
        """The coding for these training columns."""
        return cls(_count_numbers(columns))

    def encode(self, numbers: np.ndarray) -> np.ndarray:
        """Rows of numbers as rows of values."""
        return numbers

    def decode(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Rows of numbers for complete values; a draw, where several share a value."""
        return self.statistic(values)

    def log_jacobian(self, numbers: np.ndarray) -> np.ndarray:
        """Per row, what turns the log-probability of its values into that of its numbers."""
        return np.zeros(len(numbers))

    def known(self, values: np.ndarray) -> np.ndarray:
        """Which columns of each row are not missing."""
        return ~np.isnan(values)

    def statistic(self, values: np.ndarray) -> np.ndarray:
        """What `impute` averages: each number, and for a label an indicator per level."""
        return values

    def features(self, values: np.ndarray) -> np.ndarray:
        """What encoders see: `n_features` numbers of modest size per row, NaN where missing."""
        return np.arcsinh(values)

    def trusted(self, values: np.ndarray) -> np.ndarray:
        """The values to train on, with any that would spoil a fit made missing."""
        return values

    def is_outside(self, numbers: np.ndarray) -> np.ndarray:
        """Which numbers lie beyond what training on them could reach."""
        return np.zeros(numbers.shape, bool)

    def present(self, parameters: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The layer's parameters in the table's units."""
        return parameters

    def tolerance(self, abc_delta: float | None) -> float:
        """The ABC tolerance to use, where None is the paper's. Raises if there can be none."""
        return _ABC_BANDWIDTH if abc_delta is None else abc_delta

    @property
    def n_columns(self) -> int:
        """The width of the numbers."""
        return int(self.unit_columns.max()) + 1

    @property
    def feature_columns(self) -> np.ndarray:
        """The column behind each of the `features`, or -1."""
        return self.unit_columns

    @property
    def n_features(self) -> int:
        """The width of `features`."""
        return len(self.feature_columns)

    @property
    def unit_columns(self) -> np.ndarray:
        """The column behind each unit, or -1."""
        return np.arange(self.size)

    @property
    def n_bits(self) -> float:
        """The most information that a row of values can hold."""
        return np.inf


@stored
@dataclass(eq=False)
class Standardised(Coding):
    """Each column less its mean, in standard deviations."""

    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def learn(cls, columns: Summary) -> Self:
        mean, scale = np.array([mean_and_scale(*tally) for tally in columns.tallies()]).T
        return cls(_count_numbers(columns), mean, scale)

    def encode(self, numbers: np.ndarray) -> np.ndarray:
        """Clipped only where squares would overflow, so that any finite row has a finite score."""
        with np.errstate(over="ignore"):
            return ((numbers - self.mean) / self.scale).clip(-1e100, 1e100)

    def log_jacobian(self, numbers: np.ndarray) -> np.ndarray:
        return ~np.isnan(numbers) @ -np.log(self.scale)

    def statistic(self, values: np.ndarray) -> np.ndarray:
        return values * self.scale + self.mean

    def features(self, values: np.ndarray) -> np.ndarray:
        return values

    def present(self, parameters: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        if not {"mean", "covariance"} <= parameters.keys():
            return parameters
        scale = self._local_scale(parameters["mean"])
        covariance = parameters["covariance"] * scale[:, :, None] * scale[:, None]
        return parameters | {"mean": self.statistic(parameters["mean"]), "covariance": covariance}

    def _local_scale(self, values: np.ndarray) -> np.ndarray:
        return self.scale[None]


def mean_and_scale(values: np.ndarray, mass: np.ndarray) -> tuple[float, float]:
    """The mean and standard deviation; the scale is 1 where nothing varies."""
    unit = np.abs(values).max(initial=1e-300)  # in this unit squares neither overflow nor vanish
    values, share = values / unit, mass / mass.sum()
    centre = np.sum(share * values)
    spread = np.sqrt(np.sum(share * (values - centre) ** 2))
    return unit * centre, unit * spread or 1.0


def point_masses(mass: np.ndarray) -> np.ndarray:
    """Whether the lowest and the highest value of a continuous column are point masses."""
    ends, inner = mass[[0, -1]], mass[1:-1].max(initial=0)
    stands_out = (ends >= _POINT_MASS_SHARE * mass.sum()) | (ends > _POINT_MASS_RATIO * inner)
    return stands_out & (ends >= _POINT_MASS_ROWS * min(1, mass.min()))


def _count_numbers(columns: Summary) -> int:
    for column in columns.columns:
        if column.is_label:
            raise ValueError(
                f"Column {column.name!r} holds labels, and this output layer takes only numbers. "
                "Use layers.Mixed, or a Boltzmann output."
            )
    return len(columns.columns)
