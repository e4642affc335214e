"""What a fit says of a table's columns: which are linked, and which move with the embedding."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri
from sklearn.utils import Bunch

from skhsn._checks import check_count, check_weight
from skhsn.columns import Column, Trees
from skhsn.estimators.base import Inside
from skhsn.estimators.embedding import EmbeddingModel
from skhsn.estimators.kernel import evenly_spaced
from skhsn.estimators.shots import as_counts
from skhsn.inspection.access import fitted_model, targets
from skhsn.inspection.dependence import ising_couplings, normal_scores, partial_correlations
from skhsn.inspection.errors import standard_errors
from skhsn.inspection.names import level_names, own_columns, unit_names

_MAX_FEATURES = 2048
_MAX_NEIGHBOURS = 512  # of one spin, as time grows with the rows times the cube of this


def edges(
    model: Any,
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    X_transverse: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> Bunch:
    """Pairs of columns, ranked by the evidence that they depend on each other directly.

    An edge is what links two columns once all other columns, and any covariates or inputs, are
    held fixed. The model supplies the coding, the covariates and the pairs that its `connectivity`
    allows. The weights are estimated afresh from `X`, as the model's own (see `couplings`) are
    shrunk by its priors, and its latents take a share that the data do not determine.

    Where each column is one spin, a weight is the coupling of a classical Ising model, by
    pseudolikelihood. For any other output it is the partial correlation of normal scores.

    Parameters
    ----------
    model : fitted estimator
        Any of the models, with at most 2,048 columns and levels, or 512 neighbours of one spin.
    X : array-like of shape (n_samples, n_features)
        Independent rows, such as the training ones. Holes must not depend on the missing value.
    y : array-like, default=None
        Targets of a `ConditionalHSN`, which needs them. Other models ignore it.
    X_transverse : array-like of shape (n_shots, n_features), default=None
        For a `QBM` that was fitted to these shots, gives its own W with `standard_errors`.
    sample_weight : array-like of shape (n_samples,), default=None
        Whole numbers are counts of rows.

    Returns
    -------
    Bunch
        Arrays with an entry for each pair, so ``pandas.DataFrame(edges(model, X))`` is a table.

        first, second : ndarray of str
            The two columns.
        weight, standard_error : ndarray of float
            The weight plus or minus 1.96 errors is a 95% interval, so of the pairs that are not
            linked, one in twenty seems to be. The rank is by their ratio.
        first_term, second_term : ndarray of str
            What rises together if the weight is positive, such as ``"region = north"``. A label
            shows its most strongly linked level, and the error allows for that choice.
        kind : str
            ``"coupling"`` or ``"partial correlation"``.

    Examples
    --------
    >>> import numpy as np
    >>> from skhsn import VAE
    >>> from skhsn.inspection import edges
    >>> X = np.random.default_rng(0).normal(size=(500, 4))
    >>> X[:, 3] += X[:, 1]
    >>> found = edges(VAE(random_state=0).fit(X), X)
    >>> found.first[0], found.second[0], float(found.weight[0].round(1))
    ('x1', 'x3', 0.7)
    """
    errors = None
    if X_transverse is not None:
        errors = standard_errors(model, X, X_transverse, sample_weight=sample_weight)
    model, X = fitted_model(model, X)
    inside, (names, columns), coding = Inside(model), own_columns(model), model.coding_
    if len(names) < 2:
        raise ValueError("edges needs a model of at least two columns that vary.")
    of_spins = isinstance(coding, Trees) and coding.is_one_to_one
    if of_spins:
        terms, owner = unit_names(model, len(inside.stack.layers) - 1), np.arange(len(names))
    else:
        terms, owner = _terms(names, columns, splits_ordinals=False)
    if len(owner) > _MAX_FEATURES:
        raise ValueError(
            f"edges takes at most {_MAX_FEATURES} columns and levels, got {len(owner)}. Fit a "
            "model to fewer columns."
        )
    listed = _allowed_pairs(inside, len(names))
    if errors:
        weight, error = errors.estimates.W, errors.W
    else:
        weight, error = _estimate(inside, X, y, sample_weight, listed if of_spins else None, owner)
    i, j = np.nonzero(np.triu(listed[owner][:, owner]))
    n_tried = np.bincount(owner)
    error = error[i, j] * ndtri(0.025 / (n_tried[owner[i]] * n_tried[owner[j]])) / ndtri(0.025)
    order = np.argsort(-np.abs(weight[i, j]) / error, kind="stable")
    order = order[np.sort(np.unique((owner[i] * len(names) + owner[j])[order], True)[1])]
    i, j, column_names = i[order], j[order], np.array(names, object)
    return Bunch(
        first=column_names[owner[i]],
        second=column_names[owner[j]],
        weight=weight[i, j],
        standard_error=error[order],
        first_term=terms[i],
        second_term=terms[j],
        kind="coupling" if of_spins else "partial correlation",
    )


def loadings(model: Any, X: ArrayLike, *, max_rows: int = 32) -> Bunch:
    """How each column moves with each axis of z0, according to the model's decoders.

    A loading is the change in the column's expected value, in its standard deviations, as the axis
    moves by one of its own and the other axes stay. For a linear model with uncorrelated axes that
    is the correlation of the two, as in factor analysis. A column that rises at both ends of an
    axis has a small loading; `inverse_transform` shows such shapes.

    Parameters
    ----------
    model : fitted estimator
        A model with a latent z0.
    X : array-like of shape (n_samples, n_features)
        Rows, which set the standard deviations and the points at which slopes are taken.
    max_rows : int, default=32
        Average the slopes over this many points at most.

    Returns
    -------
    Bunch
        weight : ndarray of shape (n_terms, n_components)
            The loadings.
        names : ndarray of shape (n_terms,)
            A column, or a level such as ``"region = north"``, whose probability is then what
            moves. Covariates and constant columns are left out.
        columns : ndarray of shape (n_terms,)
            The column of each.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skhsn import VAE
    >>> from skhsn.inspection import loadings
    >>> X = load_iris(as_frame=True).data
    >>> found = loadings(VAE(1, random_state=0).fit(X), X)
    >>> found.names[abs(found.weight).argmin()]
    'sepal width (cm)'
    """
    check_count(max_rows, "max_rows")
    model, X = fitted_model(model, X)
    if not isinstance(model, EmbeddingModel) or len(model.architecture_["layers"]) < 2:
        raise ValueError(
            f"loadings follow a latent z0 through its decoder, and this {type(model).__name__} has "
            "none. For hidden qubits, see couplings."
        )
    inside, (names, columns) = Inside(model), own_columns(model)
    if not names:
        raise ValueError("loadings needs a model of at least one column that varies.")
    Z = np.asarray(model.transform(X), np.float64)
    if len(Z) < 2:
        raise ValueError("loadings needs at least 2 rows, to tell how far the columns vary.")
    spread, points = Z.std(axis=0), Z[np.lexsort(Z.T[::-1])]
    count = min(max_rows, len(Z))
    points = points[evenly_spaced(len(Z), count) + len(Z) // (2 * count)]
    limit = 1 if inside.stack.binary[0] else np.inf
    slopes = []
    for axis, step in enumerate(np.diag(spread)):
        ends = np.array([points - step, points + step]).clip(-limit, limit)
        low, high = np.split(inside.expected_at(ends.reshape(-1, len(step))), 2)
        slopes.append((high - low).sum(axis=0) / (np.diff(ends[..., axis], axis=0).sum() or np.inf))
    # Of two labels only the higher is shown.
    widths = [column.n_levels if column.is_label else 1 for column in columns]
    shown = np.concatenate([np.arange(width) >= (width == 2) for width in widths])
    terms, owner = _terms(names, columns, splits_ordinals=True)
    numbers = inside.numbers(X)
    cells = [
        _levels(x, c) if c.is_label else x[:, None] for x, c in zip(numbers.T, columns, strict=True)
    ]
    scale = np.ma.masked_invalid(np.hstack(cells)).std(axis=0).filled(0)
    weight = np.array(slopes).T[shown] * spread / np.where(scale, scale, np.inf)[:, None]
    return Bunch(weight=weight, names=terms, columns=np.array(names, object)[owner])


def _estimate(
    inside: Inside, X: Any, y: Any, weight: Any, linked: np.ndarray | None, owner: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Couplings among the `linked` spins, or without those, partial correlations."""
    model: Any = inside.model
    if linked is not None:
        if len(inside.stack.layers) > 1:  # latents link all spins, whatever the connectivity
            linked = ~np.eye(len(linked), dtype=bool)
        if (most := linked.sum(axis=0).max()) > _MAX_NEIGHBOURS:
            raise ValueError(
                f"edges takes at most {_MAX_NEIGHBOURS} neighbours of one spin, got {most}. Use "
                "fewer columns, or a model with a Gaussian or Mixed output, such as VAE."
            )
    rows = inside.code(X, y).rows
    weight = as_counts(check_weight(weight, len(rows.values)), len(rows.values))
    kept = (weight > 0) & model.coding_.known(rows.values).any(axis=1)
    if weight[kept].sum() < 4:
        raise ValueError("edges needs at least 4 rows that hold values.")
    inputs, weight = rows.inputs[kept], weight[kept]
    if linked is not None:
        spins = model.coding_.features(rows.values[kept])[:, : len(owner)]
        return ising_couplings(spins, inputs, weight, linked)
    numbers = inside.numbers(X, *targets(model, y))[kept]
    scores = [
        _levels(x, column) if _is_unordered(column) else normal_scores(x, weight)[:, None]
        for x, column in zip(numbers.T, own_columns(model)[1], strict=True)
    ]
    return partial_correlations(np.hstack(scores), owner, inputs, weight)


def _allowed_pairs(inside: Inside, n_columns: int) -> np.ndarray:
    """Hidden qubits link columns that the connectivity does not."""
    allowed, column = np.ones((n_columns, n_columns), bool), inside.model.coding_.unit_columns
    if (graph := getattr(inside.stack.output, "graph", None)) and column.min() >= 0:
        allowed[:] = False
        allowed[column[graph.first], column[graph.second]] = True
    return (allowed | allowed.T) & ~np.eye(n_columns, dtype=bool)


def _terms(
    names: list[str], columns: list[Column], splits_ordinals: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The name and the column of each number and level."""
    each = [
        level_names(name, column) if splits_ordinals or _is_unordered(column) else [name]
        for name, column in zip(names, columns, strict=True)
    ]
    owner = np.arange(len(each)).repeat([len(terms) for terms in each])
    return np.array([term for terms in each for term in terms], object), owner


def _is_unordered(column: Column) -> bool:
    return column.is_label and column.kind == "categorical"


def _levels(numbers: np.ndarray, column: Column) -> np.ndarray:
    """An indicator for each of `level_names`."""
    levels = np.arange(column.n_levels == 2, column.n_levels)
    return np.where(np.isnan(numbers)[:, None], np.nan, numbers[:, None] == levels)
