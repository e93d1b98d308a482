"""`adapt`: resolve a model, import it and verify the import, or else treat it as a black box."""

import math
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from whyfast import _core
from whyfast._base.slow_path import record_model_call, warn_of_failed_import
from whyfast._base.typing import Floats
from whyfast._models.adapter import (
    FATAL_ERRORS,
    FunctionAdapter,
    ImportFailure,
    ModelAdapter,
    NativeModel,
    Output,
    as_unreadable,
)
from whyfast._models.callback import Callback, LabelCallback, declared_labels, make_callback
from whyfast._models.combination import shifted
from whyfast._models.consistency import CONSISTENCY_ROWS, Fingerprint, check_consistent
from whyfast._models.mean import MeanAdapter
from whyfast._models.outputs import TargetSelection, scale_name
from whyfast._models.pipeline import Evidence, StepInput
from whyfast._models.prepared import Offsets, PreparedModel, invalid_row_error, invalid_row_reason
from whyfast._models.resolution import OutputRequest
from whyfast._models.text_input import hinting_at_text_input
from whyfast._models.trees.saved_model import SavedModel
from whyfast._models.verification import (
    RANKED_ROWS,
    VERIFIED_ROWS,
    VerificationRows,
    at_least_two,
    extreme_rows,
    first_invalid_row,
    sample_rows,
)
from whyfast._tables import Table
from whyfast.errors import UnreadableModelError

# Arrays are fastest in batches that stay in the cache; frames cost milliseconds for each call.
_ARRAY_BATCH_ROWS, _FRAME_BATCH_ROWS = 2**13, 2**15

_SEARCHED_ROWS = 64
"""The sample size for the consistency check if the first few rows get equal predictions."""


def adapt(
    model: Any,
    tables: Sequence[Table],
    job: _core.Job,
    *,
    output: str | None = None,
    target: Any = None,
    additive: bool = False,
    label_is_default: bool = False,
    native: bool = True,
    only_predicts: bool = False,
    batch_rows: int | None = None,
    may_pad: bool = False,
) -> PreparedModel:
    """Prepare a model for rows with the schema of `tables[0]`.

    Args:
        model: A fitted estimator, a Pipeline, a booster, a bound method of one, the path of a
            saved booster, a PyTorch module, or a function.
        tables: The user's tables with that schema. The model is verified on a sample of them.
            If one has offsets, the result is the model at offset 0, which can be set to others.
        job: Counts the rows that the user's model predicts.
        output: "raw", "probability", "prediction" (a regressor's, after its link) or "label" (the
            index of the predicted class; a regressor's prediction). By default, the probability
            or the prediction. An isolation forest also has "path_length".
        target: The class or output column to keep. By default, all of them.
        additive: Default instead to the output on which the model is additive.
        label_is_default: The user did not ask for labels, so treat a one-output torch module as a
            classifier only if it ends in a sigmoid.
        native: Whether to try importing the model. False is for callers that only use `original`.
        only_predicts: The caller uses no structure of the model. Steps' dependencies are then
            verified on a sample of the background, and on each value before its features are
            reused.
        batch_rows: The maximum number of rows in a call. The default depends on the table type.
        may_pad: Whether the rows stand for texts or images, which a model may pad to one size.
    """
    n_offsets = _count_offsets(tables)
    request = OutputRequest(model, tables[0].schema, output, additive, label_is_default, n_offsets)
    adapter, resolved_output = request.resolve()
    if isinstance(adapter, SavedModel):
        return _import_file(adapter, tables, job, resolved_output, target)
    preparation = _Preparation(request, adapter, resolved_output, target, batch_rows, tables, job)
    with ExitStack() as limits:
        # The limit only saves time, and some libraries have only private ways to set it.
        with suppress(Exception):
            limits.enter_context(adapter.on_one_thread())
        try:
            if native:
                return preparation.verify_native(*preparation.import_native(only_predicts))
            cause: object = "A model of texts or images is always called." if may_pad else ""
        except _FallbackError as fallback:
            [cause] = fallback.args
        try:
            with hinting_at_text_input(tables[0]):
                prepared = preparation.black_box(str(cause), may_pad=may_pad)
        except Exception as error:
            # A booster's own refusal of a table seldom names the cause, which the import has found.
            if native and adapter.is_additive:
                error.add_note(str(cause))
            raise
    # If the user's input was at fault, the model has raised its own error by now.
    if isinstance(cause, ImportFailure):
        warn_of_failed_import(str(cause))
    return prepared


