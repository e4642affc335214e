"""An output layer in which each column has its own distribution, given the parent.

A column is cut into the bins of `skhsn.columns.Grades`. An unordered one is a softmax. An ordered
one is a logistic variable read through fixed cuts, which lie where its training distribution puts
them, so that marginals start out right. The outputs are the ordered columns' locations, the other
columns' logits, and the ordered columns' log precisions.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.special import logit, ndtri

from skhsn._numerics import noise
from skhsn._storage import stored
from skhsn.columns import Coding, Grades, Summary
from skhsn.layers import mixed_kernels as kernels
from skhsn.layers import tuning
from skhsn.layers.base import Accuracy, Distribution, Layer, Place, Start, Statistic, Training
from skhsn.layers.network import Outputs
from skhsn.layers.weights import Weight

_LOGISTIC_SPREAD = 1.7  # the logistic distribution that is closest to a standard normal
_CHANCE = 4.0  # about three standard errors of a variance
_NO_WEIGHT = np.empty((0, 0))


@stored
class Mixed(Layer):
    """An output layer for text, categories, scales, counts and measurements together.

    Columns are independent given the layer above, so missing cells cost nothing, and that layer
    should be a Gaussian wide enough to carry their dependence.

    Parameters
    ----------
    size : int, default=None
        Number of columns, which it takes from the data.

    Examples
    --------
    >>> import pandas as pd
    >>> from skhsn import HSN
    >>> from skhsn.layers import Gaussian, Mixed
    >>> frame = pd.DataFrame({"pet": ["cat", "dog", "fish"] * 20, "walks": [0, 14, 0] * 20})
    >>> HSN([Gaussian(2), Mixed()], random_state=0).fit(frame).sample(3).shape
    (3, 2)
    """

    def __init__(self, size: int | None = None) -> None:
        self.size = size

    def learn_coding(self, columns: Summary) -> Coding:
        return Grades.learn(columns)

    def build(self, place: Place) -> Distribution:
        if not place.is_output:
            raise ValueError("Mixed models the columns of a table, so it must be the last layer.")
        return MixedColumns(place.coding)


class MixedColumns(Distribution):
    def __init__(self, grades: Grades) -> None:
        self.grades, self.n_ordered = grades, len(grades.ordered)
        outputs = Outputs.of(
            (grades.n_features, *tuning.MIXED_LOCATION_PRIOR, 0, 1),
            (self.n_ordered, *tuning.MIXED_SCALE_PRIOR, 0, 1),
        )
        has_scale = np.diff(grades.bins.starts)[grades.ordered] > 2
        outputs.rate[grades.n_features :] *= has_scale
        super().__init__(grades.size, outputs)
        self.declared = {"explained": Weight((grades.size,), rate=0)}

    @cached_property
    def layout(self) -> kernels.Layout:
        """Normal scores suit a column that the parent explains, and logits one that it does not."""
        grades, bounds = self.grades, self.grades.bounds()
        cuts = np.clip([logit(bounds), _LOGISTIC_SPREAD * ndtri(bounds)], -kernels.FAR, kernels.FAR)
        share = self.weights["explained"].repeat(np.diff(grades.bins.starts))
        lower, upper = (cuts[0] + share * (cuts[1] - cuts[0])).astype(np.float32)
        return grades.ordered, grades.unordered, grades.bins.starts, lower, upper

    def initialise(self, start: Start) -> tuple[np.ndarray, np.ndarray]:
        grades, n = self.grades, self.n_ordered
        # A coarse column's scores follow its hidden variable only as far as they vary.
        variance = np.maximum(grades.score_variance(), 0.1)
        explained = (start.explained[:, :n] ** 2).sum(axis=0) / variance**2
        unexplained = np.maximum(1 - explained, tuning.LEAST_UNEXPLAINED)
        # Below an observed z0 the rows are what a regression leaves, which can be trusted. Of a
        # constant column nothing is left, and nothing is explained either.
        left = start.rows[:, :n].var(axis=0) / np.maximum(grades.score_variance(), 1e-12)
        if len(start.explained):  # with no regression, a few rows often vary less by chance
            left *= 1 + _CHANCE / len(start.rows) ** 0.5
        unexplained = np.clip(np.where(left > 1e-9, left, 1), 1e-3, unexplained)
        self.weights["explained"][grades.ordered] = np.sqrt(1 - unexplained)
        gain = np.maximum(explained / (1 - tuning.LEAST_UNEXPLAINED), 1) ** -0.5 / variance
        shares = grades.level_shares()
        gain = np.append(_LOGISTIC_SPREAD * gain, 1 / np.maximum(shares, 0.1) / grades.LEVEL_SCALE)
        raw = kernels.unsquashed(-np.log(unexplained) / 2)
        bias = np.concatenate([np.zeros(n), np.log(shares), raw])
        return bias, start.loadings * gain

    def log_prob(
        self, theta: np.ndarray, values: np.ndarray, seeds: np.ndarray, accuracy: Accuracy
    ) -> np.ndarray:
        out = np.empty((len(theta), values.shape[1]))
        kernels.evaluate(theta, np.ascontiguousarray(values), self.layout, _NO_WEIGHT, out)
        return out

    def gradient(
        self, theta: np.ndarray, values: np.ndarray, weight: np.ndarray, training: Training
    ) -> tuple[np.ndarray, None]:
        out, weight = np.zeros(theta.shape, theta.dtype), np.ascontiguousarray(weight, np.float64)
        kernels.evaluate(theta, np.ascontiguousarray(values), self.layout, weight, out)
        return out, None

    def sample(
        self,
        theta: np.ndarray,
        machine: np.ndarray,
        given: np.ndarray | None,
        seeds: np.ndarray,
        accuracy: Accuracy,
    ) -> np.ndarray:
        draws = np.full((len(seeds), self.size), -1 if given is None else given, np.int16)
        kernels.draw(theta, machine, self.layout, noise.uniforms(seeds, self.size), draws)
        return draws

    def expectation(
        self,
        theta: np.ndarray,
        values: np.ndarray,
        seeds: np.ndarray,
        accuracy: Accuracy,
        statistic: Statistic,
    ) -> np.ndarray:
        """Of the coding's own statistic, the only one that bin numbers have."""
        means = self.grades.bins.statistics
        out = np.zeros((len(theta), values.shape[1], means.shape[1]))
        sparse_rows = (means.indptr, means.indices, means.data)
        kernels.expect(theta, np.ascontiguousarray(values), self.layout, sparse_rows, out)
        return out

    def describe(self, theta: np.ndarray) -> dict[str, np.ndarray]:
        shape = (len(theta), 1)
        missing = np.full((1, 1, self.size), -1, np.int16)
        seeds, statistic = np.zeros(shape, np.uint64), self.grades.statistic
        return {"mean": self.expectation(theta, missing, seeds, Accuracy(), statistic)[:, 0]}

    def floats_per_machine(self) -> int:
        return len(self.outputs.rate)
