"""How well a model's outputs match the true outcomes, by the measures that fit the model.

Most measures are weighted means of a term for each row. The explorer's page holds those terms, so
that it can average them over any segment.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import xlogy

from whyfast import _core
from whyfast._base.typing import Floats
from whyfast._methods.shapley.loss import Loss
from whyfast._models.deviance import deviance_power
from whyfast._models.task import LabelClassifier, Task
from whyfast._tables import Table

_MIN_PROBABILITY = float(np.finfo(np.float64).eps)
"""Bounds the log loss of a certain and wrong prediction, as scikit-learn does."""


@dataclass(frozen=True)
class Outcomes:
    """The true outcomes of n rows beside the model's k outputs, those of `Task.output_names`.

    Attributes:
        actual: The true values, or whether a row has each class, (n, k).
        predicted: The predictions, with any offsets; a classifier's probabilities or scores.
        terms: By the name of a measure, what each row adds to its mean, (n, k).
        is_classifier: Whether the outputs are those of classes.
        is_comparable: Whether `predicted` is in the units of `actual`, which a score is not.
    """

    actual: Floats
    predicted: Floats
    terms: dict[str, Floats]
    is_classifier: bool
    is_comparable: bool = True

    @classmethod
    def of(cls, task: Task, table: Table, y: Any, job: _core.Job) -> Self:
        """Check `y` against the model's classes or distribution, and predict the rows."""
        predicted = task.predict(table, job)
        if not task.classes:
            loss = Loss.deviance(deviance_power(task.model) or 0.0, task.predictor)
            actual = loss.read(y, len(table))
            return cls(actual, predicted, _regression_terms(actual, predicted, loss), False)
        truth = Loss.log(task.classes).read(y, len(table)).astype(np.intp)
        actual = (truth == np.arange(predicted.shape[1])).astype(np.float64)
        terms = {"accuracy": 1.0 * (task.predict_classes(table, job)[:, None] == truth)}
        has_probabilities = task.predictor.output == "probability"
        if has_probabilities and not isinstance(task.model, LabelClassifier):
            of_truth = np.take_along_axis(predicted, truth, axis=1)
            terms["log loss"] = -np.log(np.maximum(of_truth, _MIN_PROBABILITY))
            terms["Brier score"] = (predicted - actual) ** 2
        full = {name: np.broadcast_to(term, actual.shape) for name, term in terms.items()}
        return cls(actual, predicted, full, True, has_probabilities)

    def measures(self, column: int, weights: Floats | None = None) -> dict[str, float]:
        """Return the measures of one output by their names; NaN for one that is undefined.

        A class's AUC and Brier score set it against all others.
        """
        from sklearn.metrics import roc_auc_score

        def mean(values: Floats) -> float:
            return float(np.average(values, weights=weights))

        actual, predicted = self.actual[:, column], self.predicted[:, column]
        found = {}
        if self.is_classifier:
            has_both = 0 < mean(actual) < 1
            auc = roc_auc_score(actual, predicted, sample_weight=weights) if has_both else np.nan
            found["AUC"] = float(auc)
        found |= {name: mean(term[:, column]) for name, term in self.terms.items()}
        if (squared := found.pop("squared error", None)) is not None:
            found["RMSE"] = squared**0.5
            found["R²"] = 1 - squared / (mean((actual - mean(actual)) ** 2) or np.nan)
        if self.has_ratio(column):
            found["actual / predicted"] = mean(actual) / (mean(predicted) or np.nan)
        return found

    def has_ratio(self, column: int) -> bool:
        """Whether an output's actual and predicted totals can be compared as a ratio."""
        least = min(self.actual[:, column].min(), self.predicted[:, column].min())
        return bool(self.is_comparable and least >= 0)


def _regression_terms(actual: Floats, predicted: Floats, loss: Loss) -> dict[str, Floats]:
    """Squared errors mislead on counts and prices, so those get their deviance instead."""
    errors = {"mean absolute error": np.abs(actual - predicted)}
    if not loss.power:
        return errors | {"squared error": (actual - predicted) ** 2}
    mean = np.maximum(predicted, np.finfo(np.float64).eps)
    return {loss.name: _tweedie_deviance(actual, mean, loss.power)} | errors


def _tweedie_deviance(y: Floats, mean: Floats, power: float) -> Floats:
    """Return the unit deviances (Jørgensen, 1997)."""
    if power == 1:
        return 2 * (xlogy(y, y / mean) - y + mean)
    if power == 2:
        return 2 * (np.log(mean / y) + y / mean - 1)
    one, two = 1 - power, 2 - power
    return 2 * (np.maximum(y, 0) ** two / (one * two) - y * mean**one / one + mean**two / two)
