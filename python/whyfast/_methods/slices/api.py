"""Weak slices: searches half of the rows for rules with a high loss, and tests them on the rest."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from whyfast import _core
from whyfast._base.job import open_job
from whyfast._base.slow_path import expect_model_rows
from whyfast._base.typing import Booleans, Data, Floats
from whyfast._base.validation import as_list, check_float, check_int
from whyfast._methods.permutation_importance.targets import Targets
from whyfast._methods.row_loss import RowLoss
from whyfast._methods.row_sample import RowSample, model_metadata
from whyfast._methods.slices.confirmation import (
    Confirmation,
    Confirmed,
    Limits,
    standardized_excesses,
)
from whyfast._methods.slices.result import Slice, Slices
from whyfast._methods.uncertainty import skewness_and_kurtosis_of_terms, standard_error_factors
from whyfast._models import read_rows
from whyfast._models.named_options import split_named
from whyfast._tables import (
    Columns,
    Groups,
    Table,
    column_to_feature,
    find_columns,
    group_features,
    read_table,
)
from whyfast._tables.named_columns import column_names
from whyfast._tables.records import as_records, to_frame
from whyfast.errors import InputError


def weak_slices(
    model: Any,
    X: Data,
    y: Any,
    *,
    metric: str | None = None,
    features: Columns | None = None,
    groups: Groups | None = None,
    max_slices: int = 10,
    max_conditions: int = 3,
    min_rows: int = 30,
    significance: float = 0.025,
    holdout: float = 0.5,
    sample_weight: Any = None,
    offset: Any = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> Slices:
    """Find weak slices: short rules whose rows have a higher loss than the others.

    Rules are found by subgroup discovery (Klösgen, 1996) on some of the rows, and reported only if
    a test on the others confirms them. Each must be weak outside the slices that were found before.

    Args:
        model: A fitted estimator, a Pipeline, a booster or a function of a table.
        X: Rows that the model was not fitted on.
        y: The targets: numbers or labels, or the name of the column of X that holds them.
        metric: "mse", "mae", "poisson_deviance", "gamma_deviance", "log_loss", "brier" or
            "error_rate". By default, a classifier's log loss, or its error rate if it has no
            probabilities; and the deviance that a regressor was fitted on, or the squared error.
        features: The columns that rules may use; by default those that the model reads. They may
            be any columns of a frame, also ones that the model does not read.
        groups: A name for each set of related columns. A rule uses at most one column of a set.
        max_slices: The maximum number of slices.
        max_conditions: The maximum number of conditions in a rule; up to 8.
        min_rows: The minimum number of rows in a slice.
        significance: The highest chance that any reported slice is in truth no worse than the rest.
        holdout: The fraction of the rows that is kept from the search, to confirm slices on.
        sample_weight: A weight for each row in all means. A heavy row still counts as one
            observation.
        offset: What is added to each row's margin, as in `shapley`.
        seed: The random seed of the holdout split.
        threads: The number of threads for whyfast's own work; all cores by default.
        progress: Whether to show a progress bar; by default, after 2 s in a terminal or notebook.

    Returns:
        The slices, the highest loss first. Each has `covers(X)`, `rows`, `loss` and `bias`.

    Example:
        >>> import numpy as np, whyfast as wf
        >>> rng = np.random.default_rng(0)
        >>> X = rng.integers(0, 10, (5000, 4))
        >>> y = X[:, 0] + rng.normal(size=5000) * np.where((X[:, 1] > 6) & (X[:, 2] < 4), 3, 1)
        >>> [found.premise for found in wf.weak_slices(lambda X: X[:, 0], X, y)]
        ['x1 > 6 and x2 <= 3']
    """
    limits = Limits(
        check_int("max_slices", max_slices, 1, 1000),
        check_int("min_rows", min_rows, 2),
        check_float("significance", significance, 0, 1),
    )
    max_conditions = check_int("max_conditions", max_conditions, 1, 8)
    holdout = check_float("holdout", holdout, 0.1, 0.9)
    inputs, y, sample_weight = split_named(model, X, offset, y=y, sample_weight=sample_weight)
    table = read_rows(model, inputs, offset=offset)
    sample = RowSample.from_table(table, seed=seed, sample_weight=sample_weight)
    searched, positions = _searched_columns(table, X, features)
    column_groups = column_to_feature(group_features(searched.schema, groups))
    targets = Targets.from_y(model, y, sample)
    weights = sample.normalized_weights() * len(table)
    is_searched, is_held_out = _split(weights, holdout, sample.seed)
    with open_job("Weak slices", 2, threads=threads, progress=progress) as job:
        loss = RowLoss.of(metric, targets, [table], job, averaged=False)
        expect_model_rows(len(table))
        outputs = loss.predict(table, job, 1.0)
        losses, confirmed = loss.losses(outputs), []
        if (excesses := standardized_excesses(losses, weights, is_searched)) is not None:
            confirmation = Confirmation(searched, losses, excesses, weights, is_held_out, limits)
            columns = [searched.schema.columns[i] for i in positions]
            rows = searched.matrix(np.flatnonzero(is_searched))
            _core.slices.find(
                rows if len(positions) == searched.width else rows.take(positions, axis=1),
                (columns, [column_groups[i] for i in positions]),
                (excesses[is_searched], weights[is_searched]),
                lambda rule: confirmation.wants_more([(positions[c[0]], *c[1:]) for c in rule]),
                job,
                max_conditions=max_conditions,
                min_rows=math.ceil(limits.min_rows * (1 - holdout)),
            )
            confirmed = confirmation.slices
        job.advance(1.0)
        metadata = model_metadata(loss.model, job)
    figures = _RowFigures(losses, *_predicted_and_observed(loss, outputs), weights, is_held_out)
    return Slices(
        items=tuple(sorted(map(figures.describe, confirmed), key=lambda item: -item.loss)),
        metric=loss.name,
        loss=float(np.average(losses, weights=weights)),
        rows=len(table),
        held_out=np.flatnonzero(is_held_out),
        schema=searched.schema,
        seed=sample.seed,
        **metadata,
    )


def _searched_columns(table: Table, X: Data, features: Columns | None) -> tuple[Table, list[int]]:
    """Return a table that has the columns which rules may use, and their positions in it."""
    schema = table.schema
    if features is None:
        return table, [i for i, name in enumerate(schema.names) if name not in schema.optional]
    wanted = as_list("features", features)
    if records := as_records(X):
        X = to_frame(records, "X", None)
    labels = column_names(X, "X")
    if unread := [name for name in labels if name in wanted and name not in schema.positions]:
        table = read_table(X, "X", [*schema.names, *unread])
        schema = table.schema
    positions = sorted(set(find_columns(schema, wanted, "features")))
    if not positions:
        raise InputError("features is empty. Name at least one column, or drop it.")
    # A rule may rely on a column that the model drops.
    return replace(table, schema=replace(schema, optional=frozenset())), positions


def _split(weights: Floats, holdout: float, seed: int) -> tuple[Booleans, Booleans]:
    """Return which rows are searched and which are held out. Those of weight 0 are neither."""
    has_weight = weights > 0
    if (count := np.count_nonzero(has_weight)) < 2:
        raise InputError("X needs at least two rows of positive weight, to search and to confirm.")
    size = min(max(round(holdout * count), 1), count - 1)
    is_held_out = np.zeros_like(has_weight)
    is_held_out[has_weight] = np.random.default_rng(seed).permutation(count) < size
    return has_weight & ~is_held_out, is_held_out


def _predicted_and_observed(loss: RowLoss, outputs: Floats) -> tuple[Floats, Floats]:
    """Return the two numbers for each row whose means differ by the bias."""
    is_label = loss.model.output == "label"
    if outputs.shape[1] == 1 and not (is_label and len(loss.classes) > 2):
        return outputs[:, 0], loss.truths[:, 0]
    if loss.classes and not is_label:
        return outputs.max(axis=1), (outputs.argmax(axis=1) == loss.truths[:, 0]) * 1.0
    return np.full(len(outputs), np.nan), np.full(len(outputs), np.nan)


@dataclass(frozen=True)
class _RowFigures:
    """The numbers of all rows from which a slice's figures are means."""

    losses: Floats
    predicted: Floats
    observed: Floats
    weights: Floats
    is_held_out: Booleans

    def describe(self, confirmed: Confirmed) -> Slice:
        rows = np.flatnonzero(confirmed.rows)
        held_out, weights = rows[self.is_held_out[rows]], self.weights[rows]
        loss, predicted, observed = (
            float(np.average(values[rows], weights=weights))
            for values in (self.losses, self.predicted, self.observed)
        )
        held_out_losses = self.losses[held_out], self.weights[held_out]
        return Slice(
            conditions=tuple(sorted(confirmed.rule.conditions, key=lambda c: c.position)),
            schema=confirmed.rule.schema,
            rows=len(rows),
            coverage=float(weights.sum() / len(self.weights)),
            loss=loss,
            ratio=loss / float(self.weights @ self.losses / len(self.weights)),
            held_out_loss=float(np.average(held_out_losses[0], weights=held_out_losses[1])),
            standard_error=_error_of_mean(*held_out_losses),
            predicted=predicted,
            observed=observed,
            bias_error=_error_of_mean(self.predicted[rows] - self.observed[rows], weights),
            p_value=confirmed.p_value,
        )


def _error_of_mean(values: Floats, weights: Floats) -> float:
    """Return the standard error of a weighted mean; NaN if the values do not vary."""
    if not np.ptp(values[weights > 0]) > 0:
        return math.nan
    terms = weights / weights.sum() * (values - np.average(values, weights=weights))
    scale = np.abs(terms).max()
    factors = standard_error_factors(*skewness_and_kurtosis_of_terms(terms[None] / scale))
    return float(np.linalg.norm(terms / scale) * scale * factors[0])
