"""The rows that the page holds, with their outputs, outcomes and SHAP values."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from whyfast import _core
from whyfast._base.typing import Data, Floats, Integers
from whyfast._base.validation import check_choice, check_int, check_seed, check_weights, format_list
from whyfast._methods.performance import Outcomes
from whyfast._methods.shapley.api import shapley
from whyfast._models import adapt, read_rows
from whyfast._models.named_options import read_named
from whyfast._models.objective import refuse_ranking
from whyfast._models.task import Task, owner_of
from whyfast._pages.row_labels import model_columns, read_ids, read_segments
from whyfast._results.attribution import Attribution
from whyfast._results.result import format_count
from whyfast._tables import Feature, Groups, Table, group_features
from whyfast.errors import InputError

MAX_FEATURES = 200
"""The page holds the most important features, and the sum of the others' contributions."""

_MAX_OUTPUTS = 10
_ROWS, _ROWS_IF_SAMPLED = 10_000, 500
_PAGE_CELLS, _DENSE_CELLS = 1_200_000, 30_000_000
"""By default, the values and contributions in the page, and in memory, are at most this many."""

_BACKGROUND_ROWS, _LINEAR_BACKGROUND_ROWS = 100, 10_000


@dataclass(frozen=True)
class Sample:
    """A model and a random sample of the user's rows.

    Attributes:
        task: The model. `additive` is prepared for the output that SHAP values add up to.
        table: The rows, with their offsets.
        positions: Their positions in X, ascending.
        n_total: The number of rows in X.
        ids: What the rows are found by.
        segments: Further columns for the same rows.
        features: The columns and groups that get SHAP values.
        groups: The user's groups.
        weights: The rows' weights, if any.
        predicted: The rows' outputs, with a column for each of `task.output_names`.
        outcomes: The true outcomes, if any.
        shown: The columns of `predicted` that the page offers, the first at the start.
        calls_model: Whether SHAP values need the model's predictions, rather than its structure.
        options: `seed`, `threads` and `progress`, for every method.
    """

    task: Task
    table: Table
    positions: Integers
    n_total: int
    ids: list[str]
    segments: list[Table]
    features: tuple[Feature, ...]
    groups: Groups | None
    weights: Floats | None
    predicted: Floats
    outcomes: Outcomes | None
    shown: list[int]
    calls_model: bool
    options: dict[str, Any]

    @classmethod
    def draw(
        cls,
        model: Any,
        X: Data,
        y: Any,
        *,
        ids: Any,
        segments: Any,
        groups: Groups | None,
        output: str | None,
        target: Any,
        sample_weight: Any,
        offset: Any,
        max_rows: int | None,
        options: dict[str, Any],
    ) -> Self:
        """Check the arguments of `explore`, and predict the sample."""
        model, threads = owner_of(model), options["threads"]
        by_row = {"y": y, "sample_weight": sample_weight}
        y, sample_weight = (read_named(X, *option) for option in by_row.items())
        inputs = model_columns(model, X, **by_row, offset=offset, segments=segments, ids=ids)
        whole = read_rows(model, inputs, offset=offset)
        if not (n_total := len(whole)):
            raise InputError("X has no rows. Pass at least one.")
        if y is not None and np.shape(y)[:1] != (n_total,):
            raise InputError(
                f"y has shape {np.shape(y)}, but X has {format_count(n_total, 'row')}."
            )
        if y is not None:
            refuse_ranking(model, "Leave y out; to filter by outcomes, pass them as segments.")
        weights = check_weights("sample_weight", sample_weight, n_total)
        features = group_features(whole.schema, groups)
        job = _core.Job(None if threads is None else check_int("threads", threads, 1, 1024))
        task = Task.of(model, whole, y, job)
        calls_model = task.kind == "callback"
        if output is not None:
            check_choice("output", output, ("raw", "probability", "prediction"))
            task = replace(task, additive=adapt(task.model, [whole], job, output=output))
        if max_rows is None:
            max_rows = _default_rows(task, whole.width, target)
        order = np.random.default_rng(check_seed(options["seed"])).permutation(n_total)
        if weights is not None:
            order = order[np.argsort(weights[order] == 0, kind="stable")]
        positions = np.sort(order[: check_int("max_rows", max_rows)])
        table = whole.take(positions)
        outcomes = None if y is None else Outcomes.of(task, table, np.asarray(y)[positions], job)
        predicted = task.predict(table, job) if outcomes is None else outcomes.predicted
        return cls(
            task=task,
            table=table,
            positions=positions,
            n_total=n_total,
            ids=read_ids(ids, X, whole, positions),
            segments=[each.take(positions) for each in read_segments(segments, X, n_total)],
            features=features,
            groups=groups,
            weights=None if weights is None else weights[positions],
            predicted=predicted,
            outcomes=outcomes,
            shown=_choose_outputs(task, predicted, target),
            calls_model=calls_model,
            options=options,
        )

    @property
    def job(self) -> _core.Job:
        return _core.Job(self.options["threads"])

    @property
    def target(self) -> Any:
        """The `target` for methods: the output that is shown, if only one of several is."""
        names = self.task.output_names
        return names[self.shown[0]] if len(self.shown) == 1 < len(names) else None

    @cached_property
    def exposure(self) -> Floats | None:
        """What a log link's offset multiplies each prediction by, (n,), if there is one."""
        return self.task.exposure(self.table, self.predicted, self.job)

    def without_offset(self) -> Floats:
        """Return the rows' outputs at an offset of 0."""
        if self.table.offset is None:
            return self.predicted
        return self.task.predict_without_offset(self.table, self.job)

    def shap_values(self, background: Data, budget: int | None) -> Attribution:
        """Explain every row, for all outputs unless a single one is shown."""
        task, weights = self.task, None
        if background is None and (task.kind != "tree" or task.additive.has_derived):
            is_cheap = task.additive.is_sum_of_columns
            rows = self.random_rows(_LINEAR_BACKGROUND_ROWS if is_cheap else _BACKGROUND_ROWS)
            background = self.table.take(rows).to_original()
            weights = None if self.weights is None else self.weights[rows]
        if budget is None and self.calls_model:
            budget = max(3000, 40 * self.table.width)
        return shapley(
            task.model,
            self.table.to_original(),
            background=background,
            background_weights=weights,
            groups=self.groups,
            output=task.additive.output,
            target=self.target,
            offset=self.table.offset,
            budget=budget,
            tolerance=0.01,
            **self.options,
        )

    def random_rows(self, count: int) -> Integers:
        """Return up to `count` of the rows that have a weight, ascending."""
        rows = np.arange(len(self.table)) if self.weights is None else np.flatnonzero(self.weights)
        return np.sort(np.random.default_rng(self.options["seed"]).permutation(rows)[:count])


def _default_rows(task: Task, width: int, target: Any) -> int:
    n_outputs = 1 if target is not None else len(task.predictor.output_names)
    in_page = min(width, MAX_FEATURES) * (1 + min(n_outputs, _MAX_OUTPUTS))
    affordable = _ROWS_IF_SAMPLED if task.kind == "callback" else _ROWS
    return max(min(affordable, _PAGE_CELLS // in_page, _DENSE_CELLS // (width * n_outputs)), 20)


def _choose_outputs(task: Task, predicted: Floats, target: Any) -> list[int]:
    names = task.output_names
    if target is not None and target not in names:
        raise InputError(f"target is {target!r}, but the model's outputs are {format_list(names)}.")
    if target is not None or len(task.classes) == 2:
        return [1 if target is None else names.index(target)]
    if not task.classes:
        return [*range(len(names))][:_MAX_OUTPUTS]
    wins = np.bincount(predicted.argmax(axis=1), minlength=len(names))
    return np.argsort(-wins, kind="stable")[:_MAX_OUTPUTS].tolist()
