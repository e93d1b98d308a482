"""Save a `ShapleyExplainer` and load it.

The model is imported once more, for all levels and for nulls, and compared with the original on
rows that have them. The file then needs nothing of the original but some of those answers.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from whyfast import _core
from whyfast._base.typing import Floats
from whyfast._methods.shapley.explainer import ShapleyExplainer
from whyfast._models import PreparedModel, adapt
from whyfast._models.adapter import NativeModel, Output
from whyfast._models.deviance import deviance_power
from whyfast._models.fixed_schema import UNSEEN, FixedSchema
from whyfast._models.offset_input import offset_columns
from whyfast._models.pipeline import Curves
from whyfast._models.registry import get_adapter
from whyfast._models.request_reader import RequestReader
from whyfast._models.stored import ModelDescription, StoredModel
from whyfast._models.transformed import NativeTransformed
from whyfast._models.verification import VERIFIED_ROWS, VerificationRows
from whyfast._saved.check_rows import CHECK_ROWS, make_rows
from whyfast._saved.codec import UnsavableError, write_objects
from whyfast._tables import Column, Table
from whyfast._tables.arrays import DenseBackend
from whyfast._tables.column import FLOAT64
from whyfast.errors import InputError, ModelError, UnreadableModelError

_Prepare = Callable[[Sequence[Table], _core.Job], PreparedModel]

_MAX_VERIFIED_CELLS = 2**20
_MISSING_FRACTION = 8
"""One in this many made-up values is missing, where the model takes that."""


def save_explainer(
    path: str | os.PathLike[str], reader: RequestReader, options: dict[str, Any], prepare: _Prepare
) -> None:
    """Write an explainer, given by its reader, its options and its way to prepare the model."""
    offset, background = options["offset"], reader.background
    if np.ndim(offset) and not offset_columns(offset):
        raise InputError("An offset for each row cannot be saved. Name a column that holds it.")
    count = len(offset_columns(offset)) or get_adapter(reader.model)[0].n_offsets() or 1
    n_offsets = 0 if offset is None else count
    fixed = reader.fixed.with_unseen_levels()
    try:
        prepared, rows = _import_verified(fixed, background, n_offsets, prepare)
    except Exception:
        if fixed is reader.fixed:
            raise
        # Some models refuse a category that so much as declares a new level.
        prepared, rows = _import_verified(fixed := reader.fixed, background, n_offsets, prepare)
    if options["output"] in get_args(Output):
        options = options | {"output": prepared.output}
    if options["groups"] is not None:
        groups = options["groups"].items()
        options = options | {
            "groups": {k: np.ravel(np.array(v, object)).tolist() for k, v in groups}
        }
    checked = rows.matrix(slice(CHECK_ROWS))
    content = {
        "model": _describe(reader.model, prepared, fixed, rows),
        "background": None if background is None else _cells(background),
        "options": options,
        "output": prepared.output,
        "rows": checked,
        "answers": prepared.original.predict(checked.copy(), _core.Job(1)),
    }
    try:
        write_objects(path, "explainer", content)
    except UnsavableError as error:
        raise _unsavable_error(_code_reason(error)) from None


def load_explainer(content: dict[str, Any]) -> ShapleyExplainer:
    """Rebuild an explainer, and check that its model gives the original's answers."""
    model, options = StoredModel(content["model"]), content["options"]
    schema, rows, job = model.model.fixed.schema, content["rows"], _core.Job(1)
    empty = Table(schema, rows[:0], schema.backend)
    prepared = adapt(model, [empty], job, output=content["output"], target=options["target"])
    if not prepared.matches(VerificationRows(rows, len(rows), len(rows)), content["answers"]):
        raise ModelError("its model does not give the answers that the original gave")
    cells = content["background"]
    background = None if cells is None else Table(schema, cells, schema.backend)
    return ShapleyExplainer(model, background, **options)


def _import_verified(
    fixed: FixedSchema, background: Table | None, n_offsets: int, prepare: _Prepare
) -> tuple[PreparedModel, Table]:
    """Import the model for a schema, and verify it on made-up rows, which are returned."""
    schema, job = fixed.schema, _core.Job()
    offsets = np.empty((0, n_offsets)) if n_offsets else None
    empty = Table(schema, np.empty((0, len(schema.columns))), schema.backend, offset=offsets)
    backgrounds = [] if background is None else [replace(background, schema=schema)]
    prepared = prepare([empty, *backgrounds], job)
    if prepared.native_model is None:
        raise _unsavable_error(prepared.fallback_reason)
    rows = _made_up_rows(fixed, background, prepared.native_model)
    table = Table(schema, rows, schema.backend)
    try:
        answers = prepared.original.predict(rows.copy(), job)
    except Exception as error:
        raise _unsavable_error(
            f"On rows that what was read of it takes, it raised {type(error).__name__}: {error}"
        ) from error
    if not prepared.matches(VerificationRows(rows, len(rows), len(rows)), answers):
        raise _unsavable_error(f"What was read of it does not give its {prepared.output} output.")
    return prepared, table


