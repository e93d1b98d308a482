import html
import re

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from lightgbm import LGBMClassifier, LGBMRanker, LGBMRegressor
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import mean_poisson_deviance, roc_auc_score
from sklearn.tree import DecisionTreeClassifier

import whyfast as wf
from tests.report.models import HOSTILE, Counting, default_probability, loans
from whyfast._methods.calibration import Predictions
from whyfast.cli import main

LIGHT = {"n_estimators": 40, "num_leaves": 6, "n_jobs": 1, "verbose": -1}
TRAIN, TRAIN_Y = loans(4000, 0)
LOGISTIC = LogisticRegression().fit(TRAIN, TRAIN_Y)


@pytest.fixture
def without_figures(monkeypatch):
    """Drawing is most of a small report's time."""
    monkeypatch.setattr("whyfast._report.display.figure_html", lambda draw: "")


def said(report, kind):
    return "\n".join(text for own, text in report.findings if own == kind)


def text_of(report, section):
    markup = re.search(rf'(?s)<section id="{section}">(.*?)</section>', report.html)[1]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def number_after(label, text):
    return float(re.search(rf"{label} (\d+(?:\.\d+)?)", text)[1])


@pytest.fixture(scope="module")
def reviewed():
    """A booster on rows whose debt has risen, and whose women default more than it predicts."""
    model = LGBMClassifier(monotone_constraints=[0, -1, 0, 0], **LIGHT).fit(TRAIN, TRAIN_Y)
    X, y = loans(3000, 1, moved=0.7)
    X["sex"] = np.where(X.income < -0.5, "f", "m")
    y = y | ((X.sex == "f") & (X.index % 2 == 0))
    report = wf.report(
        model,
        X,
        y,
        directions={"income": "down", "debt": "down"},
        segments="sex",
        reference=TRAIN,
        reference_y=TRAIN_Y,
        rows=[3],
        names={"debt": "Owed", "income": HOSTILE, "sex": "Gender"},
        class_names=["repaid", "late"],
    )
    return model, X, y, report


def test_findings_name_what_was_planted(reviewed):
    model, X, y, report = reviewed
    predicted, is_woman = model.predict_proba(X.drop(columns="sex"))[:, 1], X.sex == "f"
    drivers, concerns = said(report, "driver"), said(report, "concern")
    assert re.match(r"The model relies most on Owed .*\nAs Owed goes .* rises from", drivers)
    auc = number_after("AUC is", said(report, "performance"))
    assert auc == pytest.approx(roc_auc_score(y, predicted), abs=1e-3)
    assert "does not always fall with Owed" in concerns
    assert f"proved for every possible row for {HOSTILE} (down)" in said(report, "check")
    assert re.search(r"Since the reference, the mean probability .* gap: Owed \(", concerns)
    assert re.search(r"The values of Owed \(.*\) differ much", concerns)
    assert f"is {100 * predicted[is_woman].mean():.3g}% for 'f', against" in concerns
    assert re.search(rf"Gender is 'f', the model is too low.* {y[is_woman].mean():.1%}", concerns)
    assert re.search(r"related features together: .*rent", concerns)
    gap = report.results["Gap by sex"]
    assert gap.gap == pytest.approx(predicted[is_woman].mean() - predicted[~is_woman].mean())
    opening = html.unescape(report.html.partition("<main>")[0])
    assert all(text in opening for _, text in report.findings)


def test_display_names_are_all_over_the_page_as_text_but_not_in_the_results(reviewed):
    _, X, _, report = reviewed
    page = report.html.partition('<section id="methods">')[0]
    assert not re.search(r"\b(debt|income|sex|class [01])\b|<script", page)
    assert report.results["Shapley values"].feature_names[:2] == ["debt", "income"]
    assert report.results["Rule of row 3"][0].covers(X[3:4]).all()


def test_a_rows_sentence_waterfall_and_counterfactual_have_one_scale(reviewed):
    model, X, _, report = reviewed
    truth, text = model.predict_proba(X[3:4].drop(columns="sex"))[0, 1], text_of(report, "rows")
    for label in ("probability of 'late' is", "prediction", r"plausibility .*? → \S+"):
        assert number_after(label, text) == pytest.approx(truth, abs=2e-3)
    assert "log-odds" not in text


