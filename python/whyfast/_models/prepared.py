"""`PreparedModel`: a model in the form that the core's methods take."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from whyfast import _core
from whyfast._base.slow_path import record_model_call, warn_of_failed_import
from whyfast._base.typing import Floats
from whyfast._models.adapter import NativeModel, Output
from whyfast._models.combination import linked_members, margins_of, shifted, with_offset_columns
from whyfast._models.consistency import CONSISTENCY_ROWS, Fingerprint
from whyfast._models.outputs import TargetSelection
from whyfast._models.resolution import OutputRequest
from whyfast._models.verification import (
    VerificationRows,
    at_least_two,
    first_invalid_row,
    sample_rows,
)
from whyfast._tables import Schema, Table
from whyfast.errors import InputError

_REVERIFIED_ROWS = 16
"""The sample size for a model that has already passed a full verification."""


class Offsets(NamedTuple):
    """What it takes to set a prepared model to other offsets than 0.

    Attributes:
        n_features: The number of columns that the model reads.
        n_margins: The number of offsets for a row.
        selection: The outputs that are kept.
        to_core: Wraps a function as `original` is wrapped. None for a model without code to call.
    """

    n_features: int
    n_margins: int
    selection: TargetSelection
    to_core: Callable[..., _core.Model] | None = None


@dataclass(frozen=True)
class PreparedModel:
    """A model as a function from rows of one schema to (n, k) predictions.

    Attributes:
        core: What the core's methods take: the native model if there is one, else `original`.
        original: The same function, computed by the user's model.
        output: Which of the model's outputs it predicts.
        output_names: The class or number of each column; None for a single unnamed output.
        classes: The classes that the "label" output indexes. Empty for a regression.
        kind: How `core` predicts. "native" covers imported models other than trees and linear.
        additive: Whether the output is the sum of the trees or of the linear terms.
        fallback_reason: Why the model is a black box rather than native, as a sentence.
        native_model: What `core` was built from, if the model was imported.
        summands: The kind and the core model of each part, if the output is a sum of tree and
            linear models that cannot be merged.
        function: The Python function behind `original`, if there is one. It takes rows, and
            optionally their offsets.
        fingerprint: Detects a change to the user's model. None for a file or a random model.
        scale: The scale of the output, as in `Result.scale`.
        offsets: Set if the rows have offsets. The other fields are then the model at offset 0.
    """

    core: _core.Model
    original: _core.Model
    output: Output
    output_names: tuple[Any, ...]
    classes: list[Any] = field(default_factory=list)
    kind: Literal["tree", "linear", "native", "callback"] = "callback"
    additive: bool = False
    fallback_reason: str = ""
    native_model: NativeModel | None = None
    summands: tuple[tuple[str, _core.Model], ...] = ()
    function: Callable[..., Floats] | None = None
    fingerprint: Fingerprint | None = None
    scale: str = "unknown"
    offsets: Offsets | None = None

    @property
    def has_derived(self) -> bool:
        """Whether the native model reads a step's output that has not exactly one input."""
        return self.native_model is not None and self.native_model.has_derived

    @property
    def is_sum_of_columns(self) -> bool:
        """Whether the output is a sum of one term for each of the user's columns."""
        return self.kind == "linear" and self.additive and not self.has_derived

    @property
    def additive_parts(self) -> tuple[tuple[str, _core.Model], ...]:
        """The kind and the core model of each tree or linear model that adds up to the output."""
        return ((self.kind, self.core),) if self.additive else self.summands

    def with_native(self, native: NativeModel, selection: TargetSelection) -> Self | None:
        """Replace `core` with a native model; None if that lacks the output."""
        if (head := selection.head(native, self.output)) is None:
            return None
        # The constant of a complement belongs to the sum, so only the first summand gets it.
        without_constant = replace(selection, complement_of=selection.complement_of and 0.0)
        later_head = without_constant.head(native, self.output) or head
        summands = tuple(
            (part.kind, part.to_core(later_head if number else head))
            for number, part in enumerate(native.summands() if head.is_affine else ())
        )
        core = native.to_core(head)
        original = core if self.function is None else self.original
        return replace(
            self,
            core=_guarded(core, original, native),
            original=original,
            kind=native.kind,
            additive=head.is_affine and native.kind != "native",
            native_model=native,
            summands=summands,
        )

    def at_offset(self, offset: Floats | None) -> Self:
        """Return the model with the same offset, (margins,), for all rows."""
        if offset is None or self.offsets is None:
            return self
        (width, _, selection, to_core), predict = self.offsets, self.function
        model = replace(self, offsets=None)
        if predict is not None and to_core is not None:

            def function(rows: Any) -> Floats:
                return predict(rows, np.tile(offset, (rows.shape[0], 1)))

            original = to_core(function, inputs=width)
            model = replace(model, core=original, original=original, function=function)
        if self.native_model is None:
            return model
        held = model.with_native(shifted(self.native_model, offset), selection)
        assert held is not None
        return held

    def with_offset_columns(self) -> _core.Model:
        """Return `core` for the rows of `Table.matrix_with_offsets`."""
        if self.offsets is None:
            return self.core
        width, n_margins, selection, to_core = self.offsets
        native, predict, core, original = self.native_model, self.function, None, None
        if native is not None and (head := selection.head(native, self.output)) is not None:
            core = with_offset_columns(native, head)
        if predict is not None and to_core is not None:
            original = to_core(
                lambda rows: predict(rows[:, :width].copy("K"), rows[:, width:]),
                inputs=width + n_margins,
            )
        if native is not None and core is not None:
            return _guarded(core, original or core, native)
        assert original is not None
        return original

    def predict(self, table: Table, job: _core.Job) -> Floats:
        """Return the outputs of a table's rows, each at its own offset, (n, k)."""
        return self.with_offset_columns().predict(table.matrix_with_offsets(), job)

    def predict_without_offsets(self, table: Table, job: _core.Job) -> Floats:
        """Return the outputs of `core` alone, a chunk of rows at a time, (n, k)."""
        return np.concatenate([self.core.predict(rows, job) for _, rows in table.chunks()])

    def predict_at_offsets(self, rows: Floats, offsets: Floats, job: _core.Job) -> Iterator[Floats]:
        """Yield the outputs of all the rows at each offset."""
        native = self.native_model
        link = None if native is None else native.output_links.links.get(self.output)
        if native is None or link is None or self.offsets is None or linked_members(native):
            yield from (self.at_offset(offset).core.predict(rows, job) for offset in offsets)
            return
        margins = margins_of(native).predict(rows, job)
        for offset in offsets:
            link.apply(outputs := margins + offset)
            yield self.offsets.selection.select(outputs)

    def matches_at_offsets(self, tables: Sequence[Table], job: _core.Job) -> bool:
        """Whether `core` matches the original model at the tables' least offset, and above all."""
        if self.offsets is None or self.native_model is None:
            return True
        if self.native_model.margins != self.offsets.n_margins:
            return False
        offsets = np.vstack([table.offset for table in tables if table.offset is not None])
        above = offsets.max(axis=0, initial=0) + np.arange(1, offsets.shape[1] + 1)
        # XGBoost and CatBoost round an offset to float32.
        probes = np.float32([offsets.min(axis=0, initial=0), above]).astype(np.float64)
        filled, no_rows = [*filter(len, tables)], np.empty((0, self.offsets.n_features))
        return all(self.at_offset(each).matches_predict(filled, no_rows, job) for each in probes)

    def as_black_box(self, reason: str) -> Self:
        """Give up an import that has turned out to be wrong, with a warning."""
        warn_of_failed_import(reason)
        record_model_call(reason, 0)
        return replace(
            self,
            core=self.original,
            kind="callback",
            additive=False,
            fallback_reason=reason,
            native_model=None,
            summands=(),
        )

    def accepts_values(self, table: Table) -> bool:
        """Whether `core` is valid for all values of a table. Cheap for few rows.

        The original model is called on an invalid row, so that it raises its own error.
        """
        native = self.native_model
        if native is None:
            return True
        if native.calls_steps and self.fingerprint is not None:
            self.fingerprint.verify()
        if (row := first_invalid_row(native, [table], _core.Job(1))) is None:
            return native.holds_for(table)
        self.original.predict(at_least_two(row), _core.Job(1))
        return False

    def for_column_values(self, table: Table, points: Mapping[int, Floats]) -> Self:
        """Return the model to use when columns are set to `points`, which the table may lack.

        On a value that the original model rejects, this raises that model's error.
        """
        native = self.native_model
        if native is None or not len(table):
            return self
        for column, values in points.items():
            if native.calls_steps and not native.holds_for(_with_values(table, column, values)):
                name = table.schema.names[column]
                return self.as_black_box(f"At some points, {name!r} changes other columns.")
            if (value := native.domain.first_invalid_value(column, values)) is not None:
                row = table.matrix(slice(1)).copy()
                row[0, column] = value
                if self.function is None:
                    raise invalid_row_error(native, table.schema, row)
                self.original.predict(at_least_two(row), _core.Job(1))
                return self.as_black_box(invalid_row_reason(table.schema, row))
        return self

    def matches_predict(self, tables: Sequence[Table], extra: Floats, job: _core.Job) -> bool:
        """Whether `core` matches the original model on a few rows of the tables, and on `extra`.

        The tables must pass `accepts_values`, and the first must have rows.
        """
        if self.kind == "callback" or self.function is None:
            return True
        sample = VerificationRows.of(tables, _REVERIFIED_ROWS, job, [extra])
        return self.matches(*sample.predict_with(self.function))

    def matches(self, sample: VerificationRows, expected: Floats) -> bool:
        """Whether the native model predicts `expected`, up to the original's rounding error."""
        native, actual = self.native_model, self.core.predict(sample.rows, _core.Job(1))
        assert native is not None
        if actual.shape != expected.shape:
            return False
        if self.output == "label" and native.output_links.threshold is not None:
            return bool((actual == expected).all())
        errors, is_linked = np.abs(actual - expected), not self.additive
        # Extreme rows widen the tolerance, so the ordinary rows are also checked on their own.
        has_unusual = sample.n_ordinary < sample.n_unmixed
        for end in {len(actual), sample.n_ordinary if has_unusual else len(actual)}:
            rows, predictions = sample.rows[:end], expected[:end]
            allowed = native.tolerance(rows, predictions, self.output, is_linked=is_linked)
            if not (errors[:end] <= allowed).all():
                return False
        return True


