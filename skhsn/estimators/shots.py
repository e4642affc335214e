"""Shots in the Z and the X basis, as moments with their sampling noise."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag
from sklearn.utils import gen_batches

from skhsn.columns import Schema, Table
from skhsn.columns.cells import listing
from skhsn.estimators.rows import merge_rows
from skhsn.ising import Graph
from skhsn.ising.response import Coordinates
from skhsn.layers.stack import Stack

_CLEAR = 4.0  # standard errors; fewer, and noise would sometimes pass for a finding
_CELLS_PER_BLOCK = 2**21


class Shots(NamedTuple):
    """Distinct rows of spins, with 0 for missing, and how many observations each stands for."""

    spins: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, spins: np.ndarray, weight: np.ndarray | None = None) -> Shots:
        spins, count = merge_rows(spins, as_counts(weight, len(spins)))
        kept = (count > 0) & spins.any(axis=1)
        return cls(spins[kept], count[kept])

    def moments(self, graph: Graph | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The mean of each spin and of each edge's product, and the shots that hold each."""
        sums = np.zeros((2, self.spins.shape[1] + (graph.n_edges if graph else 0)))
        for products, count in self._products(graph):
            sums += count @ products, count @ np.abs(products)
        return sums[0] / np.maximum(sums[1], 1e-300), sums[1]

    def covariance(self, graph: Graph | None = None) -> np.ndarray:
        """Of those means, over repeats of the experiment."""
        mean, n_shots = self.moments(graph)
        total = np.zeros((len(mean), len(mean)))
        for products, count in self._products(graph):
            influence = (products - mean * np.abs(products)) * np.sqrt(count)[:, None]
            total += influence.T @ influence
        return total / np.maximum(np.outer(n_shots, n_shots), 1e-300)

    def _products(self, graph: Graph | None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        width = self.spins.shape[1] + (graph.n_edges if graph else 0)
        for rows in gen_batches(max(1, len(self.weight)), 1 + _CELLS_PER_BLOCK // width):
            spins = self.spins[rows]
            pairs = spins[:, graph.first] * spins[:, graph.second] if graph else spins[:, :0]
            yield np.hstack([spins, pairs], dtype=np.float64), self.weight[rows]


class TwoBases:
    """What shots in both bases say of a machine's moments. Each moment uses the shots that have it.

    A transverse field of either sign gives the same Z shots, so qubits whose mean X is clearly
    negative are `turned` by half a turn about Z, which makes their gamma positive.
    """

    def __init__(self, z: Shots, x: Shots, coordinates: Coordinates, names: list[str]) -> None:
        self.z, self.coordinates, graph = z, coordinates, coordinates.machine.graph
        (classical, n_classical), (x_mean, n_x) = z.moments(graph), x.moments()
        pairs = [(names[i], names[j]) for i, j in zip(graph.first, graph.second, strict=True)]
        if absent := [name for name, n in zip(names, n_x, strict=True) if not n]:
            raise ValueError(f"X_transverse has no value in these columns: {listing(absent)}.")
        if unseen := [key for key, n in zip([*names, *pairs], n_classical, strict=True) if not n]:
            raise ValueError(
                f"No row of X holds {listing(unseen)}, so there is no moment to match. Leave such "
                "pairs out of connectivity."
            )
        z_mean, n_z = classical[: len(names)], n_classical[: len(names)]
        excess = (np.hypot(z_mean, x_mean) - 1) * np.sqrt(np.minimum(n_z, n_x))
        if impossible := [name for name, e in zip(names, excess, strict=True) if e > _CLEAR]:
            raise ValueError(
                f"No quantum state gives these shots: for {listing(impossible)}, the squares of "
                "the means in X and X_transverse add up to more than 1. Both must measure the "
                "same state, one in the Z basis and one in the X basis."
            )
        usual = -1 if x_mean @ n_x < -_CLEAR * np.sqrt(n_x.sum()) else 1
        signs = np.where(usual * x_mean * np.sqrt(n_x) < -_CLEAR, -usual, usual)
        self.turned = [name for name, sign in zip(names, signs, strict=True) if sign < 0]
        self.x = x._replace(spins=x.spins * signs.astype(np.int8))
        self.z_mean, self.x_mean = z_mean, x_mean * signs
        self.moments = coordinates.fold(z_mean, classical[len(names) :], self.x_mean)
        self.n_shots = np.append(n_classical, n_x if coordinates.n_gammas > 1 else n_x.mean())

    def covariance(self) -> np.ndarray:
        """Of `moments`. The two bases are measured in separate shots."""
        of_x = self.x.covariance()
        of_x = of_x.sum(keepdims=True) if self.coordinates.n_gammas == 1 else of_x
        return block_diag(self.z.covariance(self.coordinates.machine.graph), of_x)


def coordinates_of(stack: Stack) -> Coordinates:
    """Of a stack that is one Boltzmann machine."""
    layer: Any = stack.output
    theta = stack.decoders[0].forward(np.empty((1, 0)))[0]
    return Coordinates(layer.ising(theta), layer.n_local - layer.size)


def as_counts(weight: np.ndarray | None, n_rows: int) -> np.ndarray:
    """Whole weights are counts. Others are scaled to sum to Kish's effective number of rows."""
    if weight is None:
        return np.ones(n_rows)
    weight = weight.astype(np.float64)
    if not (weight % 1).any():
        return weight
    weight /= weight.max()
    return weight * weight.sum() / (weight @ weight)


def check_qubit_columns(schema: Schema, is_cut: bool) -> None:
    """Every column must be one qubit. With `is_cut`, a threshold makes it so."""
    others = [
        c.name for c in schema.columns if c.constant is not None or not (is_cut or c.n_levels == 2)
    ]
    if others:
        raise ValueError(
            f"With X_transverse, each column of X must hold a qubit's two outcomes, and "
            f"{listing(others)} do not. Drop them, or give binarize= the threshold between the two."
        )


def transverse_numbers(schema: Schema, table: Table) -> np.ndarray:
    """The numbers of X-basis shots, which must be written as the Z-basis ones were."""
    try:
        return np.vstack([block for _, block, _ in schema.blocks(table, strict=True)])
    except ValueError as error:
        finding = str(error).partition(". ")[0].removesuffix(".")
        raise ValueError(
            f"X_transverse must hold the same two values as X, with the higher one for X = +1. "
            f"{finding}."
        ) from None