def test_a_sound_poisson_model_is_judged_by_deviance_and_explained_by_factors():
    rng, X = np.random.default_rng(0), loans(12_000, 2)[0][["debt", "age"]]
    exposure, weights = rng.uniform(0.1, 1, len(X)), rng.integers(1, 4, len(X))
    y = rng.poisson(exposure * 0.1 * np.exp(0.5 * X.debt))
    model = LGBMRegressor(objective="poisson", **LIGHT)
    model.fit(X[:8000], y[:8000], init_score=(offset := np.log(0.1 * exposure))[:8000])
    X, y, offset, weights = X[8000:], y[8000:], offset[8000:], weights[8000:]
    young = {"young": X.debt > 0}
    report = wf.report(model, X, y, offset=offset, sample_weight=weights, rows=[0], segments=young)
    predicted, text = model.predict(X) * np.exp(offset), text_of(report, "performance")
    deviance = mean_poisson_deviance(y, predicted, sample_weight=weights)
    plain = np.exp(offset) * (weights @ y) / (weights @ np.exp(offset))
    explained = 1 - deviance / mean_poisson_deviance(y, plain, sample_weight=weights)
    ratio = (weights @ y) / (weights @ predicted)
    assert number_after("Poisson deviance", text) == pytest.approx(deviance, rel=3e-3)
    assert number_after("deviance explained", text) == pytest.approx(explained, rel=5e-3)
    assert number_after("actual / predicted", text) == pytest.approx(ratio, rel=5e-3)
    assert report.results["Permutation importance"].baseline[0] == pytest.approx(deviance)
    assert not re.search(r"\br2\b|R² is", report.html)
    assert said(report, "concern").count("\n") == 0  # The segments differ, and nothing else.
    rate = np.average(model.predict(X), weights=weights * np.exp(offset) * (X.debt <= 0))
    gap = report.results["Gap by young"]
    assert min(gap.mean, gap.reference_mean) == pytest.approx(rate)
    for label in ("prediction is", r"\d prediction"):
        found = number_after(label, text_of(report, "rows"))
        assert found == pytest.approx(predicted[0], rel=5e-3)


@pytest.mark.parametrize("seed", range(1, 6))
def test_a_sound_model_raises_no_false_alarm(seed, without_figures):
    X, y = loans(2000, seed)
    segments = {"shop": np.arange(len(X)) % 7}
    options = {"reference": TRAIN, "segments": segments, "groups": {"pay": ["income", "rent"]}}
    report = wf.report(LOGISTIC, X, y, directions={"debt": "up"}, rows=[], **options)
    assert said(report, "concern") == ""
    assert "None of the checks found anything" in report.html


def test_a_useless_a_leaking_and_an_overconfident_model_are_named(without_figures):
    X, y = loans(3000, 1)
    shuffled = np.random.default_rng(0).permutation(y)
    assert "cannot be shown to do better" in said(
        wf.report(LOGISTIC, X, shuffled, rows=[]), "concern"
    )
    leaky = X.assign(paid=y)
    concerns = said(wf.report(LogisticRegression().fit(leaky, y), leaky, y, rows=[]), "concern")
    assert "nearly perfect" in concerns
    assert "come from paid alone" in concerns
    sure = LogisticRegression().fit(X, default_probability(X) > 0.42)
    assert re.search("are off in|too low", said(wf.report(sure, X, y, rows=[]), "concern"))


@pytest.mark.parametrize("output", ["raw", "probability"])
def test_output_groups_and_the_first_class_reach_every_explanation(output, without_figures):
    X, groups = loans(300, 1, moved=1)[0], {"pay": ["income", "rent"]}
    options = {"reference": TRAIN, "directions": {"pay": "up"}, "fixed": "pay", "rows": [0]}
    report = wf.report(LOGISTIC, X, output=output, groups=groups, target=0, **options)
    truth = -LOGISTIC.decision_function(X) if output == "raw" else LOGISTIC.predict_proba(X)[:, 0]
    found = report.results
    for name in ("Shapley values", "Shapley values of row 0", "Shift"):
        assert found[name].feature_names == ["debt", "pay", "age"]
    assert found["Shapley values"].predictions == pytest.approx(truth)
    assert found["Shapley values of row 0"].predictions == pytest.approx(truth[0])
    assert found["Shift"].mean == pytest.approx(truth.mean())
    assert found["Partial dependence"].output == found["Monotonicity"].output == output
    assert not found["Counterfactual of row 0"].changed[0, [1, 3]].any()


