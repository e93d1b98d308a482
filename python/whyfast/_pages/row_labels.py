"""The options `ids` and `segments`: columns that go with the rows, but are no features."""

from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np

from whyfast._base.typing import Data, Integers
from whyfast._models.named_options import drop_columns, without_named
from whyfast._models.offset_input import feature_names
from whyfast._models.registry import get_adapter
from whyfast._results.result import format_count
from whyfast._tables import Table, read_table
from whyfast._tables.named_columns import check_has_columns, named_columns
from whyfast.errors import InputError


def model_columns(
    model: Any, X: Data, *, y: Any, sample_weight: Any, offset: Any, segments: Any, ids: Any = None
) -> Data:
    """Return X without the columns that these options name, for a model that goes by position."""
    X, labels = without_named(model, X, y, offset=offset), named_columns(segments)
    labels += [ids] * isinstance(ids, str)
    adapter = get_adapter(model)[0]
    goes_by_position = labels and adapter.names() is None and adapter.column_specs()
    if goes_by_position and feature_names(adapter, X, "X", [*labels, *named_columns(offset)]):
        X = drop_columns(X, [*{*labels} - {*named_columns(offset)}])
    return without_named(model, X, sample_weight, offset=offset)


def read_segments(segments: Any, X: Data, n_rows: int) -> list[Table]:
    """Return a table of `n_rows` rows for the columns, or one for each."""
    if segments is None or (isinstance(segments, list | tuple) and not segments):
        return []
    if names := named_columns(segments):
        check_has_columns(X, names, "segments")
        return [read_table(X, "X", [*dict.fromkeys(names)])]
    if np.ndim(segments) == 1:
        segments = {getattr(segments, "name", None) or "segment": segments}
    if isinstance(segments, Mapping):
        tables = [_read_column(str(name), values) for name, values in segments.items()]
    else:
        tables = [read_table(segments, "segments")]
    for table in tables:
        if len(table) != n_rows:
            raise InputError(
                f"segments has {format_count(len(table), 'row')}, but X has {n_rows:,}."
            )
    return tables


def read_ids(ids: Any, X: Data, table: Table, positions: Integers) -> list[str]:
    """Return the ids of some rows as text."""
    if ids is None:
        return [*map(str, positions if table.index is None else table.index[positions])]
    if isinstance(ids, str):
        check_has_columns(X, [ids], "ids")
    column = read_table(X, "X", [ids]) if isinstance(ids, str) else _read_column("ids", ids)
    if len(column) != len(table):
        raise InputError(f"ids has {len(column):,} values, but X has {len(table):,} rows.")
    return list(column.texts(0, positions))


def _read_column(name: str, values: Any) -> Table:
    if np.ndim(values) != 1:
        raise InputError(f"{name} must have one value for each row of X.")
    if isinstance(series := nw.from_native(values, series_only=True, pass_through=True), nw.Series):
        return read_table(series.alias(name).to_frame().to_native(), name)
    array = np.array(values, object) if isinstance(values, list | tuple) else np.asarray(values)
    return read_table(array[:, None], name, [name])
