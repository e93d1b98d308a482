"""Check that the table read from a `DMatrix` means to XGBoost what the matrix itself does."""

import sys
from typing import Any

import numpy as np

from whyfast._models.adapter import ModelAdapter
from whyfast._models.trees.xgboost import XGBoostAdapter
from whyfast._models.verification import VERIFIED_ROWS
from whyfast._tables import Table
from whyfast._tables.containers import stored_offset
from whyfast.errors import InputError


def check_dmatrix(adapter: ModelAdapter, matrix: Any, table: Table) -> None:
    """Raise if an XGBoost model predicts other margins for some rows of the table."""
    if not isinstance(adapter, XGBoostAdapter) or not len(table):
        return
    booster = adapter.model if adapter.is_bare else adapter.model.get_booster()
    if matrix.feature_names not in (None, table.schema.names):
        return  # XGBoost itself cannot match the columns by name.
    rows = np.unique(np.linspace(0, len(table) - 1, VERIFIED_ROWS, dtype=np.intp))
    # A QuantileDMatrix cannot be sliced.
    is_plain = type(matrix) is sys.modules["xgboost"].DMatrix
    sample = matrix.slice(rows, allow_groups=True) if is_plain else matrix
    offset = stored_offset(matrix)
    with adapter.on_one_thread():
        expected = booster.predict(sample, output_margin=True, validate_features=False)
        actual = XGBoostAdapter(booster).predict_margins(
            table.take(rows).to_original(), base_margin=None if offset is None else offset[rows]
        )
    if not np.allclose(actual, expected if is_plain else expected[rows], 1e-5, 1e-6):
        raise InputError(
            "The model predicts other values for this DMatrix than for the rows that can be read "
            "from it. Pass the table that it was made from."
        )
