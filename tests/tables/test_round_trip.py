"""A table that goes into the core comes back as it was: type, names, dtypes and values."""

import datetime as dt
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pyarrow as pa
import pytest
import scipy.sparse as sp

from whyfast._tables import read_like, read_table

MOMENTS = ["2024-03-31 01:30:00.25", None, "1969-12-31 23:59:59.00"]
FINE_MOMENTS = ["2024-01-01 00:00:00.000000001", None, "2024-01-01 00:00:00.000000002"]
HUGE = [2**62 + 1, 2**62 + 2, -5]

PANDAS = {
    "float64": pd.Series([0.1, np.nan, -np.inf]),
    "float32": pd.Series([0.1, np.nan, 3], dtype="float32"),
    "int8": pd.Series([1, -2, 3], dtype="int8"),
    "huge": pd.Series(HUGE),
    "unsigned": pd.Series([2**64 - 1, 0, 1], dtype="uint64"),
    "bool": pd.Series([True, False, True]),
    "Int64": pd.Series([1, None, 3], dtype="Int64"),
    "huge Int64": pd.Series([2**62 + 1, None, 3], dtype="Int64"),
    "Float32": pd.Series([0.1, None, 3], dtype="Float32"),
    "boolean": pd.Series([True, None, False], dtype="boolean"),
    "str": pd.Series(["b", None, "a"]),
    "string": pd.Series(["b", None, "a"], dtype="string"),
    "object": pd.Series(["b", np.nan, "a"], dtype=object),
    "mixed": pd.Series(["b", 2, 0.5], dtype=object),
    "object numbers": pd.Series([1, None, 3], dtype=object),
    "all missing": pd.Series([None, None, None], dtype=object),
    "decimal": pd.Series([Decimal("0.1"), None, Decimal(2)]),
    "category": pd.Series(pd.Categorical(["z", None, "a"], ["z", "unused", "a"], ordered=True)),
    "number category": pd.Series([30, 10, 20], dtype="category"),
    "intervals": pd.Series(pd.cut([1, 5, 9], 3)),
    "datetime": pd.Series(MOMENTS, dtype="datetime64[ms]"),
    "nanoseconds": pd.Series(FINE_MOMENTS, dtype="datetime64[ns]"),
    "zoned": pd.Series(MOMENTS, dtype="datetime64[us]").dt.tz_localize("Europe/Oslo"),
    "days": pd.Series([dt.date(2024, 1, 2), None, dt.date(1999, 1, 1)]),
    "timedelta": pd.Series([1, None, 3], dtype="timedelta64[s]"),
    "period": pd.Series(["2024-01", None, "2023-02"], dtype="period[M]"),
    "sparse": pd.Series([0, 1.5, 0], dtype="Sparse[float]"),
    "arrow int": pd.Series([1, None, 3], dtype="int32[pyarrow]"),
    "arrow bool": pd.Series([True, None, False], dtype="bool[pyarrow]"),
    "arrow date": pd.Series(
        [dt.date(2024, 1, 2), None, dt.date(1999, 1, 1)], dtype="date32[pyarrow]"
    ),
    "arrow moment": pd.Series(
        [dt.datetime(2024, 1, 2, 3), None, None], dtype="timestamp[us][pyarrow]"
    ),
}

POLARS = {
    "nulls": pl.Series([0.1, None, 3.0]),
    "nans": pl.Series([0.1, np.nan, 3.0], dtype=pl.Float32),
    "int": pl.Series([1, None, 3], dtype=pl.UInt16),
    "whole": pl.Series([1, 2, 3]),
    "huge": pl.Series([2**62 + 1, None, 3]),
    "bool": pl.Series([True, None, False]),
    "string": pl.Series(["b", None, "a"]),
    "no strings": pl.Series([None, None, None], dtype=pl.String),
    "categorical": pl.Series(["b", None, "a"], dtype=pl.Categorical),
    "enum": pl.Series(["z", None, "a"], dtype=pl.Enum(["z", "unused", "a"])),
    "decimal": pl.Series([Decimal("19.99"), None, Decimal("0.07")]),
    "date": pl.Series([dt.date(2024, 1, 2), None, dt.date(1900, 1, 1)]),
    "datetime": pl.from_pandas(PANDAS["datetime"]),
    "nanoseconds": pl.from_pandas(PANDAS["nanoseconds"]),
    "zoned": pl.from_pandas(PANDAS["zoned"]),
    "duration": pl.Series([dt.timedelta(1), None, dt.timedelta(2)]),
}

