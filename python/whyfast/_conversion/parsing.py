"""Parsing text as numbers, booleans and dates. Ambiguous cells are refused."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from whyfast._conversion.raw import BadValue, NumberFormat, first_failing_row

MISSING_MARKERS = (
    "",
    "NA",
    "N/A",
    "n/a",
    "#N/A",
    "<NA>",
    "NaN",
    "nan",
    "NaT",
    "NULL",
    "null",
    "None",
)
"""What CSV files write for a missing value."""

_NUMBER = r"^[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf|infinity|\d{1,3}([., ]\d{3})+([.,]\d+)?)$"
_INTEGER = r"^[-+]?\d{1,18}$"
_DATE = r"^\d{4}-\d\d-\d\d([ t]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?$"
_AMBIGUOUS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_MIN_FLOAT32_CELLS = 30
"""A number of eight digits is a float32's shortest form by chance less than half of the time."""


def parse(cells: Any, name: str, dtype: Any, number_format: NumberFormat) -> Any:
    """Parse text as `dtype`, or as a wider type where numbers do not fit it.

    Raises:
        BadValue: For the first cell that cannot be read.
    """
    is_numeric = is_number(dtype) or pa.types.is_boolean(dtype)

    def parse_rows(chunk: Any) -> Any:
        if is_numeric:
            return _parse_numbers(chunk, dtype, number_format)
        return with_nulls(pc.utf8_trim(chunk, ' \t"')).cast(dtype)

    try:
        return parse_rows(cells)
    except (pa.ArrowException, ValueError):
        row = first_failing_row(len(cells), lambda start, stop: parse_rows(cells[start:stop]))
    cell = cells[row].as_py()
    if is_numeric:
        raise BadValue(row, name, _number_error(cell, number_format))
    wanted = "a date such as 2024-12-31" if pa.types.is_temporal(dtype) else f"of type {dtype}"
    raise BadValue(row, name, f"{cell!r} is not {wanted}")


def is_number(dtype: Any) -> bool:
    return bool(pa.types.is_integer(dtype) or pa.types.is_floating(dtype))


def with_nulls(cells: Any, markers: Iterable[str] = MISSING_MARKERS) -> Any:
    """Replace each missing-value marker by a null."""
    # With None in place of an array of nulls, pyarrow 17 garbles a sliced column.
    is_marker = pc.is_in(cells, pa.array(list(markers), pa.string()))
    return pc.if_else(is_marker, pa.nulls(len(cells), cells.type), cells)


def infer_text_type(cells: Any) -> Any:
    """Return the type that most of the cells parse as: boolean, timestamp, number or string."""
    if _are_plain_fractions(plain := with_nulls(cells).drop_null()):
        return pa.float32() if _are_float32(plain) else pa.float64()
    cells = _normalise(cells.unique()).drop_null()
    if len(cells) and _count_matches(cells, r"^(true|false)$") == len(cells):
        return pa.bool_()
    if 2 * _count_matches(cells, _DATE) > len(cells):
        return pa.timestamp("us")
    if 2 * (n_numeric := _count_matches(cells, _NUMBER)) < len(cells):
        return pa.string()
    if n_numeric and _count_matches(cells, _INTEGER) == n_numeric:
        return pa.int64()
    return pa.float32() if _are_float32(cells) else pa.float64()


def has_leading_zeros(cells: Any) -> bool:
    """Whether some cell starts with a zero that a number would lose, as postcodes do."""
    return _count_matches(cells, r"^\s*0\d") > 0


def has_decimal_mark(cells: Any, mark: str) -> bool:
    """Whether the mark occurs in some number where it cannot be a thousands separator."""
    # Outside ASCII, the mark may be in another Unicode form.
    candidates = pc.or_(pc.match_substring(cells, mark), pc.invert(pc.string_is_ascii(cells)))
    if not candidates.true_count:
        return False
    cells = _normalise(cells.filter(candidates).unique())
    cells = cells.filter(pc.invert(pc.match_substring_regex(cells, _AMBIGUOUS)))
    return _count_matches(cells, rf"^[-+]?\d*\{mark}\d+(e[-+]?\d+)?$") > 0


