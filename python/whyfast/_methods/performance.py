"""How well a model's outputs match the true outcomes, by the measures that fit the model.

Most measures are weighted means of a term for each row. The explorer's page holds those terms, so
that it can average them over any segment.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from whyfast import _core
from whyfast._base.typing import Floats, Integers
from whyfast._methods.shapley.loss import Loss
from whyfast._models.objective import deviance_power
from whyfast._models.task import LabelClassifier, Task
from whyfast._tables import Table

_MIN_PROBABILITY = float(np.finfo(np.float64).eps)
"""Bounds the log loss of a certain and wrong prediction, as scikit-learn does."""

_MIN_MEAN = _MIN_PROBABILITY


@dataclass(frozen=True)
class Outcomes:
    """The true outcomes of n rows beside the model's k outputs, those of `Task.output_names`.

    Attributes:
        actual: The true values, or whether a row has each class, (n, k).
        predicted: The predictions, with any offsets; a classifier's probabilities or scores.
        terms: By the name of a measure, what each row adds to its mean, (n, k).
        is_classifier: Whether the outputs are those of classes.
        is_comparable: Whether `predicted` is in the units of `actual`, which a score is not.
        loss: A regressor's deviance.
    """

    actual: Floats
    predicted: Floats
    terms: dict[str, Floats]
    is_classifier: bool
    is_comparable: bool = True
    loss: Loss | None = None

    @classmethod
    def of(cls, task: Task, table: Table, y: Any, job: _core.Job) -> Self:
        """Check `y` against the model's classes or distribution, and predict the rows."""
        predicted = task.predict(table, job)
        if not task.classes:
            loss = Loss.deviance(deviance_power(task.model) or 0.0, task.predictor)
            actual = loss.read(y, len(table))
            return cls(
                actual, predicted, _regression_terms(actual, predicted, loss), False, loss=loss
            )
        truth = Loss.log(task.classes).read(y, len(table)).astype(np.intp)
        actual = (truth == np.arange(predicted.shape[1])).astype(np.float64)
        has_probabilities = task.predictor.output == "probability"
        has_losses = has_probabilities and not isinstance(task.model, LabelClassifier)
        chosen = task.predict_classes(table, job)
        terms = _class_terms(actual, chosen, predicted if has_losses else None)
        return cls(actual, predicted, terms, True, has_probabilities)

    def take(self, rows: Any) -> Self:
        terms = {name: term[rows] for name, term in self.terms.items()}
        return replace(self, actual=self.actual[rows], predicted=self.predicted[rows], terms=terms)

    def without_features(self, weights: Floats, exposure: Floats) -> Self:
        """Return the outcomes beside one mean for all rows, times each row's exposure."""
        means = weights @ self.actual / (weights @ exposure)
        predicted = exposure[:, None] * means
        if self.loss is not None:
            terms = _regression_terms(self.actual, predicted, self.loss)
        else:
            chosen = np.full(len(predicted), means.argmax())
            terms = _class_terms(self.actual, chosen, predicted)
        return replace(self, predicted=predicted, terms={name: terms[name] for name in self.terms})

    def variances(self, column: int, weights: Floats) -> Floats:
        """Return the variance of each outcome under the model, with a pooled dispersion, (n,)."""
        predicted = self.predicted[:, column]
        if self.loss is None:
            return (predicted * (1 - predicted)).clip(0)
        shape = np.maximum(predicted, _MIN_MEAN) ** self.loss.power
        squares = (self.actual[:, column] - predicted) ** 2
        return np.asarray(shape * (weights**2 @ squares) / (weights**2 @ shape))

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
        minimum = min(self.actual[:, column].min(), self.predicted[:, column].min())
        return bool(self.is_comparable and minimum >= 0)


def mean_deviance(y: Any, predicted: Floats, sample_weight: Any = None, *, power: float) -> float:
    """Return the mean Tweedie deviance of a power of 1 or more, as a metric."""
    each = _deviances(np.reshape(y, predicted.shape), predicted, power)
    return float(np.average(each, axis=0, weights=sample_weight).mean())


def _class_terms(
    actual: Floats, chosen: Integers, probabilities: Floats | None
) -> dict[str, Floats]:
    terms = {"accuracy": np.take_along_axis(actual, chosen[:, None], axis=1)}
    if probabilities is not None:
        of_truth = (probabilities * actual).sum(axis=1, keepdims=True)
        terms["log loss"] = -np.log(np.maximum(of_truth, _MIN_PROBABILITY))
        terms["Brier score"] = (probabilities - actual) ** 2
    return {name: np.broadcast_to(term, actual.shape) for name, term in terms.items()}


def _regression_terms(actual: Floats, predicted: Floats, loss: Loss) -> dict[str, Floats]:
    """Squared errors mislead on counts and prices, so those get their deviance instead."""
    errors = {"mean absolute error": np.abs(actual - predicted)}
    if not loss.power:
        return errors | {"squared error": (actual - predicted) ** 2}
    return {loss.name: _deviances(actual, predicted, loss.power)} | errors


def _deviances(actual: Floats, predicted: Floats, power: float) -> Floats:
    """Return the unit deviance of each row and output."""
    columns = (np.ascontiguousarray(x, np.float64).reshape(-1, 1) for x in (predicted, actual))
    return _core.importance.RowMetric.deviance(power).losses(*columns).reshape(predicted.shape)
