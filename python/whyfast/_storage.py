"""Saving and loading attributions as Parquet: plain columns, and metadata to rebuild them.

The metadata, under the key `whyfast`, is JSON with a `format` version. Nothing is pickled.
"""

import json
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import fields, replace
from importlib.metadata import PackageNotFoundError, version
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from whyfast import _core
from whyfast._base.atomic import atomic_write
from whyfast._base.extras import require
from whyfast._methods.deletion.result import Deletion
from whyfast._methods.lime.result import LimeAttribution
from whyfast._results.attribution import Attribution, Interactions
from whyfast._results.result import Result
from whyfast._results.sliceable import Sliceable
from whyfast._tables import Column, Feature, Schema, Table, read_table
from whyfast._tables.arrays import DenseBackend
from whyfast._tables.arrow_frames import ArrowBackend
from whyfast.errors import InputError

pa = require("pyarrow", "batch")
pq = require("pyarrow.parquet", "batch")

FORMAT = 1
UNFINISHED = "UNFINISHED.json"
"""The file that a folder holds until its job is done. Parquet readers refuse such a folder."""

_KEY = b"whyfast"

# For each kind of result: its class, the prefix of its values, and its fields that are JSON.
_KINDS: dict[str, tuple[type[Sliceable], str, tuple[str, ...]]] = {
    "attribution": (Attribution, "shap", ()),
    "interactions": (Interactions, "shap", ()),
    "deletion": (Deletion, "deletion", ()),
    "lime": (LimeAttribution, "lime", ("cuts", "categorical")),
}
_PREFIXES = {
    "predictions": "prediction",
    "base_values": "base_value",
    "values": None,
    "standard_errors": "se",
    "converged": "converged",
    "weights": "weight",
    "local_predictions": "local_prediction",
    "fidelity": "fidelity",
}
_LIBRARIES = ("numpy", "pandas", "pyarrow", "scikit-learn", "xgboost", "lightgbm", "catboost")


def to_parquet(result: Sliceable, path: str | os.PathLike[str]) -> None:
    """Write a result, with the rows that it explains, to one file."""
    columns, metadata = result_columns(result, with_errors=True)
    table, index = result.table, result.table.index
    pairs = enumerate(table.schema.columns)
    rows = [(f"value_{column.name}", to_arrow(column, table.column(i))) for i, column in pairs]
    levels = [] if index is None else [index.get_level_values(i) for i in range(index.nlevels)]
    index_columns = [(f"index_{i}", pa.array(level)) for i, level in enumerate(levels)]
    metadata |= {
        "rows": [name for name, _ in rows],
        "index": [
            [name, level.name] for (name, _), level in zip(index_columns, levels, strict=True)
        ],
        "frames": table.origin.library if isinstance(table.origin, ArrowBackend) else "pandas",
        "versions": library_versions(),
    }
    write_atomically(Path(path), build_table(index_columns + columns + rows, metadata))


def read_result(path: Path) -> Any:
    """Read what `to_parquet` wrote, or the folder of a finished batch job."""
    if (path / UNFINISHED).exists():
        raise InputError(f"The job in {path} is unfinished. Run it again to complete it.")
    files = sorted(path.glob("part-*.parquet")) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path} holds no output of whyfast.")
    metadata = read_metadata(files[0])
    if path.is_dir():
        _check_parts(files, metadata.get("job", {}))
    if metadata.get("kind") not in _KINDS:
        raise InputError(
            f"{path} holds {metadata.get('kind')}, a plain table. Read it with pandas or polars."
        )
    try:
        stored = pa.concat_tables(pq.ParquetFile(file).read() for file in files)
        return _build_result(stored, metadata)
    except (KeyError, TypeError, ValueError, OSError) as error:
        raise InputError(f"{path} is damaged: {error}") from error


def part_name(number: int) -> str:
    return f"part-{number:08d}.parquet"


def _check_parts(files: Sequence[Path], job: dict[str, Any]) -> None:
    """Refuse a folder that has lost a part, or gained one of another job."""
    folder, remedy = files[0].parent, "Run its job again to complete it."
    for number, file in enumerate(files):
        if file.name != part_name(number):
            raise InputError(f"{folder} lacks {part_name(number)}. {remedy}")
        if read_metadata(file).get("job", {}) != job:
            raise InputError(f"{file} is the output of another job than the parts before it.")
    rows = sum(pq.read_metadata(file).num_rows for file in files)
    if rows != job.get("rows", rows):
        raise InputError(f"{folder} holds {rows:,} of its job's {job['rows']:,} rows. {remedy}")


