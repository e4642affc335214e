"""A kernel classifier for latent coordinates, or for any other features."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, clone
from sklearn.utils import Tags, _safe_indexing, check_consistent_length, get_tags, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, has_fit_parameter, validate_data

from skhsn._checks import check_count, check_number, check_option, check_weight
from skhsn._storage import Stored, stored
from skhsn.columns import Predictors, Schema, Table, read_table
from skhsn.estimators import bandwidth, kernel
from skhsn.estimators.bandwidth import Probes
from skhsn.estimators.kernel import Space

# A supervised embedding is denied one label in so many, and at most so many, for tuning the width.
_LABELS_PER_HIDDEN, _MAX_HIDDEN = 5, 200


@stored
class MahalanobisKernelClassifier(ClassifierMixin, Stored):
    """Classify a row by the Gaussian-weighted mean of the training labels.

    A training row at Mahalanobis distance ``d`` has weight ``exp(-d**2 / (2 * sigma**2))``. The
    metric is the pooled within-class covariance of the standardised features, shrunk so that
    constant, duplicate and very many features all work. Nothing here is random.

    `X` may be any table that the other estimators take. Numbers are standardised, with wild values
    drawn in; unordered labels are one-hot; a missing cell counts as its column's mean, and as a
    feature of its own if the column had holes in training.

    Use it as the last step of a pipeline, or give it an `embedding`. A prediction costs
    O(n_centers * n_features) per row, and distances are held for a few rows at a time.
    **A stored classifier holds its training rows**, or their embedding, and their labels.

    Parameters
    ----------
    sigma : "auto" or float, default="auto"
        Kernel width, in within-class standard deviations. A number sets both widths of a joint
        kernel. "auto" takes the width with the best Brier score on `X_val` and `y_val` if `fit`
        gets them. Otherwise it leaves out, in turn, at most 2,000 training rows, each with its
        repeats and near-repeats. A row to classify that itself repeats training rows then leans
        towards their labels, as far as that helped in training.
    embedding : transformer, default=None
        Cloned, fitted and applied to the rows before distances are taken. It receives `X` as
        given, so it decides whether text, NaN or sparse input is accepted, and for `y` each
        row's position in `classes_`. If its `label_weight` is above 0 and there is no `X_val`,
        a fifth of the rows (at most 200) reach it unlabelled, and the width is tuned on those.
        Wrap a fitted transformer in :class:`~sklearn.frozen.FrozenEstimator` to keep it as it is.
    kernel : {"single", "joint"}, default="single"
        "joint" mixes the kernel on the embedding with one on the features as given, each
        normalised over the training rows, and tunes the mix along with the widths.
    shrinkage : float, default=0.5
        How far the covariance moves towards a multiple of the identity: 0 is the plain
        Mahalanobis distance and 1 is Euclidean distance between standardised rows.
    max_centers : int or None, default=10000
        With more distinct training rows than this, neighbours of the same class are pooled into
        about this many weighted centres. Time then grows linearly with the number of rows, at a
        small cost in accuracy when there are many features. None never pools.
    class_weight : "balanced", dict or None, default=None
        A positive factor on the weight of each class's rows, by label. "balanced" gives all
        classes the same total, so that a rare one is predicted wherever it is the densest.
    column_types : str or dict, default="auto"
        Overrides the inferred types of the columns, as in :class:`QVAEh`. With "auto", a joint
        kernel follows its embedding's `column_types`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    sigma_ : float
        Width of the kernel on the embedding, or on the features if there is none.
    feature_sigma_ : float or None
        Width of a joint kernel's part on the features; None for a single kernel.
    feature_weight_ : float
        That part's share of the prediction, from 0 to 1; 0 for a single kernel.
    embedding_ : transformer or None
        The fitted embedding.
    n_features_in_ : int
        Number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if `X` had string column names.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.decomposition import PCA
    >>> from skhsn import MahalanobisKernelClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> classifier = MahalanobisKernelClassifier(embedding=PCA(2), kernel="joint")
    >>> classifier.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    >>> classifier.predict_proba(X[:5]).shape
    (5, 3)
    """

    __metadata_request__fit = {"X_val": True, "y_val": True}
    # For classifiers stored before these were parameters.
    class_weight: Any = None
    column_types: Any = "auto"

    def __init__(
        self,
        sigma: float | str = "auto",
        *,
        embedding: Any = None,
        kernel: str = "single",
        shrinkage: float = 0.5,
        max_centers: int | None = 10_000,
        class_weight: Any = None,
        column_types: Any = "auto",
    ) -> None:
        self.sigma = sigma
        self.embedding = embedding
        self.kernel = kernel
        self.shrinkage = shrinkage
        self.max_centers = max_centers
        self.class_weight = class_weight
        self.column_types = column_types

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: ArrayLike | None = None,
        y_val: ArrayLike | None = None,
    ) -> Self:
        """Fit the embedding, learn the metric and tune the kernel.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training rows.
        y : array-like of shape (n_samples,)
            Their labels, of at least two classes.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of 2 acts as a repeated row. An embedding whose `fit` takes `sample_weight`
            gets it; any other sees each row of positive weight once.
        X_val : array-like of shape (n_val, n_features), default=None
            Rows on which to tune the kernel. An embedding whose `fit` takes `X_val` gets them too.
        y_val : array-like of shape (n_val,), default=None
            Their labels. Pass these if the embedding has learned from all the training labels,
            as LDA or a frozen supervised model has: leaving out is then optimistic.

        Returns
        -------
        self : object
            The fitted classifier.
        """
        draft = copy(self)  # a refused or interrupted fit must leave the earlier model intact
        draft._fit(X, y, sample_weight, X_val, y_val)
        self.__dict__ = draft.__dict__
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Each class's share of the kernel weight.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to classify.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            Columns are in the order of `classes_`.
        """
        check_is_fitted(self)
        views = self._views(X)
        probabilities = kernel.predict(self._spaces[0], views[0], self.sigma_)
        if self.feature_sigma_ is not None and self.feature_weight_ > 0:
            probabilities *= 1 - self.feature_weight_
            on_features = kernel.predict(self._spaces[1], views[1], self.feature_sigma_)
            probabilities += self.feature_weight_ * on_features
        return probabilities

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The most probable class of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to classify.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            Values from `classes_`.
        """
        most_probable = self.predict_proba(X).argmax(axis=1)
        return self.classes_[most_probable]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_spaces" in state and "predictors" not in state["_spaces"][0]:
            self._spaces: list[Space] = [kernel.upgraded(space) for space in state["_spaces"]]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = self.embedding is None
        if hasattr(self.embedding, "__sklearn_tags__"):
            accepted = get_tags(self.embedding).input_tags
            tags.input_tags.allow_nan = accepted.allow_nan
            tags.input_tags.sparse = accepted.sparse
            tags.input_tags.positive_only = accepted.positive_only
        return tags

    def _check_parameters(self) -> None:
        if not isinstance(self.sigma, str):
            check_number(self.sigma, "sigma", positive=True)
        elif self.sigma != "auto":
            raise ValueError(f'sigma must be "auto" or a positive number; got {self.sigma!r}.')
        if check_number(self.shrinkage, "shrinkage") > 1:
            raise ValueError(f"shrinkage must be between 0 and 1; got {self.shrinkage}.")
        if self.max_centers is not None:
            check_count(self.max_centers, "max_centers", low=2)
        check_option(self.kernel, "kernel", ("single", "joint"))
        if self.embedding is None:
            if self.kernel == "joint":
                raise ValueError('kernel="joint" needs an embedding to mix with the features.')
        elif not (hasattr(self.embedding, "fit") and hasattr(self.embedding, "transform")):
            raise TypeError(f"embedding must have fit and transform; got {self.embedding!r}.")

    def _fit(self, X: Any, y: Any, sample_weight: Any, X_val: Any, y_val: Any) -> None:
        self._check_parameters()
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be given together.")
        X, labels, weight = self._read_training(X, y, sample_weight)
        factors = self._class_factors(labels, weight)
        validation_labels = None if y_val is None else self._validation_labels(X_val, y_val)
        given_weight = None if sample_weight is None else weight
        honest = self._fit_embedding(X, labels, given_weight, X_val)

        self._joint = self.kernel == "joint"
        types = [] if self.embedding_ is None else ["auto"]
        if self.embedding_ is None or self._joint:
            types.append(self._feature_types())
        spaces, homes, mass = [], [], weight * factors[labels]
        for view, column_types in zip(self._views(X), types, strict=True):
            predictors = Predictors.learn(view, weight, column_types)
            space, home = kernel.learn_space(predictors, view, labels, mass, self.shrinkage)
            spaces.append(space)
            homes.append(home)
        self._spaces = [kernel.pool(space, self.max_centers) for space in spaces]

        if validation_labels is not None:
            pairs = zip(spaces, self._views(X_val), strict=True)
            points = [np.concatenate(list(kernel.locate(*pair))) for pair in pairs]
            probes = Probes(points, validation_labels, factors[validation_labels])
            self._tune(self._spaces, probes, [None] * len(spaces))
            return
        units = [factors * bandwidth.row_weights(home, labels, weight) for home in homes]
        homes = [home[honest] for home in homes]
        self._tune_by_leaving_out(spaces, homes, labels[honest], mass[honest], units)

    def _read_training(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[Any, np.ndarray, np.ndarray]:
        """The rows of positive weight, the position of each one's class, and its weight."""
        y = validate_data(self, y=y)
        check_classification_targets(y)
        validate_data(self, X, skip_check_array=True)
        check_consistent_length(X, y)
        weight = check_weight(sample_weight, len(y))
        weight = np.ones(len(y)) if weight is None else weight.astype(np.float64)
        if len(kept := np.flatnonzero(weight)) < len(y):
            X, y, weight = _safe_indexing(indexable(X)[0], kept), y[kept], weight[kept]
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y must hold at least 2 classes; got {len(self.classes_)} class(es).")
        return X, labels, weight

    def _class_factors(self, labels: np.ndarray, weight: np.ndarray) -> np.ndarray:
        chosen, classes = self.class_weight, self.classes_.tolist()
        if not isinstance(chosen, Mapping):
            totals = np.bincount(labels, weight)
            check_option(chosen, "class_weight, if not a dict,", (None, "balanced"))
            return np.ones(len(classes)) if chosen is None else totals.mean() / totals
        # As in scikit-learn, a spare key passes if no class lacks one: a fold may miss a class.
        if (spare := chosen.keys() - classes) and set(classes) - chosen.keys():
            raise ValueError(f"class_weight holds the label {spare.pop()!r}, which is not in y.")
        return np.array(
            [check_number(chosen.get(c, 1), f"class_weight[{c!r}]", positive=True) for c in classes]
        )

    def _feature_types(self) -> Any:
        if isinstance(self.column_types, str) and self.column_types == "auto":
            return getattr(self.embedding, "column_types", "auto")
        return self.column_types

    def _fit_embedding(
        self, X: Any, labels: np.ndarray, weight: np.ndarray | None, X_val: Any
    ) -> np.ndarray:
        """Fit it, and tell which rows may tune the width: those whose labels it cannot know."""
        self.embedding_ = None if self.embedding is None else clone(self.embedding)
        hidden = np.zeros(len(labels), bool)
        if self.embedding_ is None:
            return ~hidden
        is_tuned = X_val is None and (self.sigma == "auto" or self.kernel == "joint")
        if is_tuned and self.embedding_.get_params(deep=False).get("label_weight"):
            hidden = _choose_hidden(read_table(X), labels, self._feature_types())
        extras = {
            name: value
            for name, value in {"X_val": X_val, "sample_weight": weight}.items()
            if value is not None and has_fit_parameter(self.embedding_, name)
        }
        self.embedding_.fit(X, np.where(hidden, -1, labels), **extras)
        return hidden if hidden.any() else ~hidden

    def _validation_labels(self, X_val: Any, y_val: Any) -> np.ndarray:
        y_val = column_or_1d(y_val, warn=True)
        check_consistent_length(X_val, y_val)
        index = {label: i for i, label in enumerate(self.classes_.tolist())}
        try:
            return np.array([index[label] for label in y_val.tolist()])
        except KeyError as label:
            raise ValueError(f"y_val holds the label {label}, which is not in y.") from None

    def _views(self, X: Any) -> list[Table]:
        """The rows as each kernel sees them."""
        views = []
        if self.embedding_ is not None:
            views.append(read_table(self.embedding_.transform(X), "embedding.transform(X)"))
        if self.embedding_ is None or self._joint:
            views.append(read_table(X))
        validate_data(self, X, reset=False, skip_check_array=True)
        return views

    def _tune_by_leaving_out(
        self,
        spaces: Sequence[Space],
        homes: Sequence[np.ndarray],
        labels: np.ndarray,
        weight: np.ndarray,
        units: Sequence[np.ndarray],
    ) -> None:
        rows, weight = bandwidth.choose_probes(homes, labels, weight)
        points = [space["centers"][home[rows]] for space, home in zip(spaces, homes, strict=True)]
        radii = [bandwidth.repeat_radius(space) for space in spaces]
        spaces = [
            kernel.pool_except(space, self.max_centers, points[i], radii[i])
            for i, space in enumerate(spaces)
        ]
        probes = Probes(points, labels[rows], weight)
        widths = self._tune(spaces, probes, radii)
        if self.sigma == "auto":
            for i, kept in enumerate(self._spaces):
                kept["reach"], kept["prior_count"] = bandwidth.tune_repeats(
                    spaces[i], probes._replace(points=[points[i]]), widths[i], radii[i], units[i]
                )

    def _tune(
        self, spaces: Sequence[Space], probes: Probes, radii: Sequence[float | None]
    ) -> list[float]:
        """Choose the mix and each space's width, by Brier score."""
        candidates = [
            bandwidth.candidate_widths(space) if self.sigma == "auto" else np.array([self.sigma])
            for space in spaces
        ]
        gram = bandwidth.error_products(spaces, candidates, probes, radii)
        best, self.feature_weight_ = [int(gram.diagonal().argmin())], 0.0
        if self._joint:
            first, second, self.feature_weight_ = bandwidth.best_mix(gram)
            best = [first, second]
        widths = [float(options[i]) for options, i in zip(candidates, best, strict=True)]
        self.sigma_, self.feature_sigma_ = widths[0], widths[1] if self._joint else None
        return widths


def _choose_hidden(table: Table, labels: np.ndarray, column_types: Any) -> np.ndarray:
    """A share of each class's rows, chosen by their content so that copies go together."""
    schema = Schema.learn(table, np.ones(len(labels)), column_types, any_number=True)
    direction = np.sin(1.0 + np.arange(len(schema.modelled)))
    blocks = (
        np.nan_to_num(np.arcsinh(numbers), nan=-np.pi) for _, numbers, _ in schema.blocks(table)
    )
    keys = np.concatenate([(block * direction).sum(axis=1) for block in blocks])
    step = max(_LABELS_PER_HIDDEN, -(-len(np.unique(keys)) // _MAX_HIDDEN))
    hidden = np.zeros(len(labels), bool)
    for label in range(labels.max() + 1):
        rank = np.unique(keys[labels == label], return_inverse=True)[1]
        hidden[labels == label] = rank % step == step // 2
    return hidden
