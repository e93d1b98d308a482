"""`ShapleyExplainer`: SHAP values with the model and the background prepared once."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar, get_args

from whyfast import _core
from whyfast._base.job import open_job
from whyfast._base.typing import Data
from whyfast._base.validation import check_choice, check_float, check_int, check_seed, check_weights
from whyfast._methods.shapley.engine import Method, ShapleyEngine
from whyfast._methods.shapley.quantities import adapt_for, quantity_of, read_truths
from whyfast._methods.shapley.strategies import SamplingOptions
from whyfast._models import PreparedModel, read_background
from whyfast._models.consistency import Fingerprint
from whyfast._models.prepared import compute_fingerprint
from whyfast._models.request_reader import Request, RequestReader, Rows
from whyfast._models.stored import StoredModel, refuse_invalid_values
from whyfast._models.verification import RANKED_ROWS, VERIFIED_ROWS, extreme_indices
from whyfast._results.attribution import Attribution, Interactions
from whyfast._tables import Groups, Schema, Table, group_features
from whyfast.errors import InputError

_Result = TypeVar("_Result", Attribution, Interactions)
_Compute = Callable[[ShapleyEngine, Table, _core.Job], _Result]

_BACKGROUND_SAMPLE = 8
"""The background rows used when the native model is verified again."""

_MAX_UNCHECKED_ROWS = 4096
"""After this many rows in small calls, the native model is verified again."""


@dataclass
class _CachedEngine:
    """An engine, and how much of its work has been verified against the original model."""

    schema: Schema
    engine: ShapleyEngine
    largest_verified: int
    """The size of the largest verified table."""
    unchecked_rows: int = 0
    """The rows explained since the last verification."""

    def suits(self, table: Table) -> bool:
        """Whether the table is encoded alike, and has as many offsets for a row."""
        offsets = self.engine.model.offsets
        expected = 0 if offsets is None else offsets.n_margins
        return table.n_offsets == expected and _are_alike(self.schema, table.schema)

    def needs_verification(self, rows: int) -> bool:
        """Count a call's rows, and return whether that call should be verified."""
        self.unchecked_rows += rows
        is_large = rows >= min(4 * self.largest_verified, VERIFIED_ROWS)
        if not rows or (not is_large and self.unchecked_rows < _MAX_UNCHECKED_ROWS):
            return False
        self.largest_verified, self.unchecked_rows = max(self.largest_verified, rows), 0
        return True


def _are_alike(first: Schema, second: Schema) -> bool:
    """Whether two schemas encode values alike, and rebuild the same table for the model."""
    if first is second:
        return True
    if (first.backend, first.labels) != (second.backend, second.labels):
        return False
    pairs = zip(first.columns, second.columns, strict=True)
    return first.has_same_encoding(second) and all(str(a.dtype) == str(b.dtype) for a, b in pairs)


