"""The two ways to SAGE values: a closed form for linear models, and predicting mixed rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from whyfast import _core
from whyfast._base.typing import Floats
from whyfast._methods.offsets import mean_output_at_offsets
from whyfast._methods.row_loss import RowLoss
from whyfast._methods.row_sample import normalize_weights
from whyfast._methods.shapley.strategies import ClosedForm, Games, Work
from whyfast._tables import Table

_CHUNK_VALUES = 2**20


class Options(NamedTuple):
    """The options of the core. `exact` is None to enumerate only where that is cheap."""

    exact: bool | None
    budget: int | None
    tolerance: float | None
    seed: int


class Found(NamedTuple):
    """The fields of `SageImportance` that an estimator gives."""

    values: Floats
    standard_errors: Floats
    row_errors: Floats
    baseline_loss: float
    method: str
    converged: bool = True


@dataclass(frozen=True)
class Problem:
    """A loss, rows with weights that sum to 1 and their outputs, a background, and the players."""

    loss: RowLoss
    table: Table
    weights: Floats
    predictions: Floats
    background: Table
    background_weights: Floats | None
    players: list[int]

    @property
    def has_closed_form(self) -> bool:
        return self.loss.model.is_sum_of_columns and self.loss.name == "squared error"

    def solve_linear(self, job: _core.Job) -> Found:
        """Compute the exact values of a sum of one term for each column, for the squared error.

        The game is quadratic. With SHAP values s, and residuals a of the background's mean output
        and b of the model, a row's values are s × (a + b).
        """
        games = Games(self.players, self.background, self.background_weights)
        shap = ClosedForm.of(self.loss.model, games)
        count, outputs = max(self.players) + 1, self.predictions.shape[1]
        sums, baseline_loss = np.zeros((3, count)), 0.0
        size = max(_CHUNK_VALUES // (count * outputs), 1)
        for rows in (slice(first, first + size) for first in range(0, len(self.table), size)):
            work = Work(self.table.take(rows), count * outputs, None, job.one_of(len(self.table)))
            terms, weights = shap.exact(work, None, interactions=False).values, self.weights[rows]
            residuals = self.loss.truths[rows] - self.predictions[rows]
            baseline_residuals = residuals + terms.sum(axis=1)
            by_row = np.einsum("npk,nk->np", terms, (baseline_residuals + residuals) / outputs)
            sums += [weights @ by_row, weights**2 @ by_row, weights**2 @ by_row**2]
            baseline_loss += float(weights @ (baseline_residuals**2).mean(axis=1))
        values, linear, squares = sums
        variances = squares - 2 * values * linear + values**2 * (self.weights @ self.weights)
        return Found(values, np.zeros(count), np.sqrt(variances.clip(0)), baseline_loss, "linear")

    def solve_by_predicting(self, options: Options, job: _core.Job) -> Found:
        """Enumerate the coalitions, or sample them."""
        model, table, references = self.loss.model, self.table, self.background.matrix()
        baselines = None
        if (mean_offset := table.mean_offset(self.weights)) is not None:
            weights = normalize_weights(self.background_weights, len(references))
            means = mean_output_at_offsets(model, self.background, weights, table.offset, job)
            baselines = np.ascontiguousarray(means)
            references = np.hstack([references, np.tile(mean_offset, (len(references), 1))])
        arrays, baseline_loss, is_exact, converged = _core.sage.values(
            model.with_offset_columns(),
            (
                table.matrix_with_offsets(),
                self.weights,
                self.loss.truths,
                self.predictions,
                baselines,
            ),
            self.loss.core,
            self.players,
            (references, self.background_weights),
            options,
            job,
        )
        values, errors, row_errors = np.array(arrays)
        if not is_exact and not errors.any():
            # No draw has moved the loss, which says nothing of the draws that were not made.
            errors[:] = np.nan
        method = "exact" if is_exact else "sampled"
        return Found(values, errors, row_errors, baseline_loss, method, converged)
