"""Pictures of a table's columns: the links between them, and their loadings on the embedding."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from sklearn.utils import Bunch

from skhsn._checks import check_count, check_option
from skhsn.inspection import edges, loadings
from skhsn.plotting.display import (
    Display,
    clustered_order,
    heat_map,
    interval_ends,
    length_of_names,
    name_ticks,
    room_for_names,
)


@dataclass(eq=False, repr=False)
class EdgeDisplay(Display):
    """The pairs of columns with the most evidence of a direct link, with 95% intervals.

    Parameters
    ----------
    edges : Bunch
        From :func:`~skhsn.inspection.edges`.
    max_edges : int, default=20
        How many to draw.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        Where it was drawn.
    points_ : PathCollection
        The weights: red if positive, and blue if negative.
    intervals_ : LineCollection
        The bars.

    Examples
    --------
    >>> from skhsn import BMp
    >>> from skhsn.datasets import make_prototypes
    >>> from skhsn.plotting import EdgeDisplay
    >>> X = make_prototypes(100, random_state=0)
    >>> len(EdgeDisplay.from_estimator(BMp(random_state=0).fit(X), X).points_.get_offsets())
    20
    """

    edges: Bunch
    max_edges: int = 20

    def __post_init__(self) -> None:
        check_count(self.max_edges, "max_edges")

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        X_transverse: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        max_edges: int = 20,
        ax: Axes | None = None,
    ) -> Self:
        """Estimate the edges, and draw the first.

        Parameters
        ----------
        estimator : fitted estimator
            A model, or a pipeline or search that ends in one.
        X, y, X_transverse, sample_weight : array-like
            As in :func:`~skhsn.inspection.edges`.
        max_edges : int, default=20
            How many to draw.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        EdgeDisplay
            The drawn display.
        """
        check_count(max_edges, "max_edges")
        found = edges(estimator, X, y, X_transverse=X_transverse, sample_weight=sample_weight)
        return cls(found, max_edges).plot(ax)

    @property
    def _names(self) -> list[str]:
        terms = self.edges.first_term[: self.max_edges], self.edges.second_term[: self.max_edges]
        return [f"{first}  –  {second}" for first, second in zip(*terms, strict=True)]

    def _figure_size(self) -> tuple[float, float]:
        return 5 + length_of_names(self._names), 1.2 + 1.2 * room_for_names(self._names)

    def _draw(self, ax: Axes) -> None:
        weight, error = (self.edges[key][: self.max_edges] for key in ("weight", "standard_error"))
        (ends, limits), positions = interval_ends(weight, error), np.arange(len(weight))
        colours = np.where(weight > 0, "C3", "C0").tolist()
        self.intervals_ = ax.hlines(positions, ends[0], ends[1], colors=colours, lw=5, alpha=0.35)
        self.points_ = ax.scatter(weight, positions, s=20, c=colours)
        ax.axvline(0, color="k", lw=0.8)
        ax.grid(axis="y", color="0.92")
        name_ticks(ax.yaxis, self._names)
        ax.set(xlabel=f"{self.edges.kind}, with its 95% interval", xlim=limits, axisbelow=True)
        ax.set_ylim(max(1, len(positions)) - 0.5, -0.5)


@dataclass(eq=False, repr=False)
class LoadingsDisplay(Display):
    """How the columns move with each axis of z0. Red ones rise with it, and blue ones fall.

    Parameters
    ----------
    loadings : Bunch
        From :func:`~skhsn.inspection.loadings`.
    max_names : int, default=200
        Of more columns and levels than this, draw those that move most.
    cluster : bool or "auto", default="auto"
        Whether to put columns that move alike together. "auto" does beyond 40.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        Where it was drawn.
    image_ : AxesImage
        The loadings.
    order_ : ndarray of int
        The row of `loadings` behind each row of the picture.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skhsn import VAE
    >>> from skhsn.plotting import LoadingsDisplay
    >>> X = load_iris(as_frame=True).data
    >>> LoadingsDisplay.from_estimator(VAE(random_state=0).fit(X), X).image_.get_array().shape
    (4, 2)
    """

    loadings: Bunch
    max_names: int = 200
    cluster: bool | str = "auto"

    def __post_init__(self) -> None:
        check_count(self.max_names, "max_names")
        check_option(self.cluster, "cluster", ("auto", True, False))

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: ArrayLike,
        *,
        max_names: int = 200,
        cluster: bool | str = "auto",
        ax: Axes | None = None,
    ) -> Self:
        """Work out the loadings, and draw them.

        Parameters
        ----------
        estimator : fitted estimator
            A model with a latent z0, or a pipeline or search that ends in one.
        X : array-like of shape (n_samples, n_features)
            Rows, as in :func:`~skhsn.inspection.loadings`.
        max_names : int, default=200
            Of more columns and levels than this, draw those that move most.
        cluster : bool or "auto", default="auto"
            Whether to put columns that move alike together. "auto" does beyond 40.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        LoadingsDisplay
            The drawn display.
        """
        return cls(loadings(estimator, X), max_names, cluster).plot(ax)

    @property
    def _shown(self) -> np.ndarray:
        by_size = np.argsort(-np.linalg.norm(self.loadings.weight, axis=1), kind="stable")
        return np.sort(by_size[: self.max_names])

    def _figure_size(self) -> tuple[float, float]:
        names, n_components = self.loadings.names[self._shown], self.loadings.weight.shape[1]
        width = 2.5 + length_of_names(names) + min(0.4 * n_components, 10)
        return width, max(3.0, 1.2 + room_for_names(names))

    def _draw(self, ax: Axes) -> None:
        shown, weight = self._shown, self.loadings.weight
        self.order_ = shown[clustered_order(weight[shown], self.cluster)]
        self.image_ = heat_map(ax, weight[self.order_], "loading", aspect="auto")
        name_ticks(ax.yaxis, self.loadings.names[self.order_])
        name_ticks(ax.xaxis, [str(k) for k in range(weight.shape[1])])
        ax.set_xlabel("component")
        if len(shown) < len(weight):
            ax.set_ylabel(f"the {len(shown)} of {len(weight)} that move most")
