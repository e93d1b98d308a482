"""Options with a value for each row, such as `offset` and `y`. A batch job reads them by name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from whyfast._base.validation import as_list, format_list
from whyfast._conversion.cells import convert
from whyfast._conversion.column_type import ColumnType, infer_type
from whyfast._conversion.raw import BadValue, RawColumn
from whyfast._conversion.schema import InputSchema
from whyfast._models import ColumnSpec, get_classes
from whyfast._models.column_spec import NUMBER, UNKNOWN
from whyfast._tables.named_columns import named_columns
from whyfast.errors import InputError, InputTypeError

_MEANINGS = {"y": "the outcome", "offset": "the offset", "sample_weight": "the weight"}


def read_names(option: str, names: Any) -> list[str]:
    """Return an option that names no column, one or several as a list."""
    listed = as_list(option, names)
    if not all(isinstance(name, str) for name in listed):
        raise InputTypeError(f"{option} must be the names of columns, not {names!r:.60}.")
    return listed


class RowOptions(NamedTuple):
    """The columns that hold such options.

    Attributes:
        options: The option that each column belongs to. An offset may have several.
        names: The columns' names.
    """

    options: tuple[str, ...] = ()
    names: tuple[str, ...] = ()

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "RowOptions":
        """Find them among a method's options. One offset for all rows needs no column."""
        pairs = []
        for option in (*_MEANINGS, "segments"):
            given = options.get(option)
            if given is None or (option == "offset" and isinstance(given, Real)):
                continue
            if not (names := named_columns(given)):
                raise InputTypeError(f"In a batch job, {option} is the name of a column.")
            pairs += [(option, name) for name in names]
        return cls(*zip(*pairs, strict=True))

    def schema(self, model: Any, read: Callable[[Sequence[str]], list[RawColumn]]) -> InputSchema:
        """Infer the columns' types from a sample: numbers, `y`'s classes, or a segment's own."""
        if not self.names:
            return InputSchema(())
        classes = tuple(get_classes(model)) if "y" in self.options else ()
        labels = ColumnSpec("category", classes, has_all_levels=False) if classes else NUMBER
        specs = [{"y": labels, "segments": UNKNOWN}.get(option, NUMBER) for option in self.options]
        samples = read(self.names)
        each = zip(self.names, specs, samples, strict=True)
        columns = tuple(infer_type(name, spec, raw, None) for name, spec, raw in each)
        if classes:
            _check_labels(columns[i := self.options.index("y")], samples[i])
        return InputSchema(columns)


def _check_labels(column: ColumnType, sample: RawColumn) -> None:
    """Refuse words, such as yes and no, as the outcomes of a model whose classes are numbers."""
    try:
        convert(column, sample)
    except BadValue as bad:
        label = sample.values[bad.row].as_py()
        # A cell with digits may be a number, whose decimal mark is not known yet.
        if not any(map(str.isdigit, str(label))):
            raise InputError(
                f"The outcomes in column {column.name!r} hold {label!r}, but the model's classes "
                f"are {format_list(column.levels)}. Encode them as they were for fitting."
            ) from None


@dataclass(frozen=True)
class JobSchema(InputSchema):
    """The model's columns, and after them those of `row_options`."""

    row_options: RowOptions

    @classmethod
    def of(cls, features: InputSchema, others: InputSchema, row_options: RowOptions) -> "JobSchema":
        return cls((*features.columns, *others.columns), row_options, is_polars=features.is_polars)

    @property
    def features(self) -> InputSchema:
        columns = self.columns[: len(self.columns) - len(self.row_options.names)]
        return InputSchema(columns, is_polars=self.is_polars)

    def frame(self, table: Any) -> Any:
        """Return the model's columns alone, which are all that a background has."""
        features = self.features
        return features.frame(table.select(range(len(features.columns))))

    def arrays(self, table: Any) -> dict[str, Any]:
        """Return the options' values for the rows of a converted table."""
        by_option: dict[str, list[Any]] = {}
        columns = table.columns[len(self.features.columns) :]
        segments = {}
        types = self.columns[len(self.features.columns) :]
        for option, name, column, cells in zip(*self.row_options, types, columns, strict=True):
            if option == "segments":
                segments[name] = InputSchema((column,)).frame(pa.table({name: cells}))[name]
                continue
            values, problem = cells.to_numpy(), f"{_MEANINGS[option]} is missing"
            if cells.null_count:
                raise BadValue(cells.is_null().index(True).as_py(), name, problem)
            if values.dtype.kind == "f" and not (is_finite := np.isfinite(values)).all():
                raise BadValue(int(is_finite.argmin()), name, f"{problem} or infinite")
            by_option.setdefault(option, []).append(values)
        return {
            option: arrays[0] if len(arrays) == 1 else np.column_stack(arrays)
            for option, arrays in by_option.items()
        } | ({"segments": segments} if segments else {})
