"""Text plots: tokens highlighted by their SHAP values, as HTML."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from whyfast import plot
from whyfast.compat.shap._explanation import Explanation
from whyfast.compat.shap._nesting import shape_of
from whyfast.compat.shap.plots import colors
from whyfast.compat.shap.plots._results import check_explanation
from whyfast.plot._format import format_number
from whyfast.plot._text import Passage


def text(
    shap_values: Any,
    num_starting_labels: int = 0,
    grouping_threshold: float = 0.01,
    separator: str = "",
    xmin: float | None = None,
    xmax: float | None = None,
    cmax: float | None = None,
    display: bool = True,
) -> str | None:
    """Show each text once for each output; or, without `display`, give the HTML.

    The `num_starting_labels` strongest tokens carry their values. Every token has its own colour
    and there is no axis, so `grouping_threshold`, `xmin` and `xmax` have nothing to change.
    """
    passages = _passages(check_explanation(shap_values, "text"), separator, num_starting_labels)
    html = "\n".join(
        plot.to_html(passage._replace(limit=cmax), cmap=colors.red_white_blue)
        for passage in passages
    )
    if display and "IPython" in sys.modules:
        from IPython.display import display_html

        display_html(html, raw=True)
    return None if display else html


def _passages(explanation: Explanation, separator: str, n_labelled: int) -> Iterator[Passage]:
    has_rows = len(shape_of(explanation.data)) > 1
    names = explanation.output_names
    arrays = explanation.values, explanation.data
    rows = zip(*arrays, strict=True) if has_rows else [arrays]
    for row, (values, tokens) in enumerate(rows):
        columns = np.reshape(values, (len(tokens), -1)).T if len(tokens) else ()
        row_names = names[row] if len(shape_of(names)) > 1 else names
        for i, column in enumerate(columns):
            name = row_names if isinstance(row_names, str | None) else row_names[i]
            name = "the model output" if name is None else name
            pieces = [f"{token}{separator}" for token in tokens]
            for j in np.argsort(-np.abs(column))[:n_labelled]:
                pieces[j] += f"[{format_number(column[j], signed=True)}] "
            yield Passage(pieces, column.tolist(), f"contribution to {name}")
