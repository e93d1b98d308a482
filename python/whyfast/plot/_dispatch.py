"""`draw`: choose the default plot for each type of result."""

from collections.abc import Callable
from typing import Any

import numpy as np

from whyfast._base.validation import check_choice
from whyfast._methods.deletion.result import Deletion
from whyfast._methods.effects.result import Effect, Effects
from whyfast._methods.feature_groups.result import FeatureGroups
from whyfast._methods.influence.result import Influence
from whyfast._methods.interactions.result import Decomposition, InteractionStrength
from whyfast._methods.lime.result import LocalFit
from whyfast._methods.monotonicity.result import Monotonicity
from whyfast._methods.prototypes.result import Prototypes
from whyfast._methods.shift.result import Shift
from whyfast._methods.slices.result import Slices
from whyfast._methods.stability.result import ReasonStability
from whyfast._results.attribution import Attribution, Interactions
from whyfast._results.importance import Importance
from whyfast._results.surrogate_tree import SurrogateTree
from whyfast._results.text_and_image import ImageAttribution, PartAttributions, TextAttribution
from whyfast.errors import InputError, InputTypeError
from whyfast.glassbox._boosting.shapes import Shapes
from whyfast.glassbox._coefficients import Coefficients
from whyfast.glassbox._likelihoods import Likelihoods
from whyfast.glassbox._rules.results import FittedTree, RuleEnsemble
from whyfast.glassbox._sparse_results import PenaltyPath, Stability
from whyfast.nn._base.result import TensorAttribution
from whyfast.nn._generation.result import Generation
from whyfast.plot import _nn
from whyfast.plot._axes import panels
from whyfast.plot._bar import bar
from whyfast.plot._beeswarm import beeswarm
from whyfast.plot._decision import decision
from whyfast.plot._decomposition import decomposition
from whyfast.plot._effect import effect
from whyfast.plot._effect_boxes import effect_boxes
from whyfast.plot._effects import effects
from whyfast.plot._feature_groups import feature_groups
from whyfast.plot._force import force
from whyfast.plot._heatmap import heatmap
from whyfast.plot._image import image
from whyfast.plot._importance import importance
from whyfast.plot._influence import influence
from whyfast.plot._interaction_matrix import interaction_matrix
from whyfast.plot._interaction_strength import interaction_strength
from whyfast.plot._likelihoods import likelihoods
from whyfast.plot._monotonicity import monotonicity
from whyfast.plot._penalty_path import penalty_path
from whyfast.plot._prototypes import prototypes
from whyfast.plot._reason_stability import reason_stability
from whyfast.plot._rule_ensemble import rule_ensemble
from whyfast.plot._scatter import scatter
from whyfast.plot._series import series
from whyfast.plot._shapes import shapes
from whyfast.plot._shift import shift
from whyfast.plot._slices import slices
from whyfast.plot._stability import stability
from whyfast.plot._table import table
from whyfast.plot._text import text
from whyfast.plot._text_table import to_text_table
from whyfast.plot._tree import tree
from whyfast.plot._violin import violin
from whyfast.plot._waterfall import waterfall
from whyfast.plot._weights import weights

_Plot = Callable[..., Any]

_MAX_PANELS = 12
_BY_TYPE: dict[type, _Plot] = {
    Coefficients: weights,
    Decomposition: decomposition,
    Effect: effect,
    Effects: effects,
    FeatureGroups: feature_groups,
    FittedTree: tree,
    ImageAttribution: image,
    Importance: importance,
    Influence: influence,
    Interactions: interaction_matrix,
    InteractionStrength: interaction_strength,
    Likelihoods: likelihoods,
    Monotonicity: monotonicity,
    PenaltyPath: penalty_path,
    ReasonStability: reason_stability,
    Shift: shift,
    Stability: stability,
    Prototypes: prototypes,
    RuleEnsemble: rule_ensemble,
    Slices: slices,
    Shapes: shapes,
    SurrogateTree: tree,
    TextAttribution: text,
}
_BY_NAME_ONLY: tuple[_Plot, ...] = (
    bar,
    beeswarm,
    decision,
    effect_boxes,
    force,
    heatmap,
    scatter,
    series,
    table,
    violin,
    waterfall,
)
_BY_NAME = {plot.__name__: plot for plot in (*_BY_TYPE.values(), *_BY_NAME_ONLY)}


def draw(result: Any, kind: str | None = None, **options: Any) -> Any:
    """Draw a result with its default plot, or with the one that `kind` names.

    This is what `result.plot()` calls. The options are those of the plot; its axes are returned.
    """
    if isinstance(result, PartAttributions):
        return _draw_panels(result, kind, **options)
    if isinstance(result, TensorAttribution) and kind in (None, "image", "series", "text"):
        kind = kind or _tensor_plot_name(result)
        if kind is not None and result.predictions.size > 1:
            return _draw_panels(result, kind, **options)
    if kind is not None and not (kind == "heatmap" and isinstance(result, Generation)):
        check_choice("kind", kind, sorted(_BY_NAME))
        return _BY_NAME[kind](result, **options)
    for ancestor in type(result).__mro__:
        if ancestor in _BY_TYPE:
            return _BY_TYPE[ancestor](result, **options)
        if ancestor in _nn.PLOTS:
            return _nn.PLOTS[ancestor](result, **options)
        if ancestor is Attribution:
            return _default_attribution_plot(result, options.get("target"))(result, **options)
    if to_text_table(result, 1) is None:
        raise InputTypeError(f"There is no plot of {type(result).__name__}; pass a whyfast result.")
    return table(result, **options)


def _tensor_plot_name(result: TensorAttribution) -> str | None:
    if result.tokens:
        return "text"
    if result.series is not None:
        return "series"
    return "image" if len(result.input_shape) > 1 else None


def _default_attribution_plot(result: Attribution, target: Any) -> _Plot:
    if len(result.output_names) > 1 and target is None:
        return bar
    if len(result.table) == 1:
        # A waterfall promises steps that add up to the model's prediction.
        adds_up = np.isfinite(result.base_values).all()
        return waterfall if adds_up and not isinstance(result, LocalFit | Deletion) else bar
    is_one_column = len(result.features) == 1 and len(result.features[0].columns) == 1
    return scatter if is_one_column else beeswarm


def _draw_panels(
    result: PartAttributions | TensorAttribution, kind: str | None, ax: Any = None, **options: Any
) -> Any:
    if not 0 < len(result) <= _MAX_PANELS:
        raise InputError(
            f"A figure holds 1 to {_MAX_PANELS} texts or images, not {len(result):,}. "
            f"Choose some with result[:{_MAX_PANELS}]."
        )
    is_image = kind == "image" or isinstance(result[0], ImageAttribution)
    shape = (3, 4.2, 3.6) if is_image else (1, 8.5, 2.6)
    grid = panels(ax, len(result), *shape)
    for item, panel in zip(result, grid, strict=True):
        draw(item, kind, ax=panel, **options)
    return grid
