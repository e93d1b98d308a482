"""From an Arrow table of anyone's columns to the frame that a model was fitted on."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from whyfast.batch.text import MISSING, Spelling, converted, is_text, looks_numeric
from whyfast.errors import InputError, InputTypeError
from whyfast.models import Expected, expected_columns
from whyfast.options import listed


def matched(wanted: Sequence[str], header: Sequence[str], where: str) -> list[int]:
    """Each name's position in a header: exactly, or else through letter case and stray spaces."""
    found = _places(wanted, header)
    if lacking := [name for name, places in zip(wanted, found, strict=True) if not places]:
        raise InputError(f"{where} lacks the columns {listed(lacking)}. It has: {listed(header)}.")
    owners: dict[int, str] = {}
    for name, places in zip(wanted, found, strict=True):
        if len(places) > 1 or owners.setdefault(places[0], name) != name:
            candidates = listed([header[at] for at in places])
            raise InputError(
                f"In {where}, it is unclear which of {candidates} is {name!r}. Rename the columns."
            )
    return [places[0] for places in found]


def _places(wanted: Sequence[str], header: Sequence[str]) -> list[list[int]]:
    """The positions that may be meant by each name."""
    exact, loose, taken = defaultdict(list), defaultdict(list), set(wanted)
    for at, name in enumerate(header):
        exact[name].append(at)
        if name not in taken:
            loose[loosely(name)].append(at)
    return [exact.get(name) or loose.get(loosely(name), []) for name in wanted]


def loosely(name: str) -> str:
    """A name without its letter case, stray spaces and way of encoding accents."""
    # LightGBM stores a name's spaces as underscores.
    return "_".join(unicodedata.normalize("NFKC", name).casefold().split())


def fitted_names(model: Any) -> list[str] | None:
    """The names of the columns that a model was fitted on, if they had any."""
    names = [need.name for need in expected_columns(model) or ()]
    return [name for name in names if name is not None] or None


def feature_names(header: Sequence[str], keep: Sequence[str]) -> list[str]:
    """The columns that are neither kept nor the index that pandas saves beside a frame."""
    others = {"", *(header[at] for name in keep for at in _places([name], header)[0])}
    return [name for name in header if name not in others and not name.startswith("__index_level_")]


@dataclass(frozen=True)
class _Input:
    name: str
    dtype: Any
    levels: tuple[Any, ...]
    is_category: bool


class Inputs:
    """The model's columns, each with the one type and coding that it has in every batch.

    Args:
        model: The model.
        names: Its columns' names, in its order.
        sample: Some rows with just those columns, which settle what the model does not know.
        spelling: How they are written.
    """

    def __init__(self, model: Any, names: Sequence[str], sample: Any, spelling: Spelling) -> None:
        needs = expected_columns(model) or [Expected("unknown")] * len(names)
        if len(needs) != len(names):
            raise InputError(
                f"The model reads {len(needs)} unnamed columns, but the data has {len(names)}: "
                f"{listed(names)}. Name those that are not features with keep."
            )
        self.names = list(names)
        each = zip(names, needs, sample.columns, strict=True)
        self._inputs = [_settled(name, need, cells, spelling) for name, need, cells in each]

    def typed(self, columns: Sequence[Any], spelling: Spelling) -> list[Any]:
        """The columns, given in the model's order, in its types."""
        return [
            converted(cells, own.name, own.dtype, own.levels, spelling)
            for own, cells in zip(self._inputs, columns, strict=True)
        ]

    def always_takes(self, columns: Sequence[Any]) -> bool:
        """Whether any values of these columns' types convert."""
        return all(
            cells.type == own.dtype
            or (pa.types.is_integer(cells.type) and own.dtype == pa.float64())
            for own, cells in zip(self._inputs, columns, strict=True)
        )

    def frame(self, columns: Sequence[Any]) -> Any:
        """The same as the model's frame."""
        typed = self.typed(columns, Spelling())
        if all(own.dtype == pa.float64() and not own.is_category for own in self._inputs):
            # One block, which pandas and the core both take whole.
            return pd.DataFrame(np.stack(typed).T, columns=self.names, copy=False)
        return pd.DataFrame(
            {own.name: _series(own, cells) for own, cells in zip(self._inputs, typed, strict=True)},
            copy=False,
        )


def _settled(name: str, need: Expected, cells: Any, spelling: Spelling) -> _Input:
    levels, dtype = need.levels, cells.type
    is_declared = pa.types.is_dictionary(dtype)
    if is_declared:
        dtype = dtype.value_type
        if not levels and (need.needs_dtype or need.kind == "unknown"):
            levels = tuple(cells.unify_dictionaries().combine_chunks().dictionary.to_pylist())
    if need.needs_dtype and not levels:
        raise InputError(
            f"The model does not store the levels of its category {name!r}, so their codes are "
            "unknown. Save the data as Parquet, with the category type that it was fitted on."
        )
    if len({type(level) for level in levels}) == 1 and isinstance(levels[0], str | int | float):
        dtype = pa.array(levels[:1]).type
    elif need.kind == "text":
        # Such a model takes no missing values, so a cell that reads "NA" is that text.
        dtype, levels = pa.string(), MISSING[1:]
    elif is_text(dtype):
        is_number = need.kind == "number" or (spelling.all_text and looks_numeric(cells, spelling))
        dtype = pa.float64() if is_number else pa.string()
    elif pa.types.is_decimal(dtype) or pa.types.is_null(dtype):
        dtype = pa.float64()
    elif need.kind == "number" and (pa.types.is_integer(dtype) or pa.types.is_boolean(dtype)):
        # Another file, or a missing value, may bring what an integer cannot hold.
        dtype = pa.float64()
    return _Input(name, dtype, levels, need.needs_dtype or (is_declared and need.kind == "unknown"))


def _series(own: _Input, cells: Any) -> Any:
    if own.is_category:
        known = pa.array(own.levels, cells.type)
        unseen = cells.filter(pc.invert(pc.is_in(cells, known))).drop_null().unique().sort()
        levels = pa.concat_arrays([known, unseen])
        codes = pc.index_in(cells, levels).fill_null(-1).to_numpy()
        return pd.Categorical.from_codes(codes, levels.to_pandas(), validate=False)
    if pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type):
        # A Series would cost a tenth of a millisecond for each column.
        return np.asarray(cells)
    series = cells.to_pandas()
    # A table read by pandas, which is what models are fitted on, has NaN where Arrow gives None.
    return series.where(series.notna(), np.nan) if series.dtype == object else series


def as_arrow(table: Any) -> Any:
    """A pyarrow, pandas or polars table as a pyarrow one."""
    if not hasattr(table, "columns"):
        raise InputTypeError(
            f"Pass a file, or a table with named columns, not {type(table).__name__}."
        )
    return pa.table(table)
