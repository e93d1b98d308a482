"""The `metric` option of methods that need a loss for each row, and the model output it takes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from whyfast import _core
from whyfast._base.typing import Floats
from whyfast._base.validation import check_choice, format_list
from whyfast._methods.permutation_importance.targets import Targets
from whyfast._methods.shapley.loss import VOTE_ROUNDING, Loss
from whyfast._models import PreparedModel, adapt
from whyfast._models.function_kind import THRESHOLD, FunctionKind
from whyfast._models.objective import deviance_power, refuse_ranking
from whyfast._tables import Table
from whyfast.errors import InputError

_POWERS = {"mse": 0.0, "poisson_deviance": 1.0, "gamma_deviance": 2.0}
_ERROR_RATE = ("error_rate", "accuracy")
_OF_CLASSES = ("log_loss", "brier", *_ERROR_RATE)
_METRICS = (*_POWERS, "mae", *_OF_CLASSES)


@dataclass(frozen=True)
class RowLoss:
    """A model, prepared for the output that a loss takes, and the rows' true values.

    Attributes:
        name: The loss in words.
        core: The same loss in the core.
        truths: The true values, (n, k), or each row's class index, (n, 1).
        classes: The classes; empty for a regression.
    """

    name: str
    core: "_core.importance.RowMetric"
    model: PreparedModel
    targets: Targets
    truths: Floats
    classes: list[Any]

    @classmethod
    def of(
        cls, metric: Any, targets: Targets, tables: list[Table], job: _core.Job, *, averaged: bool
    ) -> Self:
        """Read `metric`. If outputs are to be `averaged`, the error rate takes scores."""
        if metric is not None:
            check_choice("metric", metric, _METRICS)
        if metric is None and (_has_probabilities(targets) or targets.classifies()):
            metric = "log_loss" if _has_probabilities(targets) else "error_rate"
        elif metric == "mse" and targets.classifies() and _has_probabilities(targets):
            metric = "brier"
        is_classifier = targets.are_labels and not targets.is_function
        if metric in _OF_CLASSES and not (is_classifier or targets.is_function):
            raise InputError(f'{metric!r} is a metric for classifiers. Try "mse" or "mae".')
        if metric in _OF_CLASSES:
            return cls._of_classes(metric, targets, tables, job, averaged)
        if is_classifier:
            raise InputError(
                f"{metric!r} is no metric for this classifier. Try {format_list(_OF_CLASSES[:3])}."
            )
        if metric is None:
            refuse_ranking(targets.model, "To compare the two all the same, name a metric.")
        model = adapt(targets.model, tables, job)
        if metric == "mae":
            core = _core.importance.RowMetric.absolute()
            return cls("absolute error", core, model, targets, targets.y_numeric, [])
        power = deviance_power(targets.model) if metric is None else _POWERS[metric]
        if power is None:
            raise InputError(
                "The model has a log link, but it is unclear which deviance it was fitted on. Set "
                f"metric to one of {format_list(_POWERS)}."
            )
        loss, core = Loss.deviance(power, model), _core.importance.RowMetric.deviance(power)
        truths = loss.read(targets.y_numeric, len(targets.values))
        return cls(loss.name, core, model, targets, truths, [])

    @classmethod
    def _of_classes(
        cls, metric: str, targets: Targets, tables: list[Table], job: _core.Job, averaged: bool
    ) -> Self:
        metrics, output = _core.importance.RowMetric, "probability"
        if metric in _ERROR_RATE and not averaged:
            output = "label"
        elif metric in _ERROR_RATE and not (targets.is_function or _has_probabilities(targets)):
            output = "raw"
        elif targets.function_kind is FunctionKind.LABELS and not _holds_bits(targets.classes):
            raise InputError(
                "The function seems to give labels. Pass one that gives their probabilities, or "
                'metric="mse" if they are quantities.'
            )
        model = adapt(targets.model, tables, job, output=output)
        name, core = {
            "log_loss": ("log loss", metrics.log(VOTE_ROUNDING)),
            "brier": ("Brier score", metrics.brier()),
        }.get(metric, ("error rate", metrics.error(0.0 if output == "raw" else THRESHOLD)))
        truths, classes, count = targets.codes, targets.classes, max(model.core.outputs, 2)
        if output != "label" and len(classes) != count:
            # Only numbers tell which of a function's columns are the classes that y has.
            if not (targets.is_function and set(classes) <= set(range(count))):
                known = targets.adapter.classes()
                raise InputError(
                    f"y holds {format_list(np.unique(targets.values).tolist())}, but the model has "
                    f"{f'the classes {format_list(known)}' if known else f'{count} classes'}."
                )
            truths, classes = targets.y_numeric, list(range(count))
        return cls(name, core, model, targets, truths, classes)

    def predict(self, table: Table, job: _core.Job, units: float) -> Floats:
        """Return the outputs of the rows at their offsets, (n, k). Labels become class indices."""
        core = self.model.core if table.offset is None else self.model.with_offset_columns()
        outputs = np.empty((len(table), core.outputs))
        for part, rows in table.chunks(cells_per_row=128):
            if table.offset is not None:
                rows = np.hstack([rows, table.offset[part]])
            outputs[part] = core.predict(rows, job)
            job.advance(units * len(rows) / len(table))
        if self.model.output == "label":
            return self.targets.predicted_codes(self.model, outputs)
        is_probability = self.model.output == "probability" and self.name != "error rate"
        if is_probability and not (outputs.min() >= -1e-6 and outputs.max() <= 1 + 1e-6):
            raise InputError(
                f"The {self.name} needs probabilities, but the model gives {outputs.min():.4g} to "
                f"{outputs.max():.4g}."
            )
        return outputs

    def losses(self, outputs: Floats) -> Floats:
        """Return each row's loss, (n,)."""
        if self.model.output == "label":
            return (outputs != self.truths)[:, 0].astype(np.float64)
        losses = self.core.losses(outputs, self.truths)
        if not np.isfinite(losses).all():
            raise InputError(f"The {self.name} overflows in some rows. Rescale y and the model.")
        return losses


def _has_probabilities(targets: Targets) -> bool:
    if not targets.is_function:
        return targets.are_labels and targets.adapter.predictor("probability") is not None
    if targets.has_logits or targets.function_kind is FunctionKind.PROBABILITIES:
        return True
    is_one = targets.function_kind is FunctionKind.PROBABILITY
    return is_one and (targets.are_labels or _holds_bits(targets.classes))


def _holds_bits(classes: list[Any]) -> bool:
    return set(classes) <= {0, 1}
