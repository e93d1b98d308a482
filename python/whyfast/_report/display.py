"""Results as the page shows them: with the user's display names, as figures and tables."""

import math
from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from whyfast._pages.wording import Wording
from whyfast._results.rules import Rule
from whyfast._tables import Column, Feature
from whyfast._tables.backend import TableBackend
from whyfast.plot._format import Z_95, format_feature_number, format_margin, format_number, truncate
from whyfast.plot._html import Html, figure_html, table_html
from whyfast.plot._text_table import TextTable

_Value = TypeVar("_Value")

_FEATURE_FIELDS = ("feature_names", "column_names", "pairs")
_CLASS_FIELDS = ("output_names", "classes", "class_fidelity", "desired_classes")
_CELL_CHARS = 240


def renamed(result: _Value, wording: Wording) -> _Value:
    """Copy a result with the display names of its columns, groups and classes.

    The raw output of a regressor without a link is called its prediction.
    """
    predictor = wording.task.predictor
    is_prediction = not wording.task.classes and predictor.scale in ("identity", "unknown")

    def class_name(label: Any) -> Any:
        return wording.class_name(label) if label in wording.class_names else label

    def rename_field(owner: Any, name: str) -> Any:
        value = getattr(owner, name)
        if name == "output" and value == predictor.output == "raw" and is_prediction:
            return "prediction"
        # Only a rule that gives a class has a precision.
        is_class = name == "prediction" and isinstance(owner, Rule) and owner.precision >= 0
        if name in _CLASS_FIELDS or is_class:
            return _each(class_name, value)
        return _each(wording.column, value) if name in _FEATURE_FIELDS else rename(value)

    def rename(value: Any) -> Any:
        if isinstance(value, Column):
            return replace(value, name=wording.column(value.name))
        if isinstance(value, Feature):
            return value._replace(name=wording.column(value.name))
        if type(value) in (list, tuple):
            return type(value)(map(rename, value))
        if not is_dataclass(value) or isinstance(value, type | TableBackend):
            return value
        names = (each.name for each in fields(value) if each.init)
        return replace(value, **{name: rename_field(value, name) for name in names})

    copy: _Value = rename(result)
    return copy


def _each(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function to a name, to the names in nested sequences, or to the keys of a dict."""
    if type(value) in (list, tuple):
        return type(value)(_each(function, item) for item in value)
    if isinstance(value, dict):
        return {function(key): item for key, item in value.items()}
    if isinstance(value, np.ndarray):
        return np.fromiter(map(function, value.tolist()), object)
    return None if value is None else function(value)


def plot_html(function: Callable[..., Any], *results: Any, **options: Any) -> Html:
    return figure_html(partial(function, *results, **options))


def lines_html(lines: Sequence[dict[str, str]], note: str = "") -> Html:
    """Render a table. Very long values, such as whole texts, lose their middle."""
    cut = [
        {name: "\n".join(map(shorten, x.split("\n"))) for name, x in line.items()} for line in lines
    ]
    return table_html(TextTable("", cut, note))


def shorten(text: str) -> str:
    """Cut a line; of a change, both the old value and the new."""
    sides = text.split(" → ", 1)
    return " → ".join(truncate(side, _CELL_CHARS // len(sides)) for side in sides)


def format_value(column: Column, value: float, span: float) -> str:
    """Format a feature's value for a sentence, with the digits that resolve `span`."""
    if column.kind in ("float", "integer") and not math.isnan(value):
        return format_feature_number(value, span)
    text = truncate(column.text(value))
    return repr(text) if isinstance(column.label(value), str) else text


def rounded(value: float, span: float) -> float:
    """Round a number to about a hundredth of `span`."""
    return round(float(value), 2 - math.floor(math.log10(span))) if span > 0 else value


def with_margin(value: float, error: float, *, signed: bool = False) -> str:
    """Format a number with its 95% interval, if it has one."""
    error = error if error > 1e-9 * abs(value) else 0
    number = format_number(value, 20 * error, signed=signed)
    return f"{number} {format_margin(float(f'{Z_95 * error:.2g}'))}" if error > 0 else number


def listing(items: Sequence[str], max_items: int = 5) -> str:
    """Join items as in a sentence: "a, b and c"."""
    if len(items) > max_items:
        items = [*items[: max_items - 1], f"{len(items) - max_items + 1:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
