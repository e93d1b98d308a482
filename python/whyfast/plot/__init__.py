"""Plots of results, on matplotlib.

A plot reads a result and never calls a model. It draws on `ax`, or on a new figure, and returns
the axes; it shows nothing and changes no global style.
"""

# ruff: noqa: E402 (a missing extra must be named before anything imports it)
from whyfast.extras import require

require("matplotlib", "plot")
require("jinja2", "plot")

from whyfast.plot.bars import bar, importance
from whyfast.plot.branches import tree
from whyfast.plot.curves import effect, effects
from whyfast.plot.densities import likelihoods
from whyfast.plot.dependence import scatter
from whyfast.plot.dispatch import draw
from whyfast.plot.forces import force
from whyfast.plot.grids import heatmap, interaction_matrix
from whyfast.plot.highlight import Passage, text
from whyfast.plot.landmarks import prototypes
from whyfast.plot.markup import notebook_html, to_html
from whyfast.plot.overlay import Picture, image
from whyfast.plot.shares import decomposition, interaction_strength
from whyfast.plot.stems import influence
from whyfast.plot.steps import decision, waterfall
from whyfast.plot.swarm import beeswarm, violin
from whyfast.plot.tabulated import table
from whyfast.plot.weights import effect_boxes, penalty_path, stability, weights

__all__ = [
    "Passage",
    "Picture",
    "bar",
    "beeswarm",
    "decision",
    "decomposition",
    "draw",
    "effect",
    "effect_boxes",
    "effects",
    "force",
    "heatmap",
    "image",
    "importance",
    "influence",
    "interaction_matrix",
    "interaction_strength",
    "likelihoods",
    "notebook_html",
    "penalty_path",
    "prototypes",
    "scatter",
    "stability",
    "table",
    "text",
    "to_html",
    "tree",
    "violin",
    "waterfall",
    "weights",
]
