"""The text plot: each token highlighted by its attribution."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.patches import Rectangle

from whyfast._results.text_and_image import TextAttribution
from whyfast.errors import InputError
from whyfast.nn._base.result import TensorAttribution
from whyfast.nn._generation.result import Generation
from whyfast.plot._axes import add_text, caption, colorbar, get_axes, size_inches, text_width
from whyfast.plot._colors import DARK, DIVERGING, CmapLike, get_cmap, text_color_on
from whyfast.plot._format import describe_method, describe_output, truncate
from whyfast.plot._inputs import check_type, sampling_note, select_top_output

_POINTS, _LINE_POINTS = 10, 19
_WIDTH_INCHES = 8.5
_MAX_LINES = 60


class Passage(NamedTuple):
    """A text in pieces, each with a value or None.

    Attributes:
        pieces: The pieces, which together are the whole text.
        values: The value of each.
        label: What the values are.
        note: A caption.
        limit: The value at which the colours end; by default the strongest.
    """

    pieces: Sequence[str]
    values: Sequence[float | None]
    label: str = "contribution"
    note: str = ""
    limit: float | None = None

    @classmethod
    def of(cls, result: TextAttribution | TensorAttribution | Generation, target: Any) -> "Passage":
        """Convert a text's attributions for one output, by default the highest."""
        if isinstance(result, TensorAttribution):
            return cls._from_tokens(result)
        if isinstance(result, Generation):
            return cls._from_prompt(result if target is None else result[:, target])
        selected = select_top_output(check_type(result, TextAttribution, "text"), target)
        pairs = selected.highlights()
        values = [None if value is None else float(value) for _, value in pairs]
        label = f"contribution to the {describe_output(selected)}"
        return cls([piece for piece, _ in pairs], values, label, sampling_note(selected))

    @classmethod
    def _from_tokens(cls, result: TensorAttribution) -> "Passage":
        if not result.tokens or len(result.tokens) != 1 or len(result.input_shape) != 1:
            raise InputError("text shows the tokens of one input. Choose one with result[0].")
        pieces: list[str] = []
        values: list[float | None] = []
        tokens = result.tokens[0]
        for token, space, value in zip(tokens, tokens.spaces, result.values.ravel(), strict=True):
            pieces += [space, token]
            values += [None, float(value) if token else None]
        label = describe_method(result)
        return cls(pieces, values, label, sampling_note(result))

    @classmethod
    def _from_prompt(cls, result: Generation) -> "Passage":
        pieces, values = zip(*result.highlights(), strict=True)
        label = f"{result.method.replace('_', ' ')} for the {result.output_label}"
        return cls(pieces, values, label, f"answer: {truncate(result.continuation.strip(), 200)}")

    def shades(self, cmap: CmapLike) -> ScalarMappable:
        """Return the colour scale, with the strongest value at an end and zero in the middle."""
        if len(self.pieces) != len(self.values):
            raise InputError(f"{len(self.pieces)} pieces of text have {len(self.values)} values.")
        limit = self.limit or max((abs(value or 0) for value in self.values), default=0) or 1
        return ScalarMappable(Normalize(-limit, limit), get_cmap(cmap, DIVERGING))


def text(
    result: TextAttribution | TensorAttribution | Generation | Passage,
    *,
    target: Any = None,
    cmap: CmapLike = None,
    key: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw the text with its tokens highlighted: positive orange, negative blue.

    A figure holds 60 lines; `to_html` shows a text of any length, in any script.

    Args:
        result: The attributions of one text.
        target: The output to show; by default the highest. For generated text, a part of the
            answer; by default all of it.
        cmap: The colours from negative through zero to positive.
        key: Whether to show the scale of colours.
        ax: The axes to draw on; by default a new figure's.
    """
    passage = result if isinstance(result, Passage) else Passage.of(result, target)
    mappable = passage.shades(cmap)
    line_width = 72 * (_WIDTH_INCHES - 1.3 if ax is None else 0.85 * size_inches(get_axes(ax))[0])
    words, is_cut = _typeset(passage, line_width)
    lines = max(words[-1].line + 1 if words else 0, 4)
    ax = get_axes(ax, _WIDTH_INCHES, 0.7 + lines * _LINE_POINTS / 72)
    for word in words:
        text_color = DARK
        if word.value is not None:
            fill = mappable.to_rgba(np.array(word.value))
            corner, text_color = (word.left - 1, word.line - 0.42), text_color_on(fill)
            ax.add_patch(Rectangle(corner, word.width + 2, 0.84, color=fill, linewidth=0))
        start = (word.left, word.line)
        add_text(ax, word.text, start, (0, -3.5), va="baseline", fontsize=_POINTS, color=text_color)
    ax.set(xlim=(-2, line_width), ylim=(lines - 0.5, -0.5), xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
    if key:
        colorbar(ax, mappable, "")
    caption(ax, passage.label, passage.note, "the text goes on" * is_cut)
    return ax


class _Word(NamedTuple):
    text: str
    value: float | None
    left: float
    width: float
    line: int


def _typeset(passage: Passage, line_width: float) -> tuple[list[_Word], bool]:
    """Lay the words out on lines of `line_width` points; also return whether some were cut."""
    words: list[_Word] = []
    left, line = 0.0, 0
    for piece, value in zip(passage.pieces, passage.values, strict=True):
        for part in re.findall(r"\n|[^\S\n]+|\S{1,40}", piece):
            is_space = part.isspace()
            width = 0.42 * _POINTS if is_space else text_width(truncate(part, 40), _POINTS) + 1
            if part == "\n" or (left and left + width > line_width and not is_space):
                left, line = 0.0, line + 1
            if line == _MAX_LINES:
                return words, True
            if not is_space:
                words.append(_Word(truncate(part, 40), value, left, width, line))
            left += width * (part != "\n")
    return words, False
