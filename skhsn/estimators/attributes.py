"""The fitted attributes that describe a model's columns."""

from typing import Any

import numpy as np

from skhsn.columns import Coding, Schema, Standardised, Trees


class ColumnAttributes:
    """Views of `schema_` and `coding_`. Each has an entry per column of the table."""

    schema_: Schema
    coding_: Coding

    @property
    def column_types_(self) -> dict[Any, str]:
        """Each column's type, by name or position."""
        return self.schema_.types

    @property
    def qubit_columns_(self) -> np.ndarray:
        """For a layer of spins as the output, the column of each qubit; -1 for a hidden one."""
        self._coding_of(Trees, "qubit_columns_")
        return self._unit_columns()

    @property
    def thresholds_(self) -> np.ndarray:
        """For a layer of spins as the output, the number above which a column's first qubit is
        up."""
        return self._by_column(self._coding_of(Trees, "thresholds_").root_cuts())

    @property
    def levels_(self) -> np.ndarray:
        """For a layer of spins as the output, a column's mean on either side of its threshold."""
        return self._by_column(self._coding_of(Trees, "levels_").side_means())

    @property
    def mean_(self) -> np.ndarray:
        """For a Gaussian output, each column's mean."""
        return self._by_column(self._coding_of(Standardised, "mean_").mean)

    @property
    def scale_(self) -> np.ndarray:
        """For a Gaussian output, each column's standard deviation."""
        return self._by_column(self._coding_of(Standardised, "scale_").scale, fill=1.0)

    def _own_columns(self) -> np.ndarray:
        raise NotImplementedError

    def _unit_columns(self) -> np.ndarray:
        return np.append(self._own_columns(), -1)[self.coding_.unit_columns]

    def _coding_of(self, kind: type, name: str) -> Any:
        if not isinstance(self.coding_, kind):
            raise AttributeError(f"This model's output layer has no {name}.")
        return self.coding_

    def _by_column(self, own: np.ndarray, fill: float | None = None) -> np.ndarray:
        """Columns outside the output layer get `fill`, or else their constant value."""
        constants = np.array([fill or column.constant for column in self.schema_.columns], float)
        full = np.tile(constants, (*own.shape[:-1], 1))
        full[..., self._own_columns()] = own
        return full
