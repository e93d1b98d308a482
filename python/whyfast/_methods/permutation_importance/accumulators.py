"""Accumulates a metric's scores under the permutations, and computes their standard errors.

An importance varies with the permutations and with the sampled rows. Each row counts both as itself
and as the source of another row's permuted value. The core's metrics return each row's influence. A
Python metric is instead rerun on random quarters of the rows. A quarter follows chains of the
permutation, so that it resembles a smaller table with its own permutation. Either variance is then
inflated by the skewness and kurtosis of the rows' influences.
"""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from whyfast import _core
from whyfast._base.slow_path import record_model_call
from whyfast._base.typing import Floats, Integers
from whyfast._methods.permutation_importance import error_corrections as se
from whyfast._methods.permutation_importance.scorers import Metric
from whyfast._methods.permutation_importance.targets import Targets
from whyfast._methods.row_sample import RowSample
from whyfast._methods.uncertainty import skewness_and_kurtosis_of_terms, standard_error_factors
from whyfast.errors import InputError

SCORER_REASON = "A scorer calls the model itself. A metric that is given by name does not."

RowOrders: TypeAlias = NDArray[np.uint32]

_MIN_SUBSAMPLES = 8
"""The minimum number of subsamples on which a function of predictions is rerun."""

_RANKING = ("roc_auc", "average_precision")


@dataclass(frozen=True)
class Batch:
    """Predictions for a block of (feature, repeat) permutations.

    All repeats of a feature arrive in order, before later features.

    Attributes:
        permutations: The row permutations, (repeats, n).
        original: The outputs of the original rows, (n, k); or the rows, for a scorer of tables.
        permuted: The same under the permutations, (features, repeats, n, k).
    """

    features: range
    repeats: range
    permutations: RowOrders
    original: Floats
    permuted: Floats


class MetricScores(NamedTuple):
    """The scores of one metric. `losses` is (features, repeats)."""

    name: str
    baseline: float
    losses: Floats
    errors: Floats


class Accumulator(Protocol):
    """Accumulates one metric over the batches."""

    metric: Metric

    def add(self, batch: Batch) -> None: ...
    def scores(self) -> list[MetricScores]: ...


def _repeat_variance(losses: Floats) -> Floats:
    """Return the variance across repeats; 0 for a single repeat."""
    return losses.var(axis=1, ddof=min(losses.shape[1] - 1, 1))


class NativeMetricAccumulator:
    """Accumulates a metric that the core computes."""

    def __init__(
        self,
        metric: Metric,
        shape: tuple[int, int],
        targets: Targets,
        weights: Floats,
        job: _core.Job,
    ) -> None:
        self.metric, self._targets, self._weights, self._job = metric, targets, weights, job
        self._y_true = targets.y_numeric if metric.scale == "prediction" else targets.codes
        self._losses, self._squares = np.empty(shape), np.empty(shape[0])
        self._influences: Floats | float = 0.0
        self._factors = np.ones(shape[0])
        self._baseline = 0.0
        self._unseen: Floats | float = 0.0

    def add(self, batch: Batch) -> None:
        if self.metric.scale == "label" and batch.features.start == batch.repeats.start == 0:
            score = partial(self._score, permutations=batch.permutations[:1])
            self._unseen = se.unseen_label_error(
                score, batch.original, self._targets, self._weights
            )
        repeats = self._losses.shape[1]
        self._baseline, scores, influences = self._score_permuted(
            batch.original, batch.permuted, batch.permutations
        )
        losses = self.metric.direction * (self._baseline - scores) + 0.0
        self._losses[np.ix_(batch.features, batch.repeats)] = losses
        influences += self._influences
        self._influences = influences
        if batch.repeats.stop == repeats:
            squares = np.einsum("pn,pn->p", influences, influences)
            self._squares[batch.features] = squares / repeats**2
            for feature, row_influences in zip(batch.features, influences, strict=True):
                self._factors[feature] = self._inflation(row_influences)
            self._influences = 0.0

    def scores(self) -> list[MetricScores]:
        # Each pair affects two rows, so the squares count the permutation variance twice.
        double_counted = _repeat_variance(self._losses) / self._losses.shape[1]
        errors = np.sqrt(np.maximum(self._squares - double_counted, self._squares / 2))
        errors = np.hypot(errors * self._factors, self._unseen)
        if self.metric.kernel in _RANKING and se.has_too_few_to_rank(self._targets, self._weights):
            errors[:] = np.nan
        baseline = self.metric.sign * self._baseline
        return [MetricScores(self.metric.name, baseline, self._losses, errors)]

    def _inflation(self, influences: Floats) -> float:
        skewness, kurtosis = skewness_and_kurtosis_of_terms(influences)
        if self.metric.scale == "label":
            # The unseen labels already make up for the skewness of a count.
            return float(standard_error_factors(np.zeros(()), kurtosis))
        factor = float(standard_error_factors(skewness, kurtosis))
        return factor * se.tail_factor(influences) if self.metric.scale == "prediction" else factor

    def _score_permuted(
        self, original: Floats, permuted: Floats, permutations: RowOrders
    ) -> tuple[float, Floats, Floats]:
        arrays = (self._y_true, self._weights, original, permuted, permutations)
        return _core.importance.score_permuted(str(self.metric.kernel), *arrays, self._job)

    def _score(self, outputs: Floats, permutations: RowOrders) -> Floats:
        return np.array(self._score_permuted(outputs, outputs[None, None], permutations)[0])