class ShapleyExplainer:
    """Compute SHAP values in many calls: `explainer(X)` equals `shapley(model, X, ...)`.

    It takes the arguments of `shapley`. The first call imports the model and predicts the
    background; later calls reuse that work. If the model is refitted in place, it explains the
    original model or raises a `ModelError`, so make a new explainer. It can be called from several
    threads, and pickled if the model can.

    X can also be a dict or a list of dicts, as JSON gives them. Their types and levels follow from
    the model and the background, never from earlier calls.

    Example:
        >>> import pandas as pd, whyfast as wf
        >>> background = pd.DataFrame({"age": [30.0, 50.0], "debt": [0.0, 2.0]})
        >>> explainer = wf.ShapleyExplainer(lambda X: X.age + 3 * X.debt, background)
        >>> explainer({"age": 41, "debt": 3}).reasons(1).to_list()[0][0]["contribution"]
        6.0
    """

    _fingerprint: Fingerprint | None = None
    """The model's predictions on first use, which reveal a refit."""

    _fixed_engine: _CachedEngine | None = None
    """The engine for the fixed schema, which no call replaces."""

    _other_engine: _CachedEngine | None = None
    """The latest engine for rows that the fixed schema cannot stand for."""

    _offset: Any = None
    """The offset of calls that pass none."""

    _outlives_call = True
    """Whether the user could change the background between calls, so that it must be copied."""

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
        offset: Any = None,
        budget: int | None = None,
        tolerance: float | None = None,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        check_choice("method", method, get_args(Method))
        if background is None and background_weights is not None:
            raise InputError("background_weights needs a background.")
        self._model, self._offset, self._background = model, offset, None
        if background is not None:
            table = read_background(model, background, offset)
            self._background = table.owned() if self._outlives_call else table
        self._weights = check_weights(
            "background_weights", background_weights, len(self._background or ())
        )
        self._method, self._groups, self._output, self._target = method, groups, output, target
        self._sampling = SamplingOptions(
            None if budget is None else check_int("budget", budget),
            None if tolerance is None else check_float("tolerance", tolerance, 0),
            check_seed(seed),
        )
        self._threads, self._progress = threads, progress

    def __call__(self, X: Data, *, y: Any = None, offset: Any = None) -> Attribution:
        """Compute the SHAP values of the rows of X, whose true values a loss takes as `y`.

        An `offset` overrides the explainer's.
        """

        def compute(engine: ShapleyEngine, rows: Table, job: _core.Job) -> Attribution:
            truths = read_truths(engine.quantity, y, len(rows))
            return engine.values(rows, self._sampling, job, truths)

        return self._explain("Shapley values", self._read(X, offset), compute)

    def interactions(self, X: Data, *, y: Any = None, offset: Any = None) -> Interactions:
        """Compute the exact SHAP interaction values of the rows of X."""

        def compute(engine: ShapleyEngine, rows: Table, job: _core.Job) -> Interactions:
            truths = read_truths(engine.quantity, y, len(rows))
            return engine.interactions(rows, self._sampling.budget, job, truths)

        return self._explain("Interaction values", self._read(X, offset), compute)

    @property
    def model(self) -> Any:
        """The model. That of a loaded explainer can be passed to any other method."""
        return self._model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the explainer to one file, which `load` opens without the model's library.

        The file holds the model as it was imported, the schema, the background and the options. It
        holds no pickle, and none of the rows that were explained.

        Raises:
            UnreadableModelError: If the model, or a step of it, must be called to be explained.
        """
        # Imported here, because `_saved` imports this module.
        from whyfast._saved.explainer import save_explainer

        self._check_unchanged(_core.Job(1))
        save_explainer(path, self._reader, self.options(), self._adapt)

    def options(self) -> dict[str, Any]:
        """Return the keyword arguments that the explainer was made with."""
        return {
            "background_weights": self._weights,
            "method": self._method,
            "groups": self._groups,
            "output": self._output,
            "target": self._target,
            "offset": self._offset,
            **vars(self._sampling),
            "threads": self._threads,
            "progress": self._progress,
        }

    def __getstate__(self) -> dict[str, Any]:
        """Pickle only the arguments. The first call after loading prepares the model again."""
        if self._fingerprint is not None:
            self._fingerprint.verify()
        prepared = ("_fixed_engine", "_other_engine", "_fingerprint", "_reader")
        return {name: value for name, value in vars(self).items() if name not in prepared}

    def __repr__(self) -> str:
        rows = "none" if self._background is None else f"{len(self._background):,} rows"
        model = getattr(self._model, "__name__", type(self._model).__name__)
        model = self._model.model.title if isinstance(self._model, StoredModel) else model
        return f"ShapleyExplainer({model}, background: {rows}, method {self._method!r})"

    @cached_property
    def _reader(self) -> RequestReader:
        return RequestReader(self._model, self._background)

    def _read(self, X: Data, offset: Any) -> Request:
        return self._reader.read(X, self._offset if offset is None else offset)

    def _explain(self, title: str, request: Request, compute: _Compute[_Result]) -> _Result:
        """Explain the rows in the fixed schema if that stands for them, else in their own."""
        given, encoded, cached = request.given, request.encoded, self._fixed_engine
        is_instant = cached is not None and cached.engine.method in ("tree", "linear")
        if encoded is given and is_instant and len(given.table) == 1:
            # One row needs no progress bar, which would add a tenth to its time.
            return self._compute_verified(given, _core.Job(self._threads), compute)
        with open_job(
            title, len(given.table), threads=self._threads, progress=self._progress
        ) as job:
            if encoded is None:
                return self._compute_verified(given, job, compute)
            if not request.has_stand_ins:
                result = self._compute_verified(encoded, job, compute)
            else:
                # The model cannot be called on stand-ins, so it is verified on the labels.
                cached = self._engine_for_fixed_schema(encoded, job)
                is_native = cached.engine.model.native_model is not None
                if not is_native or cached.needs_verification(len(given.table)):
                    return self._compute_verified(given, job, compute)
                refuse_invalid_values(cached.engine.model.native_model, encoded.table)
                result = compute(cached.engine, encoded.table, job)
        if encoded is given:
            return result
        if given.table.schema.names != encoded.table.schema.names:
            result = replace(result, features=group_features(given.table.schema, self._groups))
        return replace(result, table=given.table)

    def _compute_verified(self, rows: Rows, job: _core.Job, compute: _Compute[_Result]) -> _Result:
        """Run the engine, then verify a native model on the rows with extreme predictions."""
        cached, to_verify = self._engine_for(rows, job)
        result, model = compute(cached.engine, rows.table, job), cached.engine.model
        if to_verify is None or model.kind == "callback":
            return result
        _, *backgrounds = rows.tables()
        tables = [to_verify, *(table.take(slice(_BACKGROUND_SAMPLE)) for table in backgrounds)]
        extremes = rows.table.matrix(extreme_indices(result.predictions))
        if model.matches_predict(tables, extremes, job):
            if self._fingerprint is None and model.function is not None:
                self._fingerprint = compute_fingerprint(self._model, to_verify)
            return result
        self._check_unchanged(job)
        model = model.as_black_box(
            f"What was read of the model does not give its {model.output} output."
        )
        self._fixed_engine = None
        return compute(self._build_engine(model, rows, job).engine, rows.table, job)

    def _engine_for(self, rows: Rows, job: _core.Job) -> tuple[_CachedEngine, Table | None]:
        """Return an engine for the rows, and those still to be verified, if any."""
        table = rows.table
        if rows.is_strict:
            cached = self._engine_for_fixed_schema(rows, job)
            if cached.engine.calls_model:
                self._check_unchanged(job)
            native = cached.engine.model.native_model
            refuse_invalid_values(native, table)
            # A row can reveal that a called step reads more columns than it was seen to.
            if not (native and native.calls_steps) or cached.engine.model.accepts_values(table):
                return cached, table if cached.needs_verification(len(table)) else None
        for cached in filter(None, (self._fixed_engine, self._other_engine)):
            if cached.suits(table):
                if cached.engine.calls_model:
                    self._check_unchanged(job)
                if cached.engine.model.accepts_values(table):
                    return cached, table if cached.needs_verification(len(table)) else None
        self._check_unchanged(job)
        model = self._adapt(rows.tables(), job)
        # `adapt` searched only some rows of a large table for extreme predictions.
        to_verify = table.take(slice(1)) if len(table) > RANKED_ROWS else None
        return self._build_engine(model, rows, job), to_verify

    def _engine_for_fixed_schema(self, rows: Rows, job: _core.Job) -> _CachedEngine:
        """Prepare the model without the rows, so that a bad request cannot decide how."""
        for cached in (self._fixed_engine, self._other_engine):
            if cached is not None and cached.suits(rows.table):
                self._fixed_engine = cached
                return cached
        self._check_unchanged(job)
        empty = rows._replace(table=rows.table.take(slice(0)))
        self._fixed_engine = self._build_engine(self._adapt(empty.tables(), job), empty, job)
        return self._fixed_engine

    def _adapt(self, tables: Sequence[Table], job: _core.Job) -> PreparedModel:
        return adapt_for(self._output, self._model, tables, job, self._target)

    def _make_engine(self, model: PreparedModel, rows: Rows, job: _core.Job) -> ShapleyEngine:
        table, *backgrounds = rows.tables()
        background = (backgrounds[0], self._weights) if backgrounds else None
        quantity = quantity_of(self._output, self._model, model)
        return ShapleyEngine(
            model, table.schema, background, self._method, job, self._groups, quantity
        )

    def _build_engine(self, model: PreparedModel, rows: Rows, job: _core.Job) -> _CachedEngine:
        table, engine = rows.table, self._make_engine(model, rows, job)
        self._fingerprint = self._fingerprint or model.fingerprint
        cached = _CachedEngine(table.schema, engine, len(table))
        if rows.is_fixed and model.kind != "callback" and self._fixed_engine is None:
            self._fixed_engine = cached
        else:
            self._other_engine = cached
        return cached

    def _check_unchanged(self, job: _core.Job) -> None:
        if self._fingerprint is not None:
            job.count_model_rows(len(self._fingerprint.rows))
            self._fingerprint.verify()


class PerCallSchemaExplainer(ShapleyExplainer):
    """An explainer that reads each table in its own schema, since one call needs no fixed one."""

    def _read(self, X: Data, offset: Any) -> Request:
        offset = self._offset if offset is None else offset
        return Request(self._reader.read_as_given(X, offset))


class SingleCallExplainer(PerCallSchemaExplainer):
    """An explainer for one call, which reads a large background in place."""

    _outlives_call = False
