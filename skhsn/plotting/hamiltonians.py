"""Pictures of a layer's transverse fields and couplings."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from sklearn.utils import Bunch

from skhsn._checks import Seed
from skhsn.inspection import bootstrap_transverse_fields, couplings
from skhsn.plotting.display import Display, name_ticks, room_for_names
from skhsn.samplers import Sampler


@dataclass(eq=False, repr=False)
class TransverseFieldDisplay(Display):
    """Each qubit's gamma, with its spread over bootstrap refits and its initial value.

    Two fields differ only if their bars are clear of each other. Fields that have all moved
    together from the initial value may have been moved by the priors, not by the data.

    Parameters
    ----------
    fields : Bunch
        From :func:`~skhsn.inspection.bootstrap_transverse_fields`.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        Where it was drawn.
    points_, initial_line_ : Line2D
        The model's own fields, averaged over the rows, and the initial value.
    intervals_ : LineCollection
        The bars.

    Examples
    --------
    >>> from skhsn import QBM
    >>> from skhsn.datasets import make_prototypes
    >>> from skhsn.plotting import TransverseFieldDisplay
    >>> X = make_prototypes(100, random_state=0)
    >>> model = QBM(random_state=0).fit(X)
    >>> TransverseFieldDisplay.from_estimator(model, X, n_refits=5).fields.refits.shape
    (5, 8)
    """

    fields: Bunch

    def __post_init__(self) -> None:
        if "interval" not in self.fields:
            raise ValueError(
                "fields must come from bootstrap_transverse_fields: gamma is too weakly identified "
                "to be drawn without its spread."
            )

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        layer: int | None = None,
        n_refits: int = 20,
        sampler: str | Sampler | None = None,
        n_jobs: int | None = None,
        random_state: Seed = None,
        ax: Axes | None = None,
    ) -> Self:
        """Refit the model on bootstrap samples, and draw its fields.

        Parameters
        ----------
        estimator : fitted estimator
            A model with a quantum layer, or a pipeline or search that ends in one.
        X : array-like of shape (n_samples, n_features)
            The training rows.
        y : array-like, default=None
            The training targets of a `ConditionalHSN`. Other models ignore it.
        layer : int, default=None
            A position in `layer_parameters`. None is the last quantum layer.
        n_refits : int, default=20
            At least 2. Each takes about as long as the model's own fit.
        sampler : str or Sampler, default=None
            The sampler of the refits. None takes the model's own, unless that could use a QPU.
        n_jobs : int, default=None
            Refits to run in parallel.
        random_state : int, RandomState, Generator or None, default=None
            Seeds the resampling and the refits.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        TransverseFieldDisplay
            The drawn display.
        """
        fields = bootstrap_transverse_fields(
            estimator,
            X,
            y,
            layer=layer,
            n_refits=n_refits,
            sampler=sampler,
            n_jobs=n_jobs,
            random_state=random_state,
        )
        return cls(fields).plot(ax)

    def _figure_size(self) -> tuple[float, float]:
        return 7.0, 2.2 + room_for_names(self.fields.names)

    def _draw(self, ax: Axes) -> None:
        fields, positions = self.fields, np.arange(len(self.fields.names))
        spread = f"5% to 95% of {len(fields.refits)} refits"
        (self.points_,) = ax.plot(fields.gamma.mean(axis=0), positions, "o", label="this fit")
        self.intervals_ = ax.hlines(positions, *fields.interval, lw=5, alpha=0.35, label=spread)
        self.initial_line_ = ax.axvline(fields.initial, color="k", ls=":", label="initial value")
        name_ticks(ax.yaxis, fields.names)
        # From zero, so that small differences look small.
        right = 1.1 * max(ax.get_xlim()[1], fields.initial)
        ax.set(xlabel="transverse field, gamma", xlim=(0, right), ylim=(len(positions) - 0.5, -0.5))
        ax.legend(
            loc="lower right",
            bbox_to_anchor=(1, 1),
            ncols=3,
            frameon=False,
            fontsize="small",
            handlelength=1.2,
            columnspacing=1,
        )


@dataclass(eq=False, repr=False)
class CouplingDisplay(Display):
    """A layer's coupling matrix, averaged over rows. Red pairs tend to agree, blue to differ.

    Parameters
    ----------
    couplings : Bunch
        From :func:`~skhsn.inspection.couplings`.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        Where it was drawn.
    image_ : AxesImage
        The matrix.

    Examples
    --------
    >>> from skhsn import QBM
    >>> from skhsn.datasets import make_prototypes
    >>> from skhsn.plotting import CouplingDisplay
    >>> X = make_prototypes(100, random_state=0)
    >>> CouplingDisplay.from_estimator(QBM(random_state=0).fit(X), X).image_.get_array().shape
    (8, 8)
    """

    couplings: Bunch

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        layer: int | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Draw the couplings that a model gives the rows of a table.

        Parameters
        ----------
        estimator : fitted estimator
            A model with a Boltzmann layer, or a pipeline or search that ends in one.
        X : array-like of shape (n_samples, n_features)
            Rows to average over.
        y : array-like, default=None
            Targets of a `ConditionalHSN`. Other models ignore it.
        layer : int, default=None
            A position in `layer_parameters`. None is the last Boltzmann layer.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        CouplingDisplay
            The drawn display.
        """
        return cls(couplings(estimator, X, y, layer=layer)).plot(ax)

    def _figure_size(self) -> tuple[float, float]:
        side = max(5.0, 2 + room_for_names(self.couplings.names))
        return side + 1.2, side

    def _draw(self, ax: Axes) -> None:
        limit = np.abs(self.couplings.mean).max() or 1.0
        self.image_ = ax.imshow(self.couplings.mean, cmap="RdBu_r", vmin=-limit, vmax=limit)
        ax.figure.colorbar(self.image_, ax=ax, label="coupling, W", shrink=0.8)
        name_ticks(ax.xaxis, self.couplings.names, rotation=90)
        name_ticks(ax.yaxis, self.couplings.names)
