"""Each row's strongest features, as reason codes."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from math import exp, isfinite
from typing import Any, NamedTuple, overload

import numpy as np

from whyfast import _core
from whyfast._base.typing import Booleans, Floats, Frame, Integers
from whyfast._base.validation import check_choice, check_int
from whyfast._results.factors import format_factor
from whyfast._results.plain import to_plain
from whyfast._results.reason_names import name_reasons
from whyfast._results.result import Result, format_count, format_error, format_table
from whyfast._results.sliceable import Sliceable
from whyfast._tables import Feature, Table

SIGN_OF_DIRECTION = {"any": 0, "up": 1, "down": -1}


class Reason(NamedTuple):
    """One feature's contribution to one row's output.

    Attributes:
        feature: The feature's name, or its display name if it was given one.
        value: The row's own value of it; None if missing, and a dict for a group of columns.
        contribution: Its attribution.
        standard_error: The attribution's sampling error; 0 if it is exact, and NaN if unknown.
        tied: Whether it cannot be told from the feature ranked just above or below, at 95%.
    """

    feature: str
    value: Any
    contribution: float
    standard_error: float
    tied: bool

    @property
    def factor(self) -> float:
        """What a contribution on the log scale multiplies the prediction by."""
        return exp(self.contribution)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Reasons(Result):
    """A list of reasons for each row, the strongest first: `reasons[0]` is the first row's.

    Attributes:
        positions: Each reason's position in `features`, (n, k); -1 where a row has no more reasons.
        contributions: Each reason's attribution, (n, k).
        standard_errors: Its sampling error, (n, k).
        tied: Whether its rank is in doubt, (n, k).
        table: The explained rows.
        features: The features that can be reasons, under their display names.
        codes: The reason code of each of those, if any were given.
        has_factors: Whether the contributions, on the log scale, are also shown as factors.
    """

    positions: Integers
    contributions: Floats
    standard_errors: Floats
    tied: Booleans
    table: Table
    features: tuple[Feature, ...]
    codes: tuple[Any, ...] | None = None
    has_factors: bool = False

    @classmethod
    def of(
        cls,
        values: Floats,
        errors: Floats,
        source: Sliceable,
        *,
        count: int,
        direction: str,
        names: Mapping[str, str] | None = None,
        codes: Mapping[str, Any] | None = None,
        exclude: Iterable[str] = (),
        has_factors: bool = False,
    ) -> "Reasons":
        """Rank the (n, p) values of a result. See `Attribution.reasons`."""
        check_choice("direction", direction, SIGN_OF_DIRECTION)
        features, feature_codes = source.features, None
        if names or codes or exclude:
            named = name_reasons(features, names, codes, exclude)
            features, feature_codes = named.features, named.codes
            # The errors' correlation is unknown, and their sum bounds the error of a sum.
            values, errors = named.totals(values), named.totals(errors)
        count = min(check_int("k", count), len(features))
        positions, contributions, errors, tied = _core.reasons.rank(
            np.ascontiguousarray(values, float),
            np.asarray(errors, float),
            count,
            SIGN_OF_DIRECTION[direction],
        )
        return cls(
            positions=positions,
            contributions=contributions,
            standard_errors=errors,
            tied=tied,
            table=source.table,
            features=features,
            codes=feature_codes,
            has_factors=has_factors,
            **source.labels(),
        )

    def __len__(self) -> int:
        return len(self.positions)

    def __iter__(self) -> Iterator[list[Reason]]:
        return (self[row] for row in range(len(self)))

    @overload
    def __getitem__(self, row: int) -> list[Reason]: ...
    @overload
    def __getitem__(self, row: slice) -> "Reasons": ...
    def __getitem__(self, row: int | slice) -> "list[Reason] | Reasons":
        """One row's reasons, or those of a run of rows."""
        if isinstance(row, slice):
            names = ("positions", "contributions", "standard_errors", "tied")
            arrays = {name: getattr(self, name)[row] for name in names}
            return replace(self, table=self.table.take(row), **arrays)
        row = range(len(self))[row]
        cells = self.table.matrix(slice(row, row + 1))[0].tolist()
        ranked = self.positions, self.contributions, self.standard_errors, self.tied
        return [
            Reason(self.features[position].name, self._value(position, cells), *statistics)
            for position, *statistics in zip(
                *(array[row].tolist() for array in ranked), strict=True
            )
            if position >= 0
        ]

    def to_list(self) -> list[list[dict[str, Any]]]:
        """Return a list for each row, ready for `json.dumps`, with a dict for each of its reasons.

        The keys are the fields of `Reason`, and "code" and "factor" if those were asked for. A
        missing value and an unknown error are None.
        """
        features, codes, rows = self.features, self.codes, []
        for cells, positions, contributions, errors, ties in zip(
            (row for _, chunk in self.table.chunks() for row in chunk.tolist()),
            self.positions.tolist(),
            self.contributions.tolist(),
            self.standard_errors.tolist(),
            self.tied.tolist(),
            strict=True,
        ):
            reasons = []
            for rank, position in enumerate(positions):
                if position < 0:
                    break
                reason = {
                    "feature": features[position].name,
                    "value": to_plain(self._value(position, cells)),
                    "contribution": contributions[rank],
                    "standard_error": errors[rank] if isfinite(errors[rank]) else None,
                    "tied": ties[rank],
                }
                if codes is not None:
                    reason["code"] = to_plain(codes[position])
                if self.has_factors:
                    reason["factor"] = exp(contributions[rank])
                reasons.append(reason)
            rows.append(reasons)
        return rows

    def to_dict(self) -> dict[str, Any]:
        """Return the labels, such as `scale`, and `to_list()` under "reasons"."""
        return {**to_plain(self.labels()), "reasons": self.to_list()}

    def _value(self, position: int, cells: list[float]) -> Any:
        """Decode a feature's value from a row's cells."""
        columns, members = self.table.schema.columns, self.features[position].columns
        if len(members) == 1:
            return columns[members[0]].label(cells[members[0]])
        return {columns[j].name: columns[j].label(cells[j]) for j in members}

    def texts(self) -> Any:
        """Return each reason's feature value as text, (n, k); None where there is no reason.

        A group has None too, unless its columns are one-hot: then it has the column that is 1.
        """
        texts = np.full(self.positions.shape, None)
        for position in np.unique(self.positions[self.positions >= 0]):
            rows, ranks = np.nonzero(self.positions == position)
            texts[rows, ranks] = self._texts_of(self.features[position].columns, rows)
        return texts

    def _texts_of(self, columns: tuple[int, ...], rows: Integers) -> Any:
        if len(columns) == 1:
            return self.table.texts(columns[0], rows)
        members = [self.table.schema.columns[j] for j in columns]
        if any(column.kind == "category" for column in members):
            return None
        cells = np.column_stack([self.table.column(j)[rows] for j in columns])
        is_one_hot = np.isin(cells, (0, 1)).all(axis=1) & (cells.sum(axis=1) == 1)
        names = np.array([column.name for column in members], object)
        return np.where(is_one_hot, names[cells.argmax(axis=1)], np.array(None))

    def to_frame(self) -> Frame:
        """Return a table with a row for each reason, its row's label and its value as text."""
        rows, ranks = chosen = np.nonzero(self.positions >= 0)
        names = np.array([feature.name for feature in self.features], object)
        codes = (
            {}
            if self.codes is None
            else {"code": np.array(self.codes, object)[self.positions[chosen]]}
        )
        return self.table.frame(
            {
                "row": rows if self.table.index is None else self.table.index[rows].to_numpy(),
                "rank": ranks + 1,
                "feature": names[self.positions[chosen]],
                **codes,
                "value": self.texts()[chosen],
                **({"factor": np.exp(self.contributions[chosen])} if self.has_factors else {}),
                "contribution": self.contributions[chosen],
                "standard_error": self.standard_errors[chosen],
                "tied": self.tied[chosen],
            }
        )

    def describe(self, row: int) -> str:
        """Format one row's reasons as aligned text."""
        lines = [
            (
                reason.feature if text is None else f"{reason.feature} = {text}",
                *self._describe_size(reason),
            )
            for reason, text in zip(self[row], self[row : row + 1].texts()[0], strict=False)
        ]
        return format_table(lines, "<><")

    def _describe_size(self, reason: Reason) -> tuple[str, str]:
        """Format a reason's contribution or factor, and its uncertainty."""
        size, error = f"{reason.contribution:+.4g}", reason.standard_error
        if self.has_factors:
            size, error = format_factor(reason.contribution), error * reason.factor
        return size, (format_error(error) if error else "") + " (near tie)" * reason.tied

    def __repr__(self) -> str:
        output = "factors of the prediction" if self.has_factors else self.output_label
        lines = [f"Reasons for {format_count(len(self), 'row')}, {output}"]
        for row in range(min(len(self), 5)):
            label = row if self.table.index is None else self.table.index[row]
            lines += [f"row {label}", self.describe(row) or "  no feature contributes"]
        return "\n".join(lines + ["..."] * (len(self) > 5))
