"""scikit-learn Pipelines."""

import sys
from typing import Any

from whyfast.models.estimator import Estimator, Output, Predictor


def is_pipeline(model: Any) -> bool:
    """Whether a model is a Pipeline."""
    module = sys.modules.get("sklearn.pipeline")
    return module is not None and isinstance(model, module.Pipeline)


class PipelineEstimator(Estimator):
    """Transformers before a final estimator, which decides the outputs and their scales."""

    def __init__(self, model: Any, final: Estimator) -> None:
        super().__init__(model)
        self.final = final
        self.adds_up = final.adds_up
        self.has_link = final.has_link

    def predictor(self, output: Output) -> Predictor | None:
        """The Pipeline's own function, or the final estimator's where the Pipeline lacks it."""
        final = self.final.predictor(output)
        if final is None or final == Estimator(self.final.model).predictor(output):
            return super().predictor(output)
        if len(self.model.steps) == 1:
            return final
        return lambda data: final(self.model[:-1].transform(data))