def _made_up_rows(fixed: FixedSchema, background: Table | None, native: NativeModel) -> Floats:
    """Mix the background's values, all levels and nulls, as far as the model takes them."""
    columns, rng = fixed.schema.columns, np.random.default_rng(0)
    most = max(_MAX_VERIFIED_CELLS // len(columns), 2)
    sample = None if background is None else background.matrix(slice(min(VERIFIED_ROWS, most)))
    choices = []
    for i, column in enumerate(columns):
        if column.kind == "category":
            count = fixed.codes[i][UNSEEN] + 1 if i in fixed.hashed else len(column.levels)
            values = np.arange(float(count))
        elif i in fixed.closed:
            values = np.array(fixed.closed[i], np.float64)
        elif sample is not None:
            values = sample[:, i]
        else:
            # Numbers of all sizes, since nothing says where the thresholds are.
            sizes = rng.choice([-1, 1, 1, 1], VERIFIED_ROWS) * 10 ** rng.uniform(
                -2, 6, VERIFIED_ROWS
            )
            values = np.concatenate([sizes, sizes.round(), [0, 1]]).astype(column.storage)
        if column.kind == "category" or column.storage.kind in "fM":
            values = np.append(values, [np.nan] * (len(values) // _MISSING_FRACTION + 1))
        valid = values[~native.domain.invalid_values(i, values)]
        if not len(valid):
            raise _unsavable_error(f"No value is known that it takes for {column.name!r}.")
        choices.append(valid.astype(np.float64))
    return make_rows(choices, min(max(VERIFIED_ROWS, *map(len, choices)), most))


def _describe(
    model: Any, prepared: PreparedModel, fixed: FixedSchema, rows: Table
) -> ModelDescription:
    """Describe the model with each output that its import gives as the original does."""
    adapter, native = get_adapter(model)[0], prepared.native_model
    assert native is not None
    schema = fixed.schema
    backend = schema.backend if schema.backend.is_sparse else DenseBackend()
    columns = tuple(map(_without_library, schema.columns))
    description = ModelDescription(
        title=model.model.title if isinstance(model, StoredModel) else adapter.title,
        native=native,
        fixed=replace(fixed, schema=replace(schema, columns=columns, backend=backend)),
        scales={prepared.output: prepared.scale},
        classes=adapter.classes(),
        is_additive=adapter.is_additive,
        additive_output=adapter.additive_output,
        has_link=adapter.has_link,
        deviance_power=deviance_power(model),
        n_offsets=0 if prepared.offsets is None else prepared.offsets.n_margins,
    )
    scales, job, matrix = dict(description.scales), _core.Job(1), rows.matrix(slice(VERIFIED_ROWS))
    offsets = np.zeros((len(matrix), description.n_offsets)) if description.n_offsets else None
    tables = [Table(schema, matrix, backend, offset=offsets)]
    for output in get_args(Output):
        # An output that the model lacks, or that cannot be computed, is left out.
        with suppress(Exception):
            original = adapt(model, tables, job, output=output, native=False)
            if original.output == output and output not in scales:
                stored = StoredModel(
                    replace(description, scales={**scales, output: original.scale})
                )
                found = stored.predict_rows(matrix, output)
                expected = original.original.predict(matrix.copy(), job)
                tolerance = 1e-4 * np.abs(expected).max()
                if np.allclose(found[:, -expected.shape[1] :], expected, 0, tolerance):
                    scales[output] = original.scale
    return replace(description, scales=scales)


def _without_library(column: Column) -> Column:
    """Return a column that holds any of its values, and null, without a table library's dtype."""
    if column.kind == "category" and column.storage.kind not in "Mm":
        return replace(column, dtype=None, storage=np.dtype(object), missing=())
    storage = column.storage if column.storage.kind in "fMm" else FLOAT64
    return replace(column, dtype=None, storage=storage, missing=())


def _cells(background: Table) -> Any:
    return background.cells if hasattr(background.cells, "indptr") else background.matrix()


def _code_reason(error: UnsavableError) -> str:
    parts = [error.value, *(owner for owner, _ in error.owners)]
    if any(isinstance(part, Curves | NativeTransformed) for part in parts):
        return "A step of its Pipeline cannot be folded into it, so its code is run on each row."
    return f"Part of it, a {error}, is code rather than data."


def _unsavable_error(reason: str) -> UnreadableModelError:
    return UnreadableModelError(
        f"The explainer cannot be saved, because its model must be called. {reason} Make the "
        "explainer where the model is loaded, or pickle it."
    )
