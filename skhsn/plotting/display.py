"""What the displays share: finding axes, and drawing users' text as it was typed."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.image import AxesImage
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist

# Otherwise a name with two dollar signs is parsed as a formula.
AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}
Z_95 = 1.96
_ROOMY_NAMES, _MAX_NAMES = 40, 200  # beyond the first, type shrinks; beyond the second, names thin
_LARGE_TYPE, _SMALL_TYPE, _LINE_SPACING = 10.0, 5.0, 1.15  # in points
_MAX_CHARACTERS = 80
_MAX_OPTIMALLY_ORDERED = 500  # time grows with the cube


class Display:
    """A subclass keeps its data, and draws it in `_draw`."""

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the stored data.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        self : object
            With the axes in ``ax_`` and their figure in ``figure_``.
        """
        if ax is None:
            _, ax = plt.subplots(figsize=self._figure_size(), layout="constrained")
        elif not isinstance(ax, Axes):
            raise TypeError(f"ax must be a matplotlib Axes or None, got {type(ax).__name__}.")
        self.ax_, self.figure_ = ax, ax.figure
        self._draw(ax)
        return self

    def _figure_size(self) -> tuple[float, float]:
        return 6.4, 4.8

    def _draw(self, ax: Axes) -> None:
        raise NotImplementedError


def name_ticks(axis: Axis, names: Sequence[str], **style: Any) -> None:
    """Label positions 0, 1, ... with the names, or with as many of them as can be read."""
    inches = _inches(axis.axes)[axis is axis.axes.yaxis]
    points = 72 * inches / _LINE_SPACING / max(1, len(names))
    shown = range(0, len(names), int(np.ceil(_SMALL_TYPE / points)))
    size = float(np.clip(points * shown.step, _SMALL_TYPE, _LARGE_TYPE))
    labels = [shortened(names[i]) for i in shown]
    axis.set_ticks(shown, labels, fontsize=size, **AS_TYPED, **style)


def shortened(name: Any) -> str:
    """Without its middle, if it would squeeze the picture out of the figure."""
    text, half = str(name), _MAX_CHARACTERS // 2
    return text if len(text) <= _MAX_CHARACTERS else f"{text[:half]}…{text[1 - half :]}"


def room_for_names(names: Sequence[str]) -> float:
    """Inches that the labels of `name_ticks` need along their axis."""
    return max(0.2 * min(len(names), _ROOMY_NAMES), 0.11 * min(len(names), _MAX_NAMES))


def length_of_names(names: Iterable[Any]) -> float:
    """Inches that they need across it."""
    return 0.085 * max((len(shortened(name)) for name in names), default=0)


def legend_above(ax: Axes) -> None:
    ax.legend(
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=3,
        frameon=False,
        fontsize="small",
        handlelength=1.2,
        columnspacing=1,
    )


def legend_beside(ax: Axes, handles: Sequence[Artist], names: Sequence[Any], **style: Any) -> None:
    # Names go in afterwards, because a legend may skip one that starts with an underscore.
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    legend = ax.legend(handles, [" "] * len(names), fontsize="small", **place, **style)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=shortened(name), **AS_TYPED)


def heat_map(ax: Axes, values: np.ndarray, label: str, **style: Any) -> AxesImage:
    """White at zero. A few extreme cells may saturate, so that they do not bleach the rest."""
    sizes = np.abs(values[values != 0])
    limit = np.percentile(sizes, 99, method="higher") if sizes.size else 1.0
    image = ax.imshow(values, cmap="RdBu_r", vmin=-limit, vmax=limit, interpolation="none", **style)
    width, height = _inches(ax)
    ends = "both" if (sizes > limit).any() else "neither"
    room: dict[str, Any] = {"fraction": min(0.15, 0.6 / width), "pad": min(0.05, 0.2 / width)}
    ax.figure.colorbar(image, ax=ax, label=label, shrink=min(0.8, 4 / height), extend=ends, **room)
    return image


def clustered_order(profiles: np.ndarray, cluster: bool | str) -> np.ndarray:
    """An order that puts rows of like direction together. "auto" leaves a few as they are."""
    if len(profiles) < 3 or not (len(profiles) > _ROOMY_NAMES if cluster == "auto" else cluster):
        return np.arange(len(profiles))
    lengths = np.linalg.norm(profiles, axis=1, keepdims=True)
    directions = profiles / (lengths + 0.5 * np.median(lengths) + 1e-300)  # weak rows stay close
    is_optimal = len(profiles) <= _MAX_OPTIMALLY_ORDERED
    tree = hierarchy.linkage(pdist(directions), "ward", optimal_ordering=is_optimal)
    return hierarchy.leaves_list(tree)


def interval_ends(
    estimate: np.ndarray, error: np.ndarray
) -> tuple[np.ndarray, tuple[float, float]]:
    """95% intervals, of shape (2, n), and axis limits that hold zero. A bar that is unbounded, or
    would dwarf the estimates, runs off the axis."""
    ends = estimate + Z_95 * np.array([-error, error])
    reach = 3 * np.abs(estimate).max(initial=0) or 1.0
    shown = np.concatenate([[0], estimate, ends.clip(-reach, reach).ravel()])
    margin = 0.05 * np.ptp(shown) or 1.0
    limits = shown.min() - margin, shown.max() + margin
    return np.nan_to_num(ends, neginf=-100 * reach, posinf=100 * reach), limits


def _inches(ax: Axes) -> tuple[float, float]:
    box, page, dpi = ax.get_position(original=True), ax.figure.bbox, ax.figure.dpi
    return box.width * page.width / dpi, box.height * page.height / dpi
