"""Read the user's tables with the columns that a model was fitted on."""

from dataclasses import replace
from typing import Any

from whyfast._base.typing import Data
from whyfast._models.adapter import FunctionAdapter, ModelAdapter
from whyfast._models.column_spec import UNKNOWN, ColumnSpec
from whyfast._models.mean import MeanAdapter
from whyfast._models.meta.base import MetaAdapter
from whyfast._models.offset_input import feature_names, with_offset
from whyfast._models.pipeline.adapter import PipelineAdapter
from whyfast._models.registry import get_adapter
from whyfast._models.text_input import hinting_at_text_input
from whyfast._tables import Table, read_like, read_table
from whyfast.errors import InputError


def get_classes(model: Any) -> list[Any]:
    """Return a classifier's classes (a list for each of several targets), or an empty list."""
    return get_adapter(model)[0].classes() or []


def infer_column_specs(model: Any) -> list[ColumnSpec] | None:
    """Return what a model expects of each input column; None if their number is unknown."""
    adapter = get_adapter(model)[0]
    try:
        specs = adapter.column_specs()
    except AttributeError:  # Private parts of the library have changed.
        specs = ModelAdapter.column_specs(adapter)
    names = adapter.names()
    if names is None:
        return specs
    if specs is None or len(specs) != len(names):
        specs = [UNKNOWN] * len(names)
    return [replace(spec, name=name) for spec, name in zip(specs, names, strict=True)]


def read_rows(model: Any, X: Data, role: str = "X", offset: Any = None) -> Table:
    """Read the first table of a call, which sets the table type and dtypes for the model."""
    return with_offset(_read_features(model, X, role, offset), model, X, offset)


def _read_features(model: Any, X: Data, role: str, offset: Any) -> Table:
    adapter = get_adapter(model)[0]
    try:
        dropped = _dropped_columns(adapter)
    except Exception:  # Private parts of the library have changed, so every column is required.
        dropped = frozenset()
    return read_table(X, role, feature_names(adapter, X, role, offset), dropped)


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
    """Read a background as the first table, copied so that an explainer can keep it."""
    return _read_background(model, background, offset).owned()


def _read_background(model: Any, background: Data, offset: Any) -> Table:
    table = _read_features(model, background, "background", offset)
    if not len(table):
        raise InputError("background has no rows. Pass at least one.")
    return table


def read_inputs(model: Any, X: Data, background: Data, offset: Any = None) -> tuple[Table, Table]:
    reference = _read_background(model, background, offset)
    with hinting_at_text_input(reference):
        table = read_like(reference.schema, X)
    return with_offset(table, model, X, offset), replace(reference, schema=table.schema)