def _guarded(core: _core.Model, original: _core.Model, native: NativeModel) -> _core.Model:
    """Leave values outside the native model's domain to the original, if that is another."""
    ranges = [] if original is core else native.domain.guard_ranges()
    return _core.verification.guarded(core, original, ranges) if ranges else core


def compute_fingerprint(model: Any, table: Table) -> Fingerprint:
    """Record a model's current predictions for a few rows of a table."""
    predict = OutputRequest(model, table.schema).predict
    rows = sample_rows([table], 2 * CONSISTENCY_ROWS)
    return Fingerprint(predict, rows, predict(rows.copy()).copy())


def _with_values(table: Table, column: int, values: Floats) -> Table:
    """Return a table that has each of the values in a column, and the first row's in the others."""
    rows = np.repeat(table.matrix(slice(1)), len(values), axis=0)
    rows[:, column] = values
    return Table(table.schema, rows, table.origin)


def invalid_row_reason(schema: Schema, row: Floats) -> str:
    """Return the fallback reason if the model accepts a row outside its imported domain."""
    return f"It is unclear what the model makes of ({schema.describe(row[0])})."


def invalid_row_error(native: NativeModel, schema: Schema, row: Floats) -> InputError:
    """Return the error for a row that a saved model's library would reject."""
    column = schema.columns[i := native.domain.invalid_column(row[0])]
    return InputError(
        f"The model's library refuses {column.name}={column.text(row[0, i])} in the row "
        f"({schema.describe(row[0])}). It takes no infinity, no text among numbers, and in "
        "some models no category that is missing or unknown."
    )
