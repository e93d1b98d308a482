"""Prototypes and criticisms among the rows, on their first two principal axes."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from sklearn.utils.extmath import randomized_svd

from whyfast.plot.canvas import axes_for, caption, color_bar, name_axis, write
from whyfast.plot.choice import expect
from whyfast.plot.palette import FAINT, INK, SIGNED
from whyfast.results.prototypes import Prototypes

_MOST_LABELS = 40


def prototypes(result: Prototypes, *, ax: Axes | None = None) -> Axes:
    """The rows coloured by their witness, with dots on prototypes and crosses on criticisms.

    Args:
        result: Prototypes and criticisms.
        ax: The axes to draw on; by default those of a new figure.
    """
    count, picks = len(expect(result, Prototypes, "prototypes").prototypes), len(result.picked)
    # A column of zeros gives a table of one column its second axis.
    centred = np.pad(result.sketch - result.sketch[picks:].mean(axis=0), [(0, 0), (0, 1)])
    places = centred @ randomized_svd(centred, 2, random_state=0)[2].T
    ax = axes_for(ax, 7, 5)
    witness = result.witness[result.sketched[picks:]]
    colors = {"cmap": SIGNED, "norm": CenteredNorm(), "edgecolors": FAINT, "linewidths": 0.3}
    dots = ax.scatter(*places[picks:].T, s=14, c=witness, **colors)  # type: ignore[misc, arg-type]
    for own, marker in (places[:count], "o"), (places[count:picks], "X"):
        ax.scatter(own[:, 0], own[:, 1], s=70, color=INK, marker=marker, edgecolors="white")
    for row, (x, y) in zip(result.sketched[:picks], places[:_MOST_LABELS], strict=False):
        write(ax, str(row), (x, y), (6, 6), fontsize=8)
    color_bar(ax, dots, "witness: above 0, too few prototypes")
    name_axis(ax.xaxis, "first principal axis")
    name_axis(ax.yaxis, "second principal axis")
    shown, rows = len(witness), len(result.witness)
    sample = f"{shown:,} of {rows:,} rows shown" * (shown < rows)
    caption(ax, "dots are prototypes, crosses criticisms, numbers their rows", sample)
    return ax
