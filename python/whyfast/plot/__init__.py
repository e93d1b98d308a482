"""Plots of results, drawn with matplotlib. Each public plot is in the file of its name.

A plot reads a result and never calls a model. It draws on `ax`, or on a new figure, and returns
the axes; it shows nothing and changes no global style.
"""

# ruff: noqa: E402 (a missing extra must be named before anything imports it)
from whyfast._base.extras import require

require("matplotlib", "plot")
require("jinja2", "plot")

from whyfast.plot._bar import bar
from whyfast.plot._beeswarm import beeswarm
from whyfast.plot._decision import decision
from whyfast.plot._decomposition import decomposition
from whyfast.plot._dispatch import draw
from whyfast.plot._effect import effect
from whyfast.plot._effect_boxes import effect_boxes
from whyfast.plot._effects import effects
from whyfast.plot._feature_groups import feature_groups
from whyfast.plot._force import force
from whyfast.plot._heatmap import heatmap
from whyfast.plot._html import Html, notebook_html, to_html
from whyfast.plot._image import Picture, image
from whyfast.plot._importance import importance
from whyfast.plot._influence import influence
from whyfast.plot._interaction_matrix import interaction_matrix
from whyfast.plot._interaction_strength import interaction_strength
from whyfast.plot._likelihoods import likelihoods
from whyfast.plot._monotonicity import monotonicity
from whyfast.plot._penalty_path import penalty_path
from whyfast.plot._prototypes import prototypes
from whyfast.plot._reason_stability import reason_stability
from whyfast.plot._scatter import scatter
from whyfast.plot._series import series
from whyfast.plot._shapes import shapes
from whyfast.plot._shift import shift
from whyfast.plot._slices import slices
from whyfast.plot._stability import stability
from whyfast.plot._table import table
from whyfast.plot._text import Passage, text
from whyfast.plot._tree import tree
from whyfast.plot._violin import violin
from whyfast.plot._waterfall import waterfall
from whyfast.plot._weights import weights

__all__ = [
    "Html",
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
    "feature_groups",
    "force",
    "heatmap",
    "image",
    "importance",
    "influence",
    "interaction_matrix",
    "interaction_strength",
    "likelihoods",
    "monotonicity",
    "notebook_html",
    "penalty_path",
    "prototypes",
    "reason_stability",
    "scatter",
    "series",
    "shapes",
    "shift",
    "slices",
    "stability",
    "table",
    "text",
    "to_html",
    "tree",
    "violin",
    "waterfall",
    "weights",
]
