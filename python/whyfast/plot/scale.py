"""The axis along which a model's output runs, on its own scale or read as a probability."""

import math
from typing import Literal, TypeAlias

from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter

from whyfast.errors import InputError
from whyfast.options import one_of
from whyfast.plot.canvas import name_axis
from whyfast.plot.wording import number, output_of
from whyfast.results.result import Result

Link: TypeAlias = Literal["identity", "logit"]


class Scale:
    """Writes outputs. With the logit link, lengths stay log-odds and numbers are probabilities."""

    def __init__(self, result: Result, link: Link) -> None:
        one_of("link", link, ("identity", "logit"))
        if link == "logit" and result.output == "probability":
            raise InputError("link='logit' is for log-odds, but these are probabilities already.")
        self._result, self._is_logit = result, link == "logit"

    def text(self, value: float, span: float = 0.0) -> str:
        """An output, with the digits that tell it from others within `span`."""
        if not self._is_logit:
            return number(value, span)
        probability = 0.5 + math.tanh(value / 2) / 2
        return number(probability, min(10 * (1 - probability), span or 1))

    def mark(self, axis: Axis) -> None:
        """Name the axis, and write its ticks on this scale."""
        label = output_of(self._result)
        if self._is_logit:
            label = f"{label.replace('raw output', 'probability', 1)}, spaced by log-odds"
            axis.set_major_formatter(FuncFormatter(lambda value, _: self.text(value)))
        name_axis(axis, label)