class PythonMetricAccumulator:
    """Accumulates a metric written in Python, which may return a mapping of several scores."""

    def __init__(
        self,
        metric: Metric,
        shape: tuple[int, int],
        targets: Targets,
        sample: RowSample,
        seed: int | None,
        job: _core.Job,
    ) -> None:
        self.metric, self._shape, self._sample, self._seed = metric, shape, sample, seed
        self._targets, self._job = targets, job
        self._unseen: Floats | float = 0.0
        self._build = sample.table.schema.builder()
        self._n_subsamples = shape[1] if metric.scale is None else max(shape[1], _MIN_SUBSAMPLES)
        self._names = [metric.name]
        self._baseline = self._losses = self._gaps = np.empty(0)
        self._subsample_baselines: dict[int, Floats] = {}

    def add(self, batch: Batch) -> None:
        if not self._baseline.size:
            self._baseline = self._score(batch.original, slice(None))
            self._losses = np.zeros((*self._shape, len(self._names)))
            self._gaps = np.zeros((self._shape[0], self._n_subsamples, len(self._names)))
            if self.metric.scale == "label" and self._seed is not None:
                score = partial(self._score_subsample, rows=np.arange(len(batch.original)))
                self._unseen = se.unseen_label_error(
                    score, batch.original, self._targets, self._sample.normalized_weights()
                )
        baselines = self._subsample_baselines
        for i, repeat in enumerate(batch.repeats):
            permutation, step = batch.permutations[i], self._shape[1]
            indices = () if self._seed is None else range(repeat, self._n_subsamples, step)
            subsamples = {index: self._subsample(index, permutation) for index in indices}
            for feature, permuted in zip(batch.features, batch.permuted[:, i], strict=True):
                self._job.advance(0)
                if self.metric.scale is not None and np.array_equal(permuted, batch.original):
                    continue
                loss = self._baseline - self._score(permuted, slice(None))
                self._losses[feature, repeat] = self.metric.direction * loss + 0.0
                for index, rows in subsamples.items():
                    if index not in baselines:
                        baselines[index] = self._score_subsample(batch.original, rows)
                    subsample_loss = baselines[index] - self._score_subsample(permuted, rows)
                    scale = np.sqrt(len(rows) / max(len(permutation) - len(rows), 1))
                    self._gaps[feature, index] = scale * (subsample_loss - loss)

    def scores(self) -> list[MetricScores]:
        repeat_variance, known = _repeat_variance(self._losses), np.isfinite(self._gaps)
        with np.errstate(invalid="ignore"):
            gaps = np.square(np.where(known, self._gaps, 0)).sum(axis=1) / known.sum(axis=1)
        # The gaps have the variance of one repeat, whose permutation part shrinks with repeats.
        errors = np.sqrt(np.maximum(gaps - repeat_variance, 0) + repeat_variance / self._shape[1])
        if self._seed is not None:
            factors = self._inflation(np.asarray(known.sum(axis=1)))
            errors = np.hypot(errors * factors, self._unseen)
        return [
            MetricScores(name, self._baseline[i], self._losses[..., i], errors[:, i])
            for i, name in enumerate(self._names)
        ]

    def _inflation(self, subsamples: Integers) -> Floats:
        """Return the factors on the errors. Each subsample is one degree of freedom."""
        for_classes = self._targets.are_labels or self.metric.scale in ("label", "probability")
        skewness, kurtosis = se.target_skewness_and_kurtosis(
            self._targets, self._sample.normalized_weights(), for_classes=for_classes
        )
        kurtoses = np.maximum(kurtosis, 2 / subsamples.clip(1))
        return standard_error_factors(np.full(subsamples.shape, skewness), kurtoses)

    def _subsample(self, index: int, permutation: RowOrders) -> Integers:
        """Return about a quarter of the rows, in chains of eight along the permutation."""
        rng = np.random.default_rng([self._seed or 0, index, 1])
        kept = rng.random(len(permutation)) > 0.75 ** (1 / 8)
        for _ in range(3):
            kept, permutation = kept | kept[permutation], permutation[permutation]
        return np.flatnonzero(kept)

    def _score(self, block: Floats, rows: slice | Integers) -> Floats:
        assert callable(self.metric.kernel)
        weights, inputs = self._sample.weights, block[rows]
        if self.metric.scale is None:
            self._job.count_model_rows(len(inputs))
            record_model_call(SCORER_REASON, len(inputs))
            inputs = self._build(inputs.copy())
        score = self.metric.kernel(inputs, rows, None if weights is None else weights[rows].copy())
        if isinstance(score, Mapping):
            self._names, score = [str(name) for name in score], list(score.values())
        elif np.ndim(score) or score is None:
            raise InputError(
                f"The metric {self.metric.name!r} returned {score!r:.60}, not a number."
            )
        return np.array(score, np.float64, ndmin=1)

    def _score_subsample(self, block: Floats, rows: Integers) -> Floats:
        """Score a subsample. Return NaN if it lacks a class or is too small for the metric."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                return self._score(block, rows)
            except (ValueError, ZeroDivisionError):
                return np.full(len(self._names), np.nan)
