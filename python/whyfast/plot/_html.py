"""Results as self-contained HTML, with all of the user's text escaped."""

import io
import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jinja2
import matplotlib as mpl
import numpy as np
from markupsafe import Markup

from whyfast._base.validation import check_int
from whyfast._results.text_and_image import PartAttributions, TextAttribution
from whyfast.nn._base.result import TensorAttribution
from whyfast.nn._generation.result import Generation
from whyfast.plot._axes import offscreen
from whyfast.plot._colors import CmapLike, text_color_on
from whyfast.plot._dispatch import draw
from whyfast.plot._format import format_number
from whyfast.plot._text import Passage
from whyfast.plot._text_table import TextTable, to_text_table

_NOTEBOOK_ROWS = 20
_SVG_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "whyfast",
    "svg.image_inline": True,
}


class Html(Markup):
    """An HTML string that notebooks render."""

    def _repr_html_(self) -> str:
        return str(self)


class _Mark(NamedTuple):
    fill: str
    ink: str
    value: str


@cache
def templates(package: str) -> jinja2.Environment:
    """Return the Jinja environment for a package's templates, with escaping on."""
    return jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def to_html(result: Any, kind: str | None = None, **options: Any) -> Html:
    """Render a result as self-contained HTML: a table, highlighted text, or its plot as SVG.

    Args:
        result: Any result.
        kind: The name of a plot, such as "force"; by default the one that fits.
        **options: Those of that plot.
    """
    if kind in (None, "text") and _is_text(result):
        return Html().join(_text_html(item, **options) for item in _split_texts(result))
    if kind in (None, "table") and to_text_table(result, 1) is not None:
        return _result_table_html(result, **options)
    return figure_html(lambda: draw(result, kind, **options))


def notebook_html(result: Any) -> str | None:
    """Render a table or highlighted text for a notebook; None falls back to `repr`."""
    if _is_text(result):
        return None if len(_split_texts(result)) > _NOTEBOOK_ROWS else str(to_html(result))
    table = to_text_table(result, _NOTEBOOK_ROWS)
    return None if table is None else str(table_html(table))


def table_html(table: TextTable) -> Html:
    return Html(templates("whyfast.plot").get_template("table.html").render(table=table))


def figure_html(plot: Callable[[], Any]) -> Html:
    """Render the figure that `plot` makes as inline SVG, leaving the fonts to the browser."""
    with offscreen():
        figure = np.ravel(plot())[0].figure
    file = io.StringIO()
    # matplotlib takes these settings from nowhere else.
    with mpl.rc_context(_SVG_STYLE):
        no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(file, format="svg", dpi=130, metadata=no_metadata)
    attributes, _, body = file.getvalue().partition("<svg")[2].partition(">")
    attributes = re.sub(r'\s+xmlns[:\w]*="[^"]*"', "", attributes)
    return Html(f'<svg role="img" style="max-width:100%;height:auto"{attributes}>{body}')


def _split_texts(result: Any) -> Any:
    """Return a sequence of a result's texts, even if it has just one."""
    has_rows = isinstance(result, TensorAttribution) and "row" in result.axes
    return result if has_rows or isinstance(result, PartAttributions) else [result]


def _is_text(result: Any) -> bool:
    if isinstance(result, TensorAttribution):
        return bool(result.tokens) and len(result.input_shape) == 1
    first = result.items[0] if isinstance(result, PartAttributions) and len(result) else result
    return isinstance(first, TextAttribution | Generation | Passage)


def _result_table_html(result: Any, *, max_rows: int = 100) -> Html:
    table = to_text_table(result, check_int("max_rows", max_rows))
    assert table is not None
    return table_html(table)


def _text_html(result: Any, *, target: Any = None, cmap: CmapLike = None, key: bool = True) -> Html:
    passage = result if isinstance(result, Passage) else Passage.of(result, target)
    palette = passage.shades(cmap)

    values = [*passage.values, *palette.get_clim()]
    fills = palette.to_rgba(np.array([value or 0.0 for value in values]))[:, :3]
    codes = ((255 * fills).round().astype(int) @ [1 << 16, 1 << 8, 1]).tolist()
    *marks, low, high = (
        None
        if value is None
        else _Mark(f"#{code:06x}", text_color_on(fill), format_number(value, signed=True))
        for value, fill, code in zip(values, fills.tolist(), codes, strict=True)
    )
    page = templates("whyfast.plot").get_template("passage.html")
    pieces = zip(passage.pieces, marks, strict=True)
    return Html(page.render(passage=passage, pieces=pieces, ends=[low, high] * key))
