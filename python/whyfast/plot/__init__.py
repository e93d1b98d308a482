"""Plots of results, on matplotlib.

A plot reads a result and never calls a model. It draws on `ax`, or on a new figure, and returns
the axes; it shows nothing and changes no global style.
"""

# ruff: noqa: E402 (a missing extra must be named before anything imports it)
from whyfast.extras import require

require("matplotlib", "plot")
require("jinja2", "plot")

from whyfast.plot.bars import bar, importance
from whyfast.plot.dependence import scatter
from whyfast.plot.dispatch import draw
from whyfast.plot.forces import force
from whyfast.plot.grids import heatmap, interaction_matrix
from whyfast.plot.steps import decision, waterfall
from whyfast.plot.swarm import beeswarm, violin

__all__ = [
    "bar",
    "beeswarm",
    "decision",
    "draw",
    "force",
    "heatmap",
    "importance",
    "interaction_matrix",
    "scatter",
    "violin",
    "waterfall",
]
