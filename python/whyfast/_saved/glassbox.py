"""Save a fitted glass-box model and load it: its attributes, and its answers for a few rows."""

import os
from typing import Any

import numpy as np

from whyfast._base.typing import Floats
from whyfast._saved.check_rows import CHECK_ROWS, make_rows
from whyfast._saved.codec import UnsavableError, write_objects
from whyfast._tables import Column
from whyfast._tables.column import MICROSECONDS_A_DAY
from whyfast.errors import InputError, ModelError


def save_glassbox(path: str | os.PathLike[str], model: Any) -> None:
    rows = make_rows([_choices(column) for column in model.schema_.columns], CHECK_ROWS)
    try:
        content = {"model": model, "rows": rows, "answers": _predict(model, rows)}
        write_objects(path, "glassbox", content)
    except UnsavableError as error:
        name = type(model).__name__
        if not error.owners:
            raise InputError(f"{name} is a class of your own, which only a pickle holds.") from None
        raise InputError(
            f"{name} cannot be saved, because its {error.owners[-1][1]} holds a {error}, which is "
            "not plain data. Replace that, as with set_params, or pickle the model."
        ) from None


def load_glassbox(content: dict[str, Any]) -> Any:
    model, answers = content["model"], content["answers"]
    found = _predict(model, content["rows"])
    if not np.allclose(found, answers, 1e-9, 1e-9 * np.abs(answers).max(), equal_nan=True):
        raise ModelError("its model does not give the answers that it gave")
    return model


def _choices(column: Column) -> Floats:
    if column.kind == "boolean":
        return np.arange(2.0)
    if column.kind == "category":
        return np.arange(float(len(column.levels))) if column.levels else np.array([np.nan])
    day = MICROSECONDS_A_DAY if column.kind == "date" else 1
    return np.array([0.0, 1, 2, 5, 20, 100, 1000, 20_000]) * day


def _predict(model: Any, rows: Floats) -> Floats:
    """Predict encoded rows through the model's public method, as dicts."""
    columns = model.schema_.columns
    records = [
        {column.name: column.label(x) for column, x in zip(columns, row, strict=True)}
        for row in rows.tolist()
    ]
    return np.asarray(getattr(model, "predict_proba", model.predict)(records), np.float64)
