"""The state that a report's sections share: the model, its rows, the budget and the results.

Each step has a fraction of the budget of model rows, and sizes its sample to fit. Samples are the
first rows of one permutation, so a smaller one lies within a larger.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from whyfast import _core
from whyfast._base.typing import Data, Floats, Integers
from whyfast._base.validation import format_list
from whyfast._models import PreparedModel
from whyfast._models.objective import only_ranks
from whyfast._models.task import Task
from whyfast._pages.wording import Wording
from whyfast._report.display import renamed
from whyfast._results.importance import format_rows_used
from whyfast._results.result import Result
from whyfast._tables import Feature, Groups, Table, group_features
from whyfast.errors import InputError
from whyfast.plot._format import format_number, format_percent

_Result = TypeVar("_Result", bound=Result)

OPTIONAL_FRACTION = 0.1
"""The budget of each section that an option adds, beside the 1 of all others."""

CLEAR_Z = 3.0
"""A finding needs a difference of this many standard errors, since a report makes many tests."""

_NATIVE_BUDGET = 30_000_000
"""The budget for a natively evaluated model, where a row costs about a microsecond."""

_MAX_CELLS = 2**24
_MIN_TEXTS = 50


@dataclass
class ReportContext:
    """A model, its rows, and the results computed so far.

    Attributes:
        y: The outcomes, if any.
        weights: A weight for each row of `table`, if any. Samples have no row of weight 0.
        background: The background rows, if they are not those of `table`.
        asked_output: The output that the user chose for all explanations, if any.
        max_rows: The maximum number of rows in a sample.
        limit: The model rows for the whole report; 0 for the default.
        n_optional: The number of sections that options add.
        seed: The seed of the samples and of every method.
        job_options: `threads` and `progress`, for every method.
    """

    task: Task
    table: Table
    y: Any
    weights: Floats | None
    background: Table | None
    groups: Groups | None
    wording: Wording
    asked_output: str | None
    max_rows: int
    limit: int
    n_optional: int
    seed: int
    job_options: dict[str, Any]
    model_rows: int = 0
    results: dict[str, Result] = field(default_factory=dict)
    samples: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """Share out the budget, and predict a sample of the rows."""
        task, job = self.task, self.new_job()
        self._permutation = self.shuffled(len(self.table), self.weights)
        self.n_rows = len(self._permutation)
        self.model, self.classes, self.kind = task.model, task.classes, task.kind
        self.features: tuple[Feature, ...] = group_features(self.table.schema, self.groups)
        self.has_derived = task.additive.has_derived
        # Without a background, a single row may not show which columns a called step reads.
        native = task.additive.native_model
        self.needs_background = self.has_derived or bool(native and native.calls_steps)
        self.fallback_reason = task.additive.fallback_reason
        self.output, self.output_names = task.predictor.output, task.predictor.output_names
        self.shap_output = self.asked_output or task.additive.output
        self.effect_output = self.asked_output or self.output
        self.target: Any = None
        self.column = 0
        self.target_option: dict[str, Any] = {}
        self.total_fraction = 1 + OPTIONAL_FRACTION * self.n_optional
        usual = max(2_000_000, 4000 * self.table.width)
        self.limit = self.limit or round(usual * self.total_fraction)
        self.budget = _NATIVE_BUDGET
        if self.kind == "callback":
            self.budget = int(self.limit / self.total_fraction)
        self.sampled = self.positions(self.affordable_rows(0.02, 1))
        self.outputs: Floats = self.predict(task.predictor, self.sampled, job)
        self.model_rows += job.model_rows

    def choose_target(self, target: Any) -> None:
        """Set `target` and `column`, the output of figures that show one of several.

        For the first of two classes, `target_option` passes it on to the methods instead.
        """
        names, classes = self.output_names, self.classes
        is_binary = len(classes) == 2 and self.output != "label"
        choices = classes if is_binary else names
        if target is not None and target not in choices:
            raise InputError(
                f"target is {target!r}, but the report's outputs are {format_list(choices)}."
            )
        if is_binary and target == classes[0]:
            self.target_option, self.output_names = {"target": classes[0]}, (classes[0],)
            self.outputs = (self.output == "probability") - self.outputs
        if len(names) > 1:
            wins = np.bincount(self.outputs.argmax(axis=1)).argmax() if classes else 0
            self.target = names[wins] if target is None else target
            self.column = names.index(self.target)

    @property
    def one_target(self) -> dict[str, Any]:
        """The keyword argument of a method that is to explain a single output."""
        return {"target": self.target} | self.target_option

    @property
    def task_column(self) -> int:
        """The position of that output among `task.output_names`, which has both of two classes."""
        return int(not self.target_option) if len(self.classes) == 2 else self.column

    @cached_property
    def has_outcomes(self) -> bool:
        """Whether there is a y in the units of the predictions, which a risk or a rank lacks."""
        return self.y is not None and not self.y.dtype.names and not only_ranks(self.model)

    @cached_property
    def text_columns(self) -> list[int]:
        """The columns of free text or ids, in which most rows have a value of their own."""
        columns, min_texts = self.table.schema.columns, max(_MIN_TEXTS, len(self.table) // 2)
        many = (j for j, column in enumerate(columns) if len(column.levels) > min_texts)
        return [j for j in many if len(np.unique(self.table.column(j))) > min_texts]

    def new_job(self) -> _core.Job:
        return _core.Job(self.job_options["threads"])

    def shuffled(self, count: int, weights: Floats | None) -> Integers:
        """Return the positions of the rows that have a weight, in random order."""
        order = np.random.default_rng(self.seed).permutation(count)
        return order if weights is None else order[weights[order] > 0]

    def affordable_rows(self, fraction: float, cost: float, max_count: int | None = None) -> int:
        """Return how many rows a fraction of the budget pays for, at `cost` model rows each."""
        return int(min(fraction * self.budget // cost, max_count or self.max_rows, self.n_rows))

    @property
    def rows_in_memory(self) -> int:
        """The most rows for a step that predicts each only once or twice."""
        return max(_MAX_CELLS // self.table.width, 1)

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
        chosen = self.shuffled(len(self.background), None)[:max_count]
        return self.background.take(np.sort(chosen)).to_original()

    def describe(self, count: int) -> str:
        """Describe a sample of `count` rows."""
        return format_rows_used(count, self.n_rows) + ", weighted" * (self.weights is not None)

    def record(self, name: str, result: _Result, sample: str) -> _Result:
        """Store a result and a description of its sample, and return it with display names."""
        self.results[name], self.samples[name] = result, sample
        self.model_rows += result.model_rows
        return renamed(result, self.wording)

    def column_names(self, columns: Iterable[int]) -> list[str]:
        """Return the display names of some columns."""
        return [self.wording.column(self.table.schema.names[j]) for j in columns]

    def shown_class(self, label: Any) -> Any:
        """Return a `target` as the results with display names have it."""
        return self.wording.class_name(label) if label in self.wording.class_names else label

    @property
    def shown_target(self) -> Any:
        return self.shown_class(self.target)

    def format_output(self, value: float, span: float = 0.0, output: str | None = None) -> str:
        """Format an output for a sentence: a probability in percent."""
        if (output or self.output) == "probability" and not (0 < span < 0.002 or 0 < value < 0.001):
            return format_percent(round(value, 9))
        return format_number(value, span)

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments of every method that samples."""
        return {"seed": self.seed, **self.job_options}
