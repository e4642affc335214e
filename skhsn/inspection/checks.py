"""Checks on a model as a whole: the accuracy of its likelihood, and the look of its samples."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Bunch

from skhsn._checks import Seed, check_count, make_rng
from skhsn.estimators.base import Inside
from skhsn.estimators.conditional import ConditionalHSN
from skhsn.inspection.access import fitted_model
from skhsn.inspection.names import unit_names


def likelihood_bounds(
    model: Any, X: ArrayLike, y: ArrayLike | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The conservative and the optimistic estimate of each row's log-likelihood.

    They differ in how a wide Boltzmann layer is normalised: by annealing in reverse, which errs
    low, or forwards, which errs high. If their means are far apart, raise the model's
    `score_effort`; that needs no refit. They are equal where nothing is annealed.

    Both are noisy, so a single row's may cross. Both use the same samples of the latent layers, so
    the gap does not show the error of having too few of those.

    Parameters
    ----------
    model : fitted estimator
        Any of the models.
    X : array-like of shape (n_samples, n_features)
        Rows to score.
    y : array-like, default=None
        Targets of a `ConditionalHSN`, which needs them. Other models ignore it.

    Returns
    -------
    conservative : ndarray of shape (n_samples,)
        What `log_likelihood` gives, in nats.
    optimistic : ndarray of shape (n_samples,)
        The forward estimate. Do not report it as a score.

    Examples
    --------
    >>> from skhsn import QBM
    >>> from skhsn.datasets import make_prototypes
    >>> from skhsn.inspection import likelihood_bounds
    >>> X = make_prototypes(100, n_features=24, random_state=0)
    >>> conservative, optimistic = likelihood_bounds(QBM(random_state=0).fit(X), X)
    >>> bool(optimistic.mean() - conservative.mean() < 0.5)
    True
    """
    model, X = fitted_model(model, X)
    inside = Inside(model)
    coded = inside.code(X, y)
    return inside.log_likelihood(coded, False), inside.log_likelihood(coded, True)


def sample_statistics(
    model: Any,
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    n_samples: int = 2000,
    random_state: Seed = None,
) -> Bunch:
    """The means and covariances of a table, beside those of the model's samples.

    Both are in the model's own coding: spins of +-1, or normal scores and indicators of levels.

    Parameters
    ----------
    model : fitted estimator
        Any of the models.
    X : array-like of shape (n_rows, n_features)
        Rows, best ones that were held out. Each statistic skips the rows that miss its cells, and
        is NaN if they all do.
    y : array-like, default=None
        Targets of a `ConditionalHSN`, whose statistics are then taken. Other models ignore it.
    n_samples : int, default=2000
        Rows to draw. A conditional model draws equally often for each row of `X`, at least once.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the draws.

    Returns
    -------
    Bunch
        names : ndarray of shape (n_columns,)
            The columns.
        data, samples : Bunch
            Each has a ``mean`` of shape (n_columns,) and a ``covariance`` of shape
            (n_columns, n_columns).

    Examples
    --------
    >>> from skhsn import QBMp
    >>> from skhsn.datasets import make_prototypes
    >>> from skhsn.inspection import sample_statistics
    >>> X = make_prototypes(100, random_state=0)
    >>> found = sample_statistics(QBMp(random_state=0).fit(X), X, random_state=0)
    >>> bool(abs(found.data.mean - found.samples.mean).max() < 0.3)
    True
    """
    check_count(n_samples, "n_samples")
    model, X = fitted_model(model, X)
    inside, rng = Inside(model), make_rng(random_state)
    data, coding = inside.code(X, y).rows.values, model.coding_
    if isinstance(model, ConditionalHSN):
        draws = [model.sample(X, rng) for _ in range(-(-n_samples // len(data)))]
        samples = np.vstack([inside.code(X, targets).rows.values for targets in draws])
    else:
        samples = inside.code_outputs(model.sample(n_samples, rng)).values
    shown = coding.feature_columns >= 0
    return Bunch(
        names=unit_names(model, len(model.architecture_["layers"]) - 1)[shown],
        data=_moments(coding.features(data)[:, shown]),
        samples=_moments(coding.features(samples)[:, shown]),
    )


def _moments(features: np.ndarray) -> Bunch:
    observed, values = 1.0 - np.isnan(features), np.nan_to_num(features)
    with np.errstate(invalid="ignore"):
        counts = observed.T @ observed
        means = values.T @ observed / counts  # [i, j]: of column i, in the rows that also have j
        covariance = values.T @ values / counts - means * means.T
    return Bunch(mean=means.diagonal().copy(), covariance=covariance)
