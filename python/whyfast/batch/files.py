"""Parquet, Arrow and CSV files, each streamed as Arrow batches of chosen columns."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from whyfast.batch.delimited import Delimited
from whyfast.batch.text import Spelling
from whyfast.errors import InputError

_ARROW = (".arrow", ".feather", ".ipc", ".arrows")
_PARQUET = (".parquet", ".pq", ".parq")
_CSV = (".csv", ".tsv", ".txt", ".gz", ".zst")

READ_ERRORS = (pa.ArrowInvalid, UnicodeError, OSError)


class File(Protocol):
    """One file of rows."""

    path: Path
    header: list[str]
    spelling: Spelling
    rows: int | None
    """Their number, if the file states it."""

    def batches(self, positions: Sequence[int], cells: int) -> Iterator[list[Any]]:
        """The columns at these positions, about so many cells at a time; at least one run."""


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
    reason = " ".join(str(error).split())
    if isinstance(error, UnicodeError) or "invalid UTF8" in reason:
        reason = 'its text is not UTF-8. Save it again as such ("CSV UTF-8" in a spreadsheet).'
    return InputError(f"{path} cannot be read: {reason:.500}")


def _opened(path: Path, root: Path, wanted: Sequence[str]) -> File:
    suffix = path.suffix.lower()
    if suffix not in _PARQUET + _ARROW + _CSV:
        raise InputError(f"{path} must be a .parquet, .arrow or .csv file, or a folder of them.")
    folders = (part.partition("=") for part in path.relative_to(root).parts[:-1])
    partition = {unquote(key): unquote(value) for key, mark, value in folders if mark}
    try:
        return Delimited(path, wanted) if suffix in _CSV else _Columnar(path, partition)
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

    def batches(self, positions: Sequence[int], cells: int) -> Iterator[list[Any]]:
        names = [self.header[at] for at in positions]
        stored = [name for name in dict.fromkeys(names) if name not in self._partition]
        size = max(cells // len(names), 1)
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
