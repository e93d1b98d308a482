"""The commands, with each kind of model file."""

import os
import subprocess
import sys

import joblib
import pandas as pd
import pytest
import skops.io
from catboost import CatBoostRegressor
from click.testing import CliRunner
from lightgbm import LGBMRegressor
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from xgboost import XGBRegressor

import whyfast as wf
from whyfast.cli import main


def run(*arguments, code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


@pytest.fixture
def model(pipeline, tmp_path):
    skops.io.dump(pipeline, tmp_path / "model.skops")
    return tmp_path / "model.skops"


@pytest.mark.parametrize("name", ["x.json", "x.ubj", "l.txt", "c.cbm"])
def test_a_boosters_file_gives_the_boosters_values(name, loans, data, tmp_path, out):
    booster = {
        "x": XGBRegressor(n_estimators=3),
        "l": LGBMRegressor(n_estimators=3, verbose=-1),
        "c": CatBoostRegressor(3, verbose=0, allow_writing_files=False),
    }[name[0]].fit(loans[["age", "income"]], loans["age"])
    getattr(booster, "booster_", booster).save_model(str(tmp_path / name))
    assert "Explained 90 rows" in run(
        "explain", tmp_path / name, data, "--out", out, "--keep", "id"
    )
    assert_allclose(wf.load(out).values, wf.shapley(booster, loans).values, atol=1e-9)


def test_options_reach_the_method_and_conflicts_have_their_own_exit_code(
    model, pipeline, loans, data, out
):
    run("explain", model, data, "--out", out, "--background", data, "--target", "default")
    expected = wf.shapley(pipeline, loans, background=loans, target="default")
    assert_allclose(wf.load(out).values, expected.values, atol=1e-12)
    assert "differs in its" in run("explain", model, data, "--out", out, "--top", 2, code=3)
    assert "does not exist" in run("explain", model, "nothing.csv", "--out", out, code=2)


def test_top_reasons_can_be_held_to_one_direction(model, pipeline, loans, data, out):
    assert "Pass top" in run("explain", model, data, "--out", out, "--direction", "up", code=2)
    run("explain", model, data, "--out", out, "--top", 1, "--direction", "up")
    highest = pd.Series(wf.shapley(pipeline, loans).values.max(axis=1))
    assert_allclose(pd.read_parquet(out)["reason_1_contribution"], highest.where(highest > 0))
    run("explain", model, data, "--out", out, "--top", 1, "--direction", "down", code=3)


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("name", ["model.pkl", "model.json"])
def test_a_pickle_is_not_loaded_unless_trusted(name, pipeline, data, tmp_path, out):
    joblib.dump(Trap(tmp_path / "sprung"), tmp_path / name)
    assert "--trust-pickle" in run("explain", tmp_path / name, data, "--out", out, code=2)
    assert not (tmp_path / "sprung").exists()
    joblib.dump(pipeline, tmp_path / name)
    run("explain", tmp_path / name, data, "--out", out, "--trust-pickle")


def test_a_skops_file_that_names_a_function_needs_trust(data, tmp_path, out):
    skops.io.dump(make_pipeline(FunctionTransformer(os.getcwd)), tmp_path / "model.skops")
    assert "getcwd" in run("explain", tmp_path / "model.skops", data, "--out", out, code=2)


def test_a_model_is_loaded_once_although_a_target_is_looked_up(model, data, out, monkeypatch):
    loads, load = [], skops.io.load
    monkeypatch.setattr(skops.io, "load", lambda *a, **k: loads.append(a) or load(*a, **k))
    CliRunner().invoke(main, ["explain", str(model), str(data), "--out", str(out), "--target", "0"])
    assert len(loads) == 1


def test_a_function_is_named_by_module_and_attribute(loans, tmp_path, out, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    (tmp_path / "scoring_rule.py").write_text("def score(X):\n    return 2 * X['age']\n")
    loans[["age", "income"]].to_csv("ages.csv", index=False)
    arguments = ["ages.csv", "--out", out, "--background", "ages.csv"]
    assert "cannot be found" in run("explain", "scoring_rule:other", *arguments, code=2)
    run("explain", "scoring_rule:score", *arguments)
    assert_allclose(pd.read_parquet(out)["shap_age"], 2 * (loans["age"] - loans["age"].mean()))


def test_importance_effects_and_report(model, pipeline, loans, outcomes, tmp_path):
    loans.assign(Status=outcomes).to_csv(data := tmp_path / "loans.csv", index=False)
    table = tmp_path / "table.parquet"
    assert "income" in run("importance", model, data, "--label", "status", "--out", table)
    expected = wf.permutation_importance(pipeline, loans, outcomes).to_frame()
    assert_allclose(pd.read_parquet(table)["importance"], expected["importance"])
    run("effects", model, data, "--out", table, code=3)
    run("effects", model, data, "--feature", "Region", "--out", table, "--overwrite")
    expected = wf.partial_dependence(pipeline, loans, features=["region"])["region"]
    assert_allclose(pd.read_parquet(table)["effect"], expected.values)
    run("effects", model, data, "--method", "ale", "--out", tmp_path / "effects.png")
    assert (tmp_path / "effects.png").read_bytes().startswith(b"\x89PNG")
    run(
        "report", model, data, "--label", "Status", "--title", "March", "--out", tmp_path / "r.html"
    )
    assert "March" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_help_loads_no_numerical_library():
    shown = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "whyfast", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "explain" in shown.stdout
    assert "numpy" not in shown.stderr
