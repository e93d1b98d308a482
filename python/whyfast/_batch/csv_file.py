"""Streaming a CSV file through Arrow, with every cell as text.

Unless options say otherwise, the header is the early line that names most of the model's columns,
which also gives the delimiter and the number of title rows.
"""

import csv
import io
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from whyfast._base.validation import check_choice, check_int, format_list
from whyfast._conversion.names import normalised_name, present_names
from whyfast._conversion.parsing import has_decimal_mark
from whyfast._conversion.raw import NumberFormat, RawColumn
from whyfast.errors import InputError

_DELIMITERS = ",;\t|"
_HEADER_LINES = 100
_TOTAL = re.compile(rb"\s*((grand |sub)?totals?|sum)\s*:?\s*", re.IGNORECASE)


@dataclass(frozen=True)
class CsvOptions:
    """The CSV dialect. An option that is None is inferred for each file, or the file is refused."""

    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    skip_rows: int | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        if self.delimiter is not None and not re.fullmatch(r"[\0-\t -!#-~]", self.delimiter):
            raise InputError(f"delimiter must be one ASCII character, not {self.delimiter!r}.")
        if self.decimal is not None:
            check_choice("decimal", self.decimal, (".", ","))
        if self.thousands is not None:
            marks = [mark for mark in ",. '" if mark != self.decimal]
            check_choice("thousands", self.thousands, marks)
        if self.skip_rows is not None:
            check_int("skip_rows", self.skip_rows, 0, 2**31 - 1)
        try:
            "a".encode(self.encoding)
        except LookupError:
            raise InputError(
                f"There is no encoding {self.encoding!r}. Try cp1252 or utf-16."
            ) from None


