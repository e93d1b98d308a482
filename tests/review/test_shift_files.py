"""`whyfast shift`, whole and in chunks."""

import joblib
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal

import whyfast as wf
from whyfast.cli import main


def month(rows, seed, moved=0.0):
    """Sorted rows, so that no chunk is like the whole."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal([moved, 0], size=(rows, 2)), columns=["a", "b"]).sort_values("b")
    X["city"] = pd.Categorical(rng.choice(["Lima", "Oslo"], rows))
    bad = X.a + X.a * X.b + (X.city == "Oslo") + rng.logistic(size=rows) > 0
    weights = rng.random(rows) * (np.arange(rows) >= 1000)
    X = X.assign(
        status=np.where(bad, "bad", "good"), w=weights, id=[f"{i:05}" for i in range(rows)]
    )
    return X.reset_index(drop=True)


X, REFERENCE, FEATURES = month(3500, 1, 0.5), month(2200, 2), ["a", "b", "city"]
NEW, OLD = (
    LGBMClassifier(n_estimators=10, num_leaves=6, n_jobs=1, verbose=-1).fit(t[own], t.status)
    for t, own in ((X, FEATURES), (REFERENCE, ["b", "a"]))
)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.to_parquet("now.parquet")
    REFERENCE.iloc[:, ::-1].to_csv("before.csv", index=False)
    joblib.dump(NEW, "new.joblib")
    joblib.dump(OLD, "old.joblib")

    def run(arguments, code=0):
        command = f"shift new.joblib now.parquet --trust-pickle {arguments}".split()
        result = CliRunner().invoke(main, command, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.output

    return run


@pytest.fixture(params=[10_000, 1000], ids=["whole", "chunks"])
def chunk_rows(request, monkeypatch):
    monkeypatch.setattr("whyfast._batch.shift.MAX_CHUNK_ROWS", request.param)
    return request.param


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ("", {}),
        ("--output probability --target bad", {"output": "probability", "target": "bad"}),
        ("--weight w", {"sample_weight": X.w, "reference_weight": REFERENCE.w}),
        ("--label status", {"y": X.status, "reference_y": REFERENCE.status}),
        ("--reference-model old.joblib", {"reference_model": OLD}),
        ("--offset w --group ab=a,b", {"offset": "w", "groups": {"ab": ["a", "b"]}}),
    ],
)
def test_files_give_the_result_of_their_tables(run, chunk_rows, arguments, options):
    run(f"--reference before.csv --out shift.parquet {arguments}")
    expected = wf.shift(NEW, X, reference=REFERENCE, **options).to_frame().set_index("feature")
    found = pd.read_parquet("shift.parquet").set_index("feature").loc[expected.index]
    assert found.contribution.sum() == pytest.approx(expected.contribution.sum())
    allowed = expected.standard_error if chunk_rows < len(X) else 1e-9
    assert (abs(found.contribution - expected.contribution) <= allowed).all()
    assert_allclose(found.standard_error, expected.standard_error, rtol=0.6)
    assert_allclose(found[["mean", "reference_mean"]], expected[["mean", "reference_mean"]])


@pytest.mark.parametrize("reference", ["", "--reference before.csv"])
def test_changed_rows_are_written_with_their_ids(run, chunk_rows, reference):
    printed = run(f"--reference-model old.joblib --changed rows.parquet --keep id {reference}")
    before, after = OLD.predict(X[["b", "a"]]), NEW.predict(X[FEATURES])
    found, differs = pd.read_parquet("rows.parquet"), before != after
    assert_array_equal(found[["id", "before"]], np.c_[X.id[differs], before[differs]])
    assert_array_equal(found.row, np.flatnonzero(differs))
    assert f"changed in {differs.sum():,} rows ({differs.mean():.2%})" in printed


def test_mistakes_are_named_and_lose_nothing(run):
    assert "nothing to compare" in run("", code=2)
    assert "--reference-model" in run("--reference before.csv --changed rows.parquet", code=2)
    run("--reference before.csv --out now.parquet --overwrite", code=3)
    pd.testing.assert_frame_equal(pd.read_parquet("now.parquet"), X)
    REFERENCE.drop(columns="b").to_csv("narrow.csv")
    assert "'b'" in run("--reference narrow.csv", code=2)
    REFERENCE.assign(w=-REFERENCE.w).to_csv("negative.csv")
    assert "negative" in run("--reference negative.csv --weight w", code=2)
