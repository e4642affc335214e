"""A table as the real inputs of a network or a kernel."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from skhsn._storage import stored
from skhsn.columns.schema import Schema
from skhsn.columns.table import Table

# Inputs are linear from this many central ranges below a column's centre to as many above it:
# 5 standard deviations of a normal. More keeps long tails, and lets a wild value weigh more.
_LINEAR_RANGES = 1.5
_TRIMMED_SHARE = 0.1  # on either side of the central range; as many wild values do no harm
_TAIL = 4.0  # the most standard units that a value gains beyond the linear part
_MAX_INPUT = 1e100  # squares stay finite


@stored
@dataclass(frozen=True, eq=False)
class Predictors:
    """Centred inputs: first the scaled columns, then labels one-hot, then indicators of holes.

    Numbers, ordinals and two-valued labels are scaled. Constant and empty columns give no input.
    Positions count the schema's modelled columns.
    """

    schema: Schema
    scaled: np.ndarray
    scaling: np.ndarray  # (5, n_scaled): a unit, and in it the linear part's ends, mean and scale
    shares: dict[int, np.ndarray]  # of each level, for the one-hot columns
    holed: np.ndarray
    hole_shares: np.ndarray

    @classmethod
    def learn(
        cls,
        table: Table,
        weight: np.ndarray,
        column_types: Any = "auto",
        schema: Schema | None = None,
    ) -> Self:
        schema = schema or Schema.learn(table, weight, column_types, any_number=True)
        scalings, shares, known = {}, {}, np.empty(len(schema.modelled))
        for k, (values, mass) in enumerate(schema.tallies(table, weight)):
            column, known[k] = schema.columns[schema.modelled[k]], mass.sum()
            if column.kind == "categorical" and column.n_levels > 2:
                shares[k] = mass / known[k]
            else:
                scalings[k] = _learn_scaling(values, mass / known[k])
        hole_shares = 1 - known / schema.n_rows
        holed = np.flatnonzero(hole_shares > 1e-10)  # anything less is rounding error
        scaling = np.reshape(list(scalings.values()), (-1, 5)).T
        scaled = np.array(list(scalings), np.intp)
        return cls(schema, scaled, scaling, shares, holed, hole_shares[holed])

    @classmethod
    def of_scale(cls, mean: np.ndarray, scale: np.ndarray, names: Any = None) -> Self:
        """Plain standardisation, linear throughout."""
        n_columns = len(mean)
        scaling = np.array(np.broadcast_arrays(1.0, -np.inf, np.inf, mean, scale))
        schema = Schema.of_numbers(n_columns, names)
        return cls(schema, np.arange(n_columns), scaling, {}, np.empty(0, np.intp), np.empty(0))

    @property
    def size(self) -> int:
        return len(self.scaled) + sum(map(len, self.shares.values())) + len(self.holed)

    def encode(self, table: Table, strict: bool = False) -> np.ndarray:
        """The inputs of each row. An unseen label is a hole, or if `strict` is refused."""
        inputs = np.empty((table.shape[0], self.size))
        for rows, numbers, _ in self.schema.blocks(table, strict):
            inputs[rows] = self.encode_numbers(numbers)
        return inputs

    def encode_numbers(self, numbers: np.ndarray) -> np.ndarray:
        """The inputs for rows of the schema's numbers."""
        missing = np.isnan(numbers)
        parts = [np.nan_to_num(_standardise(numbers[:, self.scaled], *self.scaling), copy=False)]
        for k, shares in self.shares.items():
            one_hot = numbers[:, [k]] == np.arange(len(shares))
            parts.append(np.where(missing[:, [k]], 0.0, one_hot - shares))
        parts.append(missing[:, self.holed] - self.hole_shares)
        return np.ascontiguousarray(np.hstack(parts))


def _standardise(
    numbers: np.ndarray,
    unit: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    mean: np.ndarray,
    scale: np.ndarray,
) -> np.ndarray:
    with np.errstate(over="ignore"):
        numbers = numbers / unit
        inside = numbers.clip(low, high)
        standard = (inside - mean) / scale
        if (outside := np.abs(numbers - inside) > 0).any():
            excess = ((numbers - inside) / scale)[outside]
            standard[outside] += np.copysign(_TAIL - _TAIL / (1 + np.abs(excess) / _TAIL), excess)
    return standard.clip(-_MAX_INPUT, _MAX_INPUT, out=standard)


def _learn_scaling(values: np.ndarray, share: np.ndarray) -> tuple[float, ...]:
    """The mean and scale are those of the values clipped to the linear part."""
    first, last = _central_range(values, share)
    # In this unit squares neither overflow nor vanish. A power of two loses no digits.
    unit = np.ldexp(0.5, np.frexp(max(abs(first), abs(last)))[1])
    first, last = first / unit, last / unit
    reach = _LINEAR_RANGES * (last - first) or 1 / unit
    low, high = first - reach, last + reach
    with np.errstate(over="ignore"):
        inside = (values / unit).clip(low, high)
    mean = share @ inside
    scale = np.sqrt(share @ (inside - mean) ** 2)
    if scale <= 4 * np.finfo(float).eps * abs(mean):  # anything less is rounding error
        scale = max(1 / unit, 1.0)
    return unit, low, high, mean, scale


def _central_range(values: np.ndarray, share: np.ndarray) -> tuple[float, float]:
    """The range of most rows and most distinct values, which a heap of zeros cannot shrink."""
    n_values = len(values)
    if n_values <= 2:
        return values[0], values[-1]
    # The slack lets a share that ties with the trimmed one do so at either end alike.
    ends = np.searchsorted(np.cumsum(share), [_TRIMMED_SHARE + 1e-9, 1 - _TRIMMED_SHARE - 1e-9])
    n_trimmed = int(np.ceil(_TRIMMED_SHARE * n_values))
    first, last = min(ends[0], n_trimmed), max(ends[1], n_values - 1 - n_trimmed)
    if first == last:  # the middle one of three: add its nearer neighbour
        first, last = (0, 1) if values[1] / 2 < values[0] / 4 + values[2] / 4 else (1, 2)
    return values[first], values[last]
