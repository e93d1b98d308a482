"""`RequestReader`: how an explainer reads the rows of a call, whatever calls came before."""

from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from whyfast._base.typing import Data
from whyfast._models.adapter import ModelAdapter
from whyfast._models.column_spec import ColumnSpec
from whyfast._models.fixed_schema import FixedSchema, MisfitError
from whyfast._models.inputs import TableReader, infer_column_specs, read_against
from whyfast._models.offset_input import with_offset
from whyfast._models.registry import get_adapter
from whyfast._models.stored import StoredModel
from whyfast._tables import Schema, Table, read_like
from whyfast._tables.column import FLOAT64
from whyfast._tables.records import as_records
from whyfast.errors import InputError


class Rows(NamedTuple):
    """A call's rows in some schema, and the background with the same codes.

    Attributes:
        is_fixed: Whether that is the fixed schema.
        is_strict: Whether, in that case, a value outside the imported model's domain is refused.
            Otherwise the original model decides.
    """

    table: Table
    background: Table | None
    is_fixed: bool = False
    is_strict: bool = False

    def tables(self) -> list[Table]:
        if self.background is None:
            return [self.table]
        return [self.table, replace(self.background, schema=self.table.schema)]


class Request(NamedTuple):
    """A call's rows as they were given, and in the fixed schema if that can stand for them.

    Attributes:
        has_stand_ins: Whether a label is encoded as a hash, which the original model cannot take.
    """

    given: Rows
    encoded: Rows | None = None
    has_stand_ins: bool = False


class RequestReader:
    """Reads calls for a model and its background, which is in its own schema."""

    def __init__(self, model: Any, background: Table | None) -> None:
        self.model, self._background = model, background
        self._is_stored = isinstance(model, StoredModel)

    @cached_property
    def fixed(self) -> FixedSchema:
        """The schema, which depends on the model and the background alone."""
        if isinstance(self.model, StoredModel):
            return self.model.model.fixed
        return FixedSchema.of(self._specs, self._background).with_hashes(self._specs)

    @cached_property
    def background(self) -> Table | None:
        """The background in the fixed schema."""
        table = self._background
        return None if table is None else self.fixed.encode(table, is_exact=False)

    def read(self, X: Data, offset: Any) -> Request:
        records = as_records(X)
        if records is not None and self._has_all_types:
            table = self.fixed.read(records)
            table = table if offset is None else self._with_offset(table, X, offset)
            if table.schema is self.fixed.schema:
                rows = Rows(table, self.background, is_fixed=True, is_strict=True)
                return Request(rows, rows)
            given = Rows(table, self.background)
        elif self._is_stored:
            given = Rows(self._with_offset(self._read_like_stored(X), X, offset), None)
        else:
            given = self.read_as_given(X, offset)
            if _is_plain(given.table.schema) or not self._has_schema:
                return Request(given)
        try:
            table = self.fixed.encode(given.table, is_exact=not self._is_stored)
        except MisfitError:
            if self._is_stored:
                raise
            return Request(given)
        is_strict = self._is_stored or records is not None
        encoded = Rows(table, self.background, is_fixed=True, is_strict=is_strict)
        return Request(given, encoded, not self._is_stored and self.fixed.has_stand_ins(table))

    def read_as_given(self, X: Data, offset: Any) -> Rows:
        """Read rows as any method does."""
        if self._background is None:
            table, background = self._table_reader.read(X, "X", offset), None
        else:
            table, background = read_against(self.model, X, self._background)
        return Rows(self._with_offset(table, X, offset), background)

    def _with_offset(self, table: Table, X: Data, offset: Any) -> Table:
        return with_offset(table, self.model if offset is None else self._adapter, X, offset)

    def _read_like_stored(self, X: Data) -> Table:
        table = read_like(self.fixed.schema, X)
        if table.schema.is_mixed:
            form = "sparse" if self.fixed.schema.backend.is_sparse else "dense"
            raise InputError(f"The explainer was saved for {form} rows. Pass X as such.")
        return table

    @cached_property
    def _adapter(self) -> ModelAdapter:
        """Kept, because a new one serialises a booster to count its margins."""
        return get_adapter(self.model)[0]

    @cached_property
    def _specs(self) -> list[ColumnSpec] | None:
        return infer_column_specs(self.model, self._background)

    @cached_property
    def _has_all_types(self) -> bool:
        """Whether each column's type is known without a look at the rows."""
        if self._is_stored or self._background is not None:
            return True
        return bool(self._specs) and all(
            x.kind != "unknown" or not x.is_used for x in self._specs or ()
        )

    @cached_property
    def _has_schema(self) -> bool:
        """Whether the model and the background tell enough. A frame can do without."""
        try:
            return self.fixed is not None
        except InputError:
            return False

    @cached_property
    def _table_reader(self) -> TableReader:
        return TableReader(self.model)


@lru_cache(maxsize=4)
def _is_plain(schema: Schema) -> bool:
    """Whether all such tables have one schema anyway: arrays, and frames of NumPy's float64."""
    return not schema.backend.is_frame or (
        schema.backend.converts_by_column
        and schema.storages == frozenset([FLOAT64])
        and not any(column.missing or column.dtype is not None for column in schema.columns)
    )
