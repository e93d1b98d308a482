"""The axis of a model's output, on its own scale or labelled with probabilities or rates."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, MaxNLocator

from whyfast._base.validation import check_choice
from whyfast._results.factors import format_factor, wants_factors
from whyfast._results.result import Result
from whyfast.errors import InputError
from whyfast.plot._axes import label_axis
from whyfast.plot._format import describe_output, format_number

Link: TypeAlias = Literal["identity", "logit", "log"]


class OutputAxis:
    """Formats outputs. With a link, lengths stay margins, and labels are probabilities or rates."""

    def __init__(self, result: Result, link: Link) -> None:
        check_choice("link", link, ("identity", "logit", "log"))
        self.has_factors = link == "log" and wants_factors(result, "log")
        if link == "logit" and result.scale == "probability":
            raise InputError("link='logit' is for log-odds, but these are probabilities already.")
        if link == "logit" and result.scale == "log":
            raise InputError("link='logit' is for log-odds, but these are on the log scale.")
        if link == "logit" and result.output == "raw":
            result = replace(result, output="probability")
        self._result, self._is_logit = result, link == "logit"

    def text(self, value: float, span: float = 0.0) -> str:
        """Format an output, with enough digits to tell it from others within `span`."""
        if self.has_factors:
            return format_number(rate := math.exp(value), rate * min(span, 1))
        if not self._is_logit:
            return format_number(value, span)
        probability = 0.5 + math.tanh(value / 2) / 2
        return format_number(probability, min(10 * (1 - probability), span or 1))

    def step_text(self, contribution: float) -> str:
        """Format a contribution, or its factor."""
        if self.has_factors:
            return format_factor(contribution)
        return format_number(contribution, signed=True)

    def decorate(self, axis: Axis) -> None:
        """Set the axis's label and ticks."""
        label = describe_output(self._result)
        if self.has_factors:
            label = "prediction, on a log scale"
            _set_log_ticks(axis, lambda value: f"{value:,.12g}")
        if self._is_logit:
            label = f"{label}, spaced by log-odds"
            axis.set_major_locator(_RoundProbabilities(7))
            axis.set_major_formatter(FuncFormatter(lambda value, _: self.text(value)))
        label_axis(axis, label)


def label_factors(axis: Axis) -> None:
    """Label an axis of contributions on the log scale with their factors."""
    _set_log_ticks(axis, lambda value: f"× {value:,.12g}")
    label_axis(axis, "factor of the prediction, on a log scale")


def _set_log_ticks(axis: Axis, text: Callable[[float], str]) -> None:
    axis.set_major_locator(_RoundExponentials(7))
    axis.set_major_formatter(FuncFormatter(lambda value, _: text(math.exp(value))))


class _RoundExponentials(MaxNLocator):
    """Evenly spaced logarithms, each moved a little to that of a round number."""

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        even = super().tick_values(vmin, vmax)
        return [_round_logarithm(tick, 0.3 * (even[1] - even[0])) for tick in even]


def _round_logarithm(logarithm: float, tolerance: float) -> float:
    """Return the logarithm within `tolerance` of the roundest number."""
    number = math.exp(logarithm)
    unit = 10.0 ** math.floor(math.log10(number))
    for step in (unit / 10**digits / halves for digits in range(15) for halves in (1, 2)):
        if abs((moved := math.log(round(number / step) * step)) - logarithm) <= tolerance:
            return moved
    return logarithm


class _RoundProbabilities(MaxNLocator):
    """Evenly spaced log-odds, each moved a little to where the probability is a round number."""

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        even = super().tick_values(vmin, vmax)
        return [_round_log_odds(tick, 0.3 * (even[1] - even[0])) for tick in even]


def _round_log_odds(log_odds: float, tolerance: float) -> float:
    """Return the log-odds within `tolerance` for which min(p, 1 − p) is roundest."""
    smaller = 1 / (1 + math.exp(min(abs(log_odds), 700)))
    unit = 10.0 ** math.floor(math.log10(smaller))
    for step in (unit / 10**digits / halves for digits in range(15) for halves in (1, 2)):
        rounded = round(smaller / step) * step
        moved = math.copysign(math.log(1 / rounded - 1), log_odds)
        if abs(moved - log_odds) <= tolerance:
            return moved
    return log_odds
