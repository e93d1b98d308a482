"""Margins that fit a plot's labels.

matplotlib's layout engines draw the whole figure once more on every save, which would make a plot
slower than shap's. Here the margins are set once, from the widths of the labels.
"""

from collections.abc import Iterable
from typing import Any

from matplotlib.ticker import FixedLocator

from whyfast.plot._axes import text_width

_LINE_INCHES, _NUMBER_INCHES, _PAD_INCHES = 0.18, 0.5, 0.2
_MAX_SHARE = 0.42


def fit_margins(figure: Any) -> None:
    """Fit the margins of a figure that holds one plot, with its colour bar and twins."""
    ax, *others = figure.axes
    captions = [text for text in ax.texts if text.get_gid() == "caption"]
    left = _tick_inches(ax.yaxis) + _height([ax.yaxis.label])
    bottom = _LINE_INCHES + _height([ax.xaxis.label, *captions])
    if isinstance(ax.xaxis.get_major_locator(), FixedLocator):
        bottom += _width(text for text in ax.get_xticklabels() if text.get_rotation())
    right = 0.1
    for other in others:
        if other.yaxis.get_visible():
            right = max(right, _tick_inches(other.yaxis) + _height([other.yaxis.label]) - 0.1)
    if (legend := ax.get_legend()) is not None and not others:
        right += 0.4 + _width([*legend.get_texts(), legend.get_title()])
    # Programs add a title afterwards.
    top = max(_height([ax.title]), _LINE_INCHES)
    width, height = figure.get_size_inches()
    sides = (left, width), (bottom, height), (right, width), (top, height)
    shares = [min((inches + _PAD_INCHES) / length, _MAX_SHARE) for inches, length in sides]
    figure.subplots_adjust(shares[0], shares[1], 1 - shares[2], 1 - shares[3])


def _tick_inches(axis: Any) -> float:
    is_fixed = isinstance(axis.get_major_locator(), FixedLocator)
    return _width(axis.get_ticklabels()) if is_fixed else _NUMBER_INCHES


def _width(texts: Iterable[Any]) -> float:
    lines = [(line, text.get_fontsize()) for text in texts for line in text.get_text().split("\n")]
    longest = sorted(lines, key=lambda line: len(line[0]))[-3:]
    return max((text_width(*line) for line in longest), default=0) / 72


def _height(texts: Iterable[Any]) -> float:
    return _LINE_INCHES * sum(len(text.get_text().splitlines()) for text in texts)
