"""Batch jobs, the command line and the report take offsets, weights and the methods' options."""

import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import whyfast as wf
from tests.offsets.models import CLAIMS, LAPSED, LOG_EXPOSURE, X, fitted, with_keyword
from whyfast.cli import main

WEIGHTS = np.arange(len(X)) % 3
POLICIES = X.assign(t=LOG_EXPOSURE, w=WEIGHTS, claims=CLAIMS)


@pytest.fixture
def run(tmp_path):
    """Run a command on a model and a CSV file, and return its message."""

    def run(command, model, *options, data=POLICIES, code=0):
        joblib.dump(model, tmp_path / "model.joblib")
        data.to_csv(tmp_path / "data.csv", index=False)
        files = [tmp_path / "model.joblib", tmp_path / "data.csv", "--trust-pickle"]
        result = CliRunner().invoke(main, [command, *map(str, [*files, *options])])
        assert result.exit_code == code, (result.output, result.exception)
        return result.output

    return run


@pytest.mark.parametrize(("task", "offset"), [("poisson", "t"), ("binary", "-1.5")])
def test_a_job_explains_and_predicts_at_the_offset(run, tmp_path, task, offset):
    case, out = fitted("xgboost", task), tmp_path / "out"
    run("explain", case.model, "--out", out, "--offset", offset, "--keep", "t", "--part-rows", 128)
    numbers = LOG_EXPOSURE if offset == "t" else np.full(len(X), -1.5)
    assert_allclose(wf.load(out).predictions, case.raw(X, numbers), atol=1e-5)
    assert_allclose(wf.load(out).offset, numbers)
    assert_allclose(pd.read_parquet(out)[f"model_{case.output}"], case.linked(X, numbers), 1e-5)


def test_a_function_in_a_job_gets_the_offset_and_not_its_column(tmp_path):
    function, rows = with_keyword(fitted("glm", "poisson").linked), POLICIES[[*X, "t"]][:5]
    expected = wf.shapley(function, rows, background=X[:4], offset="t")
    rows.to_parquet(tmp_path / "rows.parquet")
    options = {"background": rows.assign(**X[:4])[:4], "offset": "t", "keep": None}
    wf.explain_files(function, tmp_path / "rows.parquet", tmp_path / "out", **options)
    assert_allclose(wf.load(tmp_path / "out").values, expected.values)
    [batch] = wf.BatchExplainer(function, rows, **options)([pa.RecordBatch.from_pandas(rows)])
    assert_allclose(batch["shap_age"], expected.values[:, 0])
    for name, bad in [("offset", np.zeros(5)), ("keep", 3)]:
        with pytest.raises(wf.InputError, match=f"{name} (is|must be) the name"):
            wf.BatchExplainer(function, rows, **options | {name: bad})


@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_a_bad_offset_is_located(run, tmp_path, bad):
    data, model = (
        POLICIES.assign(t=POLICIES.t.mask(X.index == 200, bad)),
        fitted("glm", "poisson").model,
    )
    message = run("effects", model, "--offset", "t", data=data, code=2)
    assert "'t'" in message
    assert "201" in message
    job = ["--out", tmp_path / "out", "--background", tmp_path / "data.csv", "--offset", "t"]
    assert run("explain", model, *job, data=data, code=2) == message


def test_groups_tolerance_and_output_reach_the_method(run, tmp_path):
    model, out, rows = fitted("lightgbm", "binary").model, tmp_path / "out", X[:10]
    options = ["--group", "car=power,density", "--tolerance", 0.1, "--output", "probability"]
    run("explain", model, "--out", out, "--background", tmp_path / "data.csv", *options, data=rows)
    groups = {"car": ["power", "density"]}
    expected = wf.shapley(model, rows, background=rows, groups=groups, output="probability")
    assert wf.load(out).feature_names == expected.feature_names
    assert_allclose(wf.load(out).values, expected.values)
    assert "NAME=COLUMN" in run("explain", model, "--out", out, "--group", "car", code=2)


