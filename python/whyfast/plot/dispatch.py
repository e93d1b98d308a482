"""The plot that fits each kind of result."""

from collections.abc import Callable
from typing import Any

import numpy as np

from whyfast.errors import InputError, InputTypeError
from whyfast.options import one_of
from whyfast.plot import nn
from whyfast.plot.bars import bar, importance
from whyfast.plot.branches import tree
from whyfast.plot.canvas import panels
from whyfast.plot.curves import effect, effects
from whyfast.plot.densities import likelihoods
from whyfast.plot.dependence import scatter
from whyfast.plot.ensembles import rule_ensemble
from whyfast.plot.forces import force
from whyfast.plot.grids import heatmap, interaction_matrix
from whyfast.plot.highlight import text
from whyfast.plot.landmarks import prototypes
from whyfast.plot.overlay import image
from whyfast.plot.shares import decomposition, interaction_strength
from whyfast.plot.sheets import sheet_of
from whyfast.plot.stems import influence
from whyfast.plot.steps import decision, waterfall
from whyfast.plot.swarm import beeswarm, violin
from whyfast.plot.tabulated import table
from whyfast.plot.weights import effect_boxes, penalty_path, stability, weights
from whyfast.results.attribution import Attribution, Interactions
from whyfast.results.coefficients import Coefficients
from whyfast.results.decomposition import Decomposition, InteractionStrength
from whyfast.results.deletion import Deletion
from whyfast.results.effects import Effect, Effects
from whyfast.results.importance import Importance
from whyfast.results.influence import Influence
from whyfast.results.likelihoods import Likelihoods
from whyfast.results.lime import LocalFit
from whyfast.results.nn.attribution import TensorAttribution
from whyfast.results.parts import ImageAttribution, PartAttributions, TextAttribution
from whyfast.results.prototypes import Prototypes
from whyfast.results.rule_models import GrownTree, RuleEnsemble
from whyfast.results.selection import PenaltyPath, Stability
from whyfast.results.surrogate_tree import SurrogateTree

Plot = Callable[..., Any]

_MOST_PANELS = 12
_BY_TYPE: dict[type, Plot] = {
    Coefficients: weights,
    Decomposition: decomposition,
    Effect: effect,
    Effects: effects,
    GrownTree: tree,
    ImageAttribution: image,
    Importance: importance,
    Influence: influence,
    Interactions: interaction_matrix,
    InteractionStrength: interaction_strength,
    Likelihoods: likelihoods,
    PenaltyPath: penalty_path,
    Stability: stability,
    Prototypes: prototypes,
    RuleEnsemble: rule_ensemble,
    SurrogateTree: tree,
    TextAttribution: text,
}
_OTHERS: tuple[Plot, ...] = (
    bar,
    beeswarm,
    decision,
    effect_boxes,
    force,
    heatmap,
    scatter,
    table,
    violin,
    waterfall,
)
_BY_NAME = {plot.__name__: plot for plot in (*_BY_TYPE.values(), *_OTHERS)}


def draw(result: Any, kind: str | None = None, **options: Any) -> Any:
    """Draw a result with the plot that fits it, or with the one that `kind` names.

    This is what `result.plot()` calls. The options are those of the plot; its axes are returned.
    """
    if isinstance(result, PartAttributions):
        return _each(result, kind, **options)
    if isinstance(result, TensorAttribution) and kind in (None, "image", "text"):
        kind = kind or (
            "text" if result.tokens else "image" if len(result.input_shape) > 1 else None
        )
        if kind is not None and result.predictions.size > 1:
            return _each(result, kind, **options)
    if kind is not None:
        one_of("kind", kind, sorted(_BY_NAME))
        return _BY_NAME[kind](result, **options)
    for ancestor in type(result).__mro__:
        if ancestor in _BY_TYPE:
            return _BY_TYPE[ancestor](result, **options)
        if ancestor in nn.PLOTS:
            return nn.PLOTS[ancestor](result, **options)
        if ancestor is Attribution:
            return _for_attribution(result, options.get("target"))(result, **options)
    if sheet_of(result, 1) is None:
        raise InputTypeError(f"There is no plot of {type(result).__name__}; pass a whyfast result.")
    return table(result, **options)


def _for_attribution(result: Attribution, target: Any) -> Plot:
    if len(result.output_names) > 1 and target is None:
        return bar
    if len(result.table) == 1:
        # A waterfall promises steps that add up to the model's prediction.
        adds_up = np.isfinite(result.base_values).all()
        return waterfall if adds_up and not isinstance(result, LocalFit | Deletion) else bar
    is_one_column = len(result.features) == 1 and len(result.features[0].columns) == 1
    return scatter if is_one_column else beeswarm


def _each(
    result: PartAttributions | TensorAttribution, kind: str | None, ax: Any = None, **options: Any
) -> Any:
    """A panel for each text or image."""
    if not 0 < len(result) <= _MOST_PANELS:
        raise InputError(
            f"A figure holds 1 to {_MOST_PANELS} texts or images, not {len(result):,}. "
            f"Choose some with result[:{_MOST_PANELS}]."
        )
    is_image = kind == "image" or isinstance(result[0], ImageAttribution)
    shape = (3, 4.2, 3.6) if is_image else (1, 8.5, 2.6)
    grid = panels(ax, len(result), *shape)
    for one, panel in zip(result, grid, strict=True):
        draw(one, kind, ax=panel, **options)
    return grid
