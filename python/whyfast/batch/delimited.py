"""A CSV file, streamed by Arrow with every cell as text.

The header is the early line that names most of the model's columns, which also settles the
separator and the title rows.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from whyfast.batch.inputs import loosely
from whyfast.batch.text import Spelling
from whyfast.errors import InputError
from whyfast.options import listed

_SEPARATORS = ",;\t|"
_HEADER_LINES, _SPELLING_ROWS = 100, 10_000

# A comma before three digits could as well group thousands.
_DECIMAL_COMMA = r"^\s*[-+]?(0,\d+|\d+,(\d{1,2}|\d{4,})|\d+,\d+[eE][-+]?\d+)\s*$"


class Delimited:
    """A text file with a header that has some of the `wanted` names, if any are known."""

    rows: int | None = None

    def __init__(self, path: Path, wanted: Sequence[str]) -> None:
        self.path = path
        self._skipped, self._separator, self.header = _header(path, wanted)
        head = next(self._tables(1))[:_SPELLING_ROWS]
        cells = pa.chunked_array([own for column in head for own in column.chunks], pa.string())
        has_commas = pc.any(pc.match_substring_regex(cells, _DECIMAL_COMMA)).as_py()
        self.spelling = Spelling(all_text=True, decimal_comma=bool(has_commas))

    def batches(self, positions: Sequence[int], cells: int) -> Iterator[list[Any]]:
        """The columns at these positions, about so many cells at a time; at least one run."""
        for table in self._tables(cells // len(self.header) + 1):
            rows = table
            if all(column.null_count for column in table.columns):
                # A spreadsheet writes an empty row as separators alone.
                rows = table.filter(np.any([own.is_valid() for own in table.columns], axis=0))
            yield rows.select(positions).combine_chunks().columns

    def _tables(self, size: int) -> Iterator[Any]:
        """The rows under the header, in runs of at least `size` but for the last."""
        held, count, last = [], 0, None
        with self._reader() as reader:
            for batch in filter(len, reader):
                held.append(batch[1:] if last is None else batch)
                count, last = count + len(held[-1]), batch.columns[-1][-1].as_py() or ""
                if count >= size:
                    yield pa.Table.from_batches(held)
                    held, count = [], 0
            # Arrow lets the end of the file close a quote, which would hide the rows after it.
            if last and last[-1] in "\r\n" and last.count(self._separator) >= len(self.header) - 1:
                raise InputError(f"{self.path} has a quote that is never closed: {last[:80]!r}")
            yield pa.Table.from_batches(held, reader.schema)

    def _reader(self) -> Any:
        # The header is read as a row, since its names may repeat.
        names = [*map(str, range(len(self.header)))]
        return pyarrow.csv.open_csv(
            self.path,
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=max(2**21, 64 * len(names)),
                skip_rows=self._skipped,
                column_names=names,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._separator,
                newlines_in_values=True,
                # Kept, so that the number of a broken row is that of its line.
                ignore_empty_lines=False,
                invalid_row_handler=lambda row: "error" if row.text.strip(" ,;\t|") else "skip",
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )


def _header(path: Path, wanted: Sequence[str]) -> tuple[int, str, list[str]]:
    """The number of lines above the header, its separator and its cells."""
    with io.TextIOWrapper(pa.input_stream(path), "utf-8-sig", newline="") as file:
        lines = list(islice(file, _HEADER_LINES))
    if not (start := "".join(lines).strip()[:200]):
        raise InputError(f"{path} is empty.")
    names, best, found = set(map(loosely, wanted)), 0, None
    for at in range(len(lines)):
        separator = max(_SEPARATORS, key=lambda own: len(_cells(lines[at : at + 1], own)))
        cells = _cells(lines[at:], separator)
        fit = len(names & set(map(loosely, cells))) if names else len(cells) * _are_names(cells)
        if fit > best:
            best, found = fit, (at, separator, cells)
        if names and best == len(names):
            break
    if found is None:
        header = f"a header with {listed(wanted)}" if wanted else "a header"
        raise InputError(f"{path} needs {header}. It begins: {start!r}")
    return found


def _cells(lines: list[str], separator: str) -> list[str]:
    """The cells of the row with which some lines begin."""
    try:
        return next(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error:
        # With a wrong separator, a wide row is one cell, and over the reader's limit.
        return []


def _are_names(cells: list[str]) -> bool:
    """Whether a row is full and holds no amounts."""
    # pandas numbers the columns of an array.
    is_numbered = any(
        cells[at:] == [*map(str, range(len(cells) - at))] for at in (0, 1)[: len(cells)]
    )
    has_amount = any(re.fullmatch(r"\s*[-+]?[\d.,]+\s*", cell) for cell in cells)
    return all(cells[1:]) and any(cells) and (is_numbered or not has_amount)
