"""The interface of shap 0.54. Modules keep shap's paths, since programs import from them."""

from importlib.util import find_spec
from operator import attrgetter
from typing import Any

from whyfast.compat._fallback import missing_name, serve_missing_names
from whyfast.compat._metadata import RELEASES
from whyfast.compat.shap import actions, datasets, explainers, links, maskers, models, utils
from whyfast.compat.shap._cohorts import Cohorts
from whyfast.compat.shap._explanation import Explanation
from whyfast.compat.shap.actions import ActionOptimizer
from whyfast.compat.shap.explainers import (
    AdditiveExplainer,
    CoalitionExplainer,
    DeepExplainer,
    ExactExplainer,
    GradientExplainer,
    KernelExplainer,
    LinearExplainer,
    PartitionExplainer,
    PermutationExplainer,
    SamplingExplainer,
    TreeExplainer,
    other,
)
from whyfast.compat.shap.explainers._explainer import Explainer
from whyfast.compat.shap.utils import sample
from whyfast.compat.shap.utils._legacy import kmeans

__version__ = RELEASES["shap"][1]
"""The release whose interface this follows. Programs branch on it."""

__all__ = [
    "ActionOptimizer",
    "AdditiveExplainer",
    "CoalitionExplainer",
    "Cohorts",
    "DeepExplainer",
    "ExactExplainer",
    "Explainer",
    "Explanation",
    "GradientExplainer",
    "KernelExplainer",
    "LinearExplainer",
    "PartitionExplainer",
    "PermutationExplainer",
    "SamplingExplainer",
    "TreeExplainer",
    "actions",
    "datasets",
    "explainers",
    "kmeans",
    "links",
    "maskers",
    "models",
    "other",
    "sample",
    "utils",
]

# The names that need matplotlib, with their paths within `plots`.
_PLOTS = {
    "approximate_interactions": "_scatter.approximate_interactions",
    "bar_plot": "_bar.bar_legacy",
    "decision_plot": "_decision.decision",
    "dependence_plot": "_scatter.dependence_legacy",
    "embedding_plot": "_scatter.embedding",
    "force_plot": "_force.force",
    "getjs": "_force.getjs",
    "group_difference_plot": "_bar.group_difference",
    "heatmap_plot": "_beeswarm.heatmap",
    "image_plot": "_image.image",
    "initjs": "_force.initjs",
    "monitoring_plot": "_scatter.monitoring",
    "multioutput_decision_plot": "_decision.multioutput_decision",
    "partial_dependence_plot": "_partial_dependence.partial_dependence",
    "save_html": "_force.save_html",
    "summary_plot": "_beeswarm.summary_legacy",
    "text_plot": "_text.text",
    "violin_plot": "_beeswarm.violin",
    "waterfall_plot": "_waterfall.waterfall",
}
if find_spec("matplotlib") and find_spec("jinja2"):
    __all__ += ["plots", *_PLOTS]


def __getattr__(name: str) -> Any:
    """Import the plots when one is first used."""
    if name not in (*_PLOTS, "plots"):
        return missing_name(__name__, name)
    import whyfast.compat.shap.plots as plots

    return plots if name == "plots" else attrgetter(_PLOTS[name])(plots)


def __dir__() -> list[str]:
    """All names, with the plots."""
    return [*globals(), *_PLOTS, "plots"]


serve_missing_names("shap")
