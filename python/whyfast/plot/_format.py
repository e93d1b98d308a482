"""Formatting of names and numbers for plots."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from whyfast._methods.lime.result import LimeAttribution
from whyfast._results.fidelity import Surrogate
from whyfast._results.result import Result, format_count
from whyfast._results.rules import format_prediction
from whyfast._results.sliceable import Sliceable
from whyfast._results.text_and_image import PartAttribution

Z_95 = 1.96
"""The half-width of a 95% interval, in standard errors."""

NAME_WIDTH = 30
_WORD_END = re.compile(r"[ _/…](?=.)|(?<=[^\W\d])[-.:,](?=\w)|(?<=[a-z])(?=[A-Z])")
_YEARS = range(1500, 2200)


def truncate(text: Any, width: int = NAME_WIDTH) -> str:
    """Fit text on one line by cutting its middle, since long names often differ at their ends."""
    line = "".join(letter if letter.isprintable() else " " for letter in str(text))
    return line if len(line) <= width else f"{line[: width // 2]}…{line[1 - (width + 1) // 2 :]}"


def truncate_distinct(texts: Sequence[str], width: int) -> list[str]:
    """Truncate each text, but by less where different texts would become the same."""
    labels = [truncate(text, width) for text in texts]
    for wider in range(width + 2, 4 * width, 2):
        counts = Counter(labels)
        pairs = zip(texts, labels, strict=True)
        labels = [truncate(text, wider) if counts[label] > 1 else label for text, label in pairs]
    return labels


def wrap_label(text: Any, width: int = NAME_WIDTH) -> str:
    """Fit text on at most two lines, broken between words, also those of a name in code."""
    line = truncate(text, 2 * width)
    if len(line) <= width:
        return line.strip()
    # A line that runs a little over reads better than a word in two halves.
    longest = width + width // 4
    breaks = [match.end() for match in _WORD_END.finditer(line)]
    fitting = [i for i in breaks if len(line) - longest <= i <= longest] or [width]
    cut = min(fitting, key=lambda i: (max(i - 1, len(line) - i, width), line[i - 1] != " ", -i))
    return f"{line[:cut].strip()}\n{line[cut:].strip()}"


def format_number(value: float, span: float = 0.0, *, signed: bool = False) -> str:
    """Format to three significant digits, or as many more as resolve a hundredth of `span`."""
    value = 0.0 if abs(value) < 1e-12 * span else value
    sign, size, digits = "+" if signed and value else "", abs(value), 3
    if 0 < span < size < math.inf:
        digits = min(3 + math.floor(math.log10(size)) - math.floor(math.log10(span)), 15)
    if 999.5 <= size < 10.0 ** max(digits, 7):
        text = f"{value:{sign},.{max(digits - len(str(int(size))), 0)}f}"
        text = text.rstrip("0").rstrip(".") if "." in text else text
    else:
        text = f"{value + 0.0:{sign}.{digits}g}"
    return text.replace("e+0", "e").replace("e+", "e").replace("e-0", "e-").replace("-", "−")


def format_feature_number(value: float, span: float = 0.0) -> str:
    """Format a feature's value. What may be a year has no thousands separator."""
    may_be_year = span < len(_YEARS) and float(value).is_integer() and int(value) in _YEARS
    return str(int(value)) if may_be_year else format_number(value, span)


def format_margin(margin: float) -> str:
    """Format the half-width of an interval, such as `± 0.2`."""
    return "± unknown" if math.isnan(margin) else f"± {format_number(margin)}"


def format_percent(value: float) -> str:
    """Format a fraction as a percentage; NaN as an empty string."""
    if 0 < value < 0.0005 or 0.9995 <= value < 1:
        return "<0.1%" if value < 0.5 else ">99.9%"
    return "" if math.isnan(value) else f"{value:.1%}".replace(".0%", "%")


def format_rule_output(prediction: Any) -> str:
    """Format a rule's prediction; None as an empty string."""
    return "" if prediction is None else format_prediction(prediction)


def format_fidelity(result: Surrogate) -> str:
    """Describe a surrogate's fidelity, with its 95% interval."""
    if not len(result.held_out):
        return "fidelity unknown, as no rows were held out"
    rows, margin = format_count(len(result.held_out), "held-out row"), Z_95 * result.fidelity_error
    if result.classes:
        return f"agrees with the model on {result.fidelity:.1%} ± {margin:.1%} of {rows}"
    return f"R² against the model {result.fidelity:.3f} ± {margin:.3f} on {rows}"


def describe_output(result: Result, target: Any = None) -> str:
    """Name the explained output (or the one that `target` selects) and its scale."""
    if target is not None:
        result = replace(result, output_names=(target,))
    return truncate(result.output_label, 60)


def _format_feature_value(result: Sliceable, position: int) -> str:
    """Format the first row's value of a column."""
    table = result.table.take(slice(0, 1))
    column, value = table.schema.columns[position], float(table.column(position)[0])
    is_long = column.kind == "float" and 0 < abs(value) < 1000
    return f"{value:.4g}" if is_long else column.text(value)


def feature_label(result: Sliceable, feature: int) -> str:
    """Label a feature with the first row's value, such as `age = 41`. A group has none."""
    if isinstance(result, LimeAttribution):
        return str(result[:1, [feature]].descriptions()[0, 0])
    if isinstance(result, PartAttribution) or np.isnan(result.table.matrix(slice(1))).all():
        return result.features[feature].name
    name, members = result.features[feature]
    if len(members) != 1:
        return name
    value = truncate(_format_feature_value(result, members[0]), 20)
    return f"{truncate(name, 2 * NAME_WIDTH - 3 - len(value))} = {value}"


def describe_method(result: Result) -> str:
    """Describe a network's attribution, such as "saliency for the raw output of 'cat'"."""
    method = result.method.replace("_", " ").replace("grad cam", "Grad-CAM")
    return f"{method} for the {describe_output(result)}"
