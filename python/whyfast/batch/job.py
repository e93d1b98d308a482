"""A whole batch job in one call."""

import hashlib
import json
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from whyfast import _core
from whyfast.batch.engines import BadPart, run_here, run_on_dask
from whyfast.batch.explainer import BatchMethod, Recipe
from whyfast.batch.files import digest
from whyfast.batch.folder import claimed
from whyfast.batch.loading import load_model
from whyfast.batch.records import Direction
from whyfast.batch.source import Source, read_tables
from whyfast.batch.text import BadValue
from whyfast.errors import OutputError
from whyfast.job import running
from whyfast.options import whole
from whyfast.results.result import counted

# A crash loses a part: seconds of work where the model is read, minutes where it is called.
_READ_CELLS, _MOST_READ_ROWS, _CALLED_ROWS = 2**23, 2**18, 2**10
_PROBED_ROWS = 4096
"""A model that is no file is told from others by its predictions for so many rows."""


@dataclass(frozen=True, repr=False)
class BatchSummary:
    """What a batch job did.

    Attributes:
        path: The output folder.
        rows: The rows in it.
        parts: Its Parquet files.
        resumed_parts: Those of them that an earlier run had written.
        seconds: The time that this run took.
    """

    path: Path
    rows: int
    parts: int
    resumed_parts: int
    seconds: float

    def __repr__(self) -> str:
        """The summary as a sentence."""
        earlier = (
            f", {self.resumed_parts:,} of them from an earlier run" if self.resumed_parts else ""
        )
        return (
            f"Explained {counted(self.rows, 'row')} in {self.seconds:,.1f} s: "
            f"{counted(self.parts, 'part')} in {self.path}{earlier}."
        )


def explain_files(
    model: Any,
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    method: BatchMethod = "shapley",
    background: Any = None,
    keep: Sequence[str] = (),
    top: int | None = None,
    direction: Direction = "any",
    part_rows: int | None = None,
    scheduler: str | None = None,
    trust_pickle: bool = False,
    progress: bool | None = None,
    **options: Any,
) -> BatchSummary:
    """Explain every row of a file or folder, in bounded memory, into a Parquet data set.

    After a crash, the same call resumes and ends with the data of an unbroken run.

    Args:
        model: A model, the path of a saved one, or "module:attribute".
        data: A Parquet, Arrow or CSV file, or a folder of them.
        out: The output folder: new, empty, or this same job's.
        method: "shapley", "lime", "anchors" or "counterfactuals".
        background: A file, a folder, or a pandas, polars or pyarrow table. It is held in memory.
        keep: Columns to pass through as they are, such as an id.
        top: Write each row's strongest reasons in place of a column for each feature.
        direction: With `top`, "up" or "down" takes only reasons that raise or lower the output.
        part_rows: The rows in each file of the output.
        scheduler: The address of a Dask scheduler, whose workers then do the explaining.
        trust_pickle: Allow a model file that runs code when it is loaded.
        progress: Whether to show a bar. By default, after two seconds in a terminal or notebook.
        **options: The method's other arguments, such as `target`, `seed` and `threads`.
    """
    started, out = time.perf_counter(), Path(out)
    if Path(data).resolve() in (out.resolve(), *out.resolve().parents):
        raise OutputError(f"{out} lies within the data, {data}. Choose a folder outside it.")
    model, model_files = load_model(model, trust_pickle=trust_pickle)
    keep = [keep] if isinstance(keep, str) else list(keep)
    source, reference = read_tables(model, data, background, keep)
    recipe = Recipe(model, source.inputs, method, reference, top, direction, options)
    with ThreadPoolExecutor(1) as reader:
        contents = reader.submit(digest, [file.path for file in source.files])
        rows = source.survey()
        behaviour, width = _tried(recipe, source)
    usual = min(_READ_CELLS // width + 1, _MOST_READ_ROWS) if recipe.reads_model else _CALLED_ROWS
    size = usual if part_rows is None else whole("part_rows", part_rows)
    chosen = {name: value for name, value in options.items() if name != "threads"}
    recipe.facts["job"] = job = {
        "input": contents.result(),
        "model": _fingerprint(digest(model_files), behaviour),
        "background": _fingerprint(recipe.background),
        "options": _fingerprint(
            method, source.keep, top, direction, size, sorted(({"seed": 0} | chosen).items())
        ),
        "whyfast version": _core.__version__,
    }
    count = max(-(-rows // size), 1)
    with (
        claimed(out, job, count) as folder,
        running("Explaining", rows, threads=1, progress=progress) as bar,
    ):
        resumed = [number for number in range(count) if folder.has(number)]
        bar.advance(len(resumed) * size)

        def store(number: int, content: Any) -> None:
            folder.write(number, content)
            bar.advance(size)

        every = source.parts(size) if len(resumed) < count else ()
        parts = (part for part in every if not folder.has(part.number))
        try:
            if scheduler is None:
                run_here(recipe, parts, store)
            else:
                run_on_dask(recipe, parts, store, scheduler)
        except BadPart as error:
            number, cell = error.args
            raise source.blame(cell, number * size) from error.__cause__
    return BatchSummary(out, rows, count, len(resumed), time.perf_counter() - started)


def _tried(recipe: Recipe, source: Source) -> tuple[Any, int]:
    """The predictions for the first rows, and the cells that a row takes on its way through.

    This shows a bad model or option before anything is written.
    """
    _, kept, head = next(source.parts(_PROBED_ROWS))
    try:
        predictions = recipe.predictions(head).astype(np.float32)
        return predictions, max(recipe(kept[:1], head[:1]).num_columns, head.num_columns)
    except BadValue as bad:
        raise source.blame(bad, 0) from bad.__cause__


def _fingerprint(*facts: Any) -> str:
    """A hash of plain values and arrays."""

    def plain(value: Any) -> Any:
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        if isinstance(value, pa.Table):
            return pd.util.hash_pandas_object(value.to_pandas(), index=False).tolist()
        return np.asarray(value).tolist() if hasattr(value, "__array__") else repr(value)

    return hashlib.sha256(json.dumps(facts, default=plain).encode()).hexdigest()
