"""A result that is written and loaded is the same result."""

import json
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import whyfast as wf
from tests.contract import world

X = world.people(12, seed=0).set_axis(pd.Index(list("abcdefghijkl"), name="who"))
DATED = X.assign(when=pd.date_range("2024-03-30", periods=12, freq="13h", tz="Europe/Oslo"))


def both(rows):
    return world.Scorer().predict_proba(rows)


RESULTS = {
    "exact": lambda: wf.shapley(world.Scorer(), X[:4], background=X),
    "sampled outputs": lambda: wf.shapley(both, DATED, background=DATED[:2], budget=70, seed=5),
    "grouped": lambda: wf.shapley(world.Scorer(), X, background=X, groups={"g": ["age", "city"]}),
    "one row": lambda: wf.shapley(world.Scorer(), X, background=X)[3],
    "no rows": lambda: wf.shapley(world.Scorer(), X[:0], background=X),
    "polars": lambda: wf.shapley(world.Scorer(), pl.from_pandas(X), background=X),
    "array": lambda: wf.shapley(np.sin, np.eye(3), background=np.zeros(3)),
    "interactions": lambda: wf.shapley_interactions(both, X[:2], background=X),
    "deletion": lambda: wf.feature_deletion(world.Scorer(), X, background=X),
    "lime": lambda: wf.lime(world.Scorer(), X[:1], background=X, budget=200),
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_comes_back_whole(name, tmp_path):
    result = RESULTS[name]()
    result.to_parquet(tmp_path / "result.parquet")
    loaded = wf.load(tmp_path / "result.parquet")
    assert (type(loaded), repr(loaded)) == (type(result), repr(result))
    for field in fields(result):
        found, expected = getattr(loaded, field.name), getattr(result, field.name)
        if isinstance(expected, np.ndarray):
            assert_array_equal(found, expected, strict=True)
        elif field.name != "table":
            assert found == expected
    assert loaded.to_frame().equals(result.to_frame())
    for column in range(result.table.width):
        assert_array_equal(loaded.table.texts(column), result.table.texts(column))


def test_format_1_opens():
    a = wf.load(Path(__file__).parent / "format-1.parquet")
    assert_allclose(a.values, [[2, 1], [0, 0]])
    assert (a.method, a.output, list(a.to_frame().index)) == ("exact", "raw", ["p", "q"])
    assert [(reason.feature, reason.value) for reason in a.reasons()[0]] == [("n", 3), ("s", "yes")]


def test_other_files_and_later_formats_are_refused(tmp_path):
    X.to_parquet(path := tmp_path / "file.parquet")
    with pytest.raises(wf.InputError, match="not a result that whyfast wrote"):
        wf.load(path)
    later = {"whyfast": json.dumps({"format": 2})}
    pq.write_table(pq.read_table(path).replace_schema_metadata(later), path)
    with pytest.raises(wf.InputError, match="has format 2"):
        wf.load(path)
