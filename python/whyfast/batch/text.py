"""Cells as the types that a model was fitted on, with the place of any that will not convert."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from whyfast.errors import InputError

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None")
"""What CSV files write for a missing value."""

_TRUTHS = {"true": "1", "false": "0"}


class BadValue(Exception):
    """A cell that cannot be used, by its position in a batch."""

    def __init__(self, row: int, column: str | None, reason: str) -> None:
        super().__init__(row, column, reason)
        self.row, self.column, self.reason = row, column, reason

    def at(self, where: str, row: int) -> InputError:
        """The error that users get, for the row at this position of a file or table."""
        column = f", column {self.column!r}" if self.column else ""
        return InputError(f"{where}, data row {row + 1}{column}: {self.reason}.")


class Spelling(NamedTuple):
    """How a file writes its cells."""

    all_text: bool = False
    decimal_comma: bool = False


def is_text(dtype: Any) -> bool:
    """Whether an Arrow type holds strings."""
    return dtype in (pa.string(), pa.large_string(), pa.string_view())


def converted(cells: Any, name: str, dtype: Any, levels: Sequence[Any], spelling: Spelling) -> Any:
    """A column in another type, losing nothing."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if cells.type == dtype and not spelling.all_text:
        return cells

    def convert(part: Any) -> Any:
        if is_text(part.type) and not is_text(dtype):
            return _numbers(part, dtype, spelling)
        return (
            _labels(part, levels)
            if spelling.all_text
            else part.cast(dtype, safe=not _rounds(part.type, dtype))
        )

    try:
        return convert(cells)
    except pa.ArrowException:
        row = first_failing(len(cells), lambda start, stop: convert(cells[start:stop]))
        wanted = "a whole number" if pa.types.is_integer(dtype) else "a number"
        wanted = (
            wanted
            if pa.types.is_integer(dtype) or pa.types.is_floating(dtype)
            else f"of type {dtype}"
        )
        raise BadValue(row, name, f"{cells[row].as_py()!r} is not {wanted}") from None


def looks_numeric(cells: Any, spelling: Spelling) -> bool:
    """Whether most of a text column's cells are numbers, and none a code with leading zeros."""
    cells = _normalised(cells, spelling).drop_null()
    numbers = pc.match_substring_regex(cells, r"^[-+]?(\d+\.?\d*|\.\d+|inf)(e[-+]?\d+)?$")
    is_code = pc.any(pc.match_substring_regex(cells, r"^0\d")).as_py()
    return not is_code and 2 * (pc.sum(numbers).as_py() or 0) >= len(cells)


def first_failing(count: int, attempt: Callable[[int, int], Any]) -> int:
    """The first of `count` rows for which `attempt(start, stop)` raises, given that one does."""
    start, stop = 0, count
    while stop - start > 1:
        middle = (start + stop) // 2
        try:
            attempt(start, middle)
            start = middle
        except Exception:
            stop = middle
    return start


def _rounds(source: Any, target: Any) -> bool:
    """Whether a cast is to the float that the model would make of the value anyway."""
    return bool(pa.types.is_floating(target) and not is_text(source))


def _numbers(cells: Any, dtype: Any, spelling: Spelling) -> Any:
    if not spelling.decimal_comma:
        try:
            # Arrow writes a message for each cell that fails, so a column of words is slow to try.
            cells[:64].cast(dtype)
            return cells.cast(dtype)
        except pa.ArrowInvalid:
            pass
    return _normalised(cells, spelling).cast(pa.float64()).cast(dtype)


def _normalised(cells: Any, spelling: Spelling) -> Any:
    """Text as Arrow reads numbers: trimmed, null where missing, and with a decimal point."""
    cells = pc.utf8_lower(_labels(pc.utf8_trim_whitespace(cells), ()))
    for word, digit in _TRUTHS.items():
        cells = pc.if_else(pc.equal(cells, word), digit, cells)
    if spelling.decimal_comma:
        # Beside decimal commas a point may group thousands, so it is made unreadable.
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    return cells


def _labels(cells: Any, levels: Sequence[Any]) -> Any:
    """Text with nulls for missing values, and each known level as the model spells it."""
    known = pa.array([level for level in levels if isinstance(level, str)], pa.string())
    if len(known) and not pc.all(is_known := pc.is_in(cells, known)).as_py():
        others = cells.filter(pc.invert(is_known)).unique()
        meant = known.take(pc.index_in(_bare(others), _bare(known)))
        cells = pc.coalesce(meant.take(pc.index_in(cells, others)), cells)
    markers = pa.array([marker for marker in MISSING if marker not in levels], pa.string())
    # With None in place of an array of nulls, pyarrow 17 garbles a sliced column.
    nulls = pa.nulls(len(cells), cells.type)
    return pc.if_else(pc.is_in(cells, markers), nulls, cells).cast(pa.string())


def _bare(cells: Any) -> Any:
    """Text without what a reader would not see: padding, and how accents and spaces are encoded."""
    # Quotes stay in a cell when a space comes between them and the separator.
    return pc.utf8_trim(pc.utf8_normalize(cells, "NFKD"), ' \t"')