def result_columns(
    result: Sliceable, *, with_errors: bool
) -> tuple[list[tuple[str, Any]], dict[str, Any]]:
    """Return a result's arrays as named columns, and the metadata that rebuilds them."""
    kind = next((kind for kind, (cls, *_) in _KINDS.items() if type(result) is cls), None)
    if kind is None:
        raise InputError(f"A {type(result).__name__} is not a table's rows. Save its to_frame().")
    full, has_outputs = result.full(), len(result.output_names) > 1
    suffixes = {
        "feature": [f"_{name}" for name in result.feature_names],
        "output": [f"_{name}" if has_outputs else "" for name in result.output_names],
    }
    axes = {field.name: field.metadata.get("axes") for field in fields(result)}
    columns: list[tuple[str, Any]] = []
    arrays = {}
    for field, prefix in _PREFIXES.items():
        if not (field_axes := axes.get(field)) or (
            field in ("standard_errors", "converged") and not with_errors
        ):
            continue
        stem = prefix or _KINDS[kind][1]
        combinations = product(*(suffixes[axis] for axis in field_axes[1:]))
        arrays[field] = [stem + "".join(ends) for ends in combinations]
        block = getattr(full, field).reshape(len(full.table), len(arrays[field]))
        columns += zip(arrays[field], _transpose(block), strict=True)
    offsets = _offset_columns(result.table)
    return [*columns, *offsets], result_metadata(result) | {
        "offset": [name for name, _ in offsets],
        "kind": kind,
        "arrays": arrays,
        "axes": result.axes,
        "features": result.features,
        "columns": result.table.schema.names,
        "fields": {name: getattr(result, name) for name in _KINDS[kind][2]},
    }


def _offset_columns(table: Table) -> list[tuple[str, Any]]:
    """Return a named column for each of the rows' offsets."""
    if table.offset is None:
        return []
    suffixes = [f"_{k}" for k in range(table.n_offsets)] if table.n_offsets > 1 else [""]
    names = [f"margin_offset{suffix}" for suffix in suffixes]
    return list(zip(names, _transpose(table.offset), strict=True))


def result_metadata(result: Result) -> dict[str, Any]:
    """Return the format version and the labels that every stored result has."""
    return {"format": FORMAT, **result.labels()}


def library_versions() -> dict[str, str]:
    """The versions of whyfast and of the installed libraries that results depend on."""
    versions = {"whyfast": _core.__version__}
    for library in _LIBRARIES:
        try:
            versions[library] = version(library)
        except PackageNotFoundError:
            continue
    return versions


def to_arrow(column: Column, values: Any) -> Any:
    """Convert a column's encoded values back to an Arrow array of its original type."""
    is_missing = np.isnan(values)
    filled = np.where(is_missing, 0, values)
    if column.kind == "category":
        try:
            levels = pa.array(column.levels)
        except (pa.ArrowException, TypeError, OverflowError):
            levels = pa.array(map(str, column.levels), pa.string())
        codes = pa.array(filled.astype(np.int32), mask=is_missing)
        if pa.types.is_string(levels.type) and not levels.null_count:
            return pa.DictionaryArray.from_arrays(codes, levels, ordered=column.ordered)
        return levels.take(codes) if len(levels) else pa.nulls(len(values), pa.string())
    if column.kind == "date":
        ticks = pa.array(filled.astype(np.int64), mask=is_missing)
        return ticks.cast(pa.timestamp("us", column.timezone))
    storage = {"boolean": np.bool_, "integer": np.int64}.get(column.kind, np.float64)
    return pa.array(filled.astype(storage), mask=is_missing)


