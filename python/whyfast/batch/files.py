"""Parquet, Arrow and CSV files, each streamed as Arrow batches of chosen columns."""

import glob
import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from whyfast.batch.inputs import loosely
from whyfast.batch.text import Spelling
from whyfast.errors import InputError
from whyfast.options import listed

_BATCH_CELLS = 2**20
_MOST_TITLE_ROWS = 10
_ARROW = (".arrow", ".feather", ".ipc", ".arrows")
_PARQUET = (".parquet", ".pq", ".parq")
_CSV = (".csv", ".tsv", ".txt", ".gz", ".zst")

READ_ERRORS = (duckdb.Error, pa.ArrowInvalid, UnicodeError)


class File(Protocol):
    """One file of rows."""

    path: Path
    header: list[str]
    spelling: Spelling
    rows: int | None
    """Their number, if the file states it."""

    def batches(self, positions: Sequence[int]) -> Iterator[list[Any]]:
        """The columns at these positions, a run of rows at a time; at least one run."""


def opened(path: Path, wanted: Sequence[str]) -> list[File]:
    """A file, or a folder's files in the order of their names. `wanted` helps to find a header."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    paths = [path]
    if path.is_dir():
        found = (
            file
            for file in sorted(path.rglob("*"))
            if file.suffix.lower() in _PARQUET + _ARROW + _CSV[:2]
        )
        paths = [
            f
            for f in found
            if f.is_file() and not any(p[0] in "._" for p in f.relative_to(path).parts)
        ]
        if not paths:
            raise InputError(f"{path} holds no Parquet, Arrow or CSV file.")
    return [_opened(file, path, wanted) for file in paths]


def digest(paths: Sequence[Path]) -> str:
    """A hash of the files' contents."""
    whole = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()


def unreadable(path: Path, error: Exception) -> InputError:
    """The error for a file that its reader gave up on."""
    reason = " ".join(str(error).partition("Possible ")[0].split())
    return InputError(f"{path} cannot be read: {reason:.500}")


def _opened(path: Path, root: Path, wanted: Sequence[str]) -> File:
    suffix = path.suffix.lower()
    if suffix not in _PARQUET + _ARROW + _CSV:
        raise InputError(f"{path} must be a .parquet, .arrow or .csv file, or a folder of them.")
    folders = (part.partition("=") for part in path.relative_to(root).parts[:-1])
    partition = {unquote(key): unquote(value) for key, mark, value in folders if mark}
    try:
        return _Csv(path, wanted) if suffix in _CSV else _Columnar(path, partition)
    except READ_ERRORS as error:
        raise unreadable(path, error) from error


