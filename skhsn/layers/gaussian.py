"""Gaussian layers.

The precision is A'A, with A = diag(exp(a)) (I + L) B lower triangular. B whitens the residuals that
the initial model leaves and then stays fixed, so a prior at a = L = 0 shrinks every machine towards
one sensible covariance. Diagonal and spherical layers have no L and keep A as a vector.
"""

from __future__ import annotations

from typing import Self

import numpy as np
from scipy.special import ndtri
from sklearn.utils import gen_batches

from skhsn._checks import check_option
from skhsn._numerics import noise
from skhsn._storage import stored
from skhsn.columns import Coding, Summary, Warps
from skhsn.layers import tuning
from skhsn.layers.base import Accuracy, Distribution, Layer, Place, Start, Statistic, Training
from skhsn.layers.mixed import Mixed
from skhsn.layers.network import Outputs
from skhsn.layers.weights import Weight

HALF_LOG_2PI = 0.5 * np.log(2 * np.pi)
MAX_FULL_SIZE = 256
_N_FOLDS, _SHRINKAGES = 5, np.array([1, 0.9, 0.75, 0.55, 0.35, 0.2, 0.1, 0.03, 0.01, 0])
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(9)


@stored
class Gaussian(Layer):
    """A layer of real units. At the top of a stack it is a standard normal.

    As the output it sees each column through a monotone warp that makes it roughly normal. A table
    with discrete columns or point masses gets a `Mixed` output in its place.

    Parameters
    ----------
    size : int, default=None
        Number of units. The last layer takes its size from the data.
    covariance_type : {"diag", "spherical", "full", "auto"}, default="diag"
        "auto" is full up to 64 units and diagonal beyond. "full" takes up to 256. An output
        layer is spherical in units of each column's standard deviation.

    Examples
    --------
    >>> from skhsn.layers import Gaussian
    >>> Gaussian(2)
    Gaussian(size=2)
    """

    def __init__(self, size: int | None = None, covariance_type: str = "diag") -> None:
        self.size = size
        self.covariance_type = covariance_type

    def suit(self, columns: Summary) -> Layer:
        self._check_covariance_type()
        return self if columns.is_continuous() else Mixed(self.size)

    def learn_coding(self, columns: Summary) -> Coding:
        return Warps.learn(columns)

    def _check_covariance_type(self) -> str:
        options = ("diag", "spherical", "full", "auto")
        return check_option(self.covariance_type, "covariance_type", options)

    def resolve(self, size: int, place: Place) -> Self:
        kind = self._check_covariance_type()
        if kind == "auto":
            kind = "full" if size <= tuning.MAX_AUTO_FULL_SIZE else "diag"
        if kind == "full" and size > MAX_FULL_SIZE:
            raise ValueError(
                f'covariance_type="full" takes at most {MAX_FULL_SIZE} units, got {size}. '
                'Use "diag".'
            )
        return super().resolve(size, place).set_params(covariance_type=kind)

    def build(self, place: Place) -> Distribution:
        assert self.size is not None
        if not place.has_parent and not place.is_output:
            return StandardNormal(self.size)
        if self.covariance_type == "full":
            return FullGaussian(self.size)
        return DiagonalGaussian(self.size, 1 if self.covariance_type == "spherical" else self.size)


