"""A panel to the right of a plot of rows, which holds a small drawing for each row."""

from matplotlib.axes import Axes

from whyfast.plot._axes import SMALL
from whyfast.plot._colors import MUTED


def side_panel(ax: Axes, title: str, width: float = 0.9) -> Axes:
    """Give part of the place of `ax` to blank axes with its rows, and x from 0 to 1.

    `width` is relative to what `ax` keeps.
    """
    if (spec := ax.get_subplotspec()) is None:
        panel = ax.inset_axes((1.04, 0, width, 1))
    else:
        halves = spec.subgridspec(1, 2, width_ratios=[1, width])
        ax.set_subplotspec(halves[0])
        panel = ax.figure.add_subplot(halves[1])
    panel.set(xlim=(0, 1), ylim=ax.get_ylim(), xticks=[], yticks=[])
    panel.spines[:].set_visible(False)
    panel.set_title(title, loc="left", color=MUTED, **SMALL)
    return panel