class CsvFile:
    """A text file with a header that has some of the `wanted` names, if any are known.

    A line of delimiters alone is a row of missing values, as pandas writes one. It is a
    spreadsheet's empty row instead if it lacks the id that every other row has in a `keep` column,
    or if several end a file that has no other.

    Attributes:
        number_format: How it writes numbers, as far as the options and the delimiter say.
        empty_lines: The lines of delimiters alone that the last full pass skipped.
    """

    rows: int | None = None

    def __init__(
        self,
        path: Path,
        codec: str | None,
        wanted: Sequence[str],
        keep: Sequence[str],
        options: CsvOptions,
    ) -> None:
        self._path, self._codec, self._options = path, codec, options
        self._skipped, self._delimiter, self.header = self._find_header(wanted)
        kept = {normalised_name(name) for name in present_names(keep, self.header)}
        self._kept = [i for i, name in enumerate(self.header) if normalised_name(name) in kept]
        implied = {None: None, ".": ",", ",": "."}.get(options.thousands)
        self._decimal = options.decimal or implied
        self.number_format = NumberFormat(self._decimal, options.thousands)
        self.empty_lines = 0

    def infer_decimal_mark(self, numeric: Sequence[RawColumn]) -> None:
        """Infer the decimal mark from some cells of the model's numeric columns."""
        if self._decimal is None:
            # Between commas, a comma in one number says little about "45,000" in another.
            marks = {"."} if self._delimiter == "," else set()
            for mark in {".", ","} - marks:
                if any(has_decimal_mark(raw.values[:10_000], mark) for raw in numeric):
                    marks.add(mark)
            decimal = marks.pop() if len(marks) == 1 else None
            self.number_format = self.number_format._replace(decimal=decimal)

    def batches(self, positions: Sequence[int], size: int) -> Iterator[tuple[int, list[RawColumn]]]:
        """Yield at least one batch of about `size` rows: its length, and the chosen columns."""
        size = size * max(len(positions), 1) // len(self.header) + 1
        for table in self._without_empty_lines(self._tables(size)):
            # Only the chosen columns need to be valid text.
            columns = (table[i].combine_chunks().cast(pa.string()) for i in positions)
            yield len(table), [RawColumn(cells, self.number_format) for cells in columns]

    def _without_empty_lines(self, tables: Iterator[Any]) -> Iterator[Any]:
        """Drop a spreadsheet's empty rows. Empty lines wait until what follows is known."""
        pending, skipped, has_empty_rows, has_ids, last = None, 0, False, None, None
        for table in tables:
            table = table if pending is None else pa.concat_tables([pending, table])
            is_filled = np.ones(len(table), bool)
            if all(column.null_count for column in table.itercolumns()):
                is_filled = np.any([column.is_valid() for column in table.columns], axis=0)
            if has_ids is None and (filled := int(is_filled.sum())):
                has_ids = any(len(table) - table[i].null_count == filled for i in self._kept)
            if has_ids and not is_filled.all():
                skipped += int((~is_filled).sum())
                table, is_filled = table.filter(is_filled), is_filled[is_filled]
            end = int(np.flatnonzero(is_filled).max(initial=-1)) + 1
            has_empty_rows |= not is_filled[:end].all()
            pending, last = table[end:], table[:end] if end else last
            if end:
                yield last
        assert pending is not None
        if last is not None:
            self._refuse_totals(last)
        is_padding = len(pending) > 1 and not has_empty_rows and last is not None
        self.empty_lines = skipped + len(pending) * is_padding
        if last is None or (len(pending) and not is_padding):
            yield pending

    def _refuse_totals(self, table: Any) -> None:
        column = next(cells for cells in table.itercolumns() if cells[-1].is_valid)
        label = column[-1].as_py()
        is_unique = len(table) > 1 and pc.index(column, label).as_py() == len(table) - 1
        if _TOTAL.fullmatch(label) and is_unique:
            raise InputError(
                f"{self._path} ends in a line of totals, {label.decode().strip()!r}, which would "
                "be explained as a row. Remove it."
            )

    def _tables(self, size: int) -> Iterator[Any]:
        """Yield the data lines as bytes, in tables of at least `size` rows but for the last."""
        pending, count, last = [], 0, None
        invalid_rows: list[Any] = []
        try:
            with self._reader(invalid_rows) as reader:
                for batch in filter(len, reader):
                    pending.append(batch[1:] if last is None else batch)
                    count += len(pending[-1])
                    last = batch.column(batch.num_columns - 1)[-1].as_py() or b""
                    if count >= size:
                        yield pa.Table.from_batches(pending)
                        pending, count = [], 0
                self._refuse_open_quote(last or b"")
                yield pa.Table.from_batches(pending, reader.schema)
        except pa.ArrowInvalid:
            if not invalid_rows:
                raise
            raise self._invalid_row_error(invalid_rows[0]) from None

    def _refuse_open_quote(self, last_cell: bytes) -> None:
        """Arrow lets the end of the file close a quote, which would hide the rows after it."""
        n_delimiters = last_cell.count(self._delimiter.encode())
        if re.search(rb"[\r\n]", last_cell) and n_delimiters >= len(self.header) - 1:
            with self._text() as file:
                end = deque(filter(str.strip, file), 1)[0].rstrip()
            # Quotes in pairs are text, and an odd one closes the cell.
            if (len(end) - len(end.rstrip('"'))) % 2 == 0:
                start = last_cell[:80].decode(errors="replace")
                raise InputError(f"{self._path} has a quote that is never closed: {start!r}")

    def _invalid_row_error(self, row: Any) -> InputError:
        # Arrow's own number leaves out blank lines and line breaks within cells.
        with self._text() as file:
            lines = enumerate((line.rstrip("\r\n") for line in file), 1)
            number = next((i for i, line in lines if line == row.text), row.number)
        return InputError(
            f"{self._path}, line {number}: {row.actual_columns} cells under a header of "
            f"{len(self.header)}, with the delimiter {self._delimiter!r}: {row.text[:200]!r}"
        )

    def _text(self) -> io.TextIOWrapper:
        stream = pa.input_stream(self._path, compression=self._codec)
        return io.TextIOWrapper(stream, self._options.encoding, "replace", newline="")

    def _reader(self, invalid_rows: list[Any]) -> Any:
        def on_invalid_row(row: Any) -> str:
            if not row.text.strip(f" {_DELIMITERS}"):
                return "skip"
            invalid_rows.append(row)
            return "error"

        # The header is read as a row, since its names may repeat.
        names = [*map(str, range(len(self.header)))]
        return pyarrow.csv.open_csv(
            pa.input_stream(self._path, compression=self._codec),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=max(2**21, 64 * len(names)),
                skip_rows=self._skipped,
                column_names=names,
                encoding=self._options.encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._delimiter,
                newlines_in_values=True,
                # In a file of one column, a blank line is a missing value.
                ignore_empty_lines=len(names) > 1,
                invalid_row_handler=on_invalid_row,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.binary()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )

    def _find_header(self, wanted: Sequence[str]) -> tuple[int, str, list[str]]:
        """Return the number of lines above the header, its delimiter and its cells."""
        options, skipped = self._options, self._options.skip_rows or 0
        with self._text() as file:
            lines = [x.lstrip("\ufeff") for x in islice(file, skipped, skipped + _HEADER_LINES)]
        if not (start := "".join(lines).strip()[:200]):
            raise InputError(f"{self._path} is empty.")
        names, best, header = set(map(normalised_name, wanted)), 0, None
        starts = range(len(lines) if options.skip_rows is None else 1)
        for i, delimiter in product(starts, options.delimiter or _DELIMITERS):
            cells = next(_split_rows(lines[i:], delimiter), [])
            n_named = len(names & set(map(normalised_name, cells)))
            # Without names to look for, it is the first of the widest lines that are mostly filled.
            is_filled = 2 * sum(map(bool, cells)) > len(cells) or (any(cells) and all(cells[1:]))
            score = n_named if names else len(cells) * is_filled
            if score > best:
                best, header = score, (i, delimiter, cells)
            if names and n_named == len(names):
                break
        is_certain = bool(names) or options.skip_rows is not None
        is_text = header is not None and "\0" not in lines[header[0]]
        if header and is_text and (is_certain or _is_header(lines[header[0] :], header[1])):
            return skipped + header[0], header[1], header[2]
        needed = f"a header with {format_list(wanted)}" if wanted else "a header (see --skip-rows)"
        if "\0" in start or "\ufffd" in start:
            raise UnicodeError(start)
        raise InputError(f"{self._path} needs {needed}. It begins: {start!r}")


def _split_rows(lines: list[str], delimiter: str) -> Iterator[list[str]]:
    try:
        yield from csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    except csv.Error:
        # With a wrong delimiter, a wide row is one cell, and over the reader's limit.
        return


def _is_header(lines: list[str], delimiter: str) -> bool:
    """Whether the first line differs from a row: it has no numbers, or not where the next has."""
    first, *others = islice(_split_rows(lines, delimiter), 2)
    if not all(first[1:]):
        return False
    # pandas numbers the columns of an array.
    if any(first[i:] == [*map(str, range(len(first) - i))] for i in (0, 1)[: len(first)]):
        return True
    is_numeric = [
        [bool(re.fullmatch(r"\s*[-+]?[\d.,]+\s*", x)) for x in row] for row in (first, *others)
    ]
    return not any(is_numeric[0]) or (not all(is_numeric[0]) and is_numeric[0] != is_numeric[-1])
