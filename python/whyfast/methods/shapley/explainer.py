"""Shapley values with the model and the background prepared once."""

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from whyfast import _core
from whyfast.errors import InputError
from whyfast.job import running
from whyfast.methods.shapley.engine import METHODS, Engine, Sampling
from whyfast.models import adapt, read_background, read_rows
from whyfast.options import between, checked_seed, one_of, row_weights, whole
from whyfast.results.attribution import Attribution, Interactions
from whyfast.tables import Groups, Schema, Table, read_like
from whyfast.typing import Data

Method = Literal["auto", "exact", "kernel", "tree", "linear"]

_ROWS_WORTH_A_CHECK = 4096
"""From this many rows, trying a native model against the original again costs next to nothing."""


class _Prepared(NamedTuple):
    schema: Schema
    engine: Engine
    tried_rows: int
    """The size of the table on which a native model was last tried."""


class ShapleyExplainer:
    """Shapley values for many calls: `explainer(X)` gives what `shapley(model, X, ...)` gives.

    It takes the arguments of `shapley`. Its first call reads the model and predicts the background;
    later calls reuse that work, so make a new explainer after refitting the model. It can be called
    from several threads, and pickled if the model can.
    """

    def __init__(
        self,
        model: Any,
        background: Data = None,
        *,
        background_weights: Any = None,
        method: Method = "auto",
        groups: Groups | None = None,
        output: str | None = None,
        target: Any = None,
        budget: int | None = None,
        tolerance: float | None = None,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        one_of("method", method, METHODS)
        if background is None and background_weights is not None:
            raise InputError("background_weights needs a background.")
        self._model = model
        self._background = None if background is None else read_background(model, background)
        self._weights = row_weights(
            "background_weights", background_weights, len(self._background or ())
        )
        self._method, self._groups, self._output, self._target = method, groups, output, target
        self._sampling = Sampling(
            None if budget is None else whole("budget", budget),
            None if tolerance is None else between("tolerance", tolerance, 0),
            checked_seed(seed),
        )
        self._threads, self._progress = threads, progress
        self._prepared: _Prepared | None = None

    def __call__(self, X: Data) -> Attribution:
        """The Shapley values of the rows of X."""
        table = self._read(X)
        with self._running("Shapley values", table) as job:
            return self._engine(table, job).values(table, self._sampling, job)

    def interactions(self, X: Data) -> Interactions:
        """The exact interaction values of the rows of X."""
        table = self._read(X)
        with self._running("Interaction values", table) as job:
            return self._engine(table, job).interactions(table, self._sampling.budget, job)

    def __getstate__(self) -> dict[str, Any]:
        """What it was made from. The first call after loading prepares it again."""
        return vars(self) | {"_prepared": None}

    def __repr__(self) -> str:
        """The model, the background's size and the method."""
        rows = "none" if self._background is None else f"{len(self._background):,} rows"
        model = getattr(self._model, "__name__", type(self._model).__name__)
        return f"ShapleyExplainer({model}, background: {rows}, method {self._method!r})"

    def _read(self, X: Data) -> Table:
        if self._background is not None:
            return read_like(self._background.schema, X)
        if self._prepared is not None:
            table = read_like(self._prepared.schema, X)
            if not table.schema.is_mixed:
                return table
        return read_rows(self._model, X)

    def _running(self, title: str, table: Table) -> AbstractContextManager[_core.Job]:
        return running(title, len(table), threads=self._threads, progress=self._progress)

    def _engine(self, table: Table, job: _core.Job) -> Engine:
        """The prepared engine if it serves these rows, and otherwise a new one."""
        prepared, schema = self._prepared, table.schema
        if prepared is not None and prepared.schema.means_the_same(schema):
            is_small = len(table) < min(4 * prepared.tried_rows, _ROWS_WORTH_A_CHECK)
            if is_small and prepared.engine.model.admits(table):
                return prepared.engine
            if prepared.engine.model.reproduces(table):
                self._prepared = prepared._replace(tried_rows=len(table))
                return prepared.engine
        tables, background = [table], None
        if self._background is not None:
            tables.append(replace(self._background, schema=schema))
            background = (tables[1], self._weights)
        model = adapt(
            self._model, tables, job, output=self._output, target=self._target, additive=True
        )
        engine = Engine(model, (schema, self._groups), background, self._method, job)
        self._prepared = _Prepared(schema, engine, len(table))
        return engine
