"""KernelSHAP on a sample of a large background, with the whole background's base value.

The cost of a row grows with the background even at a fixed budget, and more so for values through
a link. The sample has at least as many rows as the budget can draw, so it at most doubles the
variance.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from whyfast import _core
from whyfast._base.typing import Floats, Integers
from whyfast._methods.row_sample import random_rows
from whyfast._methods.shapley.engine import ShapleyEngine
from whyfast._methods.shapley.strategies import SamplingOptions
from whyfast._models import PreparedModel
from whyfast._results.attribution import Attribution, Interactions
from whyfast._tables import Groups, Schema, Table

_MIN_SAMPLED_ROWS = 2048


class SampledBackgroundEngine(ShapleyEngine):
    """The engine of a model that is no sum. `whole` makes the one for interaction values."""

    def __init__(
        self,
        model: PreparedModel,
        schema: Schema,
        background: Table,
        job: _core.Job,
        *,
        groups: Groups | None,
        sampling: SamplingOptions,
        whole: Callable[[_core.Job], ShapleyEngine],
    ) -> None:
        sample = background.take(sampled_rows(len(background), sampling))
        self._kept = len(sample) / len(background)
        super().__init__(model, schema, (sample, None), "kernel", job, groups)
        self._background, self._make_whole = background, whole
        self._whole: ShapleyEngine | None = None

    def values(
        self, table: Table, sampling: SamplingOptions, job: _core.Job, truths: Floats | None = None
    ) -> Attribution:
        result = super().values(table, sampling, job, truths)
        # With offsets, each row has a base value of its own, and keeps the sample's.
        if table.offset is not None or self._kept == 1:
            return result
        return for_whole_background(result, self._base_values, self._kept)

    def interactions(
        self, table: Table, budget: int | None, job: _core.Job, truths: Floats | None = None
    ) -> Interactions:
        self._whole = self._whole or self._make_whole(job)
        return self._whole.interactions(table, budget, job, truths)

    @cached_property
    def _base_values(self) -> Floats:
        return self.model.predict_without_offsets(self._background, _core.Job()).mean(axis=0)


def sample_size(sampling: SamplingOptions) -> int:
    return max(_MIN_SAMPLED_ROWS, sampling.budget or 0)


def sampled_rows(count: int, sampling: SamplingOptions) -> Integers:
    """Choose the background rows to keep, in order."""
    return random_rows(count, sample_size(sampling), sampling.seed)


def for_whole_background(result: Attribution, base_values: Any, kept: float) -> Attribution:
    """Make the values from a fraction of the background add up from its base values, (k,).

    Their errors grow by the most that leaving out the other rows can add.
    """
    full = result.full()
    values, variances = np.array(full.values), (2 - kept) * np.square(full.standard_errors)
    make_additive(values, variances, full.predictions - base_values)
    return replace(
        full,
        values=values,
        standard_errors=np.sqrt(variances),
        base_values=np.broadcast_to(base_values, full.predictions.shape),
    ).squeezed()


def make_additive(values: Floats, variances: Floats, totals: Floats) -> None:
    """Make each row add up to its known total. Each value moves in proportion to its variance."""
    known = np.nan_to_num(variances)
    # Samples that all agree have missed a rare background row, whose effect goes by size.
    weights = np.where(known.any(axis=1, keepdims=True), known, np.abs(values))
    weights = np.where(weights.any(axis=1, keepdims=True), weights, 1.0)
    moves = (totals - values.sum(axis=1))[:, None] * weights / weights.sum(axis=1, keepdims=True)
    values += moves
    np.maximum(variances, np.square(moves), out=variances)
