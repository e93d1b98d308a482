"""Match a cell to a category's levels, however a file or spreadsheet has spelled it."""

import datetime as dt
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from whyfast import _core

_BOOLEANS = {"true": 1, "false": 0}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d{1,3})?")
_MAX_CODE_LENGTH = 16
_PLACEHOLDER_PREFIX = "\x1fhash "

_Index = tuple[Callable[[Any], Iterable[Hashable]], dict[Any, list[Any]]]


class LevelIndex:
    """Find levels by increasingly loose comparisons, stopping at the first that matches.

    A cell is compared as it is, then without padding, then ignoring case, and then as the number,
    boolean or date that it spells.
    """

    def __init__(self, levels: Sequence[Any]) -> None:
        self._levels = levels
        self._exact = {level: level for level in levels}

    def find(self, cell: Any) -> list[Any]:
        """Return the matching levels: none, one, or several that match equally well."""
        if cell in self._exact:
            return [self._exact[cell]]
        for keys_of, index in self._indexes:
            if found := {level: None for key in keys_of(cell) for level in index.get(key, ())}:
                return list(found)
        return []

    @cached_property
    def _indexes(self) -> list[_Index]:
        indexes: list[_Index] = []
        for keys_of in (_as_trimmed, _as_folded, _as_values):
            index: dict[Any, list[Any]] = defaultdict(list)
            for level in self._levels:
                for key in keys_of(level):
                    index[key].append(level)
            indexes.append((keys_of, index))
        return indexes


def normalize_text(text: str) -> str:
    """Strip padding and normalise the Unicode encoding of accents and spaces."""
    # Quotes stay in a cell when a space comes between them and the separator.
    return unicodedata.normalize("NFKC", text).strip(' \t\r\n\0"')


def other_spellings(text: str) -> list[str]:
    """Guess a label's spellings before it was saved, for a model that cannot list its levels."""
    text = normalize_text(text)
    spellings = [text, text.lower(), text.upper(), text.title(), text.capitalize()]
    for value in _as_values(text):
        if isinstance(value, int | Decimal) and -(2**63) < value < 2**63 and value == int(value):
            digits = str(int(value))
            spellings += [digits.zfill(width) for width in range(len(digits), _MAX_CODE_LENGTH)]
            spellings.append(f"{digits}.0")
    return list(dict.fromkeys(spellings))


def hash_placeholder(code: int) -> str:
    """Return the level that stands for the label with this CatBoost hash."""
    return f"{_PLACEHOLDER_PREFIX}{code}"


def hash_label(label: Any) -> int | None:
    """Hash text as CatBoost does, and an integer as its digits. None for anything else."""
    if isinstance(label, Integral) or (isinstance(label, float) and label.is_integer()):
        label = str(int(label))
    is_text = isinstance(label, str) and label.encode(errors="ignore").decode() == label
    return _core.importers.catboost_hashes([label])[0] if is_text else None


def placeholder_of(label: Any) -> str | None:
    """Return the level that stands for a label's hash."""
    code = hash_label(label)
    return None if code is None else hash_placeholder(code)


def placeholder_hash(label: Any) -> int | None:
    """Return the hash that a placeholder stands for; None for any other label."""
    is_placeholder = isinstance(label, str) and label.startswith(_PLACEHOLDER_PREFIX)
    return int(label.removeprefix(_PLACEHOLDER_PREFIX)) if is_placeholder else None


def _as_trimmed(cell: Any) -> list[str]:
    return [normalize_text(str(cell))]


def _as_folded(cell: Any) -> list[str]:
    return [" ".join(normalize_text(str(cell)).casefold().split()).removesuffix(".")]


def _as_values(cell: Any) -> list[Hashable]:
    """Return the numbers or dates that a cell may spell. Decimals compare equal to integers."""
    if isinstance(cell, float):
        # A float32 is written with fewer digits than the float64 that it equals.
        with np.errstate(over="ignore"):
            narrow = np.float32(cell)
        return [Decimal(repr(cell)), *([Decimal(str(narrow))] if float(narrow) == cell else ())]
    if isinstance(cell, dt.datetime):
        return [cell]
    text = normalize_text(str(cell)).lower()
    if text in _BOOLEANS:
        return [_BOOLEANS[text]]
    values: list[Hashable] = []
    if re.fullmatch(r"[1-9]\d{0,2}([., ]\d{3})+", text):
        values.append(Decimal(re.sub(r"\D", "", text)))
    with suppress(InvalidOperation, ValueError):
        is_number = _NUMBER.fullmatch(text)
        values.append(
            Decimal(text.replace(",", "."))
            if is_number
            else dt.datetime.fromisoformat(text.upper())
        )
    return values