@pytest.mark.parametrize("output", ["loss", "rescaled_probability"])
def test_a_job_explains_a_loss_or_a_rescaled_probability(run, tmp_path, output):
    case, out = fitted("lightgbm", "binary"), tmp_path / "out"
    rows = POLICIES.assign(lapsed=LAPSED)[:20]
    flags = ["--output", output, "--offset", "t", "--background", tmp_path / "data.csv"]
    flags += ["--label", "lapsed"] * (output == "loss")
    run("explain", case.model, "--out", out, "--part-rows", 8, *flags, data=rows)
    a, p = wf.load(out), case.linked(X, LOG_EXPOSURE)
    expected = -np.log(np.where(LAPSED, p, 1 - p)) if output == "loss" else p
    assert_allclose(a.predictions, expected[:20])
    assert_allclose(a.base_values + a.values.sum(axis=1), expected[:20])


def test_the_constraints_of_counterfactuals_reach_the_method(run, tmp_path):
    model, out, rows = fitted("glm", "poisson").model, tmp_path / "out", X[:30]
    flags = "--method counterfactuals --desired 1.5: --increase age --range age=:1 --step age=0.25"
    flags += " --allowed power=2,3 --cost power=4 --mutable age,power --sparsity 0.5"
    run(
        "explain",
        model,
        "--out",
        out,
        "--background",
        tmp_path / "data.csv",
        *flags.split(),
        data=rows,
    )
    expected = wf.counterfactuals(
        model,
        rows,
        background=rows,
        desired=(1.5, None),
        directions={"age": "increase"},
        ranges={"age": (None, 1)},
        steps={"age": 0.25},
        allowed={"power": [2, 3]},
        costs={"power": 4},
        mutable=["age", "power"],
        sparsity=0.5,
    )
    assert expected.changed.any()
    assert_allclose(pd.read_parquet(out).cost, expected.costs)


def test_importance_and_effects_take_columns_of_offsets_and_weights(run, tmp_path):
    model, out = fitted("lightgbm", "poisson").model, tmp_path / "out.parquet"
    flags = ["--offset", "t", "--weight", "w", "--out", out, "--overwrite"]
    options = {"offset": LOG_EXPOSURE, "sample_weight": WEIGHTS}
    run("importance", model, "--label", "claims", *flags)
    expected = wf.permutation_importance(model, X, CLAIMS, **options).to_frame()
    assert_allclose(pd.read_parquet(out).importance, expected.importance)
    run("effects", model, "--method", "ale", *flags)
    expected = wf.ale(model, X, **options).to_frame()
    assert_allclose(pd.read_parquet(out).standard_error, expected.standard_error)


def test_the_report_takes_offsets_and_weights():
    case, kept = fitted("xgboost", "poisson"), WEIGHTS > 0
    report = wf.report(case.model, POLICIES, CLAIMS, offset="t", sample_weight=WEIGHTS, rows=[4])
    results, predictions = report.results, case.linked(X, LOG_EXPOSURE)
    assert_allclose(np.exp(results["Shapley values"].predictions), predictions[kept], 1e-5)
    mae = np.average(np.abs(predictions - CLAIMS), weights=WEIGHTS)
    assert_allclose(results["Permutation importance"]["mae"].baseline, mae, 1e-5)
    effect = results["Partial dependence"]["age"]
    at_first = case.linked(X.assign(age=effect.grid[0]), LOG_EXPOSURE)
    assert_allclose(effect.values[0], np.average(at_first, weights=WEIGHTS), 1e-5)
    assert_allclose(results["Counterfactual of row 4"].before, predictions[4], 1e-5)
    assert_array_equal(results["Shapley values of row 4"].offset, LOG_EXPOSURE[4])
    assert "weighted mean absolute" in report.html
