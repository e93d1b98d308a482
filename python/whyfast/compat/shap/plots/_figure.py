"""The figure on which each of shap's plots draws, pyplot's current one or a new one."""

from numbers import Real
from typing import Any
from weakref import WeakSet

from matplotlib import pyplot

from whyfast.compat.shap.plots._margins import fit_margins

_WIDTH, _ROW_INCHES, _MARGIN_INCHES = 8, 0.4, 1.5
_UNFITTED: WeakSet[Any] = WeakSet()
"""The figures of one plot each, whose margins are set once the plot is drawn."""


def current_axes(ax: Any, size: Any = None, rows: int = 0) -> Any:
    """Return the given axes, or else pyplot's current ones.

    Their figure is resized unless it has other axes: to a pair of inches, or to the height of
    `rows` rows at "auto" or at a number of inches each.
    """
    if ax is not None:
        return ax
    ax = pyplot.gca()
    figure = ax.figure
    if len(figure.axes) > 1:
        if figure.get_layout_engine() is None:
            figure.set_layout_engine("tight")
        return ax
    if size is not None:
        row: Any = size if isinstance(size, Real) else _ROW_INCHES
        is_pair = isinstance(size, list | tuple)
        figure.set_size_inches(size if is_pair else (_WIDTH, rows * row + _MARGIN_INCHES))
    _UNFITTED.add(figure)
    return ax


def new_axes(ax: Any, size: Any = None) -> Any:
    """Return the given axes, or else those of a new figure, where shap opens one."""
    if ax is None:
        figure, ax = pyplot.subplots(figsize=size)
        _UNFITTED.add(figure)
    return ax


def side_by_side(count: int, size: tuple[float, float], **sharing: Any) -> Any:
    """Return a row of axes on a new figure."""
    return pyplot.subplots(1, count, figsize=size, squeeze=False, layout="tight", **sharing)[1][0]


def style_axes(
    ax: Any, *, title: str | None = None, axis_color: Any = None, log: bool = False
) -> Any:
    if title is not None:
        ax.set_title(title)
    if axis_color is not None:
        ax.tick_params(color=axis_color, labelcolor=axis_color)
    if log:
        ax.set_xscale("symlog")
    return ax


def show_or_return(drawn: Any, show: bool) -> Any:
    """Show the figure, or else return what was drawn on."""
    while _UNFITTED:
        if (figure := _UNFITTED.pop()).get_layout_engine() is None and figure.axes:
            fit_margins(figure)
    if show:
        pyplot.show()
    return None if show else drawn
