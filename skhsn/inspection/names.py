"""Names that a user can read, for a model's units and for its columns' statistics."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from skhsn.columns import Column, Trees
from skhsn.estimators.base import Inside
from skhsn.estimators.conditional import ConditionalHSN

_MAX_LISTED_LEVELS = 3


def unit_names(model: Any, index: int) -> np.ndarray:
    """What each feature of the output layer says of its column, or else ``z<layer>_<unit>``."""
    layers, coding = model.architecture_["layers"], model.coding_
    if index < len(layers) - 1:  # a conditional model's z0 is X, which is not among its layers
        prefix = f"z{index + isinstance(model, ConditionalHSN)}"
        return np.array([f"{prefix}_{i}" for i in range(layers[index].size)], object)
    names, columns = own_columns(model)
    if isinstance(coding, Trees):
        return np.array(_qubit_names(coding, names, columns), object)
    levels = [iter(level_names(*pair)) for pair in zip(names, columns, strict=True)]
    is_split = np.bincount(coding.feature_columns) > 1
    return np.array(
        [
            next(levels[j]) if is_split[j] or columns[j].n_levels == 2 else names[j]
            for j in coding.feature_columns
        ],
        object,
    )


def own_columns(model: Any) -> tuple[list[str], list[Column]]:
    """The names and the descriptions of the columns that the output layer models."""
    positions = Inside(model).columns
    columns = [model.schema_.columns[j] for j in positions]
    if isinstance(model, ConditionalHSN) and model.schema_.names is None:
        return [f"y{j}" for j in positions], columns
    return [column.name for column in columns], columns


def level_names(name: str, column: Column) -> list[str]:
    """One for a number, for the higher of two labels, or for each of more."""
    if not column.is_label:
        return [name]
    levels = column.levels or ()
    return [f"{name} = {level}" for level in levels[len(levels) == 2 :]]


def _qubit_names(trees: Trees, names: list[str], columns: list[Column]) -> list[str]:
    """Each says when its qubit is +1. One below a root counts only in the rows that reach it."""
    bins, qubits = trees.bins, []
    keeps_names = trees.is_one_to_one and not any(column.is_label for column in columns)
    for j, (low, split, high) in zip(trees.columns, trees.spans, strict=True):
        name, column, pieces = names[j], columns[j], slice(*bins.piece_starts[j : j + 2])
        leaf = bins.bin[pieces]
        if keeps_names or column.n_levels == 2:
            qubits += level_names(name, column)
        elif not column.is_label:
            cut = bins.edge[pieces][np.argmax(leaf == split)]
            qubits.append(f"{name} > {np.floor(cut) if column.kind == 'integer' else cut:.6g}")
        else:
            levels = np.array(column.levels, object)[bins.origin[pieces].astype(int)]
            down, up = (
                levels[(low <= leaf) & (leaf < split)],
                levels[(split <= leaf) & (leaf < high)],
            )
            qubits.append(_contrast(name, column, down.tolist(), up.tolist()))
    return qubits + [f"hidden{k}" for k in range(trees.size - len(qubits))]


def _contrast(name: str, column: Column, down: Sequence[Any], up: Sequence[Any]) -> str:
    if column.kind == "ordinal":
        return f"{name} > {down[-1]}"
    if len(down) + len(up) == column.n_levels and 1 in (len(down), len(up)):
        return f"{name} = {up[0]}" if len(up) == 1 else f"{name} ≠ {down[0]}"
    return f"{name} = {_some(up)} vs {_some(down)}"


def _some(levels: Sequence[Any]) -> str:
    if len(levels) > _MAX_LISTED_LEVELS:
        return f"{levels[0]}/{len(levels) - 1} more"
    return "/".join(map(str, levels))
