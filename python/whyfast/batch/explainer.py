"""One Arrow batch in, one out: what every engine runs, on a laptop or on a cluster."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal

from whyfast.batch.blame import predict, refused_cell
from whyfast.batch.inputs import Inputs, as_arrow, feature_names, fitted_names, matched
from whyfast.batch.records import Direction, record
from whyfast.batch.text import BadValue, Spelling
from whyfast.errors import CostError, InputError
from whyfast.methods.anchors import anchors
from whyfast.methods.counterfactuals import counterfactuals
from whyfast.methods.lime import lime
from whyfast.methods.shapley.explainer import ShapleyExplainer
from whyfast.methods.shapley.functions import shapley
from whyfast.options import listed, one_of, whole
from whyfast.storage import assembled, versions
from whyfast.typing import Data, Floats

BatchMethod = Literal["shapley", "lime", "anchors", "counterfactuals"]

_METHODS: dict[str, Callable[..., Any]] = {
    function.__name__: function for function in (shapley, lime, anchors, counterfactuals)
}


class Recipe:
    """A method with its model, background and options, over columns in the model's order.

    Attributes:
        background: The background in the model's columns, if there is one.
        facts: What the metadata of its output says besides the result's own labels.
    """

    def __init__(
        self,
        model: Any,
        inputs: Inputs,
        method: str,
        background: Any,
        top: int | None,
        direction: Direction,
        options: dict[str, Any],
    ) -> None:
        one_of("method", method, _METHODS)
        known = list(inspect.signature(_METHODS[method]).parameters)[2:]
        if unknown := [name for name in options if name not in known or name == "progress"]:
            raise InputError(f"The method {method!r} has no option {listed(unknown)}.")
        if method != "shapley" and background is None:
            raise InputError(f"The method {method!r} needs a background.")
        if top is not None and method not in ("shapley", "lime"):
            raise InputError("top applies to the methods 'shapley' and 'lime'.")
        one_of("direction", direction, ("any", "up", "down"))
        if top is None and direction != "any":
            raise InputError("direction chooses among the top reasons. Pass top as well.")
        self._model, self._inputs, self._method = model, inputs, method
        self._top = None if top is None else whole("top", top)
        self._direction = direction
        self._options: dict[str, Any] = options | {"progress": False, "background": None}
        self.background = None
        if background is not None:
            self.background = background.select(
                matched(inputs.names, background.column_names, "background")
            )
            try:
                self._options["background"] = inputs.frame(self.background.columns)
            except BadValue as bad:
                raise bad.at("background", bad.row) from None
        self._function: Callable[[Any], Any] | None = None
        self._algorithm: str | None = None
        self.facts: dict[str, Any] = {"versions": versions()}

    @property
    def reads_model(self) -> bool:
        """Whether it has turned out to read the model rather than call it."""
        return self._algorithm is not None

    def use_threads(self, threads: int) -> None:
        """Run on so many threads from now on, unless the options say how many."""
        self._options["threads"], self._function = self._options.get("threads") or threads, None

    def __getstate__(self) -> dict[str, Any]:
        """All but what is prepared again by the first batch."""
        return vars(self) | {"_function": None}

    def __call__(self, kept: Any, features: Any) -> Any:
        """The kept columns beside the explanations of the rows."""
        return self.table(kept, self.explain(features))

    def explain(self, features: Any) -> Any:
        """The method's result for the rows."""
        with self._blaming(features):
            result = self._prepared()(self._inputs.frame(features.columns))
        if self._algorithm is None and result.method in ("tree", "linear"):
            self._algorithm = result.method
        elif self._algorithm not in (None, result.method):
            raise InputError("The model could be read for earlier rows, but not for these.")
        return result

    def table(self, kept: Any, result: Any) -> Any:
        """The kept columns beside a result's. This calls no model, so any thread may do it."""
        columns, facts = record(result, self._top, self._direction)
        # These counts depend on which batches a process has seen before.
        facts |= {"model_rows": 0, "seed": self._options.get("seed", 0), **self.facts}
        return assembled([*zip(kept.column_names, kept.columns, strict=True), *columns], facts)

    def predictions(self, features: Any) -> Floats:
        """The model's own outputs for the rows."""
        with self._blaming(features):
            return predict(self._model, self._inputs, features)

    @contextmanager
    def _blaming(self, features: Any) -> Iterator[None]:
        """Turns a model's exception into a `BadValue` if one of the rows is at fault."""
        with warnings.catch_warnings():
            # A model that was fitted without names takes the frame by position.
            warnings.filterwarnings("ignore", "X has feature names")
            try:
                yield
            except (BadValue, CostError, MemoryError):
                raise
            except Exception as error:
                if bad := refused_cell(self._model, self._inputs, features, self.background):
                    raise bad from error
                raise

    def _prepared(self) -> Callable[[Any], Any]:
        if self._function is None:
            if self._method == "shapley":
                self._function = ShapleyExplainer(self._model, **self._options)
            else:
                self._function = partial(_METHODS[self._method], self._model, **self._options)
        return self._function


class BatchExplainer:
    """Explains Arrow record batches, as Spark's `mapInArrow` wants. It can be pickled.

    Args:
        model: A fitted estimator, a Pipeline, a booster or a function of a pandas frame.
        sample: A few rows like those to come, as a pyarrow, pandas or polars table.
        method: "shapley", "lime", "anchors" or "counterfactuals".
        background: The method's background, likewise.
        keep: Columns to pass through as they are, such as an id.
        top: Give each row's strongest reasons in place of a column for each feature.
        direction: With `top`, "up" or "down" takes only reasons that raise or lower the output.
        **options: The method's other arguments.

    Attributes:
        schema: The Arrow schema of every batch that it gives.
    """

    def __init__(
        self,
        model: Any,
        sample: Data,
        *,
        method: BatchMethod = "shapley",
        background: Data = None,
        keep: Sequence[str] = (),
        top: int | None = None,
        direction: Direction = "any",
        **options: Any,
    ) -> None:
        sample, background = as_arrow(sample), None if background is None else as_arrow(background)
        self._keep = [keep] if isinstance(keep, str) else list(keep)
        header = (sample if background is None else background).column_names
        self._names = fitted_names(model) or feature_names(header, self._keep)
        inputs = Inputs(model, self._names, self._select(sample, self._names), Spelling())
        self._recipe = Recipe(model, inputs, method, background, top, direction, options)
        self.schema = self._explain(sample[:1]).schema

    def __call__(self, batches: Iterable[Any]) -> Iterator[Any]:
        """The explanations of the batches, in order."""
        for batch in batches:
            yield from self._explain(as_arrow(batch)).cast(self.schema).to_batches()

    def _explain(self, table: Any) -> Any:
        try:
            return self._recipe(self._select(table, self._keep), self._select(table, self._names))
        except BadValue as bad:
            raise bad.at("A batch", bad.row) from bad.__cause__

    @staticmethod
    def _select(table: Any, names: Sequence[str]) -> Any:
        return table.select(matched(names, table.column_names, "The batch"))
