"""Computes feature importance under given permutations.

Only the outputs of a few features and repeats are in memory at a time. Metrics that need the same
model output share them.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from whyfast import _core
from whyfast._base.typing import Floats, Integers
from whyfast._methods.permutation_importance import accumulators as acc
from whyfast._methods.permutation_importance.accumulators import Accumulator, Batch, RowOrders
from whyfast._methods.permutation_importance.scorers import Metric
from whyfast._methods.permutation_importance.targets import Targets
from whyfast._methods.row_sample import RowSample, squeeze_outputs
from whyfast._models import PreparedModel, adapt
from whyfast._results.importance import PermutationImportance
from whyfast._tables import Feature
from whyfast.errors import InputError

_BATCH_ENTRIES = 12 * 2**20
"""The number of outputs and influences in one batch: 96 MB, or half of a larger table.

Each batch takes a pass over the table, so their number must not grow with its size.
"""

_ROUNDING = 1e-15
"""A standard error below this fraction of the metric is rounding error."""


@dataclass(frozen=True)
class Permutations:
    """The row permutations, which are the same for all features.

    Attributes:
        get: Returns a repeat's permutation. It may be called more than once for a repeat.
        with_row_errors: Whether Python metrics are rerun on subsamples to estimate their errors.
    """

    repeats: int
    get: Callable[[int], Integers]
    seed: int = 0
    with_row_errors: bool = True


def compute_importance(
    targets: Targets,
    sample: RowSample,
    features: Sequence[Feature],
    metrics: Sequence[Metric],
    plan: Permutations,
    job: _core.Job,
) -> PermutationImportance:
    """Score the model with each feature permuted. The whole call is one unit of progress."""
    shape = (len(features), plan.repeats)
    seed = plan.seed if plan.with_row_errors else None
    accumulators: list[Accumulator] = [
        acc.NativeMetricAccumulator(metric, shape, targets, sample.normalized_weights(), job)
        if isinstance(metric.kernel, str)
        else acc.PythonMetricAccumulator(metric, shape, targets, sample, seed, job)
        for metric in metrics
    ]
    scales, models = dict.fromkeys(metric.scale for metric in metrics), []
    for scale in scales:
        if scale is None and sample.table.offset is not None:
            raise InputError(
                "A metric that calls the model itself cannot give it the offset. Pass a metric's "
                "name, a scikit-learn scorer or a function (y_true, y_pred)."
            )
        if scale is None:
            batches = _permuted_tables(sample, features, plan, job, 1 / len(scales))
        else:
            models.append(adapt(targets.model, [sample.table], job, output=scale))
            predictor = _Predictor(models[-1], scale, targets, sample, job)
            batches = predictor.batches(features, plan, len(metrics), 1 / len(scales))
        for batch in batches:
            for accumulator in accumulators:
                if accumulator.metric.scale == scale:
                    accumulator.add(batch)
            del batch
    scores = [score for accumulator in accumulators for score in accumulator.scores()]
    per_repeat = np.stack([score.losses for score in scores], axis=-1)
    names = tuple(score.name for score in scores)
    reasons = [model.fallback_reason for model in models] + [acc.SCORER_REASON] * (None in scales)
    is_black_box = None in scales or any(model.kind == "callback" for model in models)
    errors = np.column_stack([score.errors for score in scores])
    # A feature that moved no row may still move others, unless the model's structure rules it out.
    errors[errors <= _ROUNDING * np.abs([score.baseline for score in scores])] = np.nan
    if None not in scales:
        unused = np.all([_core.effects.unused_columns(model.core) for model in models], axis=0)
        errors[[unused[list(feature.columns)].all() for feature in features]] = 0.0
    return PermutationImportance(
        values=squeeze_outputs(per_repeat.mean(axis=1)),
        standard_errors=squeeze_outputs(errors),
        per_repeat=squeeze_outputs(per_repeat),
        baseline=squeeze_outputs(np.array([score.baseline for score in scores])),
        metrics=names,
        measure=f"worsening of {names[0] if len(names) == 1 else 'each metric'} when shuffled",
        feature_names=[feature.name for feature in features],
        container=sample.table.origin,
        rows=len(sample.table),
        total_rows=sample.total_rows,
        method="callback" if is_black_box else models[0].kind,
        output=models[0].output if models else "prediction",
        scale=models[0].scale if models else "unknown",
        output_names=models[0].output_names if models else (None,),
        seed=plan.seed,
        model_rows=job.model_rows if is_black_box else 0,
        fallback_reason=max(reasons, key=bool),
    )


def _split_range(count: int, max_size: int) -> list[range]:
    """Split `range(count)` into ranges of about equal length, at most `max_size`."""
    size = -(-count // -(-count // max(max_size, 1)))
    return [range(first, min(first + size, count)) for first in range(0, count, size)]


def _stack_permutations(plan: Permutations, repeats: range) -> RowOrders:
    return np.array([plan.get(repeat) for repeat in repeats], np.uint32)


@dataclass(frozen=True)
class _Predictor:
    """Predicts the permuted rows, for the metrics that need one model output."""

    model: PreparedModel
    scale: str
    targets: Targets
    sample: RowSample
    job: _core.Job

    def batches(
        self, features: Sequence[Feature], plan: Permutations, metrics: int, units: float
    ) -> Iterator[Batch]:
        rows, outputs = self.sample.table.matrix_with_offsets(), len(self.model.output_names)
        capacity = max(_BATCH_ENTRIES, rows.size // 2) // len(rows)
        ranges = _split_range(plan.repeats, min(capacity // outputs, _core.importance.MAX_REPEATS))
        max_features = capacity // (len(ranges[0]) * outputs + metrics)
        unit = units / (len(features) * plan.repeats)
        for block in _split_range(len(features), min(max_features, _core.importance.MAX_FEATURES)):
            columns = [features[j].columns for j in block]
            for repeats in ranges:
                permutations = _stack_permutations(plan, repeats)
                progress = unit * len(block) * len(repeats)
                arrays = self._predict(rows, columns, permutations, progress)
                yield Batch(block, repeats, permutations, *arrays)
                del arrays

    def _predict(
        self, rows: Floats, columns: list[tuple[int, ...]], permutations: RowOrders, units: float
    ) -> list[Floats]:
        model, ties = self.model, self.targets.are_labels
        original, permuted = _core.importance.predict_permuted(
            model.with_offset_columns(),
            rows,
            columns,
            permutations,
            self.job,
            keeps_ties=ties,
            units=units,
        )
        if self.scale == "label":
            return [self.targets.predicted_codes(model, array) for array in (original, permuted)]
        if self.scale == "probability" and not (
            original.min() >= -1e-6 and original.max() <= 1 + 1e-6
        ):
            raise InputError(
                f"The metric needs probabilities, but the model gives {original.min():.4g} to "
                f"{original.max():.4g}."
            )
        return [original, permuted]


def _permuted_tables(
    sample: RowSample, features: Sequence[Feature], plan: Permutations, job: _core.Job, units: float
) -> Iterator[Batch]:
    """Yield the permuted tables themselves, for one feature and repeat at a time."""
    rows = sample.table.matrix()
    edited = rows.copy()
    for j, (_, columns) in enumerate(features):
        for repeat in range(plan.repeats):
            permutations = _stack_permutations(plan, range(repeat, repeat + 1))
            edited[:, columns] = rows[np.ix_(permutations[0], columns)]
            spans = (range(j, j + 1), range(repeat, repeat + 1))
            yield Batch(*spans, permutations, rows, edited[None, None])
            job.advance(units / (len(features) * plan.repeats))
        edited[:, columns] = rows[:, columns]