class _FallbackError(Exception):
    """The model must be called as a black box. The argument is the reason, or an error with it."""


@dataclass(frozen=True)
class _Preparation:
    """The steps from a resolved in-memory model to a `PreparedModel`."""

    request: OutputRequest
    adapter: ModelAdapter
    output: Output
    target: Any
    batch_rows: int | None
    tables: Sequence[Table]
    job: _core.Job

    def import_native(self, only_predicts: bool) -> tuple[PreparedModel, Callback, TargetSelection]:
        """Import the model, unverified. Also return the callback and selection to verify with."""
        adapter, schema = self.adapter, self.request.schema
        try:
            evidence = Evidence(self.tables, samples_background=only_predicts)
            X = StepInput.of(schema, self.job, evidence)
            if not self.request.n_offsets:
                native = adapter.to_native(X, self.output)
            elif isinstance(adapter, MeanAdapter):
                native = adapter.to_native_at_zero_offset(X, self.output)
            else:
                native = shifted(adapter.to_native(X, self.output), -adapter.replaced_intercepts())
        except FATAL_ERRORS:
            raise
        except Exception as error:
            raise _FallbackError(as_unreadable(adapter.model, error)) from error
        callback = self.request.callback(adapter, self.output)
        if (row := first_invalid_row(native, self.tables, self.job)) is not None:
            # The model should raise its own error on this row. If it does not, the import is wrong.
            callback(at_least_two(row))
            self.job.count_model_rows(2)
            raise _FallbackError(invalid_row_reason(schema, row))
        try:
            black_box, selection = self._wrap(callback, _count_outputs(native, self.output))
            prepared = black_box.with_native(native, selection)
        except Exception as error:
            # If the target is at fault, the black-box path reports it with the real outputs.
            raise _FallbackError(as_unreadable(adapter.model, error)) from error
        if prepared is None:
            raise _FallbackError(
                f'The link to the {self.output} has no native form, but output="raw" is read.'
            )
        return prepared, callback, selection

    def verify_native(
        self, prepared: PreparedModel, callback: Callback, selection: TargetSelection
    ) -> PreparedModel:
        """Compare an imported model with the original on a sample, and add its fingerprint."""
        tables, native = self.tables, prepared.native_model
        assert native is not None
        if not any(map(len, tables)):
            return prepared
        ranked = RANKED_ROWS // 4 if prepared.kind == "native" else RANKED_ROWS
        extra = [extreme_rows(prepared.core, t, ranked) for t in tables if len(t) > VERIFIED_ROWS]
        with_mixes = VerificationRows.of(tables, VERIFIED_ROWS, self.job, extra)
        sample, predictions = with_mixes.predict_with(lambda rows: self._predict(callback, rows))
        self.job.count_model_rows(len(sample.rows))
        # Only path-dependent TreeSHAP is sure to need no mixed row.
        if sample is not with_mixes and (len(tables) > 1 or not self.request.additive):
            raise _FallbackError("The model refuses some rows that mix the values of others.")
        has_same_width = predictions.shape[1] == _count_outputs(native, self.output)
        if not has_same_width or not prepared.matches(sample, selection.select(predictions)):
            raise self._mismatch()
        if not prepared.matches_at_offsets(tables, self.job):
            raise self._mismatch()
        fingerprint = Fingerprint(self.request.predict, sample.rows, predictions)
        return replace(prepared, fingerprint=fingerprint)

    def black_box(self, reason: str, *, may_pad: bool) -> PreparedModel:
        """Wrap the model as a callback, and check that its predictions are consistent."""
        callback, tables = self.request.callback(self.adapter, self.output), self.tables

        def predict(rows: Floats) -> Floats:
            self.job.count_model_rows(len(rows))
            # A model may write its next predictions into the same array.
            return callback(rows).copy()

        if self.adapter.infers_output_type and self.output != "raw":
            predict(sample_rows(tables, VERIFIED_ROWS))
        rows = sample_rows(tables, CONSISTENCY_ROWS // len(tables))
        if self.batch_rows is not None:
            rows = rows[:: math.ceil(len(rows) / max(self.batch_rows, 2))]
        first = predict(rows.copy())
        if self.batch_rows is None and (first == first[0]).all():
            # Equal predictions, as for a rare class, would hide any reordering.
            more = sample_rows(tables, _SEARCHED_ROWS // len(tables))
            if len(more) > len(rows) and ((varied := predict(more.copy())) != first[0]).any():
                rows, first = more, varied
        prepared, _ = self._wrap(callback, first.shape[1], reason)
        if not any(map(len, tables)) or not check_consistent(predict, rows, first, may_pad=may_pad):
            return prepared
        return replace(prepared, fingerprint=Fingerprint(self.request.predict, rows, first))

    def _wrap(
        self, callback: Callback, n_outputs: int, reason: str = ""
    ) -> tuple[PreparedModel, TargetSelection]:
        """Wrap a callback as a core model of the selected target. A black box has a `reason`."""
        adapter, output = self.adapter, self.output
        is_probability_function = isinstance(adapter, FunctionAdapter) and output == "probability"
        classes = [0, 1] if is_probability_function and n_outputs == 1 else adapter.classes()
        selection = TargetSelection.of(n_outputs, classes, output, self.target)

        def function(rows: Any, *offsets: Floats) -> Floats:
            predictions = selection.select(callback(rows, *offsets))
            if reason:
                record_model_call(reason, len(predictions))
            return predictions

        schema = adapter.input_schema(self.request.schema)
        is_frame, width = schema.backend.is_frame, len(schema.columns)
        to_core = partial(
            _core.Model.callback,
            outputs=len(selection.columns),
            batch_rows=self.batch_rows or (_FRAME_BATCH_ROWS if is_frame else _ARRAY_BATCH_ROWS),
            by_column=is_frame,
        )
        core = to_core(function, inputs=width)
        labels = callback.classes if isinstance(callback, LabelCallback) else []
        scale = scale_name(adapter, output, self.request.output)
        names = selection.names
        prepared = PreparedModel(
            core,
            core,
            output,
            names,
            labels,
            fallback_reason=reason,
            function=function,
            scale=scale,
        )
        if count := self.request.n_offsets:
            prepared = replace(prepared, offsets=Offsets(width, count, selection, to_core))
        return prepared, selection

    def _predict(self, callback: Callback, rows: Floats) -> Floats:
        """Predict with the adapter's low-overhead function if that works, else with `callback`."""
        adapter, output = self.adapter, self.output
        if not self.request.n_offsets and (fast := adapter.fast_predictor(output)) is not None:
            with suppress(Exception):
                return make_callback(adapter, output, self.request.schema, fast)(rows.copy())
        return callback(rows)

    def _mismatch(self) -> _FallbackError:
        name = type(self.adapter.model).__name__
        reason = f"What was read of {name} does not give its {self.output} output."
        return _FallbackError(ImportFailure(reason))


def _count_offsets(tables: Sequence[Table]) -> int:
    return max(table.n_offsets for table in tables)


def _count_outputs(native: NativeModel, output: Output) -> int:
    return 1 if output == "label" and native.output_links.threshold is not None else native.margins


def _import_file(
    saved: SavedModel, tables: Sequence[Table], job: _core.Job, output: Output, target: Any
) -> PreparedModel:
    """A file has no code to call or verify against, so its native model is also the original."""
    schema = tables[0].schema
    native: NativeModel = saved.import_trees(StepInput.of(schema, job))
    if n_offsets := _count_offsets(tables):
        native = shifted(native, -saved.replaced_intercepts())
    if (row := first_invalid_row(native, tables, job)) is not None:
        raise invalid_row_error(native, schema, row)
    labels = declared_labels(saved) if output == "label" else []
    selection = TargetSelection.of(_count_outputs(native, output), saved.classes(), output, target)
    if (head := selection.head(native, output)) is None:
        raise UnreadableModelError(f'The file has no {output} output. Use output="raw".')
    core = native.to_core(head)
    prepared = PreparedModel(core, core, output, selection.names, labels, scale=saved.scale(output))
    if n_offsets:
        prepared = replace(prepared, offsets=Offsets(len(schema.columns), n_offsets, selection))
    return replace(prepared, kind="tree", additive=head.is_affine, native_model=native)