class _Normal(Distribution):
    def conditional(self, theta: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each unit's mean and standard deviation given the known ones, both (M, V, size)."""
        raise NotImplementedError

    def mean(
        self, theta: np.ndarray, values: np.ndarray, seeds: np.ndarray, accuracy: Accuracy
    ) -> np.ndarray:
        return self.conditional(theta, values)[0]

    def expectation(
        self,
        theta: np.ndarray,
        values: np.ndarray,
        seeds: np.ndarray,
        accuracy: Accuracy,
        statistic: Statistic,
    ) -> np.ndarray:
        """By Gauss-Hermite quadrature, as each statistic of a coding concerns one unit."""
        mean, std = self.conditional(theta, values)
        terms = zip(_NODES, _NODE_WEIGHTS / _NODE_WEIGHTS.sum(), strict=True)
        return sum((weight * statistic(mean + node * std) for node, weight in terms), np.zeros(1))


class DiagonalGaussian(_Normal):
    def __init__(self, size: int, n_scales: int) -> None:
        groups = (size, *tuning.MEAN_PRIOR, 0, 1), (n_scales, *tuning.SCALE_PRIOR, 0, 1)
        super().__init__(size, Outputs.of(*groups))
        self.declared = {"whitening": Weight((n_scales,), rate=0)}

    def initialise(self, start: Start) -> tuple[np.ndarray, np.ndarray]:
        variance, whitening = _residual_variance(start), self.weights["whitening"]
        whitening[:] = (variance if whitening.size > 1 else variance.mean()) ** -0.5
        return np.concatenate([start.mean, np.zeros(whitening.size)]), start.loadings

    def _parts(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The means and the inverse standard deviations, each (M, 1, size)."""
        mean = theta[:, None, : self.size]
        factor = np.exp(_bounded(theta[:, None, self.size :])) * self.weights["whitening"]
        return mean, np.broadcast_to(factor, mean.shape)

    def log_prob(
        self, theta: np.ndarray, values: np.ndarray, seeds: np.ndarray, accuracy: Accuracy
    ) -> np.ndarray:
        mean, factor = self._parts(theta)
        if accuracy.blur:
            factor = factor / np.sqrt(1 + (accuracy.blur * factor) ** 2)
        if len(values) < len(mean):  # every machine meets every value, so expand the square
            mean, precision = mean[:, 0], factor[:, 0] ** 2
            peak = np.log(factor[:, 0]) - HALF_LOG_2PI - 0.5 * precision * mean**2
            return np.hstack([peak, precision * mean, -0.5 * precision]) @ _powers(values[0]).T
        terms = np.log(factor) - HALF_LOG_2PI - 0.5 * ((values - mean) * factor) ** 2
        return terms.sum(axis=2, where=~np.isnan(values))

    def gradient(
        self, theta: np.ndarray, values: np.ndarray, weight: np.ndarray, training: Training
    ) -> tuple[np.ndarray, np.ndarray]:
        mean, factor = self._parts(theta)
        if len(values) < len(mean):
            mean, precision, powers = mean[:, 0], factor[:, 0] ** 2, _powers(values[0])
            count, first, second = np.hsplit(weight @ powers, 3)
            d_mean = precision * (first - count * mean)
            d_scale = count - precision * (second - 2 * mean * first + count * mean**2)
            d_values = weight.T @ (precision * mean) - values * (weight.T @ precision)
        else:
            missing = np.isnan(values)
            whitened = np.where(missing, 0, (values - mean) * factor)
            d_values = -weight[..., None] * whitened * factor
            d_mean, d_scale = (
                -d_values.sum(axis=1),
                (weight[:, None] @ (~missing - whitened**2))[:, 0],
            )
        raw = theta[:, self.size :]
        if raw.shape[1] < self.size:
            d_scale = d_scale.sum(axis=1, keepdims=True)
        return np.concatenate([d_mean, d_scale * _slope(raw)], axis=1), d_values

    def sample(
        self,
        theta: np.ndarray,
        machine: np.ndarray,
        given: np.ndarray | None,
        seeds: np.ndarray,
        accuracy: Accuracy,
    ) -> np.ndarray:
        mean, factor = self._parts(theta)
        draws = mean[machine, 0] + ndtri(noise.uniforms(seeds, self.size)) / factor[machine, 0]
        return draws if given is None else np.where(np.isnan(given), draws, given)

    def conditional(self, theta: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (mean, factor), missing = self._parts(theta), np.isnan(values)
        return np.where(missing, mean, values), missing / factor

    def describe(self, theta: np.ndarray) -> dict[str, np.ndarray]:
        mean, factor = self._parts(theta)
        return {"mean": mean[:, 0], "covariance": factor[:, 0] ** -2}

    def present(self, parameters: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return parameters | {"covariance": parameters["covariance"][..., None] * np.eye(self.size)}


class StandardNormal(DiagonalGaussian):
    def __init__(self, size: int) -> None:
        Distribution.__init__(self, size, Outputs.of())
        self.parts = np.zeros((1, 1, size)), np.ones((1, 1, size))

    def initialise(self, start: Start) -> tuple[np.ndarray, np.ndarray]:
        return np.empty(0), np.empty((0, 0))

    def _parts(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.parts

    def gradient(
        self, theta: np.ndarray, values: np.ndarray, weight: np.ndarray, training: Training
    ) -> tuple[np.ndarray, np.ndarray]:
        return theta, -weight[..., None] * values


class FullGaussian(_Normal):
    def __init__(self, size: int) -> None:
        self.below = np.tril_indices(size, -1)
        n_below, rate = len(self.below[0]), min(1, (8 / size) ** 0.5)
        self.shares_off_diagonal = size > tuning.MAX_CONDITIONAL_SIZE
        groups = [(size, *tuning.FULL_MEAN_PRIOR, 0, 1), (size, *tuning.SCALE_PRIOR, 0, 1)]
        groups.append(
            (0 if self.shares_off_diagonal else n_below, *tuning.OFF_DIAGONAL_PRIOR, 0, rate)
        )
        super().__init__(size, Outputs.of(*groups))
        self.declared = {"whitening": Weight((size, size), rate=0)}
        if self.shares_off_diagonal:
            self.declared["off_diagonal"] = Weight(
                (n_below,), tuning.OFF_DIAGONAL_PRIOR[1] * size / 8, rate=rate / 4
            )

    def initialise(self, start: Start) -> tuple[np.ndarray, np.ndarray]:
        root = np.linalg.cholesky(_residual_covariance(start))
        self.weights["whitening"][:] = np.tril(np.linalg.inv(root))
        return np.pad(start.mean, (0, len(self.outputs.rate) - self.size)), start.loadings

    def _factor(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A, of shape (M, size, size), and exp(a)."""
        n = self.size
        off_diagonal = (
            self.weights["off_diagonal"][None] if self.shares_off_diagonal else theta[:, 2 * n :]
        )
        unit = np.tile(np.eye(n), (len(off_diagonal), 1, 1))
        unit[:, *self.below] = off_diagonal
        scale = np.exp(_bounded(theta[:, n : 2 * n, None]))
        return scale * (unit @ self.weights["whitening"]), scale

    def log_prob(
        self, theta: np.ndarray, values: np.ndarray, seeds: np.ndarray, accuracy: Accuracy
    ) -> np.ndarray:
        factor, _ = self._factor(theta)
        if accuracy.blur:
            widened = np.eye(self.size) + accuracy.blur**2 * factor @ factor.mT
            factor = np.linalg.solve(np.linalg.cholesky(widened), factor)
        residual = values - theta[:, None, : self.size]
        log_volume = complete(factor, residual)
        whitened = residual @ factor.mT
        log_peak = (np.log(factor.diagonal(0, 1, 2)) - HALF_LOG_2PI).sum(axis=1, keepdims=True)
        return log_peak + log_volume - 0.5 * np.einsum("mvi,mvi->mv", whitened, whitened)

    def gradient(
        self, theta: np.ndarray, values: np.ndarray, weight: np.ndarray, training: Training
    ) -> tuple[np.ndarray, np.ndarray]:
        n = self.size
        factor, scale = self._factor(theta)
        residual, scatter = values - theta[:, None, :n], np.zeros(factor.shape)
        complete(factor, residual, weight, scatter)
        weighted = weight[..., None] * residual
        scatter += weighted.mT @ residual
        d_mean, d_factor = weighted @ (factor.mT @ factor), -factor @ scatter
        d_scale = weight.sum(axis=1, keepdims=True) + (d_factor * factor).sum(axis=2)
        parts = [d_mean.sum(axis=1), d_scale * _slope(theta[:, n : 2 * n])]
        d_unit, whitening = scale * d_factor, self.weights["whitening"]
        if self.shares_off_diagonal:
            self.gradients["off_diagonal"][:] = (d_unit.sum(axis=0) @ whitening.T)[self.below]
        else:
            parts.append((d_unit @ whitening.T)[:, *self.below])
        return np.concatenate(parts, axis=1), -d_mean

    def sample(
        self,
        theta: np.ndarray,
        machine: np.ndarray,
        given: np.ndarray | None,
        seeds: np.ndarray,
        accuracy: Accuracy,
    ) -> np.ndarray:
        factor, _ = self._factor(theta)
        white = ndtri(noise.uniforms(seeds, self.size))[..., None]
        draws = theta[machine, : self.size] + (np.linalg.inv(factor)[machine] @ white)[..., 0]
        if given is not None:  # a draw, moved by the regression on its error, is a conditional draw
            error = given - draws
            complete(factor[machine], error[:, None])
            draws += error
        return draws

    def conditional(self, theta: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = theta[:, None, : self.size]
        residual = values - mean
        variance = np.zeros(residual.shape)
        complete(self._factor(theta)[0], residual, variance=variance)
        return mean + residual, np.sqrt(variance)

    def describe(self, theta: np.ndarray) -> dict[str, np.ndarray]:
        root = np.linalg.inv(self._factor(theta)[0])
        return {"mean": theta[:, : self.size], "covariance": root @ root.mT}

    def floats_per_machine(self) -> int:
        return self.size**2


def complete(
    factor: np.ndarray,
    residual: np.ndarray,
    weight: np.ndarray | None = None,
    scatter: np.ndarray | None = None,
    variance: np.ndarray | None = None,
) -> np.ndarray:
    """Set the NaN in `residual` (M, V, n) to its conditional mean, and return the log of the volume
    that it spans. With `weight`, add the weighted conditional covariances to `scatter`.
    Write the conditional variances to `variance`."""
    missing = np.isnan(residual)
    n_missing, log_volume = missing.sum(axis=2), np.zeros(residual.shape[:2])
    if not n_missing.any():
        return log_volume
    residual[missing] = 0
    precision = factor.mT @ factor
    slope = residual @ precision
    for count in np.unique(n_missing[n_missing > 0]):
        pairs = np.nonzero(n_missing == count)
        for batch in gen_batches(len(pairs[0]), max(1, 2**19 // int(count) ** 2)):
            machine, value = pairs[0][batch], pairs[1][batch]
            columns = np.nonzero(missing[machine, value])[1].reshape(-1, count)
            cells = (machine[:, None], value[:, None], columns)
            block = (machine[:, None, None], columns[:, :, None], columns[:, None, :])
            covariance = np.linalg.inv(precision[block])
            residual[cells] = -(covariance @ slope[cells][..., None])[..., 0]
            log_volume[machine, value] = count * HALF_LOG_2PI + np.linalg.slogdet(covariance)[1] / 2
            if variance is not None:
                variance[cells] = covariance.diagonal(0, 1, 2)
            if weight is not None and scatter is not None:
                np.add.at(scatter, block, weight[machine, value, None, None] * covariance)
    return log_volume


def _residual_variance(start: Start) -> np.ndarray:
    """Shrunk towards the columns' average, as far as their differences could be chance."""
    variance = (start.rows**2).mean(axis=0) - (start.explained**2).sum(axis=0)
    logs, noise = np.log(np.maximum(variance, 0) + tuning.RIDGE), 2 / max(len(start.rows), 20)
    shrinkage = min(1, noise * max(len(logs) - 3, 0) / len(logs) / max(logs.var(), 1e-9))
    return np.exp(logs + shrinkage * (logs.mean() - logs) + noise)


def _residual_covariance(start: Start) -> np.ndarray:
    """Shrunk towards its diagonal by the amount that cross-validation prefers."""
    rows, common = start.rows, start.explained.T @ start.explained
    diagonal, scores = np.diag(_residual_variance(start)), np.zeros(len(_SHRINKAGES))

    def candidates(rows: np.ndarray) -> np.ndarray:
        spread, axes = np.linalg.eigh(rows.T @ rows / len(rows) - common)
        residual = (axes * (spread.clip(0) + tuning.RIDGE)) @ axes.T
        return residual + _SHRINKAGES[:, None, None] * (diagonal - residual)

    for fold in range(_N_FOLDS if len(rows) >= _N_FOLDS else 0):
        is_held_out = np.arange(len(rows)) % _N_FOLDS == fold
        covariance, held_out = candidates(rows[~is_held_out]) + common, rows[is_held_out]
        scores -= len(held_out) * np.linalg.slogdet(covariance)[1]
        scores -= np.trace(np.linalg.solve(covariance, held_out.T @ held_out), axis1=1, axis2=2)
    return candidates(rows)[scores.argmax()]


def _powers(values: np.ndarray) -> np.ndarray:
    """1, x and x^2 side by side, each 0 where x is missing."""
    known = ~np.isnan(values)
    values = np.where(known, values, 0)
    return np.hstack([known, values, values**2])


def _bounded(raw: np.ndarray) -> np.ndarray:
    return tuning.MAX_LOG_SCALE * np.tanh(raw / tuning.MAX_LOG_SCALE)


def _slope(raw: np.ndarray) -> np.ndarray:
    return 1 - np.tanh(raw / tuning.MAX_LOG_SCALE) ** 2
