"""The values of `TreeExplainer` on a probability or a loss, which shap rescales from the margin."""

from collections.abc import Sequence
from dataclasses import replace

from whyfast import _core
from whyfast._methods.shapley.explainer import ShapleyExplainer
from whyfast._methods.shapley.loss import Loss
from whyfast._methods.shapley.quantities import Quantity, log_odds_or
from whyfast._methods.shapley.rescaled import Rescaling
from whyfast._models import PreparedModel, get_classes
from whyfast._tables import Table


class RescalingExplainer(ShapleyExplainer):
    """Rescaled values where shap has a rule for the model's margin, and otherwise the true ones.

    It takes `output="probability"`, `"prediction"` or `"loss"`.
    """

    def _adapt(self, tables: Sequence[Table], job: _core.Job) -> PreparedModel:
        return log_odds_or(super()._adapt(tables, job), self._model, tables, job, None)

    def _quantity(self, model: PreparedModel) -> Quantity:
        classifies = model.output == "probability" or bool(get_classes(self._model))
        is_log_odds = classifies and model.output == "raw"
        if self._output != "loss":
            return Rescaling.probability(model) if is_log_odds else None
        if not classifies:
            loss = Loss.deviance(0.0, model)
            is_sum = model.additive and len(model.output_names) == 1
            return Rescaling.squared_error(loss) if is_sum else loss
        loss = Loss.of(self._model, replace(model, scale="probability"))
        return Rescaling.log_loss(model, loss) if is_log_odds else loss
