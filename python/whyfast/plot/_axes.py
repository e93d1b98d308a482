"""Axes, labels and legends shared by all plots. Style is set on the artists, never globally."""

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path

from whyfast.errors import InputError, InputTypeError
from whyfast.plot._colors import DARK, FAINT, MUTED, Color
from whyfast.plot._format import truncate, wrap_label

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Text properties that keep a `$` or `_` in a name from being parsed as TeX."""

SMALL: dict[str, Any] = {"fontsize": 9, **PLAIN}
SLANTED: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
ROW_INCHES = 0.36

_offscreen = ContextVar("offscreen", default=False)


@contextmanager
def offscreen() -> Iterator[None]:
    """Create figures without pyplot, so that no window or notebook cell shows them."""
    token = _offscreen.set(True)
    try:
        yield
    finally:
        _offscreen.reset(token)


def new_figure(width: float, height: float) -> Figure:
    """Create a figure of this size in inches, with constrained layout."""
    if _offscreen.get():
        return Figure((width, height), layout="constrained")
    # Loading pyplot chooses a backend, which a report has no use for.
    from matplotlib import pyplot

    return pyplot.figure(figsize=(width, height), layout="constrained")


def get_axes(ax: Axes | None, width: float = 7.0, height: float = 4.4) -> Axes:
    """Return the given axes, or those of a new figure, with light spines and ticks."""
    if ax is None:
        ax = new_figure(width, height).add_subplot()
    elif not isinstance(ax, Axes):
        raise InputTypeError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(MUTED)
    ax.tick_params(color=MUTED, labelsize=9)
    ax.set_axisbelow(True)
    return ax


def panels(ax: Any, count: int, columns: int, width: float, height: float) -> Any:
    """Return an array of `count` axes: the given ones, or a new grid of panels of this size."""
    if ax is None:
        rows, columns = -(-count // columns), min(columns, count)
        figure = new_figure(columns * width, rows * height)
        ax = [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
    if len(given := np.ravel(ax)) < count:
        raise InputError(f"There are {count} panels to draw, but ax has {len(given)} axes.")
    return given[:count]


def row_axes(
    ax: Axes | None, labels: Sequence[str], *, width: float = 7.5, row: float = ROW_INCHES
) -> Axes:
    """Return axes with a labelled row at y = 0, 1, ..., from the top down."""
    ax = get_axes(ax, width, min(1.3 + row * max(len(labels), 2), 200))
    ax.set_yticks(range(len(labels)), [wrap_label(label) for label in labels], **SMALL)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.tick_params(axis="y", left=False, length=0, pad=6)
    ax.locator_params(axis="x", nbins=7)
    ax.spines["left"].set_visible(False)
    return ax


def label_axis(axis: Axis, text: str) -> None:
    """Label an axis, wrapping the text to the axis's length."""
    side = int(axis.axis_name == "y")  # type: ignore[attr-defined]
    width = max(int(size_inches(axis.axes)[side] * 12), 24)
    has_long_word = any(len(word) > width for word in text.split())
    text = (
        wrap_label(text, width) if has_long_word else _wrap_evenly(truncate(text, 3 * width), width)
    )
    axis.set_label_text(text, fontsize=10, **PLAIN)


def _wrap_evenly(text: str, width: int) -> str:
    """Wrap text into lines of about equal length."""
    lines = -(-len(text) // width) or 1
    even = min(len(text) // lines + 8, width)
    return textwrap.fill(text, even, break_long_words=False, break_on_hyphens=False)


def size_inches(ax: Axes) -> tuple[float, float]:
    """Return the width and height of axes, before layout has made room for labels."""
    return ax.bbox.width / ax.figure.dpi, ax.bbox.height / ax.figure.dpi


@lru_cache(maxsize=4096)
def text_width(text: str, size: float) -> float:
    """Measure a line of plain text, in points."""
    font = FontProperties(size=size)
    return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] if text else 0.0


def caption(ax: Axes, *notes: str) -> None:
    """Write notes under the axes, skipping empty ones: what was sampled, left out or estimated."""
    if text := "; ".join(filter(None, notes)):
        ax.annotate(
            _wrap_evenly(text, max(int(size_inches(ax)[0] * 15), 44)),
            (0.5, 0),
            (0, -4),
            xycoords=("axes fraction", ax.xaxis.label),
            textcoords="offset points",
            ha="center",
            va="top",
            color=MUTED,
            fontsize=8,
            annotation_clip=False,
            gid="caption",
            **PLAIN,
        )


def add_text(
    ax: Axes, text: str, point: tuple[float, float], shift: tuple[float, float], **style: Any
) -> None:
    """Write small text, offset by `shift` points from a point in data coordinates."""
    defaults: dict[str, Any] = {"color": DARK, "va": "center", "annotation_clip": False, **SMALL}
    ax.annotate(text, point, shift, textcoords="offset points", **defaults | style)


def zero_line(ax: Axes, x: float = 0.0) -> None:
    """Draw a vertical reference line, and faint grid lines along the rows."""
    ax.axvline(x, color=MUTED, linewidth=0.8, zorder=0.8)
    ax.grid(axis="y", color=FAINT, linewidth=0.6, linestyle=":")


def legend(
    ax: Axes, entries: Sequence[tuple[Color, Any]], title: str = "", **placement: Any
) -> None:
    """Add a legend of (colour, label) entries, by default to the right of the axes."""
    handles = [Line2D([], [], color=color, marker="o", linestyle="") for color, _ in entries]
    placement = placement or {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    # A label that is given here is dropped if it starts with an underscore.
    box = ax.legend(handles, [" "] * len(handles), frameon=False, handletextpad=0.1, **placement)
    for text, (_, label) in zip(box.get_texts(), entries, strict=True):
        text.set(text=wrap_label(label, 22), **SMALL)
    box.set_title(wrap_label(title, 22))
    box.get_title().set(**SMALL)


def colorbar(ax: Axes, colors: ScalarMappable, label: str, bottom: float = 0.0) -> Colorbar:
    """Add a slim colour bar to the right of the axes."""
    cax = ax.inset_axes((1.03, bottom, 0.025, 1 - bottom))
    bar = ax.figure.colorbar(colors, cax=cax)
    cax.spines[:].set_visible(False)
    cax.tick_params(labelsize=8, length=2, color=MUTED)
    label_axis(cax.yaxis, label)
    cax.yaxis.label.set_fontsize(9)
    return bar


def pad_limits(low: float, high: float, before: float, after: float) -> tuple[float, float]:
    """Widen limits by these fractions of their range, which is never empty."""
    if not high > low:
        half = abs(low) / 10 or 1.0
        low, high = low - half, high + half
    return low - before * (high - low), high + after * (high - low)
