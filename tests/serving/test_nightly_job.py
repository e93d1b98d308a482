"""A batch job on a saved explainer gives the reasons that the service gives."""

import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import whyfast as wf
from tests.serving.loans import TEXT, Y, fitted, records_of
from whyfast.cli import main


@pytest.mark.parametrize(
    ("name", "options", "suffix"),
    [
        ("lightgbm", {"target": "bad", "groups": {"money": ["income", "debt"]}}, "csv"),
        ("catboost", {}, "parquet"),
        ("kernel", {"method": "kernel", "budget": 300, "seed": 5}, "csv"),
    ],
)
def test_the_command_gives_the_services_reasons(name, options, suffix, tmp_path):
    model, frame = fitted(name)
    saved, data, rows = tmp_path / "model.whyfast", tmp_path / f"rows.{suffix}", TEXT[10:30]
    wf.ShapleyExplainer(model, frame[:10], **options).save(saved)
    getattr(rows, f"to_{suffix}")(data, index=False)
    arguments = ["explain", str(saved), str(data), "--out", str(tmp_path / "out"), "--top", "1"]
    arguments += ["--exclude", "owns", "--name", "state=State", "--code", "state=R1"]
    wording = {"exclude": ["owns"], "names": {"state": "State"}}
    outcome = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.output
    written, service = pd.read_parquet(tmp_path / "out"), wf.load(saved)
    served = [service(record).reasons(1, **wording)[0][0] for record in records_of(rows)]
    assert written["reason_1"].tolist() == [reason.feature for reason in served]
    assert (written["reason_1_code"] == "R1").tolist() == [x.feature == "State" for x in served]
    assert "earlier run" in CliRunner().invoke(main, arguments).output
    assert_allclose(written["reason_1_contribution"], [reason.contribution for reason in served])


def test_a_saved_glass_box_is_a_jobs_model(tmp_path):
    rows = TEXT.dropna()
    model = wf.glassbox.LogisticRegression().fit(rows, Y[rows.index][::-1])
    model.save(saved := tmp_path / "model.whyfast")
    rows.to_parquet(data := tmp_path / "rows.parquet", index=False)
    wf.explain_files(saved, data, tmp_path / "out", background=rows[:5])
    assert_allclose(wf.load(tmp_path / "out").values, wf.shapley(model, rows, background=rows[:5]))
