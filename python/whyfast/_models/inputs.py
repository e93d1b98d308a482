"""Read the user's tables with the columns that a model was fitted on."""

from dataclasses import replace
from typing import Any

from whyfast._base.typing import Data
from whyfast._models.adapter import FunctionAdapter, ModelAdapter
from whyfast._models.column_spec import UNKNOWN, ColumnSpec, specs_by_column
from whyfast._models.fixed_schema import FixedSchema
from whyfast._models.mean import MeanAdapter
from whyfast._models.meta.base import MetaAdapter
from whyfast._models.offset_input import feature_names, with_offset
from whyfast._models.pipeline.adapter import PipelineAdapter
from whyfast._models.registry import get_adapter
from whyfast._models.statsmodels import LinearResultsAdapter
from whyfast._models.text_input import hinting_at_text_input
from whyfast._tables import Column, Table, read_like, read_table
from whyfast._tables.records import Records, as_records, to_frame, unnamed_columns_error
from whyfast.errors import InputError


def get_classes(model: Any) -> list[Any]:
    """Return a classifier's classes (a list for each of several targets), or an empty list."""
    return get_adapter(model)[0].classes() or []


def infer_column_specs(model: Any, table: Table | None = None) -> list[ColumnSpec] | None:
    """Return what a model expects of each input column; None if their number is unknown.

    A formula finds its columns by name, so its specs are those of a `table`'s columns.
    """
    adapter = get_adapter(model)[0]
    try:
        specs = adapter.column_specs()
    except AttributeError:  # Private parts of the library have changed.
        specs = ModelAdapter.column_specs(adapter)
    if specs is None and table is not None and isinstance(adapter, LinearResultsAdapter):
        levels = [adapter.levels_of(c.name) if c.levels else () for c in table.schema.columns]
        return [ColumnSpec("category", each) if each else UNKNOWN for each in levels]
    names = adapter.names()
    if names is None:
        return specs
    if specs is None or len(specs) != len(names):
        specs = [UNKNOWN] * len(names)
    return [replace(spec, name=name) for spec, name in zip(specs, names, strict=True)]


def read_rows(model: Any, X: Data, role: str = "X", offset: Any = None) -> Table:
    """Read the first table of a call, which sets the table type and dtypes for the model."""
    return with_offset(TableReader(model).read(X, role, offset), model, X, offset)


class TableReader:
    """Reads first tables for a model, whose names it looks up once."""

    def __init__(self, model: Any) -> None:
        self._model, self._adapter = model, get_adapter(model)[0]
        try:
            self._dropped = _dropped_columns(self._adapter)
        except Exception:  # Private parts of the library have changed, so every column is required.
            self._dropped = frozenset()
        self._names = self._adapter.names()

    def read(self, X: Data, role: str, offset: Any) -> Table:
        names = self._names or feature_names(self._adapter, X, role, offset)
        if records := as_records(X):
            return self._read_records(records, role, names)
        table = read_table(X, role, names, self._dropped)
        return table if table.schema.storages else self._with_blank_numbers(table)

    def _read_records(self, records: Records, role: str, names: list[str] | None) -> Table:
        """Read dicts as the model's types. Their values settle only those that it leaves open."""
        specs = infer_column_specs(self._model)
        if specs and specs[0].name is None:
            raise unnamed_columns_error(role)
        examples = read_table(to_frame(records, role, names), role, names, self._dropped)
        return FixedSchema.of(specs, examples, is_trusted=False).read(records, role)

    def _with_blank_numbers(self, table: Table) -> Table:
        """Make floats of the columns that hold only None, where the model expects numbers."""
        columns = list(table.schema.columns)
        blank = [i for i, c in enumerate(columns) if c.kind == "category" and not c.levels]
        if not blank or not len(table):
            return table
        specs = specs_by_column(infer_column_specs(self._model), table.schema)
        for i in (i for i in blank if specs[i].kind == "number"):
            columns[i] = Column(columns[i].name, "float")
        return replace(table, schema=replace(table.schema, columns=tuple(columns)))


def _dropped_columns(adapter: ModelAdapter) -> frozenset[str]:
    """Return the columns that a frame may lack because a ColumnTransformer drops them."""
    if isinstance(adapter, MetaAdapter) and adapter.forwards_table:
        members = [adapter.adapter_of(member) for member in adapter.members()]
        return frozenset.intersection(*map(_dropped_columns, members))
    if isinstance(adapter, MeanAdapter):
        needed = [set(each.names() or ()) - _dropped_columns(each) for each in adapter.members]
        return frozenset().union(*map(_dropped_columns, adapter.members)).difference(*needed)
    if isinstance(adapter, FunctionAdapter):
        # A classifier's bound `predict` is called as a function.
        owner = getattr(adapter.model, "__self__", None)
        is_predict = adapter.model == getattr(owner, "predict", None)
        return _dropped_columns(get_adapter(owner)[0]) if is_predict else frozenset()
    if not isinstance(adapter, PipelineAdapter):
        return frozenset()
    return adapter.dropped() if adapter.steps else _dropped_columns(adapter.final)


def read_background(model: Any, background: Data, offset: Any = None) -> Table:
    """Read a background as the first table. It may share the user's memory."""
    if isinstance(background, Table):  # That of a saved explainer.
        return background
    table = TableReader(model).read(background, "background", offset)
    if not len(table):
        raise InputError("background has no rows. Pass at least one.")
    return table


def read_against(model: Any, X: Data, background: Table) -> tuple[Table, Table]:
    """Read X, and return it with the background in the same codes."""
    if (records := as_records(X)) is not None:
        fixed = FixedSchema.of(infer_column_specs(model, background), background)
        return fixed.read(records), fixed.encode(background, is_exact=False)
    try:
        return read_like(background.schema, X), background
    except InputError:
        with hinting_at_text_input(background):
            raise


def read_inputs(model: Any, X: Data, background: Data, offset: Any = None) -> tuple[Table, Table]:
    table, reference = read_against(model, X, read_background(model, background, offset))
    return with_offset(table, model, X, offset), replace(reference, schema=table.schema)
