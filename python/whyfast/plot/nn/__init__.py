"""Plots of the results of `whyfast.nn`, which each result's `plot()` draws."""

from collections.abc import Callable
from typing import Any

PLOTS: dict[type, Callable[..., Any]] = {}