class _Columnar:
    """A Parquet or Arrow file, with the columns that its `key=value` folders stand for."""

    spelling = Spelling()

    def __init__(self, path: Path, partition: dict[str, str]) -> None:
        self.path = path
        self._is_parquet = path.suffix.lower() in _PARQUET
        self._schema = pq.read_schema(path) if self._is_parquet else self._arrow().schema
        self.rows = pq.read_metadata(path).num_rows if self._is_parquet else None
        self._partition = {
            key: None if value == "__HIVE_DEFAULT_PARTITION__" else value
            for key, value in partition.items()
            if key not in self._schema.names
        }
        self.header = self._schema.names + list(self._partition)

    def batches(self, positions: Sequence[int]) -> Iterator[list[Any]]:
        names = [self.header[at] for at in positions]
        stored = [name for name in dict.fromkeys(names) if name not in self._partition]
        size = max(_BATCH_CELLS // len(names), 1)
        is_empty = True
        for batch in self._stored(stored, size):
            for first in range(0, len(batch), size):
                is_empty = False
                yield self._columns(batch.slice(first, size), names)
        if is_empty:
            yield self._columns(self._schema.empty_table(), names)

    def _columns(self, batch: Any, names: list[str]) -> list[Any]:
        return [
            pa.repeat(pa.scalar(self._partition[name], pa.string()), len(batch))
            if name in self._partition
            else batch[name]
            for name in names
        ]

    def _stored(self, names: list[str], size: int) -> Iterator[Any]:
        if self._is_parquet:
            with pq.ParquetFile(self.path, buffer_size=2**20, pre_buffer=False) as file:
                yield from file.iter_batches(size, columns=names, use_threads=False)
        elif isinstance(reader := self._arrow(), pa.RecordBatchStreamReader):
            yield from reader
        else:
            yield from map(reader.get_batch, range(reader.num_record_batches))

    def _arrow(self) -> Any:
        source = pa.OSFile(str(self.path))
        is_file = source.read(6) == b"ARROW1"
        source.seek(0)
        return pa.ipc.open_file(source) if is_file else pa.ipc.open_stream(source)


class _Csv:
    """A text file. DuckDB finds its separator, quotes and title rows; all cells stay text."""

    rows: int | None = None

    def __init__(self, path: Path, wanted: Sequence[str]) -> None:
        self.path = path
        # DuckDB's own guess at the title rows comes first. Where it misses the header, reading
        # from each of the first lines either finds it, or names the line that is broken.
        self._skip: int | None = None
        head, found = self._head(wanted)
        for skip in range(_MOST_TITLE_ROWS) if found is None else ():
            self._skip = skip
            with suppress(duckdb.Error):
                head, found = self._head(wanted)
            if found is not None:
                break
        if found is None:
            self._skip = None
            raise self._without_header(wanted)
        self._header_row = found
        self.header = [cell or "" for cell in head[found : found + 1].to_pylist()[0].values()]
        # A comma before three digits could as well group thousands.
        decimal = r"^\s*[-+]?(0,\d+|\d+,(\d{1,2}|\d{4,})|\d+,\d+[eE][-+]?\d+)\s*$"
        commas = (
            pc.any(pc.match_substring_regex(cells, decimal)).as_py() for cells in head.columns
        )
        self.spelling = Spelling(all_text=True, decimal_comma=any(commas))

    def batches(self, positions: Sequence[int]) -> Iterator[list[Any]]:
        relation = self._read()
        reader = relation.to_arrow_reader(
            max(_BATCH_CELLS // len(self.header), _MOST_TITLE_ROWS + 1)
        )
        for number, batch in enumerate(reader):
            rows = batch[self._header_row + 1 :] if number == 0 else batch
            if all(cells.null_count for cells in rows.columns):
                # A spreadsheet writes an empty row as separators alone.
                filled = np.any([cells.is_valid() for cells in rows.columns], axis=0)
                rows = rows.filter(filled)
            yield [rows.column(at) for at in positions]

    def _head(self, wanted: Sequence[str]) -> tuple[Any, int | None]:
        """The first rows, and which is the header: a padded title looks like one."""
        head = self._read().limit(10_000).to_arrow_table()
        rows = (
            [cell or "" for cell in row.values()] for row in head[:_MOST_TITLE_ROWS].to_pylist()
        )
        return head, next((at for at, row in enumerate(rows) if _is_header(row, wanted)), None)

    def _without_header(self, wanted: Sequence[str]) -> InputError:
        with self.path.open("rb") as file:
            start = file.read(200).decode(errors="replace").strip()
        if not start:
            return InputError(f"{self.path} is empty.")
        header = f"a header with {listed(wanted)}" if wanted else "a header"
        return InputError(
            f"{self.path} needs {header}, and then lines that all have as many cells as it has. "
            f"It begins: {start!r}"
        )

    def _read(self) -> Any:
        # The header is read as a row, since DuckDB would rename columns that differ only in case.
        connection = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
        connection.execute("SET enable_progress_bar = false")
        pattern = glob.escape(str(self.path.absolute()))
        return connection.read_csv(
            pattern, header=False, all_varchar=True, hive_partitioning=False, skiprows=self._skip
        )


def _is_header(row: list[str], wanted: Sequence[str]) -> bool:
    """Whether a row names a wanted column or, if none is known, is full and holds no amounts."""
    if wanted:
        return not set(map(loosely, wanted)).isdisjoint(map(loosely, row))
    # pandas numbers the columns of an array.
    is_numbered = any(row[at:] == [*map(str, range(len(row) - at))] for at in (0, 1)[: len(row)])
    has_amount = any(re.fullmatch(r"\s*[-+]?[\d.,]+\s*", cell) for cell in row)
    return all(row[1:]) and any(row) and (is_numbered or not has_amount)
