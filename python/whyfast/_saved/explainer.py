"""Save a `ShapleyExplainer` and load it.

The model is imported once more, for all levels and for nulls, and compared with the original on
rows that have them. The file then needs nothing of the original but some of those answers.
"""

import os
import warnings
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
from whyfast._models.fixed_schema import UNSEEN, FixedSchema
from whyfast._models.formula import FormulaStep
from whyfast._models.objective import deviance_power, only_ranks
from whyfast._models.pipeline.structure import Selection, is_traced, leaves, step_title
from whyfast._models.registry import get_adapter
from whyfast._models.request_reader import RequestReader
from whyfast._models.stored import ModelDescription, StoredModel
from whyfast._models.transformed import NativeTransformed
from whyfast._models.verification import VERIFIED_ROWS, VerificationRows
from whyfast._saved.check_rows import CHECK_ROWS, make_rows
from whyfast._saved.codec import UnsavableError, as_loaded, is_listed, write_objects
from whyfast._tables import Column, Table
from whyfast._tables.arrays import DenseBackend
from whyfast._tables.column import FLOAT64
from whyfast._tables.named_columns import named_columns
from whyfast.errors import InputError, ModelError, UnreadableModelError

_Prepare = Callable[[Sequence[Table], _core.Job], PreparedModel]

_MAX_VERIFIED_CELLS = 2**20
_MISSING_FRACTION = 8
"""One in this many made-up values is missing, where the model takes that."""


def save_explainer(
    path: str | os.PathLike[str], reader: RequestReader, options: dict[str, Any], prepare: _Prepare
) -> None:
    """Write an explainer, given by its reader, its options and its way to prepare the model."""
    offset = options["offset"]
    if np.ndim(offset) and not named_columns(offset):
        raise InputError("An offset for each row cannot be saved. Name a column that holds it.")
    fixed = reader.fixed.with_unseen_levels()
    # The model would warn of made-up rows, such as those with an unknown level.
    with warnings.catch_warnings(action="ignore"):
        try:
            content = _verified_content(reader, fixed, options, prepare)
        except Exception:
            if fixed is reader.fixed:
                raise
            # Some models refuse a category that so much as declares a new level.
            content = _verified_content(reader, reader.fixed, options, prepare)
    try:
        write_objects(path, "explainer", content)
    except UnsavableError as error:
        raise InputError(f"The explainer holds a {error}, which is not plain data.") from None


def load_explainer(content: dict[str, Any]) -> ShapleyExplainer:
    """Rebuild an explainer, and check that its model gives the original's answers."""
    model, cells = StoredModel(content["model"]), content["background"]
    if not _gives_answers(model, content):
        raise ModelError("its model does not give the answers that the original gave")
    schema = model.model.fixed.schema
    background = None if cells is None else Table(schema, cells, schema.backend)
    return ShapleyExplainer(model, background, **content["options"])


def _verified_content(
    reader: RequestReader, fixed: FixedSchema, options: dict[str, Any], prepare: _Prepare
) -> dict[str, Any]:
    """Import the model for a schema, and verify it on made-up rows as it will be loaded."""
    schema, background, job = fixed.schema, reader.background, _core.Job()
    offsets = None
    if (offset := options["offset"]) is not None:
        count = len(named_columns(offset)) or get_adapter(reader.model)[0].n_offsets() or 1
        offsets = np.empty((0, count))
    empty = Table(schema, np.empty((0, len(schema.columns))), schema.backend, offset=offsets)
    backgrounds = [] if background is None else [replace(background, schema=schema)]
    prepared = prepare([empty, *backgrounds], job)
    if prepared.native_model is None and is_listed(reader.model):
        raise UnreadableModelError(
            f"The explainer cannot be saved, because a {type(reader.model).__name__} is called to "
            "be explained. Save the model with its own save(), and explain it after loading."
        )
    native = _as_plain_data(prepared)
    rows = _made_up_rows(fixed, background, native)
    try:
        answers = prepared.original.predict(rows.copy(), job)
    except Exception as error:
        raise _unsavable_error(
            f"On rows that what was read of it takes, it raised {type(error).__name__}: {error}"
        ) from error
    content: dict[str, Any] = {
        "model": _describe(reader.model, prepared, native, fixed, rows),
        "background": None if background is None else _cells(background),
        "options": _settled(options, prepared),
        "output": prepared.output,
        "rows": rows,
        "answers": answers,
    }
    if not _gives_answers(StoredModel(content["model"]), content):
        raise _unsavable_error(f"What was read of it does not give its {prepared.output} output.")
    return content | {"rows": rows[:CHECK_ROWS], "answers": answers[:CHECK_ROWS]}


