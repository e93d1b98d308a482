"""The rows of a job: matched to the model's columns, typed, and cut into parts of one size."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from whyfast.batch.files import READ_ERRORS, File, opened, unreadable
from whyfast.batch.inputs import Inputs, as_arrow, feature_names, fitted_names, matched
from whyfast.batch.text import BadValue
from whyfast.errors import InputError

_BATCH_CELLS = 2**20

_HELD_CELLS = 2**22
"""A job passes over its rows three times, so files of up to so many cells in all are read once."""


class Part(NamedTuple):
    """Consecutive rows: their number among the parts, the kept columns and the model's."""

    number: int
    kept: Any
    features: Any


class Source:
    """A file or a folder, as a model reads it.

    Args:
        path: The file or the folder.
        model: The model.
        keep: Columns to pass through as they are.
        names: The model's columns, if it does not know them. By default, all that are not kept.
        inputs: The types of another source of the same job, which this one must follow.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        model: Any,
        keep: Sequence[str] = (),
        *,
        names: Sequence[str] | None = None,
        inputs: Inputs | None = None,
    ) -> None:
        names = inputs.names if inputs else fitted_names(model) or names
        files = opened(Path(path), [*(names or ()), *keep])
        # A file without rows may not know its types: pandas 2 writes its text as nulls.
        self.files = [file for file in files if file.rows != 0] or files[:1]
        first = self.files[0]
        self.keep = list(keep)
        self._names = list(names or feature_names(first.header, keep))
        if not self._names:
            raise InputError(f"{first.path} has no columns besides those that are kept.")
        self._held: dict[Path, list[tuple[Any, ...]]] = {}
        self._room = _HELD_CELLS
        self._head = kept, features = next(self._batches(first))
        self._kept_types = [cells.type for cells in kept]
        sample = pa.table(features, names=self._names)
        self.inputs = inputs or Inputs(model, self._names, sample, first.spelling)

    def survey(self) -> int:
        """Count the rows, and convert any that might not, so that a bad one stops the job early."""
        return sum(self._sizes)

    def parts(self, size: int) -> Iterator[Part]:
        """All rows in parts of `size`, and the rest; at least one part."""
        number, held = 0, None
        for file in self.files:
            for tables in self._typed(file):
                held = (
                    tables
                    if held is None
                    else tuple(map(pa.concat_tables, zip(held, tables, strict=True)))
                )
                while len(held[1]) >= size:
                    yield Part(number, held[0][:size], held[1][:size])
                    number, held = number + 1, (held[0][size:], held[1][size:])
        if held is not None and (len(held[1]) or not number):
            yield Part(number, *held)

    def whole(self) -> Part:
        """All rows at once."""
        return next(self.parts(2**62))

    def blame(self, bad: BadValue, first: int) -> InputError:
        """The error for a bad value among the rows from number `first` on."""
        row = first + bad.row
        for file, size in zip(self.files, self._sizes, strict=True):
            if row < size:
                return bad.at(str(file.path), row)
            row -= size
        raise AssertionError("the row lies in a file")

    @cached_property
    def _sizes(self) -> list[int]:
        return [self._surveyed(file) for file in self.files]

    def _surveyed(self, file: File) -> int:
        if file.rows is not None:
            kept, features = self._head if file is self.files[0] else next(self._batches(file))
            same_types = [cells.type for cells in kept] == self._kept_types
            if same_types and self.inputs.always_takes(features):
                return file.rows
        return sum(len(features) for _, features in self._typed(file))

    def _batches(self, file: File) -> Iterator[tuple[list[Any], list[Any]]]:
        """A file's kept columns and the model's, as they are stored, a run of rows at a time."""
        kept = matched(self.keep, file.header, str(file.path))
        features = matched(self._names, file.header, str(file.path))
        try:
            for columns in file.batches(kept + features, _BATCH_CELLS):
                yield columns[: len(kept)], columns[len(kept) :]
        except READ_ERRORS as error:
            raise unreadable(file.path, error) from error

    def _typed(self, file: File) -> Iterator[tuple[Any, ...]]:
        """The same as two tables in the job's types."""
        if file.path in self._held:
            yield from self._held[file.path]
            return
        runs: list[tuple[Any, ...]] = []
        cells = 0
        for kept, features in self._converted(file):
            cells += len(features) * (kept.num_columns + features.num_columns)
            runs = [*runs, (kept, features)] if cells <= self._room else []
            yield kept, features
        if runs:
            self._held[file.path], self._room = runs, self._room - cells

    def _converted(self, file: File) -> Iterator[tuple[Any, ...]]:
        first = 0
        for kept, features in self._batches(file):
            for name, cells, dtype in zip(self.keep, kept, self._kept_types, strict=True):
                if cells.type != dtype:
                    raise InputError(
                        f"{name!r} is {cells.type} in {file.path}, but {dtype} before it."
                    )
            try:
                typed = self.inputs.typed(features, file.spelling)
            except BadValue as bad:
                raise bad.at(str(file.path), first + bad.row) from None
            yield pa.table(kept, names=self.keep), pa.table(typed, names=self._names)
            first += len(features[0])


def read_tables(
    model: Any, data: str | os.PathLike[str], background: Any, keep: Sequence[str]
) -> tuple[Source, Any]:
    """The data as a source, and a background file or table as an Arrow table of the same types.

    For a model without column names, the background's columns are the features.
    """
    if background is None:
        return Source(data, model, keep), None
    if not isinstance(background, str | os.PathLike):
        table = as_arrow(background)
        return Source(data, model, keep, names=feature_names(table.column_names, keep)), table
    names = fitted_names(model) or feature_names(opened(Path(background), ())[0].header, keep)
    source = Source(data, model, keep, names=names)
    return source, Source(background, model, inputs=source.inputs).whole().features
