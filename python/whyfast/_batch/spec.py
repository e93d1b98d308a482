"""`ExplainSpec`: a method with its model and options, as run locally, on Dask or on Spark."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, NamedTuple

from whyfast._base.typing import Floats
from whyfast._base.validation import check_choice, check_int, format_list
from whyfast._batch.columns import Direction, output_columns
from whyfast._batch.diagnose import find_refused_cell
from whyfast._batch.predictions import (
    LinkedPredictions,
    fingerprint,
    ignoring_name_warnings,
    predict,
    probe_indices,
)
from whyfast._batch.row_options import JobSchema
from whyfast._methods.anchors.tabular import anchors
from whyfast._methods.counterfactuals.api import counterfactuals
from whyfast._methods.lime.tabular import lime
from whyfast._methods.shapley.api import shapley
from whyfast._methods.shapley.explainer import ShapleyExplainer
from whyfast._results.attribution import Attribution
from whyfast._storage import build_table, library_versions
from whyfast.errors import CostError, InputError

BatchMethod = Literal["shapley", "lime", "anchors", "counterfactuals"]

_METHODS: dict[str, Callable[..., Any]] = {
    function.__name__: function for function in (shapley, lime, anchors, counterfactuals)
}
_WORDING = ("names", "codes", "exclude")


class Explained(NamedTuple):
    """A part's result, the model's own predictions as columns, and a hash of a sample of them."""

    result: Any
    predictions: list[tuple[str, Any]]
    fingerprint: str


class ExplainSpec:
    """A method with its model, background and options, over columns in the model's order.

    Attributes:
        schema: The types of those columns, and of any that hold an option's values for the rows.
        background: The background as a table of those types, if there is one.
        facts: Metadata for the output, besides the result's own labels.
    """

    _wording: Mapping[str, Any] = {}
    """The options of `Attribution.reasons`."""

    def __init__(
        self,
        model: Any,
        schema: JobSchema,
        method: str,
        background: Any,
        top: int | None,
        direction: Direction,
        options: dict[str, Any],
    ) -> None:
        check_choice("method", method, _METHODS)
        self._wording = {name: options[name] for name in _WORDING if name in options}
        if self._wording and top is None:
            raise InputError(f"{format_list(self._wording)} applies to reasons. Pass top as well.")
        options = {name: value for name, value in options.items() if name not in _WORDING}
        known = list(inspect.signature(_METHODS[method]).parameters)[2:]
        if unknown := [name for name in options if name not in known or name == "progress"]:
            raise InputError(f"The method {method!r} has no option {format_list(unknown)}.")
        if method != "shapley" and background is None and "background" not in options:
            raise InputError(f"The method {method!r} needs a background.")
        if top is not None and method not in ("shapley", "lime"):
            raise InputError("top applies to the methods 'shapley' and 'lime'.")
        check_choice("direction", direction, ("any", "up", "down"))
        if top is None and direction != "any":
            raise InputError("direction chooses among the top reasons. Pass top as well.")
        self._model, self.schema, self._method = model, schema, method
        self._top = None if top is None else check_int("top", top)
        self._direction = direction
        self.background = background
        by_row = dict.fromkeys(schema.row_options.options)
        self._options: dict[str, Any] = {
            name: options[name] for name in options if name not in by_row
        } | {
            "progress": False,
            "background": options.get("background")
            if background is None
            else schema.frame(background),
        }
        self._linked: LinkedPredictions | None = None
        self._function: Callable[..., Any] | None = None
        self._algorithm: str | None = None
        self.facts: dict[str, Any] = {"versions": library_versions()}

    @property
    def is_native(self) -> bool:
        """Whether the model has turned out to be explained natively, not as a black box."""
        return self._algorithm is not None

    @property
    def probe_offset(self) -> float | None:
        """An offset at which to try the model, if the job has any."""
        has_column = "offset" in self.schema.row_options.options
        return 0.0 if has_column or self._options.get("offset") is not None else None

    def use_threads(self, threads: int) -> None:
        """Set the number of threads, unless the options set it."""
        self._options["threads"], self._function = self._options.get("threads") or threads, None

    def __getstate__(self) -> dict[str, Any]:
        """Drop what the first batch prepares again."""
        return vars(self) | {"_function": None, "_linked": None}

    def __call__(self, kept: Any, features: Any) -> Any:
        return self.table(kept, self.explain(features))

    def explain(self, features: Any) -> Explained:
        frame, by_row, columns = self.schema.frame(features), self.schema.arrays(features), []
        with self._diagnosing(features):
            result = self._prepared()(frame, **by_row)
            probed = self._probe(features)
            if isinstance(result, Attribution) and result.output == "raw":
                self._linked = self._linked or LinkedPredictions(
                    self._model, frame, self._target, result.offset
                )
                columns = self._linked.columns(result, frame, probed)
        if self._algorithm is None and result.method in ("tree", "linear"):
            self._algorithm = result.method
        elif self._algorithm not in (None, result.method):
            raise InputError("The model could be read for earlier rows, but not for these.")
        return Explained(result, columns, fingerprint(probed))

    def table(self, kept: Any, explained: Explained) -> Any:
        """Join the kept columns and a result. This calls no model, so any thread may do it."""
        columns, metadata = output_columns(
            explained.result, self._top, self._direction, self._wording
        )
        # These counts depend on which batches a process has seen before.
        metadata |= {"model_rows": 0, "seed": self._options.get("seed", 0), **self.facts}
        named = zip(kept.column_names, kept.columns, strict=True)
        metadata["predictions"] = explained.fingerprint
        return build_table([*named, *columns, *explained.predictions], metadata)

    def fingerprint(self, features: Any) -> str:
        """Return the hash that `explain` would give for the rows."""
        self.schema.arrays(features)  # A missing offset is reported by its row among all.
        with self._diagnosing(features):
            return fingerprint(self._probe(features))

    @property
    def _target(self) -> Any:
        """The output that an attribution explains. To anchors, `target` is a label instead."""
        return self._options.get("target") if self._method in ("shapley", "lime") else None

    def _probe(self, features: Any) -> Floats:
        rows = features.take(probe_indices(len(features)))
        offset = self.schema.arrays(rows).get("offset", self._options.get("offset"))
        return predict(self._model, self.schema.frame(rows), self._target, offset)

    @contextmanager
    def _diagnosing(self, features: Any) -> Iterator[None]:
        """Turn a model's exception into a `BadValue` if one of the rows is at fault."""
        try:
            with ignoring_name_warnings():
                yield
        except (CostError, MemoryError):
            raise
        except Exception as error:
            schema, offset = self.schema.features, self.probe_offset
            rows = features.select(range(len(schema.columns)))
            if bad := find_refused_cell(self._model, schema, rows, self.background, offset):
                raise bad from error
            raise

    def _prepared(self) -> Callable[..., Any]:
        if self._function is None:
            if self._method == "shapley":
                self._function = ShapleyExplainer(self._model, **self._options)
            else:
                self._function = partial(_METHODS[self._method], self._model, **self._options)
        return self._function
