"""The two tables of a shift, with their weights, outcomes and offsets."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from whyfast._base.typing import Data, Floats
from whyfast._base.validation import check_weights
from whyfast._methods.row_sample import normalize_weights
from whyfast._methods.shapley.loss import Loss
from whyfast._models import read_rows, with_offset
from whyfast._models.inputs import read_against
from whyfast._models.named_options import read_named, without_named
from whyfast._tables import Table
from whyfast.errors import InputError

OPTIONS = {"X": ("y", "sample_weight"), "reference": ("reference_y", "reference_weight")}
"""The names of each table's options for its outcomes and its weights."""


class Given(NamedTuple):
    """One table and the options for its rows, as the user passed them."""

    data: Data
    sample_weight: Any = None
    y: Any = None
    offset: Any = None

    def for_model(self, model: Any, role: str) -> "Given":
        """Return the model's columns, with values for the options that name a column."""
        data, weight, y, offset = self
        y_option, weight_option = OPTIONS[role]
        return Given(
            without_named(model, data, y, weight, offset=offset),
            read_named(data, weight_option, weight, role),
            read_named(data, y_option, y, role),
            offset,
        )


@dataclass(frozen=True)
class Side:
    """Rows, their weights, which sum to 1, and their true values if a loss is explained."""

    table: Table
    weights: Floats
    truths: Floats | None = None

    def __len__(self) -> int:
        return len(self.weights)

    def matrix(self) -> Floats:
        """Return the rows, followed by any offsets and true values."""
        rows = self.table.matrix_with_offsets()
        return rows if self.truths is None else np.hstack([rows, self.truths])

    def take(self, rows: Any) -> Self:
        weights, truths = self.weights[rows], None if self.truths is None else self.truths[rows]
        table = replace(self.table, index=None).take(rows)
        return replace(self, table=table, weights=weights / weights.sum(), truths=truths)

    def with_truths(self, loss: Loss, y: Any, option: str) -> Self:
        try:
            return replace(self, truths=loss.read(y, len(self)))
        except InputError as error:
            if option == "y":
                raise
            raise type(error)(f"With reference as X, and {option} as y: {error}") from None

    def without_zero_weights(self) -> Self:
        return self if self.weights.all() else self.take(np.flatnonzero(self.weights))


def read_sides(model: Any, current: Given, reference: Given | None = None) -> list[Side]:
    """Read X, and the reference if there is one, with the model's columns and the same codes."""
    if reference is None:
        return [_side(read_rows(model, current.data, offset=current.offset), current, "X")]
    earlier = read_rows(model, reference.data, "reference", reference.offset)
    table, encoded = read_against(model, current.data, earlier)
    table = with_offset(table, model, current.data, current.offset)
    if table.n_offsets != earlier.n_offsets:
        raise InputError(
            "X and reference need the same offsets. Pass both offset and reference_offset, or name "
            "a column of both tables in offset."
        )
    earlier = replace(encoded, schema=table.schema, offset=earlier.offset)
    return [_side(table, current, "X"), _side(earlier, reference, "reference")]


def _side(table: Table, given: Given, role: str) -> Side:
    if not len(table):
        raise InputError(f"{role} has no rows. Pass at least one.")
    weights = check_weights(OPTIONS[role][1], given.sample_weight, len(table))
    return Side(table, normalize_weights(weights, len(table)))
