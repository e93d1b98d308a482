"""The model's predictions for a large sample, beside the outcomes if there are any."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from whyfast._base.typing import Booleans, Integers
from whyfast._methods.calibration import Bins, Predictions
from whyfast._methods.performance import Outcomes
from whyfast._report.context import CLEAR_Z, ReportContext

_MATERIAL_BIAS = 0.05
"""A bias is a finding from this share of the prediction, or of the outcomes' spread if signed."""


@dataclass(frozen=True)
class Scores:
    """What the sections on performance and segments share.

    Attributes:
        positions: The rows of X.
        predictions: Those of the report's target.
        outcomes: The true outcomes; None without y, and for a model that only ranks.
        has_exposure: Whether means are rates, per unit of exposure.
        has_ratio: Whether actual and predicted means compare as a ratio.
    """

    positions: Integers
    predictions: Predictions
    outcomes: Outcomes | None
    has_exposure: bool
    has_ratio: bool

    @classmethod
    def of(cls, context: ReportContext) -> Self:
        positions = context.positions(context.affordable_rows(0.02, 2, context.rows_in_memory))
        task, table, job = context.task, context.table.take(positions), context.new_job()
        column, ones = context.task_column, np.ones(len(positions))
        weights = ones if context.weights is None else context.weights[positions]
        outcomes, actual, variances = None, np.nan * ones, np.nan * ones
        if context.has_outcomes:
            outcomes = Outcomes.of(task, table, context.y[positions], job)
            actual, variances = outcomes.actual[:, column], outcomes.variances(column, weights)
        predicted = task.predict(table, job) if outcomes is None else outcomes.predicted
        exposure = task.exposure(table, predicted, job)
        context.model_rows += job.model_rows
        sizes = ones if exposure is None else exposure
        predictions = Predictions(predicted[:, column], weights, sizes, actual, variances)
        has_ratio = outcomes is not None and outcomes.has_ratio(column)
        return cls(positions, predictions, outcomes, exposure is not None, has_ratio)

    @property
    def is_comparable(self) -> bool:
        """Whether there are outcomes, in the units of the predictions."""
        return self.outcomes is not None and self.outcomes.is_comparable

    def is_biased(self, bins: Bins) -> Booleans:
        """Return which bins' outcomes differ from their predictions beyond chance, and by much."""
        sizes = bins.predicted if self.has_ratio else self.predictions.actual.std()
        min_bias = np.maximum(CLEAR_Z * bins.bias_errors, _MATERIAL_BIAS * sizes)
        return np.asarray((np.abs(bins.actual - bins.predicted) > min_bias) & self.is_comparable)
