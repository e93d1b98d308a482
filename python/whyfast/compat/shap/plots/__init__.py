"""shap's plots, drawn by `whyfast.plot` on the figures that shap would use."""

# ruff: noqa: E402 (a missing extra must be named before anything imports it)
from whyfast._base.extras import require

require("matplotlib", "plot")

from whyfast.compat._fallback import serve_missing_names
from whyfast.compat.shap.plots import colors
from whyfast.compat.shap.plots._bar import bar, group_difference
from whyfast.compat.shap.plots._beeswarm import beeswarm, heatmap, violin
from whyfast.compat.shap.plots._decision import decision
from whyfast.compat.shap.plots._force import force, initjs
from whyfast.compat.shap.plots._image import image, image_to_text
from whyfast.compat.shap.plots._partial_dependence import partial_dependence
from whyfast.compat.shap.plots._scatter import embedding, monitoring, scatter
from whyfast.compat.shap.plots._text import text
from whyfast.compat.shap.plots._waterfall import waterfall

__all__ = [
    "bar",
    "beeswarm",
    "colors",
    "decision",
    "embedding",
    "force",
    "group_difference",
    "heatmap",
    "image",
    "image_to_text",
    "initjs",
    "monitoring",
    "partial_dependence",
    "scatter",
    "text",
    "violin",
    "waterfall",
]

serve_missing_names("shap")