def test_free_text_is_listed_and_never_plotted_or_swapped(without_figures):
    from sklearn.compose import make_column_transformer
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.pipeline import make_pipeline

    X, y = loans(300, 0)
    X["note"] = [
        f"case{i} {'overdue' if late else 'fine'} {'word ' * 200}" for i, late in y.items()
    ]
    steps = make_column_transformer((CountVectorizer(), "note"), remainder="passthrough")
    report = wf.report(make_pipeline(steps, LogisticRegression()).fit(X, y), X, y, rows=[0])
    assert re.search(
        r"The texts in note .*? \+[\d.]+ case\d+ overdue", text_of(report, "importance")
    )
    assert "note" not in report.results["Partial dependence"]
    assert not report.results["Counterfactual of row 0"].changed[0, -1]
    assert "word " * 60 not in report.html


def test_every_section_of_a_black_box_fits_its_budget(without_figures):
    (X, y), model = loans(20_000, 1), Counting(default_probability)
    options = {"reference": TRAIN, "reference_y": TRAIN_Y, "directions": {"debt": "up"}}
    report = wf.report(model, X, y, segments=["debt", "income"], budget=200_000, **options)
    assert model.rows <= report.model_rows <= 200_000
    assert {"Shift of the loss", "Gap by income", "Monotonicity"} <= report.results.keys()


def test_the_intervals_of_auc_and_bins_match_the_spread_over_new_rows():
    def run(seed):
        rng = np.random.default_rng(seed)
        p, weights = rng.random(400).round(1), rng.uniform(0.2, 3, 400)
        y = 1.0 * (rng.random(400) < p)
        found = Predictions(p, weights, np.ones(400), y, p * (1 - p))
        bins = found.in_bins(np.arange(400) % 2)
        auc = roc_auc_score(y, p, sample_weight=weights)
        return (
            [auc, bins.predicted[0], bins.actual[0] - bins.predicted[0]],
            [found.auc_error(), bins.predicted_errors[0], bins.bias_errors[0]],
        )

    values, errors = np.swapaxes([run(seed) for seed in range(300)], 0, 1)
    assert errors.mean(axis=0) == pytest.approx(values.std(axis=0), rel=0.15)


