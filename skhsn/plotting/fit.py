"""Pictures of how a model fits: its latent space, its training and its samples."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from sklearn.utils import Bunch, check_array, check_consistent_length, column_or_1d

from skhsn._checks import Seed, check_count
from skhsn.inspection import sample_statistics
from skhsn.inspection.access import check_model
from skhsn.plotting.display import Display, legend_above, legend_beside, length_of_names

_MAX_CLASSES = 20
_MARKERS = "o^sDvPX"  # 7 of them against 10 colours, so that no two classes share both


@dataclass(eq=False, repr=False)
class LatentSpaceDisplay(Display):
    """Rows at their latent coordinates, coloured by class.

    Parameters
    ----------
    embedding : ndarray of shape (n_samples, n_components)
        The coordinates.
    labels : ndarray of shape (n_samples,), default=None
        Up to 20 classes. More distinct numbers than that get a colour scale.
    components : tuple of int, default=(0, 1)
        The two coordinates to draw. A single component is drawn against the row number.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        Where it was drawn.
    scatters_ : list of PathCollection
        The points of each class.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skhsn import QBMp
    >>> from skhsn.plotting import LatentSpaceDisplay
    >>> X, y = load_iris(return_X_y=True)
    >>> len(LatentSpaceDisplay.from_estimator(QBMp(random_state=0).fit(X), X, y).scatters_)
    3
    """

    embedding: np.ndarray
    labels: np.ndarray | None = None
    components: tuple[int, int] = (0, 1)

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        components: tuple[int, int] = (0, 1),
        ax: Axes | None = None,
    ) -> Self:
        """Embed the rows and draw them.

        Parameters
        ----------
        estimator : fitted transformer
            A model, or anything else with a `transform` method.
        X : array-like of shape (n_samples, n_features)
            Rows to embed.
        y : array-like of shape (n_samples,), default=None
            Their classes, which only set the colours.
        components : tuple of int, default=(0, 1)
            The two coordinates to draw.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        LatentSpaceDisplay
            The drawn display.
        """
        if not hasattr(estimator, "transform"):
            raise TypeError(f"{type(estimator).__name__} has no transform method to embed with.")
        labels = None if y is None else column_or_1d(np.asarray(y))
        check_consistent_length(X, labels)
        return cls(check_array(estimator.transform(X)), labels, components).plot(ax)

    def _figure_size(self) -> tuple[float, float]:
        is_text = self.labels is not None and np.asarray(self.labels).dtype.kind not in "iuf"
        return 6.4 + (length_of_names(np.unique(np.array(self.labels, str))) if is_text else 0), 4.8

    def _draw(self, ax: Axes) -> None:
        points, (x_label, y_label) = self._points()
        ax.set(xlabel=x_label, ylabel=y_label)
        size = _point_size(points.shape[1])
        style: dict[str, Any] = {"s": size, "alpha": 0.7, "linewidths": 0}
        if self.labels is None:
            self.scatters_ = [ax.scatter(*points, **style)]
            return
        labels = np.asarray(self.labels)
        is_numeric = labels.dtype.kind in "iuf"
        # As text, labels of mixed types can be sorted, and a missing one is a class of its own.
        classes, index = np.unique(
            labels if is_numeric else labels.astype(str), return_inverse=True
        )
        if len(classes) > _MAX_CLASSES:
            if not is_numeric:
                raise ValueError(f"y must have at most {_MAX_CLASSES} classes, got {len(classes)}.")
            self.scatters_ = [ax.scatter(points[0], points[1], c=labels, **style)]
            ax.figure.colorbar(self.scatters_[0], ax=ax)
            return
        self.scatters_ = [
            ax.scatter(*points[:, index == k], marker=_MARKERS[k % len(_MARKERS)], **style)
            for k in range(len(classes))
        ]
        legend_beside(ax, self.scatters_, classes.tolist(), markerscale=(36 / size) ** 0.5)

    def _points(self) -> tuple[np.ndarray, list[str]]:
        """Coordinates of shape (2, n_samples), and the names of the two axes."""
        n_rows, n_components = self.embedding.shape
        if n_components == 1:
            return np.array([self.embedding[:, 0], np.arange(n_rows)]), ["component 0", "row"]
        if np.shape(self.components) != (2,):
            raise ValueError(f"components must be a pair of integers, got {self.components!r}.")
        shown = [check_count(k, "components", 0, n_components - 1) for k in self.components]
        return self.embedding[:, shown].T, [f"component {k}" for k in shown]


@dataclass(eq=False, repr=False)
class TrainingCurveDisplay(Display):
    """The training and validation log-likelihood at each check during a fit.

    Parameters
    ----------
    history : Bunch
        A model's ``history_``.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        Where it was drawn.
    lines_ : list of Line2D
        The training curve, and the validation curve if there was one.

    Examples
    --------
    >>> from skhsn import QBMp
    >>> from skhsn.datasets import make_prototypes
    >>> from skhsn.plotting import TrainingCurveDisplay
    >>> model = QBMp(random_state=0).fit(make_prototypes(100, random_state=0))
    >>> [line.get_label() for line in TrainingCurveDisplay.from_estimator(model).lines_]
    ['train', 'validation']
    """

    history: Bunch

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Axes | None = None) -> Self:
        """Draw a fitted model's history.

        Parameters
        ----------
        estimator : fitted estimator
            The model itself: ``pipeline[-1]``, or ``search.best_estimator_``.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        TrainingCurveDisplay
            The drawn display.
        """
        return cls(check_model(estimator).history_).plot(ax)

    def _draw(self, ax: Axes) -> None:
        epoch, validation = self.history["epoch"], self.history["validation"]
        self.lines_ = ax.plot(epoch, self.history["train"], marker=".", label="train")
        if np.isfinite(validation).any():
            self.lines_ += ax.plot(epoch, validation, marker=".", label="validation")
            best = epoch[np.nanargmax(validation)]
            ax.axvline(best, color="grey", linestyle=":", label="best on validation")
        ax.set(xlabel="epoch", ylabel="log-likelihood per row (nats)")
        legend_above(ax)


@dataclass(eq=False, repr=False)
class SampleStatisticsDisplay(Display):
    """The means and covariances of a model's samples against those of the data.

    A model that reproduces them puts every point on the diagonal, to within sampling noise.

    Parameters
    ----------
    statistics : Bunch
        From :func:`~skhsn.inspection.sample_statistics`.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        Where it was drawn.
    scatters_ : list of PathCollection
        The covariances, the variances and the means.

    Examples
    --------
    >>> from skhsn import QBMp
    >>> from skhsn.datasets import make_prototypes
    >>> from skhsn.plotting import SampleStatisticsDisplay
    >>> X = make_prototypes(100, random_state=0)
    >>> display = SampleStatisticsDisplay.from_estimator(QBMp(random_state=0).fit(X), X)
    >>> display.statistics.samples.covariance.shape
    (8, 8)
    """

    statistics: Bunch

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        n_samples: int = 2000,
        random_state: Seed = None,
        ax: Axes | None = None,
    ) -> Self:
        """Draw samples, and compare them with a table.

        Parameters
        ----------
        estimator : fitted estimator
            A model, or a pipeline or search that ends in one.
        X : array-like of shape (n_rows, n_features)
            Rows, best ones that were held out.
        y : array-like, default=None
            Targets of a `ConditionalHSN`. Other models ignore it.
        n_samples : int, default=2000
            Rows to draw.
        random_state : int, RandomState, Generator or None, default=None
            Seeds the draws.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        SampleStatisticsDisplay
            The drawn display.
        """
        found = sample_statistics(estimator, X, y, n_samples=n_samples, random_state=random_state)
        return cls(found).plot(ax)

    def _draw(self, ax: Axes) -> None:
        sides = (self.statistics.data, self.statistics.samples)
        pairs = np.triu_indices(len(self.statistics.names), 1)
        groups = {
            "covariances": [side.covariance[pairs] for side in sides],
            "variances": [side.covariance.diagonal() for side in sides],
            "means": [side.mean for side in sides],
        }
        self.scatters_ = [
            ax.scatter(x, y, s=_point_size(len(x)), marker=marker, alpha=0.7, lw=0, label=name)
            for (name, (x, y)), marker in zip(groups.items(), _MARKERS, strict=False)
        ]
        ax.axline((0, 0), slope=1, color="grey", linewidth=0.8, zorder=0)
        ax.set(xlabel="in the data", ylabel="in the model's samples")
        legend_above(ax)


def _point_size(n_points: int) -> float:
    return float(np.clip(8000 / max(1, n_points), 4, 24))
