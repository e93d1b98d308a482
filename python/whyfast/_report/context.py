"""The state that a report's sections share: the model, its rows, the budget and the results.

Each step has a fraction of the budget of model rows, and sizes its sample to fit. Samples are the
first rows of one permutation, so a smaller one lies within a larger.
"""

from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import numpy as np

from whyfast import _core
from whyfast._base.typing import Data, Floats, Integers
from whyfast._base.validation import check_weights
from whyfast._models import PreparedModel, adapt, is_module, read_rows
from whyfast._models.adapter import FunctionAdapter
from whyfast._models.function_kind import FunctionKind, infer_function_kind
from whyfast._models.registry import get_adapter
from whyfast._models.task import as_classifier, declared_classes, module_as_function, owner_of
from whyfast._models.transformed import NativeTransformed
from whyfast._results.importance import format_rows_used
from whyfast._results.result import Result
from whyfast._tables import Table, read_like
from whyfast.errors import InputError

_Result = TypeVar("_Result", bound=Result)

_NATIVE_BUDGET = 30_000_000
"""The budget for a natively evaluated model, where a row costs about a microsecond."""

_PROBE_ROWS = 8
"""An upper bound on the rows that are predicted to detect the kind of model."""


@dataclass
class ReportContext:
    """A model, its rows, and the results computed so far.

    Attributes:
        background: The background rows, if they are not those of `table`.
        max_rows: The maximum number of rows in a sample.
        budget: The model rows for the whole report; 0 for the default.
        seed: The seed of the samples and of every method.
        job_options: `threads` and `progress`, for every method.
        weights: A weight for each row of `table`, if any. Samples have no row of weight 0.
        has_numeric_outcomes: Whether `y` was given and holds no classes.
    """

    model: Any
    table: Table
    background: Table | None
    max_rows: int
    budget: int
    seed: int
    job_options: dict[str, Any]
    results: dict[str, Result] = field(default_factory=dict)
    samples: dict[str, str] = field(default_factory=dict)
    weights: Floats | None = None
    has_numeric_outcomes: bool = False

    @classmethod
    def create(
        cls,
        model: Any,
        X: Data,
        y: Any,
        background: Data,
        *,
        sample_weight: Any,
        offset: Any,
        **settings: Any,
    ) -> Self:
        """Read the tables. A bound method such as `model.predict` stands for its model."""
        model = owner_of(model)
        table = read_rows(model, X, offset=offset)
        weights = check_weights("sample_weight", sample_weight, len(table))
        if background is not None:
            background = read_like(table.schema, background, "background")
        if (count := len(table) if weights is None else np.count_nonzero(weights)) < 10:
            which = "" if weights is None else " with a weight"
            raise InputError(f"A report needs at least 10 rows, but X has {count}{which}.")
        if background is not None and not len(background):
            raise InputError("background has no rows. Pass at least one.")
        if is_module(model):
            model = module_as_function(model, table, y)
        numeric = y is not None and infer_function_kind(y) is not FunctionKind.LABELS
        return cls(
            model, table, background, weights=weights, has_numeric_outcomes=numeric, **settings
        )

    def __post_init__(self) -> None:
        """Detect the kind of model, and predict a sample of the rows."""
        job = _core.Job(self.job_options["threads"])
        self._permutation = np.random.default_rng(self.seed).permutation(len(self.table))
        if self.weights is not None:
            self._permutation = self._permutation[self.weights[self._permutation] > 0]
        self.n_rows = len(self._permutation)
        self.budget = self.budget or max(2_000_000, 4000 * self.table.width)
        self.model_rows = _PROBE_ROWS
        if isinstance(adapter := get_adapter(self.model)[0], FunctionAdapter):
            self.model = adapter.model
            if self.table.offset is None:
                self._wrap_label_function()
        additive_model = adapt(self.model, [self.table], job, additive=True)
        default_model = adapt(self.model, [self.table], job)
        native = additive_model.native_model
        is_wide = isinstance(native, NativeTransformed) and native.is_wide
        self.kind = additive_model.kind if additive_model.additive and not is_wide else "callback"
        self.has_derived = additive_model.has_derived
        self.fallback_reason = additive_model.fallback_reason
        self.additive_output, self.output = additive_model.output, default_model.output
        self.output_names = default_model.output_names
        self.target_option: dict[str, Any] = {}
        if self.kind != "callback":
            self.budget = _NATIVE_BUDGET
        self.sampled = self.positions(self.affordable_rows(0.02, 1))
        self.outputs: Floats = self.predict(default_model, self.sampled, job)
        self.model_rows += job.model_rows
        self.classes = declared_classes(self.model)
        if not self.classes and infer_function_kind(self.outputs) is FunctionKind.PROBABILITIES:
            self.output = self.additive_output = "probability"
            self.classes = list(range(self.outputs.shape[1]))
            if len(self.classes) == 2:
                self.outputs, self.output_names = self.outputs[:, 1:], (1,)

    def _wrap_label_function(self) -> None:
        """Wrap a function that returns labels as a classifier."""
        if infer_function_kind(self.model(self.rows([0, 1]))) is not FunctionKind.LABELS:
            return
        sample = self.positions(self.affordable_rows(0.01, 1))
        self.model = as_classifier(self.model, self.rows(sample), self.has_numeric_outcomes)
        self.model_rows += len(sample)

    def flip_binary_target(self) -> None:
        """Explain the first of two classes. `target_option` passes that on to the methods."""
        self.target_option, self.output_names = {"target": self.classes[0]}, (self.classes[0],)
        self.outputs = (self.output == "probability") - self.outputs

    def affordable_rows(self, fraction: float, cost: float) -> int:
        """Return how many rows a fraction of the budget pays for, at `cost` model rows each."""
        return int(min(fraction * self.budget // cost, self.max_rows, self.n_rows))

    def positions(self, count: int) -> Integers:
        """Return the positions of a random sample of the rows."""
        return np.sort(self._permutation[:count])

    def rows(self, positions: Any) -> Data:
        """Return some rows in the model's input format."""
        return self.table.take(np.asarray(positions)).to_original()

    def offset_of(self, positions: Any) -> Floats | None:
        return None if self.table.offset is None else self.table.offset[positions]

    def weights_of(self, positions: Any) -> Floats | None:
        return None if self.weights is None else self.weights[positions]

    def row_options(self, positions: Any) -> dict[str, Any]:
        """Return the keyword arguments of a method that averages over some rows."""
        return {"offset": self.offset_of(positions), "sample_weight": self.weights_of(positions)}

    def predict(self, model: PreparedModel, positions: Any, job: _core.Job) -> Floats:
        rows = self.table.take(np.asarray(positions)).matrix_with_offsets()
        return model.with_offset_columns().predict(rows, job)

    def sample_background(self, max_count: int) -> Data:
        if self.background is None:
            return self.rows(self.positions(max_count))
        permutation = np.random.default_rng(self.seed).permutation(len(self.background))
        return self.background.take(np.sort(permutation[:max_count])).to_original()

    def describe(self, count: int) -> str:
        """Describe a sample of `count` rows."""
        return format_rows_used(count, self.n_rows) + ", weighted" * (self.weights is not None)

    def record(self, name: str, result: _Result, sample: str) -> _Result:
        """Store a result, with a description of the sample that it was computed on."""
        self.results[name], self.samples[name] = result, sample
        self.model_rows += result.model_rows
        return result

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments of every method that samples."""
        return {"seed": self.seed, **self.job_options}