def build_table(columns: Sequence[tuple[str, Any]], metadata: dict[str, Any]) -> Any:
    names = [name for name, _ in columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Two columns of the output would be named {repeated[0]!r}. Rename one.")
    encoded = {_KEY: json.dumps(metadata, default=_json_default)}
    return pa.table([values for _, values in columns], names=names, metadata=encoded)


def to_parquet_bytes(table: Any) -> Any:
    sink = pa.BufferOutputStream()
    _write_parquet(table, sink)
    return sink.getvalue()


def _write_parquet(table: Any, sink: Any) -> None:
    # Computed floats neither repeat nor compress, and trying costs more than writing them.
    others = [field.name for field in table.schema if field.type != pa.float64()]
    compression = dict.fromkeys(table.column_names, "none") | dict.fromkeys(others, "snappy")
    pq.write_table(
        table, sink, use_dictionary=others, write_statistics=others, compression=compression
    )


def write_atomically(path: Path, content: Any) -> None:
    """Write bytes, or a table as Parquet, whole or not at all, even if the disk fills up."""
    with atomic_write(path) as file:
        if isinstance(content, pa.Table):
            _write_parquet(content, file)
        else:
            file.write(content)


def read_metadata(file: Path) -> dict[str, Any]:
    """Read the metadata of a file that whyfast wrote, and check its format version."""
    try:
        metadata: dict[str, Any] = json.loads((pq.read_schema(file).metadata or {})[_KEY])
        is_known = metadata["format"] <= FORMAT
    except (pa.ArrowInvalid, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{file} is not a result that whyfast wrote, or it is damaged.") from error
    if not is_known:
        raise InputError(
            f"{file} has format {metadata['format']}; this whyfast reads up to {FORMAT}. "
            "Upgrade it."
        )
    return metadata


def _transpose(block: Any) -> Any:
    """Transpose in tiles that fit the cache."""
    transposed = np.empty(block.shape[::-1], block.dtype)
    tile = max(2**15 // max(block.shape[1], 1), 256)
    for first in range(0, len(block), tile):
        transposed[:, first : first + tile] = block[first : first + tile].T
    return transposed


def _json_default(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else str(value)


def _to_tuples(value: Any) -> Any:
    return tuple(map(_to_tuples, value)) if isinstance(value, list) else value


def _build_result(stored: Any, metadata: dict[str, Any]) -> Sliceable:
    cls = _KINDS[metadata["kind"]][0]
    features = tuple(Feature(*_to_tuples(feature)) for feature in metadata["features"])
    sizes = {"row": len(stored), "feature": len(features), "output": len(metadata["output_names"])}
    arrays: dict[str, Any] = {}
    for field in (field for field in fields(cls) if "axes" in field.metadata):
        shape = [sizes[axis] for axis in field.metadata["axes"]]
        if (names := metadata["arrays"].get(field.name)) is not None:
            arrays[field.name] = np.column_stack([stored[name] for name in names]).reshape(shape)
        else:
            default = {"standard_errors": 0.0, "converged": True}[field.name]
            arrays[field.name] = np.broadcast_to(default, shape)
    metadata = {"scale": "unknown", "fallback_reason": ""} | metadata  # Older files lack these.
    labels = {field.name: _to_tuples(metadata[field.name]) for field in fields(Result)}
    others = {name: _to_tuples(value) for name, value in metadata["fields"].items()}
    table = _build_rows(stored, metadata)
    if names := metadata.get("offset"):
        table = replace(table, offset=np.column_stack([stored[name] for name in names]))
    result = cls(table=table, features=features, **labels, **arrays, **others)
    return result.keeping(metadata["axes"])


def _build_rows(stored: Any, metadata: dict[str, Any]) -> Table:
    names = metadata["columns"]
    if "rows" not in metadata:
        columns = tuple(
            Column(name, "category", ("not stored",), n_initial_levels=1) for name in names
        )
        cells = np.broadcast_to(0.0, (len(stored), len(names)))
        schema = Schema(columns, DenseBackend(), tuple(names), named=True)
        return Table(schema, cells, DenseBackend())
    table = read_table(stored.select(metadata["rows"]).rename_columns(names))
    if metadata["frames"] != "pandas":
        return replace(table, origin=ArrowBackend(metadata["frames"]))
    if not metadata["index"]:
        return replace(table, origin=DenseBackend())
    levels, titles = map(list, zip(*metadata["index"], strict=True))
    index = stored.select(levels).to_pandas().set_index(levels).index.set_names(titles)
    return replace(table, origin=DenseBackend(), index=index)
