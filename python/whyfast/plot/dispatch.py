"""The plot that fits each kind of result."""

from collections.abc import Callable
from typing import Any

from whyfast.errors import InputTypeError
from whyfast.options import one_of
from whyfast.plot.bars import bar, importance
from whyfast.plot.dependence import scatter
from whyfast.plot.forces import force
from whyfast.plot.grids import heatmap, interaction_matrix
from whyfast.plot.steps import decision, waterfall
from whyfast.plot.swarm import beeswarm, violin
from whyfast.results.attribution import Attribution, Interactions
from whyfast.results.importance import Importance

Plot = Callable[..., Any]

_PLOTS: tuple[Plot, ...] = (
    *(bar, beeswarm, decision, force, heatmap, interaction_matrix, scatter, violin, waterfall),
    *(importance,),
)
_BY_NAME = {plot.__name__: plot for plot in _PLOTS}
_BY_TYPE: dict[type, Plot] = {Interactions: interaction_matrix, Importance: importance}


def draw(result: Any, kind: str | None = None, **options: Any) -> Any:
    """Draw a result with the plot that fits it, or with the one that `kind` names.

    This is what `result.plot()` calls. The options are those of the plot; its axes are returned.
    """
    if kind is not None:
        one_of("kind", kind, sorted(_BY_NAME))
        return _BY_NAME[kind](result, **options)
    for ancestor in type(result).__mro__:
        if ancestor in _BY_TYPE:
            return _BY_TYPE[ancestor](result, **options)
        if ancestor is Attribution:
            return _for_attribution(result, options.get("target"))(result, **options)
    raise InputTypeError(f"There is no plot of {type(result).__name__}; pass a whyfast result.")


def _for_attribution(result: Attribution, target: Any) -> Plot:
    if len(result.output_names) > 1 and target is None:
        return bar
    if len(result.table) == 1:
        return waterfall
    is_one_column = len(result.features) == 1 and len(result.features[0].columns) == 1
    return scatter if is_one_column else beeswarm
