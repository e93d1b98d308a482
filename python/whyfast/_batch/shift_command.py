"""The command `whyfast shift`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from whyfast._base.atomic import atomic_write
from whyfast._batch.commands import check_output, load_mean, parse_targets, pop_csv_options, save
from whyfast._batch.inputs import InputNotes, open_data, read_inputs
from whyfast._batch.shift import Period, shift_files
from whyfast._batch.source import Source
from whyfast._methods.shift.api import read_comparison, read_effort
from whyfast._methods.shift.decisions import ChangedRows, format_changes
from whyfast.errors import InputError, OutputError

_CHANGE_COLUMNS = ("row", "before", "after")


def shift(
    model: Sequence[str],
    data: Path,
    trust_pickle: bool,
    *,
    reference: Path | None = None,
    reference_model: Sequence[str] = (),
    keep: Sequence[str] = (),
    changed: Path | None = None,
    out: Path | None = None,
    overwrite: bool = False,
    threads: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> str:
    """Compare two files, or two models on one, and return the text to print."""
    check_output(out, (".parquet", ".png"), overwrite)
    check_output(changed, (".parquet",), overwrite, "--changed")
    _check_files([out, changed], [data, reference])
    if changed is not None and not reference_model:
        raise InputError("--changed compares two models' decisions. Pass --reference-model too.")
    if clashing := [name for name in keep if name in _CHANGE_COLUMNS]:
        raise InputError(f"The kept column {clashing[0]!r} has the name of an output column.")
    csv_options = pop_csv_options(options)
    effort = read_effort(**{x: options.pop(x) for x in ("method", "seed") if x in options})
    by_row: dict[str, Any] = {
        x: options.pop(x) for x in ("y", "sample_weight", "offset") if x in options
    }
    models = [
        load_mean(names, trust_pickle).model for names in filter(None, (model, reference_model))
    ]
    comparison = read_comparison(
        models,
        has_reference=reference is not None,
        has_outcomes="y" in by_row,
        **parse_targets(models[0], options),
    )
    # As a list, the two models name the columns that either reads.
    reader = models if len(models) > 1 else models[0]
    sources = [open_data(reader, data, keep, csv_options)]
    _, schema, _, notes = read_inputs(reader, sources[0], None, csv_options, by_row)
    lines = notes.lines()
    if reference is not None:
        sources.append(Source(reference, schema.names, (), csv_options))
        sources[1].infer_decimal_marks(schema)
        schema = replace(schema, columns=sources[1].scan(schema).columns)
        lines += [f"Reference: {line}" for line in InputNotes.of(sources[1]).lines()]
    offset = by_row["offset"] if isinstance(by_row.get("offset"), Real) else None
    periods = [Period(source, schema, offset, effort.seed) for source in sources]
    with _open_changes(changed) as changes:
        result = shift_files(
            comparison, periods, effort, changes.add, threads=threads, progress=progress
        )
    if changes.has_decisions:
        lines.insert(0, format_changes(changes.count, changes.share))
    return "\n".join([save(result, out), *lines, *[f"Wrote {changed}."] * (changed is not None)])


class _Changes:
    """Counts the rows whose decision changed, and writes them to a file if there is one."""

    def __init__(self, file: Any, closing: ExitStack) -> None:
        self.count, self.share, self.has_decisions = 0, 0.0, False
        self._file, self._closing = file, closing
        self._writer: Any = None

    def add(self, changed: ChangedRows, first: int, kept: Any) -> None:
        self.count, self.share = self.count + len(changed), self.share + changed.share
        self.has_decisions = True
        if self._file is None:
            return
        decisions = (pa.array([*map(str, x)], pa.string()) for x in (changed.before, changed.after))
        columns = [column.take(changed.rows) for column in kept.columns]
        table = pa.table(
            [*columns, pa.array(first + changed.rows), *decisions],
            names=[*kept.column_names, *_CHANGE_COLUMNS],
        )
        if self._writer is None:
            self._writer = self._closing.enter_context(pq.ParquetWriter(self._file, table.schema))
        self._writer.write_table(table)


@contextmanager
def _open_changes(path: Path | None) -> Iterator[_Changes]:
    with ExitStack() as closing:
        changes = _Changes(path and closing.enter_context(atomic_write(path)), closing)
        yield changes
        if path is not None and not changes.has_decisions:
            raise InputError("The models predict no classes, so --changed needs --threshold.")


def _check_files(outputs: Sequence[Path | None], inputs: Sequence[Path | None]) -> None:
    """Refuse an output that would replace, or lie within, an input or the other output."""
    taken = [path.resolve() for path in inputs if path is not None]
    for path in (path.resolve() for path in outputs if path is not None):
        if any(other in (path, *path.parents) for other in taken):
            raise OutputError(f"{path} is, or lies within, another file of this command.")
        taken.append(path)
