"""`FixedSchema`: one encoding for every row that a model takes, from the model and the background.

A table's own schema depends on its values: a null makes integers floats, and its levels are those
that it happens to hold. Here numbers are floats and a category has all of the model's levels, so a
model that was imported once serves every request. The types and levels come from the same
`ColumnSpec`s as a batch job's, and a label is matched by the same `LevelIndex`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any, Self

import numpy as np

from whyfast._base.extras import require
from whyfast._base.typing import Floats
from whyfast._base.validation import format_list
from whyfast._models.column_spec import ColumnSpec, paired_specs, specs_by_column
from whyfast._models.level_pairing import MAX_COMPARED_VALUES, ColumnEvidence
from whyfast._models.levels import LevelIndex, hash_placeholder, placeholder_of
from whyfast._tables import Column, Schema, Table, read_table
from whyfast._tables.column import FLOAT64, ColumnData, is_missing, lightgbm_name
from whyfast._tables.column_reader import canonical_marker, numeric_kind
from whyfast._tables.records import KnownLevels, RecordReader, Records, show
from whyfast._tables.registry import frame_backend
from whyfast.errors import InputError

UNSEEN = "(a level that was never seen)"
"""The level that stands for all labels that a model treats alike because it has not seen them."""

_OBJECT, _FLOAT32 = np.dtype(object), np.dtype(np.float32)


class MisfitError(InputError):
    """A table that a fixed schema cannot encode."""


@dataclass(frozen=True, eq=False)
class FixedSchema:
    """A schema that no request changes.

    Attributes:
        schema: The columns.
        closed: For each column of which the model knows all labels, those labels.
        hashed: The columns of which the model stores only hashes, each with a placeholder level.
        numeric: The columns that the model takes as floats, whatever their dtype.
        has_dtypes: Whether a table gave the dtypes. Otherwise, a float column may hold booleans.
    """

    schema: Schema
    closed: Mapping[int, tuple[Any, ...]] = field(default_factory=dict)
    hashed: frozenset[int] = frozenset()
    numeric: frozenset[int] = frozenset()
    has_dtypes: bool = True

    @classmethod
    def of(
        cls, specs: Sequence[ColumnSpec] | None, table: Table | None, *, is_trusted: bool = True
    ) -> Self:
        """Combine what the model expects with the columns of a table, usually the background.

        Of a table that is not trusted, a column counts only where the model does not contradict it.
        """
        first = _named_floats(specs) if table is None else table.schema
        specs = specs_by_column(specs, first)
        specs = paired_specs(specs, lambda i: _evidence(table, i, is_trusted=is_trusted))
        # scikit-learn computes in float32 if that holds every column.
        floats = {column.storage for column in first.columns if column.kind == "float"}
        storage = _FLOAT32 if floats == {_FLOAT32} else FLOAT64
        columns, closed, numeric = list(first.columns), {}, set()
        for i, (column, spec) in enumerate(zip(first.columns, specs, strict=True)):
            is_blank = table is None or (column.kind == "category" and not column.levels)
            if not spec.is_used and column.name in first.optional:
                columns[i] = Column(column.name, "float")
            elif spec.kind == "category" and (spec.levels or spec.needs_dtype):
                given = None if is_blank or not is_trusted else column
                columns[i], labels = _category(column.name, given, spec, first)
                if spec.has_all_levels and labels:
                    closed[i] = labels
                if columns[i].kind != "category":
                    numeric.add(i)
            elif spec.kind == "number" and (
                is_blank or column.kind != "category" or not is_trusted
            ):
                columns[i] = _number(column, spec, storage)
                numeric.add(i)
            elif spec.kind == "text" and is_blank:
                columns[i] = Column(column.name, "category", storage=_OBJECT)
        is_same = all(new is old for new, old in zip(columns, first.columns, strict=True))
        schema = first if is_same else replace(first, columns=tuple(columns))
        return cls(schema, closed, numeric=frozenset(numeric), has_dtypes=table is not None)

    def with_hashes(self, specs: Sequence[ColumnSpec] | None) -> Self:
        """Add a level for each label that the model stores as a hash, and one for all others."""
        columns, closed, hashed = list(self.schema.columns), dict(self.closed), set()
        for i, spec in enumerate(specs_by_column(specs, self.schema)):
            column = columns[i]
            if spec.hashes is None or column.kind != "category" or not self.schema.backend.is_frame:
                continue
            if all(isinstance(level, str) for level in column.levels):
                placeholders = map(hash_placeholder, sorted(spec.hashes))
                columns[i] = replace(column, levels=(*column.levels, UNSEEN, *placeholders))
                hashed.add(i)
                if spec.has_all_levels and spec.hashes:
                    closed[i] = column.levels
        if not hashed:
            return self
        schema = replace(self.schema, columns=tuple(columns))
        return replace(self, schema=schema, closed=closed, hashed=frozenset(hashed))

    def with_unseen_levels(self) -> Self:
        """Add a level for all unknown labels to each text column whose known ones are listed."""
        columns = tuple(
            replace(column, levels=(*column.levels, UNSEEN))
            if i in self.closed and _holds_text(column) and UNSEEN not in column.levels
            else column
            for i, column in enumerate(self.schema.columns)
        )
        is_same = columns == self.schema.columns
        return self if is_same else replace(self, schema=replace(self.schema, columns=columns))

    def read(self, records: Records, role: str = "X") -> Table:
        """Read dicts. The table has another schema only if they hold what this one cannot."""
        return self._reader.read(records, role)

    def encode(self, table: Table, *, is_exact: bool = True) -> Table:
        """Return a table's rows in this schema. Its columns must be the same, in the same order.

        Args:
            table: The rows, in any encoding.
            is_exact: Whether the model must get from this schema just what it would get from the
                table's own. If not, it is enough that the values are the same.

        Raises:
            MisfitError: If this schema cannot stand for the rows.
        """
        if table.schema is self.schema:
            return table
        lookups, rounded = _recoding(self, table.schema, is_exact)
        cells: Any = table.cells
        if lookups or rounded:
            is_list = isinstance(cells, list)
            cells = [*cells] if is_list else table.matrix().copy()
            for i in (*lookups, *rounded):
                values = self._recoded(i, table, lookups.get(i))
                if is_list:
                    cells[i] = ColumnData(values)
                else:
                    cells[:, i] = values
        return replace(table, schema=self.schema, cells=cells)

    def shares_codes(self, other: Schema) -> bool:
        """Whether rows of another schema are rows of this one as they are."""
        try:
            return not any(_recoding(self, other, False))
        except MisfitError:
            return False

    def has_stand_ins(self, table: Table) -> bool:
        """Whether encoded rows hold a hash or the unseen level, and not the labels themselves."""
        starts = ((i, self.codes[i][UNSEEN]) for i in self.hashed)
        return any((table.column(i) >= start).any() for i, start in starts)

    @cached_property
    def codes(self) -> dict[int, dict[Any, int]]:
        """The code of each level of each category."""
        return {
            i: {level: code for code, level in enumerate(column.levels)}
            for i, column in enumerate(self.schema.columns)
            if column.kind == "category"
        }

    def code(self, i: int, label: Any) -> float:
        """Encode a label for column `i`. Infinity stands for one that has no code."""
        if i not in self.codes:
            return float(label) if numeric_kind([label]) else np.inf
        codes = self.codes[i]
        if label in codes or is_missing(label):
            return codes.get(label, np.inf)
        return codes.get(
            placeholder_of(label) if i in self.hashed else UNSEEN, codes.get(UNSEEN, np.inf)
        )

    def _recoded(self, i: int, table: Table, lookup: Floats | None) -> Floats:
        given, fixed, values = table.schema.columns[i], self.schema.columns[i], table.column(i)
        if lookup is None:
            with np.errstate(over="ignore"):
                return values.astype(fixed.storage).astype(np.float64)
        if given.kind == "category":
            recoded = lookup[given.codes(values)]
        elif i not in self.codes:
            recoded = np.full(len(values), np.nan)
        else:
            distinct, inverse = np.unique(values, return_inverse=True)
            labels = map(given.label, distinct.tolist())
            codes = [np.nan if label is None else self.code(i, label) for label in labels]
            recoded = np.array(codes, float)[inverse]
        if (is_unknown := np.isinf(recoded)).any():
            label = show(given.label(values[is_unknown.argmax()]))
            if i not in self.codes:
                raise MisfitError(f"{given.name!r} must be a number, not {label}.")
            known = self.closed.get(i, fixed.levels)
            raise MisfitError(f"{given.name!r} {_unknown_level(label, known)}.")
        return recoded

    @cached_property
    def _reader(self) -> RecordReader:
        listed = {i: self.schema.columns[i].levels[: self.codes[i][UNSEEN]] for i in self.hashed}
        known = {
            i: KnownLevels(labels, partial(self._match, i, labels, LevelIndex(labels)))
            for i, labels in {**listed, **self.closed}.items()
        }
        return RecordReader(self.schema, known, takes_booleans=not self.has_dtypes)

    def _match(self, i: int, labels: Sequence[Any], index: LevelIndex, value: Any) -> Any:
        """Return the label that a value spells, as a batch job would."""
        if i in self.hashed:
            if (placeholder := placeholder_of(value)) is None:
                raise TypeError(f"must be text or a whole number, not {show(value)}")
            if placeholder in self.codes[i] or i not in self.closed:
                return value if isinstance(value, str) else int(value)
        found = index.find(value)
        if len(found) > 1:
            raise ValueError(f"is {show(value)}, which could be any of {format_list(found, 5)}")
        if not found:
            raise ValueError(_unknown_level(show(value), () if i in self.hashed else labels))
        return found[0]


def _unknown_level(shown: str, labels: Sequence[Any]) -> str:
    listed = f". The known ones are {format_list(labels)}" if labels else ""
    return f"is {shown}, which is an unknown level{listed}"


def _holds_text(column: Column) -> bool:
    return column.kind == "category" and all(
        isinstance(x, str) or is_missing(x) for x in column.levels
    )


def _named_floats(specs: Sequence[ColumnSpec] | None) -> Schema:
    """Return the schema to start from without a table: floats, in a frame if they have names."""
    names = [spec.name for spec in specs or () if spec.name is not None]
    if not specs:
        raise InputError("The model does not say which columns it reads. Pass a background.")
    if not names:
        return read_table(np.empty((0, len(specs)))).schema
    require("pandas", "pandas")
    optional = frozenset(name for name, spec in zip(names, specs, strict=True) if not spec.is_used)
    columns = tuple(Column(name, "float") for name in names)
    return Schema(columns, frame_backend("pandas"), tuple(names), named=True, optional=optional)


def _evidence(table: Table | None, i: int, *, is_trusted: bool) -> ColumnEvidence:
    if table is None:
        return ColumnEvidence()
    column, values = table.schema.columns[i], table.take(slice(4096)).column(i)
    labels = [*map(column.label, np.unique(values[~np.isnan(values)])[:MAX_COMPARED_VALUES])]
    return ColumnEvidence(labels, column.kind == "category" if is_trusted else None)


def _number(column: Column, spec: ColumnSpec, storage: np.dtype[Any]) -> Column:
    """Store any number as a float. The kind stays, so that results show 60 and true as such."""
    if column.kind == "category":
        return Column(column.name, "float", storage=storage)
    has_other_marker = any(
        canonical_marker(x) is not canonical_marker(np.nan) for x in spec.missing
    )
    is_ready = column.storage.kind == "f" and column.dtype is None
    if is_ready or column.kind == "date" or (column.storage == _OBJECT and has_other_marker):
        return column
    holds_floats = column.storage.kind == "f"
    wide = FLOAT64 if column.storage == _OBJECT else np.result_type(column.storage, storage)
    return Column(column.name, column.kind, storage=column.storage if holds_floats else wide)


def _category(
    name: str, given: Column | None, spec: ColumnSpec, schema: Schema
) -> tuple[Column, tuple[Any, ...]]:
    """Return a column with the levels of a table and then the model's others, and its labels."""
    if given is None and not spec.levels:
        raise InputError(
            f"The model does not store the levels of its category {name!r}. Pass a background in "
            "which it has the type that the model was fitted on."
        )
    is_pandas = schema.backend.converts_by_column
    if (
        spec.needs_dtype
        and is_pandas
        and spec.levels
        and not hasattr(given and given.dtype, "categories")
    ):
        pd = require("pandas", "pandas")
        dtype = pd.CategoricalDtype(pd.Index(spec.levels, dtype=spec.dtype, tupleize_cols=False))
        given = Column(
            name, "category", spec.levels, n_initial_levels=len(spec.levels), dtype=dtype
        )
    elif given is None and (kind := numeric_kind(spec.levels)):
        given = Column(name, kind)
    elif given is None:
        given = Column(name, "category", storage=_OBJECT, missing=spec.missing[:1])
    if given.kind != "category":
        if spec.needs_dtype or not numeric_kind(spec.levels):
            return given, ()
        if _OBJECT not in (given.storage, spec.dtype):
            return _number(given, spec, FLOAT64), spec.levels
        # An encoder that was fitted on objects takes no floats.
        missing = given.missing or spec.missing[:1]
        return replace(given, storage=_OBJECT, dtype=None, missing=missing), spec.levels
    levels = tuple(dict.fromkeys([*given.levels, *spec.levels]))
    missing = given.missing or (spec.missing[:1] if given.storage == _OBJECT else ())
    if len(levels) > len(given.levels) or len(missing) > len(given.missing):
        given = replace(given, levels=levels, missing=missing)
    return given, tuple(level for level in levels if not is_missing(level))


