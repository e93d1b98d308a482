"""Value functions for shap's `link=`, which are not a plain background mean.

A coalition costs one model row for each background row.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from whyfast import _core
from whyfast._base.typing import Data, Floats
from whyfast._models import PreparedModel, adapt, read_inputs
from whyfast._tables import Table

Link = Callable[[Floats], Floats]

ABSENT = -1.2345678e-301
"""Stands for a cell that comes from the background. No table holds this number."""

BLOCK_CELLS = 2**21
_SLOPE_STEP = 1e-4


@dataclass(frozen=True)
class MaskedPredictor:
    """Predicts on masked rows: present features from the explained row, others from the background.

    Attributes:
        both_classes: Whether a binary classifier's one probability stands for a pair.
    """

    model: PreparedModel
    table: Table
    background: Floats
    both_classes: bool = False

    @classmethod
    def from_model(
        cls,
        model: Any,
        X: Data,
        background: Data,
        *,
        output: str | None = None,
        both_classes: bool = False,
    ) -> Self:
        """Read the tables, and import the model natively if possible."""
        table, reference = read_inputs(model, X, background)
        adapted = adapt(model, [table, reference], _core.Job(), output=output)
        return cls(adapted, table, reference.matrix(), both_classes)

    def predict(self, rows: Floats) -> Floats:
        """Return the outputs of encoded rows, (n, k)."""
        return self._expand(self.model.core.predict(np.ascontiguousarray(rows), _core.Job()))

    def marginal_outputs(self, rows: Floats, weights: Floats | None) -> Floats:
        """Return the mean outputs of rows whose `ABSENT` cells come from each background row."""
        weights = None if weights is None else np.ascontiguousarray(weights, np.float64)
        rows, model = np.ascontiguousarray(rows), self.model.core
        return self._expand(
            _core.shapley.marginal_outputs(
                model, rows, ABSENT, self.background, weights, _core.Job()
            )
        )

    def rows_without_dummies(self) -> Floats:
        """Return the explained rows, with `ABSENT` in cells in which no background row differs."""
        rows, first = self.table.matrix(), self.background[:1]

        def equals_first(cells: Floats) -> Any:
            return (cells == first) | (np.isnan(cells) & np.isnan(first))

        return np.where(
            equals_first(rows) & equals_first(self.background).all(axis=0), ABSENT, rows
        )

    def _expand(self, outputs: Floats) -> Floats:
        is_pair = self.both_classes and self.model.output == "probability" and outputs.shape[1] == 1
        return np.hstack([1 - outputs, outputs]) if is_pair else outputs

    def value_function(
        self, row: int, aggregate: Callable[[Floats], Floats]
    ) -> Callable[[Any], Floats]:
        """Return a row's value function. `aggregate` reduces (masks, background rows, k)."""
        x, size = self.table.matrix([row]), max(BLOCK_CELLS // self.background.size, 1)

        def block(masks: Any) -> Floats:
            rows = np.where(masks[:, None] != 0, x, self.background)
            return aggregate(self.predict(rows.reshape(-1, x.size)).reshape(*rows.shape[:2], -1))

        return lambda masks: np.concatenate(
            [block(masks[first : first + size]) for first in range(0, len(masks), size)]
        )


def linked_mean(link: Link, weights: Floats | None = None) -> Callable[[Floats], Floats]:
    return lambda outputs: link(np.average(outputs, axis=1, weights=weights))


def linearized_mean(link: Link, references: Floats) -> Callable[[Floats], Floats]:
    """Return the aggregate that averages linked outputs, which keeps an additive model additive."""
    weights = linearizing_weights(link, references)
    return lambda outputs: np.asarray((weights * link(outputs)).sum(axis=1))


def linearizing_weights(link: Link, references: Floats) -> Floats:
    """Weight the background's outputs, (n, k), so that their links average to the mean's link.

    Each is the inverse slope of the link between that output and the mean.
    """
    mean = references.mean(axis=0)
    slope = (link(mean + _SLOPE_STEP) - link(mean)) / _SLOPE_STEP
    differences = link(references) - link(mean)
    linear = slope * (references - mean)
    weights = np.divide(linear, differences, np.ones_like(differences), where=differences != 0)
    return np.asarray(weights / weights.sum(axis=0))


def loss(outputs: Floats, label: float, *, classifies: bool) -> Floats:
    """Return the log loss of probabilities for a class index, or else the squared error, (n,)."""
    if not classifies:
        return np.asarray(((outputs - label) ** 2).sum(axis=1))
    probabilities = outputs.clip(1e-15, 1 - 1e-15)
    if outputs.shape[1] > 1:
        return np.asarray(-np.log(probabilities[:, int(label)]))
    return np.asarray(-label * np.log(probabilities) - (1 - label) * np.log1p(-probabilities))[:, 0]
