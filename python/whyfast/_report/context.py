"""The state that a report's sections share: the model, its rows, the budget and the results.

Each step has a fraction of the budget of model rows, and sizes its sample to fit. Samples are the
first rows of one permutation, so a smaller one lies within a larger.
"""

from dataclasses import InitVar, dataclass, field
from typing import Any, Self, TypeVar

import numpy as np

from whyfast import _core
from whyfast._base.typing import Data, Floats, Integers
from whyfast._base.validation import check_weights
from whyfast._models import PreparedModel, read_rows
from whyfast._models.task import Task, owner_of
from whyfast._results.importance import format_rows_used
from whyfast._results.result import Result
from whyfast._tables import Table, read_like
from whyfast.errors import InputError

_Result = TypeVar("_Result", bound=Result)

_NATIVE_BUDGET = 30_000_000
"""The budget for a natively evaluated model, where a row costs about a microsecond."""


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
        y: The outcomes, if any, which tell whether a function classifies.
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
    y: InitVar[Any] = None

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
        return cls(model, table, background, weights=weights, y=y, **settings)

    def __post_init__(self, y: Any) -> None:
        """Detect the kind of model, and predict a sample of the rows."""
        job = _core.Job(self.job_options["threads"])
        self._permutation = np.random.default_rng(self.seed).permutation(len(self.table))
        if self.weights is not None:
            self._permutation = self._permutation[self.weights[self._permutation] > 0]
        self.n_rows = len(self._permutation)
        self.budget = self.budget or max(2_000_000, 4000 * self.table.width)
        self.task = task = Task.of(self.model, self.table, y, job)
        self.model, self.classes, self.kind = task.model, task.classes, task.kind
        self.has_derived = task.additive.has_derived
        # Without a background, a single row may not show which columns a called step reads.
        native = task.additive.native_model
        self.needs_background = self.has_derived or bool(native and native.calls_steps)
        self.fallback_reason = task.additive.fallback_reason
        self.additive_output, self.output = task.additive.output, task.predictor.output
        self.output_names = task.predictor.output_names
        self.target_option: dict[str, Any] = {}
        if self.kind != "callback":
            self.budget = _NATIVE_BUDGET
        self.sampled = self.positions(self.affordable_rows(0.02, 1))
        self.outputs: Floats = self.predict(task.predictor, self.sampled, job)
        self.model_rows = job.model_rows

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
