"""Scores for density models."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array, gen_batches, get_tags
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.validation import check_is_fitted

from skhsn._checks import check_number, check_weight
from skhsn.estimators.rows import distinct_rows, merge_rows

__all__ = ["abc_log_likelihood", "log_likelihood_scorer"]

_BLOCK_CELLS = 2**20


def abc_log_likelihood(X: ArrayLike, samples: ArrayLike, delta: float = 2) -> np.ndarray:
    """Log of the share of `samples` within Hamming distance `delta` of each row.

    This is the paper's plain count (Eq. 24), for samples from any model. It is noisy, and on wide
    data mostly ``-inf``; the estimators' `score_samples` estimates the same quantity smoothly.
    Above ``delta=0`` it is not a proper score: a model sharper than the truth can beat the truth.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
        Binary rows in any coding. A NaN matches either value.
    samples : array-like of shape (n_samples, n_features)
        Draws from the model, in the same coding.
    delta : int, default=2
        The most columns in which a sample may differ from the row.

    Returns
    -------
    log_likelihood : ndarray of shape (n_rows,)
        In nats; ``-inf`` where no sample is near enough.

    Examples
    --------
    >>> import numpy as np
    >>> from skhsn.metrics import abc_log_likelihood
    >>> samples = [[0, 0, 0], [0, 0, 1], [0, 1, 1], [1, 1, 1]]
    >>> np.exp(abc_log_likelihood([[0, 0, 0], [0, 1, 1]], samples, delta=1))
    array([0.5 , 0.75])
    """
    check_number(delta, "delta")
    row_spins, sample_spins = _code_together(X, samples)
    rows, inverse = distinct_rows(row_spins)
    draws, counts = merge_rows(sample_spins, np.ones(len(sample_spins)))
    draws = draws.astype(np.float32)  # for BLAS; sums of spins stay exact

    hits = np.empty(len(rows))
    for block in gen_batches(len(rows), max(8, _BLOCK_CELLS // max(draws.shape))):
        n_observed = np.count_nonzero(rows[block], axis=1, keepdims=True)
        hits[block] = (rows[block] @ draws.T >= n_observed - 2.0 * delta) @ counts
    with np.errstate(divide="ignore"):
        return np.log(hits / len(sample_spins))[inverse]


def log_likelihood_scorer(
    estimator: Any, X: Any, y: Any = None, *, sample_weight: ArrayLike | None = None
) -> float:
    """Mean normalised log-likelihood: pass this function as ``scoring=``.

    Select models with it in preference to their `score`, whose ABC tolerance rewards a model for
    being too sharp.

    In a pipeline it is the likelihood of the rows that reach the last step. Do not use it to
    choose between preprocessing steps that change those rows' columns or units.

    Searches and cross-validation pass it their `sample_weight`, with or without metadata routing.
    Under routing, ``log_likelihood_scorer.set_score_request(sample_weight=...)`` returns a new
    scorer that declines the weights (False) or takes them under another name (a string).

    Parameters
    ----------
    estimator : fitted estimator
        A model with a `log_likelihood` method, inside any nesting of pipelines, refitted searches
        and :class:`~sklearn.frozen.FrozenEstimator`.
    X : array-like of shape (n_samples, n_features)
        Rows to score.
    y : array-like, default=None
        Targets of a conditional model. Other models ignore it.
    sample_weight : array-like of shape (n_samples,), default=None
        Weights for the mean.

    Returns
    -------
    score : float
        Nats per row. Higher is better.

    Examples
    --------
    >>> from sklearn.model_selection import cross_val_score
    >>> from skhsn import QBMp
    >>> from skhsn.datasets import make_prototypes
    >>> from skhsn.metrics import log_likelihood_scorer
    >>> X = make_prototypes(random_state=0)
    >>> cross_val_score(QBMp(random_state=0), X, scoring=log_likelihood_scorer, cv=2).shape
    (2,)
    """
    model, X = final_step(estimator, X)
    if not hasattr(model, "log_likelihood"):
        raise TypeError(f"{type(model).__name__} has no log_likelihood method to score with.")
    if not get_tags(model).target_tags.required:
        scores = model.log_likelihood(X)
    elif y is None:
        raise ValueError(f"{type(model).__name__} models y given X, so scoring it needs y.")
    else:
        scores = model.log_likelihood(X, y)
    return float(np.average(scores, weights=check_weight(sample_weight, len(scores))))


def _weight_request(alias: bool | str | None) -> MetadataRequest:
    request = MetadataRequest(owner="log_likelihood_scorer")
    request.score.add_request(param="sample_weight", alias=alias)
    return request


def _accepts_weights() -> bool:
    return True


def _with_request(*, sample_weight: bool | str | None) -> Any:
    """A new scorer, as the shared one must stay the same for its other users."""
    return _declare_weights(partial(log_likelihood_scorer), sample_weight)


def _declare_weights(scorer: Any, alias: bool | str | None) -> Any:
    """Give a function the methods by which scikit-learn asks a scorer about weights."""
    scorer.get_metadata_routing = partial(_weight_request, alias)
    scorer.set_score_request = _with_request
    scorer._accept_sample_weight = _accepts_weights  # asked of each scorer in a dict
    return scorer


_declare_weights(log_likelihood_scorer, True)


def final_step(estimator: Any, X: Any) -> tuple[Any, Any]:
    """The model inside any wrappers, and the rows as they reach it."""
    if isinstance(estimator, FrozenEstimator):
        return final_step(estimator.estimator, X)
    if isinstance(estimator, Pipeline):
        for _, step in estimator.steps[:-1]:
            if step not in (None, "passthrough"):
                X = step.transform(X)
        return final_step(estimator.steps[-1][1], X)
    if hasattr(estimator, "refit"):  # a search; scikit-learn has no public base class for them
        check_is_fitted(
            estimator, "best_estimator_", msg="Fit this %(name)s with refit=True first."
        )
        return final_step(estimator.best_estimator_, X)
    return estimator, X


def _code_together(X: Any, samples: Any) -> list[np.ndarray]:
    """Both tables as spins, after checking that they share their columns and two values in each."""
    names = [list(table.columns) for table in (X, samples) if hasattr(table, "columns")]
    if len(names) == 2 and names[0] != names[1]:
        raise ValueError("X and samples must have the same column names, in the same order.")
    X = check_array(X, ensure_all_finite="allow-nan", input_name="X")
    samples = check_array(samples, input_name="samples")
    if X.shape[1] != samples.shape[1]:
        raise ValueError(f"X has {X.shape[1]} columns, but samples has {samples.shape[1]}.")
    both = np.vstack([X, samples])
    low, high = np.nanmin(both, axis=0), np.nanmax(both, axis=0)
    not_binary = np.flatnonzero(((both > low) & (both < high)).any(axis=0))
    if len(not_binary):
        raise ValueError(
            f"Column {not_binary[0]} has more than two values across X and samples. "
            "Both must be binary, in the same coding."
        )
    spins = (both > low).astype(np.int8) - (both == low)  # 0 for NaN
    return np.split(np.ascontiguousarray(spins), [len(X)])
