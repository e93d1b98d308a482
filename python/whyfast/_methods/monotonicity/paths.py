"""The values that a feature takes in turn, and what the model's structure says about them."""

from typing import NamedTuple

import numpy as np

from whyfast import _core
from whyfast._base.typing import Floats
from whyfast._methods.effects.grids import ColumnDistribution
from whyfast._methods.monotonicity.checks import Check
from whyfast._models import PreparedModel
from whyfast._tables import Column, Table
from whyfast.errors import InputError

_INFINITE = 1e36
"""Libraries split off missing values at a threshold beyond this, which no value crosses."""

_MAX_CANDIDATES, _MAX_DISTINCT = 4096, 512
"""Behind a called step: how many of a column's values are examined, and how many of them the trees
may tell apart for all those to be tried."""


class Path(NamedTuple):
    """A feature's values from least to greatest.

    Attributes:
        points: (points, columns).
        is_complete: Whether any other value gives the output of one of these, or one in between.
    """

    points: Floats
    is_complete: bool


class PathFinder:
    """Chooses the paths of a model's features, with `size` quantiles where it knows no better."""

    def __init__(
        self, model: PreparedModel, table: Table, weights: Floats | None, size: int, job: _core.Job
    ) -> None:
        self._model, self._table, self._weights = model, table, weights
        self._size, self._job = size, job
        self._thresholds = _core.review.thresholds(model.core)

    def path(self, check: Check, order: Floats | None) -> Path:
        """Choose a check's path. `order` is the user's order of its values, encoded, if any."""
        leader, *followers = check.columns
        column = self._table.schema.columns[leader]
        found = ColumnDistribution.from_column(
            self._table, leader, self._weights, is_categorical=column.is_categorical
        )
        if followers:
            points = found.points(self._size, with_ends=True) if order is None else order
            return Path(self._rows_with(points, check), is_complete=False)
        if order is not None:
            points, is_complete = order, column.is_categorical
        elif column.is_categorical:
            return self._levels(found, leader)
        elif self._thresholds is not None:
            points, is_complete = self._between_thresholds(found, leader), True
        else:
            points = self._quantiles(found, leader)
            is_complete = len(points) > 1 and _core.review.is_affine(self._model.core, leader)
        return Path(points[:, None], is_complete)

    def _rows_with(self, values: Floats, check: Check) -> Floats:
        """Return a group's columns in the first row that has each value in the leading column."""
        present, rows = np.unique(self._table.column(check.columns[0]), return_index=True)
        if not np.isin(values, present).all():
            raise InputError(f"The order of the group {check.name!r} has values that X lacks.")
        chosen = self._table.matrix(rows[np.searchsorted(present, values)])
        return np.ascontiguousarray(chosen[:, check.columns])

    def _levels(self, found: ColumnDistribution, position: int) -> Path:
        """Return all declared levels that an imported model accepts; else those that occur."""
        count = len(found.column.levels) if found.column.kind == "category" else 2
        if self._model.native_model is None or self._model.native_model.calls_steps:
            return Path(found.values[:, None], is_complete=len(found.values) == count)
        return Path(self._accepted(np.arange(float(count)), position)[:, None], is_complete=True)

    def _between_thresholds(self, found: ColumnDistribution, position: int) -> Floats:
        """Return a value in each interval between thresholds: one from X, or else a middle one."""
        assert self._thresholds is not None
        cuts = self._thresholds[position]
        cuts, seen = cuts[np.abs(cuts) < _INFINITE], found.values[np.isfinite(found.values)]
        # Single precision has larger steps than double, so the ends are tried at two distances.
        steps = [1e-6 * np.abs(cuts) + 1e-30, np.ones_like(cuts)]
        near = [cuts + sign * step for step in steps for sign in (-1, 1)]
        made = np.concatenate([_round_middles(cuts), *near, cuts])
        above = np.searchsorted(seen, cuts, "right") if len(cuts) else np.zeros(1, np.intp)
        beside = np.append(above[0] - 1, above)
        seen = seen[beside[(beside >= 0) & (beside < len(seen))]]
        candidates = self._accepted(np.append(seen, _as_stored(found.column, made)), position)
        return candidates[np.unique(np.searchsorted(cuts, candidates), return_index=True)[1]]

    def _quantiles(self, found: ColumnDistribution, position: int) -> Floats:
        """Return quantiles; or, for trees behind a step, each value of X that they tell apart."""
        native = self._model.native_model
        if native is not None and (native.calls_steps or native.has_derived):
            values = found.points(_MAX_CANDIDATES, with_ends=True)
            rows = np.repeat(self._table.matrix(slice(1)), len(values), axis=0)
            rows[:, position] = values
            repeats = np.array(_core.review.repeats(self._model.core, position, rows, self._job))
            if repeats.any() and (~repeats).sum() <= _MAX_DISTINCT:
                return values[~repeats]
        return found.points(self._size, with_ends=True)

    def _accepted(self, values: Floats, position: int) -> Floats:
        assert self._model.native_model is not None
        return values[~self._model.native_model.domain.invalid_values(position, values)]


def _round_middles(cuts: Floats) -> Floats:
    """Return the middle of each interval, with no more decimals than it takes to stay inside."""
    scales = 10.0 ** np.ceil(-np.log10(np.diff(cuts) / 2 + 1e-300)).clip(0, 20)
    return np.asarray(np.round((cuts[:-1] / 2 + cuts[1:] / 2) * scales) / scales)


def _as_stored(column: Column, values: Floats) -> Floats:
    """Round values to ones that the column's type holds."""
    if column.storage.kind in "iu":
        limits = np.iinfo(column.storage)
        return np.floor(values).clip(limits.min, limits.max)
    if column.kind == "float" and column.storage.kind == "f":
        with np.errstate(over="ignore"):
            stored = values.astype(column.storage).astype(np.float64)
        return stored[np.isfinite(stored)]
    return values if column.kind == "float" else np.floor(values)
