"""`ShapleyExplainer`: SHAP values with the model and the background prepared once."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar, get_args

from whyfast import _core
from whyfast._base.job import open_job
from whyfast._base.typing import Data
from whyfast._base.validation import check_choice, check_float, check_int, check_seed, check_weights
from whyfast._methods.shapley.engine import Method, SamplingOptions, ShapleyEngine
from whyfast._models import PreparedModel, adapt, read_background, read_rows, with_offset
from whyfast._models.consistency import Fingerprint
from whyfast._models.text_input import hinting_at_text_input
from whyfast._models.verification import RANKED_ROWS, VERIFIED_ROWS, extreme_indices
from whyfast._results.attribution import Attribution, Interactions
from whyfast._tables import Groups, Schema, Table, read_like
from whyfast.errors import InputError

_Result = TypeVar("_Result", Attribution, Interactions)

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
        return table.n_offsets == expected and self.schema.has_same_encoding(table.schema)

    def needs_verification(self, rows: int) -> bool:
        """Count a call's rows, and return whether that call should be verified."""
        self.unchecked_rows += rows
        is_large = rows >= min(4 * self.largest_verified, VERIFIED_ROWS)
        if not rows or (not is_large and self.unchecked_rows < _MAX_UNCHECKED_ROWS):
            return False
        self.largest_verified, self.unchecked_rows = max(self.largest_verified, rows), 0
        return True


class ShapleyExplainer:
    """Compute SHAP values in many calls: `explainer(X)` equals `shapley(model, X, ...)`.

    It takes the arguments of `shapley`. The first call imports the model and predicts the
    background; later calls reuse that work. If the model is refitted in place, it explains the
    original model or raises a `ModelError`, so make a new explainer. It can be called from several
    threads, and pickled if the model can.
    """

    _fingerprint: Fingerprint | None = None
    """The model's predictions on first use, which reveal a refit."""

    _offset: Any = None
    """The offset of calls that pass none."""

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
            self._background = read_background(model, background, offset)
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
        self._prepared: _CachedEngine | None = None

    def __call__(self, X: Data, *, offset: Any = None) -> Attribution:
        """Compute the SHAP values of the rows of X. An `offset` overrides the explainer's."""
        return self._explain(
            "Shapley values",
            self._read(X, offset),
            lambda engine, rows, job: engine.values(rows, self._sampling, job),
        )

    def interactions(self, X: Data, *, offset: Any = None) -> Interactions:
        """Compute the exact SHAP interaction values of the rows of X."""
        budget = self._sampling.budget
        return self._explain(
            "Interaction values",
            self._read(X, offset),
            lambda engine, rows, job: engine.interactions(rows, budget, job),
        )

    def __getstate__(self) -> dict[str, Any]:
        """Pickle only the arguments. The first call after loading prepares the model again."""
        if self._fingerprint is not None:
            self._fingerprint.verify()
        return vars(self) | {"_prepared": None, "_fingerprint": None}

    def __repr__(self) -> str:
        rows = "none" if self._background is None else f"{len(self._background):,} rows"
        model = getattr(self._model, "__name__", type(self._model).__name__)
        return f"ShapleyExplainer({model}, background: {rows}, method {self._method!r})"

    def _read(self, X: Data, offset: Any) -> Table:
        offset = self._offset if offset is None else offset
        return with_offset(self._read_features(X, offset), self._model, X, offset)

    def _read_features(self, X: Data, offset: Any) -> Table:
        if self._background is not None:
            try:
                return read_like(self._background.schema, X)
            except InputError:
                with hinting_at_text_input(self._background):
                    raise
        if self._prepared is not None:
            table = read_like(self._prepared.schema, X)
            if not table.schema.is_mixed:
                return table
        return read_rows(self._model, X, offset=offset)

    def _explain(
        self,
        title: str,
        table: Table,
        compute: Callable[[ShapleyEngine, Table, _core.Job], _Result],
    ) -> _Result:
        """Run the engine, then verify a native model on the rows with extreme predictions."""
        with open_job(title, len(table), threads=self._threads, progress=self._progress) as job:
            cached, to_verify = self._engine_for(table, job)
            result, model = compute(cached.engine, table, job), cached.engine.model
            if to_verify is None or model.kind == "callback":
                return result
            _, *backgrounds = self._tables(to_verify)
            tables = [to_verify, *(rows.take(slice(_BACKGROUND_SAMPLE)) for rows in backgrounds)]
            extremes = table.matrix(extreme_indices(result.predictions))
            if model.matches_predict(tables, extremes, job):
                return result
            self._check_unchanged(job)
            model = model.as_black_box(
                f"What was read of the model does not give its {model.output} output."
            )
            return compute(self._build_engine(model, table, job).engine, table, job)

    def _engine_for(self, table: Table, job: _core.Job) -> tuple[_CachedEngine, Table | None]:
        """Return an engine for the table, and the rows still to be verified, if any."""
        cached = self._prepared
        if cached is not None and cached.suits(table):
            if cached.engine.calls_model:
                self._check_unchanged(job)
            if cached.engine.model.accepts_values(table):
                return cached, table if cached.needs_verification(len(table)) else None
        self._check_unchanged(job)
        tables = self._tables(table)
        model = adapt(
            self._model, tables, job, output=self._output, target=self._target, additive=True
        )
        # `adapt` searched only some rows of a large table for extreme predictions.
        to_verify = table.take(slice(1)) if len(table) > RANKED_ROWS else None
        return self._build_engine(model, table, job), to_verify

    def _build_engine(self, model: PreparedModel, table: Table, job: _core.Job) -> _CachedEngine:
        _, *backgrounds = self._tables(table)
        background = (backgrounds[0], self._weights) if backgrounds else None
        engine = ShapleyEngine(model, table.schema, background, self._method, job, self._groups)
        self._fingerprint = self._fingerprint or model.fingerprint
        self._prepared = cached = _CachedEngine(table.schema, engine, len(table))
        return cached

    def _tables(self, table: Table) -> list[Table]:
        if self._background is None:
            return [table]
        return [table, replace(self._background, schema=table.schema)]

    def _check_unchanged(self, job: _core.Job) -> None:
        if self._fingerprint is not None:
            job.count_model_rows(len(self._fingerprint.rows))
            self._fingerprint.verify()
