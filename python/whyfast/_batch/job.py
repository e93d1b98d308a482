"""`explain_files`: a whole batch job in one call."""

import hashlib
import json
import os
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from whyfast import _core
from whyfast._base.job import open_job
from whyfast._base.validation import check_int
from whyfast._batch.columns import Direction
from whyfast._batch.csv_file import CsvOptions
from whyfast._batch.executors import BadPart, run_locally, run_on_dask
from whyfast._batch.folder import OutputFolder, lock_folder, other_job_error
from whyfast._batch.inputs import InputNotes, open_data, read_inputs
from whyfast._batch.listing import hash_files
from whyfast._batch.model_loading import load_model
from whyfast._batch.row_options import read_names
from whyfast._batch.source import Source
from whyfast._batch.spec import BatchMethod, ExplainSpec
from whyfast._conversion.raw import BadValue
from whyfast._results.result import format_count
from whyfast.errors import OutputError

# A crash loses a part: seconds of work for a native model, minutes for a black box.
_NATIVE_PART_CELLS, _MAX_NATIVE_PART_ROWS, _BLACK_BOX_PART_ROWS = 2**23, 2**18, 2**10
_DRY_RUN_ROWS, _DRY_RUN_CELLS = 4096, 2**19


@dataclass(frozen=True, repr=False)
class BatchSummary:
    """What a batch job did.

    Attributes:
        path: The output folder.
        rows: The rows in it.
        parts: Its Parquet files.
        resumed_parts: Those of them that an earlier run had written.
        seconds: The time that this run took.
        notes: How the data was read: unknown levels, columns matched by position, and the like.
    """

    path: Path
    rows: int
    parts: int
    resumed_parts: int
    seconds: float
    notes: InputNotes

    def __repr__(self) -> str:
        resumed = self.resumed_parts
        earlier = f", {resumed:,} of them from an earlier run" if resumed else ""
        done = (
            f"Explained {format_count(self.rows, 'row')} in {self.seconds:,.1f} s: "
            f"{format_count(self.parts, 'part')} in {self.path}{earlier}."
        )
        return "\n".join([done, *self.notes.lines()])


