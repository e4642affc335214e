"""How many independent observations a weighted table holds, and how to hold some of them out.

Equal rows that came about by chance, as they do among a few bits, are separate observations. Any
other repeats are copies of one, whether a weight says so or the table: on both sides of a split
they would reward memorising, and counted as evidence they would switch off the priors.
"""

from typing import Any, NamedTuple

import numpy as np

from skhsn._numerics import noise
from skhsn.columns import Schema, Table
from skhsn.estimators.rows import distinct_coded
from skhsn.inference.training import WeightedRows
from skhsn.layers.stack import Rows

# A discrete row's repeats are by chance if independent columns would give this share of them, or if
# it stands out from the typical row's count, or holds this share of the table.
_EXPECTED_REPEATS, _STANDS_OUT, _LARGE_SHARE = 0.1, 8, 0.1
_MAX_OBSERVATIONS = 5e8  # NumPy's multivariate hypergeometric draw takes fewer than 1e9
_MIN_VALIDATION_ROWS = 5
_MAX_VALIDATION_ROWS = 20_000


class Evidence(NamedTuple):
    """Per row: its group of equal rows and its weight. Per group: the observations in it.

    The weights sum to the effective number of observations.
    """

    group: np.ndarray
    weight: np.ndarray
    n_observations: np.ndarray

    @classmethod
    def of(
        cls, parts: list[tuple[Schema, Table]], weight: np.ndarray, labels: np.ndarray | None
    ) -> "Evidence":
        """For tables that stand side by side. Weights that are not whole numbers are not counts."""
        keys: Any = sum(_row_keys(*part, salt) for salt, part in enumerate(parts))
        keys += np.uint64(0) if labels is None else labels.astype(np.uint64)
        _, first, group = np.unique(keys, return_index=True, return_inverse=True)
        count = np.bincount(group, None if (weight % 1).any() else weight).astype(np.float64)
        if (repeated := count > 1).any():
            examples = first[repeated]
            log_chance = sum(_log_chance(*part, weight, examples) for part in parts)
            is_likely = log_chance > np.log(_EXPECTED_REPEATS * count[repeated] / count.sum())
            is_heavy = count[repeated] >= min(
                _STANDS_OUT * np.median(count), _LARGE_SHARE * count.sum()
            )
            count[repeated] **= (is_likely | is_heavy) & np.isfinite(log_chance)
        share = np.bincount(group, weight / weight.sum())
        n_effective = float(np.float32(min(1 / np.sort(share**2 / count).sum(), 1e30)))  # Kish's
        return cls(group, weight * (n_effective / weight.sum()), count)

    def split(
        self, rows: Rows, fraction: float, rng: np.random.Generator
    ) -> tuple[WeightedRows, WeightedRows | None]:
        """Distinct training rows, and validation rows if the table can spare any."""
        distinct, inverse = distinct_coded(rows)
        n_distinct = len(distinct.values)
        coded = np.empty(len(self.n_observations), np.int64)
        coded[self.group] = inverse
        # Rounded, or a sum's order would decide between weights and repeated rows.
        weight = np.bincount(self.group, self.weight).astype(np.float32).astype(np.float64)
        order = np.lexsort([weight, self.n_observations, coded])
        coded, weight, count = coded[order], weight[order], self.n_observations[order]
        count = np.ceil(count / max(1, count.sum() / _MAX_OBSERVATIONS)).astype(np.int64)
        held_out = (
            weight * rng.multivariate_hypergeometric(count, _n_held_out(count, fraction)) / count
        )
        train = WeightedRows.of(distinct, np.bincount(coded, weight - held_out, n_distinct))
        if not held_out.any():
            return train, None
        return train, WeightedRows.of(distinct, np.bincount(coded, held_out, n_distinct))


def relative_weights(weight: np.ndarray) -> np.ndarray:
    """Counts as they are, and any other weights with a mean of 1, whatever their scale was."""
    if not (weight % 1).any():
        return weight
    weight = weight / weight.max()
    return np.maximum((weight / weight.mean()).astype(np.float32), 1e-30, dtype=np.float64)


def _n_held_out(count: np.ndarray, fraction: float) -> int:
    total = int(count.sum())
    wanted = min(fraction * total, max(_MAX_VALIDATION_ROWS, total / 100), total - 1)
    return round(max(wanted, min(_MIN_VALIDATION_ROWS, total // 5))) if fraction else 0


def _row_keys(schema: Schema, table: Table, salt: int) -> np.ndarray:
    blocks = schema.blocks(table, strict=True)
    return np.concatenate([noise.exact_keys(numbers, salt) for _, numbers, _ in blocks])


def _log_chance(schema: Schema, table: Table, weight: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Of some rows, if columns were independent. A measurement never repeats by chance."""
    tallies, total = list(schema.tallies(table, weight)), np.zeros(len(rows))
    kinds = [schema.columns[j].kind for j in schema.modelled]
    for block, numbers, _ in schema.blocks(table.take(rows)):
        for (values, mass), kind, cells in zip(tallies, kinds, numbers.T, strict=True):
            if (known := ~np.isnan(cells)).any():
                share = mass[values.searchsorted(cells[known])] / mass.sum()
                is_measured = (kind == "continuous") & (share < _LARGE_SHARE) & (len(values) > 2)
                total[block][known] += np.where(is_measured, -np.inf, np.log(share))
    return total