def test_tied_predictions_share_a_bin_and_a_step_of_the_gains():
    exposure = np.array([0.3, 0.7, 1.0, 2.0])
    rates, y = np.array([0.1, 0.1, 0.4, 0.1]), np.array([0.0, 1, 2, 1])
    found = Predictions(rates * exposure, np.ones(4), exposure, y, rates)
    assert found.by_prediction(4).actual == pytest.approx([2 / 3, 2])
    assert np.array(found.gains()) == pytest.approx(np.array([[0, 0.25, 1], [0, 0.5, 1]]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"directions": {"wage": "up"}}, "wage"),
        ({"segments": "sex"}, "X lacks the column 'sex'"),
        ({"reference_y": [0]}, "need a reference"),
        ({"reference": TRAIN, "reference_y": [0]}, "reference_y has shape"),
        ({"reference": TRAIN[["debt"]]}, "reference lacks"),
        ({"names": {"debt": "age"}}, "two are called 'age'"),
        ({"class_names": ["a"]}, "class_names has 1"),
        ({"output": "loss"}, "output must be"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(wf.InputError, match=message):
        wf.report(LOGISTIC, TRAIN, TRAIN_Y, **options)


@pytest.mark.parametrize("reference_has_outcomes", [True, False])
def test_the_command_takes_the_same_options(reference_has_outcomes, tmp_path, without_figures):
    (X, y), paths = loans(500, 1, moved=1), [tmp_path / x for x in ("m.txt", "a.csv", "b.parquet")]
    model = LGBMClassifier(**LIGHT).fit(TRAIN, TRAIN_Y)
    model.booster_.save_model(paths[0])
    X.assign(late=y, sex=np.where(X.income < 0, "f", "m")).to_csv(paths[1], index=False)
    pd.concat([TRAIN, *[TRAIN_Y.rename("late")] * reference_has_outcomes], axis=1).to_parquet(
        paths[2]
    )
    options = "--label late --segment sex --direction debt=up --name debt=Owed --class-name 1=bad"
    arguments = ["report", *paths[:2], "--reference", paths[2], "--out", tmp_path / "report.html"]
    result = CliRunner().invoke(main, [*map(str, arguments), *options.split()])
    assert result.exit_code == 0, result.output
    page = html.unescape((tmp_path / "report.html").read_text(encoding="utf-8"))
    before, after = (model.predict_proba(rows)[:, 1].mean() for rows in (TRAIN, X))
    assert f"probability of 'bad' went from {before:.1%} to {after:.1%}" in page
    assert ("Change in the mean loss" in page) == reference_has_outcomes
    assert all(part in page for part in ("By sex", "gap: Owed", 'id="monotonicity"'))


@pytest.mark.parametrize("levels", [["C", "B", "A"], [3, 1, 2]])
def test_the_command_takes_the_order_of_levels(levels, tmp_path, without_figures):
    ranks = np.arange(300) % 3
    X = pd.DataFrame({"grade": pd.Categorical(np.take(levels, ranks)), "other": np.arange(300.0)})
    LGBMRegressor(**LIGHT).fit(X, ranks).booster_.save_model(tmp_path / "m.txt")
    X.to_csv(tmp_path / "a.csv", index=False)
    arguments = ["report", tmp_path / "m.txt", tmp_path / "a.csv", "--out", tmp_path / "r.html"]
    for order, reverses in ((levels, False), (levels[::-1], True)):
        options = f"--overwrite --direction grade=up --order grade={','.join(map(str, order))}"
        result = CliRunner().invoke(main, [*map(str, arguments), *options.split()])
        assert result.exit_code == 0, result.output
        assert ("of rows reverse" in (tmp_path / "r.html").read_text(encoding="utf-8")) == reverses


def test_the_command_names_the_classes_that_its_labels_should_be(tmp_path):
    LGBMClassifier(**LIGHT).fit(TRAIN, TRAIN_Y).booster_.save_model(tmp_path / "m.txt")
    TRAIN.assign(late=np.where(TRAIN_Y, "yes", "no")).to_csv(tmp_path / "a.csv", index=False)
    arguments = ["report", tmp_path / "m.txt", tmp_path / "a.csv", "--out", tmp_path / "r.html"]
    result = CliRunner().invoke(main, [*map(str, arguments), "--label", "late"])
    assert result.exit_code == 2
    assert "but the model's classes are 0, 1" in result.output


def test_none_fixes_no_column(without_figures):
    model = LGBMClassifier(**LIGHT).fit(TRAIN, TRAIN_Y)
    pages = (wf.report(model, TRAIN[:50], fixed=fixed).html for fixed in (None, ()))
    assert len(set(pages)) == 1


@pytest.mark.parametrize("kind", ["three classes", "several labels", "scores", "one outcome"])
def test_other_tasks_get_every_section(kind, without_figures):
    X, y = loans(200, 1)
    model, y = {
        "three classes": (LogisticRegression(), y + (X.age > 0)),
        "several labels": (DecisionTreeClassifier(max_depth=3), np.c_[y, X.age > 0]),
        "scores": (RidgeClassifier(), y),
        "one outcome": (Ridge(), np.zeros(len(X))),
    }[kind]
    options = {"reference": X[:99], "reference_y": y[:99], "directions": {"debt": "up"}}
    report = wf.report(model.fit(X, y), X, y, segments="age", rows=[0], **options)
    assert report.html.count("<section") == 12
    assert not re.search(r"\bnan\b", report.html)


def test_a_rankers_scores_are_not_set_against_the_outcomes(without_figures):
    X, y = loans(200, 1)
    model = LGBMRanker(**LIGHT).fit(X, y, group=[10] * 20)
    report = wf.report(model, X, y, reference=X[:99], reference_y=y[:99], rows=[0])
    assert "The outcomes are not used" in said(report, "check")
    assert not re.search("R² is|r2|squared error", report.html)