def explain_files(
    model: Any,
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    method: BatchMethod = "shapley",
    background: Any = None,
    keep: Sequence[str] | None = None,
    top: int | None = None,
    direction: Direction = "any",
    part_rows: int | None = None,
    scheduler: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    skip_rows: int | None = None,
    encoding: str = "utf-8",
    trust_pickle: bool = False,
    progress: bool | None = None,
    **options: Any,
) -> BatchSummary:
    """Explain every row of a file or folder, in bounded memory, into a Parquet data set.

    After a crash, the same call resumes and ends with the data of an unbroken run.

    Args:
        model: A model, the path of a saved one, or "module:attribute". A `ShapleyExplainer`, or its
            file, also gives the defaults of the background and the options.
        data: A Parquet, Arrow or CSV file, or a folder of them.
        out: The output folder: new, empty, or this same job's.
        method: "shapley", "lime", "anchors" or "counterfactuals".
        background: A file, a folder, or a pandas, polars or pyarrow table. It is held in memory.
        keep: Columns to pass through as they are, such as an id.
        top: Write each row's strongest reasons in place of a column for each feature.
        direction: With `top`, "up" or "down" takes only reasons that raise or lower the output.
        part_rows: The rows in each file of the output.
        scheduler: The address of a Dask scheduler, whose workers then do the explaining.
        delimiter: What separates the cells of CSV files. By default, it is found from the header.
        decimal: Their decimal mark, "." or ",". Without it, an ambiguous number is refused.
        thousands: Their mark between groups of digits: ",", ".", " " or "'".
        skip_rows: The lines above their header. By default, the header is found by its names.
        encoding: The encoding of their text.
        trust_pickle: Allow a model file that runs code when it is loaded.
        progress: Whether to show a bar. By default, after two seconds in a terminal or notebook.
        **options: The method's other arguments, such as `target`, `seed` and `threads`. An
            `offset`, and the `y` of a loss, are given as the names of columns. With `top`,
            `names`, `codes` and `exclude` are those of `Attribution.reasons`.
    """
    started, out = time.perf_counter(), Path(out)
    if Path(data).resolve() in (out.resolve(), *out.resolve().parents):
        raise OutputError(f"{out} lies within the data, {data}. Choose a folder outside it.")
    csv_options = CsvOptions(delimiter, decimal, thousands, skip_rows, encoding)
    loaded = load_model(model, trust_pickle=trust_pickle)
    model, model_files = loaded.model, loaded.files
    options = loaded.defaults(method, has_background=background is not None) | options
    source = open_data(model, data, read_names("keep", keep), csv_options)
    stop = threading.Event()
    with ThreadPoolExecutor(1) as reader:
        try:
            files = [(entry.name, entry.path) for entry in source.listing.entries]
            input_hash = reader.submit(hash_files, files, stop)
            _, schema, reference, notes = read_inputs(
                model, source, background, csv_options, options
            )
            spec = ExplainSpec(model, schema, method, reference, top, direction, options)
            predictions_hash, width = _dry_run(spec, source)
            input_hash.result()
        finally:
            stop.set()
    source.check_unchanged()
    native_rows = min(_NATIVE_PART_CELLS // width + 1, _MAX_NATIVE_PART_ROWS)
    default_rows = native_rows if spec.is_native else _BLACK_BOX_PART_ROWS
    size = default_rows if part_rows is None else check_int("part_rows", part_rows)
    result_options = {name: value for name, value in options.items() if name != "threads"}
    own_background = result_options.pop("background", None)
    spec.facts["job"] = job = {
        "whyfast version": _core.__version__,
        "input": input_hash.result(),
        "model": _hash_values(hash_files([("", path) for path in model_files]), predictions_hash),
        "background": _hash_values(
            spec.background if own_background is None else own_background.matrix()
        ),
        "options": _hash_values(
            method,
            source.keep,
            top,
            direction,
            csv_options,
            sorted(({"seed": 0} | result_options).items()),
            size,
        ),
        "rows": source.rows,
    }
    with lock_folder(out, job, size) as folder:
        resumed = folder.written()
        _check_same_model(spec, source, folder, resumed)
        if len(resumed) < folder.parts:
            folder.begin()
            parts = folder.parts - len(resumed)
            with open_job(
                "Explaining", source.rows, threads=1, progress=progress, parts=parts
            ) as bar:
                bar.advance(len(resumed) * size)
                _run(spec, source, folder, resumed, scheduler, bar)
        source.check_unchanged()
        folder.finish()
    seconds = time.perf_counter() - started
    return BatchSummary(out, source.rows, folder.parts, len(resumed), seconds, notes)


def _run(
    spec: ExplainSpec,
    source: Source,
    folder: OutputFolder,
    resumed: dict[int, str],
    scheduler: str | None,
    bar: _core.Job,
) -> None:
    def store(number: int, content: Any) -> None:
        folder.write(number, content)
        bar.advance(folder.part_rows)

    all_parts = source.parts(spec.schema, folder.part_rows)
    parts = (part for part in all_parts if part.number not in resumed)
    try:
        if scheduler is None:
            run_locally(spec, parts, store)
        else:
            run_on_dask(spec, parts, store, scheduler)
    except BadPart as error:
        number, cell = error.args
        raise source.locate(cell, number * folder.part_rows) from error.__cause__


def _check_same_model(
    spec: ExplainSpec, source: Source, folder: OutputFolder, resumed: dict[int, str]
) -> None:
    """Refuse earlier parts unless the model still predicts the same on a sample of each."""
    parts = source.parts(spec.schema, folder.part_rows)
    for number, _, features in islice(parts, max(resumed, default=-1) + 1):
        try:
            is_same = number not in resumed or spec.fingerprint(features) == resumed[number]
        except BadValue:
            is_same = False
        if not is_same:
            raise other_job_error(folder.path, "model")


def _dry_run(spec: ExplainSpec, source: Source) -> tuple[str, int]:
    """Explain the first row, so that a bad model or option fails before anything is written.

    Returns the hash of the first rows' predictions, and the columns of the wider of input and
    output.
    """
    rows = min(_DRY_RUN_ROWS, _DRY_RUN_CELLS // len(spec.schema.columns) + 1)
    _, kept, head = next(source.parts(spec.schema, rows))
    try:
        predictions_hash = spec.fingerprint(head)
        return predictions_hash, max(spec(kept[:1], head[:1]).num_columns, head.num_columns)
    except BadValue as bad:
        raise source.locate(bad, 0) from bad.__cause__


def _hash_values(*values: Any) -> str:

    def plain(value: Any) -> Any:
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        if isinstance(value, pa.Table):
            return pd.util.hash_pandas_object(value.to_pandas(), index=False).tolist()
        return np.asarray(value).tolist() if hasattr(value, "__array__") else repr(value)

    return hashlib.sha256(json.dumps(values, default=plain).encode()).hexdigest()