def _are_plain_fractions(cells: Any) -> bool:
    """Whether Arrow reads all cells as finite numbers, and not all are whole.

    That is the usual column, and the cast takes a tenth of the time of the patterns.
    """
    try:
        numbers = _cast_text(cells, pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return False
    return bool(np.isfinite(numbers).all() and (numbers != np.trunc(numbers)).any())


def _cast_text(cells: Any, dtype: Any) -> Any:
    # Arrow writes a message for each cell that fails, so a column of words is slow to try.
    cells[:64].cast(dtype)
    return cells.cast(dtype)


def _count_matches(cells: Any, pattern: str) -> int:
    return int(pc.sum(pc.match_substring_regex(cells, pattern)).as_py() or 0)


def _normalise(cells: Any) -> Any:
    """Trim and lower-case text, with nulls for missing values."""
    return pc.utf8_lower(with_nulls(pc.utf8_trim(pc.utf8_normalize(cells, "NFKC"), ' \t"')))


def _are_float32(cells: Any) -> bool:
    """Whether the cells are the shortest decimal forms of float32 values."""
    if np.count_nonzero(pc.binary_length(cells).to_numpy() >= 8) < _MIN_FLOAT32_CELLS:
        return False
    cells = pc.replace_substring(pc.ascii_lower(cells.unique()[:1000]), ",", ".")
    if not _survive_float32(cells[:8]):
        return False
    digits = pc.utf8_length(pc.replace_substring_regex(cells, r"^[-+0.]*|e.*$|\.0*$|\.", ""))
    return pc.greater_equal(digits, 8).true_count >= _MIN_FLOAT32_CELLS and _survive_float32(cells)


def _survive_float32(cells: Any) -> bool:
    try:
        shortest = cells.cast(pa.float32()).cast(pa.string())
        return bool(shortest.cast(pa.float64()).equals(cells.cast(pa.float64())))
    except pa.ArrowInvalid:
        return False


def _parse_numbers(cells: Any, dtype: Any, number_format: NumberFormat) -> Any:
    # Cells that Arrow reads as integers hold no mark that could be misread.
    if number_format.decimal == "." or pa.types.is_integer(dtype):
        try:
            return _cast_text(cells, dtype)
        except pa.ArrowInvalid:
            pass
    cells = _with_decimal_points(_normalise(cells), number_format)
    for word, digit in (("true", "1"), ("false", "0")):
        cells = pc.if_else(pc.equal(cells, word), digit, cells)
    n_present = len(cells) - cells.null_count
    if pa.types.is_integer(dtype) and _count_matches(cells, _INTEGER) == n_present:
        return cast_if_exact(pc.utf8_ltrim(cells, "+").cast(pa.int64()), dtype)
    return cast_if_exact(cells.cast(pa.float64()), dtype)


def cast_if_exact(numbers: Any, dtype: Any) -> Any:
    """Cast numbers to `dtype` if it is a float or holds them exactly; else leave them."""
    if pa.types.is_floating(dtype):
        return numbers.cast(dtype, safe=False)
    cast = numbers.cast(dtype, safe=False)
    return cast if cast.cast(numbers.type, safe=False).equals(numbers) else numbers


def _with_decimal_points(cells: Any, number_format: NumberFormat) -> Any:
    decimal, thousands = number_format
    if thousands:
        mark = re.escape(thousands)
        pattern = rf"^[-+]?[1-9]\d{{0,2}}({mark}\d{{2,3}})*{mark}\d{{3}}(\D|$)"
        is_grouped = pc.match_substring_regex(cells, pattern)
        cells = pc.if_else(is_grouped, pc.replace_substring(cells, thousands, ""), cells)
    ambiguous = {None: _AMBIGUOUS, ".": ",", ",": r"\."}[decimal]
    if _count_matches(cells, ambiguous):
        raise ValueError("a mark that may group thousands")
    return pc.replace_substring(cells, ",", ".")


def _number_error(cell: str, number_format: NumberFormat) -> str:
    text = _normalise(pa.array([cell]))[0].as_py()
    marks = re.findall(r"[., ']", text)
    if not marks or not re.fullmatch(_NUMBER, text.replace("'", " ")):
        return f"{cell!r} is not a number"
    as_thousands, as_decimal = f"--thousands {marks[0]!r}", f"--decimal {marks[0]!r}"
    if re.fullmatch(_AMBIGUOUS, text):
        whole, fraction = re.split("[.,]", text)
        return (
            f"{cell!r} is not a number that reads one way. Pass {as_thousands} if it is "
            f"{whole}{fraction}, or {as_decimal} if it is {float(f'{whole}.{fraction}'):g}"
        )
    if len(marks) > 1 or marks[0] in " '":
        return f"{cell!r} is not a number unless it groups thousands. If so, pass {as_thousands}"
    return f"{cell!r} is not a number with the decimal mark {number_format.decimal!r} (--decimal)"
