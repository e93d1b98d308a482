"""The training data of surrogate models: a model's predictions, with a holdout split."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whyfast import _core
from whyfast._base.slow_path import expect_model_rows
from whyfast._base.typing import Data, Floats, Integers
from whyfast._base.validation import check_float, check_weights
from whyfast._models import PreparedModel, adapt, read_rows
from whyfast._models.adapter import FunctionAdapter
from whyfast._models.function_kind import (
    THRESHOLD,
    FunctionKind,
    infer_function_kind,
    with_both_classes,
)
from whyfast._models.outputs import scale_name
from whyfast._models.registry import get_adapter
from whyfast._results.fidelity import Fidelity
from whyfast._tables import Table
from whyfast.errors import InputError

MAX_OUTPUTS = 256
"""The maximum number of classes or outputs. A tree's histograms grow with them."""

_MAX_HELD_OUT = 50_000
_BLOCK_ROWS = 2**16

_MAX_REPEATED_CELLS = 2**22
"""The size up to which a table may grow when its rows are repeated by their weights."""


@dataclass(frozen=True)
class Predictions:
    """A model's predictions on a table.

    Attributes:
        matrix: The rows, (n, p).
        values: Its outputs, (n, k).
        class_codes: The outputs that stand for classes, ascending. Empty for regression.
    """

    model: PreparedModel
    matrix: Floats
    values: Floats
    class_codes: list[float]

    @classmethod
    def from_model(
        cls,
        model: Any,
        table: Table,
        job: _core.Job,
        output: str | None = None,
        target: Any = None,
        other_tables: Sequence[Table] = (),
        offset: Floats | None = None,
    ) -> "Predictions":
        """Predict a classifier's labels or a regressor's outputs, as one unit of progress.

        `infer_function_kind` decides whether a plain function returns classes; `output="label"`
        asks for classes. A native model is also verified on `other_tables`. If the tables have
        offsets, all rows are predicted at `offset`.
        """
        adapter, bound = get_adapter(model)
        scale = output or bound or ("label" if target is None else None)
        tables = [table, *other_tables]
        adapted = adapt(
            model, tables, job, output=scale, target=target, label_is_default=not output
        ).at_offset(offset)
        matrix = table.matrix()
        expect_model_rows(len(table))
        values = np.empty((len(table), adapted.core.outputs))
        for first in range(0, len(table), _BLOCK_ROWS):
            rows = slice(first, first + _BLOCK_ROWS)
            values[rows] = adapted.core.predict(matrix[rows], job)
            job.advance(len(values[rows]) / len(table))
        class_codes = [float(code) for code in range(len(adapted.classes))]
        if isinstance(adapter, FunctionAdapter) and scale == "label" and not class_codes:
            kind = infer_function_kind(values)
            if output and kind is FunctionKind.PROBABILITY:
                adapted = adapt(with_both_classes(adapter.model), tables, job, output="label")
                adapted = adapted.at_offset(offset)
                values, class_codes = (values > THRESHOLD).astype(np.float64), [0.0, 1.0]
            elif kind is FunctionKind.LABELS or (output and kind is FunctionKind.INTEGERS):
                class_codes = np.unique(values).tolist()
        if (count := len(class_codes) or values.shape[1]) > MAX_OUTPUTS:
            raise InputError(
                f"The model has {count:,} classes or outputs, and rules can tell apart at most "
                f"{MAX_OUTPUTS}. Pass a function that gives those of interest."
            )
        if not class_codes and scale == "label":
            adapted = replace(adapted, scale=scale_name(adapter, "prediction", None))
        return cls(adapted, matrix, values, class_codes)

    @property
    def classes(self) -> list[Any]:
        """The label for each of `class_codes`."""
        return [self.label(number) for number in self.class_codes]

    def label(self, number: float) -> Any:
        return self.model.classes[int(number)] if self.model.classes else int(number)

    def metadata(self, job: _core.Job, seed: int) -> dict[str, Any]:
        is_regression = self.model.output == "label" and not self.class_codes
        return {
            "output": "prediction" if is_regression else self.model.output,
            "scale": self.model.scale,
            "output_names": self.model.output_names,
            "seed": seed,
            "model_rows": job.model_rows,
            "fallback_reason": self.model.fallback_reason,
        }

    def require_classes(self, method: str) -> None:
        if not self.class_codes:
            raise InputError(
                f"{method} explains classes, but the model gives amounts. Pass a classifier, or a "
                "function that decides, such as lambda X: model.predict(X) > 100."
            )