def _gives_answers(model: StoredModel, content: dict[str, Any]) -> bool:
    schema, rows, target = model.model.fixed.schema, content["rows"], content["options"]["target"]
    empty = Table(schema, rows[:0], schema.backend)
    prepared = adapt(model, [empty], _core.Job(1), output=content["output"], target=target)
    return prepared.matches(VerificationRows(rows, len(rows), len(rows)), content["answers"])


def _settled(options: dict[str, Any], prepared: PreparedModel) -> dict[str, Any]:
    """Name the output, which a bound method may have chosen, and make lists of the groups."""
    output, groups = options["output"], options["groups"]
    if output is None or output in get_args(Output):
        output = prepared.output
    if groups is not None:
        groups = {name: np.ravel(np.array(each, object)).tolist() for name, each in groups.items()}
    return options | {"output": output, "groups": groups}


def _as_plain_data(prepared: PreparedModel) -> NativeModel:
    """Return the imported model as it will be loaded, or raise with the reason why it is code."""
    if prepared.native_model is None:
        raise _unsavable_error(prepared.fallback_reason)
    try:
        native: NativeModel = as_loaded(prepared.native_model)
    except UnreadableModelError as error:
        raise _unsavable_error(str(error)) from None
    except UnsavableError as error:
        if not isinstance(error.value, NativeTransformed):
            raise _unsavable_error(f"Part of it, a {error}, is code rather than data.") from None
        steps = [step for block in error.value.transform.blocks for step in block.call.steps]
        if any(isinstance(step, FormulaStep) for step in steps):
            reason = "A term of its formula reads several columns or a date."
            raise _unsavable_error(reason) from None
        names = " and ".join(dict.fromkeys(map(step_title, _unfolded(steps)))) or "one"
        raise _unsavable_error(f"Of its steps, {names} must be run on each row.") from None
    return native


def _unfolded(steps: Sequence[Any]) -> list[Any]:
    return [x for x in leaves(steps) if not isinstance(x, Selection) and not is_traced([x])]


def _made_up_rows(fixed: FixedSchema, background: Table | None, native: NativeModel) -> Floats:
    """Mix the background's values, all levels and nulls, as far as the model takes them."""
    columns, rng = fixed.schema.columns, np.random.default_rng(0)
    max_rows = max(_MAX_VERIFIED_CELLS // len(columns), 2)
    sample = None if background is None else background.matrix(slice(min(VERIFIED_ROWS, max_rows)))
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
            signs = rng.choice([-1, 1, 1, 1], VERIFIED_ROWS)
            sizes = signs * 10 ** rng.uniform(-2, 6, VERIFIED_ROWS)
            values = np.concatenate([sizes, sizes.round(), [0, 1]]).astype(column.storage)
        if column.kind == "category" or column.storage.kind in "fM":
            values = np.append(values, [np.nan] * (len(values) // _MISSING_FRACTION + 1))
        valid = values[~native.domain.invalid_values(i, values)]
        if not len(valid):
            raise _unsavable_error(f"No value is known that it takes for {column.name!r}.")
        choices.append(valid.astype(np.float64))
    return make_rows(choices, min(max(VERIFIED_ROWS, *map(len, choices)), max_rows))


def _describe(
    model: Any, prepared: PreparedModel, native: NativeModel, fixed: FixedSchema, rows: Floats
) -> ModelDescription:
    """Describe the model with each output that its import gives as the original does."""
    adapter, schema = get_adapter(model)[0], fixed.schema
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
        only_ranks=only_ranks(model),
        n_offsets=0 if prepared.offsets is None else prepared.offsets.n_margins,
    )
    scales, job, matrix = dict(description.scales), _core.Job(1), rows[:VERIFIED_ROWS]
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


def _unsavable_error(reason: str) -> UnreadableModelError:
    return UnreadableModelError(
        f"The explainer cannot be saved, because its model must be called. {reason} Make the "
        "explainer where the model is loaded, or pickle it."
    )
