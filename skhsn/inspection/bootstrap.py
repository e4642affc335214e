"""How much the transverse fields would differ on another sample of rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import Bunch, _safe_indexing
from sklearn.utils.parallel import Parallel, delayed

from skhsn._checks import Seed, check_count, make_rng
from skhsn.estimators.base import Inside
from skhsn.estimators.settings import make_sampler
from skhsn.inspection.access import fitted_model, targets
from skhsn.inspection.hamiltonians import transverse_fields
from skhsn.samplers import Sampler


def bootstrap_transverse_fields(
    model: Any,
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    layer: int | None = None,
    n_refits: int = 20,
    sampler: str | Sampler | None = None,
    n_jobs: int | None = None,
    random_state: Seed = None,
) -> Bunch:
    """Each qubit's gamma, beside its initial value and its spread over bootstrap refits.

    Each refit has its own seed, trains on rows drawn with replacement, and validates on the rows
    that were not drawn, so no copy of a training row decides when it stops. All keep the model's
    coding of the columns, so that they have the same qubits.

    The spread is not a confidence interval. Where the data say little, the initial value and the
    priors put every refit in the same place, whatever the truth: refit from another ``gamma=`` to
    tell. Latent qubits may swap roles between refits, which widens their intervals.

    Parameters
    ----------
    model : fitted estimator
        A model with a quantum layer. It is left as it is. Of a pipeline, only the last step is
        refitted.
    X : array-like of shape (n_samples, n_features)
        The training rows, which all count equally.
    y : array-like, default=None
        The training targets of a `ConditionalHSN`, or labels under `label_weight`.
    layer : int, default=None
        A position in `layer_parameters`. None is the last quantum layer.
    n_refits : int, default=20
        At least 2. Each takes about as long as the model's own fit.
    sampler : str or Sampler, default=None
        The sampler of the refits. None takes the model's own, but refuses one that could use a
        QPU: name it here to spend its whole budget on each refit, or name ``"trotter"``.
    n_jobs : int, default=None
        Refits to run in parallel, through joblib. Results do not depend on it.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the resampling and the refits.

    Returns
    -------
    Bunch
        What `transverse_fields` gives for `model`, and:

        refits : ndarray of shape (n_refits, n_qubits)
            Each refit's gamma, averaged over the rows of `X`.
        interval : ndarray of shape (2, n_qubits)
            Their 5th and 95th percentiles.

    Examples
    --------
    >>> from skhsn import QBM
    >>> from skhsn.datasets import make_prototypes
    >>> from skhsn.inspection import bootstrap_transverse_fields
    >>> X = make_prototypes(100, random_state=0)
    >>> model = QBM(gamma=0.5, random_state=0).fit(X)
    >>> fields = bootstrap_transverse_fields(model, X, n_refits=5, random_state=0)
    >>> fields.initial, fields.interval.shape
    (0.5, (2, 8))
    """
    check_count(n_refits, "n_refits", low=2)
    model, X = fitted_model(model, X)
    if sampler is None and _may_use_qpu(model):
        raise ValueError(
            f"This model's sampler may use a QPU, and {n_refits} refits would each spend its "
            'budget again. Pass sampler="trotter" to refit locally, or sampler=model.sampler.'
        )
    needs_y = bool(targets(model, y)) or vars(model).get("label_weight", 0) > 0
    if needs_y and y is None:
        raise ValueError(f"Refitting this {type(model).__name__} needs y.")
    if getattr(model, "n_transverse_shots_", 0):
        raise ValueError(
            "This QBM was fitted with X_transverse, which these refits would lack. Use "
            "standard_errors(model, X, X_transverse), or give the Display X_transverse."
        )
    fields = transverse_fields(model, X, y, layer=layer)
    if (n_rows := len(fields.gamma)) < 2:
        raise ValueError("A bootstrap needs at least 2 rows.")
    changes = {"verbose": False, "sampler": model.sampler if sampler is None else sampler}
    data = _by_rows(X), _by_rows(y) if needs_y else None
    seeds = make_rng(random_state).integers(2**31, size=n_refits).tolist()
    refits = Parallel(n_jobs)(
        delayed(_refit)(model, changes, data, n_rows, fields.layer, seed) for seed in seeds
    )
    return Bunch(**fields, refits=np.array(refits), interval=np.percentile(refits, [5, 95], axis=0))


def _may_use_qpu(model: Any) -> bool:
    """Any dimod sampler might hide a QPU, so only the annealer known to be local passes."""
    annealer = getattr(make_sampler(model), "annealer", None)
    return annealer is not None and annealer != "neal"


def _by_rows(table: Any) -> Any:
    return table.tocsr() if sparse.issparse(table) else table


def _refit(
    model: Any, changes: dict[str, Any], data: tuple[Any, Any], n_rows: int, layer: int, seed: int
) -> np.ndarray:
    rng, left_out = np.random.default_rng(seed), np.empty(0)
    while not len(left_out):  # a tiny table may be drawn whole
        drawn = rng.integers(n_rows, size=n_rows)
        left_out = np.setdiff1d(np.arange(n_rows), drawn)
    X, y = data
    train, held_out = (
        (_safe_indexing(X, rows), None if y is None else _safe_indexing(y, rows))
        for rows in (drawn, left_out)
    )
    twin = Inside(model).refit(train, held_out, random_state=int(rng.integers(2**31)), **changes)
    return transverse_fields(twin, *data, layer=layer).gamma.mean(axis=0)