@dataclass(frozen=True)
class SurrogateDataset:
    """A table with a model's predictions, split into training rows and held-out rows.

    Attributes:
        weights: A weight for each row, with a mean of 1; None for equal weights.
        held_out: The positions of the rows that are kept for the test, ascending.
    """

    table: Table
    predictions: Predictions
    weights: Floats | None = None
    held_out: Integers = field(default_factory=lambda: np.empty(0, np.intp))

    @classmethod
    def from_model(
        cls,
        model: Any,
        X: Data,
        job: _core.Job,
        *,
        holdout: float,
        seed: int,
        weights: Any = None,
        output: str | None = None,
        target: Any = None,
        offset: Any = None,
    ) -> "SurrogateDataset":
        """Read X, hold out a random fraction of its rows, and predict all at their mean offset."""
        table = read_rows(model, X, offset=offset)
        # The surrogate may rely on a column that the model drops.
        table = replace(table, schema=replace(table.schema, optional=frozenset()))
        if not len(table):
            raise InputError("X has no rows. Pass the rows on which to imitate the model.")
        eligible = np.arange(len(table))
        if (scaled := check_weights("sample_weight", weights, len(table))) is not None:
            scaled = scaled / scaled.max()
            scaled, eligible = scaled / scaled.mean(), np.flatnonzero(scaled)
        held_out = holdout_indices(eligible, holdout, seed)
        predictions = Predictions.from_model(
            model, table, job, output, target, offset=table.mean_offset(scaled)
        )
        return cls(table, predictions, scaled, held_out)

    def train_rows(self) -> NDArray[np.uint32]:
        """Return the positions of the rows that are not held out."""
        return np.delete(np.arange(len(self.table), dtype=np.uint32), self.held_out)

    def row_weights(self) -> Floats:
        return np.ones(len(self.table)) if self.weights is None else self.weights

    def to_core(self, *, repeated: bool = False) -> "_core.surrogate.Dataset":
        """Wrap the training rows with their weights, or `repeated` by them."""
        data, columns, rows = self.predictions, self.table.schema.columns, self.train_rows()
        weights = self.weights
        if repeated and weights is not None:
            rows = rows[weights[rows] > 0]
            rows, weights = rows[repeat_by_weight(weights[rows], self.table.width)], None
        return _core.surrogate.Dataset(
            data.matrix, columns, data.values, data.class_codes, weights, rows
        )

    def y_true(self, rows: Any = slice(None)) -> Any:
        """Return the model's predictions: class indices, (n,), or regression outputs, (n, k)."""
        values, class_codes = self.predictions.values[rows], self.predictions.class_codes
        return np.searchsorted(class_codes, values[:, 0]) if class_codes else values

    def evaluate(self, y_pred: Any) -> dict[str, Any]:
        """Measure fidelity from the held-out `y_pred`, and return a `Surrogate`'s fields."""
        rows, classes = self.held_out, self.predictions.classes
        weights = self.row_weights()[rows]
        if classes:
            fidelity = Fidelity.from_classes(self.y_true(rows), y_pred, weights, classes)
        else:
            fidelity = Fidelity.from_regression(self.y_true(rows), y_pred, weights)
        return dict(fidelity._asdict(), held_out=rows, classes=classes, schema=self.table.schema)


def repeat_by_weight(weights: Floats, width: int) -> Integers:
    """Return the positions of rows with positive weights, repeated for searches that count rows.

    A whole-number weight is that many copies. Otherwise, or if the copies would be too many, the
    weights are scaled and their running sum is rounded, so each row is within one copy of its due.
    """
    count, scaled = len(weights), np.ldexp(weights, -np.frexp(weights.max())[1])
    total = np.clip(weights.sum(), count, max(count, _MAX_REPEATED_CELLS // width))
    ends = np.floor(scaled.cumsum() * (total / scaled.sum()) + 0.5).astype(np.intp)
    return np.arange(count).repeat(np.diff(ends, prepend=0))


def holdout_indices(rows: Integers, holdout: float, seed: int) -> Integers:
    """Return a random fraction of `rows`, ascending. At least one is left for training."""
    fraction = check_float("holdout", holdout, 0, 0.9)
    count = min(round(fraction * len(rows)), len(rows) - 1, _MAX_HELD_OUT)
    return np.sort(np.random.default_rng(seed).choice(rows, count, replace=False))