ARRAYS = {
    "float32": np.array([[0.1, np.nan], [2, 3]], np.float32),
    "fortran": np.asfortranarray([[0.1, np.nan], [2, 3]]),
    "int16": np.array([[1, 2], [3, 4]], np.int16),
    "huge": np.array([[2**62 + 1, 2], [3, 4]]),
    "bool": np.array([[True, False], [False, False]]),
    "text": np.array([["a", "long"], ["b", "c"]]),
    "objects": np.array([["a", 1, 0.5], [None, 2, 1.5]], object),
    "dates": np.array([["2024-01-01", "NaT"], ["1999-01-01", "2000-01-01"]], "datetime64[D]"),
}


@pytest.fixture(params=["as small", "as large"])
def rebuilt(request, monkeypatch):
    if request.param == "as large":
        monkeypatch.setattr("whyfast._tables.reading.CHUNK_CELLS", 0)
        monkeypatch.setattr("whyfast._tables.arrow_frames._FEW_ROWS", 0)

    def through_the_core(data):
        schema = pickle.loads(pickle.dumps(read_table(data).schema))
        return read_like(schema, data).to_original()

    return through_the_core


@pytest.mark.parametrize("name", PANDAS)
def test_a_pandas_column_comes_back_as_it_was(name, rebuilt):
    frame = pd.DataFrame({name: PANDAS[name], 7: [1.0, 2.0, 3.0]}).set_axis(["x", "y", "z"])
    pd.testing.assert_frame_equal(rebuilt(frame), frame, check_exact=True)


@pytest.mark.parametrize("name", POLARS)
def test_a_polars_column_comes_back_as_it_was(name, rebuilt):
    frame = pl.DataFrame({name: POLARS[name], "other": [1.0, 2.0, 3.0]})
    polars.testing.assert_frame_equal(rebuilt(frame), frame, check_exact=True)


@pytest.mark.parametrize("name", POLARS)
def test_a_pyarrow_column_comes_back_as_it_was(name, rebuilt):
    table = pl.DataFrame({name: POLARS[name]}).to_arrow()
    table = pa.concat_tables([table, table])
    found = rebuilt(table)
    assert found.schema.types == table.schema.types
    assert repr(found.to_pydict()) == repr(table.to_pydict())


@pytest.mark.parametrize("name", ARRAYS)
def test_an_array_comes_back_as_it_was(name, rebuilt):
    found = rebuilt(ARRAYS[name])
    assert found.dtype == ARRAYS[name].dtype
    assert repr(found.tolist()) == repr(ARRAYS[name].tolist())


@pytest.mark.parametrize("form", [sp.csr_matrix, sp.csc_array, sp.coo_matrix, sp.lil_matrix])
def test_a_sparse_matrix_keeps_its_format_and_its_stored_zeros(form, rebuilt):
    matrix = form(sp.csr_matrix((np.float32([2, 0, 5]), [0, 2, 1], [0, 2, 2, 3]), shape=(3, 3)))
    found = rebuilt(matrix)
    assert (type(found), found.dtype, found.nnz) == (form, np.float32, 3)
    assert (found != matrix).nnz == 0


def test_none_and_nan_stay_apart_in_a_column_of_objects():
    first = pd.DataFrame({"a": pd.Series(["x", np.nan], dtype=object)})
    later = pd.DataFrame({"a": pd.Series([None, "y"], dtype=object)})
    both = pd.concat([later, first])
    for schema, frame in ((read_table(first).schema, later), (read_table(both).schema, both)):
        assert repr(read_like(schema, frame).to_original()["a"].tolist()) == repr(
            frame["a"].tolist()
        )


@pytest.mark.parametrize(
    ("name", "texts"),
    [
        ("float32", ["0.1", "missing", "3"]),
        ("Int64", ["1", "missing", "3"]),
        ("boolean", ["True", "missing", "False"]),
        ("category", ["z", "missing", "a"]),
        ("zoned", ["2024-03-31 01:30:00.250000+01:00", "missing", "1969-12-31 23:59:59+01:00"]),
        ("arrow date", ["2024-01-02", "missing", "1999-01-01"]),
    ],
)
def test_values_read_in_the_users_labels_and_lead_back_to_their_numbers(name, texts):
    table = read_table(PANDAS[name].to_frame())
    column, numbers = table.schema.columns[0], table.column(0)
    assert table.texts(0).tolist() == texts
    np.testing.assert_array_equal([column.number(column.label(n)) for n in numbers], numbers)


@pytest.mark.parametrize("unit", ["s", "us", "ns"])
def test_a_duration_is_shown_in_days_and_hours(unit):
    waits = pd.Series(pd.to_timedelta(["3 days", "90 minutes"]), dtype=f"timedelta64[{unit}]")
    texts = read_table(waits.to_frame("wait")).texts(0)
    assert (texts[0], texts[1][-7:]) == ("3 days", "1:30:00")
