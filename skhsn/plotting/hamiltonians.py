"""Pictures of a layer's transverse fields and couplings."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from sklearn.utils import Bunch

from skhsn._checks import Seed, check_option
from skhsn.inspection import bootstrap_transverse_fields, couplings, standard_errors
from skhsn.plotting.display import (
    Display,
    clustered_order,
    heat_map,
    interval_ends,
    legend_above,
    length_of_names,
    name_ticks,
    room_for_names,
)
from skhsn.samplers import Sampler


@dataclass(eq=False, repr=False)
class TransverseFieldDisplay(Display):
    """Each qubit's gamma, with its spread over bootstrap refits or its 95% interval.

    Two fields differ only if their bars are clear of each other. Fields that have all moved
    together from the initial value may have been moved by the priors, not by the data.

    Parameters
    ----------
    fields : Bunch
        From :func:`~skhsn.inspection.bootstrap_transverse_fields` or
        :func:`~skhsn.inspection.standard_errors`.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        Where it was drawn.
    points_, initial_line_ : Line2D
        The model's own fields, averaged over the rows, and for refits the initial value.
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
        if "interval" not in self.fields and "estimates" not in self.fields:
            raise ValueError(
                "fields must come from bootstrap_transverse_fields or standard_errors: gamma is "
                "too weakly identified to be drawn without its spread."
            )

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        X_transverse: ArrayLike | None = None,
        layer: int | None = None,
        n_refits: int = 20,
        sampler: str | Sampler | None = None,
        n_jobs: int | None = None,
        random_state: Seed = None,
        ax: Axes | None = None,
    ) -> Self:
        """Draw a model's fields, with bars from bootstrap refits or from shots in two bases.

        Parameters
        ----------
        estimator : fitted estimator
            A model with a quantum layer, or a pipeline or search that ends in one.
        X : array-like of shape (n_samples, n_features)
            The training rows.
        y : array-like, default=None
            The training targets of a `ConditionalHSN`, or labels under `label_weight`.
        X_transverse : array-like of shape (n_shots, n_features), default=None
            The X-basis shots that a `QBM` was fitted to. The bars then come from its standard
            errors, and nothing is refitted.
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
        if X_transverse is not None:
            return cls(standard_errors(estimator, X, X_transverse)).plot(ax)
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
        return 6.5 + length_of_names(self.fields.names), 2.2 + room_for_names(self.fields.names)

    def _draw(self, ax: Axes) -> None:
        fields, positions = self.fields, np.arange(len(self.fields.names))
        if "interval" in fields:
            gamma, ends = fields.gamma.mean(axis=0), fields.interval
            spread = f"5% to 95% of {len(fields.refits)} refits"
            right = 1.1 * max(ends.max(), gamma.max(), fields.initial)
        else:
            gamma, spread = fields.estimates.gamma, "95% interval"
            ends, (_, right) = interval_ends(gamma, fields.gamma)
        (self.points_,) = ax.plot(gamma, positions, "o", label="this fit")
        self.intervals_ = ax.hlines(positions, *ends, lw=5, alpha=0.35, label=spread)
        self.initial_line_ = None
        if "initial" in fields:
            self.initial_line_ = ax.axvline(fields.initial, c="k", ls=":", label="initial value")
        name_ticks(ax.yaxis, fields.names)
        # From zero, so that small differences look small.
        ax.set(xlabel="transverse field, gamma", xlim=(0, right), ylim=(len(positions) - 0.5, -0.5))
        legend_above(ax)


@dataclass(eq=False, repr=False)
class CouplingDisplay(Display):
    """A layer's coupling matrix, averaged over rows. Red pairs tend to agree, blue to differ.

    Parameters
    ----------
    couplings : Bunch
        From :func:`~skhsn.inspection.couplings`.
    cluster : bool or "auto", default="auto"
        Whether to put units that are coupled together. "auto" does beyond 40.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        Where it was drawn.
    image_ : AxesImage
        The matrix.
    order_ : ndarray of int
        The unit behind each row and column of the picture.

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
    cluster: bool | str = "auto"

    def __post_init__(self) -> None:
        check_option(self.cluster, "cluster", ("auto", True, False))

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        layer: int | None = None,
        cluster: bool | str = "auto",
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
        cluster : bool or "auto", default="auto"
            Whether to put units that are coupled together. "auto" does beyond 40.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        CouplingDisplay
            The drawn display.
        """
        return cls(couplings(estimator, X, y, layer=layer), cluster).plot(ax)

    def _figure_size(self) -> tuple[float, float]:
        names = self.couplings.names
        side = max(5.0, 1 + length_of_names(names) + room_for_names(names))
        return side + 1.2, side

    def _draw(self, ax: Axes) -> None:
        W = self.couplings.mean
        # With the diagonal filled in, two units are alike if they are coupled to each other too.
        self.order_ = clustered_order(np.abs(W) + np.diag(np.abs(W).max(axis=1)), self.cluster)
        self.image_ = heat_map(ax, W[np.ix_(self.order_, self.order_)], "coupling, W")
        names = [self.couplings.names[i] for i in self.order_]
        name_ticks(ax.xaxis, names, rotation=90)
        name_ticks(ax.yaxis, names)


@dataclass(eq=False, repr=False)
class HamiltonianDisplay(Display):
    """A `QBM`'s b, gamma and W side by side, with 95% intervals.

    A bar that runs off the axes belongs to a parameter that the data do not bound.

    Parameters
    ----------
    errors : Bunch
        From :func:`~skhsn.inspection.standard_errors`.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        Where it was drawn.
    points_ : list of Line2D
        b and gamma by qubit, and W by pair, in the order of ``np.triu_indices``. Pairs that are not
        coupled, and a gamma that is not learned, are left out.
    intervals_ : list of LineCollection
        Their bars.

    Examples
    --------
    >>> from skhsn import QBM
    >>> from skhsn.datasets import make_prototypes
    >>> from skhsn.plotting import HamiltonianDisplay
    >>> X = make_prototypes(500, n_features=4, random_state=0)
    >>> display = HamiltonianDisplay.from_estimator(QBM(random_state=0).fit(X), X)
    >>> [len(points.get_ydata()) for points in display.points_]
    [4, 4, 6]
    """

    errors: Bunch

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: ArrayLike,
        X_transverse: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Work out the standard errors, and draw the parameters with them.

        Parameters
        ----------
        estimator : fitted QBM
            Or a pipeline or search that ends in one.
        X, X_transverse, sample_weight : array-like
            What it was fitted to.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        HamiltonianDisplay
            The drawn display.
        """
        found = standard_errors(estimator, X, X_transverse, sample_weight=sample_weight)
        return cls(found).plot(ax)

    def _parameters(self) -> tuple[list[str], dict[str, Any]]:
        """The names along the axis, and the index of each group's entries."""
        errors, qubits = self.errors, list(self.errors.names)
        learned, pairs = np.flatnonzero(errors.gamma), np.nonzero(np.triu(errors.W))
        names = qubits + [qubits[i] for i in learned]
        names += [f"{qubits[i]} – {qubits[j]}" for i, j in zip(*pairs, strict=True)]
        return names, {"b": slice(None), "gamma": learned, "W": pairs}

    def _figure_size(self) -> tuple[float, float]:
        names = self._parameters()[0]
        return max(6.4, 1.5 + room_for_names(names)), 3.8 + length_of_names(names)

    def _draw(self, ax: Axes) -> None:
        names, groups = self._parameters()
        values, errors = (
            [source[key][index] for key, index in groups.items()]
            for source in (self.errors.estimates, self.errors)
        )
        ends, limits = interval_ends(np.concatenate(values), np.concatenate(errors))
        places = np.split(np.arange(len(names)), np.cumsum([len(part) for part in values[:-1]]))
        self.points_, self.intervals_ = [], []
        for k, (key, at, part) in enumerate(zip(groups, places, values, strict=True)):
            self.intervals_.append(
                ax.vlines(at, ends[0, at], ends[1, at], colors=f"C{k}", lw=4, alpha=0.35)
            )
            self.points_ += ax.plot(at, part, ".", color=f"C{k}", label=key if len(at) else None)
        ax.axhline(0, color="k", lw=0.8, zorder=0)
        name_ticks(ax.xaxis, names, rotation=90)
        ax.set(ylabel="estimate, with its 95% interval", xlim=(-1, len(names)), ylim=limits)
        legend_above(ax)
