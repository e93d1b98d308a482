import html
import re

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import whyfast as wf
from tests.report.models import HOSTILE, Counting, pipeline


@pytest.fixture(scope="module")
def pipeline_report():
    model, X, y = pipeline()
    return model, X, wf.report(model, X, y, rows=[5], fixed=["home"], title="<i>Loans</i>")


def test_a_pipelines_report_has_every_section_and_the_models_own_numbers(pipeline_report):
    model, X, report = pipeline_report
    sections = re.findall(r'<section id="(\w+)"', report.html)
    assert " ".join(sections) == (
        "performance importance effects interactions slices related surrogate rows methods"
    )
    row = report.results["Shapley values of row 1005"]
    assert row.predictions == pytest.approx(model.predict_proba(X[5:6])[:, 1])
    assert report.results["Rule of row 1005"][0].covers(X[5:6]).all()
    changed = report.results["Counterfactual of row 1005"].rows
    assert model.predict(changed) != model.predict(X[5:6])
    assert changed.home.item() == X.home.iloc[5]
    assert f"<dt>Most important</dt><dd>{html.escape(HOSTILE)}, home" in report.html
    assert f"whyfast {wf.__version__}" in report.html


def test_the_first_of_two_classes_can_be_the_target(pipeline_report):
    model, X, usual = pipeline_report
    first = model.classes_[0]
    found = wf.report(model, X, target=first).results
    assert found["Shapley values"].values == pytest.approx(-usual.results["Shapley values"].values)
    assert found["Partial dependence"].output_names == (first,)
    highest = next(found[name] for name in found if name.startswith("Shapley values of"))
    assert highest.predictions == pytest.approx(model.predict_proba(X)[:, 0].max())


def test_the_page_refers_to_nothing_and_users_text_is_no_markup(pipeline_report, tmp_path):
    page = pipeline_report[2].save(tmp_path / "report.html").read_text(encoding="utf-8")
    assert not any(part in page for part in ("<script", "<img", "<b>", "<i>", "http:", "https:"))
    tags = " ".join(re.findall(r"<[^>]*>", page))
    assert {link[0] for link in re.findall(r'(?:href|src)="([^"]*)', tags)} == {"#", "d"}
    assert "<svg" not in pipeline_report[2]._repr_html_()


def test_a_failed_save_leaves_the_earlier_page(pipeline_report, tmp_path):
    resource = pytest.importorskip("resource")
    path = pipeline_report[2].save(tmp_path / "report.html")
    page, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            pipeline_report[2].save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert ([*tmp_path.iterdir()], path.read_bytes()) == ([path], page)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_surrogate_follows_the_probability_of_classes_that_never_win(classes):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (1500, 2))
    y = (rng.random(1500) < 0.05 * (X[:, 0] + 1) ** 2) * rng.integers(1, classes, 1500)
    model = LogisticRegression().fit(X, y)
    report = wf.report(model, X, rows=[], max_rows=100)
    tree, truth = report.results["Surrogate tree"], model.predict_proba(X)
    assert not model.predict(X).any()
    assert len(tree.rules) == 8
    assert np.abs(tree.predict(X) - (truth[:, 1] if classes == 2 else truth)).mean() < 0.01


def test_a_black_box_keeps_its_budget_and_says_what_was_sampled():
    X = np.random.default_rng(0).normal(size=(5000, 14))
    model = Counting(lambda X: X[:, 3] * X[:, 5] + 2 * X[:, 3])
    report = wf.report(model, X, model.function(X), budget=200_000)
    assert model.rows <= report.model_rows <= 200_000
    assert f"a sample of {len(report.results['Shapley values'])} of 5,000 rows" in report.html
    assert list(report.results["Partial dependence of a pair"]) == [("x3", "x5")]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"y": [1, 2]}, wf.InputError, "y has shape"),
        ({"rows": [30]}, wf.InputError, "at most 29"),
        ({"fixed": ["age"]}, wf.InputError, "fixed names 'age'"),
        ({"target": "cat"}, wf.InputError, "target is 'cat'"),
        ({"rows": range(20), "budget": 200_000}, wf.CostError, "needs a budget of 1,000,"),
    ],
)
def test_bad_options_are_refused_before_the_work(options, error, message):
    model = Counting(lambda X: X[:, 0] + 0.5)
    with pytest.raises(error, match=message):
        wf.report(model, np.eye(30, 2), **options)
    assert model.rows < 100
