"""Measurements that were recorded in a few steps, such as half points or converted units.

They are modelled as continuous, but a draw between two steps is not a row that the table could
hold.
"""

import numpy as np

from skhsn.columns.coding import Summary
from skhsn.columns.marginals import tame_tallies

# With fewer rows to a value, new rows would often bring new values, and the list would give rows
# away.
_LEAST_ROWS_PER_VALUE = 10


def recorded_values(columns: Summary) -> dict[int, np.ndarray]:
    """For each continuous column whose values repeat, those values."""
    return {
        j: values
        for j, (values, mass) in enumerate(tame_tallies(columns))
        if columns.columns[j].kind == "continuous"
        and 1 < len(values) <= mass.sum() / _LEAST_ROWS_PER_VALUE
    }


def snap(numbers: np.ndarray, recorded: dict[int, np.ndarray]) -> None:
    """Move each number to the nearest recorded value of its column."""
    for j, values in recorded.items():
        numbers[:, j] = values[(values[1:] / 2 + values[:-1] / 2).searchsorted(numbers[:, j])]
