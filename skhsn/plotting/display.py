"""What the displays share: finding axes, and drawing users' text as it was typed."""

from collections.abc import Sequence
from typing import Any, Self

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.axis import Axis

# Otherwise a name with two dollar signs is parsed as a formula.
AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}
_MAX_NAMES = 40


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
    shown = range(0, len(names), -(-len(names) // _MAX_NAMES))
    axis.set_ticks(shown, [str(names[i]) for i in shown], **AS_TYPED, **style)


def room_for_names(names: Sequence[str]) -> float:
    """Inches that the labels of `name_ticks` need along their axis."""
    return 0.2 * min(len(names), _MAX_NAMES)
