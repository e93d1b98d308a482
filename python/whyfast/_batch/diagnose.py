"""Finding the cell that a model refuses, after it has raised on a batch."""

from typing import Any

from whyfast._batch.predictions import predict
from whyfast._conversion.raw import BadValue, first_failing_row
from whyfast._conversion.schema import InputSchema

_MAX_TRIED_ROWS = 20
"""How many rows are tried in search of one that the model accepts."""


def find_refused_cell(
    model: Any, schema: InputSchema, features: Any, background: Any, offset: float | None
) -> BadValue | None:
    """Find the first row on which the model raises and, if one cell causes that, its column.

    Returns None if the rows are not at fault: the model accepts all of them, or none.
    """

    def failure(rows: Any) -> Exception | None:
        try:
            predict(model, schema.frame(rows), offset=offset)
        except Exception as error:
            return error
        return None

    if failure(features) is None:
        return None
    row = first_failing_row(
        len(features),
        lambda start, stop: predict(model, schema.frame(features[start:stop]), offset=offset),
    )
    pools = [features] if background is None else [features, background]
    others = (pool[i : i + 1] for pool in pools for i in range(min(len(pool), _MAX_TRIED_ROWS)))
    good = next((rows for rows in others if failure(rows) is None), None)
    bad = features[row : row + 1]
    if good is None or (error := failure(bad)) is None:
        return None
    message = str(error).strip().partition("\n")[0].rstrip(".")
    reason = f"{type(error).__name__}: {message:.300}"
    for i, name in enumerate(schema.names):
        if failure(good.set_column(i, name, bad[i])) is not None:
            value = "a missing value" if bad[i].null_count else repr(bad[i][0].as_py())
            return BadValue(row, name, f"the model refuses {value} ({reason})")
    return BadValue(row, None, f"the model refuses the row ({reason})")