@lru_cache(maxsize=4)
def _recoding(
    fixed: FixedSchema, other: Schema, is_exact: bool
) -> tuple[dict[int, Floats], list[int]]:
    """Plan `FixedSchema.encode`: the new code of each level, and the columns to round."""
    schema, lookups, rounded = fixed.schema, {}, []
    is_alike = (other.backend, other.is_mixed) == (schema.backend, schema.is_mixed)
    is_alike |= not fixed.has_dtypes and other.backend.is_frame and schema.backend.is_frame
    by_position = not is_exact and not (schema.named and other.named)
    has_columns = len(other.names) == len(schema.names) and (
        by_position
        or all(a in (b, lightgbm_name(b)) for a, b in zip(schema.names, other.names, strict=True))
    )
    if not has_columns or (is_exact and not is_alike):
        raise MisfitError(f"The table has other columns than {format_list(schema.names)}.")
    for i, (given, column) in enumerate(zip(other.columns, schema.columns, strict=True)):
        if given is column:
            continue
        if column.name in schema.optional:
            lookups[i] = np.full(len(given.levels) + 1, np.nan)
        elif is_exact and not _stands_for(
            column, given, is_numeric=i in fixed.numeric, schema=schema
        ):
            raise MisfitError(f"{given.name!r} has another type than the model's.")
        elif "category" in (given.kind, column.kind):
            if given.kind != column.kind or given.levels != column.levels[: len(given.levels)]:
                shared = len(column.levels) * (given.levels[: len(column.levels)] == column.levels)
                others = [
                    np.nan
                    if not is_exact and is_missing(x) and x not in column.levels
                    else fixed.code(i, x)
                    for x in given.levels[shared:]
                ]
                lookups[i] = np.concatenate([np.arange(shared), others, [np.nan]])
        elif (given.kind == "date") != (column.kind == "date"):
            raise MisfitError(
                f"{given.name!r} must be a {'date' if column.kind == 'date' else 'number'}."
            )
        elif column.storage.kind == "f" and given.storage != column.storage != FLOAT64:
            rounded.append(i)
    return lookups, rounded


def _stands_for(column: Column, given: Column, *, is_numeric: bool, schema: Schema) -> bool:
    """Whether the model makes the same of a value in either column."""
    markers = [
        canonical_marker(each.missing[0] if each.missing else np.nan) for each in (column, given)
    ]
    has_same_marker = markers[0] is markers[1] or not given.missing
    if column.kind == "category":
        return not given.is_reordered and (has_same_marker or column.storage != _OBJECT)
    if is_numeric and column.storage.kind == "f":
        if given.kind == "category":
            return not given.levels
        return given.storage == column.storage or given.storage.kind != "f"
    is_plain_float = column.storage.kind == "f" and schema.backend.converts_by_column
    return given == column and given.dtype == column.dtype and (has_same_marker or is_plain_float)
